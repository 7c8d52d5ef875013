"""Quasi-Monte Carlo with minimax exponential tilting (Botev 2017): slow, unbiased, with a standard error."""

from dataclasses import dataclass
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
lazy from scipy.stats import qmc

from carvejax.errors import InputError, Parameter
from carvejax.numerics.normal import compute_log_cdf, compute_truncated_moments, invert_log_cdf
from carvejax.orthant.method import (
    LogProbabilityEstimate,
    OrthantMethod,
    Solution,
    StandardizedOrthant,
    compute_solver_status,
)
from carvejax.orthant.newton import compute_stationarity_residual, solve_stationarity

# SciPy's Sobol' points are multiples of 2^-30. Half of that spacing centers them in their cells and avoids 0.
_SOBOL_OFFSET = 2.0**-31
# The estimate is unbiased for any tilt, so this tolerance affects only its variance.
_TILT_TOLERANCE = 1e-7
# On 300 random orthants with k = 10, a cold start takes 15 steps on average and 292 at most.
_MAX_TILT_STEPS = 500


@cache
def _generate_log_uniforms(dimension: int, point_count: int, replicate_count: int, seed: int) -> np.ndarray:
    """Return logs of independently scrambled Sobol' points, (dimension, replicate_count * point_count)."""
    rng = np.random.default_rng(seed)
    point_sets = [qmc.Sobol(dimension, seed=rng).random(point_count) for _ in range(replicate_count)]
    return np.log(np.concatenate(point_sets).T + _SOBOL_OFFSET)


def _compute_primal_dual(parameter: Array) -> tuple[Array, Array]:
    moments = compute_truncated_moments(parameter)
    return moments.mean, moments.mean_shift


def _factorize_in_integration_order(orthant: StandardizedOrthant) -> tuple[Array, Array, Array]:
    """Sort the constraints by ascending mean, and factorize their correlation matrix.

    Return the (k,) permutation, the (k, k) Cholesky factor with its rows scaled to a unit diagonal, and
    the (k,) original diagonal, which holds the conditional standard deviations.
    """
    order = jnp.argsort(orthant.mean)
    factor = jnp.linalg.cholesky(orthant.corr[order][:, order])
    conditional_sd = jnp.diagonal(factor)
    return order, factor / conditional_sd[:, None], conditional_sd


@dataclass(frozen=True)
class QMC(OrthantMethod):
    """Tilted quasi-Monte Carlo, for checking the other methods.

    Parameters
    ----------
    points : int
        Number of Sobol' points in each replicate; a power of two.
    replicates : int
        Number of independent scrambles, whose standard deviation gives the standard error.
    seed : int
        Seed of the scrambles.
    tolerance : float
        Interpolation error allowed in log F near the observed estimate.
    """

    points: int = 512
    replicates: int = 8
    seed: int = 0
    tolerance: float = 5e-4

    def __post_init__(self) -> None:
        if self.points < 1 or self.points & (self.points - 1):
            raise InputError(Parameter("points"), f" must be a power of two; got {self.points!r}.")
        if self.replicates < 2:
            raise InputError(Parameter("replicates"), f" must be at least 2; got {self.replicates!r}.")

    def initialize_state(self, orthant: StandardizedOrthant) -> Array:
        return orthant.mean

    def compute_residual(self, orthant: StandardizedOrthant, state: Array) -> Array:
        order, unit_factor, conditional_sd = _factorize_in_integration_order(orthant)
        mean, gram = orthant.mean[order] / conditional_sd, unit_factor @ unit_factor.T
        return compute_stationarity_residual(_compute_primal_dual, mean, gram, state[order])

    def solve(self, orthant: StandardizedOrthant, state: Array, tolerance: float) -> Solution:
        order, unit_factor, conditional_sd = _factorize_in_integration_order(orthant)
        mean, gram = orthant.mean[order] / conditional_sd, unit_factor @ unit_factor.T
        sorted_state, is_converged = solve_stationarity(
            _compute_primal_dual, mean, gram, state[order], _TILT_TOLERANCE, _MAX_TILT_STEPS
        )
        state = sorted_state[jnp.argsort(order)]
        estimate = self.evaluate_log_probability(orthant, state)
        return Solution(state, estimate, compute_solver_status(estimate.value, is_converged))

    def evaluate_log_probability(self, orthant: StandardizedOrthant, state: Array) -> LogProbabilityEstimate:
        order, unit_factor, conditional_sd = _factorize_in_integration_order(orthant)
        dimension = len(order)
        strict_lower = unit_factor - jnp.eye(dimension)
        tilts = _compute_primal_dual(state[order])[1] @ strict_lower
        log_uniforms = _generate_log_uniforms(dimension, self.points, self.replicates, self.seed)

        def sample_coordinate(samples: Array, row: tuple) -> tuple[Array, Array]:
            """Draw one coordinate given the preceding ones, and return its log importance weights."""
            index, coefficients, scaled_mean, tilt, log_uniform = row
            log_mass = compute_log_cdf(scaled_mean + coefficients @ samples + tilt)
            sample = tilt - invert_log_cdf(log_uniform + log_mass)
            return samples.at[index].set(sample), log_mass + tilt * (0.5 * tilt - sample)

        def estimate_log_probability(mean: Array) -> tuple[Array, Array]:
            rows = (jnp.arange(dimension), strict_lower, mean[order] / conditional_sd, tilts, log_uniforms)
            log_weights = jnp.sum(lax.scan(sample_coordinate, jnp.zeros(log_uniforms.shape), rows)[1], 0)
            log_scale = lax.stop_gradient(jnp.max(log_weights))
            replicate_means = jnp.mean(jnp.exp(log_weights - log_scale).reshape(self.replicates, -1), 1)
            error = jnp.std(replicate_means, ddof=1) / (jnp.mean(replicate_means) * np.sqrt(self.replicates))
            return log_scale + jnp.log(jnp.mean(replicate_means)), lax.stop_gradient(error)

        (value, error), gradient = jax.value_and_grad(estimate_log_probability, has_aux=True)(orthant.mean)
        return LogProbabilityEstimate(value, gradient, error)
