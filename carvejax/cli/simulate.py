"""`carvejax simulate`."""

import argparse
from typing import Any

lazy import pandas as pd

from carvejax.cli import options, regression_options, rule_options
from carvejax.cli.messages import locate_errors
from carvejax.cli.report import Report
lazy from carvejax.cli.regression_table import read_regression_table, resolve_column_options
lazy from carvejax.data.binary import encode_binary
lazy from carvejax.data.stage_tables import describe_stage_rules
lazy from carvejax.pipeline.effects import choose_interval_type
lazy from carvejax.simulate import (
    Design,
    Lasso,
    Means,
    MultiStage,
    Resample,
    TwoStage,
    paper_table,
    plot_coverage,
    study,
)

_EXAMPLES = {
    "means": "carvejax simulate means --effects 0 0.1 0.3 --n 100 --top 1 --errors normal skewed",
    "stages": "carvejax simulate stages --effects 0 0 0 0.5 --se 0.3 0.3 0.2 --top 2 1 --one-sided",
    "lasso": "carvejax simulate lasso --n 200 --p 50 --replicates 500",
    "resample": "carvejax simulate resample table.csv --response y",
    "paper": "carvejax simulate paper 1 --out table1.csv",
}
_ERROR_DISTRIBUTIONS = ("normal", "exponential", "skewed", "mixture", "laplace")
_DISPLAY_COLUMNS = [
    *("setting", "errors", "method", "coverage", "coverage_se", "length", "power", "bias"),
    *("selection_probability", "failed"),
]


def register_command(subparsers: Any) -> None:
    summary = "coverage, length and power of carved, split and naive intervals"
    examples = "".join(f"\n  {example}" for example in _EXAMPLES.values())
    parser = options.add_command(subparsers, "simulate", None, summary, f"examples:{examples}")
    design_subparsers = parser.add_subparsers(dest="design", required=True, metavar="DESIGN")
    for name, add_options, run_command, design_summary in (
        ("means", _add_means_options, _run_means, "selecting among means by a threshold, BH or top-K"),
        ("stages", _add_stages_options, _run_stages, "dropping effects after each of several stages"),
        (
            "lasso",
            _add_lasso_options,
            _run_lasso,
            "the lasso on normal rows with autoregressive correlations",
        ),
        ("resample", _add_resample_options, _run_resample, "the lasso on rows drawn from your own table"),
        ("paper", _add_paper_options, _run_paper, "one of the six tables of the paper, at the level 0.9"),
    ):
        design_parser = options.add_command(
            design_subparsers, name, run_command, design_summary, f"example:\n  {_EXAMPLES[name]}"
        )
        add_options(design_parser)
        options.add_replicate_options(design_parser, None if name == "paper" else 1000)
        options.add_output_options(design_parser, with_level=name != "paper")


def _add_errors_option(parser: options.Parser) -> None:
    parser.add_argument(
        "--errors", nargs="+", choices=_ERROR_DISTRIBUTIONS, default=["normal"], help="a study for each"
    )


def _add_effects_option(parser: options.Parser) -> None:
    parser.add_argument(
        "--effects",
        type=options.parse_number,
        nargs="+",
        required=True,
        metavar="MEAN",
        help="the true means",
    )


def _add_stages_options(parser: options.Parser) -> None:
    _add_effects_option(parser)
    help_text = "the standard error of each stage's own estimates"
    parser.add_argument("--se", type=options.parse_positive_number, nargs="+", required=True, help=help_text)
    options.add_stage_correlation_option(parser, allows_nested=False)
    rule_options.add_interval_type_option(parser)
    rule_options.add_stage_rule_options(parser)


def _add_means_options(parser: options.Parser) -> None:
    add_argument = parser.add_argument
    _add_effects_option(parser)
    options.add_sample_options(parser)
    options.add_pilot_option(add_argument, options.parse_pilot_fraction)
    rule_options.add_interval_type_option(parser)
    _add_errors_option(parser)
    add_argument("--corr", type=options.parse_number, help="the correlation of every pair of effects")
    add_argument("--estimate-variance", action="store_true", help="do not take --sigma as known")
    options.add_condition_on_option(add_argument)
    rule_options.add_rule_options(parser, "0.05", one_sided=True)


def _add_regression_options(parser: options.Parser) -> None:
    regression_options.add_split_options(parser.add_argument_group("the pilot"))
    regression_options.add_model_options(parser)
    regression_options.add_lasso_options(parser)


def _get_regression_settings(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Return the options in `names` and those of the analysis, without any that have no effect."""
    is_unused = {"pilot": args.randomization is not None, "ties": args.family != "cox"}
    all_names = (*names, "pilot", *regression_options.MODEL_OPTIONS, *regression_options.LASSO_OPTIONS)
    return options.get_values(args, *(name for name in all_names if not is_unused.get(name)))


def _add_lasso_options(parser: options.Parser) -> None:
    add_argument = parser.add_argument
    add_argument("--n", type=options.parse_count, required=True, help="rows, both stages together")
    add_argument("--p", type=options.parse_count, required=True, help="columns")
    add_argument("--signals", type=int, default=5, help="coefficients that are not 0 (default: 5)")
    add_argument(
        "--snr",
        type=options.parse_number,
        default=1.0,
        help="variance of the linear predictor; errors have variance 1 (default: 1)",
    )
    add_argument(
        "--rho",
        type=options.parse_number,
        default=0.4,
        help="correlation of neighbouring columns (default: 0.4)",
    )
    _add_errors_option(parser)
    _add_regression_options(parser)


def _add_resample_options(parser: options.Parser) -> None:
    regression_options.add_table_options(parser)
    parser.add_argument(
        "--n", type=options.parse_count, help="rows in a replicate (default: as in the table)"
    )
    _add_regression_options(parser)
    parser.set_defaults(formula=None)


def _add_paper_options(parser: options.Parser) -> None:
    parser.add_argument("number", type=int, choices=range(1, 7), help="the table")
    parser.add_argument("--recipe", choices=("robust", "paper"), default="robust", help="for tables 3 and 6")
    parser.set_defaults(level=0.9)


def _run_means(args: argparse.Namespace) -> Report:
    rule = rule_options.build_rule(args)
    settings = options.get_values(
        args, "pilot", "sigma", "two_sample", "corr", "estimate_variance", "condition_on", "interval_type"
    )
    if args.pilot == 1:
        settings["interval_type"] = choose_interval_type(rule, args.interval_type)
    designs = [
        Means(args.effects, args.n, rule, errors=distribution, **settings)
        for distribution in dict.fromkeys(args.errors)
    ]
    return _run_study(designs, args, {"effects": args.effects, "n": args.n, "rule": rule, **settings})


def _run_stages(args: argparse.Namespace) -> Report:
    rules = rule_options.build_stage_rules(args, max(len(args.se) - 1, 1))
    settings = {
        "effects": args.effects,
        "se": args.se,
        "rule": describe_stage_rules(tuple(map(tuple, rules))),
    }
    design: Design
    if len(rules) == len(rules[0]) == 1:
        extras = options.get_values(args, "stage_correlation", "interval_type")
        design = TwoStage(args.effects, args.se[0], [*args.se, None][1], rules[0][0], **extras)
        settings |= {name: value for name, value in extras.items() if value}
    else:
        options.reject_options(
            args, ["stage_correlation", "interval_type"], "needs one rule and at most two stages"
        )
        design = MultiStage(args.effects, args.se, rules)
    return _run_study([design], args, settings)


def _run_lasso(args: argparse.Namespace) -> Report:
    settings = _get_regression_settings(args, "n", "p", "signals", "snr", "rho")
    return _run_study(
        [Lasso(errors=distribution, **settings) for distribution in dict.fromkeys(args.errors)],
        args,
        settings,
    )


def _run_resample(args: argparse.Namespace) -> Report:
    X, row_arguments, roles, notes, _ = read_regression_table(args)
    settings = _get_regression_settings(args, "n", "missing") | resolve_column_options(args, X)
    with locate_errors(args, X.index):
        design = Resample(X, event_label=args.event_label, **row_arguments | settings)
    details: dict[str, Any] = {"rows dropped": len(X) - len(design.X) or None}
    event = None
    if name := {"binomial": "y", "cox": "event"}.get(args.family):
        _, event, details["outcome"] = encode_binary(
            name, row_arguments[name], args.event_label, name == "event"
        )
    report = _run_study([design], args, settings | details, notes)
    report.text += f"\n{roles}"
    report.table.attrs |= {} if event is None else {"event": event}
    return report


def _run_paper(args: argparse.Namespace) -> Report:
    table = paper_table(args.number, replicates=args.replicates, seed=args.seed, recipe=args.recipe)
    return _build_study_report(table, {"table": args.number, "recipe": args.recipe}, [])


def _run_study(
    designs: list[Any], args: argparse.Namespace, settings: dict[str, Any], notes: list[str] | None = None
) -> Report:
    table = study({args.design: designs}, args.replicates, level=args.level, seed=args.seed)
    return _build_study_report(table, settings, notes or [])


def _build_study_report(table: "pd.DataFrame", settings: dict[str, Any], notes: list[str]) -> Report:
    display_table = table.assign(failed=table["failed"] + table["over_capacity"])[_DISPLAY_COLUMNS]
    display_table = display_table[(table["method"] != "split") | (table["unbounded"] < table["intervals"])]
    lines = [
        f"Simulation: {table['replicates'].iloc[0]:,} replicates with a selection in each row",
        options.format_settings(settings),
        display_table.to_string(index=False, float_format="{:.4g}".format),
        *(f"Note: {note}" for note in notes),
    ]
    return Report("\n".join(lines), table, lambda: plot_coverage(table))
