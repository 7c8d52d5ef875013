"""Standard errors that trust the model: with a known error variance, or the usual plug-in estimate."""

import numpy as np

from carvejax.covariance.base import MIN_VARIANCE, CovarianceEstimator, VarianceEstimate
from carvejax.models.refit import Refit, RefitProblem
from carvejax.numerics.arrays import Array, compute_safe_sqrt, divide_or_default, get_namespace
from carvejax.sampling.base import Stages


def estimate_model_covariance(problem: RefitProblem, fit: Refit, df: Array) -> VarianceEstimate:
    """Return the textbook covariance: for least squares, the residual mean square on `df`."""
    xp, model, outcome = get_namespace(fit.eta), problem.model, problem.outcome
    if model.has_unit_dispersion:
        # Weights count as they would with a mean of 1, but binomial trials count in full.
        count = (
            outcome.count_rows() if outcome.trials is None else (outcome.trials * (outcome.weights > 0)).sum()
        )
        return VarianceEstimate(outcome.weights.sum() / count if outcome.is_weighted else 1.0, np.inf)
    residuals = divide_or_default(
        model.compute_residuals(fit.eta, outcome), compute_safe_sqrt(outcome.weights)
    )
    mean_curvature = model.compute_curvatures(fit.eta, outcome).sum() / outcome.weights.sum()
    return VarianceEstimate(
        divide_or_default(residuals @ residuals, mean_curvature * xp.maximum(df, 1)) + MIN_VARIANCE, df
    )


class KnownCovariance(CovarianceEstimator):
    """Gaussian errors with the standard deviation `sigma`, over the root of any weight."""

    sigma: Array

    def __init__(self, sigma: Array) -> None:
        self.sigma = sigma

    def estimate_covariance(self, problem: RefitProblem, fit: Refit, stages: Stages) -> VarianceEstimate:
        return VarianceEstimate(self.sigma**2, np.inf)

    def estimate_holdout_covariance(self, problem: RefitProblem, fit: Refit, df: Array) -> VarianceEstimate:
        return VarianceEstimate(self.sigma**2, np.inf)


class PlugInCovariance(CovarianceEstimator):
    """The paper's recipe: the textbook estimate from all rows, taken as known."""

    def estimate_covariance(self, problem: RefitProblem, fit: Refit, stages: Stages) -> VarianceEstimate:
        return estimate_model_covariance(problem, fit, problem.count_residual_df())._replace(df=np.inf)

    def estimate_holdout_covariance(self, problem: RefitProblem, fit: Refit, df: Array) -> VarianceEstimate:
        if problem.model.is_quadratic:
            return estimate_model_covariance(problem, fit, df)
        return super().estimate_holdout_covariance(problem, fit, df)
