"""CUPED: removal from each unit's outcome of the part that its pre-treatment covariates predict."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from carvejax.applications.arms.labels import CELL_ROLES, encode_roles
from carvejax.errors import InputError, Parameter

# The variance that estimating the coefficients adds is finite from 2 spare degrees of freedom, and stable
# here.
_MIN_RESIDUAL_DF = 5
# A combination of covariates with this fraction of the largest variance is rounding error.
_RANK_TOLERANCE = 1e-10


class Adjustment(NamedTuple):
    """Each field has a value for each row."""

    totals: np.ndarray
    inflation: np.ndarray
    """The factor on the residual variance that allows for the estimated coefficients."""
    shared_variance: np.ndarray
    """Of the predicted mean, whose error all the arms of a stage share."""


def adjust_for_covariates(rows: pd.DataFrame, covariates: Sequence[str], source: str) -> Adjustment:
    """Regress within the arms of each experiment and stage, so that no later data affect a selection.

    A row has the sums of a unit's `row_count` rows. A ratio is regressed by its linearization.
    """
    groups, cells = encode_roles(rows, ["experiment", "stage"]), encode_roles(rows, CELL_ROLES)
    totals, sizes, counts = rows[["total", "size", "row_count"]].to_numpy(float).T

    def center_values(values: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return values - (np.bincount(codes, values) / np.bincount(codes, weights))[codes] * weights

    def standardize_covariate(values: np.ndarray) -> np.ndarray:
        centered = center_values(values, groups, counts)
        square_sums, raw_square_sums = (np.bincount(groups, column**2) for column in (centered, values))
        is_constant = square_sums <= _RANK_TOLERANCE**2 * raw_square_sums
        return centered / np.sqrt(np.where(is_constant, np.inf, square_sums))[groups]

    centered = np.array([standardize_covariate(rows[name].to_numpy(float)) for name in covariates])
    within = [center_values(values, cells, counts) for values in centered]
    gram = np.transpose([[np.bincount(groups, left * right) for left in within] for right in within])
    residuals = center_values(totals, cells, sizes)
    moments = np.transpose([np.bincount(groups, values * residuals) for values in within])
    unit_counts = np.bincount(groups)
    df = unit_counts - pd.Series(cells).groupby(groups).nunique().to_numpy()
    if df.min() < len(covariates) + _MIN_RESIDUAL_DF:
        raise InputError(
            f"{source}: ",
            Parameter("covariates"),
            f" needs a row for each unit, and at least {len(covariates) + _MIN_RESIDUAL_DF} more units than "
            "arms "
            f"in each stage of an experiment; one has {df.min()} more",
        )
    # The covariates have unit norms, so an absolute tolerance also removes those that are constant in each
    # arm.
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    is_kept = eigenvalues > _RANK_TOLERANCE
    projections = np.einsum("gij,gi->gj", eigenvectors, moments) / np.where(is_kept, eigenvalues, np.inf)
    predictions = (np.einsum("gij,gj->gi", eigenvectors, projections)[groups].T * centered).sum(0)
    rank = is_kept.sum(1)
    inflation = df / (df - rank) * (df - 1) / (df - rank - 1)
    shared_variance = np.bincount(groups, predictions**2) / np.bincount(groups, sizes) ** 2
    return Adjustment(totals - predictions, inflation[groups], shared_variance[groups])
