"""Several and overlapping stages, and the other point estimates, against quadrature and simulation."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import carvejax as cj

NAN = np.nan
ESTIMATES = pd.DataFrame(
    [[0.3, 1.9, 1.2, -0.4], [NAN, 1.1, 1.5, NAN], [NAN, 0.6, NAN, NAN]], columns=list("abcd")
)
SE = np.array([1.0, 0.8, 0.6])
RULES = [cj.TopK(2), [cj.TopK(1), cj.Threshold(2.15, two_sided=False)]]


def integrate_survivor(theta):
    """Return the pivot of "b", and the last stage's mean given the pooled one, on a grid of the first two."""
    weights = SE**-2
    first = 0.3 + (np.arange(1500)[:, None] + 0.5) * 0.006
    second_bound = max(np.average([1.2, 1.5], weights=weights[:2]), 2.15 / weights[:2].sum() ** 0.5)
    cumulative = second_bound + (np.arange(1500) + 0.5) * 0.004
    second = (cumulative * weights[:2].sum() - first * weights[0]) / weights[1]
    density = stats.norm.pdf(first, theta, SE[0]) * stats.norm.pdf(second, theta, SE[1])
    last = (weights @ ESTIMATES["b"] - cumulative * weights[:2].sum()) / weights[2]
    pivot = np.average(stats.norm.sf(last, theta, SE[2]), weights=density.sum(0))
    return pivot, np.average(last, weights=density.sum(0) * stats.norm.pdf(last, theta, SE[2]))


def test_three_stages_match_quadrature():
    fit = cj.carve_stages(ESTIMATES, SE, RULES)
    lower, upper = fit.interval(0.9)
    assert fit.names.tolist() == ["b"] and upper - lower < 2 * 1.645 * SE[2]
    for theta, expected in ((lower, 0.05), (fit.estimate, 0.5), (upper, 0.95)):
        pivot, umvcue = integrate_survivor(theta.item())
        assert special.ndtri(pivot) == pytest.approx(special.ndtri(expected), abs=0.005)
    assert fit.umvcue.item() == pytest.approx(umvcue, abs=0.002)


def test_lowest_mirrors_highest_and_nested_rows_give_the_same_result():
    expected = cj.carve_stages(ESTIMATES, SE, RULES).interval()
    rules = [cj.TopK(2, lowest=True), [cj.TopK(1, lowest=True), cj.Threshold(2.15, False, lowest=True)]]
    np.testing.assert_allclose(cj.carve_stages(-ESTIMATES, SE, rules).interval()[::-1], np.negative(expected))
    information = (SE**-2).cumsum()
    cumulative = ESTIMATES.mul(SE**-2, axis=0).cumsum(skipna=False).div(information, axis=0)
    nested = cj.carve_stages(cumulative, information**-0.5, RULES, stage_correlation="nested")
    np.testing.assert_allclose(nested.interval(), expected)


@pytest.mark.parametrize("method", ["ep", "bivariate"])
def test_look_that_drops_nothing_leaves_the_two_stage_result(method):
    estimates = [[0.3, 1.9, 1.2], [0.1, 1.1, 1.5], [NAN, 0.6, NAN]]
    fit = cj.carve_stages(estimates, 1.0, [cj.TopK(3), cj.TopK(1)], method=method)
    expected = cj.carve_summaries([0.2, 1.5, 1.35], 0.5**0.5, estimates[2], 1.0, cj.TopK(1))
    np.testing.assert_allclose(fit.interval(), expected.interval(), atol=2e-3)
    assert fit.agreement_pvalue == pytest.approx(expected.agreement_pvalue)


@pytest.mark.parametrize(
    ("estimates", "rules", "options", "message"),
    [
        (ESTIMATES.fillna({"a": 1.0}), RULES, {}, "drops 'a', but stage 2 has data for it"),
        (ESTIMATES, [cj.TopK(3), cj.TopK(1)], {}, "keeps 'a', but stage 2 has no data for it"),
        (ESTIMATES.replace(1.1, NAN), RULES, {}, "not in stage 2 for 'b'"),
        (ESTIMATES, RULES[:1], {}, "2 for 3 stages; got 1"),
        (ESTIMATES, [cj.TopK(2), 1], {}, "rules must hold a rule"),
        (ESTIMATES, RULES, {"stage_correlation": 0.3}, "0 or 'nested'"),
        (ESTIMATES, RULES, {"stage_correlation": "nested"}, r"below the standard error.*\(b\)"),
    ],
)
def test_stages_that_contradict_the_rules_raise_input_error(estimates, rules, options, message):
    with pytest.raises(cj.InputError, match=message):
        cj.carve_stages(estimates, 1.0, rules, **options)


@pytest.mark.parametrize("correlation", [-0.4, 0.5, 0.9])
def test_overlapping_stages_have_a_uniform_pivot_and_an_unbiased_umvcue(correlation):
    rng, cov = np.random.default_rng(0), [[1, 1.3 * correlation], [1.3 * correlation, 1.3**2]]
    pilot, fresh = rng.multivariate_normal([1.0, 1.0], cov, 20_000).T
    fit = cj.carve_summaries(pilot, 1.0, fresh, 1.3, cj.Threshold(2.0), stage_correlation=correlation)
    assert stats.kstest(fit.pivot(1.0), "uniform").pvalue > 0.01
    assert abs(fit.umvcue.mean() - 1) < 3 * stats.sem(fit.umvcue)
    with warnings.catch_warnings(action="ignore", category=cj.CarvingWarning):
        as_independent = cj.carve_summaries(pilot, 1.0, fresh, 1.3, cj.Threshold(2.0))
    assert stats.kstest(as_independent.pivot(1.0), "uniform").pvalue < 1e-6


def test_meta_analysis_gives_the_result_of_its_parts_and_a_subset_that_of_one_stage():
    parts = cj.carve_summaries([2.4], 1.0, [1.1], 0.5)
    nested = cj.carve_summaries([2.4], 1.0, *parts.naive[:2], stage_correlation="nested")
    np.testing.assert_allclose(nested.summary(), parts.summary())
    subset = cj.carve_summaries([2.4], 1.0, [1.1], 2.0, stage_correlation=0.5)
    np.testing.assert_allclose(subset.interval(), cj.carve_summaries([2.4], 1.0).interval(), atol=1e-5)


@pytest.mark.parametrize(
    ("fresh", "correlation", "message"),
    [
        ([1.0, 1.0], 1.0, "stage_correlation must be strictly between -1 and 1; got 1.0"),
        ([1.0, 1.0], [0.2, -1.5], r"is -1.5 at row 1 \(b\)"),
        ([1.0, NAN], 0.0, "fresh_estimate is missing for 'b'"),
    ],
)
def test_invalid_second_stage_is_reported_by_name(fresh, correlation, message):
    with pytest.raises(cj.InputError, match=message):
        cj.carve_summaries([3.0, 3.0], 1.0, fresh, 1.0, stage_correlation=correlation, names=["a", "b"])


def test_umvcue_matches_its_closed_form_and_effective_se_lies_between_naive_and_split():
    fit = cj.carve_summaries([2.1, -2.6, 12.0], 1.0, [0.4, -3.0, 11.0], 1.5, cj.Threshold(2.0))
    z, total_se = fit.naive.estimate, np.hypot(1.0, 1.5)
    above, below = (2 - z) * total_se, (-2 - z) * total_se
    ratio = (stats.norm.pdf(above) - stats.norm.pdf(below)) / (stats.norm.sf(above) + stats.norm.cdf(below))
    np.testing.assert_allclose(fit.umvcue, z - 1.5**2 / total_se * ratio)
    assert fit.naive.se[1] < fit.effective_se[1] < 1.5
    assert fit.effective_se[2] == pytest.approx(fit.naive.se[2])
    assert list(fit.point_estimates) == ["umvcue", "effective_se"]
    with pytest.raises(cj.InputError, match="every candidate"):
        _ = fit.shrinkage_estimate


def test_shrinkage_has_the_least_error_and_ignores_the_fresh_stage_of_dropped_effects():
    rng = np.random.default_rng(0)
    effects = rng.laplace(0, 0.8, 4000)
    pilot, fresh = rng.normal(effects, 1.0, (2, 4000))
    fit = cj.carve_summaries(pilot, 1.0, fresh, 1.0)
    shrunk, *others = (
        np.mean((estimate - effects[fit.selected]) ** 2)
        for estimate in (fit.shrinkage_estimate, fit.estimate, fit.naive.estimate)
    )
    assert shrunk < 0.9 * min(others)
    dropped = cj.carve_summaries(pilot, 1.0, np.where(abs(pilot) < 1.96, NAN, fresh), 1.0)
    np.testing.assert_array_equal(dropped.shrinkage_estimate, fit.shrinkage_estimate)
