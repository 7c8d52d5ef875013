"""Coverage of `carve_lasso` with each constant of its default variance at its value and at others."""

import warnings
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np

import carvejax as cj
from bench.measure import print_table
from bench.populations import SIMULATED_POPULATIONS
from carvejax.covariance import influence, sandwich

POPULATIONS = (
    "n 100, p 300",
    "heteroskedastic",
    "weak signals, t3, pilot 50%",
    "pilot 90%",
    "poisson, overdispersed",
)
ALTERNATIVES = [
    (sandwich, "HOLDOUT_ROW_WEIGHT", (1.0, 16.0)),
    (sandwich, "MIN_DF", (1.0, 30.0)),
    (sandwich, "INFLATION_DF_FACTOR", (1.0, 1e9)),
    (influence, "SATTERTHWAITE_FACTOR", (0.0, 1.0)),
    (influence, "MAX_LEVERAGE", (0.0,)),
]
INTERVAL_COUNT, LEVEL = 3000, 0.9


def measure_coverage(population):
    """Return the coverage and the median length. Every setting gets the same samples."""
    rng, is_covered, lengths = np.random.default_rng(0), [], []
    while len(lengths) < INTERVAL_COUNT:
        fit = cj.carve_lasso(**population.draw_sample(rng))
        if len(fit):
            (lower, upper), truth = fit.interval(LEVEL), population.compute_coefficients(fit.selected)
            is_covered.extend((lower <= truth) & (truth <= upper))
            lengths.extend(upper - lower)
    return f"{np.mean(is_covered):.3f}, {np.median(lengths):.2f}"


def compare_constants():
    populations = {name: SIMULATED_POPULATIONS[name]() for name in POPULATIONS}
    settings = {"default": nullcontext()} | {
        f"{name} = {value:g}": patch.object(module, name, value)
        for module, name, values in ALTERNATIVES
        for value in values
    }
    for setting, context in settings.items():
        with context, warnings.catch_warnings(action="ignore", category=cj.CarvingWarning):
            yield {"Setting": setting} | {
                name: measure_coverage(population) for name, population in populations.items()
            }


if __name__ == "__main__":
    print_table(compare_constants())
