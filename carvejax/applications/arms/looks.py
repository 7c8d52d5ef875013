"""The merging of all the stages that select into one pilot.

The differences between those stages are independent of their pooled mean. Given them, passing every look is
one bound on that mean, so the analysis of two stages applies. The merged stages are compared as periods.
"""

import numpy as np
import pandas as pd

from carvejax.applications.arms.estimates import get_stage_values
from carvejax.errors import InputError, format_name_list


def _reject_gaps(records: pd.DataFrame, source: str) -> None:
    has_data = get_stage_values(records, "size") > 0
    has_gap = (np.diff(has_data.astype(int), axis=0, prepend=0) > 0).sum(0) > 1
    if has_gap.any():
        names = [f"{experiment}: {arm}" if experiment else arm for experiment, arm in records.index[has_gap]]
        raise InputError(
            f"{source}: {format_name_list(names, 5)} lacks a stage but has a later one; add the missing "
            "rows, or "
            "delete the later ones if the arm was dropped"
        )


def _merge_records(records: pd.DataFrame) -> pd.DataFrame:
    fields = {field: get_stage_values(records, field)[:-1] for field in records.columns.unique(0)}
    sizes, df = fields["size"], fields["df"]
    with np.errstate(divide="ignore", invalid="ignore"):
        weights, spread_weights = sizes / sizes.sum(0), sizes * (df > 0) / (sizes * (df > 0)).sum(0)
        has_spread = (df > 0).any(0)
        merged = {
            "mean": (weights * fields["mean"]).sum(0),
            "dispersion": np.where(
                has_spread, (spread_weights * fields["dispersion"]).sum(0), fields["dispersion"].max(0)
            ),
            "df": np.where(has_spread, 1 / np.where(df > 0, spread_weights**2 / df, 0.0).sum(0), 0.0),
            "shared_variance": (weights**2 * fields.get("shared_variance", 0.0)).sum(0),
        }
    columns = [
        column
        for field, values in fields.items()
        for column in (
            np.where(sizes.any(0), merged.get(field, values.sum(0)), np.nan),
            records[field, "fresh"],
        )
    ]
    return pd.DataFrame(
        np.transpose(columns), records.index, pd.MultiIndex.from_product([fields, ["pilot", "fresh"]])
    )


def merge_selecting_stages(
    records: pd.DataFrame, periods: pd.DataFrame | None, source: str
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return the records and the periods of the stages "pilot" and "fresh"."""
    if records.columns.levshape[1] <= 2:
        return records, periods
    _reject_gaps(records, source)
    if periods is None:
        periods = (
            records.stack().rename_axis([*records.index.names, "stage"]).dropna(subset="size").reset_index()
        )
        periods = periods.assign(total=periods["mean"] * periods["size"], row_count=1, period=0)
    periods = periods.assign(
        period=periods.groupby(["stage", "period"]).ngroup(),
        stage=np.where(periods["stage"] == "fresh", "fresh", "pilot"),
    )
    return _merge_records(records), periods
