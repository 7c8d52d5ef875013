"""LD from the genotypes of a reference panel in PLINK's .bed format."""

import os
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
lazy from bed_reader import open_bed

from carvejax.applications.gwas.alleles import is_palindromic
from carvejax.applications.gwas.formats import SummaryStatisticsFile
from carvejax.applications.gwas.ld.base import LdSource, get_z_scores, orient_correlations
from carvejax.applications.gwas.matching import MatchOptions, match_variants
from carvejax.applications.gwas.streaming import scan_replication
from carvejax.errors import InputError
from carvejax.io.scan import Scan
from carvejax.io.source import TableFile

# A row's number takes the place of an effect, so that matching returns it, with the sign of its alleles.
_BIM_ROLES = {
    "chromosome": 0,
    "name": 1,
    "position": 3,
    "effect_allele": 4,
    "other_allele": 5,
    "beta": 6,
    "se": 7,
}
_BIM_SQL = """SELECT *, (row_number() OVER ())::VARCHAR AS c6, '1' AS c7, false AS ragged
    FROM read_csv($path, auto_detect = false, header = false, delim = $separator, quote = '',
    hive_partitioning = false,
    columns = {c0: 'VARCHAR', c1: 'VARCHAR', c2: 'VARCHAR', c3: 'VARCHAR', c4: 'VARCHAR', c5: 'VARCHAR'})"""
_BED_HEADER = b"\x6c\x1b\x01"
# Genotypes are compared in blocks of this many, which take 16 MB as floats.
_BLOCK_ELEMENTS = 2**22
# EM halves its error in each step or faster, unless nearly every sample is heterozygous at both variants.
_EM_STEP_COUNT = 60


def resolve_panel_path(genotypes: str | os.PathLike[str]) -> Path:
    """Return the path of the .bed file, from that or from PLINK's prefix, if all three files exist."""
    if not isinstance(genotypes, str | os.PathLike):
        raise InputError(
            f"genotypes must be the path of a .bed file; got {type(genotypes).__name__}",
            parameter="genotypes",
        )
    path = Path(genotypes)
    path = path.with_suffix(".bed") if path.suffix in (".bed", ".bim", ".fam") else Path(f"{path}.bed")
    for suffix in (".bed", ".bim", ".fam"):
        if not path.with_suffix(suffix).is_file():
            raise InputError(
                f"{path.with_suffix(suffix)}: does not exist; a panel is the .bed, .bim and .fam files of "
                "PLINK's --make-bed",
                parameter="genotypes",
            )
    return path


def _open_variant_list(database: duckdb.DuckDBPyConnection, path: Path) -> SummaryStatisticsFile:
    with path.open("rb") as stream:
        separator = "\t" if b"\t" in stream.readline() else " "
    parameters = {"path": TableFile(path).escaped_path, "separator": separator}
    names = ["chromosome", "name", "centimorgans", "position", "allele_1", "allele_2", "row", "one"]
    scan = Scan(str(path), names, [], _BIM_SQL, parameters, database, 0, is_text=True)
    return SummaryStatisticsFile(scan, "genotypes", _BIM_ROLES, frozenset(), None, None)


def _count_lines(path: Path) -> int:
    with path.open("rb") as stream:
        return sum(not line.isspace() for line in stream)


def _estimate_haplotype_r2(
    count: np.ndarray, sums: np.ndarray, product_sum: np.ndarray, double_count: np.ndarray
) -> np.ndarray:
    """Return r squared between haplotypes, at the maximum likelihood phase of the double heterozygotes."""
    first, second = sums / (2 * count)
    known, unphased = (product_sum - double_count) / (4 * count), double_count / (2 * count)
    both = known + unphased / 2
    for _ in range(_EM_STEP_COUNT):
        in_phase, out_of_phase = both * (1 - first - second + both), (first - both) * (second - both)
        both = known + unphased * np.nan_to_num(in_phase / (in_phase + out_of_phase), nan=0.5)
    return (both - first * second) ** 2 / (first * (1 - first) * second * (1 - second))


class Panel(LdSource):
    """Links go by the haplotypes' r squared, as in PLINK. The z-scores have the genotypes' correlation."""

    def __init__(
        self, database: duckdb.DuckDBPyConnection, path: Path, variants: pd.DataFrame, min_r2: float
    ) -> None:
        self.description, self._min_r2, self._z = "the panel", min_r2, get_z_scores(variants)
        file = _open_variant_list(database, path.with_suffix(".bim"))
        rows = scan_replication(file, variants, True, True, False)[0].assign(is_contradicted=False)
        has_alleles = bool((variants["effect_allele"] != "").any())
        options = MatchOptions(True, True, "keep", not has_alleles, True, False, "genotypes")
        unchecked = variants.assign(is_contradicted=False, se_error=np.nan)
        numbers = (
            match_variants(unchecked, rows, options, file.scan.source)["fresh_beta"].fillna(0).to_numpy()
        )
        self.is_present, self._rows = numbers != 0, np.abs(numbers).astype(int) - 1
        # The labels of a palindromic variant may refer to the other strand.
        self._signs = np.sign(numbers) * (has_alleles & ~is_palindromic(variants).to_numpy(bool))
        panel_sites = rows.set_index(rows["beta"].astype(int) - 1)[["chromosome_code", "position"]]
        panel_sites = panel_sites.reindex(self._rows).set_axis(variants.index).fillna({"chromosome_code": ""})
        self.is_moved = (panel_sites["position"] != variants["position"]).fillna(False).to_numpy(bool)
        self.sites = panel_sites.where(
            panel_sites["position"].notna(), variants[["chromosome_code", "position"]]
        )
        self._open_genotypes(path)

    def _open_genotypes(self, path: Path) -> None:
        sample_count, variant_count = (_count_lines(path.with_suffix(suffix)) for suffix in (".fam", ".bim"))
        with path.open("rb") as stream:
            has_header = stream.read(len(_BED_HEADER)) == _BED_HEADER
        if not (
            has_header
            and sample_count
            and path.stat().st_size == len(_BED_HEADER) + variant_count * -(-sample_count // 4)
        ):
            raise InputError(
                f"{path}: it is no .bed file of the {variant_count:,} variants and {sample_count:,} samples "
                "beside it; write the three files again with PLINK's --make-bed"
            )
        # An absolute path cannot be taken for a URL.
        self._bed = open_bed(path.absolute(), sample_count, variant_count, num_threads=1)
        self._block_size = max(_BLOCK_ELEMENTS // sample_count, 1)

    def _read_genotypes(self, indices: np.ndarray) -> np.ndarray:
        """Return counts of the panel's first allele, with a column for each variant, and -127 if missing."""
        return self._bed.read(np.s_[:, self._rows[indices]], dtype="int8")

    def _compute_ld(self, lead: np.ndarray, genotypes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mask of the linked columns and the correlations, over the samples that have both."""
        # Counts of up to 16 million are exact in single precision.
        lead_classes = (lead == np.arange(3)[:, None]).astype(np.float32)
        table = np.array(
            [lead_classes @ (genotypes == value).astype(np.float32) for value in range(3)], float
        )
        dosages, marginals = np.arange(3.0), np.array([table.sum(0), table.sum(1)])
        count, sums, product_sum = table.sum((0, 1)), dosages @ marginals, dosages @ (dosages @ table)
        with np.errstate(divide="ignore", invalid="ignore"):
            variances = dosages**2 @ marginals - sums**2 / count
            r = np.nan_to_num(
                (product_sum - sums.prod(0) / count) / np.sqrt(variances.prod(0)), posinf=0, neginf=0
            )
            return _estimate_haplotype_r2(count, sums, product_sum, table[1, 1]) >= self._min_r2, r.clip(
                -1, 1
            )

    def find_linked(self, index: int, window: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        assert window is not None
        members = window[self.is_present[window] & (window != index)]
        if not len(members):
            return members, np.zeros(0)
        lead = self._read_genotypes(np.array([index]))[:, 0]
        blocks = np.split(members, range(self._block_size, len(members), self._block_size))
        is_linked, r = map(
            np.concatenate,
            zip(*(self._compute_ld(lead, self._read_genotypes(block)) for block in blocks), strict=True),
        )
        members = members[is_linked]
        signs, z_products = (values[index] * values[members] for values in (self._signs, self._z))
        return members, orient_correlations(r[is_linked], signs, z_products)
