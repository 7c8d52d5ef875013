"""Loading a whole table."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from carvejax.data.cell_patterns import looks_numeric
from carvejax.data.frames import convert_from_polars
from carvejax.errors import InputError, Parameter, format_name_list
from carvejax.io.binary_labels import encode_binary_labels
from carvejax.io.cells import (
    parse_column,
    parse_numbers,
    parse_text,
    parse_typed_text,
    reject_spreadsheet_errors,
)
from carvejax.io.layout import Layout
from carvejax.io.loaders import open_table
from carvejax.io.names import assign_roles, find_name
from carvejax.io.numbers import NumberFormat
from carvejax.io.source import FILE_TYPES, FileLike, TableFile, attribute_errors_to, convert_to_table_file
from carvejax.io.summary_rows import reject_summary_rows

_CATEGORICAL_REMEDY = (", or name the column in ", Parameter("categorical"), " if it holds labels")


class ColumnSelection(NamedTuple):
    """The indices of the columns to read, and of those among them that are read in a special way."""

    indices: Iterable[int]
    text_indices: Iterable[int]
    categorical_indices: Iterable[int] | None = None
    """Read as categorical. None means that the caller has no parameter `categorical`."""
    lenient_indices: Iterable[int] = ()
    """Returned as text if they cannot be parsed, so that the caller can handle the error of each."""


# A file, or a pandas or polars frame.
type TableLike = FileLike | pd.DataFrame
type Aliases = Mapping[str, Sequence[str]]
# Maps a table's column names to a `ColumnSelection`, or to its first two fields.
type ColumnSelector = Callable[[list[str]], ColumnSelection | tuple[Iterable[int], Iterable[int]]]


def read_table(file: FileLike, categorical: Iterable[str] = ()) -> pd.DataFrame:
    """Read a text, Parquet, Excel, Stata, SPSS or SAS table, and detect its layout.

    Parameters
    ----------
    file : path or TableFile
        A `TableFile` also gives the separator, decimal mark, sheet, thousands separator or encoding.
    categorical : names of columns
        Read as categorical columns of text, whatever they contain.

    Returns
    -------
    DataFrame
        Numeric and text columns, with NaN where a cell is missing. Parquet, Stata, SPSS and SAS columns
        keep their types. The index is the row's number in the file. A first column without a header holds
        row names and is left out, as are empty rows.

    Raises
    ------
    InputError
        If the file cannot be read, or a column of numbers is ambiguous or contains other text. Its `row` is
        the row's number in the file.
    """
    categorical = [categorical] if isinstance(categorical, str) else categorical

    def select_named_columns(names: list[str]) -> ColumnSelection:
        # Whole numbers and increasing numbers can be names, such as years and wavelengths.
        if all(map(looks_numeric, names)) and not all(map(str.isdecimal, names)) and names != sorted(names):
            raise InputError(f"{file}: the first row has only numbers; add a header with the columns' names")
        named_indices = [index for index, name in enumerate(names) if name]
        return ColumnSelection(named_indices, (), [find_name(names, name, str(file)) for name in categorical])

    with attribute_errors_to("file"):
        table = read_columns(convert_to_table_file(file), select_named_columns)
    table.attrs.clear()
    return table


def convert_to_frame(table: Any) -> pd.DataFrame:
    """Convert a pandas or polars frame to pandas, with a named index as a column."""
    frame = convert_from_polars(table)
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"expected a file name or a data frame; got {type(table).__name__}")
    has_named_index = any(name and name not in (*frame, "row") for name in frame.index.names)
    return frame.reset_index() if has_named_index else frame


def read_role_columns(
    table: TableLike,
    aliases: Aliases | Callable[[list[str]], Aliases],
    columns: Mapping[str, str],
    text_roles: Collection[str],
    ordered_roles: Collection[str] = (),
    binary_roles: Collection[str] = (),
) -> tuple[pd.DataFrame, dict[str, str], str]:
    """Return a frame with a column for each role found, their original names, and the table's name.

    The roles in `text_roles` are read as text and all others as numbers. Those in `binary_roles` may also
    have two labels such as yes and no; `attrs["events"]` describes their coding. `aliases` may depend on the
    columns' names. `attrs["other_names"]` has the columns without a role. See `assign_roles` for the rest.
    """
    source = str(table) if isinstance(table, FILE_TYPES) else "the table"
    roles: dict[str, int] = {}
    other_names: list[str] = []

    def select_columns(names: list[str]) -> tuple[Iterable[int], Iterable[int]]:
        known_aliases = aliases(names) if callable(aliases) else aliases
        roles.update(assign_roles(names, known_aliases, columns, source, ordered_roles=ordered_roles))
        other_names[:] = [name for index, name in enumerate(names) if index not in roles.values()]
        if not roles:
            raise InputError(
                f"{source}: none of its columns ({format_name_list(names)}) has a known name; use ",
                Parameter("columns"),
            )
        return roles.values(), [index for role, index in roles.items() if role in text_roles]

    if isinstance(table, FILE_TYPES):
        frame = read_columns(convert_to_table_file(table), select_columns)
        label_columns = []
    else:
        frame = convert_to_frame(table).reset_index(drop=True)
        indices, _ = select_columns([str(name) for name in frame.columns])
        label_columns = [parse_text(column) for _, column in frame.items() if column.dtype.kind == "O"]
        frame = frame.iloc[:, list(indices)]
    role_columns = dict(zip(roles, (column for _, column in frame.items()), strict=True))
    number_format = frame.attrs.get("number_format", NumberFormat())
    outcomes = {
        role: outcome
        for role in binary_roles
        if role in roles and (outcome := encode_binary_labels(role_columns[role], source))
    }
    for role, outcome in outcomes.items():
        role_columns[role] = pd.Series(outcome.values, frame.index, name=role_columns[role].name)
    parsed_columns = {
        role: parse_text(column) if role in text_roles else parse_numbers(column, source, number_format)
        for role, column in role_columns.items()
    }
    column_names = {role: str(column.name) for role, column in role_columns.items()}
    parsed_table = pd.DataFrame(parsed_columns)
    if not isinstance(table, FILE_TYPES):
        reject_summary_rows(parsed_table.select_dtypes("number"), label_columns, source)
    events = {role: outcome.description for role, outcome in outcomes.items()}
    parsed_table.attrs = {
        "sheet": frame.attrs.get("sheet"),
        "events": events,
        "other_names": tuple(other_names),
    }
    return parsed_table, column_names, source


def require_roles(table: pd.DataFrame, roles: Iterable[str], source: str) -> None:
    """Raise `InputError` if `table`, from `read_role_columns`, lacks one of `roles`."""
    for role in roles:
        if role not in table:
            raise InputError(
                f"{source}: no column has the role {role!r}; name it with ",
                Parameter("columns", {role: "COLUMN"}),
            )


def read_columns(file: TableFile, select_columns: ColumnSelector) -> pd.DataFrame:
    """Return the selected columns in the order given. The cells of other columns cause no error.

    `attrs` has the file's `decimal` mark, its `number_format` and its `sheet`.
    """
    layout, load_cells = open_table(file)
    try:
        selection = ColumnSelection(*select_columns(layout.names))
    except InputError as error:
        if layout.sheet is None or file.sheet is not None:
            raise
        remedy = (f" (this is the sheet {layout.sheet!r}; ", Parameter("sheet"), " chooses another)")
        raise InputError(*error.parts, *remedy, parameter=error.parameter, column=error.column) from None
    indices, lenient_indices = list(selection.indices), set(selection.lenient_indices)
    categorical_indices = set(selection.categorical_indices or ()).intersection(indices)
    text_indices = categorical_indices.union(selection.text_indices).intersection(indices)
    cells = load_cells(sorted(set(indices)), sorted(text_indices))
    cells.index = pd.RangeIndex(layout.header_row + 1, layout.header_row + 1 + len(cells), name="row")
    cells, texts = _clean_cells(cells, layout, text_indices, categorical_indices, file)
    categorical_remedy = () if selection.categorical_indices is None else _CATEGORICAL_REMEDY
    parsed_columns = {}
    for index in sorted(set(texts).intersection(indices)):
        text = texts[index].rename(layout.names[index])
        try:
            if index in text_indices:
                reject_spreadsheet_errors(text, str(file))
            elif not layout.is_typed:
                parsed_columns[index] = parse_column(
                    text, str(file), layout.number_format, *categorical_remedy
                )
        except InputError:
            if index not in lenient_indices:
                raise
    parsed_columns |= {index: cells[index].astype("category") for index in categorical_indices}
    table = _replace_columns(cells, parsed_columns)[indices]
    reject_summary_rows(table.select_dtypes("number", "timedelta"), list(texts.values()), str(file))
    table.columns = [layout.names[index] for index in indices]
    table.attrs = {"decimal": layout.decimal, "number_format": layout.number_format, "sheet": layout.sheet}
    return table


def _clean_cells(
    cells: pd.DataFrame,
    layout: Layout,
    text_indices: set[int],
    categorical_indices: set[int],
    file: TableFile,
) -> tuple[pd.DataFrame, dict[int, pd.Series]]:
    """Return `cells` with parsed text and without empty rows, and the text columns by index."""
    texts = {}
    for index, dtype in cells.dtypes.items():
        if dtype.kind != "O" and index not in text_indices:
            continue
        if not layout.is_typed:
            texts[index] = parse_text(cells[index], index in categorical_indices)
        elif dtype.name != "category" and (
            index in text_indices or pd.api.types.infer_dtype(cells[index]) == "string"
        ):
            texts[index] = parse_typed_text(cells[index])
    cells = _replace_columns(cells, texts)
    if not layout.is_typed:
        is_filled = cells.notna().to_numpy().any(axis=1)
        cells = cells if is_filled.all() else cells[is_filled]
        _require_headers(cells, layout.names, file)
    if cells.empty:
        raise InputError(f"{file}: there are no rows below the header")
    return cells, {index: cells[index] for index in texts}


def _replace_columns(cells: pd.DataFrame, replacements: dict[int, pd.Series]) -> pd.DataFrame:
    if not replacements:
        return cells
    unchanged = cells.drop(columns=list(replacements))
    return pd.concat([unchanged, pd.DataFrame(replacements)], axis=1)[cells.columns]


def _require_headers(cells: pd.DataFrame, names: list[str], file: TableFile) -> None:
    first_named_index = next((index for index, name in enumerate(names) if name), 0)
    for index in range(first_named_index, cells.shape[1]):
        has_header = index < len(names) and names[index]
        if not has_header and (row := cells[index].first_valid_index()) is not None:
            raise InputError(
                f"{file}: row {row} has {str(cells.at[row, index])!r} in column {index + 1}, which has no "
                "header; name the column, or put quotes around a cell that contains the separator",
                row=int(row),
            )
