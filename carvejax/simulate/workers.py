"""Distribution of chunks of replicates over cores, devices and processes, with results in order."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
lazy from jax.experimental.multihost_utils import process_allgather

from carvejax.numerics import devices as device_policy
from carvejax.numerics.batching import BatchLayout, compute_accelerator_layout, compute_cpu_layout
from carvejax.numerics.compiling import get_compiler_options
from carvejax.simulate.design import Design
from carvejax.simulate.programs import Kernel, lower_program, measure_replicate_bytes


def gather_from_processes(values: Any) -> Any:
    """Return every process's `values`, a pytree of arrays, stacked on a new leading axis."""
    if jax.process_count() == 1:
        return jax.tree.map(lambda leaf: np.asarray(leaf)[None], values)
    return process_allgather(values)


def _concatenate_shards(shards: Any, row_count: int) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:row_count], shards)


class WorkerPool:
    """The threads and devices of a study. Every process must make the same calls in the same order."""

    def __init__(self, max_chunk_size: int | None, cpu_seconds: float) -> None:
        """`cpu_seconds` estimates the study's time on one core, which chooses the devices."""
        devices = (
            device_policy.choose_devices(cpu_seconds) if jax.process_count() == 1 else jax.local_devices()
        )
        self.is_cpu, self.max_chunk_size = not device_policy.is_accelerator(devices[0]), max_chunk_size
        # Each call is sharded over all the devices.
        thread_count = -(-device_policy.count_threads(devices) // len(devices))
        memory_bytes = device_policy.get_memory_bytes(devices[0])
        self.thread_count, local_device_count, self.memory_bytes = map(
            int, gather_from_processes(np.array([thread_count, len(devices), memory_bytes])).min(0)
        )
        self.mesh = Mesh(np.array(devices[:local_device_count]), ("replicates",))
        self.device_count = local_device_count * jax.process_count()
        self.executor = ThreadPoolExecutor(self.thread_count, "carvejax")

    def close(self) -> None:
        self.executor.shutdown(cancel_futures=True)


class KernelTask:
    """A kernel compiled for its arguments, to run on any draws. `postprocess` runs on a worker thread."""

    def __init__(
        self,
        pool: WorkerPool,
        kernel: Kernel,
        arguments: tuple[Design, Any, jax.Array],
        max_cpu_batch_size: int,
        expected_draw_count: int,
        postprocess: Callable[[Any], Any] = lambda outputs: outputs,
    ) -> None:
        self._pool, self._kernel, self._postprocess = pool, kernel, postprocess
        self._arguments = jax.device_put(arguments, NamedSharding(pool.mesh, PartitionSpec()))
        max_shard_size = pool.max_chunk_size and -(-pool.max_chunk_size // pool.device_count)
        if pool.is_cpu:
            self.layout = compute_cpu_layout(arguments[0].element_count, max_cpu_batch_size)
        else:
            shard_size = max_shard_size or -(-expected_draw_count // pool.device_count)
            replicate_bytes = measure_replicate_bytes(kernel, self._arguments, pool.mesh)
            layout = compute_accelerator_layout(replicate_bytes, pool.memory_bytes, shard_size)
            self.layout = BatchLayout(int(gather_from_processes(layout.batch_size).min()), 1)
        self.shard_capacity = self.layout.chunk_size
        self.chunk_size = pool.device_count * min(max_shard_size or self.shard_capacity, self.shard_capacity)
        self._program = pool.executor.submit(self._compile_program)

    def _compile_program(self) -> Any:
        with jax.enable_x64(True):
            lowered = lower_program(self._kernel, self.layout, self._pool.mesh, self._arguments)
            # Unbatched replicates are many small kernels, for which these options are made.
            is_unbatched = self._pool.is_cpu and self.layout.batch_size == 1
            return lowered.compile(get_compiler_options("cpu") if is_unbatched else None)

    def _run_program(self, draw_indices: np.ndarray, valid_counts: np.ndarray, shard_size: int) -> Any:
        with jax.enable_x64(True):
            outputs = self._program.result()(*self._arguments, draw_indices, valid_counts)
        return self._postprocess(
            jax.tree.map(lambda leaf: np.asarray(leaf)[:, :shard_size].reshape(-1, *leaf.shape[2:]), outputs)
        )

    def submit_chunk(self, draw_indices: np.ndarray) -> Future:
        """Start this process's shards of the chunk `draw_indices`."""
        pool = self._pool
        shard_size = -(-len(draw_indices) // pool.device_count)
        shard_starts = (np.arange(pool.mesh.size) + jax.process_index() * pool.mesh.size) * shard_size
        local_indices = draw_indices.take(shard_starts[:, None] + np.arange(self.shard_capacity), mode="clip")
        valid_counts = np.clip(len(draw_indices) - shard_starts, 0, shard_size)
        return pool.executor.submit(self._run_program, local_indices, valid_counts, shard_size)

    def map_chunks(
        self, get_next_chunk: Callable[[int, int], np.ndarray]
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """Yield draw indices and their outputs until `get_next_chunk(max_size, pending_count)` is empty."""
        pending: deque[tuple[np.ndarray, Future]] = deque()
        try:
            while True:
                while len(pending) < 2 * self._pool.thread_count:
                    draw_indices = get_next_chunk(self.chunk_size, sum(len(chunk) for chunk, _ in pending))
                    if not len(draw_indices):
                        break
                    pending.append((draw_indices, self.submit_chunk(draw_indices)))
                if not pending:
                    return
                draw_indices, future = pending.popleft()
                shards = gather_from_processes(future.result())
                yield draw_indices, _concatenate_shards(shards, len(draw_indices))
        finally:
            for _, future in pending:
                future.cancel()
