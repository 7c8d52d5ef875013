"""The total lift of the winners of many experiments."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from carvejax.applications.arms.selection import Candidates
from carvejax.errors import InputError
from carvejax.results.inference import Wald
from carvejax.results.summary_table import compute_tail_probability

# The cutoff frequency of the sinc kernel, in inverse standard errors. A margin is normal with variance 1, so
# the kernel's mean is within 0.0011 of its density at 0 whatever the effect. The variance grows with it.
_KERNEL_FREQUENCY = 3.0
# With one event in an arm, 40% of the selection bias remains.
_MIN_TYPICAL_COUNT = 10


class TotalLift(NamedTuple):
    """The sum of the winners' true lifts, and the sum of their observed ones."""

    estimate: float
    se: float
    lower: float
    upper: float
    naive_estimate: float


class Experiments(NamedTuple):
    """Every arm of every experiment. `winners` and `controls` index the arms."""

    candidates: Candidates
    codes: np.ndarray
    """The experiment of each arm."""
    controls: np.ndarray | None
    winners: np.ndarray
    sign: float
    min_counts: np.ndarray | None
    """For rates, the rarer outcome's count in each arm's pilot."""

    def _compute_shared_variance(self, naive: Wald) -> float:
        """Return the sum of the covariances between winners that share a control."""
        assert self.controls is not None
        own, control = (
            self.candidates.variances[rows] for rows in (self.winners, self.controls[self.winners])
        )
        shared_se = naive.se * np.sqrt(np.nan_to_num(control / (own + control + 1e-300), nan=0.5))
        return float((np.bincount(self.codes[self.winners], shared_se) ** 2).sum() - (shared_se**2).sum())

    def _estimate_one_stage_bias(self) -> tuple[float, float]:
        """Return the selection bias of the naive total, and the variance that removing it adds.

        By Stein's identity, an arm adds its standard error times the density of its margin at 0.
        """
        assert self.controls is not None
        _, variances, ranks, leads, continuation_leads = self.candidates
        se = np.sqrt(variances + variances[self.controls])
        with np.errstate(divide="ignore", invalid="ignore"):
            margins = np.minimum(leads * se / variances, continuation_leads / se)
        is_used = ~np.isnan(ranks) & (self.controls >= 0) & np.isfinite(margins)
        kernel = _KERNEL_FREQUENCY / np.pi * np.sinc(_KERNEL_FREQUENCY / np.pi * margins[is_used])
        biases = np.bincount(self.codes[is_used], se[is_used] * kernel)
        return self.sign * biases.sum(), (biases**2).sum()

    def estimate_total(self, naive: Wald, unbiased: Wald | None, level: float) -> TotalLift:
        """Sum the `unbiased` lifts, or with one stage correct the sum of the `naive` ones."""
        if self.min_counts is not None and (count := np.median(self.min_counts)) < _MIN_TYPICAL_COUNT:
            raise InputError(
                f"The total lift's correction takes the rates as normal, but the median arm has {count:g} of "
                "the "
                f"rarer outcome before its selection, and needs {_MIN_TYPICAL_COUNT}. Use the single "
                "intervals."
            )
        if unbiased is None:
            leads = self.candidates.continuation_leads[~np.isnan(self.candidates.ranks)]
            if (
                np.isfinite(leads).all()
                and np.isin(self.codes[~np.isnan(self.candidates.ranks)], self.codes[self.winners]).all()
            ):
                raise InputError(
                    "With one stage, the total lift is corrected from all the experiments that were run, but "
                    "every one in the table passed the continuation rule. Add those that did not."
                )
            bias, variance = self._estimate_one_stage_bias()
            estimate, variance = naive.estimate.sum() - bias, variance + (naive.se**2).sum()
        else:
            estimate, variance = unbiased.estimate.sum(), (unbiased.se**2).sum()
        se = np.sqrt(variance + self._compute_shared_variance(naive))
        half_width = -ndtri(compute_tail_probability(level, "two-sided")) * se
        return TotalLift(
            *map(float, (estimate, se, estimate - half_width, estimate + half_width, naive.estimate.sum()))
        )
