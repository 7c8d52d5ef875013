"""The reading of exports: times, units, running totals, keys, stages and labels."""

import numpy as np
import pandas as pd
import pytest

import carvejax as cj
from carvejax.applications.arms.records import read_arms
from carvejax.applications.arms.stages import StageOrder

TOTALS = pd.DataFrame(
    {"arm": ["old", "a", "b", "old", "b"], "stage": [1, 1, 1, 2, 2], "successes": [50, 62, 71, 48, 66]}
).assign(trials=1000)
START = pd.Timestamp("2026-03-01")


def build_users(has_ramp, user_count=2000):
    """Return a row for each user of an arm with a large lift, and their times of assignment."""
    rng = np.random.default_rng(0)
    day = rng.integers(0, 14, user_count)
    is_treated = rng.random(user_count) < (0.1 + 0.13 * (day % 7) if has_ramp else 0.5)
    users = pd.DataFrame({"user_id": range(user_count), "arm": np.where(is_treated, "a", "old")})
    users = users.assign(stage=1 + day // 7, converted=1 * (rng.random(user_count) < 0.2 + 0.3 * is_treated))
    return users, pd.Series(START + pd.to_timedelta(day * 86400 + rng.integers(0, 86400, user_count), "s"))


USERS, TIMES = build_users(has_ramp=False)
RAMP, RAMP_TIMES = build_users(has_ramp=True)
RAMP_SECONDS = (RAMP_TIMES - pd.Timestamp(0)).dt.total_seconds().astype(int)
RAMP_DAYS = (RAMP_TIMES - START).dt.days
IS_CONVERTED = USERS["converted"] == 1


def read_table(table, **columns):
    return read_arms(table, columns, StageOrder(), [])


def assert_same_records(table, expected, **columns):
    pd.testing.assert_frame_equal(read_table(table, **columns).table, read_table(expected).table)


@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("converted_at", TIMES.where(IS_CONVERTED)),
        ("date", TIMES.where(IS_CONVERTED)),
        ("date", TIMES.where(IS_CONVERTED, pd.Timestamp(0))),
        ("last_seen", TIMES + pd.to_timedelta(3 * USERS["converted"], "D")),
    ],
)
def test_date_that_depends_on_outcome_is_ignored(name, times):
    table = USERS.assign(**{name: times}).sort_values("converted", ascending=False)
    assert read_table(table).periods is None


@pytest.mark.parametrize(("name", "times"), [("created", RAMP_SECONDS), ("cohort_day", RAMP_DAYS)])
def test_ramp_over_unknown_time_raises_input_error(name, times):
    table = RAMP.assign(**{name: times})
    with pytest.raises(cj.InputError, match=f"allocation.*'period': '{name}'.*'unit': '{name}'"):
        read_table(table)
    assert read_table(table, period=name).periods["period"].nunique() == 14
    assert_same_records(table, RAMP, unit=name)


@pytest.mark.parametrize(
    "columns",
    [
        {"timestamp": RAMP_SECONDS},
        {"event_timestamp": RAMP_SECONDS * 10**6},
        {"ds": RAMP_TIMES.dt.strftime("%Y%m%d").astype(int)},
        {"date": RAMP_SECONDS / 86400 + 25569},
        {"time": RAMP_TIMES.dt.strftime("%d/%m/%Y %I:%M %p")},
        {"experiment_day": RAMP_DAYS},
        {"days_since_start": RAMP_DAYS},
        {"hour": RAMP_TIMES.dt.hour, "week": RAMP_DAYS // 4, "assigned_at": RAMP_TIMES},
    ],
    ids=" ".join,
)
def test_time_of_assignment_gives_daily_periods(columns, tmp_path):
    expected = RAMP.groupby(["arm", RAMP_DAYS])["converted"].sum()
    RAMP.assign(**columns).to_csv(tmp_path / "t.csv", index=False)
    for source in (RAMP.assign(**columns), tmp_path / "t.csv"):
        actual = read_table(source).periods.sort_values(["arm", "period"])
        np.testing.assert_array_equal(actual["total"], expected)


def test_blank_first_time_keeps_periods():
    table = RAMP.assign(assigned_at=RAMP_TIMES.astype(str).where(RAMP.index > 0))
    assert read_table(table).periods["period"].nunique() == 14 + 1


def test_rows_of_one_user_are_summed_in_first_period():
    users = RAMP.assign(day=RAMP_DAYS)
    rows = pd.concat([users.assign(day=users["day"] + offset) for offset in (2, 0, 1)])
    expected = users.assign(successes=3 * users["converted"], trials=3).drop(columns="converted")
    assert_same_records(rows, expected)
    pd.testing.assert_frame_equal(read_table(rows).periods, read_table(expected).periods)


def test_repeated_values_of_one_user_keep_variance_of_mean():
    users = USERS.assign(converted=np.random.default_rng(1).normal(size=len(USERS)))
    expected = users.groupby(["arm", "stage"])["converted"].agg(["sem", "size"])
    records = read_table(pd.concat([users] * 3)).table
    np.testing.assert_allclose(np.sqrt(records["dispersion"] / records["size"]).stack(), expected["sem"])
    np.testing.assert_allclose(records["df"].stack(), expected["size"] - 1)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (pd.concat([USERS, USERS.head(3).assign(arm="b")]), "3 units in several arms"),
        (pd.concat([USERS, USERS.head(3).assign(stage=3 - USERS["stage"])]), "3 units in both stages"),
        (pd.concat([USERS.assign(stage=1), USERS.assign(stage=2)]), "2,000 units in both stages"),
    ],
)
def test_user_in_several_cells_raises_input_error(table, cause):
    with pytest.raises(cj.InputError, match=f"'user_id' has {cause}"):
        read_table(table)


@pytest.mark.parametrize("scope", [["arm"], ["stage"], ["arm", "stage"]])
def test_row_numbers_that_restart_are_separate_units(scope):
    for users in (USERS, USERS.sort_values("arm")):
        assert_same_records(users.assign(user_id=users.groupby(scope).cumcount() + 1), USERS)


@pytest.mark.parametrize(("name", "label_count"), [("client_id", 2), ("account_id", 50), ("id", 30)])
def test_identifier_that_arms_share_is_not_unit(name, label_count):
    table = RAMP.drop(columns="user_id").assign(**{name: RAMP.index % label_count})
    assert "unit" not in read_table(table).roles


def test_running_totals_raise_input_error_but_traffic_ramp_does_not():
    days = pd.MultiIndex.from_product([["old", "a"], [1, 2], range(14)], names=["arm", "stage", "day"])
    rng, trials = np.random.default_rng(0), np.tile(100_000 * np.arange(1, 15), 4)
    ramp = pd.DataFrame(
        {"successes": rng.binomial(trials, np.tile(np.linspace(0.04, 0.06, 14), 4)), "trials": trials}, days
    )
    assert ramp.groupby(["arm", "stage"]).diff().min().min() > 0
    assert read_table(ramp).table["size"].sum().sum() == trials.sum()
    totals = ramp.assign(successes=rng.binomial(100_000, 0.05, (4, 14)).cumsum(1).ravel())
    with pytest.raises(cj.InputError, match=r"running totals.*last row"):
        read_table(totals.sample(frac=1, random_state=0))


@pytest.mark.parametrize(
    "name", ["experiment_key", "exp_id", "flag_key", "ab_test", "feature", "vendorFlagKey"]
)
def test_key_of_experiments_raises_input_error(name):
    with pytest.raises(cj.InputError, match=f"'experiment': '{name}'"):
        read_table(USERS.assign(**{name: np.where(USERS.index % 2, "x", "y")}))


@pytest.mark.parametrize(
    ("name", "pilot", "fresh"), [("phase", 0, 1), ("is_pilot", 1, 0), ("pilot", True, False)]
)
def test_column_name_decides_pilot_of_indicator(name, pilot, fresh):
    table = TOTALS.drop(columns="stage").assign(**{name: TOTALS["stage"].map({1: pilot, 2: fresh})})
    assert_same_records(table, TOTALS, stage=name)
    assert read_table(table, stage=name).labels == {"pilot": str(pilot)}
    with pytest.raises(cj.InputError, match="pilot_stage"):
        read_table(table.rename(columns={name: "holdout"}), stage="holdout")


def test_summary_rows_of_frame_raise_input_error():
    devices = [TOTALS.assign(device="ios"), TOTALS.assign(device="web")]
    totals = TOTALS.assign(device="All", successes=2 * TOTALS["successes"], trials=2000)
    with pytest.raises(cj.InputError, match="row 10 holds the totals"):
        read_table(pd.concat([*devices, totals]))


@pytest.mark.parametrize(("event", "non_event"), [("yes", "no"), ("True", "False")])
def test_binary_labels_are_counts(event, non_event):
    table = USERS.assign(converted=np.where(IS_CONVERTED, event, non_event))
    assert_same_records(table, USERS)
    assert read_table(table).labels["event"] == f"{event} against {non_event}"


def test_unconventional_labels_and_daily_means_raise_input_error_with_remedy():
    with pytest.raises(cj.InputError, match="recode the event as 1"):
        read_table(USERS.assign(converted=np.where(IS_CONVERTED, "red", "blue")))
    means = TOTALS[["arm", "stage"]].assign(mean=1.0, se=0.1)
    with pytest.raises(cj.InputError, match="combine each stage's rows"):
        read_table(pd.concat([means.assign(day=1), means.assign(day=2)]))


def test_experiment_without_fresh_control_is_left_out_with_note():
    result = cj.carve_arms(pd.concat([TOTALS.assign(test="x"), TOTALS.drop(index=3).assign(test="y")]), "old")
    assert list(result.arms.index) == [("x", "b")] and list(result.excluded) == [("y", "b")]
    assert result.notes == ["winners left out for lack of fresh data of the control: 1 ('y: b')"]
    assert result.details["pilot"] == "1"
