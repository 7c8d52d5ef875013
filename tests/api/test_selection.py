import itertools
import os
import zlib

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import carvejax as cj
from carvejax.api import user_selector

LIMITS, SPLIT_LIMITS = ["lower", "upper"], ["split_lower", "split_upper"]
RNG = np.random.default_rng(11)
X = RNG.normal(size=(160, 6))
Y = X @ [0.5, -0.3, 0.2, 0, 0, 0] + RNG.normal(size=160)
FRAME = pd.DataFrame(X, columns=list("abcdef"))


def select_by_threshold(X, y):
    return abs((y - y.mean()) @ X) > 0.16 * len(y)


def hash_array(values):
    return zlib.crc32(np.ascontiguousarray(values).tobytes())


@pytest.mark.parametrize("pilot_mean", [0.21, 0.3, -0.25])
def test_threshold_function_gives_the_two_stage_interval(pilot_mean):
    is_pilot = np.arange(160) < 100
    y = np.where(is_pilot, Y - Y[:100].mean() + pilot_mean, Y)
    fit = cj.carve_selection(
        np.ones((160, 1)), y, lambda _, y: [abs(y.mean()) > 0.2], is_pilot, intercept=False, sigma=1.0
    )
    expected = cj.carve_summaries([pilot_mean], [0.1], [y[100:].mean()], [60**-0.5], cj.Threshold(2.0))
    np.testing.assert_allclose(fit.interval(0.9), expected.interval(0.9), atol=0.01 * fit.naive.se[0])


def test_selector_that_ignores_the_data_gives_the_usual_interval():
    table = cj.carve_selection(X, Y, lambda X, y: [0, 4], sigma=1.0).summary()
    np.testing.assert_allclose(table[LIMITS], table[["naive_lower", "naive_upper"]], atol=1e-7)


@pytest.mark.parametrize(
    "selector",
    [["a", "d"], np.array([0, 3]), lambda X, y: [0, 3] if hash_array(y) == hash_array(Y[:120]) else [1]],
)
def test_chosen_set_and_chaotic_selector_give_the_split_interval(selector):
    fit = cj.carve_selection(FRAME, Y, selector, np.arange(160) < 120)
    table = fit.summary()
    assert table.index.tolist() == ["a", "d"] and "split interval is reported for a, d" in fit.notes[-1]
    np.testing.assert_array_equal(table[LIMITS], table[SPLIT_LIMITS])


def test_pivot_is_uniform_after_a_selector_with_fine_noise():
    def select_noisily(_, y):
        return [y.mean() * len(y) ** 0.5 + 2 * hash_array(y) / 2**32 > 3]

    rng, pivots, ratios = np.random.default_rng(3), [], []
    for y in rng.normal(size=(4000, 20)):
        if select_noisily(None, y[:15])[0]:
            fit = cj.carve_selection(
                np.ones((20, 1)), y, select_noisily, np.arange(20) < 15, intercept=False, sigma=1.0
            )
            pivots.append(fit.pivot(0.0)[0])
            ratios.append(np.ptp(fit.interval(0.9)) / (2 * 1.645 * fit.split.se[0]))
    assert len(pivots) > 120 and stats.kstest(pivots, "uniform").pvalue > 0.01
    assert np.median(ratios) < 0.95


def test_every_form_of_output_gives_one_result_within_the_call_budget():
    calls = itertools.count()
    expected = cj.carve_selection(FRAME, Y, lambda X, y: (next(calls), select_by_threshold(X.values, y))[1])
    assert len(expected) > 1 and next(calls) <= 60 * len(expected)
    for convert in (
        lambda X, mask: X.columns[mask],
        lambda X, mask: set(X.columns[mask]),
        lambda X, mask: np.nonzero(mask),
        lambda X, mask: dict(zip(X.columns, mask, strict=True)),
        lambda X, mask: pd.Series(mask, X.columns)[::-1],
    ):
        fit = cj.carve_selection(FRAME, Y, lambda X, y, f=convert: f(X, select_by_threshold(X.values, y)))
        pd.testing.assert_frame_equal(fit.summary(), expected.summary())


def test_jax_selector_is_searched_in_batches():
    calls = itertools.count()
    fit = cj.carve_selection(FRAME, Y, lambda X, y: (next(calls), select_by_threshold(jnp.copy(X), y))[1])
    assert next(calls) < 15
    np.testing.assert_allclose(fit.summary(), cj.carve_selection(X, Y, select_by_threshold).summary())


def test_slow_selector_runs_in_other_processes_with_a_progress_bar(monkeypatch, tmp_path, capsys):
    def select_and_record(X, y):
        (tmp_path / str(os.getpid())).touch()
        return abs((y - y.mean()) @ X) > 0.16 * len(y)

    expected = cj.carve_selection(X, Y, select_by_threshold).summary()
    monkeypatch.setattr(user_selector, "_MIN_PARALLEL_SECONDS", 0.0)
    fit = cj.carve_selection(X, Y, select_and_record, workers=2, progress=True)
    pd.testing.assert_frame_equal(fit.summary(), expected)
    assert len(list(tmp_path.iterdir())) > 1 and "selections" in capsys.readouterr().err


def test_selector_that_is_random_only_near_an_edge_is_an_error():
    rng = np.random.default_rng(0)
    with pytest.raises(cj.InputError, match=r"is not deterministic.*random_state"):
        cj.carve_selection(X, Y, lambda X, y: [0] if y @ X[:, 0] > 20 + rng.normal() else [])


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (["a", "z"], "returned 'z', which is not a column"),
        ([0, 6], "returned 6, which is outside the column indices 0 to 5"),
        ([-1], "returned -1"),
        (np.ones(5, bool), "a mask of length 5, but X has 6 columns"),
        ([1, 0, 0, 1, 0, 0], "looks like a mask"),
        ([0.5], r"returned \[0.5\], which is not column indices"),
        (None, "returned None"),
        (pd.Series({"a": 1, "c": 2}), "has numbers by name"),
        (KeyError("age"), r"raised KeyError\('age'\)"),
    ],
)
def test_bad_output_names_the_selector_and_the_value(output, message):
    def choose_columns(X, y):
        if isinstance(output, Exception):
            raise output
        return output

    with pytest.raises(cj.InputError, match=f"selector choose_columns .*{message}"):
        cj.carve_selection(FRAME, Y, choose_columns)


def test_selector_sees_only_the_pilot_and_cannot_change_the_data():
    original, groups, sizes = X.copy(), np.arange(160) // 4, set()

    def overwrite_data(X, y):
        sizes.add(len(X))
        mask = select_by_threshold(X, y)
        X[:], y[:] = 0, 0
        return mask

    fit = cj.carve_selection(X, Y, overwrite_data, keep=[5], groups=groups)
    assert (
        sizes == {fit.pilot.sum()} and 5 in fit.selected and not np.ptp(fit.pilot.reshape(-1, 4) * 1, 1).any()
    )
    np.testing.assert_array_equal(X, original)


@pytest.mark.parametrize("is_discrete", [False, True])
@pytest.mark.parametrize("family", ["binomial", "poisson", "cox"])
def test_perturbed_data_give_the_built_in_interval(family, is_discrete):
    rng = np.random.default_rng(5)
    x = rng.normal(size=(1200, 1))
    x = 2.0 * (x > 0) - 1 if is_discrete else x
    rate, seen_values = np.exp(0.1 * x[:, 0]), set()
    y = {
        "binomial": rng.random(1200) < rate / (1 + rate),
        "poisson": rng.poisson(rate / 4),
        "cox": (np.ceil(20 * rng.exponential(1 / rate)), rng.random(1200) < 0.3),
    }[family]

    def compute_score(X, y):
        seen_values.update(X[:5, 0])
        if family == "cox":
            bins = np.unique(y[0], return_inverse=True)[1]
            y = y[1] - (np.bincount(bins, y[1]) / np.bincount(bins)[::-1].cumsum()[::-1]).cumsum()[bins]
        return abs((y - y.mean()) @ X[:, 0]) / len(X) / X.std()

    pilot = np.arange(1200) < 900
    penalty = 0.8 * compute_score(x[pilot], tuple(v[pilot] for v in y) if family == "cox" else y[pilot])
    options = {"pilot": pilot, "family": family, "ties": "breslow"}
    fit = cj.carve_selection(x, y, lambda X, y: [compute_score(X, y) > penalty], **options)
    expected = cj.carve_selection(x, y, cj.GroupLasso(penalty), **options)
    np.testing.assert_allclose(fit.interval(0.9), expected.interval(0.9), atol=0.15 * fit.naive.se[0])
    assert seen_values <= {-1, 1} or not is_discrete


def test_batch_matches_single_analyses_and_a_study_is_refused():
    batch = cj.carve_lasso_batch(X, np.column_stack([Y, -Y]), selector=cj.Stepwise())
    expected = cj.carve_selection(X, -Y, cj.Stepwise()).summary()
    np.testing.assert_allclose(batch.summary().loc[1], expected, rtol=1e-6)
    with pytest.raises(cj.InputError, match="cannot run under jit or in a study"):
        cj.simulate.study(cj.simulate.Lasso(40, 8, selector=cj.Stepwise()))


def test_pipeline_columns_are_followed_by_name():
    reorder = make_column_transformer((StandardScaler(), ["f", "e"]), remainder="passthrough")
    pipeline = make_pipeline(reorder, SelectKBest(f_regression, k=1))
    expected = cj.carve_selection(FRAME, Y, pipeline[-1]).summary()
    pd.testing.assert_frame_equal(cj.carve_selection(FRAME, Y, pipeline, workers=1).summary(), expected)
    with pytest.raises(cj.InputError, match="selects 'pca0', which is not a column of X"):
        cj.carve_selection(FRAME, Y, make_pipeline(PCA(1), SelectKBest(f_regression, k=1)))


@pytest.mark.parametrize("groups", [{"g": ["a", "d"], "h": ["a", "e"]}, {"b": ["a", "d"]}, [0, 1]])
def test_ambiguous_column_groups_are_refused(groups):
    with pytest.raises(cj.InputError, match="The selector's groups"):
        cj.carve_selection(FRAME, Y, cj.Stepwise(groups=groups))


def test_separating_column_leaves_the_others_carved():
    with pytest.warns(cj.CarvingWarning, match="z cannot be estimated"):
        fit = cj.carve_selection(
            FRAME.assign(z=(Y > 0) & (X[:, 5] > 0.5)), Y > 0, cj.Stepwise(), family="binomial"
        )
    row = fit.summary().loc["a"]
    assert row["upper"] - row["lower"] < 0.9 * (row["split_upper"] - row["split_lower"])


@pytest.mark.parametrize("formula", ["y ~ site", "y ~ site + a"])
def test_rare_level_with_tied_responses_is_not_significant(formula):
    rng = np.random.default_rng(0)
    data = FRAME.assign(site=rng.choice(list("pqr"), 160), y=rng.poisson(1, 160))
    data.loc[data.index[data.y == 0][[0, -1]], "site"] = "z"
    fit = cj.carve_formula(formula, data, cj.Stepwise(), keep="site")
    assert fit.summary().loc["site[T.z]", "pvalue"] > 0.1 and fit.test_terms().loc["site", "pvalue"] > 0.05


def test_level_that_only_the_pilot_has_leaves_the_term_test_its_power():
    site = np.tile(list("pqrs"), 40)
    data = FRAME.assign(y=Y + 0.8 * (site == "q"))
    pvalues = [
        cj.carve_selection(data.assign(site=labels), "y", cj.GroupLasso(), np.arange(160) < 120)
        .test_terms()
        .loc["site", "pvalue"]
        for labels in (site, np.where(np.arange(160) == 3, "z", site))
    ]
    assert pvalues[0] < 0.05 and 0.3 < pvalues[1] / pvalues[0] < 3
