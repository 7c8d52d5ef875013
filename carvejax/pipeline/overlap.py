"""Stages that share data, rewritten as independent ones."""

from carvejax.events.two_stage import TwoStageEstimates
from carvejax.numerics.arrays import Array, get_namespace

# A stage that is a subset of the pilot adds no information. This limit on its weight leaves it a standard
# error 1e7 times its own, at which the two-stage law equals the one-stage law to about seven digits.
_MIN_INNOVATION_WEIGHT = 1e-7


def remove_overlap(stages: TwoStageEstimates, correlation: Array) -> TwoStageEstimates:
    """Replace the fresh stage by the estimate of the same effect that is independent of the pilot."""
    pilot_estimate, pilot_se, fresh_estimate, fresh_se = stages
    xp, slope = get_namespace(fresh_estimate, correlation), correlation * fresh_se / pilot_se
    weight = xp.where(abs(1 - slope) < _MIN_INNOVATION_WEIGHT, _MIN_INNOVATION_WEIGHT, 1 - slope)
    return stages._replace(
        fresh_estimate=pilot_estimate + (fresh_estimate - pilot_estimate) / weight,
        fresh_se=fresh_se * xp.sqrt((1 - correlation) * (1 + correlation)) / abs(weight),
    )
