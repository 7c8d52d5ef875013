"""Validation of arguments, with errors that name the parameter, the value and the remedy."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
lazy from scipy.linalg import lapack

from carvejax.errors import InputError, MessagePart, Parameter, Row

MAX_CORRELATED = 20_000
MAX_MAGNITUDE = 1e150
"""Squares of larger values, summed over rows, can overflow float64 (maximum 1.8e308)."""


def is_pandas(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] == "pandas"


def convert_to_numbers(name: str, value: Any) -> np.ndarray:
    """Return `value` as a float64 array, with NaN for masked and missing elements."""
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(float), np.nan)
    try:
        value = value if is_pandas(value) else np.asarray(value)
        for dtype in set(value.dtypes) if hasattr(value, "columns") else [value.dtype]:
            # NumPy would drop an imaginary part, and turn a date into an integer and NaT into -9e18.
            if dtype.kind in "cmM":
                raise TypeError(f"it has the type {dtype}; convert it to real numbers")
        return value.to_numpy(float, na_value=np.nan) if is_pandas(value) else np.asarray(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(Parameter(name), f" must hold only numbers ({error}).") from None


def require_elements(
    name: str,
    values: np.ndarray,
    is_valid: Any,
    requirement: str,
    row_labels: Any = None,
    *,
    column: Any = None,
    subject: str = "",
) -> None:
    """Raise `InputError` for the first element of `values` at which `is_valid` is False.

    The message reads "{name} column {column}{subject} must be {requirement}".
    """
    if is_valid.all():
        return
    index = np.unravel_index(np.argmin(is_valid), is_valid.shape)
    location: list[MessagePart] = [Row(int(index[0]))]
    subject = subject if column is None else f" column {column!r}{subject}"
    if is_valid.ndim > 1:
        column = int(index[1])
        location.append(f", column {column}")
    elif row_labels is not None:
        location.append(f" ({row_labels[index[0]]})")
    other_count = is_valid.size - np.count_nonzero(is_valid) - 1
    raise InputError(
        Parameter(name),
        f"{subject} must be {requirement}, but is {values[index]} at ",
        *location,
        f"{f' (and {other_count} more)' if other_count else ''}. Correct or remove it.",
        column=column,
    )


def validate_vector(name: str, value: Any, length: int | None = None, reference: str = "") -> np.ndarray:
    """Return a one-dimensional array as long as `reference`. A scalar is repeated `length` times."""
    numbers = convert_to_numbers(name, value)
    if numbers.ndim == 0:
        return np.full(1 if length is None else length, numbers)
    if numbers.ndim == 2 and numbers.shape[1] == 1:
        numbers = numbers[:, 0]
    if numbers.ndim != 1:
        raise InputError(Parameter(name), f" must be one-dimensional, but has shape {numbers.shape}.")
    validate_length(name, len(numbers), length, reference)
    return numbers


def validate_traced_vector(name: str, value: Any, length: int, reference: str) -> Any:
    """Return a JAX array as floats of shape (length,). Its values cannot be checked."""
    if value.shape not in ((length,), (length, 1)):
        raise InputError(
            Parameter(name), f" must have shape ({length},) to match {reference}; got {value.shape}."
        )
    return value.reshape(length).astype(float)


def validate_finite_vector(
    name: str, value: Any, length: int | None = None, positive: bool = False
) -> np.ndarray:
    """Return a copy of a non-empty vector of finite numbers, one for each of `length` effects."""
    numbers = validate_vector(name, value, length, "effects")
    if not len(numbers):
        raise InputError(Parameter(name), " is empty; give at least one number.")
    require_elements(name, numbers, np.isfinite(numbers), "finite")
    require_elements(name, numbers, (numbers > 0) | (not positive), "above 0")
    return np.array(numbers)


def validate_length(name: str, length: int, expected_length: int | None, reference: str) -> None:
    if expected_length is not None and length != expected_length:
        raise InputError(
            Parameter(name),
            f" has length {length}, but {reference} has {expected_length}. The lengths must be equal.",
        )


def _is_real(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def validate_positive_number(name: str, value: Any) -> float:
    if not _is_real(value) or not 0 < float(value) < np.inf:
        raise InputError(Parameter(name), f" must be a finite number above 0; got {value!r}.")
    return float(value)


def validate_open_interval(name: str, value: Any, lower: float, upper: float) -> float:
    if not _is_real(value) or not lower < float(value) < upper:
        raise InputError(
            Parameter(name), f" must be a number strictly between {lower:g} and {upper:g}; got {value!r}."
        )
    return float(value)


def validate_integer(name: str, value: Any, minimum: int = 1, maximum: float = np.inf) -> int:
    is_integer = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not is_integer or not minimum <= value <= maximum:
        limits = f"at least {minimum}" if maximum == np.inf else f"from {minimum} to {maximum:,}"
        raise InputError(Parameter(name), f" must be a whole number, {limits}; got {value!r}.")
    return int(value)


def validate_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise InputError(Parameter(name), f" must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def validate_confidence_level(level: Any) -> float:
    if not _is_real(level) or not 0 < float(level) < 1:
        raise InputError(
            Parameter("level"), f" must lie strictly between 0 and 1, such as 0.95; got {level!r}."
        )
    return float(level)


def find_indefinite_row(matrix: np.ndarray, ridge: float) -> int | None:
    """Return the first row at which the Cholesky factorisation of `matrix + ridge * I` fails."""
    shifted = np.array(matrix, order="F")
    shifted.flat[:: len(matrix) + 1] += ridge
    info = lapack.dpotrf(shifted, lower=True, overwrite_a=True, clean=False)[1]
    return info - 1 if info else None


def validate_correlation(name: str, value: Any, size: int) -> np.ndarray:
    """Return a positive semi-definite correlation matrix of shape `(size, size)`."""
    if size > MAX_CORRELATED:
        raise InputError(
            Parameter(name),
            f" can cover at most {MAX_CORRELATED:,} effects; got {size:,}. Analyse independent blocks apart.",
        )
    corr = convert_to_numbers(name, value)
    if corr.shape != (size, size):
        raise InputError(Parameter(name), f" must have shape ({size}, {size}); got {corr.shape}.")
    require_elements(name, corr, np.isfinite(corr), "finite")
    # 1e-6 is the rounding error of a matrix that was saved with six decimals.
    require_elements(name, corr, np.abs(corr - corr.T) <= 1e-6, "symmetric")
    diagonal = np.diagonal(corr)
    is_unit = np.abs(diagonal - 1) <= 1e-6
    require_elements(name, diagonal, is_unit, "1 (a correlation matrix)", subject="'s diagonal")
    row = find_indefinite_row(corr, 1e-6)
    if row is not None:
        raise InputError(
            Parameter(name),
            " is not positive semi-definite: ",
            Row(row),
            " cannot have those correlations with the rows before it. Compute all its entries from the same "
            "observations, at full precision.",
        )
    return corr
