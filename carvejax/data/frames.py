"""Conversion of arrays and of pandas or polars frames to a numeric matrix with column names."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from carvejax.data import validation
from carvejax.data.column_types import (
    build_column_error,
    describe_unusable_columns,
    find_unusable_columns,
    parse_frame_column,
)
from carvejax.data.storage import DummyColumns, convert_scipy_sparse, stack_columns, validate_cell_count
from carvejax.errors import InputError, MessagePart, Parameter, Row
from carvejax.numerics.sparse import SparseMatrix, take_dense_columns

_MAX_REPORTED_COLUMNS = 10
# A frame with booleans is usually dummies. Above 400 MB as floats, it is worth a pass to keep them sparse.
_MAX_DENSE_BOOLEAN_CELLS = 50_000_000
# Centring leaves a sum of about 1e-16 of a column's size, so sums this near a limit are inspected.
_MAX_UNINSPECTED_SUM = 1e130


class Matrix(NamedTuple):
    """A numeric matrix, and the mapping from its columns to the input columns."""

    values: Any
    """A NumPy array or a `SparseMatrix` of shape `(row_count, column_count)`, with NaN for missing cells."""
    names: np.ndarray | None
    """The unique name of each column, or None if the input had no labels."""
    sources: np.ndarray
    """The index of the input column that each column came from."""
    labels: list[Any] | None
    """The labels of the input columns."""
    levels: dict[int, list[Any]]
    """The levels of each dummy-coded input column, by its index. The reference level is first."""
    unusable: dict[int, str] | None = None
    """The reason for each input column that `convert_predictors` replaced with zeros, by its index."""
    parents: dict[int, tuple[int, ...]] | None = None
    """For a formula, whose terms are the input columns: all lower-order terms within each interaction."""
    encoder: Callable[[Any], np.ndarray] | None = None
    """For a formula, the function from a new frame to its `values`."""

    def describe_unusable(self) -> list[str]:
        return describe_unusable_columns(self.labels or [], self.unusable or {})

    def get_column_names(self) -> np.ndarray:
        """Return the encoded columns' names, or their positions if they have none."""
        return np.arange(len(self.sources)) if self.names is None else self.names

    def get_label(self, column: int) -> Any:
        """Return the label of the input column that `column` came from, or its index if there are none."""
        return column if self.labels is None else self.labels[self.sources[column]]


def convert_from_polars(value: Any) -> Any:
    """Convert a polars frame or series to pandas without pyarrow. Return any other value unchanged."""
    if type(value).__module__.partition(".")[0] != "polars":
        return value
    if hasattr(value, "collect"):
        value = value.collect()
    if hasattr(value, "get_columns"):
        if all(dtype.is_integer() or dtype.is_float() for dtype in value.dtypes):
            return pd.DataFrame(value.to_numpy(), columns=value.columns, copy=False)
        return pd.DataFrame({column.name: convert_from_polars(column) for column in value.get_columns()})
    dtype_name = type(value.dtype).__name__
    if dtype_name in ("Categorical", "Enum"):
        categories = value.dtype.categories.to_list() if dtype_name == "Enum" else None
        return pd.Series(pd.Categorical(value.to_list(), categories, ordered=dtype_name == "Enum"))
    return pd.Series(value.to_numpy(), name=value.name)


def deduplicate_names(names: list[Any]) -> np.ndarray:
    """Append .1, .2 and so on to repeated names, as `pandas.read_csv` does."""
    used_names, repeat_counts = set(names), dict.fromkeys(names, 0)
    unique_names = np.empty(len(names), object)
    for index, name in enumerate(names):
        candidate = name
        while repeat_counts[name] and candidate in used_names:
            candidate = f"{name}.{repeat_counts[name]}"
            repeat_counts[name] += candidate in used_names
        repeat_counts[name] += 1
        used_names.add(candidate)
        unique_names[index] = candidate
    return unique_names


def _encode_frame(parameter: str, frame: pd.DataFrame, allow_sparse: bool) -> Matrix:
    blocks: list[Any] = []
    names, sources, levels = [], list[int](), {}
    for source, (label, column) in enumerate(frame.items()):
        parsed = column if column.dtype.kind in "biuf" else parse_frame_column(parameter, label, column)
        if isinstance(parsed, list):
            codes = pd.Index(parsed).get_indexer(column.astype(object))
            # A column with a single level becomes one constant column.
            blocks.append(DummyColumns(codes, max(len(parsed) - 1, 1)))
            names += [f"{label}[{level}]" for level in parsed[1:]] or [label]
            levels[source] = parsed
        else:
            blocks.append(column if parsed is column else pd.Series(parsed))
            names.append(label)
        sources += [source] * (len(names) - len(sources))
    values = stack_columns(parameter, blocks, len(frame), allow_sparse)
    return Matrix(values, deduplicate_names(names), np.array(sources), frame.columns.tolist(), levels)


def _needs_encoding(frame: pd.DataFrame) -> bool:
    plain_kinds = "iuf" if frame.size > _MAX_DENSE_BOOLEAN_CELLS else "biuf"
    return any(
        dtype.kind not in plain_kinds or isinstance(dtype, pd.SparseDtype) for dtype in set(frame.dtypes)
    )


def convert_to_matrix(parameter: str, table: Any, encode: bool = True, allow_sparse: bool = False) -> Matrix:
    """Convert `table` to a `Matrix`, with text and categorical columns as 0/1 columns `column[level]`.

    `parameter` names `table` in errors. With `encode=False`, a column that is not numeric is an error.
    With `allow_sparse`, a large matrix that is mostly zeros is not made dense.
    """
    table = convert_from_polars(table)
    if validation.is_pandas(table) and getattr(table, "ndim", 0) == 1 and hasattr(table, "to_frame"):
        table = table.to_frame()
    if hasattr(table, "nnz"):
        table = convert_scipy_sparse(parameter, table, allow_sparse)
    if isinstance(table, SparseMatrix):
        return Matrix(table, None, np.arange(table.shape[1]), None, {})
    labels = table.columns.tolist() if hasattr(table, "iloc") else None
    if labels is not None and _needs_encoding(table):
        matrix = _encode_frame(parameter, table, allow_sparse)
        if matrix.levels and not encode:
            raise build_column_error(parameter, labels[min(matrix.levels)], "is not numeric. Drop it.")
        return matrix
    validate_cell_count(parameter, getattr(table, "shape", ()))
    values = validation.convert_to_numbers(parameter, table)
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2 or not values.size:
        raise InputError(
            Parameter(parameter), f" must be a table with rows and columns, but has shape {values.shape}."
        )
    names = None if labels is None else deduplicate_names(labels)
    return Matrix(values, names, np.arange(values.shape[1]), labels, {})


def convert_predictors(X: Any, allow_sparse: bool = False, keep: Any = None) -> Matrix:
    """Convert X as `convert_to_matrix` does, but leave out a frame's empty columns and identifiers.

    They become zeros, which are never selected, so that the other columns keep their positions. A
    numeric column that `keep` names is not an identifier.
    """
    if isinstance(X, Matrix):
        return X
    X = convert_from_polars(X)
    unusable = find_unusable_columns(X) if validation.is_pandas(X) and X.ndim == 2 else {}
    kept_labels = [keep] if isinstance(keep, str) else keep if isinstance(keep, list | tuple) else []
    unusable = {
        index: reason
        for index, reason in unusable.items()
        if reason == "empty" or X.dtypes.iloc[index].kind == "O" or X.columns[index] not in kept_labels
    }
    if unusable and len(unusable) == X.shape[1]:
        notes = describe_unusable_columns(X.columns.tolist(), unusable)
        raise InputError(Parameter("X"), f" has no column to select from; {'; '.join(notes)}.")
    if unusable:
        X = X.copy(deep=False)
        for index in unusable:
            X.isetitem(index, np.zeros(len(X)))
    return convert_to_matrix("X", X, allow_sparse=allow_sparse)._replace(unusable=unusable)


def find_complete_rows(
    matrices: dict[str, Matrix], vectors: dict[str, np.ndarray], missing: str
) -> np.ndarray | None:
    """Return the mask of rows without a missing value, or None if no value is missing.

    The keys of `matrices` and `vectors` are parameter names. An infinite value is always an error.
    """
    validation.validate_choice("missing", missing, ("raise", "drop"))
    # The keys are (parameter, column label). A vector has no column label.
    non_finite: dict[tuple[str, Any], np.ndarray] = {
        (parameter, None): values for parameter, values in vectors.items() if not np.isfinite(values).all()
    }
    for parameter, matrix in matrices.items():
        with np.errstate(all="ignore"):
            sums = np.abs(np.ones(len(matrix.values)) @ matrix.values)
        is_ordinary = (sums < _MAX_UNINSPECTED_SUM) & ((sums > 1 / _MAX_UNINSPECTED_SUM) | (sums == 0))
        for column in np.flatnonzero(~is_ordinary).tolist():
            key = parameter, matrix.get_label(column)
            values = take_dense_columns(matrix.values, slice(column, column + 1))[:, 0]
            if 0 < np.abs(values).max() < 1 / validation.MAX_MAGNITUDE:
                raise build_column_error(*key, "has no value above 1e-150 in size. Rescale it.")
            if not (np.abs(values) <= validation.MAX_MAGNITUDE).all():
                non_finite[key] = values + non_finite.get(key, 0.0)
    if not non_finite:
        return None
    for (parameter, label), values in non_finite.items():
        is_valid = ~(np.abs(values) > validation.MAX_MAGNITUDE)
        validation.require_elements(
            parameter, values, is_valid, "finite and below 1e150 in size", column=label
        )
    missing_masks = {key: np.isnan(values) for key, values in non_finite.items()}
    if missing == "raise":
        raise _build_missing_error(missing_masks)
    return ~np.any(list(missing_masks.values()), 0)


def _build_missing_error(missing_masks: dict[tuple[str, Any], np.ndarray]) -> InputError:
    parts: list[MessagePart] = []
    for (parameter, label), mask in list(missing_masks.items())[:_MAX_REPORTED_COLUMNS]:
        column = "" if label is None else f" column {label!r}"
        parts += [", " if parts else "Missing values (NaN) in ", Parameter(parameter)]
        parts += [f"{column} ({mask.sum()}, first at ", Row(int(mask.argmax())), ")"]
    if (omitted_count := len(missing_masks) - _MAX_REPORTED_COLUMNS) > 0:
        parts.append(f" and {omitted_count} more columns")
    parts += [". Fill them in, or pass ", Parameter("missing", "drop"), " to leave those rows out."]
    return InputError(*parts, column=next(iter(missing_masks))[1])
