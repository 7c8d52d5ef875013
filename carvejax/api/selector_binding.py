"""From the `selector` option to a Selector that knows the columns and the terms of X."""

from collections.abc import Iterable
from typing import Any

from carvejax.api.selector_calls import is_estimator
from carvejax.api.user_selector import UserSelector
from carvejax.data.frames import Matrix
from carvejax.data.selector_output import OutputParser
from carvejax.data.terms import resolve_terms
from carvejax.errors import InputError, Parameter
from carvejax.selectors.base import Selector
from carvejax.selectors.fixed_set import FixedSet
from carvejax.selectors.line_search import TermSelector


def is_user_selector(selector: Any) -> bool:
    return not isinstance(selector, type | Selector) and (callable(selector) or is_estimator(selector))


def bind_selector(selector: Any, matrix: Matrix) -> Selector:
    if is_user_selector(selector):
        selector = UserSelector(selector)
    elif isinstance(selector, Iterable) and not isinstance(selector, str | Selector):
        mask = OutputParser(matrix, "has").parse_output(selector)
        selector = FixedSet(mask if matrix.encoder is None else resolve_terms(matrix).complete_terms(mask))
    elif not isinstance(selector, Selector):
        raise InputError(
            Parameter("selector"),
            " must be a Selector instance such as Stepwise() or GroupLasso(), a scikit-learn selector, a "
            f"function of (X, y), or a list of columns; got {selector!r}.",
        )
    if isinstance(selector, UserSelector):
        selector = selector.replace_fields(matrix=matrix._replace(values=None))
    if isinstance(selector, TermSelector):
        selector = selector.replace_fields(terms=resolve_terms(matrix, selector.groups))
    return selector
