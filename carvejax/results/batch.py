"""The result of `carve_lasso_batch`."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
lazy import pandas as pd

from carvejax.data.frames import Matrix
from carvejax.errors import CarvingError, CarvingWarning, InputError, Parameter, SolverError
from carvejax.numerics.sparse import take_dense_columns
from carvejax.results.base import BaseResult
from carvejax.results.batch_accumulator import BatchAccumulator
from carvejax.results.display import Display
from carvejax.results.forest_rows import ForestRow, compute_column_sd
from carvejax.results.formatting import build_display
from carvejax.results.inference import Inference, InferenceSummary, build_unbounded_summary
from carvejax.results.metadata import build_metadata, describe_scale
from carvejax.results.multiplicity import add_adjusted_pvalues
from carvejax.results.padded_dispatch import take_targets
from carvejax.results.plots import draw_forest_plot
from carvejax.results.regression import format_names
from carvejax.results.result import Result
from carvejax.results.summary_table import (
    COLUMNS,
    build_summary_frame,
    compute_summary_columns,
    compute_tail_probability,
)

_MAX_DESCRIBED_FAILURES = 5
_BLOCK_SIZE = 2**15


def describe_failures(failures: Mapping[Any, CarvingError]) -> str:
    """Return one sentence that names the responses, and then their shared cause or the first few."""
    if len(messages := set(map(str, failures.values()))) == 1 < len(failures):
        causes = list(messages)
    else:
        causes = [f"{name}: {error}" for name, error in list(failures.items())[:_MAX_DESCRIBED_FAILURES]]
    return " ".join([f"These responses failed, and have no rows: {format_names(list(failures))}.", *causes])


def _label_rows(summary: pd.DataFrame) -> pd.DataFrame:
    return summary.set_axis([f"{response}: {name}" for response, name in summary.index])


class BatchResult(BaseResult):
    """Carved inference for many responses. Indexing by position or name gives one response's `Result`.

    Attributes
    ----------
    names : Index
        The responses' names, or their positions.
    responses : DataFrame
        For each response: `selected_count`, `penalty`, `dropped_row_count`, `error` if it failed, and
        for binary and survival data `outcome`, such as "case against control", and `event`.
    failures : dict
        The exception of each response that failed, by name.
    details : dict
        The settings that were used.
    notes : list of str
        Anything that needed special handling.
    """

    def __init__(
        self,
        accumulator: BatchAccumulator,
        analyze_response: Callable[[int], Result],
        details: dict[str, Any],
        notes: list[str],
        ratio: str | None,
        get_matrix: Callable[[int], Matrix],
        seeds: Mapping[Any, int] | None = None,
    ) -> None:
        """`seeds` has the seed of each response by name, if they do not share the one in `details`."""
        self.names, self.responses, self.failures = (
            accumulator.names,
            accumulator.tabulate_responses(),
            accumulator.get_failures(),
        )
        self.details, self.notes, self.ratio, self._get_matrix = details, notes, ratio, get_matrix
        self._event, self._seeds = accumulator.get_event(), seeds
        self._blocks = blocks = accumulator.blocks
        self._column_names, self._analyze_response = accumulator.column_names, analyze_response
        response_indices, column_indices, naive_estimates, naive_se = (
            np.concatenate([np.zeros(0, int), *map(get_field, blocks)])
            for get_field in (
                lambda b: b.response_indices,
                lambda b: b.column_indices,
                lambda b: b.naive.estimate,
                lambda b: b.naive.se,
            )
        )
        self._order = np.lexsort((column_indices, response_indices))
        self._response_indices, self._column_indices = (
            response_indices[self._order],
            column_indices[self._order],
        )
        self._naive_z = (naive_estimates / naive_se)[self._order]

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[Result]:
        return map(self.get_result, range(len(self)))

    def _find_rows(self, index: int) -> slice:
        return slice(*np.searchsorted(self._response_indices, [index, index + 1]))

    def __getitem__(self, key: Any) -> Result:
        """Analyse one response again, as `carve_lasso` does. `key` is its name or its position."""
        is_name = isinstance(key, Hashable) and not isinstance(key, slice) and key in self.names
        is_position = isinstance(key, Integral) and -len(self) <= int(key) < len(self)
        if is_name and is_position and self.names[int(key)] != key:
            raise KeyError(
                f"{key} is the name of one response and the position of another. Use get_result({key}) for "
                f"the position, or get_result(batch.names.get_loc({key})) for the name."
            )
        if is_name:
            return self.get_result(self.names.get_loc(key))
        if isinstance(key, Integral):
            return self.get_result(int(key))
        raise KeyError(f"No response is called {key!r}; the batch has {format_names(self.names)}.")

    def get_result(self, position: int) -> Result:
        """Return the `Result` of the response at `position`."""
        if not -len(self) <= position < len(self):
            raise IndexError(f"Response {position} is out of range for a batch of {len(self)}.")
        index = position % len(self)
        if self.names[index] in self.failures:
            raise self.failures[self.names[index]]
        result, rows = self._analyze_response(index), self._find_rows(index)
        is_unchanged = np.array_equal(result.selected, self._column_indices[rows]) and np.allclose(
            result.naive.estimate / result.naive.se, self._naive_z[rows], rtol=1e-3, atol=1e-3
        )
        if not is_unchanged:
            raise InputError(
                Parameter("X"), " or ", Parameter("Y"),
                f" has changed since the batch was computed, at response {self.names[index]!r}. Run "
                "the batch again.",
            )  # fmt: skip
        return result

    def _compute_table(self, tail: float, null: float, alternative: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the summary's columns as rows, and which targets their stored laws could not answer."""
        tables, statuses = [np.zeros((len(COLUMNS), 0))], [np.zeros(0, int)]
        for whole in self._blocks:
            for start in range(0, len(whole.df), _BLOCK_SIZE):
                block = take_targets(whole, slice(start, start + _BLOCK_SIZE))
                nulls, count = np.full(len(block.df), null), len(block.df)
                if block.law is None:
                    carved, status = InferenceSummary(*build_unbounded_summary(count)), np.zeros(count, int)
                else:
                    carved, status = Inference(block.law, block.df, block.column_indices).try_summary(
                        tail, nulls
                    )
                tables.append(
                    np.array(
                        compute_summary_columns(carved, block.naive, block.split, tail, nulls, alternative)
                    )
                )
                statuses.append(status)
        return np.concatenate(tables, 1)[:, self._order], np.concatenate(statuses)[self._order] > 0

    def summary(
        self,
        level: float = 0.95,
        *,
        null: float = 0.0,
        alternative: str = "two-sided",
        exponentiate: bool = False,
        adjust: str | None = None,
    ) -> pd.DataFrame:
        """Return the columns of `Result.summary` for every response, indexed by (response, name).

        `adjust` applies within each response. `attrs["event"]` and `attrs["seed"]` are the values that all
        responses share, or else dicts by response.
        """
        table, failures = self.try_summary(level, null, alternative, exponentiate, adjust)
        if failures:
            warnings.warn(describe_failures(failures), CarvingWarning, stacklevel=2)
        return table

    def try_summary(
        self, level: float, null: float, alternative: str, exponentiate: bool, adjust: str | None = None
    ) -> tuple[pd.DataFrame, dict[Any, CarvingError]]:
        """Return the summary, and the exception of each response for which this query has no answer."""
        tail = compute_tail_probability(level, alternative)
        if not isinstance(null, Real) or not np.isfinite(float(null)):
            raise InputError(Parameter("null"), f" must be one finite number for a batch; got {null!r}.")
        table, is_unanswered = self._compute_table(tail, float(null), alternative)
        failures: dict[Any, CarvingError] = {}
        is_kept = np.ones(len(is_unanswered), bool)
        # A single analysis can extend its table to a distant null or limit, or else names the cause.
        for position in np.unique(self._response_indices[is_unanswered]).tolist():
            try:
                table[:, self._find_rows(position)] = (
                    self.get_result(position).summary(level, null=null, alternative=alternative).to_numpy().T
                )
            except SolverError as error:
                is_kept[self._find_rows(position)], failures[self.names[position]] = False, error
        labels = [
            self.names[self._response_indices[is_kept]],
            self._column_names[self._column_indices[is_kept]],
        ]
        index = pd.MultiIndex.from_arrays(labels, names=["response", "name"])
        details, scale = {"seed": self._seeds} | self.details, describe_scale(self.ratio, exponentiate)
        metadata = build_metadata(level, details, scale, self._event, null, alternative)
        frame = build_summary_frame(table[:, is_kept], index, exponentiate, metadata)
        return add_adjusted_pvalues(frame, adjust), failures

    def _describe_rows(self, labels: pd.Index, indices: np.ndarray) -> list[ForestRow]:
        """Group the rows by response, unless that would give most of them a header of their own."""
        rows, labels, column_names = [], labels[indices], pd.Index(self._column_names, tupleize_cols=False)
        is_grouped = 2 * labels.get_level_values("response").nunique() <= len(labels)
        for response, name in labels:
            matrix = self._get_matrix(self.names.get_loc(response))
            values = take_dense_columns(matrix.values, [column_names.get_loc(name)])[:, 0]
            sd = compute_column_sd(values, np.ones(len(values)))
            rows.append(
                ForestRow(str(name), str(response), sd)
                if is_grouped
                else ForestRow(f"{response}: {name}", None, sd)
            )
        return rows

    def plot(self, level: float = 0.95, *, exponentiate: bool = False, **options: Any) -> Any:
        """Draw a forest plot, and return the matplotlib axes. The `options` are those of `Result.plot`."""
        summary, quantity = self.summary(level), describe_scale(self.ratio, exponentiate)
        return draw_forest_plot(
            summary, quantity, outcome=self.details.get("outcome"), exponentiate=exponentiate,
            describe_rows=partial(self._describe_rows, summary.index), **options,
        )  # fmt: skip

    def _build_display(self, summary: pd.DataFrame, level: float, table_source: str) -> Display:
        title = f"Carved regressions of {len(self):,} responses"
        return build_display(title, self.details, _label_rows(summary), self.notes, level, table_source)
