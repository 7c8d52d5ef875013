"""The printed form of a result."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
lazy import pandas as pd

from carvejax.results.display import Display
from carvejax.results.multiplicity import ADJUSTMENT_NAMES

MAX_DISPLAY_ROWS = 40


def format_pvalue(neg_log10_pvalue: float) -> str:
    """Format a p-value to two significant digits, even if it is too small for a float."""
    if neg_log10_pvalue < 300:
        return f"{10**-neg_log10_pvalue:.2g}"
    exponent = np.ceil(neg_log10_pvalue)
    return f"{10 ** (exponent - neg_log10_pvalue):.1f}e-{exponent:.0f}"


def format_intervals(table: pd.DataFrame, prefix: str) -> list[str]:
    limits = zip(table[f"{prefix}lower"], table[f"{prefix}upper"], strict=True)
    return [f"[{lower:.4g}, {upper:.4g}]" for lower, upper in limits]


def format_adjusted_pvalues(table: pd.DataFrame) -> dict[str, list[str]]:
    if "adjusted_pvalue" not in table:
        return {}
    heading = f"{ADJUSTMENT_NAMES.get(table.attrs.get('adjust'), 'adjusted')} pvalue"
    return {heading: [f"{value:.2g}" if value > 1e-300 else "<1e-300" for value in table["adjusted_pvalue"]]}


def format_settings(details: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name}: {value:.4g}" if isinstance(value, float) else f"{name}: {value}"
        for name, value in details.items()
    )


def format_counts(counts: Mapping[str, int]) -> list[str]:
    width = max(len(f"{count:,}") for count in counts.values())
    return [f"{count:>{width},}  {description}" for description, count in counts.items()]


def format_footer(row_count: int, notes: Iterable[str], table_source: str) -> list[str]:
    """Return the lines below a table of `row_count` rows: the count of truncated rows, and the notes."""
    omitted_count = row_count - MAX_DISPLAY_ROWS
    lines = [f"... and {omitted_count} more rows; use {table_source} for all."] if omitted_count > 0 else []
    return lines + [f"Note: {note}" for note in notes]


def build_display(
    title: str,
    details: Mapping[str, Any],
    summary: pd.DataFrame,
    notes: Sequence[str],
    level: float,
    table_source: str = "summary()",
) -> Display:
    """Return the title, the details, the first `MAX_DISPLAY_ROWS` rows of `summary`, and the notes."""
    settings = format_settings(details)
    cells = None
    if len(summary):
        table = summary.head(MAX_DISPLAY_ROWS)
        columns = {
            "estimate": [f"{value:.4g}" for value in table["estimate"]],
            f"carved {level * 100:g}%": format_intervals(table, ""),
            "pvalue": [format_pvalue(value) for value in table["neg_log10_pvalue"]],
            **format_adjusted_pvalues(table),
            "naive": format_intervals(table, "naive_"),
            **({} if "interval_type" in details else {"split": format_intervals(table, "split_")}),
        }
        cells = pd.DataFrame(columns, table.index)
    footer = format_footer(len(summary), notes, table_source)
    return Display(f"{title}: {len(summary)} selected", [settings] if settings else [], cells, footer)
