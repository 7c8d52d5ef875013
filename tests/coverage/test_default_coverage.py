"""Monte Carlo coverage of the default 90% intervals, against targets computed without the package.

The documented coverage is 0.90 to 0.93, and each estimate must be within three Monte Carlo standard errors
of that range. Effects are weak, so intervals that ignore selection fall below it.

Predictors are normal with covariance `COVARIANCE`. Given the selected columns E, the linear predictor then
has slope `inv(COVARIANCE[E, E]) @ COVARIANCE[E] @ coefficients` and an independent normal remainder.
"""

from functools import cache, partial

import numpy as np
import pytest
from scipy import optimize

import carvejax as cj

LEVEL = 0.9
MIN_COVERAGE, MAX_COVERAGE = 0.90, 0.93
INTERVAL_COUNT = 1200
"""Gives a Monte Carlo standard error of about 0.009."""
COLUMN_COUNT = 30
COVARIANCE = 0.3 ** np.abs(np.subtract.outer(np.arange(COLUMN_COUNT), np.arange(COLUMN_COUNT)))
CHOLESKY_FACTOR = np.linalg.cholesky(COVARIANCE)
SIGNS = np.zeros(COLUMN_COUNT)
SIGNS[::3] = [1, 1, -1, 1, -1, -1, 1, -1, 1, -1]
COX_COEFFICIENTS = 0.15 * SIGNS


def draw_predictors(rng, row_count):
    return rng.normal(size=(row_count, COLUMN_COUNT)) @ CHOLESKY_FACTOR.T


def project_coefficients(coefficients, selected):
    return np.linalg.solve(COVARIANCE[np.ix_(selected, selected)], COVARIANCE[selected] @ coefficients)


def analyze_gaussian(rng, heteroskedastic):
    """Errors have mean 0 given X, so the target is the projection."""
    X, coefficients = draw_predictors(rng, 120), 0.15 * SIGNS
    if heteroskedastic:
        errors = rng.normal(size=120) * np.sqrt(0.2 + 0.4 * X[:, 0] ** 2 + 0.4 * X[:, 15] ** 2)
    else:
        errors = rng.exponential(size=120) - 1
    result = cj.carve_lasso(X, 1 + X @ coefficients + errors, seed=int(rng.integers(2**31)))
    return result, project_coefficients(coefficients, result.selected)


def analyze_binomial(rng):
    """X is normal within each class, so every submodel is logistic, with the projection as its slope."""
    y, coefficients = rng.random(240) < 0.4, 0.2 * SIGNS
    X = draw_predictors(rng, 240) + np.outer(y, COVARIANCE @ coefficients)
    result = cj.carve_lasso(X, y, family="binomial", seed=int(rng.integers(2**31)))
    return result, project_coefficients(coefficients, result.selected)


def analyze_poisson(rng):
    """Counts are negative binomial. Under a log link, omitted columns change only the intercept."""
    X, coefficients = draw_predictors(rng, 200), 0.1 * SIGNS
    y = rng.poisson(np.exp(1 + X @ coefficients) * rng.gamma(2, 0.5, 200))
    result = cj.carve_lasso(X, y, family="poisson", seed=int(rng.integers(2**31)))
    return result, project_coefficients(coefficients, result.selected)


def analyze_clusters(rng):
    """Half of the variance of each column and of the errors is shared within a cluster of four rows."""
    groups, coefficients = np.repeat(np.arange(80), 4), 0.1 * SIGNS
    X = (draw_predictors(rng, 320) + draw_predictors(rng, 80)[groups]) / np.sqrt(2)
    errors = (rng.normal(size=320) + rng.normal(size=80)[groups]) / np.sqrt(2)
    result = cj.carve_lasso(X, X @ coefficients + errors, groups=groups, seed=int(rng.integers(2**31)))
    return result, project_coefficients(coefficients, result.selected)


def draw_survival_times(rng, predictor):
    event_time, censoring_time = rng.exponential(np.exp(-predictor)), rng.exponential(3, len(predictor))
    return np.minimum(event_time, censoring_time), event_time <= censoring_time


def compute_cox_score(slope, x, event):
    """The partial-likelihood score of one column, for rows in order of decreasing time."""
    risk = np.exp(slope * x)
    return np.sum((x - np.cumsum(risk * x) / np.cumsum(risk))[event])


@cache
def tabulate_cox_slopes():
    """Return standard deviations of the projected predictor, and the Cox slope per standard deviation.

    Each slope is fitted to 400,000 rows. Its error is about 0.002, or 2% of one analysis's standard error.
    """
    rng = np.random.default_rng(0)
    total_sd = np.sqrt(COX_COEFFICIENTS @ COVARIANCE @ COX_COEFFICIENTS)
    projected_sds, slopes = np.linspace(0, total_sd, 6), [0.0]
    for projected_sd in projected_sds[1:]:
        x, remainder = rng.normal(size=(2, 400_000))
        predictor = projected_sd * x + np.sqrt(total_sd**2 - projected_sd**2) * remainder
        time, event = draw_survival_times(rng, predictor)
        order = np.argsort(-time)
        slopes.append(optimize.brentq(compute_cox_score, 0, 1, (x[order], event[order]), xtol=1e-5))
    return projected_sds, slopes


def analyze_cox(rng):
    """Omitted columns attenuate the projection, by a factor that depends only on its standard deviation."""
    X = draw_predictors(rng, 160)
    y = draw_survival_times(rng, X @ COX_COEFFICIENTS)
    result = cj.carve_lasso(X, y, family="cox", seed=int(rng.integers(2**31)))
    projection = project_coefficients(COX_COEFFICIENTS, result.selected)
    projected_sd = np.sqrt(projection @ COVARIANCE[np.ix_(result.selected, result.selected)] @ projection)
    return result, projection / projected_sd * np.interp(projected_sd, *tabulate_cox_slopes())


def analyze_means(rng, skewed):
    means, shape = 0.1 * SIGNS, (100, COLUMN_COUNT)
    errors = rng.exponential(size=shape) - 1 if skewed else rng.normal(size=shape)
    result = cj.carve_means(means + errors @ CHOLESKY_FACTOR.T, seed=int(rng.integers(2**31)))
    return result, means[result.selected]


SCENARIOS = {
    "gaussian_skewed": partial(analyze_gaussian, heteroskedastic=False),
    "gaussian_heteroskedastic": partial(analyze_gaussian, heteroskedastic=True),
    "binomial": analyze_binomial,
    "poisson_overdispersed": analyze_poisson,
    "cox": analyze_cox,
    "clusters": analyze_clusters,
    "means_normal": partial(analyze_means, skewed=False),
    "means_skewed": partial(analyze_means, skewed=True),
}


def simulate_intervals(analyze):
    """Analyze data sets until there are `INTERVAL_COUNT` intervals, and return an array for each quantity."""
    rng, records, interval_count = np.random.default_rng(0), [], 0
    for replicate in range(2 * INTERVAL_COUNT):
        result, targets = analyze(rng)
        if len(targets) == 0:
            continue
        table = result.summary(LEVEL)
        record = {"replicate": np.full(len(targets), replicate)}
        for prefix in ("", "naive_", "split_"):
            lower, upper = table[f"{prefix}lower"].to_numpy(), table[f"{prefix}upper"].to_numpy()
            record[f"{prefix}covered"] = (lower <= targets) & (targets <= upper)
            record[f"{prefix}length"] = upper - lower
        records.append(record)
        interval_count += len(targets)
        if interval_count >= INTERVAL_COUNT:
            return {name: np.concatenate([record[name] for record in records]) for name in records[0]}
    raise AssertionError(f"{replicate + 1} data sets gave only {interval_count} intervals.")


def compute_monte_carlo_se(covered, replicates):
    """The standard error of `covered.mean()`, allowing for dependence within a replicate."""
    return np.linalg.norm(np.bincount(replicates, covered - covered.mean())) / len(covered)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_default_intervals_cover_and_are_shorter_than_split(scenario):
    intervals = simulate_intervals(SCENARIOS[scenario])
    margin = 3 * compute_monte_carlo_se(intervals["covered"], intervals["replicate"])
    assert MIN_COVERAGE - margin <= intervals["covered"].mean() <= MAX_COVERAGE + margin
    assert intervals["length"].mean() < intervals["split_length"].mean() < np.inf
    assert intervals["naive_covered"].mean() < MIN_COVERAGE - margin
