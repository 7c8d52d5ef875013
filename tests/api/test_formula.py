import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import carvejax as cj

ROW_COUNT = 300


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "age": rng.uniform(20, 80, ROW_COUNT),
            "dose": rng.normal(size=ROW_COUNT),
            "site": rng.choice(list("abc"), ROW_COUNT),
            "ward": rng.integers(1, 4, ROW_COUNT),
            "exposure": rng.integers(1, 9, ROW_COUNT),
        }
    )
    eta = (
        0.3 * data.dose
        + (1 + data.dose) * (data.site == "b")
        + 0.6 * (data.ward == 2)
        + 0.5 * np.sin(data.age / 10)
    )
    data["y"] = eta + rng.normal(size=ROW_COUNT)
    data["successes"] = rng.binomial(data.exposure, 1 / (1 + np.exp(-eta)))
    data["count"] = rng.poisson(data.exposure * np.exp(eta / 2))
    data["status"] = np.where(data.y > 0.3, "relapsed", "stable")
    data["time"], data["died"] = rng.exponential(np.exp(-eta)), rng.random(ROW_COUNT) < 0.8
    return data.assign(start=data.time * rng.uniform(0, 0.3, ROW_COUNT))


@pytest.mark.parametrize("selector", [None, cj.Stepwise()], ids=["group lasso", "stepwise"])
@pytest.mark.parametrize(
    ("template", "family"),
    [
        ("y ~ {site} * dose + {ward} + {age}", "gaussian"),
        ("Surv(time, died) ~ {site} * dose + {ward}", "cox"),
    ],
)
def test_term_tests_are_independent_of_coding(data, selector, template, family):
    first, second = (
        cj.carve_formula(template.format(site=site, ward=ward, age=age), data, selector, family).test_terms()
        for site, ward, age in [
            ("site", "C(ward)", "bs(age, df=3)"),
            ("C(site, Treatment('b'))", "C(ward, Sum)", "poly(age, 3)"),
        ]
    )
    assert {"site", "dose", "site:dose"} <= set(first.index)
    np.testing.assert_allclose(first, second, rtol=1e-3)


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("np.sqrt(count)", {}),
        ("count", {"family": "poisson"}),
        ("cbind(successes, exposure - successes)", {"family": "binomial"}),
        ("status", {"family": "binomial", "event_label": "relapsed"}),
    ],
)
def test_refit_matches_statsmodels(data, response, options):
    def double_values(values):
        return 2 * values

    family = options.get("family", "gaussian")
    offset = " + offset(log(exposure))" if family == "poisson" else ""
    formula = f"{response} ~ site * dose + double_values(age){offset}"
    fit = cj.carve_formula(formula, data, keep=["dose:site", "age"], **options)
    response = (
        {"c": "successes + I(exposure - successes)", "s": "I(1 * (status == 'relapsed'))"}[response[0]]
        if family == "binomial"
        else response
    )
    expected = smf.glm(
        f"{response} ~ site * dose + I(2 * age)",
        data,
        family=getattr(sm.families, family.title())(),
        offset=np.log(data.exposure) if offset else None,
    ).fit()
    names = [name.replace("double_values(age)", "I(2 * age)") for name in fit.names]
    assert len(names) == 6
    np.testing.assert_allclose(fit.naive.estimate, expected.params[names], rtol=1e-5)


def test_prediction_evaluates_terms_and_offset_on_new_rows(data):
    terms = "site * dose + I(age**2)"
    fit = cj.carve_formula(
        f"count ~ {terms} + offset(log(exposure))", data, family="poisson", keep=["site:dose", "age"]
    )
    expected = smf.poisson(f"count ~ {terms}", data, exposure=data.exposure).fit(disp=False)
    new = data[data.site == "c"].head(5).drop(columns="count")
    np.testing.assert_allclose(fit.predict(new), expected.predict(new, exposure=new.exposure), rtol=1e-4)


def test_cox_refit_with_strata_and_entry_matches_statsmodels(data):
    fit = cj.carve_formula(
        "Surv(start, time, died) ~ site + dose + strata(ward)", data, None, "cox", keep="site"
    )
    expected = sm.PHReg(
        data.time, np.c_[data.site == "b", data.site == "c", data.dose], data.died, data.start, data.ward
    ).fit()
    np.testing.assert_allclose(fit.naive.estimate, expected.params, rtol=1e-5)


def test_dropped_rows_keep_their_position_in_the_pilot(data):
    formula, incomplete = "y ~ site + bs(age, df=4) + dose", data.copy()
    incomplete.loc[[2, 5], "site"] = incomplete.loc[9, "y"] = None
    fit = cj.carve_formula(formula, incomplete, missing="drop")
    assert fit.details["rows dropped"] == 3 and len(fit.pilot) == ROW_COUNT and not fit.pilot[[2, 5, 9]].any()
    expected = cj.carve_formula(formula, incomplete.dropna(), pilot=np.delete(fit.pilot, [2, 5, 9]))
    np.testing.assert_allclose(fit.summary(), expected.summary(), rtol=1e-6)


def test_multisplit_takes_formula(data):
    formula = "y ~ site + np.tanh(dose) + bs(age, df=4)"
    fit = cj.carve_multisplit(formula, data, 3, target="selected", keep="site")
    for seed, mask in zip(fit.seeds, fit.selected_masks, strict=True):
        assert (
            fit.names[mask].tolist() == cj.carve_formula(formula, data, seed=seed, keep="site").names.tolist()
        )


def test_selectors_name_terms_by_their_columns(data):
    formula = "y ~ C(ward) + bs(age, df=4) + dose + exposure"
    assert cj.carve_formula(formula, data, ["age", "C( ward )"]).test_terms()["df"].tolist() == [2, 4]
    selector = cj.GroupLasso(groups={"treatment": ["dose", "ward"]})
    assert cj.carve_formula(formula, data, selector).test_terms().loc["treatment", "df"] == 3
