"""The spread between the rows of an arm, and the degrees of freedom of variances that depend on it."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy

MIN_STAGE_DF = 4
"""With fewer degrees of freedom in either stage, an arm's two stages share one estimate of dispersion."""


class Dispersion(NamedTuple):
    """Estimates for the pilot and the fresh stage, with shape `(2, arm_count)`."""

    value: np.ndarray
    df: np.ndarray
    is_shared: np.ndarray
    """Whether both stages have the same estimate. Shape `(arm_count,)`."""
    observed_fraction: np.ndarray
    """The estimate over `value`. It is below 1 where counts spread less than binomial ones would."""


def aggregate_values(groups: DataFrameGroupBy) -> pd.DataFrame:
    """Return each group's mean, and its cluster-robust variance times its size.

    A row has the `total` of a unit's `size` values. If every size is 1, `dispersion` is the sample variance.
    """
    codes, totals = groups.ngroup().to_numpy(), groups[["total", "size"]].sum()
    mean, size = (totals["total"] / totals["size"]).to_numpy(), totals["size"].to_numpy()
    row_totals, row_sizes = groups.obj[["total", "size"]].to_numpy(float).T
    residuals = row_totals - mean[codes] * row_sizes
    # Rounding error in the mean must not give constant values a variance.
    ratios = np.divide(row_totals, row_sizes, out=mean[codes] + row_totals, where=row_sizes > 0)
    has_spread = pd.Series(ratios).groupby(codes).var().to_numpy() > 0
    with np.errstate(divide="ignore", invalid="ignore"):
        dispersion = has_spread * np.bincount(codes, residuals**2 / (1 - row_sizes / size[codes])) / size
    has_several_rows = np.bincount(codes, row_sizes > 0) > 1
    fields = {
        "dispersion": np.where(has_several_rows, dispersion, np.nan),
        "df": np.where(has_several_rows, compute_effective_df(codes, row_sizes), 0.0),
    }
    return pd.DataFrame({"mean": mean, "size": size, **fields}, totals.index)


def aggregate_counts(groups: DataFrameGroupBy) -> pd.DataFrame:
    """Return each group's rate, and the ratio of its cluster-robust variance to the binomial one.

    A group has `df` = 0 if its rows cannot show a spread: there is one, each has one trial, or the rate is
    0 or 1.
    """
    codes, totals = groups.ngroup().to_numpy(), groups[["total", "size"]].sum()
    (row_successes, row_trials), (successes, trials) = (
        frame[["total", "size"]].to_numpy(float).T for frame in (groups.obj, totals)
    )
    rate, row_counts = successes / trials, np.bincount(codes)
    has_spread = (row_counts > 1) & (trials > row_counts) & (rate > 0) & (rate < 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        # Dividing by 1 - leverage removes the bias that comes from estimating the rate.
        squares = (row_successes - rate[codes] * row_trials) ** 2 / (1 - row_trials / trials[codes])
        dispersion = np.bincount(codes, squares) / (trials * rate * (1 - rate))
        # Rows contribute to the variance as in the beta-binomial model, so large ones lower `df`.
        correlation = np.clip((dispersion - 1) / (np.bincount(codes, row_trials**2) / trials - 1), 0, 1)
        df = compute_effective_df(codes, row_trials * (1 + correlation[codes] * (row_trials - 1)))
        # A few outlying rows make the estimate less stable than its size suggests.
        square_sum, fourth_sum = np.bincount(codes, squares), np.bincount(codes, squares**2)
        df = np.fmin(df, np.abs(2 / (fourth_sum / square_sum**2 - 1 / row_counts)))
    fields = {"dispersion": np.where(has_spread, dispersion, 1.0), "df": np.where(has_spread, df, 0.0)}
    return pd.DataFrame({"mean": rate, "size": trials, "successes": successes, **fields}, totals.index)


def compute_effective_df(codes: np.ndarray, weights: np.ndarray, group_count: int = 0) -> np.ndarray:
    """Return one less than Kish's effective number of rows in each group, and at least 1."""
    total, total_square = (np.bincount(codes, weights**power, group_count) for power in (1, 2))
    return np.maximum(total**2 / total_square - 1, 1.0)


def combine_stages(
    value: np.ndarray, df: np.ndarray, is_rate: bool, min_stage_df: float = MIN_STAGE_DF
) -> Dispersion:
    """Replace the estimates of an arm by their average if either has less than `min_stage_df`, or is 0.

    Counts have at least the binomial dispersion of 1, which is taken as known if no row shows a spread.
    """
    is_shared = ((df < min_stage_df) | (value <= 0)).any(0)
    total_df = df.sum(0)
    with np.errstate(invalid="ignore"):
        average = np.where(np.isinf(total_df), 1.0, (value * df).sum(0) / total_df)
    value, df = np.where(is_shared, average, value), np.where(is_shared, total_df, df)
    if not is_rate:
        return Dispersion(value, df, is_shared, np.ones(value.shape))
    return Dispersion(np.fmax(value, 1.0), np.where(df > 0, df, np.inf), is_shared, np.fmin(value, 1.0))


def compute_inverse_df(variances: np.ndarray, dispersion: Dispersion) -> np.ndarray:
    """Return Satterthwaite's sum of variance^2 / df over the independent estimates of `dispersion`."""
    shared = variances.sum(0) ** 2 / dispersion.df[0]
    return np.where(dispersion.is_shared, shared, (variances**2 / dispersion.df).sum(0))
