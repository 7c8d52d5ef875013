"""One pass over each file, keeping only the rows that selection and matching can need."""

from collections.abc import Collection
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd

from carvejax.applications.gwas.expressions import (
    RowStatus,
    build_field_sql,
    build_multiallelic_site_sql,
    build_trim_sql,
    build_variants_sql,
)
from carvejax.applications.gwas.formats import SummaryStatisticsFile
from carvejax.applications.gwas.identifiers import RSID_PATTERN, list_keys
from carvejax.applications.gwas.records import fetch_records, fetch_variants, validate_records
from carvejax.errors import InputError

_KEY_SQL = f"lower({build_trim_sql('name')})"
_HEAD_ROW_COUNT = 2000
# The first rows may be atypical, so their scale lowers the scan's cutoff by at most this factor.
_MIN_NULL_SD = 0.8
# Inflated z-scores raise it by this fraction of their scale, so that an atypical start rarely forces a
# rescan.
_INFLATION_DISCOUNT = 0.85
Z_BIN_WIDTH = 0.1
_HASH_RANGE = 2**20


class ScanRequest(NamedTuple):
    """The rows to keep beside the hits."""

    names: Collection[str] = ()
    neighbour_count: int = 0
    """How many of the strongest variants that are no hits."""
    sample_size: int = 0
    """About how many variants to draw without regard to their z-scores."""


@dataclass(frozen=True)
class DiscoveryScan:
    """A scanned discovery file. `abs_z` has the largest |z| of its distinct rows, descending.

    `z_bins` and `z_counts` are the histogram of every usable row's |z|.
    """

    file: SummaryStatisticsFile
    row_counts: dict[RowStatus, int]
    abs_z: np.ndarray
    copy_count: int
    z_bins: np.ndarray
    z_counts: np.ndarray

    @property
    def test_count(self) -> int:
        return self.row_counts[RowStatus.USABLE] - self.copy_count

    def fetch_top_variants(self, variant_count: int) -> pd.DataFrame:
        """Return the top `variant_count` rows, their ties, and the rows requested by name, by descending |z|.

        `conflicting` marks a variant that the file also gives with other values.
        """
        self.file.scan.database.execute(
            f"""CREATE OR REPLACE TEMP TABLE kept AS
            WITH kept AS (SELECT * FROM candidates WHERE abs_z >= ? OR is_requested),
            row_counts AS (SELECT identity, count(*) AS row_count FROM discovery_rows
                WHERE status = {RowStatus.USABLE} AND identity IN (SELECT identity FROM kept)
                GROUP BY identity)
            SELECT row_id, abs_z, row_count > copy_count AS conflicting
            FROM kept JOIN row_counts USING (identity)""",
            [float(self.abs_z[:variant_count][-1])],
        )
        self.file.scan.database.execute(
            """CREATE OR REPLACE TEMP TABLE top_variants AS SELECT status, record, kept.abs_z, conflicting
            FROM discovery_rows JOIN kept ON discovery_rows.rowid = row_id"""
        )
        # The largest table is freed before the variants are loaded.
        self.file.scan.database.execute("DROP TABLE discovery_rows; DROP TABLE candidates")
        variants = fetch_variants(self.file, "top_variants", ", abs_z, conflicting")
        self.file.scan.database.execute("DROP TABLE top_variants")
        order = ["abs_z", "name", "site", "effect_allele"]
        return variants.sort_values(order, ascending=[False, True, True, True], ignore_index=True)

    def fetch_sample(self) -> pd.DataFrame:
        """Return the random sample. It must be fetched before `fetch_top_variants`, which ends the scan."""
        return fetch_variants(self.file, "(FROM discovery_rows WHERE is_sampled AND record IS NOT NULL)")


def fetch_first_variants(file: SummaryStatisticsFile) -> pd.DataFrame:
    """Return the first usable rows, without reading the rest of the file."""
    rows, record = build_variants_sql(file)
    file.scan.execute_statement(
        f"""CREATE OR REPLACE TEMP TABLE first_rows AS SELECT status, {record} AS record
        FROM (SELECT * FROM ({rows}) WHERE status = {RowStatus.USABLE} LIMIT {_HEAD_ROW_COUNT})""",
        verify=False,
        test=file.test,
    )
    return fetch_records(file, "first_rows")


def scan_discovery(
    file: SummaryStatisticsFile,
    first_variants: pd.DataFrame,
    min_abs_z: float,
    min_variant_count: int,
    request: ScanRequest,
    progress: bool,
) -> DiscoveryScan:
    """Keep the rows with |z| >= `min_abs_z`, the top `min_variant_count` rows, and those in `request`."""
    # Under the null, this cutoff keeps three times the rows needed.
    fraction = min((3 * min_variant_count + request.neighbour_count) / max(file.scan.min_row_count, 1), 1.0)
    first_abs_z = (first_variants["beta"] / first_variants["se"]).abs()
    # Rows that are sorted by significance, or in one strong locus, say nothing about the others.
    is_typical = (first_abs_z < 0.1).any() and not first_abs_z.is_monotonic_decreasing
    null_sd = np.nan_to_num(first_abs_z.median() / NormalDist().inv_cdf(0.75))
    null_sd = max(min(null_sd, max(_INFLATION_DISCOUNT * null_sd * is_typical, 1.0)), _MIN_NULL_SD)
    cutoff = min(min_abs_z, null_sd * abs(NormalDist().inv_cdf(fraction / 2)))
    rank = min_variant_count
    while True:
        discovery = _scan_above_cutoff(file, float(cutoff), request, progress)
        if np.count_nonzero(discovery.abs_z >= cutoff) >= min(min_variant_count, discovery.test_count):
            return discovery
        # Too few rows were kept. The rank grows because copies of a row count once.
        rank *= 3
        query = f"""SELECT abs_z FROM discovery_rows WHERE status = {RowStatus.USABLE}
            ORDER BY abs_z DESC LIMIT 1 OFFSET {rank}"""
        [(abs_z,)] = file.scan.database.execute(query).fetchall() or [(0.0,)]
        # The stored |z| has single precision.
        cutoff = min(cutoff, abs_z * (1 - 1e-6))


def _scan_above_cutoff(
    file: SummaryStatisticsFile, min_abs_z: float, request: ScanRequest, progress: bool
) -> DiscoveryScan:
    database, names = file.scan.database, request.names
    database.register("ld_keys", pd.DataFrame({"key": pd.Series(list(names), dtype=object)}))
    is_requested = f"coalesce({_KEY_SQL} IN (SELECT key::VARCHAR FROM ld_keys), false)" if names else "false"
    rows, record = build_variants_sql(file)
    # The hash of each row's identity is all that is needed to find a second row for the same variant.
    # An insertion and a deletion can differ only in their reference allele.
    identity = """xor(
        xor(hash(name, chromosome, position), xor(hash(effect_allele), hash(other_allele))),
        CASE WHEN strlen(effect_allele) <> strlen(other_allele) THEN hash(ref, other_name) ELSE 0 END)"""
    database.execute("DROP TABLE IF EXISTS discovery_rows")
    file.scan.execute_statement(
        f"""CREATE TEMP TABLE discovery_rows AS
        SELECT status, identity, is_requested, is_sampled, TRY_CAST(abs(beta / se) AS FLOAT) AS abs_z,
            {build_multiallelic_site_sql(file)} AS site,
            CASE WHEN status >= {RowStatus.RAGGED}
                OR (status = {RowStatus.USABLE}
                    AND (abs(beta / se) >= $min_abs_z OR is_requested OR is_sampled))
                THEN {record} END AS record
        FROM (SELECT *, {is_requested} AS is_requested, {identity} AS identity,
            identity % {_HASH_RANGE} < $sample_limit AS is_sampled FROM ({rows}))""",
        progress,
        min_abs_z=min_abs_z,
        sample_limit=int(np.ceil(_HASH_RANGE * request.sample_size / max(file.scan.min_row_count, 1))),
        test=file.test,
    )
    _skip_multiallelic_sites(file, "discovery_rows")
    row_counts = _count_rows(file, "discovery_rows")
    if not row_counts[RowStatus.USABLE]:
        test = f" for the test {file.test!r}" if file.test else ""
        causes = {RowStatus.FAILED: "a failed fit", RowStatus.MULTIALLELIC: "several ALT alleles"}
        failures = "".join(
            f"; {row_counts[status]:,} rows have {cause}"
            for status, cause in causes.items()
            if row_counts[status]
        )
        raise InputError(
            f"{file.scan.source}: no row has an effect and a standard error above 0{test}{failures}"
        )
    beta, se, effect_allele, other_allele = (
        build_field_sql(file, field) for field in ("beta", "se", "effect_allele", "other_allele")
    )
    database.execute(
        f"""CREATE OR REPLACE TEMP TABLE candidates AS
        SELECT identity, is_requested, min(abs({beta} / {se})) AS abs_z,
            arg_min(rowid, hash(record)) AS row_id, count(*) AS copy_count
        FROM discovery_rows WHERE record IS NOT NULL AND status = {RowStatus.USABLE}
            AND (is_requested OR abs({beta} / {se}) >= ?)
        GROUP BY identity, is_requested, {se},
            {beta} * CASE WHEN {effect_allele} > {other_allele} THEN -1 ELSE 1 END""",
        [min_abs_z],
    )
    kept = database.execute("SELECT abs_z, copy_count FROM candidates ORDER BY abs_z DESC").fetchnumpy()
    histogram = database.execute(
        f"""SELECT round(abs_z / {Z_BIN_WIDTH}) * {Z_BIN_WIDTH}::DOUBLE AS bin, count(*) AS row_count
        FROM discovery_rows WHERE status = {RowStatus.USABLE} AND isfinite(abs_z) GROUP BY bin ORDER BY bin"""
    ).fetchnumpy()
    copy_count = int(np.sum(np.asarray(kept["copy_count"]) - 1))
    return DiscoveryScan(
        file, row_counts, np.asarray(kept["abs_z"]), copy_count, *map(np.asarray, histogram.values())
    )


def _skip_multiallelic_sites(file: SummaryStatisticsFile, table: str) -> None:
    """Skip every row of a site at which one row tests REF, since PLINK then omits an unknown ALT allele."""
    file.scan.database.execute(
        f"""UPDATE {table} SET status = {RowStatus.MULTIALLELIC}
        WHERE status = {RowStatus.USABLE} AND site IS NOT NULL
            AND site IN (SELECT site FROM {table} WHERE status = {RowStatus.MULTIALLELIC})"""
    )


def _count_rows(file: SummaryStatisticsFile, table: str, condition: str = "true") -> dict[RowStatus, int]:
    """Return the number of rows of `table` with each status, or raise `InputError` for a malformed one."""
    validate_records(file, table)
    query = f"SELECT status, count(*) FROM {table} WHERE {condition} GROUP BY status"
    counts = dict(file.scan.database.execute(query).fetchall())
    return {status: counts.get(status, 0) for status in RowStatus}


def _build_name_condition(role: str, prefix: str) -> str:
    """Return SQL that is true if the name, or an rsID within it, may be in the table `prefix`_keys."""
    key = f"lower({build_trim_sql(role)})"
    rsids = f"regexp_extract_all({key}, '{RSID_PATTERN}', 1)"
    # The tests before each regular expression spare it for the usual names.
    first = f"""CASE WHEN {role} SIMILAR TO 'rs[0-9]+' THEN {role}
        WHEN contains({key}, 'rs') THEN coalesce({rsids}[1], {key}) ELSE {key} END"""
    is_list = f"{role} LIKE '%rs%rs%' OR contains({role}, 'RS')"
    second, third = (f"CASE WHEN {is_list} THEN {rsids}[{index}] END" for index in (2, 3))
    is_requested = f"IN (SELECT key::VARCHAR FROM {prefix}_keys)"
    # Lists of three or more rsIDs are rare, so they are all kept.
    return f"{first} {is_requested} OR {second} {is_requested} OR {third} IS NOT NULL"


def _build_lookup_condition(
    file: SummaryStatisticsFile, prefix: str, variants: pd.DataFrame, by_name: bool, by_position: bool
) -> str:
    """Register `variants` under `prefix`, and return SQL that is true for the rows that may be theirs."""
    file.scan.database.register(f"{prefix}_keys", pd.DataFrame({"key": list_keys(variants).to_numpy(object)}))
    file.scan.database.register(f"{prefix}_positions", variants[["position"]].dropna().astype(float))
    # Within an OR these stay mark joins, so the file is never the side that is held in memory.
    conditions = ["ragged"]
    if by_name:
        # A second name encodes the position, so it adds nothing where positions are compared.
        roles = ["name", "other_name"] if "other_name" in file.roles and not by_position else ["name"]
        conditions += [_build_name_condition(role, prefix) for role in roles]
    if by_position:
        conditions.append(f"position IN (SELECT position FROM {prefix}_positions)")
    return " OR ".join(conditions)


def scan_replication(
    file: SummaryStatisticsFile,
    variants: pd.DataFrame,
    by_name: bool,
    by_position: bool,
    progress: bool,
    sample: pd.DataFrame | None = None,
) -> tuple[pd.DataFrame, dict[RowStatus, int]]:
    """Return the usable rows that may share a name or a position with `variants` or `sample`.

    `is_strong` marks those for `variants`, whose status counts are also returned.
    """
    requested, is_strong = variants[["key", "other_key", "position"]], "true"
    if sample is not None and len(sample):
        is_strong = (
            f"coalesce({_build_lookup_condition(file, 'strong', requested, by_name, by_position)}, false)"
        )
        requested = pd.concat([requested, sample[requested.columns]], ignore_index=True)
    rows, record = build_variants_sql(
        file, _build_lookup_condition(file, "requested", requested, by_name, by_position)
    )
    file.scan.execute_statement(
        f"""CREATE OR REPLACE TEMP TABLE replication_rows AS
        SELECT status, {record} AS record, {build_multiallelic_site_sql(file)} AS site,
            {is_strong} AS is_strong FROM ({rows})""",
        progress,
        test=file.test,
    )
    _skip_multiallelic_sites(file, "replication_rows")
    row_counts = _count_rows(file, "replication_rows", "is_strong")
    return fetch_variants(file, "replication_rows", ", is_strong"), row_counts
