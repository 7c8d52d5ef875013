"""The `penalty_weights` and `keep` options, as one weight for each column of the encoded matrix."""

from numbers import Integral
from typing import Any

import numpy as np
lazy import pandas as pd

from carvejax.data import validation
from carvejax.data.alignment import get_index, is_default_index
from carvejax.data.frames import Matrix
from carvejax.errors import InputError, Parameter
from carvejax.numerics.arrays import Array, get_namespace, is_jax, is_traced


def find_columns(matrix: Matrix, parameter: str, key: Any) -> np.ndarray:
    """Return a mask of the columns for `key`: an input column's name or position, or an encoded name."""
    input_count = matrix.sources[-1] + 1
    if matrix.labels is not None and key in matrix.labels:
        return np.isin(matrix.sources, [index for index, label in enumerate(matrix.labels) if label == key])
    if matrix.names is not None and key in matrix.names.tolist():
        return matrix.names == key
    if isinstance(key, Integral) and -input_count <= key < input_count:
        return matrix.sources == key % input_count
    raise InputError(
        Parameter(parameter),
        f" has {key!r}, which is neither the name nor the position of a column of X.",
        column=key,
    )


def _validate_series_index(parameter: str, index: pd.Index, input_count: int) -> None:
    if not index.is_unique:
        label = index[index.duplicated()].tolist()[0]
        raise InputError(Parameter(parameter), f" has the label {label!r} twice; give it once.", column=label)
    if is_default_index(index):
        validation.validate_length(parameter, len(index), input_count, "a row of X")


def _resolve_weights(matrix: Matrix, weights: Any) -> Array:
    input_count = matrix.sources[-1] + 1
    if weights is None:
        return np.ones(len(matrix.sources))
    if is_traced(weights):
        return validation.validate_traced_vector("penalty_weights", weights, input_count, "a row of X")[
            matrix.sources
        ]
    if get_index(weights) is not None and weights.ndim == 2:
        weights = weights.squeeze(axis=1) if weights.shape[1] == 1 else weights.squeeze(axis=0)
    if (index := get_index(weights)) is not None:
        _validate_series_index("penalty_weights", index, input_count)
    if hasattr(weights, "items") and np.ndim(weights) < 2:
        values = np.ones(len(matrix.sources))
        for key, weight in weights.items():
            values[find_columns(matrix, "penalty_weights", key)] = validation.convert_to_numbers(
                "penalty_weights", weight
            )
    else:
        values = validation.validate_vector("penalty_weights", weights, input_count, "a row of X")[
            matrix.sources
        ]
    if not (values >= 0).all():
        index = int(np.argmin(values >= 0))
        label = matrix.get_label(index)
        raise InputError(
            Parameter("penalty_weights"),
            f" must be at least 0, but is {values[index]} for column {label!r}.",
            column=label,
        )
    return values


def _resolve_kept_mask(matrix: Matrix, keep: Any) -> Array:
    input_count = matrix.sources[-1] + 1
    if is_traced(keep):
        if not is_jax(keep) or keep.dtype.kind != "b":
            raise InputError(
                "A traced ", Parameter("keep"), " must be a boolean mask; give positions as a static tuple."
            )
        return validation.validate_traced_vector("keep", keep, input_count, "a row of X")[matrix.sources] > 0
    if (index := get_index(keep)) is not None and keep.dtype.kind == "b":
        _validate_series_index("keep", index, input_count)
        keep = index[keep.to_numpy(bool)]
    if keep is None or np.isscalar(keep):
        keep = [] if keep is None else [keep]
    keys = keep.tolist() if hasattr(keep, "tolist") else list(keep)
    if keys and all(isinstance(key, bool | np.bool_) for key in keys):
        validation.validate_length("keep", len(keys), input_count, "a row of X")
        return np.array(keys)[matrix.sources]
    mask = np.zeros(len(matrix.sources), bool)
    for key in keys:
        mask |= find_columns(matrix, "keep", key)
    return mask


def resolve_penalty_weights(matrix: Matrix, penalty_weights: Any, keep: Any) -> Array:
    """Return a weight for each column: 0 if it is kept, and infinite if it may not be selected."""
    weights, kept_mask = _resolve_weights(matrix, penalty_weights), _resolve_kept_mask(matrix, keep)
    xp = get_namespace(weights, kept_mask)
    if matrix.unusable:
        weights = xp.where(np.isin(matrix.sources, list(matrix.unusable)), np.inf, weights)
    return xp.where(kept_mask, 0.0, weights)
