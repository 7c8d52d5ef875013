"""The law given two lower bounds on one normal variable, which depend differently on the estimate."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from carvejax.laws.law import Law
from carvejax.laws.two_stage import compute_log_tail_masses
from carvejax.numerics.arrays import Array
from carvejax.numerics.elementary import compute_logaddexp
from carvejax.numerics.status import Status

# A margin or a crossing this many standard errors away has no effect on any test that is reported.
_MAX_DISTANCE = 1e4


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class WedgeLaw(Law):
    """The law with F(d) = min over two bounds of Phi(se_ratio (sign d + margin)), d errors from `center`.

    The bound with the larger `se_ratio` is the lesser where sign d < `crossing`.
    """

    center: Array
    se: Array
    sign: Array
    steep_ratio: Array
    steep_margin: Array
    shallow_ratio: Array
    shallow_margin: Array
    crossing: Array

    @classmethod
    def from_bounds(
        cls, center: np.ndarray, se: np.ndarray, sign: float, se_ratios: np.ndarray, margins: np.ndarray
    ) -> WedgeLaw:
        """`se_ratios` and `margins` have shape (2, t), and are those of each bound's own two-stage law."""
        order = np.argsort(-se_ratios, 0)
        se_ratios, margins = (
            np.take_along_axis(values, order, 0)
            for values in (se_ratios, np.minimum(margins, _MAX_DISTANCE / np.minimum(se_ratios, 1.0)))
        )
        gap = se_ratios[1] * margins[1] - se_ratios[0] * margins[0]
        crossing = np.clip(gap / (se_ratios[0] - se_ratios[1] + 1e-200), -_MAX_DISTANCE, _MAX_DISTANCE)
        return cls(center, se, sign + 0 * se, se_ratios[0], margins[0], se_ratios[1], margins[1], crossing)

    @property
    def status(self) -> Array:  # type: ignore[override]
        total = self.center + self.se + self.steep_margin + self.shallow_margin + self.crossing
        is_valid = jnp.isfinite(total) & (self.se > 0) & (self.shallow_ratio > 0)
        return jnp.where(is_valid, Status.OK, Status.INVALID).astype(jnp.int32)

    def compute_log_masses(self, shift: Array) -> tuple[Array, Array]:
        shift, is_steep = self.sign * shift, self.crossing >= 0

        def choose_fields(steep: Array, shallow: Array) -> Array:
            active, other = jnp.where(is_steep, steep, shallow), jnp.where(is_steep, shallow, steep)
            return jnp.expand_dims(jnp.stack([active, active, other]), range(1, shift.ndim + 1 - steep.ndim))

        # The masses on each side of 0 and of the crossing under the active bound, and of the crossing under
        # the other.
        cuts = choose_fields(self.crossing, self.crossing).at[0].set(0.0)
        bounds = -choose_fields(self.steep_margin, self.shallow_margin) - cuts
        se_ratios = choose_fields(self.steep_ratio, self.shallow_ratio)
        above, below = compute_log_tail_masses(bounds[None], 0.0, 1.0, se_ratios, jnp.ones(1), shift - cuts)[
            :, 0
        ]
        outward, inward = jnp.where(is_steep, above, below), jnp.where(is_steep, below, above)
        # The mass between 0 and the crossing is a difference of either tails. The smaller pair cancels less.
        use_outward = outward[0] < inward[1]
        minuend = jnp.where(use_outward, outward[0], inward[1])
        subtrahend = jnp.where(use_outward, outward[1], inward[0])
        between = minuend + jnp.log(-jnp.expm1(jnp.minimum(subtrahend - minuend, -1e-300)))
        crossing_side, other_side = compute_logaddexp(between, outward[2]), inward[0]
        is_crossing_above = is_steep == (self.sign > 0)
        return (
            jnp.where(is_crossing_above, crossing_side, other_side) + 0.5 * shift**2,
            jnp.where(is_crossing_above, other_side, crossing_side) + 0.5 * shift**2,
        )
