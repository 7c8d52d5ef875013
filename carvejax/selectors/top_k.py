"""Selection of the largest pilot z-scores (Example 6.2)."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np

from carvejax.errors import InputError, Parameter
from carvejax.events.two_stage import IntervalRegion, RegionSize, SelectionRegion
from carvejax.numerics.arrays import Array, get_namespace
from carvejax.selectors.rule import CorrRowsGetter, Rule
from carvejax.selectors.top_k_intervals import compute_top_k_region

# Two effects are duplicates if their correlation and z-scores are equal to within rounding error. Their
# crossing point is then 0 / 0, and the tie goes to the lower index.
_CORR_TOLERANCE, _Z_TOLERANCE = 1e-12, 1e-9


@dataclass(frozen=True)
class TopK(Rule):
    """Select the `k` largest pilot z-scores, in absolute value if `two_sided`. Ties go to the lower index.

    `by="estimate"` ranks the estimates themselves, and `lowest` selects the `k` smallest.
    """

    k: int
    two_sided: bool = False
    by: str = "z"
    lowest: bool = False

    def __post_init__(self) -> None:
        self._validate_direction()
        if not isinstance(self.by, str) or self.by not in ("z", "estimate"):
            raise InputError(Parameter("by"), f" must be 'z' or 'estimate'; got {self.by!r}.")
        if not isinstance(self.k, Integral) or self.k < 1:
            raise InputError(Parameter("k"), f" must be a whole number, at least 1; got {self.k!r}.")

    @property
    def _min_score(self) -> float:
        return 0.0 if self.two_sided else -np.inf

    def _find_kth_largest(self, values: Array, k: int) -> Array:
        """Return the `k`-th largest along the last axis, or the minimum possible score if there is none."""
        xp, count = get_namespace(values), values.shape[-1]
        if k > count:
            return xp.full(values.shape[:-1], self._min_score)
        partitioned = np.partition(values, count - k) if xp is np else xp.sort(values)
        return partitioned[..., count - k]

    def cutoff(self, z: Array) -> Array:
        return self._find_kth_largest(self.compute_scores(z), self.k + 1)

    def select(self, z: Array) -> Array:
        scores, cutoff = self.compute_scores(z), self.cutoff(z)
        is_above, is_tied = scores > cutoff, scores == cutoff
        return is_above | (is_tied & (is_tied.cumsum() <= self.k - is_above.sum()))

    def bounds(self, z: Array, index: Array, corr_rows: Array | None = None) -> tuple[Array, Array]:
        if corr_rows is None:
            return super().bounds(z, index)
        xp, z = get_namespace(z, corr_rows), -z if self.lowest else z
        residuals = z - corr_rows * z[index, None]
        # With this effect's z-score at t, another is residual + corr t. These solve for it being t and -t.
        crossings = residuals / xp.maximum(1 - corr_rows, _CORR_TOLERANCE)
        opposite_crossings = -residuals / xp.maximum(1 + corr_rows, _CORR_TOLERANCE)
        is_duplicate = ((abs(corr_rows) if self.two_sided else corr_rows) > 1 - _CORR_TOLERANCE) & (
            abs(residuals) < _Z_TOLERANCE
        )
        duplicate_crossings = xp.where(xp.arange(len(z)) < index[:, None], np.inf, self._min_score)

        def find_bound(crossings: Array) -> Array:
            return self._find_kth_largest(xp.where(is_duplicate, duplicate_crossings, crossings), self.k)

        if not self.two_sided:
            return self._add_lower_bound(find_bound(crossings))
        return (
            find_bound(xp.maximum(crossings, opposite_crossings)),
            -find_bound(-xp.minimum(crossings, opposite_crossings)),
        )

    def compute_selection_region(
        self, z: Array, index: Array, get_corr_rows: CorrRowsGetter | None, capacity: RegionSize | None = None
    ) -> SelectionRegion:
        if get_corr_rows is None or self.by == "z":
            return super().compute_selection_region(z, index, get_corr_rows)
        lower, upper, size = compute_top_k_region(
            self.k, self.two_sided, -z if self.lowest else z, index, get_corr_rows(index), capacity
        )
        return IntervalRegion(-upper, -lower, size) if self.lowest else IntervalRegion(lower, upper, size)
