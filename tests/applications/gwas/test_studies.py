"""A discovery alone, several cohorts, overlapping samples, and the estimates that follow."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import carvejax as cj
from carvejax.applications.gwas.overlap import estimate_overlap
from tests.applications.gwas.quadrature import compute_two_stage_interval

RULE = cj.Threshold(3.0)


def build_study(beta, se=1.0):
    names = [f"rs{index}" for index in range(len(beta))]
    return pd.DataFrame({"rsid": names, "ea": "A", "oa": "G", "beta": beta, "se": se})


@pytest.fixture(scope="module")
def polygenic_studies():
    """True effects, a discovery, an independent cohort, and the meta-analysis of the two."""
    rng = np.random.default_rng(4)
    truth = pd.Series(rng.normal(0, 1.6, 12_000), build_study(np.zeros(12_000))["rsid"])
    first, second = truth.to_numpy() + rng.standard_normal((2, len(truth)))
    return truth, build_study(first), build_study(second), build_study((first + second) / 2, np.sqrt(0.5))


@pytest.fixture(scope="module")
def independent_result(polygenic_studies):
    return cj.carve_gwas(*polygenic_studies[1:3], RULE, discovery_n=1000)


@pytest.mark.parametrize("correlation", [0.0, 0.3, 0.7])
def test_overlap_estimate_ignores_effects_and_outliers(correlation):
    rng = np.random.default_rng(5)
    se = rng.uniform(1, 2, 40_000) * np.array([[1.0], [1.5]])
    errors = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], se.shape[1]).T
    estimates = rng.normal(0, 2, se.shape[1]) + se * errors
    estimates[1, :20] += 50
    overlap = estimate_overlap(estimates, se)
    assert overlap.se < 0.01 and abs(overlap.estimate - correlation) < 3 * overlap.se
    assert (overlap.correlation == 0) == (correlation == 0)
    repeated = estimate_overlap(*(np.repeat(values[:, -2000:], 20, 1) for values in (estimates, se)))
    assert repeated.se > 3 * overlap.se


def test_meta_analysis_that_contains_the_discovery_gives_the_independent_result(
    polygenic_studies, independent_result
):
    _, discovery, _, meta_analysis = polygenic_studies
    expected = np.array(independent_result.fit.interval(0.9))
    nested = cj.carve_gwas(discovery, meta_analysis, RULE, stage_correlation="nested")
    estimated = cj.carve_gwas(discovery, meta_analysis, RULE)
    assert independent_result.stage_correlation == 0 and "is corrected for" in str(estimated)
    assert estimated.stage_correlation == pytest.approx(np.sqrt(0.5), abs=0.015)
    np.testing.assert_allclose(nested.fit.interval(0.9), expected, atol=1e-6)
    assert np.abs(estimated.fit.interval(0.9) - expected).mean() < 0.05


def test_tables_of_hits_that_agree_too_well_raise_input_error(polygenic_studies):
    is_hit = polygenic_studies[1]["beta"].abs() > 4
    discovery, cohort, meta_analysis = (table[is_hit] for table in polygenic_studies[1:])
    assert "could not be estimated" in str(cj.carve_gwas(discovery, cohort, cj.Threshold(4.0)))
    with pytest.raises(cj.InputError, match="far too well"):
        cj.carve_gwas(discovery, meta_analysis, cj.Threshold(4.0))


def test_discovery_alone_has_the_truncated_normal_pivot():
    table = cj.carve_gwas(build_study([6.0, -7.0, 1.0])).summary(0.9)
    cutoff, z = stats.norm.isf(2.5e-8), table["discovery_beta"].abs()
    limits = np.sort(table[["lower", "upper"]].mul(np.sign(table["discovery_beta"]), axis=0)).T
    tails = stats.norm.sf(z.to_numpy() - limits) / (
        stats.norm.sf(cutoff - limits) + stats.norm.sf(cutoff + limits)
    )
    np.testing.assert_allclose(tails, [[0.05, 0.05], [0.95, 0.95]], atol=1e-6)


def test_cohorts_are_aligned_separately_and_pooled():
    discovery, first, second = build_study([7.0, 6.0]), build_study([6.0, 4.0], 2.0), build_study([5.0, 5.5])
    swapped = build_study([-9.0], 1.5).assign(ea="G", oa="A")
    table = cj.carve_gwas(discovery, [first, second, swapped]).summary(0.9)
    weights, values = np.array([2.0, 1.0, 1.5]) ** -2, np.array([6.0, 5.0, 9.0])
    mean, cutoff = np.average(values, weights=weights), stats.norm.isf(2.5e-8)
    expected = compute_two_stage_interval(7.0, 1.0, mean, weights.sum() ** -0.5, cutoff, -cutoff, 0.9)
    np.testing.assert_allclose(table.loc["rs0", ["lower", "upper"]].astype(float), expected, atol=1e-5)
    assert table["cohort_count"].tolist() == [3, 2]
    assert table["heterogeneity_pvalue"].iloc[0] == pytest.approx(
        stats.chi2.sf(weights @ (values - mean) ** 2, 2)
    )


def test_cohorts_are_checked_against_each_other_and_the_discovery(polygenic_studies):
    is_hit = polygenic_studies[1]["beta"].abs() > 4
    discovery, cohort, meta_analysis = (table[is_hit] for table in polygenic_studies[1:])
    other = cohort.assign(beta=np.random.default_rng(6).normal(polygenic_studies[0].to_numpy()[is_hit]))
    with pytest.raises(cj.InputError, match="cohort 1 and cohort 2 have nearly the same"):
        cj.carve_gwas(discovery, [cohort, cohort], cj.Threshold(4.0), stage_correlation=0)
    with pytest.raises(cj.InputError, match="cohort 2 agree far too well"):
        cj.carve_gwas(
            discovery, [cohort, meta_analysis], cj.Threshold(4.0), stage_correlation=[0, "estimate"]
        )
    with pytest.warns(cj.CarvingWarning, match="cohort 2 .* disagrees"):
        cj.carve_gwas(discovery, [cohort, other.assign(beta=5 * other["beta"], se=5.0)], cj.Threshold(4.0))


def test_point_estimates_and_power_match_the_normal_prior(polygenic_studies, independent_result):
    truth, variants = polygenic_studies[0][independent_result.variants.index], independent_result.variants
    errors = np.sign(variants["discovery_beta"]) * (independent_result.umvcue - truth)
    assert abs(errors.mean()) < 3 * errors.sem()
    variance = 1 / (2 + 1.6**-2)
    mean = variance * (variants["discovery_beta"] + variants["replication_beta"])
    assert np.abs(independent_result.shrinkage_estimate - mean).mean() < 0.08
    power = stats.norm.cdf((mean.abs() - 2 * stats.norm.isf(0.025)) / np.sqrt(4 + variance))
    assert np.abs(independent_result.replication_power(250) - power).mean() < 0.02


def test_plots_show_the_correction(independent_result):
    x, y = independent_result.plot().get_lines()[1].get_data()
    signs = np.sign(independent_result.variants["discovery_beta"].to_numpy())
    np.testing.assert_allclose(
        [x, y],
        signs * [independent_result.variants["discovery_beta"], independent_result.fit.estimate],
        atol=1e-6,
    )
    assert independent_result.plot(kind="replication").get_ylabel() == "replication effect per allele"
    labels = [label.get_text() for label in independent_result.plot(kind="forest").get_yticklabels()]
    assert len(labels) == 60 and independent_result.variants.index[0] not in labels
    plt.close("all")
