"""The event that a Gaussian vector T, whose mean moves with each target, is positive (equation 2.5)."""

from dataclasses import dataclass

import jax
from jax import lax

from carvejax.errors import InputError, Parameter
from carvejax.events.base import SelectionEvent
from carvejax.events.interval import IntervalEvent
from carvejax.events.methods import Bivariate, Method
from carvejax.events.orthant_table import Rays, build_ray_pairs, tabulate_rays
from carvejax.events.polyhedron import compute_truncation_limits, invert_margins
from carvejax.laws.law import Law
from carvejax.laws.tabulated import TabulatedLaw
from carvejax.numerics.arrays import Array, get_namespace
from carvejax.numerics.linear_algebra import compute_inverse_cholesky
from carvejax.orthant.method import StandardizedOrthant

MAX_CONSTRAINTS = 1024


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OrthantEvent(SelectionEvent):
    """With a target's estimate d standard errors from `center` (Proposition 1),

    log F(d) = log Prob(N(mean + d directions, cov) > 0) + d linear_term - d^2 quadratic_term / 2.
    """

    center: Array
    se: Array
    mean: Array
    """(k,) the mean of T given the observed estimates."""
    cov: Array
    mask: Array
    """(k,) which coordinates of T are random and, by default, constrained."""
    directions: Array
    """(t, k)."""
    log_density_linear_term: Array
    log_density_quadratic_term: Array
    observed: Array | None = None
    """(k,) the observed T, which only the bivariate method needs."""

    def build_law(self, method: Method, null: Array) -> Law:
        if isinstance(method, Bivariate):
            return self.restrict_to_lines(*self._compute_orthant_limits()).build_law(method, null)
        orthant = StandardizedOrthant.from_moments(self.mean, self.cov, self.mask)
        rays = Rays(
            orthant,
            build_ray_pairs(self.directions / orthant.sd),
            build_ray_pairs(self.log_density_linear_term),
            (1 + self.log_density_quadratic_term).repeat(2),
        )
        shifts = ((null - self.center) / self.se).reshape(-1, len(self.center))
        table = tabulate_rays(method, rays, lax.stop_gradient(build_ray_pairs(shifts.T).max(1)))
        knots, _, error, status, is_truncated = jax.tree.map(
            lambda field: field.reshape(-1, 2, *field.shape[1:]), table
        )
        return TabulatedLaw.from_knots(self.center, self.se, status.max(1), error.max(1), knots, is_truncated)

    def compute_log_probability(self, steps: Array) -> Array:
        """This is the bivariate method's F."""
        return self.restrict_to_lines(*self._compute_orthant_limits()).compute_log_probability(steps)

    def _compute_orthant_limits(self) -> tuple[Array, Array]:
        if self.observed is None:
            raise InputError(
                Parameter("method", "bivariate"),
                " conditions on part of T, so pass the observed T as ",
                Parameter("observed"),
                ".",
            )
        xp = get_namespace(self.mean)
        return compute_truncation_limits(
            self.directions * self.mask * invert_margins(xp.where(self.mask, self.observed, 1.0))
        )

    def restrict_to_lines(self, lower_steps: Array, upper_steps: Array) -> IntervalEvent:
        """Condition on all of T but its position on each target's line, and replace the constraints.

        The new event is that T = observed + step * direction has a step between the given limits, which
        have shape (t,) or (t, interval_count).
        """
        xp, mask = get_namespace(self.mean), self.mask
        whitening = compute_inverse_cholesky(xp.where(mask[:, None] & mask, self.cov, xp.eye(len(mask))))
        directions = whitening @ xp.where(mask, self.directions, 0.0).T
        deviation = whitening @ xp.where(mask, self.observed - self.mean, 0.0)
        precision = (directions**2).sum(0) + 1e-30
        position = (deviation @ directions / precision)[:, None]
        return IntervalEvent(
            self.center,
            self.se,
            precision,
            position + lower_steps.reshape(len(position), -1),
            position + upper_steps.reshape(len(position), -1),
            self.log_density_linear_term,
            self.log_density_quadratic_term,
        )


def needs_table(event: SelectionEvent, method: Method) -> bool:
    """Return whether the event's law is tabulated, which takes a compiled program."""
    return isinstance(event, OrthantEvent) and not isinstance(method, Bivariate)
