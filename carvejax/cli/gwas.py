"""`carvejax gwas`."""

import argparse
from typing import Any

from carvejax.cli import genetics_options, options, rule_options
from carvejax.cli.report import Report, build_report
from carvejax.errors import InputError
lazy from carvejax.applications.gwas.gwas import carve_gwas

_EPILOG = """examples:
  carvejax gwas --discovery ukb.regenie.gz --replication meta.tbl --p 5e-8 --out hits.tsv
  carvejax gwas --discovery ukb.regenie.gz --genotypes panel.bed --plot hits.png
  carvejax gwas --discovery a.tsv --replication b.csv c.csv --replication-columns beta=b_all se=se_all"""


def register_command(subparsers: Any) -> None:
    summary = "effects of the hits of a discovery study, with any replication"
    parser = options.add_command(subparsers, "gwas", run_command, summary, _EPILOG)
    genetics_options.add_file_options(parser, ["discovery"])
    rule_options.add_rule_options(parser, "5e-8")
    parser.add_argument(
        "--tests",
        type=options.parse_count,
        metavar="N",
        help="variants tested, if the file has only some (for --bh)",
    )
    rule_options.add_interval_type_option(parser)
    genetics_options.add_clumping_options(parser, "--ld-r2")
    genetics_options.add_matching_options(parser)
    add_argument = parser.add_argument_group("more output").add_argument
    add_argument(
        "--power-n",
        dest="n",
        type=options.parse_positive_number,
        metavar="N",
        help="add each hit's power to replicate in a study of this size",
    )
    add_argument(
        "--power-alpha",
        dest="alpha",
        type=options.parse_fraction,
        default=0.05,
        metavar="P",
        help="at this p-value (default: 0.05)",
    )
    add_argument(
        "--plot-kind",
        dest="kind",
        choices=("forest", "correction", "replication"),
        help="default: forest for up to 60 hits, and else correction",
    )
    options.add_output_options(parser)
    options.add_reading_options(parser)


def run_command(args: argparse.Namespace) -> Report:
    if args.tests is not None and args.bh is None:
        raise InputError("--tests applies to --bh only")
    if args.n is None:
        options.reject_options(args, ["alpha"], "needs --power-n")
    result = carve_gwas(
        **genetics_options.build_settings(args, ["discovery"]), interval_type=args.interval_type
    )
    table = result.summary(args.level)
    if args.n is not None:
        table["replication_power"] = result.replication_power(args.n, args.alpha).to_numpy()
        result.notes.append(
            f"in a new study of {args.n:,.0f}, {table['replication_power'].sum():.1f} of the {len(table):,} "
            f"hits are expected to replicate at p < {args.alpha:g}"
        )
    extra_tables = {args.excluded: result.excluded} if args.excluded else None
    return build_report(result, args.level, table, extra_tables, kind=args.kind)
