"""The base class of objects that pass through jit, so that changing only their arrays compiles nothing."""

import copy
from typing import Any, Self

import jax
import numpy as np

from carvejax.errors import InputError


class PyTreeModule:
    """Every subclass is a pytree of its attributes.

    Arrays, other `PyTreeModule`s and tuples of those are traced. `name` is left out. Any other
    attribute is static: it must be hashable, and a new value compiles a new program.
    """

    name: str = ""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, _flatten_module, cls._unflatten_module)

    @classmethod
    def _unflatten_module(cls, layout: tuple[tuple, tuple], leaves: Any) -> Self:
        module = object.__new__(cls)
        vars(module).update(layout[1], _traced_names=layout[0], **dict(zip(layout[0], leaves, strict=True)))
        return module

    def get_name(self) -> str:
        return self.name or type(self).__name__

    def replace_fields(self, **attributes: Any) -> Self:
        """Return a shallow copy with the given attributes."""
        module = copy.copy(self)
        vars(module).pop("_traced_names", None)
        vars(module).update(attributes)
        return module


def _is_traced(value: Any) -> bool:
    if isinstance(value, tuple):
        return bool(value) and all(map(_is_traced, value))
    return isinstance(value, np.ndarray | jax.Array | PyTreeModule)


def _flatten_module(module: PyTreeModule) -> tuple[list[Any], tuple[tuple, tuple]]:
    attributes = {key: value for key, value in sorted(vars(module).items()) if key != "name"}
    # JAX rebuilds pytrees around placeholders, which must flatten as the arrays did.
    traced_names = attributes.pop("_traced_names", None) or tuple(
        key for key, value in attributes.items() if _is_traced(value)
    )
    leaves = [attributes.pop(key) for key in traced_names]
    for key, value in attributes.items():
        try:
            hash(value)
        except TypeError:
            raise InputError(
                f"{type(module).__name__}.{key} is a {type(value).__name__}, which cannot be hashed. Make it "
                "a NumPy array, a tuple or a frozen dataclass."
            ) from None
    return leaves, (traced_names, tuple(attributes.items()))
