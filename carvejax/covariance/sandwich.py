"""The default standard errors, which assume no model for the errors and which selection does not shrink."""

import numpy as np

from carvejax.covariance.base import MIN_VARIANCE, CovarianceEstimator, VarianceEstimate
from carvejax.covariance.influence import build_sandwich, compute_row_diagnostics
from carvejax.models.refit import Refit, RefitProblem
from carvejax.numerics.arrays import Array, compute_safe_sqrt, divide_or_default, get_namespace
from carvejax.numerics.groups import find_units
from carvejax.numerics.linear_algebra import compute_inverse_cholesky, find_null_space
from carvejax.sampling.base import Stages

# bench/variance_constants.py measures coverage with each public constant here at other values.
# Selection shrinks the pilot's residuals, yet favours the columns that meet its outliers, so fresh rows
# count for more. Fresh clusters are too few for that, so clusters all count alike.
HOLDOUT_ROW_WEIGHT = 4.0
# With fewer degrees of freedom, Student's 90% interval is over 10% longer than the normal one.
MIN_DF = 10.0
# The inflation is used only above 1, which halves the mean square of its error and so doubles its df.
INFLATION_DF_FACTOR = 2.0
# The fresh rows do not estimate a direction in which they hold less of the information than this.
_RANK_TOLERANCE = 1e-7
# Without selection a Cox variance may fall to half of the model's own. That leaves ordinary columns at the
# usual robust value, and still limits the collapse of the score residuals of a column with few events.
_FIXED_MODEL_BOUND_FACTOR = 0.5


def _estimate_fresh_variance(
    basis: Array, residuals: Array, row_count: Array, term_mask: Array
) -> tuple[Array, Array]:
    """Return the residual variance of least squares on the fresh rows alone, and its degrees of freedom.

    `basis` and `residuals` are those rows of the fit to all rows. If fewer than `MIN_DF` are left, some
    are borrowed from the explained sum of squares, which selection can only raise.
    """
    xp, information = get_namespace(basis), basis.T @ basis
    invertible = information + xp.diag(1.0 * ~term_mask)
    null_space = find_null_space(invertible, _RANK_TOLERANCE)
    rank = term_mask.sum() - null_space.any(0).sum()
    explained = (
        (compute_inverse_cholesky(invertible + null_space @ null_space.T) @ (residuals @ basis)) ** 2
    ).sum()
    residual_df = row_count - rank
    borrowed_df = xp.minimum(xp.maximum(MIN_DF - residual_df, 0), rank)
    expected_explained = xp.maximum(rank - information.trace(), 1e-9)
    total = xp.maximum(residuals @ residuals - explained, 0.0) + borrowed_df * explained / expected_explained
    return total / (residual_df + borrowed_df), residual_df + borrowed_df


class SandwichCovariance(CovarianceEstimator):
    """Sandwich errors, inflated by as much as the fresh rows' residual variance exceeds that of all rows."""

    def estimate_covariance(self, problem: RefitProblem, fit: Refit, stages: Stages) -> VarianceEstimate:
        xp, model, outcome, term_count = (
            get_namespace(fit.eta),
            problem.model,
            problem.outcome,
            problem.term_mask.sum(),
        )
        rows = compute_row_diagnostics(problem, fit)
        if problem.groups is None:
            row_weights = xp.where(stages.fresh_mask, HOLDOUT_ROW_WEIGHT, 1.0)
            sandwich = build_sandwich(problem, rows, stages.fresh_mask, row_weights)
        else:
            row_weights, sandwich = 1.0 * (outcome.weights > 0), build_sandwich(problem, rows)
        residuals, expected_squares = rows.residuals, rows.curvatures * abs(1 - rows.leverages)
        if outcome.is_weighted:
            residuals = divide_or_default(residuals, compute_safe_sqrt(outcome.weights))
            expected_squares = divide_or_default(expected_squares, outcome.weights)

        def estimate_dispersion(row_weights: Array) -> Array:
            return row_weights @ residuals**2 / (row_weights @ expected_squares + 1e-9) + MIN_VARIANCE

        overall = estimate_dispersion(row_weights)
        if model.is_quadratic:
            fresh_rows = stages.find_fresh_rows()
            fresh, df = _estimate_fresh_variance(
                fresh_rows.take(rows.basis),
                fresh_rows.take(residuals),
                stages.fresh_mask.sum(),
                problem.term_mask,
            )
        elif model.response_type == "binary" and outcome.trials is None:
            # The mean fixes a binary outcome's variance, so there is no dispersion for selection to shrink.
            fresh, df = 0.0, np.inf
        else:
            fresh, df = (
                estimate_dispersion(1.0 * stages.fresh_mask),
                model.count_observations(outcome, stages.fresh_mask),
            )
        if outcome.trials is not None:
            # Weighted 0/1 responses have trials too, and only several trials can be overdispersed.
            is_grouped = ((outcome.y > 0) & (outcome.y < 1)).any()
            fresh, df = xp.where(is_grouped, fresh, 0.0), xp.where(is_grouped, df, np.inf)
        if problem.groups is not None:
            cluster_count = find_units(stages.fresh_mask, problem.groups).sum()
            df = xp.minimum(df, xp.maximum(cluster_count - term_count, xp.minimum(cluster_count, MIN_DF)))
        return VarianceEstimate(xp.maximum(fresh / overall, 1.0), INFLATION_DF_FACTOR * df, sandwich)

    def estimate_fixed_model_covariance(
        self, problem: RefitProblem, fit: Refit, stages: Stages
    ) -> VarianceEstimate:
        """Return the usual robust covariance: Lin and Wei's for survival data, and otherwise HC3."""
        rows, unit_count = (
            compute_row_diagnostics(problem, fit),
            find_units(problem.outcome.weights > 0, problem.groups).sum(),
        )
        if problem.model.response_type == "survival":
            rows = rows._replace(basis=0 * rows.basis, leverages=0 * rows.leverages)
        sandwich = build_sandwich(problem, rows)
        return VarianceEstimate(
            1.0,
            get_namespace(fit.eta).minimum(problem.count_residual_df(), unit_count - 1),
            # Without contributions there is no Satterthwaite correction.
            sandwich._replace(
                contributions=0 * sandwich.contributions[:1],
                min_variance_ratio=_FIXED_MODEL_BOUND_FACTOR * sandwich.min_variance_ratio,
            ),
        )


class AddedNoiseCovariance(CovarianceEstimator):
    """HC3 for least squares, inflated by as much as selection has aligned the residuals with the noise."""

    def estimate_covariance(self, problem: RefitProblem, fit: Refit, stages: Stages) -> VarianceEstimate:
        xp, residuals = get_namespace(fit.eta), problem.model.compute_residuals(fit.eta, problem.outcome)
        df, noise_variance = problem.count_residual_df(), stages.noise_sd**2
        inflation = 1 - residuals @ stages.noise * stages.noise_sd / (df * noise_variance)
        # The unseen response, y - ratio * noise, has 1 + ratio times the variance of y.
        ratio = residuals @ residuals / (df * noise_variance)
        return VarianceEstimate(
            xp.maximum(inflation, 1.0),
            INFLATION_DF_FACTOR * df / (2 + ratio),
            build_sandwich(problem, compute_row_diagnostics(problem, fit)),
        )
