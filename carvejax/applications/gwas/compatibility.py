"""Checks that two files describe the same variants and estimate the same effects."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd

from carvejax.applications.gwas.formats import SummaryStatisticsFile, get_sample_cells
from carvejax.errors import InputError, Parameter
from carvejax.io.names import normalize_name

type FilePair = tuple[SummaryStatisticsFile, SummaryStatisticsFile]

# Columns that only a linear model has, in PLINK 2, BOLT-LMM and the Neale lab's files.
_LINEAR_MODEL_COLUMNS = {"t_stat", "p_bolt_lmm_inf", "p_linreg", "ytx"}
# Columns that only a logistic model has, in PLINK 2, SAIGE, fastGWA, FinnGen and the PGC's files.
_LOGISTIC_MODEL_COLUMNS = {
    *("firth?", "z_stat", "log(or)_se", "log_odds", "logor", "p_nospa", "af_alt_cases", "fcas"),
    *("p_value_na", "is_spa", "is_spa_converge", "af_case", "af_ctrl", "n_case", "n_ctrl"),
}
_CASE_COLUMN = re.compile(r"(^|_)(n?cases?|ncas|nca|fcas|frq_a_\d+)($|_)")
# Chance gives a replication z-score below -3 against the discovery's sign in at most 0.14% of variants.
_MIN_OPPOSITE_Z, _MIN_OPPOSITE_COUNT, _MIN_OPPOSITE_FRACTION = 3.0, 5, 0.9


def choose_match_keys(files: FilePair, match: str) -> tuple[bool, bool]:
    """Return whether to match by name, and whether to match by position."""
    by_name = match != "position" and all(file.has_names for file in files)
    by_position = match != "name" and all(file.has_positions for file in files)
    if not (by_name or by_position):
        keys = {"both": "names or positions", "name": "names", "position": "positions"}[match]
        raise InputError(
            f"{files[0].scan.source} and {files[1].scan.source} do not both have {keys} to match by",
            parameter="match",
        )
    return by_name, by_position


def require_alleles(file: SummaryStatisticsFile) -> None:
    if not file.has_alleles:
        raise InputError(
            f"{file.scan.source}: no column contains the effect allele; name it with ",
            *(file.build_role_parameter("effect_allele"), ", or pass ", Parameter("aligned", True)),
            " if both files refer to the same allele (PLINK's default is each cohort's own minor allele)",
        )


def find_common_test(files: FilePair, requested_test: str | None) -> str:
    """Return the test of both files. One without a TEST column has `requested_test`, or else ADD."""
    first, second = (file.test or requested_test or "ADD" for file in files)
    if normalize_name(first) != normalize_name(second):
        raise InputError(
            f"{files[0].scan.source} has the test {first!r} and {files[1].scan.source} has {second!r}, which "
            "estimate different effects; use files with the same test, and name it with ",
            Parameter("test"),
            " if one has no TEST column",
        )
    return first


def requires_trait_match(files: FilePair, records: tuple[pd.DataFrame, pd.DataFrame]) -> bool:
    """Return whether either file has several traits. Otherwise two labels may name the same trait."""
    for file, other, rows in zip(files, files[::-1], records, strict=True):
        if "trait" not in file.roles:
            continue
        traits = {*rows["trait"], *map(str.casefold, get_sample_cells(file.scan, file.roles["trait"]))} - {""}
        if len(traits) < 2:
            continue
        if "trait" not in other.roles:
            column = file.get_column_name("trait")
            raise InputError(
                f"{file.scan.source}: column {column!r} has several traits, and {other.scan.source} does not "
                "say which it has; keep the rows of one trait, or set ",
                other.build_role_parameter("trait"),
                column=column,
            )
        return True
    return False


def choose_scale(
    files: Sequence[SummaryStatisticsFile], sample_sizes: Sequence[float | None]
) -> list[SummaryStatisticsFile]:
    """Return the files, all standardized if any has only z-scores."""
    z_file, pairs = (
        next((file for file in files if file.has_only_z), None),
        list(zip(files, sample_sizes, strict=True)),
    )
    if z_file is not None:
        return [_standardize_file(file, sample_size, z_file.scan.source) for file, sample_size in pairs]
    for file, sample_size in pairs:
        # The discovery's sample size also scales the power to replicate.
        if sample_size is not None and file.stage != "discovery":
            raise InputError(Parameter(f"{file.stage}_n"), " applies only if a file has only z-scores")
    for file, other in permutations([file for file in files if file.stage != "outcome"], 2):
        _require_same_model(file, other)
    return [replace(file, sample_size=sample_size) for file, sample_size in pairs]


def _standardize_file(
    file: SummaryStatisticsFile, sample_size: float | None, z_source: str
) -> SummaryStatisticsFile:
    if sample_size is None and "n" not in file.assigned_roles:
        is_case_control = "ratio" in file.roles or any(
            _CASE_COLUMN.search(normalize_name(name)) for name in file.scan.names
        )
        if "n" not in file.roles or (is_case_control and not file.has_only_z):
            need = (
                "the effective or total sample size, as the other file"
                if is_case_control
                else "the sample size"
            )
            raise InputError(
                f"{file.scan.source}: {z_source} has only z-scores, so both stages must be on the scale "
                f"z / sqrt(N); give {need} with ",
                *(Parameter(f"{file.stage}_n"), " or ", file.build_role_parameter("n")),
            )
    if sample_size is None:
        cells = get_sample_cells(file.scan, file.roles["n"])
        if cells and all(re.fullmatch(r"\d{1,3}[.,]\d{3}", cell) for cell in cells):
            column = file.get_column_name("n")
            raise InputError(
                f"{file.scan.source}: column {column!r} has {cells[0]!r}; remove its thousands separators, "
                "or set ",
                Parameter(f"{file.stage}_n"),
                column=column,
            )
    return replace(file, is_standardized=True, sample_size=sample_size)


def _is_linear(file: SummaryStatisticsFile) -> bool:
    return "ratio" not in file.roles and not _LINEAR_MODEL_COLUMNS.isdisjoint(
        map(normalize_name, file.scan.names)
    )


def _has_log_ratios(file: SummaryStatisticsFile) -> bool:
    is_logistic = not _LOGISTIC_MODEL_COLUMNS.isdisjoint(map(normalize_name, file.scan.names))
    return file.has_ratios or (is_logistic and not _is_linear(file))


def _require_same_model(file: SummaryStatisticsFile, other: SummaryStatisticsFile) -> None:
    if _is_linear(file) and _has_log_ratios(other) and "beta" not in file.assigned_roles:
        column = file.get_column_name("beta")
        raise InputError(
            f"{file.scan.source}: column {column!r} is from a linear model, but {other.scan.source} has "
            "ratios or their logs; convert the effects and standard errors to log ratios, and confirm with ",
            file.build_role_parameter("beta", column),
            column=column,
        )


def apply_scale(file: SummaryStatisticsFile, variants: pd.DataFrame) -> pd.DataFrame:
    """Return `variants` with beta = z / sqrt(n) and se = 1 / sqrt(n) if `file` is standardized."""
    if not file.is_standardized:
        return variants
    se = 1 / np.sqrt(variants["n"])
    return variants.assign(beta=variants["beta"] / variants["se"] * se, se=se)


def validate_matched_effects(
    matched: pd.DataFrame, first: SummaryStatisticsFile, replication: SummaryStatisticsFile
) -> None:
    """Raise `InputError` if the stages have identical estimates, or effects on opposite alleles."""
    if (matched["beta"] == matched["fresh_beta"]).all() and matched["beta"].nunique() > 2:
        raise InputError(
            f"{first.stage} and replication have the same estimates; the stages must be separate samples",
            parameter="replication",
        )
    hits = matched[matched["hit"]]
    z = hits["fresh_beta"] / hits["fresh_se"] * np.sign(hits["beta"])
    opposite_count, significant_count = (z < -_MIN_OPPOSITE_Z).sum(), (z.abs() > _MIN_OPPOSITE_Z).sum()
    if opposite_count >= _MIN_OPPOSITE_COUNT and opposite_count >= _MIN_OPPOSITE_FRACTION * significant_count:
        raise InputError(
            f"{replication.scan.source}: {opposite_count:,} of the {significant_count:,} hits with |z| > 3 "
            f"here have the opposite sign in the {first.stage}, so one file has the trait reversed or its "
            "effects "
            "on the other allele; correct it with ",
            *(replication.build_role_parameter("effect_allele"), " or ", Parameter(f"{first.stage}_columns")),
            parameter="replication",
        )
