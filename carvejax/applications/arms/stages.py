"""The order of the labels of the stage column."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from carvejax.applications.arms.labels import (
    IDENTIFIER_WORDS,
    encode_labels,
    encode_roles,
    split_words,
    varies_within,
)
from carvejax.data.cell_patterns import normalize_label
from carvejax.data.stage_tables import MAX_STAGES
from carvejax.errors import InputError, Parameter, format_name_list
from carvejax.io.names import find_name, normalize_name
from carvejax.io.source import attribute_errors_to

_PILOT_LABELS = {
    "pilot",
    "first",
    "discovery",
    "selection",
    "explore",
    "exploration",
    "exploratory",
    "screening",
}
_STAGE_WORDS = {"stage", "phase", "wave", "round"}
_QUALIFIERS = IDENTIFIER_WORDS | {"test", "experiment", "study", "trial"}
_INDICATOR_WORDS = {"is", "in", "flag"}
# Each pair is sorted, so its second label is the true one.
_INDICATOR_LABELS = (("0", "1"), ("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y"))
_ORDINAL_LABELS = (("1", "2"), ("i", "ii"))
_ORDINALS = (
    ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x"),
    ("", "first", "second", "third", "fourth", "fifth"),
    ("", "pilot", "interim", "final"),
)


class StageOrder(NamedTuple):
    """What the user says about the labels: the first of two, or all of them in order."""

    pilot_stage: str | None = None
    stages: Sequence[str] | None = None


def assign_stages(
    labels: pd.Series | None, name: str, order: StageOrder, source: str
) -> tuple[Any, list[str], dict[str, str]]:
    """Return the stage of each of `labels`, the stages in order, and their labels for the report.

    The first stage is "pilot", and the last of several is "fresh". `name` is the labels' column.
    """
    if labels is None:
        if order != (None, None):
            raise InputError(
                f"{source}: no column has the role 'stage'; name it with ",
                Parameter("columns", {"stage": "COLUMN"}),
            )
        return "pilot", ["pilot"], {"stages": "1"}
    normalized_labels = labels.map({label: _normalize_stage(label) for label in labels.unique()})
    stages = _sort_stages(sorted(normalized_labels.unique()), name, order, source)
    stage_names = ["pilot", *(f"interim {index}" for index in range(1, len(stages) - 1)), "fresh"][
        : len(stages)
    ]
    spellings = {stage: min(labels[normalized_labels == stage].unique()) for stage in stages}
    description = (
        {"pilot": spellings[stages[0]]}
        if len(stages) == 2
        else {"stages": " < ".join(spellings.values()) if len(stages) > 1 else "1"}
    )
    return normalized_labels.map(dict(zip(stages, stage_names, strict=True))), stage_names, description


def reject_unassigned_stage(rows: pd.DataFrame, other_columns: pd.DataFrame, source: str) -> None:
    """Raise `InputError` if a table without a stage column has one under another name."""
    cells = encode_roles(rows, ["experiment", "arm"])
    for name, column in other_columns.items():
        codes = encode_labels(column)
        if codes.max() >= MAX_STAGES or not varies_within(cells, codes):
            continue
        has_pilot_label = any(
            normalize_name(str(label)) in _PILOT_LABELS
            for label in column[~pd.Series(codes).duplicated().to_numpy()]
        )
        if has_pilot_label or split_words(name) & (
            _STAGE_WORDS | _PILOT_LABELS - {"first"} | {"look", "interim", "fresh"}
        ):
            raise InputError(
                f"{source}: no column has the role 'stage', but column {name!r} looks like one; set ",
                Parameter("columns", {"stage": name}),
                ", or delete the column if all the rows chose the winner",
                column=name,
            )


def _normalize_stage(label: str) -> str:
    return normalize_name(normalize_label(label)).removesuffix("_0")


def _parse_ordinal(stage: str) -> int | None:
    ordinal = re.sub(r"^(stage|phase|wave|round|look)_?", "", stage)
    return (
        int(ordinal)
        if ordinal.isdecimal()
        else next((names.index(ordinal) for names in _ORDINALS if ordinal in names), None)
    )


def _sort_stages(stages: list[str], name: str, order: StageOrder, source: str) -> list[str]:
    if len(stages) > MAX_STAGES:
        raise InputError(
            f"{source}: column {name!r} has {len(stages):,} stages, and the limit is {MAX_STAGES}; give days "
            "the role 'period'"
        )
    if order.stages is not None:
        with attribute_errors_to("stages"):
            ordered = [
                stages[find_name(stages, _normalize_stage(label), source, "stage")] for label in order.stages
            ]
        if sorted(ordered) != stages:
            raise InputError(
                Parameter("stages"),
                f" must name each of {format_name_list(stages)} once; got {format_name_list(order.stages)}",
            )
    elif len(stages) == 2:
        pilot = _choose_pilot(stages, name, order.pilot_stage, source)
        ordered = sorted(stages, key=lambda stage: stage != pilot)
    else:
        ordinals = dict(zip(map(_parse_ordinal, stages), stages, strict=True))
        if len(stages) > 1 and (None in ordinals or len(ordinals) < len(stages)):
            raise InputError(
                f"{source}: cannot infer the order of the stages {format_name_list(stages)} of column "
                f"{name!r}; "
                "correct the labels, or give them in order with ",
                Parameter("stages"),
            )
        ordered = [ordinals[ordinal] for ordinal in sorted(ordinals, key=lambda ordinal: ordinal or 0)]
    if (
        order.pilot_stage is not None
        and len(stages) != 2
        and _normalize_stage(order.pilot_stage) != ordered[0]
    ):
        raise InputError(
            Parameter("pilot_stage"),
            f" must be the first of the stages {format_name_list(ordered)}; omit it, or order them with ",
            Parameter("stages"),
        )
    return ordered


def _choose_pilot(stages: list[str], name: str, pilot_stage: str | None, source: str) -> str:
    if pilot_stage is not None:
        with attribute_errors_to("pilot_stage"):
            return stages[find_name(stages, pilot_stage, source, "stage")]
    if (pilot := _infer_pilot(stages, name)) is None:
        raise InputError(
            f"{source}: cannot infer the pilot from the stages {format_name_list(stages)} of column "
            f"{name!r}; set ",
            Parameter("pilot_stage"),
            " to one of them",
        )
    return pilot


def _infer_pilot(stages: list[str], name: str) -> str | None:
    ordinals = tuple(stage.removeprefix("stage").removeprefix("phase").strip("_") for stage in stages)
    if ordinals in _INDICATOR_LABELS:
        words = split_words(name) - _QUALIFIERS
        if words & _PILOT_LABELS and words <= _PILOT_LABELS | _STAGE_WORDS | _INDICATOR_WORDS:
            return stages[1]
        return stages[0] if ordinals == ("0", "1") and words and words <= _STAGE_WORDS else None
    if ordinals in _ORDINAL_LABELS:
        return stages[0]
    candidates = _PILOT_LABELS.intersection(stages)
    return candidates.pop() if len(candidates) == 1 else None
