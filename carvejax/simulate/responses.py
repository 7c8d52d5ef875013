"""Responses of each type from a linear predictor, and the targets of a model that omits part of it."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special
lazy from scipy.stats import qmc

from carvejax.errors import InputError, Parameter
from carvejax.models.base import Model, Outcome
from carvejax.models.refit import RefitProblem, refit_model
from carvejax.simulate.error_laws import ErrorLaw

# Against a baseline hazard of 1, this censors a third of the rows.
_CENSORING_RATE = 0.5
EXPLAINED_FRACTIONS = np.linspace(1 / 64, 1, 22)
_POPULATION_SIZE = 2**15


def draw_responses(
    response_type: str, eta: Array, uniforms: Array, errors: ErrorLaw, key: Array
) -> tuple[Array, Array | None]:
    """Return `y` and `event` for the linear predictor `eta`. `uniforms` has shape (2, n)."""
    if response_type == "continuous":
        return eta + errors.draw(key, eta.shape), None
    if response_type == "binary":
        return 1.0 * (uniforms[0] < jax.nn.sigmoid(eta)), None
    if response_type == "count":
        return jax.random.poisson(key, jnp.exp(eta)).astype(float), None
    event_time, censoring_time = -jnp.log1p(-uniforms) / jnp.stack([jnp.exp(eta), _CENSORING_RATE + 0 * eta])
    return jnp.minimum(event_time, censoring_time), 1.0 * (event_time < censoring_time)


def tabulate_attenuation(model: Model, fits_intercept: bool, snr: float, errors: ErrorLaw) -> np.ndarray:
    """Return the factor on the least-squares targets, at each of `EXPLAINED_FRACTIONS` of eta's variance.

    With normal columns, the population coefficients under any convex loss are a multiple of the projection
    of eta on those columns. So one fit to the projection alone, on a quasi-random population, gives them.
    """
    points = qmc.Sobol(4, seed=0).random(_POPULATION_SIZE).T + 2.0**-31
    (explained, omitted), factors = special.ndtri(points[:2]), []
    # Mirrored rows share their errors, so the factor is exactly 1 for any loss of y - eta.
    signs = np.array([[1.0], [-1.0]])
    for fraction in EXPLAINED_FRACTIONS:
        projections = signs * np.sqrt(snr * fraction) * explained
        rest = np.sqrt(snr * (1 - fraction)) * omitted
        draws = [
            draw_responses(model.response_type, row + rest, points[2:], errors, jax.random.key(0))
            for row in projections
        ]
        y, event = jax.tree.map(lambda *halves: np.concatenate(halves), *draws)
        zeros = np.zeros(len(y))
        outcome = Outcome(y, zeros, zeros + 1) if event is None else Outcome(event, zeros, zeros + 1, y)
        design = np.column_stack([projections.ravel(), *[zeros + 1] * fits_intercept])
        term_mask = np.ones(design.shape[1], bool)
        fit = refit_model(
            RefitProblem(model, design, model.prepare_outcome(outcome), term_mask), 0.0 * term_mask
        )
        if fit.status or fit.diverges.any():
            raise InputError(
                Parameter("family"),
                f" {model.get_name()!r} has no finite population coefficients at ",
                Parameter("snr", snr),
                ". A continuous response is drawn as X beta plus errors; for another law, use Resample.",
            )
        factors.append(fit.coefficients[0])
    return np.array(factors)
