"""The interface between a study and its designs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from jax import Array
from jax.typing import ArrayLike

from carvejax.laws.law import Law
from carvejax.numerics.pytree import PyTreeModule


class Replicate(NamedTuple):
    """One simulated analysis. Arrays have shape `(capacity,)`, one element per target; scalars broadcast."""

    truth: ArrayLike
    """The true value of each target."""
    selected: ArrayLike
    """Mask of the targets to evaluate. If it is all False, the replicate is empty and is redrawn."""
    law: Law | Callable[[Array], Law]
    """The carved law or, for a tabulated law, a function from `null` to it."""
    naive: tuple[ArrayLike, ...]
    """Estimate, standard error (infinite if there is no estimate) and, optionally, degrees of freedom."""
    split: tuple[ArrayLike, ...]
    """As `naive`, from the fresh stage alone."""
    df: ArrayLike = float("inf")
    """Degrees of freedom of the variance in `law`, if that is estimated."""
    status: ArrayLike = 0
    """A `Status`. A replicate whose status is not `OK` is counted, and excluded from the averages."""


class Design(PyTreeModule, ABC):
    """How one replicate is drawn, selected and analysed. A subclass must define only `replicate`."""

    element_count: int = 100
    """Approximate number of random elements per replicate. It sets the batch size on a CPU."""
    is_iterative: bool = False
    """Whether solver step counts vary widely between replicates, so that a CPU should not batch them."""
    accept_key: Callable[[Array], Array] | None = None
    """An optional inexpensive predicate on a key. `replicate` receives only the keys that it accepts."""
    log_envelope: ArrayLike = 0.0
    """log(selection probability / fraction of keys that give a selection); 0 without importance sampling."""

    @abstractmethod
    def replicate(self, key: Array) -> Replicate:
        """Simulate one analysis. It must be a pure JAX function of `key`, with fixed shapes."""

    def increase_capacity(self) -> Design | None:
        """Return a copy on which to retry a replicate with `Status.OVER_CAPACITY`, or None at the limit."""
        return None

    def get_labels(self) -> tuple[str, str]:
        """Return the values of the study's `setting` and `errors` columns."""
        return self.name or type(self).__name__, getattr(getattr(self, "errors", None), "name", "")


class FunctionDesign(Design):
    """A design whose `replicate` is a given function."""

    def __init__(self, function: Callable[[Array], Replicate]) -> None:
        self.function, self.name = function, getattr(function, "__name__", "")

    def replicate(self, key: Array) -> Replicate:
        return self.function(key)
