"""Matching of discovery variants to replication rows, and alignment of their effects."""

from dataclasses import dataclass

import pandas as pd

from carvejax.applications.gwas import alleles
from carvejax.applications.gwas.alleles import AMBIGUOUS_INDEL, FLIPPED, FLIPPED_SWAPPED, MISMATCHED
from carvejax.applications.gwas.identifiers import (
    POSITION_NAME_PATTERN,
    has_rsid,
    list_keys,
    match_chromosomes,
)
from carvejax.applications.gwas.rounding import MAX_SE_ERROR
from carvejax.applications.gwas.strands import PALINDROMIC, resolve_strands
from carvejax.errors import InputError, MessagePart, Parameter

UNREPLICATED, DUPLICATED = "unreplicated", "duplicated"
INCONSISTENT, IMPRECISE, NON_ADDITIVE = "inconsistent", "imprecise", "non-additive"
# Each reason to exclude a hit, with its remedy for the error that no variant is left.
EXCLUSION_REASONS: dict[str, tuple[MessagePart, ...]] = {
    UNREPLICATED: (
        "check that names or genome builds agree, as must any traits, and see ",
        Parameter("match"),
    ),
    MISMATCHED: ("check the allele columns and the genome builds",),
    AMBIGUOUS_INDEL: ("give both files the reference allele or shared IDs",),
    DUPLICATED: ("keep one row for each variant in each file",),
    PALINDROMIC: ("if the strands are known, set ", Parameter("palindromic")),
    INCONSISTENT: ("if the p-values are from another test, pass ", Parameter("ignore_pvalues", True)),
    IMPRECISE: ("give standard errors, or intervals with more digits",),
    NON_ADDITIVE: ("test the same allele in both files",),
}

_FIELDS = [
    *("chromosome_code", "position", "effect_allele", "other_allele", "ref"),
    *("frequency", "beta", "se", "se_error", "is_contradicted", "trait"),
]
_ID_ALLELES_PATTERN = r"\d[:_\-][acgt]+[:_\-/][acgt]+"
# About half of the unrelated SNVs that share a position by chance have different alleles on both strands.
_MAX_MISMATCHED_FRACTION = 0.3


@dataclass(frozen=True)
class MatchOptions:
    """The options of `carve_gwas` that affect matching. Only an additive effect is negated by a swap."""

    by_name: bool
    by_position: bool
    palindromic: str
    aligned: bool
    is_additive: bool
    by_trait: bool
    parameter: str
    """The parameter that gave the file to match."""
    checks_build: bool = True


def match_variants(
    variants: pd.DataFrame, replication: pd.DataFrame, options: MatchOptions, source: str
) -> pd.DataFrame:
    """Return each variant's `alignment`, and its `fresh_beta` and `fresh_se` on its effect allele.

    For a variant without a usable replication, those are NaN and `alignment` is the reason. `source` names
    the replication in errors.
    """
    candidates = _find_candidate_pairs(variants, replication, options)
    candidates["alignment"] = alleles.SAME if options.aligned else alleles.classify_alignment(candidates)
    if options.checks_build:
        _require_same_build(candidates, len(variants), source, options.parameter)
    outcome = pd.Series(UNREPLICATED, index=variants.index, dtype=object)
    outcome[candidates["variant"]] = MISMATCHED
    outcome[candidates.loc[candidates["alignment"] == AMBIGUOUS_INDEL, "variant"]] = AMBIGUOUS_INDEL
    pairs = candidates[candidates["alignment"].isin(list(alleles.EFFECT_SIGNS))]
    pairs = pairs.assign(rank=2 * pairs["rank"] + pairs["alignment"].isin([FLIPPED, FLIPPED_SWAPPED]))
    pairs = pairs[pairs["rank"] == pairs.groupby("variant")["rank"].transform("min")]
    # A row that is a better match for another variant is that variant's replication.
    is_outranked = pairs["rank"] > pairs.groupby("row")["rank"].transform("min")
    outcome[pairs.loc[is_outranked, "variant"]] = DUPLICATED
    pairs = pairs[~is_outranked]
    pairs = pairs.assign(aligned_beta=_align_effects(pairs), is_shared=pairs.duplicated("row", keep=False))
    pairs = pairs.sort_values("alignment", kind="stable")
    pairs = pairs.drop_duplicates(["variant", "aligned_beta", "fresh_se"])
    is_duplicated = pairs.duplicated("variant", keep=False) | pairs["is_shared"]
    outcome[pairs.loc[is_duplicated, "variant"]] = DUPLICATED
    pairs = pairs[~is_duplicated].set_index("variant")
    alignment = pairs["alignment"]
    if not options.aligned:
        alignment = resolve_strands(pairs, candidates, options.palindromic)
    if not options.is_additive:
        alignment = alignment.mask(alignment.isin([alleles.SWAPPED, FLIPPED_SWAPPED]), NON_ADDITIVE)
    alignment = alignment.mask(pairs["is_contradicted"] | pairs["fresh_is_contradicted"], INCONSISTENT)
    alignment = alignment.mask(pairs[["se_error", "fresh_se_error"]].max(axis=1) > MAX_SE_ERROR, IMPRECISE)
    outcome[pairs.index] = alignment
    pairs = pairs.assign(alignment=alignment)[alignment.isin(list(alleles.EFFECT_SIGNS))]
    matches = pd.DataFrame({"fresh_beta": _align_effects(pairs), "fresh_se": pairs["fresh_se"]})
    return matches.reindex(variants.index).assign(alignment=outcome)


def _align_effects(pairs: pd.DataFrame) -> pd.Series:
    return pairs["fresh_beta"] * pairs["alignment"].map(alleles.EFFECT_SIGNS).astype(float)


def _find_candidate_pairs(
    variants: pd.DataFrame, replication: pd.DataFrame, options: MatchOptions
) -> pd.DataFrame:
    """Return the (variant, row) pairs, with `rank` 0 if name and site match, 1 for name, and 2 for site.

    `is_named` marks a pair that shares a name other than its position, and `is_identified` also one that
    shares a name with a position and alleles.
    """
    keys, fresh_keys = list_keys(variants), list_keys(replication)

    def join_on(left: pd.Series, right: pd.Series) -> pd.DataFrame:
        left_values = left.rename("value").rename_axis("variant").reset_index()
        return left_values.merge(right.rename("value").rename_axis("row").reset_index(), on="value")

    named = join_on(keys, fresh_keys).head(None if options.by_name else 0)
    is_position_name = named["value"].astype(str).str.fullmatch(POSITION_NAME_PATTERN)
    is_identified = ~is_position_name | named["value"].astype(str).str.contains(_ID_ALLELES_PATTERN)
    named = named.assign(rank=1, is_named=~is_position_name, is_identified=is_identified)
    parts = [named.sort_values(["is_named", "is_identified"], ascending=False)]
    if options.by_position:
        located = join_on(variants["position"].dropna(), replication["position"].dropna())
        parts.append(located.assign(rank=2, is_named=False, is_identified=False))
    pairs = pd.concat([part.drop(columns="value") for part in parts], ignore_index=True)
    pairs = pairs.drop_duplicates(["variant", "row"]).join(variants[_FIELDS], on="variant")
    pairs = pairs.join(replication[_FIELDS].add_prefix("fresh_"), on="row")
    if options.by_trait:
        pairs = pairs[pairs["trait"] == pairs["fresh_trait"]]
    chromosome, fresh_chromosome = pairs["chromosome_code"], pairs["fresh_chromosome_code"]
    is_same_position = pairs["position"].astype(float) == pairs["fresh_position"].astype(float)
    is_same_site = is_same_position & match_chromosomes(chromosome, fresh_chromosome, pairs["position"])
    is_by_name = pairs["rank"] == 1
    is_valid_site = is_same_site
    if options.by_name:
        # Two different rsIDs at one position, or one name at two positions, indicate different builds.
        has_rsids = has_rsid(keys, pd.Index(pairs["variant"])) & has_rsid(fresh_keys, pd.Index(pairs["row"]))
        has_positions = is_by_name & pairs["position"].notna() & pairs["fresh_position"].notna()
        is_valid_site = is_same_site & ~has_rsids & (not (~is_same_position[has_positions]).mean() > 0.5)
    autosomes = [str(number) for number in range(1, 23)]
    has_other_autosome = (
        (chromosome != fresh_chromosome) & chromosome.isin(autosomes) & fresh_chromosome.isin(autosomes)
    )
    pairs = pairs.assign(rank=pairs["rank"].mask(is_by_name & is_same_site, 0))
    return pairs[(is_by_name & ~has_other_autosome) | is_valid_site].reset_index(drop=True)


def _require_same_build(candidates: pd.DataFrame, variant_count: int, source: str, parameter: str) -> None:
    """Raise `InputError` if the variants found only by position often have other alleles.

    Between two builds a few positions coincide by chance, and some of those have matching alleles.
    """
    is_snv = (candidates[["effect_allele", "fresh_effect_allele"]].map(len) == 1).all(axis=1) & (
        candidates[["other_allele", "fresh_other_allele"]].map(len) <= 1
    ).all(axis=1)
    pairs = candidates[
        is_snv & ~candidates["variant"].isin(candidates.loc[candidates["is_named"], "variant"])
    ]
    is_mismatched = (pairs["alignment"] == MISMATCHED).groupby(pairs["variant"]).all()
    found_count = candidates["variant"].nunique()
    is_sparse = found_count < 0.05 * variant_count
    if is_mismatched.sum() >= (1 if is_sparse else 3) and (
        is_mismatched.sum() >= _MAX_MISMATCHED_FRACTION * found_count
    ):
        raise InputError(
            f"{source}: {is_mismatched.sum():,} of the {found_count:,} variants found have other alleles at "
            "their position, so the genome builds probably differ; convert the positions, or set ",
            Parameter("match", "name"),
            parameter=parameter,
        )
