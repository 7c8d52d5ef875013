"""`carvejax arms`."""

import argparse
from functools import partial
from typing import Any

from carvejax.cli import options, rule_options
from carvejax.cli.report import Report, build_estimates_report
lazy from carvejax.applications.arms.arms import carve_arms

_EPILOG = """The table has the column arm, optionally stage and experiment, and one of: successes and
trials; mean and se; value, on raw rows; events and exposure; or numerator and denominator, on
raw rows. Arms that lost need no later stage.

examples:
  carvejax arms tests.csv --control original --level 0.9 --out winners.csv
  carvejax arms trial.csv --control placebo --top 3 1 --continuation-z 0.5"""
_SETTINGS = (
    *("control", "lowest", "pilot_stage", "stages", "columns", "stage_effects", "covariates", "margin"),
    *("interval_type", "rank_adjusted"),
)


def register_command(subparsers: Any) -> None:
    summary = "the winning arms of experiments, and their lift"
    parser = options.add_command(subparsers, "arms", run_command, summary, _EPILOG)
    parser.add_argument("table", nargs="?", type=options.InputPath, help="CSV, TSV, Parquet or Excel")
    parser.add_argument("--control", metavar="ARM", help="the arm that lifts are measured from")
    add_values = partial(parser.add_argument, action=options.StoreValues, nargs="+")
    add_values("--top", metavar="K", help="winners, or the arms that go on after each stage (default: 1)")
    add_values(
        "--continuation-z", metavar="Z", help="the z-score against the control that an arm needed to go on"
    )
    add_values(
        "--covariates",
        action=options.ExtendColumns,
        metavar="COLUMN",
        help="measurements from before the assignment (CUPED)",
    )
    parser.add_argument(
        "--rank-adjusted",
        action=argparse.BooleanOptionalAction,
        help="whether the adjusted means selected the arms",
    )
    parser.add_argument(
        "--margin", type=options.parse_positive_number, help="test non-inferiority by this margin"
    )
    rule_options.add_interval_type_option(parser, "hybrid, unless --continuation-z is given")
    options.add_stage_labels_option(parser)
    parser.add_argument("--lowest", action="store_true", help="the lowest mean wins")
    parser.add_argument(
        "--pilot-stage", metavar="LABEL", help="the stage that selects, if not 'pilot', or 1 beside 2"
    )
    parser.add_argument(
        "--no-stage-effects",
        dest="stage_effects",
        action="store_false",
        help="pool each arm's stages, which assumes that the baseline does not drift",
    )
    options.add_columns_option(
        parser,
        "--columns",
        "experiment, arm, stage, successes, trials, mean, se, value, exposure, numerator, denominator, "
        "period, unit, cluster",
    )
    options.add_output_options(parser)
    options.add_reading_options(parser)


def run_command(args: argparse.Namespace) -> Report:
    file = options.build_table_file(args.table, args)
    settings = options.get_values(args, *_SETTINGS)
    settings["top"] = options.parse_values(args, "top", options.parse_count) or 1
    settings["continuation_z"] = options.parse_values(args, "continuation_z", options.parse_number)
    return build_estimates_report(carve_arms(file, **settings), args.level)
