"""The forest plot."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
lazy import matplotlib.pyplot as plt
lazy import pandas as pd
lazy from matplotlib.font_manager import FontProperties
lazy from matplotlib.textpath import text_to_path
lazy from matplotlib.transforms import offset_copy

from carvejax.data.validation import validate_integer
from carvejax.results.forest_rows import ForestRow
lazy from carvejax.results import forest_axis


class _SeriesStyle(NamedTuple):
    name: str
    prefix: str
    color: str
    marker: str
    y_offset: float
    line_width: float


# The markers differ too, so that the series can be told apart in grayscale.
_SERIES_STYLES = (
    _SeriesStyle("carved", "", "#0072B2", "o", 0.0, 2.0),
    _SeriesStyle("naive", "naive_", "#D55E00", "s", -0.25, 0.9),
    _SeriesStyle("split", "split_", "#777777", "D", 0.25, 0.9),
)
_MAX_LABEL_WIDTH = 36
# In points.
_FONT_SIZE, _INDENT, _COLUMN_GAP = 9, 10, 12
# In inches.
_AXES_WIDTH, _ROW_HEIGHT, _COMPACT_ROW_HEIGHT, _FRAME_HEIGHT = 3.9, 0.33, 0.24, 1.0
_MIN_COMPACT_ROW_COUNT = 25
_HEADER_HEIGHT = 0.7
"""As a fraction of a row."""


def _wrap_label(label: str) -> str:
    """Return at most two lines. A longer label loses its middle, since names often differ at the end."""
    lines = [label] if len(label) <= _MAX_LABEL_WIDTH else textwrap.wrap(label, _MAX_LABEL_WIDTH)
    return "\n".join(lines) if len(lines) <= 2 else f"{lines[0]}\n…{label[1 - _MAX_LABEL_WIDTH :]}"


def _measure_width(texts: Iterable[str], weight: str = "normal") -> float:
    """Return the width in points of the widest line."""
    font = FontProperties(size=_FONT_SIZE, weight=weight)
    lines = [line for text in texts for line in text.splitlines()]
    return max(
        (text_to_path.get_text_width_height_descent(line, font, False)[0] for line in lines), default=0
    )


def _assign_positions(rows: Sequence[ForestRow]) -> tuple[np.ndarray, dict[float, str]]:
    """Return the vertical position of each row, and the header at each position that has one."""
    positions, headers, position = np.empty(len(rows)), {}, 0.0
    for index, row in enumerate(rows):
        if row.group is not None and (index == 0 or rows[index - 1].group != row.group):
            headers[position] = header = _wrap_label(row.group)
            position += 1 if "\n" in header else _HEADER_HEIGHT
        positions[index], position = position, position + 1
    return positions, headers


def _draw_labels(
    ax: Any, rows: Sequence[ForestRow], positions: np.ndarray, headers: dict[float, str]
) -> float:
    """Label the rows as major ticks and the headers as minor ticks, aligned left. Return their width."""
    labels = [_wrap_label(row.label) for row in rows]
    width = max(_measure_width(labels) + _INDENT * bool(headers), _measure_width(headers.values(), "bold"))
    ax.tick_params("y", which="both", length=0, pad=width + _COLUMN_GAP, labelsize=_FONT_SIZE)
    ax.set_yticks(positions, labels, ha="left", parse_math=False)
    ax.set_yticks(list(headers), headers.values(), minor=True, ha="left", weight="bold", parse_math=False)
    for row, text in zip(rows, ax.get_yticklabels(), strict=True):
        if row.group is not None:
            text.set_transform(
                offset_copy(text.get_transform(), ax.get_figure(root=True), _INDENT, units="points")
            )
    return width + _COLUMN_GAP


def _draw_number_columns(ax: Any, positions: np.ndarray, columns: dict[str, list[str]]) -> float:
    """Write `columns` to the right of the axes, under their headings. Return their width."""
    width, style = 0.0, {"textcoords": "offset points", "ha": "right", "size": _FONT_SIZE}
    for heading, cells in columns.items():
        width += _COLUMN_GAP + max(_measure_width(cells), _measure_width([heading], "bold"))
        ax.annotate(heading, (1, 1), (width, 4), ax.transAxes, va="bottom", weight="bold", **style)
        for position, cell in zip(positions, cells, strict=True):
            ax.annotate(cell, (1, position), (width, 0), ax.get_yaxis_transform(), va="center", **style)
    return width


def _draw_series(ax: Any, style: _SeriesStyle, positions: np.ndarray, intervals: np.ndarray) -> Any:
    """Draw intervals with an arrow at each end that is beyond the axis. Return the legend's handle."""
    (left, right), (estimates, lower, upper) = ax.get_xlim(), intervals
    y, size = positions + style.y_offset, 1.2 + 2 * style.line_width
    ax.hlines(y, lower.clip(left, right), upper.clip(left, right), style.color, linewidths=style.line_width)
    options = {"color": style.color, "linestyle": "none", "clip_on": False}
    for limit, is_beyond, marker in ((left, lower <= left, "<"), (right, upper >= right, ">")):
        if is_beyond.any():
            ax.plot(np.full(is_beyond.sum(), limit), y[is_beyond], marker=marker, ms=size + 1, **options)
    is_inside = (estimates > left) & (estimates < right)
    ax.plot(estimates[is_inside], y[is_inside], marker=style.marker, ms=size, **options)
    return ax.plot(
        [], [], marker=style.marker, ms=size, color=style.color, lw=style.line_width, label=style.name
    )[0]


def _describe_units(rows: Sequence[ForestRow]) -> str:
    if all(row.sd is None for row in rows):
        return ""
    return " per SD" if all(row.sd for row in rows) else " per SD, or per unit for binary columns"


def _format_axis_label(quantity: str, level: str, outcome: str | None) -> str:
    if outcome is None and len(quantity) <= _MAX_LABEL_WIDTH:
        return f"{quantity}, with {level} intervals"
    details = f"{level} intervals" + (f"; outcome: {outcome}" if outcome else "")
    return f"{quantity}\n{textwrap.fill(details, 2 * _MAX_LABEL_WIDTH)}"


def draw_forest_plot(
    summary: pd.DataFrame,
    quantity: str,
    *,
    outcome: str | None = None,
    exponentiate: bool = False,
    ax: Any = None,
    most: int = 60,
    per_sd: bool = True,
    baselines: bool = True,
    null: float | None = 0.0,
    describe_rows: Callable[[np.ndarray], list[ForestRow]] | None = None,
    priority: tuple[str, np.ndarray] | None = None,
) -> Any:
    """Draw the `most` significant rows of a summary that is not exponentiated, and return the axes.

    `quantity` names what is drawn, and `outcome` its event. `describe_rows` maps the indices of the rows
    that are drawn to their descriptions; by default, the summary's index labels them. `priority`
    has a word and a score for each row, to choose them by in place of their significance.
    """
    level, title = f"{summary.attrs['level'] * 100:g}%", "" if len(summary) else "Nothing was selected"
    indices = np.arange(len(summary))
    if len(summary) > (most := validate_integer("most", most)):
        adjective, scores = priority or ("significant", summary["neg_log10_pvalue"].to_numpy())
        title = f"The {most} most {adjective} of {len(summary):,}"
        indices = np.sort(np.argsort(-scores, kind="stable")[:most])
    summary = summary.iloc[indices]
    rows = describe_rows(indices) if describe_rows else [ForestRow(str(name)) for name in summary.index]
    units = _describe_units(rows)
    if units and not per_sd:
        rows, units = [row._replace(sd=None) for row in rows], " per unit"
    styles = [
        style for style in _SERIES_STYLES[: None if baselines else 1] if f"{style.prefix}lower" in summary
    ]
    scales = np.array([row.sd or 1.0 for row in rows])
    series = [
        summary[[style.prefix + name for name in ("estimate", "lower", "upper")]].to_numpy().T * scales
        for style in styles
    ]
    limits = np.array(forest_axis.choose_limits(series, null))
    if exponentiate:
        limits = np.exp(limits.clip(-forest_axis.MAX_LOG_RATIO, forest_axis.MAX_LOG_RATIO))
        with np.errstate(over="ignore"):
            series = list(np.exp(series))

    is_new_figure = ax is None
    ax = plt.subplots(layout="constrained")[1] if is_new_figure else ax
    positions, headers = _assign_positions(rows)
    height = positions.max(initial=0) + 1.2
    forest_axis.configure_axis(ax, limits, exponentiate)
    ax.set_ylim(height - 0.6, -0.6)
    for position in positions[1::2]:
        ax.axhspan(position - 0.5, position + 0.5, color="#F3F3F3", linewidth=0, zorder=0)
    if null is not None:
        ax.axvline(np.exp(null) if exponentiate else null, color="black", linewidth=0.6, zorder=1)
    handles = [
        _draw_series(ax, style, positions, values) for style, values in zip(styles, series, strict=True)
    ]
    columns = (
        {f"estimate [{level} CI]": forest_axis.format_intervals(series[0], exponentiate)} if rows else {}
    )
    if any(row.sd for row in rows):
        columns["SD"] = [forest_axis.format_number(row.sd) if row.sd else "(unit)" for row in rows]
    text_width = _draw_labels(ax, rows, positions, headers) + _draw_number_columns(ax, positions, columns)

    has_legend = len(handles) > 1 and bool(rows)
    if has_legend:
        ax.legend(
            handles=handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False,
            fontsize=_FONT_SIZE, borderpad=0, borderaxespad=0.45, columnspacing=1.4,
        )  # fmt: skip
    if title:
        ax.set_title(title, pad=6 + 16 * has_legend, size=_FONT_SIZE + 1)
    ax.set_xlabel(_format_axis_label(quantity + units, level, outcome), size=_FONT_SIZE, parse_math=False)
    ax.tick_params("x", labelsize=_FONT_SIZE)
    ax.spines[["top", "right", "left"]].set_visible(False)
    if is_new_figure:
        is_compact = len(rows) >= _MIN_COMPACT_ROW_COUNT and all(
            len(row.label) <= _MAX_LABEL_WIDTH for row in rows
        )
        row_height = _COMPACT_ROW_HEIGHT if is_compact else _ROW_HEIGHT
        frame_height = _FRAME_HEIGHT + 0.25 * bool(title)
        ax.figure.set_size_inches(_AXES_WIDTH + text_width / 72, frame_height + row_height * height)
    return ax
