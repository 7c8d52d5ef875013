"""Selection by a fixed threshold on the pilot z-scores (Example 6.1)."""

import math
from dataclasses import dataclass
from numbers import Real

from scipy.special import ndtri_exp

from carvejax.errors import InputError, Parameter
from carvejax.events.two_stage import RegionSize, SelectionRegion
from carvejax.numerics.arrays import Array
from carvejax.selectors.rule import CorrRowsGetter, Rule


@dataclass(frozen=True)
class Threshold(Rule):
    """Select the effects whose pilot z-score reaches `z`, in absolute value if `two_sided`.

    With `lowest`, select those whose z-score is at most -`z`.
    """

    z: float
    two_sided: bool = True
    lowest: bool = False

    def __repr__(self) -> str:
        direction = ", lowest=True" if self.lowest else ""
        return f"{type(self).__name__}(z={self.z!r}, two_sided={self.two_sided!r}{direction})"

    def __post_init__(self) -> None:
        self._validate_direction()
        if not isinstance(self.z, Real) or not math.isfinite(self.z) or (self.two_sided and self.z < 0):
            raise InputError(
                Parameter("z"),
                f" must be a finite number, and at least 0 in a two-sided Threshold; got {self.z!r}.",
            )

    @classmethod
    def from_pvalue(cls, p: float, two_sided: bool = True) -> Threshold:
        """Return the threshold that selects the pilot p-values of at most `p`."""
        if not 0 < p < 1:
            raise InputError(Parameter("p"), f" must be strictly between 0 and 1; got {p!r}.")
        return cls(float(-ndtri_exp(math.log(p) - math.log(1 + two_sided))), two_sided)

    def cutoff(self, z: Array) -> Array:
        return self.z

    def bounds(self, z: Array, index: Array, corr_rows: Array | None = None) -> tuple[Array, Array]:
        return super().bounds(z, index)

    def compute_selection_region(
        self, z: Array, index: Array, get_corr_rows: CorrRowsGetter | None, capacity: RegionSize | None = None
    ) -> SelectionRegion:
        """The region does not depend on the other effects, so their correlations are never computed."""
        return super().compute_selection_region(z, index, None)


DEFAULT_RULE = Threshold(1.96)
"""A two-sided test at the 5% level."""
