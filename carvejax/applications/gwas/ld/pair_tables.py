"""LD in long form, with a row for each pair of variants, as PLINK 1.9 and 2 write it."""

from collections.abc import Sequence

import duckdb
import numpy as np
import pandas as pd

from carvejax.applications.gwas.identifiers import has_rsid, list_keys
from carvejax.applications.gwas.ld.base import get_z_scores
from carvejax.applications.gwas.ld.pairs import (
    LdPairs,
    find_allele_signs,
    find_minor_allele_signs,
    orient_pairs,
)
from carvejax.errors import InputError
from carvejax.io.names import normalize_name
from carvejax.io.scan import Scan, open_scan
from carvejax.io.tables import TableLike

_VARIANT_ALIASES = {
    "name": ("snp", "id"),
    "chromosome": ("chr", "chrom"),
    "position": ("bp", "pos"),
    "allele": ("maj", "ref"),
}
_ALIASES = {
    **{
        f"{role}_{side}": [f"{alias}_{side}" for alias in aliases]
        for role, aliases in _VARIANT_ALIASES.items()
        for side in "ab"
    },
    "r": ("r", "unphased_r", "phased_r"),
    "r2": ("r2", "unphased_r2", "phased_r2"),
    "phase": ("phase",),
}
_DEFAULT_PARTNER_COUNT = 9
# By default PLINK omits pairs below r squared = 0.2. So many pairs, with none near the threshold, show that.
_MIN_FLOOR_PAIR_COUNT, _MIN_FLOOR_RATIO = 100, 1.5


def find_pair_roles(names: Sequence[object]) -> dict[str, int] | None:
    """Return the column of each role, or None if `names` are not the header of a table of pairs."""
    indices = {normalize_name(str(name).lstrip("#")): index for index, name in enumerate(names)}
    roles = {
        role: next((indices[alias] for alias in aliases if alias in indices), None)
        for role, aliases in _ALIASES.items()
    }
    found = {role: index for role, index in roles.items() if index is not None}
    return found if {"name_a", "name_b"} <= found.keys() else None


def _register_variants(database: duckdb.DuckDBPyConnection, variants: pd.DataFrame) -> None:
    """Register the names and the sites that belong to one variant each."""
    keys = list_keys(variants)
    names = pd.DataFrame({"key": keys.to_numpy(object), "variant": keys.index}).drop_duplicates()
    database.register("ld_names", names.drop_duplicates("key", keep=False))
    placed = variants.assign(variant=variants.index, has_rsid=has_rsid(keys, variants.index)).dropna(
        subset="position"
    )
    placed = placed.drop_duplicates("site", keep=False).astype({"position": float})
    spellings = [
        placed.assign(chromosome=placed[column].astype(object))
        for column in ("chromosome", "chromosome_code")
    ]
    database.register(
        "ld_sites", pd.concat(spellings)[["chromosome", "position", "variant", "has_rsid"]].drop_duplicates()
    )


def _fetch_pairs(scan: Scan, roles: dict[str, int]) -> pd.DataFrame:
    """Return a row for each pair of variants `a` and `b`. Either is -1 if it is not among those read."""

    def build_text_sql(role: str) -> str:
        return f"trim({scan.build_text_sql(roles[role])})" if role in roles else "NULL::VARCHAR"

    def build_number_sql(role: str) -> str:
        return scan.build_number_sql(roles[role]) if role in roles else "NULL::DOUBLE"

    r = build_number_sql("r") if "r" in roles else f"sqrt(abs({build_number_sql('r2')}))"
    # PLINK writes nan for a variant that does not vary.
    is_undefined = (
        f"coalesce(lower({build_text_sql('r' if 'r' in roles else 'r2')}) IN ('nan', '-nan'), false)"
    )
    fields, joins = [], []
    for offset, side in enumerate("ab", 1):
        name, position = f"lower({build_text_sql(f'name_{side}')})", build_number_sql(f"position_{side}")
        chromosome = f"replace(upper({build_text_sql(f'chromosome_{side}')}), 'CHR', '')"
        # PLINK 1.9 writes the two pairs of alleles that are in phase, as in AC/GT.
        phase = build_text_sql("phase")
        phase_allele = f"CASE WHEN strlen({phase}) = 5 THEN substr({phase}, {offset}, 1) END"
        joins += [
            f"LEFT JOIN ld_names AS name_{side} ON name_{side}.key::VARCHAR = {name}",
            f"LEFT JOIN ld_sites AS site_{side} ON site_{side}.position = {position} AND "
            f"site_{side}.chromosome::VARCHAR = {chromosome}",
        ]
        # Two different rsIDs at one position indicate different builds.
        by_site = (
            f"CASE WHEN NOT (site_{side}.has_rsid AND prefix({name}, 'rs')) THEN site_{side}.variant END"
        )
        fields += [
            f"coalesce(name_{side}.variant, {by_site}, -1) AS {side}",
            f"any_value({position}) AS position_{side}",
            f"any_value(upper(coalesce({build_text_sql(f'allele_{side}')}, {phase_allele}, ''))) AS "
            f"allele_{side}",
        ]
    scan.execute_statement(
        f"""CREATE OR REPLACE TEMP TABLE ld_pairs AS SELECT {", ".join(fields)}, any_value({r}) AS r,
            min(abs({r})) AS min_abs_r, count(*) AS row_count,
            count_if(ragged OR NOT (coalesce(abs({r}) <= 1.001, false) OR {is_undefined})) AS invalid_count
        FROM ({scan.rows_sql}) {" ".join(joins)}
        WHERE coalesce({build_text_sql("name_a")}, '') <> '' OR {r} IS NOT NULL GROUP BY a, b"""
    )
    return scan.database.execute("FROM ld_pairs ORDER BY a, b").df()


def read_pair_table(
    database: duckdb.DuckDBPyConnection, table: TableLike, variants: pd.DataFrame, min_r2: float
) -> LdPairs:
    with open_scan(database, table, "ld") as scan:
        roles = find_pair_roles(scan.names) or {}
        if "r" not in roles and "r2" not in roles:
            raise InputError(f"{scan.source}: no column holds r or r squared; name it R or R2")
        _register_variants(database, variants)
        rows = _fetch_pairs(scan, roles)
    if rows["invalid_count"].any():
        raise InputError(
            f"{scan.source}: {rows['invalid_count'].sum():,.0f} of its rows lack cells or hold no "
            "correlation; "
            "write the file again"
        )
    ends = pd.concat(
        [rows[[side, f"position_{side}"]].set_axis(["variant", "position"], axis=1) for side in "ab"]
    )
    ends = ends[ends["variant"] >= 0]
    own_positions = variants["position"].to_numpy(float, na_value=np.nan)[ends["variant"]]
    is_moved = np.abs(ends["position"].to_numpy(float) - own_positions) > 0
    floor, notes = rows["min_abs_r"].min() ** 2, []
    if rows["row_count"].sum() >= _MIN_FLOOR_PAIR_COUNT and floor > max(_MIN_FLOOR_RATIO * min_r2, 0.01):
        notes.append(
            f"{scan.source} has no pair below r squared = {floor:.2g}, so that is in effect the clumping "
            "threshold; lower PLINK's --ld-window-r2, and widen its --ld-window"
        )
    partner_counts = rows[rows["a"] >= 0].groupby("a")["row_count"].sum()
    if (
        partner_counts.max() == _DEFAULT_PARTNER_COUNT
        and (partner_counts == _DEFAULT_PARTNER_COUNT).sum() > 1
    ):
        notes.append(
            f"{scan.source} pairs each variant with at most the next {_DEFAULT_PARTNER_COUNT}, as PLINK 1.9 "
            "does by "
            "default, so more distant LD is missed; write it with --ld-window 99999"
        )
    rows = rows[(rows["a"] >= 0) & (rows["b"] >= 0) & (rows["a"] != rows["b"]) & (rows["r"] ** 2 >= min_r2)]
    first, second, r = rows["a"].to_numpy(int), rows["b"].to_numpy(int), rows["r"].to_numpy(float).clip(-1, 1)
    uses_phase = "phase" in roles and "allele_a" not in roles
    is_stated = uses_phase or ("allele_a" in roles and "r" in roles)
    if is_stated:
        signs = np.prod(
            [
                find_allele_signs(rows[f"allele_{side}"].to_numpy(object), variants, rows[side].to_numpy(int))
                for side in "ab"
            ],
            0,
        )
    else:
        minor_signs = find_minor_allele_signs(variants) * ("r" in roles)
        signs = minor_signs[first] * minor_signs[second]
    present = ends["variant"].to_numpy(int)
    pairs = LdPairs(first, second, np.abs(r) if uses_phase else r, present, present[is_moved], tuple(notes))
    return orient_pairs(pairs, signs, get_z_scores(variants), is_stated)
