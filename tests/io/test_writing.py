import csv
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import carvejax as cj
from carvejax.io.writing import write_atomically

TABLE = pd.DataFrame(
    {"estimate": [-1 / 3, np.nan], "upper": [np.inf, 2e-300], "flag": [True, False]},
    pd.Index(["=cmd()", 'é, "b"'], name="name"),
)


@pytest.mark.parametrize(("name", "separator"), [("t.csv", ","), ("t.TSV", "\t")])
def test_text_output_is_exact_and_escapes_formulas(tmp_path, name, separator):
    cj.write_table(TABLE, tmp_path / name)
    with open(tmp_path / name, encoding="utf-8", newline="") as file:
        assert list(csv.reader(file, delimiter=separator)) == [
            ["name", "estimate", "upper", "flag"],
            ["'=cmd()", repr(-1 / 3), "inf", "True"],
            ['é, "b"', "NA", "2e-300", "False"],
        ]


def test_json_is_strict_and_parquet_is_typed(tmp_path):
    cj.write_table(TABLE, tmp_path / "t.json")
    cj.write_table(TABLE, tmp_path / "t.parquet")
    rows = [
        {"name": "=cmd()", "estimate": -1 / 3, "upper": np.inf, "flag": True},
        {"name": 'é, "b"', "estimate": None, "upper": 2e-300, "flag": False},
    ]
    assert pl.read_parquet(tmp_path / "t.parquet").to_dicts() == rows
    rows[0]["upper"] = "Infinity"
    assert json.loads((tmp_path / "t.json").read_bytes(), parse_constant=pytest.fail) == rows


def test_failed_write_keeps_old_file_and_removes_temporary_files(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("old")
    with pytest.raises(OSError, match="disk full"), write_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise OSError("disk full")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("t.csv", "old")]


def test_replaced_file_keeps_its_mode(tmp_path):
    path = tmp_path / "t.csv"
    path.touch(0o600)
    cj.write_table(TABLE, path)
    assert path.stat().st_mode & 0o777 == 0o600 and path.stat().st_size


def test_failed_parquet_write_raises_os_error(tmp_path):
    with pytest.raises(OSError, match="Parquet file cannot be written"):
        cj.write_table(pd.DataFrame({"a": [1j]}), tmp_path / "t.parquet")
