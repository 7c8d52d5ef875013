"""Detection of the column roles of a file of GWAS results."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from carvejax.applications.gwas import aliases as known
from carvejax.applications.gwas.allele_columns import find_unassigned_allele_column
from carvejax.applications.gwas.identifiers import POSITION_NAME_PATTERN
from carvejax.applications.gwas.vcf import VCF_ALIASES, expand_vcf, is_vcf
from carvejax.errors import InputError, Parameter, format_name_list
from carvejax.io.cells import is_missing
from carvejax.io.names import assign_roles, normalize_name
from carvejax.io.scan import Scan

# rvtests's Test column names the term: the variant itself, as chromosome:position, or a covariate.
VARIANT_TERM_PATTERN = r"^(rs\d|\w+:\d)"
_UNREPORTED_ROLES = ("test", "extra", "converged", "provisional_ref")


@dataclass(frozen=True)
class SummaryStatisticsFile:
    """One stage's file, with the column index of each role.

    `stage` is the parameter that gave the file, and `assigned_roles` are those that the user named.
    `position_role` is the role of a name such as 1:1000:A:G, if it is the only source of positions.
    With `is_standardized`, effects are z / sqrt(N), where N is `sample_size` or else the column `n`.
    """

    scan: Scan
    stage: str
    roles: dict[str, int]
    assigned_roles: frozenset[str]
    test: str | None
    position_role: str | None
    is_standardized: bool = False
    sample_size: float | None = None
    ignores_pvalues: bool = False

    @property
    def has_alleles(self) -> bool:
        return "effect_allele" in self.roles or "allele_id" in self.roles

    @property
    def has_names(self) -> bool:
        return "name" in self.roles

    @property
    def has_positions(self) -> bool:
        return self.position_role is not None or "position" in self.roles

    @property
    def has_only_z(self) -> bool:
        return "beta" not in self.roles and "ratio" not in self.roles

    @property
    def has_ratios(self) -> bool:
        """Whether the effects come from a column of ratios."""
        return "ratio" in self.roles and not (
            "beta" in self.roles and get_sample_cells(self.scan, self.roles["beta"])
        )

    def get_column_name(self, role: str) -> str:
        return self.scan.names[self.roles[role]]

    def build_role_parameter(self, role: str, column: str = "COLUMN") -> Parameter:
        return Parameter(f"{self.stage}_columns", {role: column})

    def describe_roles(self) -> str:
        roles = (role for role in known.ALIASES if role in self.roles and role not in _UNREPORTED_ROLES)
        columns = ", ".join(f"{role}={self.get_column_name(role)}" for role in roles)
        return f"{columns}, test {self.test}" if self.test else columns


def get_sample_cells(scan: Scan, index: int) -> list[str]:
    return [row[index].strip() for row in scan.sample if not is_missing(row[index])]


def detect_columns(
    scan: Scan, columns: Mapping[str, str], suffix: str, test: str | None, stage: str
) -> SummaryStatisticsFile:
    """Assign a role to each recognised column. `stage` is the parameter that gave the file."""
    parameter = f"{stage}_columns"
    aliases = known.select_aliases(scan.names, columns, scan.source, parameter)
    if is_vcf(scan):
        columns = dict(columns)
        scan = expand_vcf(scan, columns.pop("trait", None), parameter)
        aliases |= VCF_ALIASES
    # TwoSampleMR marks the columns of each study with its role.
    if not suffix and not columns and f"beta.{stage}" in scan.names:
        suffix = f".{stage}"
    suffix = suffix or known.infer_suffix(scan.names, columns, scan.source, f"{stage}_suffix")
    if suffix:
        aliases = known.apply_suffix(aliases, suffix, scan.names)
    roles = _assign_roles(scan, aliases, columns, parameter)
    _drop_unused_roles(roles, columns)
    position_role = None
    if "position" not in roles:
        position_role = next(
            (role for role in ("allele_id", "name", "other_name") if _has_position_names(scan, roles, role)),
            None,
        )
    tests = set(get_sample_cells(scan, roles["test"])) if "test" in roles else set()
    has_test_names = "test" in roles and not any(re.match(VARIANT_TERM_PATTERN, name) for name in tests)
    chosen_test = _choose_test(tests, test, scan.source) if has_test_names else None
    file = SummaryStatisticsFile(scan, stage, roles, frozenset(columns), chosen_test, position_role)
    _require_roles(file, suffix)
    return file


def _assign_roles(
    scan: Scan, aliases: dict[str, tuple[str, ...]], columns: Mapping[str, str], parameter: str
) -> dict[str, int]:
    ratio_aliases = set(map(normalize_name, aliases["ratio"]))
    filled_ratios = tuple(
        name
        for index, name in enumerate(scan.names)
        if normalize_name(name) in ratio_aliases and get_sample_cells(scan, index)
    )
    # A harmonised file may have a column for each kind of ratio, and fill only one.
    aliases = aliases | {"ratio": filled_ratios or aliases["ratio"]}
    if assigned_effect_roles := [role for role in known.EFFECT_ROLES if role in columns]:
        assigned_names = set(map(normalize_name, columns.values()))
        other_effect_names = {
            normalize_name(alias) for role in assigned_effect_roles for alias in aliases[role]
        } & set(map(normalize_name, scan.names)) - assigned_names
        excluded_roles = ["beta", "ratio"]
        if other_effect_names:
            # The unassigned p-values and limits describe the effect in the column that was not chosen.
            excluded_roles += ["lower", "upper", "z", *known.PVALUE_ROLES]
        aliases |= dict.fromkeys(excluded_roles, ())
    ordered_roles = aliases.keys() - set(known.ESTIMATE_ROLES)
    return assign_roles(scan.names, aliases, columns, scan.source, parameter, ordered_roles)


def _drop_unused_roles(roles: dict[str, int], columns: Mapping[str, str]) -> None:
    if "name" not in roles and "other_name" in roles:
        roles["name"] = roles.pop("other_name")
    elif "allele_id" in roles:
        roles.setdefault("name", roles["allele_id"])
    unused_roles = []
    if "other_allele" in columns:
        unused_roles.append("paired_allele")
    if "chromosome" not in roles:
        unused_roles.append("position")
    if not {"lower", "upper"} <= roles.keys():
        unused_roles += ["lower", "upper"]
    if "ratio_se" in roles or not {"beta", "ratio"} & roles.keys():
        unused_roles.append("se")
    if {"beta", "ratio"} & roles.keys() and {"se", "ratio_se"} & roles.keys():
        unused_roles.append("z")
    if not columns.keys().isdisjoint(known.PVALUE_ROLES):
        unused_roles += [role for role in known.PVALUE_ROLES if role not in columns]
    for role in unused_roles:
        roles.pop(role, None)


def _has_position_names(scan: Scan, roles: Mapping[str, int], role: str) -> bool:
    names = get_sample_cells(scan, roles[role]) if role in roles else []
    return any(re.fullmatch(POSITION_NAME_PATTERN, name.lower()) for name in names)


def _require_roles(file: SummaryStatisticsFile, suffix: str) -> None:
    scan, roles = file.scan, file.roles

    def build_missing_role_error(description: str, role: str) -> InputError:
        return InputError(
            f"{scan.source}: no column contains {description}; name it with ",
            file.build_role_parameter(role),
            f". The columns are {format_name_list(filter(None, scan.names), 30)}",
        )

    condition = f" with the suffix {suffix!r}" if suffix else ""
    if not any(role in roles for role in known.EFFECT_ROLES):
        raise build_missing_role_error(f"an effect or a z-score{condition}", "beta")
    if not {"se", "ratio_se", "lower", "z"} & roles.keys():
        raise build_missing_role_error(f"the standard error or a confidence interval{condition}", "se")
    if "name" not in roles and "position" not in roles:
        raise build_missing_role_error("the variant's name, or its chromosome and position", "name")
    name = find_unassigned_allele_column(scan, roles, file.assigned_roles, bool(suffix))
    if name is None:
        return
    if not file.has_alleles:
        raise build_missing_role_error(
            f"the effect allele under a known name, though {name!r} has alleles", "effect_allele"
        )
    role = "effect_allele" if "effect_allele" in roles else "allele_id"
    raise InputError(
        f"{scan.source}: column {name!r} has alleles, so the effect may be on it and not on "
        f"{file.get_column_name(role)!r}; set ",
        *(file.build_role_parameter("effect_allele", name), " or "),
        file.build_role_parameter(role, file.get_column_name(role)),
        column=name,
    )


def _choose_test(sample_tests: set[str], requested_test: str | None, source: str) -> str:
    """Return the value of the TEST column that marks a variant's effect, and not a covariate's."""
    for test in sorted(sample_tests):
        if normalize_name(test) == normalize_name(requested_test or "ADD"):
            return test
    if requested_test is None and len(sample_tests) > 1:
        raise InputError(
            f"{source}: no row has the test 'ADD'; set ",
            Parameter("test"),
            f" to one of {format_name_list(sorted(sample_tests))}",
        )
    return requested_test or next(iter(sample_tests), "ADD")
