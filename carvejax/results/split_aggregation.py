"""Family-wise p-values and intervals from the carved laws of many splits.

In each split, a selected column's one-sided p-value is multiplied by the number selected, and any other
column's is infinite. With B splits, the m-th smallest times B / m is again a family-wise p-value (Rüger
1978), however the splits depend on each other. Here m is the smallest majority, so B / m is below 2. The
intervals invert the same two one-sided tests, so a limit is the m-th most extreme of the splits' limits.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from carvejax.events.base import SelectionEvent
from carvejax.events.methods import Method
from carvejax.laws.law import Law
from carvejax.results.batch_targets import merge_blocks
from carvejax.results.inference import Inference, InferenceSummary, build_unbounded_summary
from carvejax.results.padded_dispatch import build_padded_law, dispatch_padded_law, take_targets

# Up to this many targets are solved by the program of a single analysis, so no other is compiled.
_BLOCK_SIZE = 256


class SplitEvent(NamedTuple):
    """The selection event of some columns in one split."""

    split_index: int
    columns: np.ndarray
    df: np.ndarray
    event: SelectionEvent


class _TargetBlock(NamedTuple):
    split_indices: np.ndarray
    columns: np.ndarray
    df: np.ndarray
    law: Law


class AggregatedSummary(NamedTuple):
    """Arrays have an entry for each column that a majority of the splits selected."""

    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    log_pvalue: np.ndarray
    unsolved_count: int
    """How many pairs of a split and a column had no numerical answer, and so gave no bounds."""


def count_majority(split_count: int) -> int:
    return split_count // 2 + 1


class SplitAggregator:
    def __init__(self, selected_masks: np.ndarray, events: list[SplitEvent], method: Method) -> None:
        """`selected_masks` has shape (split_count, column_count)."""
        split_count, self._method = len(selected_masks), method
        self._rank = count_majority(split_count)
        self.majority_mask = selected_masks.sum(0) >= self._rank
        self._multipliers = np.maximum(selected_masks.sum(1), 1) * split_count / self._rank
        self._events = {
            split.split_index: split for split in events if self.majority_mask[split.columns].any()
        }
        fetchers = [
            dispatch_padded_law(split.event, method, np.zeros(len(split.df)))
            for split in self._events.values()
        ]
        blocks = [
            _TargetBlock(np.full(len(split.df), split.split_index), split.columns, split.df, fetch_law())
            for split, fetch_law in zip(self._events.values(), fetchers, strict=True)
        ]
        blocks = [take_targets(block, self.majority_mask[block.columns]) for block in merge_blocks(blocks)]
        self._blocks = [
            take_targets(block, slice(start, start + _BLOCK_SIZE))
            for block in blocks
            for start in range(0, len(block.df), _BLOCK_SIZE)
        ]

    def _solve_splits(self, tail: float) -> tuple[InferenceSummary, int]:
        """Return fields of shape (split_count, majority column count), and the number of failures."""
        shape = len(self._multipliers), int(self.majority_mask.sum())
        table = build_unbounded_summary(shape[0] * shape[1]).reshape(len(InferenceSummary._fields), *shape)
        positions, is_unsolved = self.majority_mask.cumsum() - 1, np.zeros(shape, bool)

        def solve_targets(inference: Inference, split_indices: np.ndarray, columns: np.ndarray) -> None:
            tails = tail / self._multipliers[split_indices]
            summary, statuses = inference.try_summary(tails, np.zeros(len(columns)))
            for mask, is_failure in ((statuses == 0, False), (statuses > 0, True)):
                mask &= self.majority_mask[columns]
                cells = split_indices[mask], positions[columns[mask]]
                is_unsolved[cells] = is_failure
                table[:, *cells] = build_unbounded_summary(1) if is_failure else np.array(summary)[:, mask]

        for block in self._blocks:
            solve_targets(Inference(block.law, block.df, block.columns), block.split_indices, block.columns)
        # On its own, a split can extend its table to a distant limit.
        for index in np.flatnonzero(is_unsolved.any(1)).tolist():
            _, columns, df, event = self._events[index]
            inference = Inference(partial(build_padded_law, event, self._method), df, columns)
            solve_targets(inference, np.full(len(columns), index), columns)
        return InferenceSummary(*table), int(is_unsolved.sum())

    def compute_summary(self, tail: float) -> AggregatedSummary:
        """Return the limits at which each one-sided family-wise p-value is `tail`, and the test of 0."""
        splits, unsolved_count = self._solve_splits(tail)
        has_estimate = ~np.isnan(splits.estimate)

        def take_ranked(values: np.ndarray) -> np.ndarray:
            return np.sort(np.where(has_estimate, values, np.inf), 0)[self._rank - 1]

        greater, less = (
            take_ranked(special.log_expit(sign * splits.log_odds) + np.log(self._multipliers)[:, None])
            for sign in (1, -1)
        )
        is_bounded, estimate = np.isfinite(greater), np.full(len(greater), np.nan)
        if is_bounded.any():
            estimate[is_bounded] = np.nanmedian(splits.estimate[:, is_bounded], 0)
        log_pvalue = np.minimum(np.minimum(greater, less) + np.log(2), 0.0)
        return AggregatedSummary(
            estimate, -take_ranked(-splits.lower), take_ranked(splits.upper), log_pvalue, unsolved_count
        )
