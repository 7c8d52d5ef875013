"""Inputs at which a default must give the right number or an error."""

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import carvejax as cj
from carvejax.events.orthant import OrthantEvent
from carvejax.results import regression


def draw_design(seed, shape=(200, 6)):
    rng = np.random.default_rng(seed)
    return rng, rng.normal(size=shape)


@pytest.mark.parametrize("limits", [(1, 5), (1, 30), (1e3, 1e5)])
def test_exposure_as_offset_is_refused_and_its_log_is_not(limits):
    rng, X = draw_design(0)
    exposure = rng.uniform(*limits, 200)
    y = rng.poisson(4 * exposure / exposure.mean() * np.exp(0.5 * X[:, 0]))
    with pytest.raises(cj.InputError, match="Pass the log of the exposure"):
        cj.carve_lasso(X, y, family="poisson", offset=exposure)
    fit = cj.carve_lasso(X, y, family="poisson", offset=np.log(exposure), method="bivariate")
    assert fit.estimate[0] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("seed", [1, 3])
def test_huge_poisson_counts_get_intervals(seed):
    rng, X = draw_design(seed, (200, 50))
    fit = cj.carve_lasso(X, rng.poisson(np.exp(X[:, :3] @ [4, 2.5, -2])), family="poisson", penalty=1)
    table = fit.summary(0.999).loc[:2]
    assert (table.lower < [4, 2.5, -2]).all() and (table.upper > [4, 2.5, -2]).all()
    assert (table.upper - table.lower < 0.2).all() and (table.pvalue < table.split_pvalue).all()
    assert not fit.notes


def test_exact_fit_with_spurious_columns_gets_its_note():
    X = draw_design(0, (60, 900))[1]
    fit = cj.carve_lasso(X, X[:, :5].sum(1), np.arange(60) < 52, penalty=0.1)
    np.testing.assert_allclose(fit.summary()[["lower", "upper"]].T, [1.0 * (fit.selected < 5)] * 2, atol=1e-8)
    assert len(fit) > 5 and any("exactly" in note for note in fit.notes)


def test_target_whose_table_fails_gets_the_split_interval(monkeypatch):
    rng, X = draw_design(0)
    y = X[:, 0] + 0.3 * X[:, 1] + rng.normal(size=200)
    expected, dispatch = cj.carve_lasso(X, y, penalty=0.2).summary(), regression.dispatch_padded_law

    def corrupt_first_target(event, *arguments):
        if len(event.se) == 2:
            event = OrthantEvent(**vars(event) | {"directions": event.directions * [[np.nan], [1]]})
        return dispatch(event, *arguments)

    monkeypatch.setattr(regression, "dispatch_padded_law", corrupt_first_target)
    fit = cj.carve_lasso(X, y, penalty=0.2)
    limits = [expected.loc[0, ["split_lower", "split_upper"]], expected.loc[1, ["lower", "upper"]]]
    np.testing.assert_allclose(np.transpose(fit.interval()), limits, rtol=1e-6)
    np.testing.assert_allclose(fit.pvalue(), [expected.split_pvalue[0], expected.pvalue[1]], rtol=1e-5)
    assert "split interval is reported" in fit.notes[0]


@pytest.mark.parametrize(("family", "factor"), [("poisson", 300.0), ("binomial", 1e5)])
def test_distant_fresh_row_is_not_separation(family, factor):
    rng, X = draw_design(0)
    y = rng.poisson(np.exp(X[:, 0])) if family == "poisson" else 1 * (rng.logistic(2 * X[:, 0]) > 0)
    X[-1, 0], y[-1] = factor, 1
    fit = cj.carve_lasso(X, y, np.arange(200) < 150, 0.2, family, method="bivariate")
    likelihood = sm.families.Poisson() if family == "poisson" else sm.families.Binomial()
    rows = slice(None) if family == "poisson" else slice(-1)
    expected = sm.GLM(y[rows], sm.add_constant(X[rows][:, fit.selected]), likelihood).fit().params[1:]
    np.testing.assert_allclose(fit.naive.estimate, expected, rtol=1e-5)
    assert np.isfinite(fit.interval()).all()


@pytest.mark.parametrize(("scale", "message"), [(1e160, "below 1e150"), (1e-170, "above 1e-150")])
def test_values_whose_squares_leave_the_float_range_are_refused(scale, message):
    X = draw_design(0)[1]
    for analyze in (cj.carve_means, lambda values: cj.carve_lasso(values, X[:, 0])):
        with pytest.raises(cj.InputError, match=message):
            analyze(scale * X)


def test_unpenalized_least_squares_is_hc3_for_any_split():
    rng, X = draw_design(0)
    y = X[:, 0] + np.exp(X[:, 1]) * rng.normal(size=200)
    expected = sm.OLS(y, sm.add_constant(X[:, :5])).fit(cov_type="HC3", use_t=True)
    options = {"penalty_weights": [0, 0, 0, 0, 0, np.inf]}
    for split in ({"seed": 1}, {"pilot": 0.5}, {"pilot": np.arange(200) < 199}):
        table = cj.carve_lasso(X, y, **options, **split).summary()
        for prefix in ("", "split_"):
            np.testing.assert_allclose(
                table[[f"{prefix}lower", f"{prefix}upper"]], expected.conf_int()[1:], 1e-6
            )
        np.testing.assert_allclose(table.pvalue, expected.pvalues[1:], rtol=1e-5)
    batch = cj.carve_lasso_batch(X, y, seed=[2, 3], **options)
    np.testing.assert_allclose(batch.summary().loc[1], table, rtol=1e-6)
    with jax.enable_x64(True):
        output = cj.compute_lasso_intervals(X, y, capacity=5, **options)
    np.testing.assert_allclose(output.lower, table.lower, rtol=1e-6)


def test_unpenalized_cox_is_lin_wei():
    rng, X = draw_design(0, (150, 3))
    times, has_event = rng.exponential(np.exp(-0.5 * X[:, 0] - 0.3 * X[:, 1] ** 2)), rng.random(150) < 0.7
    expected = sm.PHReg(times, X, has_event).fit(groups=np.arange(150))
    for seed in (0, 1):
        lower, upper = cj.carve_lasso(
            X, (times, has_event), family="cox", keep=[0, 1, 2], seed=seed
        ).interval()
        np.testing.assert_allclose((lower + upper) / 2, expected.params, rtol=1e-5)
        np.testing.assert_allclose((upper - lower) / 2, stats.t.ppf(0.975, 147) * expected.bse, rtol=1e-4)


def test_summaries_warn_when_stages_disagree():
    with pytest.warns(cj.CarvingWarning, match="stages disagree"):
        fit = cj.carve_summaries([10, 12], 1, [-10, -11], 1)
    assert fit.agreement_pvalue < 1e-30 and fit.agreement.stages_disagree.all()
    assert "stages disagree" in str(fit)
    rows, pilot = np.random.default_rng(0).normal(1, 1, (200, 2)), np.arange(200) < 100
    assert cj.carve_means(rows, pilot).agreement_pvalue > 0.01
    with pytest.warns(cj.CarvingWarning, match="stages disagree"):
        cj.carve_means(rows + pilot[:, None], pilot)


def test_agreement_pvalues_allow_for_selection():
    pilot, fresh = np.random.default_rng(0).normal(0.5, [[1], [2]], (2, 20_000))
    fit = cj.carve_summaries(pilot, 1, fresh, 2)
    assert stats.kstest(fit.agreement.agreement_pvalue, "uniform").pvalue > 0.01
    assert not fit.notes


def test_default_rule_is_refused_for_prefiltered_effects():
    pilot, fresh = np.random.default_rng(0).normal(2, 1, (2, 500))
    hits = pd.DataFrame({"pilot": pilot, "fresh": fresh}).query("pilot > 3.89")
    with pytest.raises(cj.InputError, match="stricter rule") as error:
        cj.carve_summaries(hits.pilot, 1, hits.fresh, 1)
    assert error.value.parameter == "rule"
    assert len(cj.carve_summaries(hits.pilot, 1, hits.fresh, 1, cj.Threshold(3.89))) == len(hits)
    assert len(cj.carve_summaries(pilot[pilot > 1.96], 1, fresh[pilot > 1.96], 1)) == (pilot > 1.96).sum()


@pytest.mark.parametrize("effect", [0.2, 3.0])
def test_strongly_skewed_means_cover(effect):
    law = stats.lognorm(1)
    rows = effect + (law.rvs((50, 8000), random_state=0) - law.mean()) / law.std()
    fit = cj.carve_means(rows, 0.5)
    # Without the degrees of freedom for skewness, the weak effect is covered 0.83 of the time.
    assert 0.86 < np.mean(np.abs(fit.pivot(effect) - 0.5) < 0.45) < 0.95


@pytest.mark.parametrize("seed", range(3))
def test_offset_check_adjusts_for_predictors_and_rare_events(seed):
    rng, X = draw_design(seed, (300, 6))
    log_exposure = 3 - 0.5 * X[:, 0] + 0.4 * rng.normal(size=300)
    y = rng.poisson(0.2 * np.exp(log_exposure + 0.6 * X[:, 0]))
    fit = cj.carve_lasso(X, y, family="poisson", offset=log_exposure, method="bivariate")
    assert fit.estimate[0] == pytest.approx(0.6, abs=0.12)
    ages = rng.uniform(10, 90, 300)
    with pytest.raises(cj.InputError, match="Pass the log of the exposure"):
        cj.carve_lasso(X, rng.poisson(ages / 500), family="poisson", offset=ages)
