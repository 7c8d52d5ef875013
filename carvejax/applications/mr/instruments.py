"""The choice of instruments, and estimates of their exposure effects that are unbiased given that choice."""

import numpy as np
import pandas as pd

from carvejax.applications.gwas.cohorts import separate_stages
from carvejax.applications.gwas.ld.base import get_z_scores
from carvejax.applications.gwas.ld.clumping import Clumps, compute_coordinates
from carvejax.applications.gwas.ld.distance import DEFAULT_WINDOW_KB
from carvejax.laws.two_stage import estimate_unbiased, pool
from carvejax.results.inference import Wald

NOISE_SD = 0.5
"""Of the noise that is added to the z-scores before selection, as Ma, Wang and Wu recommend."""
CANDIDATE_MARGIN = 4 * NOISE_SD
"""A variant further below the threshold is selected with a probability under 4e-5."""
_FILTER_MARGIN, _FILTER_LEVEL = 3 * NOISE_SD, 1e-4
_MIN_LINKAGE_Z = 2.33


def find_filter_z(abs_z: np.ndarray, is_usable: np.ndarray, min_abs_z: float) -> float:
    """Return the |z| below which variants are missing: from the exposure, or as when hits were looked up."""
    floor = abs_z[is_usable].min(initial=np.inf)
    if floor == np.inf:
        return min_abs_z
    missing_fraction = 1 - is_usable.sum() / (np.sum(abs_z >= floor) + 1)
    return floor if missing_fraction ** np.sum(abs_z < floor) < _FILTER_LEVEL else min_abs_z


def raise_filtered_cutoff(cutoff: float, filter_z: float) -> float:
    """Return a cutoff that the variants missing from a filtered file would almost never have passed."""
    return max(cutoff, min(filter_z, cutoff) + _FILTER_MARGIN)


def rerandomize_z_scores(variants: pd.DataFrame, seed: int) -> np.ndarray:
    """Add noise that depends on neither the order of the rows nor the choice of the effect allele."""
    z, noise = get_z_scores(variants), np.empty(len(variants))
    order = np.lexsort([variants[column].to_numpy(str) for column in ("site", "key")])
    noise[order] = np.random.default_rng(seed).normal(0, NOISE_SD, len(z))
    return z + np.where(z < 0, -noise, noise)


def estimate_rerandomized(
    variants: pd.DataFrame, noisy_z: np.ndarray, cutoff: float, clumps: Clumps | None
) -> Wald:
    """Return the Rao-Blackwellised effects, given that each noisy |z| exceeded `cutoff` and its rivals'.

    A rival in LD rises with the variant, so the probability of selection changes more slowly.
    """
    bounds, slopes = (cutoff, 0.0) if clumps is None else clumps.find_rivals(noisy_z, cutoff)
    z, signs = get_z_scores(variants), np.where(noisy_z < 0, -1.0, 1.0)
    tails = (bounds - signs * z) / NOISE_SD, (-cutoff - signs * z) / NOISE_SD
    estimate, se = estimate_unbiased(signs * z, 1.0, (1 - slopes) / NOISE_SD + 0 * z, *tails)
    return Wald(signs * estimate * variants["se"].to_numpy(), se * variants["se"].to_numpy())


def estimate_carved(variants: pd.DataFrame) -> Wald:
    """Return the UMVCUEs from the first study and its replication."""
    center, se, se_ratio = pool(*separate_stages(variants))
    tails = (
        (variants[bound].to_numpy() * variants["se"].to_numpy() - center) / se * se_ratio
        for bound in ("above", "below")
    )
    return Wald(*estimate_unbiased(center, se, se_ratio, *tails))


def show_linkage(instruments: pd.DataFrame, residuals: np.ndarray) -> bool:
    """Return whether neighbouring instruments have correlated `residuals`, as variants in LD do."""
    coordinates = compute_coordinates(instruments)
    order = np.argsort(coordinates, stable=True)
    oriented = (residuals * np.sign(instruments["beta"].to_numpy()))[order]
    is_near = np.diff(coordinates[order]) < 1000 * DEFAULT_WINDOW_KB
    products = (oriented[1:] * oriented[:-1])[is_near]
    return bool(products.sum() > _MIN_LINKAGE_Z * np.sqrt(np.sum(products**2)))
