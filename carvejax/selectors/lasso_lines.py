"""The event that a lasso's active set holds along each target's line, where its l1 weights may move too.

Given the active set, the solution is linear in the scores and the weights, so no lasso is solved again.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from carvejax.events.interval import IntervalEvent
from carvejax.events.pilot import TargetStatistics
from carvejax.numerics.arrays import Array, find_subset, get_namespace, map_rows, repeat_steps, stop_gradient
from carvejax.numerics.linear_algebra import compute_inverse_cholesky
from carvejax.selectors.lasso_solver import EXCLUDED, LassoFit, LassoProblem, Penalty

# In standard errors of the target: 0.08 apart near the observed position, and reaching 77 each way.
_GRID = np.sinh(0.08 * np.arange(-63, 65))
_GRID_CHUNK_SIZE, _BISECTION_COUNT = 8, 10
# The interval that holds the observed position, and the next one on each side.
_INTERVAL_OFFSETS = np.arange(-1, 2)

MarginFunction = Callable[[Array], Array]
"""From (m, t) steps along the lines to values that are positive where the event holds."""


def _find_step_intervals(xp: Any, compute_margins: MarginFunction, zeros: Array) -> tuple[Array, Array]:
    """Return the (t, 3) lower and upper limits of the steps at which the margin is positive."""
    grid = xp.asarray(_GRID)
    chunks = grid.reshape(-1, _GRID_CHUNK_SIZE, 1) + zeros
    holds = map_rows(xp, lambda steps: compute_margins(steps) > 0, chunks).reshape(len(grid), -1)
    holds = xp.pad(holds | (grid == 0)[:, None], ((1, 1), (0, 0)))
    starts, ends = holds[1:-1] & ~holds[:-2], holds[1:-1] & ~holds[2:]
    ranks = (starts & (grid <= 0)[:, None]).sum(0) + _INTERVAL_OFFSETS[:, None]
    exists = (ranks > 0) & (ranks <= starts.sum(0))
    indices = xp.concatenate([(edges.cumsum(0) >= ranks[:, None]).argmax(1) for edges in (starts, ends)])
    sides = np.repeat([-1, 1], len(_INTERVAL_OFFSETS))[:, None]
    is_unbounded = (indices + sides < 0) | (indices + sides == len(grid))

    def bisect_bracket(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bracket[0] + bracket[1]) / 2
        is_inside = compute_margins(middle) > 0
        return xp.where(is_inside, middle, bracket[0]), xp.where(is_inside, bracket[1], middle)

    bracket = grid[indices], grid[xp.clip(indices + sides, 0, len(grid) - 1)]
    inside, outside = stop_gradient(xp, repeat_steps(xp, _BISECTION_COUNT, bisect_bracket, bracket))
    # A last secant step also gives each limit its derivative.
    inner, outer = xp.maximum(compute_margins(inside), 0.0), xp.minimum(compute_margins(outside), -1e-100)
    limits = xp.where(is_unbounded, sides * np.inf, inside + (outside - inside) * inner / (inner - outer))
    lower, upper = xp.where(exists, limits.reshape(2, len(exists), -1), 0.0)
    return lower.T, upper.T


def build_active_set_event(
    pilot: LassoProblem,
    penalty: Penalty,
    fit: LassoFit,
    statistics: TargetStatistics,
    relative_gain: Array | None = None,
) -> IntervalEvent:
    """Return the event that `fit` keeps its active set, and its signs relative to any first estimate's.

    If the l1 weights are divided by the size of a first estimate, `relative_gain` is the (p, pilot row count)
    derivative of that estimate in the residuals, over its observed value.
    """
    xp, weight_sum = get_namespace(pilot.X), pilot.outcome.weights.sum()
    residual_slopes = statistics.compute_residual_slopes(pilot.model, pilot.outcome).T
    score_slopes = residual_slopes @ pilot.X / weight_sum
    relative_slopes = 0 * score_slopes if relative_gain is None else residual_slopes @ relative_gain.T

    is_active = (fit.coefficients != 0) | (penalty.l1 == 0)
    is_inactive, active = ~is_active & (penalty.l1 < EXCLUDED), find_subset(is_active, pilot.capacity)
    cross = pilot.compute_cross_information(pilot.X, fit.eta, active.take(pilot.X, 1)) / weight_sum
    ridge = xp.where(active.active_mask, active.take(penalty.l2) + 1e-12, 1.0)
    factor = compute_inverse_cholesky(active.take(cross) + xp.diag(ridge))
    inverse, coefficients = factor.T @ factor, active.take(fit.coefficients)
    signs = xp.sign(coefficients) * (active.take(penalty.l1) > 0)
    subgradient, l1 = signs * active.take(penalty.l1), xp.where(is_inactive, penalty.l1, 1.0)
    active_score_slopes, active_relative_slopes = (
        active.take(score_slopes, 1),
        active.take(relative_slopes, 1),
    )

    def compute_margins(steps: Array) -> Array:
        steps = steps[..., None]
        ratios = 1 + steps * active_relative_slopes
        ratios = xp.where(ratios == 0, 1e-100, abs(ratios) if pilot.positive else ratios)
        changes = (steps * active_score_slopes - subgradient * (1 / ratios - 1)) @ inverse
        active_margins = xp.where(signs != 0, signs * ratios * (coefficients + changes), np.inf)
        magnitudes = pilot.compute_gradient_magnitude(fit.gradient + steps * score_slopes - changes @ cross.T)
        margins = xp.where(is_inactive, 1 + 1e-8 - magnitudes * abs(1 + steps * relative_slopes) / l1, 1.0)
        return xp.minimum(active_margins.min(-1), margins.min(-1))

    precision, position = statistics.locate_pilot(pilot.model, pilot.outcome)
    zeros = xp.zeros(len(position))
    lower, upper = (position[:, None] + steps for steps in _find_step_intervals(xp, compute_margins, zeros))
    return IntervalEvent(statistics.center, statistics.se, precision, lower, upper, zeros, zeros)
