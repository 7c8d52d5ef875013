"""LD that files give as pairs of variants, and the alignment of its signs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from carvejax.applications.gwas.alleles import MIN_FREQUENCY_DEVIATION
from carvejax.applications.gwas.ld.base import LdSource, orient_correlations

# A pair shows the sign of its correlation if both z-scores and the correlation are at least this large. If
# one variant accounts for the signal, the other's z-score has the opposite sign with a probability below
# 3e-7.
_SIGN_CHECK_MIN_ABS_R, _SIGN_CHECK_MIN_ABS_Z = 0.8, 3.0
# A convention for the signs is believed if at most this fraction of the pairs that show a sign contradict it.
_MAX_CONTRADICTED_FRACTION = 0.02


class LdPairs(NamedTuple):
    """The linked pairs of one file, as indices of variants."""

    first: np.ndarray
    second: np.ndarray
    r: np.ndarray
    present: np.ndarray
    """Every variant that the file has."""
    moved: np.ndarray = np.zeros(0, int)
    notes: tuple[str, ...] = ()


def find_minor_allele_signs(variants: pd.DataFrame) -> np.ndarray:
    """Return 1 where the effect allele is clearly the minor one, -1 where it is the major one, and else 0."""
    deviation = np.nan_to_num(0.5 - variants["frequency"].to_numpy(float))
    return np.sign(deviation) * (np.abs(deviation) >= MIN_FREQUENCY_DEVIATION)


def find_allele_signs(alleles: np.ndarray, variants: pd.DataFrame, indices: np.ndarray) -> np.ndarray:
    """Return 1 where `alleles` are the effect alleles of `indices`, -1 where the other ones, and else 0."""
    effect, other = (variants[f"{role}_allele"].to_numpy(object)[indices] for role in ("effect", "other"))
    return (alleles != "") * ((alleles == effect).astype(int) - (alleles == other))


def flag_contradicted_pairs(
    first_z: np.ndarray, second_z: np.ndarray, r: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return which pairs' z-scores show the sign of their correlation, and which show the opposite of `r`."""
    is_strong = np.minimum(np.abs(first_z), np.abs(second_z)) >= _SIGN_CHECK_MIN_ABS_Z
    shows_sign = is_strong & (np.abs(r) >= _SIGN_CHECK_MIN_ABS_R)
    return shows_sign, shows_sign & (first_z * second_z * r < 0)


def orient_pairs(pairs: LdPairs, signs: np.ndarray, z: np.ndarray, is_stated: bool) -> LdPairs:
    """Turn PLINK's correlations to the effect alleles by `signs`, unless the z-scores reject those.

    PLINK's options change the counted allele without a trace in the file. So unless the file states the
    alleles, as `is_stated` says, the z-scores must confirm the convention.
    """
    first_z, second_z = z[pairs.first], z[pairs.second]
    shows_sign, is_contradicted = flag_contradicted_pairs(first_z, second_z, pairs.r * signs)
    is_believed = (
        is_stated or shows_sign.any()
    ) and is_contradicted.sum() <= _MAX_CONTRADICTED_FRACTION * shows_sign.sum()
    return pairs._replace(r=orient_correlations(pairs.r, signs * is_believed, first_z * second_z))


class PairList(LdSource):
    def __init__(self, files: Sequence[LdPairs], variants: pd.DataFrame) -> None:
        self.description, self.sites = "the LD files", variants[["chromosome_code", "position"]]
        first, second, r, present, moved = (
            np.concatenate(field) for field in zip(*(file[:5] for file in files), strict=True)
        )
        self.is_present, self.is_moved = (
            np.bincount(indices, minlength=len(variants)) > 0 for indices in (present, moved)
        )
        self.notes = tuple(dict.fromkeys(note for file in files for note in file.notes))
        leads = np.concatenate([first, second])
        order = np.argsort(leads, stable=True)
        self._starts = np.searchsorted(leads[order], np.arange(len(variants) + 1))
        self._members, self._r = np.concatenate([second, first])[order], np.tile(r, 2)[order]

    def find_linked(self, index: int, window: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        rows = slice(self._starts[index], self._starts[index + 1])
        members, r = self._members[rows], self._r[rows]
        is_near = slice(None) if window is None else np.isin(members, window)
        return members[is_near], r[is_near]
