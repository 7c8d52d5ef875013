"""The horizontal axis of a forest plot: its limits, its ticks and the format of its numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import Formatter, FuncFormatter, Locator, MaxNLocator, NullLocator

# An interval this many times as long as the median one does not set the limits.
_MAX_RELATIVE_LENGTH = 5.0
# The axis grows by at most this fraction on each side to show such an interval's ends.
_MAX_EXTENSION = 0.3
_MARGIN = 0.05
# Ratios outside 1e-100 and 1e100 are drawn as arrows, since a log axis must stay inside the range of a float.
MAX_LOG_RATIO = 100 * np.log(10)
_MAX_TICK_COUNT = 7
# Numbers outside this range have an exponent, since their zeros cannot be counted at a glance.
_MIN_POSITIONAL, _MAX_POSITIONAL = 1e-5, 1e7


def choose_limits(series: Sequence[np.ndarray], null: float | None) -> tuple[float, float]:
    """Return limits that show `null` and every interval of ordinary length.

    Each of `series` has the rows estimate, lower and upper. The first is the carved one.
    """
    estimates, lower, upper = np.concatenate(series, 1)
    lengths, row_count = upper - lower, series[0].shape[1]
    is_finite = np.isfinite(lengths)
    reference = (
        lengths[:row_count][is_finite[:row_count]] if is_finite[:row_count].any() else lengths[is_finite]
    )
    median_length = np.quantile(reference, 0.5, method="lower") if len(reference) else 0.0
    is_ordinary = lengths <= _MAX_RELATIVE_LENGTH * median_length
    # The estimate of a long interval that excludes the null is a finding, however distant it is.
    is_required = is_ordinary | (null is None) | (lower > (null or 0.0)) | (upper < (null or 0.0))
    required = np.concatenate(
        [lower[is_ordinary], upper[is_ordinary], estimates[is_required], [] if null is None else [null]]
    )
    required = required[np.isfinite(required)] if np.isfinite(required).any() else np.zeros(1)
    reach = _MAX_EXTENSION * np.ptp(required)
    values = np.concatenate([required, estimates, lower, upper])
    values = values[(values >= required.min() - reach) & (values <= required.max() + reach)]
    margin = _MARGIN * np.ptp(values) or abs(values[0]) / 2 or 1.0
    return values.min() - margin, values.max() + margin


def _format_tick(value: float, _: Any = None) -> str:
    if value == 0 or _MIN_POSITIONAL <= abs(value) < _MAX_POSITIONAL:
        return Formatter.fix_minus(np.format_float_positional(value + 0.0, 12, fractional=False, trim="-"))
    return Formatter.fix_minus(f"{value:.12g}" if abs(value) < 1 else _format_exponent(value, 12))


def _format_exponent(value: float, digit_count: int) -> str:
    return np.format_float_scientific(value, digit_count - 1, trim="-", exp_digits=1).replace("e+", "e")


class _RatioLocator(Locator):
    """The densest round ticks that fit on a log axis."""

    def __call__(self) -> Any:
        return self.tick_values(*sorted(self.axis.get_view_interval()))  # type: ignore[union-attr]

    def tick_values(self, lower: float, upper: float) -> Any:
        if upper < 2.5 * lower:
            return MaxNLocator(_MAX_TICK_COUNT - 1, steps=[1, 2, 5, 10], min_n_ticks=3).tick_values(
                lower, upper
            )
        exponents = np.arange(np.floor(np.log10(lower)), np.ceil(np.log10(upper)) + 1)
        for mantissas in ([0.7, 1, 1.5, 2, 3, 5], [1, 2, 5], [1, 3], [1]):
            ticks = np.outer(10**exponents, mantissas).ravel()
            ticks = ticks[(ticks >= lower) & (ticks <= upper)]
            if len(ticks) <= _MAX_TICK_COUNT:
                return ticks
        return 10 ** exponents[exponents % np.ceil(len(ticks) / (_MAX_TICK_COUNT - 2)) == 0]


def configure_axis(ax: Any, limits: np.ndarray, is_ratio: bool) -> None:
    """Give the x axis its scale, its `limits`, and ticks that are plain numbers."""
    ax.set_xscale("log" if is_ratio else "linear")
    ax.set_xlim(*limits)
    locator = _RatioLocator() if is_ratio else MaxNLocator(_MAX_TICK_COUNT - 1, steps=[1, 2, 2.5, 5, 10])
    ax.xaxis.set(
        major_locator=locator, minor_locator=NullLocator(), major_formatter=FuncFormatter(_format_tick)
    )


def format_number(value: float, decimal_count: int | None = None) -> str:
    """Return `value` to `decimal_count` decimals, or by default to three significant digits."""
    if np.isinf(value):
        text = "∞" if value > 0 else "-∞"
    elif abs(value) >= _MAX_POSITIONAL or (
        0 < abs(value) < _MIN_POSITIONAL and not 0 <= (decimal_count or 9) < 7
    ):
        text = _format_exponent(value, 3)
    elif decimal_count is None:
        text = f"{value:.{max(2 - int(np.floor(np.log10(abs(value) or 1))), 0)}f}"
    else:
        text = f"{value:.{decimal_count}f}"
    return Formatter.fix_minus(text)


def format_intervals(intervals: np.ndarray, is_ratio: bool) -> list[str]:
    """Return "estimate [lower, upper]" for each column of `intervals`.

    The decimals show a third of the median length to two digits. A shorter interval has more.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        decimals = 1 - np.floor(np.log10((intervals[2] - intervals[1]) / 3))
    is_finite = np.isfinite(decimals)
    common = np.quantile(decimals[is_finite], 0.5, method="lower") if is_finite.any() else 2
    decimals = np.maximum(np.where(is_finite, decimals, common), max(common, 2 * is_ratio)).astype(int)
    texts = []
    for values, decimal_count in zip(intervals.T, decimals.tolist(), strict=True):
        # A small ratio keeps its significant digits, since it would otherwise read as 0.
        estimate, lower, upper = (
            format_number(
                value, None if is_ratio and not 10.0**-decimal_count <= value < 1000 else decimal_count
            )
            for value in values
        )
        texts.append("not estimable" if np.isnan(values[0]) else f"{estimate} [{lower}, {upper}]")
    return texts
