"""The z-scores at which Benjamini-Hochberg selects one of several correlated effects: a union of intervals.

With the effect's z-score at t, each other z-score is the line `intercept + slope * t`. The effect is
selected if, for some zero-based rank r, t reaches `critical_values[r]` and at least r other scores do too.
That count changes only at a breakpoint, where a line crosses the critical value, so a sweep over the
sorted breakpoints of each rank gives the exact intervals.

On NumPy, shapes follow the data. On JAX they follow `capacity`, and the result is valid only if the
`size` that it reports does not exceed `capacity`.
"""

import math

import jax
import numpy as np

from carvejax.events.two_stage import IntervalRegion, RegionSize
from carvejax.numerics.arrays import Array, find_subset, get_namespace, map_rows

_MERGE_TOLERANCE = 1e-12
"""Intervals are merged if the gap between them, in z-scores, is no more than rounding error."""
_MIN_INTERVAL_SLOTS = 4
"""On NumPy the interval axis is padded to a power of two, so that its law compiles for few shapes."""
_BLOCK_ELEMENTS = 2**13
"""NumPy processes this many elements of `corr_rows` at once, which bounds the memory for breakpoints."""


def _count_reaching(first_ranks: Array, rank_count: int) -> Array:
    """Return how many elements of each row, all in `[0, rank_count]`, are at most each rank."""
    xp, row_count = get_namespace(first_ranks), len(first_ranks)
    bins = first_ranks + (rank_count + 1) * np.arange(row_count)[:, None]
    counts = xp.bincount(
        bins.ravel(), **{"minlength" if xp is np else "length": row_count * (rank_count + 1)}
    )
    return counts.reshape(row_count, -1)[:, :-1].cumsum(1)


def _argsort_within_groups(values: Array, group: Array) -> Array:
    """Return the order that sorts by the non-negative integer `group`, and then by `values`."""
    xp = get_namespace(values, group)
    if xp is not np:
        return xp.lexsort((values, group))
    # An unstable sort and then a radix sort on 8 or 16 bits is faster than `np.lexsort`.
    order = values.argsort()
    return order[group.astype(np.min_scalar_type(group.max()))[order].argsort(stable=True)]


def _sweep_breakpoints(
    critical_values: Array,
    intercepts: Array,
    slopes: Array,
    starts: Array,
    stops: Array,
    capacity: int | None,
) -> tuple[Array, Array, Array, Array]:
    """Return intervals whose union, for each row of lines, is the selected t between `starts` and `stops`.

    `intercepts` and `slopes` have shape `(row_count, line_count)`, and `starts` and `stops` `(row_count, 1)`.

    Returns
    -------
    row, lower_limits, upper_limits : (capacity or total breakpoint count,) arrays
        The intervals may overlap. One whose lower limit is not below its upper limit is empty.
    breakpoint_counts : (row_count,) array
    """
    xp, rank_count = get_namespace(intercepts, slopes), len(critical_values)
    # A score reaches the critical values from some rank on, and that rank is monotone in t. Above the first
    # critical value the effect is selected whatever the other scores are.
    start_ranks, end_ranks, own_rank = (
        xp.searchsorted(-critical_values, -scores, side=side)
        for scores, side in (
            (intercepts + slopes * starts, "left"),
            (intercepts + slopes * xp.minimum(stops, critical_values[0]), "left"),
            (stops, "right"),
        )
    )
    min_ranks, max_ranks = xp.minimum(start_ranks, end_ranks), xp.maximum(start_ranks, end_ranks)
    ranks = np.arange(rank_count)
    # Enough scores reach `certain_rank` on the row's whole range, and too few any rank above `possible_rank`.
    certain_rank, possible_rank = (
        (ranks * (_count_reaching(first_ranks, rank_count) >= ranks)).max(1, keepdims=True)
        for first_ranks in (max_ranks, min_ranks)
    )
    # Lower ranks than `certain_rank` are redundant, and those below `own_rank` are out of the effect's reach.
    first_rank = xp.maximum(certain_rank, own_rank - 1)
    last_rank = xp.where(
        critical_values[certain_rank] <= starts, first_rank, xp.maximum(possible_rank, first_rank)
    )
    # Each line crosses the ranks in [begin, end). An added horizontal line gives each remaining rank an
    # initial breakpoint at minus infinity.
    begins, ends = (
        xp.concatenate([xp.minimum(xp.maximum(limits, first_rank + 1), last_rank + 1), added_limit], 1)
        for limits, added_limit in ((min_ranks, first_rank), (max_ranks, last_rank + 1))
    )
    intercepts, slopes = (
        xp.concatenate([values, 0 * first_rank], 1).ravel() for values in (intercepts, slopes)
    )
    offsets = (ends - begins).cumsum()
    slots = xp.arange(offsets[-1] if xp is np else capacity)
    line = xp.minimum(xp.searchsorted(offsets, slots, side="right"), len(offsets) - 1)
    row, slope = line // ends.shape[1], slopes[line]
    rank = xp.minimum(ends.ravel()[line] - (offsets[line] - slots), rank_count - 1)
    crossing = (critical_values[rank] - intercepts[line]) / xp.where(slope == 0, 1.0, slope)
    position = xp.where(slots < offsets[-1], xp.where(slope == 0, -np.inf, crossing), np.inf)

    group = row * rank_count + rank
    order = _argsort_within_groups(position, group)
    group, position, net_change = group[order], position[order], xp.sign(slope[order]).cumsum()
    row, rank = xp.divmod(group, rank_count)
    start_counts = _count_reaching(start_ranks, rank_count).ravel()[group]
    reaching_counts = start_counts + net_change - net_change[xp.searchsorted(group, group)]
    next_position = xp.append(xp.where(group[1:] == group[:-1], position[1:], np.inf), np.inf)
    lower_limits = xp.maximum(position, xp.maximum(critical_values[rank], starts[row, 0]))
    upper_limits = xp.where(reaching_counts >= rank, xp.minimum(next_position, stops[row, 0]), lower_limits)
    return row, lower_limits, upper_limits, (ends - begins).sum(1)


def _merge_intervals(
    effect: Array, lower_limits: Array, upper_limits: Array, effect_count: int, capacity: int | None
) -> tuple[Array, Array, Array]:
    """Return each effect's disjoint interval limits, ascending and padded with 0, and their counts."""
    xp, nonempty = get_namespace(lower_limits), find_subset(lower_limits < upper_limits)
    effect, lower_limits, upper_limits = map(nonempty.take, (effect, lower_limits, upper_limits))
    effect = xp.concatenate([effect, effect])
    order = _argsort_within_groups(xp.concatenate([lower_limits, upper_limits + _MERGE_TOLERANCE]), effect)
    limits = xp.concatenate([lower_limits, upper_limits])[order]
    change = xp.concatenate([1 * nonempty.active_mask, -1 * nonempty.active_mask])[order]
    # `depth` counts the intervals that contain a point, so it is 0 after each effect's last limit.
    depth = change.cumsum()
    opened_count, closed_count = (
        ((change > 0) & (depth == 1)).cumsum(),
        ((change < 0) & (depth == 0)).cumsum(),
    )
    offsets = xp.append(0, opened_count)[xp.searchsorted(effect[order], np.arange(effect_count + 1))]
    interval_counts = offsets[1:] - offsets[:-1]
    ordinals = offsets[:-1, None] + 1 + xp.arange(interval_counts.max() if xp is np else capacity)
    lower_limits, upper_limits = (
        xp.where(
            ordinals <= offsets[1:, None], limits.take(xp.searchsorted(count, ordinals), mode="clip"), 0.0
        )
        for count in (opened_count, closed_count)
    )
    return lower_limits, upper_limits, interval_counts


def compute_bh_region(
    critical_values: np.ndarray,
    two_sided: bool,
    z: Array,
    index: Array,
    corr_rows: Array,
    capacity: RegionSize | None,
) -> IntervalRegion:
    """Return the selection region of each effect in `index`.

    `critical_values` and `z` have shape `(d,)`, `index` `(t,)` and `corr_rows` `(t, d)`.
    JAX requires `capacity`. On NumPy it limits nothing, but makes `size` what JAX would report.
    """
    xp, signs = get_namespace(z, corr_rows), np.array([1.0, -1.0][: 1 + two_sided])
    interval_capacity, breakpoint_capacity = capacity or (None, None)
    # Splitting the range of t into cells resolves most of them without breakpoints. That saves time under
    # JAX, whose sort is slow and whose every effect costs as much as `capacity`.
    cell_count = 1 if capacity is None else math.isqrt(len(z))
    cell_starts = critical_values[-1] + np.ptp(critical_values) * np.arange(cell_count) / cell_count
    cells = np.stack([cell_starts, np.append(cell_starts[1:], np.inf)])
    max_abs_t = max(abs(critical_values[0]), abs(critical_values[-1]))

    def compute_block(block: tuple[Array, Array]) -> IntervalRegion:
        block_index, slopes = block
        intercepts = z - slopes * z[block_index, None]
        # On NumPy, this drops the effects that never reach a critical value, and as many ranks.
        relevant = find_subset((abs(intercepts) + abs(slopes) * max_abs_t >= critical_values[-1]).any(0))
        intercepts, slopes = relevant.take(intercepts, 1), relevant.take(slopes, 1)
        relevant_count = len(relevant.indices)
        # The axes are (effect, sign of t, cell, sign of the other z-score, other effect). An absolute value
        # reaches a positive critical value when exactly one of its two signs does.
        is_own_line = block_index[:, None] == relevant.indices
        intercepts = xp.where(is_own_line[:, None], -np.inf, intercepts[:, None] * signs[:, None])[
            :, None, None
        ]
        slopes = slopes[:, None, None, None] * (signs[:, None, None, None] * signs[:, None])
        shape = (len(block_index), len(signs), cell_count, len(signs), relevant_count)
        intercepts, slopes = (
            xp.broadcast_to(values, shape).reshape(-1, len(signs) * relevant_count)
            for values in (intercepts, slopes)
        )
        starts, stops = xp.asarray(cells[:, np.arange(len(slopes))[:, None] % cell_count])
        row, lower, upper, breakpoint_counts = _sweep_breakpoints(
            xp.asarray(critical_values[:relevant_count]),
            intercepts,
            slopes,
            starts,
            stops,
            breakpoint_capacity,
        )
        effect, is_negative = xp.divmod(row // cell_count, len(signs))
        lower, upper = xp.where(is_negative, -upper, lower), xp.where(is_negative, -lower, upper)
        lower, upper, interval_counts = _merge_intervals(
            effect, lower, upper, len(block_index), interval_capacity
        )
        size = RegionSize(interval_counts.max(), breakpoint_counts.reshape(len(block_index), -1).sum(1).max())
        return IntervalRegion(lower, upper, size)

    if xp is not np:
        lower, upper, sizes = map_rows(xp, compute_block, (index[:, None], corr_rows[:, None]))
        return IntervalRegion(lower[:, 0], upper[:, 0], jax.tree.map(xp.max, sizes))
    block_size = max(_BLOCK_ELEMENTS // len(z), 1)
    blocks = [slice(start, start + block_size) for start in range(0, len(index), block_size)]
    regions = [compute_block((index[block], corr_rows[block])) for block in blocks]
    size = RegionSize(*np.max([region.size for region in regions], 0))
    limits = np.zeros(
        (2, len(index), max(_MIN_INTERVAL_SLOTS, 1 << int(size.interval_count - 1).bit_length()))
    )
    for block, region in zip(blocks, regions, strict=True):
        limits[:, block, : region.size.interval_count] = region[:2]
    return IntervalRegion(limits[0], limits[1], size)
