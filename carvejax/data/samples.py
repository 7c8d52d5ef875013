"""The samples of `carve_means`, read a block of columns at a time so that sparse ones stay sparse."""

from typing import Any, NamedTuple

import jax
import numpy as np

from carvejax.models.means import EffectEstimates, estimate_means
from carvejax.numerics.arrays import divide_or_default
from carvejax.numerics.sparse import take_dense_columns
from carvejax.sampling.base import Stages

_BLOCK_ELEMENTS = 2**20


class Samples(NamedTuple):
    """One or two matrices with the same columns, and the stages of each."""

    matrices: list[Any]
    stages: list[Stages]

    def _take_columns(self, columns: Any) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the pilot rows and the fresh rows of each sample."""
        blocks = (take_dense_columns(matrix, columns) for matrix in self.matrices)
        return [
            (block[stages.pilot_mask], block[stages.fresh_mask])
            for block, stages in zip(blocks, self.stages, strict=True)
        ]

    def _slice_blocks(self) -> list[slice]:
        width = max(_BLOCK_ELEMENTS // sum(map(len, self.matrices)), 1)
        return [slice(start, start + width) for start in range(0, self.matrices[0].shape[1], width)]

    def estimate_effects(self, sigma: np.ndarray | None) -> EffectEstimates:
        blocks = [
            estimate_means(self._take_columns(columns), None if sigma is None else sigma[columns])
            for columns in self._slice_blocks()
        ]
        return blocks[0] if len(blocks) == 1 else jax.tree.map(lambda *parts: np.concatenate(parts), *blocks)

    def _compute_unit_residuals(self, columns: Any) -> np.ndarray:
        samples = self._take_columns(columns)
        residuals = np.vstack(
            [
                (rows - rows.mean(0)) / sum(map(len, sample))
                for sample in samples
                for rows in sample
                if len(rows)
            ]
        )
        return divide_or_default(residuals, np.linalg.norm(residuals, axis=0))

    def estimate_corr_rows(self, index: np.ndarray) -> np.ndarray:
        """Return the `(len(index), d)` correlations of the estimates, from rows centered within stages."""
        residuals = self._compute_unit_residuals(index).T
        blocks = [residuals @ self._compute_unit_residuals(columns) for columns in self._slice_blocks()]
        corr_rows = np.clip(np.hstack(blocks), -1, 1)
        corr_rows[np.arange(len(index)), index] = 1.0
        return corr_rows
