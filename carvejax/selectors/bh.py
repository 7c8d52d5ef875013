"""Selection by the Benjamini-Hochberg step-up procedure."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
from scipy.special import ndtri

from carvejax.errors import InputError, Parameter
from carvejax.events.two_stage import RegionSize, SelectionRegion
from carvejax.numerics.arrays import Array, get_namespace
from carvejax.selectors.bh_intervals import compute_bh_region
from carvejax.selectors.rule import CorrRowsGetter, Rule


@dataclass(frozen=True)
class BH(Rule):
    """Select by Benjamini and Hochberg's step-up procedure at false discovery rate `q`.

    `tests` is the total number of hypotheses, if only the most significant ones are passed.
    """

    q: float
    two_sided: bool = True
    tests: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.q, Real) or not 0 < self.q < 1:
            raise InputError(Parameter("q"), f" must be strictly between 0 and 1; got {self.q!r}.")

    def compute_critical_values(self, effect_count: int) -> np.ndarray:
        """Return the score that the effect of each rank must reach. Shape `(effect_count,)`, descending."""
        if self.tests is not None and self.tests < effect_count:
            raise InputError(
                Parameter("tests"),
                f" must be at least the number of effects, {effect_count}; got {self.tests}.",
            )
        tail_probability = self.q / (self.tests or effect_count) / (1 + self.two_sided)
        return -ndtri(np.arange(1, effect_count + 1) * tail_probability)

    def cutoff(self, z: Array) -> Array:
        xp, critical_values = get_namespace(z), self.compute_critical_values(len(z))
        is_significant = xp.sort(self.compute_scores(z))[::-1] >= critical_values
        return xp.min(xp.where(is_significant, critical_values, critical_values[0]))

    def compute_selection_region(
        self, z: Array, index: Array, get_corr_rows: CorrRowsGetter | None, capacity: RegionSize | None = None
    ) -> SelectionRegion:
        if get_corr_rows is None:
            return super().compute_selection_region(z, index, None)
        critical_values = self.compute_critical_values(len(z))
        return compute_bh_region(critical_values, self.two_sided, z, index, get_corr_rows(index), capacity)
