"""Matching of labelled arguments. Two pandas objects match by label, or the call fails."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy import pandas as pd

from carvejax.data.validation import is_pandas
from carvejax.errors import InputError, Parameter


def get_index(value: Any) -> pd.Index | None:
    """Return the row labels of a pandas Series or frame, and None for any other value."""
    return value.index if is_pandas(value) and hasattr(value, "iloc") else None


def is_default_index(index: pd.Index) -> bool:
    return index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index)))


def _convert_to_index(labels: Any) -> pd.Index:
    return labels if isinstance(labels, pd.Index) else pd.Index(labels, tupleize_cols=False)


def _are_equal(labels: pd.Index, expected: pd.Index) -> bool:
    has_swapped_levels = labels.names != expected.names and set(labels.names) == set(expected.names)
    return labels.equals(expected) and not has_swapped_levels


def find_positions(
    name: str, labels: pd.Index, expected: pd.Index, reference: str, allow_extra: bool = False
) -> np.ndarray:
    """Return the position in `labels`, which belong to the parameter `name`, of each label in `expected`.

    `reference` says in errors whose labels `expected` are.
    """
    if _are_equal(labels, expected):
        return np.arange(len(labels))
    if labels.nlevels > 1 and None not in labels.names and set(labels.names) == set(expected.names):
        labels = labels.reorder_levels(expected.names)
    labels, expected = labels.to_flat_index(), expected.to_flat_index()
    if repeated := [
        index[index.duplicated()].tolist()[0] for index in (labels, expected) if not index.is_unique
    ]:
        cause = f"the label {repeated[0]!r} is repeated"
    elif len(missing := expected[~expected.isin(labels)]):
        cause = f"it lacks {missing.tolist()[0]!r}"
    elif len(labels) > len(expected) and not allow_extra:
        cause = f"it also has {labels[~labels.isin(expected)].tolist()[0]!r}"
    else:
        return labels.get_indexer(expected)
    raise InputError(
        Parameter(name),
        f" cannot be matched by label to {reference}: {cause}. Give both the same labels, or pass an array "
        "(.to_numpy()) to match by position.",
    )


def align_to_labels(name: str, value: Any, expected: Any, reference: str, allow_extra: bool = False) -> Any:
    """Return a Series, frame or mapping in the order of `expected`. Without labels, nothing changes."""
    if isinstance(value, Mapping):
        value = pd.Series(value)
    labels = get_index(value)
    if labels is None or expected is None or labels is expected:
        return value
    expected = _convert_to_index(expected)
    if _are_equal(labels, expected):
        return value
    return value.iloc[find_positions(name, labels, expected, reference, allow_extra)]


def align_rows(arguments: dict[str, Any], table_name: str | None = None) -> dict[str, Any]:
    """Return `arguments` with every Series and frame, also in a pair, in the row order of the first.

    `table_name` is the argument that holds a table of observations. Its default index cannot order another
    argument, since such a table often loses its labels in a transformation that keeps its order.
    """
    reference: tuple[str, pd.Index] | None = None

    def align_value(name: str, value: Any) -> Any:
        nonlocal reference
        if isinstance(value, tuple | list) and len(value) == 2:
            return tuple(align_value(name, part) for part in value)
        if (index := get_index(value)) is None:
            return value
        reference = reference or (name, index)
        reference_name, expected = reference
        aligned = align_to_labels(name, value, expected, f"the rows of {reference_name}")
        if aligned is not value and reference_name == table_name and is_default_index(expected):
            raise InputError(
                Parameter(name),
                f" has the row labels of {table_name} in another order, and those are the default 0, 1, 2, "
                f"... Pass {name}.sort_index() to match by label, or {name}.to_numpy() to match by position.",
            )
        return aligned

    return {name: align_value(name, value) for name, value in arguments.items()}


def align_square_matrix(name: str, matrix: Any, candidates: list[Any], reference: str) -> Any:
    """Return a frame with its rows and columns in the order of the first of `candidates` that it names.

    A candidate is a sequence of labels, or None. An axis with the default labels follows the other axis.
    """
    if get_index(matrix) is None or matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        return matrix
    rows, columns = matrix.axes
    if not rows.isin(columns).all():
        rows = columns if is_default_index(rows) else rows
        columns = rows if is_default_index(columns) else columns
    indices = [_convert_to_index(labels) for labels in candidates if labels is not None]
    expected = next((index for index in indices if index.isin(columns).all()), [*indices, rows][0])
    return matrix.iloc[*(find_positions(name, labels, expected, reference) for labels in (rows, columns))]
