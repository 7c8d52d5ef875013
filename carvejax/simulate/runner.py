"""Execution of one design until it has produced the requested number of selected replicates.

Draws are indexed from 0, each with its own key, and a study consists of the first `replicates` selected
draws. The result is therefore independent of the division into chunks, devices and processes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from carvejax.errors import InputError
from carvejax.numerics.status import Status
from carvejax.simulate.accumulator import MetricAccumulator, MetricBatch
from carvejax.simulate.design import Design
from carvejax.simulate.metrics import EMPTY_STATUS, build_quantile_table, compute_replicate_metrics
from carvejax.simulate.workers import KernelTask, WorkerPool

_MIN_DRAW_LIMIT = 1000
# The maximum draws, and random elements, per selected replicate.
_DRAW_LIMITS, _ITERATIVE_DRAW_LIMITS = (2e7, 2e9), (2e4, 1e8)
_MAX_CPU_FILTER_BATCH_SIZE, _MAX_CPU_METRIC_BATCH_SIZE = 1024, 128
_ASSUMED_DRAWS_PER_SELECTION = 1024
"""Sizes the filter's batches on an accelerator, before the selection probability is known."""


def _apply_key_filter(design: Any, _: None, key: Array) -> Array:
    return design.accept_key(key)


def _check_draw_limit(design: Design, draw_count: int, selected_count: int, is_iterative: bool) -> None:
    """Raise `InputError` if the draws per selected replicate exceed the limit for this design."""
    max_draws, max_elements = _ITERATIVE_DRAW_LIMITS if is_iterative else _DRAW_LIMITS
    draw_limit = np.clip(max_elements / design.element_count, _MIN_DRAW_LIMIT, max_draws)
    if draw_count > draw_limit * (selected_count + 1):
        raise InputError(
            f"{design.get_labels()[0]}: only {selected_count} of {draw_count:,} draws selected anything, and "
            f"the limit is {draw_limit:,.0f} draws per selection. Increase the effects or use a less strict "
            "rule. Means and TwoStage support much rarer selections with a known variance, Threshold or "
            "TopK, and errors that have a cumulant."
        )


class AcceptedDrawQueue:
    """The indices of the draws that pass `design.accept_key`, in ascending order."""

    def __init__(self, pool: WorkerPool, design: Design, key: Array, requested_count: int) -> None:
        self._design, self._requested_count = design, requested_count
        self._next_index = self._tested_count = self._accepted_count = 0
        self._accepted_indices = np.zeros(0, np.int64)
        if design.accept_key is not None:
            task = KernelTask(
                pool,
                _apply_key_filter,
                (design, None, key),
                _MAX_CPU_FILTER_BATCH_SIZE,
                _ASSUMED_DRAWS_PER_SELECTION * requested_count,
            )
            self._filtered_chunks = task.map_chunks(self._get_next_chunk)

    def _allocate_indices(self, count: int) -> np.ndarray:
        self._next_index += count
        return np.arange(self._next_index - count, self._next_index)

    def _get_next_chunk(self, max_size: int, pending_count: int) -> np.ndarray:
        """Return more indices to filter, unless the pending draws are expected to meet the request."""
        expected_count = pending_count * (self._accepted_count + 1) / (self._tested_count + 1)
        is_sufficient = pending_count and self._accepted_count + expected_count >= self._requested_count
        return self._allocate_indices(0 if is_sufficient else max_size)

    def pop_indices(self, count: int) -> np.ndarray:
        if self._design.accept_key is None:
            return self._allocate_indices(count)
        while len(self._accepted_indices) < count:
            draw_indices, is_accepted = next(self._filtered_chunks)
            self._tested_count += len(draw_indices)
            self._accepted_count += int(is_accepted.sum())
            self._accepted_indices = np.concatenate([self._accepted_indices, draw_indices[is_accepted]])
            _check_draw_limit(self._design, self._tested_count, self._accepted_count, is_iterative=False)
        draw_indices, self._accepted_indices = np.split(self._accepted_indices, [count])
        return draw_indices


class ReplicateEvaluator:
    """Computes replicate metrics, and retries each replicate that is over capacity on a larger design."""

    def __init__(
        self, pool: WorkerPool, design: Design, key: Array, level: float, expected_count: int
    ) -> None:
        self.task = KernelTask(
            pool,
            compute_replicate_metrics,
            (design, build_quantile_table(level), key),
            1 if design.is_iterative else _MAX_CPU_METRIC_BATCH_SIZE,
            expected_count,
            MetricBatch.from_metrics,
        )
        self._pool, self._key, self._level = pool, key, level
        self._larger_design = design.increase_capacity()
        self._larger_evaluator: ReplicateEvaluator | None = None

    def retry_with_larger_capacity(self, draw_indices: np.ndarray, batch: MetricBatch) -> MetricBatch:
        """Return `batch` with its `Status.OVER_CAPACITY` rows recomputed, if the capacity can increase."""
        overflow_rows = np.flatnonzero(batch.status == Status.OVER_CAPACITY)
        if self._larger_design is None or not len(overflow_rows):
            return batch
        evaluator = self._larger_evaluator = self._larger_evaluator or ReplicateEvaluator(
            self._pool, self._larger_design, self._key, self._level, len(overflow_rows)
        )
        completed_count, rows_per_thread = 0, -(-len(overflow_rows) // self._pool.thread_count)

        def get_next_chunk(max_size: int, pending_count: int) -> np.ndarray:
            remaining_rows = overflow_rows[completed_count + pending_count :]
            return draw_indices[remaining_rows[: min(max_size, rows_per_thread)]]

        for retried_indices, retried_batch in evaluator.task.map_chunks(get_next_chunk):
            rows = overflow_rows[completed_count : completed_count + len(retried_indices)]
            completed_count += len(retried_indices)
            batch = batch.replace_rows(
                rows, evaluator.retry_with_larger_capacity(retried_indices, retried_batch)
            )
        return batch


def run_design(
    pool: WorkerPool,
    design: Design,
    key: Array,
    replicate_count: int,
    level: float,
    update_progress: Callable[[int], Any],
) -> tuple[MetricAccumulator, int]:
    """Return the metrics of the first `replicate_count` selected draws, and the number of draws used."""
    accumulator, evaluated_count, draw_count = MetricAccumulator(), 0, 0
    evaluator = ReplicateEvaluator(pool, design, key, level, replicate_count)
    queue = AcceptedDrawQueue(pool, design, key, replicate_count)
    draws_per_thread = max(
        -(-replicate_count // pool.thread_count), evaluator.task.layout.batch_size * pool.device_count
    )

    def get_next_chunk(max_size: int, pending_count: int) -> np.ndarray:
        remaining_count = replicate_count - accumulator.replicate_count
        expected_draws = remaining_count * (evaluated_count + 1) // (accumulator.replicate_count + 1)
        chunk_size = max(expected_draws - pending_count, int(not pending_count))
        return queue.pop_indices(min(chunk_size, max_size, draws_per_thread))

    for draw_indices, batch in evaluator.task.map_chunks(get_next_chunk):
        rows = np.flatnonzero(batch.status != EMPTY_STATUS)[: replicate_count - accumulator.replicate_count]
        accumulator.add_batch(evaluator.retry_with_larger_capacity(draw_indices[rows], batch.take_rows(rows)))
        update_progress(len(rows))
        if accumulator.replicate_count == replicate_count:
            draw_count = int(draw_indices[rows[-1]]) + 1
            break
        evaluated_count += len(draw_indices)
        _check_draw_limit(design, evaluated_count, accumulator.replicate_count, design.is_iterative)
    return accumulator, draw_count
