"""Damped Newton's method for primal = mean + gram @ dual, where each (primal, dual) pair lies on a curve.

The stationarity conditions of the barrier approximation and of minimax tilting both have this form. One
unconstrained parameter for each coordinate locates it on the curve, so primal and dual stay positive.
`mean` and `parameter` have shape (k,), and `gram` has shape (k, k).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

# The measurements are of cold starts on 300 random orthants with k = 10, correlation parameters up to 0.99,
# and means on scales of 1 to 50 standard deviations.

# The line search takes the best of the step lengths 1, 1/4, ..., 4^-7. The barrier needs 5.9 steps on
# average, against 5.6 with a factor of 0.5 and 6.8 with 0.1. Its solutions agree to a relative 1e-13.
_BACKTRACKING_FACTOR = 0.25
_STEP_LENGTH_COUNT = 8.0
# A residual's rounding error is about 1e-16 |mean|, which is 1e-4 for a masked coordinate. Dividing by 1 +
# 1e-3 |mean| bounds it by about 1e-13, below every tolerance in use.
_RESIDUAL_SCALE_PER_UNIT_MEAN = 1e-3
# Selects between two algebraically equal formulas, to avoid dividing by a vanishing `dual_scale`. Values of
# 0.01 and 1 change the log probabilities by less than a relative 1e-13.
_MIN_DUAL_SCALE = 0.1

type Parametrization = Callable[[Array], tuple[Array, Array]]
"""An elementwise map from the parameter to (primal, dual). The primal increases and the dual decreases."""


def compute_stationarity_residual(
    parametrization: Parametrization, mean: Array, gram: Array, parameter: Array
) -> Array:
    primal, dual = parametrization(parameter)
    return primal - mean - gram @ dual


def solve_linearized_system(
    parametrization: Parametrization, gram: Array, parameter: Array, mean_perturbation: Array
) -> Array:
    """Return the first-order change of `parameter` for each column of the (k, n) `mean_perturbation`."""
    _, (primal_derivative, dual_derivative) = jax.jvp(
        parametrization, (parameter,), (jnp.ones_like(parameter),)
    )
    # Scaling by sqrt(-dual_derivative) makes the Jacobian symmetric positive definite.
    primal_derivative = primal_derivative[:, None]
    dual_scale = jnp.sqrt(jnp.maximum(-dual_derivative, 0.0))[:, None]
    system = dual_scale * gram * dual_scale.T + jnp.eye(len(parameter)) * primal_derivative
    factor = lax.linalg.cholesky(system, symmetrize_input=False)
    whitened = lax.linalg.triangular_solve(factor, dual_scale * mean_perturbation, left_side=True, lower=True)
    scaled_change = lax.linalg.triangular_solve(
        factor, whitened, left_side=True, lower=True, transpose_a=True
    )
    return jnp.where(
        dual_scale > _MIN_DUAL_SCALE,
        scaled_change / dual_scale,
        (mean_perturbation - gram @ (dual_scale * scaled_change)) / primal_derivative,
    )


class _NewtonState(NamedTuple):
    parameter: Array
    residual: Array
    step_count: Array


def solve_stationarity(
    parametrization: Parametrization, mean: Array, gram: Array, start: Array, tolerance: float, max_steps: int
) -> tuple[Array, Array]:
    """Return the parameter that solves the equations, and whether the residual is within `tolerance`."""
    step_lengths = _BACKTRACKING_FACTOR ** jnp.arange(_STEP_LENGTH_COUNT)
    residual_scale = 1 + _RESIDUAL_SCALE_PER_UNIT_MEAN * jnp.abs(mean)

    def compute_residual(parameter: Array) -> Array:
        return compute_stationarity_residual(parametrization, mean, gram, parameter)

    def exceeds_tolerance(residual: Array) -> Array:
        return jnp.max(jnp.abs(residual) / residual_scale) > tolerance

    def should_continue(state: _NewtonState) -> Array:
        return exceeds_tolerance(state.residual) & (state.step_count < max_steps)

    def take_step(state: _NewtonState) -> _NewtonState:
        direction = solve_linearized_system(parametrization, gram, state.parameter, -state.residual[:, None])
        candidates = state.parameter + step_lengths[:, None] * direction[:, 0]
        residuals = jax.vmap(compute_residual)(candidates)
        best_index = jnp.argmin(jnp.sum((residuals / residual_scale) ** 2, 1))
        return _NewtonState(candidates[best_index], residuals[best_index], state.step_count + 1)

    initial = _NewtonState(start, compute_residual(start), jnp.int32(0))
    final = lax.while_loop(should_continue, take_step, initial)
    return final.parameter, ~exceeds_tolerance(final.residual)
