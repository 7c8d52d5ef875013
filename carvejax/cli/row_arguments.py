"""Conversion of the columns that have a role to the per-row arguments of a regression."""

import argparse
from typing import Any

import numpy as np
import pandas as pd

from carvejax.data.cell_patterns import normalize_label
from carvejax.errors import InputError, Parameter
from carvejax.io.cells import parse_numbers, require_cells
from carvejax.io.numbers import NumberFormat

type RoleColumns = dict[str, pd.Series]

_NUMERIC_PARAMETERS = {
    "response": "y", "offset": "offset", "weights": "sample_weight", "trials": "trials", "entry": "entry",
}  # fmt: skip
"""The parameter that each role of numbers gives."""
_INDICATOR_LABELS = {
    "pilot_column": (("pilot", "discovery", "train"), ("fresh", "replication", "test")),
    "censored": (("censored",), ("uncensored", "not censored", "event", "observed")),
}
"""The labels for 1 and for 0 in each role, besides the answers to a question."""
_TRUE_LABELS, _FALSE_LABELS = ("1", "true", "t", "yes", "y"), ("0", "false", "f", "no", "n")


def build_row_arguments(
    columns: RoleColumns, args: argparse.Namespace, number_format: NumberFormat
) -> dict[str, Any]:
    """Return the argument of `carve_lasso` that each of `columns` gives."""
    arguments: dict[str, Any] = {
        role: columns[role] for role in ("event", "groups", "strata") if role in columns
    }
    for role, parameter in _NUMERIC_PARAMETERS.items():
        if role not in columns:
            continue
        is_duration = (
            args.family == "cox" and role in ("response", "entry") and columns[role].dtype.kind == "m"
        )
        is_label = role == "response" and args.family == "binomial" and getattr(args, "trials", None) is None
        arguments[parameter] = (
            columns[role]
            if is_duration or is_label
            else parse_numbers(columns[role], args.table, number_format)
        )
    if "pilot_column" in columns:
        arguments["pilot"] = _parse_indicator(columns["pilot_column"], "pilot_column", args.table) == 1
    if "censored" in columns:
        is_censored = _parse_indicator(columns["censored"], "censored", args.table)
        # Labels name the event in the output, where 0 and 1 would be the reverse of the file's.
        arguments["event"] = is_censored.map({1.0: "censored", 0.0: "uncensored"}).astype(object)
    return arguments


def _parse_indicator(column: pd.Series, role: str, source: str) -> pd.Series:
    """Return `column` as 0 and 1. Only a censoring indicator may have missing values."""
    true_labels, false_labels = _INDICATOR_LABELS[role]
    numbers = dict.fromkeys(_TRUE_LABELS + true_labels, 1.0) | dict.fromkeys(
        _FALSE_LABELS + false_labels, 0.0
    )
    column = column.astype(object)
    indicator = column.map(
        lambda cell: numbers.get(normalize_label(str(cell)).removesuffix(".0"), np.nan), na_action="ignore"
    ).astype(float)
    requirement = f"0 or 1, no or yes, or {false_labels[0]} or {true_labels[0]}"
    if role == "censored":
        requirement += " (for other labels, use --event)"
    is_valid = indicator.notna() | (column.isna() & (role == "censored"))
    require_cells(is_valid, column, source, str(column.name), requirement)
    return indicator


def validate_event_columns(args: argparse.Namespace) -> None:
    roles = [role for role in ("event", "censored") if getattr(args, role) is not None]
    # A formula can have the event in Surv().
    if len(roles) != (args.family == "cox") and (roles or args.formula is None):
        raise InputError("--family cox needs one of --event and --censored, and no other family takes them")
    if args.censored and args.event_label is not None:
        raise InputError(
            Parameter("event_label"), " names a value of --event; use that in place of --censored"
        )
    response_count = 1 if args.response is None else len(args.response)
    for role in roles:
        if len(getattr(args, role)) not in (1, response_count):
            raise InputError(
                f"--{role} must name one column, or one for each response; got {len(getattr(args, role))}, "
                f"and {response_count} in --{'response' if args.formula is None else 'formula'}"
            )
