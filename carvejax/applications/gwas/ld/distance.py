"""Clumping by distance alone, which links all the variants in a window."""

import numpy as np
import pandas as pd

from carvejax.applications.gwas.ld.base import LdSource, get_z_scores
from carvejax.applications.gwas.ld.clumping import Clumps, clump_variants, compute_coordinates

DEFAULT_WINDOW_KB = 500.0
# A lead's rival is usually in strong LD with it. bench/gwas_coverage.py measures the coverage with this
# value.
ASSUMED_CORRELATION = 0.8


class Proximity(LdSource):
    def __init__(self, variants: pd.DataFrame) -> None:
        self.description, self.sites = "the positions", variants[["chromosome_code", "position"]]
        self.is_present, self._signs = (
            variants["position"].notna().to_numpy(),
            np.sign(get_z_scores(variants)),
        )
        self.is_moved = np.zeros(len(variants), bool)

    def find_linked(self, index: int, window: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        assert window is not None
        members = window[self.is_present[window]]
        return members, ASSUMED_CORRELATION * self._signs[index] * self._signs[members]


def add_isolated_leads(clumps: Clumps, variants: pd.DataFrame, z: np.ndarray, mask: np.ndarray) -> Clumps:
    """Clump by distance the variants in `mask` that are far from every lead of `clumps`."""
    coordinates, radius = compute_coordinates(variants), 1000 * DEFAULT_WINDOW_KB
    leads = np.sort(coordinates[clumps.is_lead])
    is_isolated = leads.searchsorted(coordinates - radius) == leads.searchsorted(coordinates + radius)
    source = Proximity(variants)
    source.is_present = source.is_present & mask & is_isolated
    added = clump_variants(source, z, mask, DEFAULT_WINDOW_KB)
    links = map(np.concatenate, zip(clumps[1:], added[1:], strict=True))
    return Clumps(np.maximum(clumps.owners, added.owners), *links)


def count_loci(hits: pd.DataFrame) -> int:
    """Return the number of clumps by distance, in which a hit without a position is one of its own."""
    source = Proximity(hits)
    clumps = clump_variants(source, get_z_scores(hits), np.ones(len(hits), bool), DEFAULT_WINDOW_KB)
    return int(clumps.is_lead.sum() + (~source.is_present).sum())
