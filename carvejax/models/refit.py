"""The unpenalised fit of the selected columns, by Newton's method."""

from typing import NamedTuple

from carvejax.models.base import Model, Outcome
from carvejax.numerics.arrays import Array, divide_or_default, get_namespace, stop_gradient, while_loop
from carvejax.numerics.differentiation import attach_derivative
from carvejax.numerics.line_search import backtrack_line_search
from carvejax.numerics.linear_algebra import compute_inverse_cholesky
from carvejax.numerics.status import Status

_MAX_STEPS = 60
# The Newton decrement is the squared distance to the optimum in standard errors, before one last step.
_DECREMENT_TOLERANCE = 1e-9
# At an optimum that last step moves no row's eta by more than about 3e-5 of its standard error. Under
# separation every step moves the separated rows by about 1 while gaining nothing.
_SEPARATION_STEP = 0.05
# A distant row that is fitted exactly also moves that far, but it has no part in the decrement.
_MIN_DECREMENT_FRACTION = 1e-30
# A coefficient then diverges if it takes part in that step, or if its standard error exceeds 300.
_MIN_DIVERGING_STEP_FRACTION, _MAX_FINITE_VARIANCE = 1e-3, 1e5
# Under Huber's loss, 600 intervals at 90% covered 0.76 to 0.89 in each of eight designs with at most 27% of
# the rows in the quadratic range (3 to 48 for each term), and 0.89 and 0.90 with 45% and 38% of them.
_MIN_CURVED_FRACTION, _MIN_CURVED_ROWS_PER_TERM = 0.3, 50


class RefitProblem(NamedTuple):
    model: Model
    design: Array
    """(n, k) standardised columns, and then the intercept."""
    outcome: Outcome
    term_mask: Array
    """(k,) False for a column of zeros that only fills a fixed shape."""
    groups: Array | None = None

    def count_residual_df(self) -> Array:
        return self.outcome.count_rows() - self.term_mask.sum()


class Refit(NamedTuple):
    coefficients: Array
    eta: Array
    inverse_cholesky_factor: Array
    """W, with W' W the inverse of the information. W times a score is that score whitened."""
    diverges: Array
    """Which coefficients have no finite estimate, because they separate the outcomes."""
    status: Array


def _compute_newton_step(
    problem: RefitProblem, ridge: Array, coefficients: Array
) -> tuple[Array, Array, Array]:
    """Return the inverse Cholesky factor of the information, the Newton step and its decrement."""
    model, design, outcome = problem[:3]
    xp, eta = get_namespace(design), design @ coefficients + outcome.offset
    information = model.compute_information(design, eta, outcome) + ridge
    if not model.is_quadratic:
        # The information vanishes under separation, and this keeps it invertible.
        information = information + xp.diag(1e-13 * information.diagonal() + 1e-13)
    factor = compute_inverse_cholesky(information)
    score = factor @ (model.compute_residuals(eta, outcome) @ design)
    return factor, score @ factor, score @ score


def _update_solution(
    parameters: tuple[RefitProblem, Array], solution: tuple[Array, Array]
) -> tuple[Array, Array]:
    coefficients = solution[0] + _compute_newton_step(*parameters, solution[0])[1]
    return coefficients, _compute_newton_step(*parameters, coefficients)[0]


def _iterate_newton(problem: RefitProblem, ridge: Array, start: Array) -> tuple[Array, Array, Array, Array]:
    model, design, outcome = problem[:3]
    xp, dispersion = get_namespace(design), 1.0
    if not model.has_unit_dispersion:
        eta = design @ start + outcome.offset
        residuals, curvatures = model.compute_residuals(eta, outcome), model.compute_curvatures(eta, outcome)
        dispersion = divide_or_default(residuals @ residuals, curvatures.sum(), 1.0)

    def compute_loss(coefficients: Array) -> Array:
        return model.compute_loss(design @ coefficients + outcome.offset, outcome)

    def take_step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        coefficients = backtrack_line_search(compute_loss, state[0], state[2])
        return coefficients, *_compute_newton_step(problem, ridge, coefficients), state[4] + 1

    tolerance = _DECREMENT_TOLERANCE * dispersion
    # A row that the start has not seen can have a huge eta, which Newton steps lower by only 1 at a time.
    start = backtrack_line_search(compute_loss, 0 * start, start)
    first = (start, *_compute_newton_step(problem, ridge, start), 0)
    coefficients, factor, step, decrement, _ = while_loop(
        xp, lambda state: (state[3] > tolerance) & (state[4] < _MAX_STEPS), take_step, first
    )
    moves, curvatures = (
        design @ step,
        model.compute_curvatures(design @ coefficients + outcome.offset, outcome),
    )
    moves = xp.where(curvatures * moves**2 >= _MIN_DECREMENT_FRACTION * decrement, abs(moves), 0.0)
    is_separated = moves.max() > _SEPARATION_STEP * xp.sqrt(xp.maximum(dispersion, 1.0))
    is_moving = abs(step) > _MIN_DIVERGING_STEP_FRACTION * abs(step).max()
    diverges = (
        problem.term_mask & is_separated & (is_moving | ((factor * factor).sum(0) > _MAX_FINITE_VARIANCE))
    )
    status = xp.where(is_separated | (decrement <= tolerance), Status.OK, Status.NOT_CONVERGED)
    return xp.where(is_separated, coefficients, coefficients + step), factor, diverges, status


def refit_model(problem: RefitProblem, start: Array, null_space: Array | None = None) -> Refit:
    """Minimise the loss from `start`. Along the columns of `null_space`, coefficients stay at `start`."""
    design, xp = problem.design, get_namespace(problem.design)
    ridge = xp.diag(xp.where(problem.term_mask, 0.0, 1.0))
    if null_space is not None:
        ridge = ridge + problem.outcome.weights.sum() * null_space @ null_space.T
    if problem.model.is_quadratic:
        factor, step, decrement = _compute_newton_step(problem, ridge, start)
        coefficients, diverges = start + step, xp.zeros(len(start), bool)
        status = xp.where(xp.isfinite(decrement), Status.OK, Status.INVALID)
    else:
        coefficients, factor, diverges, status = _iterate_newton(*stop_gradient(xp, (problem, ridge, start)))
        coefficients, factor = attach_derivative(
            xp, _update_solution, (problem, ridge), (coefficients, factor)
        )
    return Refit(coefficients, design @ coefficients + problem.outcome.offset, factor, diverges, status)


def lacks_curvature(problem: RefitProblem, fit: Refit) -> Array:
    """Return whether so few rows carry a robust loss's curvature that it is far from quadratic."""
    model, outcome = problem.model, problem.outcome
    if model.is_quadratic or model.has_unit_dispersion:
        return False
    curvatures = divide_or_default(model.compute_curvatures(fit.eta, outcome), outcome.weights)
    effective_count = divide_or_default(curvatures.sum() ** 2, curvatures @ curvatures)
    is_concentrated = effective_count < _MIN_CURVED_FRACTION * outcome.count_rows()
    return is_concentrated & (effective_count < _MIN_CURVED_ROWS_PER_TERM * problem.term_mask.sum())
