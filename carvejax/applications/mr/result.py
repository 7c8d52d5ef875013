"""The result of `estimate_causal_effect`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from carvejax.applications.gwas.plots import BLUE, ORANGE, draw_points, prepare_axes
from carvejax.applications.mr.ivw import IvwFit
from carvejax.laws.law import convert_to_log_pvalue
from carvejax.numerics import student
from carvejax.results.base import BaseResult
from carvejax.results.display import Display
from carvejax.results.formatting import (
    format_counts,
    format_footer,
    format_intervals,
    format_pvalue,
    format_settings,
)
from carvejax.results.inference import Wald
from carvejax.results.metadata import build_metadata
from carvejax.results.summary_table import compute_tail_probability

_PLAIN_METHOD = "plain IVW"


@dataclass(frozen=True, repr=False)
class CausalEffect(BaseResult):
    """The effect of one unit of the exposure on the outcome, on the scales of the two studies' effects.

    Attributes
    ----------
    method : str
        "rerandomised IVW", or "carved IVW" if the exposure was replicated.
    instruments : DataFrame
        Each instrument's exposure effect as given and as corrected, and its aligned outcome effect.
    excluded : DataFrame
        The selected variants that are no instruments, with the `reason`.
    counts, details : dict
        The number of variants with each outcome, and the settings.
    notes : list of str
    ratio : bool
        Whether the outcome's effects, and so the estimate, are logs of odds or hazard ratios.
    """

    method: str
    instruments: pd.DataFrame
    excluded: pd.DataFrame
    counts: dict[str, int]
    details: dict[str, Any]
    notes: list[str]
    _fit: IvwFit
    _plain: Wald
    _plain_count: int
    ratio: bool

    @property
    def _outcome_scale(self) -> str:
        return "log ratio of the outcome" if self.ratio else "effect on the outcome"

    @property
    def estimate(self) -> float:
        return float(self._fit.effect.estimate[0])

    @property
    def se(self) -> float:
        return float(self._fit.effect.se[0])

    @property
    def df(self) -> float:
        """The degrees of freedom of `se`."""
        return float(self._fit.effect.df)

    @property
    def pvalue(self) -> float:
        return float(self.summary()["pvalue"].iloc[0])

    @property
    def heterogeneity_pvalue(self) -> float:
        """Cochran's test that the instruments estimate one causal effect."""
        return self._fit.heterogeneity_pvalue

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        lower, upper = self._fit.effect.compute_summary(
            compute_tail_probability(level, "two-sided"), np.zeros(1)
        )[:2]
        return lower.item(), upper.item()

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return a row for the corrected estimate, and one for plain IVW on the exposure's hits."""
        effects = Wald(*map(np.hstack, zip(self._fit.effect, self._plain, strict=True)))
        lower, upper, estimate, _, log_odds = effects.compute_summary(
            compute_tail_probability(level, "two-sided"), np.zeros(2)
        )
        log_pvalue = convert_to_log_pvalue(log_odds, "two-sided")
        columns = {
            "estimate": estimate,
            "se": effects.se,
            "lower": lower,
            "upper": upper,
            "pvalue": np.exp(log_pvalue),
        }
        columns |= {
            "neg_log10_pvalue": np.abs(log_pvalue) / np.log(10),
            "instrument_count": np.array([len(self.instruments), self._plain_count]),
        }
        if self.ratio:
            with np.errstate(over="ignore"):
                columns |= {
                    "ratio": np.exp(estimate),
                    "ratio_lower": np.exp(lower),
                    "ratio_upper": np.exp(upper),
                }
        summary = pd.DataFrame(columns, pd.Index([self.method, _PLAIN_METHOD], name="method"))
        summary.attrs = build_metadata(level, self.details, f"{self._outcome_scale} per unit of exposure")
        return summary

    def plot(self, level: float = 0.95, *, ax: Any = None) -> Any:
        """Draw the outcome effects against the corrected exposure effects, and return the axes."""
        table, summary = self.instruments, self.summary(level)
        signs = np.sign(table["exposure_beta"].to_numpy())
        x, y = (signs * table[column].to_numpy() for column in ("corrected_beta", "outcome_beta"))
        critical_value = student.compute_critical_value((1 - level) / 2, np.inf)
        ax = prepare_axes(ax, "effect on the exposure, corrected for selection", self._outcome_scale)
        draw_points(
            ax,
            x,
            y,
            y + np.outer([-1, 1], critical_value * table["outcome_se"].to_numpy()),
            BLUE,
            f"{len(x):,} instruments",
        )
        ends = np.array([min(x.min(), 0.0), x.max()])
        ax.fill_between(ends, *np.outer(self.interval(level), ends), color=BLUE, alpha=0.15, linewidth=0)
        for (method, row), style in zip(
            summary.iterrows(), ({"color": BLUE}, {"color": ORANGE, "linestyle": "--"}), strict=True
        ):
            label = f"{method}: {row['estimate']:.3g} [{row['lower']:.3g}, {row['upper']:.3g}]"
            ax.plot(ends, row["estimate"] * ends, label=label, **style)
        ax.legend(
            framealpha=0.9,
            fontsize=9,
            title=f"{level * 100:g}% intervals",
            title_fontsize=9,
            alignment="left",
        )
        return ax

    def _build_display(self, summary: pd.DataFrame, level: float, table_source: str) -> Display:
        columns = {
            "estimate": [f"{value:.4g}" for value in summary["estimate"]],
            f"{level * 100:g}% interval": format_intervals(summary, ""),
            "pvalue": list(map(format_pvalue, summary["neg_log10_pvalue"])),
            "instruments": [f"{count:,}" for count in summary["instrument_count"]],
        }
        footer = [
            f"An estimate is the {self._outcome_scale} per unit of exposure.",
            f"Heterogeneity of the instruments: p = {self.heterogeneity_pvalue:.2g}. The interval allows for "
            "it, but not for directional pleiotropy.",
            *format_footer(len(summary), self.notes, table_source),
            "",
            *format_counts(self.counts),
        ]
        return Display(
            "Mendelian randomisation",
            [format_settings(self.details)],
            pd.DataFrame(columns, summary.index),
            footer,
        )
