"""Inverse-variance weighted (IVW) estimates of a causal effect, from independent instruments."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from carvejax.errors import InputError, Parameter
from carvejax.results.inference import Wald

MIN_INSTRUMENT_COUNT = 3
# The estimate is a ratio, and is far from normal unless its denominator is this many standard errors above 0.
_MIN_DENOMINATOR_Z = 3.0


class IvwFit(NamedTuple):
    effect: Wald
    residuals: np.ndarray
    """Of each instrument's outcome effect, in standard errors."""

    @property
    def heterogeneity_pvalue(self) -> float:
        """Cochran's test that the instruments estimate one causal effect."""
        return float(chdtrc(len(self.residuals) - 1, np.sum(self.residuals**2)))


def fit_plain_ivw(exposure: np.ndarray, outcome: Wald) -> Wald:
    """Return the usual estimate, which takes `exposure` as exact, with multiplicative random effects."""
    x, y = exposure / outcome.se, outcome.estimate / outcome.se
    if not len(x):
        return Wald(np.array([np.nan]), np.array([np.inf]))
    estimate = x @ y / (x @ x)
    dispersion = max(np.sum((y - estimate * x) ** 2) / max(len(x) - 1, 1), 1.0)
    return Wald(np.array([estimate]), np.array([np.sqrt(dispersion / (x @ x))]))


def fit_debiased_ivw(exposure: Wald, outcome: Wald) -> IvwFit:
    """Return the estimate of Ma, Wang and Wu, from unbiased `exposure` effects and estimates of their errors.

    The sandwich variance allows for balanced pleiotropy. It has the leverage correction and the degrees of
    freedom of Bell and McCaffrey, which matter with few instruments or one that dominates.
    """
    count = len(exposure.se)
    if count < MIN_INSTRUMENT_COUNT:
        raise InputError(
            f"{count} instruments can be used, and the estimate needs {MIN_INSTRUMENT_COUNT}; use a weaker "
            "threshold in ",
            Parameter("rule"),
        )
    x, variance, y = (
        exposure.estimate / outcome.se,
        (exposure.se / outcome.se) ** 2,
        outcome.estimate / outcome.se,
    )
    strengths = x**2 - variance
    denominator_se = np.sqrt(np.sum(variance * (4 * np.maximum(strengths, 0) + 2 * variance)))
    if strengths.sum() < _MIN_DENOMINATOR_Z * denominator_se:
        raise InputError(
            f"Once their selection is allowed for, the {count:,} instruments are too weak to give an "
            "estimate: their squared effects add up to "
            f"{strengths.sum() / denominator_se:.2g} standard errors; use a larger exposure study"
        )
    estimate, leverages = x @ y / strengths.sum(), x**2 / (x @ x)
    se = np.sqrt(np.sum((x * y - estimate * strengths) ** 2 / (1 - leverages))) / strengths.sum()
    # The variance is a quadratic form in the errors, and these are its weights on the squared residuals.
    weights = leverages / (1 - leverages)
    df = 1 / (np.sum(weights**2 * (1 - 2 * leverages)) + (weights @ leverages) ** 2)
    residuals = (y - estimate * x) / np.sqrt(1 + estimate**2 * variance)
    return IvwFit(Wald(np.array([estimate]), np.array([se]), float(df)), residuals)
