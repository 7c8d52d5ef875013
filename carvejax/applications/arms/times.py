"""Parsing of dates and times, as text, epoch offsets, compact digits or Excel serials."""

import re

import numpy as np
import pandas as pd

from carvejax.io.cells import parse_text

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"([a-z]+,? )?(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?"
    rf"|{_MONTH} \d\d?,? \d{{4}}|\d\d?[- ]?{_MONTH}[- ]?\d\d(\d\d)?)(,?[ T].*)?",
    re.IGNORECASE,
)
_DAY_FIRST = re.compile(r"(1[3-9]|[23]\d)[-/]\d|\d\d?\.\d")
_TIME_OF_DAY = re.compile(r",?[ T]\d\d?:\d\d.*")
_WHOLE_HOUR = re.compile(r"[ T]\d\d?:00(?!:(?!00))")
_COMPACT_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# Days since 1970. A number is a time only if it falls in the years 1990 to 2099.
_MIN_DAY, _MAX_DAY = 7305, 47482
_EXCEL_DAY_OF_1970 = 25569
_SECONDS_PER_DAY = 86400
_SAMPLE_SIZE = 20


def parse_times(column: pd.Series, allows_serials: bool) -> np.ndarray | None:
    """Return the days since 1970, or None if `column` holds no times.

    Times that are not all whole hours are reduced to dates. Blanks, and placeholders such as 1970-01-01 and
    9999-12-31, are NaN. `allows_serials` accepts Excel serials, which look like any five-digit number.
    """
    days: np.ndarray | None
    if column.dtype.kind == "M":
        days = _convert_to_days(column.dt.tz_localize(None))
    elif column.dtype.kind in "iuf":
        days = _convert_numbers(column.to_numpy(float, na_value=np.nan), allows_serials)
    else:
        codes, labels = pd.factorize(parse_text(column))
        days = _convert_labels(pd.Series(labels, dtype=object), allows_serials)
        days = None if days is None else np.append(days, np.nan)[codes]
    if days is None:
        return None
    hours = np.where((days != 0) & (np.abs(days) < _MAX_DAY), days * 24, np.nan).round(4)
    return hours / 24 if (np.nan_to_num(hours) % 1 == 0).all() else np.floor(hours / 24)


def parse_period_labels(column: pd.Series) -> np.ndarray:
    """Return a number for each label that is not a time, in the order of the labels, and NaN for blanks."""
    text = parse_text(column)
    numbers = pd.to_numeric(text, errors="coerce")
    if numbers.count() == text.count():
        return np.asarray(numbers, float)
    # Padding sorts "day 2" before "day 10".
    padded = {
        label: re.sub(r"\d+", lambda match: match[0].zfill(9), label) for label in text.dropna().unique()
    }
    codes = pd.factorize(text.map(padded), sort=True)[0]
    return np.where(codes < 0, np.nan, codes)


def _convert_to_days(times: pd.Series) -> np.ndarray:
    seconds = times.to_numpy("datetime64[s]")
    return np.where(np.isnat(seconds), np.nan, seconds.astype("int64") / _SECONDS_PER_DAY)


def _convert_labels(labels: pd.Series, allows_serials: bool) -> np.ndarray | None:
    sample = labels.head(_SAMPLE_SIZE)
    if pd.to_numeric(sample, errors="coerce").notna().mean() > 0.5:
        return _convert_numbers(np.asarray(pd.to_numeric(labels, errors="coerce"), float), allows_serials)
    if not sample.str.fullmatch(_DATE).mean() >= 0.5:
        return None
    if not labels.str.contains(_WHOLE_HOUR).all():
        labels = labels.str.replace(_TIME_OF_DAY, "", regex=True)
    codes, texts = pd.factorize(labels)
    is_day_first = any(map(_DAY_FIRST.match, texts))
    times = pd.to_datetime(pd.Series(texts), errors="coerce", format="mixed", dayfirst=is_day_first, utc=True)
    return _convert_to_days(times.dt.tz_localize(None))[codes] if times.notna().mean() >= 0.5 else None


def _convert_numbers(numbers: np.ndarray, allows_serials: bool) -> np.ndarray | None:
    is_filled = np.isfinite(numbers) & (numbers > 0)
    if not is_filled.any():
        return None
    numbers = np.where(is_filled, numbers, np.nan)
    candidates = [numbers / (_SECONDS_PER_DAY * 1000**power) for power in range(4)]
    if allows_serials:
        candidates.append(numbers - _EXCEL_DAY_OF_1970)
    if time_format := _COMPACT_FORMATS.get(len(f"{numbers[is_filled][0]:.0f}")):
        codes, values = pd.factorize(numbers)
        texts = pd.Series([*(f"{value:.0f}" for value in values), ""])
        # Parsing fails slowly, so a sample is tried first.
        if pd.to_datetime(texts[:-1].head(_SAMPLE_SIZE), errors="coerce", format=time_format).notna().all():
            candidates.insert(
                0, _convert_to_days(pd.to_datetime(texts, errors="coerce", format=time_format))[codes]
            )
    return next(
        (days for days in candidates if ((days >= _MIN_DAY) & (days < _MAX_DAY))[is_filled].all()), None
    )
