"""The search for the values at which a test's pivot reaches given levels."""

from collections.abc import Callable
from typing import Any

import numpy as np
lazy from scipy.optimize.elementwise import find_root

from carvejax.errors import SolverError

MAX_ANGLE = np.pi / 2 - 1e-8
"""A search over arctan(value / scale) covers values of up to tan(MAX_ANGLE) = 1e8 times their scale."""
_INVALID_BRACKET_STATUS = -1


def find_bracketed_root(
    increasing_function: Callable[..., np.ndarray], lower: Any, upper: Any, tolerance: float, *arguments: Any
) -> np.ndarray:
    """Return the root of `increasing_function`, or the limit of `[lower, upper]` that it lies beyond."""
    solution = find_root(increasing_function, (lower, upper), args=arguments, tolerances={"xatol": tolerance})
    if not np.all(solution.success | (solution.status == _INVALID_BRACKET_STATUS)):
        raise SolverError("A winner's interval did not converge. Check the arms' standard errors.")
    return np.where(solution.success, solution.x, np.where(solution.f_bracket[0] > 0, lower, upper))
