"""Experiments with one or several stages, a continuation rule, and the other forms of outcome."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import carvejax as cj
from bench.arms_designs import find_covered
from bench.experiment_designs import Experiment, simulate_experiments

pytestmark = pytest.mark.filterwarnings("ignore::carvejax.CarvingWarning")
LIMITS, LIFT_LIMITS = ["lower", "upper"], ["lift_lower", "lift_upper"]
TRIAL = pd.DataFrame(
    [
        *[(arm, 1, mean) for arm, mean in {"placebo": 0.0, "a": 0.3, "b": 0.6, "c": 0.5}.items()],
        *[(arm, 2, mean) for arm, mean in {"placebo": 0.1, "b": 0.5, "c": 0.4}.items()],
        *[(arm, 3, mean) for arm, mean in {"placebo": 0.0, "b": 0.45}.items()],
    ],
    columns=["arm", "stage", "mean"],
).assign(se=0.2)
CHALLENGERS = TRIAL.query("arm != 'placebo'")


def draw_table(design, count=1):
    return simulate_experiments(design, count, np.random.default_rng(0))


def test_arms_without_control_match_summaries_for_one_stage_and_for_three():
    one_stage = cj.carve_arms(CHALLENGERS.query("stage == 1").drop(columns="stage")).summary(0.9)
    expected = cj.carve_summaries([0.3, 0.6, 0.5], 0.2, rule=cj.TopK(1)).summary(0.9)
    np.testing.assert_allclose(one_stage[LIMITS], expected[LIMITS], atol=1e-7)
    estimates = CHALLENGERS.pivot(index="stage", columns="arm", values="mean")
    expected = cj.carve_stages(estimates, 0.2, [cj.TopK(2), cj.TopK(1)], method="bivariate")
    for top in (1, [2, 1]):
        result = cj.carve_arms(CHALLENGERS, top=top)
        np.testing.assert_allclose(result.summary()[LIMITS], expected.summary()[LIMITS], atol=1e-7)
        np.testing.assert_allclose(result.umvcue, expected.umvcue)


@pytest.mark.parametrize("stage_count", [1, 2])
def test_continuation_rule_with_one_challenger_is_a_threshold_on_the_lift(stage_count):
    table = TRIAL[TRIAL["arm"].isin(["placebo", "b"]) & (TRIAL["stage"] <= stage_count)]
    table = table.assign(mean=table["mean"] - 0.1 * (table["stage"] == 2))
    se = 0.2 * 2**0.5
    expected = cj.carve_summaries(*[0.6, se, 0.4, se][: 2 * stage_count], rule=cj.Threshold(1.96, False))
    summary = cj.carve_arms(table, "placebo", continuation_z=1.96, margin=0.1).summary()
    np.testing.assert_allclose(summary[LIFT_LIMITS], expected.summary()[LIMITS], atol=1e-6)
    np.testing.assert_allclose(summary["noninferiority_pvalue"], expected.pvalue(-0.1, "greater"), rtol=1e-6)
    mirrored = cj.carve_arms(
        table.assign(mean=-table["mean"]), "placebo", lowest=True, continuation_z=1.96, margin=0.1
    )
    np.testing.assert_allclose(mirrored.summary()["noninferiority_pvalue"], summary["noninferiority_pvalue"])


CONTINUED = Experiment("rates", (0.0, 0.0, 1.0), continuation_z=1.96, drift=2.0)
STAGED = Experiment(
    effects=(0.0,) * 6, counts=(3, 1), sizes=(1.0,) * 3, control_sizes=(2.0, 1.0, 1.0), drift=3.0
)


@pytest.mark.parametrize(
    ("design", "count"),
    [(CONTINUED, 12_000), (STAGED, 2000), (Experiment("cuped", (0.0,) * 3, sizes=(1.0,)), 2000)],
    ids=["continuation", "three stages", "one stage with a covariate"],
)
def test_intervals_cover_where_naive_ones_do_not(design, count):
    table, estimands = draw_table(design, count)
    summary = cj.carve_arms(table, **design.options).summary(0.9)
    assert find_covered(summary, estimands).mean().between(0.88, 0.93).all()
    assert (
        estimands.loc[summary.index, "lift"]
        .between(summary["naive_lift_lower"], summary["naive_lift_upper"])
        .mean()
        < 0.88
    )


@pytest.mark.parametrize("sizes", [(1.0,), (1.0, 1.0)], ids=["one stage", "two stages"])
def test_total_lift_and_shrinkage_remove_the_bias_of_shipped_winners(sizes):
    design = Experiment(effects=(0.0, 0.5), effect_sd=1.0, sizes=sizes, continuation_z=1.64)
    table, estimands = draw_table(design, 10_000)
    result = cj.carve_arms(table, **design.options)
    total, truth = result.total_lift(0.99), estimands.loc[result.arms.index, "lift"]
    assert total.lower < truth.sum() < total.upper < total.naive_estimate - 10 * total.se
    assert abs((result.shrinkage_estimate - truth).mean()) < 0.1


def test_total_of_shipped_experiments_alone_raises_input_error():
    table = TRIAL.query("stage == 1")
    with pytest.raises(cj.InputError, match="Add those that did not"):
        cj.carve_arms(table, "placebo", continuation_z=1.0).total_lift()


def compute_naive_se(summary):
    return ((summary["naive_upper"] - summary["naive_lower"]) / (2 * stats.norm.ppf(0.975))).item()


def test_ratio_and_cluster_variances_are_those_of_the_delta_method():
    rng, users = np.random.default_rng(0), np.arange(4000)
    orders = rng.poisson(rng.gamma(2, 1.5, 4000))
    rows = pd.DataFrame({"arm": "a", "buyer": users.repeat(orders)})
    rows["value"] = rng.normal(rng.normal(10, 3, 4000)[rows["buyer"]], 2)
    revenue = np.bincount(rows["buyer"], rows["value"], 4000)
    ratio = revenue.sum() / orders.sum()
    expected_se = np.sqrt(np.var(revenue - ratio * orders) / 4000) / orders.mean()
    by_user = cj.carve_arms(pd.DataFrame({"arm": "a", "numerator": revenue, "denominator": orders}))
    by_order = cj.carve_arms(rows, columns={"cluster": "buyer"})
    for summary in (by_user.summary(), by_order.summary()):
        assert summary["naive_estimate"].item() == pytest.approx(ratio)
        assert compute_naive_se(summary) == pytest.approx(expected_se, rel=3e-3)


def test_events_over_exposure_have_the_poisson_variance_in_any_unit_of_time():
    table = pd.DataFrame({"arm": ["old", "new"] * 2, "stage": [1, 1, 2, 2], "events": [900, 1300, 850, 1240]})
    years, days = (cj.carve_arms(table.assign(exposure=40.0 * unit), "old").summary() for unit in (1, 365))
    assert years["naive_lift"].item() == pytest.approx(790 / 80)
    assert (years["naive_lift_upper"] - years["naive_lift"]).item() == pytest.approx(
        1.96 * 4290**0.5 / 80, rel=1e-3
    )
    np.testing.assert_allclose(years[LIMITS + LIFT_LIMITS], 365 * days[LIMITS + LIFT_LIMITS], rtol=1e-6)


def test_covariate_adjustment_matches_analysis_of_covariance():
    table = draw_table(Experiment("cuped", (3.0,), sizes=(20.0,)))[0]
    summary = cj.carve_arms(table, 0, covariates="before").summary()
    expected = smf.ols("value ~ arm + before", table).fit()
    assert summary["naive_lift"].item() == pytest.approx(expected.params["arm"])
    np.testing.assert_allclose(summary[LIFT_LIMITS].iloc[0], expected.conf_int().loc["arm"], atol=2e-4)


@pytest.mark.parametrize(("ranks_unadjusted", "word"), [(False, "after"), (True, "before")])
def test_later_data_show_whether_the_ranking_was_adjusted(ranks_unadjusted, word):
    design = replace(Experiment("cuped"), ranks_unadjusted=ranks_unadjusted)
    result = cj.carve_arms(draw_table(design, 20)[0], **design.options)
    assert len(result) == 20 and f"{word} adjustment" in result.details["rule"]


def test_notes_name_arms_that_the_rule_and_the_data_disagree_on():
    weak = TRIAL.assign(mean=TRIAL["mean"] - 0.55 * (TRIAL["arm"] != "placebo"))
    tables = {"kept": TRIAL, "weak": weak, "unfinished": TRIAL.query("stage < 3")}
    result = cj.carve_arms(
        pd.concat(tables, names=["experiment", None]).droplevel(1), "placebo", continuation_z=0.5
    )
    assert result.arms.index.tolist() == [("kept", "b")]
    assert any("lack of fresh data" in note and "1 ('unfinished: b')" in note for note in result.notes)
    assert "have later data: 1 ('weak: b')" in str(result.notes)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TRIAL, {"top": [1, 1]}, "the rule drops 'c' after stage 1"),
        (TRIAL.replace(0.3, 0.55), {}, "the rule drops 'c' after stage 1"),
        (TRIAL.drop(index=5), {}, "'b' lacks a stage but has a later one"),
        (TRIAL, {"top": [3, 2, 1]}, "of which there are 2; got 3"),
        (TRIAL, {"continuation_z": 5}, "no winner beat the control"),
        (TRIAL, {"control": None, "margin": 0.1}, "margin compares with a control"),
        (TRIAL, {"stages": [1, 2]}, "stages must name each of"),
        (TRIAL.assign(before=1.0), {"covariates": ["before"]}, "needs a row for each unit"),
        (TRIAL.rename(columns={"stage": "wave"}), {}, "column 'wave' looks like one"),
    ],
)
def test_invalid_design_raises_input_error(table, options, message):
    with pytest.raises(cj.InputError, match=message):
        cj.carve_arms(table, **{"control": "placebo"} | options)


def test_every_upworthy_test_has_a_bounded_interval(shared_data):
    summary = cj.carve_arms(shared_data / "upworthy_exploratory.csv").summary()
    assert summary.index.unique("experiment").size == 4873
    assert (summary["lower"] <= summary["estimate"]).all() and (summary["upper"] < 0.5).all()
