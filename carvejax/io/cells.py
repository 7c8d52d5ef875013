"""Parsing of cells as missing values, numbers or text."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from carvejax.data.cell_patterns import is_zero_padded, looks_numeric
from carvejax.data.column_types import is_mostly_numeric
from carvejax.errors import InputError, MessagePart
from carvejax.io.names import normalize_unicode
from carvejax.io.numbers import NumberError, NumberFormat, convert_numbers, describe_invalid_number

# "None" is not a missing value, because it is a common level of a treatment or a dose.
MISSING_TOKENS = ("", ".", "?", "NA", "N/A", "#NA", "#N/A", "<NA>", "NAN", "-NAN", "NULL")

# Beside one of these, "NA" is North America.
_REGION_CODES = frozenset(("EU", "EMEA", "APAC", "APJ", "LATAM", "MEA"))
_SPREADSHEET_ERROR = re.compile(r"#(DIV/0|NULL|NUM|REF|VALUE|SPILL|CALC|WERT|BEZUG|ZAHL)!|#NAME\?|#{4,}")
_DEFAULT_NUMBER_FORMAT = NumberFormat()


def is_missing(cell: str) -> bool:
    return cell.strip().upper() in MISSING_TOKENS


def has_region_code(cells: Iterable[object]) -> bool:
    return not _REGION_CODES.isdisjoint(cells)


def _build_cell_error(
    source: str, column: object, cell: object, location: str, row: int | None, *parts: MessagePart
) -> InputError:
    return InputError(
        f"{source}: column {column!r} has {cell!r} {location}, ", *parts, row=row, column=column
    )


def build_number_error(
    source: str, column: object, cell: object, location: str, row: int | None = None
) -> InputError:
    """Return the error for a `cell` that is not a number. `location` describes its row."""
    return _build_cell_error(source, column, cell, location, row, *describe_invalid_number(str(cell)))


def _locate_cell_error(text: pd.Series, source: str, cell: str, *parts: MessagePart) -> InputError:
    [row] = text.index[[np.argmax((text == cell).to_numpy())]].tolist()
    return _build_cell_error(source, text.name, cell, f"in row {row}", row, *parts)


def _factorize_text(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return each cell's code, which is -1 for NaN, and the stripped text of each code."""
    try:
        codes, values = pd.factorize(column)
    except TypeError:  # Lists and structs are not hashable.
        codes, values = pd.factorize(column.map(str, na_action="ignore"))
    return codes, [normalize_unicode(str(value)) for value in values]


def _build_text_column(column: pd.Series, codes: np.ndarray, labels: list[str | float]) -> pd.Series:
    cells = np.array([*labels, np.nan], dtype=object)[codes]
    return pd.Series(cells, index=column.index, name=column.name, dtype=object)


def parse_text(column: pd.Series, is_categorical: bool = False) -> pd.Series:
    """Return the cells as stripped text, with NaN for missing values.

    "NA" is a label among region codes, and with `is_categorical` among any labels that are not numbers.
    """
    codes, texts = _factorize_text(column)
    has_na_label = has_region_code(texts) or (
        is_categorical and not all(is_missing(text) or looks_numeric(text) for text in texts)
    )
    labels = [
        text if not is_missing(text) or (has_na_label and text.upper() == "NA") else np.nan for text in texts
    ]
    return _build_text_column(column, codes, labels)


def parse_typed_text(column: pd.Series) -> pd.Series:
    """Return the cells of a format that marks its own missing values as text. Only blank text is missing."""
    codes, texts = _factorize_text(column)
    if column.dtype.kind == "f":
        texts = [text.removesuffix(".0") for text in texts]
    return _build_text_column(column, codes, [text or np.nan for text in texts])


def reject_spreadsheet_errors(text: pd.Series, source: str) -> None:
    if text.dtype.kind != "O":
        return
    for cell in _factorize_text(text)[1]:
        if _SPREADSHEET_ERROR.fullmatch(cell):
            raise _locate_cell_error(
                text, source, cell, "which is a spreadsheet error; correct the formula, or empty the cell"
            )


def parse_numbers(
    column: pd.Series, source: str, number_format: NumberFormat = _DEFAULT_NUMBER_FORMAT
) -> pd.Series:
    """Return the cells as floats, with NaN for missing values. Other text raises `InputError`."""
    if pd.api.types.infer_dtype(column) in (
        "floating",
        "integer",
        "mixed-integer-float",
        "decimal",
        "boolean",
    ):
        return pd.Series(column.to_numpy(float, na_value=np.nan), index=column.index, name=column.name)
    return _convert_text(parse_text(column), source, number_format)


def _convert_text(
    text: pd.Series, source: str, number_format: NumberFormat, *remedy: MessagePart
) -> pd.Series:
    """Return parsed `text` as floats. `remedy` is added to the error for a cell that is not like a number."""
    codes, cells = pd.factorize(text)
    try:
        numbers = convert_numbers(cells.tolist(), number_format)
    except NumberError as error:
        cell = cells[error.index]
        if looks_numeric(cell):
            raise _locate_cell_error(text, source, cell, *error.parts) from None
        located_error = _locate_cell_error(text, source, cell, *error.parts, *remedy)
        # The file is at fault, and not the parameter in `remedy`.
        located_error.parameter = None
        raise located_error from None
    return pd.Series(np.array([*numbers, np.nan])[codes], index=text.index, name=text.name)


def require_cells(is_valid: pd.Series, column: pd.Series, source: str, name: str, requirement: str) -> None:
    """Raise `InputError` for the first cell at which `is_valid` is False. The index numbers the rows."""
    if not is_valid.all():
        index = int(np.argmin(is_valid.to_numpy()))
        cell, row = column.iloc[index], int(column.index[index])
        content = "nothing" if pd.isna(cell) else repr(cell) if isinstance(cell, str) else f"{cell:g}"
        raise InputError(
            f"{source}: column {name!r} has {content} in row {row}; it must be {requirement}",
            row=row,
            column=name,
        )


def parse_column(
    text: pd.Series, source: str, number_format: NumberFormat, *remedy: MessagePart
) -> pd.Series:
    """Return floats if all of parsed `text` is boolean or at least half is numeric, and otherwise `text`.

    Whole numbers with leading zeros are codes, and stay text.
    """
    reject_spreadsheet_errors(text, source)
    counts = text.value_counts(sort=False).to_dict()
    if counts and all(cell.upper() in ("TRUE", "FALSE") for cell in counts):
        return text.map({cell: float(cell.upper() == "TRUE") for cell in counts}).astype(float)
    is_code = all(map(str.isdecimal, counts)) and any(map(is_zero_padded, counts))
    if is_code or not is_mostly_numeric(counts):
        return text
    return _convert_text(text, source, number_format, *remedy)
