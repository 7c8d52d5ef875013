import numpy as np
import pandas as pd
import pytest

import carvejax as cj


@pytest.fixture(scope="session")
def table():
    """Predictors on very different scales, a factor, a 0/1 column, and a continuous response."""
    rng, row_count = np.random.default_rng(3), 300
    frame = pd.DataFrame(
        {
            "dose": 1000 * rng.normal(size=row_count),
            "site": rng.choice(["east", "north", "west"], row_count),
            "rate": 5 + 0.01 * rng.normal(size=row_count),
            "smoker": rng.random(row_count) < 0.3,
            "noise": rng.normal(size=row_count),
        }
    )
    site_effects = frame["site"].map({"east": 0.0, "north": 1.5, "west": -1.5})
    signal = frame["dose"] / 1000 - 60 * (frame["rate"] - 5) + frame["smoker"] + site_effects
    return frame.assign(y=signal + rng.normal(size=row_count))


@pytest.fixture(scope="session")
def fit(table):
    return cj.carve_lasso(table, "y", penalty=0.15, seed=7)


@pytest.fixture(scope="session")
def logistic_fit(table):
    response = np.where(table["y"] > 0, "=ill", "<well>")
    return cj.carve_lasso(table.drop(columns="y"), response, family="binomial", event_label="=ill")


@pytest.fixture(scope="session")
def batch():
    """Too few responses to compile a program for."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 40))
    Y = X[:, :18] - 0.6 * X[:, 5:23] + rng.normal(size=(100, 18))
    return cj.carve_lasso_batch(X * np.geomspace(0.01, 100, 40), Y, seed=4)


@pytest.fixture(scope="session")
def arms():
    counts = {"successes": [50, 62, 71, 48, 66], "trials": [1000, 950, 1000, 800, 1100]}
    labels = {"arm": ["old", "a", "<b>", "old", "<b>"], "stage": [1, 1, 1, 2, 2]}
    return cj.carve_arms(pd.DataFrame(labels | counts), "old")


@pytest.fixture(scope="session")
def gwas():
    variants = pd.DataFrame({"rsid": ["rs1", "rs2", "rs3"], "effect_allele": "A", "other_allele": "C"})
    return cj.carve_gwas(
        variants.assign(beta=[0.09, -0.07, 0.0], standard_error=0.01),
        variants.assign(beta=[0.08, -0.05, 0.01], standard_error=0.02),
    )
