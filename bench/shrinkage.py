"""Root mean squared error of three point estimates over the selected effects: python -m bench.shrinkage.

Errors are in pilot standard errors. With unequal standard errors, they are in the median one.
"""

from typing import NamedTuple

import jax
import numpy as np
from threadpoolctl import threadpool_limits

import carvejax as cj
from bench.measure import print_table, time_call
from carvejax.results.shrinkage import estimate_posterior_means

MIN_SELECTED_COUNT = 10_000
PRIORS = {
    "N(0, 0.5^2)": lambda rng, count: rng.normal(0, 0.5, count),
    "N(0, 1)": lambda rng, count: rng.normal(0, 1, count),
    "N(0, 1.5^2)": lambda rng, count: rng.normal(0, 1.5, count),
    "N(0, 3^2)": lambda rng, count: rng.normal(0, 3, count),
    "N(0, 6^2)": lambda rng, count: rng.normal(0, 6, count),
    "N(0, 100^2)": lambda rng, count: rng.normal(0, 100, count),
    "Laplace(1.5)": lambda rng, count: rng.laplace(0, 1.5, count),
    "t(3)": lambda rng, count: rng.standard_t(3, count),
    "3": lambda rng, count: np.full(count, 3.0),
    "4": lambda rng, count: np.full(count, 4.0),
    "5": lambda rng, count: np.full(count, 5.0),
    "-4 or 4": lambda rng, count: rng.choice([-4.0, 4.0], count),
    "exponential(2)": lambda rng, count: rng.exponential(2, count),
    "gamma(4, 1)": lambda rng, count: rng.gamma(4, 1, count),
    "uniform(-6, 6)": lambda rng, count: rng.uniform(-6, 6, count),
    # Scores of 0.85 +- 0.01, with a standard error of 0.01.
    "N(85, 1)": lambda rng, count: rng.normal(85, 1, count),
    "4 in one arm": lambda rng, count: 4.0 * (np.arange(count) == 0),
}


class Setting(NamedTuple):
    prior: str
    nonzero_share: float
    effect_count: int
    rule: cj.Threshold | cj.TopK
    fresh_se: float = 1.0
    se_spread: float = 0.0
    """The standard deviation of the log standard errors."""


SETTINGS = [
    Setting("N(0, 1.5^2)", 0.1, 2000, cj.Threshold(1.96)),
    Setting("N(0, 3^2)", 0.1, 2000, cj.Threshold(1.96)),
    Setting("N(0, 6^2)", 0.1, 2000, cj.Threshold(1.96)),
    Setting("N(0, 3^2)", 0.1, 200, cj.Threshold(3.0), 2.0),
    Setting("N(0, 3^2)", 0.02, 20_000, cj.Threshold(5.45), 2.0),
    Setting("N(0, 6^2)", 0.02, 20_000, cj.Threshold(5.45)),
    Setting("N(0, 3^2)", 0.1, 2000, cj.Threshold(3.0), 1.5, 0.7),
    Setting("N(0, 1)", 1.0, 200, cj.TopK(10), 2.0),
    Setting("N(0, 3^2)", 1.0, 200, cj.Threshold(3.0)),
    Setting("N(0, 6^2)", 1.0, 200, cj.Threshold(1.96)),
    Setting("N(0, 100^2)", 1.0, 200, cj.Threshold(3.0)),
    Setting("Laplace(1.5)", 1.0, 200, cj.Threshold(1.96)),
    Setting("t(3)", 1.0, 2000, cj.Threshold(3.0), 2.0),
    Setting("3", 0.1, 200, cj.Threshold(1.96)),
    Setting("4", 0.1, 2000, cj.Threshold(3.0), 2.0),
    Setting("5", 0.1, 200, cj.Threshold(3.0)),
    Setting("-4 or 4", 0.2, 200, cj.Threshold(3.0)),
    Setting("exponential(2)", 1.0, 200, cj.Threshold(1.96)),
    Setting("gamma(4, 1)", 1.0, 2000, cj.Threshold(3.0), 2.0),
    Setting("uniform(-6, 6)", 1.0, 200, cj.Threshold(3.0)),
    Setting("N(85, 1)", 1.0, 50, cj.TopK(5)),
    Setting("N(0, 0.5^2)", 1.0, 10, cj.TopK(1)),
    Setting("N(0, 3^2)", 1.0, 10, cj.TopK(1), 2.0),
    Setting("4 in one arm", 1.0, 10, cj.TopK(1)),
]


def select_effects(z, rule):
    """Return the selected indices, and the z-scores that each had to be above or below."""
    if isinstance(rule, cj.Threshold):
        return np.flatnonzero(np.abs(z) >= rule.z), rule.z, -rule.z
    order = np.argsort(-z)
    return order[: rule.k], z[order[rule.k]], -np.inf


def simulate_study(setting, rng):
    """Return the selected effects, their naive and shrinkage estimates, and the arguments of their law."""
    count = setting.effect_count
    effects = PRIORS[setting.prior](rng, count) * (rng.random(count) < setting.nonzero_share)
    se = rng.lognormal(0, setting.se_spread, count)
    estimates = rng.normal(effects, se)
    selected, above, below = select_effects(estimates / se, setting.rule)
    pilot, pilot_se, fresh_se = estimates[selected], se[selected], setting.fresh_se * se[selected]
    fresh = rng.normal(effects[selected], fresh_se)
    se[selected] = (pilot_se**-2 + fresh_se**-2) ** -0.5
    estimates[selected] = (pilot / pilot_se**2 + fresh / fresh_se**2) * se[selected] ** 2
    shrinkage = estimate_posterior_means(estimates, se, selected)
    law_arguments = [pilot, pilot_se, fresh, fresh_se, above * pilot_se, below * pilot_se]
    return np.array([effects[selected], estimates[selected], shrinkage, *law_arguments])


def measure_errors(setting, seed):
    rng, studies, selected_count = np.random.default_rng([2027, seed]), [], 0
    while selected_count < MIN_SELECTED_COUNT:
        studies.append(simulate_study(setting, rng))
        selected_count += studies[-1].shape[1]
    # Every row has the same shape, so the law compiles once.
    effects, naive, shrinkage, *law_arguments = np.hstack(studies)[:, :MIN_SELECTED_COUNT]
    with jax.enable_x64(True):
        median_unbiased = np.asarray(cj.two_stage_law(*law_arguments).estimate())
    estimates = {"Naive": naive, "Median-unbiased": median_unbiased, "Shrinkage": shrinkage}
    rule = setting.rule
    return {
        "Effects": setting.prior + (", unequal se" if setting.se_spread else ""),
        "Non-zero": f"{setting.nonzero_share:.0%}",
        "d": setting.effect_count,
        "Rule": f"Threshold({rule.z:g})" if isinstance(rule, cj.Threshold) else f"TopK({rule.k})",
        "Fresh se": setting.fresh_se,
    } | {name: f"{np.sqrt(np.mean((values - effects) ** 2)):.3f}" for name, values in estimates.items()}


def measure_time(effect_count):
    """Time the posterior means of all effects, with standard errors that span a factor of ten."""
    rng = np.random.default_rng(0)
    se = 10 ** rng.uniform(-0.5, 0.5, effect_count)
    estimates = rng.normal(rng.normal(0, 3, effect_count) * (rng.random(effect_count) < 0.1), se)
    seconds, _ = time_call(estimate_posterior_means, estimates, se, np.arange(effect_count))
    return {"d": f"{effect_count:,}", "Milliseconds": 1000 * seconds}


if __name__ == "__main__":
    with threadpool_limits(1):
        print_table(measure_errors(setting, seed) for seed, setting in enumerate(SETTINGS))
        print_table(map(measure_time, [10, 100, 2000, 20_000, 10**6, 10**7]))
