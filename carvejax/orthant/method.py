"""The interface of the methods that compute a Gaussian orthant probability.

Shapes use k for the number of constraints and r for the number of rays, or directions of the mean.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from carvejax.numerics.roots import attach_implicit_derivatives
from carvejax.numerics.status import Status

# The standardized mean of a masked coordinate. Its probability rounds to 1, and its barrier term is log(1 +
# 1e-12).
_UNCONSTRAINED_MEAN = 1e12
# Implicit derivatives assume a zero residual. On 300 random orthants with k = 10, tightening this to 1e-11
# changes EP's gradient by at most a relative 7e-10, and loosening it to 1e-7 changes it by 5e-8.
_DIFFERENTIABLE_SOLVE_TOLERANCE = 1e-9


class StandardizedOrthant(NamedTuple):
    """The event N(mean, corr) > 0. Each coordinate has unit variance, so results do not depend on units."""

    mean: Array
    """(k,) in standard deviations."""
    corr: Array
    """(k, k)."""
    sd: Array
    """(k,) the original standard deviations; infinite for an unconstrained coordinate."""

    @classmethod
    def from_moments(cls, mean: Array, cov: Array, mask: Array) -> StandardizedOrthant:
        """Standardize N(`mean`, `cov`). A coordinate is unconstrained where `mask` is False."""
        cov = jnp.where(mask[:, None] & mask, 0.5 * (cov + cov.T), jnp.eye(len(mean)))
        sd = jnp.sqrt(jnp.diagonal(cov))
        standardized_mean = jnp.where(mask, mean / sd, _UNCONSTRAINED_MEAN)
        return cls(standardized_mean, cov / (sd[:, None] * sd), jnp.where(mask, sd, jnp.inf))

    def shift_mean(self, offset: Array) -> StandardizedOrthant:
        return self._replace(mean=self.mean + offset)


class LogProbabilityEstimate(NamedTuple):
    value: Array
    """The scalar log probability."""
    gradient: Array
    """(k,) with respect to the standardized mean."""
    standard_error: Array
    """The Monte Carlo standard error of `value`; 0 for a deterministic method."""


class Solution(NamedTuple):
    state: Array
    estimate: LogProbabilityEstimate
    status: Array


class LocalApproximation(NamedTuple):
    """An approximate log probability at one point on each ray, computed without a solve."""

    value: Array
    """(r,)."""
    slope: Array
    """(r,) the derivative of `value` with respect to the distance along the ray."""
    error_estimate: Array
    """(r,) the estimated difference from a full solve; infinite if the method provides no `value`."""
    state: Array
    """(r, *state_shape) warm starts for full solves at these points."""


def compute_solver_status(log_probability: Array, is_converged: Array) -> Array:
    """Return INVALID if `log_probability` is not finite, and otherwise OK or NOT_CONVERGED."""
    status = jnp.where(is_converged, Status.OK, Status.NOT_CONVERGED)
    return jnp.where(jnp.isfinite(log_probability), status, Status.INVALID).astype(jnp.int32)


class OrthantMethod(ABC):
    """A method solves `compute_residual(orthant, state) = 0` and evaluates the probability at that state."""

    tolerance: float
    """The error allowed in a table of log F, near the observed estimate."""

    @abstractmethod
    def initialize_state(self, orthant: StandardizedOrthant) -> Array:
        """Return the state from which a solve without a warm start begins."""

    @abstractmethod
    def solve(self, orthant: StandardizedOrthant, state: Array, tolerance: float) -> Solution:
        """Iterate from `state` until the residual is within `tolerance`. Not differentiable."""

    @abstractmethod
    def compute_residual(self, orthant: StandardizedOrthant, state: Array) -> Array:
        """Return the residual of the method's equations, with the shape of `state`."""

    @abstractmethod
    def evaluate_log_probability(self, orthant: StandardizedOrthant, state: Array) -> LogProbabilityEstimate:
        """Return the log probability at a solved `state`."""

    def build_local_approximation(
        self, orthant: StandardizedOrthant, state: Array, directions: Array
    ) -> Callable[[Array], LocalApproximation]:
        """Return a function from (r,) distances along the (r, k) `directions` to approximations there.

        The default provides only warm starts, by moving the solved `state` along `directions`.
        """

        def approximate_at(distance: Array) -> LocalApproximation:
            zeros = jnp.zeros_like(distance)
            return LocalApproximation(zeros, zeros, zeros + jnp.inf, state + distance[:, None] * directions)

        return approximate_at

    def solve_differentiably(self, orthant: StandardizedOrthant, state: Array) -> Solution:
        """Solve from `state`, and give the solution implicit derivatives with respect to `orthant`."""
        solution = self.solve(*lax.stop_gradient((orthant, state)), _DIFFERENTIABLE_SOLVE_TOLERANCE)
        state = attach_implicit_derivatives(lambda root: self.compute_residual(orthant, root), solution.state)
        return Solution(state, self.evaluate_log_probability(orthant, state), solution.status)
