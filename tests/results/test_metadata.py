import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import carvejax as cj


def write_and_read_settings(summary, tmp_path):
    """Return the trailing columns of the saved summary, which must be constant."""
    cj.write_table(summary, tmp_path / "out.csv")
    saved, columns = pd.read_csv(tmp_path / "out.csv"), [*summary.index.names, *summary.columns]
    assert saved.columns[: len(columns)].tolist() == columns
    (settings,) = saved.iloc[:, len(columns) :].drop_duplicates().to_dict("records")
    return settings


@pytest.mark.parametrize("suffix", ["csv", "tsv", "json", "parquet"])
def test_every_format_records_the_settings(logistic_fit, tmp_path, suffix):
    summary, path = logistic_fit.summary(0.9, exponentiate=True), tmp_path / f"out.{suffix}"
    assert (summary.dtypes == np.float64).all()
    cj.write_table(summary, path)
    if suffix == "json":
        saved = pd.DataFrame(json.loads(path.read_text()))
    elif suffix == "parquet":
        saved = pd.DataFrame(pl.read_parquet(path).to_dicts())
    else:
        saved = pd.read_csv(path, sep={"csv": ",", "tsv": "\t"}[suffix])
    assert saved.columns.tolist() == ["name", *summary.columns, "level", "seed", "rule", "scale", "event"]
    rule = f"lasso, penalty={logistic_fit.details['penalty']}"
    event = "'=ill" if suffix.endswith("sv") else "=ill"
    assert saved.iloc[:, -5:].drop_duplicates().to_numpy().tolist() == [[0.9, 0, rule, "odds ratio", event]]
    if suffix != "json":
        np.testing.assert_allclose(cj.read_table(path)[summary.columns], summary, rtol=1e-15)


def test_test_options_and_selection_options_are_recorded(table, tmp_path):
    fit = cj.carve_lasso(table, "y", penalty="cv", l1_ratio=0.5, seed=3)
    summary = fit.summary(null=0.5, alternative="less", adjust="bh")
    assert write_and_read_settings(summary, tmp_path) == {
        "level": 0.95,
        "seed": 3,
        "rule": f"lasso, penalty={fit.details['penalty']}, tuning=cv, l1_ratio=0.5",
        "scale": "effect",
        "null": 0.5,
        "alternative": "less",
        "adjust": "bh",
    }
    assert cj.carve_lasso(table, "y", screen=2).summary().attrs["rule"] == "marginal screening, screen=2"


def test_contrasts_keep_the_settings_of_their_fit(logistic_fit):
    summary = pd.concat([logistic_fit.summary(), logistic_fit.contrast({"dose": 2}).summary()])
    assert summary.attrs == logistic_fit.summary().attrs and summary.attrs["scale"] == "log odds ratio"
    assert logistic_fit.contrast({"dose": 2}).details["penalty"] == logistic_fit.details["penalty"]


def test_batch_gwas_and_arms_record_their_settings(batch, gwas, arms, tmp_path):
    expected = {"level": 0.8, "seed": 4, "rule": "lasso, penalty=theory", "scale": "effect"}
    assert write_and_read_settings(batch.summary(0.8), tmp_path) == expected
    expected = {"level": 0.8, "rule": str(gwas.fit.details["rule"]), "scale": "effect per allele"}
    assert write_and_read_settings(gwas.summary(0.8), tmp_path) == expected
    expected = {"level": 0.8, "rule": "the 1 highest by pilot mean", "scale": "rate"}
    assert write_and_read_settings(arms.summary(0.8), tmp_path) == expected


def test_settings_do_not_replace_a_column_of_the_same_name(fit, tmp_path):
    cj.write_table(fit.summary().assign(level="high"), tmp_path / "out.csv")
    assert set(pd.read_csv(tmp_path / "out.csv")["level"]) == {"high"}


def test_setting_that_differs_by_response_is_saved_by_row(batch, tmp_path):
    summary = batch.summary()
    summary.attrs["seed"] = {response: 10 + response for response in batch.names}
    cj.write_table(summary, tmp_path / "out.csv")
    saved = pd.read_csv(tmp_path / "out.csv")
    assert (saved["seed"] == 10 + saved["response"]).all()


@pytest.mark.parametrize("options", [{}, {"penalty": "cv", "adaptive": True}, {"screen": 1}])
def test_rule_has_no_settings_when_every_column_is_kept(table, options):
    fit = cj.carve_lasso(table[["dose", "rate", "y"]], "y", keep=["dose", "rate"], **options)
    assert fit.summary().attrs["rule"] == "none" and "penalty" not in fit.details


def test_adaptive_lasso_reports_the_method_that_it_uses(table):
    assert cj.carve_lasso(table, "y", adaptive=True).details["method"] == "bivariate"
