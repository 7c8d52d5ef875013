"""The four cells of each comparison: the winner and the control, in the pilot and any fresh stage."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from carvejax.applications.arms.dispersion import (
    MIN_STAGE_DF,
    Dispersion,
    combine_stages,
    compute_effective_df,
    compute_inverse_df,
)
from carvejax.applications.arms.estimates import get_dispersion, get_stage_values, smooth_rate
from carvejax.applications.arms.periods import MIN_ROWS_PER_PERIOD
from carvejax.applications.arms.records import ArmTable

_PERIOD_KEYS = ["experiment", "stage", "period"]


class StageMeans(NamedTuple):
    """An arm's mean in each stage, and the size of a simple sample that would be as precise."""

    mean: np.ndarray
    size: np.ndarray


class Cells(NamedTuple):
    """The data of each winner. The last axis of every array is the winner, and a first one is the stage.

    `winner` has all of the winner's rows. `paired_winner` and `control` give each period the same weight in
    both arms. Without periods, `paired_winner` equals `winner`.
    """

    winner: StageMeans
    paired_winner: StageMeans
    control: StageMeans
    pair_size: np.ndarray
    """The Mantel-Haenszel weight: the sum over periods of n_w n_c / (n_w + n_c). 0 if none has both arms."""
    winner_dispersion: Dispersion
    control_dispersion: Dispersion
    has_paired_dispersion: np.ndarray
    """Whether both arms have one estimate of dispersion, from their differences in each period."""
    common_dispersion: np.ndarray
    """The winner's further dispersion from the movement that the arms of a period share."""
    covariate_variance: np.ndarray
    """Of the error that the arms of a stage share, from centering their covariates."""
    unpaired_row_count: np.ndarray
    """The number of the winner's and the control's rows in periods that the other arm lacks."""

    def compute_df(self, variances: Sequence[np.ndarray], inverse_sizes: Sequence[np.ndarray]) -> np.ndarray:
        """Return the degrees of freedom of the sum of the winner's and the control's `variances`.

        With few rows, a variance that is too low by chance also hides its own low degrees of freedom. So
        they are at most those of `inverse_sizes`, which are the variances at equal dispersion, and at most
        those of an arm that has fewer than `MIN_STAGE_DF` in all.
        """
        df = np.minimum(*(self._compute_satterthwaite_df(*parts) for parts in (variances, inverse_sizes)))
        for weights, dispersion in zip(
            inverse_sizes, (self.winner_dispersion, self.control_dispersion), strict=True
        ):
            has_few_rows = weights.any(0) & (dispersion.df[0] < MIN_STAGE_DF)
            limited_df = np.minimum(df, dispersion.df[0])
            df = np.where(has_few_rows, limited_df, df)
        return df

    def _compute_satterthwaite_df(
        self, winner_variances: np.ndarray, control_variances: np.ndarray
    ) -> np.ndarray:
        variances = winner_variances + control_variances
        separate = compute_inverse_df(winner_variances, self.winner_dispersion) + compute_inverse_df(
            control_variances, self.control_dispersion
        )
        paired = compute_inverse_df(variances, self.winner_dispersion)
        with np.errstate(divide="ignore"):
            return variances.sum(0) ** 2 / np.where(self.has_paired_dispersion, paired, separate)


def build_cells(arms: ArmTable, winner_rows: pd.DataFrame, control_rows: pd.DataFrame | None) -> Cells:
    """Return the cells of each winner. Without a control, `pair_size` is 0 and `control` a placeholder."""
    reference_rows = winner_rows if control_rows is None else control_rows
    winner, control = (
        StageMeans(get_stage_values(rows, "mean"), get_stage_values(rows, "size"))
        for rows in (winner_rows, reference_rows)
    )
    zeros = np.zeros(winner.mean.shape)
    cells = Cells(
        winner=winner,
        paired_winner=winner,
        control=control,
        pair_size=winner.size * control.size / (winner.size + control.size),
        winner_dispersion=get_dispersion(winner_rows, arms.is_rate),
        control_dispersion=get_dispersion(reference_rows, arms.is_rate),
        has_paired_dispersion=zeros[0] > 0,
        common_dispersion=zeros,
        covariate_variance=get_stage_values(winner_rows, "shared_variance"),
        unpaired_row_count=zeros[0],
    )
    has_periods = "period" in arms.roles
    if arms.periods is not None and (has_periods or control_rows is not None):
        control_name = None if control_rows is None else control_rows.index[0][1]
        pairs = _pair_periods(arms.periods, winner_rows.index, control_name)
        cells = _stratify_by_period(cells, pairs, arms.is_rate, has_periods)
    pair_size = zeros if control_rows is None else cells.pair_size

    def fill_unpaired(means: StageMeans) -> StageMeans:
        # These cells get no weight, but their variances must be finite.
        return StageMeans(*np.where(pair_size > 0, means, winner))

    return cells._replace(
        pair_size=pair_size,
        paired_winner=fill_unpaired(cells.paired_winner),
        control=fill_unpaired(cells.control),
    )


def _pair_periods(periods: pd.DataFrame, winners: pd.Index, control: str | None) -> pd.DataFrame:
    """Return a row for each winner, stage and period, with the control's totals or else all other arms'."""
    fields = ["total", "size", "row_count"]
    references = periods if control is None else periods[periods["arm"] == control]
    references = references.groupby(_PERIOD_KEYS, as_index=False)[fields].sum()
    labels = winners.to_frame(index=False).reset_index(names="winner")
    pairs = pd.merge(
        labels.merge(periods, on=["experiment", "arm"])[["winner", "stage", "period", *fields]],
        labels.merge(references, on="experiment")[["winner", "stage", "period", *fields]],
        how="outer",
        on=["winner", "stage", "period"],
        suffixes=("", "_control"),
    ).fillna(0)
    if control is None:
        for field in fields:
            pairs[f"{field}_control"] -= pairs[field]
    return pairs


def _stratify_by_period(cells: Cells, pairs: pd.DataFrame, is_rate: bool, has_periods: bool) -> Cells:
    """Return `cells` with means that are standardized to the Mantel-Haenszel weights of the periods.

    Without `has_periods`, the periods are the stages that the pilot merges.
    """
    stage_count, winner_count = cells.pair_size.shape
    is_paired = (pairs["size"] > 0) & (pairs["size_control"] > 0)
    unpaired_rows = (pairs["row_count"] + pairs["row_count_control"]) * ~is_paired
    unpaired_row_count = np.bincount(pairs["winner"], unpaired_rows, winner_count)
    pairs = pairs[is_paired]
    codes = ((pairs["stage"] == "fresh") * winner_count + pairs["winner"]).to_numpy(int)
    totals, sizes = (pairs[[field, f"{field}_control"]].to_numpy(float).T for field in ("total", "size"))

    def sum_periods(values: np.ndarray) -> np.ndarray:
        return (
            np.bincount(codes, values, cells.pair_size.size).reshape(stage_count, winner_count).astype(float)
        )

    period_sizes, means = sizes.prod(0) / sizes.sum(0), totals / sizes
    pair_size = sum_periods(period_sizes)
    weights, period_count = period_sizes / pair_size.ravel()[codes], sum_periods(np.ones(len(codes)))
    with np.errstate(divide="ignore", invalid="ignore"):
        winner, control = (
            StageMeans(sum_periods(weights * mean), 1 / sum_periods(weights**2 / size))
            for mean, size in zip(means, sizes, strict=True)
        )
        residuals = means[0] - means[1] - (winner.mean - control.mean).ravel()[codes]
        variance = sum_periods((weights * residuals) ** 2 / (1 - weights))
        variance /= sum(compute_unit_variance(arm, is_rate) / arm.size for arm in (winner, control))
        df = compute_effective_df(codes, weights, cells.pair_size.size).reshape(stage_count, winner_count)
    df = np.where(period_count > 1, df, 0.0)
    paired = combine_stages(np.where(df > 0, variance, 0.0), df, is_rate)
    # With few rows in a period, most of their spread may be the movement that the arms share.
    has_few_rows = sum_periods(pairs["row_count"].to_numpy()).sum(0) < MIN_ROWS_PER_PERIOD * period_count.sum(
        0
    )
    is_used = has_periods & has_few_rows & df.any(0) & (paired.value > 0).all(0)

    def choose_dispersion(own: Dispersion) -> Dispersion:
        return Dispersion(*(np.where(is_used, *fields) for fields in zip(paired, own, strict=True)))

    winner_dispersion = choose_dispersion(cells.winner_dispersion)
    return Cells(
        winner=cells.winner,
        paired_winner=winner,
        control=control,
        pair_size=pair_size,
        winner_dispersion=winner_dispersion,
        control_dispersion=choose_dispersion(cells.control_dispersion),
        has_paired_dispersion=is_used,
        common_dispersion=np.maximum(cells.winner_dispersion.value - winner_dispersion.value, 0.0),
        covariate_variance=cells.covariate_variance,
        unpaired_row_count=unpaired_row_count,
    )


def compute_unit_variance(arm: StageMeans, is_rate: bool) -> np.ndarray:
    """Return the factor that converts dispersion / size to the variance of the arm's observed mean."""
    rate = smooth_rate(arm.mean * arm.size, arm.size)
    return rate * (1 - rate) if is_rate else np.ones(rate.shape)
