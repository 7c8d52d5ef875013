"""The result of `carve_arms`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from carvejax.applications.arms.pooled import EFFECT_COLUMNS, PooledAnalysis
from carvejax.applications.arms.totals import Experiments, TotalLift
from carvejax.applications.arms.within_stages import WithinStageAnalysis
from carvejax.errors import InputError, Parameter
from carvejax.results.agreement import DISAGREEMENT_LEVEL, StageAgreement
from carvejax.results.base import BaseResult
from carvejax.results.display import Display
from carvejax.results.formatting import MAX_DISPLAY_ROWS, format_footer, format_pvalue
from carvejax.results.metadata import build_metadata
from carvejax.results.plots import draw_forest_plot
from carvejax.results.point_estimates import (
    compute_effective_se,
    require_fresh_stage,
    tabulate_point_estimates,
)

# An estimate below this fraction of its interval's length is 0 to within the solver's tolerance.
_ZERO_TOLERANCE = 1e-9
_STAGE_WEIGHTS = {
    "counts": "number of trials",
    "means": "precision",
    "rows": "number of rows",
    "counts over exposure": "exposure",
    "ratios": "denominator",
}
# The report shows the total lift from this many experiments, since its interval relies on a normal sum.
_MIN_TOTAL_COUNT = 5


@dataclass(frozen=True, repr=False)
class ArmsResult(BaseResult):
    """Carved inference for the winning arms.

    Attributes
    ----------
    arms : DataFrame
        Each winner's `pilot_mean`, `pilot_rank` and `tied` flag, indexed by experiment and arm.
    excluded : Index
        Winners without fresh data of their own or of the control, which cannot be carved.
    details : dict
        The rule, the labels of the pilot and of the event, and the sizes.
    notes : list of str
        Anything that needed special handling.
    roles : dict
        The name of the column that had each role.
    """

    arms: pd.DataFrame
    excluded: pd.Index
    details: dict[str, Any]
    notes: list[str]
    roles: dict[str, str]
    _analysis: PooledAnalysis | WithinStageAnalysis
    _agreement: StageAgreement | None
    _experiments: Experiments
    _estimate_shrinkage: Callable[[], np.ndarray]
    _scale: float
    """A mean in the user's units, over that in the analysis."""

    @property
    def _has_control(self) -> bool:
        return self._experiments.controls is not None

    @property
    def _is_rate(self) -> bool:
        return bool(self.details["input"].startswith("counts"))

    @property
    def agreement_pvalue(self) -> float | None:
        """The test, over all winners, that the stages agree on the lift or else on the winner's mean."""
        return None if self._agreement is None else self._agreement.pvalue

    @property
    def umvcue(self) -> np.ndarray:
        """The lifts, or without a control the means, that are unbiased given the selection."""
        require_fresh_stage(self._agreement is not None)
        return self._scale * self._analysis.estimate_unbiased().estimate

    @property
    def shrinkage_estimate(self) -> np.ndarray:
        """Their empirical Bayes posterior means, under priors that are fitted to all the arms."""
        return self._scale * self._estimate_shrinkage()

    @property
    def effective_se(self) -> np.ndarray:
        """The standard errors that would give normal intervals as long as their carved 95% ones."""
        limits = self._summarize_effect(0.95)[["lower", "upper", "naive_lower", "naive_upper"]].to_numpy().T
        return compute_effective_se(limits[:2], limits[2:])

    @property
    def point_estimates(self) -> pd.DataFrame:
        """Those of `umvcue`, `shrinkage_estimate` and `effective_se` that this analysis has."""
        return tabulate_point_estimates(self, self.arms.index).add_prefix(
            "lift_" if self._has_control else ""
        )

    def total_lift(self, level: float = 0.95) -> TotalLift:
        """Return the sum of the winners' true lifts, corrected for selection, with a normal interval."""
        if not self._has_control:
            raise InputError("A lift needs a control; name that arm with ", Parameter("control"))
        unbiased = None if self._agreement is None else self._analysis.estimate_unbiased()
        total = self._experiments.estimate_total(self._analysis.estimate_naive(), unbiased, level)
        return TotalLift(*(self._scale * value for value in total))

    @property
    def warning(self) -> str | None:
        """The warning message if the stages disagree, and otherwise None."""
        if self._agreement is None or self._agreement.pvalue >= DISAGREEMENT_LEVEL:
            return None
        consequence = (
            "The pooled analysis assumes that they agree, so its results may be biased."
            if isinstance(self._analysis, PooledAnalysis)
            else "The carved results are averages over stages that differ."
        )
        return (
            f"the stages disagree on the {self._tested_quantity} ({self._describe_agreement()}). "
            f"{consequence} The split columns describe the fresh stage alone."
        )

    @property
    def _quantity(self) -> str:
        return "rate" if self._is_rate else "ratio" if "numerator" in self.roles else "mean"

    @property
    def _tested_quantity(self) -> str:
        is_lift = (
            isinstance(self._analysis, WithinStageAnalysis) and self._analysis.contrasts.has_control.any()
        )
        return "lift" if is_lift else f"winner's {self._quantity}"

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return a table with a row for each winner.

        `estimate`, `lower` and `upper` are for its mean or rate, with the naive and split results beside
        them. With a control the same follow for `lift`, with its p-value, and for `relative_lift`.
        """
        columns = dict(self._summarize_mean(level)[EFFECT_COLUMNS].items())
        if self._has_control:
            lift = self._summarize_lift(level).drop(columns="mle")
            columns |= {_rename_lift_column(str(name)): column for name, column in lift.items()}
            estimate, lower, upper = self._analysis.compute_relative_lift(level)
            columns["relative_lift"] = _round_to_zero(
                estimate, np.subtract(*np.clip([upper, lower], -0.5, 0.5))
            )
            columns |= {"relative_lift_lower": lower, "relative_lift_upper": upper}
        if "margin" in self.details:
            columns["noninferiority_pvalue"] = self._test_noninferiority(level)
        column_order = sorted(columns, key=lambda name: name.startswith(("naive", "split")))
        values = {name: np.asarray(columns[name]) for name in column_order}
        if self._agreement is not None and (
            isinstance(self._analysis, WithinStageAnalysis) or not self._has_control
        ):
            values |= self._agreement.tabulate_effects()
        summary = pd.concat([pd.DataFrame(values, self.arms.index), self.arms], axis=1)
        summary.attrs = build_metadata(level, self.details, self._quantity, self.details.get("event"))
        return summary

    def _test_noninferiority(self, level: float) -> np.ndarray:
        """Return the one-sided p-values of the null that each lift is worse than 0 by the margin or more."""
        sign, margin = self._experiments.sign, self.details["margin"] / self._scale
        if self._is_rate and margin >= 1:
            raise InputError(Parameter("margin"), f" must be a difference of rates, below 1; got {margin:g}")
        log_odds = self._analysis.compute_lift_log_odds(-sign * margin, (1 - level) / 2)
        return expit(sign * log_odds)

    def _rescale_effects(self, table: pd.DataFrame) -> pd.DataFrame:
        if self._scale != 1:
            table[EFFECT_COLUMNS] *= self._scale
        return table

    def _summarize_mean(self, level: float) -> pd.DataFrame:
        table = self._analysis.summarize_mean(level)
        if self.details["input"] == "counts over exposure":
            # A rate of events has no upper bound, unlike the fraction that stands for it.
            table[EFFECT_COLUMNS] = table[EFFECT_COLUMNS].replace(1.0, np.inf)
        return self._rescale_effects(table)

    def _summarize_effect(self, level: float) -> pd.DataFrame:
        return self._summarize_lift(level) if self._has_control else self._summarize_mean(level)

    def _summarize_lift(self, level: float) -> pd.DataFrame:
        lift = self._analysis.summarize_lift(level)
        if self.details["input"] == "counts":
            # A difference of rates lies within -1 and 1, so this removes no possible value.
            lift[EFFECT_COLUMNS] = np.clip(lift[EFFECT_COLUMNS].to_numpy(), -1, 1)
        length = (lift["naive_upper"] - lift["naive_lower"]).to_numpy()
        return self._rescale_effects(
            lift.assign(estimate=_round_to_zero(lift["estimate"].to_numpy(), length))
        )

    def plot(self, level: float = 0.95, *, ax: Any = None, most: int = 60, baselines: bool = True) -> Any:
        """Draw a forest plot of the lifts, or of the means if there is no control, and return the axes."""
        table = self._summarize_effect(level).drop(columns=[] if self._agreement else "split_lower")
        table.attrs = {"level": level}
        quantity, null = (
            (f"lift in {self._quantity} over the control", 0.0)
            if self._has_control
            else (self._quantity, None)
        )
        return draw_forest_plot(table, quantity, ax=ax, most=most, baselines=baselines, null=null)

    def _build_display(self, summary: pd.DataFrame, level: float, table_source: str) -> Display:
        table = summary.head(MAX_DISPLAY_ROWS)

        def format_intervals(estimate: str, prefix: str, format_spec: str = ".4g") -> list[str]:
            def format_number(value: float) -> str:
                return "" if np.isnan(value) else format(value, format_spec if np.isfinite(value) else "")

            rows = table[[estimate, f"{prefix}lower", f"{prefix}upper"]].to_numpy()
            return [
                f"{format_number(value)} [{format_number(lower)}, {format_number(upper)}]"
                for value, lower, upper in rows
            ]

        columns = {f"{self._quantity}, carved {level * 100:g}%": format_intervals("estimate", "")}
        if self._has_control:
            columns["lift"] = format_intervals("lift", "lift_")
            columns["relative lift"] = format_intervals("relative_lift", "relative_lift_", "+.1%")
            columns["pvalue"] = [format_pvalue(value) for value in table["lift_neg_log10_pvalue"]]
            if "noninferiority_pvalue" in table:
                columns["non-inferiority pvalue"] = [
                    f"{value:.2g}" for value in table["noninferiority_pvalue"]
                ]
        else:
            columns["naive"] = format_intervals("naive_estimate", "naive_")
        if self._agreement and not self._has_control:
            columns["split"] = format_intervals("split_estimate", "split_")
            columns["agreement pvalue"] = [
                format_pvalue(value) for value in table["agreement_neg_log10_pvalue"]
            ]
        if "stages_disagree" in table and table["stages_disagree"].any():
            columns["stages"] = list(np.where(table["stages_disagree"], "differ", ""))
        settings = [
            ", ".join(f"{name}: {value}" for name, value in self.details.items()),
            "columns: " + ", ".join(f"{role}={name}" for role, name in self.roles.items()),
        ]
        footer = self._describe_estimands() + self._describe_total(level)
        if self._agreement:
            footer.append(
                f"Agreement of the stages on the {self._tested_quantity}: {self._describe_agreement()}"
            )
        footer += format_footer(len(self), self.notes, table_source)
        title = f"Carved winning arms: {len(self)} selected"
        return Display(title, settings, pd.DataFrame(columns, table.index), footer, self.warning)

    def _describe_total(self, level: float) -> list[str]:
        if (
            not self._has_control
            or len(np.unique(self._experiments.codes[self._experiments.winners])) < _MIN_TOTAL_COUNT
        ):
            return []
        try:
            total = self.total_lift(level)
        except InputError as error:
            return [f"No total lift. {error}"]
        return [
            f"Total lift of the {len(self):,} winners: {total.estimate:.4g} [{total.lower:.4g}, "
            f"{total.upper:.4g}]; "
            f"their observed lifts add up to {total.naive_estimate:.4g}."
        ]

    def _describe_estimands(self) -> list[str]:
        if self._agreement is None:
            return []
        if isinstance(self._analysis, PooledAnalysis):
            return [
                f"The stages are pooled: each arm's true {self._quantity} is assumed to be the same in each."
            ]
        lines = [
            f"The {self._quantity} is the winner's true {self._quantity} averaged over "
            f"{'both' if 'pilot' in self.details else 'all'} stages, "
            f"each weighted by the winner's {_STAGE_WEIGHTS[self.details['input']]}."
        ]
        if self._has_control:
            strata = "stage and period" if "period" in self.roles else "stage"
            lines.append(f"The lift is the winner minus the control within each {strata}.")
        return lines

    def _describe_agreement(self) -> str:
        assert self._agreement is not None
        text = f"p = {self._agreement.format_pvalue()} allowing for selection"
        flag_count = np.count_nonzero(self._agreement.tabulate_effects()["stages_disagree"])
        return f"{text}; they differ for {flag_count:,} of {len(self):,} winners" if len(self) > 1 else text

    def __len__(self) -> int:
        return len(self.arms)


def _round_to_zero(estimate: np.ndarray, length: np.ndarray) -> np.ndarray:
    return np.where(np.abs(estimate) < _ZERO_TOLERANCE * length, 0.0, estimate)


def _rename_lift_column(column: str) -> str:
    baseline, _, statistic = (
        column.partition("_") if column.startswith(("naive", "split")) else ("", "", column)
    )
    return f"{baseline}_lift_{statistic}".removesuffix("_estimate").removeprefix("_")
