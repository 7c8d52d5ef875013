"""The event that an effect's cumulative estimate passed a bound at each of several looks.

The differences between the cumulative estimates and the final one are independent of it, and form a Brownian
bridge in the information. So each effect's event is an orthant with one constraint for each look.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from carvejax.events.base import SelectionEvent
from carvejax.events.methods import Bivariate, Method
from carvejax.events.orthant import OrthantEvent
from carvejax.laws.law import Law
from carvejax.laws.union import UnionLaw
from carvejax.numerics.arrays import Array, get_namespace


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MultiStageEvent(SelectionEvent):
    """For t effects and k looks, the first two fields have shape `(t,)` and the others `(t, k)`."""

    center: Array
    se: Array
    deviations: Array
    """The cumulative estimate minus `center`, in units of `se`."""
    variances: Array
    """Of `deviations`. They fall from look to look."""
    signs: Array
    """1 if the cumulative estimate had to be over its bound, and -1 if under."""
    leads: Array
    """Its distance from that bound in units of `se`, which is infinite if there was none."""

    def has_closed_form(self, method: Method) -> bool:
        return isinstance(method, Bivariate) or self.leads.shape[1] == 1

    def compute_last_look_limits(self) -> tuple[Array, Array]:
        """Return the range of the last deviation, given the differences between the looks."""
        xp, last = get_namespace(self.leads), self.deviations[:, -1]
        fall, rise = (xp.where(self.signs == sign, self.leads, np.inf).min(1) for sign in (1, -1))
        return last - fall, last + rise

    def build_orthant_events(self) -> OrthantEvent:
        """Return an event of one target for each effect, stacked on a first axis."""
        xp, signs, mask = get_namespace(self.leads), self.signs, self.leads < np.inf
        cov = (
            xp.minimum(self.variances[:, :, None], self.variances[:, None])
            * signs[:, :, None]
            * signs[:, None]
        )
        mean, zeros = xp.where(mask, self.leads - signs * self.deviations, 0.0), 0 * self.se[:, None]
        directions = (signs * mask)[:, None]
        return OrthantEvent(self.center[:, None], self.se[:, None], mean, cov, mask, directions, zeros, zeros)

    def build_law(self, method: Method, null: Array) -> Law:
        if self.has_closed_form(method):
            (lower, upper), zeros = self.compute_last_look_limits(), 0 * self.se
            se_ratio = self.variances[:, -1] ** -0.5
            return UnionLaw(self.center, self.se, se_ratio, lower[:, None], upper[:, None], zeros, zeros)
        nulls = jnp.atleast_2d(null + 0 * self.se).T[..., None]
        laws = jax.vmap(lambda event, null: event.build_law(method, null))(self.build_orthant_events(), nulls)
        return jax.tree.map(lambda field: field[:, 0], laws)
