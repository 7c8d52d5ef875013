"""Grouped binomial responses: successes with failures or trials, and proportions."""

from typing import Any

import numpy as np

from carvejax.data import validation
from carvejax.data.frames import convert_from_polars
from carvejax.errors import InputError, Parameter
from carvejax.numerics.arrays import Array, divide_or_default, get_namespace, is_jax, is_traced

# A count that was computed as a proportion times its trials is a whole number only to within rounding.
_COUNT_TOLERANCE = 1e-6

type RangeCheck = tuple[str, Array, Array, str]
"""A parameter, its values, the mask of those that are valid or missing, and the requirement."""


def is_pair(y: Any) -> bool:
    """Return whether `y` is two vectors, or a table with two columns."""
    if isinstance(y, tuple | list):
        return len(y) == 2 or (len(y) > 2 and np.shape(y[0]) == (2,))
    return np.shape(y)[1:] == (2,)


def split_pair(y: Any) -> tuple[Any, Any]:
    if isinstance(y, tuple | list) and len(y) == 2:
        return convert_from_polars(y[0]), convert_from_polars(y[1])
    table = y if is_jax(y) else y.iloc if hasattr(y, "iloc") else validation.convert_to_numbers("y", y)
    return table[:, 0], table[:, 1]


def _is_fractional(values: Array) -> Array:
    return abs(values - values.round()) > _COUNT_TOLERANCE


def are_proportions(y: Array) -> Array:
    """Return whether a value of `y` is strictly between 0 and 1, and none is outside that range."""
    return ((y > 0) & (y < 1)).any() & ~((y < 0) | (y > 1)).any()


def is_grouped_response(arguments: dict[str, Any], event_label: Any) -> bool:
    """Return whether a binomial y is known to hold counts or proportions, and so has no labels."""
    if arguments["trials"] is None and arguments["failures"] is None:
        if arguments["sample_weight"] is None or event_label is not None or is_traced(arguments["y"]):
            return False
        try:
            return bool(are_proportions(validation.convert_to_numbers("y", arguments["y"])))
        except InputError:
            return False
    if arguments["trials"] is not None and arguments["failures"] is not None:
        raise InputError(
            Parameter("trials"), " cannot be combined with (successes, failures) as ", Parameter("y"),
            ". Omit it, or pass the successes alone.",
        )  # fmt: skip
    if event_label is not None:
        raise InputError(
            Parameter("event_label"), " is for labels, but ", Parameter("y"), " counts successes. Omit it."
        )
    return True


def check_count_ranges(vectors: dict[str, Array]) -> list[RangeCheck]:
    """Return the checks of a grouped response, which has `failures` or `trials`."""
    y = vectors["y"]
    is_count = ~((y < 0) | _is_fractional(y))
    if "failures" in vectors:
        failures = vectors["failures"]
        return [
            ("y", y, is_count, "a whole number of successes, at least 0"),
            (
                "y",
                failures,
                ~((failures < 0) | _is_fractional(failures)),
                "a whole number of failures, at least 0",
            ),
        ]
    trials, requirement = (
        vectors["trials"],
        "a whole number of successes from 0 to trials, or else all proportions",
    )
    return [
        ("trials", trials, ~((trials < 0) | _is_fractional(trials)), "a whole number, at least 0"),
        ("y", y, are_proportions(y) | (is_count & ~(y > trials + _COUNT_TOLERANCE)), requirement),
    ]


def get_trials(vectors: dict[str, Array]) -> Array | None:
    return vectors["y"] + vectors["failures"] if "failures" in vectors else vectors.get("trials")


def convert_to_proportions(vectors: dict[str, Array]) -> tuple[Array, Array, Array]:
    """Return each row's proportion of successes, its trials and its weight in the loss."""
    xp, y, trials = get_namespace(*vectors.values()), vectors["y"], get_trials(vectors)
    if trials is None:
        return y, xp.where(are_proportions(y), vectors["sample_weight"], 1.0), vectors["sample_weight"]
    proportions = xp.where(are_proportions(y), y, xp.minimum(divide_or_default(y, trials), 1.0))
    return proportions, trials, trials * vectors.get("sample_weight", 1.0)
