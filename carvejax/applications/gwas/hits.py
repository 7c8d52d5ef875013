"""Selection of variants on the discovery z-scores, with the selection bounds of each."""

from dataclasses import replace
from statistics import NormalDist
from typing import Any, SupportsFloat

import numpy as np
import pandas as pd
from scipy.special import log_ndtr

from carvejax.applications.gwas.formats import SummaryStatisticsFile
from carvejax.applications.gwas.streaming import DiscoveryScan, ScanRequest, scan_discovery
from carvejax.errors import InputError, Parameter
from carvejax.results.formatting import format_pvalue
from carvejax.selectors.bh import BH
from carvejax.selectors.rule import Rule
from carvejax.selectors.threshold import Threshold
from carvejax.selectors.top_k import TopK

# This many variants with the largest |z|, selected or not, are matched to detect strand flips. If a fraction
# f is flipped, a flip is missed with probability (1 - f) ** 1000 when all match: 4e-5 at f = 1%.
STRAND_REFERENCE_COUNT = 1000
MAX_HITS = 2_000_000
# The test for a filtered file measures the density of this many of its weakest rows.
_EDGE_ROW_COUNT, _MAX_GAP_PVALUE = 10, 1e-4
# Filters beyond this |z| (p < 1e-15) are rare, so there, and in a small file, a cut needs stronger evidence.
_MAX_USUAL_FILTER_Z, _MIN_CUT_LIKELIHOOD_RATIO = 8.0, 1e4


def validate_rule(rule: Rule) -> Rule:
    """Return `rule` if it is two-sided. A `TopK` is made two-sided."""
    if isinstance(rule, TopK):
        return replace(rule, two_sided=True)
    if not isinstance(rule, Threshold | BH) or not rule.two_sided:
        raise InputError(
            Parameter("rule"),
            f" must be a two-sided Threshold, BH or TopK, as signs depend on the allele; got {rule!r}",
        )
    return rule


def compute_neg_log10_pvalue(abs_z: Any) -> Any:
    """Return minus the base-10 log of the two-sided p-value, which does not underflow."""
    return -(np.log(2) + log_ndtr(-abs_z)) / np.log(10)


def describe_rule(rule: Rule) -> str:
    """Return a threshold as its p-value, which is how geneticists state it."""
    if not isinstance(rule, Threshold):
        return str(rule)
    return f"p <= {format_pvalue(compute_neg_log10_pvalue(rule.z))} (|z| >= {rule.z:.6g})"


def select_hits(
    file: SummaryStatisticsFile,
    first_variants: pd.DataFrame,
    rule: Rule,
    request: ScanRequest,
    progress: bool,
) -> tuple[pd.DataFrame, pd.DataFrame, DiscoveryScan]:
    """Return the variants with the largest |z|, the random sample that `request` asks for, and the scan.

    The variants have the mask `hit`, and the z bounds `above` and `below`.
    """
    min_abs_z, min_variant_count = np.inf, STRAND_REFERENCE_COUNT
    if isinstance(rule, TopK):
        min_variant_count = max(min_variant_count, rule.k + 1)
    else:
        min_abs_z = -NormalDist().inv_cdf(rule.q / 2) if isinstance(rule, BH) else rule.cutoff(np.zeros(0))
    if not isinstance(rule, BH):
        expected_null_hits = 2 * NormalDist().cdf(-min_abs_z) * file.scan.min_row_count
        _validate_hit_count(max(expected_null_hits, min(min_variant_count, file.scan.min_row_count)))
    discovery = scan_discovery(file, first_variants, float(min_abs_z), min_variant_count, request, progress)
    if isinstance(rule, BH):
        rule = replace(rule, tests=max(rule.tests or 0, discovery.test_count))
    hit_count, cutoff = (
        np.count_nonzero(rule.select(discovery.abs_z)),
        float(rule.cutoff(discovery.abs_z)),
    )
    _validate_hit_count(hit_count)
    sample = discovery.fetch_sample()
    variants = discovery.fetch_top_variants(
        max(int(hit_count) + request.neighbour_count, STRAND_REFERENCE_COUNT)
    )
    return variants.assign(hit=variants.index < hit_count, above=cutoff, below=-cutoff), sample, discovery


def reject_prefiltered_file(
    discovery: DiscoveryScan, variants: pd.DataFrame, rule: Rule, is_default_rule: bool
) -> None:
    """Raise `InputError` if `rule` selects every row, and the rows stop abruptly far above its cutoff.

    The file was then filtered by a stricter rule, which is the selection to condition on.
    """
    is_stated = not is_default_rule if isinstance(rule, Threshold) else getattr(rule, "tests", None)
    if is_stated or not _EDGE_ROW_COUNT < variants["hit"].sum() == discovery.test_count:
        return
    abs_z, cutoff = np.sort(discovery.abs_z), variants["above"].min()
    # A cut leaves the rows as dense at the edge as further in, while a natural tail thins out.
    edge_count = _EDGE_ROW_COUNT
    edge_width, half_width = abs_z[edge_count] - abs_z[0], np.median(abs_z) - abs_z[0]
    is_abrupt = edge_width / edge_count <= 2 * half_width / (len(abs_z) / 2)
    # At that density, the probability of no row between the cutoff and the weakest one.
    gap_pvalue = (edge_width / (abs_z[edge_count] - cutoff or 1)) ** edge_count
    is_usual_cut = is_abrupt and len(abs_z) >= 2 * edge_count and abs_z[0] < _MAX_USUAL_FILTER_Z
    if gap_pvalue < _MAX_GAP_PVALUE and (is_usual_cut or _has_truncated_shape(abs_z)):
        pvalue = format_pvalue(compute_neg_log10_pvalue(abs_z[0]))
        raise InputError(
            f"{discovery.file.scan.source}: all {len(abs_z):,} rows are selected and the weakest has |z| = "
            f"{abs_z[0]:.3g} (p = {pvalue}), so the file was already filtered; give the threshold that "
            "filtered it with ",
            Parameter("rule"),
        )


def _has_truncated_shape(abs_z: np.ndarray) -> bool:
    """Return whether an exponential tail above the minimum fits `abs_z` far better than a normal sample.

    The normal's variance is at least 1, which is the sampling variance of a z-score that was not selected.
    """
    mean_excess, variance = np.mean(abs_z - abs_z.min()), max(abs_z.var(), 1.0)
    if mean_excess == 0:
        return False
    normal_log_likelihood = -(np.log(2 * np.pi * variance) + abs_z.var() / variance) / 2
    log_ratio = len(abs_z) * (-np.log(mean_excess) - 1 - normal_log_likelihood)
    return bool(log_ratio > np.log(_MIN_CUT_LIKELIHOOD_RATIO))


def _validate_hit_count(hit_count: SupportsFloat) -> None:
    if float(hit_count) > MAX_HITS:
        raise InputError(
            f"the rule selects about {float(hit_count):,.0f} variants, over the limit of "
            f"{MAX_HITS:,} variants; use a stricter threshold",
            parameter="rule",
        )
