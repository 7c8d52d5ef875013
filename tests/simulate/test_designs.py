"""The regression designs. A replicate must equal the analysis of the same data."""

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from sklearn import datasets, linear_model

import carvejax as cj
from carvejax.simulate import Lasso, Resample, study
from carvejax.simulate.metrics import SUM_NAMES, build_quantile_table, compute_replicate_metrics


def assert_same_intervals(design, key, fit, truth, tolerance):
    metrics = jax.jit(compute_replicate_metrics)(design, build_quantile_table(0.9), key)
    table = fit.summary(0.9)
    assert metrics.status == 0 and len(table) > 0
    for sums, prefix in zip(np.asarray(metrics.sums), ("", "split_", "naive_"), strict=True):
        sums_by_name, lengths = (
            dict(zip(SUM_NAMES, sums, strict=True)),
            table[f"{prefix}upper"] - table[f"{prefix}lower"],
        )
        assert sums_by_name["interval_count"] == len(table)
        assert sums_by_name["length"] == pytest.approx(lengths.sum(), rel=tolerance)
        error = (table[f"{prefix}estimate"] - truth).sum()
        assert sums_by_name["error"] == pytest.approx(error, abs=tolerance * lengths.sum())


@pytest.mark.usefixtures("unoptimized")
def test_resample_replicate_matches_carve_lasso_with_population_targets(x64):
    frame, key = datasets.load_diabetes(as_frame=True, scaled=False).frame, jax.random.key(0)
    design = Resample(frame, "target", 200)
    sample = design.draw(key)
    fit = cj.carve_lasso(np.asarray(sample.X), np.asarray(sample.y), np.arange(200) < 150)
    truth = linear_model.LinearRegression().fit(frame.iloc[:, fit.selected], frame.target).coef_
    assert_same_intervals(design, key, fit, truth, 1e-3)


@pytest.mark.usefixtures("unoptimized")
def test_cox_replicate_with_constant_columns_matches_carve_lasso(x64):
    rng, key = np.random.default_rng(0), jax.random.key(0)
    X = np.hstack([rng.normal(size=(300, 10)), np.ones((300, 40))])
    times, events = rng.exponential(np.exp(-X[:, :10] @ np.linspace(0, 0.4, 10))), rng.random(300) < 0.8
    options = {"family": "cox", "keep": [0], "l1_ratio": 0.8}
    design = Resample(X, times, 200, event=events, **options)
    sample_X, sample_times, _, sample_events, *_ = map(np.asarray, design.draw(key))
    fit = cj.carve_lasso(sample_X, (sample_times, sample_events), np.arange(200) < 150, **options)
    assert_same_intervals(design, key, fit, sm.PHReg(times, X[:, fit.selected], events).fit().params, 1e-3)


@pytest.mark.parametrize("family", ["binomial", "poisson", "cox"])
def test_lasso_design_targets_match_a_large_fit_that_omits_signals(x64, family):
    design, selected = Lasso(200_000, 4, 4, snr=1.5, rho=0.0, family=family), np.array([0, 2])
    sample = design.draw(jax.random.key(0))
    X, y = np.asarray(sample.X)[:, selected], np.asarray(sample.y)
    if family == "cox":
        # statsmodels' Cox fit is too slow for this many rows; tests/models compares ours with it.
        fit = cj.carve_lasso(X, (y, np.asarray(sample.event)), family="cox", keep=[0, 1], method="bivariate")
        expected = fit.naive.estimate
    else:
        glm_family = sm.families.Binomial() if family == "binomial" else sm.families.Poisson()
        expected = sm.GLM(y, sm.add_constant(X), glm_family).fit().params[1:]
    np.testing.assert_allclose(sample.truth(selected, np.ones(2, bool)), expected, atol=0.02)


def test_lasso_design_has_requested_correlations_snr_and_targets(x64):
    selected = np.array([0, 2, 3, 0])

    @jax.jit
    def draw_sample(key):
        sample = Lasso(100_000, 6, 3, snr=0.5, rho=-0.5, errors="skewed").draw(key)
        return sample.X, sample.y, sample.truth(selected, np.arange(4) < 3)

    X, y, truth = map(np.asarray, draw_sample(jax.random.key(0)))
    np.testing.assert_allclose(
        np.cov(X.T), (-0.5) ** np.abs(np.subtract.outer(*[np.arange(6)] * 2)), atol=0.02
    )
    assert y.var() == pytest.approx(1.5, abs=0.04)
    np.testing.assert_allclose(truth, [*np.linalg.lstsq(X[:, selected[:3]], y)[0], 0], atol=0.02)


def test_lasso_study_covers_and_counts_replicates_over_fixed_capacity():
    with pytest.warns(cj.CarvingWarning, match="Raise or omit `capacity`"):
        table = study(Lasso(80, 12, 3, snr=0.2, capacity=4, sigma=1.0), 1500, level=0.9)
    carve, split, naive = (row for _, row in table.iterrows())
    assert carve["empty"] > 0 and carve.over_capacity > 0 and carve.failed == 0
    assert carve.selection_probability == 1500 / (1500 + carve["empty"])
    assert naive.coverage < 0.87 < carve.coverage < 0.935
    assert carve.length < split.length
