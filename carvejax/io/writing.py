"""Atomic writing of tables, and validation of output paths."""

import json
import math
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

lazy import duckdb
lazy import pandas as pd

from carvejax.errors import InputError
from carvejax.io.source import attribute_errors_to, connect_database
lazy from carvejax.results.metadata import append_metadata_columns

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".json")
PLOT_SUFFIXES = (".png", ".pdf", ".svg")


def validate_output_path(path: Path, suffixes: Collection[str], input_paths: Iterable[Path] = ()) -> None:
    """Raise `InputError` if `path` is an input, has none of `suffixes`, or cannot be written."""
    if any(path.exists() and input_path.exists() and path.samefile(input_path) for input_path in input_paths):
        raise InputError(f"{path}: this is an input and would be overwritten; choose another name")
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the name must end in one of {', '.join(suffixes)}")
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: this is not a file; choose another name")
    if not path.parent.is_dir():
        raise InputError(f"{path}: the directory {str(path.parent)!r} does not exist")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"{path}: the directory {str(path.parent)!r} is not writable")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and atomically rename it to `path` if the block raises no exception."""
    target_path = path.resolve()
    with tempfile.TemporaryDirectory(dir=target_path.parent, prefix=".carvejax-") as temporary_directory:
        temporary_path = Path(temporary_directory, "output" + path.suffix.lower())
        yield temporary_path
        if target_path.exists():
            shutil.copymode(target_path, temporary_path)
        os.replace(temporary_path, target_path)


def write_table(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write CSV, TSV, Parquet or JSON, by the extension, at full precision.

    A named index becomes the first column, and the settings in a summary's `attrs` become the last columns.
    In CSV and TSV, text that a spreadsheet would run as a formula gets a leading apostrophe. JSON is a list
    of rows, with null for a missing number and the strings "Infinity" and "-Infinity".
    """
    path = Path(path)
    with attribute_errors_to("path"):
        validate_output_path(path, TABLE_SUFFIXES)
    table = append_metadata_columns(table.reset_index(drop=not any(table.index.names)))
    with write_atomically(path) as temporary_path:
        if temporary_path.suffix == ".parquet":
            _write_parquet(table, temporary_path)
        elif temporary_path.suffix == ".json":
            rows = table.astype(object).where(table.notna(), None).to_dict("records")
            lines = (
                json.dumps({name: _encode_infinity(value) for name, value in row.items()}, ensure_ascii=False)
                for row in rows
            )
            temporary_path.write_text("[\n" + ",\n".join(lines) + "\n]\n", encoding="utf-8")
        else:
            text_columns = table.select_dtypes(exclude=["number", "bool"])
            table = table.assign(
                **{name: text_columns[name].map(_escape_spreadsheet_formula) for name in text_columns}
            ).rename(columns=_escape_spreadsheet_formula)
            table.to_csv(
                temporary_path, sep="," if temporary_path.suffix == ".csv" else "\t", index=False, na_rep="NA"
            )


def _write_parquet(table: pd.DataFrame, path: Path) -> None:
    try:
        with connect_database() as database:
            database.register("result", table)
            database.execute("COPY result TO ? (FORMAT parquet)", [str(path)])
    except duckdb.Error as error:
        raise OSError(f"the Parquet file cannot be written: {str(error).splitlines()[0]}") from None


def _encode_infinity(value: object) -> object:
    return json.dumps(value) if isinstance(value, float) and math.isinf(value) else value


def _escape_spreadsheet_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and len(cell) > 1 and cell[0] in "=+-@\t\r" else cell
