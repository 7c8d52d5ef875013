"""The steps between the pilot's selection and the `TargetStatistics` of the refit to all rows."""

from carvejax.covariance.base import CovarianceEstimator, VarianceEstimate
from carvejax.events.pilot import TargetStatistics
from carvejax.models.refit import Refit, RefitProblem
from carvejax.numerics.arrays import (
    Array,
    Subset,
    divide_or_default,
    get_namespace,
    put,
)
from carvejax.numerics.linear_algebra import compute_inverse_cholesky
from carvejax.pipeline.base import Pipeline
from carvejax.pipeline.full_model import RefittedTerms
from carvejax.pipeline.standardization import StandardizedDesign
from carvejax.pipeline.variable_selection import SelectedTerms
from carvejax.sampling.base import Stages
from carvejax.selectors.base import SelectionProblem


def _compute_term_scales(columns: Subset, pilot: StandardizedDesign, design: StandardizedDesign) -> Array:
    """Return the factor from each term's coefficient in `pilot` to that in `design`."""
    xp, scales = get_namespace(design.values), divide_or_default(design.scale, columns.take(pilot.scale))
    return xp.concatenate([xp.where(scales > 0, scales, 1.0), xp.ones(design.values.shape[1] - len(scales))])


def convert_pilot_fit(
    selected: SelectedTerms, pilot: StandardizedDesign, design: StandardizedDesign
) -> Array:
    """Return the pilot's coefficients in the units of `design`."""
    scales = _compute_term_scales(selected.columns, pilot, design)
    coefficients = selected.terms.take(selected.selection.coefficients) * scales
    if len(coefficients) == len(design.scale):
        return coefficients
    shifts = divide_or_default(design.center - selected.columns.take(pilot.center), design.scale)
    return put(coefficients, -1, coefficients[-1] + coefficients[:-1] @ shifts)


def compute_score_slopes(
    problem: SelectionProblem, selected: SelectedTerms, terms: Subset, design: Array, eta: Array
) -> Array:
    """Return how each column's score moves with the pilot's coefficients, when the kept ones are refitted.

    `design` and `eta` are the pilot's rows of the refit of `terms`.
    """
    xp, model, outcome = get_namespace(design), problem.pilot.model, problem.pilot.outcome
    cross = problem.pilot.compute_cross_information(problem.pilot.X, eta, design)
    information, is_kept = (
        model.compute_information(design, eta, outcome),
        terms.take(problem.kept_mask),
    )
    # A kept column can be constant on the pilot, so the ridge stands in for a pseudo-inverse.
    ridge = xp.where(is_kept, 1e-12 * information.diagonal().max(), 1.0)
    factor = compute_inverse_cholesky(information * (is_kept[:, None] & is_kept) + xp.diag(ridge)) * is_kept
    weights = problem.compute_score_weights() * ~selected.redundant_mask / outcome.weights.sum()
    return weights[:, None] * (cross - cross @ (factor.T @ (factor @ information)))


def estimate_variance(
    covariance: CovarianceEstimator, problem: RefitProblem, fit: Refit, stages: Stages
) -> VarianceEstimate:
    if stages.has_selection:
        return covariance.estimate_covariance(problem, fit, stages)
    return covariance.estimate_fixed_model_covariance(problem, fit, stages)


def describe_refit(
    pipeline: Pipeline, refit: RefittedTerms, pilot_design: StandardizedDesign, stages: Stages
) -> TargetStatistics:
    fit, pilot_rows = refit.fit, stages.find_pilot_rows()
    return TargetStatistics(
        terms=refit.terms,
        term_scales=_compute_term_scales(refit.columns, pilot_design, refit.design),
        coefficients=fit.coefficients,
        inverse_cholesky_factor=fit.inverse_cholesky_factor,
        estimable_mask=refit.terms.active_mask & ~fit.diverges,
        noise_scales=refit.noise_scales,
        pilot=pipeline.sampling.compute_pilot_distribution(refit.problem, fit, stages),
        score_slopes=None,
        pilot_design=pilot_rows.take(refit.problem.design),
        pilot_eta=pilot_rows.take(fit.eta),
        is_full_model=pipeline.target == "full",
    )
