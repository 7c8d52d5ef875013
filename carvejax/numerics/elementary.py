"""Logarithms and polynomials that XLA can vectorize. On a CPU, XLA's log is a call per element."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

# The bits of sqrt(1/2). Subtracting them reduces the mantissa to [sqrt(1/2), sqrt(2)).
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
# log m = 2 atanh(r) with r = (m - 1) / (m + 1), so |r| <= 0.172. Ten terms of the series leave a relative
# error of r^20 / 21 = 2e-17, below float64 rounding; nine leave 9e-16.
_ATANH_COEFFICIENTS = tuple(2 / (2 * power + 1) for power in range(9, -1, -1))


def evaluate_polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    """Apply Horner's rule, highest power first. `lax` traces several times faster than `jnp`."""
    total = lax.mul(x, coefficients[0])
    for coefficient in coefficients[1:-1]:
        total = lax.mul(lax.add(total, coefficient), x)
    return lax.add(total, coefficients[-1])


def prevent_fusion(x: Array) -> Array:
    """Return the finite array `x`, and make XLA compute it only once.

    XLA duplicates cheap operations into each consumer's fusion, but does not duplicate a division.
    """
    return x / lax.stop_gradient(1 + 0 * x)


def materialize_array(x: Array) -> Array:
    """Return `x`, stored in memory. On a CPU, XLA does not vectorise a loop into which it fuses too much."""
    return lax.optimization_barrier(x)


@jax.custom_jvp
def compute_log(x: Array) -> Array:
    """Return log(x) where `x` is positive, finite and not subnormal, and NaN elsewhere."""
    bits = lax.bitcast_convert_type(x, jnp.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = lax.bitcast_convert_type(bits - (exponent << 52), jnp.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    exponent_term = exponent.astype(jnp.int32) * math.log(2)
    value = exponent_term + ratio * evaluate_polynomial(_ATANH_COEFFICIENTS, ratio * ratio)
    return prevent_fusion(jnp.where((x > 0) & (x < jnp.inf), value, jnp.nan))


@compute_log.defjvp
def _compute_log_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return compute_log(primals[0]), tangents[0] / primals[0]


def compute_logaddexp(a: Array, b: Array) -> Array:
    """Return log(exp(a) + exp(b)) for finite `a` and `b`, with an absolute error of about 1e-16."""
    a_is_larger = a > b
    return jnp.where(a_is_larger, a, b) + compute_log(1 + jnp.exp(jnp.where(a_is_larger, b - a, a - b)))


def stack_with_select(a: Array, b: Array) -> Array:
    """Return `jnp.stack([a, b])` as a select, which vectorizes in a fused loop unlike a concatenation."""
    return jnp.where(jnp.arange(2).reshape((2,) + (1,) * a.ndim) == 0, a, b)
