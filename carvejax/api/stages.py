"""Carving from summary statistics of three or more stages, with effects dropped after each."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from carvejax.api.candidates import estimate_shrinkage, has_all_candidates
from carvejax.api.effects import attach_agreement
from carvejax.api.summaries import carve_summaries
from carvejax.data.overlap import NESTED, describe_stage_correlation, resolve_stage_correlation
from carvejax.data.stage_tables import convert_stage_tables, describe_stage_rules, validate_stage_rules
from carvejax.errors import InputError, Parameter, format_name_list
from carvejax.events.methods import Method, resolve_method
from carvejax.events.multi_stage import MultiStageEvent
from carvejax.events.two_stage import TwoStageEstimates
from carvejax.models.means import WaldEstimate
from carvejax.pipeline.overlap import remove_overlap
from carvejax.pipeline.stages import Look, StageRules, accumulate_stages, apply_rules, carve_survivors
from carvejax.results.agreement import StageAgreement, combine_log_pvalues, compute_log_agreement_pvalues
from carvejax.results.inference import Wald
from carvejax.results.padded_dispatch import build_multi_stage_law
from carvejax.results.result import Result
from carvejax.selectors.rule import Rule


def _get_stage_pair(stages: WaldEstimate, index: int) -> TwoStageEstimates:
    return TwoStageEstimates(*(field[row] for row in (index - 1, index) for field in stages[:2]))


def _separate_stages(stages: WaldEstimate, stage_correlation: Any, names: np.ndarray) -> WaldEstimate:
    """Return independent stages, from ones that overlap."""
    estimates, se = stages.estimate.copy(), stages.se.copy()
    if len(se) > 2 and not isinstance(stage_correlation, str) and np.any(stage_correlation):
        raise InputError(
            Parameter("stage_correlation"), f" must be 0 or {NESTED!r} with three or more stages; got ",
            f"{stage_correlation!r}.",
        )  # fmt: skip
    for index in range(1, len(se)):
        pair = _get_stage_pair(stages, index)
        correlation = resolve_stage_correlation(
            stage_correlation, pair.pilot_se, pair.fresh_se, names, "standard_errors"
        )
        if np.nan_to_num(correlation).any():
            estimates[index], se[index] = remove_overlap(pair, correlation)[2:]
    return WaldEstimate(estimates, se)


def _replay_selection(rules: StageRules, cumulative: WaldEstimate, names: np.ndarray) -> list[Look]:
    """Apply the rules, and raise `InputError` unless exactly their survivors have each next stage."""
    looks, has_data = [], ~np.isnan(cumulative.estimate)
    for index, look_rules in enumerate(rules):
        look = apply_rules(look_rules, cumulative.estimate[index], cumulative.se[index], has_data[index])
        rule = f"{describe_stage_rules((look_rules,))} after stage {index + 1}"
        dropped, missing = (
            has_data[index + 1] & ~look.survivor_mask,
            look.survivor_mask & ~has_data[index + 1],
        )
        causes = [
            f"{rule} {outcome} {format_name_list(names[mask], 5)}, but stage {index + 2} has {data} for "
            f"{'it' if mask.sum() == 1 else 'them'}"
            for mask, outcome, data in ((dropped, "drops", "data"), (missing, "keeps", "no data"))
            if mask.any()
        ]
        if causes:
            raise InputError(
                f"{'; and '.join(causes)}. State the rules that were applied to the cumulative estimates in ",
                Parameter("rules"),
                ". Exactly their survivors must have the next stage.",
                column=names[np.argmax(dropped | missing)],
            )
        if look.has_opposite_bounds.any():
            raise InputError(
                Parameter("rules"),
                f": {rule} bound {format_name_list(names[look.has_opposite_bounds], 5)} from opposite sides. "
                "Give the rules of one stage the same two_sided and lowest.",
            )
        looks.append(look)
    return looks


def _test_agreement(event: MultiStageEvent) -> StageAgreement:
    """Compare the last stage with all the others together, in standard errors from the pooled estimate."""
    deviation, variance = event.deviations[:, -1], event.variances[:, -1]
    stages = TwoStageEstimates(
        deviation, np.sqrt(1 + variance), -deviation / variance, np.sqrt(1 + 1 / variance)
    )
    lower, upper = event.compute_last_look_limits()
    is_lower_nearer = deviation - lower <= upper - deviation
    bounds = np.where(is_lower_nearer, lower, np.inf), np.where(is_lower_nearer, -np.inf, upper)
    log_pvalues = compute_log_agreement_pvalues(stages, *bounds)
    return StageAgreement(log_pvalues, combine_log_pvalues(log_pvalues, np.ones(len(lower), bool)))


def carve_stages(
    estimates: Any,
    standard_errors: Any,
    rules: Rule | Sequence[Rule | Sequence[Rule]],
    *,
    stage_correlation: Any = 0.0,
    method: str | Method = "ep",
    names: Any = None,
) -> Result:
    """Estimate the effects that survived every stage, from all the stages.

    Parameters
    ----------
    estimates, standard_errors : (stage_count, d) arrays or frames
        Each stage's own estimates of d independent effects, with NaN once an effect is dropped. The standard
        errors may also be one number, or a column with one for each stage.
    rules : sequence
        A rule for each stage but the last, which is applied to the cumulative z-scores of that stage's
        effects. An entry may be a sequence of rules that must all be passed, such as a TopK and a futility
        bound.
    stage_correlation : float or "nested"
        "nested" means that each row is the analysis of all the data so far. Two stages may have a number.
    method : str or method object
        How the probability of surviving several looks is computed.
    names : sequence, optional
        By default, the columns of `estimates`.

    Examples
    --------
    >>> from carvejax import TopK
    >>> estimates = [[0.3, 1.9, 1.2, -0.4], [np.nan, 1.1, 0.9, np.nan], [np.nan, 1.3, np.nan, np.nan]]
    >>> fit = carve_stages(estimates, 1.0, [TopK(2), TopK(1)], method="bivariate")
    >>> fit.selected, fit.naive.estimate.round(2), fit.estimate.round(2)
    (array([1]), array([1.43]), array([1.1]))
    """
    stages, names = convert_stage_tables(estimates, standard_errors, names)
    stage_rules, method = validate_stage_rules(rules, len(stages.se)), resolve_method(method)
    labels = np.arange(stages.se.shape[1]) if names is None else names
    if len(stages.se) == 1:
        if len(stage_rules[0]) > 1:
            raise InputError(Parameter("rules"), " must hold one rule if there is one stage.")
        return carve_summaries(
            stages.estimate[0],
            stages.se[0],
            rule=stage_rules[0][0],
            stage_correlation=stage_correlation,
            names=names,
        )
    independent = _separate_stages(stages, stage_correlation, labels)
    cumulative = accumulate_stages(*independent[:2])
    looks = _replay_selection(stage_rules, cumulative, labels)
    if len(looks) == 1 and len(stage_rules[0]) == 1:
        # With one look, a two-sided rule need not be conditioned on the sign.
        return carve_summaries(
            *_get_stage_pair(stages, 1), stage_rules[0][0], stage_correlation=stage_correlation, names=names
        )

    indices = np.flatnonzero(looks[-1].survivor_mask)
    details = {"rule": describe_stage_rules(stage_rules), "stages": len(stages.se), "effects": len(labels)}
    options: dict[str, Any] = {
        "title": "Carved stages",
        "details": details | describe_stage_correlation(stage_correlation),
    }
    last_stage = WaldEstimate(independent.estimate[-1], independent.se[-1])
    event, _, naive, split, *_ = carve_survivors(cumulative, last_stage, looks, indices)
    assert isinstance(event, MultiStageEvent)
    if len(indices):
        attach_agreement(options, _test_agreement(event))
        last_rows = (~np.isnan(cumulative.se)).sum(0) - 1, np.arange(len(labels))
        latest = WaldEstimate(cumulative.estimate[last_rows], cumulative.se[last_rows])
        all_rules = [rule for look_rules in stage_rules for rule in look_rules]
        if has_all_candidates(all_rules, stages.estimate[0] / stages.se[0], looks[0].survivor_mask.sum()):
            options["shrinkage"] = partial(estimate_shrinkage, latest, indices)
    law = partial(build_multi_stage_law, event, method)
    return Result(law, indices, labels[indices], Wald(*naive), Wald(*split), **options)
