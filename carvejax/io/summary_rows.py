"""Detection of a row that summarises the others, as a spreadsheet's row of totals or averages does."""

import re

import numpy as np
import pandas as pd

from carvejax.errors import InputError

_LABELS = {
    "totals": r"(grand |sub-?)?(total(s|e|es)?|sum(me|a)?|gesamt(summe)?|totaal|overall|all)",
    "averages": r"(grand |overall )?(average|avg|mean|mittelwert|durchschnitt|moyenne|media|promedio)s?",
    "medians": r"median",
    "standard deviations": r"sd|std|st(d|andard)?\.? ?dev(iation)?",
    "counts": r"count|n",
    "minima": r"min(imum)?",
    "maxima": r"max(imum)?",
    "quartiles": r"(25|50|75)(%|th percentile)",
}
_AGGREGATES = {
    "averages": "mean", "medians": "median", "standard deviations": "std", "counts": "count", "minima": "min",
    "maxima": "max",
}  # fmt: skip
# With fewer distinct values in a column, an ordinary row can equal the extreme of the others.
_MIN_DISTINCT_FOR_EXTREMES = 20
_SUMMARY_LABEL = re.compile(rf"({'|'.join(_LABELS.values())})(?!\w)", re.IGNORECASE)
# The relative error of a value that was rounded to five significant digits is below this.
_TOLERANCE = 1e-4
# In a shorter table, the last row can equal the mean of the others by design, as in 1, 3, 2.
_MIN_ROWS_FOR_UNLABELLED_MEAN = 8


def reject_summary_rows(numbers: pd.DataFrame, texts: list[pd.Series], source: str) -> None:
    """Raise `InputError` if a row of `numbers` summarises the others. `texts` has the columns of labels."""
    if len(numbers) < 4 or not numbers.shape[1]:
        return
    values = numbers.to_numpy(float, na_value=np.nan)
    with np.errstate(all="ignore"):
        labelled = (_find_labelled_summary(values, text) for text in texts)
        summary = next(filter(None, labelled), None) or _find_unlabelled_summary(values)
        if not summary and (first := _find_unlabelled_summary(values[::-1])):
            summary = 0, first[1]
    if summary:
        row, statistic = int(numbers.index[summary[0]]), summary[1]
        raise InputError(f"{source}: row {row} holds the {statistic} of other rows; delete it", row=row)


def _find_labelled_summary(values: np.ndarray, text: pd.Series) -> tuple[int, str] | None:
    """Return the position and statistic of a row with a label such as "Total" and values to match."""
    last_label = text.iloc[-1]
    # Only the last row's label may have more words, since "Total cholesterol" is a common name.
    labels = [
        label
        for label in text.dropna().unique()
        if _SUMMARY_LABEL.fullmatch(label.rstrip(":. "))
        or (label == last_label and _SUMMARY_LABEL.match(label))
    ]
    # Only subtotals repeat. "N" or "Max" in many rows is an ordinary level.
    labels = [
        label for label in labels if re.match(_LABELS["totals"], label, re.I) or (text == label).sum() == 1
    ]
    if not labels:
        return None
    data = pd.DataFrame(values[~text.isin(labels).to_numpy()])
    for label in labels:
        is_labelled = (text == label).to_numpy()
        statistic = next(
            name for name, pattern in _LABELS.items() if re.match(rf"({pattern})(?!\w)", label, re.I)
        )
        if statistic == "totals":
            # Subtotals add up to the total.
            stated = np.nansum(values[is_labelled], axis=0)
            is_summary = _is_close(data.sum().to_numpy(), stated).any()
        elif statistic not in _AGGREGATES:
            continue
        else:
            stated = values[is_labelled][0]
            expected = data.agg(_AGGREGATES[statistic]).to_numpy()
            is_tested = np.isfinite(stated) & (data.std().to_numpy() > 0)
            if statistic in ("minima", "maxima"):
                is_tested &= data.nunique().to_numpy() >= _MIN_DISTINCT_FOR_EXTREMES
            is_match = np.abs(expected - stated) <= _estimate_rounding_error(stated)
            is_summary = 2 * is_match[is_tested].sum() > is_tested.sum()
        if is_summary:
            return int(is_labelled.argmax()), statistic
    return None


def _find_unlabelled_summary(values: np.ndarray) -> tuple[int, str] | None:
    """Return the last position and its statistic if most columns end in their sum, or all in their mean."""
    is_filled = np.isfinite(values[-1])
    terms, stated = values[:-1], values[-1]
    is_term = ~np.isnan(terms)
    sums = terms.sum(axis=0, where=is_term)
    is_sum = _is_close(sums, stated)
    is_sum[is_sum] = np.count_nonzero(np.nan_to_num(terms[:, is_sum]), axis=0) > 2
    if is_sum.sum() >= max(2, is_filled.sum() / 2):
        return len(terms), "totals"
    means = sums / is_term.sum(axis=0)
    if len(terms) >= _MIN_ROWS_FOR_UNLABELLED_MEAN and _is_close(means, stated)[is_filled].all():
        # A column that hardly varies is close to its mean in every row.
        is_mean = np.abs(means - stated) < 10 * _TOLERANCE * pd.DataFrame(terms).std().to_numpy()
        if is_mean.sum() >= 2:
            return len(terms), "averages"
    return None


def _is_close(expected: np.ndarray, stated: np.ndarray) -> np.ndarray:
    return np.isclose(expected, stated, rtol=_TOLERANCE, atol=0) & (stated != 0) & np.isfinite(stated)


def _estimate_rounding_error(values: np.ndarray) -> np.ndarray:
    """Return half a unit of each value's last decimal, for at most six decimals."""
    decimal_counts = np.sum([values != values.round(count) for count in range(6)], axis=0)
    return 0.5 * 10.0**-decimal_counts * (1 + _TOLERANCE)
