"""The default variance estimator (docs/guide.md, "Noise") against a dense NumPy implementation.

Without a selection constraint the carved interval is `estimate +- t(df) * se`, so the intervals at two
confidence levels identify `se` and `df` through the public API.
"""

from typing import NamedTuple

import numpy as np
import pytest
from scipy import optimize, special, stats

import carvejax as cj

FAMILIES = ("gaussian", "binomial", "poisson", "cox")
KEPT_COLUMNS = [0, 1, 2]


class DenseFit(NamedTuple):
    """A maximum-likelihood fit of n rows and k terms."""

    coefficients: np.ndarray
    """Shape (k,)."""
    information: np.ndarray
    """Shape (k, k)."""
    weighted_design: np.ndarray
    """Shape (n, k). Rows times `sqrt(model_variances)`; for Cox, after subtracting risk-set means."""
    scores: np.ndarray
    """Shape (n, k)."""
    residuals: np.ndarray
    """Shape (n,)."""
    model_variances: np.ndarray
    """Shape (n,). The variance of each residual at dispersion 1."""


class ExpectedInference(NamedTuple):
    estimate: np.ndarray
    se: np.ndarray
    df: np.ndarray
    dispersion_ratio: float
    """The fresh rows' dispersion over that of all rows, before it is bounded below by 1."""
    sandwich_ratio: np.ndarray
    """The sandwich variance over the model's, before Cox's is bounded below by 1."""


def evaluate_glm(design, y, family, coefficients):
    predictor = design @ coefficients
    match family:
        case "gaussian":
            means, variances = predictor, np.ones(len(y))
        case "binomial":
            means = special.expit(predictor)
            variances = means * (1 - means)
        case "poisson":
            means = variances = np.exp(predictor)
    information = design.T @ np.diag(variances) @ design
    weighted_design, scores = np.diag(np.sqrt(variances)) @ design, np.diag(y - means) @ design
    return DenseFit(coefficients, information, weighted_design, scores, y - means, variances)


def evaluate_cox(design, y, coefficients):
    """The partial likelihood for untied times, with Lin and Wei's score residuals."""
    time, event = y
    information = np.zeros((design.shape[1],) * 2)
    scores, centered_sums = np.zeros((2, *design.shape))
    expected_events = np.zeros(len(design))
    for index in np.flatnonzero(event):
        probabilities = (time >= time[index]) * np.exp(design @ coefficients)
        probabilities /= probabilities.sum()
        centered = design - probabilities @ design
        information += centered.T @ (probabilities[:, None] * centered)
        scores[index] += centered[index]
        centered_sums += probabilities[:, None] * centered
        expected_events += probabilities
    # A row that is censored before the first event is in no risk set, and its sums are 0.
    weighted_design = centered_sums / np.sqrt(np.where(expected_events > 0, expected_events, 1))[:, None]
    residuals = event - expected_events
    return DenseFit(
        coefficients, information, weighted_design, scores - centered_sums, residuals, expected_events
    )


def fit_dense_model(design, y, family):
    coefficients = np.zeros(design.shape[1])
    for _ in range(50):
        if family == "cox":
            fit = evaluate_cox(design, y, coefficients)
        else:
            fit = evaluate_glm(design, y, family, coefficients)
        step = np.linalg.inv(fit.information) @ fit.scores.sum(0)
        if np.abs(step).max() < 1e-11:
            return fit
        coefficients = coefficients + step / max(1, np.abs(step).max())
    raise AssertionError(f"Newton's method did not converge in 50 steps for family={family!r}.")


def compute_fresh_least_squares_variance(design, residuals, leverages, fresh):
    """Return the residual variance of a fit to the fresh rows alone, and its degrees of freedom.

    Below 10, degrees of freedom are added from that fit's explained sum of squares, whose expectation is
    the error variance times the sum of the pilot rows' leverages.
    """
    fresh_design, term_count = design[fresh], design.shape[1]
    hat_matrix = fresh_design @ np.linalg.inv(fresh_design.T @ fresh_design) @ fresh_design.T
    explained = residuals[fresh] @ hat_matrix @ residuals[fresh]
    unexplained = residuals[fresh] @ (np.eye(fresh.sum()) - hat_matrix) @ residuals[fresh]
    residual_df = fresh.sum() - term_count
    added_df = np.clip(10 - residual_df, 0, term_count)
    df = residual_df + added_df
    return (unexplained + added_df * explained / leverages[~fresh].sum()) / df, df


def compute_expected_inference(X, y, family, pilot, groups=None):
    """Return the estimate, standard error and degrees of freedom for each column of `X`."""
    design = X if family == "cox" else np.column_stack([X, np.ones(len(X))])
    fit, fresh, term_count = fit_dense_model(design, y, family), ~pilot, design.shape[1]
    inverse_information = np.linalg.inv(fit.information)
    leverages = np.diag(fit.weighted_design @ inverse_information @ fit.weighted_design.T)
    residual_variances = fit.model_variances * (1 - leverages)
    # Entry (i, j) is the contribution of row i to the model's variance of coefficient j.
    contributions = (fit.weighted_design @ inverse_information) ** 2

    # Step 1: the sandwich variance.
    if groups is None:
        row_weights = np.where(fresh, 4.0, 1.0)
        # HC2 for fresh rows and HC3 for pilot rows.
        corrections = (1 - np.minimum(leverages, 0.9)) ** np.where(fresh, -1, -2)
        row_variances = corrections[:, None] * (fit.scores @ inverse_information) ** 2
        # A row of leverage near 1 has no residual, so it contributes at the pooled dispersion.
        pooled_dispersion = np.sum(fit.residuals**2) / residual_variances.sum()
        row_variances += (leverages > 0.99)[:, None] * pooled_dispersion * contributions
        mean_weights = row_weights @ contributions / contributions.sum(0)
        variance = row_weights @ row_variances / mean_weights
        variance_terms = row_weights[:, None] * contributions
    else:
        row_weights, deletion_steps = np.ones(len(X)), []
        for label in np.unique(groups):
            group_design = fit.weighted_design[groups == label]
            remaining_information = fit.information - group_design.T @ group_design
            deletion_steps.append(np.linalg.inv(remaining_information) @ fit.scores[groups == label].sum(0))
        variance_terms = np.square(deletion_steps)
        variance = variance_terms.sum(0)
    sandwich_ratio = variance / np.diag(inverse_information)
    if family == "cox":
        variance = np.maximum(variance, np.diag(inverse_information))

    # Step 2: inflation by the fresh rows' dispersion.
    dispersion = row_weights @ fit.residuals**2 / (row_weights @ residual_variances)
    if family == "gaussian":
        fresh_dispersion, fresh_df = compute_fresh_least_squares_variance(
            design, fit.residuals, leverages, fresh
        )
    elif family == "binomial":
        fresh_dispersion, fresh_df = dispersion, np.inf
    else:
        fresh_dispersion = np.sum(fit.residuals[fresh] ** 2) / residual_variances[fresh].sum()
        fresh_df = y[1][fresh].sum() if family == "cox" else fresh.sum()
    dispersion_ratio = fresh_dispersion / dispersion
    se = np.sqrt(variance * max(dispersion_ratio, 1))

    # Step 3: degrees of freedom, from the fresh rows and from Satterthwaite's formula.
    if groups is not None:
        group_count = len(np.unique(groups[fresh]))
        fresh_df = min(fresh_df, max(group_count - term_count, min(group_count, 10)))
    satterthwaite_df = variance_terms.sum(0) ** 2 / (variance_terms**2).sum(0)
    df = 2 / (1 / fresh_df + 1 / satterthwaite_df)

    columns = slice(X.shape[1])
    return ExpectedInference(
        fit.coefficients[columns], se[columns], df[columns], dispersion_ratio, sandwich_ratio[columns]
    )


def identify_se_and_df(result):
    """Solve `length / 2 = t(df) * se` for each target, from the intervals at levels 0.5 and 0.999."""
    lengths = np.array([upper - lower for lower, upper in map(result.interval, (0.5, 0.999))])

    def compute_ratio_error(inverse_df, length_ratio):
        return stats.t.ppf(0.9995, 1 / inverse_df) / stats.t.ppf(0.75, 1 / inverse_df) - length_ratio

    # A ratio below that of df = 1e5 is taken as the normal's.
    df = np.array(
        [
            1 / optimize.brentq(compute_ratio_error, 1e-5, 2, ratio)
            if compute_ratio_error(1e-5, ratio) < 0
            else np.inf
            for ratio in lengths[1] / lengths[0]
        ]
    )
    return lengths[0] / (2 * stats.t.ppf(0.75, df)), df


def assert_matches_formula(result, expected):
    se, df = identify_se_and_df(result)
    np.testing.assert_allclose((result.estimate - expected.estimate) / expected.se, 0, atol=1e-4)
    np.testing.assert_allclose(se, expected.se, rtol=1e-4)
    np.testing.assert_allclose(df, expected.df, rtol=1e-3)


def generate_data(family, noise_scale=1.0, row_count=160, groups=None, effect_scale=1.0):
    """Return `X` and a response whose variance is misspecified. `noise_scale` is a number or one per row."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 6))
    X[:, 1] += 0.5 * X[:, 0]
    X[:, 2] = rng.exponential(size=row_count)
    noise = noise_scale * rng.normal(size=row_count)
    if groups is not None:
        X[:, 0] += rng.normal(size=groups.max() + 1)[groups]
        noise += 0.5 * rng.normal(size=groups.max() + 1)[groups]
    predictor = effect_scale * X[:, :3] @ [0.5, -0.4, 0.3]
    match family:
        case "gaussian":
            return X, 2 + predictor + noise * (0.5 + np.abs(X[:, 0]))
        case "binomial":
            return X, (rng.logistic(predictor + noise) > 0).astype(float)
        case "poisson":
            return X, rng.poisson(np.exp(1 + predictor + 0.4 * noise)).astype(float)
        case "cox":
            event_time = rng.exponential(np.exp(-predictor - noise))
            censoring_time = rng.exponential(3, row_count)
            return X, (np.minimum(event_time, censoring_time), event_time <= censoring_time)


def check_kept_columns(X, y, family, pilot, groups=None):
    """Assert that an analysis of `KEPT_COLUMNS` alone matches the formula, and return the expected values."""
    result = cj.carve_lasso(X, y, pilot, penalty=1e6, family=family, keep=KEPT_COLUMNS, groups=groups)
    assert result.selected.tolist() == KEPT_COLUMNS
    expected = compute_expected_inference(X[:, KEPT_COLUMNS], y, family, pilot, groups)
    assert_matches_formula(result, expected)
    return expected


@pytest.mark.parametrize("family", FAMILIES)
def test_se_and_df_match_formula(family):
    check_kept_columns(*generate_data(family), family, np.arange(160) % 4 != 0)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "cox"])
@pytest.mark.parametrize("fresh_is_noisier", [True, False])
def test_se_is_inflated_only_if_fresh_dispersion_is_larger(family, fresh_is_noisier):
    pilot = np.arange(160) % 4 != 0
    X, y = generate_data(family, np.where(pilot == fresh_is_noisier, 0.3, 3.0))
    expected = check_kept_columns(X, y, family, pilot)
    assert (expected.dispersion_ratio > 1) == fresh_is_noisier


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("fresh_group_count", [6, 12, 25])
def test_clustered_se_and_df_match_formula(family, fresh_group_count):
    groups = np.random.default_rng(1).permutation(np.repeat(np.arange(80), np.tile([2, 3, 4, 7], 20)))
    X, y = generate_data(family, row_count=len(groups), groups=groups)
    check_kept_columns(X, y, family, groups >= fresh_group_count, groups)


@pytest.mark.parametrize("fresh_row_count", [6, 12])
def test_gaussian_df_is_raised_with_few_fresh_rows(fresh_row_count):
    pilot = np.arange(160) >= fresh_row_count
    expected = check_kept_columns(*generate_data("gaussian", np.where(pilot, 1.0, 3.0)), "gaussian", pilot)
    assert expected.dispersion_ratio > 1


@pytest.mark.parametrize("outlier", [50.0, 1000.0])
def test_high_leverage_row_matches_formula(outlier):
    """The row's leverage is between the thresholds 0.9 and 0.99, or above both."""
    X, y = generate_data("gaussian")
    X[1, 2] = outlier
    check_kept_columns(X, y, "gaussian", np.arange(160) % 4 != 0)


def test_cox_variance_is_at_least_the_model_variance():
    X, (time, event) = generate_data("cox", noise_scale=0.0)
    # With a single event among its rows, an indicator has score residuals near 0.
    rows = np.argsort(time)[40:50]
    X[:, 2] = np.isin(np.arange(160), rows)
    event[rows] = np.arange(10) == 0
    expected = check_kept_columns(X, (time, event), "cox", np.arange(160) % 4 != 0)
    assert expected.sandwich_ratio[2] < 1


@pytest.mark.parametrize("family", FAMILIES)
def test_strongly_selected_columns_have_the_unconstrained_interval(family):
    """Each lasso coefficient is so far from 0 that the selection probability is 1 across the interval."""
    X, y = generate_data(family, noise_scale=0.3, row_count=2000, effect_scale=2.5)
    pilot = np.arange(2000) % 4 != 0
    penalty = {"gaussian": 0.1, "binomial": 0.02, "poisson": 0.5, "cox": 0.05}[family]
    result = cj.carve_lasso(X[:, :2], y, pilot, penalty=penalty, family=family)
    assert result.selected.tolist() == [0, 1]
    assert_matches_formula(result, compute_expected_inference(X[:, :2], y, family, pilot))
