"""A law interpolated from the value and slope of log F at knots on each side of the observed estimate."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from carvejax.laws.law import Law
from carvejax.numerics.arrays import Array
from carvejax.numerics.normal import SQRT_2PI, compute_abs, compute_mills_ratio
from carvejax.numerics.status import Status

# log F is concave for an affine selection, so the curvature is at least 1, that of the normal density.
_MIN_TAIL_CURVATURE = 1.0
# By the same bound, this floor applies only to inexact slopes. It keeps `steepness` real and nonzero.
_MIN_PIECE_CURVATURE = 0.5
# Replaces infinity as the end of the last piece. The density there is 0, and 1e30^2 does not overflow.
_UNBOUNDED_DISTANCE = 1e30
# The steepness beyond a truncated ray. That piece then has no mass, so a p-value can only be overstated.
_TRUNCATION_STEEPNESS = 1e30


class Knots(NamedTuple):
    """The log density, -distance^2 / 2 + log F, at the knots of rays from the observed estimate.

    The knots are the last axis of each field, which is padded with copies of the outermost knot.
    """

    distance: Array
    """From the observed estimate, in standard errors; ascending from 0."""
    value: Array
    slope: Array


def _compute_curvatures(knots: Knots) -> Array:
    """Return the negative second derivative of the piece that starts at each knot.

    The unbounded piece has the curvature of the outermost bounded piece.
    """
    width = jnp.diff(knots.distance)
    curvature = -jnp.diff(knots.slope) / jnp.where(width > 0, width, 1.0)
    is_outermost = (width > 0) & (knots.distance[..., 1:] == knots.distance[..., -1:])
    outermost_curvature = jnp.sum(jnp.where(is_outermost, curvature, 0.0), -1, keepdims=True)
    tail_curvature = jnp.maximum(outermost_curvature, _MIN_TAIL_CURVATURE)
    curvature = jnp.where(width > 0, jnp.maximum(curvature, _MIN_PIECE_CURVATURE), tail_curvature)
    return jnp.concatenate([curvature, tail_curvature], -1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TabulatedLaw(Law):
    """A law whose log density is piecewise quadratic on the whole real line, and is integrated exactly.

    The pivot (Proposition 1) is therefore smooth and strictly increasing, and no grid truncates an interval.
    The first five fields have shape (t,) for t targets. The others have shape (t, 2, piece_count), where
    side 0 is above the observed estimate and side 1 is below it.
    """

    center: Array
    se: Array
    status: Array
    error: Array
    """For "qmc", the largest Monte Carlo standard error of log F at a knot; otherwise 0."""
    origin_slope: Array
    """The derivative of log F at the observed estimate."""
    start: Array
    """The distance from the observed estimate to the start of each piece, in standard errors."""
    width: Array
    """0 for padding. The last piece is unbounded."""
    value: Array
    """The log density at `start`."""
    slope: Array
    """The outward derivative of the log density at `start`."""
    steepness: Array
    """The square root of the negative second derivative of the log density."""

    @classmethod
    def from_knots(
        cls, center: Array, se: Array, status: Array, error: Array, knots: Knots, is_truncated: Array
    ) -> TabulatedLaw:
        """Interpolate `knots`, shape (t, 2, piece_count). Each piece matches the values at its two knots.

        Where `is_truncated`, of shape (t, 2), the density ends at the outermost knot.
        """
        curvature = _compute_curvatures(knots)
        width = jnp.diff(knots.distance, append=_UNBOUNDED_DISTANCE)
        secant_slope = jnp.diff(knots.value, append=0.0) / jnp.where(width > 0, width, 1.0)
        is_bounded = (width > 0) & (jnp.arange(width.shape[-1]) < width.shape[-1] - 1)
        slope = jnp.where(is_bounded, secant_slope + 0.5 * curvature * width, knots.slope)
        steepness = jnp.where(
            is_truncated[..., None] & ~is_bounded, _TRUNCATION_STEEPNESS, jnp.sqrt(curvature)
        )
        pieces = knots.distance, width, knots.value, slope, steepness
        return cls(center, se, status, error, knots.slope[..., 0, 0], *pieces)

    def compute_selection_slope(self) -> Array:
        return self.origin_slope

    def compute_log_masses(self, shift: Array) -> tuple[Array, Array]:
        tilt = jnp.stack([shift, -shift], -1)[..., None]
        # Each piece is a scaled normal density between the z-scores `z_start` and `z_end`.
        z_start = -(self.slope + tilt) / self.steepness
        z_width = self.width * self.steepness
        z_end = z_start + z_width
        start_value = self.value + tilt * self.start
        end_value = start_value - z_width * (z_start + 0.5 * z_width)
        contains_mode = (z_start < 0) & (z_end >= 0)
        mode_value = jnp.where(contains_mode, start_value + 0.5 * z_start**2, -jnp.inf)
        max_value = jnp.maximum(jnp.maximum(start_value, end_value), mode_value)
        log_scale = lax.stop_gradient(jnp.max(max_value, -1))

        def compute_signed_tail(z: Array, log_density: Array) -> Array:
            signed_density = jnp.where(z < 0, -1.0, 1.0) * jnp.exp(log_density - log_scale[..., None])
            return signed_density * compute_mills_ratio(compute_abs(z))

        piece_masses = (
            compute_signed_tail(z_start, start_value)
            - compute_signed_tail(z_end, end_value)
            + SQRT_2PI * jnp.exp(mode_value - log_scale[..., None])
        )
        log_masses = log_scale + jnp.log(jnp.sum(piece_masses / self.steepness, -1))
        return log_masses[..., 0], log_masses[..., 1]

    def get_status_at(self, shift: Array) -> Array:
        # A positive slope at the outermost knot means that the mode lies outside the table.
        tail_slope = jnp.where(self.steepness[..., -1] < _TRUNCATION_STEEPNESS, self.slope[..., -1], -jnp.inf)
        is_extrapolated = (tail_slope[..., 0] + shift > 0) | (tail_slope[..., 1] - shift > 0)
        return jnp.maximum(self.status, jnp.where(is_extrapolated, Status.EXTRAPOLATED, Status.OK))
