"""Dense or sparse storage for the columns of a design, chosen before any memory is allocated."""

from typing import Any, NamedTuple

import numpy as np
lazy from scipy import sparse

from carvejax.errors import InputError, Parameter
from carvejax.numerics.sparse import SparseMatrix

MAX_CELLS = 4_000_000_000
MAX_EXPANDED_CELLS = 500_000_000
"""The limit where sparse or categorical input must be made dense."""
# Below 32 MB, or above this density, dense products are the faster.
_MIN_SPARSE_CELLS, _MAX_SPARSE_DENSITY = 2**22, 0.2


class DummyColumns(NamedTuple):
    """The 0/1 columns of a categorical. Code 0 is the reference level, and -1 is missing."""

    codes: np.ndarray
    column_count: int

    def find_entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows, columns and values of the non-zero cells. A missing one is NaN in column 0."""
        rows = np.flatnonzero(self.codes)
        return rows, np.maximum(self.codes[rows] - 1, 0), np.where(self.codes[rows] < 0, np.nan, 1.0)


def validate_cell_count(parameter: str, shape: tuple[int, ...], limit: int = MAX_CELLS) -> None:
    if np.prod(shape, dtype=float) > limit:
        raise InputError(
            Parameter(parameter),
            f" has shape {shape}, more than the {limit:,} cells that can be held densely here. Screen its "
            "columns on the pilot rows first.",
        )


def _is_stored_sparse(parameter: str, shape: tuple[int, int], entry_count: int, allow_sparse: bool) -> bool:
    cell_count = shape[0] * shape[1]
    is_sparse = cell_count > _MIN_SPARSE_CELLS and entry_count < _MAX_SPARSE_DENSITY * cell_count
    if not (is_sparse and allow_sparse):
        validate_cell_count(parameter, shape, MAX_EXPANDED_CELLS if is_sparse else MAX_CELLS)
    return is_sparse and allow_sparse


def convert_scipy_sparse(parameter: str, matrix: Any, allow_sparse: bool) -> Any:
    """Return a SciPy sparse matrix as a `SparseMatrix`, or as a NumPy array where that is better."""
    is_real_table = matrix.ndim == 2 and matrix.dtype.kind in "biuf"
    if is_real_table and _is_stored_sparse(parameter, matrix.shape, matrix.nnz, allow_sparse):
        return SparseMatrix.from_entries(matrix)
    return matrix.toarray()


def stack_columns(parameter: str, blocks: list[Any], row_count: int, allow_sparse: bool) -> Any:
    """Return `blocks`, each `DummyColumns` or a numeric Series, side by side as floats."""
    widths = [block.column_count if isinstance(block, DummyColumns) else 1 for block in blocks]
    shape = (row_count, sum(widths))

    def convert_block(block: Any) -> np.ndarray:
        return block.codes if isinstance(block, DummyColumns) else block.to_numpy(float, na_value=np.nan)

    is_large = row_count * shape[1] > _MIN_SPARSE_CELLS
    entry_count = sum(int(np.count_nonzero(convert_block(block))) for block in blocks) if is_large else 0
    if _is_stored_sparse(parameter, shape, entry_count, allow_sparse):
        parts = []
        for block, width in zip(blocks, widths, strict=True):
            if isinstance(block, DummyColumns):
                rows, columns, values = block.find_entries()
                parts.append(sparse.csc_array((values, (rows, columns)), (row_count, width)))
            else:
                parts.append(sparse.csc_array(convert_block(block)[:, None]))
        return SparseMatrix.from_entries(sparse.hstack(parts, "csc"))
    matrix = np.zeros(shape, order="F")
    for block, start in zip(blocks, np.cumsum([0, *widths]), strict=False):
        if isinstance(block, DummyColumns):
            rows, columns, values = block.find_entries()
            matrix[rows, start + columns] = values
        else:
            matrix[:, start] = convert_block(block)
    return matrix
