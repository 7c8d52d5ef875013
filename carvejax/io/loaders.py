"""The choice of a loader by the file's format, and loading of Parquet files."""

import json

import duckdb
import pandas as pd

from carvejax.io.layout import Layout
from carvejax.io.source import (
    MAX_BYTES,
    CellLoader,
    TableFile,
    build_read_error,
    connect_database,
    validate_cell_count,
)
from carvejax.io.statistical_files import open_statistical_file
from carvejax.io.text_files import open_text_file
from carvejax.io.workbooks import open_workbook

PARQUET_SQL = "read_parquet($path, hive_partitioning = false)"


def open_table(file: TableFile) -> tuple[Layout, CellLoader]:
    file.validate_path(MAX_BYTES[file.file_format])
    openers = {
        "text": open_text_file,
        "parquet": _open_parquet,
        "workbook": open_workbook,
        "statistical": open_statistical_file,
    }
    return openers[file.file_format](file)


def read_parquet_names(database: duckdb.DuckDBPyConnection, file: TableFile) -> list[str]:
    try:
        schema = database.execute(f"DESCRIBE FROM {PARQUET_SQL}", {"path": file.escaped_path}).fetchall()
    except duckdb.Error as error:
        raise build_read_error(file, error) from None
    return ["" if row[0].startswith("__index_level_") else row[0] for row in schema]


def _read_categorical_names(database: duckdb.DuckDBPyConnection, file: TableFile) -> set[str]:
    """Return the columns that pandas saved as categorical, which DuckDB returns as plain numbers or text."""
    query = "SELECT value FROM parquet_kv_metadata(?) WHERE key = 'pandas'"
    return {
        column["name"]
        for (value,) in database.execute(query, [file.escaped_path]).fetchall()
        for column in json.loads(value)["columns"]
        if column["pandas_type"] == "categorical"
    }


def _open_parquet(file: TableFile) -> tuple[Layout, CellLoader]:
    with connect_database() as database:
        names = read_parquet_names(database, file)

    def load_cells(indices: list[int], text_indices: list[int]) -> pd.DataFrame:
        try:
            with connect_database() as database:
                query, parameters = f"FROM {PARQUET_SQL}", {"path": file.escaped_path}
                [(row_count,)] = database.execute(f"SELECT count(*) {query}", parameters).fetchall()
                validate_cell_count(row_count, len(indices), file)
                positions = ", ".join(f"#{index + 1}" for index in indices)
                cells = (
                    database.execute(f"SELECT {positions} {query}", parameters).df().set_axis(indices, axis=1)
                )
                categorical_names = _read_categorical_names(database, file)
        except (duckdb.Error, json.JSONDecodeError) as error:
            raise build_read_error(file, error) from None
        return cells.astype({index: "category" for index in indices if names[index] in categorical_names})

    return Layout(names, 0, (), is_typed=True), load_cells
