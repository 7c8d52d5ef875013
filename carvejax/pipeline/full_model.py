"""The refit of every usable column, for `target="full"`. It does not depend on the split."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from carvejax.covariance.base import CovarianceEstimator, VarianceEstimate
from carvejax.errors import Column, InputError, MessagePart, Parameter
from carvejax.models.base import Dataset, Outcome
from carvejax.models.refit import Refit, RefitProblem, lacks_curvature, refit_model
from carvejax.numerics.arrays import Array, Subset, convert_arrays, find_subset, get_namespace, stop_gradient
from carvejax.numerics.groups import take_groups
from carvejax.numerics.status import Status
from carvejax.pipeline.base import Pipeline
from carvejax.pipeline.standardization import (
    StandardizedDesign,
    find_redundant_columns,
    remove_stratum_levels,
    standardize_columns,
)
from carvejax.sampling.base import Stages


class RefittedTerms(NamedTuple):
    """An unpenalised fit to all rows."""

    columns: Subset
    """Among the columns of X."""
    terms: Subset
    """Those, and then the intercept if there is one."""
    design: StandardizedDesign
    response_scale: Array
    problem: RefitProblem
    fit: Refit
    status: Array
    variance: VarianceEstimate
    noise_scales: Array
    """Each coefficient's standard error over its value at unit dispersion."""


def refit_terms(problem: RefitProblem, start: Array) -> tuple[Refit, Array]:
    """Return the fit and its status."""
    fit = refit_model(problem, start)
    return fit, get_namespace(fit.eta).where(lacks_curvature(problem, fit), Status.INVALID, fit.status)


def build_full_model_error(*cause: MessagePart, column: int | None = None) -> InputError:
    return InputError(
        Parameter("target", "full"), " needs the model with every column, but ", *cause,
        ". Remove columns, or use ", Parameter("target", "selected"), ".", column=column,
    )  # fmt: skip


def validate_term_count(term_count: int, row_count: int) -> None:
    if term_count >= row_count:
        raise build_full_model_error(f"it has {term_count} terms and there are only {row_count} rows")


def _estimate_variance(
    covariance: CovarianceEstimator, problem: RefitProblem, fit: Refit
) -> VarianceEstimate:
    """Selection does not shrink the full model's residuals, so every row counts as fresh."""
    row_mask = problem.outcome.weights > 0
    stages = Stages(row_mask, row_mask & False, has_selection=False)
    if problem.model.response_type == "survival":
        # The jackknife, since Lin and Wei's estimate is too small for just the columns that get selected.
        return covariance.estimate_holdout_covariance(problem, fit, problem.count_residual_df())
    if not problem.model.is_quadratic:
        return covariance.estimate_fixed_model_covariance(problem, fit, stages)
    # This gives HC2. With k terms, least squares' HC3 would overstate a variance by the factor n / (n - k).
    fresh_stages = replace(stages, pilot_mask=stages.fresh_mask, fresh_mask=row_mask)
    variance = covariance.estimate_covariance(problem, fit, fresh_stages)
    if covariance.sigma is not None:
        return variance
    return variance._replace(df=get_namespace(fit.eta).minimum(variance.df, problem.count_residual_df()))


def fit_full_model(
    pipeline: Pipeline, data: Dataset, rows: Subset, outcome: Outcome, response_scale: Array
) -> RefittedTerms:
    """Fit the columns that are neither constant nor excluded. `outcome` is standardised, and has `rows`.

    A model that cannot be fitted raises `InputError` on NumPy, and has a status on JAX.
    """
    xp, model, ones = get_namespace(data.X), pipeline.model, pipeline.fits_intercept
    design = standardize_columns(data.X, rows, pipeline.centers_columns, ones)
    column_mask = (design.scale > 0) & (pipeline.penalty_weights < xp.inf)
    columns, terms = find_subset(column_mask), find_subset(xp.append(column_mask, xp.ones(int(ones), bool)))
    design = StandardizedDesign(terms.take(design.values, 1), *map(columns.take, design[1:]))
    problem = RefitProblem(model, design.values, outcome, terms.active_mask, take_groups(data.groups, rows))
    if xp is np:
        if not column_mask.any() or not np.isfinite(design.scale).all():
            raise build_full_model_error("no column varies, or one exceeds 1e150 in size")
        validate_term_count(len(terms.indices), int(outcome.count_rows()))

    term_indices = xp.arange(len(terms.indices))
    values = stop_gradient(xp, remove_stratum_levels(design.values, outcome))
    is_redundant = find_redundant_columns(values, xp.roll(term_indices, int(ones)), terms.active_mask)
    if xp is np and is_redundant.any():
        column = int(terms.indices[is_redundant.argmax()])
        raise build_full_model_error(Column(column), " is determined by the others", column=column)

    intercept = model.estimate_intercept(outcome) if ones else 0.0
    fit, status = refit_terms(problem, xp.where(term_indices == term_indices[-1], intercept, 0.0))
    is_separated = (fit.diverges | ~terms.active_mask)[: len(columns.indices)].all()
    if xp is np and (is_separated or status):
        raise build_full_model_error(
            "it separates (perfectly predicts) the outcomes" if is_separated else "its fit does not converge"
        )
    is_invalid = is_redundant.any() | is_separated | (problem.count_residual_df() < 1)
    sigma = pipeline.covariance.sigma
    covariance = pipeline.covariance.replace_fields(
        sigma=None if sigma is None else outcome.convert_sigma(sigma) / response_scale
    )
    variance = convert_arrays(xp, _estimate_variance(covariance, problem, fit))
    status = xp.where(is_invalid, Status.INVALID, status)
    noise_scales = variance.compute_scale(fit.inverse_cholesky_factor)
    return RefittedTerms(columns, terms, design, response_scale, problem, fit, status, variance, noise_scales)
