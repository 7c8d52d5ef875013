"""Carved inference from a discovery file and any replication files."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from carvejax.api.effects import validate_interval_type
from carvejax.applications.gwas.agreement import check_cohorts
from carvejax.applications.gwas.assembly import build_result, find_exclusions
from carvejax.applications.gwas.cohorts import ESTIMATE, validate_stage_correlation
from carvejax.applications.gwas.hits import describe_rule, validate_rule
from carvejax.applications.gwas.ld.base import get_z_scores
from carvejax.applications.gwas.ld.clumping import clump_variants
from carvejax.applications.gwas.ld.distance import DEFAULT_WINDOW_KB, count_loci
from carvejax.applications.gwas.ld.options import Clumping, resolve_clumping
from carvejax.applications.gwas.reading import (
    ReadOptions,
    StudyInput,
    StudyReader,
    list_cohort_inputs,
    open_studies,
)
from carvejax.applications.gwas.result import GwasResult
from carvejax.applications.gwas.selection import (
    GENOME_WIDE_THRESHOLD,
    condition_on_leads,
    read_hits,
    replicate_hits,
)
from carvejax.errors import CarvingWarning, InputError, Parameter, format_name_list
from carvejax.io.tables import TableLike
from carvejax.pipeline.effects import choose_interval_type
from carvejax.selectors.rule import Rule


class _LocusReport(NamedTuple):
    counts: dict[str, int]
    warnings: list[str]
    notes: list[str]


def _clump_hits(
    reader: StudyReader, variants: pd.DataFrame, clumping: Clumping
) -> tuple[pd.DataFrame, _LocusReport]:
    source = clumping.open_source(reader.database, variants)
    names, is_hit = variants["name"].to_numpy(object), variants["hit"].to_numpy()
    report = _LocusReport(*clumping.check_source(source, names, is_hit), [])
    if (is_missing := is_hit & ~source.is_present).any():
        report.notes.append(
            f"{is_missing.sum():,} hits are missing from {source.description} "
            f"({format_name_list(names[is_missing], 3)}), so they were not clumped, and are carved on the "
            "threshold alone"
        )
    clumps = clump_variants(source, get_z_scores(variants), is_hit, clumping.window_kb)
    return condition_on_leads(variants, clumps), report


def _describe_loci(hits: pd.DataFrame) -> _LocusReport:
    if hits["position"].isna().all():
        note = "the hits have no positions, so the number of loci that they form is unknown"
        return _LocusReport({}, [], [note] * (len(hits) > 1))
    locus_count = count_loci(hits)
    note = (
        f"the {len(hits):,} hits form {locus_count:,} loci; to report only their leads, select by a "
        "threshold, "
        "and clump them here and not afterwards"
    )
    counts = {f"loci that the hits form, at {DEFAULT_WINDOW_KB:g} kb from their leads": locus_count}
    return _LocusReport(counts, [], [note] * (locus_count < len(hits)))


def carve_gwas(
    discovery: TableLike,
    replication: TableLike | Sequence[TableLike] | None = None,
    rule: Rule = GENOME_WIDE_THRESHOLD,
    *,
    stage_correlation: float | str | Sequence[float | str] = ESTIMATE,
    interval_type: str | None = None,
    ld: TableLike | Sequence[TableLike] | None = None,
    ld_r2: float | None = None,
    genotypes: str | os.PathLike[str] | None = None,
    clump_kb: float | None = None,
    clump_r2: float | None = None,
    match: str = "both",
    palindromic: str = "infer",
    aligned: bool = False,
    test: str | None = None,
    discovery_columns: Mapping[str, str] | None = None,
    replication_columns: Mapping[str, str] | Sequence[Mapping[str, str] | None] | None = None,
    discovery_suffix: str = "",
    replication_suffix: str | Sequence[str] = "",
    discovery_n: float | None = None,
    replication_n: float | Sequence[float] | None = None,
    ignore_pvalues: bool = False,
    progress: bool = False,
) -> GwasResult:
    """Select variants in a discovery study, and estimate their effects from it and any replication.

    Parameters
    ----------
    discovery : path, TableFile or data frame
        Results in any format of docs/genetics.md.
    replication : the same, or a list with one for each cohort, optional
        With a list, the other `replication_` parameters may be lists too.
    rule : Threshold, BH or TopK
        Applied to |beta / se| in the discovery. The default is p <= 5e-8.
    stage_correlation : "estimate", "nested", a number, or one for each cohort
        The correlation with the discovery that shared samples cause. By default it is estimated from the
        genome-wide differences. "nested" means that the replication contains the discovery.
    interval_type : {"conditional", "hybrid"}, optional
        Without a replication, as in `carve_summaries`.
    ld : path or data frame, or a list of them
        Correlations to clump by: square matrices or tables of pairs, such as PLINK writes.
    genotypes : path
        A reference panel to clump by: a .bed file, beside its .bim and .fam.
    clump_kb : float, optional
        A lead claims only variants nearer than this. It is 500 with `genotypes`, and no limit with
        `ld`. With neither, it asks for clumping by distance alone.
    clump_r2, ld_r2 : float, optional
        Either gives the squared correlation from which a lead claims a variant, by default 0.1.
    match : {"both", "name", "position"}
        "both" tries the name and then the position.
    palindromic : {"infer", "frequency", "keep", "drop"}
        For A/T and C/G variants. "infer" keeps them if the other variants show that the files share a strand.
        "frequency" otherwise decides by allele frequency, which is safe only within one population. "keep"
        takes the labels as they are, and "drop" excludes them all.
    aligned : bool
        Ignore alleles, because both files already refer to the same effect allele.
    test : str, optional
        The value of a TEST column to use, by default "ADD".
    discovery_columns, replication_columns : mapping from role to column name
        For other layouts, such as ``{"beta": "b_all", "se": "se_all"}``.
    discovery_suffix, replication_suffix : str
        A suffix that marks a stage's columns, such as ".exposure" in "beta.exposure".
    discovery_n, replication_n : float, optional
        A stage's sample size. If either file has only z-scores, the effects of all are z / sqrt(N).
        The discovery's also scales `replication_power`.
    ignore_pvalues : bool
        Do not check beta / se against the files' p-values and intervals, because they are from another test.
        Nor do p-values then refine rounded standard errors.
    progress : bool
        Show a bar while a long file is read.
    """
    is_default_rule, rule = rule is GENOME_WIDE_THRESHOLD, validate_rule(rule)
    cohorts = list_cohort_inputs(replication, replication_columns, replication_suffix, replication_n)
    stage_correlation = validate_stage_correlation(stage_correlation, len(cohorts))
    validate_interval_type(interval_type, bool(cohorts))
    options = ReadOptions(match, palindromic, aligned, test, ignore_pvalues, progress)
    if ld_r2 is not None and clump_r2 is not None:
        raise InputError(Parameter("ld_r2"), " and ", Parameter("clump_r2"), " are one threshold; give one")
    clumping = resolve_clumping(
        ld, genotypes, clump_kb, *((clump_r2, "clump_r2") if ld_r2 is None else (ld_r2, "ld_r2"))
    )
    first = StudyInput("discovery", discovery, discovery_columns, discovery_suffix, discovery_n)
    details: dict[str, Any] = {"rule": describe_rule(rule)}
    with open_studies([first, *cohorts], options) as reader:
        variants, sample, scan = read_hits(reader, rule, clumping, stage_correlation, is_default_rule)
        if clumping:
            details["clumping"] = clumping.describe_settings()
            variants, (counts, messages, notes) = _clump_hits(reader, variants, clumping)
        else:
            counts, messages, notes = _describe_loci(variants[variants["hit"]])
        study = replicate_hits(reader, variants, sample, scan, stage_correlation)
    notes = reader.list_notes() + study.correlations.notes + notes
    if study.correlations.is_nested or study.correlations.matrix[0, 1:].any():
        values = np.round(study.correlations.matrix[0, 1:], 4).tolist()
        details["stage_correlation"] = (
            stage_correlation[0] if study.correlations.is_nested else " and ".join(map(str, values))
        )
    reason = find_exclusions(study.variants)[study.variants["hit"]]
    if len(reason) and reason.notna().all():
        messages.append(f"none of the {len(reason):,} hits can be carved; most are {reason.mode().iloc[0]}")
    messages += check_cohorts(study.variants.loc[reason.index[reason.isna()]], study)
    is_hybrid = not cohorts and choose_interval_type(rule, interval_type) == "hybrid"
    result = build_result(
        study, details, messages + notes, counts, study.scan.test_count if is_hybrid else None
    )
    for message in filter(None, [*messages, result.warning]):
        warnings.warn(message, CarvingWarning, stacklevel=2)
    return result
