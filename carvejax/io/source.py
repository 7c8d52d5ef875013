"""A table file with its reading options, and errors from reading it."""

import codecs
import glob
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

lazy import duckdb
lazy import pandas as pd

from carvejax.errors import InputError, Parameter
lazy from carvejax.data import validation

MAX_BYTES = {"text": 4e9, "parquet": 2e9, "workbook": 2e8, "statistical": 4e9}
MAX_CELLS = 250_000_000
STATISTICAL_READERS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
"""The function of pyreadstat for each suffix."""

# Maps the indices of the columns in use, and of those to keep as text, to the rows below the header. The
# columns are labelled by index, and a loader may return more of them.
type CellLoader = Callable[[list[int], list[int]], pd.DataFrame]

_FORMATS_BY_SUFFIX = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "workbook"),
    **dict.fromkeys(STATISTICAL_READERS, "statistical"),
}
_COMPRESSIONS_BY_SUFFIX = {".gz": "gzip", ".bgz": "gzip", ".zst": "zstd"}
_ARCHIVE_SUFFIXES = (".zip", ".bz2", ".xz", ".7z", ".tar")


@dataclass(frozen=True)
class TableFile:
    """A path and its reading options. An option that is None is detected from the file."""

    path: Path
    separator: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    thousands: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path))
        validation.validate_choice("decimal", self.decimal, (None, ".", ","))
        validation.validate_choice("thousands", self.thousands, (None, ".", ","))
        if self.thousands is not None and self.thousands == self.decimal:
            raise InputError(
                Parameter("thousands"), " and ", Parameter("decimal"), " must be different marks"
            )
        if self.encoding is not None:
            object.__setattr__(self, "encoding", _find_text_encoding(self.encoding))
        if self.separator is not None and len(self.separator.encode()) != 1:
            raise InputError(Parameter("separator"), f" must be one ASCII character; got {self.separator!r}")

    def __str__(self) -> str:
        return str(self.path)

    @property
    def file_format(self) -> str:
        return _FORMATS_BY_SUFFIX.get(self.path.suffix.lower(), "text")

    @property
    def compression(self) -> str:
        """One of "gzip", "zstd" and "none", which are also DuckDB's names."""
        return _COMPRESSIONS_BY_SUFFIX.get(self.path.suffix.lower(), "none")

    @property
    def escaped_path(self) -> str:
        """The path for DuckDB, which would otherwise expand *, ? and [ or parse it as a URL."""
        return glob.escape(str(self.path.absolute()))

    def validate_path(self, max_bytes: float) -> None:
        if not self.path.is_file():
            cause = "is a directory or a pipe, not a regular file" if self.path.exists() else "does not exist"
            raise InputError(f"{self}: {cause}")
        if self.path.suffix.lower() in _ARCHIVE_SUFFIXES:
            raise InputError(f"{self}: only gzip and zstd compression are supported; extract the file first")
        byte_count = self.path.stat().st_size
        if byte_count == 0:
            raise InputError(f"{self}: the file is empty")
        self.validate_size(byte_count, max_bytes)

    def validate_size(self, byte_count: int, max_bytes: float) -> None:
        if byte_count > max_bytes:
            raise InputError(
                f"{self}: {byte_count / 1e9:.3g} GB is over the limit of {max_bytes / 1e9:g} GB; "
                "keep only the rows and columns needed"
            )


def _find_text_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError, TypeError, UnicodeError:
        raise InputError(
            Parameter("encoding"), f" must be a text encoding, such as cp1250; got {name!r}"
        ) from None
    return codecs.lookup(name).name


def validate_cell_count(row_count: int, column_count: int, file: TableFile) -> None:
    if row_count * column_count > MAX_CELLS:
        raise InputError(
            f"{file}: the table is over the limit of {MAX_CELLS:,} cells; keep only those needed"
        )


FileLike = str | os.PathLike[str] | TableFile
FILE_TYPES = (str, os.PathLike, TableFile)


def convert_to_table_file(file: FileLike) -> TableFile:
    return file if isinstance(file, TableFile) else TableFile(Path(file))


def connect_database() -> duckdb.DuckDBPyConnection:
    """Open an in-memory database that prints nothing, writes no temporary file and loads no extension."""
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
            # A dropped table's memory is then returned to the system, before Python needs it.
            "allocator_bulk_deallocation_flush_threshold": "32MB",
        }
    )
    database.execute("SET enable_progress_bar_print = false")
    return database


def build_read_error(source: object, error: Exception) -> InputError:
    """Convert an exception from a reader to a one-line `InputError` that names `source`."""
    if isinstance(error, UnicodeError) or "Invalid unicode" in str(error):
        return InputError(
            f"{source}: the text cannot be decoded; save it as UTF-8 (in Excel, 'CSV UTF-8'), or set ",
            Parameter("encoding"),
        )
    if "EOF inside string" in str(error):
        return InputError(f"{source}: the file ends inside an unclosed quote; remove or double the quote")
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return InputError(f"{source}: the file cannot be read: {' '.join(lines[:3])[:300]}")


@contextmanager
def attribute_errors_to(parameter: str) -> Iterator[None]:
    """Set `error.parameter` on any `InputError` from the block that has none."""
    try:
        yield
    except InputError as error:
        error.parameter = error.parameter or parameter
        raise
