"""Validation of tables with a row for each stage and a column for each effect, and of their rules."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from carvejax.data import validation
from carvejax.data.alignment import align_to_labels, is_default_index
from carvejax.data.frames import convert_from_polars
from carvejax.errors import InputError, Parameter, format_name_list
from carvejax.models.means import WaldEstimate
from carvejax.pipeline.stages import StageRules
from carvejax.selectors.rule import Rule

MAX_STAGES = 100


def validate_stage_rules(rules: Any, stage_count: int, name: str = "rules") -> StageRules:
    """Return the rules of each look. One stage has one look."""

    def convert_to_tuple(value: Any) -> tuple:
        return tuple(value) if isinstance(value, Sequence) and not isinstance(value, str) else (value,)

    stage_rules = tuple(map(convert_to_tuple, convert_to_tuple(rules)))
    if not all(look and all(isinstance(rule, Rule) for rule in look) for look in stage_rules):
        raise InputError(
            Parameter(name),
            f" must hold a rule such as TopK(k), or a list of rules, for each stage; got {rules!r}.",
        )
    if stage_count == 1 and len(stage_rules) != 1:
        raise InputError(
            Parameter(name), f" must hold the rule of the one stage; got {len(stage_rules)} entries."
        )
    if len(stage_rules) != max(stage_count - 1, 1):
        raise InputError(
            Parameter(name),
            f" must have an entry for each stage but the last, so {stage_count - 1} for "
            f"{stage_count} stages; got {len(stage_rules)}. The stages are the rows.",
        )
    return stage_rules


def describe_stage_rules(rules: StageRules) -> str:
    return ", then ".join(" and ".join(map(str, look)) for look in rules)


def _broadcast_standard_errors(se: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return `se` with `shape`. A vector is for the stages or the effects, whichever has its length."""
    if se.ndim == 1 and len(se) == shape[0]:
        if shape[0] == shape[1] and len(np.unique(se)) > 1:
            raise InputError(
                Parameter("standard_errors"),
                f" could be for the {shape[0]} stages or the {shape[1]} effects. Give it two axes.",
            )
        se = se[:, None]
    try:
        return np.broadcast_to(se, shape)
    except ValueError:
        raise InputError(
            Parameter("standard_errors"), f" must have the shape of estimates, {shape}; got {se.shape}."
        ) from None


def convert_stage_tables(estimates: Any, standard_errors: Any, names: Any) -> tuple[WaldEstimate, Any]:
    """Return `(stage_count, d)` arrays, both NaN where an effect has no estimate, and any names."""
    estimates, standard_errors = convert_from_polars(estimates), convert_from_polars(standard_errors)
    if isinstance(estimates, list | tuple) and len({np.shape(row) for row in estimates}) > 1:
        raise InputError(
            Parameter("estimates"),
            " has rows of different lengths. Give NaN for an effect that was dropped, or pass "
            "pandas.DataFrame(rows) for rows that are Series.",
        )
    if hasattr(estimates, "columns"):
        if names is None and not is_default_index(estimates.columns):
            names = estimates.columns
        if hasattr(standard_errors, "columns"):
            rows = align_to_labels(
                "standard_errors", standard_errors, estimates.index, "the rows of estimates"
            )
            standard_errors = align_to_labels(
                "standard_errors", rows.T, estimates.columns, "the columns of estimates"
            ).T
        elif validation.is_pandas(standard_errors):
            is_by_effect = (
                len(standard_errors) == estimates.shape[1]
                and standard_errors.index.isin(estimates.columns).all()
            )
            labels = estimates.columns if is_by_effect else estimates.index
            standard_errors = align_to_labels("standard_errors", standard_errors, labels, "estimates")
    values = validation.convert_to_numbers("estimates", estimates)
    if values.ndim != 2 or not 0 < len(values) <= MAX_STAGES or not values.shape[1]:
        raise InputError(
            Parameter("estimates"),
            f" must have a row for each of at most {MAX_STAGES} stages, and a column for each effect; got "
            f"shape {values.shape}.",
        )
    se = _broadcast_standard_errors(
        validation.convert_to_numbers("standard_errors", standard_errors), values.shape
    )
    if names is not None:
        names = np.asarray(names)
        validation.validate_length("names", len(names), values.shape[1], "a row of estimates")
    has_data = ~np.isnan(values)
    is_expected = np.logical_or.accumulate(has_data[::-1])[::-1] | (np.arange(len(values)) == 0)[:, None]
    for name, is_invalid, requirement in (
        (
            "estimates",
            is_expected & ~np.isfinite(values),
            "a finite number in every stage up to an effect's last",
        ),
        ("standard_errors", has_data & ~(np.isfinite(se) & (se > 0)), "finite and above 0"),
    ):
        if is_invalid.any():
            stage = int(is_invalid.any(1).argmax())
            labels = np.flatnonzero(is_invalid[stage]) if names is None else names[is_invalid[stage]]
            raise InputError(
                Parameter(name),
                f" must be {requirement}, but is not in stage {stage + 1} for {format_name_list(labels, 5)}. "
                "Correct it. The stages are the rows, so transpose a table that has a row for each effect.",
                column=labels[0],
            )
    return WaldEstimate(values, np.where(has_data, se, np.nan)), names
