"""Centring and scaling the columns of a design, and finding those that others determine."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

from carvejax.models.base import Outcome
from carvejax.numerics.arrays import (
    Array,
    Subset,
    compute_safe_sqrt,
    divide_or_default,
    get_namespace,
    is_jax,
    put,
    while_loop,
)
from carvejax.numerics.batching import compute_if
from carvejax.numerics.groups import number_groups
from carvejax.numerics.linear_algebra import compute_cholesky
from carvejax.numerics.sparse import SparseMatrix, convert_to_dense

# A column is redundant if those before it explain all but this fraction of its variance. Inverting a Gram
# matrix with that condition number leaves six digits.
_COLLINEARITY_TOLERANCE = 1e-10
# A standard deviation of two units in the last place is the rounding error of a constant.
_CONSTANT_TOLERANCE = 4e-16
_BLOCK_ELEMENTS, _MIN_THREADED_BLOCKS, _MAX_THREADS = 2**18, 16, 8


class StandardizedDesign(NamedTuple):
    values: Array
    """Columns of root mean square 1, and then a column of ones if there is an intercept."""
    center: Array
    scale: Array
    """0 for a column that is constant on these rows, which is set to 0."""


def _center_block(X: Array, rows: Subset, center: bool) -> tuple[Array, Array, Array]:
    """Return the centred rows, their centre and their scale."""
    xp, values, row_count = get_namespace(X), rows.take(X), rows.active_mask.sum()
    origin = mean = xp.zeros(X.shape[1])
    if center:
        # Subtracting one row first makes a constant exactly 0, and saves digits under a huge offset.
        origin = values[rows.active_mask.argmax()].copy()
        values = values.copy() if xp is np and np.may_share_memory(values, X) else values
        values -= origin
        mean = xp.einsum("ij->j", rows.zero_padding(values)) / row_count
        values -= mean
        values = rows.zero_padding(values)
    squares = (values * values).sum(0) if is_jax(X) else np.einsum("ij,ij->j", values, values)
    scale = compute_safe_sqrt(squares / row_count)
    return values, origin + mean, xp.where(scale <= _CONSTANT_TOLERANCE * abs(origin), 0.0, scale)


def _standardize_sparse_columns(X: SparseMatrix, center: bool, fit_intercept: bool) -> StandardizedDesign:
    """Standardise every row of `X`, which has no shifts yet."""
    entries, (row_count, column_count) = X.entries, X.shape
    origins = means = np.zeros(column_count)
    if center:
        # As in `_center_block`. A column that is mostly zeros has a mean below its standard deviation.
        is_full = 2 * np.diff(entries.indptr) > row_count
        origins = np.where(is_full, entries[[0]].toarray()[0], 0.0)
        entries = entries - sparse.csc_array(np.ones((row_count, 1))) @ sparse.csc_array(origins[None])
        means = entries.sum(0) / row_count
    scales = np.sqrt(np.maximum(entries.power(2).sum(0) / row_count - means**2, 0.0))
    scales = np.where(scales <= _CONSTANT_TOLERANCE * abs(origins), 0.0, scales)
    factors = divide_or_default(1.0, scales)
    blocks = [entries @ sparse.diags_array(factors), sparse.csc_array((row_count, int(fit_intercept)))]
    values = SparseMatrix(sparse.hstack(blocks, "csc"), np.append(-means * factors, [1.0] * fit_intercept))
    return StandardizedDesign(values, origins + means, scales)


def standardize_columns(X: Array, rows: Subset, center: bool, fit_intercept: bool) -> StandardizedDesign:
    """Standardise `rows` of X. NumPy makes one copy, in blocks of columns that stay in the cache."""
    if isinstance(X, SparseMatrix):
        return _standardize_sparse_columns(rows.take(X), center, fit_intercept)
    xp, (row_count, column_count) = get_namespace(X), (len(rows.indices), X.shape[1])
    if is_jax(X):
        values, means, scales = _center_block(X, rows, center)
        values = values * divide_or_default(1.0, scales)
        return StandardizedDesign(
            xp.column_stack([values, rows.active_mask]) if fit_intercept else values, means, scales
        )

    values, (means, scales) = np.empty((row_count, column_count + fit_intercept)), np.empty((2, column_count))
    values[:, column_count:] = 1.0
    width = max(_BLOCK_ELEMENTS // row_count, 64)

    def fill_block(start: int) -> None:
        columns = slice(start, min(start + width, column_count))
        block, means[columns], scales[columns] = _center_block(X[:, columns], rows, center)
        np.multiply(block, divide_or_default(1.0, scales[columns]), out=values[:, columns])

    starts = range(0, column_count, width)
    if len(starts) < _MIN_THREADED_BLOCKS:
        for start in starts:
            fill_block(start)
    else:
        with ThreadPoolExecutor(min(os.process_cpu_count() or 1, _MAX_THREADS)) as executor:
            list(executor.map(fill_block, starts))
    return StandardizedDesign(values, means, scales)


def apply_row_weights(design: StandardizedDesign, weights: Array, center: bool) -> StandardizedDesign:
    """Return `design` standardised again, by the means and the scales that `weights` give its rows."""
    xp, values, column_count = get_namespace(design.values, weights), design.values, len(design.scale)
    fractions, is_column = weights / weights.sum(), np.arange(values.shape[1]) < column_count
    means = (fractions @ values) * (is_column & center)
    if isinstance(values, SparseMatrix):
        entries, shifts = values.entries, values.shifts - means
        squares = fractions @ entries.power(2) + shifts * (2 * (fractions @ entries) + shifts)
        scales = np.sqrt(np.maximum(squares, 0.0))
        factors = divide_or_default(1.0, scales)
        values = SparseMatrix(sparse.csc_array(entries @ sparse.diags_array(factors)), shifts * factors)
    else:
        values = xp.where(weights[:, None] > 0, values - means, 0.0)
        scales = compute_safe_sqrt(xp.einsum("i,ij,ij->j", fractions, values, values))
        values *= divide_or_default(1.0, scales)
    return StandardizedDesign(
        values, design.center + means[:column_count] * design.scale, design.scale * scales[:column_count]
    )


def remove_stratum_levels(design: Array, outcome: Outcome) -> Array:
    """Return each row minus one row of its stratum, which makes a column that the strata determine 0."""
    if outcome.strata is None:
        return design
    design, xp = convert_to_dense(design), get_namespace(outcome.strata)
    return design - design[number_groups(xp.where(outcome.weights > 0, outcome.strata, -1))]


def _eliminate_columns(gram: Array) -> Array:
    """Return which pivots of Gaussian elimination vanish. Those columns are skipped."""
    xp, min_pivots = get_namespace(gram), _COLLINEARITY_TOLERANCE * gram.diagonal()

    def eliminate_next(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        gram, is_redundant, index = state
        row, vanishes = gram[index], gram[index, index] <= min_pivots[index]
        multipliers = row / xp.where(vanishes, xp.inf, row[index])
        return gram - xp.outer(row, multipliers), put(is_redundant, index, vanishes), index + 1

    return while_loop(
        xp, lambda state: state[2] < len(gram), eliminate_next, (gram, xp.zeros(len(gram), bool), 0)
    )[1]


def find_redundant_columns(design: Array, order: Array, active_mask: Array) -> Array:
    """Return a mask of the columns that are linear combinations of those before them in `order`."""
    xp = get_namespace(design)
    gram = (
        design.compute_gram(np.ones(len(design))) if isinstance(design, SparseMatrix) else design.T @ design
    )
    gram = (gram + xp.diag(1.0 * ~active_mask)).take(order, 0).take(order, 1)
    has_full_rank = (compute_cholesky(gram).diagonal() ** 2 > _COLLINEARITY_TOLERANCE * gram.diagonal()).all()
    nothing = xp.zeros(len(order), bool)
    return put(nothing, order, compute_if(~has_full_rank, _eliminate_columns, gram, nothing))
