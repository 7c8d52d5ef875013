"""Selection among d effects by their pilot z-scores, from estimates to the selection event.

Analyses run these functions on NumPy, where shapes follow the data. Studies run them on JAX, where the
selected effects fill a fixed number k of slots and the other slots are masked.
"""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from carvejax.events.base import SelectionEvent
from carvejax.events.one_stage import OneStageEvent
from carvejax.events.selected_set import SelectedSet
from carvejax.events.two_stage import IntervalRegion, RegionSize, TailRegion, TwoStageEstimates, TwoStageEvent
from carvejax.laws.two_stage import pool
from carvejax.models.means import EffectEstimates, WaldEstimate
from carvejax.numerics.arrays import Array, Subset, find_subset, get_namespace
from carvejax.numerics.status import Status
from carvejax.selectors.rule import CorrRowsGetter, Rule
from carvejax.selectors.top_k import TopK

# A fresh stage this much less precise than the pilot is what remains of one that the pilot contains.
_MAX_SE_RATIO = 2e6
_MAX_BOUND_DISTANCE = 1e6
"""The orthant event needs finite bounds. One this many standard errors away excludes a normal tail that is 0
in float64, so it can replace minus infinity, which TopK gives when it selects every effect."""


class EffectSelection(NamedTuple):
    """The effects that a rule selected."""

    effects: Subset
    """`(k,)` indices. A padding slot repeats a selected effect, so that its calculations are well defined."""
    status: Array = Status.OK


class CarvedEffects(NamedTuple):
    """What inference on the selected effects needs. Each array has a leading axis of length k."""

    event: SelectionEvent
    df: Array
    naive: WaldEstimate
    split: WaldEstimate
    status: Array
    selected_set: SelectedSet | None = None
    """The joint event, if there is one. It also gives events for contrasts."""


def apply_ranking(estimates: EffectEstimates, rule: Rule) -> EffectEstimates:
    """Return `estimates` with the z-scores that `rule` receives."""
    if rule.by == "z":
        return estimates
    return estimates._replace(statistics=estimates.statistics._replace(selection_se=None))


def choose_interval_type(rule: Rule, interval_type: str | None) -> str:
    """Return the type of a one-stage interval. A narrow win would make a conditional one very long."""
    return interval_type or ("hybrid" if isinstance(rule, TopK) else "conditional")


def select_effects(rule: Rule, z: Array, capacity: int | None = None) -> EffectSelection:
    """Apply `rule` to the `(d,)` z-scores. On JAX, exceeding `capacity` gives `Status.OVER_CAPACITY`."""
    return gather_selection(get_namespace(z).asarray(rule.select(z) if len(z) else z > 0), capacity)


def gather_selection(mask: Array, capacity: int | None) -> EffectSelection:
    xp = get_namespace(mask)
    indices, active_mask = effects = find_subset(mask, capacity)
    if xp is np:
        return EffectSelection(effects)
    effects = Subset(xp.where(active_mask, indices, xp.argmax(mask)), active_mask)
    return EffectSelection(effects, xp.where(mask.sum() > len(indices), Status.OVER_CAPACITY, Status.OK))


def compute_baselines(stages: TwoStageEstimates) -> tuple[WaldEstimate, WaldEstimate]:
    """Return the naive and the split estimates, for known variances."""
    if stages.fresh_se is None:
        naive = WaldEstimate(stages.pilot_estimate, stages.pilot_se)
        return naive, naive._replace(se=naive.se + np.inf)
    center, se, se_ratio = pool(*stages)
    split_se = get_namespace(se_ratio).where(se_ratio < _MAX_SE_RATIO, stages.fresh_se, np.inf)
    return WaldEstimate(center, se), WaldEstimate(stages.fresh_estimate, split_se)


def carve_contrasts(selected_set: SelectedSet, weights: Array, df: Array) -> CarvedEffects:
    """Return inference for the linear combinations `weights`, of shape `(t, k)`, of the selected effects."""
    event = selected_set.build_event(weights)
    naive, split = WaldEstimate(event.center, event.se), selected_set.estimate_from_fresh_stage(weights)
    return CarvedEffects(event, df, naive, WaldEstimate(*split), Status.OK, selected_set)


def carve_effects(
    estimates: EffectEstimates,
    rule: Rule,
    selection: EffectSelection,
    get_corr_rows: CorrRowsGetter | None,
    condition_on: str,
    region_capacity: RegionSize | None = None,
    interval_type: str | None = None,
) -> CarvedEffects:
    """Build the selection event, and the baselines, of a non-empty `selection`.

    Parameters
    ----------
    get_corr_rows : function or None
        None means that the effects are independent. It is called only if the event depends on it.
    condition_on : {"own", "set"}
        "own" conditions each effect on its own selection (equation 2.8). "set" conditions on the selected
        set, its signs and the other effects' pilot estimates (equations 6.1 and 6.3).
    region_capacity : RegionSize, optional
        On JAX, the shapes of an `IntervalRegion`. A larger region gives `Status.OVER_CAPACITY`.
    interval_type : {"conditional", "hybrid"}, optional
        For one stage.
    """
    z, indices, status = estimates.statistics.z, selection.effects.indices, selection.status
    xp = get_namespace(z)
    statistics, df, naive, split = jax.tree.map(
        lambda leaf: xp.asarray(leaf)[indices] if getattr(leaf, "ndim", 0) else leaf, estimates
    )
    if condition_on == "own":
        if get_corr_rows is not None and rule.by == "estimate":
            get_corr_rows = partial(_compute_slope_rows, get_corr_rows, estimates.statistics.stages.pilot_se)
        region = rule.compute_selection_region(z, indices, get_corr_rows, region_capacity)
        if region_capacity is not None and isinstance(region, IntervalRegion):
            is_over_capacity = (xp.asarray(region.size) > xp.asarray(region_capacity)).any()
            status = xp.where(is_over_capacity, Status.OVER_CAPACITY, status)
    else:
        above, below = rule.bounds(z, indices, None)
        is_negative = rule.find_negative_side(statistics.z)
        if get_corr_rows is not None:
            pilot_estimate, max_distance = (
                statistics.stages[0],
                _MAX_BOUND_DISTANCE * statistics.stages.pilot_se,
            )
            bounds = xp.where(is_negative, below, above) * statistics.z_scale
            selected_set = SelectedSet(
                estimates.statistics.stages,
                get_corr_rows(np.arange(len(z))),
                selection.effects,
                1.0 - 2 * is_negative,
                xp.clip(bounds, pilot_estimate - max_distance, pilot_estimate + max_distance),
            )
            weights = xp.eye(len(indices))
            if naive is None:
                return carve_contrasts(selected_set, weights, df)._replace(status=status)
            return CarvedEffects(selected_set.build_event(weights), df, naive, split, status, selected_set)
        # Independent effects factorise, so conditioning on the set adds only each effect's own sign.
        below = xp.where(is_negative, below, -np.inf) if rule.two_sided or rule.lowest else None
        region = TailRegion(xp.where(is_negative, np.inf, above), below)
    if naive is None:
        naive, split = compute_baselines(statistics.stages)
    if statistics.stages.fresh_se is not None:
        return CarvedEffects(TwoStageEvent(statistics, region), df, naive, split, status)
    is_hybrid = choose_interval_type(rule, interval_type) == "hybrid"
    candidate_count = (getattr(rule, "tests", None) or len(z)) if is_hybrid else None
    return CarvedEffects(OneStageEvent(statistics, region, candidate_count, df), df, naive, split, status)


def _compute_slope_rows(get_corr_rows: CorrRowsGetter, se: Array, index: Array) -> Array:
    """Return the slopes of the regressions of every estimate on each of those in `index`."""
    return get_corr_rows(index) * (se / get_namespace(index).asarray(se)[index, None])
