"""The result of one analysis."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
lazy import pandas as pd

from carvejax.data import validation
from carvejax.data.alignment import align_to_labels
from carvejax.data.frames import convert_from_polars
from carvejax.errors import InputError, Parameter
from carvejax.laws.law import DEFAULT_TAIL, Law, convert_to_log_pvalue, validate_alternative
from carvejax.results.agreement import StageAgreement
from carvejax.results.base import BaseResult
from carvejax.results.contrasts import resolve_contrast_weights
from carvejax.results.display import Display
from carvejax.results.formatting import build_display
from carvejax.results.inference import Inference, InferenceSummary, LawBuilder, Wald
from carvejax.results.metadata import build_metadata, describe_scale
from carvejax.results.multiplicity import add_adjusted_pvalues
from carvejax.results.padded_dispatch import take_targets
from carvejax.results.plots import draw_forest_plot
from carvejax.results.point_estimates import PointEstimatesMixin
from carvejax.results.prediction import PredictionMixin, TrainingData
from carvejax.results.summary_table import (
    COLUMNS,
    apply_alternative,
    build_summary_frame,
    compute_summary_columns,
    compute_tail_probability,
)

# A very long result is summarised this many targets at a time, so that the working arrays stay small.
_BLOCK_SIZE = 2**17


class Result(PointEstimatesMixin, PredictionMixin, BaseResult):
    """Carved inference for the selected effects. Every array follows `selected`, in the data's units.

    Attributes
    ----------
    selected : integer array
        Positions of the selected effects, ascending.
    names : array
        Their names, or their positions if the input had none.
    naive, split : Wald
        `estimate`, `se` and `df` from all rows ignoring selection, and from the fresh rows alone.
    details : dict
        The settings and sizes that were used, such as the rule, penalty and seed.
    notes : list of str
        Anything that needed special handling.
    pilot : boolean array or None
        The pilot rows, where the analysis had rows.
    event_label : label or None
        The value of a binary or survival outcome that is the event.
    agreement_pvalue : float or None
        For summaries, and for means with a given pilot, a test that the selected effects are the same in
        both stages, given their selection. `agreement` has the test of each effect.
    """

    def __init__(
        self,
        law: Law | LawBuilder | None,
        selected: np.ndarray,
        names: ArrayLike,
        naive: Wald,
        split: Wald,
        *,
        df: np.ndarray | float = np.inf,
        first_law: Law | None = None,
        carved_mask: np.ndarray | None = None,
        title: str = "Carved inference",
        details: Mapping[str, Any] | None = None,
        notes: list[str] | None = None,
        pilot: np.ndarray | None = None,
        ratio: str | None = None,
        event_label: Any = None,
        agreement: StageAgreement | None = None,
        contrasts: Callable[[np.ndarray, np.ndarray], Result] | None = None,
        term_tests: Callable[[Result], pd.DataFrame] | None = None,
        training: TrainingData | None = None,
        shrinkage: Callable[[], np.ndarray] | None = None,
    ) -> None:
        """`law` and `df` cover the effects in `carved_mask`, by default those with a finite naive se.

        Any other effect gets the split answer if its naive se is finite, and otherwise the whole line.
        """
        self.selected, self.names, self.naive, self.split = selected, np.asarray(names), naive, split
        self.title, self.details, self.notes = title, dict(details or {}), notes or []
        self.pilot, self.ratio, self._build_contrast_result = pilot, ratio, contrasts
        self.event_label, self._agreement = event_label, agreement
        self._test_terms, self._training = term_tests, training
        self._estimate_shrinkage, self.has_fresh_stage = shrinkage, "interval_type" not in self.details
        self.agreement_pvalue = None if agreement is None else agreement.pvalue
        self._carved_mask = np.isfinite(naive.se) if carved_mask is None else carved_mask
        self._inference = None
        if law is not None and self._carved_mask.any():
            carved_names = self.names if self._carved_mask.all() else self.names[self._carved_mask]
            self._inference = Inference(law, df, carved_names, first_law)

    def _validate_values(self, name: str, values: ArrayLike) -> np.ndarray:
        if is_frame := hasattr(values, "columns"):
            values = convert_from_polars(values).T
        values = align_to_labels(name, values, self.names, "the selected effects", allow_extra=True)
        numbers = validation.convert_to_numbers(name, values)
        numbers = numbers.T if is_frame else numbers
        if numbers.ndim and numbers.shape[-1] not in (1, len(self)):
            raise InputError(
                Parameter(name),
                f" must be one number or {len(self)}, one for each selected effect; got "
                f"shape {numbers.shape}.",
            )
        if np.isnan(numbers).any():
            raise InputError(Parameter(name), " holds NaN; give a number for every selected effect.")
        return numbers + np.zeros(len(self))

    def _summarize_uncarved(self, tail: float, null: np.ndarray) -> InferenceSummary:
        se = np.where(np.isfinite(self.naive.se), self.split.se, np.inf)
        return self.split._replace(se=se).compute_summary(tail, null)

    def _compute_summary(self, tail: float, null: np.ndarray) -> InferenceSummary:
        if self._inference is not None and self._carved_mask.all():
            return self._inference.compute_summary(tail, null)
        table = np.array(self._summarize_uncarved(tail, null))
        if self._inference is not None:
            table[:, self._carved_mask] = self._inference.compute_summary(tail, null[self._carved_mask])
        return InferenceSummary(*table)

    def _compute_log_odds(self, name: str, values: ArrayLike) -> np.ndarray:
        theta = self._validate_values(name, values)
        is_all_carved = self._carved_mask.all()
        log_odds = np.zeros(theta.shape) if is_all_carved else self._summarize_uncarved(0.5, theta).log_odds
        if self._inference is not None and theta.size:
            rows = theta.reshape(-1, len(self))[:, self._carved_mask]
            log_odds.reshape(-1, len(self))[:, self._carved_mask] = self._inference.compute_log_odds(rows)
        return log_odds

    @property
    def agreement(self) -> pd.DataFrame | None:
        """Each effect's `agreement_pvalue`, and `stages_disagree` at a false discovery rate of 5%."""
        if self._agreement is None:
            return None
        return pd.DataFrame(self._agreement.tabulate_effects(), pd.Index(self.names, name="name"))

    @cached_property
    def _default_summary(self) -> InferenceSummary:
        return self._compute_summary(DEFAULT_TAIL, np.zeros(len(self)))

    @property
    def estimate(self) -> np.ndarray:
        """The median-unbiased estimates, at which the pivot is 1/2."""
        return self._default_summary.estimate.copy()

    @property
    def mle(self) -> np.ndarray:
        """The estimates that maximise the likelihood given selection."""
        return self._default_summary.mle.copy()

    def interval(self, level: float = 0.95, alternative: str = "two-sided") -> tuple[np.ndarray, np.ndarray]:
        """(lower, upper): equal-tailed, or one bound and an infinite limit for "greater" and "less"."""
        tail, (lower, upper) = compute_tail_probability(level, alternative), np.empty((2, len(self)))
        if not self._carved_mask.all():
            lower, upper = self._summarize_uncarved(tail, np.zeros(len(self)))[:2]
        if self._inference is not None:
            lower[self._carved_mask], upper[self._carved_mask] = self._inference.compute_confidence_limits(
                tail
            )
        return apply_alternative(lower, upper, alternative)

    def pivot(self, theta: ArrayLike) -> np.ndarray:
        """Uniform at the true effects, and increasing in `theta`, whose last axis follows `selected`."""
        return expit(self._compute_log_odds("theta", theta))

    def log_pvalue(self, null: ArrayLike = 0.0, alternative: str = "two-sided") -> np.ndarray:
        """The natural log of `pvalue`, which does not underflow."""
        validate_alternative(alternative)
        return convert_to_log_pvalue(self._compute_log_odds("null", null), alternative)

    def pvalue(self, null: ArrayLike = 0.0, alternative: str = "two-sided") -> np.ndarray:
        """Twice the smaller tail; or one tail, against an effect "greater" or "less" than `null`."""
        return np.exp(self.log_pvalue(null, alternative))

    def _split_blocks(self) -> Iterator[tuple[slice, Result]]:
        """Yield consecutive parts of this result, each with the slice of targets that it holds."""
        if len(self) <= _BLOCK_SIZE or self._inference is None or not self._carved_mask.all():
            yield slice(None), self
            return
        all_fields = (
            self._inference.law,
            self.selected,
            self.names,
            self.naive,
            self.split,
            self._inference.df,
        )
        for start in range(0, len(self), _BLOCK_SIZE):
            rows = slice(start, start + _BLOCK_SIZE)
            *fields, df = take_targets(all_fields, rows)
            yield rows, Result(*fields, df=df)

    def summary(
        self,
        level: float = 0.95,
        *,
        null: ArrayLike = 0.0,
        alternative: str = "two-sided",
        exponentiate: bool = False,
        adjust: str | None = None,
    ) -> pd.DataFrame:
        """A row for each selected effect, by name, with the naive and split answers beside the carved one.

        `exponentiate` shows odds, rate or hazard ratios; `null` stays on the scale of the coefficients.
        `adjust`, "holm" or "bh", adds the column `adjusted_pvalue`. The frame is numeric, and its `attrs`
        hold the `level`, `seed`, `rule`, `scale` and `event`, which `write_table` saves.
        """
        tail, nulls = compute_tail_probability(level, alternative), self._validate_values("null", null)
        if nulls.ndim != 1:
            raise InputError(
                Parameter("null"),
                f" must be one number or {len(self)}, one for each selected effect; got shape {nulls.shape}.",
            )
        table = np.empty((len(COLUMNS), len(self)))
        for rows, block in self._split_blocks():
            table[:, rows] = compute_summary_columns(
                block._compute_summary(tail, nulls[rows]),
                block.naive,
                block.split,
                tail,
                nulls[rows],
                alternative,
            )
        scale = describe_scale(self.ratio, exponentiate)
        metadata = build_metadata(level, self.details, scale, self.event_label, nulls, alternative)
        frame = build_summary_frame(table, pd.Index(self.names, name="name"), exponentiate, metadata)
        return add_adjusted_pvalues(frame, adjust)

    def contrast(self, weights: Any, names: ArrayLike | None = None) -> Result:
        """Inference for linear combinations of the selected coefficients, as a new Result.

        `weights` is a vector or a matrix with columns that follow `selected`. A mapping, a Series or a
        frame's columns give weights by name. Choose them without looking at the estimates.
        """
        if self._build_contrast_result is None:
            raise InputError(
                "Contrasts need a joint law: use carve_lasso, or ",
                Parameter("condition_on", "set"),
                " with ",
                Parameter("corr"),
                ".",
            )
        return self._build_contrast_result(*resolve_contrast_weights(weights, names, self.names))

    def test_terms(self) -> pd.DataFrame:
        """A joint test, given the selection, that all of each selected term's coefficients are 0.

        The frame has `df`, `pvalue`, `naive_pvalue` and `split_pvalue`. A term is tested without the
        interactions that contain it, so that no test depends on a factor's reference level.
        """
        if self._test_terms is None:
            raise InputError("Only a regression has terms: use carve_formula or carve_selection.")
        return self._test_terms(self)

    def plot(
        self, level: float = 0.95, *, exponentiate: bool = False, ax: Any = None, most: int = 60,
        per_sd: bool = True, baselines: bool = True,
    ) -> Any:  # fmt: skip
        """Draw a forest plot of the `most` significant effects, and return the matplotlib axes.

        With `per_sd`, a regression's coefficients are per standard deviation of their columns, unless those
        are binary. `baselines` adds the naive and split intervals.
        """
        table = self.summary(level).drop(columns=[] if self.has_fresh_stage else "split_lower")
        # Scores such as accuracies are so far from 0 that an axis with it would hide their intervals.
        is_far = (
            self._training is None and len(self) and (abs(self.naive.estimate) > 20 * self.naive.se).all()
        )
        return draw_forest_plot(
            table, describe_scale(self.ratio, exponentiate), exponentiate=exponentiate, ax=ax,
            most=most, per_sd=per_sd, baselines=baselines, outcome=self.details.get("outcome"),
            describe_rows=self._training and self._training.describe_rows, null=None if is_far else 0.0,
        )  # fmt: skip

    def __len__(self) -> int:
        return len(self.selected)

    def __bool__(self) -> bool:
        return True

    def _build_display(self, summary: pd.DataFrame, level: float, table_source: str) -> Display:
        return build_display(self.title, self.details, summary, self.notes, level, table_source)
