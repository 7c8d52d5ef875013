"""The columns of a file that `--formula` uses."""

import argparse
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from carvejax.cli.messages import locate_errors
from carvejax.data.formula_expressions import Expression
from carvejax.data.formula_names import Aliases, find_column_indices, is_column_alias
from carvejax.data.formula_syntax import ParsedFormula, get_special_argument, parse_formula, parse_terms
from carvejax.errors import InputError
from carvejax.io.names import find_name, normalize_name

# Inside an expression these are values, even if a header matches one in another letter case.
_RESERVED_NAMES = ("True", "False", "None", "Sum", "Diff", "Poly", "Helmert", "Treatment")


class FormulaColumns(NamedTuple):
    indices: set[int]
    """The columns that the formula names."""
    label_indices: list[int]
    """The column that `--event-label` refers to, if the formula has it unchanged."""
    has_dot: bool
    spellings: dict[str, str]
    """The formula's spelling of each of their headers, which it may match only after `normalize_name`."""


def _list_sources(parsed: ParsedFormula, aliases: Aliases, dot: Iterable[str] = ()) -> list[str]:
    """Return the source of each factor and each offset."""
    terms, _ = parse_terms(parsed.right_side, aliases, dot)
    factors = [factor for term in terms for factor in term if get_special_argument(factor) is None]
    return factors + parsed.special_terms.get("offset", [])


def find_formula_columns(args: argparse.Namespace, names: list[str]) -> FormulaColumns:
    indices_by_name, spellings = defaultdict(list), dict[str, str]()
    for index, name in enumerate(names):
        indices_by_name[normalize_name(name)].append(index)

    def find_inexact(name: str) -> int | None:
        indices = [] if name in _RESERVED_NAMES else indices_by_name[normalize_name(name)]
        if len(indices) != 1:
            return None
        spellings.setdefault(names[indices[0]], name)
        return indices[0]

    aliases = Aliases(names, find_inexact)
    with locate_errors(args, ()):
        parsed = parse_formula(args.formula, aliases)
    if not parsed.has_dot and (args.predictors or args.drop):
        raise InputError(
            "--predictors and --drop say what a . in --formula stands for; add one, or omit them"
        )
    indices = parsed.find_role_columns().union(find_column_indices(parsed.right_side))
    for name in args.drop:
        if find_name(names, name, args.table) in indices:
            raise InputError(f"--drop has {name!r}, which --formula names; remove it from one of them")
    with locate_errors(args, ()):
        # The other columns are not read, so only this check can suggest one of them.
        for source in (*parsed.response.values(), *_list_sources(parsed, aliases)):
            Expression(source, aliases, None, 0)
    label_source = parsed.response.get("event", parsed.response["y"])
    label_indices = find_column_indices(label_source) if is_column_alias(label_source) else []
    spellings = {names[index]: spellings.get(names[index], names[index]) for index in indices}
    return FormulaColumns(indices, label_indices, parsed.has_dot, spellings)
