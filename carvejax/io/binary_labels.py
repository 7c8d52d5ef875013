"""Coding of a table's column of two labels, such as yes and no, as 1 and 0."""

import pandas as pd

from carvejax.data.binary import BinaryOutcome, encode_binary
from carvejax.data.cell_patterns import looks_numeric
from carvejax.errors import InputError, format_name_list
from carvejax.io.cells import parse_text


def encode_binary_labels(column: pd.Series, source: str) -> BinaryOutcome | None:
    """Return the coding of a column with at most two labels that are not numbers, and otherwise None."""
    if column.dtype.kind not in "Ob":
        return None
    text = parse_text(column)
    labels = {label.casefold() for label in text.dropna().unique()}
    if not 0 < len(labels) <= 2 or any(map(looks_numeric, labels)):
        return None
    try:
        return encode_binary(str(column.name), text)
    except InputError:
        raise InputError(
            f"{source}: column {column.name!r} has {format_name_list(sorted(text.dropna().unique()))}, and "
            "no convention says which is the event; recode the event as 1 and the other label as 0",
            column=column.name,
        ) from None
