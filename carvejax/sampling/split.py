"""Dividing the rows into a pilot and fresh rows, and the pilot into folds."""

from carvejax.events.pilot import PilotDistribution
from carvejax.models.base import Dataset, Model
from carvejax.models.refit import Refit, RefitProblem
from carvejax.numerics.arrays import Array, get_namespace, is_jax, put
from carvejax.numerics.groups import find_units
from carvejax.sampling.base import SamplingDesign, Stages
from carvejax.sampling.random_stream import RandomStream


def _draw_ranks(
    stream: RandomStream, row_mask: Array, strata: Array | None, groups: Array | None
) -> tuple[Array, Array]:
    """Return a random rank of each row's unit, and the number of units. Both strata are spread evenly."""
    unit_mask = find_units(row_mask, groups)
    unit_count, max_count = unit_mask.sum(), len(unit_mask)
    permutation = stream.draw_permutation(unit_count, max_count)
    xp = get_namespace(permutation, unit_mask, strata, groups)
    ranks = xp.where(unit_mask, xp.asarray(permutation)[unit_mask.cumsum() - 1], max_count)
    if strata is not None:
        order = xp.argsort(ranks)
        is_event = xp.asarray(find_units(row_mask & (strata > 0), groups))[order]
        event_count, event_ranks = is_event.sum(), is_event.cumsum()
        other_ranks = xp.arange(1, max_count + 1) - event_ranks
        # The quantile (rank - 1/2) / size within each stratum, on a common integer scale.
        quantiles = xp.where(
            is_event, (2 * event_ranks - 1) * (unit_count - event_count), (2 * other_ranks - 1) * event_count
        )
        quantiles = xp.where(xp.arange(max_count) < unit_count, quantiles, 2 * max_count**2)
        ranks = put(ranks, order[xp.argsort(quantiles, stable=True)], xp.arange(max_count))
    return ranks if groups is None else ranks[groups], unit_count


def _find_split_groups(data: Dataset, row_mask: Array) -> Array | None:
    return data.outcome.find_matched_sets(row_mask) if data.groups is None else data.groups


def split_rows(
    stream: RandomStream,
    pilot: Array,
    row_mask: Array,
    strata: Array | None = None,
    groups: Array | None = None,
) -> Stages:
    """Split the rows in `row_mask` by `pilot`: a boolean mask, or a fraction of the rows or groups."""
    if not pilot.ndim:
        ranks, unit_count = _draw_ranks(stream, row_mask, strata, groups)
        pilot = ranks < (pilot * unit_count + 0.5).astype(int)
    return Stages(row_mask & pilot, row_mask & ~pilot)


def draw_folds(
    stream: RandomStream, model: Model, data: Dataset, pilot_mask: Array, fold_count: int
) -> Array:
    """Return a fold for each row of the pilot. Groups stay whole, and strata even."""
    groups = _find_split_groups(data, pilot_mask)
    ranks, unit_count = _draw_ranks(stream, pilot_mask, model.get_strata(data.outcome), groups)
    return ranks * fold_count // unit_count


class RowSplit(SamplingDesign):
    """Select on some rows. The event is exact for Gaussian errors of known variance."""

    def __init__(self, pilot: Array) -> None:
        self.pilot = pilot

    def draw_stages(self, stream: RandomStream, model: Model, data: Dataset, row_mask: Array) -> Stages:
        groups = _find_split_groups(data, row_mask)
        return split_rows(stream, self.pilot, row_mask, model.get_strata(data.outcome), groups)

    def bound_row_counts(self, row_count: int, has_groups: bool) -> tuple[int | None, int | None]:
        if is_jax(self.pilot) or (has_groups and not self.pilot.ndim):
            return None, None
        pilot_count = int(self.pilot.sum() if self.pilot.ndim else self.pilot * row_count + 0.5)
        return max(pilot_count, 1), max(row_count - pilot_count, 1)


class ProportionalRowSplit(RowSplit):
    """The paper's approximation (equation 6.4): the pilot's information is a multiple of the whole."""

    def compute_pilot_distribution(
        self, problem: RefitProblem, fit: Refit, stages: Stages
    ) -> PilotDistribution:
        identity, pilot_count, fresh_count = (
            get_namespace(fit.eta).eye(len(fit.coefficients)),
            stages.pilot_mask.sum(),
            stages.fresh_mask.sum(),
        )
        return PilotDistribution(
            identity, None, identity * (fresh_count / pilot_count) ** 0.5, problem.outcome.weights.sum()
        )
