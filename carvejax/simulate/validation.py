"""Argument validation that several designs and studies share."""

from numbers import Real
from typing import Any

from carvejax.data.validation import validate_open_interval
from carvejax.errors import InputError, Parameter

MAX_ELEMENT_COUNT = 10**8


def compute_pilot_row_count(n: int, pilot: Any, allows_all_rows: bool = False) -> int:
    """Return the fraction `pilot` of `n` rows, rounded. Each stage must have at least 2 rows."""
    if allows_all_rows and isinstance(pilot, Real) and pilot == 1:
        return n
    row_count = int(validate_open_interval("pilot", pilot, 0, 1) * n + 0.5)
    if not 2 <= row_count <= n - 2:
        raise InputError(
            Parameter("pilot", pilot),
            " with ",
            Parameter("n", n),
            f" gives {row_count} pilot and {n - row_count} fresh rows; each stage must have at least 2.",
        )
    return row_count


def validate_element_count(row_count: int, column_count: int) -> int:
    """Return `row_count * column_count`, which must not exceed `MAX_ELEMENT_COUNT`."""
    if row_count * column_count > MAX_ELEMENT_COUNT:
        raise InputError(
            f"One replicate would have {row_count:,} by {column_count:,} elements, and the limit is "
            f"{MAX_ELEMENT_COUNT:,}. Reduce ",
            Parameter("n"),
            " or the number of columns, or simulate summary statistics with TwoStage.",
        )
    return row_count * column_count
