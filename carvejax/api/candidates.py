"""What depends on whether a table holds every candidate, or only effects that were already selected."""

from collections.abc import Sequence

import numpy as np

from carvejax.errors import InputError, Parameter
from carvejax.models.means import WaldEstimate
from carvejax.selectors.rule import CorrRowsGetter, Rule
from carvejax.selectors.threshold import DEFAULT_RULE
from carvejax.selectors.top_k import TopK
lazy from carvejax.results.shrinkage import estimate_posterior_means

# A table looks prefiltered if no |z| is below `_MIN_PREFILTER_Z` (p = 0.012), and the effects' number times
# the weakest one's margin over the default rule reaches `_MIN_TOTAL_MARGIN`: 5 effects at p < 5e-8, 9 at
# p < 1e-4, or 28 at p < 0.01. A few effects can all be strong without having been chosen.
_MIN_PREFILTER_Z, _MIN_TOTAL_MARGIN, _MIN_PREFILTER_COUNT = 2.5, 17.0, 5
# The average correlation is taken over this many rows, and is limited so that some error remains.
_CORRELATION_ROW_COUNT, _MAX_SHARED_VARIANCE = 16, 0.99


def _looks_prefiltered(z: np.ndarray) -> bool:
    if len(z) < _MIN_PREFILTER_COUNT or (weakest := np.abs(z).min()) < _MIN_PREFILTER_Z:
        return False
    return bool(len(z) * (weakest - DEFAULT_RULE.z) >= _MIN_TOTAL_MARGIN)


def reject_prefiltered_table(z: np.ndarray) -> None:
    """Raise `InputError` if the default rule would be applied to effects that a stricter one has chosen."""
    if _looks_prefiltered(z):
        raise InputError(
            f"All {len(z):,} effects pass the default rule (p < 0.05), and the weakest has |z| = "
            f"{np.abs(z).min():.3g}, so a stricter rule may have chosen them. State the rule that did with ",
            Parameter("rule"),
            ".",
        )


def has_all_candidates(rules: Sequence[Rule], z: np.ndarray, selected_count: int) -> bool:
    """Return whether the first stage's `z` seem to be those of every candidate for `rules`."""
    if any(isinstance(rule, TopK) for rule in rules):
        return len(z) > 1
    test_count = max(getattr(rule, "tests", None) or 0 for rule in rules)
    return selected_count < len(z) and test_count <= len(z) and not _looks_prefiltered(z)


def estimate_shrinkage(
    latest: WaldEstimate, indices: np.ndarray, get_corr_rows: CorrRowsGetter | None = None
) -> np.ndarray:
    """Return the posterior means of the effects `indices`, from every effect's latest estimate.

    An error that all the effects share does not spread their estimates, so it is left out of the variances.
    """
    shared_variance = 0.0
    if get_corr_rows is not None:
        count = len(latest.se)
        rows = get_corr_rows(np.unique(np.linspace(0, count - 1, _CORRELATION_ROW_COUNT).astype(int)))
        shared_variance = np.clip((rows.sum(1).mean() - 1) / (count - 1), 0.0, _MAX_SHARED_VARIANCE)
    return estimate_posterior_means(latest.estimate, latest.se * np.sqrt(1 - shared_variance), indices)
