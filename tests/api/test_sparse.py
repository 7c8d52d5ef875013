"""Sparse and many-level input gives the dense answer, in memory that follows its non-zeros."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import carvejax as cj
from carvejax.data import samples, storage


@pytest.fixture
def sparse_storage(monkeypatch):
    monkeypatch.setattr(storage, "_MIN_SPARSE_CELLS", 0)


def draw_sparse_data():
    rng = np.random.default_rng(0)
    X = rng.normal(1, 1, (400, 130)) * (rng.random((400, 130)) < 0.1)
    X[:, 3], X[:, 4], X[:, 5], X[:, 6] = rng.normal(1e8, 1, 400), 0.1, 0.0, X[:, 0]
    return X, X[:, 0] - X[:, 1] + 0.5 * (X[:, 3] - 1e8) + rng.normal(size=400)


@pytest.mark.parametrize(
    "options",
    [
        {}, {"penalty": "cv"}, {"screen": 4, "keep": [7]}, {"family": "binomial", "l1_ratio": 0.5},
        {"family": "cox"}, {"family": "cox", "screen": 3}, {"intercept": False}, {"randomization": 0.3},
        {"missing": "drop"},
    ],
    ids=str,
)  # fmt: skip
def test_sparse_lasso_equals_dense(sparse_storage, options):
    X, y = draw_sparse_data()
    y = {"binomial": y > 0, "cox": (np.exp(y), np.arange(400) % 5 > 0)}.get(options.get("family"), y)
    if "missing" in options:
        X[9, 2] = np.nan
    actual, expected = (cj.carve_lasso(X, y, method="bivariate", **options) for X in (sparse.csr_array(X), X))
    assert len(expected)
    pd.testing.assert_frame_equal(actual.summary(), expected.summary(), rtol=1e-5)


def test_sparse_batch_equals_dense(sparse_storage):
    X, y = draw_sparse_data()
    batch = cj.carve_lasso_batch(sparse.csr_array(X), y, seed=range(24), method="bivariate")
    expected = cj.carve_lasso(X, y, seed=23, method="bivariate").summary()
    np.testing.assert_allclose(batch.summary().loc[23], expected, rtol=1e-5)


def test_sparse_dummies_equal_dense(monkeypatch):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"site": pd.Categorical(rng.integers(40, size=900)), "age": rng.normal(size=900)})
    y = frame.age + 3 * (frame.site == 7) + rng.normal(size=900)
    frame.loc[4, "site"] = np.nan
    expected = cj.carve_lasso(frame, y, method="bivariate", missing="drop")
    monkeypatch.setattr(storage, "_MIN_SPARSE_CELLS", 0)
    actual = cj.carve_lasso(frame, y, method="bivariate", missing="drop")
    assert "site[7]" in actual.names and actual.details["rows dropped"] == 1
    pd.testing.assert_frame_equal(actual.summary(), expected.summary(), rtol=1e-6)


def test_sparse_means_equal_dense(sparse_storage, monkeypatch):
    X = draw_sparse_data()[0][:, 7:]
    expected = cj.carve_means(X, rule=cj.TopK(3)).summary()
    monkeypatch.setattr(samples, "_BLOCK_ELEMENTS", 400 * 50)
    pd.testing.assert_frame_equal(cj.carve_means(sparse.csr_array(X), rule=cj.TopK(3)).summary(), expected)


@pytest.mark.parametrize("is_categorical", [False, True])
def test_memory_follows_non_zeros(is_categorical):
    rng = np.random.default_rng(0)
    codes = rng.integers(1500, size=30_000)
    X = pd.DataFrame({"site": pd.Categorical(codes)})
    X = X if is_categorical else sparse.csr_array((np.ones(30_000), (np.arange(30_000), codes)))
    y = 5 * (codes == 3) + rng.normal(size=30_000)
    tracemalloc.start()
    fit = cj.carve_lasso(X, y, method="bivariate")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ("site[3]" if is_categorical else 3) in fit.names
    assert peak_bytes < 0.1 * 8 * 30_000 * 1500


def test_sparse_input_that_must_be_dense_is_refused_before_allocation():
    with pytest.raises(cj.InputError, match="500,000,000 cells"):
        cj.simulate.Resample(sparse.eye_array(100_000, format="csr"), np.arange(100_000))
