"""Selection of whole terms by the group lasso."""

from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from carvejax.errors import InputError, Parameter
from carvejax.events.line_search import PilotLines, SelectionTest
from carvejax.numerics.status import Status
from carvejax.selectors.base import Selection, SelectionProblem
from carvejax.selectors.group_lasso_solver import (
    compute_term_norms,
    fit_group_lasso,
    solve_quadratic_problems,
)
from carvejax.selectors.lasso_solver import LassoFit
from carvejax.selectors.line_search import LineSearchSelector, limit_chunk_size
from carvejax.selectors.penalty_tuning import (
    CROSS_VALIDATION_RULES,
    FOLD_COUNT,
    PENALTY_RULES,
    PenalizedSolver,
    TunedPenalty,
    compute_universal_penalty,
    cross_validate_penalty,
    fit_scaled_lasso,
)
from carvejax.selectors.quadratic import QuadraticDeviance
from carvejax.selectors.terms import TermBasis, build_term_basis


class _GroupProblem(NamedTuple):
    basis: TermBasis
    problem: SelectionProblem
    """Its X has the columns of `basis`, and then the kept ones."""
    weights: np.ndarray
    """Each term's factor on the penalty."""
    universal_rate: float
    """The strength at which unit noise is just excluded."""

    @property
    def solver(self) -> PenalizedSolver:
        return partial(fit_group_lasso, self.basis.sizes, self.weights)


class GroupLasso(LineSearchSelector):
    """The lasso of whole terms. The penalty is on the root mean square of each term's fitted values.

    So it does not depend on a factor's reference level. An interaction brings its lower-order terms in.

    Parameters
    ----------
    penalty : "theory", "cv", "cv_1se" or float
        A number is alpha in: mean pilot loss + alpha * sum(sqrt(column count) * norm), over the terms.
        "theory" replaces the root by a ratio of chi quantiles, so that noise enters terms of any size alike.
    groups : labels, optional
        One for each column of X, or a mapping from names. Columns with one label form a term.
    """

    def __init__(self, penalty: str | float = "theory", groups: Any = None) -> None:
        is_rule = isinstance(penalty, str) and penalty in PENALTY_RULES
        if not is_rule and not (isinstance(penalty, Real) and 0 < float(penalty) < np.inf):
            raise InputError(
                Parameter("penalty"), f" must be one of {PENALTY_RULES} or a number above 0; got {penalty!r}."
            )
        self.penalty = self.rule = penalty
        self.groups, self.fold_count = groups, FOLD_COUNT if penalty in CROSS_VALIDATION_RULES else 0
        self._first_fit: tuple[np.ndarray, _GroupProblem, TunedPenalty] | None = None

    def __repr__(self) -> str:
        return f"GroupLasso({self.rule!r})"

    def _build_problem(self, problem: SelectionProblem) -> _GroupProblem:
        basis, pilot = build_term_basis(problem, self.terms), problem.pilot
        rate = compute_universal_penalty(1.0, len(basis.sizes))
        weights = np.sqrt(basis.sizes)
        if self.rule == "theory":
            weights = np.sqrt(special.chdtri(basis.sizes, special.chdtrc(1, rate**2))) / rate
        X = np.column_stack([basis.values, basis.kept_values])
        is_kept = np.arange(X.shape[1]) >= basis.values.shape[1]
        return _GroupProblem(
            basis,
            problem._replace(pilot=replace(pilot, X=X), kept_mask=is_kept, candidate_mask=~is_kept),
            weights * problem.penalty_weights[basis.first_columns],
            rate / np.sqrt(np.count_nonzero(pilot.outcome.weights)),
        )

    def _tune_strength(self, grouped: _GroupProblem) -> TunedPenalty:
        basis, problem, weights, rate = grouped
        pilot, start = problem.pilot, problem.pilot.create_start()
        if not len(weights):
            return TunedPenalty(0.0, start, Status.OK)
        if not isinstance(self.rule, str):
            return TunedPenalty(self.rule / problem.response_scale, start, Status.OK)
        if self.fold_count:
            ones = np.ones(pilot.X.shape[1])
            null_fit, scores = problem._replace(penalty_weights=ones, column_units=ones).fit_null_model()
            max_strength = (compute_term_norms(scores[problem.candidate_mask], basis.sizes) / weights).max()
            return cross_validate_penalty(problem, grouped.solver, max_strength, null_fit, self.rule)
        if problem.sigma is None:
            return fit_scaled_lasso(problem, grouped.solver, rate)
        return TunedPenalty(rate * problem.sigma, start, Status.OK)

    def tune_parameters(self, problem: SelectionProblem) -> Self:
        grouped = self._build_problem(problem)
        tuned = self._tune_strength(grouped)
        return self.replace_fields(
            penalty=tuned.strength * problem.response_scale,
            _first_fit=(problem.candidate_mask | problem.kept_mask, grouped, tuned),
        )

    def select_variables(self, problem: SelectionProblem) -> Selection:
        assert self._first_fit is not None
        column_mask, grouped, (strength, start, _) = self._first_fit
        if (column_mask != (problem.candidate_mask | problem.kept_mask)).any():
            grouped = self._build_problem(problem)
            start = grouped.problem.pilot.create_start()
        basis, coefficients = grouped.basis, problem.pilot.create_start().coefficients
        if not len(basis.sizes):
            return Selection(problem.kept_mask, coefficients, Status.OK)
        fit = grouped.solver(grouped.problem.pilot, strength, start)
        is_active = compute_term_norms(fit.coefficients[: basis.sizes.sum()], basis.sizes) > 0
        mask = basis.find_model_columns(self.terms, is_active, len(coefficients))
        return Selection(mask, coefficients, fit.status, (grouped, strength, fit, is_active))

    def build_test(self, selection: Selection, lines: PilotLines) -> SelectionTest:
        """The active terms are fitted alone, and the others are checked against the KKT conditions."""
        if selection.state is None:
            return lambda indices, _: indices >= 0
        fit: LassoFit
        (basis, problem, weights, _), strength, fit, is_active = selection.state
        deviance = QuadraticDeviance(problem.pilot, basis.values, basis.kept_values, fit.eta)
        penalties = strength * weights * problem.pilot.outcome.weights.sum()
        columns = np.flatnonzero(is_active.repeat(basis.sizes))
        score_slopes, gram_rows = (
            deviance.compute_slopes(lines.eta_slopes)[0],
            deviance.get_gram_rows(columns),
        )
        sizes, start = basis.sizes[is_active], fit.coefficients[columns, None]

        def repeats_active_set(indices: np.ndarray, steps: np.ndarray) -> np.ndarray:
            scores, stays_active = (deviance.scores + steps[:, None] * score_slopes[indices]).T, True
            if len(columns):
                solutions = solve_quadratic_problems(
                    gram_rows[:, columns], scores[columns], sizes, penalties[is_active], start
                )
                scores, stays_active = (
                    scores - gram_rows.T @ solutions,
                    compute_term_norms(solutions, sizes).all(0),
                )
            norms = compute_term_norms(scores, basis.sizes)
            return stays_active & (norms[~is_active] <= (1 + 1e-5) * penalties[~is_active, None]).all(0)

        return limit_chunk_size(repeats_active_set, len(deviance.scores))
