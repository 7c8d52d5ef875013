"""Populations with row weights, binomial trials, and Cox strata and entry times."""

import numpy as np
from scipy.special import expit

from bench.populations import Population, draw_autoregressive, simulate_population

_ROW_COUNT, _COLUMN_COUNT, _SIGNAL_COUNT = 20_000, 30, 5


def _draw_predictors(n, strength):
    """Return a generator, X, and a linear predictor with signals of `strength` over the root of `n`."""
    rng = np.random.default_rng(2)
    X = np.asfortranarray(draw_autoregressive(rng, _ROW_COUNT, _COLUMN_COUNT, 0.4))
    signals = X[:, :: _COLUMN_COUNT // _SIGNAL_COUNT] @ rng.choice([-1.0, 1.0], _SIGNAL_COUNT)
    return rng, X, signals * strength / np.sqrt(n)


def _draw_weights(log_sd, row_count=_ROW_COUNT):
    """Return lognormal weights. The effective sample size is exp(-log_sd^2) of the rows."""
    return np.exp(log_sd * np.random.default_rng(3).standard_normal(row_count))


def _weight_population(log_sd, n, errors="normal", **options):
    population = simulate_population(n, _COLUMN_COUNT, errors, **options)
    population.row_arguments["sample_weight"] = _draw_weights(log_sd)
    return population


def _simulate_precision_weights(log_sd, n):
    (rng, X, eta), weights = _draw_predictors(n, 4.0), _draw_weights(log_sd)
    y = eta + rng.standard_normal(_ROW_COUNT) * np.sqrt(weights.mean() / weights)
    return Population(X, y, n, {}, {"sample_weight": weights})


def _sample_unequally(population, compute_probabilities):
    """Return the rows that are sampled with these probabilities, with their inverses as weights."""
    probabilities = compute_probabilities(population)
    rows = np.random.default_rng(4).random(len(probabilities)) < probabilities
    arguments = {name: values[rows] for name, values in population.row_arguments.items()}
    arguments["sample_weight"] = 1 / probabilities[rows]
    X, y = population.X[rows], population.y[rows]
    return Population(X, y, population.sample_size, population.options, arguments)


def _simulate_case_cohort(n):
    rng, X, eta = _draw_predictors(n, 7.0)
    time, censoring = rng.exponential(np.exp(-eta)), rng.uniform(0, 0.1, _ROW_COUNT)
    cohort = Population(X, np.minimum(time, censoring), n, {"family": "cox"}, {"event": time < censoring})
    return _sample_unequally(cohort, lambda cohort: np.where(cohort.row_arguments["event"], 1.0, 0.1))


def _simulate_trials(n, log_sd, row_effect_sd, intercept=0.0):
    """A normal effect of each row on the logit makes the counts overdispersed."""
    rng, X, eta = _draw_predictors(n, 3.0 + 4.0 * row_effect_sd)
    trials = np.ceil(10 * _draw_weights(log_sd)).astype(int)
    y = rng.binomial(trials, expit(intercept + eta + row_effect_sd * rng.standard_normal(_ROW_COUNT)))
    return Population(X, y, n, {"family": "binomial"}, {"trials": trials})


def _simulate_strata(n, has_entry=False):
    """Five strata, whose baseline hazards differ and follow a column."""
    rng, X, eta = _draw_predictors(n, 5.0)
    strata = np.digitize(X[:, 1] + rng.standard_normal(_ROW_COUNT), [-1.2, -0.4, 0.4, 1.2])
    entry = rng.exponential(np.exp(X[:, 2] / 2)) * has_entry
    time, censoring = rng.exponential(np.exp(1 - eta - strata / 2)), rng.exponential(2.0, _ROW_COUNT)
    arguments = {"event": time < censoring, "strata": strata} | ({"entry": entry} if has_entry else {})
    return Population(X, entry + np.minimum(time, censoring), n, {"family": "cox"}, arguments)


def _simulate_matched_sets(set_count, size):
    """Each set has one case, so the partial likelihood is that of conditional logistic regression."""
    rng, X, eta = _draw_predictors(set_count, 5.0)
    times = rng.exponential(np.exp(-eta)).reshape(-1, size)
    arguments = {"event": (times == times.min(1)[:, None]).ravel(), "strata": np.arange(_ROW_COUNT) // size}
    return Population(X, np.ones(_ROW_COUNT), set_count, {"family": "cox"}, arguments, "strata")


def _simulate_recurrent_events(subject_count, row_count=4):
    """Each subject has a frailty, and consecutive rows that end at an event or at a change of covariates."""
    rng, X, eta = _draw_predictors(subject_count, 3.0)
    groups = np.arange(_ROW_COUNT) // row_count
    X[:, ::2] = X[groups * row_count, ::2]
    eta = eta[groups * row_count] + rng.normal(0, 0.5, _ROW_COUNT)[groups]
    time, censoring = rng.exponential(np.exp(-eta)), rng.exponential(1.0, _ROW_COUNT)
    ends = np.minimum(time, censoring).reshape(-1, row_count).cumsum(1)
    entry = np.column_stack([np.zeros(len(ends)), ends[:, :-1]]).ravel()
    arguments = {"event": time < censoring, "entry": entry, "groups": groups}
    return Population(X, ends.ravel(), subject_count, {"family": "cox"}, arguments)


ROW_POPULATIONS = {
    "sampling weights, sd 1": lambda: _weight_population(1.0, 200, strength=6.0),
    "sampling weights, sd 1.5": lambda: _weight_population(1.5, 200, strength=8.0),
    "sampling weights, sd 2": lambda: _weight_population(2.0, 300, strength=10.0),
    "sampling weights, sd 1.5, no signal": lambda: _weight_population(1.5, 200, strength=0.0),
    "sampling weights, sd 1, clustered": lambda: _weight_population(1.0, 300, "clustered"),
    "precision weights, sd 1.5": lambda: _simulate_precision_weights(1.5, 200),
    "weights that depend on y": lambda: _sample_unequally(
        simulate_population(200, _COLUMN_COUNT, strength=6.0),
        lambda population: 0.03 + 0.97 * expit(2 * population.y - 1),
    ),
    "binomial, weights, sd 1.5": lambda: _weight_population(1.5, 400, strength=7.0, family="binomial"),
    "binomial, case-control weights": lambda: _sample_unequally(
        simulate_population(300, _COLUMN_COUNT, "rare", family="binomial"),
        lambda population: np.where(population.y, 1.0, 0.15),
    ),
    "poisson, weights, sd 1.5": lambda: _weight_population(1.5, 300, "overdispersed", family="poisson"),
    "cox, weights, sd 1.5": lambda: _weight_population(1.5, 300, "tied", strength=6.0, family="cox"),
    "cox, case-cohort weights": lambda: _simulate_case_cohort(300),
    "trials": lambda: _simulate_trials(100, 1.0, 0.0),
    "trials, overdispersed": lambda: _simulate_trials(100, 1.0, 0.8),
    "trials, sd 1.5, rare, overdispersed": lambda: _simulate_trials(200, 1.5, 0.8, -3.0),
    "cox, 5 strata": lambda: _simulate_strata(200),
    "cox, 5 strata, entry": lambda: _simulate_strata(200, has_entry=True),
    "cox, 150 matched pairs": lambda: _simulate_matched_sets(150, 2),
    "cox, 100 matched sets of 5": lambda: _simulate_matched_sets(100, 5),
    "cox, recurrent events": lambda: _simulate_recurrent_events(80),
}
