"""Validation of variant records, and their conversion to a data frame."""

import re

import numpy as np
import pandas as pd

from carvejax.applications.gwas.expressions import (
    ESTIMATE_CELL_ROLES,
    MISSING_SQL,
    TEXT_FIELDS,
    RowStatus,
    build_field_sql,
    list_nonnegative_roles,
    list_record_fields,
)
from carvejax.applications.gwas.formats import SummaryStatisticsFile
from carvejax.applications.gwas.identifiers import encode_chromosomes, normalize_chromosomes
from carvejax.errors import InputError
from carvejax.io.cells import build_number_error, is_missing, parse_text

# An ID that ends with its alleles, such as 7_500_T_TG, has the reference allele first.
_ID_ALLELES = re.compile(r"\d[:_\-]([ACGT]+)[:_\-/]([ACGT]+)$")


def validate_records(file: SummaryStatisticsFile, table: str) -> None:
    """Raise `InputError` for the first malformed row among the records kept in `table`."""
    is_malformed = f"status >= {RowStatus.RAGGED}"
    if "position" in file.roles:
        has_cell = f"upper(trim({build_field_sql(file, 'position_cell')})) NOT IN ({MISSING_SQL})"
        is_malformed += f" OR {has_cell} AND coalesce({build_field_sql(file, 'position')} % 1 <> 0, true)"
    query = f"SELECT status, record FROM {table} WHERE record IS NOT NULL AND ({is_malformed}) LIMIT 1"
    for status, cells in file.scan.database.execute(query).fetchall():
        record = dict(zip(list_record_fields(file), cells, strict=True))
        name = record["name"] or f"{record['chromosome'] or ''}:{record.get('position_cell') or ''}"
        raise _build_record_error(file, status, record, f"in the row of {name.splitlines()[0][:100]!r}")


def _build_record_error(
    file: SummaryStatisticsFile, status: int, record: dict[str, str], location: str
) -> InputError:
    source = file.scan.source
    if status == RowStatus.RAGGED:
        return InputError(
            f"{source}: the cells {location} do not match the header in number, or one has an unclosed "
            "quote; correct that row"
        )

    def build_requirement_error(role: str, requirement: str) -> InputError:
        column = file.get_column_name(role)
        cause = f"column {column!r} has {record[f'{role}_cell']!r} {location}"
        return InputError(f"{source}: {cause}; it must be {requirement}", column=column)

    if status != RowStatus.INVALID_NUMBER:
        return build_requirement_error("position", "a whole number without separators")
    for role in ESTIMATE_CELL_ROLES:
        cell = record.get(f"{role}_cell") or ""
        if is_missing(cell) or (role == "n" and not file.is_standardized):
            continue
        [number] = pd.to_numeric(file.scan.normalize_numbers(pd.Series([cell])), errors="coerce")
        if np.isnan(number):
            return build_number_error(source, file.get_column_name(role), cell, location)
        if number < 0 and role in list_nonnegative_roles(file):
            return build_requirement_error(role, "0 or more")
    return build_requirement_error("upper", "above the lower limit")


def fetch_records(file: SummaryStatisticsFile, table: str, extra_columns: str = "") -> pd.DataFrame:
    """Return the usable records of `table` as written, with each one's sample size `n` or NaN."""
    fields = ", ".join(f"{build_field_sql(file, field)} AS {field}" for field in list_record_fields(file))
    query = f"SELECT {fields} {extra_columns} FROM {table} WHERE status = {RowStatus.USABLE}"
    records = file.scan.database.execute(query).df()
    if file.sample_size is not None or "n" not in file.roles:
        return records.assign(n=file.sample_size or np.nan)
    return records.assign(n=pd.to_numeric(file.scan.normalize_numbers(records["n_cell"]), errors="coerce"))


def fetch_variants(file: SummaryStatisticsFile, table: str, extra_columns: str = "") -> pd.DataFrame:
    """Return the usable records of `table`, with normalized alleles and chromosomes, and "" for unknown."""
    variants = fetch_records(file, table, extra_columns)
    text = {field: parse_text(variants[field]).fillna("").astype(str) for field in TEXT_FIELDS}
    chromosome = normalize_chromosomes(text["chromosome"])
    chromosome_code = encode_chromosomes(chromosome)
    has_position = variants["position"].notna() & (chromosome != "")
    position = variants["position"].where(has_position).round().astype("Int64")
    site = (chromosome_code + ":" + position.astype(str)).where(has_position, "")
    name = text["name"].where(text["name"] != "", text["other_name"])
    effect, other, ref = (text[field].str.upper() for field in ("effect_allele", "other_allele", "ref"))
    rows = zip(*(cells.tolist() for cells in (effect, other, ref, text["other_name"], name)), strict=True)
    return variants.assign(
        name=name.where(name != "", site),
        key=name.str.lower(),
        other_key=text["other_name"].str.lower(),
        trait=text["trait"].str.casefold(),
        site=site,
        chromosome=chromosome,
        chromosome_code=chromosome_code,
        position=position,
        effect_allele=effect,
        other_allele=other,
        ref=np.array([_find_reference_allele(*row) for row in rows], object),
        frequency=variants["frequency"].where(variants["frequency"].between(0, 1), np.nan),
    ).drop(columns="other_name")


def _find_reference_allele(effect: str, other: str, ref: str, *names: str) -> str:
    """Return the reference allele from its column or else from an ID, and "" if neither gives one."""
    # GWAS-SSF's ref_allele names the column that has it.
    ref = {"EA": effect, "OA": other}.get(ref, ref)
    if ref and ref in (effect, other):
        return ref
    # Only an indel's identity depends on its reference allele.
    for name in names if len(effect) != len(other) else ():
        if (match := _ID_ALLELES.search(name.upper())) and set(match.groups()) == {effect, other}:
            return match[1]
    return ""
