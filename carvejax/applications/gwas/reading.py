"""The reading of a first study, in which variants are selected, and of the studies that are matched to it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import duckdb
import pandas as pd

from carvejax.applications.gwas import compatibility
from carvejax.applications.gwas.consistency import flag_contradicted_rows, validate_statistics
from carvejax.applications.gwas.expressions import RowStatus
from carvejax.applications.gwas.formats import SummaryStatisticsFile, detect_columns
from carvejax.applications.gwas.hits import select_hits
from carvejax.applications.gwas.matching import (
    EXCLUSION_REASONS,
    NON_ADDITIVE,
    UNREPLICATED,
    MatchOptions,
    match_variants,
)
from carvejax.applications.gwas.strands import PALINDROMIC_RULES
from carvejax.applications.gwas.streaming import (
    DiscoveryScan,
    ScanRequest,
    fetch_first_variants,
    scan_replication,
)
from carvejax.data import validation
from carvejax.errors import InputError, Parameter
from carvejax.io.scan import open_scan
from carvejax.io.source import attribute_errors_to, connect_database
from carvejax.io.tables import TableLike
from carvejax.selectors.rule import Rule


class StudyInput(NamedTuple):
    """`stage` is the parameter that gave `table`, and the prefix of those that gave the other fields."""

    stage: str
    table: TableLike
    columns: Mapping[str, str] | None
    suffix: str
    sample_size: float | None


def list_cohort_inputs(tables: Any, columns: Any, suffix: Any, sample_size: Any) -> list[StudyInput]:
    """Return the replication cohorts. Each other argument has one value for all of them, or a list."""
    tables = [] if tables is None else list(tables) if isinstance(tables, list | tuple) else [tables]
    fields = [tables]
    for name, value in (("columns", columns), ("suffix", suffix), ("n", sample_size)):
        if not tables and value:
            raise InputError(Parameter(f"replication_{name}"), " needs ", Parameter("replication"))
        values = list(value) if isinstance(value, list | tuple) else [value]
        if len(values) not in (1, len(tables)):
            raise InputError(
                Parameter(f"replication_{name}"),
                f" must have one value, or one for each of the {len(tables)} cohorts; got {len(values)}",
            )
        fields.append(values * len(tables) if len(values) == 1 else values)
    return [StudyInput("replication", *cohort) for cohort in zip(*fields, strict=True)]


@dataclass(frozen=True)
class ReadOptions:
    match: str
    palindromic: str
    aligned: bool
    test: str | None
    ignore_pvalues: bool
    progress: bool

    def __post_init__(self) -> None:
        validation.validate_choice("match", self.match, ("both", "name", "position"))
        validation.validate_choice("palindromic", self.palindromic, PALINDROMIC_RULES)


class Cohort(NamedTuple):
    """A study that is matched to the first one's variants, and to its random sample."""

    file: SummaryStatisticsFile
    label: str
    matches: pd.DataFrame
    sample_matches: pd.DataFrame
    row_counts: dict[RowStatus, int]


class StudyReader:
    """Open files. The first is the one that selects."""

    def __init__(
        self,
        database: duckdb.DuckDBPyConnection,
        files: Sequence[SummaryStatisticsFile],
        options: ReadOptions,
    ) -> None:
        self.database, self.files, self._options = database, files, options
        self._match_options = [self._choose_match_options(file) for file in files[1:]]
        self._first_variants, *_ = map(self._read_first_variants, files)

    def _choose_match_options(self, file: SummaryStatisticsFile) -> MatchOptions:
        pair, options = (self.files[0], file), self._options
        by_name, by_position = compatibility.choose_match_keys(pair, options.match)
        is_additive = compatibility.find_common_test(pair, options.test).upper().startswith("ADD")
        return MatchOptions(
            by_name, by_position, options.palindromic, options.aligned, is_additive, False, file.stage
        )

    def _read_first_variants(self, file: SummaryStatisticsFile) -> pd.DataFrame:
        with attribute_errors_to(file.stage):
            first_variants = fetch_first_variants(file)
            if not self._options.ignore_pvalues:
                validate_statistics(file, first_variants, is_representative=True)
        return first_variants

    def _prepare_variants(
        self, file: SummaryStatisticsFile, variants: pd.DataFrame, is_checked: bool = True
    ) -> pd.DataFrame:
        is_contradicted: Any = False
        if is_checked and not self._options.ignore_pvalues:
            validate_statistics(file, variants, is_representative=False)
            is_contradicted = flag_contradicted_rows(file, variants)
        cell_columns = [name for name in variants if name.endswith("_cell")]
        return compatibility.apply_scale(file, variants.drop(columns=cell_columns)).assign(
            is_contradicted=is_contradicted
        )

    def select_variants(
        self, rule: Rule, request: ScanRequest
    ) -> tuple[pd.DataFrame, pd.DataFrame, DiscoveryScan]:
        """Return the strongest variants of the first study, a random sample of all of them, and its scan."""
        file = self.files[0]
        with attribute_errors_to(file.stage):
            variants, sample, scan = select_hits(
                file, self._first_variants, rule, request, self._options.progress
            )
            return self._prepare_variants(file, variants), self._prepare_variants(file, sample, False), scan

    def match_study(self, index: int, variants: pd.DataFrame, sample: pd.DataFrame, label: str) -> Cohort:
        """Scan the file `index`, and align its effects to `variants` and to `sample`."""
        file, options = self.files[index], self._match_options[index - 1]
        with attribute_errors_to(file.stage):
            rows, row_counts = scan_replication(
                file, variants, options.by_name, options.by_position, self._options.progress, sample
            )
            all_rows = self._prepare_variants(file, rows, False)
            rows = self._prepare_variants(file, rows[rows["is_strong"]])
        if file.stage != "outcome":
            options = replace(
                options, by_trait=compatibility.requires_trait_match((self.files[0], file), (variants, rows))
            )
        matches = match_variants(variants, rows, options, file.scan.source)
        sample_matches = matches.iloc[:0]
        if len(sample):
            sample_matches = match_variants(
                sample, all_rows, replace(options, checks_build=False), file.scan.source
            )
        cohort = Cohort(file, label, matches, sample_matches, row_counts)
        self._require_matches(variants, cohort)
        if file.stage != "outcome":
            compatibility.validate_matched_effects(
                variants.join(matches).dropna(subset="fresh_beta"), self.files[0], file
            )
        return cohort

    def match_cohorts(self, variants: pd.DataFrame, sample: pd.DataFrame) -> list[Cohort]:
        indices = [index for index, file in enumerate(self.files) if file.stage == "replication"]
        return [
            self.match_study(
                index, variants, sample, f"cohort {number}" if len(indices) > 1 else "the replication"
            )
            for number, index in enumerate(indices, 1)
        ]

    def _require_matches(self, variants: pd.DataFrame, cohort: Cohort) -> None:
        reasons = cohort.matches["alignment"][variants["hit"]]
        # Skipped rows and swapped non-additive effects show that the variants were found.
        has_other_cause = (
            cohort.row_counts[RowStatus.FAILED] + cohort.row_counts[RowStatus.MULTIALLELIC]
            or (reasons == NON_ADDITIVE).any()
        )
        if len(reasons) and cohort.matches["fresh_beta"].isna().all() and not has_other_cause:
            counts = reasons.value_counts()
            names = counts.rename({UNREPLICATED: "missing"}) if cohort.file.stage == "outcome" else counts
            raise InputError(
                f"{self.files[0].scan.source} and {cohort.file.scan.source}: no variant can be used "
                f"({', '.join(f'{count:,} {name}' for name, count in names.items())}); ",
                *EXCLUSION_REASONS[counts.index[0]],
                parameter=cohort.file.stage,
            )

    def list_notes(self) -> list[str]:
        first = self.files[0]
        notes = [f"{file.stage}: {file.scan.source} ({file.describe_roles()})" for file in self.files]
        if self._options.aligned and len(self.files) > 1:
            notes.append(
                "alleles were not compared, so the files must already refer to the same effect allele"
            )
        if first.is_standardized:
            notes.append(
                "effects are standardized, z / sqrt(N) in every file: standard deviations of the trait per "
                "standard deviation of the genotype, not per allele"
            )
        elif first.has_ratios:
            notes.append(f"effects are logs of {first.get_column_name('ratio')}")
        return notes


@contextmanager
def open_studies(inputs: Sequence[StudyInput], options: ReadOptions) -> Iterator[StudyReader]:
    for study in inputs:
        if study.sample_size is not None and not 0 < study.sample_size < float("inf"):
            raise InputError(
                Parameter(f"{study.stage}_n"), f" must be a positive number; got {study.sample_size!r}"
            )
    with ExitStack() as scans, connect_database() as database:
        files, stages = [], [study.stage for study in inputs]
        for index, study in enumerate(inputs):
            name = study.stage if stages.count(study.stage) == 1 else f"{study.stage}_{index}"
            with attribute_errors_to(study.stage):
                scan = scans.enter_context(open_scan(database, study.table, name))
                file = detect_columns(scan, study.columns or {}, study.suffix, options.test, study.stage)
                if not options.aligned and len(inputs) > 1:
                    compatibility.require_alleles(file)
            files.append(replace(file, ignores_pvalues=options.ignore_pvalues))
        yield StudyReader(
            database, compatibility.choose_scale(files, [study.sample_size for study in inputs]), options
        )
