"""The base class of conditional laws, which derives pivots, p-values, intervals and estimates.

Throughout, `shift` is (theta - center) / se, and t is the number of targets.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from carvejax.errors import InputError, Parameter
from carvejax.numerics.arrays import Array, get_namespace
from carvejax.numerics.batching import map_in_chunks
from carvejax.numerics.elementary import compute_logaddexp
from carvejax.numerics.precision import convert_to_float64
from carvejax.numerics.roots import increasing_root
from carvejax.numerics.status import Status

ALTERNATIVES = ("two-sided", "greater", "less")
DEFAULT_TAIL = 0.025
"""Each tail of the default 95% interval."""

# Balances truncation and rounding error. On 4,000 two-stage laws with effects up to 50 pilot standard errors,
# the MLE is within 1.4e-7 standard errors of the analytic score's root; 2^-8 gives 1.5e-6 and 2^-12 gives
# 7e-7.
SCORE_DIFFERENCE_STEP = 2.0**-10
# In ascending powers of |log_odds|. The constant, (8 / pi)^2, matches the probit's slope at 0, and the
# quadratic term matches its asymptote sqrt(2 |log_odds|). The relative error is below 9%, and roots do not
# depend on it because both sides of an equation are transformed.
_PROBIT_COEFFICIENTS = (6.5, 2.0, 0.25)


class Interval(NamedTuple):
    lower: Array
    upper: Array


class ValueWithStatus(NamedTuple):
    value: Array
    status: Array


def _validate_level(level: Any) -> None:
    if isinstance(level, int | float) and not 0 < level < 1:
        raise InputError(
            Parameter("level"), f" must lie strictly between 0 and 1, such as 0.95; got {level!r}."
        )


def validate_alternative(alternative: str) -> None:
    if alternative not in ALTERNATIVES:
        raise InputError(Parameter("alternative"), f" must be one of {ALTERNATIVES}; got {alternative!r}.")


def convert_to_log_pvalue(log_odds: Array, alternative: str) -> Array:
    """Return the log p-value of a pivot with the logit `log_odds`, on NumPy or JAX."""
    xp = get_namespace(log_odds)
    if alternative == "two-sided":
        return math.log(2) - xp.logaddexp(0.0, abs(log_odds))
    return -xp.logaddexp(0.0, -log_odds if alternative == "greater" else log_odds)


class Law(ABC):
    """The distribution of each target's estimate conditional on selection, as a pytree.

    The density of the estimate is proportional to normal(theta, se) times the selection probability F
    (equation 2.7). A subclass implements `compute_log_masses`, from which the other methods are derived.
    Arguments broadcast against the targets, which are the trailing axes.
    """

    center: Array
    """The observed estimate from all the data."""
    se: Array
    """The standard error of `center`, ignoring selection."""
    status: Array

    @property
    def cpu_chunk_size(self) -> int:
        """The number of targets to solve together on a CPU.

        With larger chunks, XLA splits each small kernel across threads.
        """
        return 16

    @abstractmethod
    def compute_log_masses(self, shift: Array) -> tuple[Array, Array]:
        """Return the log masses above and below the observed estimate when theta = center + shift * se.

        The masses are divided by the density at the observed estimate, up to a factor that does not depend
        on theta, so their sum is proportional to the reciprocal of the likelihood.
        """

    def get_status_at(self, shift: Array) -> Array:
        """Return the status of a query at theta = center + shift * se, with the shape of `shift`."""
        return jnp.broadcast_to(self.status, shift.shape)

    def get_difference_step(self, shift: Array) -> Array:
        """Return the step of the central difference that gives the score at `shift`."""
        return SCORE_DIFFERENCE_STEP

    def adapt_to_tail(self, tail: Array) -> Law:
        """Return the law for limits at which the pivot is `tail` and 1 - `tail`. Only the hybrid changes."""
        return self

    def compute_selection_slope(self) -> Array:
        """Return the derivative of log F at the observed estimate, for a law with NumPy fields.

        By Stein's identity, `center` minus `se` times this is unbiased given the selection.
        """
        raise InputError(
            "An unbiased estimate needs fresh data and a smooth selection probability, which this analysis "
            "lacks. Use the median-unbiased `estimate`."
        )

    def log_odds(self, theta: ArrayLike) -> ValueWithStatus:
        """Return the logit of the pivot, which is accurate in both tails, and its status."""
        return _compute_log_odds(self, *convert_to_float64(theta))

    def invert(self, log_odds: ArrayLike) -> ValueWithStatus:
        """Return the theta at which the logit of the pivot equals `log_odds`, and its status."""
        return _invert_log_odds(self, *convert_to_float64(log_odds))

    def mle(self) -> ValueWithStatus:
        """Return the theta that maximizes the conditional likelihood, and its status."""
        return _compute_mle(self)

    def solve_summary_statistics(self, log_odds: Array, null: Array) -> ValueWithStatus:
        """Solve `invert(log_odds)`, `mle()` and `log_odds(null)` in one loop, which halves compilation time.

        `log_odds` has shape (m, t) and `null` has shape (t,). The values and statuses have shape (m + 2, t),
        with rows in that order.
        """
        null_shift = (null - self.center) / self.se
        right_sides = jnp.concatenate([_approximate_probit(log_odds), 0 * null_shift[None], null_shift[None]])
        roots = _map_over_target_chunks(_find_summary_roots, self, right_sides)
        values = jnp.concatenate([self.center + self.se * roots[:-1], roots[-1:]])
        shifts = jnp.concatenate([roots[:-1], null_shift[None]])
        return _attach_status(self, shifts, values, Status.NOT_CONVERGED)

    def pivot(self, theta: ArrayLike) -> Array:
        """Return Prob(estimate > center | selection) under `theta` (Proposition 1).

        It increases with `theta`, and is uniformly distributed at the true value.
        """
        return jax.nn.sigmoid(self.log_odds(theta).value)

    def log_pvalue(self, null: ArrayLike = 0.0, alternative: str = "two-sided") -> Array:
        """Return the log of `pvalue`, without underflow."""
        validate_alternative(alternative)
        return convert_to_log_pvalue(self.log_odds(null).value, alternative)

    def pvalue(self, null: ArrayLike = 0.0, alternative: str = "two-sided") -> Array:
        """Return the p-value of theta = `null` against a "two-sided", "greater" or "less" alternative."""
        return jnp.exp(self.log_pvalue(null, alternative))

    def estimate(self) -> Array:
        """Return the median-unbiased estimate, at which the pivot is 1/2."""
        return self.invert(0.0).value

    def interval(self, level: ArrayLike = 0.95) -> Interval:
        """Return the equal-tailed confidence interval. A limit whose status exceeds EXTRAPOLATED is NaN."""
        return self.interval_with_status(level)[0]

    def interval_with_status(self, level: ArrayLike = 0.95) -> tuple[Interval, Array]:
        """Return `interval(level)` and the larger of its two limits' statuses."""
        _validate_level(level)
        return _compute_interval(self, *convert_to_float64(level))


def _attach_status(law: Law, shift: Array, value: Array, nan_status: Status) -> ValueWithStatus:
    """Combine the law's status with `nan_status` where `value` is NaN, and set failed values to NaN."""
    status = jnp.maximum(law.get_status_at(shift), jnp.where(jnp.isnan(value), nan_status, Status.OK))
    return ValueWithStatus(jnp.where(status > Status.EXTRAPOLATED, jnp.nan, value), status.astype(jnp.int32))


def _approximate_probit(log_odds: Array) -> Array:
    """Map a logit to approximately the normal quantile of the same probability.

    Without selection that quantile is linear in theta, so Newton's method needs few steps on this scale.
    """
    constant, linear, quadratic = _PROBIT_COEFFICIENTS
    return log_odds / jnp.sqrt(jnp.sqrt(constant + quadratic * log_odds**2 + linear * jnp.abs(log_odds)))


def _compute_root_residual(parameters: tuple[Law, Array], shift: Array) -> Array:
    law, target_probit = parameters
    log_mass_above, log_mass_below = law.compute_log_masses(shift)
    return _approximate_probit(log_mass_above - log_mass_below) - target_probit


def _differentiate_log_total_mass(log_mass_above: Array, log_mass_below: Array, step: Array) -> Array:
    """Return the negative score, from the log masses at a shift minus and plus `step`.

    With a central difference, Newton's method needs no second derivative of the masses.
    """
    log_total = compute_logaddexp(log_mass_above, log_mass_below)
    return (log_total[1] - log_total[0]) / (2 * step)


def _compute_negative_score(law: Law, shift: Array) -> Array:
    step = law.get_difference_step(shift)
    return _differentiate_log_total_mass(
        *law.compute_log_masses(jnp.stack([shift - step, shift + step])), step
    )


def _compute_summary_residuals(parameters: tuple[Law, Array], unknowns: Array) -> Array:
    """Return the (m + 2, t) residuals of `Law.solve_summary_statistics`.

    The rows of `unknowns` are the m inverted shifts, the MLE's shift and the log odds at the null. The rows
    of `right_sides` are the m target probits, 0 and the null's shift.
    """
    law, right_sides = parameters
    mle_shift = unknowns[-2:-1]
    step = law.get_difference_step(unknowns[-2])
    shifts = jnp.concatenate([unknowns[:-2], mle_shift - step, mle_shift + step, right_sides[-1:]])
    log_mass_above, log_mass_below = law.compute_log_masses(shifts)
    log_odds = log_mass_above - log_mass_below
    negative_score = _differentiate_log_total_mass(log_mass_above[-3:-1], log_mass_below[-3:-1], step)
    probit_residuals = _approximate_probit(log_odds[:-3]) - right_sides[:-2]
    return jnp.concatenate([probit_residuals, negative_score[None], unknowns[-1:] - log_odds[-1:]])


def _find_summary_roots(law: Law, right_sides: Array) -> Array:
    # Start near the solution without selection, where the log odds at shift s are about s |s| / 2.
    start = jnp.concatenate([right_sides[:-1], 0.5 * right_sides[-1:] * jnp.abs(right_sides[-1:])])
    return increasing_root(_compute_summary_residuals, (law, right_sides), start)


def _map_over_target_chunks(function: Callable[[Law, Array], Array], law: Law, argument: Array) -> Array:
    """Return `function(law, argument)`, in chunks of `law.cpu_chunk_size` if the targets have one axis."""
    argument = jnp.broadcast_to(argument, jnp.broadcast_shapes(argument.shape, law.center.shape))
    if law.center.ndim != 1 or argument.shape[-1] != len(law.center):
        return function(law, argument)

    def evaluate_chunk(chunk: tuple[Law, Array]) -> Array:
        return jnp.moveaxis(function(chunk[0], jnp.moveaxis(chunk[1], 0, -1)), -1, 0)

    result = map_in_chunks(evaluate_chunk, (law, jnp.moveaxis(argument, -1, 0)), law.cpu_chunk_size)
    return jnp.moveaxis(result, 0, -1)


@jax.jit
def _compute_log_odds(law: Law, theta: Array) -> ValueWithStatus:
    shift = (theta - law.center) / law.se
    log_odds = _map_over_target_chunks(
        lambda law, shift: jnp.subtract(*law.compute_log_masses(shift)), law, shift
    )
    return _attach_status(law, shift, jnp.where(jnp.isinf(shift), shift, log_odds), Status.INVALID)


@jax.jit
def _invert_log_odds(law: Law, log_odds: Array) -> ValueWithStatus:
    def solve_shift(law: Law, target_probit: Array) -> Array:
        return increasing_root(_compute_root_residual, (law, target_probit), target_probit)

    shift = _map_over_target_chunks(solve_shift, law, _approximate_probit(log_odds))
    theta, status = _attach_status(law, shift, law.center + law.se * shift, Status.NOT_CONVERGED)
    return ValueWithStatus(theta, jnp.where(jnp.isfinite(log_odds), status, Status.INVALID))


@jax.jit
def _compute_mle(law: Law) -> ValueWithStatus:
    shift = _map_over_target_chunks(
        lambda law, start: increasing_root(_compute_negative_score, law, start), law, jnp.zeros(())
    )
    return _attach_status(law, shift, law.center + law.se * shift, Status.NOT_CONVERGED)


@jax.jit
def _compute_interval(law: Law, level: Array) -> tuple[Interval, Array]:
    upper_log_odds = jnp.where(level > 0, jnp.log1p(level) - jnp.log1p(-level), jnp.nan)
    upper_log_odds = upper_log_odds + jnp.zeros_like(law.center)
    law = law.adapt_to_tail((1 - level) / 2)
    limits, status = _invert_log_odds(law, jnp.stack([-upper_log_odds, upper_log_odds]))
    return Interval(limits[0], limits[1]), jnp.max(status, 0)
