"""Parsing of a formula into its terms and the expressions that give per-row arguments."""

import ast
import math
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.algos.tokenize import tokenize

from carvejax.data.formula_names import Aliases, build_formula_error, find_column_indices, is_column_alias
from carvejax.errors import InputError, Parameter

type Term = tuple[str, ...]
"""The aliased source of each factor in a product."""

MAX_TERMS = 100_000
_SPECIAL_TERMS = {"offset": "offset", "strata": "strata", "cluster": "groups"}
_SURVIVAL_KEYWORDS = ("entry", "time", "time2", "event")
_DOT = re.compile(r"(?<![\w.)\]])\.(?![\w.])")


class ParsedFormula(NamedTuple):
    """A formula without its terms, whose `.` depends on the data. Each source is aliased."""

    response_type: str | None
    """"cbind", "Surv", or None for a single expression."""
    response: dict[str, str]
    """The source of each of y, failures, event and entry that the left side has."""
    special_terms: dict[str, list[str]]
    """The sources that give the arguments offset, strata and groups."""
    right_side: str

    @property
    def has_dot(self) -> bool:
        return _DOT.search(self.right_side) is not None

    def find_role_columns(self) -> set[int]:
        """Return the indices of the columns in the response and the special terms."""
        sources = [
            *self.response.values(),
            *(item for items in self.special_terms.values() for item in items),
        ]
        return {index for source in sources for index in find_column_indices(source)}

    def find_declared_factors(self) -> set[int]:
        """Return the indices of the columns that appear as `C(column)`."""
        return {int(index) for index in re.findall(r"\bC\(\s*_c(\d+)_\s*[,)]", self.right_side)}


def _expand_bounded(
    symbol: str, expand: Callable[..., Any], left: Any, right: Any, context: Any = None
) -> Any:
    if symbol in ("^", "**"):
        exponent = str(next(iter(right), ""))
        if len(right) != 1 or not exponent.isdecimal() or not 1 <= int(exponent) <= 20:
            raise build_formula_error(f"needs a whole number from 1 to 20 after {symbol}.")
        count = math.prod([len(left)] * int(exponent))
    else:
        count = len(left) * len(right)
    if count > MAX_TERMS:
        raise build_formula_error(
            f"has a {symbol} that multiplies out to {count:,} products; the maximum is {MAX_TERMS:,}. "
            "List fewer interactions."
        )
    return expand(left, right, context=context)


class _BoundedResolver(DefaultOperatorResolver):
    """Formulaic's operators, with the size of a product checked before it is expanded."""

    @property
    def operators(self) -> list[Any]:
        operators = super().operators
        for operator in operators:
            if operator.symbol in ("*", ":", "^", "**"):
                operator.to_terms = partial(_expand_bounded, operator.symbol, operator.to_terms)
        return operators


def _build_syntax_error(error: Exception, aliases: Aliases) -> InputError:
    cause = aliases.restore_names(
        error.msg if isinstance(error, SyntaxError) else str(error).partition("\n")[0]
    )
    if "`|`" in cause:
        remedy = "Random effects are not supported; write cluster(column) for cluster-robust errors."
    else:
        remedy = "Write it as y ~ a + b, with arithmetic inside I(), and names with spaces in backticks."
    return build_formula_error(f"cannot be parsed: {cause.rstrip('.')}. {remedy}")


def parse_terms(right_side: str, aliases: Aliases, dot: Iterable[str] = ()) -> tuple[list[Term], bool]:
    """Return the terms in order of degree, and whether there is an intercept. `.` stands for `dot`."""
    parser = DefaultFormulaParser(_BoundedResolver(), feature_flags=DefaultFormulaParser.FeatureFlags.NONE)
    try:
        terms = list(parser.get_terms(right_side, context={"__formulaic_variables_available__": dot}).root)
    except InputError:
        raise
    except (FormulaicError, SyntaxError, ValueError, TypeError) as error:
        raise _build_syntax_error(error, aliases) from None
    for term in terms:
        if 0 < term.degree < len(term.factors):
            raise build_formula_error(
                f"has the term {aliases.restore_names(str(term))}, with a number as a factor. "
                "Write arithmetic inside I()."
            )
    products = [tuple(factor.expr for factor in term.factors) for term in terms if term.degree]
    return sorted(products, key=len), len(products) < len(terms)


def parse_expression(source: str, aliases: Aliases) -> ast.expr:
    try:
        return ast.parse(source.strip(), mode="eval").body
    except SyntaxError as error:
        raise _build_syntax_error(error, aliases) from None


def get_special_argument(source: str) -> str | None:
    """Return the argument that the factor `source` gives, if it is a special term such as offset()."""
    name, parenthesis, _ = source.partition("(")
    return _SPECIAL_TERMS.get(name) if parenthesis else None


def _split_sides(source: str) -> tuple[str, str]:
    depth = 0
    for match in re.finditer(r"[~(\[{)\]}]", source):
        if match[0] == "~" and not depth and source[: match.start()].strip():
            return source[: match.start()], source[match.end() :]
        depth += (match[0] in "([{") - (match[0] in ")]}")
    raise build_formula_error(
        'must have a response, a ~ and terms, with balanced brackets, as in "y ~ a + b".'
    )


def _parse_response(source: str, aliases: Aliases) -> tuple[str | None, dict[str, str]]:
    node = parse_expression(source, aliases)
    name = ast.unparse(node.func) if isinstance(node, ast.Call) else None
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        label = aliases.restore_names(ast.unparse(node))
        raise build_formula_error(f"must have one response; got {label}. For their sum, write I({label}).")
    if not isinstance(node, ast.Call) or name not in ("cbind", "Surv"):
        is_braced = isinstance(node, ast.Set) and len(node.elts) == 1
        return None, {"y": ast.unparse(node).strip("{}") if is_braced else ast.unparse(node)}
    keywords = {keyword.arg: keyword.value for keyword in node.keywords}
    values = node.args + [keywords.pop(key) for key in _SURVIVAL_KEYWORDS if key in keywords]
    signatures = {
        ("cbind", 2): ("y", "failures"),
        ("Surv", 2): ("y", "event"),
        ("Surv", 3): ("entry", "y", "event"),
    }
    if keywords or (name, len(values)) not in signatures:
        raise build_formula_error(
            f"has the response {aliases.restore_names(ast.unparse(node))}. Write cbind(successes, failures), "
            "Surv(time, event) or Surv(entry, time, event)."
        )
    return name, dict(zip(signatures[name, len(values)], map(ast.unparse, values), strict=True))


def _parse_special_terms(terms: list[Term], aliases: Aliases) -> dict[str, list[str]]:
    sources: dict[str, list[str]] = {}
    for term in terms:
        for factor in term:
            if (argument := get_special_argument(factor)) is None:
                continue
            call = parse_expression(factor, aliases)
            if (
                len(term) > 1
                or not isinstance(call, ast.Call)
                or call.keywords
                or not call.args
                or (len(call.args) > 1 and argument != "strata")
            ):
                raise build_formula_error(
                    f"has the term {aliases.restore_names(':'.join(term))}. "
                    f"Write {factor.partition('(')[0]}() around a column, as a term of its own."
                )
            sources.setdefault(argument, []).extend(map(ast.unparse, call.args))
    if len(sources.get("groups", ())) > 1:
        raise build_formula_error("has more than one cluster() term. Keep one.")
    return sources


def parse_formula(formula: Any, aliases: Aliases) -> ParsedFormula:
    if not isinstance(formula, str):
        raise InputError(
            Parameter("formula"), f' must be text such as "y ~ a + b"; got {type(formula).__name__}.'
        )
    left_side, right_side = _split_sides(" ".join(aliases.substitute_names(formula).split()))
    # The tokenizer would read `log (x)` as two terms.
    right_side = re.sub(r"(?<=\w) \(", "(", right_side)
    terms, _ = parse_terms(right_side, aliases, ["_"])
    # A misspelt name after a minus sign is in no term, and would leave its column in the model.
    for token in tokenize(right_side):
        if token.kind is token.Kind.NAME and not is_column_alias(token.token):
            raise aliases.build_unknown_name_error(token.token)
    return ParsedFormula(
        *_parse_response(left_side, aliases), _parse_special_terms(terms, aliases), right_side
    )
