import numpy as np
import pytest
import statsmodels.api as sm

import carvejax as cj

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 8)) * np.logspace(-1, 2, 8) + 3
ETA = (X[:, :3] - 3) / np.logspace(-1, 2, 8)[:3] @ [0.6, -0.5, 0.4]
OFFSET, EVENT = rng.normal(size=300) / 3, rng.random(300) < 0.7
RESPONSES = {
    "gaussian": (ETA + rng.normal(size=300), sm.families.Gaussian()),
    "binomial": (1.0 * (rng.logistic(size=300) < ETA), sm.families.Binomial()),
    "poisson": (rng.poisson(np.exp(ETA + OFFSET)), sm.families.Poisson()),
}
TIMES = np.ceil(5 * rng.exponential(np.exp(-ETA)))


@pytest.mark.parametrize("family", RESPONSES)
def test_glm_refits_match_statsmodels(family):
    y, model = RESPONSES[family]
    fit = cj.carve_lasso(X, y, family=family, offset=OFFSET)
    design, fresh_mask = sm.add_constant(X[:, fit.selected]), ~fit.pilot
    full_fit = sm.GLM(y, design, model, offset=OFFSET).fit(tol=1e-12)
    np.testing.assert_allclose(fit.naive.estimate, full_fit.params[1:], rtol=1e-7)
    np.testing.assert_allclose(fit.naive.se, full_fit.bse[1:], rtol=1e-5)
    fresh_fit = sm.GLM(y[fresh_mask], design[fresh_mask], model, offset=OFFSET[fresh_mask]).fit(tol=1e-12)
    np.testing.assert_allclose(fit.split.estimate, fresh_fit.params[1:], rtol=1e-7)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_cox_refit_matches_statsmodels(ties):
    fit = cj.carve_lasso(X, (TIMES, EVENT), family="cox", ties=ties)
    full_fit = sm.PHReg(TIMES, X[:, fit.selected], EVENT, ties=ties).fit()
    np.testing.assert_allclose(fit.naive.estimate, full_fit.params, rtol=1e-6)
    np.testing.assert_allclose(fit.naive.se, full_fit.bse, rtol=1e-5)


def test_split_se_is_hc3_for_rows_and_jackknife_for_groups():
    y = RESPONSES["gaussian"][0]
    fit = cj.carve_lasso(X, y)
    fresh_fit = sm.OLS(y[~fit.pilot], sm.add_constant(X[~fit.pilot][:, fit.selected])).fit(cov_type="HC3")
    np.testing.assert_allclose(fit.split.se, fresh_fit.bse[1:], rtol=1e-8)

    groups = np.arange(300) % 75
    fit = cj.carve_lasso(X, y, groups=groups)
    assert not set(groups[fit.pilot]) & set(groups[~fit.pilot])
    design = sm.add_constant(X[:, fit.selected])
    jackknife_masks = [~fit.pilot & (groups != group) for group in set(groups[~fit.pilot])]
    deviations = [
        np.linalg.lstsq(design[row_mask], y[row_mask])[0][1:] - fit.split.estimate
        for row_mask in jackknife_masks
    ]
    np.testing.assert_allclose(fit.split.se, np.linalg.norm(deviations, axis=0), rtol=1e-4)
