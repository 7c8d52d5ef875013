"""The label, group and unit of each row of a forest plot."""

import re
from typing import NamedTuple

import numpy as np

from carvejax.data.frames import Matrix

_FORMULA_LEVEL = re.compile(r"\[(?:T\.)?([^]]*)](?=:|$)")


class ForestRow(NamedTuple):
    label: str
    group: str | None = None
    """The header above this row and its neighbours of the same group."""
    sd: float | None = None
    """The standard deviation of the row's column, or None if its effect is always shown per unit."""


def compute_column_sd(values: np.ndarray, weights: np.ndarray) -> float | None:
    """Return the weighted standard deviation, or None for a constant or two values that differ by 1."""
    is_observed = ~np.isnan(values)
    values, weights = values[is_observed] - values[is_observed].min(), weights[is_observed]
    if ((values == 0) | (values == 1)).all():
        return None
    variance = np.average((values - np.average(values, weights=weights)) ** 2, weights=weights)
    return float(np.sqrt(variance * len(values) / (len(values) - 1))) or None


def _remove_term(name: str, term: str) -> str:
    """Return "north" for "site[north]", and "2, m" for an interaction's "stage[T.2]:dose:sex[T.m]"."""
    if name.startswith(f"{term}[") and name.endswith("]"):
        return name[len(term) + 1 : -1]
    if _FORMULA_LEVEL.sub("", name) == term:
        return ", ".join(_FORMULA_LEVEL.findall(name)) or name
    return name


def _label_term(
    layout: Matrix, source: int, columns: np.ndarray, is_full_model: bool
) -> tuple[str, list[str]]:
    """Return the header of one term, and the label of each of its selected `columns`."""
    term, levels = layout.get_label(int(columns[0])), list(map(str, layout.levels.get(source, [])))
    labels = [_remove_term(str(name), str(term)) for name in layout.get_column_names()[columns]]
    labels = [label if label in levels else label.removeprefix("T.") for label in labels]
    # In the selected model, a level that was not selected joins the reference.
    has_reference = labels == levels[1:] or (is_full_model and set(labels) <= set(levels[1:]))
    return f"{term} (vs {levels[0]})" if has_reference else str(term), labels


def describe_regression_rows(
    layout: Matrix, columns: np.ndarray, values: np.ndarray, weights: np.ndarray, is_full_model: bool = False
) -> list[ForestRow]:
    """Return a row for each of the `columns` of `layout`. `values` has those columns' training rows."""
    sources, term_sizes = layout.sources[columns], np.bincount(layout.sources)
    rows = [
        ForestRow(str(name), None, compute_column_sd(column, weights))
        for name, column in zip(layout.get_column_names()[columns], values.T, strict=True)
    ]
    for source in np.unique(sources).tolist():
        indices = np.flatnonzero(sources == source)
        is_binary_factor = rows[indices[0]].label.startswith(f"{layout.get_label(columns[indices[0]])}[")
        if term_sizes[source] > 1 or is_binary_factor:
            header, labels = _label_term(layout, source, columns[indices], is_full_model)
            for index, label in zip(indices, labels, strict=True):
                rows[index] = rows[index]._replace(label=label, group=header)
    return rows
