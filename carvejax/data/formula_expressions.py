"""Evaluation of one expression of a formula, such as `bs(age, df=4)`, on the columns of a frame."""

import ast
import builtins
import difflib
import importlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import count
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, basis_spline, stateful_transform

from carvejax.data.formula_names import (
    Aliases,
    build_formula_error,
    find_column_indices,
    format_column_alias,
    is_column_alias,
)
from carvejax.data.formula_syntax import parse_expression
from carvejax.errors import InputError, Row

type Context = Mapping[str, Any] | None
"""The caller's variables. None allows only the functions of formulas, and no other Python."""
type Columns = Mapping[int, pd.Series]
"""The complete rows of each column, by its index in the data. The index of a Series is the row's position."""


@dataclass(frozen=True)
class DeclaredFactor:
    """The value of `C(values, contrasts, levels=...)`."""

    values: Any
    contrasts: Any = None
    levels: Any = None

    def __post_init__(self) -> None:
        if self.levels is not None and np.ndim(self.levels) != 1:
            raise TypeError(f"levels must be a list; got {self.levels!r}")


_FUNCTIONS: dict[str, Any] = {
    **{name: value for name, value in TRANSFORMS.items() if name not in ("Q", "lag", "hashed")},
    "C": DeclaredFactor,
    # As in R, a prediction beyond the fitted range extends the outer polynomial.
    "bs": stateful_transform(partial(basis_spline.__wrapped__, extrapolation="extend")),
    "abs": np.abs,
    "sqrt": np.sqrt,
    "log1p": np.log1p,
}
_R_FUNCTIONS = {
    "factor": "C(column)",
    **dict.fromkeys(("ns", "rcs", "s", "pspline"), "cr(column, df=4, constraints='center')"),
    "relevel": "C(column, Treatment('level'))",
    "c": "a list in square brackets",
}
_RESTRICTED_NODES = (
    *(ast.Call, ast.keyword, ast.Name, ast.Load, ast.Constant, ast.List, ast.Tuple),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop),
)
_NUMPY_NAMES = ("where", "clip", "round", "digitize", "pi", "e")


class _ModuleName(str):
    """A module in the caller's variables. Unlike the module, it can be pickled."""


def _is_allowed_attribute(node: ast.AST) -> bool:
    if not isinstance(node, ast.Attribute) or not isinstance(node.value, ast.Name):
        return False
    if node.value.id == "np":
        return node.attr in _NUMPY_NAMES or isinstance(vars(np).get(node.attr), np.ufunc)
    return node.value.id == "contr" and node.attr in vars(_FUNCTIONS["contr"]) and node.attr[0] != "_"


def _validate_operations(tree: ast.expr, label: str, is_restricted: bool) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.BitXor):
            raise build_formula_error(f"has {label}, where ^ is Python's exclusive or. Write ** for a power.")
        if is_restricted and not (isinstance(node, _RESTRICTED_NODES) or _is_allowed_attribute(node)):
            raise build_formula_error(
                f"has {label}, but may use only columns, arithmetic, comparisons, NumPy's elementwise "
                "functions and formula functions such as C, bs, poly and log. Add the values as a column."
            )


def _build_unknown_function_error(name: str) -> InputError:
    similar = difflib.get_close_matches(name, [*_FUNCTIONS, "Surv", "cbind", "offset", "strata"], n=1)
    hint = f"Did you mean {similar[0]}?" if similar else "Add the values as a column."
    hint = f"Write {_R_FUNCTIONS[name]}." if name in _R_FUNCTIONS else hint
    if similar == [name]:
        hint = "Surv and cbind must be the whole response, and offset and strata a whole term."
    return build_formula_error(f"calls {name}, which is not a known function here. {hint}")


def _bind_variables(tree: ast.expr, aliases: Aliases, context: Context, row_count: int) -> dict[str, Any]:
    """Return the strings and the caller's variables that `tree` uses."""
    nodes = list(ast.walk(tree))
    called = {
        node.func.id for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    }
    local_names = {node.arg for node in nodes if isinstance(node, ast.arg)}
    local_names |= {
        node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }
    variables: dict[str, Any] = {}
    for name in (node.id for node in nodes if isinstance(node, ast.Name)):
        if is_column_alias(name) or name in local_names or (name in ("C", "I") and name in called):
            continue
        if name in aliases.strings:
            variables[name] = aliases.strings[name]
        elif context is not None and name in context and (name not in called or callable(context[name])):
            value = context[name]
            if isinstance(shape := getattr(value, "shape", None), tuple) and shape[:1] == (row_count,):
                raise build_formula_error(
                    f"uses {name!r}, which has a value for each row but is not a column. Add it to the data."
                )
            variables[name] = _ModuleName(value.__name__) if isinstance(value, ModuleType) else value
        elif name not in _FUNCTIONS and (context is None or not hasattr(builtins, name)):
            raise (
                _build_unknown_function_error(name)
                if name in called
                else aliases.build_unknown_name_error(name)
            )
    return variables


class Expression:
    """An expression and the state that its transforms, such as the knots of a spline, take at first use."""

    def __init__(self, source: str, aliases: Aliases, context: Context, row_count: int) -> None:
        self.source, self.label = source, aliases.format_label(source)
        self.column_indices = find_column_indices(source)
        self.is_column = is_column_alias(source)
        self._states: dict[int, dict[str, Any]] = {}
        self._variables: dict[str, Any] = {}
        if self.is_column:
            return
        if source.replace(".", "_").isidentifier():
            raise aliases.build_unknown_name_error(source)
        tree = parse_expression(source, aliases)
        _validate_operations(tree, self.label, context is None)
        self._variables = _bind_variables(tree, aliases, context, row_count)
        if not self.column_indices:
            names = [name for name in self._variables if not callable(self._variables[name])]
            if names:
                raise aliases.build_unknown_name_error(names[0])
            raise build_formula_error(f"has {self.label}, which uses no column of the data.")

    def compute_value(self, columns: Columns) -> Any:
        if self.is_column:
            return columns[self.column_indices[0]]
        call_indices, namespace = count(), dict[str, Any]()
        for name, value in (_FUNCTIONS | self._variables).items():
            if isinstance(value, _ModuleName):
                value = importlib.import_module(value)
            elif getattr(value, "__is_stateful_transform__", False):
                value = partial(self._call_with_state, value, call_indices)
            namespace[name] = value
        namespace |= {format_column_alias(index): columns[index].copy() for index in self.column_indices}
        try:
            with np.errstate(all="ignore"):
                return eval(self.source, namespace)
        except Exception as error:
            raise build_formula_error(
                f"has {self.label}, which cannot be evaluated ({type(error).__name__}: {error})."
            ) from error

    def _call_with_state(
        self, transform: Callable[..., Any], call_indices: Iterator[int], /, *args: Any, **kwargs: Any
    ) -> Any:
        return transform(*args, _state=self._states.setdefault(next(call_indices), {}), **kwargs)

    def convert_to_series(self, value: Any, rows: pd.Index) -> pd.Series:
        """Return `value`, which is this expression's result, as one value for each of `rows`."""
        if np.shape(value) != (len(rows),):
            raise build_formula_error(
                f"has {self.label}, which must give one value for each of {len(rows)} rows; got shape "
                f"{np.shape(value)}."
            )
        value = getattr(value, "__wrapped__", value)
        if isinstance(value, pd.Series) and value.index.equals(rows):
            return value.rename(self.label)
        return pd.Series(getattr(value, "array", value), rows, name=self.label)

    def require_valid(self, values: pd.Series, is_valid: Any, problem: str) -> None:
        """Raise `InputError` for the first row of `values` at which `is_valid` is False."""
        if not np.all(is_valid):
            index = int(np.argmin(is_valid))
            [value] = values.iloc[[index]].tolist()
            raise build_formula_error(
                f"has {self.label}, which is {value!r} at ", Row(int(values.index[index])), problem,
                column=self.label,
            )  # fmt: skip

    def require_finite(self, values: pd.Series) -> None:
        is_valid = np.isfinite(values.to_numpy()) if values.dtype.kind == "f" else values.notna().to_numpy()
        self.require_valid(values, is_valid, ". Correct or remove that row, or change the expression.")
