import gzip
from compression import zstd

import numpy as np
import pandas as pd
import pytest

import carvejax as cj
from carvejax.io import source

CLEAN_CSV = "name,dose,y\ncafé,0.125,1200\nb,-1.5,3\nc,2.25,15\nd,0.003,7\n"
EXPECTED_ROWS = [["café", 0.125, 1200], ["b", -1.5, 3], ["c", 2.25, 15], ["d", 0.003, 7]]
SEMICOLON_CSV = CLEAN_CSV.replace(",", ";").replace(".", ",")
TEXT_VARIANTS = {
    "clean": CLEAN_CSV,
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "spaces": CLEAN_CSV.replace(",", " "),
    "padded": "  " + CLEAN_CSV.replace(",", "   "),
    "spaces in header over tabs": CLEAN_CSV.replace(",", " ", 2).replace(",", "\t"),
    "title of three words over tabs": "The final data\n" + CLEAN_CSV.replace(",", "\t"),
    "decimal commas between spaces": SEMICOLON_CSV.replace(";", " "),
    "decimal commas": SEMICOLON_CSV,
    "title above decimal commas": "Trial 7, final\n\n" + SEMICOLON_CSV,
    "byte-order mark and CRLF": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "title padded with separators": "Results,,\n,,\n" + CLEAN_CSV,
    "comments": "# exported, by a tool, today\n" + CLEAN_CSV,
    "group names": "Who,Measured,\n" + CLEAN_CSV,
    "blank rows": CLEAN_CSV.replace("\nb", "\n\n  \n,,\nb") + "\n\n",
    "trailing separator": CLEAN_CSV.replace("\n", ",\n"),
    "spaces around cells": CLEAN_CSV.replace(",", " , "),
    "decomposed accent": CLEAN_CSV.replace("é", "e\u0301"),
    "typographic minus": CLEAN_CSV.replace("-", "\u2212"),
    "row names from pandas": pd.DataFrame(EXPECTED_ROWS, columns=["name", "dose", "y"]).to_csv(),
    "row names from R": 'name dose y\n"1" café 0.125 1200\n"2" b -1.5 3\n"3" c 2.25 15\n"4" d 0.003 7\n',
}


def write_file(directory, text, name="table.csv"):
    path = directory / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def assert_expected_table(table):
    assert list(table) == ["name", "dose", "y"]
    assert table.to_numpy().tolist() == EXPECTED_ROWS


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_read_table_detects_text_layout(tmp_path, variant):
    assert_expected_table(cj.read_table(write_file(tmp_path, TEXT_VARIANTS[variant])))


def test_read_table_detects_semicolons_outnumbered_by_decimal_commas(tmp_path):
    table = cj.read_table(write_file(tmp_path, "a;b\n1,5;2,5\n3,5;4,25\n"))
    assert table.to_dict("list") == {"a": [1.5, 3.5], "b": [2.5, 4.25]}


def test_read_table_reads_gzip_parquet_and_workbook(tmp_path):
    frame = pd.DataFrame(EXPECTED_ROWS, columns=["name", "dose", "y"])
    cj.write_table(frame, tmp_path / "t.parquet")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as workbook:
        pd.DataFrame({"notes": ["none"]}).to_excel(workbook, sheet_name="Notes", index=False)
        frame.to_excel(workbook, sheet_name="Data", index=False, startrow=2, startcol=1)
        workbook.sheets["Data"]["A1"] = "A title"
        (frame[["dose", "y"]] * 2).to_excel(workbook, sheet_name="Doubled", index=False)
    write_file(tmp_path, gzip.compress(CLEAN_CSV.encode()), "t.CSV.GZ")
    write_file(tmp_path, zstd.compress(CLEAN_CSV.encode()), "t.csv.zst")
    for name in ("t.parquet", "t.xlsx", "t.CSV.GZ", "t.csv.zst"):
        assert_expected_table(cj.read_table(tmp_path / name))
    assert cj.read_table(cj.TableFile(tmp_path / "t.xlsx", sheet="doubled"))["y"].tolist() == [
        2400,
        6,
        30,
        14,
    ]


def test_file_name_is_not_parsed_as_glob_or_sql(tmp_path):
    cj.write_table(pd.DataFrame({"a": [9]}), tmp_path / "o'x1.parquet")
    cj.write_table(pd.DataFrame({"a": [1]}), tmp_path / "o'x[1].parquet")
    assert cj.read_table(tmp_path / "o'x[1].parquet")["a"].tolist() == [1]


def test_read_table_parses_missing_values_and_numbers_rows(tmp_path):
    text = "Title\nx,drug,code,ok\n1,None,01,TRUE\nNA,low,02,false\n\n"
    text += "n/a,.,01,TRUE\n#N/A,low,3,\n0.1,NULL,3,TRUE\n"
    table = cj.read_table(write_file(tmp_path, text), categorical=["CODE"])
    assert table.index.tolist() == [3, 4, 6, 7, 8]
    np.testing.assert_array_equal(table["x"], [1, np.nan, np.nan, np.nan, 0.1])
    np.testing.assert_array_equal(table["ok"], [1, 0, 1, np.nan, 1])
    assert table["drug"].fillna("").tolist() == ["None", "low", "", "low", ""]
    assert table["code"].tolist() == ["01", "02", "01", "3", "3"]


def test_round_trip_keeps_full_precision(tmp_path):
    values = np.random.default_rng(0).standard_normal((50, 2)) * 1e-7
    cj.write_table(pd.DataFrame(values, columns=["a", "b"]), tmp_path / "t.tsv")
    np.testing.assert_array_equal(cj.read_table(tmp_path / "t.tsv"), values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN_CSV.replace("2.25", "about 2"), "column 'dose' has 'about 2' in row 4"),
        (CLEAN_CSV.replace("2.25", "#DIV/0!"), "column 'dose' has '#DIV/0!' in row 4"),
        ('a,b\n1,"1,200"\n2,"3,400"\n', "column 'b' has '1,200' in row 2.*thousands"),
        ("a\tb\n1\t1,200\n2\t3,400\n", "column 'b' has '1,200' in row 2.*decimal=',' or thousands=','$"),
        ("a,b\n1,12%\n2,14%\n", "column 'b' has '12%'"),
        (SEMICOLON_CSV.replace("1200", "1.200"), "column 'y' has '1.200'"),
        (CLEAN_CSV + "e,1,2,3\n", "row 6 has .* in column 4, which has no header"),
        (CLEAN_CSV + "1,1,2\n" * 2000 + "e,1,2,3\n", "Expected 3 fields"),
        (CLEAN_CSV + "Total,0.878,1225\n", "row 6 holds the totals"),
        ("a,b\n", "no rows below the header"),
        ("\n\n", "only empty rows"),
        ("", "is empty"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_read_table_error_names_file_and_cause(tmp_path, text, message):
    with pytest.raises(cj.InputError, match=f"table.csv: .*{message}") as exception:
        cj.read_table(write_file(tmp_path, text))
    assert "\n" not in str(exception.value)


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.csv.gz", "t.csv.zst", "t.zip"])
def test_read_table_rejects_content_that_mismatches_extension(tmp_path, name):
    with pytest.raises(cj.InputError, match=name):
        cj.read_table(write_file(tmp_path, CLEAN_CSV, name))


def test_read_table_enforces_size_limits(tmp_path, monkeypatch):
    with open(tmp_path / "huge.csv", "wb") as file:
        file.truncate(5 * 10**9)
    with pytest.raises(cj.InputError, match="5 GB is over the limit of 4 GB"):
        cj.read_table(tmp_path / "huge.csv")
    (tmp_path / "huge.csv").unlink()
    monkeypatch.setattr(source, "MAX_CELLS", 11)
    with pytest.raises(cj.InputError, match="limit of 11 cells"):
        cj.read_table(write_file(tmp_path, CLEAN_CSV))


@pytest.mark.parametrize(
    ("text", "expected_fields"),
    [
        (CLEAN_CSV.replace("2.25", "about 2"), ("file", 4, "dose")),
        (CLEAN_CSV.replace("1200", '"1,200"'), ("decimal", 2, "y")),
        (CLEAN_CSV + "Total,0.878,1225\n", ("file", 6, None)),
        ("", ("file", None, None)),
    ],
    ids=["text", "thousands separator", "totals", "empty"],
)
def test_read_table_error_sets_fields(tmp_path, text, expected_fields):
    with pytest.raises(cj.InputError) as exception:
        cj.read_table(write_file(tmp_path, text))
    assert (exception.value.parameter, exception.value.row, exception.value.column) == expected_fields


@pytest.mark.parametrize(("parameter", "value"), [("decimal", ";"), ("separator", "ab")])
def test_table_file_error_names_parameter_and_value(parameter, value):
    with pytest.raises(cj.InputError, match=f"^{parameter} must be .*; got '{value}'") as exception:
        cj.TableFile("t.csv", **{parameter: value})
    assert exception.value.parameter == parameter
