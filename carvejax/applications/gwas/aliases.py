"""The column names of each role, and the programs whose layouts change their meaning."""

from collections.abc import Mapping, Sequence

from carvejax.errors import InputError, Parameter, format_name_list
from carvejax.io.names import normalize_name


def _add_camel_case(*names: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*names, *(name.replace("_", "") for name in names))))


# Unlike A1 or ALT, these names say that the effect is on the allele. A risk or increasing allele is not among
# them, because it may only annotate an effect that is on another allele.
EXPLICIT_EFFECT_ALLELES = _add_camel_case(
    "effect_allele", "ea", "tested_allele", "coded_allele", "assessed_allele", "counted_allele"
)
# Earlier roles take precedence.
ALIASES: dict[str, tuple[str, ...]] = {
    "name": ("rsid", "snp", "id", "markername", "marker", "name", "rs_id", "rsids", "rs", "snpid", "snp_id"),
    "other_name": ("variant_id", "markerid", "variant"),
    "chromosome": ("chromosome", "chr", "chrom"),
    # GENPOS is the base-pair position in REGENIE, but the genetic position in BOLT-LMM, which has BP.
    "position": ("position", "pos", "base_pair_location", "bp", "genpos"),
    "effect_allele": (*EXPLICIT_EFFECT_ALLELES, "a1", "allele1", "alt"),
    "other_allele": (
        *_add_camel_case("other_allele", "nea", "oa", "non_effect_allele", "noneffect_allele"),
        *_add_camel_case("non_coded_allele", "noncoded_allele"),
        *("omitted", "ax", "allele0", "a0", "allele2", "a2", "allele1", "a1"),
    ),
    # Beside an explicit effect allele, the other allele is whichever of A1 and A2 differs from it.
    "paired_allele": ("a1", "allele1"),
    "allele_id": (),
    "ref": ("ref", "ref_allele"),
    "alt": ("alt",),
    "beta": ("beta", "effect", "estimate", "log_odds", "logor", "b"),
    "ratio": ("odds_ratio", "or", "hazard_ratio", "hr"),
    "se": ("se", "standard_error", "log(or)_se", "stderr", "std_err", "sebeta"),
    "ratio_se": (),
    "lower": ("ci_lower", "l95", "or_95l", "or_l95", "lower_ci", "ci_low", "lci", "or_lower", "lower"),
    "upper": ("ci_upper", "u95", "or_95u", "or_u95", "upper_ci", "ci_high", "uci", "or_upper", "upper"),
    "z": ("z", "zscore", "z_score", "z_stat"),
    "n": (
        *("n", "obs_ct", "nmiss", "n_complete_samples", "n_informative"),
        *("samplesize", "sample_size", "n_total", "weight"),
    ),
    "neg_log10_pvalue": (
        *("neg_log10_pvalue", "neg_log_10_p_value", "neg_log10_p", "neglog10_pval"),
        *("log10p", "log10_p", "mlogp", "mlog10p", "lp", "log(p)"),
    ),
    # BOLT-LMM's BETA and SE belong to P_BOLT_LMM_INF, and not to P_BOLT_LMM.
    "pvalue": ("pvalue", "p_value", "pval", "p", "p_val", "p_bolt_lmm_inf", "p_wald", "p_linreg"),
    "frequency": (
        *("eaf", "effect_allele_frequency", "frq", "freq", "af", "af_controls"),
        *(f"af_{group}" for group in ("meta_hq", "meta", "eur", "csa", "afr", "eas", "mid", "amr")),
    ),
    "minor_allele": (),
    "test": ("test",),
    "trait": ("trait", "phenotype", "pheno", "phenotype_id", "molecular_trait_id"),
    "converged": ("converge",),
    "errcode": ("errcode",),
    "extra": ("extra",),
    "provisional_ref": ("provisional_ref?",),
}
# Two candidates for one of these roles are an error. The aliases of the others are in order of preference.
ESTIMATE_ROLES = ("beta", "ratio", "se", "lower", "upper", "z")
EFFECT_ROLES = ("beta", "ratio", "z")
PVALUE_ROLES = ("pvalue", "neg_log10_pvalue")
# The roles that describe one analysis, which a table of several analyses does not share among them.
STATISTIC_ROLES = (*ESTIMATE_ROLES, "ratio_se", "n", *PVALUE_ROLES)

_FIRST_ALLELE_FREQUENCIES = ("a1_freq", "a1freq", "freq1", "af1", "freq_a1", "frq_a1", "fcon", "f_u")
_SECOND_ALLELE_FREQUENCIES = ("af_allele2", "allele2_freq", "freq2", "freq_a2", "a2_freq")
# In early FinnGen releases "maf" is the frequency of ALT, and "maf_controls" identifies them.
_ALT_FREQUENCIES = ("af_alt", "alt_af", "alt_freq", "alt_freqs", "af_alt_controls", "maf_controls")
_SAIGE_COLUMNS = {"af_allele2", "ac_allele2", "p_value_na", "is_spa", "is_spa_converge", "imputationinfo"}
# SAIGE and METAL both write Allele1 and Allele2. A file from another source may also have one of these names.
_SAIGE_HINTS = {"markerid", "tstat", "vart", "vartstar", "missingrate", "allele2_freq", "n_ctrl", "af_ctrl"}
_METAL_HINTS = {"markername", "effect", "stderr", "zscore", "direction", "freq1", "freqse", "hetisq"}
_MUNGESUMSTATS_COLUMNS = ["SNP", "CHR", "BP", "A1", "A2"]


def select_aliases(
    names: Sequence[str], columns: Mapping[str, str], source: str, parameter: str
) -> dict[str, tuple[str, ...]]:
    """Return `ALIASES` adapted to the program that wrote the header `names`.

    `columns` has the roles that the user assigned, and `parameter` is its name in errors.
    """
    present = set(map(normalize_name, names))
    effect_column = normalize_name(columns.get("effect_allele", ""))
    aliases = dict(ALIASES)
    if _identify_program(names, present) == "SAIGE":
        aliases |= {"effect_allele": (*EXPLICIT_EFFECT_ALLELES, "allele2", *ALIASES["effect_allele"])}
    if _is_neale_layout(present):
        if effect_column == "minor_allele":
            raise InputError(
                f"{source}: the effect in a Neale lab file is on the last allele of 'variant', not on "
                "'minor_allele'; remove effect_allele from ",
                Parameter(parameter),
            )
        aliases |= {"other_name": (), "allele_id": ("variant",)}
        if "frequency" not in columns and {"minor_allele", "minor_af"} <= present:
            return aliases | {"minor_allele": ("minor_allele",), "frequency": ("minor_af",)}
    # A daner file names the controls' frequency after their number, as in FRQ_U_5000.
    first_frequencies = (*_FIRST_ALLELE_FREQUENCIES, *sorted(n for n in present if n.startswith("frq_u")))
    if not effect_column:
        _reject_ambiguous_effect_allele(names, present, first_frequencies, source, parameter)
        effect_column = next((alias for alias in aliases["effect_allele"] if alias in present), "")
    if effect_column == "alt":
        aliases["frequency"] = (*_ALT_FREQUENCIES, *aliases["frequency"])
    elif effect_column in ("a2", "allele2", "allele0", "a0"):
        aliases["frequency"] = (*_SECOND_ALLELE_FREQUENCIES, *aliases["frequency"])
    elif effect_column in ("a1", "allele1") or present.isdisjoint(ALIASES["paired_allele"]):
        aliases["frequency"] = (*aliases["frequency"][:2], *first_frequencies, *aliases["frequency"][2:])
    return aliases


def _identify_program(names: Sequence[str], present: set[str]) -> str | None:
    """Return "SAIGE" or "METAL" if the header has the names of only that program."""
    if present & _SAIGE_COLUMNS:
        return "SAIGE"
    # After normalization, SAIGE's "p.value" would equal METAL's "P-value".
    is_saige = {"allele1", "allele2"} <= present and bool(present & _SAIGE_HINTS or "p.value" in names)
    is_metal = bool(present & _METAL_HINTS)
    return None if is_saige == is_metal else "SAIGE" if is_saige else "METAL"


def _is_neale_layout(present: set[str]) -> bool:
    has_allele_column = not present.isdisjoint(ALIASES["effect_allele"])
    return "variant" in present and not present.isdisjoint(("minor_allele", "ytx")) and not has_allele_column


def _reject_ambiguous_effect_allele(
    names: Sequence[str], present: set[str], first_frequencies: Sequence[str], source: str, parameter: str
) -> None:
    if not present.isdisjoint(EXPLICIT_EFFECT_ALLELES):
        return
    # MungeSumstats renames any frequency to FRQ, so a frequency named after A1 rules it out.
    if [name for name in names if name][:5] == _MUNGESUMSTATS_COLUMNS and present.isdisjoint(
        first_frequencies
    ):
        cause = "MungeSumstats writes this header with the effect on A2, and other programs on A1"
        candidates = ("A2", "A1")
    elif {"ref", "alt", "fcas"} <= present and "a1" not in present:
        cause = "a PGC file with REF and ALT does not say which has the effect (see its README)"
        candidates = ("REF", "ALT")
    elif {"allele1", "allele2", "beta"} <= present and _identify_program(names, present) is None:
        cause = "SAIGE has the effect on Allele2 and METAL on Allele1, and the header could be from either"
        candidates = ("Allele2", "Allele1")
    elif (
        {"a1", "a2"} <= present and present & {"freq_a2", "a2_freq"} and present.isdisjoint(first_frequencies)
    ):
        cause = "only A2 has a frequency, so the effect may be on it and not on A1"
        candidates = ("A2", "A1")
    else:
        return
    raise InputError(
        f"{source}: {cause}; set ",
        *(Parameter(parameter, {"effect_allele": candidates[0]}), " or "),
        Parameter(parameter, {"effect_allele": candidates[1]}),
        column=candidates[0],
    )


def infer_suffix(names: Sequence[str], columns: Mapping[str, str], source: str, parameter: str) -> str:
    """Return the suffix of the assigned or only pair of columns such as beta_EUR and se_EUR, or else ""."""
    present = set(map(normalize_name, names))
    if "beta" in columns:
        names = [columns["beta"]]
    elif any(role in columns or not present.isdisjoint(ALIASES[role]) for role in EFFECT_ROLES):
        return ""
    suffixes = [
        name[4:]
        for name in names
        if normalize_name(name).startswith("beta_") and normalize_name("se" + name[4:]) in present
    ]
    if len(suffixes) > 1:
        raise InputError(
            f"{source}: it has {len(suffixes)} analyses; set ",
            Parameter(parameter),
            f" to one of {format_name_list(suffixes)}",
        )
    return next(iter(suffixes), "")


def apply_suffix(
    aliases: Mapping[str, tuple[str, ...]], suffix: str, names: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    """Return the aliases with `suffix`. A role that describes the variant may also lack it."""
    present = set(map(normalize_name, names))
    result = {}
    for role, role_aliases in aliases.items():
        suffixed = tuple(normalize_name(alias + suffix) for alias in role_aliases)
        if role == "name":
            # In TwoSampleMR's tables "id.exposure" is the study, and the variant's name has no suffix.
            result[role] = (*role_aliases, *suffixed)
        elif role not in STATISTIC_ROLES:
            result[role] = (*suffixed, *role_aliases)
        else:
            own_name = normalize_name(role + suffix)
            result[role] = (own_name,) if own_name in present else suffixed
    return result
