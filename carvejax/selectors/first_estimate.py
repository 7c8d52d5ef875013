"""The adaptive lasso's first estimate, from the pilot: unpenalised if well determined, or else ridge."""

from typing import NamedTuple

from carvejax.models.base import Model, Outcome
from carvejax.numerics.arrays import Array, divide_or_default, get_namespace, stop_gradient, while_loop
from carvejax.numerics.differentiation import attach_derivative
from carvejax.numerics.line_search import backtrack_line_search
from carvejax.selectors.base import SelectionProblem
from carvejax.selectors.lasso_solver import LassoProblem

# With 3 observations for each term, estimating the other terms raises each variance by half.
_MIN_OBSERVATIONS_PER_TERM = 3
# The prior variance of an unpenalised standardised coefficient. It shrinks one by 1e-4 of a row's share,
# and keeps the fit finite for collinear columns and separated outcomes.
_FLAT_PRIOR_VARIANCE = 1e4
_MAX_STEPS, _STEP_TOLERANCE = 50, 1e-8


class FirstEstimate(NamedTuple):
    coefficients: Array
    gain: Array
    """(p, pilot row count) the derivative of the coefficients in the residuals."""
    noise_ratio: Array
    """Under pure noise, the root mean square of the candidates' coefficients over that of a mean score."""


def count_informative_rows(model: Model, outcome: Outcome) -> Array:
    """Return the number of rows, of events, or of trials with the rarer binary outcome."""
    xp, row_mask = get_namespace(outcome.y), outcome.weights > 0
    if model.response_type != "binary":
        return model.count_observations(outcome, row_mask)
    trials = row_mask * (1.0 if outcome.trials is None else outcome.trials)
    return xp.minimum(trials @ outcome.y, trials @ (1 - outcome.y))


def _compute_gain(pilot: LassoProblem, prior_variances: Array, eta: Array) -> Array:
    """Return (X' W X + ridge)^-1 X', through a system whose size is the smaller dimension of X."""
    xp, X, (row_count, column_count) = get_namespace(eta), pilot.X, pilot.X.shape
    scaled = X * prior_variances
    if column_count <= row_count:
        matrix = pilot.model.compute_information(scaled, eta, pilot.outcome, X)
        return xp.linalg.solve(matrix + xp.eye(column_count), scaled.T)
    matrix = pilot.model.multiply_hessian(scaled @ X.T, eta, pilot.outcome)
    return xp.linalg.solve(matrix.T + xp.eye(row_count), scaled).T


def _take_newton_step(parameters: tuple[LassoProblem, Array], coefficients: Array) -> Array:
    pilot, prior_variances = parameters
    model, outcome, predictor = pilot.model, pilot.outcome, pilot.X @ coefficients
    eta = predictor + outcome.offset
    response = (
        model.compute_residuals(eta, outcome) + model.multiply_hessian(predictor[:, None], eta, outcome)[:, 0]
    )
    return _compute_gain(pilot, prior_variances, eta) @ response


def _fit_ridge(pilot: LassoProblem, prior_variances: Array) -> Array:
    xp, precisions = get_namespace(pilot.X), divide_or_default(1.0, prior_variances)

    def compute_objective(coefficients: Array) -> Array:
        loss = pilot.model.compute_loss(pilot.X @ coefficients + pilot.outcome.offset, pilot.outcome)
        return loss + precisions @ coefficients**2 / 2

    def take_step(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        step = _take_newton_step((pilot, prior_variances), state[0]) - state[0]
        coefficients = backtrack_line_search(compute_objective, state[0], step)
        return coefficients, abs(coefficients - state[0]).max(), state[2] + 1

    first = pilot.create_start().coefficients, xp.asarray(xp.inf), 0
    return while_loop(
        xp, lambda state: (state[1] > _STEP_TOLERANCE) & (state[2] < _MAX_STEPS), take_step, first
    )[0]


def compute_first_estimate(problem: SelectionProblem) -> FirstEstimate:
    """The ridge is the prior under which the candidates explain as much variance as the noise has."""
    xp, pilot, candidate_mask = get_namespace(problem.pilot.X), problem.pilot, problem.candidate_mask
    model, outcome, candidate_count = pilot.model, pilot.outcome, xp.maximum(candidate_mask.sum(), 1)
    min_count = _MIN_OBSERVATIONS_PER_TERM * (candidate_count + problem.kept_mask.sum())
    variance = xp.where(
        count_informative_rows(model, outcome) >= min_count, _FLAT_PRIOR_VARIANCE, 1 / candidate_count
    )
    parameters = pilot, xp.where(candidate_mask, variance, _FLAT_PRIOR_VARIANCE * problem.kept_mask)
    if model.is_quadratic:
        eta = outcome.offset
        gain = _compute_gain(*parameters, eta)
        coefficients = gain @ model.compute_residuals(eta, outcome)
    else:
        coefficients = _fit_ridge(*stop_gradient(xp, parameters))
        coefficients = attach_derivative(xp, _take_newton_step, parameters, coefficients)
        eta = pilot.X @ coefficients + outcome.offset
        gain = _compute_gain(*parameters, eta)
    curvatures = model.compute_curvatures(eta, outcome)
    variance_ratio = candidate_mask @ gain**2 @ curvatures / (candidate_count * curvatures.sum())
    return FirstEstimate(coefficients, gain, outcome.weights.sum() * xp.sqrt(variance_ratio + 1e-200))
