import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.utils.estimator_checks import check_estimator

import carvejax as cj

X, Y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning", "ignore::carvejax.CarvingWarning")
def test_classifier_passes_scikit_learn_checks():
    check_estimator(cj.CarvedLassoClassifier())


def test_classifier_is_the_logistic_analysis_of_its_second_class():
    model = cj.CarvedLassoClassifier(penalty=0.03, random_state=2).fit(X, np.where(Y > 140, "high", "low"))
    fit = cj.carve_lasso(X, Y <= 140, penalty=0.03, family="binomial", seed=2)
    assert model.classes_.tolist() == ["high", "low"] and model.result_.summary().attrs["event"] == "low"
    np.testing.assert_allclose(model.coef_[0, fit.selected], fit.estimate)
    log_odds = X.to_numpy() @ model.coef_[0] + model.intercept_
    np.testing.assert_allclose(model.decision_function(X), log_odds, atol=1e-10)
    np.testing.assert_allclose(model.predict_proba(X), 1 / (1 + np.exp(np.outer(log_odds, [1, -1]))))
    np.testing.assert_array_equal(model.predict(X) == "low", log_odds > 0)


def test_poisson_regressor_predicts_from_its_coefficients_and_matches_the_mean():
    model = cj.CarvedLasso(family="poisson", method="bivariate").fit(X, Y)
    np.testing.assert_allclose(model.predict(X), np.exp(X @ model.coef_ + model.intercept_))
    assert model.coef_.any() and model.predict(X).mean() == pytest.approx(Y.mean())
