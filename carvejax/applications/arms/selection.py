"""The replay of each look of an experiment: which arms won, and by how much.

Arrays follow the rows of the table of arms, and a first axis is the stage or the look.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from carvejax.applications.arms.bounds import Leads
from carvejax.applications.arms.estimates import compute_selection_boundary, get_stage_values
from carvejax.applications.arms.notes import format_arm_names
from carvejax.data import validation
from carvejax.errors import InputError, Parameter, format_name_list


class ArmRule(NamedTuple):
    """The rule of each look."""

    counts: tuple[int | None, ...]
    """How many arms go on. None means as many as have the next stage."""
    sign: float
    continuation_z: np.ndarray | None

    def describe_ranking(self, stage_count: int) -> str:
        direction = "highest" if self.sign > 0 else "lowest"
        if len(self.counts) == 1:
            return f"the {self.counts[0]} {direction} by {'pilot ' * (stage_count > 1)}mean"
        counts = ", then ".join(
            "those with later data" if count is None else str(count) for count in self.counts
        )
        return f"the {direction} by cumulative mean: {counts}"


class Candidates(NamedTuple):
    """Every arm at the last look."""

    means: np.ndarray
    variances: np.ndarray
    """Of `means`."""
    ranks: np.ndarray
    """NaN for an arm that did not compete then."""
    leads: np.ndarray
    """The distance beyond the cutoff, which is negative for an arm that lost."""
    continuation_leads: np.ndarray


class ArmSelection(NamedTuple):
    winner_mask: np.ndarray
    candidates: Candidates
    arm_counts: np.ndarray
    """The number of arms that competed in each arm's experiment."""
    is_tied: np.ndarray
    leads: Leads
    stopped_mask: np.ndarray
    """The arms that had the rank to go on, but failed the continuation rule."""
    vanished_mask: np.ndarray
    """The arms that survived a look before the last, but lack the next stage."""


def build_rule(top: Any, lowest: bool, continuation_z: Any, look_count: int) -> ArmRule:
    is_sequence = isinstance(top, Sequence | np.ndarray) and not isinstance(top, str)
    counts = list(top) if is_sequence else [top]
    if not all(isinstance(count, Integral) and int(count) >= 1 for count in counts):
        raise InputError(Parameter("top"), f" must be a whole number, at least 1; got {top!r}")
    bounds = None if continuation_z is None else validation.validate_vector("continuation_z", continuation_z)
    for name, values in (("top", counts), ("continuation_z", [0] if bounds is None else bounds)):
        if len(values) not in (1, look_count):
            raise InputError(
                Parameter(name),
                f" must have one value, or one for each stage that selects, of which there are {look_count}; "
                f"got {len(values)}",
            )
    if bounds is not None and not (bounds < np.inf).all():
        raise InputError(Parameter("continuation_z"), f" must be a number; got {continuation_z!r}")
    return ArmRule(
        (*[None] * (look_count - len(counts)), *map(int, counts)),
        -1.0 if lowest else 1.0,
        None if bounds is None else bounds + np.zeros(look_count),
    )


def _accumulate_records(records: pd.DataFrame, is_rate: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the cumulative sizes, means and variances of the means."""
    sizes, means, dispersions = (get_stage_values(records, field) for field in ("size", "mean", "dispersion"))
    totals = get_stage_values(records, "successes") if is_rate else sizes * means
    cumulative_sizes = sizes.cumsum(0)
    with np.errstate(invalid="ignore"):
        cumulative_means = totals.cumsum(0) / cumulative_sizes
        # Rounding error must not break a tie.
        cumulative_means[0] = np.where(sizes[0] > 0, means[0], np.nan)
        if is_rate:
            dispersions = np.maximum(dispersions, 1.0) * means * (1 - means)
        return cumulative_sizes, cumulative_means, (sizes * dispersions).cumsum(0) / cumulative_sizes**2


def _rank_scores(scores: np.ndarray, experiments: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each arm's rank, which tied arms share, and its `count`-th best rival's score, or -inf."""
    groups = pd.Series(scores).groupby(experiments)
    ranks, positions = (groups.rank(method, ascending=False).to_numpy() for method in ("min", "first"))
    cutoffs = np.full((2, experiments.max() + 1), -np.inf)
    for cutoff, position in zip(cutoffs, (count, count + 1), strict=True):
        cutoff[experiments[positions == position]] = scores[positions == position]
    return ranks, np.where(positions <= count, cutoffs[1, experiments], cutoffs[0, experiments])


def _reject_dropped_arms(records: pd.DataFrame, mask: np.ndarray, look: int, source: str) -> None:
    if mask.any():
        raise InputError(
            f"{source}: the rule drops {format_name_list(format_arm_names(records.index[mask]), 5)} after "
            "stage "
            f"{look + 1}, by cumulative mean, but stage {look + 2} has data for "
            f"{'it' if mask.sum() == 1 else 'them'}; state the rule that was applied with ",
            *(Parameter("top"), ", ", Parameter("lowest"), " and ", Parameter("continuation_z")),
        )


def select_arms(
    records: pd.DataFrame, is_rate: bool, controls: np.ndarray | None, rule: ArmRule, source: str
) -> ArmSelection:
    """Apply `rule` to `records`. `controls` has the row of each arm's control, or -1 if it has none."""
    experiments, sizes = records.index.codes[0].astype(int), get_stage_values(records, "size")
    cumulative_sizes, means, variances = _accumulate_records(records, is_rate)
    look_count, arm_count, has_data = len(rule.counts), len(records), sizes > 0
    is_alive = np.ones(arm_count, bool) if controls is None else controls != np.arange(arm_count)
    leads, continuation_leads = np.full((2, look_count, arm_count), np.inf)
    stopped_mask, vanished_mask, has_competed = np.zeros((3, arm_count), bool)
    for look, count in enumerate(rule.counts):
        competes = is_alive & has_data[look]
        has_next_stage = has_data[look + 1] if look + 1 < len(sizes) else competes
        scores = np.where(competes, rule.sign * means[look], np.nan)
        if rule.continuation_z is not None and rule.continuation_z[look] > -np.inf:
            assert controls is not None
            bound = rule.continuation_z[look] * np.sqrt(variances[look] + variances[look, controls])
            lift_lead = np.where(controls < 0, np.nan, scores - rule.sign * means[look, controls] - bound)
            continuation_leads[look] = np.where(competes, lift_lead, np.inf)
        continues = continuation_leads[look] > 0
        if count is None:
            dropped_scores = pd.Series(np.where(competes & continues & ~has_next_stage, scores, -np.inf))
            cutoffs = dropped_scores.groupby(experiments).transform("max").to_numpy()
            # If no arm goes on, the best one was kept and lacks its next stage.
            has_rank = (scores >= cutoffs) & (
                has_next_stage | ~np.isin(experiments, experiments[competes & has_next_stage])
            )
        else:
            ranks, cutoffs = _rank_scores(scores, experiments, count)
            has_rank = ranks <= count
        if look_count > 1 and (look + 1 < look_count or rule.counts[0] is not None):
            _reject_dropped_arms(records, competes & ~has_rank & continues & has_next_stage, look, source)
        boundaries = compute_selection_boundary(cumulative_sizes[look], cutoffs, rule.sign, is_rate)
        leads[look] = np.where(competes, scores - rule.sign * boundaries, np.inf)
        stopped_mask |= has_rank & ~continues
        vanished_mask |= has_rank & continues & ~has_next_stage & (look + 1 < look_count)
        has_competed |= competes
        # An arm may enter after the first stage.
        is_alive = (has_rank & continues) | (is_alive & ~has_competed)
    winner_mask = has_rank & continues
    candidates = Candidates(means[look], variances[look], ranks, leads[look], continuation_leads[look])
    winner_leads = Leads(
        leads.min(0),
        _rescale_leads(leads, sizes[:look_count], controls).min(0),
        None if rule.continuation_z is None else continuation_leads.min(0),
        None,
    )
    arm_counts = np.bincount(experiments, has_competed)[experiments]
    return ArmSelection(
        winner_mask, candidates, arm_counts, scores == cutoffs, winner_leads, stopped_mask, vanished_mask
    )


def _rescale_leads(leads: np.ndarray, sizes: np.ndarray, controls: np.ndarray | None) -> np.ndarray:
    """Return each look's lead over the ratio of its shares of the lift's weight and of the arm's size."""
    if controls is None or len(leads) == 1:
        return leads
    with np.errstate(divide="ignore", invalid="ignore"):
        weights = np.nan_to_num(sizes * sizes[:, controls] / (sizes + sizes[:, controls]))
        ratios = (weights.cumsum(0) / weights.sum(0)) / (sizes.cumsum(0) / sizes.sum(0))
        return np.where(ratios > 0, leads / ratios, np.inf)
