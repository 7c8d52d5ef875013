"""The carved test of a target, from three statistics that are jointly normal under its null.

They are the winner's pilot mean, on which selection acts; the target minus its null value; and the
discrepancy, which is the pilot's contrast minus the fresh stage's. The last two have mean 0. Given
everything that is independent of them, which removes both stages' baselines, selection is one linear
inequality in the two, so the target has a two-stage law. A continuation rule adds a second inequality.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_expit, ndtri_exp

from carvejax.applications.arms.bounds import BoundedEstimate
from carvejax.numerics import student

# Beyond these limits the two-stage law equals its limit to about ten digits.
_SE_RATIO_LIMITS = (1e-10, 1e10)
# Keeps the t statistic finite when rows of counts show no spread at all.
_MIN_VARIANCE_FRACTION = 1e-12


def convert_to_probit(log_odds: np.ndarray) -> np.ndarray:
    """Return the normal quantile of the probability whose logit is `log_odds`, accurately in both tails."""
    return -np.sign(log_odds) * ndtri_exp(log_expit(-np.abs(log_odds)))


class NullModel(NamedTuple):
    """The statistics of one test, and their covariances under its null."""

    target: np.ndarray
    target_variance: np.ndarray
    df: np.ndarray
    observed_variance: np.ndarray
    """The estimate of `target_variance` that has `df`. For counts, it may be below the binomial variance."""
    discrepancy: np.ndarray
    discrepancy_variance: np.ndarray
    covariance: np.ndarray
    """Between the target and the discrepancy."""
    leads: np.ndarray
    """How far the winner's pilot mean, and any pilot lift, lie beyond their bounds, in a row each."""
    target_covariances: np.ndarray
    """Of those statistics with the target."""
    discrepancy_covariances: np.ndarray | None
    """Of those statistics with the discrepancy, or None if there is one stage."""

    def standardize_target(self, sign: float, candidate_count: np.ndarray | None) -> BoundedEstimate:
        """Return `sign` times the target's z-score, with the bounds that selection puts on it."""
        se = np.sqrt(self.target_variance)
        # The change in each bounded statistic for one standard error of the target.
        sensitivities, leads, se_ratios = self.target_covariances / se, self.leads, None
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.discrepancy_covariances is not None:
                slope = self.covariance / self.target_variance
                residual_covariances = self.discrepancy_covariances - slope * self.target_covariances
                coefficients = residual_covariances / (self.discrepancy_variance - slope * self.covariance)
                leads = leads - sign * coefficients * (self.discrepancy - slope * self.target)
                se_ratios = sensitivities / np.sqrt(coefficients * residual_covariances)
                se_ratios = np.fmin(np.fmax(se_ratios, _SE_RATIO_LIMITS[0]), _SE_RATIO_LIMITS[1])
            margins = np.where(sensitivities > 0, leads / sensitivities, np.inf)
        z = sign * self.target / se
        return BoundedEstimate(z, np.ones(len(z)), 1.0, margins, se_ratios, candidate_count)

    def calibrate_log_odds(self, log_odds: np.ndarray) -> np.ndarray:
        """Return the less extreme of the normal pivot and the Student pivot with `observed_variance`."""
        if np.isinf(self.df).all():
            return log_odds
        z = np.abs(convert_to_probit(log_odds))
        t = z / np.sqrt(np.maximum(self.observed_variance / self.target_variance, _MIN_VARIANCE_FRACTION))
        return np.sign(log_odds) * np.minimum(np.abs(log_odds), student.compute_log_odds(t, self.df))
