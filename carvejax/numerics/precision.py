"""Checks and conversions for 64-bit arithmetic. They never change JAX's global configuration."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def require_x64() -> None:
    """Raise `RuntimeError` unless JAX's 64-bit mode is enabled."""
    if jax.dtypes.canonicalize_dtype(float) != jnp.float64:
        raise RuntimeError(
            "carvejax's pure functions require 64-bit floats, but jax_enable_x64 is False. Call "
            "jax.config.update('jax_enable_x64', True) at startup, or put the whole computation, "
            "including any jit or grad, inside `with jax.enable_x64(True):`."
        )


def convert_to_float64(*values: ArrayLike) -> list[jax.Array]:
    """Return each value as a float64 JAX array. Requires 64-bit mode."""
    require_x64()
    return [jnp.asarray(value, dtype=jnp.float64) for value in values]
