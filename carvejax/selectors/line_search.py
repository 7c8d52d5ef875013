"""The base class of selectors whose event is found by running them again on a moved pilot."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from carvejax.events.line_search import (
    LineEvent,
    PilotLines,
    SelectionTest,
    build_lattice_event,
    compute_pilot_lines,
)
from carvejax.events.pilot import TargetStatistics
from carvejax.selectors.base import Selection, Selector
from carvejax.selectors.terms import Terms

# The largest array of one vectorised call has about this many elements.
_MAX_CHUNK_ELEMENTS = 2**21


class TermSelector(Selector):
    """A selector that runs on NumPy alone, and may select a column that is constant on the pilot."""

    is_traceable = False
    groups: Any = None
    """The caller's own assignment of columns to terms."""
    terms: Terms
    """Set by `LassoOptions.build_pipeline`."""

    @property
    def requires_pilot_rank(self) -> bool:
        return False


class LineSearchSelector(TermSelector):
    @abstractmethod
    def build_test(self, selection: Selection, lines: PilotLines) -> SelectionTest | None:
        """Return the vectorised test of whether `selection` is made again, or None if that is unknown."""

    def build_event(self, selection: Selection, statistics: TargetStatistics) -> LineEvent:
        lines = compute_pilot_lines(statistics)
        test = self.build_test(selection, lines)
        return build_lattice_event(statistics, lines, test, is_vectorized=True, is_stable=test is not None)


def limit_chunk_size(test: SelectionTest, element_count: int) -> Callable[..., np.ndarray]:
    """Return `test` with bounded memory, given that each step takes `element_count` elements."""
    size = max(_MAX_CHUNK_ELEMENTS // max(element_count, 1), 1)

    def run_chunks(lines: np.ndarray, steps: np.ndarray) -> np.ndarray:
        starts = range(0, len(lines), size)
        return np.concatenate(
            [test(lines[start : start + size], steps[start : start + size]) for start in starts]
        )

    return run_chunks
