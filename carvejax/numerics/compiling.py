"""XLA options for programs of many small kernels on a CPU."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax

FAST_COMPILE_OPTIONS: dict[str, Any] = {}
"""LLVM's higher optimisation levels cost seconds on such programs, and gain nothing."""
_SINGLE_CORE_OPTIONS: dict[str, Any] = {}
"""Each call keeps to one core, in program order, and small matrix products skip a library's set-up."""

# XLA refuses an option that it does not know, so these are set only for releases known to have them.
if jax.__version_info__ < (0, 13):
    FAST_COMPILE_OPTIONS |= {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}
    _SINGLE_CORE_OPTIONS |= {
        "xla_cpu_multi_thread_eigen": False,
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE",
    }


def get_compiler_options(platform: str) -> dict[str, Any] | None:
    return FAST_COMPILE_OPTIONS | _SINGLE_CORE_OPTIONS if platform == "cpu" else None


@cache
def get_jitted(function: Callable[..., Any], platform: str, *static_argnames: str) -> Callable[..., Any]:
    """Return `function` under jit, with the compiler options for `platform`. It cannot be nested in jit."""
    return jax.jit(function, static_argnames=static_argnames, compiler_options=get_compiler_options(platform))
