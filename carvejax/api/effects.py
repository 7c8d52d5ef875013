"""Validation and results for the analyses that select among effects."""

import os
import warnings
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from carvejax.api.candidates import estimate_shrinkage, has_all_candidates
from carvejax.data import validation
from carvejax.errors import CarvingWarning, InputError, Parameter, Row, format_name_list
from carvejax.events.base import SelectionEvent
from carvejax.events.methods import Bivariate, Method
from carvejax.events.one_stage import OneStageEvent
from carvejax.events.orthant import OrthantEvent
from carvejax.events.selected_set import SelectedSet
from carvejax.events.two_stage import TailRegion, TwoStageEstimates, TwoStageEvent, TwoStageStatistics
from carvejax.laws.one_stage import INTERVAL_TYPES
from carvejax.models.means import EffectEstimates, WaldEstimate
from carvejax.numerics.arrays import Array, put
from carvejax.numerics.status import Status
from carvejax.numerics.threads import limit_blas_threads
from carvejax.pipeline.effects import (
    CarvedEffects,
    apply_ranking,
    carve_contrasts,
    carve_effects,
    choose_interval_type,
    compute_baselines,
    select_effects,
)
from carvejax.results.agreement import (
    DISAGREEMENT_LEVEL,
    StageAgreement,
    calibrate_log_pvalues,
    combine_log_pvalues,
    compute_log_agreement_pvalues,
    flag_disagreements,
)
from carvejax.results.inference import Wald
from carvejax.results.metadata import select_contrast_details
from carvejax.results.padded_dispatch import build_padded_law, take_targets
from carvejax.results.result import Result
from carvejax.selectors.rule import CorrRowsGetter, Rule
from carvejax.selectors.top_k import TopK

MAX_SET_EFFECTS = 5_000
# Below about this margin, a one-stage 90% interval excludes the observed estimate.
_MAX_NARROW_MARGIN = 0.07
_MIN_SET_EIGENVALUE = 1e-9
"""Factorising a correlation matrix with this eigenvalue loses about 9 of float64's 16 digits."""


def validate_selection_options(rule: Any, condition_on: Any) -> None:
    if not isinstance(rule, Rule):
        raise InputError(
            Parameter("rule"), f" must be Threshold(z), TopK(k), BH(q) or another Rule; got {rule!r}."
        )
    validation.validate_choice("condition_on", condition_on, ("own", "set"))


def validate_interval_type(interval_type: Any, has_fresh_stage: bool, is_joint: bool = False) -> None:
    """`is_joint` means that correlated effects are conditioned on the selected set."""
    if interval_type is not None:
        validation.validate_choice("interval_type", interval_type, INTERVAL_TYPES)
    if has_fresh_stage and interval_type == "hybrid":
        raise InputError(
            Parameter("interval_type", "hybrid"),
            " is for one stage. With fresh data the conditional interval has a bounded length, so omit it.",
        )
    if is_joint and not has_fresh_stage:
        raise InputError(
            Parameter("condition_on", "set"), " needs a fresh stage if the effects are correlated. Pass ",
            Parameter("condition_on", "own"), ".",
        )  # fmt: skip


def describe_one_stage_guarantee(interval_type: str) -> str:
    if interval_type == "hybrid":
        return (
            "These are hybrid intervals: they hold their level on average over the winners, not given that a "
            "particular one won. Those of the conditional type do, but can be very long."
        )
    return "These are conditional intervals: they hold their level given the selection."


def describe_narrow_passes(names: np.ndarray, margins: np.ndarray) -> list[str]:
    """Return a note on the effects whose one-stage estimate is `margins` standard errors from its extreme."""
    is_narrow = (margins > 0) & (margins < _MAX_NARROW_MARGIN)
    if not is_narrow.any():
        return []
    return [
        f"{format_name_list(names[is_narrow], 3)} passed by less than {_MAX_NARROW_MARGIN} standard errors. "
        "So narrow a pass is far likelier for a poor effect, and the interval can lie wholly on that side of "
        "the estimate. These are the cases in which it misses most often: do not act on it without fresh "
        "data, and predict with the shrinkage estimate."
    ]


def _get_invertible_corr(get_corr_rows: CorrRowsGetter, all_indices: np.ndarray) -> np.ndarray:
    """Return the whole correlation matrix, validated for `condition_on="set"`."""
    if len(all_indices) > MAX_SET_EFFECTS:
        raise InputError(
            Parameter("condition_on", "set"),
            f" takes at most {MAX_SET_EFFECTS:,} correlated effects; got {len(all_indices):,}. Pass ",
            Parameter("condition_on", "own"),
            ".",
        )
    corr = get_corr_rows(all_indices)
    dependent_index = validation.find_indefinite_row(corr, -_MIN_SET_EIGENVALUE)
    if dependent_index is not None:
        raise InputError(
            Parameter("condition_on", "set"),
            f" needs an invertible correlation matrix, but effect {dependent_index} is a linear combination "
            "of those before it. Remove it, or pass ",
            Parameter("condition_on", "own"),
            ".",
        )
    return corr


def _build_result(
    carved: CarvedEffects, method: Method, indices: np.ndarray, names: np.ndarray, **options: Any
) -> Result:
    event = carved.event
    law: Any = (
        partial(build_padded_law, event, method)
        if isinstance(event, OrthantEvent)
        else event.build_law(method, 0.0)
    )
    if not options.get("carved_mask", np.True_).all():
        law = take_targets(law, options["carved_mask"])
    return Result(law, indices, names, Wald(*carved.naive), Wald(*carved.split), df=carved.df, **options)


def _build_contrast_result(
    selected_set: SelectedSet,
    df: Array,
    method: Method,
    details: dict[str, Any],
    weights: np.ndarray,
    names: np.ndarray,
) -> Result:
    carved = carve_contrasts(selected_set, weights, df)
    return _build_result(
        carved,
        method,
        np.arange(len(weights)),
        names,
        title="Carved contrasts",
        details=select_contrast_details(details),
    )


def _test_agreement(
    estimates: EffectEstimates, rule: Rule, indices: np.ndarray, carved: CarvedEffects, is_correlated: bool
) -> StageAgreement:
    """Where the event is not a pair of tails, the test takes the rule's cutoff as fixed."""
    statistics, region = take_targets(estimates.statistics, indices), getattr(carved.event, "region", None)
    above, below = (
        region if isinstance(region, TailRegion) else rule.bounds(estimates.statistics.z, indices, None)
    )
    bounds = above * statistics.z_scale, (-np.inf if below is None else below) * statistics.z_scale
    log_pvalues = compute_log_agreement_pvalues(statistics.stages, *bounds)
    if np.isfinite(carved.df).any():
        log_pvalues = calibrate_log_pvalues(log_pvalues, carved.df)
    independent_mask = np.arange(len(indices)) < (1 if is_correlated else len(indices))
    return StageAgreement(log_pvalues, combine_log_pvalues(log_pvalues, independent_mask))


def _add_warning(options: dict[str, Any], message: str) -> None:
    options["notes"] = [message, *options.get("notes", [])]
    warnings.warn(message, CarvingWarning, skip_file_prefixes=(os.path.dirname(__file__),))


def attach_agreement(options: dict[str, Any], agreement: StageAgreement) -> None:
    """Add `agreement` to the `options` of a `Result`, with a note and a warning if the stages disagree."""
    options["agreement"] = agreement
    if agreement.pvalue < DISAGREEMENT_LEVEL:
        _add_warning(
            options,
            f"The stages disagree (p = {agreement.format_pvalue()} allowing for selection; "
            f"{flag_disagreements(agreement.log_pvalues).sum():,} of {len(agreement.log_pvalues):,} effects "
            "disagree on their own). Carved intervals assume one effect in both stages. Check signs, units "
            "and the rule, or use the split columns, which describe the fresh stage alone.",
        )


def _attach_one_stage_notes(options: dict[str, Any], event: OneStageEvent, names: np.ndarray) -> None:
    interval_type, margins = options["details"]["interval_type"], event.compute_margins()
    guarantee, is_tied = describe_one_stage_guarantee(interval_type), margins == 0
    options["notes"] = [*options.get("notes", []), guarantee, *describe_narrow_passes(names, margins)]
    if not is_tied.any():
        return
    cause = f"The estimates of {format_name_list(names[is_tied], 5)} equal the bound that they had to pass"
    if interval_type == "hybrid":
        options["notes"].append(
            f"{cause}, so their intervals are the simultaneous ones over all the effects."
        )
    else:
        options["carved_mask"] = ~is_tied
        _add_warning(
            options,
            f"{cause}, so their intervals are the whole line. Give more digits, or use the hybrid type.",
        )


def _require_fresh_data(
    stages: TwoStageEstimates, indices: np.ndarray, names: np.ndarray, rule: Rule
) -> None:
    is_missing = np.isnan(stages.fresh_estimate[indices])
    if is_missing.any():
        raise InputError(
            Parameter("fresh_estimate"),
            f" is missing for {format_name_list(names[is_missing], 5)}, which {rule} selects, first at ",
            Row(int(indices[is_missing.argmax()])),
            ". Add the fresh stage, or state the rule that was applied. If no effect has one, omit it.",
        )


def analyse_effects(
    estimates: EffectEstimates,
    rule: Rule,
    get_corr_rows: CorrRowsGetter | None,
    condition_on: str,
    method: Method,
    names: np.ndarray | None,
    *,
    interval_type: str | None = None,
    details: dict[str, Any] | None = None,
    test_agreement: bool = False,
    **options: Any,
) -> Result:
    """Apply `rule` to the pilot z-scores, and return inference on the selection. `options` go to `Result`."""
    validate_selection_options(rule, condition_on)
    estimates, stages = apply_ranking(estimates, rule), estimates.statistics.stages
    has_fresh_stage, is_joint = (
        stages.fresh_se is not None,
        condition_on == "set" and get_corr_rows is not None,
    )
    validate_interval_type(interval_type, has_fresh_stage, is_joint)
    selection = select_effects(rule, estimates.statistics.z)
    indices = selection.effects.indices
    names = indices if names is None else names[indices]
    options["details"] = {
        "rule": rule,
        "condition_on": condition_on,
        "effects": len(stages.pilot_se),
        **(
            {}
            if has_fresh_stage
            else {"stages": 1, "interval_type": choose_interval_type(rule, interval_type)}
        ),
        **(details or {}),
    }
    if not len(indices):
        empty = Wald(np.zeros(0), np.zeros(0))
        return Result(None, indices, names, empty, empty, **options)
    if has_fresh_stage:
        _require_fresh_data(stages, indices, names, rule)
    if (
        isinstance(rule, TopK)
        and rule.by == "z"
        and (rule.select(stages.pilot_estimate) != rule.select(estimates.statistics.z)).any()
    ):
        options["details"]["ranking"] = "z-scores, whose order differs from that of the estimates"
    get_rows = partial(_get_invertible_corr, get_corr_rows) if is_joint and get_corr_rows else get_corr_rows
    with limit_blas_threads(len(stages.pilot_se) ** 3) if is_joint else nullcontext():
        carved = carve_effects(estimates, rule, selection, get_rows, condition_on, None, interval_type)
        if has_all_candidates([rule], stages.pilot_estimate / stages.pilot_se, len(indices)):
            latest = WaldEstimate(*(put(stages[field], indices, carved.naive[field]) for field in (0, 1)))
            options["shrinkage"] = partial(estimate_shrinkage, latest, indices, get_corr_rows)
        if carved.selected_set is not None:
            options["contrasts"] = partial(
                _build_contrast_result, carved.selected_set, np.min(carved.df), method, options["details"]
            )
        if isinstance(carved.event, OneStageEvent):
            _attach_one_stage_notes(options, carved.event, names)
        elif test_agreement:
            attach_agreement(
                options, _test_agreement(estimates, rule, indices, carved, get_corr_rows is not None)
            )
        return _build_result(carved, method, indices, names, **options)


def build_bounded_result(
    stages: TwoStageEstimates, region: TailRegion, names: Any, candidate_count: int | None, **options: Any
) -> Result:
    """Return inference for selected effects whose pilot z-scores had to lie in `region`.

    With one stage, `candidate_count` asks for hybrid intervals. `options` go to `Result`.
    """
    statistics = TwoStageStatistics(stages, stages.pilot_se)
    event: SelectionEvent = TwoStageEvent(statistics, region)
    if stages.fresh_se is None:
        event = OneStageEvent(statistics, region, candidate_count)
        options["details"] |= {"interval_type": "hybrid" if candidate_count else "conditional"}
        _attach_one_stage_notes(options, event, names)
    carved = CarvedEffects(event, np.inf, *compute_baselines(stages), Status.OK)
    return _build_result(carved, Bivariate(), np.arange(len(names)), names, **options)
