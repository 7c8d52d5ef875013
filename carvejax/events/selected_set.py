"""The event that a set of correlated effects is selected with given signs (equations 6.1 and 6.3)."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from carvejax.events.affine import build_affine_event
from carvejax.events.orthant import OrthantEvent
from carvejax.events.two_stage import TwoStageEstimates
from carvejax.numerics.arrays import Array, Subset, get_namespace, put
from carvejax.numerics.linear_algebra import compute_inverse_cholesky


class SelectedSet(NamedTuple):
    """The paper's conditioning event: the selected set, its signs, and the other effects' pilot estimates.

    There are d effects and k slots for the selected ones. Calculations are in pilot standard errors.
    """

    stages: TwoStageEstimates
    corr: Array
    """`(d, d)` correlations within each stage."""
    selected: Subset
    signs: Array
    """`(k,)` 1 if the pilot estimate had to be over its bound, and -1 if under."""
    bounds: Array
    """`(k,)` in the units of the estimates."""

    def build_event(self, weights: Array) -> OrthantEvent:
        """Return the event for the `(t, k)` linear combinations `weights` of the selected effects."""
        xp, pilot_se, (indices, active_mask) = get_namespace(self.bounds), self.stages.pilot_se, self.selected
        pilot, fresh = self.stages.pilot_estimate / pilot_se, self.stages.fresh_estimate / pilot_se
        # Generalised least squares, since the randomization is independent only of a sufficient estimate.
        se_ratio = self.stages.fresh_se / pilot_se
        whitening = compute_inverse_cholesky(self.corr + self.corr * se_ratio * se_ratio[:, None])
        whitened_corr = whitening @ self.corr
        z = pilot + whitened_corr.T @ (whitening @ (fresh - pilot))
        randomization_cov = whitened_corr.T @ whitened_corr
        cov, effect_count, rows, r = self.corr - randomization_cov, len(z), indices, pilot
        bounds = self.bounds / pilot_se[indices]
        observed = self.signs * (pilot[indices] - bounds)
        if xp is not np:
            # Each padding slot gets an independent row of the map, so that Q keeps full column rank.
            rows = xp.where(active_mask, indices, effect_count + np.arange(len(indices)))
            r = xp.pad(pilot, (0, len(indices)))
            randomization_cov = put(xp.eye(len(r)), np.s_[:effect_count, :effect_count], randomization_cov)
        Q = (xp.arange(len(r))[:, None] == rows) * self.signs
        r, P = put(r, rows, bounds * active_mask), xp.eye(len(r), effect_count)
        event = build_affine_event(
            z, cov, P, Q, r, randomization_cov, self._expand_weights(weights), active_mask
        )
        return replace(event, observed=observed)

    def estimate_from_fresh_stage(self, weights: Array) -> tuple[Array, Array]:
        """Return the `(t,)` estimates and standard errors of the combinations from the fresh stage alone."""
        coefficients = self._expand_weights(weights) / self.stages.pilot_se
        scaled = coefficients * self.stages.fresh_se
        return coefficients @ self.stages.fresh_estimate, (scaled @ self.corr * scaled).sum(1) ** 0.5

    def _expand_weights(self, weights: Array) -> Array:
        """Return `weights` as `(t, d)` coefficients of all the standardised effects."""
        is_effect = self.selected.indices[:, None] == np.arange(len(self.corr))
        return weights @ (is_effect * self.stages.pilot_se)
