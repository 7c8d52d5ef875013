"""The roles of the columns of a table of arms, and the form of outcome that they give."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from carvejax.applications.arms.labels import CELL_ROLES
from carvejax.errors import InputError, Parameter
from carvejax.io.cells import require_cells
from carvejax.io.names import normalize_name

ALIASES: dict[str, tuple[str, ...]] = {
    "experiment": ("experiment", "experiment_id", "test_id", "test", "study"),
    "arm": ("arm", "variant", "variation", "treatment", "group"),
    "stage": ("stage", "phase"),
    "successes": ("successes", "conversions", "clicks", "events", "responders"),
    "trials": ("trials", "impressions", "visitors", "users", "n"),
    "se": ("se", "standard_error", "std_error", "stderr", "sem"),
    "mean": ("mean", "estimate", "average"),
    "value": ("value", "outcome", "y", "response", "converted"),
    "exposure": (),
    "numerator": (),
    "denominator": (),
    # `keys` finds these, because several columns may have each role.
    "period": (),
    "unit": (),
    "cluster": (),
}
# These count only if the table has no other outcome, since `exposure` is more often a date or a flag.
_FALLBACK_ALIASES = {
    "exposure": ("exposure", "person_years", "person_time", "patient_years", "time_at_risk"),
    "numerator": ("numerator",),
    "denominator": ("denominator",),
}
_EVENT_COUNT_ALIASES = ("count", "counts", "cases", *ALIASES["value"])
ROLES_BY_FORM = {
    "counts": ("successes", "trials"),
    "means": ("mean", "se"),
    "rows": ("value",),
    "counts over exposure": ("successes", "exposure"),
    "ratios": ("numerator", "denominator"),
}
# A mean this close to successes / trials, as a fraction or a percentage, is that rate after rounding.
_RATE_TOLERANCE = 0.05


def choose_aliases(names: Sequence[str], columns: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """Return the aliases for a table with the columns `names`, of which `columns` assigns some."""
    normalized_names = set(map(normalize_name, names))
    present = {
        role for role, aliases in ALIASES.items() if role in columns or normalized_names & set(aliases)
    }
    has_outcome = any(present >= set(roles) for roles in ROLES_BY_FORM.values())
    aliases = ALIASES | dict.fromkeys(
        columns.keys() & {f"covariate {index + 1}" for index in range(len(columns))}, ()
    )
    if has_outcome and columns.keys().isdisjoint(_FALLBACK_ALIASES):
        return aliases
    has_exposure = "exposure" in columns or normalized_names & set(_FALLBACK_ALIASES["exposure"])
    event_aliases = {"successes": _EVENT_COUNT_ALIASES} if has_exposure and "successes" not in present else {}
    return aliases | _FALLBACK_ALIASES | event_aliases


def choose_input_form(
    rows: pd.DataFrame, columns: Mapping[str, str], column_names: Mapping[str, str], source: str
) -> str:
    """Return the only form that the columns give, or that `columns` names."""
    forms = [form for form, roles in ROLES_BY_FORM.items() if set(roles) <= set(rows)]
    if not forms:
        raise InputError(
            f"{source}: the columns must include successes and trials, mean and se, or value, or "
            "else events and exposure, or numerator and denominator; set ",
            Parameter("columns", {"successes": "COLUMN", "trials": "COLUMN"}),
        )
    named_counts = {form: sum(role in columns for role in ROLES_BY_FORM[form]) for form in forms}
    if "exposure" in columns and "trials" not in columns:
        named_counts.pop("counts", None)
    forms = [form for form, count in named_counts.items() if count or not any(named_counts.values())]
    choices = [{role: column_names[role] for role in ROLES_BY_FORM[form]} for form in forms]
    if forms == ["counts", "means"]:
        rate = rows["successes"] / rows["trials"]
        if any(np.allclose(rows["mean"] / scale, rate, rtol=_RATE_TOLERANCE) for scale in (1, 100)):
            return "counts"
    if forms == ["rows"] and "trials" in rows and "value" not in columns:
        value = rows["value"]
        if value.max() > 1 and (value.between(0, rows["trials"]) & (value % 1 == 0)).all():
            choices.append({"successes": column_names["value"], "trials": column_names["trials"]})
    if len(choices) > 1:
        raise InputError(
            f"{source}: the columns give more than one outcome; set ",
            *(Parameter("columns", choices[0]), " or ", Parameter("columns", choices[1])),
        )
    return forms[0]


def validate_cells(rows: pd.DataFrame, input_form: str, roles: Mapping[str, str], source: str) -> None:
    def require_valid(role: str, is_valid: pd.Series, requirement: str) -> None:
        require_cells(is_valid, rows[role], source, roles[role], requirement)

    for role in (*CELL_ROLES, "period", "cluster"):
        if role in rows:
            require_valid(role, rows[role].notna(), "filled in")
    for role in ROLES_BY_FORM[input_form]:
        require_valid(role, np.isfinite(rows[role]), "a finite number")
        if role in ("successes", "trials"):
            require_valid(role, (rows[role] >= 0) & (rows[role] % 1 == 0), "a whole number, 0 or more")
        elif role in ("exposure", "denominator"):
            require_valid(role, rows[role] >= 0, "0 or more")
    for role in roles:
        if role.startswith("covariate"):
            requirement = (
                "a finite number (where it is unknown, give 0 and add a covariate that marks those rows)"
            )
            require_valid(role, np.isfinite(rows[role]), requirement)
    if input_form == "counts over exposure":
        has_exposure = (rows["exposure"] > 0) | (rows["successes"] == 0)
        require_valid("exposure", has_exposure, "above 0 in a row that has events")
    if input_form == "counts":
        require_valid(
            "successes", rows["successes"] <= rows["trials"], f"at most that row's {roles['trials']!r}"
        )
    if input_form == "means":
        require_valid("se", rows["se"] > 0, "above 0")
