"""The arguments of `carve_lasso_batch`, as the arguments of each response's own analysis."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
lazy import pandas as pd

from carvejax.data import validation
from carvejax.data.alignment import align_rows, align_to_labels, find_positions, get_index
from carvejax.data.frames import Matrix, convert_from_polars, find_complete_rows
from carvejax.data.row_arguments import take_named_columns
from carvejax.errors import InputError, Parameter
from carvejax.models.base import Model
from carvejax.models.binomial import Binomial
from carvejax.sampling.base import SamplingDesign

# Smaller inputs are copied, so that the caller may change them afterwards. Larger ones are only referenced.
_MAX_COPY_BYTES = 2**26

type TableConverter = Callable[..., Matrix]
"""`convert_predictors` with the analysis's options."""


def _copy_if_small(values: Any) -> Any:
    return values.copy("K") if isinstance(values, np.ndarray) and values.nbytes <= _MAX_COPY_BYTES else values


def _split_columns(name: str, value: Any, row_count: int) -> tuple[Any, bool]:
    """Return a sequence with an entry for each column of `value` and True, or a shared value and False."""
    if value is None or isinstance(value, Real | SamplingDesign):
        return value, False
    if not validation.is_pandas(value) and not isinstance(value, np.ma.MaskedArray):
        is_text = np.asarray(value).dtype.kind == "U"
        value = np.array(value, object) if is_text else np.asarray(value)
    if value.ndim not in (1, 2) or len(value) != row_count:
        raise InputError(
            Parameter(name),
            f" must have shape ({row_count},) or ({row_count}, response_count), a row for each row "
            f"of X; got {value.shape}.",
        )
    if value.ndim == 1:
        return value.copy(), False
    if not hasattr(value, "iloc"):
        return _copy_if_small(value).T, True
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(value.dtypes)):
        return _copy_if_small(
            value.to_numpy(bool if set(value.dtypes) == {np.dtype(bool)} else float)
        ).T, True
    return [column for _, column in value.items()], True


def _convert_tables(X: Any, convert_table: TableConverter) -> tuple[Matrix, Any]:
    """Return the first table as a `Matrix`, and the values of every table if there are several."""
    is_list = isinstance(X, list | tuple) and len(X) > 0 and np.ndim(X[0]) == 2
    if not is_list and getattr(X, "ndim", 2) != 3:
        matrix = convert_table(X)
        return matrix._replace(values=_copy_if_small(matrix.values)), None
    if not len(X):
        raise InputError(Parameter("X"), f" has shape {X.shape}, which holds no data set.")
    first = convert_table(X[0], allow_sparse=False)
    if not is_list:
        return first, _copy_if_small(np.asarray(X))
    tables = []
    for index, table in enumerate(X):
        matrix = convert_table(table, allow_sparse=False)
        if matrix.values.shape != first.values.shape and matrix.levels == first.levels:
            raise InputError(
                Parameter("X"),
                f"[{index}] has shape {matrix.values.shape}, but X[0] has {first.values.shape}.",
            )
        if matrix.labels != first.labels or matrix.levels != first.levels:
            raise InputError(
                Parameter("X"),
                f"[{index}] must have the columns of X[0], in the same order, and the same levels in each "
                "text column. If a level can be absent, give that column as 0/1 columns.",
            )
        tables.append(
            matrix.values.copy() if len(X) * matrix.values.nbytes <= _MAX_COPY_BYTES else matrix.values
        )
    return first, tables


def _align_inputs(X: Any, arguments: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Match the rows of all pandas arguments by label, and their columns if they name the responses."""
    if isinstance(X, list | tuple):
        arguments = align_rows(arguments)
        index = next((index for index in map(get_index, arguments.values()) if index is not None), None)
        X = [align_to_labels("X", table, index, "the rows of the other arguments") for table in X]
    else:
        arguments = align_rows({"X": X, **arguments}, "X")
        del arguments["X"]
    arguments = {name: convert_from_polars(value) for name, value in arguments.items()}
    responses = getattr(arguments["Y"], "columns", None)
    for name, value in arguments.items():
        # Columns with names of their own, such as the event of each survival time, follow Y by position.
        if responses is not None and hasattr(value, "columns") and value.columns.isin(responses).any():
            arguments[name] = value.iloc[
                :, find_positions(name, value.columns, responses, "the columns of Y")
            ]
    return convert_from_polars(X), arguments


def _extract_column_lists(X: Any, arguments: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Replace each argument that lists columns of the frame X by those columns, and remove them from X."""
    arguments, extracted = dict(arguments), set[str]()
    for name, value in arguments.items() if hasattr(X, "columns") else ():
        labels = [value] if isinstance(value, str) and name == "Y" else value
        is_text_list = isinstance(labels, list | tuple | pd.Index) and all(
            isinstance(label, str) for label in labels
        )
        # A list with an entry for each row, none of them a column, holds labels such as those of groups.
        if not is_text_list or (len(labels) in (0, len(X)) and not set(labels) & set(X.columns)):
            continue
        counts = X.columns.value_counts()
        for label in labels:
            if counts.get(label) != 1:
                raise InputError(
                    Parameter(name),
                    f" has {label!r}, which must name exactly one column of the data frame X.",
                    column=label,
                )
        arguments[name] = X[list(labels)]
        extracted.update(labels)
    shared_labels = [value for value in arguments.values() if isinstance(value, str)]
    return take_named_columns(
        X.drop(columns=list(extracted.difference(shared_labels))) if extracted else X, arguments
    )


class BatchInputs:
    """Each argument is either shared, or has an entry for each response."""

    def __init__(
        self,
        X: Any,
        Y: Any,
        arguments: dict[str, Any],
        seed: Any,
        model: Model,
        missing: str,
        convert_table: TableConverter,
    ) -> None:
        """`arguments` holds pilot and the other per-row arguments as the caller gave them."""
        if model.response_type == "survival" and arguments["event"] is None:
            if not (isinstance(Y, tuple) and len(Y) == 2):
                raise InputError(
                    "For ", Parameter("family", "cox"), ", ", Parameter("Y"),
                    " must be a tuple (times, events), or the times with ", Parameter("event"), ".",
                    parameter="Y",
                )  # fmt: skip
            Y, arguments = Y[0], arguments | {"event": Y[1]}
        elif isinstance(model, Binomial) and isinstance(Y, tuple) and len(Y) == 2 and not np.isscalar(Y[0]):
            Y, arguments = Y[0], arguments | {"failures": Y[1]}
        Y = pd.DataFrame(Y) if isinstance(Y, dict) else Y
        X, arguments = _extract_column_lists(*_align_inputs(X, {"Y": Y, **arguments}))
        Y = arguments.pop("Y")
        if Y is None or np.isscalar(Y):
            raise InputError(
                Parameter("Y"),
                f" must have a row for each row of X, and a column for each response; got {Y!r}.",
            )
        self.first_matrix, self._tables = _convert_tables(X, convert_table)
        self.row_count = len(self.first_matrix.values)
        self._shared: dict[str, Any] = {}
        self._varying: dict[str, Any] = {}
        for name, value in {"Y": Y, **arguments}.items():
            entries, is_varying = _split_columns(name, value, self.row_count)
            (self._varying if is_varying else self._shared)[name] = entries
        seed = align_to_labels("seed", seed, getattr(Y, "columns", None), "the columns of Y")
        (self._varying if np.ndim(seed) else self._shared)["seed"] = np.asarray(seed).tolist()
        self.names = self._find_names(Y.columns if hasattr(Y, "columns") else None)
        validation.validate_choice("missing", missing, ("raise", "drop"))
        self.complete_rows = None
        if self.shares_X:
            complete_rows = find_complete_rows({"X": self.first_matrix}, {}, missing)
            self.complete_rows = np.ones(self.row_count, bool) if complete_rows is None else complete_rows

    def _find_names(self, labels: pd.Index | None) -> pd.Index:
        counts = {
            name: len(entries)
            for name, entries in ({"X": self._tables} | self._varying).items()
            if entries is not None
        }
        first_name, count = next(iter(counts.items()), ("Y", 1))
        for name, other_count in counts.items():
            if other_count != count:
                raise InputError(
                    Parameter(name),
                    f" is for {other_count} responses, but ",
                    Parameter(first_name),
                    f" is for {count}.",
                )
        if not count:
            raise InputError(Parameter(first_name), " has no columns; give at least one response.")
        if labels is None:
            return pd.RangeIndex(count, name="response")
        if not labels.is_unique:
            label = labels[labels.duplicated()][0]
            raise InputError(
                Parameter("Y"),
                f" has several responses called {label!r}. Give each its own name.",
                column=label,
            )
        return labels.to_flat_index().rename("response")

    @property
    def shares_X(self) -> bool:
        return self._tables is None

    def is_shared(self, name: str) -> bool:
        return name in self._shared

    def get_matrix(self, index: int) -> Matrix:
        if self._tables is None:
            return self.first_matrix
        return self.first_matrix._replace(values=validation.convert_to_numbers("X", self._tables[index]))

    def get_arguments(self, index: int) -> dict[str, Any]:
        """Return y, pilot, seed and the other per-row arguments for one response."""
        arguments = self._shared | {name: entries[index] for name, entries in self._varying.items()}
        return {"y": arguments.pop("Y"), **arguments}
