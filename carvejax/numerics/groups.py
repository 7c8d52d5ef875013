"""Clusters of rows, as integer codes below the number of rows, on NumPy or JAX."""

import jax
import numpy as np

from carvejax.numerics.arrays import Array, Subset, get_namespace, is_jax


def sum_by_group(rows: Array, groups: Array) -> Array:
    """Add up `rows` by their code in `groups`, into as many rows. The codes are below that number."""
    group_count = len(groups)
    if is_jax(rows, groups):
        return jax.ops.segment_sum(rows, groups, group_count)
    if rows.ndim == 1:
        return np.bincount(groups, rows, group_count)
    width = rows.shape[1]
    cells = (groups * width)[:, None] + np.arange(width)
    return np.bincount(cells.ravel(), rows.ravel(), group_count * width).reshape(group_count, width)


def find_group_maxima(values: Array, groups: Array) -> Array:
    """Return, for each row, the largest of `values` in its group."""
    if is_jax(values, groups):
        return jax.ops.segment_max(values, groups, len(groups))[groups]
    maxima = np.full(len(groups), -np.inf)
    np.maximum.at(maxima, groups, values)
    return maxima[groups]


def number_groups(labels: Array) -> Array:
    """Return a code below `len(labels)` for each row. Codes rise in the labels' order of first appearance."""
    options = {"size": len(labels)} if is_jax(labels) else {}
    _, first_rows, inverse = get_namespace(labels).unique(
        labels, return_index=True, return_inverse=True, **options
    )
    return first_rows[inverse]


def find_units(row_mask: Array, groups: Array | None) -> Array:
    """Return a mask of the independent units with a row in `row_mask`: rows, or else group codes."""
    return row_mask if groups is None else sum_by_group(1.0 * row_mask, groups) > 0


def take_groups(groups: Array | None, rows: Subset) -> Array | None:
    """Return the group codes of `rows`, renumbered to stay below their number."""
    if groups is None or len(rows.indices) == len(groups):
        return groups
    return number_groups(rows.take(groups))
