from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import carvejax as cj
from carvejax.cli import simulate


def assert_output_matches(result, expected):
    assert (result.status, result.err) == (0, "")
    numeric_columns = expected.select_dtypes("number")
    np.testing.assert_allclose(pd.read_csv("out.csv")[list(numeric_columns)], numeric_columns)


def test_simulate_means_matches_library(run_cli):
    result = run_cli(
        "simulate means --effects 0.1 -0.2 --n 40 --pilot 0.5 --top 1 --one-sided --sigma 2 "
        "--replicates 300 --seed 5 --level 0.8 --out out.csv --plot out.pdf"
    )
    design = cj.simulate.Means([0.1, -0.2], 40, cj.TopK(1), pilot=0.5, sigma=2.0)
    assert_output_matches(result, cj.simulate.study(design, 300, level=0.8, seed=5))
    assert f"rule: {cj.TopK(1)!r}" in result.out and "level: 0.8, seed: 5" in result.out
    assert Path("out.pdf").read_bytes().startswith(b"%PDF")


def test_simulate_resample_matches_library(run_cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((60, 4)), columns=list("abcy")).eval("y = y + a")
    table.to_csv("t.csv", index=False)
    result = run_cli("simulate resample t.csv --response y --method bivariate --replicates 20 --out out.csv")
    assert_output_matches(result, cj.simulate.study(cj.simulate.Resample(table, "y", method="bivariate"), 20))


@pytest.fixture
def assert_design_matches(run_cli, monkeypatch):
    """Check the design that a command line builds, without compiling its study."""

    def assert_command_builds(line, expected):
        designs = []

        def record_designs(designs_by_name, *arguments, **options):
            designs.extend(*designs_by_name.values())
            raise SystemExit(0)

        monkeypatch.setattr(simulate, "study", record_designs)
        result = run_cli(line)
        assert (result.status, result.err) == (0, "")
        [design] = designs
        assert jax.tree.structure(design) == jax.tree.structure(expected)
        jax.tree.map(np.testing.assert_array_equal, design, expected)

    return assert_command_builds


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ("--family binomial --penalty cv", {"family": "binomial", "penalty": "cv"}),
        ("--family poisson --screen 3 --pilot 0.5", {"family": "poisson", "screen": 3, "pilot": 0.5}),
        ("--family cox --ties breslow", {"family": "cox", "ties": "breslow"}),
        ("--l1-ratio 0.5 --positive", {"l1_ratio": 0.5, "positive": True}),
        ("--randomization 0.3", {"randomization": 0.3}),
    ],
)
def test_simulate_lasso_forwards_options_to_design(assert_design_matches, options, arguments):
    expected = cj.simulate.Lasso(60, 8, snr=0, **arguments)
    assert_design_matches(f"simulate lasso --n 60 --p 8 --snr 0 {options}", expected)


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ("--family cox --event e --ties breslow", {"family": "cox", "event": "e", "ties": "breslow"}),
        ("--family cox --censored lost --screen 2", {"family": "cox", "event": "e", "screen": 2}),
        ("--keep A --penalty-weights b=2", {"keep": ["a"], "penalty_weights": {"b": 2.0}}),
        ("--penalty cv --l1-ratio 0.5 --positive", {"penalty": "cv", "l1_ratio": 0.5, "positive": True}),
        ("--randomization 0.3", {"randomization": 0.3}),
    ],
)
def test_simulate_resample_forwards_options_to_design(assert_design_matches, options, arguments):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(1, 99, (60, 4)), columns=list("abcy")).assign(e=rng.random(60) < 0.7)
    table.assign(lost=~table["e"]).to_csv("t.csv", index=False)
    expected = cj.simulate.Resample(
        table if "event" in arguments else table.drop(columns="e"), "y", **arguments
    )
    assert_design_matches(f"simulate resample --response y t.csv --predictors a b c {options}", expected)


@pytest.mark.parametrize(
    ("line", "fragment"),
    [
        ("lasso --n 60 --p 8 --family cox --errors skewed", "--errors is only for a continuous response"),
        ("lasso --n 60 --p 8 --family poisson --randomization 1", "is only for --family gaussian"),
        ("resample t.csv --response y --family cox", "needs one of --event and --censored"),
    ],
)
def test_simulate_error_names_flags(run_cli, line, fragment):
    result = run_cli(f"simulate {line}")
    assert result.status == 2 and fragment in result.err


def test_plan_error_names_flag(run_cli):
    result = run_cli("plan --n 100 --effect 1 --top 1")
    assert result.status == 2 and "--candidates" in result.err


def test_plan_matches_library(run_cli):
    result = run_cli("plan --n 400 --effect 0.2 --z 2 --pilots 0.2 0.7 --replicates 500 --out out.csv")
    expected = cj.simulate.plan(400, 0.2, cj.Threshold(2.0), pilots=[0.2, 0.7], replicates=500)
    assert_output_matches(result, expected.table)
    assert pd.read_csv("out.csv").query("recommended")["pilot"].tolist() == [expected.pilot]
