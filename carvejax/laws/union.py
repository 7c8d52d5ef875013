"""The closed-form law conditional on one normal statistic lying in a union of intervals."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from carvejax.laws.law import Law
from carvejax.laws.two_stage import compute_log_tail_masses
from carvejax.numerics.arrays import Array
from carvejax.numerics.status import Status
from carvejax.numerics.truncation import compute_union_moments


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class UnionLaw(Law):
    """The law whose selection probability, d standard errors from the observed estimate, is

        F(d) = Prob(d + N(0, 1) / se_ratio lies in one of the intervals) exp(a d - b d^2 / 2).

    For t targets, the limits have shape (t, interval_count) and the other fields have shape (t,).
    """

    center: Array
    se: Array
    se_ratio: Array
    lower_limits: Array
    """The intervals are disjoint. An unused interval has equal limits."""
    upper_limits: Array
    log_density_linear_term: Array
    """a."""
    log_density_quadratic_term: Array
    """b."""

    @property
    def status(self) -> Array:  # type: ignore[override]
        lower, upper = self.lower_limits, self.upper_limits
        has_valid_limits = jnp.all(lower <= upper, -1) & jnp.any(lower < upper, -1)
        is_finite = jnp.isfinite(self.center + self.se_ratio + self.log_density_linear_term)
        is_valid = has_valid_limits & is_finite & (self.se > 0)
        return jnp.where(is_valid, Status.OK, Status.INVALID).astype(jnp.int32)

    def compute_selection_slope(self) -> Array:
        limits = (self.se_ratio[..., None] * limits for limits in (self.lower_limits, self.upper_limits))
        return self.se_ratio * compute_union_moments(*limits)[0] + self.log_density_linear_term

    def compute_log_masses(self, shift: Array) -> tuple[Array, Array]:
        # The factor exp(a d - b d^2 / 2) only rescales and translates the normal density.
        scale = jnp.sqrt(1 + self.log_density_quadratic_term)
        scaled_shift = (shift + self.log_density_linear_term) / scale
        lower, upper = jnp.moveaxis(self.lower_limits, -1, 0), jnp.moveaxis(self.upper_limits, -1, 0)
        sides = jnp.repeat(jnp.array([1.0, 1.0, -1.0, -1.0]), len(lower))
        bounds = jnp.concatenate([lower, upper, lower, upper])
        log_tails = compute_log_tail_masses(
            bounds, 0.0, 1 / scale, self.se_ratio / scale, sides, scaled_shift
        )
        above_lower, above_upper, below_lower, below_upper = jnp.split(log_tails, 4, 1)
        # An interval's mass is a difference of upper or of lower tails. The smaller pair cancels less.
        use_upper_tails = above_lower < below_upper
        log_minuend = jnp.where(use_upper_tails, above_lower, below_upper)
        log_subtrahend = jnp.where(use_upper_tails, above_upper, below_lower)
        is_nonempty = jnp.expand_dims(lower < upper, range(1, log_minuend.ndim - lower.ndim))
        log_masses = log_minuend + jnp.log(-jnp.expm1(jnp.minimum(log_subtrahend - log_minuend, -1e-300)))
        log_totals = jax.nn.logsumexp(jnp.where(is_nonempty, log_masses, -jnp.inf), 1)
        log_mass_above, log_mass_below = log_totals + 0.5 * scaled_shift**2
        return log_mass_above, log_mass_below
