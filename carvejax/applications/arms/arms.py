"""Carved inference for the winning arms of experiments."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from carvejax.api.effects import describe_narrow_passes, describe_one_stage_guarantee, validate_interval_type
from carvejax.applications.arms.agreement import assess_agreement
from carvejax.applications.arms.bounds import Leads
from carvejax.applications.arms.cells import build_cells
from carvejax.applications.arms.contrasts import Contrasts
from carvejax.applications.arms.estimates import get_stage_values
from carvejax.applications.arms.notes import build_pairing_notes, build_zero_control_notes, format_arm_names
from carvejax.applications.arms.pooled import PooledAnalysis, build_pooled_analysis
from carvejax.applications.arms.records import ArmTable, read_arms
from carvejax.applications.arms.result import ArmsResult
from carvejax.applications.arms.selection import build_rule
from carvejax.applications.arms.shrinkage import estimate_arm_shrinkage
from carvejax.applications.arms.stages import StageOrder
from carvejax.applications.arms.totals import Experiments
from carvejax.applications.arms.winners import Winners, find_controls, find_winners
from carvejax.applications.arms.within_stages import WithinStageAnalysis
from carvejax.data import validation
from carvejax.errors import CarvingWarning, InputError, Parameter
from carvejax.io.names import find_name
from carvejax.io.source import attribute_errors_to
from carvejax.io.tables import TableLike
from carvejax.results.agreement import StageAgreement, combine_log_pvalues
from carvejax.results.padded_dispatch import take_targets


@attribute_errors_to("table")
def carve_arms(
    table: TableLike,
    control: str | int | None = None,
    top: int | Sequence[int] = 1,
    *,
    lowest: bool = False,
    pilot_stage: str | int | None = None,
    stages: Sequence[str | int] | None = None,
    columns: Mapping[str, str] | None = None,
    stage_effects: bool = True,
    continuation_z: float | Sequence[float] | None = None,
    covariates: Sequence[str] | None = None,
    rank_adjusted: bool | None = None,
    margin: float | None = None,
    interval_type: str | None = None,
) -> ArmsResult:
    """Select the arms with the best pilot means, and estimate them from all the stages.

    Parameters
    ----------
    table : path, TableFile or data frame
        Columns `arm`, optionally `stage` and `experiment`, and one of: `successes` and `trials`; `mean` and
        `se`; `value` on raw rows; `events` and `exposure`; or `numerator` and `denominator` on raw rows.
        Arms that lost need no later stage.
    control : name of an arm, optional
        It does not compete, and the winners' absolute and relative lifts over it are reported.
    top : int, or one for each stage but the last
        How many arms win in each experiment. Arms that tie for the last place all win. With one number and
        three or more stages, each earlier look keeps as many arms as have the next stage.
    lowest : bool
        The lowest mean wins.
    pilot_stage : optional
        The label of the stage that selects, unless it is a usual one such as "pilot", or 1 beside 2.
    stages : sequence, optional
        The labels of three or more stages in order, unless they are numbers.
    columns : mapping from role to column name
        For columns with other names, such as ``{"successes": "orders"}``. The role `period`
        names the days or strata within which arms are compared, `unit` the column of user IDs, and
        `cluster` that of any other randomized groups of rows.
    stage_effects : bool
        Compare the arms within each stage, so that the baseline may drift. False pools each arm's stages,
        which assumes that no true mean changes.
    continuation_z : float, or one for each stage but the last
        An arm went on, or with one stage was shipped, only if its cumulative z-score against the control was
        above this.
    covariates : names of columns, optional
        Measurements from before the assignment, which reduce the variance by regression (CUPED).
    rank_adjusted : bool, optional
        Whether the arms were selected by their adjusted means. By default they were, unless only the
        unadjusted means explain which arms have later data.
    margin : float, optional
        Test that each winner is worse than the control by less than this, in the outcome's units.
    interval_type : {"hybrid", "conditional"}, optional
        For one stage, as in `carve_summaries`. The default is "hybrid", unless there is a continuation rule.

    Examples
    --------
    >>> table = pd.DataFrame({
    ...     "arm": ["old", "a", "b", "old", "b"], "stage": [1, 1, 1, 2, 2],
    ...     "successes": [50, 62, 71, 48, 66], "trials": 1000,
    ... })
    >>> carve_arms(table, control="old").summary()[["lift", "relative_lift"]].round(3).to_numpy()
    array([[0.019, 0.388]])
    """
    for name, value in (("continuation_z", continuation_z), ("margin", margin)):
        if value is not None and control is None:
            raise InputError(
                Parameter(name), " compares with a control; name that arm with ", Parameter("control")
            )
    margin = None if margin is None else validation.validate_positive_number("margin", margin)
    order = StageOrder(
        None if pilot_stage is None else str(pilot_stage), None if stages is None else _list_labels(stages)
    )
    arms = read_arms(table, columns or {}, order, [] if covariates is None else _list_labels(covariates))
    rule = build_rule(top, lowest, continuation_z, max(arms.stage_count - 1, 1))
    validate_interval_type(interval_type, arms.stage_count > 1)
    if arms.stage_count == 1 and interval_type is None:
        # A hybrid interval holds its level over all the winners, but not over the few that beat the control.
        interval_type = "hybrid" if continuation_z is None else "conditional"
    controls = None
    if control is not None:
        labels = arms.table.index.unique("arm")
        with attribute_errors_to("control"):
            control = str(labels[find_name(list(labels), control, arms.source, "arm")])
        controls = find_controls(arms, control)
    winners = find_winners(
        arms,
        control,
        controls,
        rule,
        rank_adjusted=rank_adjusted,
        stage_effects=stage_effects,
        excludes_ties=arms.stage_count == 1 and interval_type == "conditional",
    )
    analysis, agreement, notes = _build_analysis(
        arms, winners, controls, rule.sign, stage_effects, interval_type == "hybrid"
    )

    details = {
        "rule": rule.describe_ranking(arms.stage_count),
        "control": control or "none",
        **arms.labels,
        "input": arms.input_form,
    }
    if arms.unadjusted_records is not None:
        details["rule"] += (
            f", {'after' if winners.is_ranking_adjusted else 'before'} adjustment for the covariates"
        )
    optional_details = {
        "continuation_z": continuation_z,
        "margin": margin,
        "interval_type": interval_type if arms.stage_count == 1 else None,
        "experiments": arms.table.index.get_level_values("experiment").nunique(),
    }
    details |= {name: value for name, value in optional_details.items() if value is not None}
    if arms.stage_count == 1:
        notes.append(describe_one_stage_guarantee(details["interval_type"]))
        pooled = analysis if isinstance(analysis, PooledAnalysis) else analysis.pooled
        notes += describe_narrow_passes(pooled.winners.names, pooled.winners.margins.min(0))
    if lowest and rule.continuation_z is not None and (rule.continuation_z < 0).any():
        notes.append(
            "The continuation bound is on the z-score of the control minus the arm, since the lowest wins. "
            "A negative one lets an arm go on although it is worse than the control."
        )
    candidates, indices, excluded = winners.selection.candidates, winners.indices, winners.excluded
    pilot_columns = {
        "pilot_mean": arms.scale * candidates.means[indices],
        "pilot_rank": candidates.ranks[indices].astype(int),
        "tied": winners.selection.is_tied[indices],
    }
    pilot_table = pd.DataFrame(pilot_columns, arms.table.index[indices])
    if "experiment" not in arms.roles:
        pilot_table, excluded = pilot_table.droplevel("experiment"), excluded.droplevel("experiment")
    codes = arms.table.index.codes[0].astype(int)
    successes, trials = (get_stage_values(arms.table, field)[0] for field in ("successes", "size"))
    min_counts = np.minimum(successes, trials - successes) if arms.is_rate else None
    experiments = Experiments(candidates, codes, controls, indices, rule.sign, min_counts)
    result = ArmsResult(
        pilot_table,
        excluded,
        details,
        winners.notes + notes,
        arms.roles,
        analysis,
        agreement,
        experiments,
        partial(estimate_arm_shrinkage, arms, controls, indices),
        arms.scale,
    )
    if result.warning:
        warnings.warn(result.warning, CarvingWarning, stacklevel=3)
    return result


def _list_labels(labels: Any) -> list[str]:
    return [labels] if isinstance(labels, str) else list(map(str, labels))


def _build_analysis(
    arms: ArmTable,
    winners: Winners,
    controls: np.ndarray | None,
    sign: float,
    stage_effects: bool,
    is_hybrid: bool,
) -> tuple[PooledAnalysis | WithinStageAnalysis, StageAgreement | None, list[str]]:
    """Return the analysis, the test that the stages agree if there are several, and notes."""
    rows = arms.table.iloc[winners.indices]
    control_rows = None if controls is None else arms.table.iloc[controls[winners.indices]]
    names = format_arm_names(rows.index)
    leads: Leads = take_targets(winners.selection.leads, winners.indices)
    arm_counts = winners.selection.arm_counts[winners.indices]
    leads = leads._replace(candidate_count=arm_counts) if is_hybrid else leads
    pooled = build_pooled_analysis(arms, rows, control_rows, leads, sign, names)
    cells = build_cells(arms, rows, control_rows if stage_effects else None)
    notes = []
    if control_rows is not None and stage_effects:
        notes = build_pairing_notes(cells, names)
    elif pooled.control is not None:
        notes = build_zero_control_notes(pooled.control.pooled.estimate, names)
    if control_rows is None or not stage_effects:
        # Given the control's pilot mean, the continuation rule is one more bound on the winner's.
        lead = leads.rank if leads.continuation is None else np.minimum(leads.rank, leads.continuation)
        leads = leads._replace(rank=lead, lift_rank=lead, continuation=None)
    contrasts, agreement = Contrasts(cells, arms.is_rate, sign, leads, np.zeros(len(names))), None
    if arms.stage_count > 1:
        log_pvalues, contrasts = assess_agreement(contrasts, arm_counts)
        # The winners of one experiment share its drift and its control, so only the first is independent.
        is_first_winner = ~rows.index.get_level_values("experiment").duplicated()
        log_pvalue = (
            combine_log_pvalues(log_pvalues, is_first_winner) if len(rows) > 1 else log_pvalues.item()
        )
        agreement = StageAgreement(log_pvalues, log_pvalue)
    return WithinStageAnalysis(contrasts, pooled) if stage_effects else pooled, agreement, notes
