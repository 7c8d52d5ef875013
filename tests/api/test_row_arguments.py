"""Row weights, binomial trials, and the validation of strata and entry times."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import Lasso

import carvejax as cj
from carvejax.api.analysis import draw_valid_stages, run_analysis
from carvejax.api.options import LassoOptions
from carvejax.data.frames import convert_predictors
from carvejax.data.regression import validate_regression_data

rng = np.random.default_rng(0)
ROW_COUNT = 200
X, WEIGHTS = rng.normal(size=(ROW_COUNT, 6)), rng.lognormal(size=ROW_COUNT)
ETA, TRIALS = X[:, 0] - 0.8 * X[:, 1], rng.integers(1, 20, ROW_COUNT)
SUCCESSES = rng.binomial(TRIALS, expit(ETA))
TIME, EVENT = np.ceil(5 * rng.exponential(np.exp(-ETA))), rng.random(ROW_COUNT) < 0.7
RESPONSES = {
    "gaussian": ETA + rng.normal(size=ROW_COUNT),
    "binomial": 1.0 * (rng.logistic(size=ROW_COUNT) < 2 * ETA),
    "poisson": rng.poisson(np.exp(ETA)),
    "cox": np.c_[TIME, EVENT],
}
Y = RESPONSES["gaussian"]


def assert_same_result(fit, expected):
    pd.testing.assert_frame_equal(fit.summary(), expected.summary(), rtol=1e-6, atol=1e-9)
    assert fit.details["penalty"] == pytest.approx(expected.details["penalty"], rel=1e-8)


def replace_row(values, value):
    return np.where(np.arange(ROW_COUNT) == 3, value, values)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_weighted_refits_match_statsmodels(family):
    y, distribution = RESPONSES[family], getattr(sm.families, family.capitalize())()
    fit = cj.carve_lasso(X, y, family=family, sample_weight=7 * WEIGHTS)
    design, weights, fresh = sm.add_constant(X[:, fit.selected]), WEIGHTS / WEIGHTS.mean(), ~fit.pilot
    expected = sm.GLM(y, design, distribution, var_weights=weights).fit(tol=1e-12)
    np.testing.assert_allclose(fit.naive.estimate, expected.params[1:], rtol=1e-7)
    np.testing.assert_allclose(fit.naive.se, expected.bse[1:], rtol=1e-5)
    expected = sm.GLM(y[fresh], design[fresh], distribution, var_weights=weights[fresh]).fit(tol=1e-12)
    np.testing.assert_allclose(fit.split.estimate, expected.params[1:], rtol=1e-7)
    if family == "gaussian":
        expected = sm.WLS(y[fresh], design[fresh], weights[fresh]).fit(cov_type="HC3")
        np.testing.assert_allclose(fit.split.se, expected.bse[1:], rtol=1e-7)


@pytest.mark.parametrize(
    ("family", "penalty"), [*((name, "theory") for name in RESPONSES), ("gaussian", "cv")]
)
def test_scale_of_weights_and_rows_of_weight_zero_change_nothing(family, penalty):
    def carve_rows(rows=slice(None), **options):
        return cj.carve_lasso(X[rows], RESPONSES[family][rows], family=family, penalty=penalty, **options)

    assert_same_result(carve_rows(sample_weight=np.full(ROW_COUNT, 0.3)), carve_rows())
    rows = np.arange(ROW_COUNT) % 5 > 0
    fit = carve_rows(sample_weight=1e6 * WEIGHTS * rows)
    assert_same_result(fit, carve_rows(rows, sample_weight=WEIGHTS[rows]))
    assert fit.notes == ["Rows left out for a weight of 0: 40."]


def test_row_of_weight_zero_may_have_missing_values():
    predictors, weights = X * replace_row(1.0, np.nan)[:, None], replace_row(WEIGHTS, 0.0)
    fit = cj.carve_lasso(predictors, replace_row(Y, np.nan), sample_weight=weights)
    assert_same_result(fit, cj.carve_lasso(X, Y, sample_weight=weights))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_selection_is_scikit_learns_on_columns_of_unit_weighted_variance(convert):
    pilot, weights = np.arange(ROW_COUNT) < 150, WEIGHTS * np.exp(-2 * X[:, 1] ** 2)
    scales = np.cov(X[pilot].T, aweights=weights[pilot], ddof=0).diagonal() ** 0.5
    for penalty in np.geomspace(0.05, 0.6, 6):
        fit = cj.carve_lasso(convert(X), Y, pilot, penalty, sample_weight=weights)
        expected = Lasso(penalty, tol=1e-10).fit(X[pilot] / scales, Y[pilot], weights[pilot])
        np.testing.assert_array_equal(fit.selected, np.flatnonzero(expected.coef_))


def test_sigma_is_that_of_a_row_of_weight_one():
    roots, options = np.sqrt(3 * WEIGHTS), {"sigma": 1.5, "intercept": False, "standardize": False}
    fit = cj.carve_lasso(X, Y, penalty=0.2, sample_weight=roots**2, **options)
    penalty = 0.2 * (roots[fit.pilot] ** 2).mean()
    expected = cj.carve_lasso(X * roots[:, None], Y * roots, penalty=penalty, **options)
    pd.testing.assert_frame_equal(fit.summary(), expected.summary(), rtol=1e-6, atol=1e-9)


def test_degrees_of_freedom_fall_if_heavy_rows_carry_the_variance():
    matrix, weights, options = convert_predictors(X), WEIGHTS**1.5, LassoOptions(keep=range(5))
    pipeline = options.build_pipeline(matrix, np.asarray(0.75), False)

    def compute_df(errors):
        data = validate_regression_data(
            matrix, {"y": errors, "sample_weight": weights}, options.model, "raise"
        )
        model = run_analysis(pipeline, data.dataset, draw_valid_stages(pipeline, data, 0)).model
        return np.median(model.variance.compute_df(model.fit.inverse_cholesky_factor))

    # A row's part in the variance is its weight for precision weights, and its square for sampling weights.
    assert compute_df((Y - ETA) / np.sqrt(weights)) > 1.5 * compute_df(Y - ETA)


def test_every_form_of_grouped_counts_matches_statsmodels():
    counts = np.c_[SUCCESSES, TRIALS - SUCCESSES]
    fit = cj.carve_lasso(X, counts, family="binomial")
    expected = sm.GLM(counts, sm.add_constant(X[:, fit.selected]), sm.families.Binomial()).fit(tol=1e-12)
    np.testing.assert_allclose(fit.naive.estimate, expected.params[1:], rtol=1e-7)
    np.testing.assert_allclose(fit.naive.se, expected.bse[1:], rtol=1e-5)
    frame = pd.DataFrame(X).assign(successes=counts[:, 0], failures=counts[:, 1])
    named = cj.carve_lasso(frame, ("successes", "failures"), family="binomial")
    np.testing.assert_allclose(named.estimate, fit.estimate)
    for y, options in [
        (tuple(counts.T), {}),
        (SUCCESSES, {"trials": TRIALS}),
        (SUCCESSES / TRIALS, {"trials": TRIALS}),
        (SUCCESSES / TRIALS, {"sample_weight": TRIALS}),
    ]:
        assert_same_result(cj.carve_lasso(X, y, family="binomial", **options), fit)


def test_single_trials_are_a_binary_response():
    y = RESPONSES["binomial"]
    assert_same_result(
        cj.carve_lasso(X, y, family="binomial", trials=1), cj.carve_lasso(X, y, family="binomial")
    )


def test_rows_and_not_trials_are_the_sampling_units():
    fit = cj.carve_lasso(X, SUCCESSES, family="binomial", trials=TRIALS)
    multiplied = cj.carve_lasso(X, 25 * SUCCESSES, family="binomial", trials=25 * TRIALS)
    np.testing.assert_allclose(multiplied.summary()[["lower", "upper"]], fit.summary()[["lower", "upper"]])
    np.testing.assert_allclose(5 * multiplied.naive.se, fit.naive.se)


def test_batch_takes_a_pair_of_counts_and_weights_for_each_response():
    successes, weights = np.c_[SUCCESSES, TRIALS - SUCCESSES], np.c_[WEIGHTS, replace_row(1.0, 0.0)]
    batch = cj.carve_lasso_batch(X, (successes, successes[:, ::-1]), family="binomial", sample_weight=weights)
    expected = cj.carve_lasso(
        X, successes[:, 1], family="binomial", trials=TRIALS, sample_weight=weights[:, 1]
    )
    np.testing.assert_allclose(batch.summary().loc[1, "upper"], expected.summary()["upper"], rtol=1e-6)
    assert "Rows left out for a weight of 0: 1 (1)." in batch.notes


def test_entry_and_time_may_be_timedeltas_in_different_units():
    entry = TIME // 3
    fit = cj.carve_lasso(X, (TIME.astype("m8[D]"), EVENT), family="cox", entry=(24 * entry).astype("m8[h]"))
    assert_same_result(fit, cj.carve_lasso(X, (TIME, EVENT), family="cox", entry=entry))


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("gaussian", {"sample_weight": replace_row(WEIGHTS, -1)}, "sample_weight must be at least 0.*row 3"),
        ("gaussian", {"sample_weight": replace_row(WEIGHTS, np.nan)}, "Missing values .* in sample_weight"),
        ("gaussian", {"sample_weight": 0 * WEIGHTS}, "200 of the 200 rows a weight of zero"),
        (
            "gaussian",
            {"sample_weight": WEIGHTS, "randomization": 0.5},
            "cannot be combined with randomization",
        ),
        ("poisson", {"trials": TRIALS}, "trials is only for family='binomial'"),
        ("gaussian", {"strata": TRIALS}, "strata is only for family='cox'"),
        ("binomial", {"entry": TIME}, "entry is only for family='cox'"),
        ("binomial", {"y": SUCCESSES / TRIALS}, "each count or proportion as trials"),
        ("binomial", {"y": replace_row(SUCCESSES, 99), "trials": TRIALS}, "from 0 to trials.*row 3"),
        ("binomial", {"y": (SUCCESSES, replace_row(TRIALS, -1))}, "number of failures.*row 3"),
        ("binomial", {"y": (SUCCESSES, TRIALS), "trials": TRIALS}, "trials cannot be combined"),
        ("binomial", {"trials": replace_row(TRIALS, 2.5)}, "trials must be a whole number.*row 3"),
        ("cox", {"entry": replace_row(0.0, TIME[3])}, "entry must be below the row's time.*row 3"),
        ("cox", {"entry": np.zeros(ROW_COUNT, "m8[D]")}, "both be timedeltas"),
        ("cox", {"strata": np.arange(ROW_COUNT)}, "no rows can be compared"),
    ],
)
def test_invalid_row_arguments_are_refused(family, options, message):
    with pytest.raises(cj.InputError, match=message):
        cj.carve_lasso(X, **{"y": RESPONSES[family], "family": family} | options)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (("time", "event"), {}, "y is a pair, which needs family='cox'"),
        (("a", "time", "event"), {"family": "cox"}, "Give start times as entry"),
        (("time", "event"), {"family": "cox", "strata": ["a", "b"]}, r"groupby\(\['a', 'b'\]\).ngroup"),
        ("time", {"penalty": "lambda.1se"}, "'cv_1se', or a number"),
    ],
)
def test_usual_mistakes_name_the_remedy(y, options, message):
    table = pd.DataFrame(X, columns=list("abcdef")).assign(time=TIME, event=EVENT)
    with pytest.raises(cj.InputError, match=message):
        cj.carve_lasso(table, y, **options)


def test_strata_of_one_row_are_counted_in_a_note():
    fit = cj.carve_lasso(X, (TIME, EVENT), family="cox", strata=np.arange(ROW_COUNT).clip(max=30))
    assert "Rows that are alone in their stratum, and so give no information: 30." in fit.notes
