"""The law of one effect from two independent stages, given bounds on the pilot estimate (equation 2.8)."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from carvejax.laws.law import Law
from carvejax.numerics.arrays import Array
from carvejax.numerics.bivariate import compute_log_quadrants
from carvejax.numerics.elementary import compute_logaddexp
from carvejax.numerics.precision import convert_to_float64
from carvejax.numerics.status import Status
from carvejax.numerics.truncation import compute_union_moments, convert_tails_to_limits

# The z-score that replaces an infinite bound. Its tail is exp(-5e99), and its fourth power does not overflow.
_INFINITE_BOUND_Z = 1e50


def pool(pilot_estimate: Any, pilot_se: Any, fresh_estimate: Any, fresh_se: Any) -> tuple[Any, Any, Any]:
    """Return the precision-weighted estimate, its standard error and `fresh_se / pilot_se`.

    The arguments are NumPy or JAX arrays that broadcast together.
    """
    se_ratio = fresh_se / pilot_se
    fresh_weight = 1 / (1 + se_ratio**2)
    center = pilot_estimate + fresh_weight * (fresh_estimate - pilot_estimate)
    return center, fresh_se * fresh_weight**0.5, se_ratio


def estimate_unbiased(
    center: Any, se: Any, se_ratio: np.ndarray, above: np.ndarray, below: Any = -np.inf
) -> tuple[np.ndarray, np.ndarray]:
    """Return the UMVCUE, and the root of an unbiased estimate of its variance, by Stein's identity.

    The selection probability, d standard errors from `center`, is that of N(se_ratio d, 1) being over `above`
    or under `below`.
    """
    mean, variance = compute_union_moments(
        *convert_tails_to_limits(0 * se_ratio, 1.0, above, below + 0 * se_ratio)
    )
    return center - se * se_ratio * mean, se * np.sqrt(np.maximum(1 + se_ratio**2 * (1 - variance), 0.0))


def compute_log_tail_masses(
    bounds: Array, center: Array | float, se: Array, se_ratio: Array, sides: Array, shift: Array
) -> Array:
    """Return the joint log probabilities of each pilot tail and each side of the observed pooled estimate.

    `bounds` has shape (bound_count, *target_shape). `sides`, shape (bound_count,), is +1 for the pilot's tail
    above a bound and -1 for the tail below it. The result has shape (2, bound_count, *shift.shape), with
    the pooled estimate above `center` first. Its mean is center + shift * se.
    """
    is_finite = jnp.isfinite(bounds)
    z_bounds = jnp.where(
        is_finite, (jnp.where(is_finite, bounds, 0.0) - center) / se, jnp.sign(bounds) * _INFINITE_BOUND_Z
    )
    z_bounds = jnp.expand_dims(z_bounds, range(1, shift.ndim + 2 - z_bounds.ndim))
    sides = sides.reshape((-1,) + (1,) * shift.ndim)
    correlation = se_ratio / jnp.sqrt(1 + se_ratio**2)
    log_quadrants = compute_log_quadrants(
        *jnp.broadcast_arrays(sides * correlation * (z_bounds - shift), -sides * shift, se_ratio)
    )
    return jnp.where(sides > 0, log_quadrants, log_quadrants[::-1])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TwoStageLaw(Law):
    """The law with F(z) = Phi(se_ratio (z - above) / se) + Phi(se_ratio (below - z) / se) (Corollary 1).

    All fields have the same shape. A bound that is None is not evaluated; at least one must be given.
    The masses are bivariate normal probabilities, so no table is needed.
    """

    center: Array
    se: Array
    se_ratio: Array
    """`fresh_se / pilot_se`, which is 1 / rho in the paper."""
    above: Array | None
    below: Array | None

    @property
    def cpu_chunk_size(self) -> int:
        return 64 if self.above is None or self.below is None else 32

    @property
    def status(self) -> Array:  # type: ignore[override]
        above = jnp.inf if self.above is None else self.above
        below = -jnp.inf if self.below is None else self.below
        has_valid_bounds = (below <= above) & ((above < jnp.inf) | (below > -jnp.inf))
        is_finite = jnp.isfinite(self.center + self.se + self.se_ratio)
        is_valid = has_valid_bounds & is_finite & (self.se > 0) & (self.se_ratio > 0)
        return jnp.where(is_valid, Status.OK, Status.INVALID).astype(jnp.int32)

    def compute_selection_slope(self) -> Array:
        limits = convert_tails_to_limits(self.center, self.se / self.se_ratio, self.above, self.below)
        return self.se_ratio * compute_union_moments(*limits)[0]

    def compute_log_masses(self, shift: Array) -> tuple[Array, Array]:
        tails = {side: bound for side, bound in ((1.0, self.above), (-1.0, self.below)) if bound is not None}
        bounds, sides = jnp.stack(list(tails.values())), jnp.array(list(tails))
        log_masses = compute_log_tail_masses(bounds, self.center, self.se, self.se_ratio, sides, shift)
        log_mass_above, log_mass_below = (
            log_masses[:, 0] if len(tails) == 1 else compute_logaddexp(log_masses[:, 0], log_masses[:, 1])
        )
        return log_mass_above + 0.5 * shift**2, log_mass_below + 0.5 * shift**2


def two_stage_law(
    pilot_estimate: ArrayLike,
    pilot_se: ArrayLike,
    fresh_estimate: ArrayLike,
    fresh_se: ArrayLike,
    above: ArrayLike | None = None,
    below: ArrayLike | None = None,
) -> TwoStageLaw:
    """Return the law of the pooled estimate, given a pilot estimate above `above` or below `below`.

    This is equation 2.8. All arguments broadcast, and each element is a separate effect. With neither bound,
    the law is unconditional. A non-positive standard error, or `below > above`, gives `Status.INVALID`.

    Examples
    --------
    >>> with jax.enable_x64(True):
    ...     lower, upper = two_stage_law(2.2, 1.0, 0.9, 1.0, above=1.96).interval(0.9)
    ...     round(float(lower), 2), round(float(upper), 2)
    (-0.87, 2.16)
    """
    if np.isscalar(below) and below == -np.inf:
        below = None
    if below is None and above is None:
        above = -np.inf
    elif below is not None and np.isscalar(above) and above == np.inf:
        above = None
    stages = convert_to_float64(pilot_estimate, pilot_se, fresh_estimate, fresh_se)
    bounds = [None if bound is None else convert_to_float64(bound)[0] for bound in (above, below)]
    return _build_two_stage_law(stages, bounds)


@jax.jit
def _build_two_stage_law(stages: list[Array], bounds: list[Array | None]) -> TwoStageLaw:
    leaves, treedef = jax.tree.flatten([*pool(*stages), *bounds])
    return TwoStageLaw(*jax.tree.unflatten(treedef, jnp.broadcast_arrays(*leaves)))
