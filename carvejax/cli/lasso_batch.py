"""`carvejax lasso` with several responses."""

import argparse
import warnings
from typing import Any

from carvejax.api.batch import run_batch
from carvejax.api.options import LassoOptions
from carvejax.cli.messages import format_error, locate_errors, print_diagnostic
from carvejax.cli.regression_options import get_plot_options, get_summary_options
from carvejax.cli.regression_table import RegressionTable
from carvejax.cli.report import Report, describe_exponentiation
from carvejax.data.row_arguments import ROW_PARAMETERS
from carvejax.errors import CarvingWarning, InputError, SolverError


def report_responses(
    args: argparse.Namespace,
    table: RegressionTable,
    arguments: dict[str, Any],
) -> Report:
    """Analyse each column of `arguments["y"]`, and print an error for each that fails. Raise if all do."""
    X, _, roles, notes, cell_failures = table
    with locate_errors(args, X.index):
        options = dict(arguments)
        Y, seed, missing = map(options.pop, ("y", "seed", "missing"))
        row_arguments = {name: options.pop(name, None) for name in ("pilot", *ROW_PARAMETERS) if name != "y"}
        batch = run_batch(X, Y, row_arguments, seed, missing, None, LassoOptions(**options))
    summary, summary_failures = batch.try_summary(**get_summary_options(args))
    failures = {**batch.failures, **cell_failures, **summary_failures}
    for name in filter(failures.__contains__, batch.names):
        print_diagnostic("error", f"response {name!r}: {format_error(failures[name], args, X.index)}")
    if len(failures) == len(batch):
        is_invalid = all(isinstance(error, InputError) for error in failures.values())
        raise (InputError if is_invalid else SolverError)(f"all {len(batch):,} responses failed")
    if failures:
        batch.details["failed responses"] = len(failures)
    batch.notes = notes + describe_exponentiation(args, batch.ratio) + batch.notes

    def draw_plot() -> Any:
        with warnings.catch_warnings(action="ignore", category=CarvingWarning):
            return batch.plot(args.level, **get_plot_options(args))

    text = batch.describe(args.level, summary, table_source="--out")
    return Report(f"{text}\n{roles}", summary, draw_plot, is_partial=bool(failures))
