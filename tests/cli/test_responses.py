"""`carvejax lasso` with several responses."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import carvejax as cj
from carvejax.cli.main import build_parser
from carvejax.results.inference import Inference

PREDICTORS = ["x0", "x1", "x2", "x3"]
ROW_COUNT = 120


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((ROW_COUNT, 4)), columns=PREDICTORS)
    return X.assign(**{name: X[f"x{i}"] + rng.standard_normal(ROW_COUNT) for i, name in enumerate("abc")})


def assert_output_matches(expected_fits, events=None, **summary_options):
    expected = pd.concat({name: fit.summary(**summary_options) for name, fit in expected_fits.items()})
    written = pd.read_csv("out.csv", index_col=["response", "name"])
    assert all(map(len, expected_fits.values())) and written.index.tolist() == expected.index.tolist()
    if events is not None:
        assert written.pop("event").astype(str).groupby("response").first().to_dict() == events
    np.testing.assert_allclose(written[expected.columns], expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("line", "responses", "events"),
    [
        ("t.csv --response a", ["a"], None),
        ("--response a t.csv", ["a"], None),
        ("--response a t.csv --seed 1", ["a"], None),
        ("--response a b t.csv", ["a", "b"], None),
        ("--response a t.csv --response b", ["a", "b"], None),
        ("--response a --event e t.csv", ["a"], ["e"]),
        ("--response a b t.csv --event e f", ["a", "b"], ["e", "f"]),
        ("--response a b --event e f t.csv", ["a", "b"], ["e", "f"]),
    ],
)
def test_table_may_follow_column_names(run_cli, line, responses, events):
    Path("t.csv").touch()
    args = build_parser().parse_args(["lasso", *line.split()])
    assert (args.table, args.response, args.event) == ("t.csv", responses, events)


def test_responses_match_single_analyses(run_cli, table):
    table.to_csv("t.csv", index=False)
    result = run_cli(
        "lasso t.csv --response C a --response b --keep X3 --seed 4 --level 0.9 --null 0.5 "
        "--out out.csv --plot out.svg"
    )
    assert (result.status, result.err) == (0, "")
    fits = {name: cj.carve_lasso(table[PREDICTORS], table[name], keep="x3", seed=4) for name in "cab"}
    assert_output_matches(fits, level=0.9, null=0.5)
    assert "3 responses" in result.out and "b: x1" in result.out
    assert all(f"<!-- {label} -->" in Path("out.svg").read_text() for label in ("b", "x1"))


@pytest.mark.parametrize(
    ("cell", "fragments"),
    [
        ("NA", ["missing in 'b', first in row 9", "--missing drop"]),
        ("oops", ["'b' has 'oops' in row 9"]),
        ("inf", ["--response must be finite", "row 9"]),
    ],
)
def test_invalid_response_is_reported_once_and_others_are_analysed(run_cli, table, cell, fragments):
    cells = table.assign(b=table["b"].map(lambda value: str(value).replace(".", ",")))
    cells.loc[7, "b"] = cell
    cells.to_csv("t.csv", index=False, sep=";", decimal=",")
    result = run_cli("lasso t.csv --response a b c --out out.csv --plot out.png")
    assert result.status == 3 and result.err.startswith("carvejax: error: response 'b': ")
    assert result.err.count("\n") == 1 and all(fragment in result.err for fragment in fragments), result.err
    assert "failed responses: 1" in result.out and "Note" not in result.out
    assert_output_matches({name: cj.carve_lasso(table[PREDICTORS], table[name]) for name in "ac"})


def test_solver_failure_in_summary_is_reported_once(run_cli, table, monkeypatch):
    try_summary = Inference.try_summary

    def fail_large_estimates(inference, *arguments):
        summary, statuses = try_summary(inference, *arguments)
        return summary, np.where(summary[0] > 100, cj.Status.NOT_CONVERGED, statuses)

    monkeypatch.setattr(Inference, "try_summary", fail_large_estimates)
    table.assign(b=1e4 * table["b"], c=1e4 * table["c"]).to_csv("t.csv", index=False)
    result = run_cli("lasso t.csv --response a b --drop c --out out.csv --plot out.png")
    assert result.status == 3 and result.err.startswith("carvejax: error: response 'b': No answer for x1")
    assert result.err.count("\n") == 1 and set(pd.read_csv("out.csv")["response"]) == {"a"}
    assert run_cli("lasso t.csv --response b c --drop a").status == 1


def test_no_output_is_written_if_every_response_fails(run_cli, table):
    table.to_csv("t.csv", index=False)
    result = run_cli("lasso t.csv --response a b --family poisson --out out.csv")
    assert (result.status, result.out) == (2, "") and not Path("out.csv").exists()
    first, second, last = result.err.splitlines()
    assert "response 'a': --response must be a count" in first and "response 'b'" in second
    assert last == "carvejax: error: all 2 responses failed"


def test_missing_rows_are_dropped_and_counted_for_each_response(run_cli, table):
    table.loc[[3, 5], "a"], table.loc[9, "x0"] = np.nan, np.nan
    table.to_csv("t.csv", index=False)
    result = run_cli("lasso t.csv --response a b c --missing drop --out out.csv")
    assert (result.status, result.err) == (0, "")
    assert "missing values: a (3), b (1), c (1)." in result.out and result.out.count("Note") == 1
    assert_output_matches(
        {name: cj.carve_lasso(table[PREDICTORS], table[name], missing="drop") for name in "abc"}
    )


def test_binary_labels_are_noted_and_other_warnings_are_kept(run_cli, table):
    table = table.assign(a=np.where(table["a"] > 0, "yes", "no"), b=table["b"] > 0)
    table["x3"] = 1.0 * (table["b"] & (np.arange(ROW_COUNT) % 2 == 0))
    table.to_csv("t.csv", index=False)
    result = run_cli("lasso t.csv --response a b c --family binomial --exponentiate --out out.csv")
    error, warning = result.err.splitlines()
    assert result.status == 3 and "response 'c': --response must take two" in error
    assert warning.startswith("carvejax: warning: b: x3 cannot be estimated")
    assert "a: yes against no" in result.out and "shown as odds ratio" in result.out
    with pytest.warns(cj.CarvingWarning):
        fits = {name: cj.carve_lasso(table[PREDICTORS], table[name], family="binomial") for name in "ab"}
    assert_output_matches(fits, {"a": "yes", "b": "True"}, exponentiate=True)


@pytest.mark.parametrize(("flag", "columns"), [("--event", "e"), ("--event", "efe"), ("--censored", "fee")])
def test_cox_event_is_shared_or_given_for_each_response(run_cli, table, flag, columns):
    indicators = np.random.default_rng(1).random((2, ROW_COUNT)) < 0.5
    table = table.assign(**np.exp(table[list("abc")]), e=indicators[0], f=indicators[1])
    table[[*PREDICTORS, *"abc", *set(columns)]].to_csv("t.csv", index=False)
    result = run_cli(f"lasso t.csv --family cox --response a b c {flag} {' '.join(columns)} --out out.csv")
    assert (result.status, result.err) == (0, "")
    fits = {
        name: cj.carve_lasso(
            table[PREDICTORS], (table[name], table[column] ^ (flag == "--censored")), family="cox"
        )
        for name, column in zip("abc", 3 * columns, strict=False)
    }
    assert_output_matches(fits, dict.fromkeys("abc", "uncensored" if flag == "--censored" else "True"))


@pytest.mark.parametrize(
    ("line", "fragment"),
    [
        ("t.csv --response a b --contrast x0=1", "--contrast is for one response"),
        ("t.csv --response a b A", "--response names 'a' 2 times"),
        ("t.csv --response a b --offset b", "must name distinct columns"),
        (
            "t.csv --response a b c --family cox --event x0 x1",
            "--event must name one column, or one for each",
        ),
        ("t.csv --response a b", "values are missing in 'c', first in row 9"),
        (
            "t.csv --response a b --drop c --screen 2 --penalty cv",
            "--screen cannot be combined with --penalty",
        ),
        ("--response a b t.csv --out t.csv", "would be overwritten"),
        ("--response a", "required: table"),
    ],
)
def test_error_that_all_responses_share_is_one_line(run_cli, table, line, fragment):
    table.loc[7, "c"] = np.nan
    table.to_csv("t.csv", index=False)
    result = run_cli(f"lasso {line}")
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1) and fragment in result.err


def test_progress_bar_is_shown_in_terminal(run_cli, table, monkeypatch):
    table.to_csv("t.csv", index=False)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "0/3" in run_cli("lasso t.csv --response a b c").err
