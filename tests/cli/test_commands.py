import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import carvejax as cj

EFFECTS = pd.DataFrame(
    {
        "name": ["=a", "b", "c", "d"],
        "pilot_estimate": [2.9, 0.3, -3.4, 2.2],
        "pilot_se": 1.0,
        "fresh_estimate": [1.9, 0.1, -2.5, 0.4],
        "fresh_se": 0.8,
    }
)
INTERVAL_COLUMNS = ["estimate", "lower", "upper"]


def assert_output_matches(result, expected, columns=INTERVAL_COLUMNS):
    assert (result.status, result.err) == (0, "")
    written = pd.DataFrame(json.loads(Path("out.json").read_bytes()))
    assert len(expected) and written.iloc[:, 0].tolist() == expected.index.tolist()
    np.testing.assert_allclose(written[columns].astype(float), expected[columns], rtol=1e-9)


def assert_input_error(result, *fragments):
    assert result.status == 2 and result.err.count("\n") == 1 and not result.out
    assert all(fragment in result.err for fragment in fragments), result.err


@pytest.mark.parametrize(
    ("options", "rule"),
    [
        ("", cj.Threshold.from_pvalue(0.05)),
        ("--z 2.5 --one-sided", cj.Threshold(2.5, two_sided=False)),
        ("--bh 0.05", cj.BH(0.05)),
        ("--top 2", cj.TopK(2, two_sided=True)),
    ],
)
def test_summaries_matches_library(run_cli, options, rule):
    EFFECTS.assign(fresh_estimate=[1.9, None, -2.5, 0.4]).to_csv("t.csv", index=False)
    result = run_cli(f"summaries t.csv --level 0.9 --out out.json {options}")
    columns = [column for _, column in EFFECTS.set_index("name").items()]
    assert_output_matches(result, cj.carve_summaries(*columns, rule).summary(0.9))
    assert str(rule) in result.out and "level: 0.9, seed:" in result.out


def test_summaries_match_correlations_by_name(run_cli):
    effects = EFFECTS.set_index("name")
    corr = pd.DataFrame(0.6 ** np.abs(np.subtract.outer(range(4), range(4))), effects.index, effects.index)
    effects.rename_axis(None).to_csv("t.csv")
    corr.iloc[[3, 0, 1, 2], [2, 0, 3, 1]].to_csv("r.csv")
    expected = cj.carve_summaries(
        *(c for _, c in effects.items()), cj.TopK(2, two_sided=True), corr
    ).summary()
    assert_output_matches(run_cli("summaries t.csv --top 2 --corr r.csv --out out.json"), expected)


def test_summaries_requires_fresh_stage_of_selected_effect(run_cli):
    EFFECTS.assign(fresh_se=[0.8, 0.8, None, 0.8]).to_csv("t.csv", index=False)
    assert_input_error(run_cli("summaries t.csv"), "t.csv", "'fresh_se' has nothing in row 4")


def test_gwas_warns_when_stages_disagree(run_cli):
    pilot = pd.DataFrame(
        {"SNP": ["rs1", "rs2", "rs3"], "A1": "A", "A2": "G", "BETA": [0.2, -0.3, 0.25], "SE": 0.01}
    )
    pilot.to_csv("a.tsv", sep="\t", index=False)
    pilot.head(2).assign(b2=pilot["BETA"] / 2).to_csv("b.csv", index=False)
    result = run_cli(
        "gwas --discovery a.tsv --replication b.csv --replication-columns beta=b2 "
        "--out hits.tsv --excluded left.csv --plot hits.svg"
    )
    assert result.status == 0 and result.out.startswith("WARNING: the stages disagree")
    assert result.err.startswith("carvejax: warning: the stages disagree") and result.err.count("\n") == 1
    hits = pd.read_csv("hits.tsv", sep="\t")
    assert list(hits)[:5] == ["name", "estimate", "lower", "upper", "pvalue"]
    np.testing.assert_allclose(hits["estimate"], [-0.225, 0.15])
    assert pd.read_csv("left.csv")[["name", "reason"]].to_numpy().tolist() == [["rs3", "unreplicated"]]
    assert "rs2" in Path("hits.svg").read_text()


@pytest.mark.parametrize("control", [None, "0"])
def test_arms_matches_library(run_cli, control):
    table = pd.DataFrame(
        {"arm": [0, 1, 2, 0, 2], "stage": list("xxxww"), "n": 900, "sold": [30, 41, 52, 33, 45]}
    )
    table.to_excel("t.xlsx", index=False)
    options = f"--control {control}" if control else ""
    result = run_cli(
        f"arms t.xlsx --pilot-stage X --columns successes=sold --out out.json --plot a.png {options}"
    )
    expected = cj.carve_arms(table, control, pilot_stage="x", columns={"successes": "sold"}).summary()
    assert_output_matches(result, expected, list(expected.select_dtypes("number")))
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture
def regression_table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((160, 4)), columns=["a", "B", "c", "d"])
    X["site"] = rng.choice([1, 2, 3], 160)
    signal = X["a"] - X["B"]
    return X.assign(
        y=signal + rng.standard_normal(160),
        sick=np.where(rng.logistic(size=160) < 2 * signal, "yes", "no"),
        visits=rng.poisson(np.exp(signal / 2)),
        days=rng.exponential(np.exp(signal)),
        lost=rng.random(160) < 0.2,
        first=np.arange(160) < 100,
        patient=[f"p{i // 2}" for i in range(160)],
    )


@pytest.mark.parametrize(
    ("options", "response", "arguments"),
    [
        ("--seed 3 --pilot 0.6 --keep C", "y", {"seed": 3, "pilot": 0.6, "keep": ["c"]}),
        ("--penalty 0.2 --l1-ratio 0.5 --sigma 1", "y", {"penalty": 0.2, "l1_ratio": 0.5, "sigma": 1.0}),
        (
            "--pilot-column first --penalty-weights b=inf",
            "y",
            {"pilot": "first", "penalty_weights": {"B": np.inf}},
        ),
        ("--family binomial --groups patient", "sick", {"family": "binomial", "groups": "patient"}),
        ("--family poisson --offset first", "visits", {"family": "poisson", "offset": "first"}),
        ("--family cox --censored lost", "days", {"family": "cox"}),
    ],
)
def test_lasso_forwards_options_to_library(run_cli, regression_table, options, response, arguments):
    regression_table.to_csv("t.csv", index=False, sep=";", decimal=",")
    result = run_cli(
        f"lasso t.csv --response {response.upper()} --predictors a b c d --out out.json {options}"
    )
    resolved_arguments = {
        k: regression_table[v] if k in ("pilot", "groups", "offset") and isinstance(v, str) else v
        for k, v in arguments.items()
    }
    y = (
        (regression_table["days"], ~regression_table["lost"])
        if response == "days"
        else regression_table[response]
    )
    assert_output_matches(
        result, cj.carve_lasso(regression_table.iloc[:, :4], y, **resolved_arguments).summary()
    )
    assert f"seed: {arguments.get('seed', 0)}" in result.out


def test_lasso_drops_identifiers_and_encodes_categorical_columns(run_cli, regression_table):
    table = regression_table[["a", "B", "site", "y"]]
    table.assign(id=[f"row{i}" for i in range(160)], notes=None).to_csv("t.csv")
    result = run_cli("lasso t.csv --response y --categorical site --keep site --out out.json")
    assert_output_matches(
        result, cj.carve_lasso(table.astype({"site": "category"}), "y", keep=["site"]).summary()
    )
    assert "left out as identifiers (see --groups): 'id'" in result.out and "empty: 'notes'" in result.out


def test_lasso_error_names_invalid_cell(run_cli, regression_table):
    table = regression_table[["a", "B", "y"]].astype(object)
    for cell, fragments in (
        ("oops", ["'B' has 'oops' in row 9"]),
        ("NA", ["'B', first in row 9"]),
        ("inf", ["'B'", "row 9"]),
    ):
        table.loc[7, "B"] = cell
        table.to_csv("t.csv", index=False)
        assert_input_error(run_cli("lasso t.csv --response y"), "t.csv", *fragments)
    assert run_cli("lasso t.csv --response y --drop b").status == 0
    table.assign(B=["north", "south", "south", "North"] * 40).to_csv("t.csv", index=False)
    assert_input_error(run_cli("lasso t.csv --response y"), "'North' and 'north'")
    assert_input_error(run_cli("lasso t.csv --response yy"), "did you mean 'y'")
    assert_input_error(run_cli("lasso t.csv --response y --family cox"), "--event")


@pytest.mark.parametrize(
    ("options", "fragment"),
    [
        ("--out t.csv", "would be overwritten"),
        ("--out link.csv", "would be overwritten"),
        ("--out t.doc", "must end in"),
        ("--out nowhere/t.csv", "does not exist"),
        ("--out ok.csv --plot p.csv", "must end in"),
        ("--level 95", "between 0 and 1"),
        ("--top 2 --bh 0.1", "not allowed with"),
        ("--columns se", "ROLE=COLUMN"),
        ("--columns size=name", "not a column role"),
    ],
)
def test_invalid_options_write_no_file(run_cli, options, fragment):
    EFFECTS.to_csv("t.csv", index=False)
    Path("link.csv").symlink_to("t.csv")
    assert_input_error(run_cli(f"summaries t.csv {options}"), fragment)
    assert sorted(path.name for path in Path().iterdir()) == ["link.csv", "t.csv"]
    pd.testing.assert_frame_equal(pd.read_csv("t.csv"), EFFECTS)
