"""The laws of an estimate that was itself selected, with no fresh data: conditional, and hybrid."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from scipy import special
lazy from jax.scipy.special import ndtri

from carvejax.errors import InputError, Parameter
from carvejax.laws.law import DEFAULT_TAIL, SCORE_DIFFERENCE_STEP, Law
from carvejax.numerics.arrays import Array, get_namespace, is_jax
from carvejax.numerics.elementary import compute_logaddexp, stack_with_select
from carvejax.numerics.normal import compute_abs, compute_log_cdf
from carvejax.numerics.precision import convert_to_float64
from carvejax.numerics.status import Status
from carvejax.numerics.truncation import compute_log_segment_mass, convert_tails_to_limits

INTERVAL_TYPES = ("conditional", "hybrid")
# The simultaneous band gets this fraction of the error rate, as Andrews, Kitagawa and McCloskey recommend.
_BAND_FRACTION = 0.1
# Replaces an infinite limit. It is beyond any shift that is solved for, and its square does not overflow.
_UNBOUNDED_DISTANCE = 1e100
# The logarithm of a mass of 0. Unlike minus infinity, it has finite derivatives in a sum.
_LOG_ZERO = -1e250
# Below this, 1 - (1 - p)^count equals count * p to double precision for up to 1e9 candidates.
_MIN_LOG_TAIL = -60.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TruncatedLaw(Law):
    """A normal law that is truncated to disjoint intervals, one of which holds the observed estimate.

    The limits are in standard errors from `center`, and have one more axis than it, for the intervals.
    """

    center: Array
    se: Array
    lower_limits: Array
    """An unused interval has equal limits."""
    upper_limits: Array

    @property
    def is_at_extreme(self) -> Array:
        """Whether the estimate is the least or the greatest selected one, so that its pivot is constant."""
        is_nonempty = self.lower_limits < self.upper_limits
        has_below, has_above = (
            (is_nonempty & is_beyond).any(-1) for is_beyond in (self.lower_limits < 0, self.upper_limits > 0)
        )
        return ~(has_below & has_above)

    @property
    def is_selected(self) -> Array:
        holds_estimate = ((self.lower_limits <= 0) & (self.upper_limits >= 0)).any(-1)
        return holds_estimate & (abs(self.center) + self.se < math.inf) & (self.se > 0)

    @property
    def status(self) -> Array:  # type: ignore[override]
        return (~(self.is_selected & ~self.is_at_extreme) * Status.INVALID).astype("int32")

    def get_difference_step(self, shift: Array) -> Array:
        """Near a limit the maximum likelihood estimate is very distant, and the likelihood equally flat."""
        return SCORE_DIFFERENCE_STEP * jnp.maximum(1.0, jnp.abs(shift) / 16)

    def compute_log_masses(self, shift: Array) -> tuple[Array, Array]:
        above, below = self.integrate_within(shift, _UNBOUNDED_DISTANCE)
        return above, below

    def integrate_within(self, shift: Array, radius: Array) -> Array:
        """Return `compute_log_masses`, stacked, of the estimates within `radius` standard errors of theta."""
        shift, radius, lower, upper = jnp.broadcast_arrays(
            shift[..., None], jnp.asarray(radius)[..., None], self.lower_limits, self.upper_limits
        )
        # The side below the observed estimate is reflected.
        shift, lower, upper = (
            stack_with_select(*sides) for sides in ((shift, -shift), (lower, -upper), (upper, -lower))
        )
        start = jnp.where(lower < 0, 0.0, lower)
        end = jnp.where(upper < radius + shift, upper, radius + shift)
        is_nonempty = start < end
        start, end = jnp.where(is_nonempty, start, 0.0), jnp.where(is_nonempty, end, 1.0)
        log_masses = jnp.where(is_nonempty, compute_log_segment_mass(start, end - start, shift), _LOG_ZERO)
        return log_masses[..., 0] if log_masses.shape[-1] == 1 else jax.nn.logsumexp(log_masses, -1)


def compute_band_width(error_rate: Array, candidate_count: Array) -> Array:
    """Return the c that the largest of `candidate_count` independent |z| exceeds with `error_rate`.

    By Šidák's inequality, correlated ones exceed it no more often.
    """
    xp = get_namespace(error_rate, candidate_count)
    tail = -xp.expm1(xp.log1p(-error_rate) / candidate_count) / 2
    return -(ndtri if is_jax(tail) else special.ndtri)(tail)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class HybridLaw(Law):
    """The hybrid of Andrews, Kitagawa and McCloskey, whose pivot is valid on average over the winners.

    Within `band_width` standard errors of the estimate, the pivot is that of `conditional` truncated also to
    that distance from theta, mapped onto (`band_error` / 2, 1 - `band_error` / 2). Beyond, it is that of the
    simultaneous test. Where the estimate is at an extreme, the intervals are the simultaneous ones.
    """

    conditional: TruncatedLaw
    candidate_count: Array
    band_error: Array
    band_width: Array
    simultaneous_scale: Array
    """The length of the simultaneous interval over that of the naive one."""

    @classmethod
    def from_conditional(cls, conditional: TruncatedLaw, candidate_count: Array, tail: Array) -> HybridLaw:
        """Return the law for intervals that have the probability `tail` in each tail."""
        zeros = get_namespace(conditional.se, candidate_count, tail).zeros_like(conditional.se)
        count, error_rate = candidate_count + zeros, 2 * tail + zeros
        band_error = _BAND_FRACTION * error_rate
        scale = compute_band_width(error_rate, count) / compute_band_width(error_rate, 1.0)
        return cls(conditional, count, band_error, compute_band_width(band_error, count), scale)

    @property
    def center(self) -> Array:  # type: ignore[override]
        return self.conditional.center

    @property
    def se(self) -> Array:  # type: ignore[override]
        return self.conditional.se

    @property
    def status(self) -> Array:  # type: ignore[override]
        return (~(self.conditional.is_selected & (self.candidate_count >= 1)) * Status.INVALID).astype(
            "int32"
        )

    def adapt_to_tail(self, tail: Array) -> Law:
        # At a tail of 1/2, the simultaneous and the naive intervals both have a length of 0.
        tail = get_namespace(tail).minimum(tail, 0.499)
        return self.from_conditional(self.conditional, self.candidate_count, tail)

    def get_difference_step(self, shift: Array) -> Array:
        return self.conditional.get_difference_step(shift)

    def compute_log_masses(self, shift: Array) -> tuple[Array, Array]:
        """The masses sum to the conditional law's, so the maximum likelihood estimate is the same."""
        shift, width = jnp.broadcast_arrays(shift, self.band_width)
        is_inside = jnp.abs(shift) < width
        (above, total_above), (below, total_below) = self.conditional.integrate_within(
            stack_with_select(jnp.where(is_inside, shift, 0.0), shift),
            stack_with_select(width, jnp.asarray(_UNBOUNDED_DISTANCE)),
        )
        inner_tail = self.band_error / 2 + (1 - self.band_error) * jax.nn.sigmoid(-compute_abs(above - below))

        is_extreme = self.conditional.is_at_extreme
        z = compute_abs(shift) / jnp.where(is_extreme, self.simultaneous_scale, 1.0)
        log_own_tail = compute_log_cdf(-z)
        own_pvalue = 2 * jnp.exp(jnp.clip(log_own_tail, _MIN_LOG_TAIL, -1.0))
        inflation = -jnp.expm1(self.candidate_count * jnp.log1p(-own_pvalue)) / own_pvalue
        is_inner = is_inside & ~is_extreme
        log_tail = jnp.where(is_inner, 0.0, log_own_tail) + jnp.log(
            jnp.where(is_inner, inner_tail, jnp.where(is_extreme, 1.0, inflation))
        )
        log_total = jnp.where(is_extreme, 0.5 * shift**2, compute_logaddexp(total_above, total_below))
        smaller, larger = log_total + log_tail, log_total + jnp.log1p(-jnp.exp(log_tail))
        is_low = jnp.where(is_inner, above - below, shift) < 0
        return jnp.where(is_low, smaller, larger), jnp.where(is_low, larger, smaller)


def build_one_stage_law(
    center: Array, se: Array, lower_limits: Array, upper_limits: Array, candidate_count: Array | None
) -> TruncatedLaw | HybridLaw:
    """Return the conditional law for the limits of `TruncatedLaw`, or with `candidate_count` the hybrid."""
    law = TruncatedLaw(center, se, lower_limits, upper_limits)
    return law if candidate_count is None else HybridLaw.from_conditional(law, candidate_count, DEFAULT_TAIL)


def one_stage_law(
    estimate: ArrayLike,
    se: ArrayLike,
    above: ArrayLike | None = None,
    below: ArrayLike | None = None,
    *,
    candidate_count: ArrayLike | None = None,
) -> TruncatedLaw | HybridLaw:
    """Return the law of an estimate that is reported because it is above `above` or below `below`.

    All arguments broadcast, and each element is a separate effect. With `candidate_count`, the number of
    effects that competed, the law is the hybrid one: its intervals have a bounded length, and hold their
    level on average over the winners. An estimate that does not pass a bound gives `Status.INVALID`.

    Examples
    --------
    >>> with jax.enable_x64(True):
    ...     for candidate_count in (None, 5):
    ...         law = one_stage_law(2.9, 1.0, above=2.6, candidate_count=candidate_count)
    ...         print([round(float(limit), 3) for limit in law.interval(0.9)])
    [-7.137, 4.123]
    [-0.165, 4.186]
    """
    if above is None and below is None:
        raise InputError(Parameter("above"), " or ", Parameter("below"), " must be given; both are None.")
    arguments = [estimate, se, above, below, candidate_count]
    return _build_broadcast_law(
        [None if value is None else convert_to_float64(value)[0] for value in arguments]
    )


@jax.jit
def _build_broadcast_law(arguments: list[Array | None]) -> TruncatedLaw | HybridLaw:
    leaves, treedef = jax.tree.flatten(arguments)
    estimate, se, above, below, candidate_count = jax.tree.unflatten(treedef, jnp.broadcast_arrays(*leaves))
    if above is not None and below is not None:
        estimate = jnp.where(below <= above, estimate, jnp.nan)
    return build_one_stage_law(
        estimate, se, *convert_tails_to_limits(estimate, se, above, below), candidate_count
    )
