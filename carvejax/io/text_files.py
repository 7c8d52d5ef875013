"""Loading of a delimited text file, with checks that it is whole."""

import re
import warnings
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from carvejax.data.cell_patterns import is_zero_padded, looks_numeric
from carvejax.errors import InputError
from carvejax.io.cells import MISSING_TOKENS, has_region_code
from carvejax.io.decoding import BLOCK_SIZE, detect_encoding, open_text
from carvejax.io.layout import TEXT_ERRORS, Layout, detect_text_layout, reject_nul_characters, split_lines
from carvejax.io.numbers import find_three_decimal_columns, needs_original_text
from carvejax.io.source import MAX_BYTES, CellLoader, TableFile, build_read_error, validate_cell_count

# Most columns show within this many rows that they have no thousands separators.
_SCREENED_ROW_COUNT = 20


class _TextSummary(NamedTuple):
    encoding: str
    line_count: int
    has_final_newline: bool
    has_zero_group: bool
    """Whether a cell ends in the decimal mark and 000."""
    has_full_rows: bool
    """Whether the count of separators proves that no row is short."""


def open_text_file(file: TableFile) -> tuple[Layout, CellLoader]:
    layout = detect_text_layout(file)
    column_count = max([len(layout.names), *map(len, layout.sample)])

    def load_cells(indices: list[int], text_indices: list[int]) -> pd.DataFrame:
        try:
            summary = _summarize_text(file, layout, column_count)
            text_indices = [*text_indices, *_find_zero_padded_columns(layout, indices)]
            parse_cells = partial(_parse_cells, file, layout, summary.encoding, column_count)
            cells = parse_cells(dtype=dict.fromkeys(text_indices, object) or None)
            _require_whole_rows(file, layout, summary, cells)
            if doubtful_indices := _find_doubtful_columns(cells, indices, text_indices, layout, summary):
                texts = parse_cells(dtype=object, na_filter=False, usecols=doubtful_indices)
                cells = pd.concat([cells.drop(columns=doubtful_indices), texts], axis=1)[cells.columns]
        except (*TEXT_ERRORS, pd.errors.ParserError, pd.errors.ParserWarning) as error:
            raise build_read_error(file, error) from None
        return cells

    return layout, load_cells


def _summarize_text(file: TableFile, layout: Layout, column_count: int) -> _TextSummary:
    """Stream the whole file, which verifies its checksum and enforces the limits before it is loaded."""
    encoding = detect_encoding(file, MAX_BYTES["text"])
    zero_group = re.compile(re.escape(layout.decimal) + r"000(?!\d)")
    newline_count, character_count, separator_count = layout.header_row, 0, 0
    has_zero_group, has_final_newline, has_full_rows = False, True, layout.separator != " "
    with open_text(file, encoding) as stream:
        for _ in range(layout.header_row):
            stream.readline()
        while block := stream.read(BLOCK_SIZE) + stream.readline(BLOCK_SIZE):
            reject_nul_characters(block, file, newline_count)
            newline_count, character_count = newline_count + block.count("\n"), character_count + len(block)
            validate_cell_count(newline_count - layout.header_row, column_count, file)
            file.validate_size(character_count, MAX_BYTES["text"])
            separator_count += block.count(layout.separator)
            has_full_rows = has_full_rows and '"' not in block
            has_zero_group = has_zero_group or zero_group.search(block) is not None
            has_final_newline = block.endswith("\n")
    line_count = newline_count + (not has_final_newline)
    has_full_rows &= separator_count == (line_count - layout.header_row) * (column_count - 1)
    return _TextSummary(encoding, line_count, has_final_newline, has_zero_group, has_full_rows)


def _parse_cells(
    file: TableFile, layout: Layout, encoding: str, column_count: int, **options: Any
) -> pd.DataFrame:
    # DuckDB's time and memory grow steeply with the number of columns, so pandas loads whole tables.
    with open_text(file, encoding) as stream, warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)
        return pd.read_csv(
            stream,
            sep=r"\s+" if layout.separator == " " else layout.separator,
            decimal=layout.decimal,
            header=None,
            names=range(column_count),
            index_col=False,
            skiprows=layout.header_row,
            na_values=MISSING_TOKENS,
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
            **options,
        )


def _find_zero_padded_columns(layout: Layout, indices: list[int]) -> set[int]:
    return {
        index for row in layout.sample for index, cell in enumerate(row) if is_zero_padded(cell)
    }.intersection(indices)


def _find_doubtful_columns(
    cells: pd.DataFrame, indices: list[int], text_indices: list[int], layout: Layout, summary: _TextSummary
) -> list[int]:
    """Return the columns in which pandas may have misread a thousands separator or the label "NA"."""
    kinds = [dtype.kind for dtype in cells.dtypes]
    doubtful_indices = [
        index
        for index in indices
        if kinds[index] == "O"
        and cells[index].hasnans
        and (index in text_indices or has_region_code(cells[index].unique()))
    ]
    candidates = np.array([index for index in indices if kinds[index] == "f"], int)
    if layout.number_format.is_declared or not len(candidates):
        return doubtful_indices
    for rows in (cells.iloc[:_SCREENED_ROW_COUNT], cells):
        values = rows.iloc[:, candidates].to_numpy(float)
        is_candidate = find_three_decimal_columns(values)
        candidates, values = candidates[is_candidate], values[:, is_candidate]
    for index, column_values in zip(candidates.tolist(), values.T, strict=True):
        sample = (row[index] for row in layout.sample if index < len(row))
        if needs_original_text(column_values, sample, layout.number_format, summary.has_zero_group):
            doubtful_indices.append(index)
    return doubtful_indices


def _require_whole_rows(file: TableFile, layout: Layout, summary: _TextSummary, cells: pd.DataFrame) -> None:
    """Raise `InputError` for a row that was cut short, or for a stray quote that joins several rows.

    Some programs omit the empty cells that end a row, so several short rows are valid, except with spaces.
    """
    width = max((index + 1 for index, name in enumerate(layout.names) if name), default=1)
    has_joined_lines = summary.line_count != layout.header_row + len(cells)
    if summary.has_full_rows or not (has_joined_lines or cells[width - 1].hasnans):
        return
    short_rows: list[tuple[int, int]] = []
    with open_text(file, summary.encoding) as stream:
        for row_number, row in islice(
            enumerate(split_lines(stream, layout.separator), 1), layout.header_row, None
        ):
            if len(row) < width and "".join(row).strip():
                short_rows.append((row_number, len(row)))
            if has_joined_lines and _joins_rows(row, layout.separator, width):
                raise InputError(
                    f"{file}: row {row_number} has an unclosed quote, which joins it to the rows below; "
                    "remove or double the quote",
                    row=row_number,
                )
    is_truncated = bool(short_rows) and short_rows[-1][0] == row_number and not summary.has_final_newline
    if is_truncated or len(short_rows) == 1 or (short_rows and layout.separator == " "):
        row_number, cell_count = short_rows[-1]
        raise InputError(
            f"{file}: row {row_number} has only {cell_count} of {width} cells, so the file may be truncated; "
            "complete the row, with NA for a missing value, or delete it",
            row=row_number,
        )


def _joins_rows(row: list[str], separator: str, width: int) -> bool:
    """Return whether `row` spans lines that are each a full row, with numbers in a common column if any."""
    lines = [line.split(separator) for line in separator.join(row).split("\n") if line.strip()]
    if len(lines) < 2 or any(len(line) < width for line in lines):
        return False
    first, last = (
        {index for index, cell in enumerate(line) if looks_numeric(cell)} for line in (lines[0], lines[-1])
    )
    return first == last or not first.isdisjoint(last)
