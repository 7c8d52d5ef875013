"""Carving from one or two stages of summary statistics."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from carvejax.api.candidates import reject_prefiltered_table
from carvejax.api.effects import analyse_effects
from carvejax.data import validation
from carvejax.data.alignment import align_rows, align_square_matrix, get_index, is_default_index
from carvejax.data.frames import convert_from_polars
from carvejax.data.overlap import describe_stage_correlation, resolve_stage_correlation
from carvejax.errors import InputError, Parameter
from carvejax.events.methods import Method, resolve_method
from carvejax.events.two_stage import TwoStageEstimates, TwoStageStatistics
from carvejax.models.means import EffectEstimates
from carvejax.pipeline.overlap import remove_overlap
from carvejax.results.result import Result
from carvejax.selectors.rule import Rule
from carvejax.selectors.threshold import DEFAULT_RULE


def _validate_stages(stages: TwoStageEstimates, names: np.ndarray | None, is_joint: bool) -> None:
    """Unless the event is joint, an effect may lack the fresh stage. Its selection is checked later."""
    for name, values in stages._asdict().items():
        if values is None:
            continue
        is_valid, requirement = np.isfinite(values), "finite"
        if name.endswith("_se"):
            is_valid, requirement = is_valid & (values > 0), "finite and above 0"
        if name.startswith("fresh") and not is_joint:
            is_valid |= np.isnan(stages.fresh_estimate)
        validation.require_elements(name, values, is_valid, requirement, names)
        if name.endswith("_se") and is_joint:
            is_valid = np.abs(np.log(values)) < np.log(validation.MAX_MAGNITUDE)
            validation.require_elements(name, values, is_valid, "between 1e-150 and 1e150", names)


def _separate_stages(
    stages: TwoStageEstimates, stage_correlation: Any, names: np.ndarray | None, is_joint: bool
) -> TwoStageEstimates:
    if not describe_stage_correlation(stage_correlation):
        return stages
    # An effect without a fresh estimate may have any standard error.
    fresh_se = None if stages.fresh_se is None else stages.fresh_se + 0 * stages.fresh_estimate
    correlation = resolve_stage_correlation(
        stage_correlation, stages.pilot_se, fresh_se, names, is_joint=is_joint
    )
    return remove_overlap(stages, correlation)


def carve_summaries(
    pilot_estimate: ArrayLike,
    pilot_se: ArrayLike,
    fresh_estimate: ArrayLike | None = None,
    fresh_se: ArrayLike | None = None,
    rule: Rule | None = None,
    corr: ArrayLike | None = None,
    condition_on: str = "own",
    *,
    interval_type: str | None = None,
    stage_correlation: ArrayLike | str = 0.0,
    method: str | Method = "ep",
    names: ArrayLike | None = None,
) -> Result:
    """Select effects on their pilot z-scores, and estimate them from all the data.

    Parameters
    ----------
    pilot_estimate, pilot_se, fresh_estimate, fresh_se : (d,) arrays or Series
        Two stages that estimate the same effects. Series are matched by their index. An effect that is not
        selected may have NaN in the fresh stage. With one stage, omit the fresh arguments.
    rule : Threshold, TopK, BH or another Rule
        By default Threshold(1.96). It must be given for effects that a stricter rule seems to have chosen.
    corr : (d, d) array, optional
        Correlations between the estimates within a stage. By default they are independent. A frame is
        matched to the effects by name.
    condition_on : {"own", "set"}
        "own" conditions each effect on its own selection. "set" is the paper's law: it conditions on
        the whole selected set, its signs, and the other effects' pilot estimates.
    interval_type : {"conditional", "hybrid"}, optional
        For one stage. A conditional interval holds its level given the selection. A hybrid one, the default
        for TopK, has a bounded length and holds its level on average over the winners.
    stage_correlation : float, (d,) array or "nested"
        The correlation between an effect's two estimates, if the stages share data. "nested" means that the
        second stage is an analysis, such as a meta-analysis, that contains the first.
    method : str or method object
        How the orthant probability of condition_on="set" is computed.
    names : sequence, optional
        By default, the index of `pilot_estimate`.

    Examples
    --------
    >>> from carvejax import Threshold
    >>> fit = carve_summaries([2.4, 0.3, -3.1], 1.0, [1.1, 0.2, -2.5], 1.0, Threshold(2.0))
    >>> fit.selected, fit.estimate.round(2)
    (array([0, 2]), array([ 1.  , -2.58]))
    """
    if (fresh_estimate is None) != (fresh_se is None):
        raise InputError(
            Parameter("fresh_estimate"),
            " and ",
            Parameter("fresh_se"),
            " must both be given. For one stage, omit both and pass the rule by keyword.",
        )
    given = (pilot_estimate, pilot_se, fresh_estimate, fresh_se)
    arguments = dict(zip(TwoStageEstimates._fields, given, strict=True))
    arguments = align_rows(arguments | {"names": names, "stage_correlation": stage_correlation})
    indices = [index for index in map(get_index, arguments.values()) if index is not None][:1]
    names, correlation = arguments.pop("names"), arguments.pop("stage_correlation")
    effect_count = len(validation.validate_vector("pilot_estimate", pilot_estimate))
    stages = TwoStageEstimates(
        *(
            validation.validate_vector(*argument, effect_count, "pilot_estimate")
            for argument in list(arguments.items())[: 2 if fresh_se is None else 4]
        )
    )
    if names is None:
        names = np.asarray(indices[0]) if indices and not is_default_index(indices[0]) else None
    else:
        names = np.asarray(names)
        validation.validate_length("names", len(names), effect_count, "pilot_estimate")
        if indices and set(indices[0]) == set(names.tolist()) and indices[0].tolist() != names.tolist():
            raise InputError(
                Parameter("names"), " has the labels of a Series in another order. Reorder one of them."
            )
    get_corr_rows = None
    if corr is not None:
        corr = align_square_matrix("corr", convert_from_polars(corr), [names, *indices], "the effects' names")
        get_corr_rows = validation.validate_correlation("corr", corr, effect_count).__getitem__
    is_joint = condition_on == "set" and corr is not None
    _validate_stages(stages, names, is_joint)
    stages = _separate_stages(stages, correlation, names, is_joint)
    estimates = EffectEstimates(TwoStageStatistics(stages, stages.pilot_se))
    if rule is None:
        reject_prefiltered_table(estimates.statistics.z)
    return analyse_effects(
        estimates,
        DEFAULT_RULE if rule is None else rule,
        get_corr_rows,
        condition_on,
        resolve_method(method),
        names,
        interval_type=interval_type,
        details=describe_stage_correlation(stage_correlation),
        test_agreement=True,
        title="Carved summary statistics",
    )
