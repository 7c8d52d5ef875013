"""Detection of the separator, header row and decimal mark of a text file or sheet."""

import csv
import re
import statistics
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from compression import zstd
from dataclasses import dataclass, field, replace
from pathlib import Path

import duckdb

from carvejax.data.cell_patterns import looks_like_date, looks_numeric
from carvejax.errors import InputError, Parameter
from carvejax.io.cells import is_missing
from carvejax.io.decoding import detect_encoding, open_text
from carvejax.io.names import normalize_unicode
from carvejax.io.numbers import NumberFormat, detect_number_format
from carvejax.io.source import TableFile, build_read_error, connect_database

MAX_COLUMNS = 200_000
SAMPLE_ROW_COUNT = 1000
TEXT_ERRORS = (UnicodeError, OSError, EOFError, zlib.error, zstd.ZstdError, csv.Error, duckdb.Error)
_SAMPLE_CHARACTER_COUNT = 200_000
_QUOTED_CELL = re.compile(r'"[^"\n]*"')
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
_MAX_LINE_LENGTH = 30_000_000
# The header is among this many rows from the first that could be one.
_HEADER_CANDIDATE_COUNT = 20


@dataclass(frozen=True)
class Layout:
    """A table's layout. `names` has "" for a column without a header, and `header_row` counts from 1.

    `sample` has the first rows below the header. With `is_padded`, runs of spaces separate the cells. With
    `is_typed`, the file stores the type of each column. `encoding` is that of the first megabyte.
    """

    names: list[str]
    header_row: int
    sample: Sequence[Sequence[str]]
    number_format: NumberFormat = field(default_factory=NumberFormat)
    separator: str = ""
    is_padded: bool = False
    is_typed: bool = False
    encoding: str = "utf-8"
    sheet: str | None = None

    @property
    def decimal(self) -> str:
        return self.number_format.decimal


def build_layout(rows: Sequence[Sequence[str]], file: TableFile, separator: str = "") -> Layout:
    """Return the layout of the table whose first rows are `rows`."""
    header_index = _find_header_index(rows, file)
    names = [normalize_unicode(cell) for cell in rows[header_index]]
    body = [row for row in rows[header_index + 1 :] if any(cell.strip() for cell in row)]
    if body and all(len(row) == len(names) + 1 for row in body) and any(row[-1].strip() for row in body):
        names.insert(0, "")  # R writes row names under no header.
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{file}: {len(names):,} columns are over the limit of {MAX_COLUMNS:,}")
    cells = (cell for index, row in enumerate(body) for cell in (row[:200] if index else row))
    number_format = detect_number_format(cells, separator, file.decimal, file.thousands)
    return Layout(names, header_index + 1, rows[header_index + 1 :], number_format, separator)


def _find_header_index(rows: Sequence[Sequence[str]], file: TableFile) -> int:
    """Return the first row that names nearly every column, or a fuller row of names just below it.

    This skips titles, comments, export details and a row of group names.
    """
    filled_counts = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled_counts):
        raise InputError(f"{file}: there is no table, only empty rows")
    typical_width = statistics.median_high(filter(None, filled_counts))
    candidates = [
        index
        for index, count in enumerate(filled_counts)
        if count >= max(typical_width - 1, min(typical_width, 2))
        and not rows[index][0].startswith(("##", "# "))
    ]
    header_index = next(iter(candidates), 0)
    for index in candidates[1:_HEADER_CANDIDATE_COUNT]:
        if filled_counts[index] > filled_counts[header_index]:
            # A header that lacks one name, such as that of the row names, gives way only to strong evidence.
            needs_numbers = filled_counts[index] == filled_counts[header_index] + 1
            if not _is_row_of_names(rows[index], rows[index + 1 :], needs_numbers):
                break
            header_index = index
    return header_index


def _is_row_of_names(row: Sequence[str], rows_below: Sequence[Sequence[str]], needs_numbers: bool) -> bool:
    """Return whether `row` has only text that does not recur below it.

    With `needs_numbers`, its cells must also be distinct, and one must have only numbers below it.
    """
    numeric_column_count = 0
    for index, cell in enumerate(row[:200]):
        below = {cells[index] for cells in rows_below if index < len(cells) and not is_missing(cells[index])}
        if cell.strip() and (
            is_missing(cell) or looks_numeric(cell) or looks_like_date(cell) or cell in below
        ):
            return False
        numeric_column_count += bool(below) and all(map(looks_numeric, below))
    return not needs_numbers or (numeric_column_count > 0 and len(set(row)) == len(row))


def detect_text_layout(file: TableFile) -> Layout:
    try:
        encoding = detect_encoding(file)
        lines = _read_sample_lines(file, encoding)
        separator = file.separator or _detect_separator(lines)
        rows = list(split_lines(lines, separator))
    except TEXT_ERRORS as error:
        raise build_read_error(file, error) from None
    if separator == "\t":
        _split_header_at_spaces(rows)
    layout = build_layout(rows, file, separator)
    is_padded = separator == " " and any(
        line[0] == " " or "  " in line for line in lines[layout.header_row - 1 :]
    )
    return replace(layout, is_padded=is_padded, encoding=encoding)


def reject_nul_characters(text: str, file: TableFile, preceding_line_count: int = 0) -> None:
    if (index := text.find("\0")) >= 0:
        line_number = preceding_line_count + text.count("\n", 0, index) + 1
        raise InputError(
            f"{file}: line {line_number} has a NUL character, so the file is damaged or is not text; save it "
            "again, or set ",
            Parameter("encoding"),
            row=line_number,
        )


def _split_header_at_spaces(rows: list[list[str]]) -> None:
    """Split the row above the first full row at spaces, if that gives a name to each cell of a data row."""
    width = statistics.median_high([len(row) for row in rows if row] or [0])
    index = next((index for index, row in enumerate(rows) if len(row) >= width), 0)
    if index and any(map(looks_numeric, rows[index])):
        names = " ".join(rows[index - 1]).split()
        if len(names) in (width, sum(map(bool, rows[index]))):
            rows[index - 1] = names


def _read_sample_lines(file: TableFile, encoding: str) -> list[str]:
    lines: list[str] = []
    character_count = row_count = 0
    with open_text(file, encoding) as stream:
        while row_count < SAMPLE_ROW_COUNT and (character_count < _SAMPLE_CHARACTER_COUNT or row_count < 8):
            line = stream.readline(_MAX_LINE_LENGTH)
            if not line:
                break
            reject_nul_characters(line, file, len(lines))
            if len(line) == _MAX_LINE_LENGTH:
                raise InputError(f"{file}: a line is over the limit of {_MAX_LINE_LENGTH:,} characters")
            if line.startswith("##") and not row_count:
                # A VCF's metadata can outnumber the sampled rows, and says nothing about their layout.
                lines.append("\n")
                continue
            lines.append(line)
            row_count += 1
            character_count += len(line)
    return lines


def split_lines(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _detect_separator(lines: list[str]) -> str:
    """Return DuckDB's detected separator, corrected for spaces and for decimal commas.

    The rest of its detected dialect is not used, because it skips the rows above one that is too long,
    parses apostrophes as quotes, and fails on quoted cells between spaces.
    """
    with tempfile.TemporaryDirectory() as temporary_directory, connect_database() as database:
        sample = TableFile(Path(temporary_directory, "sample.csv"))
        sample.path.write_text(_QUOTED_CELL.sub("text", "".join(lines)), encoding="utf-8")
        [(separator,)] = database.execute(
            """SELECT Delimiter FROM sniff_csv(?, header = false, all_varchar = true, quote = '',
            comment = '', null_padding = true, max_line_size = ?)""",
            [sample.escaped_path, max(2_000_000, 4 * max(map(len, lines), default=0))],
        ).fetchall()
    rows = [row for row in split_lines(lines, separator) if any(row)]
    if not rows:
        return separator
    for candidate in "\t;|":
        if separator == "," and _is_in_every_full_row(candidate, rows):
            return candidate
    if statistics.median_high(map(len, rows)) == 1 or (separator == "," and _has_only_decimal_commas(lines)):
        return " "
    return separator


def _has_only_decimal_commas(lines: list[str]) -> bool:
    """Return whether, split at spaces, the lines form a table whose only commas are in numbers."""
    header, *body = filter(None, map(str.split, lines))
    return "," not in "".join(header) and all(
        len(row) - len(header) in (0, 1)
        and all(_DECIMAL_COMMA.fullmatch(cell) for cell in row if "," in cell)
        for row in body
    )


def _is_in_every_full_row(character: str, rows: list[list[str]]) -> bool:
    """Return whether every full-width row, split at commas, still contains `character`."""
    width = statistics.median_high(map(len, rows))
    return all(character in "".join(row) for row in rows if len(row) >= width)
