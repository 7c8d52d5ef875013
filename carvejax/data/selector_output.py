"""Conversion of what a caller's selector returns to a mask of columns."""

import reprlib
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
lazy import pandas as pd

from carvejax.data.alignment import get_index
from carvejax.data.frames import Matrix, convert_from_polars
from carvejax.errors import InputError, Parameter, format_name_list


class OutputParser:
    """Reads column indices, names or a boolean mask. `subject` starts each message, as in "f returned"."""

    def __init__(self, matrix: Matrix, subject: str) -> None:
        self._matrix, self._subject = matrix._replace(values=None, encoder=None), subject
        self._count, self._names = len(matrix.sources), [] if matrix.names is None else matrix.names.tolist()
        self._indices = {name: index for index, name in enumerate(self._names)}
        self._has_misleading_names = any(
            isinstance(name, Integral) and name != index for name, index in self._indices.items()
        )

    def _build_error(self, value: Any, problem: str) -> InputError:
        text = reprlib.repr(value.tolist() if hasattr(value, "tolist") else value)
        return InputError(Parameter("selector"), f" {self._subject} {text}, {problem}.")

    def _find_name(self, name: Any) -> int | np.ndarray:
        if name in self._indices:
            return self._indices[name]
        if name in (labels := self._matrix.labels or []):
            return self._matrix.sources == labels.index(name)
        known = f"the columns are {format_name_list(self._names)}" if labels else "its columns have no names"
        raise self._build_error(name, f"which is not a column of X; {known}")

    def _find_index(self, index: int) -> int:
        if self._has_misleading_names and index in self._indices:
            raise self._build_error(index, "which may be a column's name or its position. Use a boolean mask")
        if not 0 <= index < self._count:
            raise self._build_error(index, f"which is outside the column indices 0 to {self._count - 1}")
        return index

    def parse_output(self, output: Any) -> np.ndarray:
        output = convert_from_polars(output)
        if isinstance(output, tuple) and len(output) == 1 and np.ndim(output[0]) == 1:
            # This is what numpy.nonzero returns.
            output = output[0]
        if isinstance(output, Mapping):
            output = pd.Series(output)
        if (index := get_index(output)) is not None and output.ndim == 1 and len(output):
            is_named = bool(self._names) and all(label in self._indices for label in index)
            if is_named and output.dtype.kind == "b":
                output = index[output.to_numpy(bool)]
            elif is_named and output.dtype.kind in "iu" and index.dtype.kind == "O":
                raise self._build_error(output.to_dict(), "which has numbers by name. Return the names alone")
        if hasattr(output, "columns"):
            output = output.columns
        are_names = bool(self._names) and hasattr(output, "get_loc") and output.dtype.kind != "b"
        values = output.tolist() if hasattr(output, "tolist") else output
        values = [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)
        if values and all(isinstance(value, bool | np.bool_) for value in values):
            if len(values) != self._count:
                raise self._build_error(
                    values, f"a mask of length {len(values)}, but X has {self._count} columns"
                )
            return np.array(values)
        values = [value.item() if getattr(value, "ndim", 1) == 0 else value for value in values]
        if not all(isinstance(value, str | Integral) or are_names for value in values):
            raise self._build_error(output, "which is not column indices, column names or a boolean mask")
        if len(values) == self._count > 2 and set(values) <= {0, 1}:
            raise self._build_error(values, "which looks like a mask of 0 and 1. Convert it to booleans")
        mask = np.zeros(self._count, bool)
        for value in values:
            mask[
                self._find_name(value) if are_names or isinstance(value, str) else self._find_index(value)
            ] = True
        return mask
