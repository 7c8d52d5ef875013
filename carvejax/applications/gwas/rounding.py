"""SQL for the standard errors of a file that is rounded to few digits, as a published table is."""

import re
from typing import NamedTuple

from carvejax.applications.gwas.formats import SummaryStatisticsFile, get_sample_cells

# An interval narrower than 4 units of its last digit can misstate the standard error by more than this.
MAX_SE_ERROR = 0.25
# A column is coarse if this fraction of its first cells has at most this many significant digits.
_MIN_COARSE_FRACTION, _COARSE_DIGIT_COUNT = 0.1, 4
# The absolute error of the z-score in `_build_pvalue_fields`.
_Z_ERROR = 4.5e-4


class RoundedSql(NamedTuple):
    """SQL for a number, and for the largest relative error that rounding can have left in it."""

    value: str
    error: str


def _get_cells(file: SummaryStatisticsFile, role: str) -> list[str]:
    return get_sample_cells(file.scan, file.roles[role]) if role in file.roles else []


def _is_coarse(file: SummaryStatisticsFile, role: str) -> bool:
    """Return whether the column of `role` has few digits. Other files are spared the slow SQL below."""
    cells = _get_cells(file, role)
    digit_counts = [len(re.sub(r"[eE].*|\D", "", cell).lstrip("0")) for cell in cells]
    coarse_count = sum(count <= _COARSE_DIGIT_COUNT for count in digit_counts)
    return bool(cells) and coarse_count >= _MIN_COARSE_FRACTION * len(cells)


def _build_unit_sql(file: SummaryStatisticsFile, *roles: str) -> str:
    """Return SQL for a unit in the last digit: the smallest among `roles`, as 1.10 may be saved as 1.1."""
    exponents = []
    for text in (file.scan.build_text_sql(file.roles[role]) for role in roles if role in file.roles):
        exponent = rf"TRY_CAST(regexp_extract(replace({text}, chr(8722), '-'), '[eE]([-+]?\d+)', 1) AS INT)"
        decimal_count = rf"strlen(regexp_extract({text}, '[.,](\d*)', 1))"
        # Testing first spares plain decimals the slow extraction.
        exponents.append(
            rf"CASE WHEN regexp_full_match({text}, '-?\d*\.\d+') THEN strpos({text}, '.') - strlen({text}) "
            f"ELSE coalesce({exponent}, 0) - {decimal_count} END"
        )
    return f"pow(10, least({', '.join(exponents)}))"


def _bind_values(name: str, values: dict[str, str], body: str) -> str:
    """Return SQL for `body`, in which `name`.key is each of `values`, evaluated once."""
    fields = ", ".join(f"'{key}': {value}" for key, value in values.items())
    return f"list_transform([{{{fields}}}], lambda {name}: {body})[1]"


def _build_pvalue_fields(file: SummaryStatisticsFile) -> dict[str, str] | None:
    """Return SQL for the `z` of the p-value, and for the largest rounding error `log_error` of its log."""
    role = next((role for role in ("neg_log10_pvalue", "pvalue") if role in file.roles), None)
    if role is None or file.ignores_pvalues:
        return None
    number, unit = file.scan.build_number_sql(file.roles[role]), _build_unit_sql(file, role)
    if role == "pvalue":
        neg_log_p = f"-ln(CASE WHEN {number} > 0 AND {number} < 1 THEN {number} END)"
        log_error = f"{unit} / 2 / {number}"
    else:
        neg_log_p, log_error = f"abs({number}) * ln(10)", f"{unit} / 2 * ln(10)"
    # SQL has no normal quantile. This is formula 26.2.23 of Abramowitz and Stegun.
    z = _bind_values(
        "q",
        {"t": f"sqrt(ln(4) + 2 * {neg_log_p})"},
        "abs(q.t - (2.515517 + q.t * (0.802853 + q.t * 0.010328)) "
        "/ (1 + q.t * (1.432788 + q.t * (0.189269 + q.t * 0.001308))))",
    )
    return {"z": z, "log_error": log_error}


def refine_standard_error(file: SummaryStatisticsFile, beta: str, se: str) -> RoundedSql:
    """Return `se`, or |beta| / z with z from the p-value where that is more precise and agrees with `se`.

    A stated standard error is never replaced. The error is NULL unless `se` comes from a coarse interval.
    """

    def build_number_sql(role: str) -> str:
        return file.scan.build_number_sql(file.roles[role]) if role in file.roles else "NULL::DOUBLE"

    uses_intervals = len(_get_cells(file, "lower")) > len(_get_cells(file, "se"))
    if not (uses_intervals and _is_coarse(file, "lower")):
        return RoundedSql(se, "NULL::DOUBLE")
    fields = {
        "beta": beta,
        "se": se,
        "is_stated": f"coalesce({build_number_sql('se')}, {build_number_sql('ratio_se')}) IS NOT NULL",
        "width": f"{build_number_sql('upper')} - {build_number_sql('lower')}",
        "unit": _build_unit_sql(file, "ratio" if file.has_ratios else "beta", "se", "lower", "upper"),
    }
    interval_error = "CASE WHEN NOT v.is_stated THEN 1 / round(v.width / v.unit) END"
    if (pvalue_fields := _build_pvalue_fields(file)) is None:
        return RoundedSql(se, _bind_values("v", fields, interval_error))
    beta_error = "v.unit / 2 / abs(v.beta)" + (" / exp(v.beta)" if file.has_ratios else "")
    # The slope of -log(p) in z is at least z, and at least 0.8.
    z_error = f"((v.log_error / greatest(v.z, 0.8) + {_Z_ERROR}) / v.z)"
    derived = RoundedSql("abs(v.beta) / v.z", f"({beta_error} + {z_error})")
    difference = f"abs({derived.value} - v.se)"
    # A p-value beyond the rounding of the other cells is from another test, or shows a misread column.
    is_better = (
        f"{derived.error} < {interval_error} AND (v.se = 0 OR {difference} <= "
        f"v.se * {interval_error} + {derived.value} * {derived.error})"
    )
    value = f"CASE WHEN {is_better} AND {difference} > v.se * {z_error} THEN {derived.value} ELSE v.se END"
    error = interval_error
    # A p-value is more precise for a larger effect, so in the replication it would be a second selection.
    if file.stage in ("discovery", "exposure"):
        error = f"CASE WHEN {is_better} THEN {derived.error} ELSE {interval_error} END"
    return RoundedSql(*(_bind_values("v", fields | pvalue_fields, body) for body in (value, error)))
