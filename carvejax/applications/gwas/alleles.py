"""Comparison of the alleles of candidate pairs of a discovery variant and a replication row."""

import re

import numpy as np
import pandas as pd

SAME, SWAPPED, FLIPPED, FLIPPED_SWAPPED = "same", "swapped", "strand flip", "strand flip, swapped"
MISMATCHED, AMBIGUOUS_INDEL = "mismatched", "ambiguous indel"
EFFECT_SIGNS = {SAME: 1.0, SWAPPED: -1.0, FLIPPED: 1.0, FLIPPED_SWAPPED: -1.0}

_COMPLEMENT = {"A": "T", "T": "A", "C": "G", "G": "C"}
# Frequencies are compared only if they are this far from 0.5 in both files.
MIN_FREQUENCY_DEVIATION = 0.08
# I is the longer allele and D the shorter, optionally with a length. R is the reference, and "-" no sequence.
_INDEL_CODE_PATTERN = r"[ID]\d*|R|-"


def complement_alleles(alleles: pd.Series) -> pd.Series:
    return alleles.map(_COMPLEMENT).fillna("?").astype(str)


def is_palindromic(variants: pd.DataFrame, prefix: str = "") -> pd.Series:
    return complement_alleles(variants[f"{prefix}effect_allele"]) == variants[f"{prefix}other_allele"]


def compare_frequencies(pairs: pd.DataFrame, alignment: pd.Series) -> pd.Series:
    """Return 1 where the aligned frequencies are on one side of 0.5, -1 on opposite sides, and else 0."""
    deviation = pairs["frequency"] - 0.5
    fresh_deviation = (pairs["fresh_frequency"] - 0.5) * alignment.map(EFFECT_SIGNS).astype(float)
    # Rounding makes 0.58 - 0.5 compare equal to 0.08.
    is_informative = np.minimum(deviation.abs(), fresh_deviation.abs()).round(9) >= MIN_FREQUENCY_DEVIATION
    return np.sign(deviation * fresh_deviation).where(is_informative, 0.0)


def classify_alignment(pairs: pd.DataFrame) -> pd.Series:
    """Return how each row's alleles relate to its variant's. `is_identified` marks pairs that share an ID."""
    alignment = _compare_alleles(pairs)
    has_indel = _is_indel(pairs, "") | _is_indel(pairs, "fresh_")
    return alignment.mask(has_indel, _classify_indels(pairs[has_indel])) if has_indel.any() else alignment


def _compare_alleles(pairs: pd.DataFrame) -> pd.Series:
    effect, other = pairs["effect_allele"], pairs["other_allele"]
    fresh_effect, fresh_other = pairs["fresh_effect_allele"], pairs["fresh_other_allele"]
    lacks_other_allele = (other == "") | (fresh_other == "")
    complement_effect, complement_other = complement_alleles(fresh_effect), complement_alleles(fresh_other)
    conditions = {
        MISMATCHED: (effect == "") | (fresh_effect == "") | (effect == other) | (fresh_effect == fresh_other),
        SAME: (effect == fresh_effect) & (lacks_other_allele | (other == fresh_other)),
        SWAPPED: ((effect == fresh_other) & ((other == fresh_effect) | (other == "")))
        | ((other == fresh_effect) & (fresh_other == "")),
        FLIPPED: (effect == complement_effect) & (other == complement_other),
        FLIPPED_SWAPPED: (other == complement_effect) & (effect == complement_other),
    }
    alignment = np.select(list(conditions.values()), list(conditions), MISMATCHED)
    return pd.Series(alignment, pairs.index, dtype=object)


def _is_coded(pairs: pd.DataFrame, prefix: str) -> pd.Series:
    effect, other = (pairs[f"{prefix}{role}_allele"].str for role in ("effect", "other"))
    return effect.fullmatch(_INDEL_CODE_PATTERN) | other.fullmatch(_INDEL_CODE_PATTERN)


def _is_indel(pairs: pd.DataFrame, prefix: str) -> pd.Series:
    effect, other = pairs[f"{prefix}effect_allele"], pairs[f"{prefix}other_allele"]
    return _is_coded(pairs, prefix) | ((effect.str.len() != other.str.len().clip(lower=1)) & (effect != ""))


def _encode_indel(effect: str, other: str, ref: str) -> tuple[str, str, str]:
    """Return the effect, other and reference alleles as I or D, or "" where that cannot be told."""
    ref = "R" if "R" in (effect, other) else ref

    def compute_length(allele: str) -> float:
        return {"I": np.inf, "R": 0.5, "D": 0.0, "-": 0.0}.get(allele[:1], len(allele))

    if not other:
        return effect[:1] if effect[:1] in ("I", "D") else "", "", ""
    if compute_length(effect) == compute_length(other):
        return "", "", ""
    codes = ("I", "D") if compute_length(effect) > compute_length(other) else ("D", "I")
    return *codes, {effect: codes[0], other: codes[1]}.get(ref, "")


def _trim_indel(effect: str, other: str, ref: str) -> tuple[str, str, str]:
    """Remove the shared trailing bases, which depend on the other alleles at a multiallelic site."""
    alleles = {effect: effect, other: other}
    while min(map(len, alleles.values())) > 1 and alleles[effect][-1] == alleles[other][-1]:
        alleles = {allele: trimmed[:-1] for allele, trimmed in alleles.items()}
    return alleles[effect], alleles[other], alleles.get(ref, "")


def _find_inserted_bases(effect: str, other: str) -> str:
    """Return the bases that only the longer allele has, or "" if the alleles do not give them."""
    if not all(re.fullmatch(r"[ACGT]+|-", allele) for allele in (effect, other)):
        return ""
    shorter, longer = sorted((allele.strip("-") for allele in _trim_indel(effect, other, "")[:2]), key=len)
    return longer.removeprefix(shorter) if longer.startswith(shorter) else longer.removesuffix(shorter)


def _has_other_bases(effect: str, other: str, fresh_effect: str, fresh_other: str) -> bool:
    bases, fresh_bases = _find_inserted_bases(effect, other), _find_inserted_bases(fresh_effect, fresh_other)
    # Within a repeat, another alignment of the same indel rotates its bases.
    return bool(bases and fresh_bases) and (len(bases) != len(fresh_bases) or bases not in 2 * fresh_bases)


def _classify_indels(pairs: pd.DataFrame) -> pd.Series:
    """Classify pairs with an indel. T>TG and TG>T have the same alleles but are different variants."""
    is_coded = _is_coded(pairs, "") | _is_coded(pairs, "fresh_")
    allele_columns = ["effect_allele", "other_allele", "fresh_effect_allele", "fresh_other_allele"]
    has_other_bases = np.array([_has_other_bases(*row) for row in pairs[allele_columns].to_numpy(object)])
    pairs = pairs.copy()
    for prefix in ("", "fresh_"):
        columns = [f"{prefix}{field}" for field in ("effect_allele", "other_allele", "ref")]
        pairs[columns] = [
            (_encode_indel if has_codes else _trim_indel)(*alleles)
            for has_codes, alleles in zip(is_coded, pairs[columns].to_numpy(object), strict=True)
        ]
    alignment = _compare_alleles(pairs)
    has_references = (pairs["ref"] != "") & (pairs["fresh_ref"] != "")
    is_contradicted = (pairs["ref"] != pairs["fresh_ref"]).where(
        has_references,
        (compare_frequencies(pairs, alignment) < 0) & ~(pairs["is_identified"] & (alignment == SAME)),
    )
    is_match = alignment.isin([SAME, SWAPPED]) & ~is_contradicted.astype(bool) & ~has_other_bases
    # Programs differ in which allele they test, so one order is evidence only between files that both lack
    # a reference allele, and only if no row at that position has the other order.
    is_unopposed = ~(alignment == SWAPPED).groupby(pairs["variant"]).transform("any")
    has_same_order = (pairs["ref"] + pairs["fresh_ref"] == "") & (alignment == SAME) & is_unopposed
    has_same_order &= (pairs["other_allele"] != "") & (pairs["fresh_other_allele"] != "")
    is_resolved = has_references | pairs["is_identified"] | has_same_order
    return alignment.where(is_resolved, AMBIGUOUS_INDEL).where(is_match, MISMATCHED)
