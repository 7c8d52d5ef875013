"""Coverage of `carve_means` with each constant of its skewness correction at its value and at others."""

from unittest.mock import patch

import numpy as np
from scipy import stats

import carvejax as cj
from bench.measure import print_table
from carvejax.events import two_stage
from carvejax.models import means

ERROR_LAWS = {
    "normal": stats.norm(),
    "t5": stats.t(5),
    "exponential": stats.expon(),
    "lognormal": stats.lognorm(1),
    "Bernoulli(0.3)": stats.bernoulli(0.3),
}
ALTERNATIVES = [
    (means, "L_SKEWNESS_FACTOR", (0.0, 4.5, 7.5)),
    (means, "MAX_MOMENT_SKEWNESS_RATIO", (1.0, 3.0)),
    (means, "TRANSFORM_RANGE", (4.0, 16.0)),
    (means, "MAX_SE_CHANGE", (0.4, 0.8)),
    (means, "KURTOSIS_DF_FACTOR", (0.0, 0.5)),
    (means, "SKEWNESS_DF_FACTOR", (0.0, 8.0)),
    (two_stage, "BOUND_SLOPE_SHRINKAGE", (0.0, 0.4, 1.0)),
    (two_stage, "MAX_BOUND_FACTOR", (1.25, 4.0)),
]
ROW_COUNT, PILOT_ROW_COUNT, INTERVAL_COUNT, LEVEL = 50, 25, 20_000, 0.9


def draw_selected_columns(distribution, effect, rng):
    """Return `INTERVAL_COUNT` columns of mean `effect` and variance 1 that the default rule selects."""
    blocks = []
    while sum(block.shape[1] for block in blocks) < INTERVAL_COUNT:
        errors = distribution.rvs((ROW_COUNT, 50_000), random_state=rng)
        data = effect + (errors - distribution.mean()) / distribution.std()
        pilot = data[:PILOT_ROW_COUNT]
        pilot_se = pilot.std(0, ddof=1) / np.sqrt(PILOT_ROW_COUNT)
        blocks.append(data[:, (np.abs(pilot.mean(0)) >= 1.96 * pilot_se) & (pilot_se > 1e-9)])
    return np.hstack(blocks)[:, :INTERVAL_COUNT]


def measure_coverage(data, effect):
    fit = cj.carve_means(data, np.arange(ROW_COUNT) < PILOT_ROW_COUNT)
    return np.mean(np.abs(fit.pivot(effect) - 0.5) < LEVEL / 2)


def compare_constants(effects=(-0.2, 0.0, 0.2), seed=0):
    """Yield a row for each setting, with the range of coverage over `effects` under each error law."""
    rng = np.random.default_rng(seed)
    samples = {
        name: [(draw_selected_columns(distribution, effect, rng), effect) for effect in effects]
        for name, distribution in ERROR_LAWS.items()
    }

    def measure_row(setting):
        coverages = {name: [measure_coverage(*case) for case in cases] for name, cases in samples.items()}
        ranges = {name: f"{min(values):.3f} to {max(values):.3f}" for name, values in coverages.items()}
        return {"Setting": setting, **ranges}

    yield measure_row("default")
    for module, name, values in ALTERNATIVES:
        for value in values:
            with patch.object(module, name, value):
                yield measure_row(f"{name} = {value:g}")


if __name__ == "__main__":
    print_table(compare_constants())
