"""Expectation propagation: each sign constraint is replaced by a Gaussian pseudo-observation, its site.

The state is the (2, k) array of the sites' natural parameters: their precisions, and their precisions times
their offsets from the mean. The cavity distribution of a coordinate is its marginal given all other sites.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from carvejax.numerics.elementary import compute_log, materialize_array
from carvejax.numerics.normal import TruncatedMoments, compute_log_cdf, compute_truncated_moments
from carvejax.orthant.method import (
    LocalApproximation,
    LogProbabilityEstimate,
    OrthantMethod,
    Solution,
    StandardizedOrthant,
    compute_solver_status,
)

# The measurements are of 300 random orthants with k = 10 and correlation parameters up to 0.99.

# Subtracting a site's variance leaves a rounding error of 1e-16 / precision in the cavity variance. A floor
# of 1e-4 changes gradients by up to a relative 1e-5, and 1e-8 by 1e-7; at 1e-10 one solve fails.
_MIN_SITE_PRECISION = 1e-6
# The damping does not move the fixed point. A solve to 1e-9 takes at most 35 sweeps with any floor from 0.01
# to 0.5, and at most 64 without damping.
_MIN_DAMPING = 0.05
# The tolerance grows by this times |log probability|, to allow for rounding in the far tail. Factors from 0
# to 1e-8 give the same log probabilities to a relative 2e-13.
_MISMATCH_ROUNDING_FACTOR = 1e-10
# Keeps the linearized cavity variance positive. It only decides which knots are solved: ratios of 0.1 and 1
# move 95% confidence limits by less than 8e-4 standard errors.
_MIN_CAVITY_VARIANCE_RATIO = 0.5


class _Posterior(NamedTuple):
    """The Gaussian posterior given the sites, in terms of A = (corr + diag(site_variance))^-1.

    `deviance` is a scalar and the other fields are (k,). Along rays, each has a leading axis of size r.
    """

    site_offset: Array
    """Each pseudo-observation minus the mean."""
    site_variance: Array
    weights: Array
    """A @ site_offset."""
    precision_diagonal: Array
    """The diagonal of A."""
    deviance: Array
    """site_offset' A site_offset - log det A."""


class _MomentMatch(NamedTuple):
    """Each site, updated so that its marginal has the moments of its truncated cavity distribution."""

    log_probability: Array
    site_offset: Array
    site_variance: Array
    weights: Array
    """The weight of each updated site if no other site were updated."""
    cavity_mean_residual: Array
    """The change of each weight, divided by the diagonal of A."""
    mismatch: Array
    """(2, ..., k) errors of the posterior means, in standard deviations, and variances, relative."""
    cavity_z: Array
    """The cavity mean divided by `cavity_sd`."""
    cavity_sd: Array
    truncated_moments: TruncatedMoments


def _match_moments(mean: Array, posterior: _Posterior) -> _MomentMatch:
    predictive_variance = 1 / posterior.precision_diagonal
    cavity_variance = predictive_variance - posterior.site_variance
    cavity_offset = posterior.site_offset - posterior.weights * predictive_variance
    cavity_sd = jnp.sqrt(cavity_variance)
    cavity_z = (mean + cavity_offset) / cavity_sd
    moments = compute_truncated_moments(cavity_z)
    weights = moments.mean_shift / cavity_sd
    site_precision = (1 - moments.variance) / (moments.variance * cavity_variance)
    site_variance = 1 / jnp.maximum(site_precision, _MIN_SITE_PRECISION)
    site_log_normalizers = moments.log_probability + 0.5 * (
        posterior.weights**2 * predictive_variance + compute_log(predictive_variance)
    )
    cavity_mean_residual = (weights - posterior.weights) * predictive_variance
    # The posterior variance divided by the cavity variance.
    variance_ratio = posterior.site_variance * posterior.precision_diagonal
    variance_error = site_variance / ((site_variance + cavity_variance) * variance_ratio) - 1
    mean_error = (weights - posterior.weights) * cavity_sd / jnp.sqrt(variance_ratio)
    mismatch = jnp.stack([mean_error, variance_error])
    site_offset = cavity_offset + weights * (site_variance + cavity_variance)
    return _MomentMatch(
        jnp.sum(site_log_normalizers, -1) - 0.5 * posterior.deviance,
        site_offset,
        site_variance,
        weights,
        cavity_mean_residual,
        mismatch,
        cavity_z,
        cavity_sd,
        moments,
    )


def _compute_natural_parameters(match: _MomentMatch) -> Array:
    """Return the updated sites, shape (..., 2, k). Damping is a weighted mean in these parameters."""
    return jnp.stack([1 / match.site_variance, match.site_offset / match.site_variance], -2)


def _compute_posterior(orthant: StandardizedOrthant, sites: Array) -> tuple[_Posterior, Array]:
    """Return the posterior, and the (k, k) inverse Cholesky factor W with A = W' W."""
    site_variance = 1 / sites[0]
    site_offset = sites[1] * site_variance
    identity = jnp.eye(len(site_variance))
    factor = lax.linalg.cholesky(orthant.corr + identity * site_variance, symmetrize_input=False)
    inverse_factor = lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)
    whitened = inverse_factor @ site_offset
    deviance = jnp.sum(whitened**2 + 2 * compute_log(jnp.diagonal(factor)))
    weights, precision_diagonal = whitened @ inverse_factor, jnp.sum(inverse_factor**2, 0)
    return _Posterior(site_offset, site_variance, weights, precision_diagonal, deviance), inverse_factor


def _run_sweep(orthant: StandardizedOrthant, sites: Array) -> tuple[_MomentMatch, LogProbabilityEstimate]:
    """Match every site in parallel, and evaluate the log probability at the given `sites`."""
    posterior, inverse_factor = _compute_posterior(orthant, sites)
    match = _match_moments(orthant.mean, posterior)
    gradient = posterior.weights + (inverse_factor @ match.cavity_mean_residual) @ inverse_factor
    return match, LogProbabilityEstimate(match.log_probability, gradient, jnp.zeros(()))


def _compute_correlation_factor(site_variance: Array, precision_diagonal: Array) -> Array:
    """Return c such that the squared posterior correlation of coordinates i and j is A_ij^2 c_i c_j."""
    return site_variance / jnp.maximum(1 - site_variance * precision_diagonal, 1e-12)


def _estimate_fixed_site_error(
    posterior: _Posterior, match: _MomentMatch, off_diagonal: Array, quartic_coupling: Array
) -> Array:
    """Estimate the (r,) second-order errors in the log probability from sites that were not updated.

    `off_diagonal` is A with a zero diagonal. `quartic_coupling`, shape (r, k), is the sum over j of
    A_ij^4 c_j site_variance_j, with c from `_compute_correlation_factor`.
    """
    correlation_factor = _compute_correlation_factor(posterior.site_variance, posterior.precision_diagonal)
    residual, variance_error = match.cavity_mean_residual, jnp.abs(match.mismatch[1]) * correlation_factor
    # Products of two sites' mismatches. Their signed sum can cancel, unlike their root sum of squares.
    mean_terms = jnp.abs(jnp.sum(residual * (residual @ off_diagonal), 1)) + jnp.sqrt(
        jnp.sum(residual**2 * (residual**2 @ off_diagonal**2), 1)
    )
    # The square of one site's mismatch, which acts through the curvature of a correlated site.
    quartic_terms = jnp.sum(match.mismatch**2, 0) * correlation_factor**2 * quartic_coupling
    return (
        mean_terms / 2 + jnp.sum(variance_error * (variance_error @ off_diagonal**2) + quartic_terms, 1) / 4
    )


def _estimate_cavity_shift_error(posterior: _Posterior, match: _MomentMatch, regression: Array) -> Array:
    """Estimate the (r,) errors in the log probability from cavity shifts due to sites that were not updated.

    Such a site can keep a correlated coordinate far from its constraint, which derivatives then do not
    detect. Each cavity is therefore shifted as updating the other sites would shift it, and its log
    probability is compared with the second-order Taylor expansion. `regression` is A_ij / A_jj for i != j.
    """
    variance_change = 1 / posterior.precision_diagonal - 1 / (
        posterior.precision_diagonal**2 * (match.cavity_sd**2 + match.site_variance)
    )
    # A cavity variance cannot exceed the prior variance, which is 1.
    shifted_variance = jnp.clip(
        match.cavity_sd**2 + variance_change @ regression**2,
        _MIN_CAVITY_VARIANCE_RATIO * match.cavity_sd**2,
        1.0,
    )
    shifted_mean = match.cavity_z * match.cavity_sd - match.cavity_mean_residual @ regression
    shifted_z = shifted_mean / jnp.sqrt(shifted_variance)
    step, moments = shifted_z - match.cavity_z, match.truncated_moments
    expansion = moments.log_probability + step * (moments.mean_shift - 0.5 * step * (1 - moments.variance))
    return jnp.sum(
        jnp.abs(
            materialize_array(compute_log_cdf(materialize_array(shifted_z))) - materialize_array(expansion)
        ),
        1,
    )


class _SweepState(NamedTuple):
    sites: Array
    estimate: LogProbabilityEstimate
    bounded_mismatch: Array
    damping: Array
    is_converged: Array
    sweep_count: Array


@dataclass(frozen=True)
class EP(OrthantMethod):
    """Expectation propagation, the default method.

    It is solved once, at the observed estimate. Along a target's line, only the site of the constraint whose
    mean changes fastest is updated, in O(k). The moment mismatch of the other sites gives an error
    estimate, and a knot is solved in full only where that estimate exceeds the tolerance.

    Parameters
    ----------
    tolerance : float
        Error allowed in log F near the observed estimate, in addition to that of the approximation itself.
    max_sweeps : int
        Maximum number of parallel site updates in one solve.
    """

    tolerance: float = 2e-3
    max_sweeps: int = 500

    def initialize_state(self, orthant: StandardizedOrthant) -> Array:
        return jnp.stack([jnp.full_like(orthant.mean, _MIN_SITE_PRECISION), jnp.zeros_like(orthant.mean)])

    def compute_residual(self, orthant: StandardizedOrthant, state: Array) -> Array:
        return _compute_natural_parameters(_run_sweep(orthant, state)[0]) - state

    def evaluate_log_probability(self, orthant: StandardizedOrthant, state: Array) -> LogProbabilityEstimate:
        return _run_sweep(orthant, state)[1]

    def solve(self, orthant: StandardizedOrthant, state: Array, tolerance: float) -> Solution:
        def update_sites(previous: _SweepState) -> _SweepState:
            match, estimate = _run_sweep(orthant, previous.sites)
            # Aitken relaxation takes full steps under weak correlation, and short steps under oscillation.
            bounded_mismatch = match.mismatch / (1 + jnp.abs(match.mismatch))
            change = bounded_mismatch - previous.bounded_mismatch
            relaxation = (
                -previous.damping
                * jnp.sum(previous.bounded_mismatch * change)
                / (jnp.sum(change**2) + 1e-300)
            )
            damping = jnp.where(relaxation > 0, jnp.clip(relaxation, _MIN_DAMPING, 1.0), previous.damping)
            max_mismatch = jnp.max(jnp.abs(match.mismatch))
            rounding_error = _MISMATCH_ROUNDING_FACTOR * jnp.abs(match.log_probability)
            is_converged = ~(max_mismatch > tolerance + rounding_error)
            sites = previous.sites + damping * (_compute_natural_parameters(match) - previous.sites)
            return _SweepState(
                sites, estimate, bounded_mismatch, damping, is_converged, previous.sweep_count + 1
            )

        def should_continue(current: _SweepState) -> Array:
            return ~current.is_converged & (current.sweep_count < self.max_sweeps)

        zero = jnp.zeros(())
        estimate = LogProbabilityEstimate(zero, jnp.zeros_like(orthant.mean), zero)
        initial = _SweepState(
            state, estimate, jnp.zeros_like(state), zero + 1, jnp.array(False), jnp.int32(0)
        )
        final = lax.while_loop(should_continue, update_sites, initial)
        return Solution(
            final.sites, final.estimate, compute_solver_status(final.estimate.value, final.is_converged)
        )

    def build_local_approximation(
        self, orthant: StandardizedOrthant, state: Array, directions: Array
    ) -> Callable[[Array], LocalApproximation]:
        origin, inverse_factor = _compute_posterior(orthant, state)
        precision = inverse_factor.T @ inverse_factor
        off_diagonal = precision * (1 - jnp.eye(len(precision)))
        origin_factor = _compute_correlation_factor(origin.site_variance, origin.precision_diagonal)
        origin_coupling = (origin.site_variance * origin_factor) @ off_diagonal**4
        # With fixed sites, the weights decrease at `weight_rates` per unit distance.
        weight_rates, regression = directions @ precision, off_diagonal / origin.precision_diagonal
        # The dominant coordinate of a ray has the largest component of its direction.
        is_dominant = jnp.arange(len(precision)) == jnp.argmax(jnp.abs(directions), 1)[:, None]

        def select_dominant(values: Array) -> Array:
            return jnp.sum(jnp.where(is_dominant, values, 0.0), 1, keepdims=True)

        dominant_diagonal = select_dominant(origin.precision_diagonal)
        dominant_rate, dominant_direction = select_dominant(weight_rates), select_dominant(directions)
        dominant_mean, dominant_weight = select_dominant(orthant.mean), select_dominant(origin.weights)
        dominant_offset = select_dominant(origin.site_offset)
        dominant_variance = select_dominant(origin.site_variance)
        update_vector = is_dominant.astype(float) @ precision / dominant_diagonal
        linear_term, quadratic_term = directions @ origin.weights, jnp.sum(directions * weight_rates, 1)

        def approximate_at(distance: Array) -> LocalApproximation:
            d = distance[:, None]
            weight = dominant_weight - d * dominant_rate
            # The deviance affects only this match's log probability, which is unused.
            marginal = _Posterior(
                dominant_offset - d * dominant_direction,
                dominant_variance,
                weight,
                dominant_diagonal,
                distance,
            )
            site = _match_moments(dominant_mean + d * dominant_direction, marginal)

            # Replacing one site is a rank-one update of A along `update_vector`.
            diagonal = 1 / (1 / dominant_diagonal - dominant_variance + site.site_variance)
            deviance_change = (
                site.weights**2 / diagonal
                - weight**2 / dominant_diagonal
                + jnp.log(dominant_diagonal / diagonal)
            )
            posterior = _Posterior(
                jnp.where(is_dominant, site.site_offset, origin.site_offset - d * directions),
                jnp.where(is_dominant, site.site_variance, origin.site_variance),
                origin.weights - d * weight_rates + update_vector * (site.weights - weight),
                jnp.where(
                    is_dominant,
                    diagonal,
                    origin.precision_diagonal + update_vector**2 * (diagonal - dominant_diagonal),
                ),
                origin.deviance
                + distance * (distance * quadratic_term - 2 * linear_term)
                + deviance_change[:, 0],
            )
            match = _match_moments(orthant.mean + d * directions, posterior)
            updated_rates = weight_rates + update_vector * dominant_rate * (diagonal / dominant_diagonal - 1)
            slope = jnp.sum(directions * posterior.weights + match.cavity_mean_residual * updated_rates, 1)

            dominant_coupling = (
                (update_vector * diagonal) ** 4
                * site.site_variance
                * _compute_correlation_factor(site.site_variance, diagonal)
            )
            quartic_coupling = jnp.where(is_dominant, 0.0, origin_coupling + dominant_coupling)
            fixed_site_error = _estimate_fixed_site_error(posterior, match, off_diagonal, quartic_coupling)
            error = fixed_site_error + _estimate_cavity_shift_error(posterior, match, regression)
            return LocalApproximation(match.log_probability, slope, error, _compute_natural_parameters(match))

        return approximate_at
