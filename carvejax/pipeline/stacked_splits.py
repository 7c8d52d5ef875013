"""The least-squares lasso with full-model targets, for many splits at once from their Gram matrices.

It gives what `run_pipeline` does for each split in a fraction of the time, and leaves to that function any
split whose pilot is collinear or whose solver stops.
"""

from typing import NamedTuple

import numpy as np

from carvejax.events.gap import GapEvent
from carvejax.numerics.linear_algebra import compute_cholesky, solve_lower_triangular
from carvejax.pipeline.base import Pipeline
from carvejax.pipeline.full_model import RefittedTerms
from carvejax.sampling.base import MIN_FRESH_FRACTION, Stages
from carvejax.sampling.split import RowSplit
from carvejax.selectors.lasso import LassoSelector
from carvejax.selectors.lasso_inclusion import compute_gap_steps, refit_stacked_without_columns
from carvejax.selectors.lasso_solver import Penalty
from carvejax.selectors.penalty_tuning import compute_universal_penalty, is_noise_level_falling
from carvejax.selectors.stacked_lasso import StackedLassos, solve_stacked_lassos

# A pilot's Gram matrix is a difference, so a pivot below this is too near rounding to be trusted.
_MIN_PIVOT = 1e-7
_MAX_STACKED_ELEMENTS = 2**21


class SplitTargets(NamedTuple):
    columns: np.ndarray
    """The selected and the kept columns of X."""
    df: np.ndarray
    event: GapEvent


def count_stackable_splits(pipeline: Pipeline, full_model: RefittedTerms) -> int:
    """Return how many splits one call of `carve_stacked_splits` may take, which is 0 if it does not apply."""
    is_plain_lasso = type(pipeline.selector) is LassoSelector and not pipeline.selector.fold_count
    if not (is_plain_lasso and pipeline.model.is_quadratic and type(pipeline.sampling) is RowSplit):
        return 0
    row_count, term_count = full_model.problem.design.shape
    return _MAX_STACKED_ELEMENTS // max(term_count**2, row_count)


class _PilotLocator:
    """`PilotDistribution.locate_on_lines` from the fresh rows alone, whose information is I - the pilot's."""

    def __init__(self, pipeline: Pipeline, full: RefittedTerms, directions: np.ndarray) -> None:
        self._sampling, self._full, self._directions = pipeline.sampling, full, directions
        outcome, roots = full.problem.outcome, np.sqrt(full.problem.outcome.weights)
        self._basis = roots[:, None] * full.problem.design @ full.fit.inverse_cholesky_factor.T
        self._residuals = roots * (outcome.y - full.fit.eta)
        self._min_information = MIN_FRESH_FRACTION * np.eye(len(directions))

    def locate_pilot(self, stages: Stages, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        full, basis = self._full, self._basis[stages.fresh_mask]
        information, directions, scales = (
            basis.T @ basis,
            self._directions[:, terms],
            full.noise_scales[terms],
        )
        if np.isnan(compute_cholesky(information - self._min_information)[-1, -1]):
            pilot = self._sampling.compute_pilot_distribution(full.problem, full.fit, stages)
            return pilot.locate_on_lines(directions, scales)
        factor = compute_cholesky(information)
        slopes = solve_lower_triangular(factor, directions)
        score = solve_lower_triangular(factor, -self._residuals[stages.fresh_mask] @ basis)
        precision = (slopes * slopes).sum(0) - 1
        return precision, score @ slopes / (precision * scales)


def _fit_pilots(
    pipeline: Pipeline, full: RefittedTerms, row_weights: np.ndarray, grams: np.ndarray
) -> tuple[StackedLassos, np.ndarray]:
    """Return each pilot's lasso on the full model's design, as `LassoSelector` tunes it, and its solution."""
    selector, design, outcome = pipeline.selector, full.problem.design, full.problem.outcome
    assert isinstance(selector, LassoSelector)
    weight_sums, ones = row_weights.sum(1), np.ones(int(pipeline.fits_intercept))
    weights = np.append(full.columns.take(pipeline.penalty_weights), 0 * ones)
    means = grams[:, -1] if pipeline.fits_intercept else 0.0
    pilot_scales = np.sqrt(np.maximum(grams.diagonal(0, 1, 2) - means**2, 0.0))
    column_scales, ridge_ratio = np.append(full.design.scale, ones), 1 / selector.l1_ratio - 1
    units = pilot_scales if pipeline.standardize else np.broadcast_to(1 / column_scales, pilot_scales.shape)
    linear = (row_weights * outcome.y) @ design / weight_sums[:, None]

    def fit_at(strengths: np.ndarray, start: np.ndarray) -> tuple[StackedLassos, np.ndarray]:
        l1 = strengths[:, None] * weights * units
        penalty = Penalty(l1, l1 * units * ridge_ratio)
        lassos = StackedLassos(grams, np.arange(len(grams)), linear, penalty, pipeline.positive)
        return lassos, solve_stacked_lassos(lassos, np.nan_to_num(start), linear).coefficients

    def estimate_noise_levels(coefficients: np.ndarray) -> np.ndarray:
        squares = ((row_weights * (outcome.y - coefficients @ design.T)) ** 2).sum(1)
        df = (row_weights > 0).sum(1) - ((coefficients != 0) | (weights == 0)).sum(1)
        return np.sqrt(squares / np.maximum(df, 1) + 1e-200)

    coefficients = np.zeros(linear.shape)
    coefficients[:, -1] = linear[:, -1] * pipeline.fits_intercept
    if not isinstance(selector.penalty, str):
        ridge_ratio = ridge_ratio * full.response_scale
        strength = selector.penalty * selector.l1_ratio / full.response_scale
        return fit_at(np.full(len(grams), strength), coefficients)
    rates = compute_universal_penalty(weight_sums, (weights > 0).sum())
    if not pipeline.standardize:
        rates = rates * np.sqrt(((pilot_scales * column_scales)[:, weights > 0] ** 2).mean(1))
    if (sigma := pipeline.covariance.sigma) is not None:
        return fit_at(rates * outcome.convert_sigma(sigma) / full.response_scale, coefficients)
    levels = initial_levels = estimate_noise_levels(coefficients)
    while True:
        lassos, coefficients = fit_at(rates * levels, coefficients)
        new_levels = estimate_noise_levels(coefficients)
        is_falling = is_noise_level_falling(new_levels, levels, initial_levels)
        if not is_falling.any():
            return lassos, coefficients
        levels = np.where(is_falling, new_levels, levels)


def carve_stacked_splits(
    pipeline: Pipeline, full: RefittedTerms, all_stages: list[Stages]
) -> list[SplitTargets | None]:
    """Return the targets of each of `all_stages`, which have the rows of `full`, or None if it is left."""
    problem, factor, column_count = full.problem, full.fit.inverse_cholesky_factor, len(full.columns.indices)
    row_weights = np.array([stages.pilot_mask for stages in all_stages]) * problem.outcome.weights
    scaled = problem.design * np.sqrt(problem.outcome.weights)[:, None]
    grams, whole = np.empty((len(all_stages), *factor.shape)), scaled.T @ scaled
    is_regular = np.empty(len(all_stages), bool)
    for index, stages in enumerate(all_stages):
        fresh = scaled[stages.fresh_mask]
        grams[index] = (whole - fresh.T @ fresh) / row_weights[index].sum()
        is_regular[index] = (compute_cholesky(grams[index]).diagonal() ** 2 > _MIN_PIVOT).all()
    results: list[SplitTargets | None] = [None] * len(all_stages)
    if not is_regular.any():
        return results
    lassos, coefficients = _fit_pilots(pipeline, full, row_weights[is_regular], grams[is_regular])

    lengths = np.sqrt((factor * factor).sum(0))
    is_target = (coefficients != 0) | (lassos.penalty.l1 == 0)
    problems, terms = is_target[:, :column_count].nonzero()
    offsets = problems.searchsorted(np.arange(len(coefficients) + 1))
    coefficient_slopes = factor.T @ factor * (full.noise_scales / lengths)
    score_slopes = np.concatenate(
        [
            coefficient_slopes.T[terms[start:stop]] @ gram
            for gram, start, stop in zip(lassos.grams, offsets[:-1], offsets[1:], strict=True)
        ]
    )
    scores, slopes = refit_stacked_without_columns(lassos, coefficients, problems, terms, score_slopes).T
    steps = compute_gap_steps(scores, slopes, lassos.penalty.l1[problems, terms], pipeline.positive)

    units = full.response_scale / full.design.scale
    centers, se = (
        values[:column_count] * units for values in (full.fit.coefficients, lengths * full.noise_scales)
    )
    df, locator = full.variance.compute_df(factor), _PilotLocator(pipeline, full, factor / lengths)
    for member, index in enumerate(np.flatnonzero(is_regular).tolist()):
        span = slice(offsets[member], offsets[member + 1])
        if np.isfinite(coefficients[member]).all() and np.isfinite(scores[span]).all():
            own = terms[span]
            precision, position = locator.locate_pilot(all_stages[index], own)
            event = GapEvent(centers[own], se[own], precision, *(position + limit[span] for limit in steps))
            results[index] = SplitTargets(full.columns.indices[own], df[own], event)
    return results
