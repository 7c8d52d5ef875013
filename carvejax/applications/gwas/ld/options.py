"""The options of clumping, and the source of LD that they name."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from carvejax.applications.gwas.ld.base import LdSource
from carvejax.applications.gwas.ld.distance import DEFAULT_WINDOW_KB, Proximity
from carvejax.applications.gwas.ld.matrices import LdMatrix, VariantLookup, read_ld_matrix, read_plink_matrix
from carvejax.applications.gwas.ld.pair_tables import find_pair_roles, read_pair_table
from carvejax.applications.gwas.ld.pairs import PairList
from carvejax.applications.gwas.ld.panel import Panel, resolve_panel_path
from carvejax.data import validation
from carvejax.errors import InputError, Parameter, format_name_list
from carvejax.io.decoding import open_binary
from carvejax.io.layout import TEXT_ERRORS
from carvejax.io.scan import MAX_BYTES
from carvejax.io.source import FILE_TYPES, attribute_errors_to, build_read_error, convert_to_table_file
from carvejax.io.tables import TableLike, convert_to_frame

DEFAULT_MIN_R2 = 0.1
_HEADER_BYTES = 4096


def _is_correlation(cell: str) -> bool:
    try:
        return not abs(float(cell)) > 1
    except ValueError:
        return False


def _read_unless_pairs(table: TableLike) -> LdMatrix | None:
    """Return the matrix in `table`, or None if it has a row for each pair."""
    if not isinstance(table, FILE_TYPES):
        frame = convert_to_frame(table)
        return None if find_pair_roles(list(frame.columns)) else read_ld_matrix(frame)
    file = convert_to_table_file(table)
    file.validate_path(MAX_BYTES)
    if file.path.suffix == ".bin":
        return read_plink_matrix(file)
    if file.file_format != "text":
        return read_ld_matrix(file)
    try:
        with open_binary(file) as stream:
            lines = stream.read(_HEADER_BYTES).decode("utf-8-sig", "replace").strip().splitlines() or [""]
    except TEXT_ERRORS as error:
        raise build_read_error(file, error) from None
    if any(find_pair_roles(re.split(pattern, line)) for line in lines for pattern in (r'[,;\t"]', r"\s")):
        return None
    cells = re.sub(r'[,;"]', " ", lines[0]).split()
    return (
        read_plink_matrix(file)
        if cells and all(map(_is_correlation, cells[:-1] or cells))
        else read_ld_matrix(file)
    )


@dataclass(frozen=True)
class Clumping:
    """What to clump by. `window_kb` is None only for LD files, which then link variants at any distance."""

    matrices: list[LdMatrix]
    pair_tables: list[TableLike]
    panel_path: Path | None
    window_kb: float | None
    min_r2: float

    @property
    def has_ld(self) -> bool:
        return bool(self.matrices or self.pair_tables or self.panel_path)

    @property
    def parameter(self) -> str:
        return "genotypes" if self.panel_path else "ld" if self.has_ld else "clump_kb"

    @property
    def keys(self) -> set[str]:
        """The names in the matrices, whose variants are read whatever their z-scores."""
        return {key for matrix in self.matrices for key in matrix.keys}

    def describe_settings(self) -> str:
        window = f"within {self.window_kb:g} kb" if self.window_kb else "at any distance"
        return f"r2 >= {self.min_r2:g} {window}" if self.has_ld else f"by distance alone, {window}"

    def open_source(self, database: duckdb.DuckDBPyConnection, variants: pd.DataFrame) -> LdSource:
        with attribute_errors_to(self.parameter):
            if self.panel_path:
                return Panel(database, self.panel_path, variants, self.min_r2)
            if not self.has_ld:
                return Proximity(variants)
            lookup = VariantLookup(variants)
            files = [matrix.list_pairs(lookup, self.min_r2) for matrix in self.matrices]
            files += [read_pair_table(database, table, variants, self.min_r2) for table in self.pair_tables]
            return PairList(files, variants)

    def check_source(
        self, source: LdSource, names: np.ndarray, is_hit: np.ndarray
    ) -> tuple[dict[str, int], list[str]]:
        """Return the counts of the hits that `source` lacks or has elsewhere, and warnings about it."""
        is_moved, messages = is_hit & source.is_moved, list(source.notes)
        if is_hit.any() and not source.is_present.any():
            problem = (
                f": there is no variant of the study in {source.description}; check that their names or "
                "genome "
                "builds agree, and their alleles"
                if self.has_ld
                else " needs positions; name the columns of the chromosome and the position"
            )
            raise InputError(Parameter(self.parameter), problem)
        missing_count = int((is_hit & ~source.is_present).sum())
        # A table of pairs also lacks the variants that are in LD with no other.
        if self.panel_path and missing_count > is_hit.sum() / 2:
            messages.append(
                f"the panel lacks {missing_count:,} of the {is_hit.sum():,} hits; check its names, genome "
                "build and alleles"
            )
        if is_moved.any():
            messages.append(
                f"{is_moved.sum():,} hits have another position in {source.description} "
                f"({format_name_list(names[is_moved], 3)}), "
                "so the genome builds seem to differ; variants were matched by name"
            )
        counts = {f"hits missing from {source.description}": missing_count}
        if self.has_ld:
            counts[f"hits at another position in {source.description}"] = int(is_moved.sum())
        return counts, messages


def resolve_clumping(
    ld: TableLike | Sequence[TableLike] | None,
    genotypes: str | os.PathLike[str] | None,
    clump_kb: float | None,
    clump_r2: Any,
    r2_name: str = "clump_r2",
) -> Clumping | None:
    """Return None if no option asks for clumping. `r2_name` is the parameter that gave `clump_r2`."""
    tables: Any = [] if ld is None else ld if isinstance(ld, list | tuple) else [ld]
    if tables and genotypes is not None:
        raise InputError(Parameter("ld"), " and ", Parameter("genotypes"), " are two sources of LD; give one")
    if clump_r2 is not None:
        if not (isinstance(clump_r2, Real) and 0 <= float(clump_r2) <= 1):
            raise InputError(Parameter(r2_name), f" must lie between 0 and 1; got {clump_r2!r}")
        if not tables and genotypes is None and clump_kb is None and r2_name == "clump_r2":
            raise InputError(
                Parameter(r2_name),
                " needs a source of LD; give ",
                Parameter("genotypes"),
                " or ",
                Parameter("ld"),
            )
    window_kb = None if clump_kb is None else validation.validate_positive_number("clump_kb", clump_kb)
    min_r2 = DEFAULT_MIN_R2 if clump_r2 is None else float(clump_r2)
    if genotypes is not None:
        return Clumping([], [], resolve_panel_path(genotypes), window_kb or DEFAULT_WINDOW_KB, min_r2)
    if not tables and window_kb is None:
        return None
    with attribute_errors_to("ld"):
        matrices = list(map(_read_unless_pairs, tables))
    pair_tables = [table for table, matrix in zip(tables, matrices, strict=True) if matrix is None]
    return Clumping(list(filter(None, matrices)), pair_tables, None, window_kb, min_r2)
