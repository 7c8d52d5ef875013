from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import carvejax as cj
from bench.arms_designs import Design, find_covered, simulate_experiments, summarize_experiments
from tests.applications.gwas.quadrature import compute_two_stage_interval

DRIFT_RAMP = pd.DataFrame(
    {
        "arm": ["ctl", "a", "b", "ctl", "a"],
        "stage": ["pilot"] * 3 + ["fresh"] * 2,
        "successes": [1000, 1000, 990, 700, 6300],
        "trials": [20_000, 20_000, 20_000, 10_000, 90_000],
    }
)
# The control changes sign, so the drift can only be additive.
MEANS = DRIFT_RAMP[["arm", "stage"]].assign(mean=[-1.0, 0.6, 0.2, 5.0, 5.7], se=[0.5, 0.8, 0.3, 0.9, 0.4])
UPWARD = Design(baselines=(0.05, 0.08), effects=(0.0, 0.05, 0.1), control_fraction=0.1)
DOWNWARD = replace(UPWARD, baselines=(0.08, 0.05), is_multiplicative=True)


def measure_coverage(design, experiment_count, level=0.9, **options):
    table, estimands = simulate_experiments(design, experiment_count, np.random.default_rng(0))
    return find_covered(summarize_experiments(table, level, **{"control": 0, **options}), estimands).mean()


def test_drift_with_change_of_allocation_gives_no_lift():
    row = cj.carve_arms(DRIFT_RAMP, "ctl").summary().loc["a"]
    assert abs(row["relative_lift"]) < 0.02 and row["lift_pvalue"] > 0.5
    assert row["naive_lift"] == row["split_lift"] == 0
    assert row["lower"] < 7300 / 110_000 < row["upper"]
    with pytest.warns(cj.CarvingWarning, match="disagree on the winner's rate"):
        pooled = cj.carve_arms(DRIFT_RAMP, "ctl", stage_effects=False)
    assert pooled.summary().loc["a", "relative_lift"] == pytest.approx(0.171, abs=5e-4)


def test_lift_of_means_matches_quadrature():
    pilot_variance = 0.8**2 + 0.5**2
    bound = 1.6 - (0.6 - 0.2) * pilot_variance / 0.8**2
    expected = compute_two_stage_interval(
        1.6, pilot_variance**0.5, 0.7, np.hypot(0.9, 0.4), bound, -np.inf, 0.9
    )
    row = cj.carve_arms(MEANS, "ctl").summary(0.9).loc["a"]
    np.testing.assert_allclose([row["lift_lower"], row["lift_upper"]], expected, atol=1e-6)


def test_lift_without_rival_has_cochran_mantel_haenszel_pvalue():
    table = DRIFT_RAMP.drop(index=2).assign(successes=[1000, 1100, 700, 6600])
    (control, winner), (control_trials, winner_trials) = (
        table[name].to_numpy(float).reshape(2, 2).T for name in ("successes", "trials")
    )
    trials = control_trials + winner_trials
    rate = (control + winner) / trials
    z = (winner - winner_trials * rate).sum() / np.sqrt(
        (control_trials * winner_trials * rate * (1 - rate) / trials).sum()
    )
    pvalue = cj.carve_arms(table, "ctl").summary().loc["a", "lift_pvalue"]
    assert stats.norm.isf(pvalue / 2) == pytest.approx(z, rel=1e-3)


def test_control_without_pilot_gives_fresh_lift():
    with pytest.warns(cj.CarvingWarning, match="disagree on the winner's mean"):
        result = cj.carve_arms(MEANS.drop(index=0), "ctl")
    expected = stats.norm.interval(0.95, 0.7, np.hypot(0.9, 0.4))
    np.testing.assert_allclose(result.summary()[["lift_lower", "lift_upper"]].to_numpy()[0], expected)
    assert "no control in the pilot" in repr(result)


@pytest.mark.parametrize(
    ("design", "options"),
    [
        (UPWARD, {}),
        (DOWNWARD, {"top": 2, "lowest": True}),
        (replace(DOWNWARD, form="means", variation=4.0, effects=(0.2,) * 3, control_fraction=0.5), {}),
        (replace(UPWARD, form="rows", is_multiplicative=True, pilot_size=8, fresh_size=60), {}),
    ],
)
def test_intervals_cover_under_drift(design, options):
    assert measure_coverage(design, 3000, **options).between(0.88, 0.93).all()


def test_intervals_cover_with_row_for_each_user():
    design = replace(UPWARD, form="users", pilot_size=50, fresh_size=100, control_fraction=0.5, variation=0.7)
    assert measure_coverage(design, 1500).between(0.87, 0.935).all()


def test_lift_covers_when_allocation_and_baseline_move_by_day():
    design = replace(UPWARD, day_count=10, day_variation=0.2, day_trend=1.0, is_multiplicative=True)
    coverage = measure_coverage(design, 1500)
    # The interval of the winner's own rate counts the trend as spread between days.
    assert coverage[["lift", "relative"]].between(0.885, 0.955).all() and coverage["own"] >= 0.885


@pytest.mark.parametrize("stage_effects", [True, False])
def test_lift_covers_with_three_rows_of_winner(stage_effects):
    arms, stages = ["w"] * 3 + ["ctl"] * 40, [1, 2, 2] + [1, 2] * 20
    table = pd.DataFrame(
        {"experiment": np.repeat(range(1000), 43), "arm": arms * 1000, "stage": stages * 1000}
    )
    table["value"] = np.random.default_rng(0).normal(10, 1, len(table))
    summary = summarize_experiments(table, 0.95, control="ctl", stage_effects=stage_effects)
    assert (summary["lift_pvalue"] > 0.05).mean() >= 0.94


def test_large_drift_without_control_warns_and_mean_covers():
    table = DRIFT_RAMP.query("arm != 'ctl'").assign(successes=[1600, 1598, 4500])
    with pytest.warns(cj.CarvingWarning, match="disagree on the winner's rate"):
        result = cj.carve_arms(table)
    assert result.agreement_pvalue < 1e-10 and repr(result).startswith("WARNING")
    assert 0.885 <= measure_coverage(DOWNWARD, 2000, control=None)["own"] <= 0.935


def test_agreement_pvalues_are_uniform_and_flags_allow_for_multiplicity():
    table, _ = simulate_experiments(Design("means"), 2000, np.random.default_rng(0))
    result = cj.carve_arms(table)
    summary = result.summary()
    assert stats.kstest(summary["agreement_pvalue"], "uniform").pvalue > 0.01
    assert result.warning is None and not summary["stages_disagree"].any()
    table.loc[(table["experiment"] == 7) & (table["stage"] == 1), "mean"] += 0.01
    flags = summarize_experiments(table, 0.95)["stages_disagree"]
    assert flags.loc["7"].all() and flags.sum() <= 2
