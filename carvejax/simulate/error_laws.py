"""Laws of the errors, all with mean 0 and variance 1."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from carvejax.data import validation
from carvejax.errors import InputError, Parameter
from carvejax.numerics.pytree import PyTreeModule

_CHECK_SHAPE = (2, 100_000)
_CHECK_SE_COUNT = 6
"""A sampler's moments must be within this many standard errors, which a normal mean exceeds with
probability 2e-9."""
# Under heavy tails the sample variance is usually too low, by more than its estimated standard error implies.
_HEAVY_TAIL_TOLERANCE, _HEAVY_TAIL_FACTOR = 0.05, 3
_MIN_VARIANCE_TOLERANCE = 1e-3
"""For errors of constant magnitude, whose squares have a standard error of 0."""


class ErrorLaw(PyTreeModule, ABC):
    """A law of the errors. A subclass that defines `cumulant` supports fast sampling of rare selections."""

    @abstractmethod
    def draw(self, key: Array, shape: tuple[int, ...], tilt: ArrayLike = 0.0) -> Array:
        """Draw from the density proportional to this law's times exp(tilt * error); `tilt` broadcasts."""

    def cumulant(self, tilt: np.ndarray) -> np.ndarray:
        """Return log E exp(tilt * error), in NumPy. `draw` receives only tilts at which this is finite."""
        return np.where(tilt == 0, 0.0, np.inf)


class NormalExponentialMixture(ErrorLaw):
    """A standardised mixture of two components, each N(0, variance) + scale * Exp(1).

    The family is closed under tilting and contains all five of the paper's laws, which therefore share one
    compiled program.
    """

    def __init__(self, name: str, first_weight: float, variances: Any, scales: Any) -> None:
        weights = np.array([first_weight, 1 - first_weight])
        variances, scales = np.array(variances), np.array(scales)
        sd = np.sqrt(weights @ (variances + 2 * scales**2) - (weights @ scales) ** 2)
        self.name, self.weights = name, weights
        self.variances, self.scales = variances / sd**2, scales / sd

    def cumulant(self, tilt: np.ndarray) -> np.ndarray:
        log_terms, is_finite = [], np.ones(tilt.shape, bool)
        for weight, variance, scale in zip(self.weights, self.variances, self.scales, strict=True):
            is_finite &= tilt * scale < 1
            rate = np.where(is_finite, 1 - tilt * scale, 1.0)
            log_terms.append(np.log(weight / rate) + 0.5 * variance * tilt**2)
        return np.where(is_finite, np.logaddexp(*log_terms) - tilt * (self.weights @ self.scales), np.inf)

    def draw(self, key: Array, shape: tuple[int, ...], tilt: ArrayLike = 0.0) -> Array:
        tilts = jnp.asarray(tilt, float)[..., None]
        rates = 1 - tilts * self.scales
        logits = jnp.log(self.weights / rates) + 0.5 * tilts * tilts * self.variances
        first_weight = jax.nn.sigmoid(logits[..., 0] - logits[..., 1])
        normal_key, uniform_key = jax.random.split(key)
        uniform, normal = jax.random.uniform(uniform_key, shape), jax.random.normal(normal_key, shape)
        is_first = uniform < first_weight

        def take_component(values: Array) -> Array:
            return jnp.where(is_first, values[..., 0], values[..., 1])

        # Given the component, the rescaled uniform is again uniform, so it also generates the exponential.
        rescaled = jnp.where(
            is_first, (first_weight - uniform) / first_weight, (1 - uniform) / (1 - first_weight)
        )
        normal_term = (
            take_component(tilts * self.variances) + take_component(jnp.sqrt(self.variances)) * normal
        )
        return (
            normal_term - take_component(self.scales / rates) * jnp.log(rescaled) - self.weights @ self.scales
        )


class Normal(ErrorLaw):
    """The standard normal law, for summary statistics."""

    name = "normal"

    def cumulant(self, tilt: np.ndarray) -> np.ndarray:
        return 0.5 * tilt * tilt

    def draw(self, key: Array, shape: tuple[int, ...], tilt: ArrayLike = 0.0) -> Array:
        return jax.random.normal(key, shape) + tilt


ERRORS: dict[str, ErrorLaw] = {
    law.name: law
    for law in (
        NormalExponentialMixture("normal", 0.5, [1.0, 1.0], [0.0, 0.0]),
        NormalExponentialMixture("exponential", 0.5, [0.0, 0.0], [1.0, 1.0]),
        NormalExponentialMixture("skewed", 0.5, [1.0, 1.0], [1.0, 1.0]),
        NormalExponentialMixture("mixture", 0.8, [0.25, 3.0], [0.0, 0.0]),
        NormalExponentialMixture("laplace", 0.5, [0.0, 0.0], [1.0, -1.0]),
    )
}


class Sampler(ErrorLaw):
    """Errors from `function(key, shape)`, written with jax.random, whose draws have this `mean` and `sd`."""

    def __init__(
        self, function: Callable[[Array, tuple[int, ...]], Array], mean: float = 0.0, sd: float = 1.0
    ) -> None:
        self.function, self.name = function, getattr(function, "__name__", "own").replace("<lambda>", "own")
        self.mean = validation.validate_open_interval("mean", mean, -np.inf, np.inf)
        self.sd = validation.validate_positive_number("sd", sd)
        self._validate_draws()

    def draw(self, key: Array, shape: tuple[int, ...], tilt: ArrayLike = 0.0) -> Array:
        return (self.function(key, shape) - self.mean) / self.sd

    def _validate_draws(self) -> None:
        """Raise `InputError` unless the draws depend on the key, and have the stated shape and moments."""
        try:
            with jax.enable_x64(True):
                draw_errors = jax.jit(lambda key: self.draw(key, _CHECK_SHAPE))
                values, other_values = (np.asarray(draw_errors(jax.random.key(seed))) for seed in (0, 1))
        except (TypeError, AttributeError) as error:
            raise InputError(
                Parameter("errors"), f" must be a function (key, shape) written with jax.random: {error}"
            ) from error
        defects = {
            f"shape {values.shape} for shape={_CHECK_SHAPE}": values.shape != _CHECK_SHAPE,
            "non-finite values": not np.isfinite(values).all(),
            "the same values for two keys": (values == other_values).all(),
        }
        for defect, is_present in defects.items():
            if is_present:
                raise InputError(
                    Parameter("errors"),
                    " must return finite numbers of the given shape, drawn with jax.random from the key; got "
                    f"{defect}.",
                )
        mean, variance = values.mean(), values.var()
        mean_tolerance, variance_tolerance = (
            _CHECK_SE_COUNT * np.std(terms) / np.sqrt(values.size) for terms in (values, values**2)
        )
        if variance_tolerance > _HEAVY_TAIL_TOLERANCE:
            variance_tolerance *= _HEAVY_TAIL_FACTOR
        if abs(mean) > mean_tolerance or abs(variance - 1) > variance_tolerance + _MIN_VARIANCE_TOLERANCE:
            raise InputError(
                Parameter("errors"),
                f" must have mean {self.mean:g} and standard deviation {self.sd:g}; got mean "
                f"{self.mean + self.sd * mean:.3g} and standard deviation {self.sd * np.sqrt(variance):.3g}."
                " Pass Sampler(function, mean, sd) with the exact values, to standardise the draws.",
            )


def resolve_error_law(errors: Any) -> ErrorLaw:
    """Return the named `ErrorLaw` for a design's `errors` argument."""
    if isinstance(errors, ErrorLaw):
        return errors if errors.name else errors.replace_fields(name=type(errors).__name__)
    if callable(errors):
        return Sampler(errors)
    validation.validate_choice("errors", errors, list(ERRORS))
    return ERRORS[errors]
