from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import carvejax as cj

PILOT = np.arange(160) < 120


def draw_data(family, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(160, 6)) + 0.8 * rng.normal(size=(160, 1))
    eta = X @ [0.4, -0.3, 0.2, 0.15, 0, 0]
    return X, {
        "gaussian": eta + rng.normal(size=160),
        "binomial": 1 * (rng.logistic(size=160) < 1.5 * eta),
        "poisson": rng.poisson(np.exp(eta / 2)),
        "cox": np.column_stack([rng.exponential(np.exp(-eta)), rng.random(160) < 0.8]),
    }[family]


def compute_deviance(family, X, y):
    if family == "cox":
        model = sm.PHReg(y[:, 0], X if X.size else y[:, :1], y[:, 1])
        coefficients = np.zeros(model.exog.shape[1])
        for _ in range(4 if X.size else 0):
            coefficients -= np.linalg.solve(model.hessian(coefficients), model.score(coefficients))
        return -2 * model.loglike(coefficients)
    design = np.column_stack([X, np.ones(len(X))])
    if family == "gaussian":
        return len(y) * np.log(np.linalg.lstsq(design, y)[1][0])
    return -2 * {"binomial": sm.Logit, "poisson": sm.Poisson}[family](y, design).fit(disp=False).llf


def search_exhaustively(X, y, family, direction, penalty, groups, steps=None):
    """Refit every move at every step."""

    @cache
    def compute_criterion(model):
        mask = np.isin(groups, list(model))
        return compute_deviance(family, X[:, mask], y) + penalty * mask.sum()

    model = frozenset(groups if direction == "backward" else ())
    for _ in range(steps or 100):
        moves = [
            model ^ {term} for term in set(groups) if direction != ("backward", "forward")[term in model]
        ]
        best = min([model] * (steps is None) + moves, key=compute_criterion)
        if best == model:
            break
        model = best
    return np.isin(groups, list(model))


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "cox"])
@pytest.mark.parametrize(
    ("direction", "criterion", "groups"),
    [("forward", "aic", range(6)), ("backward", "bic", range(6)), ("both", "aic", [0, 1, 2, 2, 3, 3])],
)
def test_stepwise_selects_as_exact_refits_do(family, direction, criterion, groups):
    X, y = draw_data(family, len(direction))
    count = y[PILOT, 1].sum() if family == "cox" else 120
    penalty = 2 if criterion == "aic" else np.log(count)
    expected = search_exhaustively(X[PILOT], y[PILOT], family, direction, penalty, groups)
    fit = cj.carve_selection(X, y, cj.Stepwise(direction, criterion, groups=groups), PILOT, family)
    assert fit.selected.tolist() == np.flatnonzero(expected).tolist() and not fit.notes


@pytest.mark.parametrize(
    ("direction", "steps"), [("forward", None), ("forward", 2), ("backward", None), ("backward", 3)]
)
def test_stepwise_event_is_that_of_the_same_search_as_a_function(direction, steps):
    (X, y), groups = draw_data("gaussian", 2), [0, 1, 2, 3, 4, 4]
    fit = cj.carve_selection(X, y, cj.Stepwise(direction, steps=steps, groups=groups), PILOT)
    expected = cj.carve_selection(
        X,
        y,
        lambda X, y: search_exhaustively(X, y, "gaussian", direction, 2, groups, steps),
        PILOT,
        workers=1,
    )
    np.testing.assert_allclose(fit.summary(), expected.summary(), rtol=1e-6)


def test_stepwise_with_more_columns_than_rows_stops_or_refuses():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(32, 60)), rng.normal(size=32)
    fit = cj.carve_selection(X, y, cj.Stepwise("forward"))
    assert len(fit) == 12 and "stopped at its limit of 12 columns" in fit.notes[0]
    with pytest.raises(cj.InputError, match="starts from all 60 candidate columns"):
        cj.carve_selection(X, y, cj.Stepwise("backward"))


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "cox"])
@pytest.mark.parametrize("penalty", [0.06, "theory", "cv_1se"])
def test_group_lasso_of_single_columns_is_the_lasso(family, penalty):
    X, y = draw_data(family, 4)
    fit = cj.carve_selection(X, y, cj.GroupLasso(penalty), PILOT, family, keep=[5])
    expected = cj.carve_lasso(X, y, PILOT, penalty, family, keep=[5], method="bivariate")
    assert fit.selected.tolist() == expected.selected.tolist()
    assert fit.details["penalty"] == pytest.approx(expected.details["penalty"], rel=1e-4)


def test_group_lasso_event_is_that_of_an_independent_solver():
    (X, y), groups = draw_data("gaussian", 6), np.array([0, 0, 1, 2, 2, 2])

    def select_by_block_descent(X, y):
        bases = [np.linalg.qr((X - X.mean(0))[:, groups == term])[0] for term in range(3)]
        fits = np.zeros((3, len(y)))
        for term in list(range(3)) * 25:
            projection = bases[term] @ (bases[term].T @ (y - fits.sum(0) + fits[term]))
            threshold = 0.15 * np.sqrt(bases[term].size)
            fits[term] = projection * max(1 - threshold / np.linalg.norm(projection), 0)
        return fits.any(1)[groups]

    fit = cj.carve_selection(X, y, cj.GroupLasso(0.15, groups), PILOT)
    expected = cj.carve_selection(X, y, select_by_block_descent, PILOT, workers=1)
    assert 0 < len(fit) < 6
    np.testing.assert_allclose(fit.summary(), expected.summary(), rtol=1e-6)


@pytest.mark.parametrize("selector", [cj.Stepwise(), cj.GroupLasso(0.03)])
def test_selection_and_term_tests_do_not_depend_on_the_reference_level(selector):
    rng = np.random.default_rng(8)
    data = pd.DataFrame({"site": rng.choice(list("abc"), 160), "x": rng.normal(size=160)})
    data["arm"] = np.where(np.arange(160) > 155, "rare", rng.choice(["old", "new"], 160))
    data["y"] = (data.site == "a") * (1 + data.x) + 0.6 * (data.arm == "new") + rng.normal(size=160)
    tables = [
        cj.carve_formula(
            "y ~ site * x + arm",
            data.astype({"site": pd.CategoricalDtype(list(sites)), "arm": pd.CategoricalDtype(arms)}),
            selector,
            pilot=PILOT,
        ).test_terms()
        for sites, arms in (("abc", ["old", "new", "rare"]), ("cab", ["rare", "old", "new"]))
    ]
    assert tables[0]["df"].to_dict() == {"site": 2, "x": 1, "arm": 2, "site:x": 2}
    pd.testing.assert_frame_equal(*tables, rtol=1e-3)
    anova = sm.stats.anova_lm(sm.formula.ols("y ~ site * x + arm", data).fit(), typ=2)
    np.testing.assert_allclose(tables[0]["naive_pvalue"], anova.loc[tables[0].index, "PR(>F)"], rtol=1e-6)


def test_intervals_and_term_tests_hold_their_level_without_signal():
    rng, pivots, pvalues, naive_pvalues = np.random.default_rng(9), [], [], []
    for _ in range(150):
        X, y = rng.normal(size=(120, 24)), rng.exponential(size=120)
        fit = cj.carve_selection(X, y, cj.Stepwise(steps=1, groups=np.arange(24) // 3))
        table = fit.test_terms()
        pivots.append(fit.pivot(0.0)[0])
        pvalues.append(table["pvalue"].item())
        naive_pvalues.append(table["naive_pvalue"].item())
    assert min(stats.kstest(values, "uniform").pvalue for values in (pivots, pvalues)) > 0.01
    assert stats.kstest(naive_pvalues, "uniform").pvalue < 1e-6


def test_group_lasso_solves_an_exact_fit_with_nearly_collinear_columns():
    X = np.random.default_rng(1).normal(size=(30, 20))
    X[:, 1] = X[:, 0] + 1e-3 * X[:, 1]
    fit = cj.carve_selection(X, 3 * X[:, 0], cj.GroupLasso(groups=np.arange(20) // 2))
    np.testing.assert_allclose(fit.estimate[:2], [3, 0], atol=1e-5)
