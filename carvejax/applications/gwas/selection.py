"""The hits of a first study with their selection bounds, their leads, and any replication of each."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from carvejax.applications.gwas.cohorts import (
    ESTIMATE,
    StudyCorrelations,
    combine_cohorts,
    resolve_correlations,
)
from carvejax.applications.gwas.hits import STRAND_REFERENCE_COUNT, reject_prefiltered_file
from carvejax.applications.gwas.ld.base import get_z_scores
from carvejax.applications.gwas.ld.clumping import Clumps
from carvejax.applications.gwas.ld.options import Clumping
from carvejax.applications.gwas.reading import Cohort, StudyReader
from carvejax.applications.gwas.streaming import DiscoveryScan, ScanRequest
from carvejax.errors import InputError, Parameter
from carvejax.selectors.rule import Rule
from carvejax.selectors.threshold import Threshold

GENOME_WIDE_THRESHOLD = Threshold.from_pvalue(5e-8)
# The correlation of two equally large studies then has a standard error of 0.015 or less.
_SAMPLE_SIZE = 10_000
# So many variants just below the threshold are read for LD. They bound a lead only if its sign were reversed.
_NEIGHBOUR_COUNT = 3_000


class Hits(NamedTuple):
    """`variants` are the strongest of the first study, with any columns of `combine_cohorts`."""

    variants: pd.DataFrame
    scan: DiscoveryScan
    cohorts: list[Cohort]
    correlations: StudyCorrelations


def read_hits(
    reader: StudyReader,
    rule: Rule,
    clumping: Clumping | None,
    stage_correlation: list[Any],
    is_default_rule: bool,
) -> tuple[pd.DataFrame, pd.DataFrame, DiscoveryScan]:
    """Return the first study's strongest variants, any random sample that overlap needs, and the scan."""
    if clumping and not isinstance(rule, Threshold):
        raise InputError(
            Parameter(clumping.parameter),
            f" needs a threshold rule, on the p-value or on z; got {type(rule).__name__}",
        )
    request = ScanRequest(
        clumping.keys if clumping else (),
        _NEIGHBOUR_COUNT if clumping and (clumping.pair_tables or clumping.panel_path) else 0,
        _SAMPLE_SIZE if len(stage_correlation) > 1 or ESTIMATE in stage_correlation else 0,
    )
    variants, sample, scan = reader.select_variants(rule, request)
    reject_prefiltered_file(scan, variants, rule, is_default_rule)
    return variants, sample, scan


def replicate_hits(
    reader: StudyReader,
    variants: pd.DataFrame,
    sample: pd.DataFrame,
    scan: DiscoveryScan,
    stage_correlation: list[Any],
) -> Hits:
    """Add any cohorts' estimates. The members of clumps, which can be most of the hits, need none."""
    is_needed = (variants.index < STRAND_REFERENCE_COUNT) | (variants.get("locus_size", 1) != 0)
    needed = variants if is_needed.all() else variants[is_needed]
    cohorts = reader.match_cohorts(needed, sample)
    correlations = resolve_correlations(stage_correlation, sample, needed, cohorts)
    if cohorts:
        variants = variants.join(combine_cohorts(needed, cohorts, correlations))
    return Hits(variants, scan, cohorts, correlations)


def condition_on_leads(variants: pd.DataFrame, clumps: Clumps) -> pd.DataFrame:
    """Tighten the leads' bounds, and add `locus_size`: the hits in a lead's clump, 0 for a member, or NaN."""
    above, below = clumps.compute_bounds(get_z_scores(variants), variants["above"].min())
    is_claimed = clumps.owners >= 0
    sizes = np.bincount(clumps.owners[is_claimed & variants["hit"].to_numpy()], minlength=len(variants))
    lead_names = variants["name"].to_numpy(object)[clumps.owners]
    return variants.assign(
        above=above,
        below=below,
        locus_size=np.where(is_claimed, sizes, np.nan),
        lead=np.where(is_claimed, lead_names, None),
    )
