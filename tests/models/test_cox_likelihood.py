"""The partial likelihood with weights, strata and entry times, against its definition and statsmodels."""

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import logsumexp

import carvejax as cj
from carvejax.models.base import Outcome
from carvejax.models.cox import Cox
from carvejax.numerics.arrays import find_subset

rng = np.random.default_rng(0)
ROW_COUNT = 160
X = rng.normal(size=(ROW_COUNT, 4))
ENTRY, STRATA = 1.0 * rng.integers(4, size=ROW_COUNT), rng.integers(3, size=ROW_COUNT)
TIME = ENTRY + np.ceil(4 * rng.exponential(np.exp(X[:, 1] - X[:, 0])))
EVENT, WEIGHTS = 1.0 * (rng.random(ROW_COUNT) < 0.7), rng.lognormal(size=ROW_COUNT)
OUTCOME = Outcome(EVENT, 0 * TIME, WEIGHTS, TIME, weight_scale=np.ones(()), strata=STRATA, entry=ENTRY)


def compute_reference_loss(eta, outcome, ties):
    """Visit each event time of each stratum. Tied events share their mean weight."""
    is_event, weights, loss = outcome.y > 0, outcome.weights, 0.0
    for stratum, time in set(zip(outcome.strata[is_event], outcome.time[is_event], strict=True)):
        at_risk = (outcome.strata == stratum) & (outcome.entry < time) & (time <= outcome.time)
        is_tied = at_risk & is_event & (outcome.time == time)
        for fraction in np.arange(is_tied.sum()) / is_tied.sum() * (ties == "efron"):
            factors = weights * (1 - fraction * is_tied)
            loss += weights[is_tied].mean() * logsumexp(eta[at_risk], b=factors[at_risk])
        loss -= weights[is_tied] @ eta[is_tied]
    return loss


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_loss_and_derivatives_match_the_definition(ties):
    model, eta, step = Cox(ties), X @ [0.5, -0.4, 0.2, 0.0], 1e-3
    outcome = model.prepare_outcome(OUTCOME)
    lower, center, upper = (
        compute_reference_loss(eta + t * X[:, 2], OUTCOME, ties) for t in (-step, 0, step)
    )
    assert model.compute_loss(eta, outcome) == pytest.approx(center, rel=1e-12)
    slope, curvature = (upper - lower) / (2 * step), (upper - 2 * center + lower) / step**2
    assert model.compute_residuals(eta, outcome) @ X[:, 2] == pytest.approx(-slope, rel=1e-5)
    assert model.compute_scores(X, eta, outcome)[:, 2].sum() == pytest.approx(-slope, rel=1e-5)
    assert model.compute_information(X, eta, outcome)[2, 2] == pytest.approx(curvature, rel=1e-5)
    assert X[:, 2] @ model.multiply_hessian(X, eta, outcome)[:, 2] == pytest.approx(curvature, rel=1e-5)


def test_scores_are_the_influence_of_each_weight():
    model, eta = Cox("breslow"), X[:, 0] / 2

    def compute_gradient(weights):
        return model.compute_residuals(eta, model.prepare_outcome(OUTCOME._replace(weights=weights))) @ X

    steps = 1e-5 * np.diag(WEIGHTS)[:10]
    expected = [
        (compute_gradient(WEIGHTS + step) - compute_gradient(WEIGHTS - step)) / 2e-5 for step in steps
    ]
    scores = model.compute_scores(X, eta, model.prepare_outcome(OUTCOME))
    np.testing.assert_allclose(scores[:10], expected, atol=1e-7)


def test_loss_keeps_its_digits_when_late_entries_and_other_strata_dominate():
    eta, model = X[:, 0] + 40 * (ENTRY == 3) + 200 * STRATA, Cox()
    loss = model.compute_loss(eta, model.prepare_outcome(OUTCOME))
    assert loss == pytest.approx(compute_reference_loss(eta, OUTCOME, "efron"), rel=1e-11)


def test_padded_jax_rows_match_numpy(x64):
    def compute_scores(X, outcome, row_mask):
        rows = find_subset(row_mask)
        design, outcome = rows.take(X), Cox().take_rows(outcome, rows)
        eta = design[:, 0] + 30 * (outcome.entry == 3)
        return Cox().compute_scores(design, eta, outcome), Cox().compute_loss(eta, outcome)

    row_mask = np.arange(ROW_COUNT) % 3 > 0
    scores, loss = jax.jit(compute_scores)(X, OUTCOME, row_mask)
    expected_scores, expected_loss = compute_scores(X, OUTCOME, row_mask)
    np.testing.assert_allclose(scores[row_mask], expected_scores, atol=1e-10)
    assert not scores[~row_mask].any()
    assert loss == pytest.approx(expected_loss, rel=1e-12)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("strata", [None, STRATA, np.arange(ROW_COUNT) // 4])
@pytest.mark.parametrize("entry", [None, ENTRY])
def test_refit_matches_statsmodels(ties, strata, entry):
    fit = cj.carve_lasso(X, (TIME, EVENT), family="cox", ties=ties, strata=strata, entry=entry)
    # PHReg has a row at risk at its entry time, and half a unit later is before the next time.
    later_entry = None if entry is None else entry + 0.5
    expected = sm.PHReg(TIME, X[:, fit.selected], EVENT, later_entry, strata, ties=ties).fit()
    np.testing.assert_allclose(fit.naive.estimate, expected.params, rtol=1e-6)
    np.testing.assert_allclose(fit.naive.se, expected.bse, rtol=1e-5)


def test_integer_weights_equal_repeated_rows_under_breslow():
    counts = np.ceil(WEIGHTS).astype(int)
    fit = cj.carve_lasso(X, (TIME, EVENT), family="cox", ties="breslow", sample_weight=counts)
    rows = np.repeat(np.arange(ROW_COUNT), counts)
    expected = sm.PHReg(TIME[rows], X[rows][:, fit.selected], EVENT[rows], ties="breslow").fit()
    np.testing.assert_allclose(fit.naive.estimate, expected.params, rtol=1e-6)


def test_dividing_each_subject_into_two_intervals_changes_no_estimate():
    pilot, subjects, middle = np.arange(ROW_COUNT) < 120, np.tile(np.arange(ROW_COUNT), 2), TIME // 2 + 0.25
    whole = cj.carve_lasso(X, (TIME, EVENT), pilot, family="cox", keep=range(4), groups=subjects[:ROW_COUNT])
    divided = cj.carve_lasso(
        X[subjects], (np.r_[middle, TIME], np.r_[0 * EVENT, EVENT]), pilot[subjects], family="cox",
        keep=range(4), groups=subjects, entry=np.r_[0 * middle, middle],
    )  # fmt: skip
    np.testing.assert_allclose(divided.estimate, whole.estimate, rtol=1e-6)
    np.testing.assert_allclose(divided.split.se, whole.split.se, rtol=1e-6)


def test_matched_pairs_stay_whole_and_are_the_units_of_the_variance():
    pairs, scores = np.arange(ROW_COUNT) // 2, (X[:, 0] + rng.gumbel(size=ROW_COUNT)).reshape(-1, 2)
    y = np.ones(ROW_COUNT), (scores == scores.max(1)[:, None]).ravel()
    fit = cj.carve_lasso(X, y, family="cox", strata=pairs)
    np.testing.assert_array_equal(fit.pilot[::2], fit.pilot[1::2])

    # Conditional logistic regression of pairs is a logistic regression of their differences.
    fit = cj.carve_lasso(X, y, family="cox", strata=pairs, keep=range(4))
    expected = sm.Logit(y[1][::2], X[::2] - X[1::2]).fit(cov_type="HC0", disp=False)
    np.testing.assert_allclose(fit.split.estimate, expected.params, rtol=1e-6)
    np.testing.assert_allclose(fit.split.se, expected.bse, rtol=1e-5)


def test_column_that_the_strata_determine_is_left_out():
    fit = cj.carve_lasso(np.c_[X, 0.3 * STRATA], (TIME, EVENT), family="cox", strata=STRATA, keep=[4])
    assert 4 not in fit.selected
    assert fit.notes[0].startswith("4 is left out")
