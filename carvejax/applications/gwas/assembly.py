"""Construction of a `GwasResult` from the matched hits."""

from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from carvejax.api.effects import build_bounded_result
from carvejax.applications.gwas import alleles
from carvejax.applications.gwas.agreement import assess_agreement, describe_heterogeneity
from carvejax.applications.gwas.cohorts import separate_stages
from carvejax.applications.gwas.estimates import estimate_posterior
from carvejax.applications.gwas.expressions import RowStatus
from carvejax.applications.gwas.hits import compute_neg_log10_pvalue
from carvejax.applications.gwas.matching import (
    DUPLICATED,
    EXCLUSION_REASONS,
    IMPRECISE,
    INCONSISTENT,
    UNREPLICATED,
)
from carvejax.applications.gwas.overlap import is_unfiltered
from carvejax.applications.gwas.result import GwasResult
from carvejax.applications.gwas.rounding import MAX_SE_ERROR
from carvejax.applications.gwas.selection import Hits
from carvejax.events.two_stage import TailRegion
from carvejax.pipeline.effects import compute_baselines
from carvejax.results.agreement import (
    StageAgreement,
)
from carvejax.results.inference import Wald

NOT_LEAD, NOT_NESTED = "not the lead of its locus", "less precise in the analysis that contains the discovery"
_IDENTITY_COLUMNS = ["chromosome", "position", "effect_allele", "other_allele"]


def find_exclusions(variants: pd.DataFrame) -> pd.Series:
    """Return the reason why each variant cannot be carved, or None."""
    if "alignment" in variants:
        reason = variants["alignment"].where(variants["fresh_beta"].isna()).astype(object)
        # An analysis that contains another is more precise, unless it lacks that study for this variant.
        reason = reason.mask(variants["stage_correlation"] >= 1, NOT_NESTED)
    else:
        reason = pd.Series(None, variants.index, object).mask(variants["is_contradicted"], INCONSISTENT)
        reason = reason.mask(variants["se_error"] > MAX_SE_ERROR, IMPRECISE)
    reason = reason.mask(variants["conflicting"], DUPLICATED)
    return reason.mask(variants["locus_size"] == 0, NOT_LEAD) if "locus_size" in variants else reason


def count_outcomes(study: Hits, hits: pd.DataFrame, reason: pd.Series) -> dict[str, int]:
    carved, discovery_scan = hits[reason.isna()], study.scan
    row_counts = discovery_scan.row_counts
    counts = {
        "discovery variants tested": discovery_scan.test_count,
        "rows skipped: a covariate or another test": row_counts[RowStatus.OTHER_TEST],
        "rows skipped: the fit failed (ERRCODE, TEST_FAIL or CONVERGE)": row_counts[RowStatus.FAILED],
        "rows skipped: no effect, or no standard error above 0": row_counts[RowStatus.NO_ESTIMATE],
        "rows skipped: several ALT alleles": row_counts[RowStatus.MULTIALLELIC],
        "rows skipped: a copy of a strong variant's row": discovery_scan.copy_count,
    }
    if study.cohorts:
        for cause, status in (
            ("the fit failed", RowStatus.FAILED),
            ("several ALT alleles", RowStatus.MULTIALLELIC),
        ):
            counts[f"replication rows of strong variants skipped: {cause}"] = sum(
                cohort.row_counts[status] for cohort in study.cohorts
            )
    reasons = [*EXCLUSION_REASONS] if study.cohorts else [DUPLICATED, INCONSISTENT, IMPRECISE]
    reasons += [NOT_NESTED] * study.correlations.is_nested + [NOT_LEAD] * ("locus_size" in hits)
    counts |= {"hits": len(hits), **{f"hits excluded: {name}": (reason == name).sum() for name in reasons}}
    counts["hits carved"] = len(carved)
    if len(study.cohorts) == 1:
        counts["carved with alleles swapped"] = carved["alignment"].str.endswith(alleles.SWAPPED).sum()
        counts["carved after a strand flip"] = carved["alignment"].str.startswith(alleles.FLIPPED).sum()
        counts["carved though palindromic"] = alleles.is_palindromic(carved).sum()
    for cohort in study.cohorts if len(study.cohorts) > 1 else []:
        alignments = cohort.matches.loc[carved.index, "alignment"].value_counts()
        alignments = alignments.rename({UNREPLICATED: "missing"})
        counts |= {
            f"of the carved hits, in {cohort.label}: {name}": count for name, count in alignments.items()
        }
    if "locus_size" in hits:
        counts["carved as the lead of a locus"] = carved["locus_size"].notna().sum()
        counts["carved on the threshold alone, being in no LD matrix"] = carved["locus_size"].isna().sum()
    return {description: int(count) for description, count in counts.items()}


def _tabulate_replication(study: Hits, carved: pd.DataFrame, agreement: StageAgreement) -> dict[str, Any]:
    columns = {
        "replication_beta": carved["fresh_beta"],
        "replication_se": carved["fresh_se"],
        "alignment": carved["alignment"],
    }
    columns |= agreement.tabulate_effects()
    if carved["stage_correlation"].any():
        columns["stage_correlation"] = carved["stage_correlation"]
    if len(study.cohorts) > 1:
        columns |= {name: carved[name] for name in ("cohort_count", "heterogeneity_pvalue")}
        for number, cohort in enumerate(study.cohorts, 1):
            columns |= {
                f"cohort_{number}_{name}": cohort.matches.loc[carved.index, f"fresh_{name}"]
                for name in ("beta", "se")
            }
    return columns


def build_result(
    study: Hits,
    details: dict[str, Any],
    notes: list[str],
    counts: dict[str, int],
    candidate_count: int | None,
) -> GwasResult:
    """`counts` are added to those of the hits, and `candidate_count` asks for hybrid intervals."""
    hits = study.variants[study.variants["hit"]]
    reason, file = find_exclusions(hits), study.scan.file
    hits = hits.assign(
        discovery_beta=hits["beta"],
        discovery_se=hits["se"],
        discovery_neg_log10_pvalue=compute_neg_log10_pvalue(hits["abs_z"]),
    )
    columns = [*_IDENTITY_COLUMNS, "discovery_beta", "discovery_se", "discovery_neg_log10_pvalue"]
    excluded = hits.assign(reason=reason).dropna(subset="reason").set_index("name")
    carved = hits[reason.isna()]
    stages, variants, agreement = separate_stages(carved), carved[["name", *columns]], None
    if study.cohorts:
        agreement = assess_agreement(carved)
        variants = variants.assign(**_tabulate_replication(study, carved, agreement))
    if "locus_size" in carved:
        variants = variants.assign(locus_size=carved["locus_size"].fillna(1).astype(int))
    estimate_hits = None
    if is_unfiltered(study.scan.z_bins, study.scan.z_counts):
        estimate_hits = cache(
            partial(estimate_posterior, study.scan, Wald(*stages[:2]), Wald(*compute_baselines(stages)[0]))
        )
    elif len(carved):
        notes = [*notes, "the discovery lacks weak variants, so there is no prior for a shrinkage estimate"]
    fit = build_bounded_result(
        stages,
        TailRegion(*carved[["above", "below"]].to_numpy(float).T),
        carved["name"].to_numpy(object),
        candidate_count,
        title="Carved GWAS hits",
        details=details,
        notes=notes + describe_heterogeneity(carved),
        shrinkage=estimate_hits and (lambda: estimate_hits().mean),
    )
    return GwasResult(
        fit,
        variants.set_index("name"),
        excluded[["reason", *columns, *["lead"] * ("lead" in excluded)]],
        count_outcomes(study, hits, reason) | counts,
        None if agreement is None else abs(agreement.log_pvalue) / np.log(10),
        file.has_ratios and not file.is_standardized,
        file.is_standardized,
        study.correlations,
        carved["n"].to_numpy(float),
        estimate_hits,
    )
