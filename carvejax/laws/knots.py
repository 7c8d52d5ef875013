"""Adaptive knot placement for a tabulated law.

Each ray is extended until the density is negligible, and each piece whose quadratic interpolant is
inaccurate is bisected. Arrays have the r rays on their first axis and the knots on their second.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from carvejax.laws.tabulated import Knots
from carvejax.numerics.elementary import materialize_array
from carvejax.numerics.status import Status

# The measurements compare 1,000 random laws with dense quadrature, at a tolerance of 2e-3. Each has one or
# two constraints, a fresh fraction from 0.2% to 99%, and a null up to 200 standard errors away. With these
# constants, a ray has 8.5 knots on average. The largest "limit error", that of a 95% confidence limit divided
# by the interval's length, is 6e-4. The largest "null error", the relative error of the log odds at the null,
# is 1.5e-3.

# The table reaches tail probabilities of about exp(-24). A level of 1 - 1e-9 needs exp(-21.4): none of its
# 2,000 limits is extrapolated, against 11 with a value of 18.
_MAX_NEG_LOG_TAIL = 24.0
# How far the slope under the null must fall below 0. The null error is 1.7e-3 at 0, and unchanged at 3.
_NULL_MODE_MARGIN = 1
# A scale of 1 needs 8.0 knots, with the same limit error; 4 needs 8.9, with a limit error of 5e-4.
_RELATIVE_TOLERANCE_SCALE = 2
# Without this second factor, a ray needs 8.9 knots, with a limit error of 5e-4 and the same null error.
_TAIL_RELAXATION_SCALE = 8
# Caps the second factor at 6, so that the allowed relative error of log p stays below about 3 tolerances.
_MAX_RELAXED_NEG_LOG_TAIL = 40.0
# A floor of 0.05 needs 8.7 knots, with the same errors. At 1 the limit error is 1.2e-3, the null error 6e-3.
_MIN_LOCAL_SD = 0.2
# At tolerances of 2e-3, 5e-4 and 1e-5, the capacities are 32, 50 and 186, and rays use at most 21, 28 and 89.
_MIN_KNOT_CAPACITY = 32
_KNOT_CAPACITY_FACTOR = 4
# The Hermite cubic differs from the quadratic by at most sqrt(3) / 18 times the trapezoidal rule's error.
_HERMITE_ERROR_FACTOR = 0.1
# A third derivative f''' gives an interpolation error of f''' width^3 / 125, since 216 / sqrt(3) = 125. The
# divided difference estimates f''' / 2. The limit error is 1.1e-3 without this term, and 5e-4 at 60.
_THIRD_DERIVATIVE_DIVISOR = 125
# Caps that term where log F is nearly linear. Without the cap a ray needs 8.7 knots, with the same errors.
_EXCESS_CURVATURE_DIVISOR = 50
# Prevents refinement on the rounding error of very large log densities. At 0 the measurements are unchanged.
_RELATIVE_ROUNDING_ERROR = 1e-9
# Distances of 0.75 and 3 need 8.7 and 8.4 knots, and both give a null error of 3e-3.
_FIRST_KNOT_DISTANCE = 1.5
# Affects only the number of knots before a distant null. A factor of 2 gives the same errors.
_MAX_EXTENSION_FACTOR = 64
# A full table may exceed its tolerance by this factor. At 5 times the tolerance, the limit error is 2e-3.
_MAX_UNRESOLVED_ERROR_RATIO = 5
# A ray ends once it is within this factor of a distance at which the solver failed. It affects only
# p-values below exp(-24), which are then upper bounds.
_MIN_FAILURE_DISTANCE_RATIO = 1.1


class KnotEvaluation(NamedTuple):
    """The log density at one new knot on each ray. Each field has shape (r,)."""

    value: Array
    slope: Array
    is_solved: Array
    """Whether the value comes from a full solve instead of a local approximation."""
    standard_error: Array
    status: Array


type KnotEvaluator = Callable[[Array, Array], KnotEvaluation]
"""A function of the (r,) distances and the (r,) mask of the rays that need a new knot."""


class KnotTable(NamedTuple):
    knots: Knots
    """Each field has shape (r, knot_capacity)."""
    is_solved: Array
    """(r, knot_capacity)."""
    standard_error: Array
    """(r,) the largest Monte Carlo standard error at a knot."""
    status: Array
    """(r,)."""
    is_truncated: Array
    """(r,) whether the ray ends in the negligible tail, before the mode under the null."""


def _estimate_neg_log_tail(knots: Knots, origin_slope: Array) -> Array:
    """Estimate -log of the largest tail probability that depends on each knot.

    It is the smaller of two decreases of the tilted log density: from the knot to the origin when the mode
    is at the knot, and from the origin to the knot when the mode is at the origin.
    """
    decrease_from_knot = knots.value - knots.distance * knots.slope
    decrease_from_origin = knots.distance * origin_slope - knots.value
    return jnp.maximum(jnp.minimum(decrease_from_knot, decrease_from_origin), 0.0)


def _compute_tail_tolerance_factor(neg_log_tail: Array) -> Array:
    """Return the multiplier of the tolerance in the tail, where only the relative error of log p matters."""
    relative_factor = 1 + neg_log_tail / _RELATIVE_TOLERANCE_SCALE
    relaxation = 1 + jnp.minimum(neg_log_tail, _MAX_RELAXED_NEG_LOG_TAIL) / _TAIL_RELAXATION_SCALE
    return relative_factor * relaxation


def _estimate_local_sd(knots: Knots, neg_log_tail: Array) -> Array:
    """Estimate the law's standard deviation, in standard errors, from neg_log_tail = (distance / sd)^2 / 2.

    An error in log F moves a confidence limit by about that error divided by this standard deviation.
    """
    return jnp.clip(knots.distance * lax.rsqrt(2 * neg_log_tail + 1e-9), _MIN_LOCAL_SD, 1.0)


def compute_tolerance_factor(knots: Knots, origin_slope: Array) -> Array:
    """Return the multiplier of the tolerance at each knot."""
    neg_log_tail = _estimate_neg_log_tail(knots, origin_slope)
    return _compute_tail_tolerance_factor(neg_log_tail) * jnp.maximum(
        _estimate_local_sd(knots, neg_log_tail), jnp.minimum(neg_log_tail / _MAX_NEG_LOG_TAIL, 1.0)
    )


def _compute_knot_capacity(tolerance: float) -> int:
    """Return the maximum number of knots on a ray. The interpolation error is cubic in their spacing."""
    return max(_MIN_KNOT_CAPACITY, round(_KNOT_CAPACITY_FACTOR * tolerance ** (-1 / 3)))


def _is_negligible(knots: Knots) -> Array:
    return _estimate_neg_log_tail(knots, knots.slope[:, :1]) > _MAX_NEG_LOG_TAIL


def _covers_tail(knots: Knots, null_shift: Array) -> Array:
    """Return whether each knot is in the negligible tail, and beyond the mode under the null."""
    return _is_negligible(knots) & (knots.slope + null_shift[:, None] < -_NULL_MODE_MARGIN)


def _estimate_interpolation_error(knots: Knots) -> Array:
    """Estimate the error of the quadratic between adjacent knots. Shape (r, knot_capacity - 1)."""
    distance, value, slope = knots
    width = jnp.diff(distance)
    trapezoid_error = jnp.abs(jnp.diff(value) - 0.5 * width * (slope[:, 1:] + slope[:, :-1]))
    hermite_error = _HERMITE_ERROR_FACTOR * trapezoid_error
    # `hermite_error` is 0 for an error that is symmetric about the midpoint. The difference in curvature
    # from the adjacent pieces detects that case.
    curvature = -jnp.diff(slope) / jnp.where(width > 0, width, 1.0)
    third_derivative = jnp.where(
        width[:, 1:] > 0, jnp.abs(jnp.diff(curvature)) / (width[:, 1:] + width[:, :-1]), 0.0
    )
    third_derivative = jnp.pad(third_derivative, ((0, 0), (1, 1)))
    symmetric_error_coefficient = jnp.minimum(
        jnp.maximum(third_derivative[:, 1:], third_derivative[:, :-1]) * width / _THIRD_DERIVATIVE_DIVISOR,
        (curvature - 1) / _EXCESS_CURVATURE_DIVISOR,
    )
    return jnp.maximum(hermite_error, symmetric_error_coefficient * width * width)


def _select_next_knot(
    knots: Knots, null_shift: Array, failure_distance: Array, tolerance: float
) -> tuple[Array, Array]:
    """Return each ray's next knot, and its largest ratio of interpolation error to allowed error.

    The ratio is infinite if the knots do not yet cover the tail, and can still approach `failure_distance`.
    """
    distance, neg_log_tail = knots.distance, _estimate_neg_log_tail(knots, knots.slope[:, :1])
    sd_factor = jnp.maximum(
        _estimate_local_sd(knots, neg_log_tail)[:, 1:],
        jnp.minimum(neg_log_tail[:, :-1] / _MAX_NEG_LOG_TAIL, 1.0),
    )
    local_tolerance = tolerance * _compute_tail_tolerance_factor(neg_log_tail[:, :-1]) * sd_factor
    allowed_error = local_tolerance + _RELATIVE_ROUNDING_ERROR * jnp.abs(knots.value[:, 1:])
    error_ratios = materialize_array(materialize_array(_estimate_interpolation_error(knots)) / allowed_error)
    max_error_ratio = jnp.max(error_ratios, 1)
    midpoints = 0.5 * (distance[:, :-1] + distance[:, 1:])
    # The midpoints ascend, so this is the one at argmax(error_ratios), which XLA would not vectorise.
    midpoint = jnp.min(jnp.where(error_ratios == max_error_ratio[:, None], midpoints, jnp.inf), 1)
    outermost, needs_extension = distance[:, -1], ~_covers_tail(knots, null_shift)[:, -1]
    # The distance doubles near the origin, and then grows quadratically to reach a distant null.
    extension = jnp.maximum(
        2 * outermost + 0.5, jnp.minimum(outermost / 4, _MAX_EXTENSION_FACTOR) * outermost
    )
    needs_extension &= failure_distance > _MIN_FAILURE_DISTANCE_RATIO * outermost
    extension = jnp.minimum(extension, 0.5 * (outermost + failure_distance))
    next_distance = jnp.where(needs_extension, extension, midpoint)
    return next_distance, jnp.where(needs_extension, jnp.inf, max_error_ratio)


class _RefinementState(NamedTuple):
    fields: Array
    """(4, r, knot_capacity): the distance, value, slope and `is_solved` of each knot."""
    standard_error: Array
    status: Array
    next_distance: Array
    needs_knot: Array
    error_ratio: Array
    failure_distance: Array
    """The least distance in the negligible tail at which the solver failed, or infinity."""
    iteration_count: Array


def build_knot_table(
    evaluate_knots: KnotEvaluator, origin_slope: Array, null_shift: Array, tolerance: float
) -> KnotTable:
    """Place knots on each ray until the interpolation error of the log density meets `tolerance`.

    `origin_slope`, shape (r,), is the slope of the log density at distance 0. Each ray extends far enough to
    test a null that lies `null_shift`, shape (r,), standard errors along it. The distances come from a
    fixed dyadic set, so they are locally constant in the inputs.
    """
    knot_capacity = _compute_knot_capacity(tolerance)

    def insert_knots(state: _RefinementState) -> _RefinementState:
        evaluation, fields = evaluate_knots(state.next_distance, state.needs_knot), state.fields
        new_knot = jnp.stack([state.next_distance, evaluation.value, evaluation.slope, evaluation.is_solved])
        # Far out, the event can be too improbable to solve for. The ray then ends at the knot before.
        previous_index = jnp.sum(fields[0] < state.next_distance[:, None], 1, keepdims=True) - 1
        previous_knot = jnp.take_along_axis(fields, previous_index[None], -1, mode="clip")
        is_discarded = (
            state.needs_knot
            & ((evaluation.status > 0) | ~jnp.isfinite(evaluation.value + evaluation.slope))
            & _is_negligible(Knots(*jnp.concatenate([fields[:3, :, :1], previous_knot[:3]], -1)))[:, 1]
        )
        new_knot = jnp.where(is_discarded[:, None], previous_knot, new_knot[..., None])
        preceding = jnp.concatenate([fields[..., :1], fields[..., :-1]], -1)
        is_padding = (preceding[0] == fields[0]) & (jnp.arange(knot_capacity) > 0)
        is_unchanged = ~state.needs_knot[:, None] | ((fields[0] < new_knot[0]) & ~is_padding)
        # If the new knot covers the tail, the knots beyond it are discarded.
        origin_and_new_knot = Knots(*jnp.concatenate([fields[:3, :, :1], new_knot[:3]], -1))
        is_outermost = _covers_tail(origin_and_new_knot, null_shift)[:, 1:] | is_discarded[:, None]
        inserted = jnp.where((preceding[0] < new_knot[0]) | is_outermost, new_knot, preceding)
        fields = jnp.where(is_unchanged, fields, inserted)
        is_new = state.needs_knot & ~is_discarded
        standard_error = jnp.maximum(state.standard_error, jnp.where(is_new, evaluation.standard_error, 0.0))
        status = jnp.maximum(state.status, jnp.where(is_new, evaluation.status, 0))
        failure_distance = jnp.where(is_discarded, state.next_distance, state.failure_distance)
        next_distance, error_ratio = _select_next_knot(
            Knots(*fields[:3]), null_shift, failure_distance, tolerance
        )
        has_capacity = fields[0, :, -1] == fields[0, :, -2]
        needs_knot = (error_ratio > 1) & has_capacity
        return _RefinementState(
            fields,
            standard_error,
            status,
            next_distance,
            needs_knot,
            error_ratio,
            failure_distance,
            state.iteration_count + 1,
        )

    def should_continue(state: _RefinementState) -> Array:
        return jnp.any(state.needs_knot) & (state.iteration_count < 2 * knot_capacity)

    zeros = jnp.zeros_like(origin_slope)
    initial = _RefinementState(
        fields=jnp.repeat(jnp.stack([zeros, zeros, origin_slope, zeros])[..., None], knot_capacity, -1),
        standard_error=zeros,
        status=zeros.astype(jnp.int32),
        next_distance=zeros + _FIRST_KNOT_DISTANCE,
        needs_knot=zeros == 0,
        error_ratio=zeros,
        failure_distance=zeros + jnp.inf,
        iteration_count=jnp.int32(0),
    )
    final = lax.while_loop(should_continue, insert_knots, initial)
    is_unresolved = final.error_ratio > _MAX_UNRESOLVED_ERROR_RATIO
    status = jnp.maximum(final.status, jnp.where(is_unresolved, Status.UNRESOLVED, Status.OK))
    status = jnp.where(jnp.all(jnp.isfinite(final.fields), (0, 2)), status, Status.INVALID).astype(jnp.int32)
    knots = Knots(*final.fields[:3])
    is_truncated = (final.failure_distance < jnp.inf) & (
        knots.slope[:, -1] + null_shift >= -_NULL_MODE_MARGIN
    )
    return KnotTable(knots, final.fields[3] > 0, final.standard_error, status, is_truncated)
