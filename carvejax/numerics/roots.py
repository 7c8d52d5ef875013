"""Elementwise root finding for increasing functions, and implicit differentiation of solutions."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

# The measurements are of 20,000 two-stage confidence limits and estimates, with se_ratio from 0.1 to 22,
# effects up to 50 pilot standard errors, and tail probabilities down to 1e-9. Errors are in standard errors.

# The measured roots need at most 6 steps. The limit leaves room for bisection, which gains one bit a step.
_MAX_STEPS = 100
# Newton's method converges quadratically, so the error after a step of this size is of order 1e-10.
_STEP_TOLERANCE = 1e-5
# A Halley step is final if its size times the previous step's size is below this. The mean step count is
# 3.07, with errors up to 4e-8; without this criterion it is 3.35 (3e-11), and at 3e-4 it is 2.81 (1e-6).
_HALLEY_STEP_TOLERANCE = 3 * _STEP_TOLERANCE
# In that product, the previous size counts as at least this many steps, so a final step is below 1e-3.
_HALLEY_STEP_FACTOR = 30
# Keeps a Halley step between 2/3 and 2 times the Newton step. Without Halley steps the mean count is 3.44.
_MAX_HALLEY_CORRECTION = 0.5
# A step is at most this times 1 + |x|. The mean step count is 3.24 at 3, and 3.05 at 300.
_MAX_RELATIVE_STEP = 30
# Bisection contracts by 0.5, so it replaces slower steps. Ratios of 0.5 and 0.9 give the same step counts.
_MAX_CONTRACTION_RATIO = 0.7
# Ends a bisection whose bracket has collapsed. A value of 1e-13 gives the same errors and step counts.
_MIN_RELATIVE_STEP = 1e-11


class _RootState(NamedTuple):
    x: Array
    bracket_lower: Array
    bracket_upper: Array
    previous_step: Array
    previous_value: Array
    previous_slope: Array
    is_done: Array
    step_count: Array


def _find_root(function: Callable[[Array], Array], start: Array) -> Array:
    def take_step(state: _RootState) -> _RootState:
        x, previous_step = state.x, state.previous_step
        value, slope = jax.jvp(function, (x,), (jnp.ones_like(x),))
        lower = jnp.where(value < 0, x, state.bracket_lower)
        upper = jnp.where(value < 0, state.bracket_upper, x)
        max_step = _MAX_RELATIVE_STEP + _MAX_RELATIVE_STEP * jnp.abs(x)
        positive_slope = jnp.where(slope > 1e-100, slope, 1e-100)
        step = jnp.clip(-value / positive_slope, -max_step, max_step)

        # Halley's correction, with the curvature of the Hermite cubic through the last two iterates.
        half_curvature = (
            2 * slope + state.previous_slope - 3 * (value - state.previous_value) / previous_step
        ) / previous_step
        correction = step * half_curvature / positive_slope
        use_halley = jnp.abs(correction) < _MAX_HALLEY_CORRECTION
        step = jnp.where(use_halley, step / (1 + correction), step)

        size, previous_size = (jnp.abs(length) * jnp.maximum(slope, 1.0) for length in (step, previous_step))
        is_converged = (size < _STEP_TOLERANCE) | (
            use_halley
            & (size * jnp.maximum(previous_size, _HALLEY_STEP_FACTOR * size) < _HALLEY_STEP_TOLERANCE)
        )
        is_stalled = (size > _MAX_CONTRACTION_RATIO * previous_size) & (upper - lower < jnp.inf)
        use_bisection = ((x + step < lower) | (x + step > upper) | is_stalled) & ~is_converged
        step = jnp.where(state.is_done, 0.0, jnp.where(use_bisection, 0.5 * (lower + upper) - x, step))
        is_done = state.is_done | is_converged | ~(jnp.abs(step) > _MIN_RELATIVE_STEP * (1 + jnp.abs(x)))
        return _RootState(
            x + step, lower, upper, jnp.where(is_done, 1.0, step), value, slope, is_done, state.step_count + 1
        )

    def should_continue(state: _RootState) -> Array:
        return ~jnp.all(state.is_done) & (state.step_count < _MAX_STEPS)

    infinity, zeros = jnp.full_like(start, jnp.inf), jnp.zeros_like(start)
    initial = _RootState(start, -infinity, infinity, infinity, zeros, zeros, zeros > 0, jnp.int32(0))
    final = lax.while_loop(should_continue, take_step, initial)
    return jnp.where(final.is_done, final.x, jnp.nan)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def increasing_root(function: Callable[[Any, Array], Array], parameters: Any, start: Array) -> Array:
    """Solve function(parameters, x) = 0 elementwise. The result has the shape of `start`.

    Newton steps use the autodiff slope, with Halley's correction. A step that leaves the current bracket or
    does not contract is replaced by bisection. An element that does not converge is NaN.

    The root is differentiated implicitly, to any order. `lax.custom_root` is not used because it traces its
    derivative rule even when no derivative is requested.
    """
    return _find_root(partial(function, parameters), start)


@increasing_root.defjvp
def _compute_root_jvp(
    function: Callable[[Any, Array], Array], primals: tuple, tangents: tuple
) -> tuple[Array, Array]:
    parameters, start = primals
    root = increasing_root(function, parameters, start)
    slope = jax.jvp(partial(function, parameters), (root,), (jnp.ones_like(root),))[1]
    d_residual = jax.jvp(lambda perturbed: function(perturbed, root), (parameters,), (tangents[0],))[1]
    return root, -d_residual / slope


def attach_implicit_derivatives(residual: Callable[[Array], Array], solution: Array) -> Array:
    """Return `solution`, a root of `residual`, with derivatives from the implicit function theorem."""

    def solve_linear_system(linear_map: Callable[[Array], Array], right_side: Array) -> Array:
        jacobian = jax.jacfwd(linear_map)(right_side).reshape(right_side.size, right_side.size)
        return jnp.linalg.solve(jacobian, right_side.ravel()).reshape(right_side.shape)

    return lax.custom_root(residual, lax.stop_gradient(solution), lambda _, root: root, solve_linear_system)
