"""Classification of a predictor as numeric, categorical or unusable, for frames and files alike."""

import datetime
import re
from collections.abc import Hashable, Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
lazy import pandas as pd

from carvejax.data import cell_patterns
from carvejax.errors import InputError, MessagePart, Parameter, Row, format_name_list

MAX_LEVELS = 2_000
# A column that is declared categorical may have this many levels, however few rows it has.
_ALWAYS_ENCODED_LEVELS = 20
# Text such as "1" to "12" can be labels (months), and so can a few quantities (doses).
_MAX_NUMBER_LABELS, _MAX_QUANTITY_LABELS = 12, 5
# Well positions such as "1A" to "12H" have more distinct suffixes than a quantity has units.
_MAX_UNIT_COUNT = 3
_HEAD_ROW_COUNT = 32
_DIGITS = re.compile(r"[-+]?\d+(\.\d+)?")
_IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|[fieu]id|seqn|row[\W_]?(number|num|no)?)|id[\W_].*|unnamed: 0"
    r"|(subject|patient|participant|sample|record|respondent|user)[\W_]?(id|number|no|nr)?)|.*[a-z]I[Dd]"
)
# The names under which pandas, R, SAS and SQLite write row numbers.
_ROW_NUMBER_NAME = re.compile(r"(?i:index|level_0|obs|row[\W_]?(id|names?)|\.\.\.1|_n_?)")


def build_column_error(parameter: str, label: Any, *parts: MessagePart) -> InputError:
    return InputError(Parameter(parameter), f" column {label!r} ", *parts, column=label)


def is_mostly_numeric(counts: Mapping[str, int]) -> bool:
    """Return whether at least half of the cells look like numbers. `counts` maps a text to its row count."""
    numeric_count = sum(count for cell, count in counts.items() if cell_patterns.looks_numeric(cell))
    return 2 * numeric_count >= sum(counts.values())


def has_identifier_name(label: Any) -> bool:
    return isinstance(label, str) and _IDENTIFIER_NAME.fullmatch(label) is not None


def _has_row_numbers(frame: pd.DataFrame, index: int, label: Any) -> bool:
    """Return whether a column is an index that a program saved. R's `read.csv` calls a first one "X"."""
    if not (_ROW_NUMBER_NAME.fullmatch(str(label)) or (label == "X" and index == 0 and frame.shape[1] > 2)):
        return False
    column = frame.iloc[:, index]
    if column.dtype.kind not in "iuf" or not _is_identifier(label, column):
        return False
    # Filtering leaves gaps in row numbers, but distinct measurements seldom fill half of their range from 0.
    return bool(column.min() >= 0 and column.max() <= 2 * len(column))


def find_unusable_columns(frame: pd.DataFrame) -> dict[int, str]:
    """Return the index of each column that cannot be a predictor, with "empty" or "identifiers".

    A categorical column is never an identifier.
    """
    reasons = {}
    for index in _find_suspect_columns(frame).tolist():
        label, column = frame.columns[index], frame.iloc[:, index]
        can_identify = (column.dtype.kind == "O" or has_identifier_name(label)) and column.dtype != "category"
        if column.isna().all():
            reasons[index] = "empty"
        elif (can_identify and _is_identifier(label, column)) or _has_row_numbers(frame, index, label):
            reasons[index] = "identifiers"
    return reasons


def _find_suspect_columns(frame: pd.DataFrame) -> np.ndarray:
    """Return the columns whose first rows do not rule out either reason, which spares a wide table a pass."""
    head, dtypes = frame.iloc[:_HEAD_ROW_COUNT], frame.dtypes.to_numpy()
    is_numeric = np.array([dtype.kind in "biuf" for dtype in dtypes], bool)
    values = np.sort(
        (head if is_numeric.all() else head.iloc[:, is_numeric]).to_numpy(float, na_value=np.nan), 0
    )
    is_suspect = ~is_numeric
    is_distinct_whole = (values == np.rint(values)).all(0) & (values[1:] != values[:-1]).all(0)
    is_suspect[is_numeric] = is_distinct_whole | np.isnan(values).all(0)
    return np.flatnonzero(is_suspect)


def describe_unusable_columns(
    labels: list[Any], reasons: Mapping[int, str], groups_option: str = "groups"
) -> list[str]:
    """Return a note for each reason in the result of `find_unusable_columns`."""
    return [
        f"left out as {reason}{f' (see {groups_option})' if reason == 'identifiers' else ''}: "
        + format_name_list(labels[index] for index in sorted(reasons) if reasons[index] == reason)
        for reason in sorted(set(reasons.values()))
    ]


def _is_identifier(label: Any, column: pd.Series) -> bool:
    if column.dtype.kind in "iuf":
        return column.is_unique and bool((column % 1 == 0).all())
    if pd.api.types.infer_dtype(column) != "string":
        return False
    counts = _count_texts(column)
    if 2 * len(counts) <= len(column):
        return False
    if has_identifier_name(label):
        return True
    if all(map(str.isdecimal, counts)):
        return any(map(cell_patterns.is_zero_padded, counts))
    return _find_non_label(counts) is None


def parse_frame_column(parameter: str, label: Any, column: pd.Series) -> np.ndarray | list[Any]:
    """Return the values of a numeric column as an array, or the levels of a categorical one as a list."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.cat.remove_unused_categories().cat.categories.tolist()
    elif column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    else:
        types = set(map(type, column.dropna().to_numpy(object)))
        if all(issubclass(cell_type, Real | Decimal | np.bool_) for cell_type in types):
            return column.to_numpy(float, na_value=np.nan)
        _require_label_types(parameter, label, types)
        levels = sorted((level for level in column.dropna().unique() if str(level).strip()), key=str)
        _require_labels(parameter, label, column, levels)
    level_count, row_count = len(levels), len(column)
    if level_count > min(MAX_LEVELS, max(_ALWAYS_ENCODED_LEVELS, row_count // 2)):
        raise build_column_error(
            parameter,
            label,
            f"has {level_count} distinct values in {row_count} rows, like an identifier. Drop it, or pass "
            "it as ",
            Parameter("groups"),
            " if it labels clusters of rows.",
        )
    return levels


def _require_label_types(parameter: str, label: Any, types: set[type]) -> None:
    for cell_type in types:
        if issubclass(cell_type, datetime.date | datetime.time | datetime.timedelta | np.datetime64):
            raise build_column_error(
                parameter, label, "has dates or times. Convert it to real numbers, drop it, or declare it ",
                Parameter("categorical"), ".",
            )  # fmt: skip
        if issubclass(cell_type, complex) or not issubclass(cell_type, Hashable):
            raise build_column_error(
                parameter, label, f"has type {cell_type.__name__}. Convert it to real numbers, or drop it."
            )


def _count_texts(column: pd.Series) -> dict[str, int]:
    counts: dict[str, int] = {}
    for value, count in column.value_counts(sort=False).items():
        text = str(value).strip()
        counts[text] = counts.get(text, 0) + count
    return {text: count for text, count in counts.items() if text}


def _require_labels(parameter: str, label: Any, column: pd.Series, levels: list[Any]) -> None:
    """Raise `InputError` if a text column holds measurements, or spells one level in two ways."""
    if fault := _find_non_label(_count_texts(column)):
        cell, cause, remedy = fault
        row = int(np.argmax((column.astype(str).str.strip() == cell).to_numpy()))
        raise build_column_error(
            parameter, label, f"{cause} ", Row(row), f" contains {cell!r}. {remedy}, drop the column, or "
            "declare it ", Parameter("categorical"), ".",
        )  # fmt: skip
    first_spellings: dict[str, Any] = {}
    for level in levels:
        first_spelling = first_spellings.setdefault(cell_patterns.normalize_label(str(level)), level)
        if first_spelling != level:
            raise build_column_error(
                parameter, label, f"has both {first_spelling!r} and {level!r}. Use one spelling, or declare "
                "it ", Parameter("categorical"), " if they are different levels.",
            )  # fmt: skip


def _find_non_label(counts: dict[str, int]) -> tuple[str, str, str] | None:
    """Return a cell, a cause and a remedy if the texts in `counts` are measurements, and otherwise None."""
    row_count = sum(counts.values())
    if not row_count:
        return None
    pairs = list(filter(cell_patterns.is_number_pair, counts))
    dates = list(filter(cell_patterns.looks_like_date, counts))
    if 2 * sum(map(counts.__getitem__, dates)) >= row_count:
        return dates[0], "has dates or times:", "Convert it to numbers, such as days since a start"
    if len(pairs) > _MAX_NUMBER_LABELS and 2 * sum(map(counts.__getitem__, pairs)) >= row_count:
        return pairs[0], "has pairs of numbers:", "Give each number its own column"
    numbers = list(filter(cell_patterns.looks_numeric, counts))
    others = [cell for cell in counts if not cell_patterns.looks_numeric(cell)]
    if not others:
        formatted = [cell for cell in numbers if not _DIGITS.fullmatch(cell)]
        if formatted or len(numbers) > min(_MAX_NUMBER_LABELS, max(row_count // 2, 2)):
            return (formatted or numbers)[0], "has numbers as text:", "Convert it to plain numbers"
        return None
    if numbers and is_mostly_numeric(counts):
        return others[0], "is mostly numbers, but", "Correct such cells"
    if len(numbers) > len(others) or (numbers and all(map(cell_patterns.is_dash, others))):
        return others[0], "has numbers, but", "Correct such cells"
    quantities = {cell: parts for cell in others if (parts := cell_patterns.split_quantity(cell))}
    magnitudes = {number for number, _ in quantities.values()}.union(numbers)
    if (
        quantities
        and 2 * sum(counts[cell] for cell in (*quantities, *numbers)) >= row_count
        and len(magnitudes) > _MAX_QUANTITY_LABELS
        and len({unit.casefold() for _, unit in quantities.values()}) <= _MAX_UNIT_COUNT
    ):
        return next(iter(quantities)), "has numbers with units:", "Remove the units"
    return None
