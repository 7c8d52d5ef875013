"""Choosing a penalty from the pilot rows alone: by theory, or by cross-validation."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jax.tree_util import Partial
from scipy import special
lazy from jax.scipy.special import ndtri

from carvejax.events.orthant import MAX_CONSTRAINTS
from carvejax.models.base import Outcome
from carvejax.numerics.arrays import (
    Array,
    divide_or_default,
    find_subset,
    get_namespace,
    is_jax,
    map_rows,
    put,
    stop_gradient,
    while_loop,
)
from carvejax.numerics.differentiation import iterate_scalar
from carvejax.numerics.status import Status
from carvejax.selectors.base import SelectionProblem
from carvejax.selectors.lasso_solver import LassoFit, LassoProblem, fit_lasso

# The largest of p normal magnitudes exceeds the 1 - c / p quantile with probability 1 - exp(-2 c). Its mean
# is at 2 c = exp(-Euler's constant), so this c makes the penalty the expected largest score of pure noise.
_EXPECTED_EXCEEDANCES = 0.28
# The iteration stops at a 2% change, which is the standard error of a noise level from 1,250 rows.
_NOISE_CONVERGENCE_RATIO = 0.98
# An exact fit stops here, two orders above the solver's tolerance.
_MIN_RELATIVE_NOISE = 1e-7

CROSS_VALIDATION_RULES = ("cv", "cv_1se")
PENALTY_RULES = ("theory", *CROSS_VALIDATION_RULES)
FOLD_COUNT = 5
# 50 steps span the factor of 1,000 that scikit-learn's path does.
_PATH_RATIO, _PATH_LENGTH = 0.87, 50
# 15 steps are a factor of 8 in the penalty past a fold's own minimum.
_MAX_STEPS_WITHOUT_IMPROVEMENT = 15
# A fold's path ends before it interpolates its rows, where the solution is no longer unique, and at the
# largest model that can be carved.
_MAX_ACTIVE_FRACTION = 0.9

PenalizedSolver = Callable[[LassoProblem, Array, LassoFit], LassoFit]
"""From rows of the pilot, a strength and a warm start to their fit. On JAX it must be a `Partial`."""


class TunedPenalty(NamedTuple):
    strength: Array
    """The l1 penalty, in the units of the standardised outcome."""
    start: LassoFit
    """A warm start for the fit at that penalty."""
    status: Array


def _solve_elastic_net(
    problem: SelectionProblem, ridge_ratio: Array, pilot: LassoProblem, strength: Array, start: LassoFit
) -> LassoFit:
    penalty = problem._replace(pilot=pilot).build_penalty(strength, strength * ridge_ratio)
    return fit_lasso(pilot, penalty, start)


def build_lasso_solver(problem: SelectionProblem, ridge_ratio: Array = 0.0) -> PenalizedSolver:
    """Return the solver whose l2 strength is `ridge_ratio` times its l1 strength."""
    # A second reference to the pilot would double the gradient that the scaled lasso's loop carries.
    return Partial(_solve_elastic_net, problem._replace(pilot=None), ridge_ratio)  # type: ignore[arg-type]


def compute_universal_penalty(row_count: Array, candidate_count: Array) -> Array:
    """Return the expected largest mean score of `candidate_count` columns under unit noise."""
    xp = get_namespace(row_count, candidate_count)
    tail = _EXPECTED_EXCEEDANCES / xp.maximum(candidate_count, 1.0)
    return -(ndtri if is_jax(tail) else special.ndtri)(tail) / xp.sqrt(row_count)


def estimate_noise_level(problem: SelectionProblem, fit: LassoFit) -> Array:
    """Return the root mean square of the residuals, on the degrees of freedom that the fit leaves."""
    xp, pilot = get_namespace(fit.eta), problem.pilot
    residuals = pilot.model.compute_residuals(fit.eta, pilot.outcome)
    df = pilot.outcome.count_rows() - xp.count_nonzero((fit.coefficients != 0) | problem.kept_mask)
    return xp.sqrt(residuals @ residuals / xp.maximum(df, 1) + 1e-200)


def is_noise_level_falling(new_level: Array, level: Array, initial_level: Array) -> Array:
    """Return whether the scaled lasso takes another step."""
    return (new_level < _NOISE_CONVERGENCE_RATIO * level) & (new_level > _MIN_RELATIVE_NOISE * initial_level)


def _update_noise_level(
    parameters: tuple, noise_level: Array, start: LassoFit
) -> tuple[Array, LassoFit, Array]:
    problem, solver, rate, initial_level = parameters
    fit = solver(problem.pilot, rate * noise_level, start)
    new_level = estimate_noise_level(problem, fit)
    is_falling = is_noise_level_falling(new_level, noise_level, initial_level)
    return new_level, fit, ~is_falling | (fit.status == Status.OVER_CAPACITY)


def fit_scaled_lasso(problem: SelectionProblem, solver: PenalizedSolver, rate: Array) -> TunedPenalty:
    """Find the penalty that is `rate` times the noise level of its own fit.

    The standard deviation of y itself would count strong effects as noise, and hide all the others.
    """
    xp, start = get_namespace(problem.pilot.X), problem.pilot.create_start()
    initial_level = estimate_noise_level(problem, start)
    parameters = (problem, solver, rate, initial_level)
    noise_level, fit = iterate_scalar(xp, _update_noise_level, parameters, initial_level, start)
    return TunedPenalty(rate * noise_level, fit, fit.status * (fit.status == Status.OVER_CAPACITY))


def _compute_holdout_losses(
    problem: SelectionProblem, solver: PenalizedSolver, strengths: Array, fold: Array
) -> tuple[Array, Array]:
    """Return one fold's loss at each of `strengths`, infinite past the end of its path, and a status."""
    xp, pilot = get_namespace(problem.pilot.X), problem.pilot
    training = pilot.take_rows(find_subset(problem.folds != fold))
    training_count = training.outcome.count_rows()

    def take_step(state: tuple) -> tuple:
        losses, fit, index, _ = state
        fit = solver(training, strengths[index], fit)
        active = find_subset(fit.coefficients != 0)
        eta = active.take(pilot.X, 1) @ active.take(fit.coefficients) + pilot.outcome.offset
        # The whole pilot's loss minus the training rows' is the held-out loss, for a partial likelihood too.
        loss = pilot.model.compute_loss(eta, pilot.outcome) - pilot.model.compute_loss(
            fit.eta, training.outcome
        )
        losses = put(losses, index, xp.asarray(loss))
        is_saturated = active.active_mask.sum() > xp.minimum(
            _MAX_ACTIVE_FRACTION * training_count, MAX_CONSTRAINTS
        )
        is_stale = index > losses.argmin() + _MAX_STEPS_WITHOUT_IMPROVEMENT
        return (
            losses,
            fit,
            index + 1,
            (fit.status > 0) | is_saturated | is_stale | (index == _PATH_LENGTH - 1),
        )

    # With fewer groups than folds, some folds hold no row.
    is_empty = training_count == pilot.outcome.count_rows()
    first = (xp.full(_PATH_LENGTH, xp.where(is_empty, 0.0, xp.inf)), training.create_start(), 0, is_empty)
    losses, fit, _, _ = while_loop(xp, lambda state: ~state[3], take_step, first)
    return losses, fit.status * (fit.status == Status.OVER_CAPACITY)


def _enlarge_working_set(pilot: LassoProblem) -> LassoProblem:
    """On JAX, make room for the whole path, which goes far beyond the penalty that is finally chosen."""
    return pilot if pilot.capacity is None else replace(pilot, capacity=pilot.capacity + len(pilot.X))


def _compute_saturated_loss(pilot: LassoProblem, outcome: Outcome) -> Array:
    """Return the loss of a perfect fit to `outcome`. A loss minus this is half of a deviance."""
    xp, model = get_namespace(outcome.y), pilot.model
    if model.response_type not in ("count", "binary"):
        return 0.0
    eta = xp.log(outcome.y + 1e-12)
    if model.response_type == "binary":
        eta = eta - xp.log(1 - outcome.y + 1e-12)
    return model.compute_loss(eta, outcome)


def _find_one_se_index(problem: SelectionProblem, losses: Array) -> Array:
    """Return the first index whose mean loss is within one standard error of the least, as glmnet does.

    `losses` has shape (fold_count, path_length). The standard error is that of the folds' mean deviances.
    """
    xp, outcome = get_namespace(losses), problem.pilot.outcome

    def describe_fold(fold: Array) -> tuple[Array, Array]:
        weights = outcome.weights * (problem.folds == fold)
        saturated_loss = _compute_saturated_loss(problem.pilot, outcome._replace(weights=weights))
        return weights.sum(), xp.asarray(saturated_loss)

    sizes, saturated_losses = map_rows(xp, describe_fold, xp.arange(FOLD_COUNT))
    totals = losses.sum(0)
    deviances = losses[:, totals.argmin()] - saturated_losses
    deviations = divide_or_default(deviances, sizes) - deviances.sum() / sizes.sum()
    variance = sizes @ deviations**2 / sizes.sum() / xp.maximum((sizes > 0).sum() - 1, 1)
    return (totals <= totals.min() + sizes.sum() * xp.sqrt(variance)).argmax()


def cross_validate_penalty(
    problem: SelectionProblem, solver: PenalizedSolver, max_strength: Array, null_fit: LassoFit, rule: str
) -> TunedPenalty:
    """Find the penalty of `rule`, "cv" or "cv_1se", from the held-out losses along a path.

    The path goes down from `max_strength`, the smallest that selects nothing, whose fit is `null_fit`.
    """
    xp = get_namespace(problem.pilot.X)
    # The margin keeps rounding from selecting a column at the first penalty.
    strengths = xp.maximum(max_strength, 1e-100) * (1 + 1e-6) * _PATH_RATIO ** np.arange(_PATH_LENGTH)
    enlarged = problem._replace(pilot=_enlarge_working_set(problem.pilot))
    enlarged, solver, fixed_strengths, null_fit = stop_gradient(xp, (enlarged, solver, strengths, null_fit))
    losses, statuses = map_rows(
        xp,
        lambda fold: _compute_holdout_losses(enlarged, solver, fixed_strengths, fold),
        xp.arange(FOLD_COUNT),
    )
    index = _find_one_se_index(enlarged, losses) if rule == "cv_1se" else losses.sum(0).argmin()
    # From so distant a start, the solver can pass through more columns than it finally keeps.
    start = solver(enlarged.pilot, fixed_strengths[index], null_fit)
    return TunedPenalty(strengths[index], start, statuses.max())
