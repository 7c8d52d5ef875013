"""The adaptive lasso (Zou 2006): each l1 weight is divided by the size of a first estimate from the pilot."""

from typing import Self

from jax.tree_util import Partial

from carvejax.events.interval import IntervalEvent
from carvejax.events.pilot import TargetStatistics
from carvejax.numerics.arrays import Array, get_namespace
from carvejax.selectors.base import Selection, SelectionProblem
from carvejax.selectors.first_estimate import compute_first_estimate
from carvejax.selectors.lasso import LassoSelector
from carvejax.selectors.lasso_lines import build_active_set_event
from carvejax.selectors.lasso_solver import LassoFit, LassoProblem
from carvejax.selectors.penalty_tuning import PenalizedSolver, build_lasso_solver, cross_validate_penalty

# A standardised first estimate below this is rounding, and its column is never selected.
_MIN_ESTIMATE = 1e-14


def _solve_at_square(solver: PenalizedSolver, pilot: LassoProblem, root: Array, start: LassoFit) -> LassoFit:
    return solver(pilot, root**2, start)


class AdaptiveLassoSelector(LassoSelector):
    """The weights move with the pilot along each target's line, so the event does not take them as fixed."""

    accepts_sparse = False
    weight_factors: Array
    relative_gain: Array

    def _apply_weights(self, problem: SelectionProblem) -> SelectionProblem:
        return problem._replace(penalty_weights=problem.penalty_weights * self.weight_factors)

    def tune_parameters(self, problem: SelectionProblem) -> Self:
        xp, first = get_namespace(problem.pilot.X), compute_first_estimate(problem)
        has_estimate = problem.candidate_mask & (abs(first.coefficients) > _MIN_ESTIMATE)
        estimates = xp.where(has_estimate, first.coefficients, _MIN_ESTIMATE)
        # The penalty is the sum of |coefficient / first estimate|, whatever the units of the columns are.
        factors = xp.where(problem.candidate_mask, problem.column_units / abs(estimates), 1.0)
        selector = self.replace_fields(
            weight_factors=factors, relative_gain=first.gain * (has_estimate / estimates)[:, None]
        )
        weighted, ridge_ratio = selector._apply_weights(problem), 1 / self.l1_ratio - 1
        unit = problem.response_scale**2
        if not isinstance(self.penalty, str):
            ridge_ratio = ridge_ratio * unit
            tuned = self._use_strength(problem, self.penalty * self.l1_ratio / unit)
        elif self.fold_count:
            # A column's entry penalty is quadratic in its z-score, so the path is that of the square root.
            null_fit, scores = weighted.fit_null_model()
            max_root = xp.sqrt(problem.pilot.compute_gradient_magnitude(scores).max() + 1e-200)
            solver = Partial(_solve_at_square, build_lasso_solver(weighted, ridge_ratio / factors))
            tuned = cross_validate_penalty(problem, solver, max_root, null_fit, self.penalty)
            tuned = tuned._replace(strength=tuned.strength**2)
        else:
            # The threshold is a score times a first estimate, both at the expected largest z-score of noise.
            standardized = problem._replace(column_units=xp.ones_like(problem.column_units))
            tuned = self._tune_by_theory(standardized, 0.0)
            tuned = tuned._replace(strength=tuned.strength**2 * first.noise_ratio)
        # As in the adaptive elastic net (Zou and Zhang 2009), the factors do not apply to the ridge.
        return selector.replace_fields(
            penalty=tuned.strength * unit / self.l1_ratio,
            l2_strength=tuned.strength * ridge_ratio / factors,
            tuning=tuned,
        )

    def select_variables(self, problem: SelectionProblem) -> Selection:
        return super().select_variables(self._apply_weights(problem))

    def build_event(self, selection: Selection, statistics: TargetStatistics) -> IntervalEvent:
        pilot, penalty, fit = selection.state
        return build_active_set_event(pilot, penalty, fit, statistics, self.relative_gain)
