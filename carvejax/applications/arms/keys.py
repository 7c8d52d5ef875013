"""Columns without a role that distinguish the rows of one arm and stage: periods, units and other keys."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from carvejax.applications.arms.allocation import does_allocation_vary
from carvejax.applications.arms.labels import (
    CELL_ROLES,
    IDENTIFIER_WORDS,
    are_shared_by_arms,
    encode_labels,
    encode_roles,
    join_codes,
    split_words,
    varies_within,
)
from carvejax.applications.arms.periods import TimeColumn, choose_period_columns, read_time_column
from carvejax.applications.arms.units import (
    encode_units,
    find_unit_columns,
    is_identifier_name,
    is_person_name,
)
from carvejax.errors import InputError, MessagePart, Parameter
from carvejax.io.source import FILE_TYPES, convert_to_table_file
from carvejax.io.tables import TableLike, convert_to_frame, read_columns

_EXPERIMENT_WORDS = {"experiment", "exp", "expt", "test", "ab", "abtest", "study", "campaign", "rollout"}
_EXPERIMENT_WORDS |= {"metric", "kpi", "goal", "endpoint", "feature", "flag", "toggle"}
_KEY_WORDS = IDENTIFIER_WORDS | {"name", "type", "slug", "code", "label", "title"}
# These name an experiment beside any other words, such as a vendor's name.
_EXPERIMENT_PHRASES = [{"ab", "test"}, {"a", "b", "test"}, {"feature", "flag"}, {"flag", "key"}]
_EXPERIMENT_PHRASES += [{"experiment", word} for word in ("id", "key", "name")]


def read_other_columns(table: TableLike, role_column_names: Collection[str]) -> pd.DataFrame:
    """Return the named columns that have no role, with the index that `read_role_columns` gives."""

    def find_indices(names: list[str]) -> list[int]:
        return [index for index, name in enumerate(names) if name and name not in role_column_names]

    if isinstance(table, FILE_TYPES):
        frame = read_columns(convert_to_table_file(table), lambda names: (find_indices(names),) * 2)
    else:
        frame = convert_to_frame(table).reset_index(drop=True).rename(columns=str)
        frame = frame.iloc[:, find_indices(list(frame))]
    return frame.loc[:, ~frame.columns.duplicated()]


def assign_keys(
    rows: pd.DataFrame, other_columns: pd.DataFrame, roles: Mapping[str, str], source: str
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return `rows` with the codes of its `period` and `unit`, if any, and `roles` with their columns.

    Raise `InputError` if ignoring one of `other_columns` could bias the result.
    """
    roles = dict(roles)
    times = [time for name, column in other_columns.items() if (time := read_time_column(name, column))]
    other_columns = other_columns.drop(columns=[time.name for time in times])
    periods = choose_period_columns(rows, times, "value" in roles)
    if "period" in rows and (period := read_time_column(roles["period"], rows["period"], is_period=True)):
        periods.append(period)
    if periods:
        rows = rows.assign(period=join_codes([period.encode_values() for period in periods]))
        roles["period"] = " and ".join(period.name for period in periods)
    if key_name := _find_unexplained_key(rows, other_columns, times):
        raise _build_key_error(key_name, roles, source)
    if "mean" in roles:
        return rows, roles

    unit_columns = find_unit_columns(rows, other_columns)
    if "unit" in rows and not _labels_only_rows(rows, roles["unit"]):
        unit_columns = {roles["unit"]: rows["unit"]}
    if "cluster" in rows:
        unit_columns = {roles.pop("cluster"): rows["cluster"]}
    else:
        unit_columns |= _find_cluster_columns(rows, other_columns)
    role = "cluster" if "cluster" in rows else "unit"
    rows = rows.drop(columns=["unit", "cluster"], errors="ignore")
    if unit_columns:
        roles[role], rows["unit"] = encode_units(rows, unit_columns, source)
    # Within a day, the allocation can depend on another date only through the arms' effects.
    if not any(period.resolves_days for period in periods):
        for time in times:
            if does_allocation_vary(rows, time.values):
                raise _build_allocation_error(time, source)
    return rows, roles


def _find_cluster_columns(rows: pd.DataFrame, other_columns: pd.DataFrame) -> dict[str, pd.Series]:
    """Return the columns that are named as clusters, unless the arms share their labels."""
    return {
        name: column
        for name, column in other_columns.items()
        if split_words(name) - IDENTIFIER_WORDS == {"cluster"}
        and not are_shared_by_arms(rows, encode_labels(column))
    }


def _labels_only_rows(rows: pd.DataFrame, name: str) -> bool:
    """Return whether the column `unit` holds dates or labels common to the arms, which identify no unit."""
    return not is_person_name(name) and (
        are_shared_by_arms(rows, encode_labels(rows["unit"]))
        or read_time_column(name, rows["unit"]) is not None
    )


def _find_unexplained_key(
    rows: pd.DataFrame, other_columns: pd.DataFrame, times: list[TimeColumn]
) -> str | None:
    """Return the name of a column that may separate experiments whose rows would be added together.

    Such a column has several labels in one arm and stage. It is either named like an experiment, or the
    arms share its labels and it identifies rows that the periods and units do not. An attribute of units,
    such as a user's country, does neither.
    """
    if other_columns.columns.empty:
        return None
    cells = encode_roles(rows, CELL_ROLES)
    codes = {name: encode_labels(column) for name, column in other_columns.items()}
    for name, column in other_columns.items():
        if _is_experiment_key(name, column) and varies_within(cells, codes[name]):
            return name

    key = encode_roles(rows, [*CELL_ROLES, "period", "unit", "cluster"])
    unit_codes = [codes.pop(name) for name in list(codes) if is_identifier_name(name, codes[name].max() + 1)]
    time_codes = [time.encode_values() for time in times]
    text_names = [name for name in codes if not _is_numeric(other_columns[name])]
    # A row number or an arrival time identifies every row, so the columns are first tried without them.
    for known_codes in ([], time_codes, time_codes + unit_codes):
        known_key = join_codes([key, *known_codes])
        if known_key.max() + 1 == len(rows):
            return None
        for names in filter(None, [*([name] for name in codes), text_names]):
            labels = join_codes([codes[name] for name in names])
            if join_codes([known_key, labels]).max() + 1 == len(rows) and are_shared_by_arms(rows, labels):
                return next(name for name in names if varies_within(known_key, codes[name]))
    return None


def _is_experiment_key(name: str, column: pd.Series) -> bool:
    words = split_words(name)
    # Alone, these are also the names of a covariate and of an indicator.
    if words == {"flag"} or (words == {"feature"} and _is_numeric(column)):
        return False
    return any(phrase <= words for phrase in _EXPERIMENT_PHRASES) or (
        bool(words & _EXPERIMENT_WORDS) and words <= _EXPERIMENT_WORDS | _KEY_WORDS
    )


def _is_numeric(column: pd.Series) -> bool:
    return bool(pd.to_numeric(column.dropna().head(100).astype(str), errors="coerce").notna().all())


def _build_key_error(name: str, roles: Mapping[str, str], source: str) -> InputError:
    remedy: list[MessagePart] = (
        [f"join it with column {roles['experiment']!r} to analyze its labels separately"]
        if "experiment" in roles
        else ["set ", Parameter("columns", {"experiment": name}), " to analyze its labels separately"]
    )
    if "mean" not in roles:
        remedy += [
            ", or set ",
            Parameter("columns", {"period": name}),
            " to compare the arms within them, or ",
        ]
        remedy += [Parameter("columns", {"unit": name}), " to treat the rows as independent units"]
    cause = f"{source}: column {name!r} has no role, but it separates the rows of one arm and stage; "
    return InputError(cause, *remedy, column=name)


def _build_allocation_error(time: TimeColumn, source: str) -> InputError:
    period = "COLUMN" if np.isnan(time.values).any() else time.name
    return InputError(
        f"{source}: the allocation to the arms varies over column {time.name!r}, which is not known to be "
        "the time of assignment; set ",
        Parameter("columns", {"period": period}),
        " if that column holds it, or ",
        Parameter("columns", {"unit": time.name}),
        " to ignore the times",
        column=time.name,
    )
