"""The test that the allocation to the arms is constant over a column of times."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from carvejax.applications.arms.labels import encode_labels, encode_roles, join_codes

_LEVEL = 1e-3
_BIN_COUNT = 8
# Rows with this many trials summarize many units, so their trials measure the allocation.
_MIN_SUMMARY_SIZE = 30


def does_allocation_vary(rows: pd.DataFrame, times: np.ndarray) -> bool:
    """Return whether Pearson's test finds that the arms' shares of a stage and period depend on `times`.

    The rows of units are compared at equal outcomes. Otherwise a lift would look like a change of allocation
    over any date that depends on the outcome.
    """
    rows = rows.assign(time=times)[~np.isnan(times) & (rows["size"] > 0)]
    if "unit" in rows:
        rows = rows.sort_values("time", kind="stable").drop_duplicates("unit")
    if rows.empty:
        return False
    is_summary = "unit" not in rows and rows["size"].median() >= _MIN_SUMMARY_SIZE
    weights = rows["size"].to_numpy() if is_summary else np.ones(len(rows))
    rows = rows.assign(is_zero=(rows["total"] == 0) & (not is_summary))
    strata = encode_roles(rows, ["experiment", "stage", "period", "is_zero"])
    bins = (rows["time"].groupby(strata).rank(pct=True) * _BIN_COUNT).to_numpy(int)
    arms, bins = join_codes([strata, encode_labels(rows["arm"])]), join_codes([strata, bins])

    def sum_weights(codes: np.ndarray) -> np.ndarray:
        return np.bincount(codes, weights)[codes]

    def count_labels(codes: np.ndarray) -> np.ndarray:
        return np.bincount(strata, weights / sum_weights(codes))

    sizes = np.bincount(strata, weights)
    ratios = sum_weights(join_codes([arms, bins])) / (sum_weights(arms) * sum_weights(bins))
    # With n - 1 in place of n, the statistic's mean equals its degrees of freedom in small strata too.
    statistics = (sizes - 1) * (np.bincount(strata, weights * ratios) - 1)
    df = ((count_labels(arms) - 1) * (count_labels(bins) - 1)).round()
    experiments = rows["experiment"].groupby(strata).first().to_numpy()
    tests = pd.DataFrame({"df": df, "statistic": statistics})[df > 0].groupby(experiments[df > 0]).sum()
    if tests.empty:
        return False
    smallest_pvalue = len(tests) * chdtrc(tests["df"], tests["statistic"]).min()
    return bool(min(smallest_pvalue, chdtrc(*tests.sum())) < _LEVEL)
