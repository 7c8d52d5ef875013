"""`carvejax stages`."""

import argparse
from typing import Any

lazy import numpy as np

from carvejax.cli import options
from carvejax.cli.messages import locate_errors
from carvejax.cli.report import Report, build_estimates_report, format_roles
from carvejax.cli.rule_options import add_stage_rule_options, build_stage_rules
lazy from carvejax.api.stages import carve_stages
lazy from carvejax.applications.arms.stages import StageOrder, assign_stages
lazy from carvejax.io.cells import require_cells
lazy from carvejax.io.tables import read_role_columns, require_roles

_EPILOG = """The table has a row for each effect and stage, and the columns name, stage, estimate and se.
An effect has no rows once it is dropped. Each rule takes a value for each stage but the last,
or one for all, and is applied to the cumulative estimates. An effect must pass all of them.

example:
  carvejax stages doses.csv --top 3 1 --z 0 0.5 --one-sided"""
_ALIASES = {
    "name": ("name", "id", "term", "variable", "feature", "gene", "snp", "arm", "treatment"),
    "stage": ("stage", "phase", "look"),
    "estimate": ("estimate", "beta", "effect", "mean"),
    "se": ("se", "standard_error", "std_error", "stderr"),
}


def register_command(subparsers: Any) -> None:
    summary = "the effects that survived several stages of estimates and standard errors"
    parser = options.add_command(subparsers, "stages", run_command, summary, _EPILOG)
    parser.add_argument("table", type=options.InputPath, help=options.TABLE_HELP)
    options.add_columns_option(parser, "--columns", ", ".join(_ALIASES))
    options.add_stage_labels_option(parser)
    options.add_stage_correlation_option(parser)
    add_stage_rule_options(parser)
    options.add_output_options(parser)
    options.add_reading_options(parser)


def run_command(args: argparse.Namespace) -> Report:
    file = options.build_table_file(args.table, args)
    table, column_names, source = read_role_columns(file, _ALIASES, args.columns, ["name", "stage"], ["name"])
    require_roles(table, _ALIASES, source)
    # A row without numbers stands for a stage that a dropped effect did not have.
    table = table.dropna(subset=["estimate", "se"], how="all")

    def require_valid(role: str, is_valid: Any, requirement: str) -> None:
        require_cells(is_valid, table[role], source, column_names[role], requirement)

    for role in ("name", "stage"):
        require_valid(role, table[role].notna(), "filled in")
    require_valid("estimate", np.isfinite(table["estimate"]), "a number")
    require_valid("se", np.isfinite(table["se"]) & (table["se"] > 0), "above 0")
    order = StageOrder(stages=args.stages)
    stages, stage_names, labels = assign_stages(table["stage"], column_names["stage"], order, source)
    rows = table.assign(stage=stages)
    require_valid("name", ~rows.duplicated(["name", "stage"]), "given once for each stage")
    estimates, standard_errors = (
        rows.pivot(index="stage", columns="name", values=role).loc[stage_names, rows["name"].unique()]
        for role in ("estimate", "se")
    )
    rules = build_stage_rules(args, max(len(stage_names) - 1, 1))
    with locate_errors(args, ()):
        fit = carve_stages(estimates, standard_errors, rules, stage_correlation=args.stage_correlation)
    fit.details |= labels
    report = build_estimates_report(fit, args.level)
    roles = {role: [name] for role, name in column_names.items()}
    report.text += "\n" + format_roles(roles, table.attrs["sheet"])
    return report
