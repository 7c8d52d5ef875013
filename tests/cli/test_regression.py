import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import LassoCV, LinearRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import carvejax as cj
from carvejax.cli.sklearn_selectors import SklearnSelector

ROW_COUNT = 200
PREDICTORS = ["age", "dose", "site", "noise"]
COLUMNS = "--predictors age dose site noise"


@pytest.fixture
def table(run_cli):
    rng = np.random.default_rng(3)
    table = pd.DataFrame(
        {
            "patient_id": np.arange(ROW_COUNT) + 500,
            "age": rng.uniform(20, 80, ROW_COUNT),
            "dose": rng.normal(size=ROW_COUNT),
            "site": rng.choice(["01", "02", "10"], ROW_COUNT),
            "noise": rng.normal(size=ROW_COUNT),
            "ward": rng.integers(1, 4, ROW_COUNT),
            "n": rng.integers(1, 9, ROW_COUNT),
            "stage": rng.choice(["pilot", "pilot", "fresh"], ROW_COUNT),
        }
    )
    eta = 0.8 * table.dose + (table.site == "02") + (table.age - 50) / 40
    table["y"], table["successes"] = (
        eta + rng.normal(size=ROW_COUNT),
        rng.binomial(table.n, 1 / (1 + np.exp(-eta))),
    )
    table["time"], table["died"] = rng.exponential(np.exp(-eta)), rng.integers(4, size=ROW_COUNT).clip(max=1)
    table["start"] = table.time / table.n / 2
    table.to_csv("t.csv", index=False)
    return table


def assert_output_matches(result, fit, **summary_options):
    assert (result.status, result.err) == (0, "")
    written, expected = pd.read_csv("out.csv", index_col="name"), fit.summary(**summary_options)
    assert len(expected) and written.index.tolist() == expected.index.tolist()
    np.testing.assert_allclose(written[expected.columns], expected, rtol=1e-6)
    assert written["rule"].iloc[0] == expected.attrs["rule"]


@pytest.mark.parametrize(
    ("flags", "selector"),
    [
        ("--penalty cv_1se", cj.GroupLasso("cv_1se")),
        ("--penalty 0.05 --term Both DOSE noise", cj.GroupLasso(0.05, {"Both": ["dose", "noise"]})),
        ("--selector stepwise --direction backward --criterion BIC", cj.Stepwise("backward", "bic")),
        ("--selector stepwise --steps 2", cj.Stepwise(steps=2)),
        ("--selector fixed --chosen site Dose", ["site", "dose"]),
    ],
)
def test_select_matches_library(run_cli, table, flags, selector):
    result = run_cli(
        f"select t.csv --response y {COLUMNS} {flags} --pilot-column stage --seed 4 --adjust holm "
        "--out out.csv --terms-out terms.csv"
    )
    fit = cj.carve_selection(table[PREDICTORS], table.y, selector, table.stage == "pilot", seed=4)
    assert_output_matches(result, fit, adjust="holm")
    expected, written = fit.test_terms(), pd.read_csv("terms.csv", index_col="term")
    pd.testing.assert_frame_equal(written[expected.columns], expected, rtol=1e-6)
    assert (written["seed"] == 4).all() and "Joint tests of the selected terms" in result.out


@pytest.mark.parametrize(
    ("flags", "response", "options"),
    [
        ("--response y --weights n --penalty cv_1se", "y", {"sample_weight": "n", "penalty": "cv_1se"}),
        ("--response y --adaptive --target full", "y", {"adaptive": True, "target": "full"}),
        (
            "--response successes --family binomial --trials n",
            "successes",
            {"family": "binomial", "trials": "n"},
        ),
        (
            "--response successes --family binomial --trials 8",
            "successes",
            {"family": "binomial", "trials": 8},
        ),
        (
            "--response time --family cox --event died --strata ward --entry start",
            "time",
            {"family": "cox", "event": "died", "strata": "ward", "entry": "start"},
        ),
    ],
)
def test_lasso_options_match_library(run_cli, table, flags, response, options):
    options = {
        name: table.get(value, value) if isinstance(value, str) else value for name, value in options.items()
    }
    result = run_cli(f"lasso t.csv {COLUMNS} {flags} --out out.csv")
    assert_output_matches(result, cj.carve_lasso(table[PREDICTORS], table[response], **options))


@pytest.mark.parametrize(
    ("formula", "flags", "options"),
    [
        (
            "y ~ site * dose + bs(age, df=4) + C(ward, Sum)",
            "--keep ward --groups patient_id",
            {"keep": "ward", "groups": "patient_id"},
        ),
        ("Surv(time, died) ~ np.tanh(dose) + site + strata(ward)", "--family cox", {"family": "cox"}),
        ("cbind(successes, n - successes) ~ dose + site - 1", "--family binomial", {"family": "binomial"}),
    ],
)
def test_formula_matches_library_and_ignores_other_columns(run_cli, table, formula, flags, options):
    table.assign(noise="#DIV/0!").rename(columns=str.upper).to_csv("t.csv", index=False)
    result = run_cli(f"select t.csv --formula {shlex.quote(formula)} {flags} --out out.csv")
    assert_output_matches(result, cj.carve_formula(formula, table, **options))


@pytest.mark.parametrize(
    ("formula", "status", "message"),
    [
        ("y ~ .", 0, "2 selected"),
        ("y ~ dose + center(`{name}`)", 0, "2 selected"),
        ("y ~ dose + I({name})", 2, "may use only columns"),
    ],
)
def test_column_name_is_never_run(run_cli, table, formula, status, message):
    name = "open('created', 'w').close()"
    table[["y", "dose"]].assign(**{name: table.age}).to_csv("t.csv", index=False)
    result = run_cli(f"select t.csv --formula {shlex.quote(formula.format(name=name))}")
    assert result.status == status and message in result.out + result.err and not Path("created").exists()


def test_splits_match_library(run_cli, table):
    result = run_cli(
        f"select t.csv --response y {COLUMNS} --selector stepwise --splits 3 --seed 2 --out out.csv"
    )
    fit = cj.carve_multisplit(table[PREDICTORS], table.y, 3, selector=cj.Stepwise(), seed=2)
    assert_output_matches(result, fit)


@pytest.mark.parametrize("with_formula", [False, True])
def test_predictions_match_library(run_cli, table, with_formula):
    table = table.assign(log_n=np.log(table.n))
    table.to_csv("t.csv", index=False)
    # Without the training types, a column that has only "10" would be read as numbers.
    new = table[table.site == "10"].head(5).drop(columns="successes").iloc[:, ::-1]
    new.assign(dose=[None, *new.dose[1:]]).to_csv("new.csv", sep=";", decimal=",", index=False)
    options = {"family": "poisson", "keep": ["dose", "site"]}
    if with_formula:
        formula = "successes ~ site + dose + bs(age, df=4) + offset(log(n))"
        flags, fit = f"--formula '{formula}'", cj.carve_formula(formula, table, **options)
    else:
        flags = f"--response successes {COLUMNS} --offset log_n"
        fit = cj.carve_selection(
            table[PREDICTORS], table.successes, cj.GroupLasso(), offset=table.log_n, **options
        )
    line = f"select t.csv {flags} --family poisson --keep dose site --predict new.csv --predictions-out p.csv"
    assert "new.csv: values are missing in 'dose', first in row 2" in run_cli(line).err
    assert "whose prediction is NA: 1." in run_cli(f"{line} --missing drop").out
    written = pd.read_csv("p.csv")
    assert (
        written["row"].tolist() == [2, 3, 4, 5, 6] and written.patient_id.tolist() == new.patient_id.tolist()
    )
    np.testing.assert_allclose(
        written.prediction, [np.nan, *fit.predict(new, offset=new.log_n)[1:]], rtol=1e-6
    )
    new.assign(site="11").to_csv("new.csv", index=False)
    assert re.search(r"new\.csv: .*'11' at row 2", run_cli(line).err)


@pytest.mark.parametrize(
    ("name", "estimator"),
    [
        ("rfe", RFE(LinearRegression(), n_features_to_select=2)),
        ("lasso-cv", SelectFromModel(LassoCV(cv=KFold(5, shuffle=True, random_state=7)))),
        (
            "random-forest",
            SelectFromModel(
                RandomForestRegressor(5, min_samples_leaf=5, random_state=7), threshold=0, max_features=2
            ),
        ),
    ],
)
def test_named_selector_is_sklearn_estimator_on_standardized_columns(name, estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 8))
    y, X = X[:, :4].sum(1) / 2 + rng.normal(size=60), X * 10.0 ** np.arange(8)
    expected = make_pipeline(StandardScaler(), estimator).fit(X, y)[-1].get_support()
    np.testing.assert_array_equal(SklearnSelector(name, "gaussian", 2, 5, 7)(X, y), expected)
    proportions = rng.binomial(10, 1 / (1 + np.exp(-2 * X[:, 0]))) / 10
    assert SklearnSelector(name, "binomial", 2, 5, 7)(X, proportions, np.full(60, 10.0))[0]


def test_select_runs_sklearn_selector(run_cli, table):
    result = run_cli(
        "select t.csv --response y --predictors dose noise --selector rfe --features 1 --out out.csv"
    )
    written = pd.read_csv("out.csv")
    assert result.status == 0 and written[["name", "rule"]].to_numpy().tolist() == [
        ["dose", "rfe(features=1)"]
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("select --response y --steps 2", "--steps is for --selector stepwise; got group-lasso"),
        ("select --response y --selector fixed --chosen age", "needs --chosen, and --pilot-column"),
        ("select --response time --family cox --event died --selector rfe", "no model for --family cox"),
        ("select --response y --formula y~dose", "not allowed with argument --response"),
        ("select --formula y~log(doze)", "--formula has 'doze', which is not a column. Did you mean 'dose'?"),
        ("select --formula y~log(ward-1)", "is -inf at row "),
        (
            "select --formula y~dose --drop age",
            "--predictors and --drop say what a . in --formula stands for",
        ),
        ("select --formula 'Surv(time,died)~dose'", "Surv(), which needs --family cox"),
        ("select --formula y~dose+age --keep site", "--keep has 'site', which is not a term"),
        (f"lasso --response y {COLUMNS} --strata ward", "--strata is only for --family cox"),
        ("lasso --response y --predictors dose --weights noise", "--weights must be"),
        ("lasso --response y --predict t.csv", "--predictions-out"),
        ("lasso --response y n --terms-out terms.csv", "--terms-out is for one response"),
        ("lasso --response y --splits 5 --adjust bh", "--adjust is for a single split"),
        (f"lasso --response y {COLUMNS} --splits 5000", "--splits must be a whole number, from 1 to 1,000"),
        ("lasso --response y --plot-most 3", "--plot-most is for --plot"),
    ],
)
def test_error_names_flags(run_cli, table, line, message):
    command, _, flags = line.partition(" ")
    result = run_cli(f"{command} t.csv {flags}")
    assert result.status == 2 and result.err.count("\n") == 1 and message in result.err


def test_each_contrast_option_adds_a_row(table, run_cli):
    contrasts = "--contrast dose=1 age=-1 --contrast dose=1 noise=1"
    assert run_cli(f"lasso t.csv --response y {COLUMNS} --keep age noise {contrasts} --out o.csv").status == 0
    fit = cj.carve_lasso(table[PREDICTORS], table.y, keep=["age", "noise"])
    expected = [
        fit.contrast({"dose": 1, name: weight}).estimate[0] for name, weight in [("age", -1), ("noise", 1)]
    ]
    np.testing.assert_allclose(pd.read_csv("o.csv").estimate[len(fit) :], expected, rtol=1e-6)
