"""The selectors that `carvejax select` knows by name."""

import argparse
from typing import Any

import pandas as pd

from carvejax.cli.regression_table import find_predictor
from carvejax.errors import InputError
from carvejax.selectors.group_lasso import GroupLasso
from carvejax.selectors.stepwise import Stepwise
lazy from carvejax.cli.sklearn_selectors import SklearnSelector

_SKLEARN_FAMILIES = {
    "rfe": ("gaussian", "binomial", "poisson"),
    "lasso-cv": ("gaussian", "binomial"),
    "random-forest": ("gaussian", "binomial", "poisson"),
}


def validate_selector(args: argparse.Namespace) -> None:
    if args.selector == "fixed" and not (args.chosen and args.pilot_column):
        raise InputError(
            "--selector fixed needs --chosen, and --pilot-column to mark the rows they were chosen from; "
            "for columns that were chosen without the data, use --keep"
        )
    if args.family not in _SKLEARN_FAMILIES.get(args.selector, (args.family,)):
        raise InputError(
            f"--selector {args.selector} has no model for --family {args.family}; use stepwise or group-lasso"
        )
    for name, *members in args.term or ():
        if not members:
            raise InputError(f"--term takes a name and then its columns; got only {name!r}")


def build_selector(args: argparse.Namespace, X: pd.DataFrame) -> Any:
    if args.selector == "fixed":
        return [find_predictor(args, X, name) for name in args.chosen]
    if args.selector in _SKLEARN_FAMILIES:
        return SklearnSelector(args.selector, args.family, args.features, args.trees, args.seed)
    groups: dict[str, list[str]] = {}
    for name, *members in args.term or ():
        groups.setdefault(name, []).extend(find_predictor(args, X, member) for member in members)
    if args.selector == "stepwise":
        return Stepwise(args.direction, args.criterion, args.steps, groups or None)
    return GroupLasso(args.penalty, groups or None)
