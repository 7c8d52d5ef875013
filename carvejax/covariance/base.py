"""The interface of a covariance estimator for the refit."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

from carvejax.covariance.influence import Sandwich, build_sandwich, compute_row_diagnostics
from carvejax.models.refit import Refit, RefitProblem
from carvejax.numerics.arrays import Array, get_namespace
from carvejax.numerics.groups import find_units
from carvejax.numerics.pytree import PyTreeModule
from carvejax.sampling.base import Stages

MIN_VARIANCE = 1e-20
"""Relative to the response's own variance, so that an exact fit has a standard error above rounding."""


class VarianceEstimate(NamedTuple):
    """The refit's covariance: `dispersion` times the inverse information, adjusted by any `sandwich`.

    The methods take contrasts in whitened coordinates, as the columns of a (k, t) array.
    """

    dispersion: Array
    df: Array
    """The degrees of freedom of `dispersion`."""
    sandwich: Sandwich | None = None

    def compute_scale(self, directions: Array) -> Array:
        """Return each contrast's standard error over its value at unit dispersion."""
        xp = get_namespace(directions)
        ratio = (
            xp.ones(directions.shape[1]) if self.sandwich is None else self.sandwich.compute_ratio(directions)
        )
        return xp.sqrt(self.dispersion * ratio)

    def decompose_covariance(self, basis: Array, min_ratio: float) -> tuple[Array, Array]:
        """Return the eigenvalues and eigenvectors of the covariance of the orthonormal columns of `basis`."""
        xp, size = get_namespace(basis), basis.shape[1]
        if self.sandwich is None:
            return self.dispersion * xp.ones(size), xp.eye(size)
        ratios, vectors = xp.linalg.eigh(self.sandwich.compute_ratio_matrix(basis))
        return self.dispersion * xp.maximum(ratios, max(min_ratio, self.sandwich.min_variance_ratio)), vectors

    def compute_df(self, directions: Array) -> Array:
        """Return the degrees of freedom of each contrast's standard error."""
        if self.sandwich is None:
            return self.df + get_namespace(directions).zeros(directions.shape[1])
        return 1 / (1 / self.df + self.sandwich.compute_inverse_satterthwaite_df(directions) + 1e-12)


class CovarianceEstimator(PyTreeModule, ABC):
    """How the standard errors of the carved and the split intervals are estimated."""

    sigma: Array | None = None
    """The standard deviation of the errors, if it is known."""

    @abstractmethod
    def estimate_covariance(self, problem: RefitProblem, fit: Refit, stages: Stages) -> VarianceEstimate:
        """Estimate the covariance of the refit to all rows, whose residuals the selection has shrunk."""

    def estimate_holdout_covariance(self, problem: RefitProblem, fit: Refit, df: Array) -> VarianceEstimate:
        """Estimate that of the fit to the fresh rows, which has `df` residual degrees of freedom.

        The default is the jackknife over rows (HC3) or groups.
        """
        xp, unit_count = get_namespace(fit.eta), find_units(problem.outcome.weights > 0, problem.groups).sum()
        return VarianceEstimate(
            1.0,
            xp.minimum(df, unit_count - 1),
            build_sandwich(problem, compute_row_diagnostics(problem, fit)),
        )

    def estimate_fixed_model_covariance(
        self, problem: RefitProblem, fit: Refit, stages: Stages
    ) -> VarianceEstimate:
        """Estimate that of a model with no selection. By default every row counts as fresh."""
        fresh_stages = replace(
            stages, pilot_mask=stages.fresh_mask, fresh_mask=stages.pilot_mask, max_row_counts=(None, None)
        )
        return self.estimate_covariance(problem, fit, fresh_stages)
