"""The values at which one of several correlated estimates is among the k largest: a union of intervals.

With the estimate at t, each rival is the line `intercept + slope * t`. A rival with a larger standard error
can have a slope above 1, so it overtakes the estimate as that rises.
"""

import numpy as np

from carvejax.events.two_stage import IntervalRegion, RegionSize
from carvejax.numerics.arrays import Array, get_namespace

# A rival is a duplicate if its slope and its estimate equal the effect's own to within rounding error.
_TOLERANCE = 1e-12


def _find_crossings(
    estimates: Array, index: Array, slopes: Array, two_sided: bool
) -> tuple[Array, Array, Array]:
    """Return each row's crossings, the change in the count of leading rivals at each, and its first value."""
    xp, own = get_namespace(estimates, slopes), estimates[index, None]
    intercepts = estimates - slopes * own
    # A rival leads where the product of (rival - side * t) over the sides is positive.
    rates = xp.stack([slopes - side for side in (1, -1)[: 1 + two_sided]])
    is_parallel = abs(rates) < _TOLERANCE
    is_duplicate = is_parallel.any(0) & (abs(intercepts) <= 4 * _TOLERANCE * abs(own))
    rates = xp.where(is_parallel, -_TOLERANCE, rates)
    leads_first = xp.where(is_duplicate, xp.arange(len(estimates)) < index[:, None], (-rates).prod(0) > 0)
    change = xp.where(is_duplicate, 0, 1 - 2 * leads_first)
    crossings = xp.concatenate(list(xp.sort(-intercepts / rates, 0)), 1)
    return crossings, xp.concatenate([change, -change][: 1 + two_sided], 1), leads_first.sum(1)


def compute_top_k_region(
    k: int, two_sided: bool, estimates: Array, index: Array, slopes: Array, capacity: RegionSize | None
) -> IntervalRegion:
    """Return the region of each effect in `index`. `slopes` has shape `(len(index), len(estimates))`."""
    xp = get_namespace(estimates, slopes)
    crossings, changes, first_count = _find_crossings(estimates, index, slopes, two_sided)
    order, padding = xp.argsort(crossings, 1), ((0, 0), (1, 1))
    counts = first_count[:, None] + xp.pad(xp.take_along_axis(changes, order, 1).cumsum(1), ((0, 0), (1, 0)))
    edges = xp.pad(xp.take_along_axis(crossings, order, 1), padding, constant_values=(-np.inf, np.inf))
    transitions = xp.diff(xp.pad((counts < k).astype(int), padding), axis=1)
    interval_counts = (transitions > 0).sum(1)
    slot_count = (
        max(2, 1 << (int(interval_counts.max()) - 1).bit_length())
        if capacity is None
        else capacity.interval_count
    )
    slots = np.arange(slot_count)

    def gather_edges(mask: Array) -> Array:
        positions = xp.argsort(~mask, 1, stable=True)[:, np.minimum(slots, mask.shape[1] - 1)]
        return xp.where(slots < interval_counts[:, None], xp.take_along_axis(edges, positions, 1), 0.0)

    size = RegionSize(interval_counts.max(), 0)
    return IntervalRegion(gather_edges(transitions > 0), gather_edges(transitions < 0), size)
