"""Plots of a study's table. Each returns the matplotlib axes."""

from typing import Any

import numpy as np
lazy import matplotlib.pyplot as plt
lazy import pandas as pd

from carvejax.errors import InputError, Parameter
from carvejax.simulate.studies import format_ecdf_key

METHOD_COLOURS = {"carve": "#0072B2", "split": "#777777", "naive": "#D55E00"}


def prepare_axes(ax: Any, height: float = 3.8, width: float = 6.0, panel_count: int = 1) -> Any:
    """Return `ax`, or new axes of the given size in inches if it is None, without top and right spines."""
    if ax is None:
        ax = plt.subplots(1, panel_count, figsize=(width, height), layout="constrained")[1]
    for panel in np.ravel(ax):
        panel.spines[["top", "right"]].set_visible(False)
    return ax


def _require_columns(name: str, table: pd.DataFrame, columns: list[str], source: str) -> None:
    missing_columns = [column for column in columns if column not in table]
    if missing_columns:
        raise InputError(
            Parameter(name), f" must come from {source}; it lacks the columns {missing_columns}."
        )


def _build_row_labels(table: pd.DataFrame, columns: list[str]) -> list[str]:
    """Return each row's values in those of `columns` that vary between rows."""
    _require_columns("table", table, ["setting", "errors", "method", "coverage"], "study or paper_table")
    if table.empty:
        raise InputError(Parameter("table"), " must have at least one row; got 0.")
    varying_columns = [column for column in columns if table[column].nunique() > 1] or columns[:1]
    return [", ".join(map(str, row)) for row in table[varying_columns].itertuples(index=False)]


def plot_pivots(table: pd.DataFrame, ax: Any = None) -> Any:
    """Plot the empirical CDF of each row's pivot at the true value. A valid pivot follows the diagonal."""
    labels, ecdfs = _build_row_labels(table, ["method", "setting", "errors"]), table.attrs.get("ecdf", {})
    keys = [format_ecdf_key(*row) for row in table[["setting", "errors", "method"]].itertuples(index=False)]
    missing_keys = [key for key in keys if key not in ecdfs]
    if missing_keys:
        raise InputError(
            Parameter("table"),
            f'.attrs["ecdf"] has no entry for {missing_keys[0]!r}. Pass rows from one `study` call, with '
            "`setting`, `errors` and `method` unchanged.",
        )
    ax = prepare_axes(ax, 4.0, 4.4)
    ax.plot([0, 1], [0, 1], color="black", linewidth=0.6, linestyle="--")
    for key, label in zip(keys, labels, strict=True):
        ax.plot(np.linspace(0, 1, len(ecdfs[key])), ecdfs[key], label=label, color=METHOD_COLOURS.get(label))
    ax.set(xlabel="pivot at the truth", ylabel="empirical CDF", xlim=(0, 1), ylim=(0, 1))
    ax.legend(frameon=False)
    return ax


def _plot_metric(table: pd.DataFrame, column: str, ax: Any) -> Any:
    """Draw a dot plot of `column` by setting and method, with error bars of two standard errors."""
    labels = np.array(_build_row_labels(table, ["setting", "errors"]))
    label_indices = {label: index for index, label in enumerate(dict.fromkeys(labels))}
    ax = prepare_axes(ax, 1.4 + 0.36 * len(label_indices))
    for offset, (method, colour) in zip((0.0, 0.22, -0.22), METHOD_COLOURS.items(), strict=True):
        mask = (table["method"] == method).to_numpy()
        if mask.any():
            x, y = table[column][mask], [label_indices[label] + offset for label in labels[mask]]
            half_widths = 2 * table[f"{column}_se"][mask]
            ax.errorbar(x, y, xerr=half_widths, fmt="o", markersize=4, color=colour, label=method)
    ax.set_yticks(range(len(label_indices)), list(label_indices), parse_math=False)
    ax.set(ylim=(len(label_indices) - 0.4, -0.6), xlabel=f"{column}, with two Monte Carlo errors")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def plot_coverage(table: pd.DataFrame, ax: Any = None) -> Any:
    """Plot each method's coverage in each setting, against the nominal level."""
    ax = _plot_metric(table, "coverage", ax)
    for level in table["level"].unique():
        ax.axvline(level, color="black", linewidth=0.6)
    return ax


def plot_length(table: pd.DataFrame, ax: Any = None) -> Any:
    """Plot each method's mean interval length in each setting."""
    return _plot_metric(table, "length", ax)


def plot_split_lengths(lengths: pd.DataFrame, ax: Any = None) -> Any:
    """Draw box plots of the finite lengths from `split_lengths` against the pilot fraction (Figure 2)."""
    _require_columns("lengths", lengths, ["pilot", "method", "length"], "split_lengths")
    ax, fractions = prepare_axes(ax), sorted(lengths["pilot"].unique())
    finite_rows = lengths[np.isfinite(lengths["length"])]
    for offset, method in ((-0.18, "carve"), (0.18, "split")):
        rows, colour = finite_rows[finite_rows["method"] == method], METHOD_COLOURS[method]
        style = {f"{part}props": {"color": colour} for part in ("box", "whisker", "cap", "median")}
        groups = [rows["length"][rows["pilot"] == fraction] for fraction in fractions]
        ax.boxplot(
            groups, positions=np.arange(len(fractions)) + offset, widths=0.3, showfliers=False, **style
        )
        ax.plot([], [], color=colour, label=method)
    ax.set_xticks(range(len(fractions)), [f"{fraction:.2g}" for fraction in fractions])
    ax.set(xlabel="pilot share", ylabel="interval length")
    ax.legend(frameon=False)
    return ax
