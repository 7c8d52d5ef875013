"""Replacement of a formula's column names and strings by identifiers.

Only the identifiers reach the parser and `eval`, so a column's name is never read as code.
"""

import ast
import difflib
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from carvejax.errors import InputError, MessagePart, Parameter, format_name_list

_STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_TOKEN = re.compile(
    rf"""`(?P<quoted>[^`]*)` | \bQ\(\s*(?P<called>{_STRING})\s*\) | (?P<string>{_STRING}) | %in%
    | (?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]) | (?P<name>[\w.]+)(?P<suffix>\s*(?:\(|=(?!=)))?
    | (?P<unclosed>[`"'])""",
    re.VERBOSE,
)
_ALIAS = re.compile(r"_([cs])(\d+)_")
_NAMESPACES = ("np", "contr")


def build_formula_error(*parts: MessagePart, column: Any = None) -> InputError:
    return InputError(Parameter("formula"), " ", *parts, column=column)


def format_column_alias(index: int) -> str:
    return f"_c{index}_"


def find_column_indices(source: str) -> list[int]:
    """Return the index of each column that the aliased `source` uses."""
    return list(dict.fromkeys(int(index) for kind, index in _ALIAS.findall(source) if kind == "c"))


def is_column_alias(source: str) -> bool:
    return (match := _ALIAS.fullmatch(source)) is not None and match[1] == "c"


class Aliases:
    """The identifiers that stand for the columns `labels`, and for the strings of a formula.

    `find_inexact` returns the index of the column for a name that is not exactly a label, or None.
    """

    def __init__(self, labels: Iterable[Any], find_inexact: Callable[[str], int | None] | None = None):
        self.labels = list(labels)
        self.names = [str(label) for label in self.labels]
        self.strings: dict[str, str] = {}
        self._indices = {name: index for index, name in enumerate(self.names)}
        self._counts = Counter(self.names)
        self._find_inexact = find_inexact

    def find_column(self, name: str) -> int | None:
        if self._counts[name] > 1:
            raise build_formula_error(
                f"uses {name!r}, which is the name of {self._counts[name]} columns. Rename all but one.",
                column=name,
            )
        if name in self._indices or self._find_inexact is None:
            return self._indices.get(name)
        return self._find_inexact(name)

    def build_unknown_name_error(self, name: str, parameter: str = "formula") -> InputError:
        if name in self.strings:
            text = self.strings[name]
            return build_formula_error(f"has the string {text!r} in place of a column. Write `{text}`.")
        similar = [other for other in self.names if other.casefold() == name.casefold()]
        similar += difflib.get_close_matches(name, self.names, n=1)
        similar += [other for other in self.names if name in re.split(r"\W+", other)]
        if similar:
            hint = f"Did you mean {self._quote_name(similar[0])}?"
        else:
            hint = f"The columns are {format_name_list(self.names)}."
        return InputError(Parameter(parameter), f" has {name!r}, which is not a column. {hint}", column=name)

    @staticmethod
    def _quote_name(name: str) -> str:
        return repr(name) if name.replace(".", "_").isidentifier() else f"`{name}`, in backticks"

    def substitute_names(self, formula: str) -> str:
        """Return `formula` with an identifier for each column and each string."""
        return _TOKEN.sub(self._substitute_token, formula)

    def _substitute_token(self, token: re.Match[str]) -> str:
        if token["unclosed"]:
            raise build_formula_error(f"has an unclosed {token[0]} at character {token.start() + 1}.")
        if token["string"]:
            text = _parse_string(token["string"])
            aliases = {string: alias for alias, string in self.strings.items()}
            alias = aliases.get(text, f"_s{len(self.strings)}_")
            self.strings[alias] = text
            return f" {alias} "
        if token["quoted"] is not None or token["called"]:
            name = _parse_string(token["called"]) if token["called"] else token["quoted"]
            if (index := self.find_column(name)) is None:
                raise self.build_unknown_name_error(name)
            return f" {format_column_alias(index)}"
        name, suffix = token["name"], token["suffix"] or ""
        if not name or name == ".":
            return token[0]
        if not suffix and (index := self.find_column(name)) is not None:
            return format_column_alias(index)
        if name == "as.factor":
            raise build_formula_error("calls as.factor, which is a function of R. Write C(column).")
        if _ALIAS.search(name):
            raise self.build_unknown_name_error(name)
        root, dot, attribute = name.partition(".")
        if dot and root not in _NAMESPACES and (index := self.find_column(root)) is not None:
            return f"{format_column_alias(index)}.{attribute}{suffix}"
        return token[0]

    def format_label(self, source: str) -> str:
        """Return the aliased `source` with its names and strings. A column alone needs no backticks."""
        if is_column_alias(source):
            return self.names[find_column_indices(source)[0]]
        return self.restore_names(source)

    def restore_names(self, text: str) -> str:
        def restore_alias(match: re.Match[str]) -> str:
            if match[1] == "s":
                return repr(self.strings[match[0]])
            name = self.names[int(match[2])]
            return name if name.replace(".", "_").isidentifier() else f"`{name}`"

        return _ALIAS.sub(restore_alias, text)


def _parse_string(literal: str) -> str:
    try:
        return ast.literal_eval(literal)
    except SyntaxError, ValueError:
        raise build_formula_error(f"has the invalid string {literal}.") from None
