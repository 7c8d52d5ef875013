"""A table as an SQL query, for files too large to load."""

import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
from tqdm import tqdm

from carvejax.errors import InputError
from carvejax.io.decoding import BLOCK_SIZE, open_binary, open_text
from carvejax.io.layout import SAMPLE_ROW_COUNT, TEXT_ERRORS, Layout, detect_text_layout
from carvejax.io.loaders import PARQUET_SQL, read_parquet_names
from carvejax.io.source import FILE_TYPES, TableFile, build_read_error, convert_to_table_file
from carvejax.io.tables import TableLike, convert_to_frame, read_columns

MAX_BYTES = 100e9

_PROGRESS_BAR_FORMAT = "{desc}: {percentage:3.0f}% |{bar}| {elapsed}"
_CSV_SQL = """read_csv($path, auto_detect = false, header = false, skip = $skip, delim = $separator,
    quote = $quote, escape = $quote, compression = $compression, hive_partitioning = false,
    null_padding = true, strict_mode = false, nullstr = '\x01', columns = {columns})"""


@dataclass(frozen=True)
class Scan:
    """The query `rows_sql` has the columns c0, c1, ... in the order of `names`, and a boolean `ragged`.

    A ragged row has more or fewer cells than the header, or an unclosed quote. No name from the user enters
    the query's text. `min_row_count` is exact for frames and Parquet, and a low estimate from the size of a
    text file.
    """

    source: str
    names: list[str]
    sample: Sequence[Sequence[str]]
    rows_sql: str
    parameters: dict[str, Any]
    database: duckdb.DuckDBPyConnection
    min_row_count: int
    decimal: str = "."
    thousands: str | None = None
    is_text: bool = False
    compressed_file: TableFile | None = None

    def build_text_sql(self, index: int) -> str:
        return f"c{index}" if self.is_text else f"CAST(c{index} AS VARCHAR)"

    @property
    def _number_translation(self) -> tuple[str, str]:
        """The characters to replace in a number, and their replacements. One without a pair is deleted."""
        other_mark = "." if self.decimal == "," else ","
        return f"\u2212{self.decimal}{other_mark}", "-." if self.thousands else "-.,"

    def build_number_sql(self, index: int) -> str:
        """Return SQL for column `index` as a double, which is NULL for a cell that is not a number."""
        characters, replacements = self._number_translation
        number = (
            f"TRY_CAST(translate({self.build_text_sql(index)}, '{characters}', '{replacements}') AS DOUBLE)"
        )
        # Translation is slow, so it is only for the cells that need it.
        return number if self.decimal == "," else f"coalesce(TRY_CAST(c{index} AS DOUBLE), {number})"

    def normalize_numbers(self, cells: pd.Series) -> pd.Series:
        """Return the text of `cells` as `build_number_sql` parses it, with their digits unchanged."""
        characters, replacements = self._number_translation
        table = str.maketrans(characters[: len(replacements)], replacements, characters[len(replacements) :])
        return cells.fillna("").astype(str).str.strip().str.translate(table)

    def execute_statement(
        self, statement: str, progress: bool = False, verify: bool = True, **parameters: Any
    ) -> None:
        """Execute a statement that reads `rows_sql`. With `progress`, show a bar after one second.

        With `verify`, a second thread checks a compressed file's checksum and length meanwhile.
        """
        self.database.execute("SET enable_progress_bar = true")
        progress_bar = tqdm(
            total=100,
            desc=self.source,
            bar_format=_PROGRESS_BAR_FORMAT,
            delay=1,
            leave=False,
            disable=not progress,
        )
        cancelled = threading.Event()
        with progress_bar, ThreadPoolExecutor(2) as executor:
            futures: list[Future[Any]] = [
                executor.submit(self.database.execute, statement, self.parameters | parameters)
            ]
            if verify and self.compressed_file is not None:
                futures.append(executor.submit(_verify_stream, self.compressed_file, cancelled))
            try:
                while wait(futures, timeout=0.25).not_done:
                    progress_bar.update(max(self.database.query_progress() - progress_bar.n, 0))
                # Damage to the file is the cause of any error in its rows.
                for future in reversed(futures):
                    future.result()
            except KeyboardInterrupt:
                cancelled.set()
                self.database.interrupt()
                raise
            except duckdb.Error as error:
                raise _build_scan_error(self.source, error) from None


def _verify_stream(file: TableFile, cancelled: threading.Event) -> None:
    """Decompress `file` to its end. DuckDB ignores a gzip checksum, and the truncation of a zstd file."""
    try:
        with open_binary(file) as stream:
            while stream.read(BLOCK_SIZE) and not cancelled.is_set():
                pass
    except TEXT_ERRORS as error:
        raise build_read_error(file, error) from None


def _build_scan_error(source: str, error: duckdb.Error) -> InputError:
    if any(cause in str(error) for cause in ("quoted new lines", "Maximum line size", "unterminated quote")):
        return InputError(f"{source}: a cell has an unclosed quote or a line break; remove it")
    return build_read_error(source, error)


@contextmanager
def open_scan(database: duckdb.DuckDBPyConnection, table: TableLike, parameter: str) -> Iterator[Scan]:
    """Open `table`. `parameter` names a data frame in errors and in SQL, so it must not be user input."""
    if not isinstance(table, FILE_TYPES):
        yield _open_frame_scan(database, convert_to_frame(table), parameter, parameter)
        return
    file = convert_to_table_file(table)
    if file.file_format in ("workbook", "statistical"):
        frame = read_columns(file, lambda names: (range(len(names)), range(len(names))))
        yield _open_frame_scan(database, frame, parameter, str(file), frame.attrs["decimal"])
        return
    file.validate_path(MAX_BYTES)
    if file.file_format == "parquet":
        yield _open_parquet_scan(database, file)
    elif (layout := detect_text_layout(file)).encoding in ("utf-8", "utf-8-sig"):
        yield _open_text_scan(database, file, layout, str(file))
    else:
        with tempfile.TemporaryDirectory() as temporary_directory:
            copy = _copy_as_utf8(file, layout.encoding, Path(temporary_directory, "table.txt"))
            yield _open_text_scan(database, copy, layout, str(file))


def _build_column_names(column_count: int) -> list[str]:
    return [f"c{index}" for index in range(column_count)]


def _open_frame_scan(
    database: duckdb.DuckDBPyConnection, frame: pd.DataFrame, parameter: str, source: str, decimal: str = "."
) -> Scan:
    if frame.empty:
        raise InputError(f"{source}: the table has no rows")
    database.register(parameter, frame.set_axis(_build_column_names(frame.shape[1]), axis=1))
    names = [str(name) for name in frame.columns]
    sample = frame.head(SAMPLE_ROW_COUNT).map(str).to_numpy().tolist()
    rows_sql = f"SELECT *, false AS ragged FROM {parameter}"
    return Scan(source, names, sample, rows_sql, {}, database, len(frame), decimal)


def _open_parquet_scan(database: duckdb.DuckDBPyConnection, file: TableFile) -> Scan:
    names = read_parquet_names(database, file)
    rows_sql = (
        f"SELECT *, false AS ragged FROM {PARQUET_SQL} AS file({', '.join(_build_column_names(len(names)))})"
    )
    parameters = {"path": file.escaped_path}
    [(row_count,)] = database.execute(f"SELECT count(*) FROM ({rows_sql})", parameters).fetchall()
    sample = [
        list(map(str, row[:-1])) for row in database.execute(f"{rows_sql} LIMIT 100", parameters).fetchall()
    ]
    return Scan(str(file), names, sample, rows_sql, parameters, database, row_count)


def _copy_as_utf8(file: TableFile, encoding: str, path: Path) -> TableFile:
    try:
        with open_text(file, encoding) as source, open(path, "w", encoding="utf-8") as target:
            shutil.copyfileobj(source, target)
    except TEXT_ERRORS as error:
        raise build_read_error(file, error) from None
    return TableFile(path)


def _open_text_scan(
    database: duckdb.DuckDBPyConnection, file: TableFile, layout: Layout, source: str
) -> Scan:
    column_count = max(index for index, name in enumerate(layout.names) if name) + 1
    # A row that is too long fills the extra column. A row that is too short is padded with NULL.
    sql_columns = _build_column_names(column_count + 1)
    parameters = {
        "path": file.escaped_path,
        "skip": layout.header_row,
        "separator": "\x02" if layout.is_padded else layout.separator,
        "quote": "" if layout.is_padded else '"',
        "compression": file.compression,
    }
    if layout.is_padded:
        split_sql = ", ".join(
            f"trim(parts[{index + 1}], '\"') AS {cell}" for index, cell in enumerate(sql_columns)
        )
        lines_sql = _CSV_SQL.format(columns={"line": "VARCHAR"})
        table = (
            f"(SELECT {split_sql} FROM (SELECT regexp_extract_all(line, '\\S+') AS parts FROM {lines_sql}))"
        )
    else:
        table = _CSV_SQL.format(columns=dict.fromkeys(sql_columns, "VARCHAR"))
    # An unclosed quote takes the rest of the file into its cell, which is then the row's last.
    ragged_sql = (
        f"CASE WHEN {sql_columns[-2]} IS NULL THEN coalesce(trim(c0) <> '' OR c1 <> '', false) "
        f"WHEN contains({sql_columns[-2]}, chr(10)) THEN true "
        f"ELSE coalesce(trim({sql_columns[-1]}) <> '', false) END"
    )
    character_count = sum(len(cell) + 1 for row in layout.sample for cell in row)
    mean_line_length = 1 + character_count / max(len(layout.sample), 1)
    return Scan(
        source=source,
        names=layout.names[:column_count],
        sample=[row for row in layout.sample if len(row) >= column_count],
        rows_sql=f"SELECT *, {ragged_sql} AS ragged FROM {table}",
        parameters=parameters,
        database=database,
        min_row_count=int(
            file.path.stat().st_size / mean_line_length * (0.8 if file.compression == "none" else 2)
        ),
        decimal=layout.decimal,
        thousands=layout.number_format.thousands,
        is_text=True,
        compressed_file=None if file.compression == "none" else file,
    )
