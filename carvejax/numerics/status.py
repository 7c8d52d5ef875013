"""Status codes, which pure functions return with their values because they cannot raise under jit."""

from enum import IntEnum


class Status(IntEnum):
    """Outcome of a computation. Larger codes are more severe, so statuses combine by their maximum."""

    OK = 0
    EXTRAPOLATED = 1
    """The value lies outside the tabulated range of log F. Build the law with `null` near that value."""
    UNRESOLVED = 2
    """The table of log F reached its knot capacity before it met its tolerance."""
    NOT_CONVERGED = 3
    """An iteration stopped at its step limit."""
    OVER_CAPACITY = 4
    """The number of selected effects exceeds the capacity of the fixed shapes."""
    INVALID = 5
    """An input is not finite, is out of range, or is not a covariance matrix."""
