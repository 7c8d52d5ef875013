"""Running the responses of a batch in chunks, on every core or local accelerator."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from carvejax.api.analysis import draw_valid_stages, run_analysis
from carvejax.api.batch_analyses import ResponseAnalyses
from carvejax.errors import CarvingError, InputError
from carvejax.models.base import Dataset
from carvejax.numerics.batching import BatchLayout, compute_accelerator_layout, compute_cpu_layout
from carvejax.numerics.compiling import get_jitted
from carvejax.numerics.devices import (
    Device,
    DevicePool,
    choose_devices,
    get_host_device,
    get_memory_bytes,
    use_device,
)
from carvejax.numerics.sparse import SparseMatrix
from carvejax.numerics.status import Status
from carvejax.pipeline.batch import MemberOutput, run_chunk, summarize_member
from carvejax.pipeline.regression import standardize_pilot
from carvejax.results.batch_accumulator import BatchAccumulator
from carvejax.results.padded_dispatch import get_bucket_size, take_targets
from carvejax.sampling.base import Stages

# This many responses run on NumPy first, and the largest of their models sets the first capacity.
_PROBE_COUNT = 4
# A capacity is compiled for at least this many responses, which are also a tenth of the batch or two
# thousand. A compilation takes about as long as two thousand analyses on NumPy, which handles the rest.
_MIN_COMPILED_COUNT, _MIN_COMPILED_FRACTION, _COMPILATION_COST = 16, 0.1, 2000
_MAX_COMPILED_CAPACITY = 256
# The host prepares and collects a chunk of this size while the accelerator runs another.
_MAX_ACCELERATOR_CHUNK = 2048
# With this many chunks for each CPU thread, the threads finish at about the same time.
_CHUNKS_PER_THREAD = 12
# Estimates of one CPU core's time for a response and for each element of its X. They choose the device.
_RESPONSE_SECONDS, _ELEMENT_SECONDS = 1e-3, 1e-8


def _stack_members(members: list[Any], size: int) -> Any:
    """Stack pytrees on a new first axis, padded with zeros to `size`. The program never reads those."""

    def stack_leaves(*leaves: np.ndarray) -> np.ndarray:
        stacked = np.zeros((size, *leaves[0].shape), leaves[0].dtype)
        np.stack(leaves, out=stacked[: len(leaves)])
        return stacked

    return jax.tree.map(stack_leaves, *members)


class BatchRunner:
    """Analyses every response into `accumulator`."""

    def __init__(
        self,
        analyses: ResponseAnalyses,
        accumulator: BatchAccumulator,
        advance_progress: Callable[[int], Any],
    ) -> None:
        self._analyses, self._accumulator, self._advance_progress = analyses, accumulator, advance_progress
        self._inputs, self._pipeline = analyses.inputs, analyses.pipeline
        X = self._inputs.first_matrix.values
        # A compiled program needs a dense X, and gives the full model a slot for every column.
        is_too_wide = self._pipeline.target == "full" and X.shape[1] >= X.shape[0]
        can_compile = self._pipeline.selector.is_traceable and not isinstance(X, SparseMatrix)
        self._max_capacity = _MAX_COMPILED_CAPACITY if can_compile and not is_too_wide else 0
        response_seconds = _RESPONSE_SECONDS + _ELEMENT_SECONDS * X.shape[0] * X.shape[1]
        self._pool = DevicePool(choose_devices(len(self._inputs.names) * response_seconds))
        self._shared_arguments: dict[Device, tuple] = {}
        self._shared_pilot_mask = np.zeros(0, bool)

    def _draw_members(self, indices: np.ndarray) -> Iterator[tuple[int, Dataset, Stages]]:
        """Yield the data and stages of those responses that pass validation."""
        for index in indices.tolist():
            try:
                pipeline, data, seed = self._analyses.prepare_response(index)
                stages = draw_valid_stages(pipeline, data, seed)
            except InputError as error:
                self._accumulator.add_failure(index, error)
            else:
                self._accumulator.add_details(index, data)
                yield index, data.dataset, replace(stages, max_row_counts=self._analyses.max_row_counts)

    def _select_on_numpy(self, indices: np.ndarray) -> list[tuple[int, MemberOutput]]:
        outputs = []
        for index, data, stages in self._draw_members(indices):
            try:
                with use_device(get_host_device()):
                    outputs.append(
                        (index, summarize_member(self._pipeline, run_analysis(self._pipeline, data, stages)))
                    )
            except CarvingError as error:
                self._accumulator.add_failure(index, error)
        return outputs

    def _add_single_outputs(self, outputs: list[tuple[int, MemberOutput]]) -> None:
        for index, output in outputs:
            stacked = jax.tree.map(lambda leaf: np.asarray(leaf)[None], output)
            self._accumulator.add_outputs(stacked, np.array([index]), get_host_device(), 1)

    def _run_on_numpy(self, indices: np.ndarray, _: Device = None) -> np.ndarray:
        self._add_single_outputs(self._select_on_numpy(indices))
        return indices[:0]

    def _run_compiled(
        self, capacity: int, layout: BatchLayout, indices: np.ndarray, device: Device
    ) -> np.ndarray:
        """Analyse one chunk on `device`, and return the responses that were over capacity."""
        members = list(self._draw_members(indices))
        if not members:
            return indices[:0]
        indices, (X, pilot_design) = (
            np.array([member[0] for member in members]),
            self._shared_arguments[device],
        )
        if not all(np.array_equal(stages.pilot_mask, self._shared_pilot_mask) for _, _, stages in members):
            pilot_design = None
        arguments = [(data if X is None else data._replace(X=None), stages) for _, data, stages in members]
        # A vmapped batch runs its padding too, which must be a valid problem for its solvers to stop.
        arguments += arguments[-1:] * (-len(arguments) % layout.batch_size)
        program, stacked = (
            get_jitted(run_chunk, device.platform, "capacity", "batch_size"),
            _stack_members(arguments, layout.chunk_size),
        )
        with use_device(device):
            outputs = jax.device_get(
                program(self._pipeline, X, pilot_design, stacked, len(indices), capacity, layout.batch_size)
            )
        statuses = outputs.status[: len(indices)]
        is_ok, is_over_capacity = statuses == Status.OK, statuses == Status.OVER_CAPACITY
        self._accumulator.add_outputs(
            take_targets(outputs, np.flatnonzero(is_ok)), indices[is_ok], device, layout.batch_size
        )
        # A single analysis either succeeds, or says what went wrong.
        self._run_on_numpy(indices[~is_ok & ~is_over_capacity])
        return indices[is_over_capacity]

    def _share_arguments(self, probe_indices: np.ndarray) -> None:
        """Put a shared X on each device, and its standardised pilot if the probes all have one pilot."""
        X, pilot_design = self._inputs.first_matrix.values if self._inputs.shares_X else None, None
        all_stages = [stages for _, _, stages in self._draw_members(probe_indices)]
        if X is not None and len({stages.pilot_mask.tobytes() for stages in all_stages}) == 1:
            self._shared_pilot_mask = all_stages[0].pilot_mask
            with use_device(self._pool.devices[0]):
                pilot_design = get_jitted(standardize_pilot, self._pool.devices[0].platform)(
                    self._pipeline, X, all_stages[0]
                )
        with jax.enable_x64(True):
            self._shared_arguments = {
                device: jax.device_put((X, pilot_design), device) for device in self._pool.devices
            }

    def _compute_layout(self, capacity: int, count: int) -> tuple[BatchLayout, int]:
        """Return the program's layout, and how many of `count` responses to give each call."""
        pool, (row_count, column_count) = self._pool, self._inputs.first_matrix.values.shape
        if not pool.is_accelerator:
            layout = compute_cpu_layout(row_count * (capacity if self._inputs.shares_X else column_count), 1)
            return layout, min(layout.chunk_size, max(count // (_CHUNKS_PER_THREAD * pool.thread_count), 4))
        # Bounds on the copies of X, of the working set and the selected columns, and on the tables.
        copy_count = 6 if self._pipeline.selector.fold_count or not self._shared_pilot_mask.size else 0
        element_count = (
            copy_count * row_count * column_count
            + 32 * (row_count * capacity + column_count)
            + 128 * capacity**2
        )
        memory_bytes = get_memory_bytes(pool.devices[0]) * len(pool.devices) // pool.thread_count
        layout = compute_accelerator_layout(
            8 * element_count, memory_bytes, min(-(-count // len(pool.devices)), _MAX_ACCELERATOR_CHUNK)
        )
        return layout, min(layout.chunk_size, -(-count // len(pool.devices)))

    def _map_chunks(
        self, function: Callable[[np.ndarray, Device], np.ndarray], indices: np.ndarray, size: int
    ) -> np.ndarray:
        """Run `function` on chunks of `indices`, and return the responses that it left unfinished."""
        chunks, unfinished = np.split(indices, range(size, len(indices), size)), []
        for chunk, overflow in zip(chunks, self._pool.map_tasks(function, chunks), strict=True):
            unfinished.append(overflow)
            self._advance_progress(len(chunk) - len(overflow))
        return np.concatenate(unfinished)

    def run_responses(self) -> None:
        """Analyse every response. Those that are over capacity run again with twice as much."""
        count = len(self._inputs.names)
        probe_indices = np.unique(np.linspace(0, count - 1, _PROBE_COUNT).astype(int))
        probes, pending = self._select_on_numpy(probe_indices), np.delete(np.arange(count), probe_indices)
        self._advance_progress(len(probe_indices))
        largest = max((len(output.coefficients.df) for _, output in probes if output.coefficients), default=0)
        capacity = get_bucket_size(largest + largest // 4)
        min_count = max(_MIN_COMPILED_COUNT, min(_MIN_COMPILED_FRACTION * count, _COMPILATION_COST))
        with self._pool as executor:
            # The tables' program compiles while the pipeline's does.
            probe_tables = executor.submit(self._add_single_outputs, probes)
            while len(pending) >= min_count and capacity <= self._max_capacity:
                if not self._shared_arguments:
                    self._share_arguments(probe_indices)
                layout, size = self._compute_layout(capacity, len(pending))
                pending = self._map_chunks(partial(self._run_compiled, capacity, layout), pending, size)
                capacity = get_bucket_size(2 * capacity)
            self._map_chunks(self._run_on_numpy, pending, 1)
            probe_tables.result()
