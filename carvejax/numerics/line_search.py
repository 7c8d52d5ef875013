"""Backtracking along a descent direction, on NumPy or JAX."""

from collections.abc import Callable

from carvejax.numerics.arrays import Array, get_namespace, while_loop

# Below this step the change in a loss of order 1 is near rounding, so comparing values decides nothing.
_MIN_STEP = 1e-7


def backtrack_line_search(objective: Callable[[Array], Array], start: Array, step: Array) -> Array:
    """Return `start + step`, with `step` halved until `objective` does not rise."""
    xp, initial_value = get_namespace(step), objective(start)
    max_value = initial_value + 1e-13 * abs(initial_value)

    def is_too_long(length: Array) -> Array:
        return ~(objective(start + length * step) <= max_value) & (length * abs(step).max() > _MIN_STEP)

    return start + while_loop(xp, is_too_long, lambda length: length / 2, xp.asarray(1.0)) * step
