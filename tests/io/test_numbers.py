"""Decimal marks, thousands separators, and numbers against labels."""

import numpy as np
import pandas as pd
import pytest

import carvejax as cj


@pytest.fixture
def read_column(tmp_path):
    """Read `cells` as the column x, beside a column that repeats `other_cell`."""

    def read_cells(cells, separator, other_cell="7", categorical=(), **options):
        path = tmp_path / "t.csv"
        pd.DataFrame({"x": cells, "z": other_cell}).to_csv(path, sep=separator, index=False)
        return cj.read_table(cj.TableFile(path, **options), categorical)["x"]

    return read_cells


@pytest.mark.parametrize(
    ("cells", "separator", "other_cell", "expected"),
    [
        (["1.321", "12.500"], ",", "7", [1.321, 12.5]),
        (["1.414", "1", "1.732"], "\t", "0.5", [1.414, 1, 1.732]),
        (["60.000", "43.000"], ",", "0.125", [60, 43]),
        (["1.321", "950", "2.5"], ";", "1,5", [1.321, 950, 2.5]),
        (["1.321", "12.500"], ";", "1.5", [1.321, 12.5]),
        (["1,321", "12,500"], ";", "1,5", [1.321, 12.5]),
        (["0,5", "2,25"], ";", "1.5", [0.5, 2.25]),
        (["1.321,5", "950", "1.200"], ";", "7", [1321.5, 950, 1200]),
        (["1,234,567", "1,200"], ",", "7", [1234567, 1200]),
        (["1\u00a0321,5", "2\u202f000"], ";", "7", [1321.5, 2000]),
        (["1'321.5", "950"], ";", "7", [1321.5, 950]),
    ],
)
def test_unambiguous_numbers_are_read(read_column, cells, separator, other_cell, expected):
    assert read_column(cells, separator, other_cell).tolist() == expected


@pytest.mark.parametrize(
    ("cells", "separator", "other_cell"),
    [
        (["1.321", "1.137"], ";", "7"),
        (["1.321", "1.137"], "\t", "7"),
        (["1.321", "1.137"], "\t", "1,5"),
        (["950", "1.321"], ",", "1.5"),
        (["12", "1.200"], ",", "1.5"),
        (["20.000", "30.000"], ",", "0.00025"),
        (["1,321", "1,137"], "\t", "1,5"),
        (["950", "1,321"], ";", "1,5"),
        (["950"] * 1500 + ["1.321"], ",", "7"),
        (["950"] * 1500 + ["20.000"], ",", "7"),
    ],
    ids=lambda value: repr(value)[-20:],
)
def test_ambiguous_mark_raises_until_an_option_settles_it(read_column, cells, separator, other_cell):
    mark = cells[-1][-4]
    with pytest.raises(cj.InputError, match=f"t.csv: column 'x' .* decimal='{mark}' or thousands='{mark}'"):
        read_column(cells, separator, other_cell)
    assert read_column(cells, separator, thousands=mark).iloc[-1] == int(cells[-1].replace(mark, ""))
    assert read_column(cells, separator, decimal=mark).iloc[-1] == float(cells[-1].replace(mark, "."))


@pytest.mark.parametrize("cells", [["1.321", "2.456", "1,5"], ["1.5", "2,5"], ["1.321", "1,321"]])
def test_two_decimal_marks_in_one_column_raise(read_column, cells):
    with pytest.raises(cj.InputError, match="column 'x'"):
        read_column(cells, "\t")


def test_leading_zeros_are_labels(read_column):
    assert read_column(["01", "1", "10"], ",").tolist() == ["01", "1", "10"]


@pytest.mark.parametrize(
    ("cells", "categorical", "is_label"),
    [
        (["NA", "EU", "APAC"], [], True),
        (["NA", "ZA", "BW"], ["x"], True),
        (["NA", "male", "female"], [], False),
        (["NA", "1", "2"], ["x"], False),
    ],
)
def test_na_is_a_label_among_regions_or_declared_text(read_column, cells, categorical, is_label):
    column = read_column([*cells, ""], ",", categorical=categorical)
    np.testing.assert_array_equal(column.isna(), [not is_label, False, False, True])
