"""The risk sets of survival data, and sums over them in linear time after one sort."""

from typing import NamedTuple

from carvejax.models.base import Outcome
from carvejax.numerics.arrays import Array, Subset, divide_or_default, find_subset, get_namespace, put
from carvejax.numerics.groups import number_groups, sum_by_group


def compute_prefix_sums(rows: Array) -> Array:
    xp = get_namespace(rows)
    return xp.concatenate([xp.zeros((1, rows.shape[1])), rows.cumsum(0)])


def _compute_compensated_sums(rows: Array) -> tuple[Array, Array]:
    """Return the prefix sums of `rows`, and their rounding errors. Together they have about 30 digits."""
    sums = compute_prefix_sums(rows)
    previous, current = sums[:-1], sums[1:]
    increments = current - previous
    # Knuth's two-sum gives the rounding error of that subtraction.
    recovered = increments - current
    errors = (current - (increments - recovered)) - (previous + recovered)
    return sums, compute_prefix_sums((rows - increments) - errors)


def _subtract_sums(
    first: tuple[Array, Array], end: Array, second: tuple[Array, Array], start: Array
) -> Array:
    """Return `first[end] - second[start]` for compensated sums."""
    return (first[0][end] - second[0][start]) + (first[1][end] - second[1][start])


class Exclusions(NamedTuple):
    """The rows of a prefix that are not at risk: they are in another stratum, or have not entered yet."""

    order: Array | None
    """The rows by stratum, from the latest entry to the earliest. None without entry times."""
    row_counts: Array
    """For each event slot, how many rows at the start of that order are excluded."""
    event_counts: Array
    """For each row, how many of the last event slots exclude it."""


class RiskSets(NamedTuple):
    """With rows sorted by stratum and from the latest time, a risk set is a prefix minus `exclusions`.

    Within a time, censored rows come before events. The fields from `tie_start` to `tie_weights` have an
    entry for each slot of `events`.
    """

    order: Array
    events: Subset
    """The sorted positions of the events."""
    tie_start: Array
    """The sorted position of the first event at the same time."""
    tie_end: Array
    """One past the last."""
    removed_fraction: Array
    """The fraction of the tied events that Efron's method has removed from the risk set."""
    tie_weights: Array | None
    """The mean weight of the tied events, or None for unweighted data."""
    event_counts: tuple[Array, Array]
    """For each row, how many event slots have `tie_start`, and `tie_end`, beyond its sorted position."""
    strata: Array | None
    """Each row's stratum, as a code below the number of rows."""
    exclusions: Exclusions | None

    def take_events(self, values: Array) -> Array:
        return self.events.zero_padding(values[self.order[self.events.indices]])

    def apply_tie_weights(self, values: Array) -> Array:
        return values if self.tie_weights is None else self.tie_weights * values

    def sum_over_risk_sets(self, values: Array) -> Array:
        """Return, for each event, the sum of the rows of the (n, k) `values` over its risk set."""
        if self.exclusions is None:
            sums = compute_prefix_sums(values[self.order])
            before_tie, through_tie = sums[self.tie_start], sums[self.tie_end]
        else:
            entry_order, counts, _ = self.exclusions
            sums = _compute_compensated_sums(values[self.order])
            excluded = sums if entry_order is None else _compute_compensated_sums(values[entry_order])
            before_tie, through_tie = (
                _subtract_sums(sums, end, excluded, counts) for end in (self.tie_start, self.tie_end)
            )
        return (1 - self.removed_fraction) * through_tie + self.removed_fraction * before_tie

    def sum_over_events(self, values: Array) -> Array:
        """Return, for each row, the sum over the events at which it was at risk."""

        def sum_last_events(values: Array, counts: Array) -> Array:
            if self.exclusions is None:
                return compute_prefix_sums(values[::-1])[counts]
            sums = _compute_compensated_sums(values[::-1])
            return _subtract_sums(sums, counts, sums, self.exclusions.event_counts)

        before_tie = sum_last_events(self.removed_fraction * values, self.event_counts[0])
        return before_tie + sum_last_events((1 - self.removed_fraction) * values, self.event_counts[1])


def _compute_sort_keys(outcome: Outcome, strata: Array | None) -> tuple[Array, Array | None]:
    """Return keys by which a row is at risk at an event if its first <= the event's first < its second."""
    xp, row_count = get_namespace(outcome.y), len(outcome.y)
    if strata is None and outcome.entry is None:
        return -outcome.time, None
    times, origins = xp.sort(-outcome.time), 0 if strata is None else strata.astype(int) * (row_count + 1)
    entry_ranks = row_count if outcome.entry is None else xp.searchsorted(times, -outcome.entry)
    return origins + xp.searchsorted(times, -outcome.time), origins + entry_ranks


def _find_exclusions(entry_keys: Array, event_keys: Array, has_entry: bool) -> Exclusions:
    xp = get_namespace(entry_keys)
    order = xp.argsort(entry_keys)
    return Exclusions(
        order if has_entry else None,
        xp.searchsorted(entry_keys[order], event_keys, "right"),
        len(event_keys) - xp.searchsorted(event_keys, entry_keys),
    )


def build_risk_sets(outcome: Outcome, uses_efron: bool) -> RiskSets:
    """A row is at risk at the times in (entry, time] of its own stratum."""
    xp, is_event = get_namespace(outcome.y), outcome.y * outcome.weights > 0
    strata = None if outcome.strata is None else number_groups(outcome.strata)
    keys, entry_keys = _compute_sort_keys(outcome, strata)
    order = xp.lexsort((is_event, keys))
    keys, is_event = keys[order], is_event[order]
    events, earlier_events = find_subset(is_event), xp.concatenate([xp.zeros(1, int), is_event.cumsum()])
    event_keys = keys[events.indices]
    time_start, tie_end = (xp.searchsorted(keys, event_keys, side) for side in ("left", "right"))
    ties = earlier_events[time_start]
    tie_count = earlier_events[tie_end] - ties
    tie_start = tie_end - tie_count
    removed = events.zero_padding(divide_or_default(events.indices - tie_start, tie_count) * uses_efron)
    positions = put(xp.zeros_like(order), order, xp.arange(len(order)))
    start_counts, end_counts = (
        len(limits) - xp.searchsorted(limits, positions, "right") for limits in (tie_start, tie_end)
    )
    tie_weights, exclusions = None, None
    if outcome.is_weighted:
        totals = sum_by_group(events.take(outcome.weights[order]), ties)[ties]
        tie_weights = events.zero_padding(divide_or_default(totals, tie_count))[:, None]
    if entry_keys is not None:
        exclusions = _find_exclusions(entry_keys, event_keys, outcome.entry is not None)
    return RiskSets(
        order, events, tie_start, tie_end, removed[:, None], tie_weights, (start_counts, end_counts), strata,
        exclusions,
    )  # fmt: skip
