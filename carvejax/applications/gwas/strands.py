"""The strand of A/T and C/G variants, whose alleles are the same on both strands."""

import pandas as pd

from carvejax.applications.gwas.alleles import (
    FLIPPED,
    FLIPPED_SWAPPED,
    MISMATCHED,
    SAME,
    SWAPPED,
    compare_frequencies,
    complement_alleles,
    is_palindromic,
)

PALINDROMIC = "palindromic"
PALINDROMIC_RULES = ("infer", "frequency", "keep", "drop")

# The files are taken to share a strand if at least this many other SNVs match and none is flipped. One
# detects a file that is flipped as a whole. Three detect random strands with probability 1 - 2 ** -3 = 7/8.
_MIN_STRAND_REFERENCES = 3
# With one allele to compare, a swap of a palindromic variant resembles a flip. About 15% of SNVs are
# palindromic, so complementary alleles indicate flips only above this fraction.
_MAX_COMPLEMENT_FRACTION = 0.15


def _has_single_allele_flips(candidates: pd.DataFrame) -> bool:
    """Return whether many pairs in which a file gives one allele would match on the other strand."""
    pairs = candidates[(candidates["other_allele"] == "") | (candidates["fresh_other_allele"] == "")]
    effect, other = complement_alleles(pairs["effect_allele"]), complement_alleles(pairs["other_allele"])
    fresh_effect, fresh_other = pairs["fresh_effect_allele"], pairs["fresh_other_allele"]
    is_complement = (effect == fresh_effect) | (effect == fresh_other) | (other == fresh_effect)
    return bool((is_complement & (pairs["alignment"] == MISMATCHED)).mean() > _MAX_COMPLEMENT_FRACTION)


def resolve_strands(pairs: pd.DataFrame, candidates: pd.DataFrame, rule: str) -> pd.Series:
    """Return the alignment of the matched `pairs`, with `PALINDROMIC` where `rule` cannot tell the strand.

    The other variants indicate whether the files share a strand, and allele frequencies can contradict that.
    Frequencies alone decide only under the rule "frequency", because they differ between populations. The
    signs of the effects are not used, because that would be a second selection.
    """
    alignment = pairs["alignment"]
    if rule == "keep":
        return alignment
    is_ambiguous = is_palindromic(pairs) | is_palindromic(pairs, "fresh_")
    has_flips = alignment.isin([FLIPPED, FLIPPED_SWAPPED]).any() or _has_single_allele_flips(candidates)
    is_snv = complement_alleles(pairs["effect_allele"]) != "?"
    for field in ("other_allele", "fresh_effect_allele", "fresh_other_allele"):
        is_snv &= (complement_alleles(pairs[field]) != "?") | (pairs[field] == "")
    if has_flips:
        # Without the other allele, any SNV may be palindromic.
        is_ambiguous |= is_snv & (pairs["other_allele"] == "") & (pairs["fresh_other_allele"] == "")
    is_same_strand = not has_flips and (is_snv & ~is_ambiguous).sum() >= _MIN_STRAND_REFERENCES
    agreement = compare_frequencies(pairs, alignment)
    if rule == "frequency" and not is_same_strand:
        flipped_alignment = alignment.map({SAME: FLIPPED_SWAPPED, SWAPPED: FLIPPED})
        alignment = alignment.mask(is_ambiguous & (agreement < 0), flipped_alignment)
        return alignment.mask(is_ambiguous & (agreement == 0), PALINDROMIC)
    if rule != "drop" and is_same_strand:
        is_ambiguous &= agreement < 0
    return alignment.mask(is_ambiguous, PALINDROMIC)
