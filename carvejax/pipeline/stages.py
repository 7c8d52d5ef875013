"""Selection at several looks by cumulative estimates, from the stages' estimates to the selection event.

Arrays have shape `(stage_count, d)`. On NumPy an effect's stages are NaN once it is dropped.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from carvejax.events.multi_stage import MultiStageEvent
from carvejax.models.means import WaldEstimate
from carvejax.numerics.arrays import Array, find_subset, get_namespace, put
from carvejax.numerics.status import Status
from carvejax.pipeline.effects import CarvedEffects
from carvejax.selectors.rule import Rule

type StageRules = tuple[tuple[Rule, ...], ...]
"""For each look, the rules that an effect must all pass."""


class Look(NamedTuple):
    """The selection after one stage. Each field has shape `(d,)`."""

    survivor_mask: Array
    signs: Array
    leads: Array
    """A survivor's distance from its nearest bound, in the units of the estimates."""
    has_opposite_bounds: Array
    """Whether the rules bound a survivor from both sides, which one lead cannot describe."""


def accumulate_stages(estimates: Array, standard_errors: Array) -> WaldEstimate:
    """Return the precision-weighted estimate of each stage with all those before it."""
    weights = (standard_errors[0] / standard_errors) ** 2
    total_weights = weights.cumsum(0)
    cumulative = estimates[0] + (weights * (estimates - estimates[0])).cumsum(0) / total_weights
    return WaldEstimate(cumulative, standard_errors[0] / total_weights**0.5)


def apply_rules(rules: Sequence[Rule], estimates: Array, se: Array, candidate_mask: Array) -> Look:
    """Apply each of `rules` to the `(d,)` cumulative estimates of the effects in `candidate_mask`."""
    xp = get_namespace(estimates, candidate_mask)
    indices, survivor_mask = candidates = find_subset(candidate_mask)
    fall = rise = xp.full(len(indices), np.inf)
    for rule in rules if len(indices) else ():
        scale = se[indices] if rule.by == "z" else 1.0
        z = estimates[indices] / scale
        competing_z = xp.where(candidates.active_mask, z, rule.worst_z)
        above, below = rule.bounds(competing_z, xp.arange(len(z)), None)
        is_negative = rule.find_negative_side(z)
        fall = xp.minimum(fall, xp.where(is_negative, np.inf, (z - above) * scale))
        rise = xp.minimum(rise, xp.where(is_negative, (below - z) * scale, np.inf))
        survivor_mask = survivor_mask & rule.select(competing_z)
    fields = (
        survivor_mask,
        xp.where(rise < fall, -1.0, 1.0),
        xp.minimum(fall, rise),
        survivor_mask & (xp.maximum(fall, rise) < np.inf),
    )
    return Look(*(put(xp.zeros(len(estimates), field.dtype), indices, field) for field in fields))


def carve_survivors(
    cumulative: WaldEstimate, last_stage: WaldEstimate, looks: Sequence[Look], indices: Array
) -> CarvedEffects:
    """Return the event and the baselines of the effects `indices`, which survived all of `looks`."""
    xp = get_namespace(cumulative.estimate)
    estimates, standard_errors = cumulative.estimate[:, indices].T, cumulative.se[:, indices].T
    _, signs, leads, is_opposite = (xp.stack(field, 1)[indices] for field in zip(*looks, strict=True))
    center, se = estimates[:, -1:], standard_errors[:, -1:]
    deviations, variances = (estimates[:, :-1] - center) / se, (standard_errors[:, :-1] / se) ** 2 - 1
    event = MultiStageEvent(center[:, 0], se[:, 0], deviations, variances, signs, leads / se)
    split = WaldEstimate(last_stage.estimate[indices], last_stage.se[indices])
    status = xp.where(is_opposite.any(), Status.INVALID, Status.OK)
    return CarvedEffects(event, np.inf, WaldEstimate(event.center, event.se), split, status)
