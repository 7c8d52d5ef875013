"""Empirical Bayes estimates of the winners' lifts, or without a control of their means."""

import numpy as np

from carvejax.applications.arms.cells import build_cells, compute_unit_variance
from carvejax.applications.arms.records import ArmTable
from carvejax.errors import InputError
lazy from carvejax.results.shrinkage import estimate_posterior_moments


def _compare_challengers(arms: ArmTable, indices: np.ndarray, controls: np.ndarray | None) -> np.ndarray:
    """Return each stage's lift or mean of the arms `indices`, and its variances from them and the control."""
    rows = arms.table.iloc[indices]
    with np.errstate(divide="ignore", invalid="ignore"):
        cells = build_cells(arms, rows, None if controls is None else arms.table.iloc[controls[indices]])
        own, control = (
            compute_unit_variance(arm, arms.is_rate) * dispersion.value / arm.size
            for arm, dispersion in (
                (cells.paired_winner, cells.winner_dispersion),
                (cells.control, cells.control_dispersion),
            )
        )
    if controls is None:
        return np.array([cells.winner.mean, own, np.zeros(own.shape)])
    return np.array(
        [cells.paired_winner.mean - cells.control.mean, np.where(cells.pair_size > 0, own, np.inf), control]
    )


def _shrink_estimates(estimates: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return the posterior means and variances, in two rows. One estimate alone is unchanged."""
    if len(estimates) < 2:
        return np.array([estimates, variances])
    return np.array(estimate_posterior_moments(estimates, np.sqrt(variances), np.arange(len(estimates))))


def estimate_arm_shrinkage(arms: ArmTable, controls: np.ndarray | None, winners: np.ndarray) -> np.ndarray:
    """Return the posterior means of the arms `winners`. `controls` has the row of each arm's control.

    In the pilot, an experiment's average over its challengers and their deviations from it have independent
    errors, so each is shrunk under its own prior. The averages of means have no common prior, and are not
    shrunk. The last stage then updates each winner's posterior as if that were normal.
    """
    all_indices = np.arange(len(arms.table))
    indices = all_indices if controls is None else all_indices[(controls >= 0) & (controls != all_indices)]
    stage_estimates, own_variances, control_variances = _compare_challengers(arms, indices, controls)
    is_used = np.isfinite(own_variances[0] + control_variances[0]) & (own_variances[0] > 0)
    if is_used.sum() < 2:
        raise InputError("The shrinkage estimate learns its prior from other arms, but the table has none.")
    estimates, variances = stage_estimates[0, is_used], own_variances[0, is_used]
    codes = np.unique(arms.table.index.codes[0][indices[is_used]], return_inverse=True)[1]
    counts = np.bincount(codes)
    averages, own_variance, control_variance = (
        np.bincount(codes, values) / counts
        for values in (estimates, variances, control_variances[0, is_used])
    )
    deviations = np.array(
        [estimates - averages[codes], variances * (1 - 2 / counts[codes]) + (own_variance / counts)[codes]]
    )
    has_rivals = counts[codes] > 1
    deviations[:, has_rivals] = _shrink_estimates(*deviations[:, has_rivals])
    levels = np.array([averages, own_variance / counts + control_variance])
    posteriors = np.array([stage_estimates[0], np.full(len(indices), np.inf)])
    posteriors[:, is_used] = (levels if controls is None else _shrink_estimates(*levels))[
        :, codes
    ] + deviations

    positions = np.searchsorted(indices, winners)
    mean, variance = posteriors[:, positions]
    if arms.stage_count == 1:
        return mean
    last_variance = (own_variances + control_variances)[-1, positions]
    with np.errstate(divide="ignore", invalid="ignore"):
        last_weight = np.nan_to_num(1 / (1 + last_variance / variance))
    return mean + last_weight * (stage_estimates[-1, positions] - mean)
