"""The options that `carvejax gwas` and `carvejax mr` share."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from carvejax.cli import options, rule_options

_ROLES = (
    "name, chromosome, position, effect_allele, other_allele, allele_id, ref, beta, ratio, se, ratio_se, "
    "lower, upper, z, n, pvalue, neg_log10_pvalue, frequency, test, trait"
)
_SETTINGS = (
    "ld",
    "genotypes",
    "clump_kb",
    "clump_r2",
    "match",
    "palindromic",
    "aligned",
    "test",
    "ignore_pvalues",
)


def _parse_stage_correlation(text: str) -> float | str:
    return text if text == "estimate" else options.parse_stage_correlation(text)


def add_file_options(parser: options.Parser, required_stages: Sequence[str]) -> None:
    group = parser.add_argument_group(
        "files: the output of a GWAS program or biobank, GWAS-VCF or any table; plain, gzip or zstd"
    )
    for stage in (*required_stages, "replication"):
        values: dict[str, Any] = {"nargs": "+"} if stage == "replication" else {}
        if values:
            group.add_argument(
                "--replication",
                type=options.InputPath,
                action="extend",
                metavar="FILE",
                help="one file for each cohort",
                **values,
            )
        else:
            group.add_argument(f"--{stage}", type=options.InputPath, required=True, metavar="FILE")
        options.add_columns_option(group, f"--{stage}-columns", _ROLES)
        group.add_argument(
            f"--{stage}-suffix",
            default="",
            metavar="TEXT",
            help="the suffix of this study's columns",
            **values,
        )
        group.add_argument(
            f"--{stage}-n",
            type=options.parse_number,
            metavar="N",
            help="this study's sample size, if a file has only z-scores",
            **values,
        )
    group.add_argument(
        "--stage-correlation",
        type=_parse_stage_correlation,
        nargs="+",
        default=["estimate"],
        metavar="R",
        help="of each cohort with the first study, or 'nested' if it contains that (default: estimate)",
    )
    group.add_argument(
        "--ignore-pvalues", action="store_true", help="do not check beta / se against p-values and intervals"
    )
    group.add_argument("--test", help="the value of a TEST column to use (default: ADD)")


def add_clumping_options(parser: options.Parser, *other_r2_flags: str) -> None:
    add_argument = parser.add_argument_group("clumping, which keeps only the lead of each locus").add_argument
    add_argument(
        "--genotypes",
        type=options.InputPath,
        metavar="FILE",
        help="a reference panel: a .bed file, beside its .bim and .fam",
    )
    add_argument(
        "--ld",
        type=options.InputPath,
        nargs="+",
        action="extend",
        metavar="FILE",
        help="matrices or tables of pairs of r, such as PLINK writes",
    )
    add_argument(
        "--clump-kb",
        type=options.parse_positive_number,
        metavar="KB",
        help="the window on each side (default: 500 with a panel); alone, clump by distance",
    )
    add_argument(
        "--clump-r2",
        *other_r2_flags,
        type=options.parse_number,
        metavar="R2",
        help="r squared from which a lead claims a variant (default: 0.1)",
    )


def add_matching_options(parser: options.Parser) -> None:
    add_argument = parser.add_argument_group("matching").add_argument
    add_argument(
        "--match", choices=("both", "name", "position"), default="both", help="default: name, then position"
    )
    add_argument(
        "--palindromic",
        choices=("infer", "frequency", "keep", "drop"),
        default="infer",
        help="A/T and C/G variants (default: keep them if the files share a strand)",
    )
    add_argument("--aligned", action="store_true", help="the files refer to the same effect alleles")
    add_argument("--excluded", type=Path, metavar="FILE", help="write the hits left out, with reasons")


def build_settings(args: argparse.Namespace, required_stages: Sequence[str]) -> dict[str, Any]:
    """Return the keyword arguments that the two analyses share."""
    stages = (*required_stages, "replication")
    settings = options.get_values(
        args, *_SETTINGS, *(f"{stage}_{name}" for stage in stages for name in ("columns", "suffix", "n"))
    )
    settings |= {stage: options.build_table_file(getattr(args, stage), args) for stage in required_stages}
    settings["replication"] = [options.build_table_file(path, args) for path in args.replication or []]
    settings["stage_correlation"] = (
        args.stage_correlation[0] if len(args.stage_correlation) == 1 else args.stage_correlation
    )
    if not args.given_options.isdisjoint(rule_options.RULE_OPTIONS):
        settings["rule"] = rule_options.build_rule(args)
    return settings | {"progress": sys.stderr.isatty()}
