"""Control flow and indexing that run on NumPy and on JAX, so that one source serves both.

A single analysis runs on NumPy, where shapes follow the data and a new table needs no compilation.
Batches and studies run on JAX, where shapes are fixed and unused slots are masked.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from carvejax.numerics.sparse import SparseMatrix

Array = Any
"""A NumPy or a JAX array."""


@cache
def _is_jax_type(array_type: Any) -> bool:
    return issubclass(array_type, jax.Array | jax.core.Tracer)


def is_jax(*arrays: Array) -> bool:
    for array in arrays:  # noqa: SIM110, since `any` takes twice as long and this is called very often.
        if type(array) is not np.ndarray and _is_jax_type(array.__class__):
            return True
    return False


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def get_namespace(*arrays: Array) -> Any:
    """Return `jax.numpy` if any of `arrays` is a JAX array, and otherwise `numpy`."""
    return jnp if is_jax(*arrays) else np


def while_loop[State](
    xp: Any, should_continue: Callable[[State], Any], step: Callable[[State], State], state: State
) -> State:
    if xp is jnp:
        return lax.while_loop(should_continue, step, state)
    while should_continue(state):
        state = step(state)
    return state


def repeat_steps[State](xp: Any, step_count: int, step: Callable[[State], State], state: State) -> State:
    """Apply `step` a fixed number of times. Unlike `while_loop`, this has a reverse-mode derivative."""
    if xp is jnp:
        return lax.fori_loop(0, step_count, lambda _, state: step(state), state)
    for _ in range(step_count):
        state = step(state)
    return state


def map_rows(xp: Any, function: Callable[[Any], Any], rows: Any) -> Any:
    """Apply `function` to each leading index of the pytree `rows` in turn, and stack the results."""
    if xp is jnp:
        return lax.map(function, rows)
    leaves, structure = jax.tree.flatten(rows)
    results = [function(jax.tree.unflatten(structure, row)) for row in zip(*leaves, strict=True)]
    return jax.tree.map(lambda *parts: np.stack(parts), *results)


def convert_arrays[Tree](xp: Any, tree: Tree) -> Tree:
    """Return a component's output with NumPy leaves if `xp` is NumPy, since it may be written in JAX."""
    if xp is jnp or not is_jax(*jax.tree.leaves(tree)):
        return tree
    return jax.tree.map(np.asarray, tree)


def stop_gradient[Tree](xp: Any, tree: Tree) -> Tree:
    return lax.stop_gradient(tree) if xp is jnp else tree


def put(array: Array, index: Array, values: Array) -> Array:
    """Return a copy of `array` with `array[index] = values`."""
    if is_jax(array, index, values):
        return jnp.asarray(array).at[index].set(values)
    copy = array.copy()
    copy[index] = values
    return copy


def compute_safe_sqrt(x: Array) -> Array:
    """Return the square root of a non-negative `x`, with derivative 0 instead of infinity at 0."""
    if not is_jax(x):
        return np.sqrt(x)
    return jnp.where(x == 0, 0.0, jnp.sqrt(jnp.where(x == 0, 1.0, x)))


def divide_or_default(numerator: Array, denominator: Array, default: float = 0.0) -> Array:
    """Return the ratio where `denominator` is positive and `default` elsewhere, with finite derivatives."""
    xp, is_positive = get_namespace(numerator, denominator), denominator > 0
    if xp is np and is_positive.all():
        return numerator / denominator
    return xp.where(is_positive, numerator / xp.where(is_positive, denominator, 1.0), default)


def find_largest(values: Array, count: int) -> Array:
    """Return the indices of the `count` largest `values`, ascending. Near-ties are broken arbitrarily."""
    if is_jax(values):
        # XLA has a partial sort only for single precision.
        return jnp.sort(lax.top_k(values.astype(jnp.float32), count)[1])
    return np.sort(np.argpartition(-values, count - 1)[:count])


class Subset(NamedTuple):
    """The ascending indices at which a mask is True. On JAX they are padded to a fixed length."""

    indices: Array
    active_mask: Array
    """False for a padding slot, whose index is arbitrary but in range."""

    def take(self, array: Array, axis: int = 0) -> Array:
        """Return those entries of `array` along `axis`, with zeros in the padding slots. It may be a view."""
        indices, prefix = self.indices, (slice(None),) * axis
        if len(indices) == array.shape[axis]:
            return self.zero_padding(array, axis)
        if isinstance(array, SparseMatrix):
            return array.take(indices, axis)
        if is_jax(indices):
            return self.zero_padding(jnp.take(array, indices, axis, mode="clip"), axis)
        if len(indices) and indices[-1] - indices[0] < len(indices):
            return array[(*prefix, slice(indices[0], indices[-1] + 1))]
        # NumPy's `take` is the faster, but it would first copy the whole of a non-contiguous array.
        return (
            array.take(indices, axis)
            if is_jax(array) or array.flags.c_contiguous
            else array[(*prefix, indices)]
        )

    def zero_padding(self, array: Array, axis: int = 0) -> Array:
        """Return `array`, which has an entry for each slot along `axis`, with zeros in the padding slots."""
        if not is_jax(self.active_mask):
            return array
        mask = self.active_mask.reshape((-1,) + (1,) * (array.ndim - axis - 1))
        return jnp.where(mask, array, jnp.zeros((), array.dtype))


def find_subset(mask: Array, capacity: int | None = None) -> Subset:
    """Return the True entries of `mask`: all of a NumPy mask, and the first `capacity` of a JAX one.

    If `capacity` is None or covers the whole mask, every entry keeps its position and nothing is gathered.
    """
    if not is_jax(mask):
        indices = mask.nonzero()[0]
        return Subset(indices, np.ones(len(indices), bool))
    if capacity is None or capacity >= len(mask):
        return Subset(jnp.arange(len(mask)), mask)
    counts = jnp.cumsum(mask, dtype=jnp.int32)
    slots = jnp.where(mask, counts - 1, capacity)
    indices = jnp.zeros(capacity, int).at[slots].set(jnp.arange(len(mask)), mode="drop")
    return Subset(indices, jnp.arange(capacity) < counts[-1])
