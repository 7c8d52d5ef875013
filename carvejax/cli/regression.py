"""One regression on the command line, from its table to its report."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from carvejax.api.formula import evaluate_formula
from carvejax.cli import options
from carvejax.cli.messages import locate_errors
from carvejax.cli.predictions import predict_table, read_new_rows
from carvejax.cli.regression_options import MODEL_OPTIONS, get_plot_options, get_summary_options
from carvejax.cli.regression_table import RegressionTable, resolve_column_options
from carvejax.cli.report import Report, build_report, describe_exponentiation
from carvejax.errors import InputError
from carvejax.results.result import Result
lazy from carvejax.api.multisplit import carve_multisplit

_SINGLE_SPLIT_OPTIONS = ("pilot_column", "null", "alternative", "adjust", "contrast", "terms_out", "predict")


def validate_output_options(args: argparse.Namespace) -> None:
    if args.splits is not None:
        options.reject_options(args, _SINGLE_SPLIT_OPTIONS, "is for a single split; omit it or --splits")
    if (args.predict is None) != (args.predictions_out is None):
        raise InputError("--predict names the new rows and --predictions-out the file to write; give both")
    if args.predict is None:
        options.reject_options(args, ("predict_scale", "predict_sheet"), "is for --predict")
    if args.plot is None:
        options.reject_options(args, ("most", "per_sd", "baselines"), "is for --plot")


def collect_arguments(args: argparse.Namespace, table: RegressionTable, *names: str) -> dict[str, Any]:
    """Return the arguments of a regression but X, with the options `names` besides the usual ones."""
    arguments = options.get_values(args, "seed", "missing", "event_label", *MODEL_OPTIONS, *names)
    arguments |= {} if args.target is None else {"target": args.target}
    return arguments | table.row_arguments | resolve_column_options(args, table.X)


def apply_formula(args: argparse.Namespace, X: pd.DataFrame, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return `arguments` with `X`, which is the table itself or the matrix of --formula."""
    if args.formula is None:
        return arguments | {"X": X}
    # Without --no-intercept, the formula decides.
    arguments = {name: value for name, value in arguments.items() if name != "intercept" or not value}
    with locate_errors(args, X.index):
        matrix, y, arguments = evaluate_formula(args.formula, X, None, **arguments)
    return arguments | {"X": matrix, "y": y}


def _summarize_fit(args: argparse.Namespace, fit: Result) -> pd.DataFrame:
    summary = fit.summary(**get_summary_options(args))
    if not args.contrast:
        return summary
    contrast = fit.contrast([options.parse_weights(pairs, "--contrast") for pairs in args.contrast])
    # The contrasts are not selected effects, so their p-values are adjusted as a separate family.
    table = pd.concat([summary, contrast.summary(**get_summary_options(args))])
    table.attrs = summary.attrs
    return table


def _format_term_tests(tests: pd.DataFrame) -> str:
    table = tests.rename_axis(None).rename(columns={"naive_pvalue": "naive", "split_pvalue": "split"})
    return "Joint tests of the selected terms:\n" + table.to_string(
        float_format=lambda pvalue: f"{pvalue:.2g}" if pvalue > 1e-300 else "<1e-300"
    )


def _report_splits(args: argparse.Namespace, table: RegressionTable, arguments: dict[str, Any]) -> Report:
    with locate_errors(args, table.X.index):
        fit = carve_multisplit(split_count=args.splits, **arguments)
    fit.notes += table.notes + describe_exponentiation(args, fit.ratio)
    summary = fit.summary(args.level, exponentiate=args.exponentiate)
    report = build_report(fit, args.level, summary, **get_plot_options(args))
    report.text += f"\n{table.roles}"
    return report


def report_regression(
    args: argparse.Namespace,
    table: RegressionTable,
    analyze: Callable[..., Result],
    arguments: dict[str, Any],
    prints_terms: bool,
) -> Report:
    """Call `analyze`, or with --splits `carve_multisplit`.

    With `prints_terms`, term tests are printed where they add to the coefficients.
    """
    arguments, new_rows = apply_formula(args, table.X, arguments), None
    if args.splits is not None:
        return _report_splits(args, table, arguments)
    if args.predict is not None:
        used = table.X if args.formula is None else table.X[arguments["X"].encoder.list_input_labels()]
        new_rows = read_new_rows(args, used)
    with locate_errors(args, table.X.index):
        fit = analyze(**arguments)
    summary, extra_tables, lines = _summarize_fit(args, fit), dict[Path, pd.DataFrame](), []
    fit.notes = table.notes + describe_exponentiation(args, fit.ratio) + fit.notes
    if prints_terms or args.terms_out:
        tests = fit.test_terms()
        tests.attrs = {
            name: summary.attrs[name] for name in ("seed", "rule", "event") if name in summary.attrs
        }
        if len(tests) and (args.terms_out or args.formula or len(tests) < len(fit)):
            lines.append(_format_term_tests(tests))
        extra_tables |= {args.terms_out: tests} if args.terms_out else {}
    if new_rows is not None:
        extra_tables[args.predictions_out], notes = predict_table(args, fit, new_rows, summary.attrs)
        fit.notes += notes
    report = build_report(fit, args.level, summary, extra_tables, **get_plot_options(args))
    report.text = "\n".join([report.text, *lines, table.roles])
    return report
