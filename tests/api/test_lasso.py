import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import ElasticNet
from sklearn.preprocessing import StandardScaler

import carvejax as cj

METHODS = ["ep", "barrier", "qmc", "bivariate"]


def draw_data(seed=0, n=120, p=20):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.6 * rng.normal(size=(n, 1))
    return X, X[:, :3] @ [0.8, -0.5, 0.3] + rng.normal(size=n)


@pytest.mark.parametrize(("method", "tolerance"), [("ep", 0.03), ("qmc", 0.01), ("barrier", 0.4)])
def test_intervals_match_reference(reference, method, tolerance):
    for case in reference("lasso"):
        data = [case[key] for key in ("X", "y", "pilot", "penalty")]
        fit = cj.carve_lasso(*data, sigma=case["sigma"], intercept=False, standardize=False, method=method)
        assert fit.selected.tolist() == case["selected"]
        assert (
            np.abs((np.array(fit.interval(0.9)) - [case["lower"], case["upper"]]) / case["se"]).max()
            < tolerance
        )


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
def test_selection_matches_scikit_learn_on_pilot_rows(standardize, l1_ratio):
    X, y = draw_data()
    X, y = X * np.linspace(0.3, 4, 20) + 5, 7 * y + 100
    fit = cj.carve_lasso(X, y, penalty=0.6, standardize=standardize, l1_ratio=l1_ratio)
    pilot_X = StandardScaler(with_std=standardize).fit_transform(X[fit.pilot])
    expected = ElasticNet(0.6, l1_ratio=l1_ratio, tol=1e-12, max_iter=10**5).fit(pilot_X, y[fit.pilot])
    assert fit.selected.tolist() == np.flatnonzero(expected.coef_).tolist()


@pytest.mark.parametrize("options", [{"penalty": "theory"}, {"penalty": "cv"}, {"screen": 3}], ids=str)
def test_fresh_rows_cannot_change_the_selection(options):
    X, y = draw_data()
    pilot = np.arange(120) < 80
    other_X, other_y = np.where(pilot[:, None], X, 9 * X[::-1] + 1), np.where(pilot, y, 50 * y[::-1])
    first, second = cj.carve_lasso(X, y, pilot, **options), cj.carve_lasso(other_X, other_y, pilot, **options)
    assert first.selected.tolist() == second.selected.tolist() != []
    assert first.details == pytest.approx(second.details)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": 0.15},
        {"penalty": 0.15, "method": "bivariate"},
        {"penalty": 0.3, "l1_ratio": 0.5, "positive": True},
        {"penalty": 0.15, "randomization": 0.3},
        {"screen": 3},
    ],
    ids=str,
)
def test_pivots_are_uniform_under_the_selected_model(options):
    rng, X = np.random.default_rng(0), draw_data(n=60, p=10)[0]
    pivots, naive_pivots = [], []
    for seed in range(700):
        fit = cj.carve_lasso(
            X, 1 + 0.5 * X[:, 0] + rng.normal(size=60), sigma=1.0, keep=[0], seed=seed, **options
        )
        if len(fit) > 1:
            target = rng.integers(1, len(fit))
            pivots.append(fit.pivot(0.5 * (fit.selected == 0))[target])
            naive_pivots.append(stats.norm.cdf(fit.naive.estimate / fit.naive.se)[target])
    assert stats.kstest(pivots, "uniform").pvalue > 0.005
    assert stats.kstest(naive_pivots, "uniform").pvalue < 1e-5


@pytest.mark.parametrize(
    "options",
    [*({"method": m} for m in METHODS), {"penalty": "cv"}, {"screen": 4}, {"randomization": 0.5}],
    ids=str,
)
def test_intervals_are_equivariant_to_scale_and_sign_of_y(options):
    X, y = draw_data()
    expected = np.array(cj.carve_lasso(X, y, **options).interval())
    np.testing.assert_allclose(
        np.array(cj.carve_lasso(X, 1e6 * y, **options).interval()) / 1e6, expected, atol=1e-6
    )
    np.testing.assert_allclose(
        np.array(cj.carve_lasso(X, -1e-6 * y, **options).interval()) * -1e6, expected[::-1], atol=1e-6
    )


def test_barrier_intervals_agree_between_lbfgs_and_newton():
    X, y = draw_data()
    newton, lbfgs = (cj.carve_lasso(X, y, penalty=0.05, method=cj.Barrier(s)) for s in ("newton", "lbfgs"))
    assert np.abs((np.array(newton.interval()) - lbfgs.interval()) / newton.naive.se).max() < 0.002


def test_kept_columns_alone_give_the_naive_interval():
    X, y = draw_data()
    table = cj.carve_lasso(X, y, penalty=50.0, keep=[1, 4], sigma=1.0).summary()
    assert table.index.tolist() == [1, 4]
    np.testing.assert_allclose(
        table[["lower", "upper", "pvalue"]], table[["naive_lower", "naive_upper", "naive_pvalue"]]
    )


def test_screening_that_selects_nothing_leaves_kept_columns_unconstrained():
    X = np.random.default_rng(0).normal(size=(60, 3))
    fit = cj.carve_lasso(X[:, :2], X[:, 2] - 5 * X[:, 1], keep=[0], screen=1, positive=True, sigma=1.0)
    assert fit.selected.tolist() == [0]
    np.testing.assert_allclose(fit.interval(), fit.summary()[["naive_lower", "naive_upper"]].T, rtol=1e-6)


def test_penalty_weights_are_equivalent_to_column_scales():
    X, y = draw_data()
    weights = np.linspace(0.3, 3, 20)
    weighted = cj.carve_lasso(X, y, penalty=0.1, standardize=False, penalty_weights=weights)
    scaled = cj.carve_lasso(X / weights, y, penalty=0.1, standardize=False)
    np.testing.assert_allclose(weighted.estimate * weights[weighted.selected], scaled.estimate, rtol=1e-6)
    assert 0 not in cj.carve_lasso(X, y, penalty_weights={0: np.inf}).selected


def test_contrasts_have_uniform_pivots():
    rng, X, pivots = np.random.default_rng(1), draw_data(n=60, p=6)[0], []
    for seed in range(400):
        fit = cj.carve_lasso(X, rng.normal(size=60), penalty=0.08, sigma=1.0, seed=seed)
        pivots.extend(fit.contrast(np.arange(1.0, len(fit) + 1)).pivot(0.0) if len(fit) > 1 else [])
    assert stats.kstest(pivots, "uniform").pvalue > 0.01


def test_random_splits_are_stratified():
    X, y = draw_data()
    rare_event = y > np.quantile(y, 0.9)
    for seed in range(5):
        assert (
            rare_event[cj.carve_lasso(X, rare_event, family="binomial", penalty=9.0, seed=seed).pilot].sum()
            == 9
        )
        assert (
            rare_event[
                cj.carve_lasso(X, (np.exp(y), rare_event), family="cox", penalty=9.0, seed=seed).pilot
            ].sum()
            == 9
        )


def test_peak_memory_is_proportional_to_size_of_wide_data():
    X, y = draw_data(n=100, p=30_000)
    cj.carve_lasso(X[:, :50], y)
    tracemalloc.start()
    fit = cj.carve_lasso(X, y + 2 * X[:, 0])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 in fit.selected
    assert peak_bytes < 1.2 * X.nbytes


def test_analyses_of_varied_shapes_compile_at_most_four_programs():
    compilations = []

    def record_compilation(event, seconds, **_):
        compilations.extend([event] * event.endswith("backend_compile_duration"))

    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    selected_counts = set()
    for seed, (n, p, penalty) in enumerate(
        [(100, 20, 0.2), (150, 90, 0.1), (333, 41, 0.03), (90, 300, "theory")]
    ):
        X, y = draw_data(seed, n, p)
        for fit in (cj.carve_lasso(X, y, penalty=penalty), cj.carve_lasso(X, y > 0, family="binomial")):
            fit.summary(0.9), fit.interval(0.99), fit.estimate
            selected_counts.add(len(fit))
    jax.monitoring.unregister_event_duration_listener(record_compilation)
    assert len(selected_counts) > 4
    assert 0 < len(compilations) <= 4


def test_hiv_table_gives_finite_intervals_and_detects_p184v(shared_data):
    table = pd.read_csv(shared_data / "nrti_3tc_design.csv").drop(columns="patient")
    summary = cj.carve_lasso(table, "log_3TC").summary()
    assert len(summary) > 10
    assert summary.lower["P184V"] > 4
    assert np.isfinite(summary[["estimate", "lower", "upper", "pvalue"]]).all(axis=None)


def test_riboflavin_selects_more_columns_than_fresh_rows(shared_data):
    fit = cj.carve_lasso(pd.read_csv(shared_data / "riboflavin.csv.gz", index_col=0), "y", penalty="cv")
    assert len(fit) > np.sum(~fit.pilot)
    assert np.isfinite(fit.interval()).all()
    assert "fresh rows alone cannot estimate" in fit.notes[0]
