import numpy as np
import pandas as pd
import pytest
from scipy import stats

import carvejax as cj

# One in a hundred simulated studies fails the test of agreement, as do the extreme reference cases.
pytestmark = pytest.mark.filterwarnings("ignore:The stages disagree")

CORR = 0.7 ** np.abs(np.subtract.outer(range(6), range(6)))
EFFECTS = np.array([0.0, 1.5, -1.0, 0.5, 2.0, 0.0])
PILOT_SE, FRESH_SE = np.linspace(0.7, 1.3, 6), np.linspace(2.0, 1.0, 6)


@pytest.mark.parametrize(
    "rule", [cj.Threshold(1.5), cj.TopK(2), cj.TopK(2, two_sided=True), cj.BH(0.2)], ids=str
)
@pytest.mark.parametrize(("corr", "condition_on"), [(None, "own"), (CORR, "own"), (CORR, "set")])
def test_pivots_are_uniform(rule, corr, condition_on):
    rng, pivots = np.random.default_rng(0), []
    for pilot, fresh in rng.multivariate_normal(np.zeros(6), np.eye(6) if corr is None else corr, (600, 2)):
        stages = EFFECTS + PILOT_SE * pilot, PILOT_SE, EFFECTS + FRESH_SE * fresh, FRESH_SE
        fit = cj.carve_summaries(*stages, rule, corr, condition_on)
        pivots.extend(fit.pivot(EFFECTS[fit.selected]))
    # Pivots of one replicate are dependent, so the test's own p-value would not hold.
    assert stats.kstest(pivots, "uniform").statistic < 1.63 / np.sqrt(600)


def test_summary_matches_reference_values(reference):
    for case in reference("two_stage"):
        stages = [case[key] for key in ("pilot_estimate", "pilot_se", "fresh_estimate", "fresh_se")]
        row = (
            cj.carve_summaries(*stages, cj.Threshold(case["cutoff"], case["two_sided"])).summary(0.9).iloc[0]
        )
        expected = [case["median"], case["lower"], case["upper"]]
        np.testing.assert_allclose(
            row[["estimate", "lower", "upper"]], expected, rtol=0, atol=1e-6 * case["se"]
        )
        assert -row.neg_log10_pvalue * np.log(10) == pytest.approx(case["log_pvalue"], rel=1e-6, abs=1e-14)


def test_identity_correlation_matches_independence():
    stages = np.array([3.0, -2.6, 0.1, 2.2, 1.0, 0.0]), PILOT_SE, EFFECTS, FRESH_SE
    for rule in (cj.BH(0.1), cj.TopK(2)):
        independent, correlated = (
            cj.carve_summaries(*stages, rule, corr).summary() for corr in (None, np.eye(6))
        )
        pd.testing.assert_frame_equal(independent, correlated, rtol=1e-6)


def test_series_are_matched_by_name():
    pilot, fresh = pd.Series([3.0, 0.0, -4.0], list("abc")), pd.Series([2.0, 0.5, -1.0], list("abc"))
    table = cj.carve_summaries(pilot, 1.0, fresh[::-1], 1.0).summary()
    assert table.split_estimate.to_dict() == {"a": 2.0, "c": -1.0}
    with pytest.raises(cj.InputError, match=r"fresh_estimate cannot be matched .* lacks 'c'"):
        cj.carve_summaries(pilot, 1.0, fresh.rename({"c": "d"}), 1.0)


def test_intervals_do_not_depend_on_effect_count():
    pilot, fresh = np.random.default_rng(0).normal(3, 1, (2, 30_000))
    full_fit, subset_fit = (
        cj.carve_summaries(pilot[rows], 1, fresh[rows], 2) for rows in (slice(None), slice(-50, None))
    )
    np.testing.assert_allclose(
        np.array(full_fit.interval())[:, -len(subset_fit) :], subset_fit.interval(), atol=1e-8
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"pilot_estimate": [1, np.nan, 3]}, "pilot_estimate.*row 1"),
        ({"fresh_se": [1, 1, 0]}, "fresh_se.*above 0.*row 2"),
        ({"fresh_estimate": [1, 2]}, "fresh_estimate has length 2"),
        ({"pilot_se": ["a", 1, 1]}, "pilot_se must hold only numbers"),
        ({"corr": 1.9 * np.eye(3) - 0.9}, "corr is not positive semi-definite: row 2"),
        ({"corr": 2 * np.eye(3)}, "corr's diagonal"),
        ({"corr": np.ones((3, 3)), "condition_on": "set"}, "invertible"),
        ({"rule": 1.96}, "rule must be"),
        ({"condition_on": "all"}, "condition_on"),
    ],
)
def test_invalid_input_error_names_parameter(overrides, message):
    valid_arguments = {"pilot_estimate": [1, 2, 3], "pilot_se": 1, "fresh_estimate": [1, 2, 3], "fresh_se": 1}
    with pytest.raises(cj.InputError, match=message):
        cj.carve_summaries(**valid_arguments | overrides)


def test_bmi_hit_count_and_length_ratio(shared_data):
    table = pd.read_csv(shared_data / "bmi.bmi.tsv", sep="\t", index_col="SNP")
    stages = [table[f"{column}.{stage}"] for stage in ("exposure", "outcome") for column in ("beta", "se")]
    hits = cj.carve_summaries(*stages, cj.Threshold.from_pvalue(5e-8)).summary(0.9)
    assert len(hits) == 69
    assert np.mean((hits.upper - hits.lower) / (hits.split_upper - hits.split_lower)) == pytest.approx(
        0.8, abs=0.005
    )


def test_blockwise_summary_matches_single_block(monkeypatch):
    rows = np.random.default_rng(0).normal(0.5, size=(60, 50))
    fits = [cj.carve_means(rows), cj.carve_summaries(rows[0], 1.0, rows[1], 2.0, cj.Threshold(0.1))]
    expected_tables = [fit.summary(null=fit.selected / 100) for fit in fits]
    monkeypatch.setattr("carvejax.results.result._BLOCK_SIZE", 7)
    for fit, table in zip(fits, expected_tables, strict=True):
        pd.testing.assert_frame_equal(fit.summary(null=fit.selected / 100), table, rtol=1e-9)
