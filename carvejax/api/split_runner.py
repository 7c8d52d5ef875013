"""Running the selection of many splits on NumPy, which needs no compilation and serves every selector."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import batched
from typing import Any

import numpy as np

from carvejax.api.analysis import draw_valid_stages, run_analysis
from carvejax.data.regression import RegressionData
from carvejax.errors import CarvingError
from carvejax.numerics.arrays import find_subset
from carvejax.pipeline.base import Pipeline
from carvejax.pipeline.full_model import RefittedTerms
from carvejax.pipeline.stacked_splits import SplitTargets, carve_stacked_splits, count_stackable_splits
from carvejax.results.split_aggregation import SplitEvent, count_majority
from carvejax.sampling.base import Stages


class SplitRunner:
    """Collects what each split selected, and its event. A split that fails selects nothing."""

    def __init__(
        self, pipeline: Pipeline, data: RegressionData, full_model: RefittedTerms | None, seeds: np.ndarray
    ) -> None:
        self._pipeline, self._data, self._full_model, self._seeds = pipeline, data, full_model, seeds
        column_count = data.dataset.X.shape[1]
        self.selected_masks = np.zeros((len(seeds), column_count), bool)
        self.events: list[SplitEvent] = []
        self.failures: list[CarvingError] = []
        self.redundant_mask, self.separated_mask = np.zeros((2, column_count), bool)
        self.has_exact_fit = False
        self._selection_counts, self._majority = np.zeros(column_count, int), count_majority(len(seeds))

    def _add_selection(self, index: int, columns: np.ndarray) -> None:
        self.selected_masks[index, columns] = True
        self._selection_counts[columns] += 1

    def _run_split(self, index: int, stages: Stages) -> None:
        has_all_rows = np.array_equal(stages.pilot_mask | stages.fresh_mask, self._data.row_mask)
        full_model = self._full_model if has_all_rows else None
        output = run_analysis(self._pipeline, self._data.dataset, stages, full_model)
        self.redundant_mask |= output.selected.redundant_mask[: len(self.redundant_mask)]
        if (model := output.model) is None:
            return
        columns, is_estimable = output.selected.columns.indices, model.estimable_mask
        self.separated_mask[columns] |= ~is_estimable
        self.has_exact_fit |= bool(model.is_exact_fit())
        # A column that can no longer reach a majority needs no event.
        is_needed = is_estimable & (
            self._selection_counts[columns] + len(self._seeds) - index >= self._majority
        )
        if is_needed.any():
            event, df = model.build_event(model.build_targets(np.eye(len(columns))[is_needed]))
            self.events.append(SplitEvent(index, columns[is_needed], df, event))
        self._add_selection(index, columns)

    @contextmanager
    def _record_failure(self) -> Iterator[None]:
        """Raise an error of the selector itself, or any error once most splits cannot succeed."""
        try:
            yield
        except CarvingError as error:
            self.failures.append(error)
            if error.parameter == "selector" or len(self._seeds) - len(self.failures) < self._majority:
                raise
            # A traceback would keep the split's arrays alive.
            error.with_traceback(None)

    def _run_chunk(self, indices: Sequence[int], is_stacked: bool) -> None:
        all_stages = {}
        for index in indices:
            with self._record_failure():
                all_stages[index] = draw_valid_stages(self._pipeline, self._data, self._seeds[index])
        results: list[SplitTargets | None] = [None] * len(all_stages)
        if is_stacked and all_stages and self._full_model is not None:
            rows = find_subset(self._data.row_mask)
            stacked = [stages.take_rows(rows) for stages in all_stages.values()]
            results = carve_stacked_splits(self._pipeline, self._full_model, stacked)
        for (index, stages), targets in zip(all_stages.items(), results, strict=True):
            if targets is None:
                with self._record_failure():
                    self._run_split(index, stages)
            else:
                self.events.append(SplitEvent(index, *targets))
                self._add_selection(index, targets.columns)

    def run_splits(self, advance_progress: Callable[[int], Any]) -> None:
        """The first split runs alone, which finds what the notes say about the full model."""
        size = 0 if self._full_model is None else count_stackable_splits(self._pipeline, self._full_model)
        self._run_chunk([0], False)
        advance_progress(1)
        for indices in batched(range(1, len(self._seeds)), max(size, 1), strict=False):
            self._run_chunk(indices, size > 0)
            advance_progress(len(indices))
