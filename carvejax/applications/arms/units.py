"""The column that identifies units, whose rows are not independent."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from carvejax.applications.arms.labels import (
    CELL_ROLES,
    IDENTIFIER_WORDS,
    encode_labels,
    encode_roles,
    join_codes,
    split_words,
    varies_within,
)
from carvejax.errors import InputError
from carvejax.io.cells import parse_text

_PERSON_WORDS = {
    "user",
    "userid",
    "uid",
    "visitor",
    "customer",
    "subject",
    "participant",
    "patient",
    "person",
}
_PERSON_WORDS |= {"member", "client", "cookie", "respondent", "anonymous", "distinct", "pseudo"}
# These may be coarser or finer than the randomized unit, so they count only if no column names persons.
_OTHER_UNIT_WORDS = {"account", "session", "device", "unit"}
_ROW_WORDS = {"row", "replicate"}
# With fewer labels, a column such as `member` or `client` is an attribute.
_MIN_IDENTIFIER_LABELS = 20
# Row numbers fill at least this fraction of their range, if a few rows were deleted.
_MIN_NUMBERING_DENSITY = 0.9
_MIN_PATTERN_AGREEMENT = 0.85
_NUMBERING_SCOPES = (
    ["experiment", "arm", "stage"],
    ["experiment", "stage"],
    ["experiment", "arm"],
    ["stage"],
    ["arm"],
    ["arm", "stage"],
)


def is_identifier_name(name: str, label_count: int) -> bool:
    """Return whether a column of this name identifies units or rows."""
    words = split_words(name)
    return (
        ("id" in words and label_count >= _MIN_IDENTIFIER_LABELS)
        or words
        <= _PERSON_WORDS | (_OTHER_UNIT_WORDS - {"device"}) | _ROW_WORDS | (IDENTIFIER_WORDS - {"key"})
        or name.startswith("Unnamed: ")
    )


def is_person_name(name: str) -> bool:
    words = split_words(name) - IDENTIFIER_WORDS
    return bool(words) and words <= _PERSON_WORDS


def find_unit_columns(rows: pd.DataFrame, other_columns: pd.DataFrame) -> dict[str, pd.Series]:
    """Return the columns that are named as identifiers of users, or else of persons or other units."""
    candidates = {
        name: column
        for name, column in other_columns.items()
        if (is_person_name(name) or _is_other_unit_name(name)) and not _is_attribute(rows, name, column)
    }
    person_names = list(filter(is_person_name, candidates))
    names = [name for name in person_names if "user" in name.casefold()] or person_names or candidates
    return {name: candidates[name] for name in names}


def _is_other_unit_name(name: str) -> bool:
    words = split_words(name)
    return "id" in words and words <= _OTHER_UNIT_WORDS | {"id"}


def _is_attribute(rows: pd.DataFrame, name: str, column: pd.Series) -> bool:
    """Return whether `column` groups the units, as an account or a kind of client does, or numbers rows."""
    codes, cells, words = encode_labels(column), encode_roles(rows, CELL_ROLES), split_words(name)
    has_few_labels = codes.max() + 1 < _MIN_IDENTIFIER_LABELS
    if has_few_labels and not (is_person_name(name) and "id" in words):
        return True
    if not varies_within(join_codes([encode_labels(rows["experiment"]), codes]), cells):
        return False
    if is_person_name(name):
        return bool(has_few_labels and "user" not in words)
    return bool(words & {"account", "device"}) or _are_row_numbers(rows, _parse_labels(column))


def _parse_labels(column: pd.Series) -> pd.Series:
    return column if column.dtype.kind in "iuf" else parse_text(column)


def encode_units(rows: pd.DataFrame, columns: Mapping[str, pd.Series], source: str) -> tuple[str, np.ndarray]:
    """Return the name and codes of the coarsest of `columns` whose units each lie in one arm and stage."""
    experiments, cells = encode_labels(rows["experiment"]), encode_roles(rows, CELL_ROLES)
    valid_units, errors = {}, []
    for name, column in columns.items():
        labels = _parse_labels(column)
        codes = pd.factorize(labels)[0]
        # A row without a label is a unit of its own.
        units = join_codes([experiments, np.where(codes < 0, len(rows) + np.arange(len(rows)), codes)])
        if varies_within(units, cells) and not _are_row_numbers(rows, labels):
            errors.append(_build_overlap_error(rows, units, labels, name, source))
        else:
            valid_units[name] = join_codes([cells, units])
    if not valid_units:
        raise errors[0]
    return min(valid_units.items(), key=lambda item: item[1].max())


def _are_row_numbers(rows: pd.DataFrame, labels: pd.Series) -> bool:
    """Return whether `labels` count from 0 or 1 in each arm or stage, as in 1, 2, 3 or "u1", "u2", "u3"."""
    if labels.dtype.kind not in "iuf":
        labels = labels.str.extract(r"^\D*(\d+)(?:\.0)?$", expand=False).astype(float)
    if labels.isna().any():
        return False
    cells, codes = encode_roles(rows, CELL_ROLES), encode_labels(labels)
    for scope in _NUMBERING_SCOPES:
        groups = encode_roles(rows, scope)
        numbers = labels.groupby(groups)
        is_dense = (numbers.nunique() >= np.floor(_MIN_NUMBERING_DENSITY * numbers.max())).all()
        if is_dense and not varies_within(join_codes([groups, codes]), cells):
            return "arm" in scope or not _is_random_assignment_repeated(rows, labels)
    return False


def _is_random_assignment_repeated(rows: pd.DataFrame, numbers: pd.Series) -> bool:
    """Return whether each number has the same arm in both stages, although the arms follow no pattern."""
    arms = rows.assign(number=numbers, arm=encode_labels(rows["arm"]))
    pairs = arms.groupby(["experiment", "number", "stage"])["arm"].first().unstack("stage").dropna()
    if (
        "fresh" not in pairs
        or len(pairs) < _MIN_IDENTIFIER_LABELS
        or (pairs["pilot"] != pairs["fresh"]).any()
    ):
        return False
    sequence = pairs["pilot"].to_numpy()
    # Arms in blocks repeat at lag 1, and arms in rotation at the length of the cycle.
    lags = range(1, _MIN_IDENTIFIER_LABELS // 2 + 1)
    return all((sequence[lag:] == sequence[:-lag]).mean() < _MIN_PATTERN_AGREEMENT for lag in lags)


def _build_overlap_error(
    rows: pd.DataFrame, units: np.ndarray, labels: pd.Series, name: str, source: str
) -> InputError:
    counts = rows[["stage", "arm"]].groupby(units).transform("nunique")
    role = "arm" if counts["arm"].max() > 1 else "stage"
    is_overlapping = (counts[role] > 1).to_numpy()
    index = int(is_overlapping.argmax())
    cause, remedy = (
        ("several arms", "delete their rows")
        if role == "arm"
        else ("both stages", "delete their rows of the later stage")
    )
    return InputError(
        f"{source}: column {name!r} has {len(np.unique(units[is_overlapping])):,} units in {cause}, such as "
        f"{str(labels.iloc[index])!r}, so the samples are not independent; {remedy}, or delete the column if "
        "equal labels are different units",
        row=int(rows.index[index]),
        column=name,
    )


def sum_unit_rows(rows: pd.DataFrame, covariates: list[str]) -> pd.DataFrame:
    """Return a row for each unit. Its period is its first, which its outcome cannot have influenced."""
    if rows["unit"].is_unique:
        return rows
    rules = (
        dict.fromkeys(CELL_ROLES, "first")
        | dict.fromkeys(["total", "size", "row_count", *covariates], "sum")
        | {"period": "min"}
    )
    return rows.groupby("unit", as_index=False).agg({name: rules[name] for name in rules if name in rows})
