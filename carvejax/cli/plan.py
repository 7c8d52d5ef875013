"""`carvejax plan`."""

import argparse
from typing import Any

from carvejax.cli import options, rule_options
from carvejax.cli.report import Report
lazy from carvejax.simulate import plan

_EPILOG = """The default rule is --p 0.05. With several values for a rule, as many stages share the pilot.

examples:
  carvejax plan --n 400 --effect 0.2
  carvejax plan --n 1000 --effect 0.15 --two-sample --top 1 --one-sided --candidates 8
  carvejax plan --n 1000 --effect 0.15 --top 3 1 --one-sided --candidates 8"""


def register_command(subparsers: Any) -> None:
    parser = options.add_command(
        subparsers, "plan", run_command, "the fraction of a sample to use as the pilot", _EPILOG
    )
    add_argument = parser.add_argument
    effect_help = "the assumed mean or difference; any further values compete with the first"
    add_argument("--effect", type=options.parse_number, nargs="+", required=True, help=effect_help)
    options.add_sample_options(parser)
    add_argument(
        "--candidates", type=options.parse_count, help="effects that the rule chooses among; the rest are 0"
    )
    add_argument(
        "--pilots",
        type=options.parse_pilot_fraction,
        nargs="+",
        metavar="FRACTION",
        help="1 is one stage (default: 0.1 to 0.9)",
    )
    options.add_stage_correlation_option(parser, allows_nested=False)
    rule_options.add_stage_rule_options(parser)
    options.add_replicate_options(parser, 20_000)
    options.add_output_options(parser)


def _build_rules(args: argparse.Namespace) -> Any:
    """Return the rule, or the rules of each look if there are several."""
    if args.given_options.isdisjoint(rule_options.RULE_OPTIONS):
        args.p = [0.05]
    rules = rule_options.build_stage_rules(args)
    return rules[0][0] if len(rules) == len(rules[0]) == 1 else rules


def run_command(args: argparse.Namespace) -> Report:
    settings: dict[str, Any] = {"rule": _build_rules(args)}
    settings |= {"stage_correlation": args.stage_correlation} if args.stage_correlation else {}
    settings |= options.get_values(args, "n", "effect", "sigma", "two_sample", "candidates", "replicates")
    result = plan(
        **settings, level=args.level, seed=args.seed, **({"pilots": args.pilots} if args.pilots else {})
    )
    table = result.table.assign(recommended=result.table["pilot"] == result.pilot)
    return Report(f"{options.format_settings(settings)}\n{result!r}", table, result.plot)
