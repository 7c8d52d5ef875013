"""Integrals and moments of a normal density over intervals, however narrow or far from its mean."""

import jax.numpy as jnp
import numpy as np
from scipy.special import log_ndtr, logsumexp

from carvejax.numerics.arrays import Array, get_namespace
from carvejax.numerics.elementary import compute_log, stack_with_select
from carvejax.numerics.normal import SQRT_2PI, compute_abs, evaluate_mills_ratio

# Where the log density changes by less than this over an interval, its two tails would cancel, and four
# Gauss-Legendre nodes have a relative error below 1e-13.
_MAX_QUADRATURE_CHANGE = 0.05
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)


def compute_log_segment_mass(start: Array, width: Array, shift: Array) -> Array:
    """Return the log integral of exp(shift d - d^2 / 2) over d from `start` >= 0 to `start + width`.

    The arguments have one shape, and `width` is finite and above 0. The value and its derivatives keep their
    relative accuracy for any `shift`.
    """
    z_start, z_end = start - shift, start + width - shift
    # The exponents are relative to the maximum of the integrand, which is at `peak`.
    is_rising, is_falling = z_end < 0, z_start >= 0
    peak = jnp.where(is_falling, start, jnp.where(is_rising, start + width, shift))
    change = width * (z_start + 0.5 * width)
    start_exponent = jnp.where(is_falling, 0.0, jnp.where(is_rising, change, -0.5 * z_start**2))
    end_exponent = jnp.where(is_rising, 0.0, jnp.where(is_falling, -change, -0.5 * z_end**2))

    z = stack_with_select(z_start, z_end)
    densities = jnp.exp(stack_with_select(start_exponent, end_exponent))
    start_tail, end_tail = jnp.where(z < 0, -1.0, 1.0) * densities * evaluate_mills_ratio(compute_abs(z))
    tail_difference = start_tail - end_tail + jnp.where(is_rising | is_falling, 0.0, SQRT_2PI)
    is_narrow = width * (jnp.abs(z_start) + width) < _MAX_QUADRATURE_CHANGE
    narrow_width = jnp.where(is_narrow, width, 0.0)
    steps = [narrow_width * (node + 1) / 2 for node in _NODES.tolist()]
    quadrature = sum(
        weight / 2 * jnp.exp(start_exponent - step * (z_start + 0.5 * step))
        for step, weight in zip(steps, _WEIGHTS.tolist(), strict=True)
    )
    mass = jnp.where(is_narrow, narrow_width * quadrature, tail_difference)
    return peak * (shift - 0.5 * peak) + compute_log(mass)


def convert_tails_to_limits(center: Array, se: Array, above: Array, below: Array) -> tuple[Array, Array]:
    """Return the values over `above` or under `below` as intervals of z-scores. None is no tail."""
    xp = get_namespace(center, se, above, below)

    def standardize_bound(bound: Array) -> Array:
        is_finite = xp.isfinite(bound)
        return xp.where(is_finite, (xp.where(is_finite, bound, 0.0) - center) / se, bound)

    tails = [] if above is None else [(standardize_bound(above), np.inf)]
    tails += [] if below is None else [(-np.inf, standardize_bound(below))]
    lower, upper = (
        xp.stack(xp.broadcast_arrays(*limits, center)[:-1], -1) for limits in zip(*tails, strict=True)
    )
    return lower, upper


def compute_union_moments(lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance of N(0, 1) within disjoint intervals, which are the last axis."""
    is_nonempty = lower < upper
    lower, upper = np.where(is_nonempty, lower, 0.0), np.where(is_nonempty, upper, 1.0)
    # An interval above 0 is reflected, so that its mass is a difference of small tails.
    log_near, log_far = log_ndtr(np.where(lower > 0, [-lower, -upper], [upper, lower]))
    with np.errstate(divide="ignore"):
        log_masses = np.where(is_nonempty, log_near + np.log(-np.expm1(log_far - log_near)), -np.inf)
    limits = np.stack([lower, upper])
    log_densities = np.where(is_nonempty, -0.5 * limits**2, -np.inf)
    densities = np.exp(log_densities - logsumexp(log_masses, -1, keepdims=True)) / SQRT_2PI
    mean, excess_square = (
        np.subtract(*terms).sum(-1) for terms in (densities, densities * np.where(densities > 0, limits, 0.0))
    )
    return mean, 1 + excess_square - mean**2
