"""`carvejax mr`."""

import argparse
from pathlib import Path
from typing import Any

from carvejax.cli import genetics_options, options, rule_options
from carvejax.cli.report import Report, build_report
lazy from carvejax.applications.mr.causal_effect import estimate_causal_effect

_EPILOG = """The exposure study selects the instruments. --replication names further studies of the exposure.

examples:
  carvejax mr --exposure bmi.tsv.gz --outcome cad.tsv.gz --genotypes panel.bed --plot mr.png
  carvejax mr --exposure bmi.tsv.gz --replication bmi2.tsv.gz --outcome cad.tsv.gz --clump-kb 1000"""
_STAGES = ("exposure", "outcome")


def register_command(subparsers: Any) -> None:
    summary = "a causal effect by Mendelian randomisation, free of the winner's curse"
    parser = options.add_command(subparsers, "mr", run_command, summary, _EPILOG)
    genetics_options.add_file_options(parser, _STAGES)
    rule_options.add_threshold_options(parser, "5e-8")
    parser.add_argument(
        "--seed",
        type=options.parse_seed,
        default=0,
        help="of the noise that selects, without a replication (default: 0)",
    )
    genetics_options.add_clumping_options(parser)
    genetics_options.add_matching_options(parser)
    parser.add_argument(
        "--instruments", type=Path, metavar="FILE", help="write the instruments, with their corrected effects"
    )
    options.add_output_options(parser)
    options.add_reading_options(parser)


def run_command(args: argparse.Namespace) -> Report:
    result = estimate_causal_effect(**genetics_options.build_settings(args, _STAGES), seed=args.seed)
    tables = {args.excluded: result.excluded, args.instruments: result.instruments}
    return build_report(
        result, args.level, extra_tables={path: table for path, table in tables.items() if path}
    )
