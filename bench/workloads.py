"""Inputs for the speed benchmarks, drawn afresh from a generator."""

import numpy as np
import pandas as pd
from scipy.special import expit

from bench.populations import draw_autoregressive

STAGE_COLUMNS = ("pilot_estimate", "pilot_se", "fresh_estimate", "fresh_se")


def draw_seed(rng):
    return int(rng.integers(2**31))


def _draw_outcomes(rng, eta, family):
    """Return responses shaped like the linear predictor `eta`. For "cox" they are (times, events)."""
    samplers = {
        "gaussian": lambda: eta + rng.standard_normal(eta.shape),
        "binomial": lambda: 1.0 * (rng.random(eta.shape) < expit(2.5 * eta)),
        "poisson": lambda: 1.0 * rng.poisson(np.exp(eta)),
        "cox": lambda: (rng.exponential(np.exp(-1.3 * eta)), 1.0 * (rng.random(eta.shape) < 0.7)),
    }
    return samplers[family]()


def draw_regression(rng, row_count, column_count, signal_count, family="gaussian", strength=5.0):
    """Return X and y. Each signal is about `strength` standard errors."""
    X = draw_autoregressive(rng, row_count, column_count, 0.4)
    signal_indices = rng.choice(column_count, signal_count, replace=False)
    eta = X[:, signal_indices] @ rng.choice([-1.0, 1.0], signal_count) * strength / np.sqrt(row_count)
    return X, _draw_outcomes(rng, eta, family)


def draw_responses(
    rng, row_count, column_count, signal_count, response_count, family="gaussian", strength=5.0
):
    """Return one X, and a response in each column of Y, each with its own signals."""
    X = draw_autoregressive(rng, row_count, column_count, 0.4)
    is_signal = rng.permuted(np.tile(np.arange(column_count) < signal_count, (response_count, 1)), axis=1).T
    coefficients = is_signal * rng.choice([-1.0, 1.0], is_signal.shape) * strength / np.sqrt(row_count)
    return X, _draw_outcomes(rng, X @ coefficients, family)


def find_penalty(count, select, high=2.0):
    """Return a penalty at which `select(penalty)` selects about `count` columns, starting from `high`."""
    while len(select(high)) < count:
        high *= 0.7
    low, high = high, high / 0.7
    for _ in range(8):
        middle = np.sqrt(low * high)
        low, high = (middle, high) if len(select(middle)) >= count else (low, middle)
    return float(low)


def draw_summaries(rng, count, non_null_fraction=0.05):
    """Return two stages of estimates and standard errors."""
    effect = np.where(rng.random(count) < non_null_fraction, rng.normal(0, 3, count), 0.0)
    pilot_se, fresh_se = rng.uniform(0.7, 1.4, (2, count))
    return rng.normal(effect, pilot_se), pilot_se, rng.normal(effect, fresh_se), fresh_se


def draw_regression_table(rng, row_count, column_count, signal_count):
    X, y = draw_regression(rng, row_count, column_count, signal_count)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def draw_summaries_table(rng, count):
    return pd.DataFrame(dict(zip(STAGE_COLUMNS, draw_summaries(rng, count), strict=True)))


def draw_gwas_tables(rng, count):
    variants = {
        "chromosome": 1 + np.arange(count) % 22,
        "base_pair_location": 1000 + np.arange(count),
        "effect_allele": "A",
        "other_allele": "C",
    }
    stages = np.reshape(draw_summaries(rng, count, 0.01), (2, 2, count)).round(6)
    return [pd.DataFrame(variants | {"beta": beta, "standard_error": se}) for beta, se in stages]


def draw_arms_table(rng, experiment_count):
    levels = {"experiment": range(experiment_count), "arm": list("abcd"), "stage": ["pilot", "fresh"]}
    table = pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)
    rates = np.repeat(rng.uniform(0.01, 0.03, 4 * experiment_count), 2)
    return table.assign(successes=rng.binomial(3000, rates), trials=3000)
