"""The names and chromosome codes under which two files can give the same variant."""

import numpy as np
import pandas as pd

# These patterns apply to lower-case names, and both Python and DuckDB accept them.
RSID_PATTERN = r"(?:^|[^a-z0-9])(rs\d+)"
POSITION_NAME_PATTERN = r"(?:chr)?(?:\d{1,2}|xy|x|y|mt|m)[:_\-]\d+(?:[:_\-].*)?"

_CHROMOSOME_CODES = {"X": "23", "XY": "23", "PAR1": "23", "PAR2": "23", "Y": "24", "M": "26", "MT": "26"}
_MITOCHONDRIAL_LENGTH = 16_569


def normalize_chromosomes(chromosomes: pd.Series) -> pd.Series:
    return chromosomes.str.upper().str.replace(r"^(CHR)?0*|\.0$", "", regex=True)


def encode_chromosomes(chromosomes: pd.Series) -> pd.Series:
    """Return PLINK's number for each normalized chromosome, with the pseudoautosomal regions as X."""
    return chromosomes.replace(_CHROMOSOME_CODES)


def match_chromosomes(first: pd.Series, second: pd.Series, position: pd.Series) -> pd.Series:
    """Compare encoded chromosomes. 25 is a part of X in PLINK, and the mitochondrial DNA in GWAS-SSF."""
    other = first.where(second == "25", second.where(first == "25"))
    is_mitochondrial = (other == "26") & (position.astype(float) <= _MITOCHONDRIAL_LENGTH)
    return (first == second) | (other == "23") | is_mitochondrial


def list_keys(variants: pd.DataFrame) -> pd.Series:
    """Return each variant's names and the rsIDs within them, as in "rs1,rs2" or "rs1:1000:A:G".

    The index repeats that of `variants`.
    """
    names = pd.concat([variants["key"], variants["other_key"]])
    names = names[names != ""].astype(object)
    composite_names = names[~names.str.fullmatch(r"rs\d+").astype(bool)]
    rsids = composite_names.str.findall(RSID_PATTERN).explode().dropna()
    return pd.concat([names, rsids]).astype(object)


def has_rsid(keys: pd.Series, index: pd.Index) -> np.ndarray:
    """Return whether each variant in `index` has an rsID among `keys`, from `list_keys`."""
    return index.isin(keys.index[keys.str.fullmatch(r"rs\d+").astype(bool)])
