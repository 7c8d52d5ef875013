"""The event that each effect's pilot z-score lies in a region, whose law has a closed form (equation 2.8)."""

from dataclasses import dataclass
from typing import NamedTuple

import jax

from carvejax.events.base import SelectionEvent
from carvejax.events.methods import Method
from carvejax.laws.law import Law
from carvejax.laws.two_stage import TwoStageLaw, pool
from carvejax.laws.union import UnionLaw
from carvejax.laws.variance_stabilization import TransformedLaw, VarianceStabilizingTransform
from carvejax.numerics.arrays import Array, get_namespace

# The coverages below are of 90% intervals with 25 rows per stage, from `python -m bench.skewness_constants`.
BOUND_SLOPE_SHRINKAGE = 0.7
"""The fraction of the estimated slope of the standard error that moves a selection bound. At 0.4, 0.7 and 1
the lowest coverage is 0.876, 0.884 and 0.897 under exponential errors, and 0.921, 0.914 and 0.904 under t(5)
errors, whose true slope is 0."""
MAX_BOUND_FACTOR = 2.0
"""The limit on the factor by which that slope changes the distance to a bound; the linear solution has a
pole. At 1.25, 2 and 4 the lowest coverage is 0.874, 0.930 and 0.930 under Bernoulli(0.3) errors."""
# From 1, the standard error would fall to 0 before the estimate does, and the bounds would change order.
_MAX_SLOPE_TIMES_ESTIMATE = 0.9


class TwoStageEstimates(NamedTuple):
    """Estimates of the same effects from two independent stages. Each field has shape `(d,)`.

    With one stage, the fresh fields are None.
    """

    pilot_estimate: Array
    pilot_se: Array
    fresh_estimate: Array = None
    fresh_se: Array = None


class TwoStageStatistics(NamedTuple):
    """Two stages of estimates, and their relation to the z-scores that a rule receives."""

    stages: TwoStageEstimates
    selection_se: Array
    """The denominator of the z-score. It differs from `stages.pilot_se` if the variance is estimated, and
    is None if the rule receives the estimates themselves."""
    transform: VarianceStabilizingTransform | None = None
    """The scale on which the estimates are normal, if that is not their own."""

    @property
    def z(self) -> Array:
        return self.stages.pilot_estimate / self.z_scale

    @property
    def z_scale(self) -> Array:
        return 1.0 if self.selection_se is None else self.selection_se

    def compute_bound_distance(self, z: Array) -> Array:
        """Return the change in the pilot estimate, after any transform, that makes its z-score `z`.

        `z` has shape `(..., t)`.
        """
        xp, pilot_estimate, transform = get_namespace(z, self.z), self.stages.pilot_estimate, self.transform
        is_finite = xp.isfinite(z)
        distance = (xp.where(is_finite, z, 0.0) - self.z) * self.z_scale
        if transform is None:
            return xp.where(is_finite, distance, z)
        if self.selection_se is not None:
            # The denominator changes with the estimate, so solve x = bound (1 + slope (x - pilot_estimate)).
            slope = (
                BOUND_SLOPE_SHRINKAGE
                * transform.log_se_slope
                / transform.compute_se_ratio(pilot_estimate) ** 2
            )
            slope = slope / xp.maximum(slope * pilot_estimate / _MAX_SLOPE_TIMES_ESTIMATE, 1.0)
            distance /= xp.clip(
                1 - slope * (pilot_estimate + distance), 1 / MAX_BOUND_FACTOR, MAX_BOUND_FACTOR
            )
        distance = transform.apply_transform(pilot_estimate + distance) - transform.apply_transform(
            pilot_estimate
        )
        return xp.where(is_finite, distance, z)


class TailRegion(NamedTuple):
    """The z-scores over `above` or under `below`, each of shape `(t,)`. None means no lower tail."""

    above: Array
    below: Array | None


class RegionSize(NamedTuple):
    """The array lengths that computing an `IntervalRegion` needs, as the maximum over its effects."""

    interval_count: Array
    breakpoint_count: Array
    """The number of candidate interval limits."""


class IntervalRegion(NamedTuple):
    """The z-scores in a union of disjoint intervals. A padding interval has equal limits."""

    lower_limits: Array
    """Shape `(t, interval_count)`."""
    upper_limits: Array
    size: RegionSize


type SelectionRegion = TailRegion | IntervalRegion


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TwoStageEvent(SelectionEvent):
    """The event that the z-score of each of t effects, taken separately, lies in `region`."""

    statistics: TwoStageStatistics
    region: SelectionRegion

    @property
    def center(self) -> Array:  # type: ignore[override]
        stages, _, transform = self.statistics
        return pool(*stages)[0] if transform is None else transform.center

    @property
    def se(self) -> Array:  # type: ignore[override]
        return pool(*self.statistics.stages)[1]

    def build_law(self, method: Method, null: Array) -> Law:
        stages, _, transform = self.statistics
        if transform is not None:
            stages = stages._replace(
                pilot_estimate=transform.apply_transform(stages.pilot_estimate),
                fresh_estimate=transform.apply_transform(stages.fresh_estimate),
            )
        center, se, se_ratio = pool(*stages)
        law: Law

        def convert_bound(z: Array) -> Array:
            return stages.pilot_estimate + self.statistics.compute_bound_distance(z)

        if isinstance(self.region, TailRegion):
            above, below = (None if z is None else convert_bound(z) for z in self.region)
            law = TwoStageLaw(center, se, se_ratio, above, below)
        else:
            lower, upper = (((convert_bound(z.T) - center) / se).T for z in self.region[:2])
            law = UnionLaw(center, se, se_ratio, lower, upper, 0 * se, 0 * se)
        return law if transform is None else TransformedLaw(law, transform)
