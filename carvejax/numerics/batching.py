"""The batching policy: a CPU works in cache-sized pieces, and an accelerator in wide batches."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from carvejax.numerics.arrays import is_jax
from carvejax.numerics.devices import dispatch_by_platform

RowFunction = Callable[[Any, Any], Any]

# A CPU batch fits in the L2 cache (256 kB), and a call lasts some hundredths of a second.
_CACHE_ELEMENTS, _CHUNK_ELEMENTS, _MAX_CPU_BATCH_COUNT = 2**15, 2**21, 64
_CPU_TARGETS, _ACCELERATOR_TARGETS = 2**10, 2**16
_MEMORY_FRACTION, _MAX_BATCH_SIZE = 0.25, 2**20
# An accelerator solves the masked rows of a batch in at most this many passes, of at least this width.
_MAX_PASSES, _MIN_PASS_WIDTH = 16, 512


class BatchLayout(NamedTuple):
    """In one call, a device runs up to `batch_count` vmapped batches of `batch_size` members."""

    batch_size: int
    batch_count: int

    @property
    def chunk_size(self) -> int:
        return self.batch_size * self.batch_count


def _floor_to_power_of_two(value: float, maximum: int) -> int:
    return 1 << (int(np.clip(value, 1, maximum)).bit_length() - 1)


def compute_cpu_layout(element_count: int, max_batch_size: int) -> BatchLayout:
    """Return a layout whose batches fit in the CPU cache, for members of `element_count` elements."""
    batch_size = _floor_to_power_of_two(_CACHE_ELEMENTS / element_count, max_batch_size)
    batch_count = _floor_to_power_of_two(_CHUNK_ELEMENTS / (element_count * batch_size), _MAX_CPU_BATCH_COUNT)
    return BatchLayout(batch_size, batch_count)


def compute_accelerator_layout(member_bytes: float, memory_bytes: int, member_count: int) -> BatchLayout:
    """Return one batch that fits in a fraction of `memory_bytes`, and is below `2 * member_count`."""
    max_batch_size = min(2 * member_count - 1, _MAX_BATCH_SIZE)
    batch_size = _floor_to_power_of_two(_MEMORY_FRACTION * memory_bytes / member_bytes, max_batch_size)
    return BatchLayout(batch_size, 1)


def compute_target_chunk_size(target_count: int, cpu_chunk_size: int, on_accelerator: bool) -> int:
    """Return how many targets of a law one call takes: one of three sizes, so that little is compiled."""
    size = cpu_chunk_size
    while target_count > 16 * size and size < (_ACCELERATOR_TARGETS if on_accelerator else _CPU_TARGETS):
        size *= 64
    return size


def map_members(
    function: Callable[[Any], Any], members: Any, batch_size: int, valid_count: Array | int
) -> Any:
    """Apply `function` to the first `valid_count` rows of the pytree `members`, `batch_size` at a time.

    The outputs have a row for every member; those past `valid_count` are padding.
    """

    @jax.jit
    def run_batch(batch: Any) -> Any:
        if batch_size > 1:
            return jax.vmap(function)(batch)
        # Even on one member, vmap would convert every branch and loop exit to a select.
        return jax.tree.map(lambda leaf: leaf[None], function(jax.tree.map(lambda leaf: leaf[0], batch)))

    def get_batch(step: Array | int) -> Any:
        return jax.tree.map(
            lambda leaf: lax.dynamic_slice_in_dim(leaf, step * batch_size, batch_size), members
        )

    def store_batch(step: Array, outputs: Any) -> Any:
        store = partial(lax.dynamic_update_slice_in_dim, start_index=step * batch_size, axis=0)
        return jax.tree.map(store, outputs, run_batch(get_batch(step)))

    member_count = len(jax.tree.leaves(members)[0])
    if member_count == batch_size:
        return run_batch(members)
    shapes = jax.eval_shape(run_batch, get_batch(0))
    zeros = jax.tree.map(lambda leaf: jnp.zeros((member_count, *leaf.shape[1:]), leaf.dtype), shapes)
    return lax.fori_loop(0, -(-valid_count // batch_size), store_batch, zeros)


def map_in_chunks(function: Callable[[Any], Any], rows: Any, cpu_chunk_size: int) -> Any:
    """Apply a batched `function` to `rows`: at once on an accelerator, and in chunks on a CPU.

    A solver's loop runs until its slowest row is done, so small chunks also waste fewer steps.
    """
    row_count = len(jax.tree.leaves(rows)[0])

    def split_leaf(leaf: Array) -> Array:
        padded = jnp.pad(leaf, [(0, -row_count % cpu_chunk_size)] + [(0, 0)] * (leaf.ndim - 1), mode="edge")
        return padded.reshape(-1, cpu_chunk_size, *leaf.shape[1:])

    def map_chunks() -> Any:
        chunks = lax.map(function, jax.tree.map(split_leaf, rows))
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:row_count], chunks)

    if row_count <= cpu_chunk_size:
        return function(rows)
    return dispatch_by_platform(map_chunks, lambda: function(rows))


def map_where(function: RowFunction, shared: Any, rows: Any, mask: Array, default: Any) -> Any:
    """Return `function(shared, row)` for each of `rows` in `mask`, and that row of `default` elsewhere.

    The other rows cost nothing, also under vmap. `function` must not close over traced values, and the
    result is not differentiable.
    """

    def compute_next_row(state: tuple[Array, Any]) -> tuple[Array, Any]:
        pending, results = state
        index = jnp.argmax(pending)
        # With one row, XLA would find the work to be invariant and hoist it out of the loop.
        source = lax.optimization_barrier((rows, pending))[0] if len(pending) == 1 else rows
        result = function(
            shared, jax.tree.map(lambda leaf: lax.dynamic_index_in_dim(leaf, index, 0, False), source)
        )
        results = jax.tree.map(partial(lax.dynamic_update_index_in_dim, index=index, axis=0), results, result)
        return pending & (jnp.arange(len(pending)) != index), results

    def map_sequentially() -> Any:
        return lax.while_loop(lambda state: jnp.any(state[0]), compute_next_row, (mask, default))[1]

    def map_gathered() -> Any:
        batch_of_one = jax.tree.map(lambda leaf: leaf[None], (shared, rows, mask, default))
        return jax.tree.map(lambda leaf: leaf[0], _build_gathered_map(function)(*batch_of_one))

    return dispatch_by_platform(map_sequentially, map_gathered)


def compute_if(condition: Array, function: Callable[[Any], Any], operand: Any, default: Any) -> Any:
    """Return `function(operand)` if `condition`, and otherwise `default`, on NumPy or JAX.

    Unlike `lax.cond`, it skips the work under vmap too. The restrictions of `map_where` apply.
    """
    if not is_jax(condition):
        return function(operand) if condition else default
    arguments = jax.tree.map(lambda leaf: leaf[None], lax.stop_gradient((operand, condition, default)))
    return jax.tree.map(lambda leaf: leaf[0], map_where(lambda _, row: function(row), (), *arguments))


def merge_batch_axis(size: int, batched: Any, arguments: Any) -> Any:
    """Return the arguments of a `custom_vmap` rule with the new axis merged into their first."""

    def merge_leaf(leaf: Array, is_batched: bool) -> Array:
        leaf = leaf if is_batched else jnp.broadcast_to(leaf, (size, *leaf.shape))
        return leaf.reshape(-1, *leaf.shape[2:])

    return jax.tree.map(merge_leaf, list(arguments), batched)


def _build_gathered_map(function: RowFunction) -> Callable[..., Any]:
    """Return `map_where` for a batch of problems, which gathers the masked rows of them all."""

    @jax.custom_batching.custom_vmap
    def map_gathered(shared: Any, rows: Any, mask: Array, default: Any) -> Any:
        width = min(mask.size, max(mask.size // _MAX_PASSES, _MIN_PASS_WIDTH))
        count = jnp.sum(mask)
        flat_indices = jnp.flatnonzero(mask, size=mask.size)

        def run_pass(step: Array, results: Any) -> Any:
            slots = jnp.minimum(step * width + jnp.arange(width), count - 1)
            indices = jnp.divmod(flat_indices[slots], mask.shape[1])
            values = jax.vmap(function)(
                jax.tree.map(lambda leaf: leaf[indices[0]], shared),
                jax.tree.map(lambda leaf: leaf[indices], rows),
            )
            return jax.tree.map(lambda leaf, update: leaf.at[indices].set(update), results, values)

        return lax.fori_loop(0, -(-count // width), run_pass, default)

    @map_gathered.def_vmap
    def map_larger_batch(size: int, batched: Any, *arguments: Any) -> tuple[Any, Any]:
        results = map_gathered(*merge_batch_axis(size, batched, arguments))
        results = jax.tree.map(lambda leaf: leaf.reshape(size, -1, *leaf.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    return map_gathered
