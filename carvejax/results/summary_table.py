"""The columns of a summary table, from the carved, naive and split inferences."""

from functools import cache
from typing import Any

import numpy as np
lazy import pandas as pd

from carvejax.data.validation import validate_confidence_level
from carvejax.laws.law import convert_to_log_pvalue, validate_alternative
from carvejax.results.inference import InferenceSummary, Wald

_BASELINE_COLUMNS = ("estimate", "lower", "upper", "pvalue")
COLUMNS = (
    *_BASELINE_COLUMNS,
    "neg_log10_pvalue",
    "mle",
    *(f"{baseline}_{column}" for baseline in ("naive", "split") for column in _BASELINE_COLUMNS),
)
_IS_ON_EFFECT_SCALE = [not column.endswith("pvalue") for column in COLUMNS]


def compute_tail_probability(level: float, alternative: str) -> float:
    validate_alternative(alternative)
    return (1 - validate_confidence_level(level)) / (2 if alternative == "two-sided" else 1)


def apply_alternative(
    lower: np.ndarray, upper: np.ndarray, alternative: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the confidence limits, with the one that a one-sided interval lacks made infinite."""
    if alternative == "less":
        return np.full(len(upper), -np.inf), upper
    return lower, np.full(len(lower), np.inf) if alternative == "greater" else upper


def compute_summary_columns(
    carved: InferenceSummary, naive: Wald, split: Wald, tail: float, null: np.ndarray, alternative: str
) -> list[np.ndarray]:
    """Return the values of `COLUMNS`."""
    columns: list[np.ndarray] = []
    for summary in (carved, naive.compute_summary(tail, null), split.compute_summary(tail, null)):
        log_pvalue = convert_to_log_pvalue(summary.log_odds, alternative)
        columns += [
            summary.estimate,
            *apply_alternative(summary.lower, summary.upper, alternative),
            np.exp(log_pvalue),
        ]
        if summary is carved:
            columns += [np.abs(log_pvalue) / np.log(10), summary.mle]
    return columns


@cache
def _get_column_index() -> pd.Index:
    return pd.Index(COLUMNS)


def build_summary_frame(
    table: np.ndarray, index: pd.Index, exponentiate: bool, metadata: dict[str, Any]
) -> pd.DataFrame:
    """Return a frame of `table`, which has a row for each of `COLUMNS` and is changed in place."""
    if exponentiate:
        with np.errstate(over="ignore"):
            table[_IS_ON_EFFECT_SCALE] = np.exp(table[_IS_ON_EFFECT_SCALE])
    frame = pd.DataFrame(table.T, index, _get_column_index().view(), copy=False)
    frame.attrs = metadata
    return frame
