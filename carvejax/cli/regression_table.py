"""Conversion of a table's columns to the arguments of a regression."""

import argparse
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from carvejax.cli import options
from carvejax.cli.report import format_roles
from carvejax.cli.row_arguments import RoleColumns, build_row_arguments, validate_event_columns
from carvejax.data.column_types import describe_unusable_columns, find_unusable_columns
from carvejax.errors import InputError, format_name_list
from carvejax.io.cells import reject_spreadsheet_errors
from carvejax.io.names import find_name, normalize_name
from carvejax.io.numbers import NumberFormat
from carvejax.io.tables import ColumnSelection, read_columns
lazy from carvejax.cli.formula_columns import find_formula_columns

_ROLES = (
    *("response", "event", "censored", "offset", "groups", "pilot_column"),
    *("weights", "trials", "strata", "entry"),
)


class RegressionTable(NamedTuple):
    X: pd.DataFrame
    row_arguments: dict[str, Any]
    """The arguments that have a value for each row. With several responses, `y` has a column for each."""
    roles: str
    """A line that names the columns in each role."""
    notes: list[str]
    failures: dict[str, InputError]
    """With several responses, the error of each whose cells are invalid. Its column of `y` is NaN."""


def read_regression_table(args: argparse.Namespace) -> RegressionTable:
    """Read `args.table`. Only an invalid cell that belongs to one of several responses does not raise."""
    validate_event_columns(args)
    columns_by_role, table, dropped_names, formula_names = _read_columns(args)
    number_format, sheet = table.attrs["number_format"], table.attrs["sheet"]
    X, notes = _filter_predictors(table, args, formula_names)
    names_by_role = {role: [column.name for column in columns] for role, columns in columns_by_role.items()}
    if args.formula is None:
        names_by_role["categorical"] = [name for name, dtype in X.dtypes.items() if dtype.kind == "O"]
    else:
        names_by_role["formula"] = X.columns.tolist()
    roles = format_roles(names_by_role | {"not used": dropped_names}, sheet)
    shared_columns = {role: columns[0] for role, columns in columns_by_role.items() if len(columns) == 1}
    arguments = {"pilot": args.pilot} | build_row_arguments(shared_columns, args, number_format)
    if isinstance(getattr(args, "trials", None), int):
        arguments["trials"] = args.trials
    # A formula checks its own columns for missing values.
    if args.formula is not None:
        return RegressionTable(X, arguments, roles, notes, {})
    if args.missing == "raise":
        is_weighted = np.ones(len(X), bool)
        for name in {"sample_weight", "trials"} & arguments.keys():
            is_weighted &= np.asarray(arguments[name]) != 0
        require_complete_rows(pd.concat([*shared_columns.values(), X], axis=1)[is_weighted], args.table)
    if len(args.response) == 1:
        return RegressionTable(X, arguments, roles, notes, {})
    varying_columns = {role: columns for role, columns in columns_by_role.items() if len(columns) > 1}
    responses, failures = _parse_responses(varying_columns, args, number_format)
    return RegressionTable(X, arguments | responses, roles, notes, failures)


def resolve_column_options(args: argparse.Namespace, X: pd.DataFrame) -> dict[str, Any]:
    """Return the arguments `keep` and `penalty_weights`, with the names that the columns of X have."""
    weights = options.parse_weights(args.penalty_weights, "--penalty-weights")
    return {
        "keep": [find_predictor(args, X, name) for name in args.keep] or None,
        "penalty_weights": {find_predictor(args, X, name): weight for name, weight in weights.items()}
        or None,
    }


def find_predictor(args: argparse.Namespace, X: pd.DataFrame, name: str) -> str:
    """Return the column of X that `name` matches. With a formula, another name may be one of its terms."""
    try:
        return X.columns[find_name(list(X.columns), name, args.table, "predictor")]
    except InputError:
        if args.formula is None:
            raise
        return name


class _Columns(NamedTuple):
    by_role: dict[str, list[pd.Series]]
    predictors: pd.DataFrame
    dropped_names: list[str]
    formula_names: set[str]
    """The predictors that --formula names, in its own spelling."""


def _read_columns(args: argparse.Namespace) -> _Columns:
    names_by_role = {
        role: [value] if isinstance(value, str) else value
        for role in _ROLES
        if isinstance(value := getattr(args, role, None), str | list)
    }
    dropped_names: list[str] = []
    spellings: dict[str, str] = {}

    def select_columns(names: list[str]) -> ColumnSelection:
        def find_indices(requested_names: Iterable[str]) -> list[int]:
            return [find_name(names, name, args.table) for name in requested_names]

        indices_by_role = {role: find_indices(role_names) for role, role_names in names_by_role.items()}
        _require_distinct_columns(indices_by_role, names, args.table)
        role_indices = [index for indices in indices_by_role.values() for index in indices]
        named_indices = {index for index, name in enumerate(names) if name}.difference(role_indices)
        listed_names = args.predictors + (args.keep if args.formula is None else [])
        included = named_indices & {*find_indices(listed_names)} if args.predictors else named_indices
        included = included.difference(find_indices(args.drop))
        text_indices = indices_by_role.get("groups", []) + indices_by_role.get("strata", [])
        label_indices = indices_by_role.get("event", indices_by_role.get("response", []))
        if args.formula is not None:
            formula = find_formula_columns(args, names)
            included = (included if formula.has_dot else set()) | formula.indices
            label_indices = label_indices or formula.label_indices
            spellings.update(formula.spellings)
        predictor_indices = sorted(included)
        dropped_names.extend(names[index] for index in sorted(named_indices.difference(predictor_indices)))
        if args.event_label is not None and args.family in ("binomial", "cox"):
            text_indices = text_indices + label_indices
        varying_indices = [
            index for indices in indices_by_role.values() if len(indices) > 1 for index in indices
        ]
        return ColumnSelection(
            role_indices + predictor_indices, text_indices, find_indices(args.categorical), varying_indices
        )

    table = read_columns(options.build_table_file(args.table, args), select_columns)
    columns = (column for _, column in table.items())
    columns_by_role = {role: list(islice(columns, len(names))) for role, names in names_by_role.items()}
    X = table.iloc[:, sum(map(len, names_by_role.values())) :]
    X = X.rename(columns=spellings) if spellings else X
    return _Columns(columns_by_role, X, dropped_names, set(spellings.values()))


def _require_distinct_columns(indices_by_role: dict[str, list[int]], names: list[str], source: str) -> None:
    """Raise `InputError` if a column has two roles or is two responses. Responses may share an event."""
    # One column can label both the clusters and the strata.
    index_sets = [
        set(indices)
        for role, indices in indices_by_role.items()
        if role != "strata" or indices != indices_by_role.get("groups")
    ]
    if len(set().union(*index_sets)) < sum(map(len, index_sets)):
        raise InputError(
            f"{source}: the roles {format_name_list(indices_by_role)} must name distinct columns"
        )
    for index, count in Counter(indices_by_role.get("response", ())).items():
        if count > 1:
            raise InputError(
                f"{source}: --response names {names[index]!r} {count} times; name each column once"
            )


def _parse_responses(
    columns_by_role: dict[str, list[pd.Series]], args: argparse.Namespace, number_format: NumberFormat
) -> tuple[dict[str, pd.DataFrame], dict[str, InputError]]:
    """Return `y` and any `event` with a column for each response, and the failures."""
    parameters = ("y", "event") if len(columns_by_role) > 1 else ("y",)
    vectors: dict[str, dict[str, pd.Series]] = {parameter: {} for parameter in parameters}
    failures = {}
    for response_columns in zip(*columns_by_role.values(), strict=True):
        columns: RoleColumns = dict(zip(columns_by_role, response_columns, strict=True))
        name = columns["response"].name
        try:
            for column in response_columns:
                reject_spreadsheet_errors(column, args.table)
            if args.missing == "raise":
                require_complete_rows(pd.concat(response_columns, axis=1), args.table, "--missing drop")
            arguments = build_row_arguments(columns, args, number_format)
        except InputError as error:
            failures[name] = error
            arguments = dict.fromkeys(vectors, pd.Series(np.nan, columns["response"].index))
        for parameter, values in arguments.items():
            vectors[parameter][name] = values
    return {parameter: pd.DataFrame(values) for parameter, values in vectors.items()}, failures


def _filter_predictors(
    X: pd.DataFrame, args: argparse.Namespace, formula_names: set[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Drop the columns that `carve_lasso` would leave out, so that their missing values are no error."""
    requested_names = set(map(normalize_name, args.predictors + args.keep))
    requested = {index for index, name in enumerate(X.columns) if normalize_name(name) in requested_names}
    reasons = find_unusable_columns(X)
    reasons = {index: reason for index, reason in reasons.items() if X.columns[index] not in formula_names}
    for index in requested.intersection(reasons):
        if reasons[index] == "identifiers" and X.dtypes.iloc[index].kind == "O":
            X.isetitem(index, X.iloc[:, index].astype("category"))
            del reasons[index]
        elif reasons[index] == "identifiers" and normalize_name(X.columns[index]) in map(
            normalize_name, args.keep
        ):
            del reasons[index]
    notes = describe_unusable_columns(X.columns.tolist(), reasons, "--groups")
    if len(reasons) == X.shape[1]:
        raise InputError("; ".join([f"{args.table}: no column is left to select from", *notes]))
    return X.iloc[:, [index for index in range(X.shape[1]) if index not in reasons]], notes


def require_complete_rows(table: pd.DataFrame, source: str, remedy: str = "--drop or --missing drop") -> None:
    is_missing = table.isna().to_numpy()
    if is_missing.any():
        is_incomplete, row = is_missing.any(axis=0), table.index[is_missing.any(axis=1).argmax()]
        if any(dtype.name == "object" for dtype in table.dtypes[is_incomplete]):
            remedy += " (or --categorical, if NA is a label)"
        raise InputError(
            f"{source}: values are missing in {format_name_list(table.columns[is_incomplete])}, first in row "
            f"{row}; fill them in, or use {remedy}"
        )
