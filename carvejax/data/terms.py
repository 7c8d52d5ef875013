"""The terms of a matrix: its input columns, a formula's terms, or the caller's own groups of them."""

from typing import Any

import numpy as np

from carvejax.data.frames import Matrix, convert_from_polars
from carvejax.data.penalty_weights import find_columns
from carvejax.errors import InputError, Parameter
from carvejax.selectors.terms import Terms


def _build_group_error(problem: str) -> InputError:
    return InputError("The selector's ", Parameter("groups"), f" {problem}.")


def _resolve_group_labels(matrix: Matrix, groups: Any, labels: list[Any]) -> list[Any]:
    """Return a group label for each input column. One that a mapping omits keeps its own label."""
    groups = convert_from_polars(groups)
    if hasattr(groups, "items"):
        assigned: dict[int, Any] = {}
        for key, value in groups.items():
            is_member_list = isinstance(value, list | tuple | np.ndarray)
            group = key if is_member_list else value
            for member in value if is_member_list else [key]:
                for source in matrix.sources[find_columns(matrix, "groups", member)].tolist():
                    if assigned.setdefault(source, group) != group:
                        raise _build_group_error(f"puts {member!r} in two groups. Keep it in one")
        for index, label in enumerate(labels):
            if index not in assigned and label in assigned.values():
                raise _build_group_error(f"has a group named {label!r}, like a column outside it. Rename it")
        return [assigned.get(index, label) for index, label in enumerate(labels)]
    values = np.asarray(groups, object)
    if values.shape != (len(labels),) or any(np.ndim(value) or value != value for value in values):
        raise _build_group_error(
            f"must have one label for each of the {len(labels)} columns of X, or map each group's name to a "
            f"list of its columns; got shape {values.shape}"
        )
    return values.tolist()


def resolve_terms(matrix: Matrix, groups: Any = None) -> Terms:
    labels = matrix.labels or list(range(matrix.sources[-1] + 1))
    if groups is None:
        return Terms(np.fromiter(labels, object), matrix.sources, matrix.parents or {})
    codes: dict[Any, int] = {}
    terms = [codes.setdefault(label, len(codes)) for label in _resolve_group_labels(matrix, groups, labels)]
    parents: dict[int, tuple[int, ...]] = {}
    for interaction, sources in (matrix.parents or {}).items():
        term = terms[interaction]
        parents[term] = tuple({*parents.get(term, ()), *(terms[source] for source in sources)} - {term})
    return Terms(np.fromiter(codes, object), np.array(terms)[matrix.sources], parents)
