"""Conversion of the per-row arguments of a regression, in any accepted form, to float vectors."""

from typing import Any

import numpy as np
lazy import pandas as pd

from carvejax.data import validation
from carvejax.data.alignment import align_rows
from carvejax.data.binary import BinaryOutcome, encode_binary
from carvejax.data.frames import convert_from_polars
from carvejax.data.ranges import get_indicator_name
from carvejax.data.trials import (
    is_grouped_response,
    is_pair,
    split_pair,
)
from carvejax.errors import InputError, Parameter, format_name_list
from carvejax.models.base import Model
from carvejax.models.binomial import Binomial
from carvejax.models.cox import Cox
from carvejax.numerics.arrays import Array, is_jax, is_traced

ROW_PARAMETERS = ("y", "event", "offset", "groups", "sample_weight", "trials", "strata", "entry")
LABEL_PARAMETERS = ("groups", "strata")


def extract_named_columns(X: Any, arguments: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return X and its per-row `arguments` in one row order, after `take_named_columns`."""
    arguments = align_rows({"X": X, **arguments}, "X")
    arguments = {name: convert_from_polars(value) for name, value in arguments.items()}
    return take_named_columns(arguments.pop("X"), arguments)


def _reject_name_list(name: str, value: Any, X: Any) -> None:
    """Raise `InputError` if `value` lists more column names than the parameter `name` takes."""
    if name not in ("y", *LABEL_PARAMETERS) or not isinstance(value, tuple | list):
        return
    if not hasattr(X, "columns") or len(value) in (0, 1, len(X)):
        return
    if not all(isinstance(label, str) and label in X.columns for label in value):
        return
    cause = f" names the columns {format_name_list(value)}, "
    if name == "y":
        raise InputError(
            Parameter(name), cause, "but takes one, or a pair. Give start times as ", Parameter("entry"),
            ", and several responses to carve_lasso_batch.",
        )  # fmt: skip
    raise InputError(
        Parameter(name), cause,
        f"but takes one. For their combinations, pass X.groupby({list(value)}).ngroup().",
    )  # fmt: skip


def take_named_columns(X: Any, arguments: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Replace each argument that names a column of the frame X by that column, and remove it from X.

    Each part of a pair `y` may be a name too.
    """
    labels = []

    def take_column(name: str, label: Any) -> Any:
        if name == "y" and isinstance(label, tuple) and len(label) == 2:
            return tuple(take_column(name, part) for part in label)
        if not isinstance(label, str):
            _reject_name_list(name, label, X)
            return label
        if list(getattr(X, "columns", [])).count(label) != 1:
            raise InputError(
                Parameter(name, label), " must name exactly one column of the data frame X.", column=label
            )
        labels.append(label)
        return X[label]

    arguments = {name: take_column(name, value) for name, value in arguments.items()}
    return X.drop(columns=labels) if labels else X, arguments


def validate_event_options(model: Model, event: Any, event_label: Any) -> None:
    if model.response_type != "survival" and event is not None:
        raise InputError(Parameter("event"), " is only for ", Parameter("family", "cox"), ".")
    if get_indicator_name(model) is None and event_label is not None:
        raise InputError(
            Parameter("event_label"), " is only for ", Parameter("family", "binomial"), " and ",
            Parameter("family", "cox"), ".",
        )  # fmt: skip


def validate_row_options(model: Model, arguments: dict[str, Any], event_label: Any) -> None:
    """Raise `InputError` for a per-row argument that `model` has no use for."""
    validate_event_options(model, arguments.get("event"), event_label)
    for name, model_type in (("trials", Binomial), ("strata", Cox), ("entry", Cox)):
        if arguments.get(name) is not None and not isinstance(model, model_type):
            raise InputError(
                Parameter(name), " is only for ", Parameter("family", model_type.name),
                f"; got {model.get_name()!r}.",
            )  # fmt: skip


def separate_time_and_event(y: Any) -> tuple[Any, Any]:
    """Return the two parts of survival data that were given as `y` alone."""
    fields = getattr(getattr(y, "dtype", None), "names", None)
    if fields and len(fields) == 2:
        time_field, event_field = fields[::-1] if y.dtype[0].kind == "b" else fields
        return y[time_field], y[event_field]
    if not is_pair(y):
        shape = validation.convert_to_numbers("y", y).shape
        raise InputError(
            "For ", Parameter("family", "cox"), ", ", Parameter("y"),
            f" must be (time, event) or two such columns, but has shape {shape}; or pass ",
            Parameter("event"), ".",
        )  # fmt: skip
    return split_pair(y)


def _convert_durations(given: dict[str, Any]) -> dict[str, np.ndarray]:
    """Return timedeltas as numbers in one unit, with NaN for NaT. A Cox model ignores the unit."""
    times = {name: given[name] for name in ("y", "entry") if given[name] is not None}
    arrays = {name: np.asarray(values) for name, values in times.items() if not is_jax(values)}
    durations = {name: values for name, values in arrays.items() if values.dtype.kind == "m"}
    if not durations:
        return {}
    if len(durations) < len(times):
        raise InputError(
            Parameter("entry"), " and the times in ", Parameter("y"),
            " must both be numbers, or both be timedeltas. Convert one of them.",
        )  # fmt: skip
    dtype = np.result_type(*durations.values())
    return {
        name: np.where(np.isnat(values), np.nan, values.astype(dtype).astype(float))
        for name, values in durations.items()
    }


def _encode_labels(name: str, labels: Any) -> np.ndarray:
    """Return labels as numbers from 0 in order of first appearance, with NaN for a missing one."""
    if np.ndim(labels) != 1 and np.shape(labels)[1:] != (1,):
        raise InputError(Parameter(name), f" must be one-dimensional, but has shape {np.shape(labels)}.")
    codes = pd.factorize(labels if isinstance(labels, pd.Series) else np.ravel(np.array(labels, object)))[0]
    return np.where(codes < 0, np.nan, codes)


def convert_row_arguments(
    arguments: dict[str, Any], model: Model, row_count: int, event_label: Any
) -> tuple[dict[str, Array], BinaryOutcome | None]:
    """Return those of `ROW_PARAMETERS` that are given as float vectors, and the event's coding.

    The second part of a grouped binomial y is "failures". Traced labels are left for the caller to encode.
    """
    given = {name: arguments.get(name) for name in (*ROW_PARAMETERS, "failures")}
    validate_row_options(model, given, event_label)
    if given["y"] is None or np.isscalar(given["y"]):
        raise InputError(Parameter("y"), f" must hold one response for each row of X; got {given['y']!r}.")
    coding, name = None, get_indicator_name(model)
    if model.response_type == "survival":
        if given["event"] is None:
            given["y"], given["event"] = separate_time_and_event(given["y"])
        given |= _convert_durations(given)
    elif isinstance(model, Binomial):
        if is_pair(given["y"]):
            given["y"], given["failures"] = split_pair(given["y"])
        name = None if is_grouped_response(given, event_label) else name
    elif isinstance(given["y"], tuple) and len(given["y"]) == 2 and np.ndim(given["y"][0]):
        raise InputError(
            Parameter("y"), " is a pair, which needs ", Parameter("family", "cox"), " for (time, event) or ",
            Parameter("family", "binomial"), f" for (successes, failures); got {model.get_name()!r}.",
        )  # fmt: skip
    if name is not None and not is_traced(given[name]) and not np.isscalar(given[name]):
        coding = encode_binary(name, given[name], event_label, is_survival=name == "event")
        given[name] = coding.values
    for name in LABEL_PARAMETERS:
        if given[name] is not None and not is_traced(given[name]):
            given[name] = _encode_labels(name, given[name])
    vectors = {
        name: (validation.validate_traced_vector if is_traced(value) else validation.validate_vector)(
            _get_parameter_name(name), value, row_count, "X"
        )
        for name, value in given.items()
        if value is not None
    }
    return vectors, coding


def _get_parameter_name(vector_name: str) -> str:
    return "y" if vector_name == "failures" else vector_name
