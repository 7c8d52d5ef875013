"""Half-spaces of pilot z-scores whose union contains a selection event.

They affect only the efficiency of `TiltedSampler`, which is exact for any such union.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from carvejax.selectors.bh import BH
from carvejax.selectors.rule import Rule
from carvejax.selectors.threshold import Threshold
from carvejax.selectors.top_k import TopK


class HalfSpaces(NamedTuple):
    """Half-space k is the set where `weights[k] @ z[columns[k]] >= bounds[k]`."""

    columns: np.ndarray
    """`(half_space_count, term_count)` indices, with the shape of `weights`."""
    weights: np.ndarray
    bounds: np.ndarray


def _build_threshold_half_spaces(bound: float, columns: np.ndarray, two_sided: bool) -> HalfSpaces:
    signs = np.repeat([1.0, -1.0][: 1 + two_sided], len(columns))
    return HalfSpaces(np.resize(columns, len(signs))[:, None], signs[:, None], np.full(len(signs), bound))


def _compute_competitor_weights(target_mean: float, competitor_means: np.ndarray) -> np.ndarray:
    """Return the weights of the competitors' average that the target is least likely to exceed.

    Each is proportional to the competitor's excess over the most likely value of a tie with the target.
    """
    max_mean = competitor_means.max()
    if target_mean >= max_mean:
        return np.full(len(competitor_means), 1 / len(competitor_means))
    tie_value = brentq(
        lambda value: np.maximum(competitor_means - value, 0).sum() - (value - target_mean),
        target_mean,
        max_mean,
    )
    excess = np.maximum(competitor_means - tie_value, 1e-12 * (competitor_means == max_mean))
    return excess / excess.sum()


def _build_top_k_half_spaces(rule: TopK, mean_z: np.ndarray, target: int) -> HalfSpaces:
    """A selected target exceeds every member of one of k groups of competitors, and so their average."""
    scores, signs = rule.compute_scores(mean_z), np.where(rule.two_sided & (mean_z < 0), -1.0, 1.0)
    order = np.argsort(-scores, kind="stable")
    competitors, group_size = order[order != target], -(-(len(mean_z) - 1) // rule.k)
    columns, weights = [], []
    for group_index in range(rule.k):
        group = competitors[group_index :: rule.k]
        padding = (0, group_size - len(group))
        for target_sign in (1.0, -1.0)[: 1 + rule.two_sided]:
            group_weights = signs[group] * _compute_competitor_weights(
                target_sign * mean_z[target], scores[group]
            )
            columns.append(np.pad([target, *group], padding))
            weights.append(np.pad([target_sign, *-group_weights], padding))
    return HalfSpaces(np.array(columns), np.array(weights), np.zeros(len(columns)))


def build_covering_half_spaces(
    rule: Rule, mean_z: np.ndarray, target: int | None, is_variance_known: bool
) -> HalfSpaces | None:
    """Return half-spaces that cover the selection of `target`, or of any effect; None if none are known.

    `mean_z` holds the `(d,)` means of the z-scores.
    """
    if rule.by != "z":
        return None
    if rule.lowest and type(rule) in (Threshold, TopK):
        mirrored = build_covering_half_spaces(replace(rule, lowest=False), -mean_z, target, is_variance_known)  # type: ignore[type-var]
        return mirrored and mirrored._replace(weights=-mirrored.weights)
    columns = np.arange(len(mean_z)) if target is None else np.array([target])
    # A subclass may select differently, so only the exact types qualify.
    if type(rule) is Threshold or type(rule) is BH:
        bound = rule.z if isinstance(rule, Threshold) else rule.compute_critical_values(len(mean_z))[-1]
        # A t-statistic can be large when the mean is small, so it constrains only the mean's sign.
        if is_variance_known or bound >= 0:
            return _build_threshold_half_spaces(bound * is_variance_known, columns, rule.two_sided)
    if type(rule) is TopK and is_variance_known and target is not None and rule.k < len(mean_z):
        return _build_top_k_half_spaces(rule, mean_z, target)
    return None
