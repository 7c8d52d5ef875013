"""A test of heterogeneity between the two stages, conditional on selection."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, log_ndtr, logsumexp, ndtri_exp, xlogy

from carvejax.events.two_stage import TwoStageEstimates
from carvejax.laws.two_stage import pool
from carvejax.numerics import student
from carvejax.results.formatting import format_pvalue
from carvejax.selectors.bh import BH

# The conventional 5%. It sets only the `stages_disagree` flags, and changes no estimate or interval.
_FALSE_DISCOVERY_RATE = 0.05
DISAGREEMENT_LEVEL = 0.01
"""Stages that agree are reported to disagree in at most this fraction of studies."""


def compute_log_agreement_pvalues(
    stages: TwoStageEstimates, above: np.ndarray, below: np.ndarray
) -> np.ndarray:
    """Return the log probability, given selection, of a pilot estimate this far from the pooled one or more.

    If the effects are equal the pooled estimate is sufficient, and given it the pilot estimate is normal
    around it, truncated to the selection region. So the test is exact for any common effect.
    """
    center, se, se_ratio = pool(*stages)
    conditional_sd = se / se_ratio
    distance = np.abs(stages.pilot_estimate - center) / conditional_sd
    upper, lower = (above - center) / conditional_sd, (below - center) / conditional_sd
    log_tail = np.logaddexp(
        _compute_log_selected_tail(distance, upper, lower),
        _compute_log_selected_tail(distance, -lower, -upper),
    )
    return np.minimum(log_tail - np.logaddexp(log_ndtr(-upper), log_ndtr(lower)), 0.0)


def _compute_log_selected_tail(distance: np.ndarray, upper: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """Return log P(N > distance and (N > upper or N < lower)) for a standard normal N."""
    log_tail = log_ndtr(-distance)
    with np.errstate(divide="ignore"):
        log_below_lower = log_tail + np.log(-np.expm1(np.minimum(log_ndtr(-lower) - log_tail, 0.0)))
    return np.logaddexp(log_ndtr(-np.maximum(upper, distance)), log_below_lower)


def calibrate_log_pvalues(log_pvalues: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Convert two-sided log p-values that take the variance as known to Student's t with `df`."""
    return np.log(2) + student.compute_log_tail(np.abs(ndtri_exp(log_pvalues - np.log(2))), df)


def combine_log_pvalues(log_pvalues: np.ndarray, independent_mask: np.ndarray) -> float:
    """Return the log of the Bonferroni combination of two global tests.

    Fisher's test, on the effects in `independent_mask`, detects many small differences. Simes's test
    detects a few large ones.
    """
    # The upper tail of a gamma variable with a whole shape is a Poisson sum, which is taken in logs.
    total, counts = -log_pvalues[independent_mask].sum(), np.arange(np.count_nonzero(independent_mask))
    log_fisher = logsumexp(xlogy(counts, total) - gammaln(counts + 1)) - total
    log_simes = np.min(np.sort(log_pvalues) + np.log(len(log_pvalues) / np.arange(1, len(log_pvalues) + 1)))
    return float(min(np.log(2) + min(log_fisher, log_simes), 0.0))


def flag_disagreements(log_pvalues: np.ndarray) -> np.ndarray:
    """Return the mask of effects that Benjamini-Hochberg rejects at `_FALSE_DISCOVERY_RATE`."""
    z = -ndtri_exp(log_pvalues - np.log(2))
    return BH(_FALSE_DISCOVERY_RATE).select(z) if len(z) else z > 0


class StageAgreement(NamedTuple):
    """The test for each selected effect, and for all of them together."""

    log_pvalues: np.ndarray
    log_pvalue: float

    @property
    def pvalue(self) -> float:
        return float(np.exp(self.log_pvalue))

    def format_pvalue(self) -> str:
        return format_pvalue(-self.log_pvalue / np.log(10))

    def tabulate_effects(self) -> dict[str, np.ndarray]:
        return {
            "agreement_pvalue": np.exp(self.log_pvalues),
            "agreement_neg_log10_pvalue": np.abs(self.log_pvalues) / np.log(10),
            "stages_disagree": flag_disagreements(self.log_pvalues),
        }
