import gc
import pickle
import weakref

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import sparse

import carvejax as cj

RNG = np.random.default_rng(5)
X, NEW_X = RNG.normal(3, 1, (2, 200, 6))
OFFSET, NEW_OFFSET = RNG.normal(0, 0.3, (2, 200))
ETA, WEIGHTS = 0.8 * (X[:, 1] - X[:, 4]) + OFFSET, RNG.integers(0, 4, 200)
RESPONSES = {
    "gaussian": (ETA + RNG.normal(size=200), sm.families.Gaussian()),
    "binomial": (1.0 * (ETA + RNG.logistic(size=200) > 0.5), sm.families.Binomial()),
    "poisson": (RNG.poisson(np.exp(ETA)), sm.families.Poisson()),
}


def run_lasso(*arguments, **options):
    return cj.carve_lasso(*arguments, method="bivariate", **options)


@pytest.mark.parametrize("family", RESPONSES)
@pytest.mark.parametrize(("penalty", "weights"), [(0.05, None), (0.05, WEIGHTS), (100.0, WEIGHTS)])
def test_predictions_match_glm_with_the_carved_terms_as_offset(family, penalty, weights):
    y, glm_family = RESPONSES[family]
    fit = run_lasso(X, y, family=family, penalty=penalty, offset=OFFSET, sample_weight=weights)
    assert bool(len(fit)) == (penalty < 1)
    terms, new_terms = (rows[:, fit.selected] @ fit.estimate for rows in (X, NEW_X))
    glm = sm.GLM(y, np.ones(200), glm_family, offset=terms + OFFSET, freq_weights=weights).fit(tol=1e-12)
    expected = glm.params[0] + new_terms + NEW_OFFSET
    np.testing.assert_allclose(fit.predict(NEW_X, offset=NEW_OFFSET, scale="link"), expected, atol=1e-8)
    predictions = fit.predict(sparse.csr_array(NEW_X), offset=NEW_OFFSET)
    np.testing.assert_allclose(predictions, glm_family.link.inverse(expected), atol=1e-7)
    with pytest.raises(cj.InputError, match="offset is required"):
        fit.predict(NEW_X)


def test_grouped_counts_predict_the_total_number_of_successes():
    successes = np.random.default_rng(0).binomial(1 + WEIGHTS, 1 / (1 + np.exp(-ETA)))
    fit = run_lasso(X, successes, family="binomial", trials=1 + WEIGHTS)
    assert len(fit) and fit.predict(X) @ (1 + WEIGHTS) == pytest.approx(successes.sum(), rel=1e-10)


def test_cox_predicts_the_hazard_ratio_against_the_mean_row():
    times = np.random.default_rng(0).exponential(np.exp(-ETA))
    fit = run_lasso(X, (times, WEIGHTS > 0), family="cox")
    expected = (NEW_X - X.mean(0))[:, fit.selected] @ fit.estimate
    np.testing.assert_allclose(fit.predict(NEW_X, scale="link"), expected, atol=1e-12)
    np.testing.assert_allclose(fit.predict(NEW_X), np.exp(expected))
    assert np.ptp(expected) > 1


def test_no_intercept_is_added_to_a_model_without_one():
    fit = run_lasso(X, RESPONSES["gaussian"][0] + 9, intercept=False)
    np.testing.assert_allclose(fit.predict(NEW_X), NEW_X[:, fit.selected] @ fit.estimate)


def test_separated_level_is_predicted_as_it_was_observed():
    is_rare = np.arange(200) % 10 == 0
    y = RESPONSES["binomial"][0] * ~is_rare
    with pytest.warns(cj.CarvingWarning, match="separated"):
        fit = run_lasso(np.column_stack([is_rare, X]), y, family="binomial", keep=[0])
    predictions = fit.predict(np.column_stack([is_rare, X]))
    assert predictions[is_rare].max() < 1e-6 and predictions.sum() == pytest.approx(y.sum())


def test_frames_are_matched_by_name_and_encoded_as_in_training(fit, table):
    dummies = pd.get_dummies(table).rename(columns=lambda name: name.replace("_", "[") + "]" * ("_" in name))
    terms = dummies[fit.names].to_numpy(float) @ fit.estimate
    expected, is_west = terms + (table["y"] - terms).mean(), (table["site"] == "west").to_numpy()
    assert {"site[north]", "site[west]", "smoker"} <= set(fit.names)
    west = table[is_west].iloc[:, ::-1]
    for frame in (west, west.astype({"site": "category"}), pl.DataFrame(west.to_dict("list"))):
        np.testing.assert_allclose(pickle.loads(pickle.dumps(fit)).predict(frame), expected[is_west])
    for offset in ("noise", west["noise"][::-1]):
        np.testing.assert_allclose(fit.predict(west, offset=offset), (expected + table["noise"])[is_west])


def test_dropped_rows_and_identifiers_play_no_part(table):
    frame = table.assign(id=range(300), dose=table["dose"].mask(table.index < 20))
    fit = run_lasso(frame, "y", missing="drop")
    assert fit.predict(table[20:]).mean() == pytest.approx(table["y"][20:].mean())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="rate"), "lacks the training column 'rate'"),
        (lambda frame: frame.assign(site="south"), "'site' has the level 'south' at row 0"),
        (lambda frame: frame.assign(site=None), "'site' must be finite and not missing"),
        (lambda frame: frame.assign(dose=[1, np.nan]), "'dose' must be finite and not missing.* row 1"),
        (lambda frame: frame.assign(dose="high"), "'dose' must be numeric"),
        (lambda frame: frame[[*frame, "dose"]], "'dose' is repeated"),
        (lambda frame: np.ones((2, 6)), "must be a data frame"),
    ],
)
def test_invalid_new_rows_are_named(fit, table, change, message):
    with pytest.raises(cj.InputError, match=message):
        fit.predict(change(table[:2]))


def test_invalid_shape_scale_and_result_are_rejected(fit):
    with pytest.raises(cj.InputError, match=r"shape \(row_count, 6\).*got \(6,\)"):
        run_lasso(X, ETA).predict(X[0])
    with pytest.raises(cj.InputError, match="scale must be"):
        fit.predict(X, scale="odds")
    with pytest.raises(cj.InputError, match="Only the result of a regression"):
        fit.contrast({"dose": 1}).predict(X)


def test_custom_model_predicts_only_on_a_known_scale():
    class Gamma(cj.Model):
        def compute_loss(self, eta, outcome):
            return outcome.weights @ (outcome.y * jnp.exp(-eta) + eta)

    y = np.exp(ETA) * np.random.default_rng(0).exponential(size=200)
    fit = run_lasso(X, y, family=Gamma(), penalty=0.2)
    assert np.mean(y / np.exp(fit.predict(X, scale="link"))) == pytest.approx(1)
    with pytest.raises(cj.InputError, match="compute_prediction"):
        fit.predict(X)


def test_result_does_not_refer_to_the_training_matrix():
    values = X.copy()
    fit, reference = run_lasso(values, RESPONSES["gaussian"][0]), weakref.ref(values)
    del values
    gc.collect()
    assert reference() is None and fit.predict(X).mean() == pytest.approx(RESPONSES["gaussian"][0].mean())


def test_series_is_one_row(fit, table):
    np.testing.assert_allclose(fit.predict(table.iloc[5]), fit.predict(table)[5:6])
