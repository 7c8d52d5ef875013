"""The result of `carve_gwas`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from carvejax.applications.gwas.cohorts import StudyCorrelations
from carvejax.applications.gwas.estimates import Posterior, compute_replication_power
from carvejax.applications.gwas.plots import draw_correction_plot, draw_replication_plot
from carvejax.data import validation
from carvejax.errors import InputError, Parameter
from carvejax.results.agreement import DISAGREEMENT_LEVEL
from carvejax.results.base import BaseResult
from carvejax.results.display import Display
from carvejax.results.formatting import build_display, format_counts, format_pvalue
from carvejax.results.multiplicity import add_adjusted_pvalues
from carvejax.results.plots import draw_forest_plot
from carvejax.results.result import Result

PLOT_KINDS = ("forest", "correction", "replication")
_MAX_FOREST_ROWS = 60


@dataclass(frozen=True, repr=False)
class GwasResult(BaseResult):
    """Carved effects of the hits, by descending |z|, each on the discovery file's effect allele.

    Attributes
    ----------
    fit : Result
        Intervals, pivots and p-values of the hits that could be carved.
    variants : DataFrame
        For each of those, its position, alleles, both stages' estimates and their test of agreement.
    excluded : DataFrame
        The hits that could not be carved, with the `reason`.
    counts : dict
        The number of rows and hits with each outcome.
    agreement_neg_log10_pvalue : float
        Minus the base-10 log of `agreement_pvalue`, which stays distinct where that underflows to 0.
        Both are None without a replication.
    ratio : bool
        Whether the effects are logs of odds or hazard ratios.
    is_standardized : bool
        Whether the effects are z / sqrt(N), and so not per allele.
    """

    fit: Result
    variants: pd.DataFrame
    excluded: pd.DataFrame
    counts: dict[str, int]
    agreement_neg_log10_pvalue: float | None
    ratio: bool
    is_standardized: bool
    _correlations: StudyCorrelations
    _sample_sizes: np.ndarray
    _estimate_posterior: Callable[[], Posterior] | None

    @property
    def stage_correlation(self) -> float | np.ndarray | None:
        """The correlation with the discovery that was allowed for: of the replication, or of each cohort."""
        values = self._correlations.matrix[0, 1:]
        if self._correlations.is_nested and len(self):
            return float(self.variants["stage_correlation"].median())
        return values.copy() if len(values) > 1 else next(map(float, values), None)

    @property
    def notes(self) -> list[str]:
        return self.fit.notes

    @property
    def umvcue(self) -> np.ndarray:
        return self.fit.umvcue

    @property
    def shrinkage_estimate(self) -> np.ndarray:
        return self.fit.shrinkage_estimate

    @property
    def effective_se(self) -> np.ndarray:
        return self.fit.effective_se

    def replication_power(self, n: float, alpha: float = 0.05) -> pd.Series:
        """Return each hit's probability of p < `alpha`, with the discovery's sign, in a study of size `n`.

        It is averaged over the posterior of the shrinkage estimate. A file of hits alone gives no prior, and
        the median-unbiased estimate is then taken as the effect.
        """
        n, alpha = (
            validation.validate_positive_number("n", n),
            validation.validate_open_interval("alpha", alpha, 0, 1),
        )
        if not (self._sample_sizes > 0).all():
            raise InputError(
                "The power to replicate needs the discovery's sample size for each hit; give it with ",
                *(Parameter("discovery_n"), " or ", Parameter("discovery_columns", {"n": "COLUMN"})),
            )
        posterior = (
            self._estimate_posterior()
            if self._estimate_posterior and len(self)
            else Posterior(self.fit.estimate, np.zeros(len(self)))
        )
        beta, se = self.variants[["discovery_beta", "discovery_se"]].to_numpy(float).T
        power = compute_replication_power(
            posterior, np.sign(beta), se * np.sqrt(self._sample_sizes / n), alpha
        )
        return pd.Series(power, self.variants.index, name="replication_power")

    @property
    def scale(self) -> str:
        """What an estimate is."""
        if self.is_standardized:
            return "standardized effect"
        return "log ratio per allele" if self.ratio else "effect per allele"

    @property
    def agreement_pvalue(self) -> float | None:
        """The p-value of the test that both stages estimate the same effects, which carving assumes."""
        return (
            None if self.agreement_neg_log10_pvalue is None else float(10**-self.agreement_neg_log10_pvalue)
        )

    @property
    def warning(self) -> str | None:
        """The warning message if the stages disagree, and otherwise None."""
        if (
            self.agreement_neg_log10_pvalue is None
            or 10**-self.agreement_neg_log10_pvalue >= DISAGREEMENT_LEVEL
        ):
            return None
        return (
            f"the stages disagree (p = {format_pvalue(self.agreement_neg_log10_pvalue)} allowing for "
            f"selection; {self.variants['stages_disagree'].sum()} of {len(self)} hits disagree on their "
            "own). Carved intervals assume one effect in both stages. Check units, traits, ancestry and "
            "effect alleles, or use the split columns, which describe the replication alone."
        )

    def summary(self, level: float = 0.95, *, adjust: str | None = None) -> pd.DataFrame:
        """Return `Result.summary` with any ratios, the columns of `variants`, and the point estimates."""
        table = self.fit.summary(level)
        if self.ratio:
            with np.errstate(over="ignore"):
                ratios = np.exp(table[["estimate", "lower", "upper"]].to_numpy())
            table[["ratio", "ratio_lower", "ratio_upper"]] = ratios
        summary = pd.concat([table, self.variants.set_axis(table.index), self.fit.point_estimates], axis=1)
        summary.attrs = table.attrs | {"scale": self.scale}
        return add_adjusted_pvalues(summary, adjust)

    def plot(
        self, level: float = 0.95, *, kind: str | None = None, exponentiate: bool = False, **options: Any
    ) -> Any:
        """Draw the hits, and return the matplotlib axes. `options` are those of `Result.plot`.

        `kind` is "correction" for the corrected against the discovery effects, "replication" for the
        replication's against them, or "forest". The default is the forest plot if it has room for every hit.
        """
        has_room = len(self) <= _MAX_FOREST_ROWS or exponentiate or options.keys() - {"ax"}
        kind = kind or ("forest" if has_room else "correction")
        validation.validate_choice("kind", kind, PLOT_KINDS)
        summary = self.summary(level)
        if kind == "replication" and not self.fit.has_fresh_stage:
            raise InputError(Parameter("kind", kind), " needs ", Parameter("replication"))
        if kind != "forest":
            return (draw_correction_plot if kind == "correction" else draw_replication_plot)(
                summary, self.scale, options.get("ax")
            )
        quantity = self.scale
        if exponentiate:
            quantity = quantity.removeprefix("log ") if self.ratio else f"exp({quantity})"
        # The strongest hits are those that carving changes least.
        changes = ((summary["estimate"] - summary["naive_estimate"]).abs() / self.fit.naive.se).to_numpy()
        summary = summary.drop(columns=[] if self.fit.has_fresh_stage else "split_lower")
        return draw_forest_plot(
            summary, quantity, exponentiate=exponentiate, priority=("corrected", changes), **options
        )

    def _build_display(self, summary: pd.DataFrame, level: float, table_source: str) -> Display:
        """Return the table, the test of agreement, and `counts`."""
        labels = summary.index.astype(str) + " " + summary["effect_allele"].astype(str).to_numpy()
        disagrees = summary.get("stages_disagree", np.zeros(len(summary), bool))
        fit, table = self.fit, summary.set_axis(labels.str.strip() + np.where(disagrees, " !", ""))
        display = build_display(fit.title, fit.details, table, fit.notes, level, table_source)
        lines = list(display.footer)
        if len(self) and self.agreement_neg_log10_pvalue is not None:
            pvalue = format_pvalue(self.agreement_neg_log10_pvalue)
            lines.append(
                f"Agreement of the stages: p = {pvalue}; {disagrees.sum()} of {len(self)} hits differ "
                "(marked !)"
            )
        return display._replace(footer=[*lines, "", *format_counts(self.counts)], warning=self.warning)

    def __len__(self) -> int:
        return len(self.fit)
