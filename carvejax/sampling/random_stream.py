"""Seeded random draws that are the same on NumPy and under jit."""

from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from carvejax.errors import InputError, Parameter
from carvejax.numerics.arrays import Array, is_jax

# A swap takes under two words on average, and there are at most two permutations: a split and its folds.
_WORDS_PER_ELEMENT, _EXTRA_WORDS = 6, 256


def validate_seed(seed: Any) -> int:
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(Parameter("seed"), f" must be a whole number, at least 0; got {seed!r}.")
    return int(seed)


class RandomStream:
    """NumPy's default generator, which also gives permutations of a traced length."""

    def __init__(self, seed: Any) -> None:
        self._generator = np.random.default_rng(validate_seed(seed))
        self._words: Array | None = None
        self._cursor: Array = 0

    def draw_normal(self, size: int) -> Array:
        return self._generator.standard_normal(size)

    def draw_permutation(self, length: Array, max_length: int) -> Array:
        """Return a random permutation of `range(length)`, padded to `max_length` if `length` is traced."""
        if self._words is None:
            if not is_jax(length):
                return self._generator.permutation(length)
            word_count = _WORDS_PER_ELEMENT * max_length + _EXTRA_WORDS
            self._words = self._generator.integers(2**32, size=word_count, dtype=np.uint32).astype(int)
        permutation, self._cursor = _shuffle_prefix(
            jnp.asarray(self._words), self._cursor, length, max_length
        )
        return permutation


class KeyStream(RandomStream):
    """The same draws from a JAX key, for a study, in which each replicate has its own."""

    def __init__(self, key: Array) -> None:
        self._key = key

    def _split_key(self) -> Array:
        self._key, key = jax.random.split(self._key)
        return key

    def draw_normal(self, size: int) -> Array:
        return jax.random.normal(self._split_key(), (size,))

    def draw_permutation(self, length: Array, max_length: int) -> Array:
        priorities = jax.random.uniform(self._split_key(), (max_length,))
        return jnp.argsort(jnp.where(jnp.arange(max_length) < length, priorities, 2.0))


@jax.jit(static_argnames="max_length")
def _shuffle_prefix(words: Array, cursor: Array, length: Array, max_length: int) -> tuple[Array, Array]:
    """Run the Fisher-Yates shuffle, using `words` as `numpy.random.Generator.permutation` does.

    A word is cut to the bit length of the index, and rejected if it then exceeds the index.
    """

    def try_swap(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        values, index, cursor = state
        other = words[cursor % len(words)] & ((1 << (64 - lax.clz(index))) - 1)
        pair = jnp.stack([index, jnp.minimum(other, index)])
        return values.at[pair].set(values[pair[::-1]]), index - (other <= index), cursor + 1

    first = jnp.arange(max_length), jnp.asarray(length, jnp.int64) - 1, jnp.asarray(cursor, jnp.int64)
    values, _, cursor = lax.while_loop(lambda state: state[1] > 0, try_swap, first)
    return values, cursor
