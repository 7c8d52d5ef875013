"""The ranges of |z| that a file's rounded estimates, p-values and intervals each imply."""

from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri_exp

from carvejax.applications.gwas.aliases import PVALUE_ROLES
from carvejax.applications.gwas.expressions import compute_interval_quantile
from carvejax.applications.gwas.formats import SummaryStatisticsFile
from carvejax.errors import InputError


class ZRange(NamedTuple):
    """The values of |z| that each row's rounded cells allow. NaN marks a row that gives none."""

    low: np.ndarray
    high: np.ndarray

    def take_rows(self, mask: np.ndarray) -> "ZRange":
        return ZRange(self.low[mask], self.high[mask])

    def compute_factor(self, other: "ZRange") -> np.ndarray:
        """Return the smallest ratio between the ranges, which is 1 where they overlap."""
        ratios = self.low / other.high, other.low / self.high
        return np.maximum(*ratios).clip(min=1.0)


class Rounded(NamedTuple):
    """Numbers, and the largest error that rounding can have left in each."""

    value: np.ndarray
    error: np.ndarray


def _parse_rounded(file: SummaryStatisticsFile, variants: pd.DataFrame, role: str) -> Rounded:
    """Return the numbers in the column of `role`, and half a unit in the last digit of each."""
    if role not in file.roles:
        return Rounded(*np.full((2, len(variants)), np.nan))

    def parse_cell(cell: str) -> tuple[float, float]:
        try:
            number = Decimal(cell)
        except InvalidOperation:
            return np.nan, np.nan
        return float(number), float(f"0.5e{number.as_tuple().exponent}") if number.is_finite() else np.nan

    codes, cells = pd.factorize(file.scan.normalize_numbers(variants[f"{role}_cell"]))
    return Rounded(*np.array([parse_cell(cell) for cell in cells]).reshape(-1, 2)[codes].T)


def take_log(cells: Rounded) -> Rounded:
    return Rounded(np.log(cells.value), cells.error / np.maximum(cells.value - cells.error, 0))


def compute_z_range(effect: Rounded, se: Rounded) -> ZRange:
    size = np.abs(effect.value)
    return ZRange(
        np.maximum(size - effect.error, 0) / (se.value + se.error),
        (size + effect.error) / np.maximum(se.value - se.error, 0),
    )


def parse_estimates(file: SummaryStatisticsFile, variants: pd.DataFrame) -> tuple[Rounded, Rounded]:
    """Return beta and se, each with the rounding error of the cells that it comes from."""
    beta, se = variants["beta"].to_numpy(), variants["se"].to_numpy()
    cells = {role: _parse_rounded(file, variants, role) for role in ("beta", "ratio", "z", "lower", "upper")}
    if file.has_only_z:
        return cells["z"], Rounded(se, np.zeros(len(se)))
    has_ratio = ~np.isnan(cells["ratio"].value)
    beta_error = np.where(np.isnan(cells["beta"].value), take_log(cells["ratio"]).error, cells["beta"].error)
    limit_error = sum(
        np.where(has_ratio, take_log(cells[role]).error, cells[role].error) for role in ("lower", "upper")
    )
    se_error = _parse_rounded(file, variants, "se").error
    for fallback in (
        _parse_rounded(file, variants, "ratio_se").error / np.exp(beta) + se * beta_error,
        limit_error / (2 * compute_interval_quantile(file)) if "lower" in file.roles else np.nan,
        se * np.abs(cells["z"].error / cells["z"].value) + se * beta_error / np.abs(beta),
    ):
        se_error = np.where(np.isnan(se_error), fallback, se_error)
    return Rounded(beta, beta_error), Rounded(se, se_error)


def _read_pvalue_range(file: SummaryStatisticsFile, variants: pd.DataFrame, role: str) -> ZRange:
    value, error = _parse_rounded(file, variants, role)
    if role == "pvalue":
        is_valid = (value >= 0) & (value <= 1)
        # A column with values above 1 has logs, whose smaller values would pass for p-values.
        is_valid &= np.mean(value > 1) < 0.02 if len(value) else False
        # Below about 1e-308 a float underflows, so such a p-value gives only a lower bound on |z|.
        log_high = np.log((value + error).clip(min=1e-300))
        low = np.where(value < 1e-300, 0, (value - error).clip(min=0))
        log_low = np.log(low)
    else:
        is_valid = ~np.isnan(value)
        log_high, log_low = (-np.log(10) * (np.abs(value) + sign * error) for sign in (-1, 1))
    low, high = (
        -ndtri_exp(np.where(is_valid, np.minimum(log_p, 0), np.nan) - np.log(2))
        for log_p in (log_high, log_low)
    )
    # Some programs replace small p-values with a floor, such as 2.2e-16 (|z| = 8.2) or 1e-200.
    # Where every row has the same p-value, only 2.2e-16 and values below 1e-27 are taken for one.
    largest = np.nanmax(low, initial=0)
    is_smallest = low == largest
    if (low < largest).any():
        has_floor = largest > 8 or (largest > 3 and is_smallest.sum() > 1)
    else:
        has_floor = largest > 11 or 8 < largest < 8.4
    return ZRange(low, np.where(is_smallest & has_floor, np.inf, high))


def _read_interval_range(file: SummaryStatisticsFile, variants: pd.DataFrame) -> ZRange:
    lower, upper = (_parse_rounded(file, variants, role) for role in ("lower", "upper"))
    beta = variants["beta"].to_numpy()

    def count_covered(estimates: np.ndarray) -> int:
        return int(
            np.sum((lower.value - lower.error <= estimates) & (estimates <= upper.value + upper.error))
        )

    ratio_count, beta_count = count_covered(np.exp(beta)), count_covered(beta)
    has_log_scale = ratio_count > beta_count or (file.has_ratios and ratio_count == beta_count)
    if has_log_scale and not {"ratio", "se", "ratio_se"} & file.roles.keys():
        raise InputError(
            f"{file.scan.source}: column {file.get_column_name('lower')!r} is a limit of the ratio, but "
            f"{file.get_column_name('beta')!r} is its log; name the ratios with ",
            file.build_role_parameter("ratio"),
        )
    if has_log_scale:
        lower, upper = take_log(lower), take_log(upper)
    error, width_factor = (lower.error + upper.error) / 2, 1 / compute_interval_quantile(file)
    center = Rounded((lower.value + upper.value) / 2, error)
    return compute_z_range(
        center, Rounded((upper.value - lower.value) / 2 * width_factor, error * width_factor)
    )


def list_references(file: SummaryStatisticsFile, variants: pd.DataFrame) -> Iterator[tuple[str, ZRange]]:
    """Yield each role that implies a z-score, with the range that it implies."""
    for role in PVALUE_ROLES:
        if role in file.roles:
            yield role, _read_pvalue_range(file, variants, role)
    if "lower" in file.roles and not file.has_only_z:
        yield "lower", _read_interval_range(file, variants)
