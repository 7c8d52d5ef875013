"""Prediction from the carved coefficients of a regression."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.optimize import brentq

from carvejax.data import validation
from carvejax.data.alignment import align_rows
from carvejax.data.frames import Matrix, convert_from_polars
from carvejax.data.new_rows import encode_new_rows
from carvejax.data.row_arguments import take_named_columns
from carvejax.errors import InputError, Parameter
from carvejax.models.base import Model, Outcome
from carvejax.numerics.arrays import Subset
from carvejax.numerics.devices import get_host_device, use_device
from carvejax.results.forest_rows import ForestRow, describe_regression_rows
from carvejax.results.inference import Wald

_MAX_BRACKET_DOUBLINGS = 64


def solve_intercept(model: Model, outcome: Outcome) -> float:
    """Return the constant that minimises the loss when added to `outcome.offset`.

    It is infinite if the loss has no minimum, as for counts that are all 0.
    """

    def compute_score(intercept: float) -> float:
        return float(model.compute_residuals(intercept + outcome.offset, outcome).sum())

    start = float(model.estimate_intercept(outcome))
    if model.is_quadratic or not (direction := np.sign(compute_score(start))):
        return start
    for exponent in range(_MAX_BRACKET_DOUBLINGS):
        end = start + direction * 2.0**exponent
        if direction * compute_score(end) < 0:
            # Bisection of the widest bracket down to this tolerance takes about 110 steps.
            return brentq(compute_score, start, end, xtol=1e-14, maxiter=500)
    return direction * np.inf


class TrainingData(NamedTuple):
    """The selected columns and the outcome of the analysed rows. It has no reference to the rest of X."""

    model: Model
    fits_intercept: bool
    layout: Matrix
    """The names and encoding of all columns, with None for `values`."""
    columns: np.ndarray
    values: np.ndarray
    """Those `columns` of the `rows`."""
    outcome: Outcome
    """Every row's, including any that is not among the analysed `rows`."""
    rows: Subset
    is_full_model: bool
    """Whether the coefficients are those of the model with every column."""

    def describe_rows(self, indices: np.ndarray) -> list[ForestRow]:
        """Return the forest plot's rows for the selected columns at `indices`."""
        values, weights = self.values[:, indices], self.rows.take(self.outcome.weights)
        return describe_regression_rows(
            self.layout, self.columns[indices], values, weights, self.is_full_model
        )

    def build_predictor(self, coefficients: np.ndarray) -> Predictor:
        """Fit the intercept given `coefficients`. A model without one is centred at the mean row."""
        with use_device(get_host_device()):
            outcome = self.model.take_rows(self.outcome, self.rows)
            eta, intercept = self.values @ coefficients + outcome.offset, 0.0
            if self.fits_intercept:
                intercept = solve_intercept(self.model, outcome._replace(offset=eta))
            elif not self.model.has_intercept:
                intercept = -float(np.average(eta, weights=outcome.weights))
        has_offset = bool(self.outcome.offset.any())
        return Predictor(self.model, self.layout, self.columns, coefficients, intercept, has_offset)


class Predictor(NamedTuple):
    model: Model
    layout: Matrix
    columns: np.ndarray
    coefficients: np.ndarray
    intercept: float
    has_offset: bool

    def _validate_offset(self, X: Any, offset: Any, row_count: int) -> np.ndarray:
        if offset is None and (compute_offset := getattr(self.layout.encoder, "compute_offset", None)):
            offset = compute_offset(X)
        if offset is None and self.has_offset:
            raise InputError(
                Parameter("offset"), " is required, since the model was fitted with one. Pass its values for "
                "the new rows, the name of its column, or ", Parameter("offset", 0), ".",
            )  # fmt: skip
        if isinstance(offset, str):
            offset = take_named_columns(convert_from_polars(X), {"offset": offset})[1]["offset"]
        offset = convert_from_polars(align_rows({"X": X, "offset": offset}, "X")["offset"])
        values = validation.validate_vector("offset", 0.0 if offset is None else offset, row_count, "X")
        validation.require_elements("offset", values, np.isfinite(values), "finite")
        return values

    def predict(self, X: Any, offset: Any, scale: str) -> np.ndarray:
        validation.validate_choice("scale", scale, ("response", "link"))
        values = encode_new_rows(self.layout, self.columns, X)
        eta = values @ self.coefficients + self.intercept + self._validate_offset(X, offset, len(values))
        if scale == "link":
            return eta
        with use_device(get_host_device()):
            return np.asarray(self.model.compute_prediction(eta))


class PredictionMixin(ABC):
    """The methods of `Result` that predict."""

    naive: Wald
    _training: TrainingData | None

    @property
    @abstractmethod
    def estimate(self) -> np.ndarray:
        """The carved estimates."""

    @cached_property
    def predictor(self) -> Predictor:
        """The `coefficients` and the `intercept` that `predict` uses."""
        if self._training is None:
            raise InputError(
                "Only the result of a regression can predict, and not its contrasts or other effects."
            )
        # A coefficient that separates the outcomes has no carved estimate, so the refit's large one is used.
        estimate = self.estimate
        return self._training.build_predictor(np.where(np.isnan(estimate), self.naive.estimate, estimate))

    def predict(self, X: Any, *, offset: Any = None, scale: str = "response") -> np.ndarray:
        """Predict new rows from the carved estimates, with an intercept that is fitted given them.

        A frame's columns are matched by name. The "response" `scale` is a mean, a probability, or for a Cox
        model the hazard ratio against the mean training row; "link" is the linear predictor.
        """
        return self.predictor.predict(X, offset, scale)
