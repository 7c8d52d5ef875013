"""The law conditional on one normal statistic lying in some intervals, or at some points of a lattice."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from carvejax.laws.law import Law
from carvejax.laws.union import UnionLaw
from carvejax.numerics.arrays import Array
from carvejax.numerics.normal import SQRT_2PI, compute_log_cdf
from carvejax.numerics.status import Status

# The logarithm of a mass of 0. Unlike minus infinity, it has finite derivatives in a sum.
_LOG_ZERO = -1e300


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LatticeLaw(Law):
    """The law of `UnionLaw`, whose F(d) also has `spacing` times the statistic's density at each point.

    That is the law given the statistic modulo `spacing`, which needs the event at the points alone.
    """

    center: Array
    se: Array
    se_ratio: Array
    lower_limits: Array
    """(t, interval_count). Every interval may be empty."""
    upper_limits: Array
    spacing: Array
    points: Array
    """(t, point_count)."""
    point_mask: Array

    @property
    def status(self) -> Array:  # type: ignore[override]
        """UNRESOLVED if the event is one point, so that only the fresh data are random."""
        is_isolated = (self.point_mask.sum(-1) < 2) & ~(self.lower_limits < self.upper_limits).any(-1)
        is_valid = (abs(self.center + self.se_ratio + self.points[..., 0]) < float("inf")) & (self.se > 0)
        return (is_valid * is_isolated * Status.UNRESOLVED + ~is_valid * Status.INVALID).astype("int32")

    def _compute_interval_masses(self, shift: Array) -> Array:
        has_intervals, zeros = (self.lower_limits < self.upper_limits).any(-1), jnp.zeros_like(self.se)
        # Without intervals, an arbitrary one keeps the unused masses finite.
        upper_limits = self.upper_limits + ~has_intervals[..., None]
        law = UnionLaw(self.center, self.se, self.se_ratio, self.lower_limits, upper_limits, zeros, zeros)
        return jnp.where(has_intervals, jnp.stack(law.compute_log_masses(shift)), _LOG_ZERO)

    def _compute_point_masses(self, shift: Array) -> Array:
        precision, shift = self.se_ratio[..., None] ** 2, shift[..., None]
        variance = 1 + 1 / precision
        log_densities = 0.5 * (shift**2 - (self.points - shift) ** 2 / variance)
        log_densities += jnp.log(self.spacing[..., None] / (SQRT_2PI * jnp.sqrt(variance)))
        z = (shift + precision * self.points) / jnp.sqrt(1 + precision)
        log_masses = log_densities + compute_log_cdf(jnp.stack([z, -z]))
        return jax.nn.logsumexp(jnp.where(self.point_mask, log_masses, _LOG_ZERO), -1)

    def compute_log_masses(self, shift: Array) -> tuple[Array, Array]:
        above, below = jnp.logaddexp(self._compute_interval_masses(shift), self._compute_point_masses(shift))
        return above, below
