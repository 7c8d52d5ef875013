"""Scikit-learn's selectors, set up for a model family and a seed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import ensemble, linear_model
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.preprocessing import scale

_FOLD_COUNT = 5
# Leaves of several rows keep a forest's importances from following single outliers.
_MIN_LEAF_ROWS = 5


@dataclass(frozen=True)
class SklearnSelector:
    """A function `(X, y)` to a mask. Columns are standardised, since coefficients are compared by size."""

    name: str
    family: str
    feature_count: int | None
    tree_count: int
    seed: int

    @property
    def __name__(self) -> str:
        settings = {
            "features": self.feature_count,
            "trees": self.tree_count if self.name == "random-forest" else None,
        }
        text = ", ".join(f"{name}={value}" for name, value in settings.items() if value is not None)
        return f"{self.name}({text})" if text else self.name

    def _build_estimator(self, column_count: int) -> Any:
        count, is_binary = (
            self.feature_count and min(self.feature_count, column_count),
            self.family == "binomial",
        )
        if self.name == "rfe":
            models = {
                "gaussian": linear_model.LinearRegression(),
                "binomial": linear_model.LogisticRegression(solver="newton-cholesky"),
                "poisson": linear_model.PoissonRegressor(alpha=1e-4, solver="newton-cholesky"),
            }
            return RFE(models[self.family], n_features_to_select=count)
        if self.name == "random-forest":
            forest_type = ensemble.RandomForestClassifier if is_binary else ensemble.RandomForestRegressor
            forest = forest_type(self.tree_count, min_samples_leaf=_MIN_LEAF_ROWS, random_state=self.seed)
            return SelectFromModel(forest, threshold=-np.inf if count else None, max_features=count)
        folds = (StratifiedKFold if is_binary else KFold)(_FOLD_COUNT, shuffle=True, random_state=self.seed)
        if is_binary:
            model = linear_model.LogisticRegressionCV(
                l1_ratios=(1.0,), cv=folds, solver="newton-cd", scoring="neg_log_loss", random_state=self.seed
            )
        else:
            model = linear_model.LassoCV(cv=folds)
        return SelectFromModel(model, threshold=1e-300)

    def __call__(self, X: Any, y: Any, sample_weight: np.ndarray | None = None) -> np.ndarray:
        X, y = scale(np.asarray(X)), np.asarray(y)
        if self.family == "binomial" and sample_weight is not None:
            # A classifier takes grouped counts as one weighted row for each outcome.
            sample_weight = np.concatenate([sample_weight * y, sample_weight * (1 - y)])
            rows = np.flatnonzero(sample_weight)
            X, y, sample_weight = X[rows % len(y)], (rows < len(y)).astype(int), sample_weight[rows]
        keywords = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self._build_estimator(X.shape[1]).fit(X, y, **keywords).get_support()
