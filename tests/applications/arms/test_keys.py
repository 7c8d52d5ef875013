import numpy as np
import pandas as pd
import pytest

import carvejax as cj

TOTALS = pd.DataFrame(
    {"arm": ["old", "a", "b", "old", "b"], "stage": [1, 1, 1, 2, 2], "successes": [50, 62, 71, 48, 66]}
).assign(trials=1000)


def build_rows(name, labels=("x", "y", "z")):
    """Return a copy of TOTALS for each label, each with 100 more successes in every arm than the last."""
    copies = [
        TOTALS.assign(successes=TOTALS["successes"] + 100 * index, **{name: label})
        for index, label in enumerate(labels)
    ]
    return pd.concat(copies, ignore_index=True)


@pytest.mark.parametrize(
    ("table", "name"),
    [
        (build_rows("campaign").assign(metric="click"), "campaign"),
        (build_rows("region", (1, 2)), "region"),
        (build_rows("region").assign(id=range(15)), "region"),
        (pd.concat([build_rows("day", (1, 2)).assign(site=site) for site in "uv"]), "site"),
        (pd.concat([build_rows("metric")] * 2).assign(user_id=range(30)), "metric"),
    ],
)
def test_unexplained_key_raises_input_error(table, name, tmp_path):
    table.to_csv(tmp_path / "t.csv", index=False)
    for source in (table, tmp_path / "t.csv"):
        with pytest.raises(cj.InputError, match=f"'experiment': '{name}'") as exception:
            cj.carve_arms(source, "old")
        assert exception.value.column == name


@pytest.mark.parametrize(
    ("role", "name", "labels"),
    [
        ("period", "Day", (1, 2, 3)),
        ("period", "ds", ("2024-01-01", "2024-01-02", "2024-01-03")),
        ("unit", "userId", (1, 2, 3)),
        ("unit", "email", None),
    ],
)
def test_usual_column_matches_explicit_role(role, name, labels):
    table = build_rows(name, labels) if labels else build_rows(name).assign(email=list("abcdefghijklmno"))
    expected = cj.carve_arms(build_rows("key"), "old", columns={role: "key"}).summary()
    pd.testing.assert_frame_equal(cj.carve_arms(table, "old").summary(), expected)


def test_periods_remove_common_movement_from_lift():
    def compute_length(role):
        row = cj.carve_arms(build_rows("key"), "old", columns={role: "key"}).summary().loc["b"]
        return row["lift_upper"] - row["lift_lower"]

    assert compute_length("period") < compute_length("unit") / 4


def test_attributes_and_arrival_times_of_users_change_nothing():
    rng = np.random.default_rng(0)
    table = (
        TOTALS[["arm", "stage"]].sample(500, replace=True, random_state=0).assign(value=rng.normal(size=500))
    )
    attributes = {"country": rng.choice(list("xyz"), 500), "timestamp": rng.integers(0, 10**9, 500)}
    table.loc[table["arm"] == "b", "value"] += 1
    actual = cj.carve_arms(table.assign(**attributes), "old").summary()
    pd.testing.assert_frame_equal(actual, cj.carve_arms(table, "old").summary())


def test_period_that_lacks_control_is_omitted_from_lift_with_note():
    days = build_rows("day", (1, 2, 3))
    result = cj.carve_arms(days.drop(index=13), "old")
    assert result.summary().loc["b", "split_lift"] == pytest.approx(0.018)
    assert "omits periods that lack either arm, 1 rows" in repr(result)
    with pytest.raises(cj.InputError, match="no fresh data in the same 'day'"):
        cj.carve_arms(days.assign(day=days["day"] + 10 * (days["arm"] == "old")), "old")


def test_rate_column_beside_counts_is_not_another_outcome():
    table = TOTALS.assign(mean=TOTALS["successes"] / 1000, se=0.01)
    pd.testing.assert_frame_equal(
        cj.carve_arms(table, "old").summary(), cj.carve_arms(TOTALS, "old").summary()
    )
