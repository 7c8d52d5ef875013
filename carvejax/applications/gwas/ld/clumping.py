"""Greedy clumping as PLINK does it, and the z-scores at which each lead would still be one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from carvejax.applications.gwas.ld.base import LdSource

# Keeps a crossing finite, and on the side of its residual, where the correlation rounds to 1.
_MIN_SLOPE = 1e-9
# Two z-scores that agree to this relative precision are those of duplicate variants, and never cross.
_TIE_TOLERANCE = 1e-9
# Chromosomes lie this far apart on one axis, which is beyond any position or window.
_CHROMOSOME_SPACING = 1e12


class Clumps(NamedTuple):
    """The leads, and every link between a lead and another variant."""

    owners: np.ndarray
    """The lead of each variant's clump, or -1."""
    leads: np.ndarray
    members: np.ndarray
    r: np.ndarray

    @property
    def is_lead(self) -> np.ndarray:
        return self.owners == np.arange(len(self.owners))

    def drop_members(self, mask: np.ndarray) -> Clumps:
        """Return the clumps without the links to the variants in `mask`."""
        return Clumps(self.owners, *(field[~mask[self.members]] for field in self[1:]))

    def _find_other_leads(self, strengths: np.ndarray) -> np.ndarray:
        """Return for each link the strength of the strongest other lead that its member is linked to."""
        lead_strengths, (first, second) = strengths[self.leads], np.zeros((2, len(strengths)))
        np.maximum.at(first, self.members, lead_strengths)
        is_first = self.leads == self.owners[self.members]
        np.maximum.at(second, self.members[~is_first], lead_strengths[~is_first])
        return np.where(is_first, second[self.members], first[self.members])

    def compute_bounds(self, z: np.ndarray, cutoff: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the z-scores that each lead had to be over or under, with the members' residuals fixed.

        A member displaces its lead once it overtakes it, unless a lead that is stronger still has claimed it.
        """
        lead_z, member_z = z[self.leads], z[self.members]
        residuals, claims = member_z - self.r * lead_z, self._find_other_leads(np.abs(z))
        crossings = np.array(
            [side * residuals / np.maximum(1 - side * self.r, _MIN_SLOPE) for side in (1, -1)]
        )
        is_duplicate = np.abs(np.abs(member_z) - np.abs(lead_z)) <= _TIE_TOLERANCE * np.abs(lead_z)
        bounds = np.full((2, len(z)), cutoff)
        for bound, side in zip(bounds, (1, -1), strict=True):
            distances = (side * crossings).max(0)
            is_ahead = (side * lead_z > 0) & (distances > np.abs(lead_z))
            np.maximum.at(
                bound, self.leads, np.where(is_duplicate | is_ahead | (distances < claims), 0.0, distances)
            )
        return bounds[0], -bounds[1]

    def find_rivals(self, z: np.ndarray, cutoff: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the |z| that each lead had to exceed, and its slope in the lead's own |z|."""
        strengths, bounds, slopes = np.abs(z), np.full(len(z), cutoff), np.zeros(len(z))
        rivals = np.where(
            strengths[self.members] > self._find_other_leads(strengths), strengths[self.members], 0
        )
        np.maximum.at(bounds, self.leads, rivals)
        is_active = rivals == bounds[self.leads]
        slopes[self.leads[is_active]] = (self.r * np.sign(z[self.leads] * z[self.members]))[is_active]
        return bounds, slopes


def compute_coordinates(sites: pd.DataFrame) -> np.ndarray:
    """Return each variant's coordinate on one axis through all the chromosomes, or NaN if it has none."""
    chromosomes = pd.factorize(sites["chromosome_code"].str.zfill(2), sort=True)[0]
    return chromosomes * _CHROMOSOME_SPACING + sites["position"].to_numpy(float, na_value=np.nan)


def _build_window_finder(
    coordinates: np.ndarray, window_kb: float | None
) -> Callable[[int], np.ndarray | None]:
    """Return a function that gives the variants less than `window_kb` from one, or None for no limit."""
    order = np.argsort(coordinates, stable=True)
    ordered, unplaced = coordinates[order], np.flatnonzero(np.isnan(coordinates))

    def find_window(index: int) -> np.ndarray | None:
        if window_kb is None or np.isnan(coordinates[index]):
            return None
        radius = min(1000 * window_kb, _CHROMOSOME_SPACING / 2)
        start = ordered.searchsorted(coordinates[index] - radius, "right")
        return np.concatenate([order[start : ordered.searchsorted(coordinates[index] + radius)], unplaced])

    return find_window


def clump_variants(source: LdSource, z: np.ndarray, is_hit: np.ndarray, window_kb: float | None) -> Clumps:
    """Make the strongest unclaimed hit a lead, let it claim the variants that are linked to it, and repeat.

    Of equally strong hits, the first along the genome leads.
    """
    coordinates = compute_coordinates(source.sites)
    find_window, owners = _build_window_finder(coordinates, window_kb), np.full(len(z), -1)
    order = np.lexsort((coordinates, -np.abs(z)))
    links = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    for index in order[(is_hit & source.is_present)[order]].tolist():
        if owners[index] >= 0:
            continue
        members, r = source.find_linked(index, find_window(index))
        members, r = members[members != index], r[members != index]
        owners[members[owners[members] < 0]], owners[index] = index, index
        links.append((np.full(len(members), index), members, r))
    return Clumps(owners, *map(np.concatenate, zip(*links, strict=True)))
