"""GWAS-VCF files, whose statistics are the fields of one column per trait."""

from dataclasses import replace

from carvejax.errors import InputError, Parameter, format_name_list
from carvejax.io.names import find_name, normalize_name
from carvejax.io.scan import Scan

_FIXED_COLUMNS = ["chrom", "pos", "id", "ref", "alt", "qual", "filter", "info", "format"]
_ID_INDEX, _INFO_INDEX, _FORMAT_INDEX = map(_FIXED_COLUMNS.index, ("id", "info", "format"))
# The number of samples is SS in OpenGWAS's files and NS in version 1.1 of the specification.
VCF_ALIASES = {"beta": ("ES",), "se": ("SE",), "z": ("EZ",), "n": ("SS", "NS")}
_FORMAT_KEYS = ("ES", "SE", "LP", "AF", "EZ", "SS", "NS")


def is_vcf(scan: Scan) -> bool:
    fixed_count = len(_FIXED_COLUMNS)
    return (
        len(scan.names) > fixed_count and [*map(normalize_name, scan.names[:fixed_count])] == _FIXED_COLUMNS
    )


def expand_vcf(scan: Scan, trait: str | None, parameter: str) -> Scan:
    """Return `scan` with the columns CHROM to ALT, and a column for each FORMAT field of `trait`."""
    traits = scan.names[_FORMAT_INDEX + 1 :]
    if trait is None and len(traits) > 1:
        raise InputError(
            f"{scan.source}: it has the traits {format_name_list(traits)}; choose one with ",
            Parameter(parameter, {"trait": "COLUMN"}),
        )
    trait_index = _FORMAT_INDEX + 1 + (0 if trait is None else find_name(traits, trait, scan.source))
    name, info, format_keys, values = map(
        scan.build_text_sql, (_ID_INDEX, _INFO_INDEX, _FORMAT_INDEX, trait_index)
    )
    cells = [scan.build_text_sql(index) for index in range(5)]
    cells[_ID_INDEX] = (
        f"CASE WHEN {name} = '.' THEN regexp_extract({info}, 'RSID=([^;]+)', 1) ELSE {name} END"
    )
    # FORMAT may differ between rows.
    cells += [f"cell_values[list_position(cell_keys, '{key}')]" for key in _FORMAT_KEYS]
    columns = ", ".join(f"{cell} AS c{index}" for index, cell in enumerate(cells))
    lists = f"string_split({format_keys}, ':') AS cell_keys, string_split({values}, ':') AS cell_values"

    def expand_row(row: list[str]) -> list[str]:
        fields = dict(zip(row[_FORMAT_INDEX].split(":"), row[trait_index].split(":"), strict=False))
        return [*row[:5], *(fields.get(key, "") for key in _FORMAT_KEYS)]

    sample = [expand_row(list(row)) for row in scan.sample]
    # ES and SE are required. An optional field that the first rows lack gets no name, and so no role.
    key_names = [
        key if index < 2 or any(row[5 + index] for row in sample) else ""
        for index, key in enumerate(_FORMAT_KEYS)
    ]
    return replace(
        scan,
        names=[*scan.names[:5], *key_names],
        sample=sample,
        rows_sql=f"SELECT {columns}, ragged FROM (SELECT *, {lists} FROM ({scan.rows_sql}))",
        decimal=".",
        is_text=True,
    )
