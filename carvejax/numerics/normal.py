"""Vectorized, differentiable functions of the normal distribution with relative accuracy in the tails."""

import math
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
lazy from jax.scipy.special import ndtri
lazy from scipy.special import erfcx

from carvejax.numerics.elementary import compute_log, evaluate_polynomial

SQRT_2PI = math.sqrt(2 * math.pi)

# The Mills ratio's largest relative error against mpmath on [0, 1e8] is 2e-14. It is 6e-13 at degree 17, and
# 1e-13 with a center of 3 or 7.
_MILLS_CENTER = 5.0
_MILLS_DEGREE = 19
# For a very negative location, the truncated mean and variance cancel, so asymptotic series replace them. The
# largest relative errors against mpmath on [-120, 0] are 2e-11 (mean) and 2e-8 (variance). A threshold of 20
# gives 7e-10 and 8e-9, and 60 gives 5e-11 and 1e-7.
_MOMENT_SERIES_THRESHOLD = 30.0
# The coefficients of x mean and of x^2 variance, in descending powers of 1 / x^2, for x = -location.
_MEAN_SERIES = (706.0, -74.0, 10.0, -2.0, 1.0)
_VARIANCE_SERIES = (6354.0, -518.0, 50.0, -6.0, 1.0)
# Probabilities underflow below exp(-708). The quantile's largest relative error on [-100, -5] is 1.5e-9, and
# 1.2e-8 with a threshold of -300.
_QUANTILE_SERIES_THRESHOLD = -600.0
# Each iteration multiplies the error by about 1 / x^2 < 1e-3, so a fourth would not reduce the total error.
_QUANTILE_ITERATION_COUNT = 3
# Its exponential is the largest float64 below 1, so the quantile is finite.
_MAX_LOG_PROBABILITY = -1e-16


@cache
def _compute_mills_coefficients() -> tuple[float, ...]:
    """Interpolate (x + c) times the Mills ratio in t = (x - c) / (x + c), where c is `_MILLS_CENTER`."""

    def compute_scaled_ratio(t: Any) -> Any:
        x = _MILLS_CENTER * (1 + t) / (1 - t)
        return erfcx(x / math.sqrt(2)) * SQRT_2PI / 2 * (x + _MILLS_CENTER)

    chebyshev = np.polynomial.chebyshev
    series = chebyshev.chebinterpolate(compute_scaled_ratio, _MILLS_DEGREE)
    return tuple(chebyshev.cheb2poly(series)[::-1].tolist())


def evaluate_mills_ratio(x: Array) -> Array:
    """Return (1 - Phi(x)) / phi(x) for x >= 0. XLA's own tail functions do not vectorize."""
    shifted = x + _MILLS_CENTER
    return evaluate_polynomial(_compute_mills_coefficients(), (x - _MILLS_CENTER) / shifted) / shifted


@jax.custom_jvp
def compute_mills_ratio(x: Array) -> Array:
    """Return `evaluate_mills_ratio(x)` with a cheaper derivative, which cancels for x above about 1e4."""
    return evaluate_mills_ratio(x)


@compute_mills_ratio.defjvp
def _compute_mills_ratio_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    value = compute_mills_ratio(x)
    return value, (x * value - 1) * dx


def compute_abs(x: Array) -> Array:
    """Return |x| with derivative +1 at 0, consistent with branches on `x < 0`."""
    return lax.select(x < 0, -x, x)


class TruncatedMoments(NamedTuple):
    """Moments of X ~ N(location, 1) conditional on X > 0. Each field has the shape of `location`."""

    log_probability: Array
    """log Prob(X > 0)."""
    mean_shift: Array
    """`mean - location`, the inverse Mills ratio."""
    mean: Array
    variance: Array


def compute_truncated_moments(location: Array) -> TruncatedMoments:
    """Return the moments of N(`location`, 1) truncated to the positive half-line."""
    is_negative = location < 0
    mills_ratio = compute_mills_ratio(compute_abs(location))
    density = jnp.exp(-0.5 * location * location) / SQRT_2PI
    scaled_probability = jnp.where(is_negative, mills_ratio / SQRT_2PI, 1 - density * mills_ratio)
    mean_shift = jnp.where(is_negative, 1 / SQRT_2PI, density) / scaled_probability
    use_series = location < -_MOMENT_SERIES_THRESHOLD
    x = jnp.where(use_series, -location, _MOMENT_SERIES_THRESHOLD)
    inverse_square = 1 / (x * x)
    mean = jnp.where(use_series, evaluate_polynomial(_MEAN_SERIES, inverse_square) / x, location + mean_shift)
    series_variance = inverse_square * evaluate_polynomial(_VARIANCE_SERIES, inverse_square)
    log_probability = compute_log(scaled_probability) - jnp.where(is_negative, 0.5 * location * location, 0.0)
    variance = jnp.where(use_series, series_variance, 1 - mean_shift * mean)
    return TruncatedMoments(log_probability, mean_shift, mean, variance)


def compute_log_cdf(x: Array) -> Array:
    """Return log Phi(x)."""
    return compute_truncated_moments(x).log_probability


def invert_log_cdf(log_probability: Array) -> Array:
    """Return the x with log Phi(x) = `log_probability`, also where the probability underflows."""
    use_series = log_probability < _QUANTILE_SERIES_THRESHOLD
    log_tail = jnp.where(use_series, log_probability, _QUANTILE_SERIES_THRESHOLD)
    # Fixed-point iteration on -2 log Phi(x) = x^2 + log(2 pi x^2) + 2 / x^2 + O(x^-4).
    square = -2 * log_tail
    for _ in range(_QUANTILE_ITERATION_COUNT):
        square = -2 * log_tail - jnp.log(2 * math.pi * square) - 2 / square
    quantile = ndtri(jnp.exp(jnp.clip(log_probability, _QUANTILE_SERIES_THRESHOLD, _MAX_LOG_PROBABILITY)))
    return jnp.where(use_series, -jnp.sqrt(square), quantile)
