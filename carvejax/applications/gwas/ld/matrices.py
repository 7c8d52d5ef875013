"""Square matrices of LD: tables under a header of names, and those that PLINK writes without one."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from carvejax.applications.gwas.ld.base import get_z_scores
from carvejax.applications.gwas.ld.pairs import (
    LdPairs,
    find_allele_signs,
    find_minor_allele_signs,
    flag_contradicted_pairs,
    orient_pairs,
)
from carvejax.errors import InputError
from carvejax.io.decoding import open_text
from carvejax.io.layout import TEXT_ERRORS
from carvejax.io.matrices import read_correlations
from carvejax.io.source import TableFile, build_read_error
from carvejax.io.tables import TableLike

_NAME_WITH_ALLELES = re.compile(r"(rs\d+)_([ACGT]+)_[ACGT]+", re.IGNORECASE)
_ALLELE_COLUMNS = ("effect_allele", "allele", "a1")
# PLINK's suffixes for a matrix, after the prefix that its other outputs share.
_PLINK_SUFFIX = re.compile(r"(\.ld|(\.(un)?phased)?\.vcor[12]?)?(\.bin)?(\.gz|\.zst)?$")
# PLINK prints six digits, so a correlation of 1 can exceed it by this.
_ROUNDING_TOLERANCE = 1e-4


@dataclass(frozen=True)
class LdMatrix:
    """Signed correlations among variants. `alleles` are those counted, or "" for the discovery's own."""

    source: str
    keys: list[str]
    alleles: list[str]
    r: np.ndarray | None

    def _match_variants(
        self, rows_by_key: Mapping[str, np.ndarray], alleles: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the matrix's rows that are in the discovery, and their variants."""
        matches = []
        for index, (key, allele) in enumerate(zip(self.keys, self.alleles, strict=True)):
            rows = [
                row
                for row in rows_by_key.get(key, ())
                if allele in ("", *alleles[row]) or not alleles[row, 0]
            ]
            if key in rows_by_key and len(rows) != 1:
                cause = "names several variants" if rows else "has an allele that the variant lacks"
                raise InputError(
                    f"{self.source}: {key!r} {cause} in the discovery; correct or remove it",
                    parameter="ld",
                    column=key,
                )
            matches += [(index, row) for row in rows]
        if not matches:
            raise InputError(
                f"{self.source}: none of its variants is in the discovery under that name; if the names are "
                "positions, check that the genome builds agree",
                parameter="ld",
            )
        matrix_indices, members = np.array(matches).T
        return matrix_indices, members

    def list_pairs(self, variants: VariantLookup, min_r2: float) -> LdPairs:
        assert self.r is not None
        matrix_indices, members = self._match_variants(variants.rows_by_key, variants.alleles)
        counted = np.array(self.alleles, object)[matrix_indices]
        signs = np.where((counted == "") | (counted == variants.alleles[members, 0]), 1, -1)
        r = self.r[np.ix_(matrix_indices, matrix_indices)] * signs * signs[:, None]
        rows, columns = np.nonzero(np.tril(r**2 >= min_r2, -1))
        pairs = LdPairs(members[columns], members[rows], r[rows, columns], members)
        is_contradicted = flag_contradicted_pairs(variants.z[pairs.first], variants.z[pairs.second], pairs.r)[
            1
        ]
        if is_contradicted.any():
            index = is_contradicted.argmax()
            first, second = variants.table["name"].iloc[[pairs.first[index], pairs.second[index]]]
            raise InputError(
                f"{self.source}: {first!r} and {second!r} have r = {pairs.r[index]:.2f}, which the signs of "
                "their "
                "z-scores contradict; give signed r, and an effect_allele column",
                parameter="ld",
            )
        return pairs


class VariantLookup:
    """The discovery's variants, with what every matrix needs from them computed once."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.table, self.z = table, get_z_scores(table)
        self.alleles = table[["effect_allele", "other_allele"]].to_numpy(object)
        keys = pd.concat([table["key"], table["other_key"].where(table["other_key"] != table["key"])])
        self.rows_by_key = {
            key: rows % len(table) for key, rows in keys.groupby(keys.to_numpy()).indices.items() if key
        }


@dataclass(frozen=True)
class PlinkMatrix(LdMatrix):
    """A matrix without a header, which is read a row at a time. Only its lower triangle is used."""

    file: TableFile
    is_squared: bool

    def _build_size_error(self) -> InputError:
        return InputError(
            f"{self.source}: it is no square or triangular matrix of the {len(self.keys):,} variants that "
            "are listed "
            "beside it; write both in one run of PLINK"
        )

    def _read_binary_rows(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        size, byte_count = len(self.keys), self.file.path.stat().st_size
        for dtype, is_square in (
            (np.float64, True),
            (np.float32, True),
            (np.float64, False),
            (np.float32, False),
        ):
            if byte_count == np.dtype(dtype).itemsize * (size**2 if is_square else size * (size + 1) // 2):
                values = np.memmap(self.file.path, dtype, "r")
                for index in indices:
                    yield values[index * size if is_square else index * (index + 1) // 2 :][: index + 1]
                return
        raise self._build_size_error()

    def _read_text_rows(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        requested, index = set(indices.tolist()), -1
        try:
            with open_text(self.file, "utf-8") as stream:
                for index, line in enumerate(filter(str.strip, stream)):
                    if index in requested:
                        if len(cells := line.split()) not in (index + 1, len(self.keys)):
                            raise self._build_size_error()
                        yield np.array(cells[: index + 1], float)
        except InputError:
            raise
        except (*TEXT_ERRORS, ValueError) as error:
            raise build_read_error(self.file, error) from None
        if index + 1 != len(self.keys):
            raise self._build_size_error()

    def list_pairs(self, variants: VariantLookup, min_r2: float) -> LdPairs:
        matrix_indices, members = self._match_variants(variants.rows_by_key, variants.alleles)
        read_rows = self._read_binary_rows if self.file.path.suffix == ".bin" else self._read_text_rows
        parts, has_negative, is_present = [], False, np.zeros(len(members), bool)
        for row, values in enumerate(read_rows(matrix_indices)):
            if (np.abs(values) > 1 + _ROUNDING_TOLERANCE).any():
                raise InputError(
                    f"{self.source}: row {matrix_indices[row] + 1} holds a number that is no correlation"
                )
            # A variant that does not vary in the sample has no correlation, even with itself.
            has_negative, is_present[row] = has_negative or bool((values < 0).any()), values[-1] > 0
            r = np.clip(values[matrix_indices[:row]].astype(float), -1, 1)
            r = np.sqrt(np.abs(r)) if self.is_squared else r
            columns = np.flatnonzero(r**2 >= min_r2)
            parts.append((np.full(len(columns), row), columns, r[columns]))
        rows, columns, r = map(np.concatenate, zip(*parts, strict=True))
        counted = np.array(self.alleles, object)[matrix_indices]
        signs = (
            find_allele_signs(counted, variants.table, members)
            if any(counted)
            else find_minor_allele_signs(variants.table)[members]
        )
        is_known = self.is_squared or has_negative or ".vcor1" in self.source or _read_log(self.file.path)
        notes = (
            ()
            if is_known
            else (
                f"{self.source} was read as r, not r squared; it has no negative entry, and no .log beside "
                "it says which",
            )
        )
        pairs = LdPairs(members[rows], members[columns], r, members[is_present], notes=notes)
        return orient_pairs(pairs, signs[rows] * signs[columns] * (not self.is_squared), variants.z, False)


def _get_sibling(path: Path, suffix: str) -> Path:
    return path.with_name(_PLINK_SUFFIX.sub("", path.name, count=1) + suffix)


def _read_log(path: Path) -> str:
    log_path = _get_sibling(path, ".log")
    return log_path.read_text(errors="replace") if log_path.is_file() else ""


def find_variant_list(path: Path) -> Path | None:
    """Return the file beside a PLINK matrix that lists its variants."""
    candidates = [
        path.with_name(path.name.removesuffix(".zst") + ".vars"),
        *(_get_sibling(path, suffix) for suffix in (".snplist", ".bim")),
    ]
    return next(filter(Path.is_file, candidates), None)


def read_plink_matrix(file: TableFile) -> PlinkMatrix:
    if (list_path := find_variant_list(file.path)) is None:
        raise InputError(
            f"{file}: the matrix has no header of names, and no list of its variants lies beside it; add "
            f"{_get_sibling(file.path, '.snplist').name} from PLINK's --write-snplist, or the .vars file "
            "that PLINK 2 wrote"
        )
    rows = [line.split() for line in list_path.read_text(errors="replace").splitlines() if line.strip()]
    is_bim = list_path.suffix == ".bim" and all(len(row) == 6 for row in rows)
    keys, alleles = [row[is_bim].lower() for row in rows], [row[4].upper() if is_bim else "" for row in rows]
    is_squared = ".vcor2" in file.path.name or bool(
        re.search(r"^\s+--r2\b", _read_log(file.path), re.MULTILINE)
    )
    return PlinkMatrix(str(file), keys, alleles, None, file, is_squared)


def read_ld_matrix(table: TableLike) -> LdMatrix:
    """Read an LD matrix. The counted allele comes from a column, or from names such as rs123_A_G."""
    matrix = read_correlations(table, _ALLELE_COLUMNS)
    keys, alleles = [], []
    for name, allele in zip(matrix.names, matrix.annotations, strict=True):
        name_match = _NAME_WITH_ALLELES.fullmatch(name)
        keys.append((name_match[1] if name_match else name).lower())
        alleles.append((allele or (name_match[2] if name_match else "")).upper())
    return LdMatrix(matrix.source, keys, alleles, matrix.r)
