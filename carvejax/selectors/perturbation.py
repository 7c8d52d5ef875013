"""Pilot data, in the caller's units, whose fit has moved some steps along a line."""

from abc import ABC, abstractmethod

import numpy as np

from carvejax.models.base import Model, Outcome
from carvejax.numerics.arrays import Array, get_namespace

# A tree can read the outcome off a shifted column that has one value in more than this share of the rows.
_MAX_TIED_FRACTION, _MAX_TIED_COUNT = 0.05, 4


class Perturbation(ABC):
    """`response` is y, or the times of survival data. Arrays are NumPy's, or JAX's under vmap."""

    def __init__(self, X: np.ndarray, response: np.ndarray) -> None:
        self.X, self.response = X, response

    @abstractmethod
    def move_data(self, line: Array, step: Array) -> tuple[Array, Array]:
        """Return X and the response."""


def _take_line(values: np.ndarray, line: Array) -> Array:
    return get_namespace(line).asarray(values)[line]


class ResponseShift(Perturbation):
    """A continuous response moves with the linear predictor. For least squares this is exact."""

    def __init__(self, X: np.ndarray, response: np.ndarray, slopes: np.ndarray) -> None:
        super().__init__(X, response)
        self._slopes = slopes.T

    def move_data(self, line: Array, step: Array) -> tuple[Array, Array]:
        return self.X, self.response + step * _take_line(self._slopes, line)


class LinearizedModel:
    """The pilot's model at the refit, and the slopes of its linear predictor with the intercept refitted."""

    def __init__(self, model: Model, outcome: Outcome, eta: np.ndarray, slopes: np.ndarray, center: bool):
        self.model, self.outcome, self.eta = model, outcome, eta
        self.curvatures = np.asarray(model.compute_curvatures(eta, outcome))
        self.slopes = slopes - center * (self.curvatures @ slopes) / self.curvatures.sum()
        self.residual_slopes = self.multiply_hessian(self.slopes)

    def multiply_hessian(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(self.model.multiply_hessian(values, self.eta, self.outcome))


class ColumnShift(Perturbation):
    """Each column moves along the residual, by as much as changes its score as the line requires."""

    def __init__(self, X: np.ndarray, response: np.ndarray, fit: LinearizedModel, design: np.ndarray) -> None:
        super().__init__(X, response)
        residuals, products = (
            np.asarray(fit.model.compute_residuals(fit.eta, fit.outcome)),
            fit.multiply_hessian(design),
        )
        # A residual that is orthogonal to the selected columns leaves their Gram matrix as it is.
        direction = residuals - products @ np.linalg.lstsq(design.T @ products, residuals @ design)[0]
        direction = direction / fit.outcome.weights
        self._direction = direction / max(direction @ residuals, 1e-300)
        self._score_slopes = fit.residual_slopes.T @ X

    def move_data(self, line: Array, step: Array) -> tuple[Array, Array]:
        return self.X + self._direction[:, None] * (
            step * _take_line(self._score_slopes, line)
        ), self.response


class LabelFlips(Perturbation):
    """Binary labels flip in the order in which their latent logistic variables would cross 0."""

    def __init__(self, X: np.ndarray, response: np.ndarray, fit: LinearizedModel, uniforms: np.ndarray):
        super().__init__(X, response)
        signs = 2.0 * response - 1
        margins = np.log1p(uniforms / (1 - uniforms) * (1 + np.exp(np.clip(signs * fit.eta, -30, 30))))
        self._sides, sizes = -signs * np.sign(fit.slopes.T), abs(fit.slopes.T)
        information = (fit.slopes * fit.residual_slopes).sum(0)[:, None] + 1e-300
        order, self._thresholds = np.argsort(margins / (sizes + 1e-300), 1), np.zeros(sizes.shape)
        # Each flip happens at the step that is equivalent to the score's change so far.
        for side in (-1, 1):
            changes = np.take_along_axis(sizes * fit.outcome.weights * (self._sides == side), order, 1)
            steps = (changes.cumsum(1) - changes / 2) / information * (changes > 0)
            self._thresholds += np.take_along_axis(steps, np.argsort(order, 1), 1)

    def move_data(self, line: Array, step: Array) -> tuple[Array, Array]:
        flips = step * _take_line(self._sides, line) > _take_line(self._thresholds, line)
        return self.X, abs(self.response - flips)


class CountScaling(Perturbation):
    """Counts are scaled as their means are. Whole numbers are rounded at random, which adds no bias."""

    def __init__(self, X: np.ndarray, response: np.ndarray, fit: LinearizedModel, uniforms: np.ndarray):
        super().__init__(X, response)
        self._slopes, self._uniforms = fit.slopes.T, None if (response % 1).any() else uniforms

    def move_data(self, line: Array, step: Array) -> tuple[Array, Array]:
        xp = get_namespace(line)
        counts = self.response * xp.maximum(1 + step * _take_line(self._slopes, line), 0.0)
        return self.X, counts if self._uniforms is None else xp.floor(counts + self._uniforms)


class TimeScaling(Perturbation):
    """Each row moves to the observed time at which its scaled baseline cumulative hazard is reached."""

    def __init__(self, X: np.ndarray, response: np.ndarray, fit: LinearizedModel, uniforms: np.ndarray):
        super().__init__(X, response)
        self._slopes, is_event = fit.slopes.T, fit.outcome.y > 0
        self._times, bins = np.unique(response, return_inverse=True)
        risks = fit.outcome.weights * np.exp(np.maximum(fit.eta - fit.eta.max(), -600))
        increments = (
            np.bincount(bins, fit.outcome.weights * is_event) / np.bincount(bins, risks)[::-1].cumsum()[::-1]
        )
        # The added constant separates the times that have no event.
        increments += 1e-6 * increments.max()
        self._limits = increments.cumsum()
        self._hazards = self._limits[bins] - increments[bins] * (0.001 + 0.998 * uniforms)

    def move_data(self, line: Array, step: Array) -> tuple[Array, Array]:
        xp = get_namespace(line)
        hazards = self._hazards * xp.exp(xp.clip(-step * _take_line(self._slopes, line), -30, 30))
        return self.X, xp.asarray(self._times)[xp.searchsorted(self._limits[:-1], hazards)]


def has_discrete_column(X: np.ndarray) -> bool:
    tied_count = max(int(_MAX_TIED_FRACTION * len(X)), _MAX_TIED_COUNT)
    ordered = np.sort(X, 0)
    return bool(((ordered[tied_count:] == ordered[:-tied_count]) & (ordered[0] < ordered[-1])).any())


def build_response_perturbation(
    X: np.ndarray, response: np.ndarray, fit: LinearizedModel
) -> Perturbation | None:
    """Return a perturbation that keeps X and the set of valid responses, if the model has one."""
    outcome, response_type = fit.outcome, fit.model.response_type
    uniforms = np.random.default_rng(0).random(len(response))
    if response_type == "count":
        return CountScaling(X, response, fit, uniforms)
    if response_type == "binary":
        return None if (response % 1).any() else LabelFlips(X, response, fit, uniforms)
    return (
        TimeScaling(X, response, fit, uniforms) if outcome.strata is None and outcome.entry is None else None
    )
