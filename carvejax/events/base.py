"""The interface between a selector and the conditional law of its targets."""

from abc import ABC, abstractmethod

from carvejax.errors import InputError
from carvejax.events.methods import Method
from carvejax.laws.law import Law
from carvejax.numerics.arrays import Array


class SelectionEvent(ABC):
    """How the probability F of the observed selection depends on the estimate of each of t targets.

    A subclass must be a registered pytree, with the (t,) estimates `center` and their standard errors `se`.
    """

    center: Array
    """(t,) estimates from all the data."""
    se: Array
    """(t,) their standard errors."""

    @abstractmethod
    def build_law(self, method: Method, null: Array) -> Law:
        """Return the law of each target given the event.

        A tabulated law must reach far enough to test every row of `null`, of shape (t,) or (m, t).
        """

    def compute_log_probability(self, steps: Array) -> Array:
        """Return log F, up to a constant, at (t, m) NumPy `steps`, in standard errors from `center`."""
        raise InputError(f"Joint tests need {type(self).__name__} to define compute_log_probability.")
