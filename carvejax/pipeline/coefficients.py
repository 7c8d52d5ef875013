"""The pipeline with each selected coefficient as a target."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from carvejax.events.base import SelectionEvent
from carvejax.laws.inversion import solve_tabulated_law
from carvejax.laws.law import Law, convert_to_log_pvalue
from carvejax.models.base import Dataset
from carvejax.numerics import student
from carvejax.numerics.arrays import Array, Subset, get_namespace
from carvejax.numerics.status import Status
from carvejax.pipeline.base import Pipeline
from carvejax.pipeline.baselines import fit_naive, fit_split
from carvejax.pipeline.regression import PipelineOutput, SelectedModel, run_pipeline
from carvejax.sampling.base import Stages


class LassoIntervals(NamedTuple):
    """The output of `compute_lasso_intervals`. Arrays have shape (capacity,), but for three scalars.

    A padding slot has `selected` -1 and zeros elsewhere. Unless `status` is OK, the four results are NaN.
    """

    selected: Array
    """The selected and the kept columns, ascending."""
    selected_mask: Array
    """False for a padding slot."""
    estimate: Array
    """The median-unbiased estimates."""
    lower: Array
    upper: Array
    log_pvalue: Array
    """Two-sided, against 0."""
    status: Array
    """A scalar `Status`."""
    estimable_mask: Array
    """False for padding, and for a column that separates the outcomes: its estimate is NaN, and its
    interval the whole line."""
    se: Array
    """The standard error of the refit to all rows, before conditioning."""
    selected_count: Array
    """A scalar. With `Status.OVER_CAPACITY`, it is a lower bound."""
    penalty: Array
    """The scalar penalty that was used, as scikit-learn's alpha; 0 for a selector without one."""


class CoefficientEvents(NamedTuple):
    """What inference on the coefficients needs. Arrays have an entry for each slot of `columns`."""

    columns: Subset
    estimable_mask: Array
    event: SelectionEvent
    df: Array
    naive: tuple[Array, Array, Array]
    """Estimates, standard errors and degrees of freedom."""
    split: tuple[Array, Array, Array]


def _build_coefficient_event(model: SelectedModel) -> tuple[SelectionEvent, Array]:
    return model.build_event(
        model.build_targets(get_namespace(model.fit.eta).diag(1.0 * model.estimable_mask))
    )


def describe_coefficients(output: PipelineOutput) -> CoefficientEvents:
    """Return the selection event and the baselines of each coefficient of `output.model`."""
    model, columns = output.model, output.selected.columns
    assert model is not None
    targets = model.build_targets(get_namespace(model.fit.eta).diag(1.0 * columns.active_mask))
    naive_fit = fit_naive(model)
    naive, split = (fit.compute_wald_statistics(targets) for fit in (naive_fit, fit_split(model, naive_fit)))
    return CoefficientEvents(columns, model.estimable_mask, *_build_coefficient_event(model), naive, split)


@jax.jit(static_argnames="capacity")
def compute_intervals(
    pipeline: Pipeline, data: Dataset, stages: Stages, level: Array, is_valid: Array, capacity: int
) -> LassoIntervals:
    """Run the whole analysis, from data to intervals. `is_valid` is the caller's validation."""
    output = run_pipeline(pipeline, data, stages, capacity)
    assert output.model is not None
    status = jnp.where(is_valid, output.status, Status.INVALID)
    columns, is_estimable = output.selected.columns, output.model.estimable_mask
    event, df = _build_coefficient_event(output.model)

    def build_law(event: SelectionEvent, null: Array) -> Law:
        return event.build_law(pipeline.method, null)

    critical_log_odds = student.compute_critical_log_odds((1 - level) / 2, df)
    (lower, upper, estimate, log_odds), statuses = solve_tabulated_law(
        build_law, event, critical_log_odds, jnp.zeros(len(df)), is_estimable & (status == 0)
    )
    log_pvalue = convert_to_log_pvalue(student.calibrate_log_odds(log_odds, df), "two-sided")
    status = jnp.where(status > 0, status, statuses.max()).astype(jnp.int32)

    order = jnp.argsort(~columns.active_mask, stable=True)

    def arrange_slots(values: Array, padding: Array) -> Array:
        values = jnp.where(columns.active_mask, values, padding)[order]
        return jnp.pad(values, (0, capacity - len(order)), constant_values=padding)

    def arrange_results(values: Array, unbounded: float) -> Array:
        return jnp.where(status == 0, arrange_slots(jnp.where(is_estimable, values, unbounded), 0.0), jnp.nan)

    return LassoIntervals(
        selected=arrange_slots(columns.indices.astype(int), -1),
        selected_mask=arrange_slots(True, False),
        estimate=arrange_results(estimate, jnp.nan),
        lower=arrange_results(lower, -jnp.inf),
        upper=arrange_results(upper, jnp.inf),
        log_pvalue=arrange_results(log_pvalue, 0.0),
        status=status,
        estimable_mask=arrange_slots(is_estimable, False),
        se=arrange_results(event.se, jnp.inf),
        selected_count=output.selected.column_count,
        penalty=jnp.zeros(()) if output.penalty is None else output.penalty,
    )
