"""Coding of a binary outcome as 0 and 1. Sort order never decides which value is the event."""

import re
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from carvejax.errors import InputError, MessagePart, Parameter

# Any spelling on the left is the event when it is paired with one on the right.
_CONVENTIONAL_PAIRS = tuple(
    (set(events.split("|")), set(non_events.split("|")))
    for events, non_events in (
        ("1", "0|-1"),
        ("true|t", "false|f"),
        ("yes|y|ja|oui|si|sí", "no|n|nein|nee|non"),
        ("case|cases", "control|controls|ctrl"),
        ("dead|death|deceased|died", "alive|living|survived|censored"),
        ("event|failed|failure|relapse|uncensored|not censored", "censored"),
        ("positive|pos|+", "negative|neg|-"),
        ("present", "absent"),
        ("affected", "unaffected"),
        ("disease|diseased|sick", "healthy|control"),
        ("malignant", "benign"),
    )
)
# Survival analysis calls its event a failure, so this pair is conventional only for a binomial outcome.
_BINOMIAL_PAIR = ({"success"}, {"failure"})
_NEGATION_PREFIX = "(no |not |non ?)"
_SURVIVAL_WORD = re.compile(r"surviv|alive|living|free|censor")
# Under these names, 1 means censored in some data sets and an event in others.
_CENSORING_NAME = re.compile(r"(is ?)?(cnsr|censor(ed|ing)?|alive|surviv(ed|or))")


class BinaryOutcome(NamedTuple):
    values: np.ndarray
    """1 for the event, 0 otherwise, and NaN for a missing value."""
    event_label: Any
    description: str
    """Such as "case against control"."""


def _normalize_label(label: Any) -> str:
    """Return a key that is equal for 1, 1.0 and "1", and for spellings that differ in case or spacing."""
    if isinstance(label, bool | np.bool_):
        return str(label).lower()
    text = str(label).strip().casefold()
    try:
        return f"{float(text):.15g}"
    except ValueError:
        return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", text)


def _is_conventional_event(key: str, other_keys: list[str], is_survival: bool) -> bool:
    pairs = (*_CONVENTIONAL_PAIRS, *([] if is_survival else [_BINOMIAL_PAIR]))
    if any(key in events and non_events.issuperset(other_keys) for events, non_events in pairs):
        return True
    if len(other_keys) != 1 or any(key in non_events for _, non_events in pairs):
        return False
    if is_survival and _SURVIVAL_WORD.search(key):
        return False
    return re.fullmatch(_NEGATION_PREFIX + re.escape(key), other_keys[0]) is not None


def _format_label(label: Any) -> str:
    return _normalize_label(label) if isinstance(label, float) else str(label).strip()


def _find_event_key(
    name: str, labels: dict[str, Any], is_ordered: bool, event_label: Any, is_survival: bool
) -> str | None:
    """Return the event's key in `labels`, or None if the only label is a conventional non-event."""
    keys, listed = list(labels), ", ".join(repr(_format_label(label)) for label in list(labels.values())[:5])
    # Competing events may be censored, if the event is named.
    if len(keys) > 2 and not (is_survival and event_label is not None):
        remedy: list[MessagePart] = (
            [", or name the event with ", Parameter("event_label")] if is_survival else []
        )
        if not is_survival and name == "y" and all(isinstance(label, Real) for label in labels.values()):
            remedy = [", or give the size of each count or proportion as ", Parameter("trials")]
        raise InputError(
            Parameter(name), f" must take two values, but has {len(keys)}: {listed}. Recode it", *remedy, "."
        )
    if event_label is not None:
        for key, label in labels.items():
            if key == _normalize_label(event_label) or (isinstance(label, Real) and label == event_label):
                return key
        raise InputError(
            Parameter("event_label", event_label), " is not a value of ", Parameter(name),
            f", which has {listed}.",
        )  # fmt: skip
    for key in keys:
        if _is_conventional_event(key, [other for other in keys if other != key], is_survival):
            if is_ordered and key != keys[-1]:
                raise InputError(
                    Parameter(name), f" has the ordered levels {listed}, but by convention the first is ",
                    "the event. Name the event with ", Parameter("event_label"), ".",
                )  # fmt: skip
            return key
    if is_ordered and len(keys) == 2:
        return keys[1]
    if len(keys) < 2 and any(non_events.issuperset(keys) for _, non_events in _CONVENTIONAL_PAIRS):
        return None
    raise InputError(
        Parameter(name), f" has the values {listed}, and no convention says which is the event. ",
        "Name it with ", Parameter("event_label"), ".",
    )  # fmt: skip


def _require_explicit_labels(name: str, column: Any, values: Any) -> None:
    """Raise `InputError` if `values` only answer the question in the name `column`."""
    answers = set[str]().union(*(spellings for pair in _CONVENTIONAL_PAIRS[:3] for spellings in pair))
    if answers.issuperset(map(_normalize_label, pd.factorize(values)[1].tolist())):
        raise InputError(
            Parameter(name), f" is the column {column!r}, which may mark the censored rows. Give the value ",
            "that marks an event as ", Parameter("event_label"), ".", column=column,
        )  # fmt: skip


def encode_binary(
    name: str, values: Any, event_label: Any = None, is_survival: bool = False
) -> BinaryOutcome:
    """Return the vector `values` as 0 and 1. `name` is its parameter, for errors.

    The event is `event_label`, the later level of an ordered categorical, or the conventional one of a pair
    such as 0 and 1, no and yes, or control and case. Anything else raises `InputError`.
    """
    if isinstance(values, np.ma.MaskedArray):
        values = np.array(values.tolist(), object)
    if getattr(values, "ndim", 1) == 2 and values.shape[1] == 1:
        values = values.iloc[:, 0] if hasattr(values, "iloc") else values[:, 0]
    dtype, column = getattr(values, "dtype", None), getattr(values, "name", None)
    is_ordered = bool(getattr(dtype, "ordered", False))
    if not is_ordered:
        values = np.asarray(values, dtype if isinstance(dtype, np.dtype) else object)
    if values.ndim != 1:
        raise InputError(Parameter(name), f" must be one-dimensional, but has shape {values.shape}.")
    if is_survival and event_label is None and _CENSORING_NAME.fullmatch(_normalize_label(column)):
        _require_explicit_labels(name, column, values)
    if not is_ordered and event_label is None and values.dtype.kind in "biuf":
        numbers = values.astype(float)
        if ((numbers == 0) | (numbers == 1) | np.isnan(numbers)).all():
            non_event, event = (False, True) if values.dtype.kind == "b" else (0, 1)
            return BinaryOutcome(numbers, event, f"{event} against {non_event}")
    codes, unique_values = pd.factorize(values, sort=is_ordered)
    keys = [_normalize_label(value) for value in unique_values.tolist()]
    labels = dict(zip(keys, unique_values.tolist(), strict=True))
    event_key = _find_event_key(name, labels, is_ordered, event_label, is_survival)
    numbers = np.array([*(key == event_key for key in keys), np.nan])[codes]
    event = labels.pop(event_key) if event_key is not None else 1
    others = " or ".join(sorted(map(_format_label, labels.values()))) or "nothing else"
    event = int(event) if isinstance(event, float) and event.is_integer() else event
    return BinaryOutcome(numbers, event, f"{_format_label(event)} against {others}")
