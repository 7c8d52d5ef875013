"""SQL that converts the rows of a results file to variant records."""

import enum
import re
from statistics import NormalDist

from carvejax.applications.gwas.formats import VARIANT_TERM_PATTERN, SummaryStatisticsFile
from carvejax.applications.gwas.identifiers import POSITION_NAME_PATTERN
from carvejax.applications.gwas.rounding import refine_standard_error
from carvejax.io.cells import MISSING_TOKENS
from carvejax.io.names import normalize_name

TEXT_FIELDS = ("name", "other_name", "chromosome", "effect_allele", "other_allele", "ref", "trait")
NUMBER_FIELDS = ("position", "beta", "se", "se_error", "frequency")
# The roles whose cells a record also has as written, for errors and for their rounding.
ESTIMATE_CELL_ROLES = ("beta", "ratio", "se", "ratio_se", "lower", "upper", "z", "n")
CELL_ROLES = (*ESTIMATE_CELL_ROLES, "pvalue", "neg_log10_pvalue", "position")
MISSING_SQL = ", ".join(f"'{token}'" for token in MISSING_TOKENS)


class RowStatus(enum.IntEnum):
    """The classification of a row. `RAGGED` and above are errors."""

    USABLE = 0
    OTHER_TEST = 1
    FAILED = 2
    NO_ESTIMATE = 3
    MULTIALLELIC = 4
    BLANK = 5
    RAGGED = 6
    INVALID_NUMBER = 7


def list_record_fields(file: SummaryStatisticsFile) -> list[str]:
    return [*TEXT_FIELDS, *NUMBER_FIELDS, *(f"{role}_cell" for role in CELL_ROLES if role in file.roles)]


def build_field_sql(file: SummaryStatisticsFile, field: str) -> str:
    """Return SQL for one field of the column `record`."""
    cell = f"record[{list_record_fields(file).index(field) + 1}]"
    return f"CAST({cell} AS DOUBLE)" if field in NUMBER_FIELDS else cell


def build_trim_sql(text: str) -> str:
    # Testing first is several times faster than trimming every cell.
    return f"CASE WHEN prefix({text}, ' ') OR suffix({text}, ' ') THEN trim({text}) ELSE {text} END"


def list_nonnegative_roles(file: SummaryStatisticsFile) -> list[str]:
    return ["ratio", "se", "ratio_se", "n", *(("lower", "upper") if file.has_ratios else ())]


def compute_interval_quantile(file: SummaryStatisticsFile) -> float:
    """Return the normal quantile of the file's intervals: at 95%, unless the header says 80, 90 or 99."""
    level = re.search(r"(?<![\d.])(80|90|99)(?!\d)", file.get_column_name("lower"))
    return NormalDist().inv_cdf(0.5 + (int(level[1]) if level else 95) / 200)


def _build_text_sql(file: SummaryStatisticsFile, role: str) -> str:
    return file.scan.build_text_sql(file.roles[role]) if role in file.roles else "NULL::VARCHAR"


def _build_number_sql(file: SummaryStatisticsFile, role: str) -> str:
    return file.scan.build_number_sql(file.roles[role]) if role in file.roles else "NULL::DOUBLE"


def _build_estimate_fields(file: SummaryStatisticsFile) -> dict[str, str]:
    """Return SQL for `beta`, `se` and its relative `se_error`. With only z-scores, beta = z and se = 1."""
    numbers = {role: _build_number_sql(file, role) for role in ESTIMATE_CELL_ROLES}
    if file.has_only_z:
        return {"beta": numbers["z"], "se": "1.0::DOUBLE", "se_error": "NULL::DOUBLE"}

    def build_log_sql(role: str) -> str:
        return f"ln(CASE WHEN {numbers[role]} > 0 THEN {numbers[role]} END)"

    beta = f"coalesce({numbers['beta']}, {build_log_sql('ratio')})"
    se_sources = [numbers["se"]]
    if "ratio_se" in file.roles:
        se_sources.append(f"{numbers['ratio_se']} / exp({beta})")
    if "lower" in file.roles:
        lower, upper = (
            f"CASE WHEN {numbers['ratio']} IS NULL THEN {numbers[role]} ELSE {build_log_sql(role)} END"
            for role in ("lower", "upper")
        )
        se_sources.append(f"({upper} - {lower}) / {2 * compute_interval_quantile(file)!r}::DOUBLE")
    if "z" in file.roles:
        se_sources.append(f"abs({beta} / {numbers['z']})")
    se = refine_standard_error(file, beta, f"coalesce({', '.join(se_sources)})")
    return {"beta": beta, "se": se.value, "se_error": se.error}


def _build_variant_fields(file: SummaryStatisticsFile) -> dict[str, str]:
    roles = file.roles
    fields = {role: _build_text_sql(file, role) for role in TEXT_FIELDS}
    fields |= {role: _build_number_sql(file, role) for role in ("position", "frequency")}
    if "allele_id" in roles:
        variant_id = _build_text_sql(file, "allele_id")
        parts = f"replace({variant_id}, '_', ':')"
        fields["effect_allele"] = f"split_part({parts}, ':', 4)"
        fields["other_allele"] = fields["ref"] = f"split_part({parts}, ':', 3)"
        if "other_name" not in roles and roles["name"] != roles["allele_id"]:
            fields["other_name"] = variant_id
    elif "other_allele" not in roles and ("ref" in roles or "alt" in roles):
        # PLINK's A1 is the minor allele, which may be REF.
        is_ref = f"{fields['effect_allele']} = {fields['ref']}" if "ref" in roles else "true"
        fields["other_allele"] = (
            f"CASE WHEN {is_ref} THEN nullif({_build_text_sql(file, 'alt')}, {fields['effect_allele']}) "
            f"WHEN upper({fields['ref']}) NOT IN ('EA', 'OA') THEN {fields['ref']} END"
        )
    elif "paired_allele" in roles:
        fields["other_allele"] = (
            f"CASE WHEN upper({fields['other_allele']}) = upper({fields['effect_allele']}) "
            f"THEN {_build_text_sql(file, 'paired_allele')} ELSE {fields['other_allele']} END"
        )
    if "provisional_ref" in roles:
        fields["ref"] = (
            f"CASE WHEN {_build_text_sql(file, 'provisional_ref')} <> 'Y' THEN {fields['ref']} END"
        )
    if "minor_allele" in roles:
        is_minor = f"{_build_text_sql(file, 'minor_allele')} = {fields['effect_allele']}"
        fields["frequency"] = (
            f"CASE WHEN {is_minor} THEN {fields['frequency']} ELSE 1 - {fields['frequency']} END"
        )
    if file.position_role:
        name = _build_text_sql(file, file.position_role)
        is_position = f"regexp_full_match(lower(trim({name})), '{POSITION_NAME_PATTERN}')"
        parts = f"CASE WHEN {is_position} THEN replace(replace({name}, '_', ':'), '-', ':') END"
        fields["chromosome"] = f"split_part({parts}, ':', 1)"
        fields["position"] = f"TRY_CAST(split_part({parts}, ':', 2) AS DOUBLE)"
    return fields


def _build_multiallelic_sql(file: SummaryStatisticsFile) -> str:
    """Return SQL that is true if ALT lists several alleles and no column says which two are compared."""
    names = list(map(normalize_name, file.scan.names))
    if "other_allele" in file.roles or "alt" not in names:
        return "false"
    return f"contains({file.scan.build_text_sql(names.index('alt'))}, ',')"


def build_multiallelic_site_sql(file: SummaryStatisticsFile) -> str:
    """Return SQL for a key of the row's site if it is multiallelic in that sense, and otherwise NULL."""
    return f"CASE WHEN {_build_multiallelic_sql(file)} THEN hash(name, chromosome, position) END"


def _build_status_sql(file: SummaryStatisticsFile) -> str:
    roles = file.roles
    test, errcode = _build_text_sql(file, "test"), _build_text_sql(file, "errcode")
    is_other_test = f"{test} <> $test AND upper(trim({test})) NOT IN (upper($test), '')"
    if "test" in roles and file.test is None:
        is_other_test += f" OR NOT regexp_matches({test}, '{VARIANT_TERM_PATTERN}')"
    estimate_roles = [role for role in ESTIMATE_CELL_ROLES if role in roles and role != "n"]
    is_usable = "isfinite(beta) AND isfinite(se) AND se > 0"
    if file.is_standardized and file.sample_size is None:
        estimate_roles.append("n")
        is_usable += f" AND isfinite({_build_number_sql(file, 'n')}) AND {_build_number_sql(file, 'n')} > 0"
    invalid_conditions = ["se < 0 AND isfinite(se)"]
    for role in estimate_roles:
        text, number = _build_text_sql(file, role), _build_number_sql(file, role)
        invalid_conditions.append(f"{number} IS NULL AND upper(trim({text})) NOT IN ({MISSING_SQL})")
        if role in list_nonnegative_roles(file):
            invalid_conditions.append(f"{number} < 0 AND isfinite({number})")
    cells = ", ".join(_build_text_sql(file, role) for role in estimate_roles)
    return f"""CASE
        WHEN ragged THEN {RowStatus.RAGGED}
        WHEN {is_other_test} THEN {RowStatus.OTHER_TEST}
        WHEN contains({_build_text_sql(file, "extra")}, 'TEST_FAIL') THEN {RowStatus.FAILED}
        WHEN {errcode} <> '.' AND upper(trim({errcode})) NOT IN ({MISSING_SQL}) THEN {RowStatus.FAILED}
        WHEN {_build_number_sql(file, "converged")} = 0 THEN {RowStatus.FAILED}
        WHEN {_build_multiallelic_sql(file)} AND (effect_allele = ref OR contains(effect_allele, ','))
            THEN {RowStatus.MULTIALLELIC}
        WHEN {is_usable} THEN {RowStatus.USABLE}
        WHEN {" OR ".join(invalid_conditions)} THEN {RowStatus.INVALID_NUMBER}
        WHEN trim(concat(name, chromosome, {cells})) = '' THEN {RowStatus.BLANK}
        ELSE {RowStatus.NO_ESTIMATE} END::UTINYINT"""


def build_variants_sql(file: SummaryStatisticsFile, condition: str = "true") -> tuple[str, str]:
    """Return a query for the rows that meet `condition`, with their `status`, and a record expression.

    A record is a list of strings in the order of `list_record_fields`. It is expensive, so callers evaluate
    it only for the rows that they keep. The query has the parameter `test`.
    """
    fields = _build_variant_fields(file) | _build_estimate_fields(file)
    cells = [
        *(f"CAST({fields[field]} AS VARCHAR)" for field in (*TEXT_FIELDS, *NUMBER_FIELDS)),
        *(_build_text_sql(file, role) for role in CELL_ROLES if role in file.roles),
    ]
    keys, values = (
        ", ".join(f"{fields[field]} AS {field}" for field in group)
        for group in (
            ("name", "other_name", "position"),
            ("chromosome", "effect_allele", "other_allele", "ref", "beta", "se"),
        )
    )
    rows = f"SELECT *, {values} FROM (SELECT *, {keys} FROM ({file.scan.rows_sql})) WHERE {condition}"
    return f"SELECT *, {_build_status_sql(file)} AS status FROM ({rows})", f"[{', '.join(cells)}]"
