"""Encoding of new rows in the same way as the rows that a model was fitted to."""

from typing import Any

import numpy as np
lazy import pandas as pd

from carvejax.data import validation
from carvejax.data.column_types import build_column_error
from carvejax.data.frames import Matrix, convert_from_polars, convert_to_matrix, deduplicate_names
from carvejax.errors import InputError, Parameter, Row, format_name_list
from carvejax.numerics.sparse import take_dense_columns


def _encode_levels(label: Any, column: pd.Series, levels: list[Any]) -> np.ndarray:
    """Return each row's index in `levels`, or NaN for a missing value."""
    codes = pd.Index(levels).get_indexer(column.astype(object))
    for row in np.flatnonzero((codes < 0) & column.notna().to_numpy()).tolist():
        if (cell := str(column.iloc[row])).strip():
            raise build_column_error(
                "X", label, f"has the level {cell!r} at ", Row(row), ", which no training row had. "
                f"The levels are {format_name_list(levels)}; recode or remove that row.",
            )  # fmt: skip
    return np.where(codes < 0, np.nan, codes)


def _match_frame_columns(layout: Matrix, labels: list[Any], frame: pd.DataFrame) -> np.ndarray:
    """Return the index in `frame` of each training column. Only an unusable one may be absent, as -1."""
    present, expected = (
        pd.Index(deduplicate_names(names), object, tupleize_cols=False)
        for names in (frame.columns.tolist(), labels)
    )
    indices = present.get_indexer(expected)
    if missing := [labels[i] for i in np.flatnonzero(indices < 0) if i not in (layout.unusable or ())]:
        raise InputError(
            Parameter("X"),
            f" lacks the training column{'s' * (len(missing) > 1)} {format_name_list(missing)}. Columns are "
            "matched by name, so add or rename them.",
            column=missing[0],
        )
    if frame.columns.has_duplicates:
        for label in frame.columns[frame.columns.duplicated()]:
            if 0 < labels.count(label) != frame.columns.tolist().count(label):
                raise build_column_error("X", label, "is repeated. Keep one column of that name.")
    return indices


def _encode_frame_columns(layout: Matrix, labels: list[Any], columns: np.ndarray, frame: Any) -> np.ndarray:
    indices = _match_frame_columns(layout, labels, frame)
    codes = {
        source: _encode_levels(labels[source], frame.iloc[:, indices[source]], levels)
        for source, levels in layout.levels.items()
    }
    values = np.empty((len(frame), len(columns)), order="F")
    for output, column, source in zip(values.T, columns, layout.sources[columns].tolist(), strict=True):
        if source in codes:
            level_index = 1 + column - np.searchsorted(layout.sources, source)
            output[:] = np.where(np.isnan(codes[source]), np.nan, codes[source] == level_index)
            continue
        try:
            output[:] = validation.convert_to_numbers("X", frame.iloc[:, indices[source]])
        except InputError:
            raise build_column_error(
                "X", labels[source], "must be numeric, as it was in training. Convert it to numbers."
            ) from None
    return values


def _take_by_position(layout: Matrix, columns: np.ndarray, X: Any) -> np.ndarray:
    if layout.levels:
        raise InputError(
            Parameter("X"),
            " must be a data frame, because these training columns were categorical: "
            f"{format_name_list((layout.labels or [])[source] for source in layout.levels)}.",
        )
    values = convert_to_matrix("X", X, encode=False, allow_sparse=True).values
    if values.shape[1] != len(layout.sources):
        raise InputError(
            Parameter("X"),
            f" must have shape (row_count, {len(layout.sources)}), with the training columns in their order; "
            f"got {np.shape(X)}.",
        )
    return take_dense_columns(values, columns)


def encode_new_rows(layout: Matrix, columns: np.ndarray, X: Any) -> np.ndarray:
    """Return the `columns` that the rows of X have in the training matrix `layout`, whose values are unused.

    A frame is matched by name if the training columns had names, and anything else by position. A Series
    with names as its index is one row.
    """
    X = convert_from_polars(X)
    if (
        validation.is_pandas(X)
        and X.ndim == 1
        and X.index.inferred_type == "string"
        and len(layout.sources) > 1
    ):
        X = X.to_frame().T.infer_objects()
    if layout.encoder is not None:
        values = take_dense_columns(layout.encoder(X), columns)
    elif layout.labels is not None and validation.is_pandas(X):
        values = _encode_frame_columns(layout, layout.labels, columns, pd.DataFrame(X))
    else:
        values = _take_by_position(layout, columns, X)
    for index in np.flatnonzero(~np.isfinite(values).all(0))[:1]:
        label, column = layout.get_label(int(columns[index])), values[:, index]
        validation.require_elements("X", column, np.isfinite(column), "finite and not missing", column=label)
    return values
