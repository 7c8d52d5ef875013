"""The regression pipeline: select on the pilot, refit on all rows, and estimate the covariance.

A single analysis runs it on NumPy arrays. `compute_lasso_intervals`, a batch and a study run it on JAX
arrays, with `capacity` slots for columns.
"""

from typing import NamedTuple

import numpy as np

from carvejax.covariance.base import CovarianceEstimator, VarianceEstimate
from carvejax.events.base import SelectionEvent
from carvejax.events.pilot import TargetStatistics
from carvejax.models.base import Dataset, Outcome
from carvejax.models.refit import Refit, RefitProblem
from carvejax.numerics.arrays import (
    Array,
    Subset,
    compute_safe_sqrt,
    convert_arrays,
    divide_or_default,
    find_subset,
    get_namespace,
    is_jax,
)
from carvejax.numerics.groups import take_groups
from carvejax.numerics.status import Status
from carvejax.pipeline.base import Pipeline
from carvejax.pipeline.full_model import RefittedTerms, fit_full_model, refit_terms
from carvejax.pipeline.refit_statistics import (
    compute_score_slopes,
    convert_pilot_fit,
    describe_refit,
    estimate_variance,
)
from carvejax.pipeline.standardization import StandardizedDesign, apply_row_weights, standardize_columns
from carvejax.pipeline.variable_selection import SelectedTerms, build_selection_problem, select_terms
from carvejax.sampling.base import Stages
from carvejax.selectors.base import Selection, Selector


class Targets(NamedTuple):
    """t linear combinations of the refit's k coefficients. A row of zeros is padding."""

    contrasts: Array
    """(t, k), scaled so that the largest entry of each row is 1 in size."""
    units: Array
    """(t,) the factor from each contrast to the data's units."""


class SelectedModel(NamedTuple):
    """The refit of the selected or of all columns: everything that does not depend on the targets."""

    problem: RefitProblem
    fit: Refit
    stages: Stages
    covariance: CovarianceEstimator
    variance: VarianceEstimate
    coefficient_units: Array
    """The factor from each column's standardised coefficient to the data's units."""
    selector: Selector
    selection: Selection
    statistics: TargetStatistics
    slots: Subset | None = None
    """If the refit is the full model's, the selected columns among its own."""

    @property
    def estimable_mask(self) -> Array:
        """The selected columns that are not padding, and whose coefficients are finite."""
        mask = self.statistics.estimable_mask[: len(self.coefficient_units)]
        return mask if self.slots is None else self.slots.take(mask)

    @property
    def refitted_columns(self) -> Array:
        """The columns of X that are in the refit."""
        return self.statistics.terms.indices[: len(self.coefficient_units)]

    def is_exact_fit(self) -> Array:
        """Return whether an unknown error variance is estimated as 0, to within the solver's tolerance."""
        model, outcome = self.problem.model, self.problem.outcome
        if self.covariance.sigma is not None or not model.is_quadratic:
            return False
        return model.compute_loss(self.fit.eta, outcome) < 1e-18 * outcome.weights.sum()

    def build_targets(self, weights: Array) -> Targets:
        """Return the combinations of the selected columns' coefficients in the rows of `weights`."""
        xp = get_namespace(self.fit.eta)
        if self.slots is not None:
            weights = weights @ (self.slots.indices[:, None] == xp.arange(len(self.coefficient_units)))
        contrasts = weights * self.coefficient_units
        units = abs(contrasts).max(1)
        units = xp.where(units > 0, units, 1.0)
        intercept = xp.zeros((len(weights), len(self.fit.coefficients) - contrasts.shape[1]))
        return Targets(xp.concatenate([contrasts / units[:, None], intercept], 1), units)

    def _find_target_columns(self, targets: Targets) -> Array | None:
        """Return each target's column in the full model. Only NumPy has targets that are contrasts."""
        contrasts = targets.contrasts
        if self.slots is None or (not is_jax(contrasts) and ((contrasts != 0).sum(1) > 1).any()):
            return None
        return self.statistics.terms.indices[abs(contrasts).argmax(1)]

    def build_event(self, targets: Targets) -> tuple[SelectionEvent, Array]:
        """Return the selection event for `targets`, and the degrees of freedom of their standard errors."""
        xp, directions = get_namespace(self.fit.eta), self.fit.inverse_cholesky_factor @ targets.contrasts.T
        lengths = compute_safe_sqrt((directions * directions).sum(0))
        scales = self.variance.compute_scale(directions)
        se = xp.where(lengths == 0, 1.0, lengths * scales)
        statistics = self.statistics._replace(
            center=targets.contrasts @ self.fit.coefficients * targets.units,
            se=se * targets.units,
            directions=divide_or_default(directions, lengths),
            target_scales=scales,
            target_columns=self._find_target_columns(targets),
        )
        event = convert_arrays(xp, self.selector.build_event(self.selection, statistics))
        return event, self.variance.compute_df(directions)


class PipelineOutput(NamedTuple):
    selected: SelectedTerms
    penalty: Array | None
    status: Array
    model: SelectedModel | None = None
    """On NumPy it is None if nothing is selected, or the status is not OK."""


def standardize_pilot(pipeline: Pipeline, X: Array, stages: Stages) -> StandardizedDesign:
    return standardize_columns(X, stages.find_pilot_rows(), pipeline.centers_columns, pipeline.fits_intercept)


def _standardize_outcome(
    pipeline: Pipeline, data: Dataset, rows: Subset, mask: Array
) -> tuple[Outcome, Array]:
    outcome = pipeline.model.take_rows(data.outcome, rows)
    return pipeline.model.standardize_outcome(outcome, mask, pipeline.centers_columns)


def fit_shared_full_model(pipeline: Pipeline, data: Dataset, row_mask: Array) -> RefittedTerms:
    """Fit the full model in units of y that no split affects."""
    rows = find_subset(row_mask)
    return fit_full_model(
        pipeline, data, rows, *_standardize_outcome(pipeline, data, rows, rows.take(row_mask))
    )


def _take_raw_pilot(pipeline: Pipeline, data: Dataset, stages: Stages) -> Dataset:
    rows = stages.find_pilot_rows()
    return Dataset(rows.take(data.X), pipeline.model.take_rows(data.outcome, rows))


def run_pipeline(
    pipeline: Pipeline,
    data: Dataset,
    stages: Stages,
    capacity: int | None = None,
    pilot_design: StandardizedDesign | None = None,
    full_model: RefittedTerms | None = None,
) -> PipelineOutput:
    """Analyse `data`, up to the choice of targets.

    `pilot_design` is the result of `standardize_pilot`, for analyses that share X and the pilot.
    `full_model` is the result of `fit_shared_full_model`, for analyses that differ only in the pilot.
    """
    xp, model = get_namespace(data.X), pipeline.model
    rows = find_subset(stages.pilot_mask | stages.fresh_mask)
    raw_data = None if pipeline.selector.is_traceable else _take_raw_pilot(pipeline, data, stages)
    pilot_design = pilot_design or standardize_pilot(pipeline, data.X, stages)
    stages = stages.take_rows(rows)
    if full_model is None:
        outcome, response_scale = _standardize_outcome(pipeline, data, rows, stages.pilot_mask)
        if pipeline.target == "full":
            full_model = fit_full_model(pipeline, data, rows, outcome, response_scale)
    else:
        outcome, response_scale = full_model.problem.outcome, full_model.response_scale
    if outcome.is_weighted:
        pilot_weights = stages.find_pilot_rows().take(outcome.weights)
        pilot_design = apply_row_weights(pilot_design, pilot_weights, pipeline.centers_columns)

    problem = build_selection_problem(pipeline, pilot_design, outcome, response_scale, stages, capacity)
    problem = problem._replace(raw_data=raw_data)
    covariance = pipeline.covariance.replace_fields(sigma=problem.sigma)
    problem, stages, status = pipeline.sampling.randomize_problem(problem, stages)
    selector = pipeline.selector.tune_parameters(problem)
    selected = select_terms(selector, problem, data.X, rows, pipeline.centers_columns, capacity, outcome)
    status = xp.where(
        xp.isfinite(pilot_design.scale).all(), xp.maximum(status, selected.status), Status.INVALID
    )
    if selected.design is None or (xp is np and status):
        return PipelineOutput(selected, selector.penalty, status)

    refit = full_model
    if refit is None:
        groups = take_groups(data.groups, rows)
        refit_problem = RefitProblem(
            model, selected.design.values, outcome, selected.terms.active_mask, groups
        )
        fit, fit_status = refit_terms(
            refit_problem, convert_pilot_fit(selected, pilot_design, selected.design)
        )
        if xp is np and fit_status:
            return PipelineOutput(selected, selector.penalty, fit_status)
        variance = convert_arrays(xp, estimate_variance(covariance, refit_problem, fit, stages))
        refit = RefittedTerms(
            selected.columns, selected.terms, selected.design, response_scale, refit_problem, fit, fit_status,
            variance, variance.compute_scale(fit.inverse_cholesky_factor),
        )  # fmt: skip
    statistics = describe_refit(pipeline, refit, pilot_design, stages)
    if selector.needs_score_slopes:
        slopes = compute_score_slopes(
            problem, selected, refit.terms, statistics.pilot_design, statistics.pilot_eta
        )
        statistics = statistics._replace(score_slopes=slopes)
    slots = None
    if full_model is not None:
        indices, active_mask = selected.columns
        slots = Subset(xp.searchsorted(refit.columns.indices, indices), active_mask)
    units = divide_or_default(response_scale, refit.design.scale)
    refitted = SelectedModel(
        refit.problem, refit.fit, stages, covariance, refit.variance, units, selector, selected.selection,
        statistics, slots,
    )  # fmt: skip
    return PipelineOutput(selected, selector.penalty, xp.where(status > 0, status, refit.status), refitted)
