"""Log probabilities of bivariate normal quadrants, with relative accuracy in every tail.

A quadrant probability is a signed sum of normal tails and two wedge probabilities, as in Owen's T function.
Each term is stored as a factor and an exponent, so none underflows. The correlation rho is parametrized by
the signal-to-noise ratio `snr` = rho / sqrt(1 - rho^2), which stays accurate as rho approaches 1.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from carvejax.numerics.elementary import compute_log, prevent_fusion, stack_with_select
from carvejax.numerics.normal import SQRT_2PI, compute_mills_ratio

# A wedge uses Gauss-Laguerre quadrature if a coordinate of its vertex exceeds the threshold, and otherwise
# Gauss-Legendre. Against dense quadrature, with coordinates in [0.02, 30], the largest relative error is
# 8e-9. It exceeds 1e-7 with a threshold of 2.5 or 3.5, 16 Legendre nodes or 8 Laguerre nodes.
_LAGUERRE_THRESHOLD = 3.0
_LEGENDRE_ORDER = 18
_LAGUERRE_ORDER = 10
# A wedge is 0 / 0 at h = k = 0. This substitute for h = 0 is negligible, and h^2 does not underflow.
_MIN_ABS_LIMIT = 1e-60

# The integrand is even, so the rule is the (squared node, weight) pairs of the positive nodes.
_LEGENDRE_RULE = [
    (node * node, weight)
    for node, weight in np.transpose(np.polynomial.legendre.leggauss(_LEGENDRE_ORDER)).tolist()
    if node > 0
]
_LAGUERRE_RULE = np.transpose(np.polynomial.laguerre.laggauss(_LAGUERRE_ORDER)).tolist()


def _compute_scaled_wedge(h: Array, q: Array, mills_h: Array, mills_q: Array) -> Array:
    """Return Prob(X > h, Y > X q / h) / (phi(h) phi(q)) for independent standard normal X and Y.

    `h` and `q` are non-negative, and `mills_h` and `mills_q` are their Mills ratios.
    """
    smaller, larger = lax.min(h, q), lax.max(h, q)
    smaller_square, larger_square = smaller * smaller, larger * larger
    radius_square = smaller_square + larger_square
    clipped_square = lax.min(smaller_square, _LAGUERRE_THRESHOLD**2)
    legendre_sum = laguerre_sum = jnp.zeros_like(h)
    for node_square, weight in _LEGENDRE_RULE:
        numerator = lax.exp(lax.mul(clipped_square, 0.5 * (1 - node_square)))
        divisor = lax.add(lax.mul(larger_square, 1 / weight), lax.mul(smaller_square, node_square / weight))
        legendre_sum = lax.add(legendre_sum, lax.div(numerator, divisor))
    for node, weight in _LAGUERRE_RULE:
        divisor = lax.mul(lax.add(radius_square, 2 * node), lax.sqrt(lax.add(larger_square, 2 * node)))
        laguerre_sum = lax.add(laguerre_sum, lax.div(weight, divisor))
    # The wedges at (h, q) and (q, h) sum to the product of the tails, so only the smaller is integrated.
    tail_product = mills_h * mills_q
    half_tail = jnp.where(h > q, mills_h, mills_q) * (SQRT_2PI / 2) * jnp.exp(0.5 * clipped_square)
    smaller_wedge = jnp.where(
        larger > _LAGUERRE_THRESHOLD,
        smaller * laguerre_sum,
        tail_product - half_tail + smaller * larger * legendre_sum,
    )
    return jnp.where(h > q, tail_product - smaller_wedge, smaller_wedge)


def _compute_sign(x: Array) -> Array:
    """Return the sign of `x`, with +1 at 0."""
    return jnp.where(x < 0, -1.0, 1.0)


def _compute_conditional_limits(h: Array, k: Array, snr: Array) -> tuple[Array, Array]:
    """Return q_h, the z-score of Y = k given X = h, and q_k, the z-score of X = h given Y = k."""
    secant = jnp.sqrt(1 + snr * snr)
    return secant * k - snr * h, secant * h - snr * k


@jax.custom_jvp
def _evaluate_log_quadrants(h: Array, k: Array, snr: Array) -> tuple[Array, tuple[Array, Array, Array]]:
    """Return the two log probabilities, and their derivatives with respect to h, k and arctan(snr)."""
    h = jnp.where(jnp.abs(h) < _MIN_ABS_LIMIT, _MIN_ABS_LIMIT, h)
    q_h, q_k = _compute_conditional_limits(h, k, snr)
    abs_limits = prevent_fusion(jnp.abs(stack_with_select(h, k)))
    abs_q = prevent_fusion(jnp.abs(stack_with_select(q_h, q_k)))
    mills_limits, mills_q = compute_mills_ratio(abs_limits), compute_mills_ratio(abs_q)
    wedge_h, wedge_k = prevent_fusion(_compute_scaled_wedge(abs_limits, abs_q, mills_limits, mills_q))
    wedge_sum = (
        _compute_sign(h) * _compute_sign(q_h) * wedge_h + _compute_sign(k) * _compute_sign(q_k) * wedge_k
    ) / (2 * math.pi)
    exponent_h, exponent_k = -0.5 * h * h, -0.5 * k * k
    vertex_exponent = exponent_h - 0.5 * q_h * q_h

    side = jnp.array([1.0, -1.0]).reshape((2,) + (1,) * h.ndim)
    sign_k, sign_q = side * _compute_sign(k), side * _compute_sign(q_h)
    has_tail_h, has_tail_k, has_constant = sign_q < 0, q_k < 0, (h < 0) & (sign_k < 0)
    # No exponent is subtracted from itself: XLA may round two copies of a large exponent differently.
    tail_exponent_h = jnp.where(has_tail_h, exponent_h, -jnp.inf)
    tail_exponent_k = jnp.where(has_tail_k, exponent_k, -jnp.inf)
    constant_exponent = jnp.where(has_constant, 0.0, -jnp.inf)
    max_tail_exponent = jnp.maximum(jnp.maximum(tail_exponent_h, tail_exponent_k), constant_exponent)
    log_scale = jnp.maximum(max_tail_exponent, vertex_exponent)
    vertex_factor = jnp.exp(jnp.minimum(vertex_exponent - max_tail_exponent, 0.0))

    def compute_scaled_density(has_tail: Array, exponent: Array, other_exponent: Array) -> Array:
        relative_exponent = jnp.minimum(exponent - jnp.maximum(other_exponent, constant_exponent), 0.0)
        return jnp.where(has_tail, jnp.exp(relative_exponent), 0.0) / SQRT_2PI

    density_h = compute_scaled_density(has_tail_h, exponent_h, tail_exponent_k)
    density_k = compute_scaled_density(has_tail_k, exponent_k, tail_exponent_h)
    scaled_probability = (
        side * wedge_sum * vertex_factor
        + _compute_sign(h) * density_h * mills_limits[0]
        + sign_k * density_k * mills_limits[1]
        + has_constant
    )
    scaled_probability = prevent_fusion(jnp.maximum(scaled_probability, 1e-300))

    vertex_density, reciprocal = vertex_factor / (2 * math.pi), 1 / scaled_probability
    partial_h = -(density_h + sign_q * vertex_density * mills_q[0]) * reciprocal
    partial_k = -side * (density_k + _compute_sign(q_k) * vertex_density * mills_q[1]) * reciprocal
    log_probabilities = log_scale + compute_log(scaled_probability)
    return log_probabilities, (partial_h, partial_k, side * vertex_density * reciprocal)


@_evaluate_log_quadrants.defjvp
def _compute_log_quadrants_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple:
    """Express the second derivatives through the first, so that every order has a closed form."""
    (h, k, snr), (d_h, d_k, d_snr) = primals, tangents
    value, (partial_h, partial_k, partial_angle) = _evaluate_log_quadrants(h, k, snr)
    (q_h, _), (d_q_h, d_q_k) = jax.jvp(_compute_conditional_limits, primals, tangents)
    d_value = partial_h * d_h + partial_k * d_k + partial_angle * (d_snr / (1 + snr * snr))
    d_partials = (
        partial_angle * d_q_h - partial_h * (h * d_h + d_value),
        partial_angle * d_q_k - partial_k * (k * d_k + d_value),
        -partial_angle * (h * d_h + q_h * d_q_h + d_value),
    )
    return (value, (partial_h, partial_k, partial_angle)), (d_value, d_partials)


def compute_log_quadrants(h: Array, k: Array, snr: Array) -> Array:
    """Return log Prob(X > h, Y > k) and log Prob(X > h, Y < k), stacked on a new first axis.

    X and Y are standard normal with correlation snr / sqrt(1 + snr^2). The arguments have the same shape.
    """
    return _evaluate_log_quadrants(h, k, snr)[0]
