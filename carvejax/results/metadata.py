"""The settings that a summary records in its `attrs`, and that `write_table` saves as columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy import pandas as pd

METADATA_COLUMNS = ("level", "seed", "rule", "scale", "null", "alternative", "adjust", "event")
_RULE_DETAILS = (
    *("rule", "selector", "screen", "penalty", "tuning", "l1_ratio", "positive", "adaptive"),
    *(
        "randomization",
        "target",
        "condition_on",
        "interval_type",
        "stage_correlation",
        "continuation_z",
        "clumping",
    ),
)
"""The keys of a result's `details` that define its selection."""


def describe_rule(details: Mapping[str, Any]) -> str:
    """Return the selection procedure and its settings, as in "lasso, penalty=0.3"."""
    settings = {name: details[name] for name in _RULE_DETAILS if name in details}
    default_name = (
        "marginal screening" if "screen" in settings else "lasso" if "penalty" in settings else "none"
    )
    rule_name = settings.pop("rule", settings.pop("selector", default_name))
    return ", ".join([str(rule_name), *(f"{name}={value}" for name, value in settings.items())])


def select_contrast_details(details: Mapping[str, Any]) -> dict[str, Any]:
    """Return the details of a result that also describe its contrasts."""
    return {name: value for name, value in details.items() if name in ("outcome", "seed", *_RULE_DETAILS)}


def describe_scale(ratio_name: str | None, exponentiate: bool) -> str:
    """Return what an estimate is. `ratio_name` is what an exponentiated one is called."""
    if exponentiate:
        return ratio_name or "exp(effect)"
    return f"log {ratio_name}" if ratio_name else "effect"


def build_metadata(
    level: float,
    details: Mapping[str, Any],
    scale: str,
    event: Any = None,
    null: Any = 0.0,
    alternative: str = "two-sided",
) -> dict[str, Any]:
    """Return the `attrs` of a summary. They omit a setting that does not apply, and the default test."""
    null_values = np.unique(null) if np.any(null) else np.empty(0)
    metadata = {
        "level": float(level),
        "seed": details.get("seed"),
        "rule": describe_rule(details),
        "scale": scale,
        "null": "one for each effect" if len(null_values) > 1 else next(map(float, null_values), None),
        "alternative": None if alternative == "two-sided" else alternative,
        "event": event,
    }
    return {name: value for name, value in metadata.items() if value is not None}


def append_metadata_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with a trailing column for each setting in its `attrs` that is not yet a column.

    A setting that is a mapping has a value for each entry of the column `response`.
    """
    columns = {}
    for name in METADATA_COLUMNS:
        if name not in table.attrs or name in table:
            continue
        value, convert = table.attrs[name], str if name == "event" else lambda value: value
        if not isinstance(value, Mapping):
            columns[name] = convert(value)
        elif "response" in table:
            columns[name] = [convert(value[response]) for response in table["response"]]
    return table.assign(**columns)
