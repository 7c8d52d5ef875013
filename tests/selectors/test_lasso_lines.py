"""The events of the adaptive lasso and of full-model targets, against refits of moved data."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn.linear_model import Lasso

import carvejax as cj
from carvejax.api.analysis import run_analysis
from carvejax.api.options import LassoOptions
from carvejax.data.frames import convert_predictors
from carvejax.data.regression import validate_regression_data
from carvejax.sampling.base import Stages
from carvejax.selectors import stacked_lasso

ROW_COUNT = 160
PILOT = np.arange(ROW_COUNT) < 120


def draw_data(seed, column_count=12, family="gaussian"):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(ROW_COUNT, column_count)) + rng.normal(size=(ROW_COUNT, 1))
    eta = X[:, :3] @ [0.5, -0.4, 0.3]
    responses = {
        "gaussian": eta + rng.normal(size=ROW_COUNT),
        "binomial": 1.0 * (rng.logistic(size=ROW_COUNT) < 2 * eta),
        "poisson": rng.poisson(np.exp(eta)),
        "cox": (rng.exponential(np.exp(-eta)), 1.0 * (rng.random(ROW_COUNT) < 0.8)),
    }
    return X * np.geomspace(0.5, 3, column_count) + 2, responses[family]


def run_selection(X, y, **settings):
    options, matrix = LassoOptions(**settings), convert_predictors(X)
    data = validate_regression_data(matrix, {"y": y}, options.model, "raise")
    return run_analysis(options.build_pipeline(matrix, PILOT, False), data.dataset, Stages(PILOT, ~PILOT))


def build_event(output):
    return output.model.build_event(output.model.build_targets(np.eye(output.selected.column_count)))[0]


def compute_lines(X, y, columns):
    """Return, for each column of least squares with unit errors, y's slope and the pilot's position."""
    design = sm.add_constant(X[:, columns], prepend=False)
    whole, fresh = sm.OLS(y, design).fit(), sm.OLS(y[~PILOT], design[~PILOT]).fit()
    variances, fresh_variances = (fit.normalized_cov_params.diagonal() for fit in (whole, fresh))
    positions = (whole.params - fresh.params) * variances**0.5 / (fresh_variances - variances)
    return (design @ whole.normalized_cov_params / variances**0.5).T, positions


def test_full_model_gap_is_where_the_lasso_drops_the_column():
    X, y = draw_data(0)
    output = run_selection(X, y, penalty=0.08, sigma=1.0, target="full")
    event, (slopes, positions) = build_event(output), compute_lines(X, y, np.arange(12))
    standardized = stats.zscore(X[PILOT])
    assert output.selected.column_count >= 4
    for index, column in enumerate(output.selected.columns.indices):
        limits = np.array([event.lower_limit[index], event.upper_limit[index]]) - positions[column]
        steps = np.add.outer(limits, 0.05 * np.array([-1, 1])).ravel()
        moved = y[PILOT, None] + slopes[column, PILOT, None] * steps
        is_selected = Lasso(0.08, tol=1e-10).fit(standardized, moved).coef_[:, column] != 0
        assert is_selected.tolist() == [True, False, False, True]


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 0.5, "keep": [4]}, {"positive": True}])
def test_stacked_refits_match_separate_ones(monkeypatch, options):
    output = run_selection(*draw_data(1), penalty=0.02, target="full", **options)
    event = build_event(output)
    monkeypatch.setattr(stacked_lasso, "_MAX_STEPS", 0)
    for name, expected in vars(build_event(output)).items():
        np.testing.assert_allclose(getattr(event, name), expected, rtol=1e-6, atol=1e-6)


def test_adaptive_selection_matches_scikit_learn():
    X, y = draw_data(2)
    first = abs(sm.OLS(y[PILOT], sm.add_constant(X[PILOT])).fit().params[1:])
    for penalty in (0.003, 0.01, 0.04):
        expected = np.flatnonzero(Lasso(penalty, tol=1e-10).fit(X[PILOT] * first, y[PILOT]).coef_)
        output = run_selection(X, y, penalty=penalty, adaptive=True)
        assert output.selected.columns.indices.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("column_count", "penalty"), [(12, 0.01), (150, 0.003)], ids=["unpenalised", "ridge"]
)
def test_adaptive_event_ends_where_the_selection_changes(column_count, penalty):
    """With the weights held at their observed values, the limits would be further out."""
    X, y = draw_data(3, column_count)
    options = {"penalty": penalty, "sigma": 1.0, "adaptive": True}
    output = run_selection(X, y, **options)
    event, columns = build_event(output), output.selected.columns.indices.tolist()
    slopes, positions = compute_lines(X, y, columns)
    outcomes = []
    for index, (lower, upper) in enumerate(zip(event.lower_limits, event.upper_limits, strict=True)):
        for limits, inward in ((lower, 1e-3), (upper, -1e-3)):
            for step in limits[np.isfinite(limits) & (lower < upper)] - positions[index]:
                moved = (
                    run_selection(X, y + slopes[index] * (step + s), **options) for s in (inward, -inward)
                )
                outcomes.append([other.selected.columns.indices.tolist() == columns for other in moved])
    assert len(outcomes) >= 4
    assert outcomes == [[True, False]] * len(outcomes)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "cox"])
def test_full_model_baselines_match_statsmodels(family):
    X, y = draw_data(4, 6, family)

    def fit_rows(rows):
        if family == "cox":
            return sm.PHReg(y[0][rows], X[rows], y[1][rows]).fit()
        model = {"gaussian": sm.OLS, "binomial": sm.Logit, "poisson": sm.Poisson}[family]
        return model(y[rows], sm.add_constant(X[rows], prepend=False)).fit(disp=0)

    fit = cj.carve_lasso(X, y, PILOT, family=family, target="full", keep=[5])
    whole = fit_rows(slice(None))
    assert 1 < len(fit.selected) < 6
    np.testing.assert_allclose(fit.naive.estimate, whole.params[fit.selected], rtol=1e-5)
    np.testing.assert_allclose(fit.naive.se, whole.bse[fit.selected], rtol=1e-4)
    np.testing.assert_allclose(fit.split.estimate, fit_rows(~PILOT).params[fit.selected], rtol=1e-5)
    assert fit.estimate[-1] == pytest.approx(whole.params[5], rel=1e-5)


def test_full_model_that_cannot_be_fitted_is_an_error():
    X, y = draw_data(5)
    with pytest.raises(cj.InputError, match="13 terms and there are only 12 rows"):
        cj.carve_lasso(X[:12], y[:12], target="full")
    with pytest.raises(cj.InputError, match=r"column 12 .* determined by the others"):
        cj.carve_lasso(np.column_stack([X, X[:, 4] + X[:, 5]]), y, target="full")
    with pytest.raises(cj.InputError, match="separates"):
        cj.carve_lasso(X, X[:, 0] > X[:, 1], family="binomial", target="full")
    with pytest.raises(cj.InputError, match="target must be"):
        cj.carve_lasso(X, y, target="all")
    with pytest.raises(cj.InputError, match="screen cannot be combined with adaptive"):
        cj.carve_lasso(X, y, screen=2, adaptive=True)
