"""What a batch has found so far. Threads may add to it at once, each for its own responses."""

from typing import Any

import numpy as np
lazy import pandas as pd

from carvejax.data.regression import RegressionData
from carvejax.errors import CarvingError
from carvejax.events.methods import Method
from carvejax.laws.lattice import LatticeLaw
from carvejax.numerics.devices import Device
from carvejax.pipeline.batch import MemberOutput
from carvejax.results.batch_targets import TargetBlock, collect_targets, merge_blocks
from carvejax.results.inference import build_solver_error
from carvejax.results.padded_dispatch import take_targets
from carvejax.results.regression import (
    describe_split_fallback,
    describe_unbounded_intervals,
    format_names,
    has_split_fallback,
)


class BatchAccumulator:
    def __init__(self, names: pd.Index, column_names: np.ndarray, method: Method) -> None:
        self.names, self.column_names, self._method = names, column_names, method
        self.blocks: list[TargetBlock] = []
        self._failures: dict[int, CarvingError] = {}
        self._dropped_row_counts, self._redundant_counts = np.zeros((2, len(names)), int)
        self._penalties, self._is_exact_fit = np.full(len(names), np.nan), np.zeros(len(names), bool)
        self._codings: dict[int, str] = {}
        self._event_labels: dict[int, Any] = {}
        self._singular_targets: list[str] = []

    def add_failure(self, index: int, error: CarvingError) -> None:
        error.resolve_column_names(self.column_names)
        # A traceback would keep the response's arrays alive.
        self._failures[index] = error.with_traceback(None)

    def add_details(self, index: int, data: RegressionData) -> None:
        self._dropped_row_counts[index] = data.details.get("rows dropped", 0)
        if data.event_label is not None:
            self._codings[index], self._event_labels[index] = data.details["outcome"], data.event_label

    def get_event(self) -> Any:
        """Return the event label of all responses, a dict of them by response if they differ, or None."""
        if len(set(map(str, self._event_labels.values()))) > 1:
            return {self.names[index]: label for index, label in sorted(self._event_labels.items())}
        return next(iter(self._event_labels.values()), None)

    def describe_outcomes(self) -> dict[str, str]:
        """Return the detail that names the event, or each distinct one."""
        return {"outcome": format_names(sorted(set(self._codings.values())))} if self._codings else {}

    def add_outputs(
        self, outputs: MemberOutput, indices: np.ndarray, device: Device, batch_size: int
    ) -> None:
        """Record stacked NumPy `outputs`, whose tables are built on `device`, `batch_size` at a time."""
        self._penalties[indices], self._is_exact_fit[indices] = outputs.penalty, outputs.is_exact_fit
        self._redundant_counts[indices] = outputs.redundant_count
        for block in collect_targets(outputs, indices, self._method, device, batch_size):
            statuses = np.zeros(0, int) if block.law is None else np.asarray(block.law.status)
            for position in np.flatnonzero(statuses):
                index, name = (
                    int(block.response_indices[position]),
                    self.column_names[block.column_indices[position]],
                )
                if has_split_fallback(self._method):
                    # A summary takes these rows from the response's single analysis.
                    self._singular_targets.append(f"{self.names[index]}: {name}")
                else:
                    self.add_failure(index, build_solver_error(name, statuses[position]))
            self.blocks.append(block)

    def finalize_blocks(self) -> None:
        """Merge the blocks, and remove the targets of the responses that failed."""
        self.blocks = merge_blocks(self.blocks)
        if failed := list(self._failures):
            self.blocks = [
                take_targets(block, ~np.isin(block.response_indices, failed)) for block in self.blocks
            ]

    def get_failures(self) -> dict[object, CarvingError]:
        return {self.names[index]: self._failures[index] for index in sorted(self._failures)}

    def tabulate_responses(self) -> pd.DataFrame:
        selected_counts = np.zeros(len(self.names), int)
        for block in self.blocks:
            selected_counts += np.bincount(block.response_indices, minlength=len(self.names))
        columns = {
            "selected_count": selected_counts,
            "penalty": self._penalties,
            "dropped_row_count": self._dropped_row_counts,
        }
        texts: dict[str, dict] = {
            "outcome": self._codings,
            "event": self._event_labels,
            "error": self._failures,
        }
        for name, entries in texts.items():
            if entries or name == "error":
                columns[name] = np.full(len(self.names), None)
                columns[name][list(entries)] = list(map(str, entries.values()))
        return pd.DataFrame(columns, self.names).astype({"error": "str"})

    def write_notes(self) -> tuple[list[str], list[str]]:
        """Return the notes, and separately those that are also warnings."""
        names, dropped_counts = self.names, self._dropped_row_counts
        has_mixed_codings = len(set(self._codings.values())) > 1
        templates = {
            "The outcomes are {}.": [
                f"{names[index]}: {coding}"
                for index, coding in sorted(self._codings.items())
                if has_mixed_codings
            ],
            "Rows dropped for missing values: {}.": [
                f"{names[index]} ({dropped_counts[index]})" for index in np.flatnonzero(dropped_counts)
            ],
            "Columns that are constant, or that others determine, were left out for {}.": names[
                self._redundant_counts > 0
            ],
            "The selected columns give the response exactly for {}, so those intervals have no width.": names[
                self._is_exact_fit
            ],
        }
        notes = [
            template.format(format_names(entries)) for template, entries in templates.items() if len(entries)
        ]
        if self._singular_targets:
            is_line_search = any(isinstance(block.law, LatticeLaw) for block in self.blocks)
            notes.append(describe_split_fallback(sorted(self._singular_targets), is_line_search))
        warning_notes = []
        unbounded = [
            take_targets(block._replace(law=None), ~np.isfinite(block.naive.se + block.split.se))
            for block in self.blocks
        ]
        for block in merge_blocks(unbounded):
            block = take_targets(block, np.lexsort((block.column_indices, block.response_indices)))
            pairs = zip(names[block.response_indices], self.column_names[block.column_indices], strict=True)
            labels = np.array([f"{response}: {column}" for response, column in pairs])
            notes += describe_unbounded_intervals(labels, block.naive.se, block.split.se)
            if not np.isfinite(block.naive.se).all():
                warning_notes.append(notes.pop())
        return notes, warning_notes
