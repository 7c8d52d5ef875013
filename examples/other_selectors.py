"""Selectors from scikit-learn and skglm, each passed to `carve_selection` as it is."""

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import LassoCV, LinearRegression
lazy from skglm import GeneralizedLinearEstimator, MCPRegression
lazy from skglm.penalties import SLOPE
lazy from skglm.solvers import FISTA

import carvejax as cj

SELECTORS = {
    "RFE": lambda: RFE(LinearRegression(), n_features_to_select=2),
    "LassoCV": lambda: SelectFromModel(LassoCV(alphas=[0.2, 0.3], cv=2)),
    "forest": lambda: SelectFromModel(RandomForestRegressor(5, max_depth=3, random_state=0)),
    "skglm MCP": lambda: MCPRegression(alpha=0.25),
    "skglm SLOPE": lambda: GeneralizedLinearEstimator(
        penalty=SLOPE(np.linspace(0.3, 0.2, 6)), solver=FISTA(opt_strategy="fixpoint")
    ),
}


def carve_example(name, **options):
    """Return the result of one selector, on data whose first two coefficients are 1 and -1."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 6))
    return cj.carve_selection(X, X[:, 0] - X[:, 1] + rng.normal(size=200), SELECTORS[name](), **options)


if __name__ == "__main__":
    for name in SELECTORS:
        print(carve_example(name), end="\n\n")
