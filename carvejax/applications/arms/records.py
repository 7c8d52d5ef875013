"""Aggregation of raw rows, means or counts to one record for each arm and stage."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from carvejax.applications.arms.covariates import adjust_for_covariates
from carvejax.applications.arms.cumulative import are_counts_cumulative
from carvejax.applications.arms.dispersion import aggregate_counts, aggregate_values
from carvejax.applications.arms.forms import (
    ALIASES,
    ROLES_BY_FORM,
    choose_aliases,
    choose_input_form,
    validate_cells,
)
from carvejax.applications.arms.keys import assign_keys, read_other_columns
from carvejax.applications.arms.labels import CELL_ROLES
from carvejax.applications.arms.looks import merge_selecting_stages
from carvejax.applications.arms.stages import StageOrder, assign_stages, reject_unassigned_stage
from carvejax.applications.arms.units import sum_unit_rows
from carvejax.data.cell_patterns import normalize_label
from carvejax.errors import InputError, Parameter, format_name_list
from carvejax.io.cells import require_cells
from carvejax.io.names import normalize_name
from carvejax.io.tables import TableLike, read_role_columns, require_roles

_KEY_ROLES = ("period", "unit", "cluster")
# Events over exposure are analysed as successes in so many trials that no rate is above this. The binomial
# variance is then Poisson's to six digits.
_MAX_POISSON_RATE = 1e-6


@dataclass(frozen=True)
class ArmTable:
    """The records of a table of experiments.

    Attributes
    ----------
    records : DataFrame
        One row for each (experiment, arm), with columns (field, stage); NaN where an arm lacks a stage.
        The fields are `mean`, `size`, `dispersion` and its degrees of freedom `df`. The mean's variance is
        dispersion / size, times mean (1 - mean) for counts. Counts also have `successes`, and adjusted
        outcomes have `shared_variance`.
    unadjusted_records : DataFrame or None
        The same without the adjustment for covariates, if there is one.
    table : DataFrame
        `records`, with all the stages but the last merged into "pilot".
    periods : DataFrame or None
        The `total`, `size` and `row_count` of each experiment, arm, stage of `table`, and period.
    roles : dict
        The name of the column that has each role.
    labels : dict
        The label of the `pilot` or of the `stages`, and the `event` of a binary `value`.
    scale : float
        A mean in the user's units, over that in the records.
    """

    input_form: str
    records: pd.DataFrame
    unadjusted_records: pd.DataFrame | None
    table: pd.DataFrame
    periods: pd.DataFrame | None
    source: str
    roles: dict[str, str]
    labels: dict[str, str]
    scale: float

    @property
    def is_rate(self) -> bool:
        return self.input_form.startswith("counts")

    @property
    def stage_count(self) -> int:
        return self.records.columns.levshape[1]


def read_arms(
    table: TableLike, columns: Mapping[str, str], order: StageOrder, covariates: Sequence[str]
) -> ArmTable:
    covariate_roles = {f"covariate {index + 1}": name for index, name in enumerate(covariates)}
    # Over an exposure, the counts are called events.
    columns = {
        "successes" if role == "events" else role: name for role, name in columns.items()
    } | covariate_roles
    rows, column_names, source = read_role_columns(
        table,
        partial(choose_aliases, columns=columns),
        columns,
        (*CELL_ROLES, *_KEY_ROLES),
        binary_roles=["value", *covariate_roles],
    )
    require_roles(rows, ["arm"], source)
    for name in covariates:
        if normalize_name(name) in ALIASES["value"] and not {"value", "successes", "numerator"} & set(rows):
            raise InputError(
                f"{source}: column {name!r} is the outcome; remove it from ", Parameter("covariates")
            )
    input_form = choose_input_form(rows, columns, column_names, source)
    used_roles = (*CELL_ROLES, *ROLES_BY_FORM[input_form], *_KEY_ROLES, *covariate_roles)
    roles = {role: column_names[role] for role in used_roles if role in rows}
    validate_cells(rows, input_form, roles, source)
    if covariates and input_form == "means":
        raise InputError(
            f"{source}: ", Parameter("covariates"), " needs a row for each unit, not means and se"
        )
    rows["stage"], stage_names, labels = assign_stages(
        rows.get("stage"), roles.get("stage", ""), order, source
    )
    total_role, *size_role = ROLES_BY_FORM[input_form]
    rows = rows.assign(
        total=rows[total_role], size=1.0 if input_form in ("rows", "means") else rows[size_role[0]]
    )
    if input_form == "rows" and rows["value"].isin([0, 1]).all():
        input_form = "counts"
        labels["event"] = rows.attrs["events"].get("value", "1 against 0")
    # An adjusted count is no longer a whole number.
    if covariates and input_form.startswith("counts"):
        input_form = "rows" if "value" in roles else "ratios"

    rows = rows.assign(experiment=rows.get("experiment", ""), arm=_unify_spellings(rows["arm"]))
    # Grouping is several times faster on codes than on text.
    rows = rows.astype(dict.fromkeys(CELL_ROLES, "category"))
    is_repeated = rows.duplicated(CELL_ROLES)
    if not is_repeated.any():
        rows = rows.drop(columns=list(_KEY_ROLES), errors="ignore")
    else:
        other_columns = read_other_columns(table, column_names.values())
        if "stage" not in roles:
            reject_unassigned_stage(rows, other_columns, source)
        rows, roles = assign_keys(rows, other_columns, roles, source)
        if input_form == "means":
            requirement = (
                "given once for each stage of an experiment, so combine each stage's rows into one mean and "
                "se, or give counts or raw values, which may have a row for each day"
            )
            require_cells(~is_repeated, rows["arm"], source, roles["arm"], requirement)
    scale = _compute_exposure_scale(rows) if input_form == "counts over exposure" else 1.0
    rows = rows.assign(size=rows["size"] * scale)
    if is_repeated.any() and "successes" in roles and not covariates:
        _reject_cumulative_counts(rows, roles, source)

    rows = rows.assign(row_count=1)
    rows = sum_unit_rows(rows, list(covariate_roles)) if "unit" in rows else rows
    rows = _drop_empty_cells(rows, source)
    unadjusted = None
    if covariates:
        unadjusted = _spread_stages(_aggregate_rows(rows, input_form), stage_names)
        adjustment = adjust_for_covariates(rows, list(covariate_roles), source)
        rows = rows.assign(
            total=adjustment.totals,
            inflation=adjustment.inflation,
            shared_variance=adjustment.shared_variance,
        )
    records = _spread_stages(_aggregate_rows(rows, input_form), stage_names)
    merged, periods = merge_selecting_stages(records, _aggregate_periods(rows), source)
    return ArmTable(input_form, records, unadjusted, merged, periods, source, roles, labels, scale)


def _compute_exposure_scale(rows: pd.DataFrame) -> float:
    sums = rows.groupby(CELL_ROLES)[["total", "size"]].sum().query("size > 0")
    return float(((sums["total"] + 1) / sums["size"]).max() / _MAX_POISSON_RATE) if len(sums) else 1.0


def _drop_empty_cells(rows: pd.DataFrame, source: str) -> pd.DataFrame:
    """Remove the rows that hold nothing. A unit may have a denominator of 0, but not a whole arm."""
    if (rows["size"] > 0).all():
        return rows
    rows = rows[(rows["size"] > 0) | (rows["total"] != 0)]
    is_undefined = rows.groupby(CELL_ROLES)["size"].transform("sum") == 0
    if is_undefined.any():
        names = format_name_list(rows.loc[is_undefined, "arm"].unique(), 5)
        raise InputError(
            f"{source}: the denominators of {names} are all 0 in a stage, so there is no ratio; remove them"
        )
    return rows


def _spread_stages(records: pd.DataFrame, stage_names: Sequence[str]) -> pd.DataFrame:
    records = records.reset_index().astype(dict.fromkeys(CELL_ROLES, str)).set_index(CELL_ROLES)
    return records.unstack("stage").reindex(columns=pd.MultiIndex.from_product([records, stage_names]))


def _reject_cumulative_counts(rows: pd.DataFrame, roles: Mapping[str, str], source: str) -> None:
    if are_counts_cumulative(rows):
        size_name = roles.get("trials", roles.get("exposure"))
        raise InputError(
            f"{source}: columns {roles['successes']!r} and {size_name!r} hold running totals, which "
            "count each trial several times; give each period's own counts, or only the last row of each "
            "arm and stage",
            column=roles["successes"],
        )


def _unify_spellings(labels: pd.Series) -> pd.Series:
    """Replace labels such as "Control" and "control" by their most common spelling."""
    counts = labels.value_counts().sort_index().sort_values(kind="stable")
    most_common = {normalize_label(label): label for label in counts.index}
    return labels.map({label: most_common[normalize_label(label)] for label in counts.index})


def _aggregate_rows(rows: pd.DataFrame, input_form: str) -> pd.DataFrame:
    """Return the records of each arm and stage."""
    if input_form == "means":
        records = rows.assign(size=rows["se"] ** -2, dispersion=1.0, df=np.inf)
        return records.set_index(CELL_ROLES)[["mean", "size", "dispersion", "df"]]
    groups = rows.groupby(CELL_ROLES)
    records = (aggregate_counts if input_form.startswith("counts") else aggregate_values)(groups)
    if "inflation" not in rows:
        return records
    inflation, shared_variance = groups[["inflation", "shared_variance"]].first().to_numpy().T
    return records.assign(dispersion=records["dispersion"] * inflation, shared_variance=shared_variance)


def _aggregate_periods(rows: pd.DataFrame) -> pd.DataFrame | None:
    if "period" not in rows:
        return None
    groups = rows.assign(row_count=1).groupby([*CELL_ROLES, "period"], as_index=False)
    periods = groups[["total", "size", "row_count"]].sum()
    return periods.astype(dict.fromkeys(CELL_ROLES, str))
