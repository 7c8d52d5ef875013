"""The winners that can be carved, with a note on each arm that needed special handling."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from carvejax.applications.arms.cells import build_cells
from carvejax.applications.arms.estimates import get_stage_values
from carvejax.applications.arms.notes import describe_arms, describe_empty_experiments, format_arm_names
from carvejax.applications.arms.records import ArmTable
from carvejax.applications.arms.selection import ArmRule, ArmSelection, select_arms
from carvejax.errors import InputError, Parameter, format_name_list

_SHORTER_EXPERIMENTS = " up to the last stage (analyse experiments that were planned with fewer stages apart)"


class Winners(NamedTuple):
    selection: ArmSelection
    indices: np.ndarray
    """The rows of the winners that can be carved."""
    excluded: pd.Index
    notes: list[str]
    is_ranking_adjusted: bool


def find_controls(arms: ArmTable, control: str) -> np.ndarray:
    """Return the row of each arm's control, or -1 if its experiment has none."""
    experiments = arms.table.index.get_level_values("experiment")
    return arms.table.index.get_indexer(
        pd.MultiIndex.from_arrays([experiments, [control] * len(experiments)])
    )


def _replay_rule(
    arms: ArmTable, controls: np.ndarray | None, rule: ArmRule, rank_adjusted: bool | None
) -> tuple[ArmSelection, bool]:
    """Rank by the adjusted means, unless only the unadjusted ones explain which arms have the last stage."""
    if arms.unadjusted_records is None or rank_adjusted:
        return select_arms(arms.records, arms.is_rate, controls, rule, arms.source), bool(rank_adjusted)
    has_last_stage, outcomes, errors = get_stage_values(arms.records, "size")[-1] > 0, [], []
    for is_adjusted, records in [(True, arms.records), (False, arms.unadjusted_records)][
        rank_adjusted is not None :
    ]:
        try:
            selection = select_arms(records, arms.is_rate, controls, rule, arms.source)
        except InputError as error:
            errors.append(error)
            continue
        outcomes.append((selection, is_adjusted))
    if not outcomes:
        raise errors[0]
    return min(outcomes, key=lambda outcome: np.count_nonzero(outcome[0].winner_mask & ~has_last_stage))


def _require_controls(arms: ArmTable, is_missing: np.ndarray, control: str, stage: str = "") -> None:
    if is_missing.any():
        experiments = arms.table.index.get_level_values("experiment")[is_missing].unique()
        location = f" in {format_name_list(experiments, 5)}" if "experiment" in arms.roles else ""
        remedy = (
            "the continuation rule compares with those data"
            if stage
            else "give every experiment's control that name"
        )
        raise InputError(
            f"{arms.source}: the control {control!r} has no {stage}data{location}; {remedy}",
            parameter="control",
        )


def _find_paired_winners(arms: ArmTable, indices: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Return whether each winner can be compared with the control in the last stage. At least one must."""
    cells = build_cells(arms, arms.table.iloc[indices], arms.table.iloc[controls[indices]])
    is_paired: np.ndarray = cells.pair_size[-1] > 0
    if is_paired.any():
        return is_paired
    period = arms.roles.get("period")
    raise InputError(
        f"{arms.source}: the control has no {'fresh ' if arms.stage_count > 1 else ''}data"
        f"{f' in the same {period!r}' if period else ''} to compare with "
        f"{format_name_list(format_arm_names(arms.table.index[indices]), 3)}, so a drift would be taken "
        "for a lift; add the data, or set ",
        Parameter("stage_effects", False),
        " if no true mean changes over time",
        parameter="control",
    )


def _build_empty_error(
    arms: ArmTable, rule: ArmRule, selection: ArmSelection, is_tied: np.ndarray
) -> InputError:
    def list_arms(mask: np.ndarray) -> str:
        return f" ({format_name_list(format_arm_names(arms.table.index[mask]))})" if mask.any() else ""

    if is_tied.any():
        return InputError(
            f"{arms.source}: the winners tie{list_arms(is_tied)}, so their conditional intervals are the "
            "whole line; set ",
            Parameter("interval_type", "hybrid"),
        )
    if selection.stopped_mask.any() and not selection.winner_mask.any():
        return InputError(
            f"{arms.source}: no winner beat the control by as much as ",
            Parameter("continuation_z"),
            f" requires{list_arms(selection.stopped_mask)}, so there is none to report; if one went on, "
            "lower the bound",
        )
    return InputError(
        f"{arms.source}: no arm with the {'highest' if rule.sign > 0 else 'lowest'} pilot mean has fresh data"
        f"{list_arms(selection.winner_mask | selection.vanished_mask)}; see ",
        *(Parameter("control"), ", ", Parameter("top"), " and ", Parameter("lowest")),
        parameter="table",
    )


def find_winners(
    arms: ArmTable,
    control: str | None,
    controls: np.ndarray | None,
    rule: ArmRule,
    *,
    rank_adjusted: bool | None,
    stage_effects: bool,
    excludes_ties: bool,
) -> Winners:
    selection, is_ranking_adjusted = _replay_rule(arms, controls, rule, rank_adjusted)
    index, sizes = arms.table.index, get_stage_values(arms.table, "size")
    is_challenger = np.ones(len(index), bool) if controls is None else controls != np.arange(len(index))
    has_last_stage, is_winner = sizes[-1] > 0, selection.winner_mask
    is_tied = is_winner & (selection.leads.rank <= 0) & excludes_ties
    is_carved, lacks_control = is_winner & has_last_stage & ~is_tied, np.zeros(len(index), bool)
    if control is not None and controls is not None:
        _require_controls(arms, (is_carved | selection.stopped_mask) & (controls < 0), control)
        if selection.leads.continuation is not None:
            _require_controls(
                arms, selection.stopped_mask & np.isnan(selection.leads.continuation), control, "pilot "
            )
    if not is_carved.any():
        raise _build_empty_error(arms, rule, selection, is_tied)
    if controls is not None and stage_effects:
        lacks_control[is_carved] = ~_find_paired_winners(arms, np.flatnonzero(is_carved), controls)
    has_later_data = has_last_stage & (arms.stage_count > 1)
    has_competed = is_challenger & (sizes[0] > 0)
    masks = {
        "winners left out for lack of fresh data" + _SHORTER_EXPERIMENTS * (arms.stage_count > 2): (
            is_winner & ~has_last_stage
        )
        | selection.vanished_mask,
        "winners that tie with another arm, all of which count as winning": is_winner & selection.is_tied,
        "winners that had no rival, so that no selection is allowed for": is_carved
        & (selection.arm_counts <= (rule.counts[-1] or 0))
        & (rule.continuation_z is None),
        "arms that did not compete for lack of pilot data": is_challenger & ~has_competed,
        "winners left out because a tie makes their conditional intervals the whole line": is_tied,
        "arms that the continuation rule stopped": selection.stopped_mask & ~has_later_data,
        "arms left out that fail the continuation rule but have later data": selection.stopped_mask
        & has_later_data,
        "arms left out because they lost the last look, although they have the last stage": has_competed
        & has_last_stage
        & ~is_winner
        & ~selection.stopped_mask
        & (arms.stage_count > 2),
        "winners left out for lack of fresh data of the control": lacks_control,
    }
    notes = describe_arms(index, masks) + describe_empty_experiments(index, has_competed)
    is_carved &= ~lacks_control
    excluded = index[
        (is_winner | selection.vanished_mask | (selection.stopped_mask & has_later_data)) & ~is_carved
    ]
    return Winners(selection, np.flatnonzero(is_carved), excluded, notes, is_ranking_adjusted)
