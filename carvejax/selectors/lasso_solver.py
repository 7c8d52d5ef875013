"""The lasso for any model: proximal Newton steps on a working set, each solved exactly by active sets.

On NumPy the working set grows as needed, and on JAX it has a fixed capacity. Nothing larger than the
working set's Gram matrix is formed.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import numpy as np

from carvejax.models.base import Model, Outcome
from carvejax.numerics.arrays import (
    Array,
    Subset,
    find_largest,
    find_subset,
    get_namespace,
    put,
    stop_gradient,
    while_loop,
)
from carvejax.numerics.differentiation import attach_derivative
from carvejax.numerics.line_search import backtrack_line_search
from carvejax.numerics.linear_algebra import solve_masked
from carvejax.numerics.sparse import SparseMatrix, convert_to_dense
from carvejax.numerics.status import Status

# Relative error allowed in the KKT conditions. The event is built from them, and a score's sampling error
# is 1e-4 of its scale even with 1e8 rows.
_KKT_TOLERANCE = 1e-9
_MAX_NEWTON_STEPS = 200
_MAX_STEPS_AT_CAPACITY = 20
# These two affect only speed: which zero coefficients join a NumPy working set, and how many at once.
_MIN_KKT_RATIO, _MIN_WORKING_SET_GROWTH = 0.6, 96
EXCLUDED = 1e200
"""An l1 weight that no gradient reaches."""


class Penalty(NamedTuple):
    """sum(l1 |b| + l2 b^2 / 2), added to the mean loss. A column with l1 = 0 is not penalised."""

    l1: Array
    l2: Array

    def compute_value(self, coefficients: Array) -> Array:
        return self.l1 @ abs(coefficients) + 0.5 * (self.l2 * coefficients) @ coefficients


class LassoFit(NamedTuple):
    coefficients: Array
    eta: Array
    gradient: Array
    """Minus the gradient of the mean loss: X' residuals / n."""
    status: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LassoProblem:
    """The data of a lasso. Columns have a root mean square near 1, so the penalty carries any scales."""

    model: Model
    X: Array
    outcome: Outcome
    has_intercept: bool = field(metadata={"static": True})
    """Whether the last column is all ones."""
    positive: bool = field(default=False, metadata={"static": True})
    capacity: int | None = field(default=None, metadata={"static": True})
    """On JAX, the size of the working set. A solution that does not fit in it is `OVER_CAPACITY`."""

    def take_rows(self, rows: Subset) -> LassoProblem:
        return replace(self, X=rows.take(self.X), outcome=self.model.take_rows(self.outcome, rows))

    def compute_gradient_magnitude(self, gradient: Array) -> Array:
        """Return the value that exceeds `l1` when a zero coefficient violates the KKT conditions."""
        return gradient if self.positive else abs(gradient)

    def evaluate_fit(self, coefficients: Array, linear_predictor: Array) -> LassoFit:
        """Return the fit at `coefficients`, whose product with X is `linear_predictor`."""
        eta = linear_predictor + self.outcome.offset
        residuals = self.model.compute_residuals(eta, self.outcome) / self.outcome.weights.sum()
        return LassoFit(coefficients, eta, residuals @ self.X, get_namespace(eta).int32(Status.OK))

    def compute_information(self, design: Array, eta: Array) -> Array:
        """Return the Hessian of the loss in the coefficients of `design`, which has some columns of X."""
        if not isinstance(design, SparseMatrix):
            return self.model.compute_information(design, eta, self.outcome)
        if self.model.response_type != "survival":
            return design.compute_gram(self.model.compute_curvatures(eta, self.outcome))
        return self.compute_cross_information(design, eta, convert_to_dense(design))

    def compute_cross_information(self, X: Array, eta: Array, other: Array) -> Array:
        """Return the Hessian between the coefficients of `X`, which may be sparse, and of `other`."""
        if not isinstance(X, SparseMatrix):
            return self.model.compute_information(X, eta, self.outcome, other)
        return (self.model.multiply_hessian(other, eta, self.outcome).T @ X).T

    def create_start(self) -> LassoFit:
        """Return the fit in which only the intercept is non-zero."""
        xp, column_count = get_namespace(self.X), self.X.shape[1]
        intercept = self.model.estimate_intercept(self.outcome) if self.has_intercept else 0.0
        coefficients = xp.where(xp.arange(column_count) == column_count - 1, intercept, 0.0)
        return self.evaluate_fit(coefficients, intercept * (self.outcome.weights > 0))


def _add_damping(hessian: Array) -> Array:
    """Make a singular Hessian invertible. This changes only steps, and leaves the optimum where it is."""
    return hessian + get_namespace(hessian).diag(1e-11 * hessian.diagonal() + 1e-14)


def _solve_quadratic_lasso(
    problem: LassoProblem, gram: Array, linear: Array, l1: Array, start: Array
) -> Array:
    """Minimise b' gram b / 2 - linear' b + l1 |b| by active sets. The objective never rises."""
    xp = get_namespace(gram)
    is_free, diagonal, indices, damped = l1 == 0, gram.diagonal(), xp.arange(len(l1)), _add_damping(gram)
    is_earlier_duplicate = (gram * gram > (1 - 1e-10) * diagonal * diagonal[:, None]) & (
        indices < indices[:, None]
    )
    entry_threshold = xp.where(is_free, xp.inf, l1 * (1 + _KKT_TOLERANCE / 10))

    def compute_objective(b: Array) -> Array:
        return b @ (0.5 * (gram @ b) - linear) + l1 @ abs(b)

    def add_violators(b: Array, signs: Array, is_stationary: Array) -> tuple[Array, Array, Array]:
        gradient = linear - gram @ b
        enters = (
            is_stationary & (signs == 0) & (problem.compute_gradient_magnitude(gradient) > entry_threshold)
        )
        enters = enters & ~(is_earlier_duplicate & enters).any(1)
        return xp.where(enters, xp.sign(gradient), signs), gradient, is_stationary & ~enters.any()

    def take_step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        b, signs, gradient, _, step_count = state
        step = solve_masked(is_free | (signs != 0), damped, gradient - l1 * signs)
        changes_sign = signs * (b + step) < 0
        lengths = xp.where(changes_sign, -b / xp.where(changes_sign, step, 1.0), 1.0)
        is_blocking = changes_sign & (lengths == lengths.min())
        shortened = xp.where(is_blocking, 0.0, b + lengths.min() * step)
        projected = xp.where(changes_sign, 0.0, b + step)
        use_projection = compute_objective(projected) < compute_objective(shortened)
        b = xp.where(use_projection, projected, shortened)
        signs = xp.where(xp.where(use_projection, changes_sign, is_blocking), 0.0, signs)
        return b, *add_violators(b, signs, ~changes_sign.any()), step_count + 1

    signs, gradient, _ = add_violators(start, xp.where(is_free, 0.0, xp.sign(start)), xp.asarray(True))
    first, max_steps = (start, signs, gradient, xp.asarray(False), 0), 20 * len(l1) + 20
    return while_loop(xp, lambda state: ~state[3] & (state[4] < max_steps), take_step, first)[0]


def _choose_working_set(priorities: Array, capacity: int | None) -> Array:
    if capacity is None:
        active_count = int(np.count_nonzero(priorities == np.inf))
        max_count = active_count + max(_MIN_WORKING_SET_GROWTH, active_count)
        capacity = min(int(np.count_nonzero(priorities > _MIN_KKT_RATIO)), max_count)
    if capacity >= len(priorities):
        return get_namespace(priorities).arange(len(priorities))
    return find_largest(priorities, capacity)


def _iterate_proximal_newton(problem: LassoProblem, penalty: Penalty, start: LassoFit) -> LassoFit:
    model, X, outcome, xp = problem.model, problem.X, problem.outcome, get_namespace(problem.X)
    is_free, row_count = penalty.l1 == 0, outcome.weights.sum()
    residuals = model.compute_residuals(start.eta, outcome)
    rounding_error = 1e-14 * abs(outcome.y).max()
    tolerance = _KKT_TOLERANCE * (penalty.l1 + xp.sqrt(residuals @ residuals / row_count)) + rounding_error

    def is_unsolved(fit: LassoFit) -> Array:
        gradient = fit.gradient - penalty.l2 * fit.coefficients
        violations = xp.where(
            is_free | (fit.coefficients != 0),
            abs(gradient - penalty.l1 * xp.sign(fit.coefficients)),
            problem.compute_gradient_magnitude(gradient) - penalty.l1,
        )
        return ~(violations <= tolerance).all()

    def is_full(fit: LassoFit) -> Array:
        if problem.capacity is None or problem.capacity >= X.shape[1]:
            return False
        return xp.count_nonzero(is_free | (fit.coefficients != 0)) >= problem.capacity

    def take_step(state: tuple[LassoFit, Array, int]) -> tuple[LassoFit, Array, int]:
        fit, _, step_count = state
        kkt_ratios = problem.compute_gradient_magnitude(fit.gradient) / xp.where(is_free, 1.0, penalty.l1)
        priorities = xp.where(is_free | (fit.coefficients != 0), xp.inf, xp.minimum(kkt_ratios, 1e30))
        columns = _choose_working_set(priorities, problem.capacity)
        design = X if len(columns) == X.shape[1] else X.take(columns, 1, mode="clip")
        local, b = Penalty(penalty.l1[columns], penalty.l2[columns]), fit.coefficients[columns]
        hessian = problem.compute_information(design, fit.eta) / row_count
        linear = fit.gradient[columns] + hessian @ b
        solution = _solve_quadratic_lasso(problem, hessian + xp.diag(local.l2), linear, local.l1, b)

        def compute_objective(b: Array) -> Array:
            return model.compute_loss(design @ b + outcome.offset, outcome) / row_count + local.compute_value(
                b
            )

        if not model.is_quadratic:
            solution = backtrack_line_search(compute_objective, b, solution - b)
        fit = problem.evaluate_fit(put(fit.coefficients, columns, solution), design @ solution)
        return fit, is_unsolved(fit), step_count + 1

    def should_continue(state: tuple[LassoFit, Array, int]) -> Array:
        return state[1] & (state[2] < xp.where(is_full(state[0]), _MAX_STEPS_AT_CAPACITY, _MAX_NEWTON_STEPS))

    fit, has_failed, _ = while_loop(xp, should_continue, take_step, (start, is_unsolved(start), 0))
    failure = xp.where(is_full(fit), Status.OVER_CAPACITY, Status.NOT_CONVERGED)
    return fit._replace(status=xp.where(has_failed, failure, Status.OK).astype(xp.int32))


def _update_active_coefficients(parameters: tuple[LassoProblem, Penalty], fit: LassoFit) -> LassoFit:
    """Take one Newton step on the KKT equations of the active set."""
    problem, penalty = parameters
    model, outcome, xp = problem.model, problem.outcome, get_namespace(problem.X)
    active = find_subset((fit.coefficients != 0) | (penalty.l1 == 0), problem.capacity)
    design, b, l1, l2 = active.take(problem.X, 1), *map(active.take, (fit.coefficients, *penalty))
    eta, row_count = design @ b + outcome.offset, outcome.weights.sum()
    hessian = model.compute_information(design, eta, outcome) / row_count + xp.diag(l2)
    gradient = model.compute_residuals(eta, outcome) @ design / row_count - l2 * b - l1 * xp.sign(b)
    step = solve_masked(active.active_mask, _add_damping(hessian), gradient)
    return problem.evaluate_fit(fit.coefficients.at[active.indices].add(step), design @ (b + step))


def fit_lasso(problem: LassoProblem, penalty: Penalty, start: LassoFit) -> LassoFit:
    """Minimise the mean loss plus `penalty`, from an earlier fit or from `problem.create_start()`."""
    xp = get_namespace(problem.X)
    fit = _iterate_proximal_newton(*stop_gradient(xp, (problem, penalty, start)))
    return attach_derivative(xp, _update_active_coefficients, (problem, penalty), fit)
