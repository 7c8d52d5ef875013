"""What a winner had to pass, and the law that this gives any of its estimates."""

from typing import NamedTuple

import numpy as np

from carvejax.laws.law import Law
from carvejax.laws.one_stage import build_one_stage_law
from carvejax.laws.two_stage import TwoStageLaw, estimate_unbiased
from carvejax.laws.wedge import WedgeLaw
from carvejax.results.inference import Wald


class Leads(NamedTuple):
    """How far each winner's pilot could fall before it would have been dropped, at any look."""

    rank: np.ndarray
    """The fall of its mean at which a rival would take its rank, or infinity."""
    lift_rank: np.ndarray
    """The same for a fall that the stages share as they share the lift's weight."""
    continuation: np.ndarray | None
    """The fall of its lift at which it would fail the continuation rule."""
    candidate_count: np.ndarray | None
    """For hybrid intervals, the number of arms that competed."""


class BoundedEstimate(NamedTuple):
    """Estimates of which `sign` times each lies `margins` standard errors above each of one or two bounds.

    The arrays for the bounds have shape `(bound_count, t)`.
    """

    center: np.ndarray
    se: np.ndarray
    sign: float
    margins: np.ndarray
    se_ratios: np.ndarray | None
    """The standard error over that of the noise in each bound. With one stage there is no noise."""
    candidate_count: np.ndarray | None

    def build_law(self) -> Law:
        center, se, sign, margins, se_ratios, candidate_count = self
        if se_ratios is None:
            margin = margins.min(0)[:, None]
            infinity = np.full(margin.shape, np.inf)
            lower, upper = (-margin, infinity) if sign > 0 else (-infinity, margin)
            return build_one_stage_law(center, se, lower, upper, candidate_count)
        if len(margins) > 1:
            return WedgeLaw.from_bounds(center, se, sign, se_ratios, margins)
        bound = center - sign * se * margins[0]
        tails = (bound, None) if sign > 0 else (np.full(len(bound), np.inf), bound)
        return TwoStageLaw(center, se, se_ratios[0], *tails)

    def estimate_unbiased(self) -> Wald:
        """Return the UMVCUE, and the root of an unbiased estimate of its variance, by Stein's identity."""
        assert self.se_ratios is not None
        scores = self.se_ratios * self.margins
        score, se_ratio = (
            np.take_along_axis(values, scores.argmin(0)[None], 0)[0] for values in (scores, self.se_ratios)
        )
        estimate, se = estimate_unbiased(self.sign * self.center, self.se, se_ratio, -score)
        return Wald(self.sign * estimate, se)
