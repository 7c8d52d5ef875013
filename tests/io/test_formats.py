"""Encodings, workbooks, typed files and damaged files."""

import datetime
import gzip
from compression import zstd

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import carvejax as cj
from carvejax.io import source, text_files

ROWS = "".join(f"s{index % 3},{index % 7 + 0.5},{index * index % 11}\n" for index in range(40))
TEXT = "site,x,y\n" + ROWS


def read_bytes(directory, content, name="t.csv", **options):
    (directory / name).write_bytes(content)
    return cj.read_table(cj.TableFile(directory / name, **options))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("label", ["Genève", "€", "µg"])
def test_short_file_is_decoded(tmp_path, encoding, label):
    table = read_bytes(tmp_path, f"y\tsite\r\n1\ta\r\n2\t{label}".encode(encoding))
    assert table.to_dict("list") == {"y": [1, 2], "site": ["a", label]}


def test_encoding_is_detected_past_first_block_or_given(tmp_path):
    text = "site,y\n" + f"{'a' * 1000},1\n" * 1100 + "Köln,2\n"
    assert read_bytes(tmp_path, text.encode("cp1252"))["site"].iloc[-1] == "Köln"
    assert read_bytes(tmp_path, "a,y\nŁódź,1\n".encode("cp1250"), encoding="cp1250")["a"].tolist() == ["Łódź"]


def corrupt_checksum(content):
    return content[:-8] + bytes([content[-8] ^ 1]) + content[-7:]


DAMAGED_FILES = {
    "truncated.csv.gz": (gzip.compress((TEXT + 40 * ROWS).encode())[:-20], "cannot be read"),
    "checksum.csv.gz": (corrupt_checksum(gzip.compress((TEXT + 40 * ROWS).encode())), "CRC"),
    "truncated.csv.zst": (zstd.compress(TEXT.encode())[:-5], "cannot be read"),
    "last_row.csv": (f"{TEXT}s1,2".encode(), "row 42 has only 2 of 3 cells"),
    "last_of_short_rows.csv": (f"{TEXT}s1,2\ns1,3".encode(), "row 43 has only 2 of 3 cells"),
    "shifted.txt": (f"{TEXT}s1,2\ns1,3\n".replace(",", " ").encode(), "row 43 has only 2 of 3 cells"),
    "open_quote.csv": (f'{TEXT}"s1,2,3\n{ROWS}'.encode(), "unclosed quote"),
    "two_quotes.csv": (f'{TEXT}"s1,2,3\n{ROWS}"s1,2,3\n'.encode(), "row 42 has an unclosed quote"),
    "nul.csv": (f"{TEXT}{40 * ROWS}s1,2\0\0,3\n".encode(), "line 1642 has a NUL"),
    "no_header.csv": (b"2.5,1.5\n3.5,4\n", "add a header"),
}


@pytest.mark.parametrize("name", DAMAGED_FILES)
def test_damaged_file_raises(tmp_path, name):
    content, message = DAMAGED_FILES[name]
    with pytest.raises(cj.InputError, match=f"{name}: .*{message}"):
        read_bytes(tmp_path, content, name)


def test_quoted_line_break_and_omitted_empty_cells_are_valid(tmp_path):
    table = read_bytes(tmp_path, f'{TEXT}"a, b, c\nd",1,2\ns1,2\ns2,3\n'.encode())
    assert len(table) == 43 and table["y"].isna().sum() == 2


def test_cell_limit_is_checked_before_parsing(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_CELLS", 100)
    monkeypatch.setattr(text_files, "_parse_cells", pytest.fail)
    with pytest.raises(cj.InputError, match="limit of 100 cells"):
        read_bytes(tmp_path, gzip.compress(TEXT.encode()), "t.csv.gz")


def test_appended_description_raises(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["x", "y"])
    for rows in (table.describe(), table.agg(["max"])):
        with pytest.raises(cj.InputError, match="row 42 holds the"):
            read_bytes(tmp_path, pd.concat([table, rows]).to_csv().encode())


@pytest.mark.parametrize(
    ("label", "statistic", "decimal_count", "is_first"),
    [
        ("Average", "mean", 1, False),
        ("Median", "median", 1, False),
        ("SD", "std", 2, False),
        ("Total", "sum", 1, True),
        ("N", "count", 0, False),
        ("Kaikki", "sum", 6, True),
        ("Keskiarvo", "mean", 6, False),
    ],
)
def test_summary_row_raises(tmp_path, label, statistic, decimal_count, is_first):
    x, y = read_bytes(tmp_path, TEXT.encode())[["x", "y"]].agg(statistic).round(decimal_count)
    rows = f"{label},{x},{y}\n{ROWS}" if is_first else f"{ROWS}{label},{x},{y}\n"
    with pytest.raises(cj.InputError, match=f"row {2 if is_first else 42} holds the"):
        read_bytes(tmp_path, f"site,x,y\n{rows}".encode())
    assert len(read_bytes(tmp_path, f"{TEXT}{label},6.5,9\n".encode())) == 41


@pytest.mark.parametrize(
    "text", [",a,b\nP0,AG,no\nP1,GG,yes\nP2,AA,yes\n", '"","a","b"\n"g1",2,1\n"g2",NA,NA\n"g3",3,1\n']
)
def test_data_row_is_not_taken_as_header(tmp_path, text):
    table = read_bytes(tmp_path, text.encode())
    assert list(table) == ["a", "b"] and len(table) == 3


def test_workbook_skips_hidden_sheet_and_rejects_error_cell(tmp_path):
    workbook = openpyxl.Workbook()
    hidden, visible = workbook.active, workbook.create_sheet("data")
    hidden.sheet_state, date = "hidden", datetime.date(2024, 1, 10)
    for row in (["x", "y"], ["#DIV/0!", 1], ["#REF!", 2]):
        hidden.append(row)
    for row in (["x", "day"], [950, date], [1.321, date], ["#N/A", date]):
        visible.append(row)
    workbook.save(tmp_path / "t.xlsx")
    table = cj.read_table(tmp_path / "t.xlsx")
    np.testing.assert_array_equal(table["x"], [950, 1.321, np.nan])
    assert table["day"].tolist() == ["2024-01-10"] * 3
    with pytest.raises(cj.InputError, match="column 'x' has '#DIV/0!' in row 2"):
        cj.read_table(cj.TableFile(tmp_path / "t.xlsx", sheet=hidden.title))


def test_parquet_keeps_column_types(tmp_path):
    columns = {"site": ["01", "1", "NA"], "tags": [[1], [2, 3], []], "y": [1.321, 950.0, None]}
    pl.DataFrame(columns).write_parquet(tmp_path / "t.parquet")
    table = cj.read_table(tmp_path / "t.parquet")
    assert table["site"].tolist() == columns["site"] and list(map(list, table["tags"])) == columns["tags"]
    np.testing.assert_array_equal(table["y"], [1.321, 950, np.nan])
    metadata = {"pandas": '{"columns": [{"name": "clinic", "pandas_type": "categorical"}]}'}
    pl.DataFrame({"clinic": [1, 2]}).write_parquet(tmp_path / "t.parquet", metadata=metadata)
    assert cj.read_table(tmp_path / "t.parquet")["clinic"].dtype == "category"


SURVEY = pd.DataFrame(
    {"dose": [3, 1, 2], "ill": [0, 1, 1], "scale": [1, 2, 3], "age": [30, 41, 99], "site": ["01", "1", ""]}
)
VALUE_LABELS = {
    "dose": {1: "low", 2: "medium", 3: "high"},
    "ill": {0: "well", 1: "ill"},
    "scale": {1: "worst", 3: "best"},
    "age": {99: "Refused"},
}


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_value_labels_keep_their_order(tmp_path, suffix):
    path = tmp_path / f"t.{suffix}"
    getattr(pyreadstat, f"write_{suffix}")(SURVEY, path, variable_value_labels=VALUE_LABELS)
    table = cj.read_table(path)
    assert table["dose"].tolist() == ["high", "low", "medium"] and not table["dose"].cat.ordered
    assert table["dose"].cat.categories.tolist() == ["low", "medium", "high"]
    assert table["ill"].max() == "ill" and table["scale"].tolist() == [1, 2, 3]
    assert table["age"].tolist() == [30, 41, "Refused"] and table["site"].fillna("").tolist() == [
        "01",
        "1",
        "",
    ]


def test_user_defined_missing_values_are_missing(tmp_path):
    pyreadstat.write_sav(
        SURVEY, tmp_path / "t.sav", missing_ranges={"age": [99]}, variable_value_labels=VALUE_LABELS
    )
    pyreadstat.write_dta(
        pd.DataFrame({"age": [30, 41, "a"]}), tmp_path / "t.dta", missing_user_values={"age": ["a"]}
    )
    for name in ("t.sav", "t.dta"):
        np.testing.assert_array_equal(cj.read_table(tmp_path / name)["age"], [30, 41, np.nan])


@pytest.mark.parametrize(
    ("suffix", "writer"), [("dta", "dta"), ("sav", "sav"), ("xpt", "xport"), ("por", "por")]
)
def test_statistical_file_is_read_whole_or_raises(tmp_path, suffix, writer):
    path = tmp_path / f"t.{suffix}"
    values = np.random.default_rng(0).integers(1000, size=(200, 3)) / 8
    getattr(pyreadstat, f"write_{writer}")(pd.DataFrame(values, columns=["A", "B", "C"]), path)
    np.testing.assert_allclose(cj.read_table(path), values, rtol=1e-14)
    path.write_bytes(path.read_bytes()[:-1001])
    with pytest.raises(cj.InputError, match=path.name):
        cj.read_table(path)
