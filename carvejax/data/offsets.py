"""Detection of an offset that is not on the scale of the linear predictor."""

from typing import Any

import numpy as np

from carvejax.errors import InputError, Parameter
from carvejax.models.base import Dataset, Model, Outcome
from carvejax.models.poisson import Poisson
from carvejax.models.refit import RefitProblem, refit_model
from carvejax.numerics.arrays import Array, find_subset, get_namespace
from carvejax.numerics.sparse import take_dense_columns
from carvejax.pipeline.standardization import standardize_columns

# No exposure, odds or hazard is exp(100) = 3e43, and sums of squares of that still fit in float64.
MAX_OFFSET = 100.0
# Logs with this standard deviation would spread their exposures over nine orders of magnitude.
_MAX_LOG_EXPOSURE_SD = 5.0
# In units of the dispersion, 25 is a likelihood ratio test at five standard errors, and 4 at two.
_MIN_GAIN_OVER_OFFSET, _MIN_GAIN_OVER_NO_OFFSET = 25.0, 4.0
# With millions of rows a significant gain can be negligible, so it must also be this part of the deviance.
_MIN_RELATIVE_GAIN = 0.1
# The comparison adjusts for this many columns that follow the counts, and as many that follow the offset,
# if there are `_ROWS_PER_COLUMN` rows for each.
_ADJUSTED_COLUMN_COUNT, _ROWS_PER_COLUMN = 5, 6


def is_offset_out_of_range(model: Model, offset: Array, row_mask: Array) -> Array:
    """Return whether `offset`, which is 0 outside `row_mask`, is too large or too variable to be a log."""
    if model.response_type == "continuous":
        return get_namespace(offset).asarray(False)
    variance = (offset**2).sum() / row_mask.sum() - (offset.sum() / row_mask.sum()) ** 2
    is_exposure = (
        (model.response_type == "count") & (offset >= 0).all() & (variance > _MAX_LOG_EXPOSURE_SD**2)
    )
    return is_exposure | (abs(offset) > MAX_OFFSET).any()


def _build_adjustment_design(X: Any, row_mask: np.ndarray, *vectors: np.ndarray) -> np.ndarray:
    """Return the standardised columns of X that are most correlated with `vectors`, and an intercept."""
    design = standardize_columns(X, find_subset(row_mask), center=True, fit_intercept=True).values
    count = min(_ADJUSTED_COLUMN_COUNT, max(len(design) // _ROWS_PER_COLUMN // len(vectors), 1))
    columns = [np.argsort(-np.abs((vector - vector.mean()) @ design)[:-1])[:count] for vector in vectors]
    return take_dense_columns(design, np.append(np.unique(columns), X.shape[1]))


def _compute_deviance(design: np.ndarray, y: np.ndarray, offset: np.ndarray) -> float:
    model, outcome, term_count = Poisson(), Outcome(y, offset, np.ones(len(y))), design.shape[1]
    start = np.append(np.zeros(term_count - 1), model.estimate_intercept(outcome))
    fit = refit_model(RefitProblem(model, design, outcome, np.ones(term_count, bool)), start)
    return 2 * (model.compute_loss(fit.eta, outcome) - (y - y * np.log(y.clip(min=1e-300))).sum())


def _is_unlogged_exposure(data: Dataset, row_mask: np.ndarray) -> bool:
    """Return whether the counts are clearly proportional to the offset itself, and not to exp(offset)."""
    y, offset = data.outcome.y, data.outcome.offset
    if ((offset < 0) | ((offset == 0) & (y > 0))).any() or not y.any():
        return False
    row_mask = row_mask & (offset > 0)
    y, offset = y[row_mask], offset[row_mask]
    # The logs of whole numbers, such as days or populations, are certainly logs.
    if offset.max() < 20 and np.allclose(np.exp(offset), np.exp(offset).round(), rtol=0, atol=1e-6):
        return False
    with np.errstate(all="ignore"):
        design = _build_adjustment_design(data.X, row_mask, np.sqrt(y), offset)
        as_log, as_exposure = (_compute_deviance(design, y, values) for values in (offset, np.log(offset)))
        dispersion = max(as_exposure / max(len(y) - design.shape[1], 1), 1.0)
        return bool(
            as_log - as_exposure > max(_MIN_GAIN_OVER_OFFSET * dispersion, _MIN_RELATIVE_GAIN * as_log)
            # Events that end the follow-up fit a true log badly too, but they do not grow with it.
            and _compute_deviance(design, y, 0 * offset) - as_exposure > _MIN_GAIN_OVER_NO_OFFSET * dispersion
        )


def validate_offset(model: Model, data: Dataset, row_mask: np.ndarray) -> None:
    offset = data.outcome.offset
    if is_offset_out_of_range(model, offset, row_mask) or (
        model.response_type == "count" and _is_unlogged_exposure(data, row_mask)
    ):
        raise InputError(
            Parameter("offset"),
            f" runs from {offset[row_mask].min():g} to {offset[row_mask].max():g}, and looks like an "
            "exposure, but it is added to the linear predictor. Pass the log of the exposure. If it is "
            "already a log, subtract its mean, which changes only the intercept.",
        )
