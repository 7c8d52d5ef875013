"""The study of a regression on rows drawn from a table."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from carvejax.api.options import LassoOptions
from carvejax.data.frames import Matrix, convert_predictors
from carvejax.data.regression import validate_regression_data
from carvejax.data.row_arguments import extract_named_columns
from carvejax.errors import InputError, Parameter
from carvejax.models.base import Model, Outcome
from carvejax.models.refit import RefitProblem, refit_model
from carvejax.numerics.arrays import divide_or_default, find_subset
from carvejax.pipeline.standardization import standardize_columns
from carvejax.simulate.regression import Regression, Sample


class Resample(Regression):
    """Your own table as a population, from which each replicate draws `n` rows with replacement.

    The targets are the coefficients of the selected model in the whole table. `X`, `y`, `family`, `offset`,
    `event`, `event_label` and `missing` are as in `carve_lasso`, and `analysis` is as in `Lasso`. By default
    `n` is the table's number of rows.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        n: int | None = None,
        *,
        family: str | Model = "gaussian",
        offset: Any = None,
        event: Any = None,
        event_label: Any = None,
        missing: str = "raise",
        **analysis: Any,
    ) -> None:
        X, arguments = extract_named_columns(X, {"y": y, "offset": offset, "event": event, "groups": None})
        matrix, model = convert_predictors(X), LassoOptions(family=family).model
        data, row_mask, _, _ = validate_regression_data(matrix, arguments, model, missing, event_label)
        outcome = jax.tree.map(lambda values: values[row_mask], data.outcome)
        self.X, self.y, self.offset, self.time = data.X[row_mask], outcome.y, outcome.offset, outcome.time
        if np.ptp(self.y if self.time is None else self.time) == 0:
            raise InputError(Parameter("y"), f" is constant at {self.y[0]:g}, so nothing can be selected.")
        self._columns = matrix
        super().__init__(len(self.X) if n is None else n, self.X.shape[1], family=family, **analysis)
        del self._columns

    def describe_columns(self) -> Matrix:
        return self._columns

    def get_labels(self) -> tuple[str, str]:
        return super().get_labels()[0], "resampled"

    def _fit_population(self, columns: Array, active_mask: Array) -> Array:
        pipeline, model, all_rows = (
            self.pipeline,
            self.pipeline.model,
            find_subset(jnp.ones(len(self.X), bool)),
        )
        X = jnp.asarray(self.X)[:, columns] * active_mask
        design = standardize_columns(X, all_rows, pipeline.centers_columns, pipeline.fits_intercept)
        outcome = model.take_rows(Outcome(self.y, self.offset, jnp.ones(len(X)), self.time), all_rows)
        outcome, response_scale = model.standardize_outcome(
            outcome, all_rows.active_mask, pipeline.centers_columns
        )
        start, term_mask = jnp.zeros(len(columns)), active_mask
        if pipeline.fits_intercept:
            start, term_mask = (
                jnp.append(start, model.estimate_intercept(outcome)),
                jnp.append(active_mask, True),
            )
        fit = refit_model(RefitProblem(model, design.values, outcome, term_mask), start)
        coefficients = fit.coefficients[: len(columns)] * divide_or_default(response_scale, design.scale)
        return jnp.where((fit.status > 0) | fit.diverges.any(), jnp.nan, coefficients)

    def draw(self, key: Array) -> Sample:
        rows = jax.random.randint(key, (self.n,), 0, len(self.X))
        X, y, offset = (jnp.asarray(values)[rows] for values in (self.X, self.y, self.offset))
        if self.time is None:
            return Sample(X, y, self._fit_population, offset=offset)
        return Sample(X, jnp.asarray(self.time)[rows], self._fit_population, y, offset)
