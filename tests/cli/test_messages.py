"""One library error names Python parameters in Python, and flags and file rows in the command."""

import ast
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import carvejax as cj
from carvejax.cli.main import build_parser
from carvejax.cli.messages import format_error, format_parameter, locate_errors
from carvejax.errors import Parameter, Row

LASSO = "lasso t.csv --response y"


def parse_command_line(line):
    return build_parser().parse_args(line.split())


@pytest.fixture
def table():
    return pd.DataFrame(np.random.default_rng(0).standard_normal((30, 3)), columns=["a", "b", "y"])


@pytest.mark.parametrize(
    ("line", "parameter", "expected"),
    [
        (LASSO, Parameter("missing", "drop"), "--missing drop"),
        (LASSO, Parameter("l1_ratio"), "--l1-ratio"),
        (LASSO, Parameter("positive", True), "--positive"),
        (LASSO, Parameter("intercept", False), "--no-intercept"),
        (LASSO, Parameter("intercept", True), "intercept=True"),
        (LASSO, Parameter("y"), "--response"),
        (LASSO, Parameter("X"), "X"),
        (LASSO, Parameter("table"), "table"),
        (LASSO, Parameter("pilot"), "--pilot"),
        (f"{LASSO} --pilot-column first", Parameter("pilot"), "--pilot-column"),
        ("arms t.csv", Parameter("columns", {"arm": "A", "se": "B"}), "--columns arm=A se=B"),
        ("simulate resample t.csv --response y", Parameter("sigma"), "--sigma"),
        ("simulate resample t.csv --response y", Parameter("groups"), "groups"),
    ],
)
def test_parameter_is_formatted_as_flag_if_command_has_one(line, parameter, expected):
    assert format_parameter(parse_command_line(line), parameter) == expected


def test_only_parameter_and_row_parts_are_translated():
    args = parse_command_line(LASSO)
    with pytest.raises(cj.InputError) as exception, locate_errors(args, [2, 5]):
        raise cj.InputError(Parameter("keep"), " has 'row 1' and 'a seed=3' in ", Row(1))
    assert format_error(exception.value, args) == "t.csv: --keep has 'row 1' and 'a seed=3' in row 5"


def test_invalid_cell_is_located_in_both_interfaces(run_cli, table):
    table.loc[7, "b"] = np.inf
    with pytest.raises(cj.InputError, match=r"X column 'b' .* at row 7") as exception:
        cj.carve_lasso(table, "y")
    assert (exception.value.parameter, exception.value.row, exception.value.column) == ("X", 7, "b")
    table.to_csv("t.csv", index=False)
    assert "t.csv: X column 'b' must be finite" in (message := run_cli(LASSO).err) and "at row 9" in message


def test_missing_value_error_sets_fields_and_names_python_remedy(table):
    table.loc[[4, 6], "b"] = np.nan
    with pytest.raises(cj.InputError, match=r"'b' \(2, first at row 4\).*missing='drop'") as exception:
        cj.carve_lasso(table, "y")
    assert (exception.value.parameter, exception.value.row, exception.value.column) == ("X", 4, "b")


@pytest.mark.parametrize(("level_count", "is_left_out"), [(15, False), (16, True), (21, True)])
def test_both_interfaces_leave_out_the_same_identifiers(run_cli, table, level_count, is_left_out):
    table["who"] = [f"p{index % level_count}" for index in range(len(table))]
    table.to_csv("t.csv", index=False)
    result = run_cli(f"{LASSO} --penalty 100")
    assert result.status == 0 and ("identifiers (see --groups): 'who'" in result.out) == is_left_out
    notes = cj.carve_lasso(table, "y", penalty=100.0).notes
    assert ("left out as identifiers (see groups): 'who'" in notes) == is_left_out
    if level_count > 20:
        with pytest.raises(cj.InputError, match="pass it as groups if") as exception:
            cj.carve_lasso(table.astype({"who": "category"}), "y")
        assert exception.value.column == "who"
        assert "pass it as --groups if" in run_cli(f"{LASSO} --predictors a who").err


def test_truncated_table_refers_to_remedy_of_each_interface(run_cli):
    columns = ["pilot_estimate", "pilot_se", "fresh_estimate", "fresh_se"]
    effects = pd.DataFrame([[3.0, 1.0, 2.0, 1.0]] * 42, columns=columns)
    effects.to_csv("t.csv", index=False)
    assert "2 more rows; use --out for all" in run_cli("summaries t.csv --p 0.05").out
    assert "2 more rows; use summary() for all" in repr(
        cj.carve_summaries(*effects.to_numpy().T, cj.Threshold(2))
    )


ARMS = pd.DataFrame({"arm": "a", "stage": ["x", "y"], "successes": 5, "trials": 50})
VARIANTS = pd.DataFrame({"id": ["rs1", "rs2"], "ea": "A", "oa": "G", "beta": 9.0, "se": 1.0})


@pytest.mark.parametrize(
    ("table", "python_text", "command_text"),
    [
        (ARMS, "set pilot_stage to", "set --pilot-stage to"),
        (ARMS.drop(columns="arm"), "columns={'arm': 'COLUMN'}", "--columns arm=COLUMN"),
        (ARMS.assign(trials="1,200"), "set decimal=',' or thousands=','", "set --decimal , or --thousands ,"),
        (
            ARMS.assign(arm=["a", "b"], stage=[1, 2]),
            "control, top and lowest",
            "--control, --top and --lowest",
        ),
        (
            VARIANTS.drop(columns="se"),
            "replication_columns={'se': 'COLUMN'}",
            "--replication-columns se=COLUMN",
        ),
        (VARIANTS.drop(columns=["ea", "oa"]), "pass aligned=True if", "pass --aligned if"),
        (VARIANTS.assign(test=["DOM", "REC"]), "set test to", "set --test to"),
        (VARIANTS.assign(id=["rs3", "rs4"]), "see match", "see --match"),
    ],
)
def test_application_error_names_remedy_of_each_interface(run_cli, table, python_text, command_text):
    table.to_csv("t.csv", index=False)
    VARIANTS.to_csv("d.csv", index=False)
    is_arms = "stage" in table
    with pytest.raises(cj.InputError) as exception:
        cj.carve_arms("t.csv") if is_arms else cj.carve_gwas("d.csv", "t.csv")
    assert python_text in str(exception.value) and "--" not in str(exception.value)
    result = run_cli("arms t.csv" if is_arms else "gwas --discovery d.csv --replication t.csv")
    assert result.status == 2 and command_text in result.err


def test_library_strings_contain_no_flag():
    package = Path(cj.__file__).parent
    plink_flags = r"make-bed|write-snplist|ld-window"
    strings_with_flags = [
        (path.name, node.value)
        for path in package.rglob("*.py")
        if path.parent != package / "cli"
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant) and re.search(rf"(?<!\S)--(?!{plink_flags})[a-z]", str(node.value))
    ]
    assert strings_with_flags == []
