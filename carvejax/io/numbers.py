"""Decimal marks and thousands separators. Each column is read by its own cells, or not at all."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from carvejax.errors import MessagePart, Parameter

OTHER_MARK = {".": ",", ",": "."}
# Such as 1.321, which is 1321 where a point separates thousands.
_AMBIGUOUS_FORM = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_AMBIGUOUS_NUMBER = re.compile(_AMBIGUOUS_FORM)
_THREE_DECIMALS = re.compile(r"^[-+]?\d*[.,](?!000)\d{3}$", re.MULTILINE)
_DECIMAL_NUMBERS = {
    mark: re.compile(rf"^(?!{_AMBIGUOUS_FORM}$)[-+]?\d*[{mark}]\d+(?:[eE][-+]?\d+)?$", re.MULTILINE)
    for mark in OTHER_MARK
}
_VALID_NUMBERS = {
    mark: re.compile(
        rf"[-+]?((\d+[{mark}]?\d*|[{mark}]\d+)(e[-+]?\d+)?|inf(inity)?"
        rf"|[1-9]\d{{0,2}}(?P<thousands>[{other} '])\d{{3}}((?P=thousands)\d{{3}})*([{mark}]\d*)?)",
        re.IGNORECASE,
    )
    for mark, other in OTHER_MARK.items()
}
_TO_ASCII = str.maketrans("\u2212\u00a0\u202f\u2009\u2019\uff0e\uff0d", "-   '.-")
_TO_FLOAT_SYNTAX = {mark: str.maketrans(mark, ".", f"{other} '") for mark, other in OTHER_MARK.items()}
# In numbers with three decimals, one in 1,000 is whole. Far more suggest thousands separators.
_MAX_WHOLE_FRACTION = 0.05


@dataclass(frozen=True)
class NumberFormat:
    """What the options and the first rows of a file say about its numbers."""

    decimal: str = "."
    """The decimal mark of most cells."""
    allowed_marks: str = ".,"
    """The decimal marks that a column may use."""
    trusted_mark: str | None = "."
    """The mark that is read as decimal in 1.321 or 1,321, unless the column's other cells put it in doubt."""
    has_three_decimals: bool = False
    """Whether any cell has three decimals other than 000, so that 20.000 can be 20 in a fixed format."""
    is_declared: bool = False
    """Whether an option gives `decimal`."""
    thousands: str | None = None
    """The thousands separator that an option gives."""


class NumberError(ValueError):
    """The cell at `index` cannot be read. `parts` give the cause and the remedy."""

    def __init__(self, index: int, *parts: MessagePart) -> None:
        self.index, self.parts = index, parts


def detect_number_format(
    cells: Iterable[str], separator: str, decimal: str | None, thousands: str | None
) -> NumberFormat:
    """Return the format that the options `decimal` and `thousands` give, or else that `cells` suggest."""
    if decimal := decimal or OTHER_MARK.get(thousands or ""):
        return NumberFormat(decimal, decimal, decimal, True, True, thousands)
    text = "\n".join(map(str.strip, cells))
    point_count, comma_count = (len(_DECIMAL_NUMBERS[mark].findall(text)) for mark in ".,")
    # Spreadsheets separate cells with semicolons or tabs where the decimal mark is a comma.
    if comma_count:
        trusted_mark = "," if separator == ";" and not point_count else None
    else:
        trusted_mark = "." if separator not in (";", "\t") or point_count else None
    # Beside decimal points in a comma-separated file, "1,2" is more likely a list than a number.
    allowed_marks = "." if separator == "," and point_count else ".,"
    decimal = "," if comma_count > point_count and "," in allowed_marks else "."
    return NumberFormat(decimal, allowed_marks, trusted_mark, bool(_THREE_DECIMALS.search(text)))


def describe_invalid_number(cell: str) -> list[MessagePart]:
    """Return the cause and the remedy for a `cell` that is not a number."""
    if re.fullmatch(r"-?\d+([.,'\s]\d+)+", cell):
        return [
            "which is not a number; remove thousands separators, or set the file's decimal mark with ",
            Parameter("decimal"),
        ]
    return ["which is not a number; write a plain number, or NA if it is missing"]


def convert_numbers(cells: Sequence[str], number_format: NumberFormat) -> list[float]:
    """Return the distinct `cells` of one column as numbers, or raise `NumberError`."""
    cells = [cell if cell.isascii() else cell.translate(_TO_ASCII) for cell in cells]
    marks = [mark for mark in number_format.allowed_marks if all(map(_VALID_NUMBERS[mark].fullmatch, cells))]
    if not marks:
        validity = (
            [bool(_VALID_NUMBERS[mark].fullmatch(cell)) for cell in cells]
            for mark in number_format.allowed_marks
        )
        invalid_index = max(validity, key=sum).index(False)
        raise NumberError(invalid_index, *describe_invalid_number(cells[invalid_index]))
    index = next((index for index, cell in enumerate(cells) if _AMBIGUOUS_NUMBER.fullmatch(cell)), None)
    decimal = marks[0] if index is None else _resolve_ambiguous_mark(cells, index, marks, number_format)
    return [float(cell.translate(_TO_FLOAT_SYNTAX[decimal])) for cell in cells]


def _resolve_ambiguous_mark(
    cells: Sequence[str], index: int, valid_marks: list[str], number_format: NumberFormat
) -> str:
    """Return the decimal mark of a column whose cell at `index` has the form 1.321 or 1,321."""
    mark = cells[index][-4]
    other = OTHER_MARK[mark]
    if mark not in valid_marks:
        # 1.234.567 or 1.234,5 proves a thousands separator. A 1,5 beside 1.321 can be a typing error.
        is_proven = any(mark in cell and cell.count(mark) + cell.count(other) > 1 for cell in cells)
        if is_proven or number_format.thousands == mark:
            return other
    else:
        is_proven = not all(map(_VALID_NUMBERS[other].fullmatch, cells))
        is_trusted = mark == number_format.trusted_mark and not _suggests_thousands(
            cells, mark, number_format
        )
        is_only_mark = not any(other in cell and _AMBIGUOUS_NUMBER.fullmatch(cell) for cell in cells)
        if (is_only_mark and (is_proven or is_trusted)) or number_format.is_declared:
            return mark
    raise NumberError(
        index, f"in which {mark!r} can be a decimal mark or a thousands separator; set ",
        Parameter("decimal", mark), " or ", Parameter("thousands", mark),
    )  # fmt: skip


def _suggests_thousands(cells: Sequence[str], mark: str, number_format: NumberFormat) -> bool:
    """Return whether the column has 950 beside 1.321, 12 beside 1.200, or only cells such as 20.000."""
    marked = [cell for cell in cells if mark in cell]
    unmarked = [cell.lstrip("+-") for cell in cells if mark not in cell and cell[-1].isdecimal()]
    if any(len(cell) >= 3 for cell in unmarked) or (unmarked and any(cell[-1] == "0" for cell in marked)):
        return True
    return not number_format.has_three_decimals and all(cell.endswith("000") for cell in marked)


def find_three_decimal_columns(values: np.ndarray) -> np.ndarray:
    """Return which columns of parsed `values` hold only whole numbers and numbers such as 1.321."""
    magnitudes = np.abs(np.where(np.isfinite(values), values, 0))
    is_ambiguous = (magnitudes >= 1) & (magnitudes < 1000)
    is_ambiguous &= np.abs(magnitudes - np.minimum(magnitudes, 1000).round(3)) < 1e-9
    return (is_ambiguous | (magnitudes == np.rint(magnitudes))).all(axis=0)


def needs_original_text(
    values: np.ndarray, sample: Iterable[str], number_format: NumberFormat, has_zero_group: bool
) -> bool:
    """Return whether `convert_numbers` could reject a column that passed `find_three_decimal_columns`.

    `sample` has the column's first cells, and `has_zero_group` says that some cell of the file ends in .000.
    """
    magnitudes = np.abs(values[np.isfinite(values)])
    is_whole = magnitudes == np.rint(magnitudes)
    if is_whole.all():
        is_doubtful = has_zero_group
    else:
        is_doubtful = (
            number_format.decimal != number_format.trusted_mark
            or is_whole.mean() > _MAX_WHOLE_FRACTION
            or magnitudes[is_whole].max(initial=0) > max(magnitudes[~is_whole].max(), 99)
        )
    return is_doubtful and not _DECIMAL_NUMBERS[number_format.decimal].search(
        "\n".join(map(str.strip, sample))
    )
