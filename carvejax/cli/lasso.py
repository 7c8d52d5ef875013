"""`carvejax lasso`."""

import argparse
from typing import Any

from carvejax.cli import options, regression_options
from carvejax.cli.report import Report
lazy from carvejax.api.lasso import carve_lasso
lazy from carvejax.cli.lasso_batch import report_responses
lazy from carvejax.cli.regression import collect_arguments, report_regression, validate_output_options
lazy from carvejax.cli.regression_table import read_regression_table

_EPILOG = """Every other column is a candidate, unless --predictors or --drop say otherwise. Text columns
become 0/1 columns. Empty columns and identifiers are left out, with a note.

Several responses are analysed separately and give one table. A response that fails is named on
standard error and does not stop the rest; the exit status is then 3.

examples:
  carvejax lasso table.csv --response y
  carvejax lasso table.csv --response weight height bmi --out results.csv
  carvejax lasso trial.xlsx --family cox --response days --event died --keep age --exponentiate"""


def register_command(subparsers: Any) -> None:
    summary = "coefficients of the columns that a lasso selects"
    parser = options.add_command(subparsers, "lasso", run_command, summary, _EPILOG)
    regression_options.add_data_options(parser, is_lasso=True)
    regression_options.add_model_options(parser)
    add_argument = regression_options.add_lasso_options(parser)
    add_argument("--adaptive", action="store_true", help="penalise less where a first estimate is large")
    regression_options.add_reporting_options(parser)


def run_command(args: argparse.Namespace) -> Report:
    has_several_responses = len(args.response or ()) > 1
    if has_several_responses:
        options.reject_options(
            args,
            ("contrast", "terms_out", "predict", "splits"),
            "is for one response, since each selects its own columns; "
            f"got {len(args.response)} in --response",
        )
    validate_output_options(args)
    table = read_regression_table(args)
    arguments = collect_arguments(args, table, *regression_options.LASSO_OPTIONS, "adaptive")
    if has_several_responses:
        return report_responses(args, table, arguments)
    return report_regression(args, table, carve_lasso, arguments, prints_terms=False)
