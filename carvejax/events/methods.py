"""The methods that turn a selection event into a law."""

from dataclasses import dataclass

from carvejax.errors import InputError, Parameter
from carvejax.orthant.method import OrthantMethod
from carvejax.orthant.probability import ORTHANT_METHODS


@dataclass(frozen=True)
class Bivariate:
    """Condition also on the part of T that the target does not move (Panigrahi, Fry and Taylor 2024).

    The law then has a closed form. It is exact, but it conditions on more, so its intervals are longer.
    """


Method = OrthantMethod | Bivariate
METHODS: dict[str, Method] = {**ORTHANT_METHODS, "bivariate": Bivariate()}


def resolve_method(method: str | Method) -> Method:
    resolved = METHODS.get(method) if isinstance(method, str) else method
    if not isinstance(resolved, Method):
        raise InputError(
            Parameter("method"), f" must be one of {list(METHODS)} or such an object; got {method!r}."
        )
    return resolved
