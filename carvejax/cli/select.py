"""`carvejax select`."""

import argparse
from typing import Any

from carvejax.cli import options, regression_options
from carvejax.cli.report import Report
lazy from carvejax.api.selection import carve_selection
lazy from carvejax.cli.regression import collect_arguments, report_regression, validate_output_options
lazy from carvejax.cli.regression_table import read_regression_table
lazy from carvejax.cli.selectors import build_selector, validate_selector

_EPILOG = """The columns are read as for `carvejax lasso`. Stepwise selection and the group lasso take a text
column, or a term of --formula, as a whole.

examples:
  carvejax select table.csv --response y --selector stepwise --criterion bic
  carvejax select table.csv --formula "y ~ C(site) + bs(age, df=4) + dose" --terms-out terms.csv
  carvejax select table.csv --response y --selector rfe --features 5
  carvejax select table.csv --response y --selector fixed --chosen age dose --pilot-column stage"""
_SELECTOR_OPTIONS = {
    "group-lasso": ("penalty", "term"),
    "stepwise": ("direction", "criterion", "steps", "term"),
    "fixed": ("chosen",),
    "rfe": ("features", "workers"),
    "lasso-cv": ("workers",),
    "random-forest": ("features", "trees", "workers"),
}


def register_command(subparsers: Any) -> None:
    summary = "coefficients and joint tests after stepwise, group-lasso or other selection"
    parser = options.add_command(subparsers, "select", run_command, summary, _EPILOG)
    regression_options.add_data_options(parser, is_lasso=False)
    regression_options.add_model_options(parser)
    add_argument = parser.add_argument_group("selection").add_argument
    add_argument(
        "--selector",
        type=lambda text: text.lower().replace("_", "-"),
        choices=tuple(_SELECTOR_OPTIONS),
        default="group-lasso",
        help="default: group-lasso; the last three are scikit-learn's",
    )
    regression_options.add_penalty_option(add_argument, "group-lasso: ")
    add_argument(
        "--direction",
        type=str.lower,
        choices=("both", "forward", "backward"),
        help="stepwise: both by default, or forward with --steps",
    )
    add_argument(
        "--criterion", type=str.lower, choices=("aic", "bic"), default="aic", help="stepwise (default: aic)"
    )
    add_argument("--steps", type=options.parse_count, metavar="K", help="stepwise: add or drop K terms")
    add_argument(
        "--term",
        nargs="+",
        action="append",
        metavar=("NAME", "COLUMN"),
        help="group-lasso, stepwise: these columns enter or leave together; repeat it for each term",
    )
    add_argument(
        "--chosen",
        nargs="+",
        action="extend",
        metavar="COLUMN",
        help="fixed: the columns or terms that you chose from the rows of --pilot-column",
    )
    add_argument(
        "--features",
        type=options.parse_count,
        metavar="K",
        help="rfe: columns to select (default: half); random-forest (default: those above mean importance)",
    )
    add_argument(
        "--trees", type=options.parse_count, default=50, metavar="K", help="random-forest (default: 50)"
    )
    add_argument(
        "--workers",
        type=options.parse_count,
        metavar="K",
        help="processes for scikit-learn (default: all cores)",
    )
    regression_options.add_reporting_options(parser)


def run_command(args: argparse.Namespace) -> Report:
    for name in dict.fromkeys(name for names in _SELECTOR_OPTIONS.values() for name in names):
        selectors = [selector for selector, names in _SELECTOR_OPTIONS.items() if name in names]
        if args.selector not in selectors:
            options.reject_options(
                args, [name], f"is for --selector {' or '.join(selectors)}; got {args.selector}"
            )
    validate_selector(args)
    validate_output_options(args)
    table = read_regression_table(args)
    arguments = collect_arguments(args, table, "workers") | {"selector": build_selector(args, table.X)}
    return report_regression(args, table, carve_selection, arguments, prints_terms=True)
