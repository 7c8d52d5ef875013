"""`carvejax summaries`."""

import argparse
import re
from itertools import product
from typing import Any

lazy import numpy as np

from carvejax.cli import options, rule_options
from carvejax.cli.messages import locate_errors
from carvejax.cli.report import Report, build_estimates_report, format_roles
from carvejax.errors import InputError, format_name_list
from carvejax.io.names import find_name, normalize_name
from carvejax.io.source import TableFile
lazy from carvejax.api.candidates import reject_prefiltered_table
lazy from carvejax.api.summaries import carve_summaries
lazy from carvejax.io.cells import require_cells
lazy from carvejax.io.matrices import read_correlations
lazy from carvejax.io.tables import read_role_columns, require_roles

_EPILOG = """The table has a row for each effect, and the columns pilot_estimate, pilot_se, fresh_estimate,
fresh_se and optionally name. Effects that were not selected need no fresh stage, unless
they are correlated and --condition-on is set. With one stage, the columns are estimate and se.

examples:
  carvejax summaries scores.csv --top 1 --by estimate
  carvejax summaries effects.csv --bh 0.1 --out selected.csv"""

_STAGE_ALIASES = {"pilot": ("pilot", "discovery", "stage1"), "fresh": ("fresh", "replication", "stage2")}
_STATISTIC_ALIASES = {"estimate": ("estimate", "beta", "effect", "mean"), "se": ("se",)}
_NUMERIC_ALIASES = {
    f"{stage}_{statistic}": [
        name for pair in product(stage_aliases, aliases) for name in ("_".join(pair), "_".join(pair[::-1]))
    ]
    for stage, stage_aliases in _STAGE_ALIASES.items()
    for statistic, aliases in _STATISTIC_ALIASES.items()
}
_ALIASES = {
    "name": ["name", "id", "term", "variable", "feature", "gene", "snp", "", "model", "arm", "label"],
    **_NUMERIC_ALIASES,
}
# A table has one stage only if no column seems to belong to a second.
_LATER_STAGE_PATTERN = re.compile(
    r"fresh|repl|valid|confirm|follow|second|stage|phase|(se|beta|estimate|mean)_?2"
)


def _suggests_later_stage(names: list[str]) -> bool:
    return any(_LATER_STAGE_PATTERN.search(normalize_name(name)) for name in names)


def _choose_aliases(names: list[str]) -> dict[str, list[str]]:
    """Let `estimate` and `se` name the pilot's columns, if nothing suggests another stage."""
    if _suggests_later_stage(names):
        return _ALIASES
    plain_aliases = {**_STATISTIC_ALIASES, "se": ("se", "standard_error", "std_error", "stderr")}
    known_names = set(map(normalize_name, names))
    return _ALIASES | {
        f"pilot_{statistic}": list(aliases)
        for statistic, aliases in plain_aliases.items()
        if known_names.isdisjoint(_ALIASES[f"pilot_{statistic}"])
    }


def register_command(subparsers: Any) -> None:
    summary = "selected effects, from one or two stages of estimates and standard errors"
    parser = options.add_command(subparsers, "summaries", run_command, summary, _EPILOG)
    parser.add_argument("table", type=options.InputPath, help=options.TABLE_HELP)
    options.add_columns_option(parser, "--columns", ", ".join(_ALIASES))
    parser.add_argument(
        "--corr", type=options.InputPath, metavar="FILE", help="correlations, under a header of names"
    )
    options.add_condition_on_option(parser.add_argument)
    options.add_stage_correlation_option(parser)
    rule_options.add_interval_type_option(parser)
    rule_options.add_rule_options(parser, "0.05", one_sided=True)
    options.add_output_options(parser)
    options.add_reading_options(parser)


def run_command(args: argparse.Namespace) -> Report:
    file = options.build_table_file(args.table, args)
    columns = {
        f"pilot_{role}" if role in _STATISTIC_ALIASES else role: name for role, name in args.columns.items()
    }
    table, column_names, source = read_role_columns(file, _choose_aliases, columns, ["name"], ["name"])
    has_fresh_stage = (
        "fresh_estimate" in table or "fresh_se" in table or _suggests_later_stage(table.attrs["other_names"])
    )
    roles = list(_NUMERIC_ALIASES)[: 4 if has_fresh_stage else 2]
    require_roles(table, roles, source)
    default_names = "row " + table.index.to_series().astype(str)
    all_names = (table["name"].fillna(default_names) if "name" in table else default_names).to_numpy(object)
    # An effect that neither stage could estimate took no part in the selection.
    is_estimated = table[roles].notna().any(axis=1).to_numpy()
    if not is_estimated.any():
        raise InputError(f"{source}: no row has an estimate")
    table, names = table[is_estimated].copy(), all_names[is_estimated]

    def validate_stage(stage: str, is_required: Any) -> None:
        estimate, se = table[f"{stage}_estimate"], table[f"{stage}_se"]
        for column, is_valid, requirement in (
            (estimate, np.isfinite(estimate), "a number"),
            (se, np.isfinite(se) & (se > 0), "above 0"),
        ):
            require_cells(is_valid | ~is_required, column, source, column_names[column.name], requirement)

    rule = rule_options.build_rule(args)
    validate_stage("pilot", np.True_)
    z = (table["pilot_estimate"] / table["pilot_se"]).to_numpy()
    if args.given_options.isdisjoint(rule_options.RULE_OPTIONS):
        with locate_errors(args, table.index):
            reject_prefiltered_table(z)
    if has_fresh_stage:
        is_selected = rule.select(z if rule.by == "z" else table["pilot_estimate"].to_numpy())
        needs_fresh_stage = is_selected | (args.corr is not None and args.condition_on == "set")
        validate_stage("fresh", needs_fresh_stage)
        # No result depends on these cells.
        table.loc[~needs_fresh_stage, ["fresh_estimate", "fresh_se"]] = np.nan
    corr = (
        None
        if args.corr is None
        else _read_corr(args, list(names) if "name" in table else None, is_estimated)
    )
    settings = options.get_values(args, "condition_on", "interval_type", "stage_correlation")
    with locate_errors(args, table.index):
        fit = carve_summaries(
            **{role: table[role].to_numpy() for role in roles}, rule=rule, corr=corr, names=names, **settings
        )
    if not is_estimated.all():
        fit.notes.append(f"left out, having no estimates: {format_name_list(all_names[~is_estimated])}")
    report = build_estimates_report(fit, args.level)
    role_names = {role: [name or "(row names)"] for role, name in column_names.items()}
    report.text += "\n" + format_roles(role_names, table.attrs["sheet"])
    return report


def _read_corr(args: argparse.Namespace, names: list[str] | None, is_estimated: np.ndarray) -> np.ndarray:
    """Read a correlation matrix, and put it in the order of `names` if they are given."""
    matrix = read_correlations(TableFile(args.corr, encoding=args.encoding))
    if names is None:
        return (
            matrix.r[np.ix_(is_estimated, is_estimated)] if len(matrix.r) == len(is_estimated) else matrix.r
        )
    indices = {name: index for index, name in enumerate(matrix.names)}
    order = [indices[name] if name in indices else find_name(matrix.names, name, args.corr) for name in names]
    return matrix.r[np.ix_(order, order)]
