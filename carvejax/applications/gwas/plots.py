"""Scatter plots of effects, with their intervals."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
lazy import matplotlib.pyplot as plt

BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#777777"
# Beyond this many points, their intervals would hide them.
_MAX_INTERVAL_COUNT = 400


def prepare_axes(ax: Any, x_label: str, y_label: str) -> Any:
    ax = plt.subplots(figsize=(5.6, 4.8), layout="constrained")[1] if ax is None else ax
    ax.set_xlabel(x_label, parse_math=False)
    ax.set_ylabel(y_label, parse_math=False)
    ax.axhline(0, color="black", linewidth=0.6)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def draw_points(ax: Any, x: np.ndarray, y: np.ndarray, limits: Any, color: str, label: str) -> None:
    """Draw the points, and any vertical intervals, which do not stretch the axes beyond twice their range."""
    is_dense = len(x) > _MAX_INTERVAL_COUNT
    ax.plot(x, y, "o", color=color, markersize=2 if is_dense else 3.5, label=label, rasterized=is_dense)
    if limits is not None and len(x) and not is_dense:
        reach = 2 * max(np.abs(x).max(), np.nanmax(np.abs(y), initial=0))
        ax.vlines(x, *np.clip(limits, -reach, reach), color=color, linewidth=0.7, alpha=0.45)


def _finish_comparison(ax: Any, title: str, is_empty: bool) -> Any:
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8, linestyle="--", label="equal to the discovery")
    ax.set_xlim(left=0)
    ax.set_title("Nothing was selected" if is_empty else title, size=10)
    ax.legend(frameon=False, loc="upper left", fontsize=9)
    return ax


def draw_correction_plot(summary: pd.DataFrame, scale: str, ax: Any) -> Any:
    """Draw the corrected effects against the discovery's, each on the allele that the discovery raises."""
    signs, x = np.sign(summary["discovery_beta"].to_numpy()), np.abs(summary["discovery_beta"].to_numpy())
    ax = prepare_axes(ax, f"discovery {scale}", f"corrected {scale}")
    label = (
        f"carved, with {summary.attrs['level'] * 100:g}% intervals"
        if len(x) <= _MAX_INTERVAL_COUNT
        else "carved"
    )
    draw_points(
        ax,
        x,
        signs * summary["estimate"].to_numpy(),
        signs * summary[["lower", "upper"]].to_numpy().T,
        BLUE,
        label,
    )
    if "shrinkage_estimate" in summary:
        draw_points(
            ax, x, signs * summary["shrinkage_estimate"].to_numpy(), None, ORANGE, "shrinkage estimate"
        )
    return _finish_comparison(ax, f"Hits before and after correction ({len(x):,})", not len(x))


def draw_replication_plot(summary: pd.DataFrame, scale: str, ax: Any) -> Any:
    """Draw the replication's effects against the discovery's, and mark the hits whose stages disagree."""
    signs, x = np.sign(summary["discovery_beta"].to_numpy()), np.abs(summary["discovery_beta"].to_numpy())
    ax, level = prepare_axes(ax, f"discovery {scale}", f"replication {scale}"), summary.attrs["level"]
    y, disagrees = signs * summary["replication_beta"].to_numpy(), summary["stages_disagree"].to_numpy(bool)
    limits = y + np.outer([-1, 1], ndtri((1 + level) / 2) * summary["replication_se"].to_numpy())
    for mask, color, label in (
        (~disagrees, BLUE, "consistent with selection"),
        (disagrees, ORANGE, "the stages disagree"),
    ):
        if mask.any():
            draw_points(ax, x[mask], y[mask], limits[:, mask], color, label)
    return _finish_comparison(
        ax, f"Hits in the replication ({len(x):,}), with {level * 100:g}% intervals", not len(x)
    )
