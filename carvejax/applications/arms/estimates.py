"""Normal estimates of each arm's mean or rate, from both stages and from the fresh stage alone."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from carvejax.applications.arms.dispersion import MIN_STAGE_DF, Dispersion, combine_stages, compute_inverse_df
from carvejax.errors import InputError
from carvejax.results.inference import Wald

# With c added to the successes and the failures, the bias of the arcsine transform of a rate p is
# (c - 1/4) (1 - 2p) / (2 trials sqrt(p (1 - p))) to first order, which is 0 at c = 1/4.
_ARCSINE_PSEUDOCOUNT = 0.25
# A count of 0 stands for the whole tail below it. With this in its place, the upper limit is the exact mid-p
# one at the 95% level, and 6% above it at 90%.
_ZERO_COUNT = 0.32
# The posterior mean under the Jeffreys prior Beta(1/2, 1/2). It is used only in the variance, which then
# stays above 0 for an arm with no success.
_VARIANCE_PSEUDOCOUNT = 0.5
# The midpoint between the least count that wins and the greatest that loses.
_CONTINUITY_CORRECTION = 0.5
# rate * trials has a rounding error of up to 2e-16 * trials, which this removes below 1e9 trials, so
# that ceil keeps an exact tie.
_COUNT_DECIMALS = 6


class ArmEstimate(NamedTuple):
    """The pooled and fresh estimates of each arm, and `se_ratio` = fresh_se / pilot_se.

    With one stage, `fresh` has infinite standard errors and `se_ratio` is None.
    """

    pooled: Wald
    fresh: Wald
    se_ratio: np.ndarray | None

    @classmethod
    def from_stages(cls, pooled: Wald, last: Wald, sizes: np.ndarray) -> ArmEstimate:
        if len(sizes) == 1:
            return cls(pooled, last._replace(se=last.se + np.inf), None)
        return cls(pooled, last, np.sqrt(sizes[0] / sizes[1]))


def apply_arcsine_transform(rate: np.ndarray) -> np.ndarray:
    """Return arcsin(sqrt(rate)), whose variance is about 1 / (4 trials) for any rate."""
    return np.arcsin(np.sqrt(rate))


def invert_arcsine_transform(angles: np.ndarray) -> np.ndarray:
    return np.sin(np.clip(angles, 0, np.pi / 2)) ** 2


def get_stage_values(table: pd.DataFrame, field: str) -> np.ndarray:
    """Return the values of `field`, with shape `(stage_count, arm_count)`. A missing stage or field has 0."""
    stage_count = table.columns.levshape[1]
    if (field, "pilot") not in table.columns:
        return np.zeros((stage_count, len(table)))
    positions = table.columns.get_loc((field, "pilot")) + np.arange(stage_count)
    values = table.to_numpy(float)[:, positions].T
    return np.where(np.isnan(values), 0.0, values)


def get_dispersion(table: pd.DataFrame, is_rate: bool, min_stage_df: float = MIN_STAGE_DF) -> Dispersion:
    value, df = get_stage_values(table, "dispersion"), get_stage_values(table, "df")
    return combine_stages(value, df, is_rate, min_stage_df)


def estimate_angle(successes: np.ndarray, trials: np.ndarray) -> np.ndarray:
    # One trial, or fewer effective ones, leaves no room for two such counts.
    zero_count = np.minimum(_ZERO_COUNT, trials / 2)
    successes = np.clip(successes, zero_count, trials - zero_count)
    return apply_arcsine_transform((successes + _ARCSINE_PSEUDOCOUNT) / (trials + 2 * _ARCSINE_PSEUDOCOUNT))


def smooth_rate(successes: np.ndarray, trials: np.ndarray) -> np.ndarray:
    return (successes + _VARIANCE_PSEUDOCOUNT) / (trials + 2 * _VARIANCE_PSEUDOCOUNT)


def estimate_rates(table: pd.DataFrame, use_arcsine: bool) -> ArmEstimate:
    successes, trials = get_stage_values(table, "successes"), get_stage_values(table, "size")
    dispersion = get_dispersion(table, is_rate=True)
    variances = dispersion.value * trials

    def compute_wald(successes: np.ndarray, trials: np.ndarray, factor: np.ndarray, df: np.ndarray) -> Wald:
        if use_arcsine:
            return Wald(estimate_angle(successes, trials), 0.5 * np.sqrt(factor / trials), df)
        rate = smooth_rate(successes, trials)
        return Wald(successes / trials, np.sqrt(factor * rate * (1 - rate) / trials), df)

    with np.errstate(divide="ignore", invalid="ignore"):
        df = variances.sum(0) ** 2 / compute_inverse_df(variances, dispersion)
        return ArmEstimate.from_stages(
            compute_wald(successes.sum(0), trials.sum(0), variances.sum(0) / trials.sum(0), df),
            compute_wald(successes[-1], trials[-1], dispersion.value[-1], dispersion.df[-1]),
            trials,
        )


def compute_selection_boundary(
    trials: np.ndarray, cutoff: np.ndarray, sign: float, is_rate: bool
) -> np.ndarray:
    """Return the pilot mean at which an arm starts to win, or -sign * inf if it wins with any.

    `cutoff` is the least pilot score that wins, where a score is the mean times `sign`.
    """
    if not is_rate:
        return sign * cutoff
    with np.errstate(divide="ignore", invalid="ignore"):
        winning_count = np.ceil(np.round(cutoff * trials, _COUNT_DECIMALS))
        boundary = sign * (winning_count - _CONTINUITY_CORRECTION) / trials
    return np.where(sign * boundary > min(sign, 0), boundary, -sign * np.inf)


def compute_rate_distance(table: pd.DataFrame, boundary: np.ndarray) -> np.ndarray:
    """Return the pooled rate minus `boundary`, on the arcsine scale. No rate passes 0 or 1."""
    successes, trials = (get_stage_values(table, field).sum(0) for field in ("successes", "size"))
    is_finite = (boundary > 0) & (boundary < 1)
    finite_boundary = np.where(is_finite, boundary, 0.0)
    distance = np.where(
        (successes == 0) | (successes == trials),
        estimate_angle(successes, trials) - estimate_angle(finite_boundary * trials, trials),
        apply_arcsine_transform(successes / trials) - apply_arcsine_transform(finite_boundary),
    )
    return np.where(is_finite, distance, np.where(boundary <= 0, np.inf, -np.inf))


def estimate_means(table: pd.DataFrame, source: str) -> ArmEstimate:
    """Estimate each arm's mean with its own within-stage variance, which selection on means does not bias."""
    means, sizes = get_stage_values(table, "mean"), get_stage_values(table, "size")
    dispersion = get_dispersion(table, is_rate=False, min_stage_df=np.inf)
    variance, df = dispersion.value[0], dispersion.df[0]
    if (is_constant := ~(variance > 0)).any():
        experiment, arm = table.index[np.argmax(is_constant)]
        raise InputError(
            f"{source}: the values of arm {arm!r}{f' in {experiment!r}' if experiment else ''} do not vary "
            "between the units of a stage, so their standard error is unknown; give a row for each of "
            "several units, in "
            "several clusters if there are any, or means and standard errors"
        )
    with np.errstate(divide="ignore"):
        return ArmEstimate.from_stages(
            Wald((means * sizes).sum(0) / sizes.sum(0), np.sqrt(variance / sizes.sum(0)), df),
            Wald(means[-1], np.sqrt(variance / sizes[-1]), df),
            sizes,
        )
