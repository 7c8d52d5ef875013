"""Carving after selecting among the terms of a formula."""

import inspect
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from carvejax.api.options import LassoOptions
from carvejax.models.base import Model
from carvejax.results.result import Result
lazy from carvejax.api.selection import carve_selection
lazy from carvejax.data.formulas import FormulaData, convert_formula
lazy from carvejax.selectors.group_lasso import GroupLasso


def get_caller_variables() -> Mapping[str, Any]:
    """Return the local and global variables of the code that called this function's caller."""
    frame: Any = inspect.currentframe()
    return ChainMap(frame.f_back.f_back.f_locals, frame.f_back.f_back.f_globals)


def evaluate_formula(
    formula: str, data: Any, variables: Mapping[str, Any] | None, **options: Any
) -> "FormulaData":
    """Return the `X`, `y` and options with which a regression function fits `formula`.

    The formula may use `variables`. With None it may use only columns, arithmetic and formula functions.
    """
    model = LassoOptions(family=options.get("family", "gaussian")).model
    return convert_formula(formula, data, model, options, variables)


def carve_formula(
    formula: str, data: Any, selector: Any = None, family: str | Model = "gaussian", **options: Any
) -> Result:
    """Select whole terms of a formula on the pilot rows, and estimate them from all rows.

    Parameters
    ----------
    formula : str
        Such as "y ~ C(site) + bs(age, df=4) + dose", in formulaic's grammar. The response may be an
        expression, `cbind(successes, failures)`, `Surv(time, event)` or `Surv(entry, time, event)`.
        `offset()`, `strata()` and `cluster()` give `offset`, `strata` and `groups`. Expressions are run
        as Python, with the caller's variables.
    data : pandas or polars frame
    selector : optional
        Any selector of `carve_selection`. The default is `GroupLasso()`.
    family : {"gaussian", "binomial", "poisson", "cox"} or Model
    **options
        Those of `carve_selection`. One with a value for each row may name a column, which `.` then omits.
        `keep` and `penalty_weights` name terms, or a column for the terms that use only it.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(1)
    >>> data = {"dose": rng.normal(size=200), "age": rng.normal(size=200), "site": rng.integers(3, size=200)}
    >>> data["y"] = data["dose"] + (data["site"] == 2) + rng.normal(size=200)
    >>> carve_formula("y ~ C(site) + bs(age, df=4) + dose", data).test_terms()["df"].to_dict()
    {'C(site)': 2, 'dose': 1}
    """
    options |= {"selector": GroupLasso() if selector is None else selector, "family": family}
    matrix, y, options = evaluate_formula(formula, data, get_caller_variables(), **options)
    return carve_selection(matrix, y, **options)
