import jax
import numpy as np
import pytest

from carvejax.numerics import devices
from carvejax.numerics.batching import map_where


@pytest.mark.parametrize("is_accelerator", [False, True])
@pytest.mark.parametrize("masked_fraction", [0.0, 0.03, 0.6, 1.0])
def test_map_where_updates_only_masked_rows_under_nested_vmap(monkeypatch, is_accelerator, masked_fraction):
    monkeypatch.setattr(devices, "is_accelerator", lambda device: is_accelerator)
    rng = np.random.default_rng(0)
    shared, rows = rng.normal(size=(7, 3)), rng.normal(size=(5, 7, 40, 3))
    mask, default = rng.random((5, 7, 40)) < masked_fraction, rng.normal(size=40)

    def map_problem(shared, rows, mask):
        return map_where(lambda shared, row: shared @ row, shared, rows, mask, default)

    with devices.use_device(jax.local_devices()[0]):
        actual = jax.jit(jax.vmap(jax.vmap(map_problem), (None, 0, 0)))(shared, rows, mask)
    expected = np.where(mask, np.einsum("bk,abrk->abr", shared, rows), default)
    np.testing.assert_allclose(actual, expected, atol=1e-14)
