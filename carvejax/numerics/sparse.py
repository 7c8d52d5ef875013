"""A sparse matrix with centred and scaled columns, which stays sparse through a selection on NumPy."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
lazy from scipy import sparse


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """The matrix `entries` plus `shifts` on every row, where `entries` is a SciPy CSC array."""

    entries: Any
    shifts: np.ndarray

    # NumPy then leaves `vector @ matrix` to `__rmatmul__`.
    __array_ufunc__ = None

    @classmethod
    def from_entries(cls, entries: Any) -> Self:
        entries = sparse.csc_array(entries, dtype=float, copy=True)
        entries.sum_duplicates()
        return cls(entries, np.zeros(entries.shape[1]))

    @property
    def shape(self) -> tuple[int, int]:
        return self.entries.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __matmul__(self, coefficients: np.ndarray) -> np.ndarray:
        return self.entries @ coefficients + self.shifts @ coefficients

    def __rmatmul__(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.entries + rows.sum(-1, keepdims=True) * self.shifts

    def take(self, indices: Any, axis: int, mode: str = "clip") -> Self:
        """Return those rows or columns, as `numpy.ndarray.take` does for indices that are in range."""
        if axis == 0:
            return replace(self, entries=self.entries[indices])
        return replace(self, entries=self.entries[:, indices], shifts=self.shifts[indices])

    def compute_gram(self, weights: np.ndarray) -> np.ndarray:
        """Return the dense X' diag(weights) X."""
        sums = weights @ self.entries
        gram = (self.entries.T @ (sparse.diags_array(weights) @ self.entries)).toarray()
        return gram + np.outer(sums, self.shifts) + np.outer(self.shifts, sums + weights.sum() * self.shifts)


def convert_to_dense(matrix: Any) -> Any:
    """Return a `SparseMatrix` as a NumPy array, and any other array unchanged."""
    if not isinstance(matrix, SparseMatrix):
        return matrix
    values = matrix.entries.toarray(order="C")
    values += matrix.shifts
    return values


def take_dense_columns(matrix: Any, columns: Any) -> np.ndarray:
    """Return `matrix[:, columns]` as a NumPy array, for a slice or an array of indices."""
    return (
        convert_to_dense(matrix.take(columns, 1)) if isinstance(matrix, SparseMatrix) else matrix[:, columns]
    )
