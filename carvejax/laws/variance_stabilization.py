"""A variance-stabilizing transform, and the law of an estimate that is normal after that transform."""

from dataclasses import dataclass
from typing import NamedTuple

import jax

from carvejax.laws.law import Law
from carvejax.numerics.arrays import Array, get_namespace


class VarianceStabilizingTransform(NamedTuple):
    """The transform for an estimate whose standard error depends on its value x, as a skewed mean's does.

    The variance is proportional to 1 + 2 `log_se_slope` (x - `center`) until the standard error has changed
    by the fraction `max_se_change`, and is constant beyond. Each field has shape `(t,)`.
    """

    center: Array
    log_se_slope: Array
    """The derivative of the log standard error at `center`."""
    max_se_change: Array

    def _clip_deviation(self, x: Array) -> Array:
        """Return x - `center`, clipped to where the variance ratio reaches (1 +- `max_se_change`)^2."""
        xp, deviation, change = get_namespace(x, self.log_se_slope), x - self.center, self.max_se_change
        variance_change = xp.where(deviation * self.log_se_slope > 0, 2 + change, 2 - change) * change
        max_deviation = variance_change / (2 * (abs(self.log_se_slope) + 1e-300))
        return xp.clip(deviation, -max_deviation, max_deviation)

    def compute_se_ratio(self, x: Array) -> Array:
        """Return the standard error at `x` divided by that at `center`."""
        return (1 + 2 * self.log_se_slope * self._clip_deviation(x)) ** 0.5

    def apply_transform(self, x: Array) -> Array:
        """Return the integral of 1 / `compute_se_ratio` from `center` to `x`."""
        clipped_deviation, se_ratio = self._clip_deviation(x), self.compute_se_ratio(x)
        return 2 * clipped_deviation / (1 + se_ratio) + (x - self.center - clipped_deviation) / se_ratio


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TransformedLaw(Law):
    """The law of an estimate, given the law `stabilized_law` of `transform.apply_transform(estimate)`."""

    stabilized_law: Law
    transform: VarianceStabilizingTransform

    @property
    def cpu_chunk_size(self) -> int:
        return self.stabilized_law.cpu_chunk_size

    @property
    def center(self) -> Array:  # type: ignore[override]
        return self.transform.center

    @property
    def se(self) -> Array:  # type: ignore[override]
        return self.stabilized_law.se

    @property
    def status(self) -> Array:  # type: ignore[override]
        return self.stabilized_law.status

    def get_difference_step(self, shift: Array) -> Array:
        return self.stabilized_law.get_difference_step(shift)

    def adapt_to_tail(self, tail: Array) -> Law:
        return TransformedLaw(self.stabilized_law.adapt_to_tail(tail), self.transform)

    def compute_selection_slope(self) -> Array:
        """The transform has a slope of 1 at `center`, so this is right to first order."""
        return self.stabilized_law.compute_selection_slope()

    def compute_log_masses(self, shift: Array) -> tuple[Array, Array]:
        stabilized = self.transform._replace(center=0.0).apply_transform(shift * self.se)
        return self.stabilized_law.compute_log_masses((stabilized - self.stabilized_law.center) / self.se)
