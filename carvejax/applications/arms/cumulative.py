"""Detection of counts that are running totals."""

import numpy as np
import pandas as pd
from scipy.special import gammaln, xlog1py, xlogy

from carvejax.applications.arms.labels import CELL_ROLES, encode_roles

# Independent rows exceed this likelihood ratio with a probability of about its inverse, or less.
_MIN_LIKELIHOOD_RATIO = 1e3
_MIN_PERIOD_COUNT = 3
_MAX_DISPERSION = 3.0
_TINY = 1e-12
_PERIOD_ROLES = ["experiment", "stage", "period"]
_FIELDS = ["total", "size"]


def are_counts_cumulative(rows: pd.DataFrame) -> bool:
    """Return whether the counts never fall, and their increments are far more likely binomial than they are.

    Counts also rise in a traffic ramp, but there the rates of successive periods vary independently.
    """
    if "period" not in rows:
        rows = rows.assign(period=rows.groupby(CELL_ROLES).cumcount())
    counts = rows.groupby([*CELL_ROLES, "period"], as_index=False)[_FIELDS].sum()
    cells = counts.groupby(CELL_ROLES)[_FIELDS]
    increments = counts.assign(**cells.diff().fillna(counts[_FIELDS]))
    is_valid = increments["total"].between(0, increments["size"]).all()
    if not is_valid or cells.size().max() < _MIN_PERIOD_COUNT or (increments["size"] > 0).mean() < 0.75:
        return False
    log_ratios = [
        _compute_log_likelihood(increments, has_period_effects)
        - _compute_log_likelihood(counts, has_period_effects)
        for has_period_effects in (False, True)
    ]
    # A trend in the rates also favors the increments, but a ramp's increments are overdispersed.
    return bool(
        max(log_ratios) > np.log(_MIN_LIKELIHOOD_RATIO)
        and log_ratios[1] > 0
        and _compute_dispersion(increments) < _MAX_DISPERSION
    )


def _fit_rates(counts: pd.DataFrame, has_period_effects: bool) -> np.ndarray:
    """Return a rate for each arm and stage, optionally times a factor for each period."""
    successes, trials = counts[_FIELDS].to_numpy(float).T
    rates = np.ones(len(counts))
    for roles in [CELL_ROLES, *([_PERIOD_ROLES] if has_period_effects else [])]:
        codes = encode_roles(counts, roles)
        rates *= (np.bincount(codes, successes) / np.maximum(np.bincount(codes, rates * trials), _TINY))[
            codes
        ]
    return np.minimum(rates, 1.0)


def _compute_log_likelihood(counts: pd.DataFrame, has_period_effects: bool) -> float:
    successes, trials = counts[_FIELDS].to_numpy(float).T
    rates, failures = _fit_rates(counts, has_period_effects), trials - successes
    coefficients = gammaln(trials + 1) - gammaln(successes + 1) - gammaln(failures + 1)
    log_likelihood = (coefficients + xlogy(successes, rates) + xlog1py(failures, -rates)).sum()
    if has_period_effects:
        # This conditions on each period's total, whose fit would otherwise favor the smaller counts.
        log_likelihood += np.log1p(np.bincount(encode_roles(counts, _PERIOD_ROLES), trials)).sum() / 2
    return float(log_likelihood)


def _compute_dispersion(counts: pd.DataFrame) -> float:
    """Return Pearson's statistic of the model with period effects, over its degrees of freedom."""
    successes, trials = counts[_FIELDS].to_numpy(float).T
    rates = _fit_rates(counts, has_period_effects=True)
    squares = (successes - rates * trials) ** 2 / np.maximum(trials * rates * (1 - rates), _TINY)
    cell_count, period_count, stage_count = (
        encode_roles(counts, roles).max() + 1 for roles in (CELL_ROLES, _PERIOD_ROLES, _PERIOD_ROLES[:2])
    )
    return float(squares.sum() / max(len(counts) - cell_count - period_count + stage_count, 1))
