"""The correlation between two studies' estimates that shared samples cause."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtr, chdtrc, ndtri_exp
lazy from scipy.optimize import brentq

# Squared standardized differences are capped here, at 2.5 standard deviations, so that variants whose effects
# differ between the studies have little influence. The cap costs 6% of the efficiency.
_MAX_SQUARE = 6.25
_CAPPED_MEAN = chdtr(3, _MAX_SQUARE) + _MAX_SQUARE * chdtrc(1, _MAX_SQUARE)
_CAPPED_VARIANCE = 3 * chdtr(5, _MAX_SQUARE) + _MAX_SQUARE**2 * chdtrc(1, _MAX_SQUARE) - _CAPPED_MEAN**2
_MIN_VARIANT_COUNT, _MIN_UNSELECTED_COUNT = 100, 3
# A file that was filtered by p-value has no |z| below 1. A whole one has 68% there, or 5% if it is all
# signal.
_MIN_WEAK_FRACTION = 0.05
# Variants in LD are dependent, so the standard error is from this many blocks along the genome.
_BLOCK_COUNT = 50
# A smaller estimate, in its standard errors, is taken as 0.
_MIN_SIGNIFICANT_Z = 3.0
MAX_CORRELATION = 0.999
_TOO_CLOSE_LEVEL, _MIN_TESTED_COUNT = 1e-3, 10


class Overlap(NamedTuple):
    estimate: float
    se: float
    null_se: float
    """The standard error if the correlation is 0."""
    variant_count: int

    @property
    def correlation(self) -> float:
        """The value to correct for. Shared samples cannot make it negative."""
        return self.estimate if self.estimate > _MIN_SIGNIFICANT_Z * self.null_se else 0.0

    def describe_estimate(self) -> str:
        use = "is corrected for" if self.correlation else "is taken as 0"
        precision = f"standard error {self.se:.3f}, from {self.variant_count:,} variants"
        return f"{self.estimate:.3f} ({precision}), and {use}"


def is_unfiltered(abs_z: np.ndarray, counts: np.ndarray | None = None) -> bool:
    """Return whether z-scores are of variants that were not chosen for their significance."""
    return bool(len(abs_z)) and bool(np.average(abs_z < 1, weights=counts) >= _MIN_WEAK_FRACTION)


def estimate_overlap(
    estimates: np.ndarray, standard_errors: np.ndarray, may_select: bool = True
) -> Overlap | None:
    """Estimate the correlation from two rows of variants, or return None if they are few or were selected.

    The variance of a difference is s1^2 + s2^2 - 2 rho s1 s2, whatever the true effects are. The variants
    must be in the order of the genome. `may_select` is false if neither study can have selected them.
    """
    is_shared = ~np.isnan(estimates).any(0)
    estimates, se = estimates[:, is_shared], standard_errors[:, is_shared]
    if is_shared.sum() < (_MIN_VARIANT_COUNT if may_select else _MIN_UNSELECTED_COUNT):
        return None
    if may_select and not all(map(is_unfiltered, np.abs(estimates / se))):
        return None
    squares, total = np.subtract(*estimates / np.sqrt(se.prod(0))) ** 2, se[0] / se[1] + se[1] / se[0]

    def compute_scores(correlation: float) -> np.ndarray:
        return np.minimum(squares / (total - 2 * correlation), _MAX_SQUARE) - _CAPPED_MEAN

    def compute_residual(correlation: float) -> float:
        return compute_scores(correlation).mean()

    limits = -MAX_CORRELATION, MAX_CORRELATION
    if compute_residual(limits[0]) * compute_residual(limits[1]) >= 0:
        estimate = MAX_CORRELATION if compute_residual(0.0) < 0 else -MAX_CORRELATION
    else:
        estimate = brentq(compute_residual, *limits)
    slopes = 2 * chdtr(3, _MAX_SQUARE) * np.mean(1 / (total - 2 * np.array([[estimate], [0.0]])), 1)
    blocks = np.array_split(compute_scores(estimate), min(_BLOCK_COUNT, len(total)))
    variance = max(
        np.var([block.mean() for block in blocks], ddof=1) / len(blocks), _CAPPED_VARIANCE / len(total)
    )
    se, null_se = np.sqrt(variance) / slopes
    return Overlap(estimate, float(se), float(null_se), len(total))


def compute_closeness_pvalue(log_pvalues: np.ndarray) -> float | None:
    """Return the p-value that independent stages agree as well as these, if it rejects their independence."""
    if len(log_pvalues) < _MIN_TESTED_COUNT:
        return None
    pvalue = float(chdtr(len(log_pvalues), np.sum(ndtri_exp(log_pvalues - np.log(2)) ** 2)))
    return pvalue if pvalue < _TOO_CLOSE_LEVEL else None
