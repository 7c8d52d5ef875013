"""The command and Python decide a column's type and role alike, and name them."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import carvejax as cj
from carvejax.data.frames import convert_predictors

ROW_COUNT = 120
LASSO = "lasso t.csv --response y"
COUNTS = np.arange(ROW_COUNT)


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((ROW_COUNT, 2)), columns=["a", "b"])
    return X.assign(y=X["a"] + rng.standard_normal(ROW_COUNT))


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([str(count % 8) if count % 3 == 0 else "-" for count in COUNTS], "has numbers, but"),
        ([f"{count % 9} kg" for count in COUNTS], "has numbers with units"),
        ([f"{count / 4} mg/dL" for count in COUNTS], "has numbers with units"),
        ([f"USD {count}" for count in COUNTS], "has numbers with units"),
        ([f"{count % 28 + 1}.01.2024" for count in COUNTS], "has dates"),
        ([f"{count % 3 + 1} Jan 2024" for count in COUNTS], "has dates"),
        ([f"2024-01-10T{count % 24:02}:{count % 59:02}:00Z" for count in COUNTS], "has dates"),
        (["north", "North", "south"] * 40, "has both 'North' and 'north'"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_measurements_as_text_raise_in_both_interfaces(run_cli, table, cells, cause):
    table.assign(x=cells).to_csv("t.csv", index=False)
    result = run_cli(LASSO)
    assert (
        result.status == 2 and f"t.csv: X column 'x' {cause}" in result.err and "--categorical" in result.err
    )
    for frame in (table.assign(x=cells), cj.read_table("t.csv")):
        with pytest.raises(cj.InputError, match=f"X column 'x' {cause}"):
            cj.carve_lasso(frame, "y")


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["1", "2", "3", "4"], ["x[2]", "x[3]", "x[4]"]),
        (["10 mg", "20 mg", "placebo"], ["x[20 mg]", "x[placebo]"]),
        (["Market 10", "Market 11"], ["x[Market 11]"]),
        (["18-24", "25-34"], ["x[25-34]"]),
        ([1, 2.5, np.int64(3)], ["x"]),
    ],
)
def test_frame_text_is_labels_and_number_objects_are_numeric(cells, names):
    frame = pd.DataFrame({"x": np.resize(np.array(cells, object), ROW_COUNT)})
    assert convert_predictors(frame).names.tolist() == names


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([str(count % 30) for count in COUNTS], "has numbers as text"),
        ([str(count / 7) for count in COUNTS], "has numbers as text"),
        ([datetime.date(2024, 1, count % 3 + 1) for count in COUNTS], "has dates"),
        ([[count] for count in COUNTS], "has type list"),
    ],
    ids=["whole", "decimal", "date", "list"],
)
def test_frame_column_that_is_neither_numbers_nor_labels_raises(cells, cause):
    with pytest.raises(cj.InputError, match=f"X column 'x' {cause}"):
        convert_predictors(pd.DataFrame({"x": cells}))


def test_row_number_of_sorted_table_is_left_out_in_both_interfaces(run_cli, table):
    table = table.sort_values("y")
    table.assign(patient_id=COUNTS, comment=None).to_csv("t.csv", index=False)
    expected = cj.carve_lasso(table, "y").summary()
    result = run_cli(f"{LASSO} --out out.csv")
    assert "identifiers (see --groups): 'patient_id'" in result.out and "empty: 'comment'" in result.out
    np.testing.assert_allclose(pd.read_csv("out.csv")[expected.columns], expected, rtol=1e-9)
    np.testing.assert_allclose(cj.carve_lasso(cj.read_table("t.csv"), "y").summary(), expected, rtol=1e-9)


def test_event_is_conventional_or_given_and_is_named(run_cli, table):
    is_event = table["y"] > 0
    expected = cj.carve_lasso(table[["a", "b"]], is_event, family="binomial").estimate
    for event, other, option in (("case", "control", ""), ("left", "stayed", "--event-label left")):
        table.assign(y=np.where(is_event, event, other)).to_csv("t.csv", index=False)
        result = run_cli(f"{LASSO} --family binomial --out out.csv {option}")
        written = pd.read_csv("out.csv")
        assert f"outcome: {event} against {other}" in result.out and set(written["event"]) == {event}
        np.testing.assert_allclose(written["estimate"], expected, rtol=1e-9)
    assert "Name it with --event-label" in run_cli(f"{LASSO} --family binomial").err


@pytest.mark.parametrize(
    ("flag", "event", "other"), [("--event", "dead", "alive"), ("--censored", "No", "Yes")]
)
def test_text_event_and_pilot_columns_are_read_and_roles_are_printed(run_cli, table, flag, event, other):
    is_event, is_pilot, time = COUNTS % 5 > 0, COUNTS < 90, np.exp(table["y"])
    labels = {"status": np.where(is_event, event, other), "stage": np.where(is_pilot, "pilot", "fresh")}
    table.assign(y=time, **labels).to_csv("t.csv", index=False)
    result = run_cli(f"{LASSO} --family cox {flag} status --pilot-column stage --drop b --out out.csv")
    expected = cj.carve_lasso(table[["a"]], (time, is_event), family="cox", pilot=is_pilot)
    np.testing.assert_allclose(pd.read_csv("out.csv")["estimate"], expected.estimate, rtol=1e-9)
    assert f"response: 'y'; {flag[2:]}: 'status'; pilot_column: 'stage'; not used: 'b'" in result.out


def test_summaries_names_roles_and_rows_without_estimates(run_cli):
    Path("t.csv").write_text(",beta_pilot,pilot_se,fresh_estimate,fresh_se\ng1,2.5,1,2,1\ng2,NA,NA,NA,NA\n")
    result = run_cli("summaries t.csv")
    assert "1 selected" in result.out and "having no estimates: 'g2'" in result.out
    assert "name: '(row names)'; pilot_estimate: 'beta_pilot'" in result.out


def test_summaries_asks_for_the_rule_of_a_prefiltered_table(run_cli):
    Path("t.csv").write_text("pilot_estimate,pilot_se,fresh_estimate,fresh_se\n" + "4.5,1,4,1\n" * 20)
    assert "with --p, --z, --bh or --top" in run_cli("summaries t.csv --one-sided").err
    assert "20 selected" in run_cli("summaries t.csv --p 0.05").out


@pytest.mark.parametrize("options", ["--seed 1 --seed 2", "--penalty-weights a=1 a=2"])
def test_option_with_two_values_raises(run_cli, options):
    result = run_cli(f"{LASSO} {options}")
    assert result.status == 2 and "given twice" in result.err
