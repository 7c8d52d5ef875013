"""The factors of a formula's terms: expressions that keep their first levels and knots for new rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.transforms import C
from formulaic.utils.cast import as_columns

from carvejax.data.column_types import build_column_error, parse_frame_column
from carvejax.data.formula_expressions import Columns, DeclaredFactor, Expression
from carvejax.data.formula_names import build_formula_error
from carvejax.errors import InputError, Parameter, Row, format_name_list

_NUMBER_TYPES = ("floating", "integer", "mixed-integer-float", "decimal")
_MAX_EXACT_INTEGER = 2**53


def find_missing_rows(column: pd.Series) -> np.ndarray:
    """Return the mask of the cells that are NaN, None or blank text."""
    is_missing = column.isna().to_numpy()
    if column.dtype.kind == "O" and pd.api.types.infer_dtype(column) == "string":
        return is_missing | column.str.strip().eq("").to_numpy(bool, na_value=True)
    return is_missing


def take_rows(column: pd.Series, rows: pd.Index) -> pd.Series:
    """Return the complete `rows` of `column`, with numbers as float64 so that no power overflows."""
    column = (column if len(rows) == len(column) else column.iloc[rows]).set_axis(rows)
    kind = column.dtype.kind
    inferred_type = pd.api.types.infer_dtype(column) if kind == "O" else None
    if kind == "b" or inferred_type == "boolean":
        return column.astype(bool)
    is_exact = kind == "f" or (kind in "iu" and column.abs().max() <= _MAX_EXACT_INTEGER)
    return column.astype(float) if is_exact or inferred_type in _NUMBER_TYPES else column


class Factor:
    """A numeric or categorical factor, whose attributes `fit_rows` sets."""

    def __init__(self, expression: Expression) -> None:
        self.expression = expression
        self.levels: list[Any] | None = None
        self._column_keys: list[Any] | None = None
        self.column_count, self.spans_intercept, self._is_row_wise = 1, False, True

    def fit_rows(self, columns: Columns, rows: pd.Index) -> Any:
        """Find the levels or knots from `rows`, and return the factor's value on them."""
        value = self.expression.compute_value(columns)
        if isinstance(value, DeclaredFactor):
            self.levels = self._find_declared_levels(value, rows)
        elif not isinstance(value, Mapping) and np.ndim(value) == 1:
            series = self.expression.convert_to_series(value, rows)
            if series.dtype.kind not in "biuf":
                self.levels = self._find_levels(series)
        encoded = self._encode_value(value, rows)
        if isinstance(encoded, FactorValues):
            self.spans_intercept = encoded.__formulaic_metadata__.spans_intercept
            self.column_count = len(self.levels or encoded)
        self._is_row_wise = self.expression.is_column or self._has_row_wise_values(encoded, columns, rows)
        return encoded

    def _find_levels(self, series: pd.Series) -> list[Any] | None:
        try:
            parsed = parse_frame_column("data", self.expression.label, series)
        except InputError as error:
            parts = [
                Row(int(series.index[part.position])) if isinstance(part, Row) else part
                for part in error.parts
            ]
            parts = ["categorical with C()" if part == Parameter("categorical") else part for part in parts]
            raise InputError(*parts, column=error.column) from None
        return parsed if isinstance(parsed, list) else None

    def _find_declared_levels(self, factor: DeclaredFactor, rows: pd.Index) -> list[Any]:
        series = self.expression.convert_to_series(factor.values, rows)
        self.expression.require_finite(series)
        if series.dtype.kind == "f" and (series % 1 == 0).all() and series.abs().max() <= _MAX_EXACT_INTEGER:
            series = series.astype(int)
        try:
            levels = self._find_levels(series.astype("category")) or []
        except TypeError as error:
            raise build_column_error("data", self.expression.label, f"must hold labels ({error}).") from None
        if factor.levels is None:
            return levels
        return [level for level in dict.fromkeys(factor.levels) if level in levels] or list(factor.levels)

    def _encode_value(self, value: Any, rows: pd.Index) -> Any:
        """Return the expression's `value` in the form that formulaic's materializer takes."""
        expression = self.expression
        if self.levels is not None:
            factor = value if isinstance(value, DeclaredFactor) else DeclaredFactor(value)
            series = expression.convert_to_series(factor.values, rows)
            codes = pd.Index(self.levels, dtype=object, tupleize_cols=False).get_indexer(
                series.astype(object)
            )
            expression.require_valid(
                series, codes >= 0, f", but its levels are {format_name_list(self.levels)}. Use one of them."
            )
            return C(pd.Series(pd.Categorical.from_codes(codes, self.levels)), factor.contrasts)
        if not isinstance(value, Mapping) and np.ndim(value) != 2:
            return self._convert_numbers(value, rows)
        columns = as_columns(
            value if isinstance(value, Mapping | pd.DataFrame | np.ndarray) else np.asarray(value)
        )
        numbers = {name: self._convert_numbers(column, rows) for name, column in columns.items()}
        self._column_keys = self._column_keys or list(numbers)
        if not numbers or list(numbers) != self._column_keys:
            raise build_formula_error(
                f"has {expression.label}, which must give the same columns for any rows; got "
                f"[{format_name_list(numbers)}]. For a factor, use C()."
            )
        return FactorValues(numbers, getattr(columns, "__formulaic_metadata__", None), kind="numerical")

    def _convert_numbers(self, value: Any, rows: pd.Index) -> np.ndarray:
        series = take_rows(self.expression.convert_to_series(value, rows), rows)
        if series.dtype.kind not in "biuf":
            raise build_column_error("data", self.expression.label, f"must hold numbers; got {series.dtype}.")
        self.expression.require_finite(series)
        return series.to_numpy(float)

    def _has_row_wise_values(self, encoded: Any, columns: Columns, rows: pd.Index) -> bool:
        """Return whether some rows have the same values without the others, unlike `x - x.mean()`."""

        def stack_values(values: Any) -> np.ndarray:
            if self.levels is not None:
                return values.cat.codes.to_numpy()
            return np.column_stack(list(values.values())) if isinstance(values, dict) else values

        expected = stack_values(encoded)
        for subset in (slice(0, 2), slice(len(rows) // 2, None)):
            part = {index: columns[index].iloc[subset] for index in self.expression.column_indices}
            try:
                values = stack_values(self._encode_value(self.expression.compute_value(part), rows[subset]))
            except InputError:
                return False
            if values.shape != expected[subset].shape or not np.allclose(
                values, expected[subset], rtol=0, atol=1e-6 * np.abs(expected).max()
            ):
                return False
        return True

    def encode_rows(self, columns: Columns, rows: pd.Index) -> Any:
        """Return the value of the factor on new rows."""
        if not self._is_row_wise:
            raise build_formula_error(
                f"has {self.expression.label}, whose value in a row depends on other rows, so it cannot "
                "be computed for new rows. Use center() or scale(), or add it to both tables as a column."
            )
        return self._encode_value(self.expression.compute_value(columns), rows)
