"""The event that the lasso selects one column, for its coefficient in the full model.

Column j is selected unless its score, at the lasso fit without it, is within its penalty (Liu, Markovic and
Tibshirani 2018). The line of that coefficient moves score j, and the others only as far as the pilot's
information differs from a multiple of the whole, so the score is taken as linear along the line.
"""

from dataclasses import replace

import numpy as np

from carvejax.events.gap import GapEvent
from carvejax.events.pilot import TargetStatistics
from carvejax.numerics.arrays import Array, find_subset, get_namespace, map_rows, put
from carvejax.numerics.linear_algebra import solve_masked
from carvejax.selectors.lasso_solver import EXCLUDED, LassoFit, LassoProblem, Penalty, fit_lasso
from carvejax.selectors.stacked_lasso import StackedLassos, solve_stacked_lassos

# A distance in standard errors that no probability reaches, and that keeps derivatives finite.
_MAX_STEP = 1e8


def _refit_without_column(
    pilot: LassoProblem, penalty: Penalty, fit: LassoFit, column: Array, score_slopes: Array
) -> Array:
    """Return the score of `column` at the fit without it, and that score's slope. A failure gives NaN."""
    xp, coefficients = get_namespace(pilot.X), put(fit.coefficients, column, 0.0)
    start = pilot.evaluate_fit(coefficients, pilot.X @ coefficients)
    fit = fit_lasso(pilot, penalty._replace(l1=put(penalty.l1, column, EXCLUDED)), start)
    is_active = put((fit.coefficients != 0) | (penalty.l1 == 0), column, False)
    active = find_subset(is_active, pilot.capacity)
    design = xp.column_stack([active.take(pilot.X, 1), pilot.X[:, column]])
    hessian = pilot.compute_information(design, fit.eta) / pilot.outcome.weights.sum()
    damped = hessian[:-1, :-1] + xp.diag(active.take(penalty.l2) + 1e-12)
    coefficient_slopes = solve_masked(active.active_mask, damped, active.take(score_slopes))
    slope = score_slopes[column] - hessian[-1, :-1] @ coefficient_slopes
    return xp.array([fit.gradient[column], slope]) + xp.where(fit.status > 0, xp.nan, 0.0)


def refit_stacked_without_columns(
    lassos: StackedLassos,
    solutions: np.ndarray,
    problems: np.ndarray,
    columns: np.ndarray,
    score_slopes: np.ndarray,
) -> np.ndarray:
    """Return `_refit_without_column` for each pair from `problems` and `columns`, or NaN if unsolved."""
    cells = np.arange(len(columns)), columns
    l1, l2, start = (
        lassos.penalty.l1[problems],
        lassos.penalty.l2[problems],
        np.nan_to_num(solutions[problems]),
    )
    l1[cells], start[cells] = EXCLUDED, 0.0
    reduced = lassos._replace(
        gram_indices=lassos.gram_indices[problems], linear=lassos.linear[problems], penalty=Penalty(l1, l2)
    )
    fits = solve_stacked_lassos(reduced, start, score_slopes)
    return np.column_stack([fits.gradient[cells], fits.gradient_slopes[cells]])


def _compute_partial_scores(
    pilot: LassoProblem, penalty: Penalty, fit: LassoFit, columns: Array, score_slopes: Array
) -> Array:
    """Return the (t, 2) scores of `columns`, each at the fit without it, and their slopes."""
    xp = get_namespace(pilot.X)
    if xp is np and pilot.model.is_quadratic:
        gram = pilot.compute_information(pilot.X, fit.eta) / pilot.outcome.weights.sum()
        linear, penalties = (
            fit.gradient + gram @ fit.coefficients,
            Penalty(penalty.l1[None], penalty.l2[None]),
        )
        lassos = StackedLassos(gram[None], np.zeros(1, int), linear[None], penalties, pilot.positive)
        results = refit_stacked_without_columns(
            lassos, fit.coefficients[None], 0 * columns, columns, score_slopes
        )
        for index in np.isnan(results[:, 0]).nonzero()[0]:
            results[index] = _refit_without_column(pilot, penalty, fit, columns[index], score_slopes[index])
        return results
    if pilot.capacity is not None:
        # Several columns can enter in place of the one that is left out.
        pilot = replace(pilot, capacity=2 * pilot.capacity)
    return map_rows(xp, lambda row: _refit_without_column(pilot, penalty, fit, *row), (columns, score_slopes))


def compute_gap_steps(scores: Array, slopes: Array, l1: Array, positive: bool) -> tuple[Array, Array]:
    """Return the steps between which each score is within its penalty. They are equal where `l1` is 0."""
    xp = get_namespace(scores)
    slopes = xp.where(slopes == 0, 1.0, slopes)
    first = (l1 - scores) / slopes
    second = -xp.sign(slopes) * _MAX_STEP if positive else (-l1 - scores) / slopes
    return xp.where(l1 > 0, xp.minimum(first, second), 0.0), xp.where(l1 > 0, xp.maximum(first, second), 0.0)


def build_inclusion_event(
    pilot: LassoProblem, penalty: Penalty, fit: LassoFit, statistics: TargetStatistics
) -> GapEvent:
    """Return the event that each of `statistics.target_columns` is in the model, as a kept one always is."""
    xp, columns = get_namespace(pilot.X), statistics.target_columns
    precision, position = statistics.locate_pilot(pilot.model, pilot.outcome)
    score_slopes = statistics.compute_residual_slopes(pilot.model, pilot.outcome).T @ pilot.X
    scores, slopes = _compute_partial_scores(
        pilot, penalty, fit, columns, score_slopes / pilot.outcome.weights.sum()
    ).T
    l1 = xp.where(fit.coefficients[columns] != 0, penalty.l1[columns], 0.0)
    lower, upper = compute_gap_steps(scores, slopes, l1, pilot.positive)
    return GapEvent(statistics.center, statistics.se, precision, position + lower, position + upper)
