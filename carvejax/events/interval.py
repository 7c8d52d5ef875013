"""The event that one normal statistic lies in a union of intervals, whose law has a closed form."""

from dataclasses import dataclass

import jax
import numpy as np
from scipy import special

from carvejax.events.base import SelectionEvent
from carvejax.events.methods import Method
from carvejax.laws.union import UnionLaw
from carvejax.numerics.arrays import Array


def compute_log_union_probability(
    steps: np.ndarray, se_ratio: np.ndarray, lower_limits: np.ndarray, upper_limits: np.ndarray
) -> np.ndarray:
    """Return the log probability that each of the (t, m) `steps` + N(0, 1) / `se_ratio` is in an interval."""
    lower, upper = (
        (limits[:, None] - steps[..., None]) * se_ratio[:, None, None]
        for limits in (lower_limits, upper_limits)
    )
    # Reflected into the lower tail, the difference does not cancel.
    log_outer, log_inner = special.log_ndtr([np.minimum(upper, -lower), np.minimum(lower, -upper)])
    with np.errstate(divide="ignore"):
        return np.logaddexp.reduce(log_outer + np.log(-np.expm1(log_inner - log_outer)), -1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class IntervalEvent(SelectionEvent):
    """The pilot moves along one line for each target, and the selection holds on some intervals of it.

    With the estimate d standard errors from `center`, the pilot's position is d + N(0, 1 / precision).
    """

    center: Array
    se: Array
    precision: Array
    lower_limits: Array
    """(t, interval_count). An unused interval has equal limits."""
    upper_limits: Array
    log_density_linear_term: Array
    """(t,) a, in the factor exp(a d - b d^2 / 2) of the selection probability."""
    log_density_quadratic_term: Array
    """(t,) b."""

    def compute_log_probability(self, steps: Array) -> Array:
        log_factors = self.log_density_linear_term - steps.T * self.log_density_quadratic_term / 2
        return steps * log_factors.T + compute_log_union_probability(
            steps, self.precision**0.5, self.lower_limits, self.upper_limits
        )

    def build_law(self, method: Method, null: Array) -> UnionLaw:
        return UnionLaw(
            self.center,
            self.se,
            self.precision**0.5,
            self.lower_limits,
            self.upper_limits,
            self.log_density_linear_term,
            self.log_density_quadratic_term,
        )
