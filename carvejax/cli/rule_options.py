"""The options that state a selection rule, for one look or for several."""

import argparse
from typing import Any

from carvejax.cli.options import Parser, parse_count, parse_fraction, parse_number, reject_options
from carvejax.errors import InputError
lazy from carvejax.selectors.bh import BH
lazy from carvejax.selectors.rule import Rule
lazy from carvejax.selectors.threshold import Threshold
lazy from carvejax.selectors.top_k import TopK

RULE_OPTIONS = ("p", "z", "bh", "top")


def _add_thresholds(add_argument: Any, default_pvalue: str | None, **options: Any) -> None:
    default = " (default: %(default)s)" if default_pvalue else ""
    add_argument(
        "--p", type=parse_fraction, default=default_pvalue, help=f"p-value threshold{default}", **options
    )
    add_argument("--z", type=parse_number, help="z-score threshold", **options)


def _add_rules(add_argument: Any, default_pvalue: str | None, **options: Any) -> None:
    _add_thresholds(add_argument, default_pvalue, **options)
    add_argument(
        "--bh",
        type=parse_fraction,
        metavar="Q",
        help="Benjamini-Hochberg at false discovery rate Q",
        **options,
    )
    add_argument("--top", type=parse_count, metavar="K", help="the K largest z-scores", **options)


def _add_directions(add_argument: Any) -> None:
    add_argument("--one-sided", action="store_true", help="select large z, not large |z|")
    add_argument("--lowest", action="store_true", help="select small z; implies --one-sided")
    add_argument(
        "--by",
        choices=("z", "estimate"),
        default="z",
        help="what --top ranks (default: z); estimate implies --one-sided",
    )


def add_rule_options(parser: Parser, default_pvalue: str, one_sided: bool = False) -> None:
    selection = parser.add_argument_group("selection, on the first stage's z-scores")
    _add_rules(selection.add_mutually_exclusive_group().add_argument, default_pvalue)
    if one_sided:
        _add_directions(selection.add_argument)
    parser.set_defaults(one_sided=False, lowest=False, by="z")


def add_threshold_options(parser: Parser, default_pvalue: str) -> None:
    add_argument = parser.add_argument_group("selection").add_mutually_exclusive_group().add_argument
    _add_thresholds(add_argument, default_pvalue)
    parser.set_defaults(one_sided=False, lowest=False, by="z", bh=None, top=None)


def add_stage_rule_options(parser: Parser) -> None:
    selection = parser.add_argument_group(
        "selection, on the cumulative z-scores after each stage but the last"
    )
    _add_rules(selection.add_argument, None, nargs="+")
    _add_directions(selection.add_argument)


def add_interval_type_option(parser: Parser, default: str = "hybrid for --top") -> None:
    help_text = f"for one stage (default: {default})"
    parser.add_argument("--interval-type", choices=("conditional", "hybrid"), help=help_text)


def _build_named_rule(args: argparse.Namespace, name: str, value: Any) -> Rule:
    two_sided = not (args.one_sided or args.lowest or args.by == "estimate")
    if args.top is None and args.by != "z":
        reject_options(args, ["by"], "needs --top")
    if name == "top":
        return TopK(value, two_sided, args.by, args.lowest)
    if name == "bh":
        if args.lowest:
            reject_options(args, ["lowest"], "cannot be used with --bh; change the estimates' signs")
        return BH(value, two_sided, getattr(args, "tests", None))
    return Threshold(
        value if name == "z" else Threshold.from_pvalue(value, two_sided).z, two_sided, args.lowest
    )


def build_rule(args: argparse.Namespace) -> Rule:
    name = next(name for name in reversed(RULE_OPTIONS) if getattr(args, name) is not None)
    return _build_named_rule(args, name, getattr(args, name))


def build_stage_rules(args: argparse.Namespace, look_count: int | None = None) -> list[list[Rule]]:
    """Return the rules of each look. By default there are as many looks as an option has values."""
    given = {name: values for name in RULE_OPTIONS if (values := getattr(args, name))}
    if not given:
        raise InputError("state the rule that was applied after each stage with --top, --z, --p or --bh")
    look_count = look_count or max(map(len, given.values()))
    for name, values in given.items():
        if len(values) not in (1, look_count):
            raise InputError(
                f"--{name} must have one value, or one for each stage that selects, of which there are "
                f"{look_count}; got {len(values)}"
            )
    return [
        [_build_named_rule(args, name, values[look % len(values)]) for name, values in given.items()]
        for look in range(look_count)
    ]
