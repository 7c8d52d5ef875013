import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from scipy.optimize import brentq
from scipy.special import ndtr

import carvejax as cj
from tests.applications.gwas.quadrature import compute_interval, compute_two_stage_interval

MEANS = pd.DataFrame(
    [
        ("old", "pilot", 10.0, 0.5),
        ("a", "pilot", 11.2, 0.3),
        ("b", "pilot", 11.6, 0.8),
        ("c", "pilot", 9.0, 0.4),
        ("old", "fresh", 10.4, 0.5),
        ("b", "fresh", 11.1, 0.6),
    ],
    columns=["arm", "stage", "mean", "se"],
)
COUNTS = pd.DataFrame(
    {"arm": ["old", "a", "b", "old", "b"], "stage": [1, 1, 1, 2, 2], "successes": [50, 62, 71, 48, 66]}
).assign(trials=[1000, 950, 1000, 800, 1100])
COLUMN_PREFIXES = ("", "lift_", "relative_lift_")


def get_limits(table, prefix=""):
    return table[[f"{prefix}lower", f"{prefix}upper"]].to_numpy(float)


def compute_contrast_interval(ratio):
    """For b - ratio * old in MEANS, from the joint normal law of the contrast and b's pilot mean."""
    variance, control_variance = 1 / (0.8**-2 + 0.6**-2), 0.125
    arm = variance * (11.6 / 0.8**2 + 11.1 / 0.6**2)
    center, total = arm - ratio * 10.2, variance + ratio**2 * control_variance
    conditional_sd = np.sqrt(0.8**2 - variance)
    return compute_interval(
        center,
        total**0.5,
        lambda d: ndtr((arm + variance / total * (d - center) - 11.2) / conditional_sd),
        0.9,
    )


def test_pooled_mean_intervals_match_quadrature():
    table = cj.carve_arms(MEANS, "OLD", stage_effects=False).summary(0.9)
    assert table.index.tolist() == ["b"]
    np.testing.assert_allclose(
        get_limits(table)[0], compute_two_stage_interval(11.6, 0.8, 11.1, 0.6, 11.2, -np.inf, 0.9), atol=1e-6
    )
    np.testing.assert_allclose(get_limits(table, "lift_")[0], compute_contrast_interval(1.0), atol=1e-6)
    lower, upper = 1 + get_limits(table, "relative_lift_")[0]
    np.testing.assert_allclose(
        [compute_contrast_interval(lower)[0], compute_contrast_interval(upper)[1]], 0, atol=1e-5
    )


def test_lowest_is_symmetric_with_highest():
    highest = cj.carve_arms(MEANS, "old").summary()
    lowest = cj.carve_arms(MEANS.assign(mean=-MEANS["mean"]), "old", lowest=True).summary()
    for prefix in COLUMN_PREFIXES:
        np.testing.assert_allclose(
            get_limits(lowest, prefix), -get_limits(highest, prefix)[:, ::-1], atol=1e-8
        )
    failures = COUNTS.assign(successes=COUNTS["trials"] - COUNTS["successes"])
    rates = get_limits(cj.carve_arms(failures, "old", lowest=True).summary())
    np.testing.assert_allclose(
        rates, 1 - get_limits(cj.carve_arms(COUNTS, "old").summary())[:, ::-1], atol=1e-10
    )


@pytest.mark.parametrize("control", [None, "old"])
def test_rate_interval_approximates_exact_mid_p_interval(control):
    totals = np.arange(400)
    # 66 of 1000 is the first count that reaches arm a's 62 of 950.
    selected = stats.hypergeom.sf(65, 2100, totals, 1000)

    def compute_pivot(rate):
        mass = stats.binom.pmf(totals, 2100, rate) * selected
        return (mass[138:].sum() + mass[137] / 2) / mass.sum()

    exact = [
        brentq(lambda rate, target=target: compute_pivot(rate) - target, 0.02, 0.12)
        for target in (0.05, 0.95)
    ]
    actual = get_limits(cj.carve_arms(COUNTS, control, stage_effects=control is None).summary(0.9))[0]
    np.testing.assert_allclose(actual, exact, atol=0.01 * (exact[1] - exact[0]))


def test_binary_rows_and_polars_match_totals():
    expected = cj.carve_arms(COUNTS, "old").summary()
    rows = COUNTS.loc[COUNTS.index.repeat(COUNTS["trials"])]
    rows = rows[["arm", "stage"]].assign(converted=rows.groupby(level=0).cumcount() < rows["successes"])
    single_trials = rows.rename(columns={"converted": "successes"}).assign(trials=1)
    for table in (rows.sample(frac=1, random_state=0), single_trials, pl.DataFrame(COUNTS.to_dict("list"))):
        pd.testing.assert_frame_equal(cj.carve_arms(table, "old").summary(), expected)


def test_arm_and_stage_labels_are_case_insensitive():
    mixed_case = MEANS.assign(
        arm=["old", "a", "B", "c", "Old", "b"], stage=["Pilot"] * 2 + ["pilot"] * 2 + ["fresh"] * 2
    )
    pd.testing.assert_frame_equal(
        cj.carve_arms(mixed_case, "old").summary(), cj.carve_arms(MEANS, "old").summary()
    )


def test_single_arm_of_raw_rows_matches_t_interval():
    values = np.random.default_rng(0).normal(3, 1, 12)
    rows = pd.DataFrame({"arm": "a", "stage": ["pilot"] * 5 + ["confirm"] * 7, "value": values})
    variance = (5 * values[:5].var() + 7 * values[5:].var()) / 10
    expected = stats.t.interval(0.9, 10, values.mean(), np.sqrt(variance / 12))
    np.testing.assert_allclose(get_limits(cj.carve_arms(rows).summary(0.9))[0], expected, rtol=1e-7)


def test_batch_matches_separate_experiments():
    other = COUNTS.assign(successes=[5, 3, 4, 7, 9])
    batch = cj.carve_arms(pd.concat([other.assign(experiment="y"), COUNTS.assign(experiment="x")]), "old")
    for name, table in (("x", COUNTS), ("y", other)):
        pd.testing.assert_frame_equal(batch.summary().loc[name], cj.carve_arms(table, "old").summary())


def test_tied_arms_all_win_and_winner_without_fresh_data_is_excluded():
    result = cj.carve_arms(COUNTS.assign(successes=[50, 71, 71, 48, 66], trials=1000), "old")
    assert (result.arms["tied"].to_dict(), result.excluded.tolist()) == ({"b": True}, ["a"])
    assert "lack of fresh data: 1 ('a')" in repr(result)


@pytest.mark.parametrize("lowest", [False, True])
def test_zero_successes_give_nondegenerate_intervals(lowest):
    result = cj.carve_arms(COUNTS.assign(successes=0), "old", lowest=lowest)
    row = result.summary(0.9).loc["b"]
    assert row["lower"] == 0 and 1 / 2100 < row["upper"] < 4 / 2100
    assert row["lift_lower"] < 0 < row["lift_upper"]
    assert (row["relative_lift_lower"], row["relative_lift_upper"]) == (-1, np.inf)
    assert "relative lift has no estimate" in repr(result) and "nan" not in repr(result)


@pytest.mark.parametrize("stage_effects", [True, False])
def test_report_prints_exact_zero_and_true_exponent(stage_effects):
    no_successes = cj.carve_arms(COUNTS.assign(successes=0), "old", stage_effects=stage_effects)
    assert no_successes.summary().loc["b", "lift"] == 0 and "e-1" not in repr(no_successes)
    table = COUNTS.assign(successes=[500, 620, 7000, 500, 7000], trials=10_000)
    result = cj.carve_arms(table, "old", stage_effects=stage_effects)
    exponent = result.summary().loc["b", "lift_neg_log10_pvalue"]
    assert exponent > 3000 and f"e-{np.ceil(exponent):.0f}" in repr(result)


def test_report_has_roles_estimand_and_note_on_missing_rival():
    table = COUNTS.rename(columns={"trials": "visitors"})
    report = repr(cj.carve_arms(table, "old"))
    assert "successes=successes, trials=visitors" in report and "averaged over both stages" in report
    assert "no rival" not in report
    assert "had no rival" in repr(cj.carve_arms(table.query("arm != 'a'"), "old"))


def test_relative_lift_is_unbounded_if_control_interval_contains_zero():
    table = cj.carve_arms(MEANS.assign(mean=MEANS["mean"] - 10), "old").summary()
    assert get_limits(table, "relative_lift_").tolist() == [[-np.inf, np.inf]]


@pytest.mark.parametrize("form", ["counts", "rows"])
def test_coverage_with_unequal_arms(form):
    rng, experiment_count = np.random.default_rng(5), 2000
    cells = pd.MultiIndex.from_product([range(experiment_count), list("abcde"), [1, 2]]).to_frame(
        False, ["experiment", "arm", "stage"]
    )
    if form == "counts":
        trials = rng.integers(1000, 3000, len(cells))
        truth, table = 0.015, cells.assign(trials=trials, successes=rng.binomial(trials, 0.015))
    else:
        table = cells.loc[cells.index.repeat(rng.integers(6, 15, len(cells)))]
        truth, table = 4.0, table.assign(value=rng.normal(4.0, 1 + (table["arm"] == "c")))
    actual = cj.carve_arms(table, "a").summary(0.9)
    for prefix, true_value in zip(COLUMN_PREFIXES, (truth, 0, 0), strict=True):
        lower, upper = get_limits(actual, prefix).T
        assert 0.885 <= np.mean((lower <= true_value) & (true_value <= upper)) <= 0.935
    assert np.mean(actual["naive_lower"] > truth) > 0.09
    assert ((actual["lift_lower"] > 0) == (actual["relative_lift_lower"] > 0)).all()


@pytest.mark.parametrize(
    ("table", "control", "message"),
    [
        (COUNTS.assign(stage=list("xxyyz")), None, "cannot infer the order"),
        (COUNTS.assign(stage=list("xxxyy")), None, "set pilot_stage to"),
        (COUNTS.assign(trials=60), None, "'successes' has 62 in row 1; it must be at most"),
        (COUNTS.assign(successes=0.5), None, "whole number"),
        (COUNTS.drop(columns="trials"), None, "successes and trials"),
        (COUNTS, "olde", "did you mean 'old'"),
        (COUNTS.iloc[:4], "old", "no arm with the highest pilot mean has fresh data"),
        (COUNTS.drop(index=3), "old", "the control has no fresh data.*stage_effects=False"),
        (COUNTS.assign(mean=1.0, se=1.0), None, "more than one outcome"),
        (COUNTS.rename(columns={"successes": "converted"}), None, "'successes': 'converted'"),
        (MEANS.assign(se=0.0), None, "above 0"),
        (MEANS.assign(mean=np.nan), None, "'mean' has nothing in row 0"),
        (pd.concat([MEANS, MEANS]), None, "once for each stage"),
        (
            pd.concat([MEANS.assign(test="x"), MEANS.query("arm != 'old'").assign(test="y")]),
            "old",
            "no data in 'y'",
        ),
    ],
)
def test_invalid_table_raises_input_error(table, control, message):
    with pytest.raises(cj.InputError, match=message):
        cj.carve_arms(table, control)


@pytest.mark.parametrize(
    ("table", "options", "expected_fields"),
    [
        (COUNTS.assign(trials=60), {}, ("table", 1, "successes")),
        (COUNTS.drop(columns="arm"), {}, ("columns", None, None)),
        (COUNTS, {"control": "new"}, ("control", None, None)),
        (COUNTS, {"pilot_stage": 3}, ("pilot_stage", None, None)),
        (COUNTS, {"top": 0}, ("top", None, None)),
    ],
)
def test_input_error_sets_fields(table, options, expected_fields):
    with pytest.raises(cj.InputError) as exception:
        cj.carve_arms(table, **options)
    assert (exception.value.parameter, exception.value.row, exception.value.column) == expected_fields
