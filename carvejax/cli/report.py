"""Printing a command's result, and writing its tables and plot."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

lazy import matplotlib.pyplot as plt
lazy import numpy as np
lazy import pandas as pd

from carvejax.cli.options import InputPath
from carvejax.errors import InputError, format_name_list
from carvejax.io.writing import (
    PLOT_SUFFIXES,
    TABLE_SUFFIXES,
    validate_output_path,
    write_atomically,
    write_table,
)
lazy from carvejax.results.base import BaseResult


class Report:
    """A command's output. `draw_plot` returns matplotlib axes, and `extra_tables` maps paths to tables.

    `is_partial` means that some of the requested analyses failed.
    """

    # A dataclass would evaluate the annotations on import, and so load pandas for `--help`.
    def __init__(
        self,
        text: str,
        table: pd.DataFrame,
        draw_plot: Callable[[], Any],
        extra_tables: Mapping[Path, pd.DataFrame] | None = None,
        *,
        is_partial: bool = False,
    ) -> None:
        self.is_partial = is_partial
        self.text, self.table, self.draw_plot, self.extra_tables = text, table, draw_plot, extra_tables or {}


def build_report(
    result: BaseResult,
    level: float,
    table: pd.DataFrame | None = None,
    extra_tables: Mapping[Path, pd.DataFrame] | None = None,
    **plot_options: Any,
) -> Report:
    """Return the report of `result`. `table` is `result.summary(level)` by default."""
    table = result.summary(level) if table is None else table
    text = result.describe(level, table, table_source="--out")
    return Report(text, table, partial(result.plot, level, **plot_options), extra_tables)


def build_estimates_report(result: Any, level: float) -> Report:
    """Return the report of `result`, whose table also has the result's `point_estimates`."""
    table = result.summary(level)
    estimates = {name: column.to_numpy() for name, column in result.point_estimates.items()}
    return build_report(result, level, table.assign(**estimates))


def format_roles(names_by_role: Mapping[str, Sequence[object]], sheet: str | None) -> str:
    """Return a line that names the columns in each role, and the sheet of a workbook."""
    entries = [f"{role}: {format_name_list(names)}" for role, names in names_by_role.items() if names]
    return f"Columns{'' if sheet is None else f' of sheet {sheet!r}'}: {'; '.join(entries)}"


def describe_exponentiation(args: argparse.Namespace, ratio: str | None) -> list[str]:
    """Return the note for --exponentiate, if it is given. `ratio` names an exponentiated coefficient."""
    return [f"each estimate and interval is shown as {ratio or 'exp(effect)'}"] if args.exponentiate else []


def validate_outputs(args: argparse.Namespace) -> None:
    """Validate every output path. Inputs are parsed as `InputPath`, and outputs as `Path`."""
    values = [
        item for value in vars(args).values() for item in (value if isinstance(value, list) else [value])
    ]
    input_paths = [Path(value) for value in values if isinstance(value, InputPath)]
    resolved_paths: set[Path] = set()
    for path in (value for value in values if isinstance(value, Path)):
        validate_output_path(path, PLOT_SUFFIXES if path is args.plot else TABLE_SUFFIXES, input_paths)
        if path.resolve() in resolved_paths:
            raise InputError(f"{path}: two outputs have the same name; choose a different path for each")
        resolved_paths.add(path.resolve())


def write_outputs(report: Report, args: argparse.Namespace) -> None:
    tables = {**({args.out: report.table} if args.out else {}), **report.extra_tables}
    # No output is replaced until every temporary file is complete.
    with ExitStack() as stack:
        for path, table in tables.items():
            write_table(table, stack.enter_context(write_atomically(path)))
        if args.plot:
            _save_plot(report.draw_plot(), stack.enter_context(write_atomically(args.plot)))
    print(report.text)
    print(f"\nlevel: {args.level:g}, seed: {getattr(args, 'seed', 'none, since nothing here is random')}")
    for path in [*tables, *filter(None, [args.plot])]:
        print(f"wrote {path}")
    print(end="", flush=True)


def _save_plot(axes: Any, path: Path) -> None:
    figure = np.ravel(axes)[0].figure
    figure.savefig(path, dpi=150)
    plt.close(figure)
