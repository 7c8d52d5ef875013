"""The event that each effect's only estimate lies in a region."""

import math
from dataclasses import dataclass

import jax

from carvejax.events.base import SelectionEvent
from carvejax.events.methods import Method
from carvejax.events.two_stage import SelectionRegion, TailRegion, TwoStageStatistics
from carvejax.laws.law import Law
from carvejax.laws.one_stage import build_one_stage_law
from carvejax.laws.variance_stabilization import TransformedLaw
from carvejax.numerics.arrays import Array, get_namespace
from carvejax.numerics.truncation import convert_tails_to_limits

# A bound this close to the z-score, relatively, is a tie that rounding error has separated.
_TIE_TOLERANCE = 1e-13
# The error of a narrowly selected estimate is about its bound if the effect is 0, and rarely exceeds this.
_MAX_SELECTED_ERROR = 3.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OneStageEvent(SelectionEvent):
    """The event that the z-score of each of t effects lies in `region`, with no fresh stage."""

    statistics: TwoStageStatistics
    region: SelectionRegion
    candidate_count: Array | None
    """The number of effects that competed, for the hybrid law. None gives the conditional one."""
    df: Array = math.inf
    """Of the variance in the z-scores."""

    @property
    def center(self) -> Array:  # type: ignore[override]
        return self.statistics.stages.pilot_estimate

    @property
    def se(self) -> Array:  # type: ignore[override]
        return self.statistics.stages.pilot_se

    def compute_margins(self) -> Array:
        """Return the distance of each estimate from the nearer extreme of its region, in standard errors."""
        xp, (lower, upper) = get_namespace(self.center), self._compute_limits()
        return xp.minimum(*(xp.where(lower < upper, limits, 0.0).max(-1) for limits in (-lower, upper)))

    def _allow_for_estimated_variance(self, bounds: Array) -> Array:
        """Move the magnitude of each bound on a t-statistic towards that of the observed one.

        Selection favours a small variance. Beyond a bound c that is e standard errors above the effect, a
        t-statistic's tail therefore decays more slowly than a normal one, by the factor 1 + c e / df.
        """
        if self.statistics.selection_se is None:
            return bounds
        xp, magnitude = get_namespace(self.center), abs(self.statistics.z)
        bound_magnitude = xp.where(xp.isfinite(bounds), abs(bounds), magnitude)
        cutoff = xp.minimum(bound_magnitude, magnitude)
        excess = cutoff * xp.minimum(cutoff, _MAX_SELECTED_ERROR) / self.df
        return bounds + xp.sign(bounds) * (magnitude - bound_magnitude) * excess / (1 + excess)

    def _compute_limits(self) -> tuple[Array, Array]:
        """Return the region as intervals of standard errors from the estimate."""
        xp, z = get_namespace(self.center), self.statistics.z
        region = self.region
        limits = (
            convert_tails_to_limits(0 * z, 1.0, *region) if isinstance(region, TailRegion) else region[:2]
        )

        def convert_limits(bounds: Array) -> Array:
            is_tied = abs(bounds - z) <= _TIE_TOLERANCE * abs(z)
            distances = self.statistics.compute_bound_distance(self._allow_for_estimated_variance(bounds))
            return (xp.where(is_tied, 0.0, distances) / self.se).T

        return convert_limits(limits[0].T), convert_limits(limits[1].T)

    def build_law(self, method: Method, null: Array) -> Law:
        transform = self.statistics.transform
        center = self.center if transform is None else transform.apply_transform(self.center)
        law = build_one_stage_law(center, self.se, *self._compute_limits(), self.candidate_count)
        return law if transform is None else TransformedLaw(law, transform)
