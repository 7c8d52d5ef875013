"""Tests that the discovery and its replication cohorts estimate the same effects."""

import numpy as np
import pandas as pd

from carvejax.applications.gwas.cohorts import separate_stages
from carvejax.applications.gwas.overlap import compute_closeness_pvalue
from carvejax.applications.gwas.selection import Hits
from carvejax.errors import InputError, Parameter, format_name_list
from carvejax.results.agreement import (
    DISAGREEMENT_LEVEL,
    StageAgreement,
    combine_log_pvalues,
    compute_log_agreement_pvalues,
    flag_disagreements,
)

# Hits closer than this many base pairs count once in Fisher's test, which assumes independence. At the
# human average of about 1 cM per Mb, 1% of meioses recombine over this distance, so LD across it falls by a
# factor of e in 100 generations. It affects only the tests of all hits together.
_PRUNING_DISTANCE = 1_000_000


def _prune_by_distance(hits: pd.DataFrame) -> np.ndarray:
    """Return the mask of the first hit in each cluster of positions. The choice does not depend on |z|."""
    ordered = hits.assign(base_pairs=hits["position"].astype(float)).sort_values(
        ["chromosome_code", "base_pairs"]
    )
    is_near_previous = ordered.groupby("chromosome_code")["base_pairs"].diff() < _PRUNING_DISTANCE
    return ~is_near_previous.reindex(hits.index).to_numpy(bool)


def assess_agreement(carved: pd.DataFrame) -> StageAgreement:
    stages = separate_stages(carved)
    log_pvalues = compute_log_agreement_pvalues(
        stages, *carved[["above", "below"]].to_numpy(float).T * stages.pilot_se
    )
    return StageAgreement(
        log_pvalues, combine_log_pvalues(log_pvalues, _prune_by_distance(carved)) if len(carved) else 0.0
    )


def check_cohorts(carved: pd.DataFrame, study: Hits) -> list[str]:
    """Return warnings about single cohorts among several.

    Raise `InputError` if one that is assumed independent of the discovery agrees with it far too well.
    """
    messages, has_several = [], len(study.cohorts) > 1
    for index, cohort in enumerate(study.cohorts):
        is_assumed = study.correlations.is_assumed[index]
        if carved.empty or not (is_assumed or has_several):
            continue
        shared = carved.assign(
            **cohort.matches.loc[carved.index, ["fresh_beta", "fresh_se"]],
            stage_correlation=study.correlations.matrix[0, index + 1],
        ).dropna(subset="fresh_beta")
        if shared.empty:
            messages.append(
                f"{cohort.label} ({cohort.file.scan.source}) has none of the hits, so it was not used"
            )
            continue
        agreement = assess_agreement(shared)
        pvalue = compute_closeness_pvalue(agreement.log_pvalues[_prune_by_distance(shared)])
        if is_assumed and pvalue is not None:
            raise InputError(
                f"The first stage and {cohort.label} agree far too well to be independent (p = "
                f"{pvalue:.2g}), "
                "and the files have too few variants beside the hits to estimate their overlap. If it "
                f"contains the first stage, {'give it alone and ' * has_several}pass ",
                Parameter("stage_correlation", "nested"),
                ". Otherwise give their correlation there, or the genome-wide files.",
            )
        if has_several and agreement.pvalue < DISAGREEMENT_LEVEL / len(study.cohorts):
            messages.append(
                f"{cohort.label} ({cohort.file.scan.source}) disagrees with the first stage "
                f"(p = {agreement.format_pvalue()} allowing for selection), which biases the result; check "
                "its units, trait and ancestry, or leave it out"
            )
    return messages


def describe_heterogeneity(carved: pd.DataFrame) -> list[str]:
    if "heterogeneity_pvalue" not in carved or (tested := carved.dropna(subset="heterogeneity_pvalue")).empty:
        return []
    is_flagged = flag_disagreements(np.log(tested["heterogeneity_pvalue"].to_numpy().clip(min=1e-300)))
    names = f" ({format_name_list(tested['name'][is_flagged], 3)})" if is_flagged.any() else ""
    return [
        f"the cohorts differ for {is_flagged.sum():,} of {len(tested):,} hits{names}, by Cochran's test at a "
        "false discovery rate of 5%"
    ]
