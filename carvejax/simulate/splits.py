"""The study of Figure 2: interval lengths over repeated random splits of one data set."""

import warnings
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from carvejax.api.lasso import carve_lasso
from carvejax.data.validation import validate_finite_vector, validate_integer
from carvejax.errors import CarvingWarning, SolverError


def split_lengths(
    X: Any,
    y: Any,
    pilots: ArrayLike = (0.5, 0.6, 0.7, 0.8, 0.9),
    splits: int = 50,
    *,
    level: float = 0.95,
    seed: int = 0,
    **options: Any,
) -> pd.DataFrame:
    """Return the lengths of the carved and the split intervals, over random splits at each pilot fraction.

    `options` go to `carve_lasso`. There is a row for each interval, with columns pilot, split, name,
    method and length. A split with no intervals has one row, whose method is "empty" or "failed".
    """
    splits = validate_integer("splits", splits)
    first_seed, rows = validate_integer("seed", seed, 0) * splits, list[tuple]()
    for pilot, split in product(validate_finite_vector("pilots", pilots).tolist(), range(splits)):
        try:
            table = carve_lasso(X, y, pilot, seed=first_seed + split, **options).summary(level)
        except SolverError as error:
            warnings.warn(f"Split {split} at pilot={pilot} is counted as failed. {error}", CarvingWarning, 2)
            rows.append((pilot, split, None, "failed", np.nan))
            continue
        if table.empty:
            rows.append((pilot, split, None, "empty", np.nan))
        for method, prefix in (("carve", ""), ("split", "split_")):
            lengths = table[f"{prefix}upper"] - table[f"{prefix}lower"]
            rows += [(pilot, split, name, method, length) for name, length in lengths.items()]
    return pd.DataFrame(rows, columns=["pilot", "split", "name", "method", "length"])
