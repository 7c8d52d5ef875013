"""Exact draws given a rare selection: rejection sampling from exponentially tilted errors.

Let selection imply one of the events a_k . S >= c_k, with S the column sums of the pilot's errors. Tilt
each error by t_k a_k, for a k drawn in proportion to its Chernoff bound M_k. The ratio of the proposal's
density to the true one is then sum_k exp(t_k (a_k . S - c_k)) / sum_k M_k, and on selection the numerator
is at least 1. Accepting a selected draw with probability 1 / numerator gives the true law given selection
for any t_k, and the selection probability is sum_k M_k times the acceptance rate.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logsumexp

from carvejax.numerics.pytree import PyTreeModule
from carvejax.simulate.error_laws import ErrorLaw
from carvejax.simulate.half_spaces import HalfSpaces

_SAMPLE_SIGNS = np.array([1.0, -1.0])
"""A second sample is subtracted from the first."""
_SEARCH_FACTORS = 2.0 ** (4 / 2.0 ** np.arange(8))
"""16, 4, 2, ..., 1.02: the steps of a bisection on the log of the tilt."""


def _optimise_tilts(
    half_spaces: HalfSpaces, errors: ErrorLaw, sample_count: int, row_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each half-space's tilt t_k and log M_k. That is convex in t_k, so bisection minimises it."""
    _, weights, bounds = half_spaces

    def compute_log_bounds(tilts: np.ndarray) -> np.ndarray:
        cumulants = errors.cumulant(_SAMPLE_SIGNS[:sample_count, None, None] * tilts[:, None] * weights)
        return row_count * cumulants.sum((0, 2)) - tilts * bounds

    tilts = np.maximum(bounds, 0) / (sample_count * row_count * (weights**2).sum(1))
    log_bounds = compute_log_bounds(tilts)
    for factor in _SEARCH_FACTORS:
        for trial_tilts in (tilts * factor, tilts / factor):
            trial_log_bounds = compute_log_bounds(trial_tilts)
            is_better = trial_log_bounds <= log_bounds
            tilts, log_bounds = np.where(is_better, [trial_tilts, trial_log_bounds], [tilts, log_bounds])
    return np.where(log_bounds < 0, tilts, 0.0), np.fmin(log_bounds, 0.0)


class TiltedSampler(PyTreeModule):
    """The mixture proposal for the pilot's errors, with one component per half-space."""

    def __init__(self, half_spaces: HalfSpaces, errors: ErrorLaw, sample_count: int, row_count: int) -> None:
        """`half_spaces` constrain S, the signed sums over `row_count` rows of `sample_count` samples."""
        columns, weights, bounds = half_spaces
        tilts, log_bounds = _optimise_tilts(half_spaces, errors, sample_count, row_count)
        log_envelope = logsumexp(log_bounds)
        if log_envelope >= 0:
            # Selection is not rare. Untilted components whose terms sum to 1 give plain rejection sampling.
            tilts, log_bounds, log_envelope = 0 * tilts, np.full(len(bounds), -np.log(len(bounds))), 0.0
            self.offsets = -log_bounds
        else:
            self.offsets = tilts * bounds
        self.columns, self.tilts = columns, tilts[:, None] * weights
        self.component_cdf = np.cumsum(np.exp(log_bounds - log_envelope))
        self.log_envelope = np.asarray(log_envelope)

    def draw_errors(self, key: Array, errors: ErrorLaw, shape: tuple[int, int, int]) -> tuple[Array, Array]:
        """Return errors of shape `(sample_count, row_count, d)`, and whether to accept them if selected."""
        error_key, uniform_key = jax.random.split(key)
        component_uniform, acceptance_uniform = jax.random.uniform(uniform_key, (2,))
        component = jnp.sum(self.component_cdf[:-1] <= component_uniform)
        signs = _SAMPLE_SIGNS[: shape[0], None, None]
        tilt = jnp.zeros(shape[2]).at[self.columns[component]].add(self.tilts[component])
        draws = errors.draw(error_key, shape, signs * tilt)
        column_sums = jnp.sum(signs * draws, (0, 1))
        numerator = jnp.sum(jnp.exp(jnp.sum(self.tilts * column_sums[self.columns], 1) - self.offsets))
        return draws, acceptance_uniform * numerator < 1
