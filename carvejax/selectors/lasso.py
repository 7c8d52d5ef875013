"""Selection by the lasso or the elastic net."""

from typing import Self

from carvejax.events.base import SelectionEvent
from carvejax.events.pilot import TargetStatistics
from carvejax.numerics.arrays import Array, compute_safe_sqrt, divide_or_default, get_namespace, stop_gradient
from carvejax.numerics.batching import compute_if
from carvejax.numerics.status import Status
from carvejax.selectors.base import Selection, SelectionProblem, Selector
from carvejax.selectors.lasso_inclusion import build_inclusion_event
from carvejax.selectors.lasso_lines import build_active_set_event
from carvejax.selectors.lasso_solver import LassoFit, LassoProblem, fit_lasso
from carvejax.selectors.penalty_tuning import (
    CROSS_VALIDATION_RULES,
    FOLD_COUNT,
    TunedPenalty,
    build_lasso_solver,
    compute_universal_penalty,
    cross_validate_penalty,
    fit_scaled_lasso,
)


class LassoSelector(Selector):
    """The event is that the solution keeps its signs, given the scores of the other columns (Example 6.3).

    For a coefficient of the full model it is only that the column is selected.
    """

    accepts_sparse = True
    l2_strength: Array
    tuning: TunedPenalty

    def __init__(self, penalty: str | Array, l1_ratio: Array) -> None:
        """`penalty` is "theory", "cv", "cv_1se", or scikit-learn's alpha."""
        self.penalty, self.l1_ratio = penalty, l1_ratio
        self.fold_count = FOLD_COUNT if isinstance(penalty, str) and penalty in CROSS_VALIDATION_RULES else 0

    @property
    def requires_pilot_rank(self) -> Array:
        return self.l1_ratio == 1

    def _use_strength(self, problem: SelectionProblem, strength: Array) -> TunedPenalty:
        status = get_namespace(problem.pilot.X).int32(Status.OK)
        return TunedPenalty(strength, problem.pilot.create_start(), status)

    def _tune_by_theory(self, problem: SelectionProblem, ridge_ratio: Array) -> TunedPenalty:
        xp, count = get_namespace(problem.pilot.X), problem.candidate_mask.sum()
        sum_of_squares = xp.where(problem.candidate_mask, problem.column_units**2, 0).sum()
        unit = compute_safe_sqrt(divide_or_default(sum_of_squares, count, 1.0))
        rate = compute_universal_penalty(problem.pilot.outcome.weights.sum(), count) * unit
        if problem.sigma is None:
            return fit_scaled_lasso(problem, build_lasso_solver(problem, ridge_ratio), rate)
        return self._use_strength(problem, rate * problem.sigma)

    def tune_parameters(self, problem: SelectionProblem) -> Self:
        ridge_ratio = 1 / self.l1_ratio - 1
        if not isinstance(self.penalty, str):
            # A number means what it does in scikit-learn; otherwise the ridge is tied to the scale of y.
            ridge_ratio = ridge_ratio * problem.response_scale
            tuned = self._use_strength(problem, self.penalty * self.l1_ratio / problem.response_scale)
        elif self.fold_count:
            null_fit, scores = problem.fit_null_model()
            max_strength = problem.pilot.compute_gradient_magnitude(scores).max()
            solver = build_lasso_solver(problem, ridge_ratio)
            tuned = cross_validate_penalty(problem, solver, max_strength, null_fit, self.penalty)
        else:
            tuned = self._tune_by_theory(problem, ridge_ratio)
        return self.replace_fields(
            penalty=tuned.strength * problem.response_scale / self.l1_ratio,
            l2_strength=tuned.strength * ridge_ratio,
            tuning=tuned,
        )

    def select_variables(self, problem: SelectionProblem) -> Selection:
        xp, start = get_namespace(problem.pilot.X), self.tuning.start
        coefficients = start.coefficients * (problem.candidate_mask | problem.kept_mask)
        is_stale = (coefficients != start.coefficients).any()
        start = compute_if(is_stale, _evaluate_fit, (problem.pilot, coefficients), stop_gradient(xp, start))
        penalty = problem.build_penalty(self.tuning.strength, self.l2_strength)
        fit = fit_lasso(problem.pilot, penalty, start)
        status = xp.maximum(fit.status, self.tuning.status)
        return Selection(fit.coefficients != 0, fit.coefficients, status, (problem.pilot, penalty, fit))

    def build_event(self, selection: Selection, statistics: TargetStatistics) -> SelectionEvent:
        pilot, penalty, fit = selection.state
        if not statistics.is_full_model:
            return statistics.build_sign_event(fit.coefficients, *penalty)
        if statistics.target_columns is None:
            return build_active_set_event(pilot, penalty, fit, statistics)
        return build_inclusion_event(pilot, penalty, fit, statistics)


def _evaluate_fit(arguments: tuple[LassoProblem, Array]) -> LassoFit:
    pilot, coefficients = arguments
    return pilot.evaluate_fit(coefficients, pilot.X @ coefficients)
