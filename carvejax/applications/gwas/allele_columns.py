"""Checks that no column of alleles without a role could be the effect allele."""

import re
from collections.abc import Collection, Sequence

from carvejax.applications.gwas.aliases import ALIASES, EXPLICIT_EFFECT_ALLELES
from carvejax.io.cells import is_missing
from carvejax.io.names import normalize_name
from carvejax.io.scan import Scan

_ALLELE = re.compile(r"[ACGT]+", re.IGNORECASE)
# These names describe the population or the reference genome, and not the coding of the effect.
_ANNOTATION = re.compile(
    r"(minor|major|ancestral|derived|anc|ref|alt|alternate|alternative)(_?allele)?|aa|alt1"
)
_POSITIONAL_NAME = re.compile(r"(a[012]|allele[012]|ref|alt)_.+")
_MAX_CONSTANT_ALLELE_COUNT = 10


def _has_alleles(cells: Sequence[str]) -> bool:
    # R writes logical values as T and F.
    is_logical = "F" in cells or (set(cells) == {"T"} and len(cells) > _MAX_CONSTANT_ALLELE_COUNT)
    return not is_logical and sum(bool(_ALLELE.fullmatch(cell)) for cell in cells) > len(cells) / 2


def find_unassigned_allele_column(
    scan: Scan, roles: dict[str, int], assigned_roles: Collection[str], has_suffix: bool
) -> str | None:
    """Return the name of a column that could be the effect allele, unless a name or the user settles that."""
    has_effect_allele = "effect_allele" in roles or "allele_id" in roles
    effect_name = normalize_name(scan.names[roles["effect_allele"]]) if "effect_allele" in roles else ""
    if "effect_allele" in assigned_roles or "allele_id" in assigned_roles:
        return None
    if effect_name.startswith(EXPLICIT_EFFECT_ALLELES):
        return None
    for index, name in enumerate(scan.names):
        key = normalize_name(name)
        is_known = (
            index in roles.values()
            or key in ALIASES["other_allele"]
            or _ANNOTATION.fullmatch(key)
            or (has_suffix and _POSITIONAL_NAME.fullmatch(key))
        )
        if has_effect_allele and is_known:
            continue
        if _has_alleles([row[index].strip() for row in scan.sample if not is_missing(row[index])]):
            return name
    return None
