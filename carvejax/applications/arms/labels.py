"""The words of column names, and integer codes for the labels of columns."""

import re
from collections.abc import Iterable
from functools import reduce

import numpy as np
import pandas as pd

from carvejax.io.names import normalize_name

CELL_ROLES = ["experiment", "arm", "stage"]
IDENTIFIER_WORDS = {"id", "index", "number", "num", "no", "key", "uuid"}


def split_words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", normalize_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))))


def encode_labels(column: pd.Series) -> np.ndarray:
    """Return an integer code for each label. Cells that cannot be hashed, such as lists, are text."""
    try:
        return pd.factorize(column, use_na_sentinel=False)[0]
    except TypeError:
        return pd.factorize(column.astype(str), use_na_sentinel=False)[0]


def encode_roles(rows: pd.DataFrame, roles: Iterable[str]) -> np.ndarray:
    """Return a code for each combination of labels in those of `roles` that `rows` has."""
    return join_codes([encode_labels(rows[role]) for role in roles if role in rows])


def join_codes(columns: list[np.ndarray]) -> np.ndarray:
    """Return a code for each combination of the codes in `columns`, numbered from 0 in lexical order."""
    return reduce(lambda left, right: pd.factorize(left * (right.max() + 1) + right, sort=True)[0], columns)


def varies_within(groups: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether any group has several labels. Both arguments are codes."""
    return bool(join_codes([groups, labels]).max() > groups.max())


def are_shared_by_arms(rows: pd.DataFrame, labels: np.ndarray) -> bool:
    """Return whether most pilot rows have a label that another arm of their experiment has too."""
    pilot_rows = rows.assign(label=labels)[rows["stage"] == "pilot"]
    return bool((pilot_rows.groupby(["experiment", "label"])["arm"].transform("nunique") > 1).mean() > 0.5)
