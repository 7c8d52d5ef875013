"""The interface between clumping and a source of linkage disequilibrium (LD).

An index is a row of the discovery's variants, and a correlation refers to their effect alleles.
"""

from abc import ABC, abstractmethod

import numpy as np
import pandas as pd


class LdSource(ABC):
    """Which variants are linked, by a squared correlation of at least the clumping threshold."""

    description: str
    """What the source is called in the report."""
    is_present: np.ndarray
    """Whether the source has each variant."""
    is_moved: np.ndarray
    """Whether it has the variant's name at another position, as on another genome build."""
    sites: pd.DataFrame
    """Each variant's `chromosome_code` and `position`, from the source where the discovery has none."""
    notes: tuple[str, ...] = ()

    @abstractmethod
    def find_linked(self, index: int, window: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the variants in `window`, or anywhere, that are linked to `index`, and each one's r."""


def get_z_scores(variants: pd.DataFrame) -> np.ndarray:
    return (variants["beta"] / variants["se"]).to_numpy()


def orient_correlations(r: np.ndarray, signs: np.ndarray, z_products: np.ndarray) -> np.ndarray:
    """Return `r` times `signs`. Where a sign is 0, for unknown, the two z-scores give that of the result."""
    return np.where(signs == 0, np.abs(r) * np.where(z_products < 0, -1, 1), r * signs)
