"""The design matrix of a formula's terms, for the rows that it is fitted to and for new rows."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from itertools import combinations
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.materializers import PandasMaterializer
from formulaic.parser.types import Factor as FormulaicFactor
from formulaic.parser.types import Term as FormulaicTerm

from carvejax.data.column_types import MAX_LEVELS, build_column_error
from carvejax.data.formula_expressions import Columns
from carvejax.data.formula_factors import Factor, find_missing_rows, take_rows
from carvejax.data.formula_names import Aliases, build_formula_error
from carvejax.data.formula_syntax import Term
from carvejax.data.frames import convert_from_polars
from carvejax.errors import InputError, Parameter, Row

# This is 800 MB, of which formulaic holds up to three copies.
MAX_ADDED_CELLS = 100_000_000
# Formulaic sees each factor under its source between two private-use characters, which no level has.
_FACTOR_KEY = re.compile("\ue000(.*?)\ue001")


def convert_to_frame(name: str, data: Any) -> pd.DataFrame:
    frame = convert_from_polars(data)
    if isinstance(frame, Mapping):
        try:
            frame = pd.DataFrame(frame)
        except ValueError as error:
            raise InputError(Parameter(name), f" must have columns of one length ({error}).") from None
    if not isinstance(frame, pd.DataFrame):
        raise InputError(
            Parameter(name),
            f" must be a pandas or polars frame with the formula's columns; got {type(data).__name__}.",
        )
    return frame


def _list_subsets(factors: Term) -> list[frozenset[str]]:
    return [frozenset(subset) for size in range(len(factors) + 1) for subset in combinations(factors, size)]


class FormulaDesign:
    """A formula's terms. After `fit_rows`, calling it gives the matrix of a new frame.

    The matrix ends with `unused_count` columns of zeros.
    """

    def __init__(
        self,
        terms: list[Term],
        factors: dict[str, Factor],
        offsets: dict[str, Factor],
        has_intercept: bool,
        aliases: Aliases,
        unused_count: int,
    ) -> None:
        self.terms, self.factors, self.offsets = terms, factors, offsets
        self.has_intercept, self.unused_count, self._frame_labels = (
            has_intercept,
            unused_count,
            aliases.labels,
        )
        self.column_indices = {
            index for factor in factors.values() for index in factor.expression.column_indices
        }
        labels = [":".join(map(aliases.format_label, term)) for term in terms]
        counts = Counter(labels)
        # Backticks tell a column named "a:b" from the interaction.
        self.labels = [
            label if counts[label] == 1 else aliases.restore_names(":".join(term))
            for label, term in zip(labels, terms, strict=True)
        ]

    def _validate_size(self, row_count: int) -> None:
        widths = [math.prod(self.factors[factor].column_count for factor in term) for term in self.terms]
        widest = max(range(len(widths)), key=widths.__getitem__)
        if widths[widest] > (limit := min(MAX_LEVELS, row_count)):
            raise build_formula_error(
                f"has the term {self.labels[widest]}, with {widths[widest]:,} columns; the maximum for "
                f"{row_count:,} rows is {limit:,}. Remove it, or merge levels."
            )
        if (added_count := sum(widths) - len(self.column_indices)) * row_count > MAX_ADDED_CELLS:
            raise build_formula_error(
                f"adds {added_count:,} columns to the data; the maximum for {row_count:,} rows is "
                f"{MAX_ADDED_CELLS // row_count:,}. Remove terms, such as {self.labels[widest]}, which has "
                f"{widths[widest]:,}."
            )

    def _build_matrix(
        self, values: dict[str, Any], rows: pd.Index, row_count: int
    ) -> tuple[np.ndarray, list[list[str]]]:
        """Return the matrix of the factors' `values`, and the column names of each term."""
        terms = [
            FormulaicTerm([FormulaicFactor(f"\ue000{factor}\ue001", eval_method="lookup") for factor in term])
            for term in self.terms
        ]
        intercept = [FormulaicTerm([FormulaicFactor("1", eval_method="literal")])] * self.has_intercept
        context = {f"\ue000{factor}\ue001": value for factor, value in values.items()}
        try:
            output = PandasMaterializer(pd.DataFrame(index=range(len(rows))), context).get_model_matrix(
                formulaic.Formula(intercept + terms, _ordering="none"), output="numpy", na_action="ignore"
            )
        except (ValueError, TypeError, formulaic.errors.FormulaicError) as error:
            raise build_formula_error(f"has a contrast that cannot be applied: {error}") from error
        names = [structure.columns for structure in output.model_spec.structure[self.has_intercept :]]
        # A factor with a single level has no contrast, so its terms become one column of zeros.
        is_filled = np.repeat([bool(item) for item in names], [len(item) or 1 for item in names])
        matrix = np.full((row_count, len(is_filled) + self.unused_count), np.nan)
        matrix[rows] = 0.0
        matrix[np.ix_(rows, np.flatnonzero(is_filled))] = np.asarray(output)[:, self.has_intercept :]
        return matrix, names

    def fit_rows(
        self, columns: Columns, rows: pd.Index, row_count: int
    ) -> tuple[np.ndarray, list[list[str]]]:
        """Fit the factors to the complete `rows`, and return the matrix and each term's column names.

        The matrix has NaN in the other rows.
        """
        for offset in self.offsets.values():
            offset.fit_rows(columns, rows)
        values = {source: factor.fit_rows(columns, rows) for source, factor in self.factors.items()}
        self._validate_size(row_count)
        matrix, names = self._build_matrix(values, rows, row_count)

        def restore_labels(name: str) -> str:
            return _FACTOR_KEY.sub(lambda match: self.factors[match[1]].expression.label, name)

        return matrix, [
            list(map(restore_labels, term_names)) or [label]
            for term_names, label in zip(names, self.labels, strict=True)
        ]

    def list_input_labels(self) -> list[Any]:
        """Return the labels of the columns that new rows need."""
        offset_indices = (offset.expression.column_indices for offset in self.offsets.values())
        return [self._frame_labels[index] for index in sorted(self.column_indices.union(*offset_indices))]

    def _encode_factors(self, factors: dict[str, Factor], data: Any) -> tuple[dict[str, Any], pd.Index]:
        frame, columns = convert_to_frame("X", data), {}
        counts, rows = Counter(frame.columns), pd.RangeIndex(len(frame))
        if not len(frame):
            raise InputError(Parameter("X"), " has no rows.")
        for index in {index for factor in factors.values() for index in factor.expression.column_indices}:
            if counts[label := self._frame_labels[index]] != 1:
                raise InputError(
                    Parameter("X"), f" must have one column {label!r}; got {counts[label]}.", column=label
                )
            if (is_missing := find_missing_rows(frame[label])).any():
                row = Row(int(is_missing.argmax()))
                raise build_column_error(
                    "X", label, "has no value at ", row, ". Fill it in, or remove the row."
                )
            columns[index] = take_rows(frame[label], rows)
        return {source: factor.encode_rows(columns, rows) for source, factor in factors.items()}, rows

    def __call__(self, data: Any) -> np.ndarray:
        values, rows = self._encode_factors(self.factors, data)
        return self._build_matrix(values, rows, len(rows))[0]

    def compute_offset(self, data: Any) -> np.ndarray | None:
        """Return the sum of the offset() terms in the rows of `data`, or None if there are none."""
        values = list(self._encode_factors(self.offsets, data)[0].values())
        return np.sum(values, axis=0) if values else None

    def find_parents(self) -> dict[int, tuple[int, ...]]:
        """Return, for each term that has any, the terms without which its span depends on the coding.

        They are its lower-order terms, and any earlier term for whose sake it omits a level, as `b` does
        for `a` in `a + b - 1`.
        """
        indices = {frozenset(term): index for index, term in enumerate(self.terms)}
        owners: dict[frozenset[str], int | None] = {frozenset(): None} if self.has_intercept else {}
        parents: dict[int, set[int]] = {}
        for index, term in enumerate(self.terms):
            numeric = frozenset(factor for factor in term if not self.factors[factor].spans_intercept)
            subsets = _list_subsets(term)
            candidates = {indices.get(subset) for subset in subsets}
            candidates |= {owners.setdefault(subset, index) for subset in subsets if subset >= numeric}
            direct = {parent for parent in candidates if parent is not None and parent != index}
            parents[index] = direct.union(*(parents[parent] for parent in direct))
        return {index: tuple(sorted(items)) for index, items in parents.items() if items}
