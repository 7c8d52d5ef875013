"""The ranges of a regression's per-row vectors, as masks that also work on traced arrays."""

import numpy as np

from carvejax.data.trials import RangeCheck, are_proportions, check_count_ranges, get_trials
from carvejax.models.base import Model
from carvejax.models.binomial import Binomial
from carvejax.numerics.arrays import Array, get_namespace

# Above this, float64 no longer holds every whole number.
MAX_COUNT = 1e15


def get_indicator_name(model: Model) -> str | None:
    """Return the parameter that says which rows have an event, if the model has one."""
    return {"binary": "y", "survival": "event"}.get(model.response_type)


def find_weighted_rows(vectors: dict[str, Array]) -> Array:
    """Return the mask of the rows whose weight and trials are not 0. The others are as if absent."""
    mask = np.ones(len(vectors["y"]), bool)
    for factor in (vectors.get("sample_weight"), get_trials(vectors)):
        mask = mask if factor is None else mask & (factor != 0)
    return mask


def accepts_proportions(model: Model, vectors: dict[str, Array]) -> bool:
    return isinstance(model, Binomial) and bool(vectors.keys() & {"sample_weight", "trials", "failures"})


def check_ranges(model: Model, vectors: dict[str, Array]) -> list[RangeCheck]:
    y, weights, checks = vectors["y"], vectors.get("sample_weight"), list[RangeCheck]()
    if model.response_type == "count":
        checks.append(("y", y, ~((y < 0) | (y > MAX_COUNT)), "a count, from 0 to 1e15"))
    if model.response_type == "survival":
        checks.append(("y", y, ~(y < 0), "a time, at least 0"))
    if "entry" in vectors:
        checks.append(("entry", vectors["entry"], ~(vectors["entry"] >= y), "below the row's time in y"))
    if vectors.keys() & {"trials", "failures"}:
        checks += check_count_ranges(vectors)
    elif name := get_indicator_name(model):
        values = vectors[name]
        is_valid = (values == 0) | (values == 1) | get_namespace(values).isnan(values)
        is_valid = is_valid | are_proportions(y) if accepts_proportions(model, vectors) else is_valid
        checks.append((name, values, is_valid, "0 or 1"))
    if weights is None:
        return checks
    checks.append(("sample_weight", weights, ~(weights < 0), "at least 0"))
    return [(name, values, is_valid | (weights == 0), text) for name, values, is_valid, text in checks]
