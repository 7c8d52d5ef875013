"""Correlation matrices saved as tables."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from carvejax.errors import InputError
from carvejax.io.cells import parse_numbers, parse_text
from carvejax.io.names import normalize_name
from carvejax.io.source import FILE_TYPES, convert_to_table_file
from carvejax.io.tables import TableLike, convert_to_frame, read_columns

MAX_SIZE = 15_000

# Twice the largest difference between two roundings of one correlation to three decimals.
_ROUNDING_TOLERANCE = 2e-3


class Correlations(NamedTuple):
    source: str
    names: list[str]
    r: np.ndarray
    annotations: list[str]


def read_correlations(table: TableLike, annotation_columns: Sequence[str] = ()) -> Correlations:
    """Read a square table under a header of names, which a first or last column may repeat in any order.

    One of `annotation_columns` may also precede the numbers. Without it, the annotations are "".
    """
    source = str(table) if isinstance(table, FILE_TYPES) else "the correlation matrix"

    def select_all_columns(names: list[str]) -> tuple[Iterable[int], Iterable[int]]:
        if len(names) > MAX_SIZE + 2:
            raise InputError(
                f"{source}: the matrix is over the limit of {MAX_SIZE:,} rows; split it into blocks"
            )
        last_named_index = max(index for index, name in enumerate(names) if name)
        return range(last_named_index + 1), []

    frame = (
        read_columns(convert_to_table_file(table), select_all_columns)
        if isinstance(table, FILE_TYPES)
        else convert_to_frame(table)
    )
    size, label_column_count = len(frame), frame.shape[1] - len(frame)
    if not size or not 0 <= label_column_count <= 2:
        raise InputError(
            f"{source}: {size} rows by {frame.shape[1]} columns is no square matrix under a header of names"
        )
    if label_column_count == 1 and [dtype.kind == "O" for dtype in frame.dtypes.iloc[[0, -1]]] == [
        False,
        True,
    ]:
        frame = frame.iloc[:, np.roll(np.arange(size + 1), 1)]
    names, annotations = [str(name) for name in frame.columns[label_column_count:]], [""] * size
    row_names = [] if pd.api.types.is_numeric_dtype(frame.index) else [frame.index]
    for name, column in frame.iloc[:, :label_column_count].items():
        if normalize_name(name) in annotation_columns:
            annotations = parse_text(column).fillna("").tolist()
        else:
            row_names.append(column)
    order = _find_row_order(row_names, names, source)
    annotations, values = [annotations[row] for row in order], frame.iloc[order, label_column_count:]
    if not all(map(pd.api.types.is_numeric_dtype, set(values.dtypes))):
        values = values.apply(parse_numbers, source=source)
    r = values.to_numpy(float)
    with np.errstate(invalid="ignore"):
        is_invalid = ~(np.abs(r) <= 1 + _ROUNDING_TOLERANCE) | (np.abs(r - r.T) > _ROUNDING_TOLERANCE)
    is_invalid[np.diag_indices(size)] |= np.abs(np.diag(r) - 1) > _ROUNDING_TOLERANCE
    if is_invalid.any():
        row, column = np.argwhere(is_invalid)[0]
        raise InputError(
            f"{source}: the entry for {names[row]!r} and {names[column]!r} is {r[row, column]:g}; "
            "the matrix must be symmetric, with correlations between -1 and 1 and a diagonal of 1",
            row=values.index.tolist()[row],
            column=names[column],
        )
    r = np.clip((r + r.T) / 2, -1, 1)
    np.fill_diagonal(r, 1.0)
    return Correlations(source, names, r, annotations)


def _find_row_order(label_columns: Sequence[Iterable[object]], names: list[str], source: str) -> list[int]:
    """Return the position of the row for each of `names`. Rows without labels are in the columns' order."""
    column_keys = [normalize_name(name) for name in names]
    row_keys = {tuple(map(normalize_name, column)) for column in label_columns} or {tuple(column_keys)}
    if row_keys == {tuple(column_keys)}:
        return list(range(len(names)))
    positions = {key: position for position, key in enumerate(row_keys.pop())}
    if row_keys or sorted(positions) != sorted(column_keys):
        raise InputError(f"{source}: the rows must have the same names as the columns, each once")
    return [positions[key] for key in column_keys]
