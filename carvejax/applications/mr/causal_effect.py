"""Mendelian randomisation that is free of the winner's curse."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from carvejax.applications.gwas.agreement import assess_agreement, check_cohorts, describe_heterogeneity
from carvejax.applications.gwas.assembly import NOT_LEAD, find_exclusions
from carvejax.applications.gwas.cohorts import validate_stage_correlation
from carvejax.applications.gwas.hits import describe_rule, validate_rule
from carvejax.applications.gwas.ld.base import LdSource, get_z_scores
from carvejax.applications.gwas.ld.clumping import Clumps, clump_variants
from carvejax.applications.gwas.ld.distance import (
    DEFAULT_WINDOW_KB,
    Proximity,
    add_isolated_leads,
    count_loci,
)
from carvejax.applications.gwas.ld.options import resolve_clumping
from carvejax.applications.gwas.matching import UNREPLICATED
from carvejax.applications.gwas.reading import ReadOptions, StudyInput, list_cohort_inputs, open_studies
from carvejax.applications.gwas.selection import (
    GENOME_WIDE_THRESHOLD,
    condition_on_leads,
    read_hits,
    replicate_hits,
)
from carvejax.applications.mr import instruments as estimators
from carvejax.applications.mr.ivw import IvwFit, fit_debiased_ivw, fit_plain_ivw
from carvejax.applications.mr.result import CausalEffect
from carvejax.data import validation
from carvejax.errors import CarvingWarning, InputError, Parameter
from carvejax.io.tables import TableLike
from carvejax.results.agreement import DISAGREEMENT_LEVEL
from carvejax.results.inference import Wald
from carvejax.selectors.threshold import Threshold

_NOT_IN_LD = "missing from the source of LD, and not known to be far from the instruments"


class _Candidates(NamedTuple):
    """The variants that could be instruments, with the `reason` of those that cannot."""

    variants: pd.DataFrame
    cutoff: float
    noisy_z: np.ndarray | None
    """None if the exposure was replicated, so that no noise is needed."""

    def choose_instruments(
        self, source: LdSource | None, window_kb: float | None, z: np.ndarray, cutoff: float
    ) -> tuple[pd.Series, Clumps | None]:
        """Return why each selected variant is no instrument, or None if it is one, and any clumps."""
        reason, is_selected = self.variants["reason"], np.abs(z) >= cutoff
        if source is None:
            return reason[is_selected], None
        # A variant that cannot be used does not compete, so its clump gets another lead.
        is_usable = reason.isna().to_numpy()
        clumps = clump_variants(source, z, is_selected & is_usable, window_kb).drop_members(~is_usable)
        clumps = add_isolated_leads(clumps, self.variants, z, is_selected & is_usable & ~source.is_present)
        reason = reason.mask(is_usable & ~clumps.is_lead, np.where(source.is_present, NOT_LEAD, _NOT_IN_LD))
        return reason[is_selected], clumps

    def fit_effect(
        self, source: LdSource | None, window_kb: float | None
    ) -> tuple[pd.DataFrame, pd.Series, IvwFit]:
        """Return the instruments with their `corrected_beta` and `corrected_se`, the reasons, and the fit."""
        variants, z = self.variants, get_z_scores(self.variants) if self.noisy_z is None else self.noisy_z
        reason, clumps = self.choose_instruments(source, window_kb, z, self.cutoff)
        indices = reason.index[reason.isna()].to_numpy()
        if self.noisy_z is None:
            variants = variants if clumps is None else condition_on_leads(variants, clumps)
            exposure = estimators.estimate_carved(variants.iloc[indices])
        else:
            exposure = Wald(
                *(
                    field[indices]
                    for field in estimators.estimate_rerandomized(variants, z, self.cutoff, clumps)[:2]
                )
            )
        instruments = variants.iloc[indices].assign(
            corrected_beta=exposure.estimate, corrected_se=exposure.se
        )
        return instruments, reason.dropna(), fit_debiased_ivw(exposure, _get_outcome(instruments))


def _get_outcome(variants: pd.DataFrame) -> Wald:
    return Wald(*variants[["outcome_beta", "outcome_se"]].to_numpy(float).T)


def estimate_causal_effect(
    exposure: TableLike,
    outcome: TableLike,
    replication: TableLike | Sequence[TableLike] | None = None,
    rule: Threshold = GENOME_WIDE_THRESHOLD,
    *,
    seed: int = 0,
    stage_correlation: float | str | Sequence[float | str] = "estimate",
    ld: TableLike | Sequence[TableLike] | None = None,
    genotypes: str | os.PathLike[str] | None = None,
    clump_kb: float | None = None,
    clump_r2: float | None = None,
    match: str = "both",
    palindromic: str = "infer",
    aligned: bool = False,
    test: str | None = None,
    exposure_columns: Mapping[str, str] | None = None,
    outcome_columns: Mapping[str, str] | None = None,
    replication_columns: Any = None,
    exposure_suffix: str = "",
    outcome_suffix: str = "",
    replication_suffix: str | Sequence[str] = "",
    exposure_n: float | None = None,
    outcome_n: float | None = None,
    replication_n: float | Sequence[float] | None = None,
    ignore_pvalues: bool = False,
    progress: bool = False,
) -> CausalEffect:
    """Estimate an exposure's causal effect on an outcome, from instruments that its own study selects.

    Parameters
    ----------
    exposure, outcome : path, TableFile or data frame
        Results from samples that do not overlap, in any format of `carve_gwas`.
    replication : path, TableFile or data frame, or a list of them, optional
        Further studies of the exposure. The instruments are then its hits, with their UMVCUEs. Without one,
        they are selected on z-scores with added noise, and corrected for that (rerandomised IVW).
    rule : Threshold
        The default is p <= 5e-8.
    seed : int
        Of the added noise.

    The other parameters are those of `carve_gwas`, with `exposure` in the place of `discovery`.
    """
    if not isinstance(rule, Threshold):
        raise InputError(
            Parameter("rule"), f" must be a Threshold, such as Threshold.from_pvalue(5e-8); got {rule!r}"
        )
    is_default_rule, seed = (
        rule is GENOME_WIDE_THRESHOLD,
        validation.validate_integer("seed", seed, 0, 2**32 - 1),
    )
    cohorts = list_cohort_inputs(replication, replication_columns, replication_suffix, replication_n)
    stage_correlation = validate_stage_correlation(stage_correlation, len(cohorts))
    options, clumping = (
        ReadOptions(match, palindromic, aligned, test, ignore_pvalues, progress),
        resolve_clumping(ld, genotypes, clump_kb, clump_r2),
    )
    inputs = [
        StudyInput("exposure", exposure, exposure_columns, exposure_suffix, exposure_n),
        StudyInput("outcome", outcome, outcome_columns, outcome_suffix, outcome_n),
        *cohorts,
    ]
    candidate_rule = (
        validate_rule(rule)
        if cohorts
        else Threshold(max(rule.z - estimators.CANDIDATE_MARGIN, 0.0), validate_rule(rule).two_sided)
    )
    with open_studies(inputs, options) as reader:
        selection = read_hits(
            reader, candidate_rule, clumping, stage_correlation, is_default_rule and bool(cohorts)
        )
        study = replicate_hits(reader, *selection, stage_correlation)
        variants, scan, _, correlations = study
        matches = reader.match_study(1, variants, variants.iloc[:0], "the outcome").matches
        source = clumping.open_source(reader.database, variants) if clumping else None
    outcome_reason = (
        matches["alignment"]
        .replace(UNREPLICATED, "missing from the outcome")
        .where(matches["fresh_beta"].isna())
    )
    variants = variants.assign(
        outcome_beta=matches["fresh_beta"],
        outcome_se=matches["fresh_se"],
        reason=find_exclusions(variants).fillna(outcome_reason),
    )
    notes, counts = reader.list_notes() + correlations.notes, {"exposure variants tested": scan.test_count}
    messages: list[str] = []
    if (variants["outcome_beta"] == variants["beta"]).mean() > 0.5:
        raise InputError(
            "The outcome has the exposure's own effects; give another study, or name its columns with ",
            Parameter("outcome_suffix"),
        )
    filter_z = estimators.find_filter_z(
        variants["abs_z"].to_numpy(), variants["reason"].isna().to_numpy(), scan.z_bins[0]
    )
    cutoff = rule.z if cohorts else estimators.raise_filtered_cutoff(rule.z, filter_z)
    if cutoff > rule.z:
        notes.append(
            f"the exposure or the outcome lacks the variants below |z| = {filter_z:.3g}, so the threshold "
            "was "
            f"raised to {cutoff:.3g}, which they would not have passed; whole files give more instruments"
        )
    candidates = _Candidates(
        variants, cutoff, None if cohorts else estimators.rerandomize_z_scores(variants, seed)
    )
    window_kb, description = (
        (clumping.window_kb, clumping.describe_settings()) if clumping else (None, "none")
    )
    if clumping and source:
        source_counts, messages = clumping.check_source(
            source, variants["name"].to_numpy(object), variants["abs_z"].to_numpy() >= rule.z
        )
        counts |= source_counts
    instruments, reason, fit = candidates.fit_effect(source, window_kb)
    if source is None and estimators.show_linkage(instruments, fit.residuals):
        source, window_kb, description = (
            Proximity(variants),
            DEFAULT_WINDOW_KB,
            f"by distance alone, within {DEFAULT_WINDOW_KB:g} kb",
        )
        notes.append(
            "neighbouring instruments are correlated, so they were clumped by distance; a reference panel "
            "keeps more of them"
        )
        instruments, reason, fit = candidates.fit_effect(source, window_kb)
    elif source is None:
        notes.append(
            f"the instruments are taken as independent; by distance they form {count_loci(instruments):,} "
            "loci"
            if instruments["position"].notna().any()
            else "the instruments are taken as independent; clump them if they are in LD"
        )
    elif estimators.show_linkage(instruments, fit.residuals):
        messages.append(
            "neighbouring instruments are still correlated, so the interval may be too short; clump over a "
            "wider window, or from a lower r squared"
        )
    messages += check_cohorts(instruments, study)
    notes += describe_heterogeneity(instruments)
    if cohorts and (agreement := assess_agreement(instruments)).pvalue < DISAGREEMENT_LEVEL:
        messages.append(
            f"the exposure and its replication disagree (p = {agreement.format_pvalue()} allowing for "
            "selection), so the corrected effects may be biased; check their units and populations, or use "
            "one of them alone"
        )
    for message in messages:
        warnings.warn(message, CarvingWarning, stacklevel=2)

    plain_reason = candidates.choose_instruments(source, window_kb, get_z_scores(variants), rule.z)[0]
    plain = variants.loc[plain_reason.index[plain_reason.isna()]]
    counts |= {"variants selected": len(instruments) + len(reason)}
    counts |= {f"excluded: {name}": int(count) for name, count in reason.value_counts().items()} | {
        "instruments": len(instruments)
    }
    names = {"beta": "exposure_beta", "se": "exposure_se"}
    columns = ["chromosome", "position", "effect_allele", "other_allele", *names]
    return CausalEffect(
        "carved IVW" if cohorts else "rerandomised IVW",
        instruments.set_index("name")[
            [*columns, "corrected_beta", "corrected_se", "outcome_beta", "outcome_se"]
        ].rename(columns=names),
        variants.loc[reason.index]
        .assign(reason=reason)
        .set_index("name")[["reason", *columns]]
        .rename(columns=names),
        counts,
        {"rule": describe_rule(rule), "clumping": description, **({} if cohorts else {"seed": seed})},
        messages + notes,
        fit,
        fit_plain_ivw(plain["beta"].to_numpy(), _get_outcome(plain)),
        len(plain),
        reader.files[1].has_ratios and not reader.files[1].is_standardized,
    )
