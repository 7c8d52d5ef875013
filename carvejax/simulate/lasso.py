"""The study of a regression on normal rows with autoregressive correlations."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from carvejax.data.validation import validate_integer, validate_open_interval, validate_positive_number
from carvejax.errors import InputError, Parameter
from carvejax.models.gaussian import Gaussian
from carvejax.models.poisson import Poisson
from carvejax.numerics.arrays import divide_or_default
from carvejax.numerics.devices import get_host_device, use_device
from carvejax.numerics.linear_algebra import solve_masked
from carvejax.simulate.error_laws import resolve_error_law
from carvejax.simulate.regression import Regression, Sample
from carvejax.simulate.responses import EXPLAINED_FRACTIONS, draw_responses, tabulate_attenuation


class Lasso(Regression):
    """Example 6.3: normal rows with correlations rho^|j - k|, and the linear predictor X beta.

    A continuous response adds errors of variance 1. The others follow the logistic, Poisson or
    proportional hazards model. The targets are the population's coefficients in the selected model.

    Parameters
    ----------
    n, p : int
    signals : int
        How many coefficients are not 0. They have one size, and new indices and signs in each replicate.
    snr : float
        The variance of X beta.
    rho : float
    errors : str, function (key, shape) or ErrorLaw
        For a continuous response.
    **analysis
        `pilot`, `family`, `penalty`, `selector` and the other options of `carve_lasso` that do not have a
        value for each row. With `capacity`, a replicate that selects more columns is only counted; by
        default it runs again with a larger capacity.
    """

    def __init__(
        self,
        n: int,
        p: int,
        signals: int = 5,
        snr: float = 1.0,
        rho: float = 0.4,
        *,
        errors: object = "normal",
        **analysis: Any,
    ) -> None:
        super().__init__(n, p, **analysis)
        self.signals, self.errors = validate_integer("signals", signals, 0, self.p), resolve_error_law(errors)
        self.snr = np.asarray(0.0 if snr == 0 else validate_positive_number("snr", snr))
        self.rho = np.asarray(validate_open_interval("rho", rho, -1, 1))
        model = self.pipeline.model
        if model.response_type != "continuous" and errors != "normal":
            raise InputError(
                Parameter("errors"),
                f" is only for a continuous response, and {model.get_name()!r} has none. Omit it.",
            )
        # Omitting independent normal terms changes only the intercept of an identity or a log link.
        self.attenuation = np.ones(len(EXPLAINED_FRACTIONS))
        is_collapsible = type(model) is Gaussian or (type(model) is Poisson and self.pipeline.intercept)
        if snr and signals and not is_collapsible:
            with use_device(get_host_device()):
                self.attenuation = tabulate_attenuation(
                    model, self.pipeline.fits_intercept, float(snr), self.errors
                )

    def get_labels(self) -> tuple[str, str]:
        setting, errors = super().get_labels()
        return (
            setting,
            errors if self.pipeline.model.response_type == "continuous" else self.pipeline.model.get_name(),
        )

    def _compute_correlations(self, first: Array, second: Array) -> Array:
        lags = abs(first[:, None] - second)
        return jnp.abs(self.rho) ** lags * jnp.where((self.rho < 0) & (lags % 2 == 1), -1.0, 1.0)

    def draw(self, key: Array) -> Sample:
        row_key, signal_key, error_key = jax.random.split(key, 3)
        # Single precision halves the cost of the draw, and moves no correlation by more than 1e-7.
        innovations = jax.random.normal(row_key, (self.p, self.n), jnp.float32)

        def draw_next_column(column: Array, innovation: Array) -> tuple[Array, Array]:
            return self.rho * column + jnp.sqrt(1 - self.rho**2) * innovation.astype(float), column

        columns = jax.lax.scan(draw_next_column, innovations[0].astype(float), jnp.roll(innovations, -1, 0))[
            1
        ]
        priorities, sign_draws = jax.random.uniform(signal_key, (2, self.p))
        support, signs = (
            jnp.argsort(priorities)[: self.signals],
            jnp.where(sign_draws[: self.signals] < 0.5, -1.0, 1.0),
        )
        beta = signs * jnp.sqrt(self.snr / (signs @ self._compute_correlations(support, support) @ signs))
        uniforms = jax.random.uniform(error_key, (2, self.n))
        y, event = draw_responses(
            self.pipeline.model.response_type, beta @ columns[support], uniforms, self.errors, error_key
        )

        def compute_targets(selected: Array, active_mask: Array) -> Array:
            covariances = self._compute_correlations(selected, support) @ beta
            projection = solve_masked(
                active_mask, self._compute_correlations(selected, selected), covariances
            )
            factor = jnp.interp(
                divide_or_default(projection @ covariances, self.snr), EXPLAINED_FRACTIONS, self.attenuation
            )
            return jnp.where(abs(projection) > 1e-12, factor * projection, 0.0)

        return Sample(columns.T, y, compute_targets, event)
