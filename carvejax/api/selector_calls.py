"""Calls of a caller's selector: a function, or a scikit-learn estimator."""

import copy
import inspect
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
lazy import pandas as pd
lazy from sklearn.base import clone
lazy from sklearn.feature_selection import SelectFromModel

from carvejax.data.frames import Matrix
from carvejax.data.selector_output import OutputParser
from carvejax.errors import InputError, Parameter
from carvejax.models.base import Dataset
from carvejax.numerics.arrays import Array, is_jax
from carvejax.numerics.devices import get_host_device, use_device
from carvejax.selectors.perturbation import Perturbation

_MAX_NAME_LENGTH = 80
# A batch has several threads, but a selector may seed a global generator, and warning filters are global too.
_selector_lock = threading.RLock()


def is_estimator(selector: Any) -> bool:
    return hasattr(selector, "fit") and hasattr(selector, "get_params")


def get_selector_name(selector: Any) -> str:
    """Return a function's name, or an estimator's settings."""
    if not is_estimator(selector):
        function = getattr(selector, "func", selector)
        return getattr(function, "__name__", type(function).__name__)
    text = " ".join(repr(selector).split())
    return text if len(text) <= _MAX_NAME_LENGTH and " at 0x" not in text else type(selector).__name__


def _copy_estimator(estimator: Any) -> Any:
    try:
        type(estimator)(**estimator.get_params(deep=False))
    except TypeError:
        # skglm's GeneralizedLinearEstimator cannot be cloned, and the attempt breaks its compilation.
        return copy.copy(estimator)
    return clone(estimator)


def _read_pipeline_support(pipeline: Any, column_count: int) -> np.ndarray:
    """Follow the columns through the steps by name, since a step may reorder them or make new ones."""
    input_names = getattr(pipeline, "feature_names_in_", [f"x{index}" for index in range(column_count)])
    names, indices = np.array(input_names, object), {name: index for index, name in enumerate(input_names)}
    for _, step in pipeline.steps:
        if hasattr(step, "get_feature_names_out"):
            names = step.get_feature_names_out(names)
        elif step is pipeline.steps[-1][1]:
            names = names[_read_support(step, len(names))]
        elif step not in (None, "passthrough"):
            raise ValueError(
                f"{type(step).__name__} needs get_feature_names_out, to show which columns it keeps"
            )
    mask = np.zeros(column_count, bool)
    for name in names:
        # A ColumnTransformer adds a prefix to each name.
        while name not in indices and "__" in name:
            name = name.split("__", 1)[1]
        if name not in indices:
            raise ValueError(f"it selects {name!r}, which is not a column of X; add such columns to X")
        mask[indices[name]] = True
    return mask


def _read_support(estimator: Any, column_count: int) -> np.ndarray:
    """Return the mask of the columns that a fitted selector, sparse model or forest uses."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    if hasattr(estimator, "get_support"):
        return estimator.get_support()
    if hasattr(estimator, "steps"):
        return _read_pipeline_support(estimator, column_count)
    if hasattr(estimator, "coef_"):
        return np.atleast_2d(estimator.coef_).any(0)
    return SelectFromModel(estimator, prefit=True).get_support()


def _accepts_weights(function: Callable[..., Any]) -> bool:
    try:
        return "sample_weight" in inspect.signature(function).parameters
    except TypeError, ValueError:
        return False


def _format_survival(template: Any, times: Array, events: Array) -> Any:
    """Return survival data in the form of `template`, which is an empty `y`."""
    if hasattr(template, "iloc") and template.ndim == 2:
        return pd.DataFrame(dict(zip(template.columns, (times, events), strict=True)))
    if fields := getattr(getattr(template, "dtype", None), "names", None):
        is_event_first = template.dtype[0].kind == "b"
        columns = [events > 0, times] if is_event_first else [times, events]
        return np.rec.fromarrays(columns, names=fields).view(np.ndarray)
    if np.ndim(template) == 2:
        return (jnp if is_jax(times) else np).column_stack([times, events])
    return times, events


class SelectorCall:
    """Runs the selector on the pilot, or on a perturbation of it. It is sent to worker processes."""

    def __init__(self, selector: Any, matrix: Matrix, data: Dataset, is_integer: bool, templates: tuple):
        """`templates` show the types of the caller's X and y, which the selector gets too."""
        self.name, self._selector, self._names = get_selector_name(selector), selector, matrix.names
        self._parser, self._column_count = OutputParser(matrix, f"{self.name} returned"), len(matrix.sources)
        outcome, (self._takes_jax, self._template) = data.outcome, templates
        self._events = None if outcome.time is None else outcome.y.astype(int)
        self.response = outcome.y if outcome.time is None else outcome.time
        self._is_integer = is_integer and not (self.response % 1).any()
        self._keywords = {}
        if outcome.is_weighted and _accepts_weights(selector.fit if is_estimator(selector) else selector):
            self._keywords = {"sample_weight": outcome.weights}
        if is_estimator(selector) and self._events is not None and np.ndim(self._template) < 2:
            # scikit-survival's form, since an estimator cannot take a tuple.
            self._template = np.empty(0, [("event", bool), ("time", float)])
        if is_estimator(selector) and not hasattr(selector, "steps"):
            # Validating a frame takes longer than a small fit.
            self._names = None

    def call_on_arrays(self, X: Array, response: Array) -> Any:
        y = response.astype(int) if self._is_integer else response
        if self._events is not None:
            y = _format_survival(self._template, y, self._events.copy())
        elif hasattr(self._template, "iloc") and not is_jax(y):
            y = pd.Series(y, name=getattr(self._template, "name", None))
        if self._names is not None and not is_jax(X):
            X = pd.DataFrame(X, columns=self._names, copy=False)
        if not is_estimator(self._selector):
            return self._selector(X, y, **self._keywords)
        estimator = _copy_estimator(self._selector)
        estimator.fit(X, y, **self._keywords)
        return _read_support(estimator, self._column_count)

    def call_selector(self, X: np.ndarray, response: np.ndarray, circumstance: str = "") -> Any:
        """Return the selector's output. It gets copies, which it may change."""
        convert: Any = jnp.asarray if self._takes_jax else np.array
        try:
            with _selector_lock:
                return self.call_on_arrays(convert(X), convert(response))
        except Exception as error:
            raise InputError(
                Parameter("selector"), f" {self.name} raised {error!r} on the pilot rows{circumstance}."
            ) from error

    def call_on_observed_data(self, X: np.ndarray) -> Any:
        """A function that refuses frames because it is written in JAX gets JAX arrays from here on."""
        try:
            return self.call_selector(X, self.response)
        except InputError as error:
            if self._takes_jax or is_estimator(self._selector):
                raise
            self._takes_jax = True
            with suppress(InputError):
                if isinstance(output := self.call_selector(X, self.response), jax.Array):
                    return output
            raise error from error.__cause__

    def parse_output(self, output: Any) -> np.ndarray:
        return self._parser.parse_output(output)

    def select_at_steps(self, perturbation: Perturbation, lines: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return a mask of the selected columns for each step."""
        circumstance = (
            ", after carving had perturbed them. Make it handle such data; returning no columns will do"
        )
        with _selector_lock, warnings.catch_warnings(action="ignore"), use_device(get_host_device()):
            outputs = (
                self.call_selector(*perturbation.move_data(line, step), circumstance)
                for line, step in zip(lines, steps, strict=True)
            )
            return np.array([self.parse_output(output) for output in outputs])

    def select_in_batch(self, perturbation: Perturbation, lines: Array, steps: Array) -> np.ndarray:
        """Do what `select_at_steps` does under vmap."""

        def select_at_step(line: Array, step: Array) -> Array:
            return jnp.asarray(self.call_on_arrays(*map(jnp.asarray, perturbation.move_data(line, step))))

        outputs, indices = np.unique(jax.vmap(select_at_step)(lines, steps), return_inverse=True, axis=0)
        return np.array([self.parse_output(output) for output in outputs])[indices.ravel()]
