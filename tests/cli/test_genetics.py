from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import carvejax as cj


@pytest.fixture
def study_files(run_cli):
    rng, indices = np.random.default_rng(0), np.arange(300)
    effects = rng.normal(0, 4, len(indices))
    variants = pd.DataFrame(
        {"chromosome": 1, "position": 1 + 200_000 * indices, "ea": "A", "oa": "G", "se": 1.0}
    )
    for name, slope in {"a": 1, "b": 1, "c": 1, "outcome": 0.5}.items():
        variants.assign(beta=rng.normal(slope * effects)).to_csv(f"{name}.csv", index=False)


@pytest.mark.usefixtures("study_files")
def test_gwas_with_cohorts_matches_library(run_cli):
    result = run_cli(
        "gwas --discovery a.csv --replication b.csv c.csv --stage-correlation 0.1 0 --clump-kb 300 "
        "--discovery-n 1000 --power-n 300 --out out.csv --plot out.pdf --plot-kind replication"
    )
    expected = cj.carve_gwas(
        "a.csv", ["b.csv", "c.csv"], stage_correlation=[0.1, 0], clump_kb=300, discovery_n=1000
    )
    table = pd.read_csv("out.csv")
    assert result.status == 0 and "p <= 5e-08" in result.out and Path("out.pdf").exists()
    np.testing.assert_allclose(table["lower"], expected.summary()["lower"])
    np.testing.assert_allclose(table["replication_power"], expected.replication_power(300))


@pytest.mark.usefixtures("study_files")
def test_mr_matches_library(run_cli):
    result = run_cli(
        "mr --exposure a.csv --outcome outcome.csv --seed 3 --out out.csv --instruments used.csv"
    )
    expected = cj.estimate_causal_effect("a.csv", "outcome.csv", seed=3)
    assert result.status == 0 and len(pd.read_csv("used.csv")) == len(expected.instruments)
    np.testing.assert_allclose(
        pd.read_csv("out.csv").loc[0, ["lower", "upper"]].astype(float), expected.interval()
    )
