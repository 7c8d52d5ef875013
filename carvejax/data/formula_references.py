"""Resolution of the options that refer to a formula's terms."""

import difflib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from carvejax.data.formula_names import Aliases, find_column_indices
from carvejax.data.formula_syntax import Term, parse_terms
from carvejax.data.frames import Matrix
from carvejax.errors import InputError, Parameter, format_name_list
from carvejax.selectors.line_search import TermSelector


class TermIndex:
    """Finds terms by their label in any spacing or factor order, or by the name of their column."""

    def __init__(self, matrix: Matrix, terms: list[Term], aliases: Aliases) -> None:
        self.matrix, self.terms, self.aliases = matrix, terms, aliases
        self.labels = matrix.labels or []

    def _find_indices(self, key: str) -> list[int]:
        if key in self.labels:
            return [self.labels.index(key)]
        if (column := self.aliases.find_column(key)) is not None:
            return [
                index
                for index, term in enumerate(self.terms)
                if len(term) == 1 and find_column_indices(term[0]) == [column]
            ]
        with suppress(InputError):
            requested, _ = parse_terms(self.aliases.substitute_names(key), self.aliases)
            indices = {frozenset(term): index for index, term in enumerate(self.terms)}
            if all(frozenset(term) in indices for term in requested):
                return [indices[frozenset(term)] for term in requested]
        return []

    def _is_name(self, key: Any) -> bool:
        return isinstance(key, str) or (not isinstance(key, bool | np.bool_) and key in self.aliases.labels)

    def _find_labels(self, parameter: str, key: Any, with_parents: bool = False) -> list[Any]:
        """Return the labels of the terms that `key` names. A position or an encoded name is unchanged."""
        if not self._is_name(key):
            return [key]
        key = str(key)
        if indices := self._find_indices(key):
            parents = (self.matrix.parents or {}) if with_parents else {}
            return [self.labels[item] for index in indices for item in (*parents.get(index, ()), index)]
        if key in self.matrix.get_column_names().tolist():
            return [key]
        similar = difflib.get_close_matches(key, list(map(str, self.labels)), n=1)
        hint = (
            f"Did you mean {similar[0]!r}?" if similar else f"Its terms are {format_name_list(self.labels)}."
        )
        raise InputError(
            Parameter(parameter), f" has {key!r}, which is not a term of the formula. {hint}", column=key
        )

    def _resolve_keys(self, parameter: str, keys: Any, with_parents: bool = False) -> Any:
        """Return one or several names as a list of labels, and any other value unchanged."""
        items = [keys] if np.isscalar(keys) else list(keys) if isinstance(keys, Collection) else []
        if not any(map(self._is_name, items)):
            return keys
        return [label for key in items for label in self._find_labels(parameter, key, with_parents)]

    def _resolve_mapping(self, parameter: str, mapping: Any) -> Any:
        """Resolve each key of a mapping or Series, or its value if that is a list of names."""
        if not hasattr(mapping, "items") or np.ndim(mapping) > 1:
            return mapping
        resolved = {}
        for key, value in mapping.items():
            if np.ndim(value):
                resolved[key] = self._resolve_keys(parameter, value)
            else:
                resolved |= dict.fromkeys(self._find_labels(parameter, key), value)
        return resolved

    def _resolve_selector(self, selector: Any) -> Any:
        if isinstance(selector, TermSelector):
            return selector.replace_fields(groups=self._resolve_mapping("selector", selector.groups))
        return (
            self._resolve_keys("selector", selector) if isinstance(selector, list | tuple | set) else selector
        )

    def resolve_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the options that name terms, with exact labels. A kept interaction keeps its parents."""
        resolvers: dict[str, Callable[[Any], Any]] = {
            "keep": partial(self._resolve_keys, "keep", with_parents=True),
            "penalty_weights": partial(self._resolve_mapping, "penalty_weights"),
            "selector": self._resolve_selector,
        }
        return {name: resolve(options[name]) for name, resolve in resolvers.items() if name in options}
