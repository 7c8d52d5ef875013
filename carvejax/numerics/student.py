"""Student calibration, which allows for an estimated variance: the pivot's probit is read as a t statistic.

This is an increasing map of the pivot, so intervals nest across levels and agree with their p-values.
Without selection it gives exactly the t interval. Infinite degrees of freedom `df` give the normal.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import special
lazy from jax.scipy.special import ndtri

from carvejax.numerics.arrays import Array, get_namespace, is_jax
from carvejax.numerics.normal import compute_log_cdf, invert_log_cdf

# With z^2 = df log(1 + t^2 / df), the t density becomes the normal density times a smooth factor. 40 nodes
# up to where the normal density has fallen by exp(-36) match SciPy's log tail to 1e-9 for df >= 0.5.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(40)
_LOG_DENSITY_RANGE = 36.0
_NEWTON_STEPS = 5


def _divide_by_argument(xp: Any, function: Any, x: Array) -> Array:
    """Return function(x) / x for log1p or expm1, also at 0."""
    x = xp.where(abs(x) < 1e-12, 1e-12, x)
    return function(x) / x


def _compute_density_factor(xp: Any, z: Array, inverse_df: Array) -> Array:
    return _divide_by_argument(xp, xp.expm1, -z * z * inverse_df) ** -0.5


def _integrate_tail(xp: Any, z: Array, inverse_df: Array) -> Array:
    """Return the unnormalised mass beyond z >= 0, over exp(-z^2 / 2)."""
    half_width = _LOG_DENSITY_RANGE / (xp.sqrt(z * z + 2 * _LOG_DENSITY_RANGE) + z)
    steps = half_width[..., None] * (_NODES + 1)
    factors = _compute_density_factor(xp, z[..., None] + steps, inverse_df[..., None])
    return half_width * (xp.exp(-steps * (z[..., None] + steps / 2)) * factors * _WEIGHTS).sum(-1)


def _integrate_log_tail(xp: Any, t: Array, df: Array) -> Array:
    z = t * xp.sqrt(_divide_by_argument(xp, xp.log1p, t * t / df))
    return xp.log(_integrate_tail(xp, z, 1 / df) / (2 * _integrate_tail(xp, 0 * z, 1 / df))) - z * z / 2


def compute_log_tail(t: Array, df: Array) -> Array:
    """Return log Prob(T > t) for t >= 0, also where that underflows."""
    if is_jax(t, df):
        return _integrate_log_tail(jnp, *jnp.broadcast_arrays(t, df))
    t, df = np.broadcast_arrays(t, df)
    tail = special.stdtr(df, -t)
    log_tail, underflows = np.array(np.log(tail.clip(min=1e-300))), tail < 1e-290
    if underflows.any():
        finite_t = np.minimum(t[underflows], 1e150)
        values = _integrate_log_tail(np, finite_t, df[underflows].astype(float))
        log_tail[underflows] = np.where(np.isinf(t[underflows]), -np.inf, values)
    return log_tail


def compute_critical_value(tail: Array, df: Array) -> Array:
    """Return the t at which Prob(T > t) = `tail`. On JAX, `tail` must be at most 1/2."""
    if not is_jax(tail, df):
        return -special.stdtrit(df, tail)
    tail, inverse_df = jnp.broadcast_arrays(tail, 1 / df)
    log_mass = jnp.log(2 * tail * _integrate_tail(jnp, 0 * tail, inverse_df))

    def take_newton_step(_: Array, z: Array) -> Array:
        mass = _integrate_tail(jnp, z, inverse_df)
        return z + (jnp.log(mass) - z * z / 2 - log_mass) * mass / _compute_density_factor(jnp, z, inverse_df)

    z = lax.fori_loop(0, _NEWTON_STEPS, take_newton_step, -ndtri(tail))
    return z * jnp.sqrt(_divide_by_argument(jnp, jnp.expm1, z * z * inverse_df))


def compute_log_odds(t: Array, df: Array) -> Array:
    """Return the logit of Prob(T < t)."""
    xp, log_tail = get_namespace(t, df), compute_log_tail(abs(t), df)
    return xp.sign(t) * (xp.log1p(-xp.exp(log_tail)) - log_tail)


def calibrate_log_odds(log_odds: Array, df: Array) -> Array:
    """Convert the logit of a pivot that takes the variance as known to one that does not."""
    if is_jax(log_odds, df):
        magnitude = -invert_log_cdf(jax.nn.log_sigmoid(-abs(log_odds)))
    elif np.isinf(df).all():
        return log_odds
    else:
        magnitude = -special.ndtri_exp(special.log_expit(-abs(log_odds)))
    return compute_log_odds(get_namespace(magnitude).sign(log_odds) * magnitude, df)


def compute_critical_log_odds(tail: Array, df: Array) -> Array:
    """Return the known-variance logit at which the calibrated pivot is 1 - `tail`."""
    t = compute_critical_value(tail, df)
    log_cdf = compute_log_cdf if is_jax(t) else special.log_ndtr
    return log_cdf(t) - log_cdf(-t)
