"""The compiled program that maps a kernel over a chunk of replicates on every device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from carvejax.numerics.batching import BatchLayout, map_members
from carvejax.numerics.devices import use_device
from carvejax.simulate.design import Design

Kernel = Callable[[Design, Any, Array], Any]
"""A function from a design, shared arguments and one replicate's key to a pytree of arrays."""

_PROBE_BATCH_SIZE = 16


def measure_replicate_bytes(kernel: Kernel, arguments: tuple, mesh: Mesh) -> float:
    """Return the device memory that one replicate takes, by the compiler's analysis of a small batch."""
    usage = (
        lower_program(kernel, BatchLayout(_PROBE_BATCH_SIZE, 1), mesh, arguments).compile().memory_analysis()
    )
    return (usage.temp_size_in_bytes + usage.output_size_in_bytes) / _PROBE_BATCH_SIZE


def lower_program(
    kernel: Kernel, layout: BatchLayout, mesh: Mesh, arguments: tuple, platform: str | None = None
) -> Any:
    """Lower `_run_chunk` for `platform`, which defaults to the platform of `mesh`."""
    draw_indices = np.zeros((mesh.size, layout.chunk_size), np.int64)
    with use_device(mesh.devices.flat[0]):
        traced = _run_chunk.trace(
            kernel, layout.batch_size, mesh, *arguments, draw_indices, draw_indices[:, 0]
        )
        return traced.lower(lowering_platforms=None if platform is None else (platform,))


def derive_draw_key(key: Array, draw_index: Array) -> Array:
    """Fold both halves of the 64-bit `draw_index` into `key`; a rare selection can take over 2**32 draws."""
    return jax.random.fold_in(jax.random.fold_in(key, draw_index >> 32), draw_index & 0xFFFFFFFF)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _run_chunk(
    kernel: Kernel,
    batch_size: int,
    mesh: Mesh,
    design: Design,
    shared_arguments: Any,
    key: Array,
    draw_indices: Array,
    valid_counts: Array,
) -> Any:
    """Run `kernel` on `draw_indices[device, :valid_counts[device]]`. Later outputs are padding."""

    def run_shard(
        design: Design, shared_arguments: Any, key: Array, draw_indices: Array, valid_counts: Array
    ) -> Any:
        def run_replicate(draw_index: Array) -> Any:
            return kernel(design, shared_arguments, derive_draw_key(key, draw_index))

        outputs = map_members(run_replicate, draw_indices[0], batch_size, valid_counts[0])
        return jax.tree.map(lambda leaf: leaf[None], outputs)

    replicated, sharded = PartitionSpec(), PartitionSpec(*mesh.axis_names)
    in_specs = (replicated, replicated, replicated, sharded, sharded)
    run_shards = jax.shard_map(run_shard, mesh=mesh, in_specs=in_specs, out_specs=sharded, check_vma=False)
    return run_shards(design, shared_arguments, key, draw_indices, valid_counts)
