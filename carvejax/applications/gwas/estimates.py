"""The shrinkage estimate of each hit, and its power to replicate."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from carvejax.applications.gwas.streaming import Z_BIN_WIDTH, DiscoveryScan
from carvejax.results.inference import Wald
lazy from carvejax.results.shrinkage import estimate_posterior_moments


class Posterior(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray


def estimate_posterior(scan: DiscoveryScan, pilot: Wald, pooled: Wald) -> Posterior:
    """Return the hits' posteriors, under a symmetric prior on the effects in discovery standard errors.

    The prior is fitted to the histogram of every variant's |z|, with the hits' pooled estimates.
    """
    bins, counts = scan.z_bins, scan.z_counts.copy()
    own_bins = np.abs(pilot.estimate / pilot.se) - Z_BIN_WIDTH / 2
    np.subtract.at(counts, np.searchsorted(bins, own_bins).clip(max=len(bins) - 1), 1)
    z = np.concatenate([pooled.estimate / pilot.se, bins[counts > 0]])
    se = np.concatenate([pooled.se / pilot.se, np.ones(np.count_nonzero(counts > 0))])
    weights = np.concatenate([np.ones(len(pilot.se)), counts[counts > 0]])
    mean, variance = estimate_posterior_moments(
        np.append(z, -z), np.tile(se, 2), np.arange(len(pilot.se)), np.tile(weights, 2)
    )
    return Posterior(mean * pilot.se, variance * pilot.se**2)


def compute_replication_power(
    posterior: Posterior, signs: np.ndarray, se: np.ndarray, alpha: float
) -> np.ndarray:
    """Return the chance of a two-sided p-value below `alpha` with the sign `signs`, at the error `se`."""
    return ndtr((signs * posterior.mean + ndtri(alpha / 2) * se) / np.sqrt(se**2 + posterior.variance))
