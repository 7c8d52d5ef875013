"""Conversion of a formula and a frame to the matrix and the per-row arguments of a regression."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from carvejax.data import validation
from carvejax.data.alignment import align_rows
from carvejax.data.column_types import describe_unusable_columns, find_unusable_columns
from carvejax.data.formula_design import FormulaDesign, convert_to_frame
from carvejax.data.formula_expressions import Columns, Context, DeclaredFactor, Expression
from carvejax.data.formula_factors import Factor, find_missing_rows, take_rows
from carvejax.data.formula_names import Aliases, build_formula_error, find_column_indices, format_column_alias
from carvejax.data.formula_references import TermIndex
from carvejax.data.formula_syntax import ParsedFormula, Term, get_special_argument, parse_formula, parse_terms
from carvejax.data.frames import Matrix, convert_from_polars, convert_to_matrix, find_complete_rows
from carvejax.data.ranges import find_weighted_rows
from carvejax.data.regression import MIN_ROW_COUNT
from carvejax.data.row_arguments import ROW_PARAMETERS
from carvejax.errors import InputError, Parameter
from carvejax.models.base import Model

_ROW_OPTIONS = ("pilot", *(name for name in ROW_PARAMETERS if name != "y"))
_HEAD_ROW_COUNT = 32
_RESPONSE_FAMILIES = {"cbind": ("binary", "binomial"), "Surv": ("survival", "cox")}


class FormulaData(NamedTuple):
    matrix: Matrix
    y: Any
    """A Series, or two of them for successes and failures."""
    options: dict[str, Any]
    """The caller's options with columns and terms resolved, and those that the formula gives."""


def _resolve_row_options(
    frame: pd.DataFrame, options: Mapping[str, Any], aliases: Aliases
) -> tuple[dict[str, Any], set[int]]:
    """Return the per-row options in the frame's row order, and the indices of the columns that they are."""
    given = {name: options[name] for name in _ROW_OPTIONS if options.get(name) is not None}
    arguments = align_rows({"data": frame, **given}, "data")
    del arguments["data"]
    indices = set()
    for name, value in arguments.items():
        value = arguments[name] = convert_from_polars(value)
        if isinstance(value, str):
            if (index := aliases.find_column(value)) is None:
                raise aliases.build_unknown_name_error(value, name)
            arguments[name] = frame.iloc[:, index]
            indices.add(index)
        elif np.ndim(value) and not isinstance(value, tuple):
            validation.validate_length(name, len(value), len(frame), "data")
            indices |= _find_equal_columns(frame, value)
    return arguments, indices


def _find_equal_columns(frame: pd.DataFrame, values: Any) -> set[int]:
    def convert_cells(table: Any) -> np.ndarray:
        return np.where(pd.isna(cells := np.asarray(table, object)), None, cells)  # type: ignore[call-overload]

    cells = convert_cells(values).reshape(len(frame), -1)[:, :1]
    is_candidate = (convert_cells(frame.iloc[:_HEAD_ROW_COUNT]) == cells[:_HEAD_ROW_COUNT]).all(0)
    return {
        index
        for index in np.flatnonzero(is_candidate).tolist()
        if (convert_cells(frame.iloc[:, index]) == cells[:, 0]).all()
    }


def _find_terms(
    parsed: ParsedFormula, frame: pd.DataFrame, aliases: Aliases, option_indices: set[int], keep: Any
) -> tuple[list[Term], bool, dict[int, str]]:
    """Return the terms, whether there is an intercept, and the columns that `.` omits, with the reasons."""
    dot_indices, unusable = [], {}
    if parsed.has_dot:
        excluded = option_indices | parsed.find_role_columns() | parsed.find_declared_factors()
        kept_names = list(keep) if isinstance(keep, list | tuple) else [keep] if isinstance(keep, str) else []
        unusable = {
            index: reason
            for index, reason in find_unusable_columns(frame).items()
            if aliases.names[index] not in kept_names
        }
        dot_indices = [
            index for index in range(frame.shape[1]) if index not in excluded and index not in unusable
        ]
        excluded.update(find_column_indices(parsed.right_side))
        unusable = {index: reason for index, reason in unusable.items() if index not in excluded}
        for index in dot_indices:
            aliases.find_column(aliases.names[index])
    terms, has_intercept = parse_terms(parsed.right_side, aliases, map(format_column_alias, dot_indices))
    terms = [term for term in terms if get_special_argument(term[0]) is None]
    if not terms:
        notes = describe_unusable_columns(aliases.labels, unusable)
        raise build_formula_error("; ".join(["has no term to select from", *notes]) + ".")
    return terms, has_intercept, unusable


def _validate_response(parsed: ParsedFormula, model: Model, design: FormulaDesign, aliases: Aliases) -> None:
    if parsed.response_type is not None:
        response_type, family = _RESPONSE_FAMILIES[parsed.response_type]
        if model.response_type != response_type:
            raise build_formula_error(
                f"has {parsed.response_type}(), which needs ", Parameter("family", family),
                f"; got {model.get_name()!r}.",
            )  # fmt: skip
    for role, source in parsed.response.items():
        indices = find_column_indices(source)
        if role in ("y", "event") and len(indices) == 1 and indices[0] in design.column_indices:
            label = aliases.labels[indices[0]]
            raise build_formula_error(f"has {label!r} on both sides. Remove it from the terms.", column=label)


def _find_analyzed_rows(
    columns: Mapping[int, pd.Series], arguments: Mapping[str, Any], row_count: int, missing: str
) -> pd.Index:
    """Return the rows that have a weight other than 0, and no missing value."""
    weights = {
        name: validation.validate_vector(name, arguments[name], row_count, "data")
        for name in ("sample_weight", "trials")
        if name in arguments
    }
    row_mask = find_weighted_rows({"y": np.empty(row_count), **weights})
    masks = {index: find_missing_rows(column) & row_mask for index, column in columns.items()}
    incomplete = [index for index in sorted(masks) if masks[index].any()]
    cells = np.where([masks[index] for index in incomplete], np.nan, 1.0).reshape(-1, row_count).T
    labels = [columns[index].name for index in incomplete]
    vectors = {
        name: np.where(pd.isna(np.asarray(value, object)) & row_mask, np.nan, 1.0)
        for name, value in arguments.items()
        if name != "pilot" and np.shape(value) == (row_count,) and getattr(value, "name", None) not in labels
    }
    matrix = Matrix(cells, None, np.arange(len(labels)), labels, {})
    complete_mask = find_complete_rows({"data": matrix}, vectors, missing)
    rows = pd.Index(np.flatnonzero(row_mask if complete_mask is None else row_mask & complete_mask))
    if len(rows) < MIN_ROW_COUNT:
        raise InputError(
            Parameter("data"), f" has {len(rows)} complete rows, and carving needs at least {MIN_ROW_COUNT}."
        )
    return rows


def _evaluate_role(
    name: str, expressions: list[Expression], frame: pd.DataFrame, columns: Columns, rows: pd.Index
) -> pd.Series:
    """Return the per-row argument `name`, which is missing outside `rows`."""
    parts = []
    for expression in expressions:
        if expression.is_column:
            values = frame.iloc[rows, expression.column_indices[0]].set_axis(rows)
        else:
            value = expression.compute_value(columns)
            values = expression.convert_to_series(
                value.values if isinstance(value, DeclaredFactor) else value, rows
            )
        expression.require_finite(values)
        parts.append(values)
    if name == "offset":
        values = pd.Series(
            np.sum([validation.convert_to_numbers(name, part) for part in parts], axis=0), rows
        )
    elif len(parts) > 1:
        values = pd.Series(pd.MultiIndex.from_arrays(parts).factorize()[0], rows)
    return values.reindex(range(len(frame))).set_axis(frame.index)


def _merge_arguments(arguments: dict[str, Any], formula_arguments: dict[str, Any]) -> dict[str, Any]:
    if "failures" in formula_arguments:
        formula_arguments["y"] = formula_arguments["y"], formula_arguments.pop("failures")
    for name in arguments.keys() & formula_arguments.keys():
        raise build_formula_error("already gives ", Parameter(name), ". Omit one of them.")
    return arguments | formula_arguments


def _assemble_matrix(
    design: FormulaDesign, values: np.ndarray, term_names: list[list[str]], unusable: dict[Any, str]
) -> Matrix:
    levels = {
        index: factor.levels
        for index, (term, names) in enumerate(zip(design.terms, term_names, strict=True))
        for factor in map(design.factors.get, term)
        if factor and factor.levels and names == [f"{design.labels[index]}[T.{x}]" for x in factor.levels[1:]]
    }
    term_names = term_names + [[str(label)] for label in unusable]
    frame = pd.DataFrame(values[:1], columns=[name for names in term_names for name in names])
    return Matrix(
        values,
        convert_to_matrix("data", frame).names,
        np.repeat(np.arange(len(term_names)), list(map(len, term_names))),
        design.labels + list(unusable),
        levels,
        dict(enumerate(unusable.values(), len(design.terms))),
        design.find_parents(),
        design,
    )


def convert_formula(
    formula: str, data: Any, model: Model, options: Mapping[str, Any], context: Context
) -> FormulaData:
    """Evaluate `formula` on the frame `data`. `options` are those of `carve_selection`.

    Levels and knots come from the complete rows. The other rows stay in the matrix, as NaN.
    """
    frame = convert_to_frame("data", data)
    if not len(frame):
        raise InputError(Parameter("data"), " has no rows.")
    aliases = Aliases(frame.columns.tolist())
    parsed = parse_formula(formula, aliases)
    arguments, option_indices = _resolve_row_options(frame, options, aliases)
    terms, has_intercept, unusable = _find_terms(parsed, frame, aliases, option_indices, options.get("keep"))
    if options.get("intercept") and not has_intercept:
        raise build_formula_error("removes the intercept that ", Parameter("intercept", True), " asks for.")
    intercept = has_intercept and bool(options.get("intercept", True))

    def build_expression(source: str) -> Expression:
        return Expression(source, aliases, context, len(frame))

    role_sources = {name: [source] for name, source in parsed.response.items()} | parsed.special_terms
    roles = {name: list(map(build_expression, sources)) for name, sources in role_sources.items()}
    factors = {source: Factor(build_expression(source)) for term in terms for source in term}
    offsets = {expression.source: Factor(expression) for expression in roles.get("offset", ())}
    # A Cox model's baseline hazard takes the place of an intercept, so its factors always omit a level.
    design = FormulaDesign(
        terms, factors, offsets, intercept or model.response_type == "survival", aliases, len(unusable)
    )
    _validate_response(parsed, model, design, aliases)
    indices = parsed.find_role_columns() | design.column_indices | option_indices
    raw_columns = {index: frame.iloc[:, index] for index in indices}
    rows = _find_analyzed_rows(raw_columns, arguments, len(frame), options.get("missing", "raise"))
    columns = {index: take_rows(column, rows) for index, column in raw_columns.items()}
    arguments = _merge_arguments(
        arguments, {name: _evaluate_role(name, items, frame, columns, rows) for name, items in roles.items()}
    )
    values, term_names = design.fit_rows(columns, rows, len(frame))
    matrix = _assemble_matrix(
        design, values, term_names, {aliases.labels[index]: reason for index, reason in unusable.items()}
    )
    resolved = TermIndex(matrix, terms, aliases).resolve_options(options) | {"intercept": intercept}
    return FormulaData(matrix, arguments.pop("y"), {**options, **arguments, **resolved})
