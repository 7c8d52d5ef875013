"""The commands for one, several and overlapping stages give the library's results."""

import numpy as np
import pandas as pd
import pytest

import carvejax as cj
from carvejax.cli.main import run

DOSES = pd.DataFrame(
    {
        "name": list("abcbcb"),
        "stage": ["I", "I", "I", "II", "II", "III"],
        "estimate": [0.3, 1.9, 1.2, 1.1, 1.5, 0.6],
        "se": 1.0,
    }
)


@pytest.fixture
def run_on_table(tmp_path):
    def run_command(table, command, options):
        table.to_csv(tmp_path / "in.csv", index=False)
        status = run(
            [command, "--out", str(tmp_path / "out.csv"), *options.format(tmp_path / "in.csv").split()]
        )
        return pd.read_csv(tmp_path / "out.csv") if status == 0 else None

    return run_command


def assert_matches(table, fit):
    expected = fit.summary()[["lower", "upper"]].join(fit.point_estimates)
    np.testing.assert_allclose(table[list(expected)], expected)


def test_summaries_reads_one_stage_and_overlapping_stages(run_on_table):
    table = pd.DataFrame({"Estimate": [0.7, 0.85, 0.8], "SE": [0.001, 0.05, 0.05]})
    fit = cj.carve_summaries(
        table["Estimate"], table["SE"], rule=cj.TopK(1, by="estimate"), names=["row 2", "row 3", "row 4"]
    )
    assert_matches(run_on_table(table, "summaries", "{} --top 1 --by estimate"), fit)
    table = pd.DataFrame(
        {"pilot_estimate": [2.4, 0.1], "pilot_se": 1.0, "fresh_estimate": [1.9, np.nan], "fresh_se": 0.6}
    )
    fit = cj.carve_summaries(**table, rule=cj.Threshold(2.0), stage_correlation="nested")
    assert_matches(run_on_table(table, "summaries", "{} --z 2 --stage-correlation nested"), fit)


def test_unrecognised_second_stage_is_not_dropped(run_on_table, capsys):
    table = pd.DataFrame({"pilot_estimate": [2.4], "pilot_se": 1.0, "repl_b": 1.9, "repl_err": 0.6})
    assert run_on_table(table, "summaries", "{}") is None
    assert "--columns fresh_estimate=COLUMN" in capsys.readouterr().err


def test_stages_matches_library(run_on_table, capsys):
    estimates = DOSES.pivot(index="stage", columns="name", values="estimate")
    rules = [[cj.Threshold(0.5, False), cj.TopK(k)] for k in (2, 1)]
    assert_matches(
        run_on_table(DOSES, "stages", "{} --top 2 1 --z 0.5 --one-sided"),
        cj.carve_stages(estimates, 1.0, rules),
    )
    assert run_on_table(DOSES, "stages", "{} --top 1 --one-sided") is None
    assert "drops 'c'" in capsys.readouterr().err


def test_arms_takes_the_table_after_a_list_of_numbers(run_on_table):
    arms = DOSES.rename(columns={"name": "arm"})
    assert_matches(run_on_table(arms, "arms", "--top 2 1 {}"), cj.carve_arms(arms, top=[2, 1]))
