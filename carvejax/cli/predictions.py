"""`--predict`: predictions for the rows of a second table."""

import argparse
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from carvejax.cli import options
from carvejax.cli.messages import locate_errors
from carvejax.cli.regression_table import require_complete_rows
from carvejax.data.column_types import has_identifier_name
from carvejax.io.cells import parse_numbers
from carvejax.io.names import find_name
from carvejax.io.tables import ColumnSelection, read_columns
from carvejax.results.result import Result

_PREDICTED_QUANTITIES = {
    "gaussian": "mean",
    "binomial": "probability",
    "poisson": "mean",
    "cox": "hazard ratio",
}


class NewRows(NamedTuple):
    X: pd.DataFrame
    offset: pd.Series | None
    identifiers: pd.DataFrame
    """The columns that are copied to the output."""


def read_new_rows(args: argparse.Namespace, training: pd.DataFrame) -> NewRows:
    """Read the columns of `training` from `args.predict`, with the types that they have in `training`."""
    requested_names = [*training.columns, *([] if args.offset is None else [args.offset])]
    texts = {
        position: column
        for position, (_, column) in enumerate(training.items())
        if column.dtype.kind == "O" and pd.api.types.infer_dtype(column) in ("string", "categorical")
    }

    def select_columns(names: list[str]) -> ColumnSelection:
        indices = [find_name(names, name, args.predict) for name in requested_names]
        identifiers = [
            index for index, name in enumerate(names) if has_identifier_name(name) and index not in indices
        ]
        # Only in a categorical column is "NA" always a label.
        categorical = [indices[position] for position, column in texts.items() if (column == "NA").any()]
        return ColumnSelection(
            indices + identifiers,
            [indices[position] for position in texts] + identifiers,
            categorical or None,
        )

    file = replace(options.build_table_file(args.predict, args), sheet=args.predict_sheet)
    cells = read_columns(file, select_columns)
    columns = [column for _, column in cells.iloc[:, : len(requested_names)].items()]
    for position, dtype in enumerate([*training.dtypes, np.dtype(float)][: len(columns)]):
        if dtype.kind in "biuf" and columns[position].dtype.kind not in "biuf":
            columns[position] = parse_numbers(columns[position], args.predict, cells.attrs["number_format"])
    if args.missing == "raise":
        require_complete_rows(pd.concat(columns, axis=1), args.predict, "--missing drop")
    X = pd.concat(columns[: training.shape[1]], axis=1).set_axis(training.columns, axis=1)
    return NewRows(X, None if args.offset is None else columns[-1], cells.iloc[:, len(requested_names) :])


def predict_table(
    args: argparse.Namespace, fit: Result, new_rows: NewRows, settings: Mapping[Any, Any]
) -> tuple[pd.DataFrame, list[str]]:
    """Return the table of predictions, and notes. `settings` are the `attrs` of the fit's summary."""
    X, offset, identifiers = new_rows
    is_complete = pd.concat([X, offset], axis=1).notna().all(axis=1).to_numpy()
    predictions = np.full(len(X), np.nan)
    if is_complete.any():
        with locate_errors(args, X.index[is_complete], args.predict):
            predictions[is_complete] = fit.predict(
                X[is_complete],
                offset=None if offset is None else offset[is_complete],
                scale=args.predict_scale,
            )
    table = identifiers.loc[:, identifiers.columns != "row"].assign(prediction=predictions)
    scale = "linear predictor" if args.predict_scale == "link" else _PREDICTED_QUANTITIES[args.family]
    table.attrs = {name: settings[name] for name in ("seed", "rule", "event") if name in settings} | {
        "scale": scale
    }
    incomplete_count = len(X) - int(is_complete.sum())
    note = f"Rows of {args.predict} with missing values, whose prediction is NA: {incomplete_count}."
    return table, [note] if incomplete_count else []
