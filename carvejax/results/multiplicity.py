"""P-values adjusted for testing several selected effects."""

import numpy as np
lazy import pandas as pd

from carvejax.data.validation import validate_choice

ADJUSTMENT_NAMES = {"holm": "Holm", "bh": "BH"}


def adjust_pvalues(pvalues: np.ndarray, method: str, families: np.ndarray | None = None) -> np.ndarray:
    """Return Holm's or Benjamini and Hochberg's adjusted p-values, within each integer code in `families`."""
    validate_choice("adjust", method, tuple(ADJUSTMENT_NAMES))
    families = np.zeros(len(pvalues), int) if families is None else families
    order = np.lexsort((pvalues, families))
    pvalues, families = pvalues[order], families[order]
    starts, stops = np.searchsorted(families, families), np.searchsorted(families, families, "right")
    ranks, counts = np.arange(1, len(order) + 1) - starts, stops - starts
    adjusted = np.empty(len(order))
    if method == "holm":
        adjusted[order] = pd.Series(pvalues * (counts - ranks + 1)).groupby(families).cummax()
    else:
        adjusted[order[::-1]] = pd.Series((pvalues * counts / ranks)[::-1]).groupby(families[::-1]).cummin()
    return np.minimum(adjusted, 1.0)


def add_adjusted_pvalues(summary: pd.DataFrame, method: str | None) -> pd.DataFrame:
    """Add the column `adjusted_pvalue` in place, unless `method` is None. Each response is one family."""
    if method is not None:
        families = summary.index.codes[0] if summary.index.nlevels > 1 else None
        summary["adjusted_pvalue"] = adjust_pvalues(summary["pvalue"].to_numpy(), method, families)
        summary.attrs["adjust"] = method
    return summary
