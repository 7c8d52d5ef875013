"""The selection step: from the pilot rows to linearly independent columns, standardised on all rows."""

from typing import NamedTuple

import numpy as np

from carvejax.events.orthant import MAX_CONSTRAINTS
from carvejax.models.base import Outcome
from carvejax.numerics.arrays import (
    Array,
    Subset,
    convert_arrays,
    find_subset,
    get_namespace,
    put,
    stop_gradient,
)
from carvejax.numerics.differentiation import retry_until_final
from carvejax.numerics.sparse import convert_to_dense
from carvejax.numerics.status import Status
from carvejax.pipeline.base import Pipeline
from carvejax.pipeline.standardization import (
    StandardizedDesign,
    find_redundant_columns,
    remove_stratum_levels,
    standardize_columns,
)
from carvejax.sampling.base import Stages
from carvejax.selectors.base import Selection, SelectionProblem, Selector
from carvejax.selectors.lasso_solver import LassoProblem

# On JAX, a full model still leaves the solver this many slots in which to try other columns.
SPARE_WORKING_SLOTS = 4


class SelectedTerms(NamedTuple):
    """The selected and the kept columns."""

    selection: Selection
    columns: Subset
    """Among the columns of X."""
    terms: Subset
    """Those, and then the intercept if there is one, among the columns of the pilot's design."""
    column_count: Array
    """It can exceed the capacity of `columns`."""
    redundant_mask: Array
    """The columns of the pilot's design that were set aside because others determine them."""
    status: Array
    design: StandardizedDesign | None = None
    """The terms on all rows. On NumPy it is None if there are no columns, or the selector has failed."""


def build_selection_problem(
    pipeline: Pipeline,
    design: StandardizedDesign,
    outcome: Outcome,
    response_scale: Array,
    stages: Stages,
    capacity: int | None,
) -> SelectionProblem:
    """Return what the selector sees. `design` has the pilot's rows, and `outcome` all of them."""
    xp, rows, ones = get_namespace(design.values), stages.find_pilot_rows(), pipeline.fits_intercept

    def append_intercept(values: Array, value: float) -> Array:
        return xp.concatenate([values, xp.full(1, value)]) if ones else values

    weights, scales = append_intercept(pipeline.penalty_weights, 0.0), append_intercept(design.scale, 1.0)
    # A factor enters with all of its levels, also those that the pilot lacks.
    is_selectable = (scales > 0) | (not pipeline.selector.is_traceable)
    candidate_mask = is_selectable & (weights > 0) & (weights < xp.inf)
    sigma = pipeline.covariance.sigma
    working_slots = None if capacity is None else capacity + ones + SPARE_WORKING_SLOTS
    return SelectionProblem(
        pilot=LassoProblem(
            pipeline.model,
            design.values,
            pipeline.model.take_rows(outcome, rows),
            ones,
            pipeline.positive,
            working_slots,
        ),
        kept_mask=weights == 0,
        candidate_mask=candidate_mask,
        penalty_weights=xp.where(candidate_mask, weights, 1.0),
        column_units=xp.ones(len(scales)) if pipeline.standardize else xp.where(candidate_mask, scales, 1.0),
        response_scale=response_scale,
        sigma=None if sigma is None else outcome.convert_sigma(sigma) / response_scale,
        folds=None if stages.folds is None else rows.take(stages.folds),
    )


def _find_redundant_terms(
    selector: Selector, problem: SelectionProblem, terms: Subset, design: Array
) -> Array:
    """Return the terms to set aside. The intercept has priority, and then the kept columns."""
    xp, pilot = get_namespace(design), problem.pilot
    is_penalized = terms.take(problem.candidate_mask)
    is_intercept = (xp.arange(len(is_penalized)) == len(is_penalized) - 1) & pilot.has_intercept
    order = xp.argsort(xp.where(is_intercept, -1, is_penalized), stable=True)
    on_all_rows = find_redundant_columns(design, order, terms.active_mask)
    if xp is np and not selector.requires_pilot_rank:
        return on_all_rows
    on_pilot = find_redundant_columns(
        remove_stratum_levels(terms.take(pilot.X, 1), pilot.outcome), order, terms.active_mask
    )
    return xp.where(on_all_rows.any(), on_all_rows, on_pilot & is_penalized & selector.requires_pilot_rank)


def select_terms(
    selector: Selector,
    problem: SelectionProblem,
    X: Array,
    rows: Subset,
    center: bool,
    capacity: int | None,
    outcome: Outcome,
) -> SelectedTerms:
    """Run the tuned `selector`, and again without any selected or kept column that others determine.

    `outcome` is that of `rows`. Its strata can also determine a column.
    """
    xp, ones = get_namespace(X), problem.pilot.has_intercept

    def try_selection(parameters: tuple, redundant_mask: Array) -> tuple[SelectedTerms, Array, Array]:
        selector, problem, X, rows, outcome = parameters
        problem = problem._replace(
            kept_mask=problem.kept_mask & ~redundant_mask,
            candidate_mask=problem.candidate_mask & ~redundant_mask,
        )
        selection = convert_arrays(xp, selector.select_variables(problem))
        column_mask = ((selection.mask & problem.candidate_mask) | problem.kept_mask)[: X.shape[1]]
        terms = columns = find_subset(column_mask, capacity)
        if ones:
            terms = Subset(xp.append(columns.indices, X.shape[1]), xp.append(columns.active_mask, True))
        count = column_mask.sum()
        is_saturated = count + ones >= rows.active_mask.sum()
        # Setting columns aside brings a model down to the pilot's rank, if the selector needs that.
        is_too_large = (count + ones > MAX_CONSTRAINTS) | (
            is_saturated & xp.logical_not(selector.requires_pilot_rank)
        )
        status = xp.maximum(
            selection.status, xp.where(count > len(columns.indices), Status.OVER_CAPACITY, Status.OK)
        )
        status = xp.where(is_too_large, Status.INVALID, status)
        if xp is np and (status or not count):
            return (
                SelectedTerms(selection, columns, terms, count, redundant_mask, status),
                redundant_mask,
                True,
            )

        design = standardize_columns(convert_to_dense(columns.take(X, 1)), rows, center, ones)
        values = remove_stratum_levels(design.values, outcome)
        is_redundant = _find_redundant_terms(*stop_gradient(xp, (selector, problem, terms, values)))
        is_final = (status > 0) | ~is_redundant.any()
        status = xp.where((status == 0) & is_saturated, Status.INVALID, status)
        indices = xp.where(is_redundant, terms.indices, terms.indices[is_redundant.argmax()])
        selected = SelectedTerms(selection, columns, terms, count, redundant_mask, status, design)
        return selected, put(redundant_mask, indices, True), is_final

    return retry_until_final(
        xp, try_selection, (selector, problem, X, rows, outcome), xp.zeros(len(problem.kept_mask), bool)
    )
