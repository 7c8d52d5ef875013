"""`carve_multisplit` must aggregate the single analyses of its seeds."""

import numpy as np
import pandas as pd
import pytest

import carvejax as cj

ROW_COUNT = 150


def draw_data(seed, column_count=10, family="gaussian"):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(ROW_COUNT, column_count)) + 0.7 * rng.normal(size=(ROW_COUNT, 1))
    eta = X[:, :4] @ [0.8, -0.5, 0.3, 0.2]
    y = rng.poisson(np.exp(eta / 2)) if family == "poisson" else 5 + 2 * (eta + rng.normal(size=ROW_COUNT))
    return X * np.geomspace(3, 0.5, column_count) + 2, y


@pytest.mark.parametrize(
    ("options", "column_count", "target"),
    [
        ({}, 10, "full"),
        ({"standardize": False, "keep": [7], "groups": np.arange(ROW_COUNT) // 2}, 10, "full"),
        ({"penalty": 0.2, "l1_ratio": 0.6, "intercept": False}, 10, "full"),
        ({"sigma": 2.0, "positive": True, "penalty_weights": [1, 1, 0.5, 2, np.inf, *[1] * 35]}, 40, "full"),
        ({"penalty": 0.2, "sample_weight": np.linspace(0.5, 2, ROW_COUNT)}, 10, "full"),
        ({"family": "poisson"}, 10, "full"),
        ({"selector": cj.Stepwise()}, 10, "full"),
        ({}, 200, "selected"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else None,
)
def test_summary_is_the_majority_of_single_analyses(options, column_count, target):
    X, y = draw_data(0, column_count, options.get("family"))
    fit = cj.carve_multisplit(X, y, 5, **options)
    table, multiplier = fit.summary(0.9), 5 / 3
    lower, upper, greater, less = np.full((4, 5, column_count), np.inf) * [[[-1]], [[1]], [[1]], [[1]]]
    for index, seed in enumerate(fit.seeds):
        single = cj.carve_lasso(X, y, seed=seed, target=target, **options)
        columns, factor = single.selected, multiplier * len(single.selected)
        lower[index, columns], upper[index, columns] = single.interval(1 - 0.1 / factor)
        greater[index, columns] = factor * single.pvalue(alternative="greater")
        less[index, columns] = factor * single.pvalue(alternative="less")

    assert fit.target == target
    assert (table.adjusted_pvalue < 0.1).any()
    np.testing.assert_array_equal(table.selection_frequency, np.isfinite(upper).mean(0))
    np.testing.assert_allclose(table[["lower", "upper"]].T, np.median([lower, upper], 1), atol=1e-5)
    expected = np.minimum(2 * np.median([greater, less], 1).min(0), 1)
    np.testing.assert_allclose(table.adjusted_pvalue, expected, rtol=1e-4)


def test_limit_reaches_zero_at_the_level_of_the_pvalue():
    fit = cj.carve_multisplit(*draw_data(1), 20)
    pvalues = fit.summary().adjusted_pvalue
    pvalues = pvalues[pvalues.between(1e-9, 0.9)]
    assert len(pvalues)
    for column, pvalue in pvalues.items():
        assert abs(fit.summary(1 - pvalue).loc[column, ["lower", "upper"]]).min() < 1e-6


def test_pure_noise_is_rarely_significant_and_seeds_differ():
    rng = np.random.default_rng(2)
    fits = [
        cj.carve_multisplit(*np.split(rng.normal(size=(60, 13)), [12], 1), 9, penalty=0.15) for _ in range(60)
    ]
    assert np.mean([(fit.summary().adjusted_pvalue < 0.2).any() for fit in fits]) <= 0.2
    assert not set(fits[0].seeds) & set(cj.carve_multisplit(*draw_data(2), 9, seed=1).seeds)


def test_frame_with_a_rare_level_missing_values_and_a_function():
    X, y = draw_data(3, 4)
    frame = pd.DataFrame(X, columns=["<a>", "b", "c", "d"]).assign(y=y, rare=np.arange(ROW_COUNT) == 9)
    frame.loc[0, "b"] = np.nan
    fit = cj.carve_multisplit(frame, "y", 12, missing="drop")
    assert fit.summary().index.tolist() == ["<a>", "b", "c", "d", "rare"]
    assert "model with every column" in str(fit)
    assert "Rows dropped for missing values: 1" in str(fit)
    assert "&lt;a&gt;" in fit._repr_html_()
    assert fit.plot().get_yticklabels()[0].get_text() == "<a> (100%)"

    fit = cj.carve_multisplit(
        frame, "y", 3, missing="drop", selector=lambda X, y: [X.columns[0]], target="selected"
    )
    assert fit.selection_frequency.tolist() == [1, 0, 0, 0, 0]
    assert "screening assumption" in fit.notes[0]


def test_collinear_columns_change_only_the_default_target():
    X, y = draw_data(4)
    X = np.column_stack([X, X[:, 5] - X[:, 6]])
    fit = cj.carve_multisplit(X, y, 3)
    assert fit.target == "selected"
    assert "determined by the others" in fit.notes[1]
    with pytest.raises(cj.InputError, match="determined by the others"):
        cj.carve_multisplit(X, y, 3, target="full")


def test_failed_splits_select_nothing_and_warn():
    X, _ = draw_data(5, 4)
    y = np.where(np.arange(ROW_COUNT) < 6, 9, 0)
    with pytest.warns(cj.CarvingWarning, match=r"\d+ of 20 splits failed.*no events"):
        fit = cj.carve_multisplit(X, y, 20, family="poisson", keep=[0])
    assert 0.5 < fit.selection_frequency[0] < 1


@pytest.mark.parametrize(
    ("options", "parameter"),
    [
        ({"split_count": 0}, "split_count"),
        ({"split_count": 1001}, "split_count"),
        ({"pilot": np.arange(ROW_COUNT) < 100}, "pilot"),
        ({"pilot": 0.001}, "pilot"),
        ({"target": "all"}, "target"),
        ({"seed": -1}, "seed"),
        ({"selector": [0, 1]}, "selector"),
        ({"selector": lambda X, y: [99]}, "selector"),
        ({"splits": 5}, "splits"),
    ],
)
def test_invalid_arguments_raise(options, parameter):
    with pytest.raises(cj.InputError) as error:
        cj.carve_multisplit(*draw_data(6), **options)
    assert error.value.parameter == parameter
