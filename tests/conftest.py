import json
import os
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import jax
import pytest
from hypothesis import HealthCheck, settings

from carvejax.api import batch_runner
from carvejax.numerics import compiling, devices

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=15, database=None,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
settings.load_profile("seeded")

TEST_DIRECTORY = Path(__file__).parent

# Most of the suite's time is compilation.
os.environ.setdefault(
    "XLA_FLAGS", " ".join(f"--{k}={v}".lower() for k, v in compiling.FAST_COMPILE_OPTIONS.items())
)


def pytest_configure(config):
    """Share one compilation cache, which starts empty, among workers, subprocesses and notebook kernels."""
    if not hasattr(config, "workerinput"):
        cache_directory = tempfile.TemporaryDirectory(prefix="carvejax-tests-")
        config.add_cleanup(cache_directory.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache_directory.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def get_unoptimized_options(platform):
    options = compiling.get_compiler_options(platform)
    return options and options | {"xla_backend_optimization_level": 0}


@cache
def get_unoptimized_jitted(function, platform, *static_argnames):
    return jax.jit(
        function, static_argnames=static_argnames, compiler_options=get_unoptimized_options(platform)
    )


@pytest.fixture(scope="session")
def disable_optimization():
    """A context in which LLVM does not optimise, so programs compile a third faster and run slower.

    The programs of single analyses, which many tests share and call often, keep their own options.
    """

    @contextmanager
    def apply_options():
        was_disabled = jax.config.read("jax_disable_most_optimizations")
        jax.config.update("jax_disable_most_optimizations", True)
        try:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(batch_runner, "get_jitted", get_unoptimized_jitted)
                patch.setattr("carvejax.simulate.workers.get_compiler_options", get_unoptimized_options)
                yield
        finally:
            jax.config.update("jax_disable_most_optimizations", was_disabled)

    return apply_options


@pytest.fixture
def unoptimized(disable_optimization):
    """For a test that compiles a large program and runs it only a few times."""
    with disable_optimization():
        yield


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def accelerator_strategy(monkeypatch):
    """Trace with the batching strategy of an accelerator, in 64 bits, on the default device."""
    monkeypatch.setattr(devices, "is_accelerator", lambda device: True)
    with devices.use_device(jax.local_devices()[0]):
        yield


@pytest.fixture(scope="session")
def reference():
    return lambda name: json.loads((TEST_DIRECTORY / "reference" / f"{name}.json").read_text())


@pytest.fixture(scope="session")
def shared_data():
    """The directory of public data sets, which is kept outside the repository."""
    directory = TEST_DIRECTORY.parents[1] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return directory
