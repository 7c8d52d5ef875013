"""The paper's approximation (Appendix F): the log density, maximized over the orthant with a barrier."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array, lax
lazy import optax

from carvejax.errors import InputError, Parameter
from carvejax.numerics.normal import compute_abs
from carvejax.orthant.method import (
    LocalApproximation,
    LogProbabilityEstimate,
    OrthantMethod,
    Solution,
    StandardizedOrthant,
    compute_solver_status,
)
from carvejax.orthant.newton import compute_stationarity_residual, solve_linearized_system, solve_stationarity

# A line search on values cannot resolve a residual below the square root of their rounding error, which is
# 1e-5 for an objective of magnitude 1e6.
_MIN_LBFGS_TOLERANCE = 1e-5
# On 60 random orthants with k = 10, the slowest solve takes 198 steps, against 1,291 with a memory of 10.
_LBFGS_MEMORY_SIZE = 20


def _compute_primal_dual(scale: Array, parameter: Array) -> tuple[Array, Array]:
    """Return the primal t, with t - 1 / t = `parameter`, and the dual -d/dt log(1 + `scale` / t)."""
    larger_root = 0.5 * (compute_abs(parameter) + jnp.sqrt(parameter**2 + 4))
    primal = jnp.where(parameter < 0, 1 / larger_root, larger_root)
    return primal, scale / (primal * (primal + scale))


@dataclass(frozen=True)
class Barrier(OrthantMethod):
    """log Prob(N(m, C) > 0) ~ -min over t > 0 of (t - m)' C^-1 (t - m) / 2 + sum log(1 + s / t).

    Parameters
    ----------
    solver : {"newton", "lbfgs"}
        Warm-started Newton steps, O(k^3) each, or optax's L-BFGS steps, O(k^2) each, for k constraints.
    scale : float, optional
        s, in the units of T. The default is each coordinate's standard deviation, which makes the
        result independent of units. `scale=1.0` is the paper's literal form (Appendix F).
    tolerance : float
        Error allowed in the table of this approximation, near the observed estimate.
    max_steps : int
        Maximum number of steps in one solve.
    """

    solver: Literal["newton", "lbfgs"] = "newton"
    scale: float | None = None
    tolerance: float = 2e-3
    max_steps: int = 2000

    def __post_init__(self) -> None:
        if self.solver not in ("newton", "lbfgs"):
            raise InputError(Parameter("solver"), f" must be 'newton' or 'lbfgs'; got {self.solver!r}.")
        if self.scale is not None and not self.scale > 0:
            raise InputError(
                Parameter("scale"), f" must be positive, or None for a unit-free barrier; got {self.scale!r}."
            )

    def _standardize_scale(self, orthant: StandardizedOrthant) -> Array:
        return jnp.ones_like(orthant.sd) if self.scale is None else self.scale / orthant.sd

    def initialize_state(self, orthant: StandardizedOrthant) -> Array:
        return orthant.mean

    def compute_residual(self, orthant: StandardizedOrthant, state: Array) -> Array:
        parametrization = partial(_compute_primal_dual, self._standardize_scale(orthant))
        return compute_stationarity_residual(parametrization, orthant.mean, orthant.corr, state)

    def evaluate_log_probability(self, orthant: StandardizedOrthant, state: Array) -> LogProbabilityEstimate:
        # The dual objective needs no matrix inverse, and its error is second order in that of `state`.
        scale = self._standardize_scale(orthant)
        primal, dual = _compute_primal_dual(scale, state)
        terms = dual * (orthant.mean - primal + 0.5 * orthant.corr @ dual) - jnp.log1p(scale / primal)
        return LogProbabilityEstimate(jnp.sum(terms), dual, jnp.zeros(()))

    def solve(self, orthant: StandardizedOrthant, state: Array, tolerance: float) -> Solution:
        if self.solver == "newton":
            parametrization = partial(_compute_primal_dual, self._standardize_scale(orthant))
            state, is_converged = solve_stationarity(
                parametrization, orthant.mean, orthant.corr, state, tolerance, self.max_steps
            )
        else:
            state, is_converged = self._solve_with_lbfgs(orthant, state, tolerance)
        estimate = self.evaluate_log_probability(orthant, state)
        return Solution(state, estimate, compute_solver_status(estimate.value, is_converged))

    def _solve_with_lbfgs(
        self, orthant: StandardizedOrthant, state: Array, tolerance: float
    ) -> tuple[Array, Array]:
        """Minimize the dual objective from `state`. Return the minimizer and whether it converged."""
        parametrization = partial(_compute_primal_dual, self._standardize_scale(orthant))
        tolerance = max(tolerance, _MIN_LBFGS_TOLERANCE)
        # The objective's curvature vanishes with the dual's derivative, so the Hessian's diagonal is used
        # as a preconditioner.
        _, (primal_derivative, dual_derivative) = jax.jvp(parametrization, (state,), (jnp.ones_like(state),))
        step_scale = lax.rsqrt(jnp.maximum(-dual_derivative * (primal_derivative - dual_derivative), 1e-30))

        def compute_objective(offset: Array) -> Array:
            return self.evaluate_log_probability(orthant, state + step_scale * offset).value

        optimizer = optax.lbfgs(memory_size=_LBFGS_MEMORY_SIZE)
        compute_value_and_grad = optax.value_and_grad_from_state(compute_objective)

        def exceeds_tolerance(offset: Array) -> Array:
            residual = self.compute_residual(orthant, state + step_scale * offset)
            return jnp.max(jnp.abs(residual) / step_scale) > tolerance

        def should_continue(carry: tuple[Array, Any, Array]) -> Array:
            offset, _, step_count = carry
            return exceeds_tolerance(offset) & (step_count < self.max_steps)

        def take_step(carry: tuple[Array, Any, Array]) -> tuple[Array, Any, Array]:
            offset, optimizer_state, step_count = carry
            value, gradient = compute_value_and_grad(offset, state=optimizer_state)
            update, optimizer_state = optimizer.update(
                gradient, optimizer_state, offset, value=value, grad=gradient, value_fn=compute_objective
            )
            return offset + update, optimizer_state, step_count + 1

        zeros = jnp.zeros_like(state)
        offset = lax.while_loop(should_continue, take_step, (zeros, optimizer.init(zeros), jnp.int32(0)))[0]
        return state + step_scale * offset, ~exceeds_tolerance(offset)

    def build_local_approximation(
        self, orthant: StandardizedOrthant, state: Array, directions: Array
    ) -> Callable[[Array], LocalApproximation]:
        parametrization = partial(_compute_primal_dual, self._standardize_scale(orthant))
        state_tangents = solve_linearized_system(parametrization, orthant.corr, state, directions.T).T
        return super().build_local_approximation(orthant, state, state_tangents)
