"""Checks of beta / se against the p-values and confidence intervals of the same file."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtr

from carvejax.applications.gwas.aliases import PVALUE_ROLES
from carvejax.applications.gwas.expressions import compute_interval_quantile
from carvejax.applications.gwas.formats import SummaryStatisticsFile
from carvejax.applications.gwas.z_ranges import (
    Rounded,
    ZRange,
    compute_z_range,
    list_references,
    parse_estimates,
    take_log,
)
from carvejax.errors import InputError, MessagePart, Parameter

# Genomic control with lambda = 2.25 divides z by this. A half-width in place of se divides it by 1.96.
_MAX_FILE_FACTOR = 1.5
# Two z-scores agree if they are within this factor after rounding, and differ if they are beyond the next.
_AGREEMENT_FACTOR, _DIFFERENCE_FACTOR, _LARGE_DIFFERENCE_FACTOR = 1.01, 1.03, 1.15
# Another reading of the columns explains a file if it agrees with this fraction of the differing rows.
_MIN_EXPLAINED_FRACTION = 0.9
_MAX_ROW_FACTOR = 2.0
# Up to this value a t statistic with 8 or more degrees of freedom is within `_MAX_ROW_FACTOR` of its z-score.
_MAX_COMPARABLE_Z = 8.0
_DEGREES_OF_FREEDOM = np.unique(np.geomspace(2, 2000, 150).round())


def _list_misreadings(
    file: SummaryStatisticsFile, beta: Rounded, se: Rounded
) -> Iterator[tuple[ZRange, list[MessagePart]]]:
    """Yield the range of |z| under each other meaning that the columns often have, with the remedy."""
    if "beta" in file.roles and not file.has_ratios:
        column = file.get_column_name("beta")
        remedy = file.build_role_parameter("ratio", column)
        yield (
            compute_z_range(take_log(beta), se),
            [f"column {column!r} has ratios, not their logs; set ", remedy],
        )
    if "se" in file.roles:
        column, ratio = file.get_column_name("se"), np.exp(beta.value)
        log_se = Rounded(se.value / ratio, (se.error + se.value * beta.error) / ratio)
        cause = f"column {column!r} is the standard error of the ratio, not of its log; set "
        yield compute_z_range(beta, log_se), [cause, file.build_role_parameter("ratio_se", column)]
    elif "lower" in file.roles:
        for level in (90, 95, 99):
            factor = compute_interval_quantile(file) / ndtri(0.5 + level / 200)
            cause = f"column {file.get_column_name('lower')!r} is the limit of a {level}% interval"
            remedy = file.build_role_parameter("lower", f"L{level}")
            yield (
                compute_z_range(beta, Rounded(se.value * factor, se.error * factor)),
                [f"{cause}; rename it to L{level} and set ", remedy],
            )


def _is_better_reading(factor: np.ndarray, other_factor: np.ndarray) -> bool:
    differs = factor > _DIFFERENCE_FACTOR
    explained_count = np.sum(differs & (other_factor <= _AGREEMENT_FACTOR))
    broken_count = np.sum((factor <= _AGREEMENT_FACTOR) & ~(other_factor <= _DIFFERENCE_FACTOR))
    # One row can agree by chance, unless it is the only row or it differs by much.
    min_count = 1 if len(factor) == 1 or (factor > _LARGE_DIFFERENCE_FACTOR).any() else 2
    minimum = max(_MIN_EXPLAINED_FRACTION * differs.sum(), 4 * broken_count, min_count)
    return bool(explained_count >= minimum)


def _fits_t_distribution(statistic: ZRange, reference: ZRange, sample_sizes: pd.Series) -> bool:
    """Return whether the p-values are those of t statistics with one number of degrees of freedom."""
    candidates, sample_size = _DEGREES_OF_FREEDOM, sample_sizes.median()
    if not np.isnan(sample_size):
        candidates = candidates[(candidates >= sample_size / 4) & (candidates <= 1.05 * sample_size)]
    elif reference.low.max() < 1.3 * reference.low.min():
        return False  # Some number of degrees of freedom would fit any rows that are this alike.
    for degrees_of_freedom in candidates:
        z = ZRange(*(-ndtri(stdtr(degrees_of_freedom, -limit)) for limit in statistic))
        if np.mean(z.compute_factor(reference) <= _DIFFERENCE_FACTOR) >= _MIN_EXPLAINED_FRACTION:
            return True
    return False


@np.errstate(all="ignore")
def validate_statistics(file: SummaryStatisticsFile, variants: pd.DataFrame, is_representative: bool) -> None:
    """Raise `InputError` if the file's p-values or intervals show that beta / se is not the z-score.

    Among the largest |z|, Firth and saddlepoint p-values may differ in most rows. So unless `variants`
    `is_representative`, only a specific misreading of the columns is an error.
    """
    beta, se = parse_estimates(file, variants)
    statistic = compute_z_range(beta, se)
    for role, reference in list_references(file, variants):
        factor = statistic.compute_factor(reference)
        # Near 0 a ratio of z-scores is unstable.
        mask = ~np.isnan(factor) & (np.maximum(statistic.low, reference.low) > 1)
        column = file.get_column_name(role)
        for other, remedy in _list_misreadings(file, beta, se):
            if _is_better_reading(factor[mask], other.compute_factor(reference)[mask]):
                raise InputError(f"{file.scan.source}: column {column!r} shows that ", *remedy, column=column)
        differs = mask & (factor > _MAX_FILE_FACTOR)
        if not is_representative or differs.sum() <= mask.sum() / 2:
            continue
        if not _fits_t_distribution(statistic.take_rows(mask), reference.take_rows(mask), variants["n"]):
            index = np.argmax(differs)
            raise InputError(
                f"{file.scan.source}: beta / se contradicts column {column!r} in {differs.sum():,} of "
                f"{mask.sum():,} rows checked: one has |z| = "
                f"{abs(beta.value / se.value)[index]:.3g}, not {reference.low[index]:.3g}. Correct the "
                f"roles ({file.describe_roles()}) with ",
                *(Parameter(f"{file.stage}_columns"), ", or pass ", Parameter("ignore_pvalues", True)),
                " if that column is from another test",
                column=column,
            )
    if is_representative and file.roles.keys().isdisjoint(PVALUE_ROLES):
        _reject_unlogged_ratios(file, beta.value, se.value)


def _reject_unlogged_ratios(file: SummaryStatisticsFile, beta: np.ndarray, se: np.ndarray) -> None:
    """Raise `InputError` for effects that are all positive, highly significant and scattered around 1."""
    if "beta" in file.roles.keys() - file.assigned_roles and len(beta) >= 5:
        is_centered_on_one = 0 < beta.min() < 1 < beta.max() and 0.8 < np.median(beta) < 1.25
        if is_centered_on_one and np.median(beta / se) > 5:
            column = file.get_column_name("beta")
            raise InputError(
                f"{file.scan.source}: column {column!r} is positive and centered on 1, as ratios are; set ",
                *(file.build_role_parameter("ratio", column), ", or else "),
                file.build_role_parameter("beta", column),
                column=column,
            )


@np.errstate(all="ignore")
def flag_contradicted_rows(file: SummaryStatisticsFile, variants: pd.DataFrame) -> np.ndarray:
    """Return the mask of rows whose own p-value or interval gives a |z| that differs by a factor of 2.

    Such a row is damaged, or its estimate is far from normal.
    """
    statistic = compute_z_range(*parse_estimates(file, variants))
    # A t statistic below 2 sqrt(n) is also within the factor, if at least half of n is degrees of freedom.
    limit = np.fmax(_MAX_COMPARABLE_Z, 2 * np.sqrt(variants["n"].to_numpy(float)))
    is_contradicted = np.zeros(len(variants), bool)
    for _, reference in list_references(file, variants):
        for larger, smaller in (
            (np.minimum(statistic.low, limit), reference.high),
            (reference.low, statistic.high),
        ):
            # Near 0 a ratio of z-scores is unstable, so they must also be 2 apart.
            is_contradicted |= (larger > _MAX_ROW_FACTOR * smaller) & (larger > smaller + 2)
    return is_contradicted
