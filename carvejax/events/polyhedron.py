"""The polyhedral lemma: the interval in which a line stays inside a set of affine constraints."""

from carvejax.numerics.arrays import Array, get_namespace

# A constraint whose margin changes by less than this fraction per unit step is parallel to the line.
_MIN_RELATIVE_SLOPE = 1e-12


def invert_margins(margins: Array) -> Array:
    """Return the factors from the constraints' slopes to relative ones; NaN where a margin is negative."""
    xp = get_namespace(margins)
    return xp.where(margins < 0, xp.nan, 1 / xp.maximum(margins, 1e-100))


def compute_truncation_limits(relative_slopes: Array) -> tuple[Array, Array]:
    """Return the smallest and largest step t at which 1 + t * `relative_slopes` >= 0 along the last axis."""
    xp = get_namespace(relative_slopes)

    def compute_step(rates: Array) -> Array:
        rate = xp.max(rates, -1, initial=0.0)
        is_unbounded = rate <= _MIN_RELATIVE_SLOPE
        return xp.where(is_unbounded, xp.inf, 1 / xp.where(is_unbounded, 1.0, rate))

    return -compute_step(relative_slopes), compute_step(-relative_slopes)
