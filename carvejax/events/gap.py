"""The event that the pilot's position on a line is outside one interval, whose law has a closed form."""

from dataclasses import dataclass

import jax
import numpy as np

from carvejax.events.base import SelectionEvent
from carvejax.events.interval import compute_log_union_probability
from carvejax.events.methods import Method
from carvejax.laws.two_stage import TwoStageLaw
from carvejax.numerics.arrays import Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GapEvent(SelectionEvent):
    """With the estimate d standard errors from `center`, the pilot's position is d + N(0, 1 / precision)."""

    center: Array
    se: Array
    precision: Array
    lower_limit: Array
    """(t,) the position is below this, or above `upper_limit`. Equal limits make the event certain."""
    upper_limit: Array

    def compute_log_probability(self, steps: Array) -> Array:
        limits = np.full(len(steps), np.inf)
        lower_limits = np.column_stack([-limits, self.upper_limit])
        upper_limits = np.column_stack([self.lower_limit, limits])
        return compute_log_union_probability(steps, self.precision**0.5, lower_limits, upper_limits)

    def build_law(self, method: Method, null: Array) -> TwoStageLaw:
        above, below = (self.center + self.se * limit for limit in (self.upper_limit, self.lower_limit))
        return TwoStageLaw(self.center, self.se, self.precision**0.5, above, below)
