import pickle

import matplotlib
import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import carvejax as cj

matplotlib.use("Agg")
X, Y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)


@pytest.fixture(scope="module", params=["lasso", "means", "summaries"])
def fit(request):
    if request.param == "lasso":
        return cj.carve_lasso(X, Y, penalty=1.0)
    if request.param == "means":
        return cj.carve_means((X - X.median()).head(60), rule=cj.TopK(4))
    return cj.carve_summaries([2.1, -2.5, 40.0, 0.0], 1.0, [0.3, -2.0, 41.0, 0.0], 2.0)


def test_intervals_nest_and_agree_with_pvalues(fit):
    inner_limits = fit.estimate, fit.estimate
    for level in (0.2, 0.9, 0.999, 1 - 1e-12):
        lower, upper = fit.interval(level)
        assert (lower < inner_limits[0]).all()
        assert (upper > inner_limits[1]).all()
        np.testing.assert_allclose(
            fit.pvalue([lower, upper]), 1 - level, rtol=1e-3 if level > 0.9999 else 1e-6
        )
        assert ((fit.pvalue() < 1 - level) == ((lower > 0) | (upper < 0))).all()
        inner_limits = lower, upper


def test_one_sided_results_are_consistent_with_two_sided(fit):
    np.testing.assert_allclose(fit.pvalue(0.1, "greater") + fit.pvalue(0.1, "less"), 1)
    lower, upper = fit.interval(0.95, "greater")
    np.testing.assert_allclose(lower, fit.interval(0.9)[0])
    assert np.isposinf(upper).all()
    np.testing.assert_allclose(fit.summary(alternative="less").pvalue, fit.pvalue(alternative="less"))


def test_log_pvalues_decrease_at_distant_nulls(fit):
    nulls = fit.estimate + np.outer([30, 300, 3000], fit.naive.se)
    assert (np.diff(fit.log_pvalue(nulls), axis=0) < 0).all()


def test_result_can_be_printed_plotted_and_pickled(fit):
    assert all(str(name) in repr(fit) for name in fit.names)
    assert [label.get_text() for label in fit.plot().get_yticklabels()] == list(map(str, fit.names))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).interval(0.8), fit.interval(0.8))


@pytest.mark.parametrize("level", [0, 1, 95, np.nan, "high"])
def test_summary_rejects_invalid_level(fit, level):
    with pytest.raises(cj.InputError, match="level"):
        fit.summary(level)


def test_empty_selection_gives_empty_table():
    for fit in (cj.carve_lasso(X, Y, penalty=1e4), cj.carve_summaries([0.1], 1, [0.2], 1)):
        assert fit.summary().shape == (0, 14)
        assert fit.pvalue().shape == fit.interval()[0].shape == fit.estimate.shape == (0,)
        assert "0 selected" in repr(fit)
        assert fit.plot().get_title() == "Nothing was selected"


def test_ratios_and_named_contrasts_match_coefficients():
    fit = cj.carve_lasso(X, Y > 140, family="binomial")
    coefficients, ratios = fit.summary(), fit.summary(exponentiate=True)
    np.testing.assert_allclose(
        ratios[["lower", "split_upper"]], np.exp(coefficients[["lower", "split_upper"]])
    )
    np.testing.assert_array_equal(ratios.pvalue, coefficients.pvalue)
    doubled = fit.contrast({"bmi": -2}).summary().iloc[0]
    np.testing.assert_allclose(
        [doubled.upper, doubled.lower], -2 * coefficients.loc["bmi", ["lower", "upper"]], rtol=1e-6
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_estimator_passes_scikit_learn_checks():
    check_estimator(cj.CarvedLasso())
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), cj.CarvedLasso()).fit(X, Y)
    assert pipeline.score(X, Y) > 0.45
    assert pipeline[-1].result_.names.tolist() == cj.carve_lasso(X, Y).names.tolist()
