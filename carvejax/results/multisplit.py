"""The result of carving many random splits of one regression."""

import warnings
from typing import Any

import numpy as np
lazy import pandas as pd

from carvejax.errors import CarvingWarning
from carvejax.results.base import BaseResult
from carvejax.results.display import Display
from carvejax.results.forest_rows import ForestRow
from carvejax.results.formatting import (
    MAX_DISPLAY_ROWS,
    format_adjusted_pvalues,
    format_footer,
    format_intervals,
    format_settings,
)
from carvejax.results.metadata import build_metadata, describe_scale
from carvejax.results.plots import draw_forest_plot
from carvejax.results.split_aggregation import SplitAggregator
from carvejax.results.summary_table import compute_tail_probability

_EFFECT_COLUMNS = ["estimate", "lower", "upper"]


class MultisplitResult(BaseResult):
    """The selections of many splits, with family-wise inference for every column.

    Attributes
    ----------
    names : (p,) array
        The names of the columns, or their positions.
    selected_masks : (split_count, p) boolean array
        The columns that each split selected or kept.
    seeds : (split_count,) array
        With `seed=seeds[i]`, a single analysis draws split i.
    target : {"full", "selected"}
    details : dict
    notes : list of str
        The first states the target and what it assumes.
    """

    def __init__(
        self,
        aggregator: SplitAggregator,
        names: np.ndarray,
        selected_masks: np.ndarray,
        seeds: np.ndarray,
        rows: list[ForestRow],
        *,
        details: dict[str, Any],
        notes: list[str],
        ratio: str | None,
        event_label: Any,
    ) -> None:
        """`rows` describes, for the plot, the columns that a majority of the splits selected."""
        self.names, self.selected_masks, self.seeds = names, selected_masks, seeds
        self.details, self.notes, self.ratio, self.event_label = details, notes, ratio, event_label
        self.target = details["target"]
        self._aggregator, self._rows = aggregator, rows

    @property
    def selection_frequency(self) -> np.ndarray:
        return self.selected_masks.mean(0)

    def summary(self, level: float = 0.95, *, exponentiate: bool = False) -> pd.DataFrame:
        """Return `selection_frequency`, `estimate`, `lower`, `upper` and `adjusted_pvalue` of every column.

        The intervals cover together with probability at least `level`, and one excludes 0 exactly when
        `adjusted_pvalue` is below 1 - `level`. A column that at most half of the splits selected has the
        whole line, a p-value of 1 and no estimate.
        """
        aggregated = self._aggregator.compute_summary(compute_tail_probability(level, "two-sided"))
        if aggregated.unsolved_count:
            warnings.warn(
                f"The selection event is numerically singular for {aggregated.unsolved_count} pairs of a "
                "split and a column, which therefore give no bounds. A higher penalty avoids this.",
                CarvingWarning,
                stacklevel=2,
            )
        table = np.repeat([[np.nan], [-np.inf], [np.inf], [0.0]], len(self.names), 1)
        table[:, self._aggregator.majority_mask] = aggregated[:4]
        with np.errstate(over="ignore"):
            effects = np.exp(table[:3]) if exponentiate else table[:3]
        columns = {
            "selection_frequency": self.selection_frequency,
            **dict(zip(_EFFECT_COLUMNS, effects, strict=True)),
            "adjusted_pvalue": np.exp(table[3]),
        }
        frame = pd.DataFrame(columns, pd.Index(self.names.tolist(), name="name", tupleize_cols=False))
        metadata = build_metadata(
            level, self.details, describe_scale(self.ratio, exponentiate), self.event_label
        )
        frame.attrs = metadata | {"adjust": f"family-wise over {self._describe_split_count()}"}
        return frame

    def plot(self, level: float = 0.95, *, exponentiate: bool = False, **options: Any) -> Any:
        """Draw a forest plot of the columns that most splits selected, and return the matplotlib axes.

        Each label has the selection frequency. The `options` are those of `Result.plot`.
        """
        summary = self.summary(level)[self._aggregator.majority_mask]
        rows = [
            row._replace(label=f"{row.label} ({frequency:.0%})")
            for row, frequency in zip(self._rows, summary["selection_frequency"], strict=True)
        ]
        summary = summary.assign(neg_log10_pvalue=-np.log10(summary["adjusted_pvalue"].clip(lower=1e-300)))
        ax = draw_forest_plot(
            summary, describe_scale(self.ratio, exponentiate), outcome=self.details.get("outcome"),
            exponentiate=exponentiate, describe_rows=lambda indices: [rows[index] for index in indices],
            **options,
        )  # fmt: skip
        ax.set_xlabel(ax.get_xlabel().replace("% intervals", "% simultaneous intervals", 1))
        if not rows:
            ax.set_title("No column was selected in most splits")
        return ax

    def _describe_split_count(self) -> str:
        return "1 split" if len(self.seeds) == 1 else f"{len(self.seeds)} splits"

    def _build_display(self, summary: pd.DataFrame, level: float, table_source: str) -> Display:
        """Show the columns that were ever selected, the most frequent and most significant first."""
        shown = summary[summary["selection_frequency"] > 0].sort_values(
            ["selection_frequency", "adjusted_pvalue"], ascending=[False, True], kind="stable"
        )
        table = shown.head(MAX_DISPLAY_ROWS)
        cells = {
            "selected": [f"{value:.0%}" for value in table["selection_frequency"]],
            "estimate": ["" if np.isnan(value) else f"{value:.4g}" for value in table["estimate"]],
            f"simultaneous {level * 100:g}%": format_intervals(table, ""),
            **format_adjusted_pvalues(table),
        }
        title = (
            f"Carved regression over {self._describe_split_count()}: {len(shown)} of {len(summary)} "
            f"columns ever selected, {(summary['adjusted_pvalue'] < 1 - level).sum()} significant"
        )
        footer = format_footer(len(shown), self.notes, table_source)
        return Display(
            title,
            [format_settings(self.details)],
            pd.DataFrame(cells, table.index) if len(table) else None,
            footer,
        )
