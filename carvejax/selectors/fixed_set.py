"""A set of columns that someone chose from the pilot by a procedure that cannot be run again."""

import numpy as np

from carvejax.events.line_search import PilotLines
from carvejax.numerics.status import Status
from carvejax.selectors.base import Selection, SelectionProblem
from carvejax.selectors.line_search import LineSearchSelector


class FixedSet(LineSearchSelector):
    """Its event is the pilot itself, so the intervals are the split ones."""

    name = "chosen set"

    def __init__(self, column_mask: np.ndarray) -> None:
        self.column_mask = column_mask

    def select_variables(self, problem: SelectionProblem) -> Selection:
        start = problem.pilot.create_start().coefficients
        return Selection(np.pad(self.column_mask, (0, len(start) - len(self.column_mask))), start, Status.OK)

    def build_test(self, selection: Selection, lines: PilotLines) -> None:
        return None

    def describe_selection(self, selection: Selection) -> list[str]:
        return ["The intervals hold only if the set was chosen without looking at the fresh rows."]
