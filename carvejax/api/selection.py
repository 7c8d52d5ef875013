"""Carving after any selector."""

import difflib
import inspect
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from carvejax.api.lasso import carve_lasso
from carvejax.api.selector_binding import is_user_selector
from carvejax.api.user_selector import UserSelector
from carvejax.data import validation
from carvejax.data.frames import convert_from_polars
from carvejax.errors import InputError, Parameter
from carvejax.models.base import Model
from carvejax.numerics.arrays import is_jax
from carvejax.results.result import Result
from carvejax.sampling.base import SamplingDesign

_OPTION_NAMES = list(inspect.signature(carve_lasso).parameters)


def _create_response_template(y: Any) -> Any:
    """Return an empty response of the type that a function of the caller's `y` expects."""
    y = convert_from_polars(y)
    if isinstance(y, str):
        return pd.Series(name=y, dtype=float)
    if hasattr(y, "iloc"):
        return y.iloc[:0]
    return np.asarray(y)[:0].copy() if getattr(y, "ndim", 0) else None


def wrap_selector(selector: Any, X: Any, y: Any, workers: int | None, progress: bool | None) -> Any:
    """Return a caller's function or estimator as a Selector that passes it data of the types of X and y."""
    if workers is not None:
        workers = validation.validate_integer("workers", workers)
    if not is_user_selector(selector):
        return selector
    return UserSelector(selector, (is_jax(X), _create_response_template(y)), workers, progress)


def carve_selection(
    X: Any,
    y: Any,
    selector: Any,
    pilot: float | ArrayLike | SamplingDesign = 0.75,
    family: str | Model = "gaussian",
    *,
    workers: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Result:
    """Run `selector` on the pilot rows, and estimate the selected model's coefficients from all rows.

    For each coefficient, the selector runs again on about 50 perturbations of the pilot, which show where
    it would have chosen the same model.

    Parameters
    ----------
    X, y, pilot, family
        As in `carve_lasso`.
    selector
        `Stepwise` or `GroupLasso`; a scikit-learn selector, sparse linear model or forest; or a function
        `(X_pilot, y_pilot)` that returns column indices, names or a boolean mask. It must be deterministic,
        and see no other rows. A list of columns is a set chosen by eye, and gets the split intervals.
    workers : int, optional
        The most processes for a slow selector. By default, one for each core.
    progress : bool, optional
        Show a progress bar. By default, only in a terminal or a notebook.
    **options
        Those of `carve_lasso` that are not about its penalty, such as `keep`, `groups`, `offset`, `event`,
        `sigma`, `missing` and `seed`.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> X = rng.normal(size=(200, 30))
    >>> y = X[:, 3] - X[:, 7] + rng.normal(size=200)
    >>> carve_selection(X, y, lambda X, y: abs(y @ X) > len(y) / 2).selected
    array([3, 7])
    """
    for name in options.keys() - _OPTION_NAMES:
        hint = " or ".join(difflib.get_close_matches(name, _OPTION_NAMES, 2, 0.5))
        raise InputError(Parameter(name), f" is not an option. Use {hint or 'those of carve_lasso'}.")
    selector = wrap_selector(selector, X, y, workers, progress)
    return carve_lasso(X, y, pilot, family=family, selector=selector, **options)
