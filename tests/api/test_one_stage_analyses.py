"""Summaries and means with one stage, and rules that rank the estimates."""

import numpy as np
import pytest
from scipy import stats

import carvejax as cj
from carvejax.selectors.top_k_intervals import compute_top_k_region

SCORES = np.array([2.9, 2.6, 1.1, 0.4, -0.3])


@pytest.mark.parametrize("sign", [1, -1])
def test_winner_has_the_hybrid_interval_by_default_and_the_conditional_one_on_request(sign):
    rule = cj.TopK(1, lowest=sign < 0)
    hybrid = cj.carve_summaries(sign * SCORES, 1.0, rule=rule)
    conditional = cj.carve_summaries(sign * SCORES, 1.0, rule=rule, interval_type="conditional")
    np.testing.assert_allclose(np.sort(sign * np.ravel(hybrid.interval(0.9))), [-0.165, 4.186], atol=5e-4)
    np.testing.assert_allclose(np.sort(sign * np.ravel(conditional.interval(0.9))), [-7.1365913, 4.1227067])
    assert "on average over the winners" in str(hybrid) and "split" not in str(hybrid)
    assert hybrid.summary().attrs["rule"].endswith("interval_type=hybrid")
    lower = hybrid.interval(0.8)[0]
    assert hybrid.summary(0.8, null=lower)["pvalue"].item() == pytest.approx(0.2)
    with pytest.raises(cj.InputError, match="With one stage"):
        _ = hybrid.umvcue


def test_threshold_pvalue_is_the_ratio_of_normal_tails():
    z = np.array([2.0001, -2.5, 0.3, 9.0])
    fit = cj.carve_summaries(3 * z, 3.0, rule=cj.Threshold(2.0))
    np.testing.assert_allclose(
        fit.pvalue(), stats.norm.sf(abs(z[fit.selected])) / stats.norm.sf(2), rtol=1e-9
    )


def test_tie_gives_the_whole_line_or_the_simultaneous_interval():
    scores = {"pilot_estimate": [0.3, 0.1 + 0.2, 0.1], "pilot_se": 0.1, "names": list("abc")}
    with pytest.warns(cj.CarvingWarning, match="'b' equal the bound"):
        conditional = cj.carve_summaries(**scores, rule=cj.TopK(1), interval_type="conditional")
    assert np.ravel(conditional.interval()).tolist() == [-np.inf, np.inf]
    upper = cj.carve_summaries(**scores, rule=cj.TopK(1)).interval()[1]
    assert upper.item() == pytest.approx(0.3 + 0.1 * stats.norm.ppf((1 + 0.95 ** (1 / 3)) / 2))


def test_ranking_by_estimate_selects_the_best_score_and_says_so():
    rng = np.random.default_rng(0)
    scores = rng.normal([0.7, 0.85], [0.01, 0.3], (400, 2))
    assert cj.carve_means(scores, rule=cj.TopK(1)).selected.tolist() == [0]
    fit = cj.carve_means(scores, rule=cj.TopK(1, by="estimate"))
    assert fit.selected.tolist() == [1] and "by='estimate'" in str(fit)


@pytest.mark.parametrize("two_sided", [False, True])
@pytest.mark.parametrize("k", [1, 3])
def test_region_of_correlated_estimates_matches_the_rule_on_a_grid(k, two_sided):
    rng, grid = np.random.default_rng(k), np.linspace(-30, 30, 401) + 1e-3
    rule = cj.TopK(k, two_sided, by="estimate")
    for _ in range(10):
        factor = rng.normal(size=(7, 3)) * rng.lognormal(0, 1, (7, 1))
        cov, estimates = factor @ factor.T, rng.normal(0, 2, 7)
        indices = np.flatnonzero(rule.select(estimates))
        slopes = cov[indices] / cov[indices, indices][:, None]
        lower, upper, _ = compute_top_k_region(k, two_sided, estimates, indices, slopes, None)
        for row, index in enumerate(indices):
            expected = [rule.select(estimates + slopes[row] * (t - estimates[index]))[index] for t in grid]
            assert ((lower[row] < grid[:, None]) & (grid[:, None] < upper[row])).any(1).tolist() == expected


def test_correlated_winner_is_bounded_above_by_a_noisier_rival():
    # The rival's slope on the winner is 0.75 * 2, so it leads again once the winner has risen by 1.
    corr = [[1, 0.75], [0.75, 1]]
    options = {"rule": cj.TopK(1, by="estimate"), "corr": corr, "interval_type": "conditional"}
    fit = cj.carve_summaries([2.0, 1.5], [1.0, 2.0], **options)
    assert fit.pivot(0.5).item() == pytest.approx(stats.truncnorm.sf(1.5, -np.inf, 2.5))


def test_threshold_on_t_statistics_covers_with_few_rows():
    rows = np.random.default_rng(0).normal(size=(20, 50_000))
    lower, upper = cj.carve_means(rows, 1, independent=True).interval(0.9)
    assert 0.89 < np.mean((lower < 0) & (upper > 0)) < 0.93


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cj.carve_summaries(SCORES, 1.0, cj.TopK(1)), "pass the rule by keyword"),
        (lambda: cj.carve_summaries(SCORES, 1.0, SCORES, 1.0, interval_type="hybrid"), "is for one stage"),
        (lambda: cj.carve_summaries(SCORES, 1.0, interval_type="exact"), "interval_type must be one of"),
        (lambda: cj.carve_summaries(SCORES, 1.0, corr=np.eye(5), condition_on="set"), "needs a fresh stage"),
        (lambda: cj.carve_summaries(SCORES, 1.0, stage_correlation=0.3), "needs a second stage"),
        (lambda: cj.carve_means(np.eye(9), 1, control=np.eye(9), control_pilot=0.5), "both be 1"),
        (lambda: cj.TopK(1, two_sided=True, lowest=True), "needs two_sided=False"),
        (lambda: cj.TopK(1, by="mean"), "by must be"),
    ],
)
def test_invalid_one_stage_call_raises_input_error(call, message):
    with pytest.raises(cj.InputError, match=message):
        call()
