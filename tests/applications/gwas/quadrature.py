"""Carved intervals by direct numerical integration, sharing no code with the package."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr


def compute_interval(center, se, selection_probability, level):
    """Return the limits for a normal(theta, se) estimate, weighted by `selection_probability(estimate)`."""
    z_grid = (np.arange(-40_000, 40_000) + 0.5) / 2000
    weights = selection_probability(center + se * z_grid)

    def compute_pivot(shift):
        density = weights * np.exp(-0.5 * (z_grid - shift) ** 2)
        return density[z_grid > 0].sum() / density.sum()

    target_pivots = ((1 - level) / 2, (1 + level) / 2)
    return [
        center + se * brentq(lambda shift, target=target: compute_pivot(shift) - target, -14, 14)
        for target in target_pivots
    ]


def compute_two_stage_interval(pilot, pilot_se, fresh, fresh_se, above, below, level):
    se = (pilot_se**-2 + fresh_se**-2) ** -0.5
    center, conditional_sd = se**2 * (pilot / pilot_se**2 + fresh / fresh_se**2), np.sqrt(pilot_se**2 - se**2)
    return compute_interval(
        center, se, lambda z: ndtr((z - above) / conditional_sd) + ndtr((below - z) / conditional_sd), level
    )
