import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import Lasso

from carvejax.api.analysis import draw_valid_stages, run_analysis
from carvejax.api.options import LassoOptions
from carvejax.data.frames import convert_predictors
from carvejax.data.regression import validate_regression_data


def tune_penalty(X, y, **settings):
    """Return the penalty and the stages of an analysis, without tabulating its law."""
    options, matrix = LassoOptions(**settings), convert_predictors(X)
    arguments = {"y": y, "event": None, "offset": None, "groups": None}
    data = validate_regression_data(matrix, arguments, options.model, "raise")
    pipeline = options.build_pipeline(matrix, np.asarray(0.75), False)
    stages = draw_valid_stages(pipeline, data, 0)
    return float(run_analysis(pipeline, data.dataset, stages).penalty), stages


def find_one_se_penalty(penalties, row_losses, folds):
    """glmnet's rule, from the (penalty_count, row_count) held-out deviances."""
    means = np.stack([row_losses[:, folds == fold].mean(1) for fold in range(5)])
    mean = row_losses.mean(1)
    se = np.sqrt(np.average((means - mean) ** 2, 0, np.bincount(folds)) / 4)
    return penalties[mean <= (mean + se)[mean.argmin()]].max()


def test_one_se_penalty_matches_scikit_learn_path():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(163, 12))
    y = X[:, :3] @ [1.0, -0.6, 0.3] + rng.normal(size=163)
    penalty, stages = tune_penalty(X, y, penalty="cv_1se")
    assert penalty > tune_penalty(X, y, penalty="cv")[0]

    X, y, folds = (values[stages.pilot_mask] for values in (X, y, stages.folds))
    X = (X - X.mean(0)) / X.std(0)
    penalties, losses = abs(y @ X).max() / len(y) * 0.87 ** np.arange(30), np.zeros((30, len(y)))
    for index, fold in np.ndindex(30, 5):
        model = Lasso(penalties[index], tol=1e-8).fit(X[folds != fold], y[folds != fold])
        losses[index, folds == fold] = (y - model.predict(X))[folds == fold] ** 2
    assert penalty == pytest.approx(find_one_se_penalty(penalties, losses, folds), rel=1e-5)


def test_one_se_rule_uses_the_poisson_deviance():
    """The log likelihood of large counts varies so much between folds that it would select nothing."""
    rng = np.random.default_rng(1)
    X = rng.normal(size=(200, 1))
    y = rng.poisson(np.exp(4 + 0.3 * X[:, 0]))
    penalty, stages = tune_penalty(X, y, penalty="cv_1se", family="poisson")

    x, y, folds = (values[stages.pilot_mask] for values in (X[:, 0], y, stages.folds))
    x = (x - x.mean()) / x.std()
    penalties, losses = abs(y @ x) / len(y) * 0.87 ** np.arange(50), np.zeros((50, len(y)))
    slopes = np.linspace(0, 0.5, 20001)[:, None]
    for fold in range(5):
        is_training = folds != fold
        rates = y[is_training].sum() / np.exp(slopes * x[is_training]).sum(1, keepdims=True)
        scores = ((y - rates * np.exp(slopes * x)) * x)[:, is_training].mean(1)
        indices = abs(scores - penalties[:, None]).argmin(1)
        losses[:, ~is_training] = special.kl_div(y, (rates * np.exp(slopes * x))[indices])[:, ~is_training]
    assert penalty == pytest.approx(find_one_se_penalty(penalties, losses, folds), rel=1e-5)
