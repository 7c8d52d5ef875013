"""Tabulation of the log density of Proposition 1 from orthant probabilities along each target's line.

Shapes use k for the number of constraints and r for the number of rays, which is two for each target.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from carvejax.laws.knots import KnotEvaluation, KnotTable, build_knot_table, compute_tolerance_factor
from carvejax.laws.tabulated import Knots
from carvejax.numerics.arrays import Array
from carvejax.numerics.batching import map_where
from carvejax.orthant.method import OrthantMethod, StandardizedOrthant

# On 300 random orthants with k = 10, EP's 95% confidence limits are within 3e-7 standard errors of those at a
# tolerance of 1e-9. They are within 2e-6 at 1e-4, and 2e-5 at 1e-3.
_ORIGIN_SOLVE_TOLERANCE = 1e-5


class Rays(NamedTuple):
    """Each target's line as two rays from the observed estimate: increasing, and then decreasing.

    At distance d, the log density is
    log Prob(N(orthant.mean + d directions, orthant.corr) > 0) + d linear_term - d^2 quadratic_term / 2.
    """

    orthant: StandardizedOrthant
    directions: Array
    """(r, k)."""
    linear_term: Array
    """(r,)."""
    quadratic_term: Array
    """(r,), including 1 from the normal density of the estimate."""

    def compute_log_density(self, distance: Array, log_probability: Array, slope: Array) -> Knots:
        """Add the linear and quadratic terms to the (r,) log orthant probabilities and their slopes."""
        slope_decrease = distance * self.quadratic_term
        value = log_probability + distance * (self.linear_term - 0.5 * slope_decrease)
        return Knots(distance, value, slope + self.linear_term - slope_decrease)


def build_ray_pairs(values: Array) -> Array:
    """Interleave the rows of `values` and `-values`, from shape (t, ...) to (2 t, ...)."""
    return jnp.stack([values, -values], 1).reshape(-1, *values.shape[1:])


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def tabulate_rays(method: OrthantMethod, rays: Rays, null_shift: Array) -> KnotTable:
    """Tabulate the log density on each ray, relative to its value at distance 0.

    Each ray extends far enough to test a null that lies `null_shift`, shape (r,), standard errors along it.
    Derivatives with respect to `rays` hold the knots' distances fixed.
    """
    orthant = rays.orthant
    state, origin, origin_status = method.solve(
        orthant, method.initialize_state(orthant), _ORIGIN_SOLVE_TOLERANCE
    )
    approximate_at = method.build_local_approximation(orthant, state, rays.directions)
    origin_slope = rays.directions @ origin.gradient + rays.linear_term

    def solve_knot(orthant: StandardizedOrthant, knot: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        """Return the stacked value, slope and standard error at one knot, and the status."""
        distance, direction, warm_start = knot
        shifted_orthant = orthant.shift_mean(distance * direction)
        _, estimate, status = method.solve(shifted_orthant, warm_start, method.tolerance)
        return jnp.stack([estimate.value, estimate.gradient @ direction, estimate.standard_error]), status

    def evaluate_knots(distance: Array, needs_knot: Array) -> KnotEvaluation:
        approximation = approximate_at(distance)
        knots = rays.compute_log_density(distance, approximation.value - origin.value, approximation.slope)
        tolerance_factor = compute_tolerance_factor(knots, origin_slope)
        needs_solve = needs_knot & ~(approximation.error_estimate < method.tolerance * tolerance_factor)
        default = (
            jnp.stack([approximation.value, approximation.slope, jnp.zeros_like(distance)], 1),
            jnp.full(distance.shape, origin_status),
        )
        rows = (distance, rays.directions, approximation.state)
        results, status = map_where(solve_knot, orthant, rows, needs_solve, default)
        _, value, slope = rays.compute_log_density(distance, results[:, 0] - origin.value, results[:, 1])
        return KnotEvaluation(value, slope, needs_solve, results[:, 2], jnp.maximum(status, origin_status))

    return build_knot_table(evaluate_knots, origin_slope, null_shift, method.tolerance)


def _evaluate_knots_differentiably(method: OrthantMethod, table: KnotTable, rays: Rays) -> Knots:
    """Recompute the knots of `table` from solutions that have implicit derivatives."""
    orthant = rays.orthant
    state, origin, _ = method.solve_differentiably(orthant, method.initialize_state(orthant))
    approximate_at = method.build_local_approximation(orthant, state, rays.directions)

    def solve_knot(distance: Array, direction: Array, warm_start: Array) -> tuple[Array, Array]:
        estimate = method.solve_differentiably(orthant.shift_mean(distance * direction), warm_start).estimate
        return estimate.value, estimate.gradient @ direction

    def evaluate_column(column: tuple[Array, Array, Array]) -> Knots:
        """Evaluate the knot with one index on every ray."""
        distance, is_solved, is_padding = column
        approximation = approximate_at(distance)
        value, slope = lax.cond(
            jnp.any(is_solved & ~is_padding),
            lambda: jax.vmap(solve_knot)(distance, rays.directions, approximation.state),
            lambda: (approximation.value, approximation.slope),
        )
        value = jnp.where(is_solved, value, approximation.value)
        slope = jnp.where(is_solved, slope, approximation.slope)
        value = jnp.where(distance > 0, value - origin.value, 0.0)
        slope = jnp.where(distance > 0, slope, rays.directions @ origin.gradient)
        return rays.compute_log_density(distance, value, slope)

    distance = table.knots.distance.T
    is_padding = jnp.diff(distance, axis=0, prepend=-1.0) == 0
    columns = lax.map(jax.checkpoint(evaluate_column), (distance, table.is_solved.T, is_padding))
    source_indices = jnp.cumsum(~is_padding, 0) - 1
    return Knots(*(jnp.take_along_axis(field, source_indices, 0).T for field in columns))


@tabulate_rays.defjvp
def _compute_table_jvp(
    method: OrthantMethod, primals: tuple[Rays, Array], tangents: tuple
) -> tuple[KnotTable, KnotTable]:
    table = tabulate_rays(method, *lax.stop_gradient(primals))

    def attach_derivatives(rays: Rays) -> KnotTable:
        """Return the values of `table` with the derivatives of the recomputed knots."""
        recomputed = _evaluate_knots_differentiably(method, table, rays)
        fields = (
            value + (differentiable - lax.stop_gradient(differentiable))
            for value, differentiable in zip(table.knots, recomputed, strict=True)
        )
        return table._replace(knots=Knots(*fields))

    return jax.jvp(attach_derivatives, primals[:1], tangents[:1])
