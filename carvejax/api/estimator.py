"""`carve_lasso` as a scikit-learn regressor and classifier."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from carvejax.api.lasso import carve_lasso
from carvejax.data import validation
from carvejax.data.alignment import align_rows, get_index
from carvejax.data.regression import MIN_ROW_COUNT
from carvejax.errors import InputError, Parameter, format_name_list


@dataclass(eq=False, repr=False)
class _CarvedEstimator(BaseEstimator):
    """The parameters and steps that the regressor and the classifier share.

    `fit` has no `sample_weight`, which scikit-learn defines as repeating rows: a split would put copies of
    one row in both stages.
    """

    pilot: Any = 0.75
    penalty: str | float = "theory"
    _: KW_ONLY
    intercept: bool = True
    standardize: bool = True
    method: Any = "ep"
    keep: Any = None
    penalty_weights: Any = None
    l1_ratio: float = 1.0
    positive: bool = False
    screen: int | None = None
    adaptive: bool = False
    target: str = "selected"
    selector: Any = None
    random_state: int | np.random.RandomState | None = 0

    def _validate_arguments(self, X: Any, y: Any, groups: Any, y_numeric: bool) -> dict[str, Any]:
        """Return the arguments of `carve_lasso`."""
        arguments = self.get_params(deep=False)
        seed = arguments.pop("random_state")
        arguments["seed"] = (
            seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31 - 1)
        )
        arguments |= align_rows({"X": X, "y": y, "groups": groups, "pilot": self.pilot}, "X")
        # Validation drops the row labels of X, so those of the other arguments go too.
        for name in ("groups", "pilot"):
            if get_index(arguments[name]) is not None:
                arguments[name] = arguments[name].to_numpy()
        X, y = validate_data(
            self, arguments["X"], arguments["y"], accept_sparse="csc", y_numeric=y_numeric, dtype=float,
            ensure_min_samples=MIN_ROW_COUNT,
        )  # fmt: skip
        table = pd.DataFrame(X, columns=self.feature_names_in_) if hasattr(self, "feature_names_in_") else X
        return arguments | {"X": table, "y": y}

    def _carve_coefficients(self, arguments: dict[str, Any]) -> tuple[np.ndarray, float]:
        """Set `result_`, and return the coefficient of every column and the intercept."""
        self.result_ = carve_lasso(**arguments)
        predictor, coefficients = self.result_.predictor, np.zeros(arguments["X"].shape[1])
        coefficients[predictor.columns] = predictor.coefficients
        return coefficients, predictor.intercept

    def _predict_rows(self, X: Any, scale: str) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, accept_sparse="csc", dtype=float)
        return self.result_.predict(X, scale=scale)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class CarvedLasso(RegressorMixin, _CarvedEstimator):
    """A lasso whose coefficients and intervals allow for its own selection.

    The parameters are those of `carve_lasso`, with `random_state` for its `seed`, and `family` either
    "gaussian" or "poisson". A `RandomState`, or None for NumPy's global one, draws the seed.

    Attributes
    ----------
    result_ : Result
        The intervals, p-values and plot.
    coef_ : (p,) array
        The coefficients of `Result.predict`, and 0 for the columns that are not selected.
    intercept_ : float
        The value at which predictions match the mean of y.
    """

    family: str = "gaussian"
    sigma: float | None = None
    randomization: float | None = None

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        validation.validate_choice("family", self.family, ("gaussian", "poisson"))
        arguments = self._validate_arguments(X, y, groups, y_numeric=True)
        self.coef_, self.intercept_ = self._carve_coefficients(arguments)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._predict_rows(X, "response")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R squared, with pandas arguments matched by label as in `fit`."""
        return super().score(**align_rows({"X": X, "y": y, "sample_weight": sample_weight}, "X"))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family == "poisson"
        return tags


class CarvedLassoClassifier(ClassifierMixin, _CarvedEstimator):
    """A logistic lasso for two classes, whose coefficients and intervals allow for its own selection.

    The parameters are those of `CarvedLasso` that are not specific to its families.

    Attributes
    ----------
    classes_ : (2,) array
        The sorted labels. The second is the event.
    result_ : Result
        The intervals, p-values and plot.
    coef_ : (1, p) array
        The log odds ratios of `Result.predict`, and 0 for the columns that are not selected.
    intercept_ : (1,) array
        The value at which the mean predicted probability is the fraction of events.
    """

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        arguments = self._validate_arguments(X, y, groups, y_numeric=False)
        check_classification_targets(arguments["y"])
        classes, codes = np.unique(arguments["y"], return_inverse=True)
        if len(classes) != 2:
            raise InputError(
                "Only binary classification is supported. ", Parameter("y"),
                f" must have 2 classes; got {len(classes)}: {format_name_list(classes)}.",
            )  # fmt: skip
        coefficients, intercept = self._carve_coefficients(arguments | {"y": codes, "family": "binomial"})
        self.classes_, self.coef_, self.intercept_ = classes, coefficients[None], np.array([intercept])
        non_event, event = classes.tolist()
        self.result_.event_label, self.result_.details["outcome"] = event, f"{event} against {non_event}"
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the log odds of `classes_[1]`."""
        return self._predict_rows(X, "link")

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each of `classes_`, in shape `(row_count, 2)`."""
        probabilities = self._predict_rows(X, "response")
        return np.column_stack([1 - probabilities, probabilities])

    def predict(self, X: Any) -> np.ndarray:
        is_event = self.decision_function(X) > 0
        return self.classes_[is_event.astype(int)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, with pandas arguments matched by label as in `fit`."""
        return super().score(**align_rows({"X": X, "y": y, "sample_weight": sample_weight}, "X"))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
