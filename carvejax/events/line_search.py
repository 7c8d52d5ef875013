"""The selection event of any selector, found by moving the pilot along one line for each target.

The selector runs on a lattice of positions that includes the observed one. Where the observed selection
holds on a few clear runs of it, their edges are refined. Any other pattern may hide finer structure, so the
law conditions on the position modulo the lattice's spacing, which is valid however unstable the selector.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import logsumexp

from carvejax.events.base import SelectionEvent
from carvejax.events.interval import compute_log_union_probability
from carvejax.events.methods import Method
from carvejax.events.pilot import TargetStatistics
from carvejax.laws.lattice import LatticeLaw
from carvejax.numerics.normal import SQRT_2PI

# In standard errors of the pilot's position, the lattice reaches 8 each way.
_SPACING, _POINTS_EACH_WAY = 0.5, 16
LATTICE_CALL_COUNT = 2 * _POINTS_EACH_WAY
# An edge is located to this many halvings of the spacing. Four such edges and the lattice take 56 calls.
REFINEMENT_BITS, _MAX_EDGES = 6, 4

type SelectionTest = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From line indices and steps along those lines to whether the observed selection is made there."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LineEvent(SelectionEvent):
    """The fields are those of `LatticeLaw`."""

    center: np.ndarray
    se: np.ndarray
    se_ratio: np.ndarray
    lower_limits: np.ndarray
    upper_limits: np.ndarray
    spacing: np.ndarray
    points: np.ndarray
    point_mask: np.ndarray

    def build_law(self, method: Method, null: np.ndarray) -> LatticeLaw:
        return LatticeLaw(**vars(self))

    def compute_log_probability(self, steps: np.ndarray) -> np.ndarray:
        """NaN for a target whose event is one point."""
        results = compute_log_union_probability(steps, self.se_ratio, self.lower_limits, self.upper_limits)
        for index in np.flatnonzero(self.point_mask.any(1)):
            z = (self.points[index, self.point_mask[index], None] - steps[index]) * self.se_ratio[index]
            log_weight = np.log(self.spacing[index] * self.se_ratio[index] / SQRT_2PI)
            results[index] = np.logaddexp(results[index], log_weight + logsumexp(-0.5 * z * z, 0))
        return np.where(LatticeLaw(**vars(self)).status[:, None], np.nan, results)


class PilotLines(NamedTuple):
    """With a target's estimate d standard errors away, the pilot's position is d + N(0, 1 / precision)."""

    eta_slopes: np.ndarray
    """(pilot row count, t) the change in the pilot's linear predictor for a step of 1."""
    precision: np.ndarray
    position: np.ndarray
    """The observed position, from which steps are taken."""

    @property
    def spacing(self) -> np.ndarray:
        return _SPACING * np.sqrt(1 + 1 / self.precision)


def compute_pilot_lines(statistics: TargetStatistics) -> PilotLines:
    """Condition on the part of the pilot's refit that is independent of its position on each line."""
    precision, position = statistics.pilot.locate_on_lines(statistics.directions, statistics.target_scales)
    return PilotLines(statistics.compute_eta_slopes(), precision, position)


def _refine_edges(
    test: SelectionTest, lines: np.ndarray, inside: np.ndarray, outside: np.ndarray, bits_per_round: int
) -> np.ndarray:
    """Return a step at which `test` changes between each pair of steps, which it passes and fails."""
    section_count = 2**bits_per_round
    for _ in range(REFINEMENT_BITS // bits_per_round if len(lines) else 0):
        width = (outside - inside) / section_count
        steps = inside[:, None] + width[:, None] * np.arange(1, section_count)
        passes = test(lines.repeat(section_count - 1), steps.ravel()).reshape(steps.shape)
        inside = inside + width * passes.cumprod(1).sum(1)
        outside = inside + width
    return (inside + outside) / 2


def build_lattice_event(
    statistics: TargetStatistics,
    lines: PilotLines,
    test: SelectionTest | None,
    is_vectorized: bool = False,
    is_stable: bool = False,
) -> LineEvent:
    """Search each line. Without a `test`, the selection is known to hold at the observed position alone.

    If `is_stable`, the selection changes at few positions, so that a run of one point is a short interval.
    """
    line_count, offsets = len(lines.position), np.arange(-_POINTS_EACH_WAY, _POINTS_EACH_WAY + 1)
    steps = lines.spacing[:, None] * offsets
    passes = np.tile(offsets == 0, (line_count, 1))
    if test is not None:
        is_pending = ~passes | is_stable
        passes[is_pending] = test(is_pending.nonzero()[0], steps[is_pending])
    # An approximate test can fail at the observed position, and then its edges mean little.
    is_regular, passes[:, offsets == 0] = passes[:, _POINTS_EACH_WAY].copy(), True
    is_edge = passes[:, 1:] != passes[:, :-1]
    is_regular &= (is_edge.sum(1) <= _MAX_EDGES) & (is_stable | ~(is_edge[:, 1:] & is_edge[:, :-1]).any(1))
    bits_per_round = REFINEMENT_BITS // 2 if is_vectorized else 1

    # The boundaries of each point's cell. The outer cells extend without limit.
    boundaries = np.pad((steps[:, 1:] + steps[:, :-1]) / 2, ((0, 0), (1, 1)), constant_values=np.inf)
    boundaries[:, 0] = -np.inf
    if test is not None:
        rows, left = (is_edge & is_regular[:, None]).nonzero()
        is_falling = passes[rows, left]
        boundaries[rows, left + 1] = _refine_edges(
            test, rows, steps[rows, left + ~is_falling], steps[rows, left + is_falling], bits_per_round
        )
    in_interval = passes & (is_regular[:, None] | (abs(offsets) == _POINTS_EACH_WAY))
    changes = np.diff(in_interval.astype(int), axis=1, prepend=0, append=0)
    limits = np.zeros((2, line_count, _MAX_EDGES // 2 + 1))
    for side_limits, is_limit in zip(limits, (changes > 0, changes < 0), strict=True):
        side_limits[is_limit.nonzero()[0], is_limit.cumsum(1)[is_limit] - 1] = boundaries[is_limit]
    lower_limits, upper_limits = limits + lines.position[:, None]
    return LineEvent(
        statistics.center,
        statistics.se,
        np.sqrt(lines.precision),
        lower_limits,
        upper_limits,
        lines.spacing,
        steps + lines.position[:, None],
        passes & ~in_interval,
    )
