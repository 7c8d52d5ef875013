import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import carvejax as cj

FAMILIES = st.sampled_from(["gaussian", "binomial", "poisson", "cox"])
SEEDS = st.integers(0, 10**6)
PILOT = np.arange(160) < 120


def draw_data(seed, family="gaussian"):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(160, 8))
    eta = X[:, :3] @ [0.9, -0.7, 0.4]
    return X, {
        "gaussian": eta + rng.normal(size=160),
        "binomial": rng.logistic(size=160) < eta,
        "poisson": rng.poisson(np.exp(eta / 1.5)),
        "cox": (np.ceil(9 * rng.exponential(np.exp(-eta))), rng.random(160) < 0.8),
    }[family]


def assert_valid_summary(fit):
    table = fit.summary(0.9)
    assert len(table)
    assert np.isfinite(table[["estimate", "lower", "upper", "mle", "neg_log10_pvalue"]]).all(axis=None)
    assert ((table.lower < table.estimate) & (table.estimate < table.upper)).all()
    assert ((table.pvalue < 0.1) == ((table.lower > 0) | (table.upper < 0))).all()


@given(SEEDS, FAMILIES, st.sampled_from([1e-5, 0.03, "theory"]))
def test_intervals_are_equivariant_to_affine_maps_of_columns(seed, family, penalty):
    X, y = draw_data(seed, family)
    factors = np.array([-1e8, 1e-8, -1, 1, 1, -3, 1e4, 1])
    expected = cj.carve_lasso(X, y, penalty=penalty, family=family)
    transformed = cj.carve_lasso(
        X * factors + [0, 0, 0, 1e7, 0, 0, 0, -1e6], y, penalty=penalty, family=family
    )
    assert_valid_summary(transformed)
    assert transformed.selected.tolist() == expected.selected.tolist()
    confidence_limits = np.sort(np.array(transformed.interval()) * factors[transformed.selected], 0)
    np.testing.assert_allclose(confidence_limits, expected.interval(), atol=1e-5)


@given(SEEDS, FAMILIES)
def test_duplicate_and_constant_columns_do_not_change_result(seed, family):
    X, y = draw_data(seed, family)
    padded = np.column_stack([X, X[:, 0], -X[:, 1], np.full(160, 0.1), np.zeros(160)])
    expected, fit = (cj.carve_lasso(table, y, penalty=0.03, family=family) for table in (X, padded))
    assert fit.selected.tolist() == expected.selected.tolist()
    np.testing.assert_allclose(fit.interval(), expected.interval(), atol=1e-5)


@given(SEEDS, FAMILIES, st.sampled_from([0.0, 1e-9, 1e-6, 1e-4, 1e-2]), st.sampled_from([1.0, 0.5]))
def test_nearly_collinear_columns_give_finite_intervals(seed, family, perturbation, l1_ratio):
    X, y = draw_data(seed, family)
    X[:, 5] = X[:, 0] + perturbation * X[:, 5]
    X[:, 6] = X[:, 1] - X[:, 2] + perturbation * X[:, 6]
    assert_valid_summary(cj.carve_lasso(X, y, penalty=0.005, family=family, l1_ratio=l1_ratio))


@given(SEEDS, FAMILIES)
def test_dummy_that_is_zero_in_fresh_rows_has_infinite_split_se(seed, family):
    X, y = draw_data(seed, family)
    X[:, 0] = (X[:, 0] > 0.3) & PILOT
    fit = cj.carve_lasso(X, y, PILOT, 0.002, family)
    assert_valid_summary(fit)
    assert np.isinf(fit.split.se).tolist() == (fit.selected == 0).tolist()


@given(SEEDS, st.sampled_from(["ep", "barrier", "bivariate"]))
def test_more_selected_columns_than_fresh_rows_give_finite_intervals(seed, method):
    X, y = draw_data(seed)
    assert_valid_summary(cj.carve_lasso(X, y, np.arange(160) < 156, 1e-3, method=method))


@pytest.mark.parametrize("family", ["binomial", "poisson", "cox"])
def test_separation_warns_by_column_and_keeps_other_intervals_finite(family):
    X, y = draw_data(0, family)
    no_event = np.asarray(y[1] if family == "cox" else y) == 0
    table = pd.DataFrame(X).assign(rare=no_event & (np.arange(160) % 3 == 0))
    with pytest.warns(cj.CarvingWarning, match="rare cannot be estimated.*separated"):
        summary = cj.carve_lasso(table, y, penalty=0.01, family=family).summary()
    assert summary.loc["rare", ["lower", "upper", "pvalue"]].tolist() == [-np.inf, np.inf, 1.0]
    assert np.isfinite(summary.drop("rare")[["lower", "upper"]]).all(axis=None)


def test_exact_fit_has_zero_width_and_constant_response_selects_nothing():
    X, _ = draw_data(0)
    exact = cj.carve_lasso(X, X[:, 0] - 2 * X[:, 3])
    np.testing.assert_allclose(exact.interval(), [[1, -2]] * 2, atol=1e-8)
    assert "exactly" in exact.notes[-1]
    assert cj.carve_lasso(X, np.ones(160)).summary().empty


def test_frames_are_encoded_and_named():
    X, y = draw_data(0)
    site = np.array(["north", "east", "west"])[np.arange(160) % 3]
    columns = {"dose": X[:, 0], "site": site, "sick": X[:, 1] > 0, "y": y + 2 * (site == "west")}
    encoded = np.column_stack([X[:, 0], site == "north", site == "west", X[:, 1] > 0])
    expected = cj.carve_lasso(encoded, columns["y"], keep=[1, 2]).summary()
    for frame in (
        pd.DataFrame(columns),
        pl.DataFrame(columns),
        pl.DataFrame(columns).cast({"site": pl.Categorical}),
    ):
        summary = cj.carve_lasso(frame, "y", keep="site").summary()
        assert summary.index.tolist() == ["dose", "site[north]", "site[west]", "sick"]
        np.testing.assert_allclose(summary, expected)


def test_duplicate_column_names_are_made_unique():
    X, y = draw_data(0)
    assert cj.carve_lasso(pd.DataFrame(X[:, :3], columns=["a", "a", "a.1"]), y).names.tolist() == [
        "a",
        "a.2",
        "a.1",
    ]


def test_missing_values_are_an_error_unless_dropped_and_counted():
    X, y = draw_data(0)
    X[[3, 130], 2], y[5] = np.nan, np.nan
    table = pd.DataFrame(X).add_prefix("x")
    with pytest.raises(cj.InputError, match=r"y \(1, first at row 5\), X column 'x2' \(2, first at row 3\)"):
        cj.carve_lasso(table, y)
    fit, complete_mask = cj.carve_lasso(table, y, PILOT, missing="drop"), np.isfinite(X[:, 2] + y)
    assert fit.details["rows dropped"] == 3
    np.testing.assert_allclose(
        fit.interval(), cj.carve_lasso(X[complete_mask], y[complete_mask], PILOT[complete_mask]).interval()
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"y": np.ones(5)}, "y has length 5"),
        ({"y": np.where(np.arange(160) == 9, np.inf, 1.0)}, "y must be finite.*row 9"),
        ({"pilot": np.zeros(160, bool)}, "pilot stage is empty"),
        ({"pilot": np.arange(160)}, "mask"),
        ({"penalty": -1.0}, "penalty"),
        ({"penalty": "aic"}, "penalty"),
        ({"sigma": 0.0}, "sigma"),
        ({"family": "gamma"}, "family"),
        ({"family": "binomial"}, "two values"),
        ({"family": "poisson"}, "count"),
        ({"family": "cox"}, "time, event"),
        ({"family": "binomial", "y": np.arange(160) < 30, "pilot": PILOT}, "fresh rows have no events"),
        ({"keep": ["age"]}, "keep has 'age'"),
        ({"groups": np.arange(160) % 9, "pilot": PILOT}, "within a group"),
        ({"X": pd.DataFrame({"a": ["1.5"] * 159 + ["n/a?"]})}, "column 'a' is mostly numbers, but row 159"),
        ({"X": pd.DataFrame({"id": [f"p{i}" for i in range(160)]})}, "identifier"),
        ({"X": np.broadcast_to(1.0, (160, 10**8))}, "cells"),
    ],
)
def test_input_errors_name_the_cause(override, message):
    X, y = draw_data(0)
    with pytest.raises(cj.InputError, match=message):
        cj.carve_lasso(**{"X": X, "y": y} | override)
