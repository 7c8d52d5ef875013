"""The choice of the period, within which the arms are compared, among the columns of times."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from carvejax.applications.arms.labels import (
    CELL_ROLES,
    IDENTIFIER_WORDS,
    encode_roles,
    join_codes,
    split_words,
    varies_within,
)
from carvejax.applications.arms.times import parse_period_labels, parse_times

MIN_ROWS_PER_PERIOD = 4
"""With fewer rows than this, a period's rows are summaries of it, or else a few of its units."""
# Beyond these, in the pilot, a column of times is not used to pair the arms.
_MAX_UNPAIRED_PERIODS, _MAX_UNPAIRED_FRACTION = 100, 0.2
_PERIOD_WORDS = {"day", "date", "week", "month", "hour", "period", "datetime", "timestamp", "datum"}
# These two sets name a period only if the column holds times: `time` may be a duration, `exposed` a flag.
_TIME_WORDS = {"time", "ts", "ds", "dt", "epoch"}
_ASSIGNMENT_WORDS = {"assigned", "assignment", "exposed", "exposure", "enrolled", "enrollment", "enrolment"}
_ASSIGNMENT_WORDS |= {"randomized", "randomised", "randomization", "randomisation", "allocated", "allocation"}
_ASSIGNMENT_WORDS |= {"bucketed", "entered", "entry"}
# Any other word, as in "order_date" or "day_7_retention", may name something that depends on the outcome.
_QUALIFIERS = IDENTIFIER_WORDS | {"of", "at", "on", "first", "start", "event", "visit", "report", "calendar"}
_QUALIFIERS |= {"test", "experiment", "exp", "study", "partition", "utc", "local", "iso", "unix"}
_QUALIFIERS |= {"s", "ms", "us", "ns", "seconds", "millis", "micros"}
# Blanks follow the outcome if their correlation with it has a larger z-score (p = 0.001).
_MAX_BLANK_Z_SCORE = 3.3
_MIN_BLANK_COUNT = 5


class TimeColumn(NamedTuple):
    name: str
    values: np.ndarray
    """Numbers in the order of time, with NaN for blanks."""
    resolves_days: bool

    def encode_values(self) -> np.ndarray:
        return pd.factorize(self.values, sort=True, use_na_sentinel=False)[0]


def read_time_column(name: str, column: pd.Series, is_period: bool = False) -> TimeColumn | None:
    """Return `column` if it holds times, or if its name or `is_period` says that its labels are periods."""
    words = _split_time_words(name)
    has_time_word = bool(words & (_PERIOD_WORDS | _TIME_WORDS | _ASSIGNMENT_WORDS | {"at", "on"}))
    allows_serials = has_time_word or is_period
    is_identifier = not allows_serials and words & IDENTIFIER_WORDS
    if not is_identifier and (days := parse_times(column, allows_serials)) is not None:
        return TimeColumn(name, days, not words & {"week", "month"})
    # "signup_week" is a time, but a longer name such as "sessions_per_day" is more often a metric.
    if is_period or (words & _PERIOD_WORDS and (_is_period_name(name) or len(words) == 2)):
        values = parse_period_labels(column)
        is_day_count = (
            "day" in words
            and not words & {"week", "month"}
            and re.search(r"\d", str(column.dropna().head(1).tolist()))
        )
        return TimeColumn(name, np.floor(values) if is_day_count else values, bool(is_day_count))
    return None


def choose_period_columns(
    rows: pd.DataFrame, times: list[TimeColumn], has_unit_rows: bool
) -> list[TimeColumn]:
    """Return the columns whose combined labels are the periods.

    The finest time of assignment is preferred, and then all calendar columns together. A choice that is too
    fine to pair the arms gives way to a coarser one.
    """
    cells = encode_roles(rows, CELL_ROLES)
    candidates = [
        time
        for time in times
        if _is_period_name(time.name)
        and varies_within(cells, time.encode_values())
        and not _do_blanks_follow_outcome(rows, np.isnan(time.values))
    ]
    candidates.sort(key=lambda time: (not time.resolves_days, -time.encode_values().max(), time.name))
    for choice in _list_choices(candidates):
        if not _are_times_of_units(
            rows, join_codes([time.encode_values() for time in choice]), has_unit_rows
        ):
            return choice
    return []


def _list_choices(candidates: list[TimeColumn]) -> Iterator[list[TimeColumn]]:
    for time in candidates:
        if time.resolves_days and split_words(time.name) & _ASSIGNMENT_WORDS:
            yield [time]
    if len(candidates) > 1:
        yield candidates
    for time in candidates:
        yield [time]
        if time.resolves_days:
            yield [time._replace(values=np.floor(time.values))]


def _split_time_words(name: str) -> set[str]:
    """Return the words of `name`. "days_since_start" is an index of days, although "days" is a duration."""
    words = split_words(name)
    if "since" in words and words & {"start", "launch"}:
        return {word.removesuffix("s") for word in words - {"since", "launch"}}
    return words


def _is_period_name(name: str) -> bool:
    words = _split_time_words(name) - _QUALIFIERS
    return bool(words) and words <= _PERIOD_WORDS | _TIME_WORDS | _ASSIGNMENT_WORDS


def _do_blanks_follow_outcome(rows: pd.DataFrame, is_blank: np.ndarray) -> bool:
    if is_blank.sum() < _MIN_BLANK_COUNT:
        return False
    outcome = (rows["total"] / rows["size"]).fillna(0)
    # Stages may differ in both their outcome and their blanks, so each is centered.
    columns = pd.DataFrame({"blank": is_blank, "outcome": outcome, "is_zero": outcome == 0}, dtype=float)
    centered = columns - columns.groupby(encode_roles(rows, ["experiment", "stage"])).transform("mean")
    return bool(centered.corr()["blank"].iloc[1:].abs().max() * np.sqrt(len(rows)) > _MAX_BLANK_Z_SCORE)


def _are_times_of_units(rows: pd.DataFrame, periods: np.ndarray, has_unit_rows: bool) -> bool:
    """Return whether `periods` are too fine to pair the arms, as the arrival times of users are."""
    pilot_rows = rows.assign(period=periods)[rows["stage"] == "pilot"]
    arms = pilot_rows.groupby(["experiment", "period"])["arm"]
    period_count = pilot_rows.groupby("experiment")["period"].nunique().median()
    return bool(
        (has_unit_rows or period_count > _MAX_UNPAIRED_PERIODS)
        and arms.size().median() < MIN_ROWS_PER_PERIOD
        and (arms.transform("nunique") == 1).mean() > _MAX_UNPAIRED_FRACTION
    )
