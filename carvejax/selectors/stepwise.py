"""Stepwise selection of whole terms."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from carvejax.errors import InputError, Parameter
from carvejax.events.line_search import PilotLines, SelectionTest
from carvejax.numerics.status import Status
from carvejax.selectors.base import Selection, SelectionProblem
from carvejax.selectors.elimination import build_elimination_test
from carvejax.selectors.line_search import LineSearchSelector, limit_chunk_size
from carvejax.selectors.stepwise_moves import MoveStatistics, StepRule
from carvejax.selectors.stepwise_search import StepwisePath, search_moved_data, search_observed_data
from carvejax.selectors.terms import TermBasis, build_term_basis

_DIRECTIONS, _CRITERIA = ("forward", "backward", "both"), ("aic", "bic")
# Every step inverts a matrix of the model's size, for each position on each line.
MAX_MODEL_COLUMNS = 300


class _State(NamedTuple):
    basis: TermBasis
    rule: StepRule
    path: StepwisePath


class Stepwise(LineSearchSelector):
    """Add or drop one term at a time, by an information criterion of the pilot's likelihood.

    Parameters
    ----------
    direction : {"forward", "backward", "both"}, optional
        "backward" starts from every term, and the others from the kept ones. The default is "both", or
        "forward" with `steps`.
    criterion : {"aic", "bic"}
        For a Cox model, BIC counts the events.
    steps : int, optional
        Add, or drop, exactly this many terms, whether or not the criterion improves. With "both", make at
        most this many moves.
    groups : labels, optional
        One for each column of X, or a mapping from names. Columns with one label form a term.
    """

    def __init__(
        self,
        direction: str | None = None,
        criterion: str = "aic",
        steps: int | None = None,
        groups: Any = None,
    ) -> None:
        direction = direction or ("both" if steps is None else "forward")
        for name, value, choices in (
            ("direction", direction, _DIRECTIONS),
            ("criterion", criterion, _CRITERIA),
        ):
            if str(value).lower() not in choices:
                raise InputError(Parameter(name), f" must be one of {choices}; got {value!r}.")
        if steps is not None and (isinstance(steps, bool) or not isinstance(steps, Integral) or steps < 1):
            raise InputError(Parameter("steps"), f" must be a whole number of at least 1; got {steps!r}.")
        self.direction, self.criterion = direction.lower(), criterion.lower()
        self.steps, self.groups = steps, groups

    def __repr__(self) -> str:
        return f"Stepwise({self.direction!r}, {self.criterion!r}, steps={self.steps})"

    def get_name(self) -> str:
        steps = "" if self.steps is None else f", steps={self.steps}"
        return f"Stepwise({self.direction}, {self.criterion.upper()}{steps})"

    def _build_rule(self, problem: SelectionProblem, basis: TermBasis) -> StepRule:
        model, outcome = problem.pilot.model, problem.pilot.outcome
        row_count, column_count = int(np.count_nonzero(outcome.weights)), int(basis.sizes.sum())
        observation_count = int(model.count_observations(outcome, outcome.weights > 0))
        capacity = row_count - basis.kept_values.shape[1] - 1
        if self.direction == "backward" and column_count > min(capacity, MAX_MODEL_COLUMNS):
            limit = f"the limit of {MAX_MODEL_COLUMNS}" if capacity >= column_count else "the pilot can fit"
            raise InputError(
                Parameter("direction", "backward"),
                f" starts from all {column_count} candidate columns, which is more than {limit} "
                f"({row_count} pilot rows). Use ",
                Parameter("direction", "forward"),
                ", or give fewer columns.",
            )
        # With more columns than rows, a criterion falls without limit as the model interpolates them.
        max_size = (
            capacity if column_count <= capacity or self.steps else min(capacity, observation_count // 2)
        )
        positions = {index: position for position, index in enumerate(basis.indices.tolist())}
        hierarchy = [
            (positions[term], positions[parent])
            for term, parents in self.terms.parents.items()
            for parent in parents
            if term in positions and parent in positions
        ]
        column_penalty = 2.0 if self.criterion == "aic" else np.log(max(observation_count, 2))
        dispersion = None if problem.sigma is None else float(problem.sigma) ** 2
        return StepRule(
            can_add=self.direction != "backward",
            can_drop=self.direction != "forward",
            step_limit=self.steps,
            is_forced=self.steps is not None and self.direction != "both",
            penalties=column_penalty * basis.sizes * problem.penalty_weights[basis.first_columns],
            sizes=basis.sizes,
            max_size=min(max_size, MAX_MODEL_COLUMNS),
            hierarchy=np.array(hierarchy, int),
            dispersion=1.0 if model.has_unit_dispersion else dispersion,
            row_count=row_count,
        )

    def select_variables(self, problem: SelectionProblem) -> Selection:
        basis, start = build_term_basis(problem, self.terms), problem.pilot.create_start().coefficients
        if not len(basis.sizes):
            return Selection(problem.kept_mask, start, Status.OK)
        rule = self._build_rule(problem, basis)
        path = search_observed_data(problem.pilot, basis, rule)
        mask = basis.find_model_columns(self.terms, path.model, len(start))
        return Selection(mask, start, Status.OK, _State(basis, rule, path))

    def describe_selection(self, selection: Selection) -> list[str]:
        if selection.state is None:
            return []
        basis, rule, path = selection.state
        size = basis.sizes @ path.model
        if path.model.all() or not rule.can_add or size + basis.sizes[~path.model].min() <= rule.max_size:
            return []
        return [
            f"The stepwise search stopped at its limit of {size} columns, where the criterion may still be "
            "falling. With so many candidates, give a number of steps."
        ]

    def build_test(self, selection: Selection, lines: PilotLines) -> SelectionTest:
        """The event also has the terms that entered and left again, so that most searches end early."""
        if selection.state is None:
            return lambda indices, _: indices >= 0
        basis, rule, path = selection.state
        deviance, moves = path.deviance, MoveStatistics(basis, path.deviance)
        score_slopes, linear_terms, quadratic_terms = deviance.compute_slopes(lines.eta_slopes)
        if not rule.can_add and (test := build_elimination_test(basis, rule, path, score_slopes)):
            return test

        def repeats_path(indices: np.ndarray, steps: np.ndarray) -> np.ndarray:
            scores = deviance.scores + steps[:, None] * score_slopes[indices]
            constants = deviance.constant + steps * (linear_terms[indices] + steps * quadratic_terms[indices])
            models, move_steps = search_moved_data(moves, rule, path, scores, constants)
            return ((models == path.model) & ((move_steps > 0) == (path.move_steps > 0))).all(1)

        model_size = int(basis.sizes @ (path.move_steps > 0 if rule.can_add else path.model))
        return limit_chunk_size(repeats_path, model_size**2 + len(deviance.scores) * int(basis.sizes.max()))
