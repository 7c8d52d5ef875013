"""The weights of `Result.contrast`, as a matrix whose columns follow the selected effects."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy import pandas as pd

from carvejax.data import validation
from carvejax.data.alignment import find_positions, is_default_index
from carvejax.data.frames import convert_from_polars
from carvejax.errors import InputError, Parameter


def _arrange_by_name(weights: pd.DataFrame, selected_names: np.ndarray) -> np.ndarray:
    """Return the weights with a column for each selected effect, which is 0 for one that they omit."""
    selected = pd.Index(selected_names, tupleize_cols=False)
    if unknown := weights.columns[~weights.columns.isin(selected)].tolist():
        raise InputError(
            Parameter("weights"), f" names {unknown}, but only {selected.tolist()} were selected."
        )
    is_named, matrix = selected.isin(weights.columns), np.zeros((len(weights), len(selected)))
    positions = find_positions("weights", weights.columns, selected[is_named], "the selected effects")
    matrix[:, is_named] = validation.convert_to_numbers("weights", weights)[:, positions]
    return matrix


def resolve_contrast_weights(
    weights: Any, names: Any, selected_names: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `(contrast_count, len(selected_names))` weights, and a name for each contrast."""
    if isinstance(weights, list | tuple) and any(isinstance(row, Mapping | pd.Series) for row in weights):
        rows, row_names = zip(
            *(resolve_contrast_weights(row, None, selected_names) for row in weights), strict=True
        )
        weights, names = np.vstack(rows), np.concatenate(row_names) if names is None else names
    if isinstance(weights, Mapping | pd.Series):
        labels, values = zip(*weights.items(), strict=True) if len(weights) else ((), ())
        numbers = validation.validate_vector("weights", values)
        name = " ".join(f"{weight:+g}*{label}" for label, weight in zip(labels, numbers, strict=True))
        weights = pd.DataFrame([numbers], [name], pd.Index(labels, tupleize_cols=False))
    if hasattr(weights, "columns"):
        weights = convert_from_polars(weights)
        names = weights.index if names is None and not is_default_index(weights.index) else names
        weights = _arrange_by_name(weights, selected_names)
    matrix = np.atleast_2d(validation.convert_to_numbers("weights", weights))
    if matrix.ndim != 2 or matrix.shape[1] != len(selected_names):
        raise InputError(
            Parameter("weights"),
            f" must have {len(selected_names)} columns, one for each selected effect; got shape "
            f"{matrix.shape}.",
        )
    validation.require_elements("weights", matrix, np.isfinite(matrix), "finite")
    validation.require_elements("weights", matrix, matrix.any(1), "non-zero", subject=" of a contrast")
    names = np.atleast_1d([f"contrast {index}" for index in range(len(matrix))] if names is None else names)
    validation.validate_length("names", len(names), len(matrix), "weights")
    return matrix, names
