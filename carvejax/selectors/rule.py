"""The base class of rules that select effects by their pilot z-scores, on NumPy or JAX arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from carvejax.errors import InputError, Parameter
from carvejax.events.two_stage import RegionSize, SelectionRegion, TailRegion
from carvejax.numerics.arrays import Array, get_namespace, is_jax

type CorrRowsGetter = Callable[[Array], Array]
"""A function from `(t,)` indices to those `(t, d)` rows of the correlation matrix of the `d` effects.

A rule that ranks by estimate gets the regression slopes of all the estimates on each of those instead."""


class Rule(ABC):
    """A rule selects the effects whose score (z, or |z| if `two_sided`) reaches a cutoff.

    The cutoff may depend on the data, provided that it is constant while a selected score varies
    above it. A subclass must define only `two_sided` and `cutoff`.
    """

    two_sided: bool
    lowest: bool = False
    """Whether the score is -z, so that the lowest effects are selected."""
    by: str = "z"
    """With "estimate", the methods receive the estimates in place of their z-scores."""

    @abstractmethod
    def cutoff(self, z: Array) -> Array:
        """Return the scalar score that the selected effects had to reach. `z` has shape `(d,)`."""

    def compute_scores(self, z: Array) -> Array:
        return abs(z) if self.two_sided else -z if self.lowest else z

    @property
    def worst_z(self) -> float:
        """The z-score with the least possible score."""
        return 0.0 if self.two_sided else np.inf if self.lowest else -np.inf

    def find_negative_side(self, z: Array) -> Array:
        """Return whether each of the selected `z` had to be under its bound, and not over it."""
        return self.lowest | (self.two_sided & (z < 0))

    def _validate_direction(self) -> None:
        if self.lowest and self.two_sided:
            raise InputError(
                Parameter("lowest", True),
                " selects on one side, so it needs ",
                Parameter("two_sided", False),
                ".",
            )

    def select(self, z: Array) -> Array:
        """Return the `(d,)` boolean mask of the selected effects."""
        return self.compute_scores(z) >= self.cutoff(z)

    def bounds(self, z: Array, index: Array, corr_rows: Array | None = None) -> tuple[Array, Array]:
        """Return `(above, below)`: effect `index[i]` is selected if z > `above[i]` or z < `below[i]`.

        The residual `z - corr_rows[i] * z[index[i]]`, which is independent of that z-score, is held fixed.
        `corr_rows` has shape `(len(index), d)`, and is None for independent effects.
        """
        if corr_rows is not None:
            raise InputError(
                Parameter("rule"),
                f" must define `bounds` for correlated effects; got {self!r}. Define it, or pass ",
                Parameter("condition_on", "set"),
                ".",
            )
        return self._add_lower_bound(self.cutoff(z) + get_namespace(z).zeros(len(index)))

    def _add_lower_bound(self, above: Array) -> tuple[Array, Array]:
        if self.lowest:
            return np.full(above.shape, np.inf), -above
        # NumPy even under jit, so that `compute_selection_region` can omit the empty tail.
        return above, -above if self.two_sided else np.full(above.shape, -np.inf)

    def compute_selection_region(
        self, z: Array, index: Array, get_corr_rows: CorrRowsGetter | None, capacity: RegionSize | None = None
    ) -> SelectionRegion:
        """Return the z-scores at which each effect in `index` is selected, with its residual fixed.

        A rule whose region is not a pair of tails overrides this method. `capacity` fixes the shapes of
        such a region on JAX.
        """
        above, below = self.bounds(z, index, None if get_corr_rows is None else get_corr_rows(index))
        has_lower_tail = is_jax(below) or np.any(below != -np.inf)
        return TailRegion(above, below if has_lower_tail else None)
