"""Marginal screening: select the columns with the largest pilot scores."""

from carvejax.numerics.arrays import Array, find_subset, get_namespace, put
from carvejax.selectors.score import ScoreSelector


class ScreeningSelector(ScoreSelector):
    """The event is that each selected score, with its sign, exceeds every other. Ties go to the first."""

    def __init__(self, count: int, positive: bool) -> None:
        self.count, self.positive = count, positive

    def select_from_scores(self, scores: Array) -> Array:
        xp, strengths = get_namespace(scores), scores if self.positive else abs(scores)
        strongest = xp.argsort(-strengths, stable=True)[: self.count]
        return put(xp.zeros(len(scores), bool), strongest, strengths[strongest] > 0)

    def compute_margins(self, scores: Array, observed_scores: Array, selected_mask: Array) -> Array:
        xp, selected = get_namespace(scores), find_subset(selected_mask, self.count)
        # A selected column's entry is 0, which constrains the signs.
        inactive_scores = xp.where(selected_mask, 0.0, scores)
        if not self.positive:
            inactive_scores = xp.concatenate([inactive_scores, -inactive_scores])
        return selected.zero_padding(
            selected.take(xp.sign(observed_scores) * scores)[:, None] - inactive_scores
        )
