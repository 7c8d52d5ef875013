"""The choice of device, on a host that pretends to have two GPUs."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

import carvejax as cj
from carvejax.numerics import devices

GPUS = [SimpleNamespace(platform="gpu"), SimpleNamespace(platform="gpu")]


@pytest.fixture
def cpus(monkeypatch):
    real_cpus = jax.local_devices(backend="cpu")
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: real_cpus if backend == "cpu" else GPUS)
    return real_cpus


def test_only_large_work_goes_to_the_accelerators(cpus):
    assert devices.choose_devices(0.01) == cpus
    assert devices.choose_devices(100.0) == GPUS
    with jax.default_device(cpus[0]):
        assert devices.choose_devices(100.0) == cpus[:1]


def test_small_analyses_never_use_an_accelerator(cpus):
    # JAX would reject the pretended devices.
    X = np.random.default_rng(0).normal(size=(80, 6))
    assert cj.carve_lasso(X[:, 1:], X[:, 0] + X[:, 1]).summary().index[0] == 0
    assert len(cj.carve_summaries([3.0], 1.0, [2.0], 1.0).summary()) == 1


def test_strategy_follows_the_platform_that_a_program_is_lowered_for(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    program = jax.jit(
        lambda x: devices.dispatch_by_platform(lambda: jax.numpy.sin(x), lambda: jax.numpy.cos(x))
    )
    for platform, used, unused in (
        ("cpu", "stablehlo.sine", "stablehlo.cosine"),
        ("cuda", "stablehlo.cosine", "stablehlo.sine"),
    ):
        text = program.trace(1.0).lower(lowering_platforms=(platform,)).as_text()
        assert used in text and unused not in text
