"""The sandwich variance of a contrast, from the influence of each row or cluster on the estimate."""

from typing import NamedTuple

from carvejax.models.refit import Refit, RefitProblem
from carvejax.numerics.arrays import (
    Array,
    compute_safe_sqrt,
    divide_or_default,
    find_subset,
    get_namespace,
    repeat_steps,
)
from carvejax.numerics.groups import find_units, sum_by_group

# HC3 divides a residual by 1 - leverage. This cap limits that factor to 10.
MAX_LEVERAGE = 0.9
# A variance from m equal contributions has m df, and this counts it as 2 m. bench/variance_constants.py
# measures coverage at other values of both constants.
SATTERTHWAITE_FACTOR = 0.5
# Above this leverage a residual shows under 1% of its row's variance, so the pooled variance is imputed.
_IMPUTATION_LEVERAGE = 0.99
# So it is for the two to five rows of a rare level, if ties leave their fitted value almost no variance.
_RARE_LEVERAGE, _RARE_LEVERAGE_RATIO, _TIE_VARIANCE_RATIO = 0.19, 4.0, 0.02
# The cluster jackknife's series then multiplies a residual by at most 13, near the cap for a row, and at
# leverage 0.5 it is within 0.5^13 = 1e-4 of the exact jackknife.
_JACKKNIFE_TERMS = 12


class Sandwich(NamedTuple):
    """The parts of a sandwich variance in whitened coordinates, where the information is the identity."""

    meat: Array
    """(k, k) the weighted sum of squares of the influence functions of the rows or clusters."""
    grams: Array | None
    """(2, k, k) the Gram matrix of the rows with their weights and without, or None for unit weights."""
    contributions: Array
    """(n, k) rows whose squared projections on a contrast are each unit's part in its variance."""
    min_variance_ratio: Array

    def compute_ratio(self, directions: Array) -> Array:
        """Return the variance of each column of `directions` as a contrast, over that at unit dispersion."""
        expected = (directions * directions).sum(0)
        if self.grams is not None:
            expected = expected * divide_or_default(*(self.grams @ directions * directions).sum(1))
        ratio = divide_or_default((self.meat @ directions * directions).sum(0), expected, 1.0)
        return get_namespace(directions).maximum(ratio, self.min_variance_ratio)

    def compute_ratio_matrix(self, basis: Array) -> Array:
        """Return the matrix form of `compute_ratio`, without its lower bound, for an orthonormal `basis`."""
        if self.grams is None:
            return basis.T @ self.meat @ basis
        values, vectors = get_namespace(basis).linalg.eigh(basis.T @ self.grams @ basis)
        roots = (vectors * compute_safe_sqrt(values.clip(min=1e-300))[:, None]) @ vectors.mT
        adjusted = basis @ get_namespace(basis).linalg.solve(*roots)
        return adjusted.T @ self.meat @ adjusted

    def compute_inverse_satterthwaite_df(self, directions: Array) -> Array:
        """Return 1 / df for each contrast, which is large when a few rows or clusters carry its variance."""
        squares = (self.contributions @ directions) ** 2
        return SATTERTHWAITE_FACTOR * divide_or_default((squares * squares).sum(0), squares.sum(0) ** 2)


class RowDiagnostics(NamedTuple):
    """Each row of a fit. Matrices are (n, k), in whitened coordinates."""

    basis: Array
    """The design times the root of the curvatures. Its columns are orthonormal."""
    scores: Array
    residuals: Array
    curvatures: Array
    leverages: Array


def compute_row_diagnostics(problem: RefitProblem, fit: Refit) -> RowDiagnostics:
    model, outcome, whitened = problem.model, problem.outcome, problem.design @ fit.inverse_cholesky_factor.T
    curvatures = model.compute_curvatures(fit.eta, outcome)
    basis = model.center_design(whitened, fit.eta, outcome) * compute_safe_sqrt(curvatures)[:, None]
    scores, residuals = (
        model.compute_scores(whitened, fit.eta, outcome),
        model.compute_residuals(fit.eta, outcome),
    )
    return RowDiagnostics(basis, scores, residuals, curvatures, (basis * basis).sum(1))


def _estimate_variance_factors(weights: Array, rows: RowDiagnostics) -> Array:
    """Return a power of each weight, to which its residual's variance over its curvature is proportional.

    The power is 0 for precision weights and 1 for sampling weights. It is estimated by a regression of logs.
    """
    xp, is_present = get_namespace(rows.residuals), weights > 0
    complements = 1 - xp.minimum(rows.leverages, MAX_LEVERAGE)
    squares = divide_or_default(rows.residuals**2, rows.curvatures * complements**2)
    log_squares = xp.log(squares + 1e-12 * (rows.residuals @ rows.residuals) / rows.curvatures.sum() + 1e-200)
    log_weights = xp.log(xp.where(is_present, weights, 1.0))
    deviations = is_present * (log_weights - log_weights.sum() / is_present.sum())
    power = xp.clip(divide_or_default(deviations @ log_squares, deviations @ deviations), 0.0, 1.0)
    return is_present * xp.exp(power * log_weights)


def build_sandwich(
    problem: RefitProblem,
    rows: RowDiagnostics,
    holdout_mask: Array | None = None,
    row_weights: Array | None = None,
) -> Sandwich:
    """Return the jackknife over rows (HC3) or clusters.

    Rows in `holdout_mask` get HC2. Those and `row_weights`, the weights of the squared residuals, are given
    together, and only for independent rows.
    """
    xp, (basis, scores, residuals, curvatures, leverages) = get_namespace(rows.basis), rows
    # The squared projections of these rows are their expected parts in a variance, up to a common factor.
    shares = basis
    if problem.outcome.is_weighted:
        variance_factors = _estimate_variance_factors(problem.outcome.weights, rows)
        shares, curvatures = (
            basis * compute_safe_sqrt(variance_factors)[:, None],
            curvatures * variance_factors,
        )
    grams, weighted_basis = None, shares
    if problem.groups is not None:
        influence, row_mask = (
            _compute_cluster_influence(basis, scores, problem.groups),
            problem.outcome.weights > 0,
        )
        is_clustered = find_units(row_mask, problem.groups).sum() < row_mask.sum()
        contributions = xp.where(is_clustered, influence, shares)
    else:
        complements = 1 - xp.minimum(leverages, MAX_LEVERAGE)
        factors = 1 / complements
        if row_weights is not None:
            factors = factors * xp.sqrt(row_weights * xp.where(holdout_mask, complements, 1.0))
            weighted_basis = shares * xp.sqrt(row_weights)[:, None]
            grams = xp.stack([weighted_basis.T @ weighted_basis, shares.T @ shares])
        # Rows are judged by the design alone, since an outlier already lengthens the interval by itself.
        influence, contributions = scores * factors[:, None], weighted_basis
        if (matched_sets := problem.outcome.find_matched_sets(problem.outcome.weights > 0)) is not None:
            influence = sum_by_group(influence, matched_sets)
    pooled_variance = residuals @ residuals / xp.maximum(curvatures @ xp.maximum(1 - leverages, 0.0), 1e-9)
    meat, mean_leverage = influence.T @ influence, leverages.sum() / problem.outcome.count_rows()
    min_leverage = xp.clip(_RARE_LEVERAGE_RATIO * mean_leverage, _RARE_LEVERAGE, _IMPUTATION_LEVERAGE)
    # The leverages add up to k, so few can be this high.
    rare = find_subset(leverages > min_leverage, round(basis.shape[1] / _RARE_LEVERAGE))
    directions, imputed = rare.take(basis), rare.take(weighted_basis)
    expected_variances = pooled_variance * (imputed * imputed).sum(1)
    is_tied = (directions @ meat * directions).sum(1) < _TIE_VARIANCE_RATIO * expected_variances
    imputed = imputed * (is_tied | (rare.take(leverages) > _IMPUTATION_LEVERAGE))[:, None]
    meat = meat + pooled_variance * (imputed.T @ imputed)
    return Sandwich(meat, grams, contributions, problem.model.bound_variance_ratio(problem.outcome))


def _compute_cluster_influence(basis: Array, scores: Array, groups: Array) -> Array:
    """Return (I - B_g' B_g)^-1 times each cluster's score, by a series that stays finite at leverage 1."""
    cluster_scores = sum_by_group(scores, groups)

    def add_term(influence: Array) -> Array:
        return cluster_scores + sum_by_group(
            basis * (basis * influence[groups]).sum(1, keepdims=True), groups
        )

    return repeat_steps(get_namespace(basis), _JACKKNIFE_TERMS, add_term, cluster_scores)
