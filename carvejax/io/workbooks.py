"""Loading of a sheet of a workbook."""

import datetime
from dataclasses import replace

import numpy as np
import pandas as pd
lazy import python_calamine

from carvejax.errors import InputError, format_name_list
from carvejax.io.cells import is_missing
from carvejax.io.layout import SAMPLE_ROW_COUNT, Layout, build_layout
from carvejax.io.names import find_name, normalize_unicode
from carvejax.io.source import CellLoader, TableFile, build_read_error, validate_cell_count


def open_workbook(file: TableFile) -> tuple[Layout, CellLoader]:
    sheet_name, rows = _read_sheet_rows(file)
    # A typed number has no decimal mark, so only the cells that are text decide the number format.
    sample = [[cell if isinstance(cell, str) else "0" for cell in row] for row in rows[:SAMPLE_ROW_COUNT]]
    layout = build_layout(sample, file)
    names = [normalize_unicode(_format_cell(cell, ".")) for cell in rows[layout.header_row - 1]]
    layout = replace(layout, names=names, sheet=sheet_name)

    def load_cells(indices: list[int], text_indices: list[int]) -> pd.DataFrame:
        columns = zip(*rows[layout.header_row :], strict=True)
        return pd.DataFrame(
            {
                index: _convert_column(column, layout.decimal, index in text_indices)
                for index, column in enumerate(columns)
            }
        )

    return layout, load_cells


def _convert_column(column: tuple[object, ...], decimal: str, as_text: bool) -> np.ndarray:
    """Return floats if every cell is a number or missing, and otherwise text as in a text file."""
    is_numeric = all(isinstance(cell, int | float) or is_missing(str(cell)) for cell in column)
    if is_numeric and not as_text:
        return np.array([cell if isinstance(cell, int | float) else np.nan for cell in column], float)
    return np.array([_format_cell(cell, decimal) for cell in column], object)


def _format_cell(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return cell.value if isinstance(cell, python_calamine.CellError) else str(cell)


def _read_sheet_rows(file: TableFile) -> tuple[str, list[list]]:
    """Return the name and the rows of `file.sheet`, or of the first visible sheet with a table."""
    try:
        with python_calamine.CalamineWorkbook.from_path(str(file.path)) as workbook:
            if file.sheet is None:
                visible = python_calamine.SheetVisibleEnum.Visible
                sheet_names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == visible]
            else:
                sheet_names = [
                    workbook.sheet_names[find_name(workbook.sheet_names, file.sheet, str(file), "sheet")]
                ]
            for sheet_name in sheet_names:
                sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
                if sheet.height > 1 and sheet.width > 1:
                    validate_cell_count(sheet.total_height, sheet.total_width + 1, file)
                    return sheet_name, sheet.to_python(skip_empty_area=False, preserve_errors=True)
    except python_calamine.CalamineError as error:
        raise build_read_error(file, error) from None
    raise InputError(f"{file}: there is no table with a header and rows in {format_name_list(sheet_names)}")
