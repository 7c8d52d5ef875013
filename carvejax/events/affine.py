"""Proposition 1: the law under any affine selection, W + P Z = Q T + r with T > 0."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from carvejax.errors import InputError, Parameter
from carvejax.events.methods import Method, resolve_method
from carvejax.events.orthant import OrthantEvent
from carvejax.laws.law import Law
from carvejax.numerics.arrays import Array, get_namespace
from carvejax.numerics.linear_algebra import compute_cholesky, solve_lower_triangular
from carvejax.numerics.precision import convert_to_float64


def build_affine_event(
    z: Array, cov: Array, P: Array, Q: Array, r: Array, randomization_cov: Array, targets: Array, mask: Array
) -> OrthantEvent:
    """Integrate T out of the map (equation 2.7), and parametrize F along each target's line.

    The arguments have the shapes given in `affine_law`, and are NumPy or JAX arrays. The whitened P Z - r is
    regressed on the whitened Q: the coefficients are the mean of T, and the residual gives the Gaussian
    factor of F.
    """
    xp = get_namespace(z)
    if targets.ndim == 1:
        center, cross_cov, variance = z[targets], cov[targets], cov[targets, targets]
    else:
        center, cross_cov = targets @ z, targets @ cov
        variance = xp.sum(cross_cov * targets, 1)
    se = xp.sqrt(variance)
    # Column 0 is P z - r, and column j + 1 is its change for one standard error of target j.
    offsets = xp.concatenate([(P @ z - r)[:, None], P @ cross_cov.T / se], 1)
    factor = compute_cholesky(randomization_cov)
    whitened_q, whitened_offsets = solve_lower_triangular(factor, Q), solve_lower_triangular(factor, offsets)
    basis, upper_factor = xp.linalg.qr(whitened_q)
    inverse_factor = solve_lower_triangular(upper_factor.T, xp.eye(len(upper_factor)), transpose=True)
    projections = basis.T @ whitened_offsets
    coefficients, residuals = inverse_factor @ projections, whitened_offsets - basis @ projections
    linear_term, quadratic_term = -residuals[:, 0] @ residuals[:, 1:], xp.sum(residuals[:, 1:] ** 2, 0)
    mean, cov_t, directions = coefficients[:, 0], inverse_factor @ inverse_factor.T, coefficients[:, 1:].T
    return OrthantEvent(center, se, mean, cov_t, mask, directions, linear_term, quadratic_term)


def affine_law(
    z: ArrayLike,
    cov: ArrayLike,
    P: ArrayLike,
    Q: ArrayLike,
    r: ArrayLike,
    randomization_cov: ArrayLike,
    targets: ArrayLike,
    method: str | Method = "ep",
    *,
    mask: ArrayLike | None = None,
    observed: ArrayLike | None = None,
    null: ArrayLike = 0.0,
) -> Law:
    """Return the law of each target given W + P Z = Q T + r and T > 0 (equations 2.5 and 6.5).

    Parameters
    ----------
    z, cov : (d,) and (d, d) arrays
        The estimate from all the data, and its covariance.
    P, Q, r : (m, d), (m, k) and (m,) arrays
        The coefficients of the map. Q has full column rank.
    randomization_cov : (m, m) array
        The covariance of W, which is independent of Z. Positive definite.
    targets : (t,) integer array, or (t, d) array
        Indices into z, or one linear contrast in each row.
    method : "ep", "barrier", "qmc", "bivariate", or an `EP`, `Barrier`, `QMC` or `Bivariate` object
    mask : (k,) boolean array, optional
        False leaves that coordinate of T without a sign constraint.
    observed : (k,) array, optional
        The observed T. Only "bivariate" needs it.
    null : float, (t,) array or (null_count, t) array
        log F is tabulated around the estimate, and far enough to test these values. With a
        two-dimensional array, the table reaches every row.

    Returns
    -------
    Law
        A pytree with `pivot`, `interval`, `estimate`, `log_pvalue` and `status`.

    Examples
    --------
    >>> one = np.eye(1)
    >>> with jax.enable_x64(True):
    ...     law = affine_law([2.0], one, one, one, [1.5], one, [0])
    ...     round(float(law.estimate()[0]), 2)
    1.43
    """
    z, cov, P, Q, r, randomization_cov, null = convert_to_float64(z, cov, P, Q, r, randomization_cov, null)
    if z.ndim != 1:
        raise InputError(Parameter("z"), f" must have shape (d,); got {z.shape}.")
    if Q.ndim != 2 or not 0 < Q.shape[1] <= len(Q):
        raise InputError(Parameter("Q"), f" must have shape (m, k) with 0 < k <= m; got {Q.shape}.")
    d, m = len(z), len(Q)
    for name, array, expected_shape in [
        ("cov", cov, (d, d)),
        ("P", P, (m, d)),
        ("r", r, (m,)),
        ("randomization_cov", randomization_cov, (m, m)),
    ]:
        if array.shape != expected_shape:
            raise InputError(
                Parameter(name), f" must have shape {expected_shape} to match z and Q; got {array.shape}."
            )
    # Negative indices count from the end, so the valid range is -d to d - 1.
    if (
        not isinstance(targets, jax.core.Tracer)
        and np.ndim(targets) < 2
        and np.any(np.abs(np.add(targets, 0.5)) > d)
    ):
        raise InputError(Parameter("targets"), f" must be indices into z, from 0 to {d - 1}; got {targets}.")
    targets = jnp.atleast_1d(jnp.asarray(targets))
    if targets.ndim == 1 and not jnp.issubdtype(targets.dtype, jnp.integer):
        raise InputError(
            Parameter("targets"),
            f" must be integer indices into z, or a (t, {d}) matrix of contrasts; got a {targets.dtype} "
            f"array of shape {targets.shape}.",
        )
    mask = jnp.ones(Q.shape[1], bool) if mask is None else jnp.asarray(mask)
    observed = None if observed is None else convert_to_float64(observed)[0]
    event_arguments = (z, cov, P, Q, r, randomization_cov, targets, mask)
    return _build_affine_law(event_arguments, observed, null, resolve_method(method))


@partial(jax.jit, static_argnames="method")
def _build_affine_law(
    event_arguments: tuple[Array, ...], observed: Array | None, null: Array, method: Method
) -> Law:
    event = build_affine_event(*event_arguments)
    z, *_, targets, _ = event_arguments
    if targets.ndim == 1:
        # JAX clamps an out-of-range traced index without an error. NaN reports it as Status.INVALID.
        linear_term = jnp.where(targets < len(z), event.log_density_linear_term, jnp.nan)
        event = replace(event, log_density_linear_term=linear_term)
    return replace(event, observed=observed).build_law(method, null)
