"""The selector of a model whose columns are all fixed in advance."""

import numpy as np

from carvejax.events.interval import IntervalEvent
from carvejax.events.pilot import TargetStatistics
from carvejax.numerics.arrays import get_namespace
from carvejax.selectors.base import Selection, SelectionProblem, Selector


class KeptColumns(Selector):
    """Selects nothing. Its event is certain, so each law is the normal one."""

    name = "none"
    accepts_sparse = True

    def __init__(self) -> None:
        self.penalty = np.zeros(())

    def select_variables(self, problem: SelectionProblem) -> Selection:
        start = problem.pilot.create_start()
        return Selection(problem.candidate_mask, start.coefficients, start.status)

    def build_event(self, selection: Selection, statistics: TargetStatistics) -> IntervalEvent:
        xp, shape = get_namespace(statistics.se), statistics.se.shape
        zeros, limits = xp.zeros(shape), xp.full((*shape, 1), np.inf)
        return IntervalEvent(statistics.center, statistics.se, zeros + 1, -limits, limits, zeros, zeros)
