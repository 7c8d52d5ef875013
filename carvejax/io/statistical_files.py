"""Loading of Stata, SPSS and SAS files, with their value labels and missing values."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
lazy import pyreadstat

from carvejax.errors import InputError
from carvejax.io.layout import Layout
from carvejax.io.source import (
    STATISTICAL_READERS,
    CellLoader,
    TableFile,
    build_read_error,
    validate_cell_count,
)

_NONRESPONSE_LABEL = re.compile(
    r"refus|declin|n.?t know|unknown|missing|no answer|not (applicable|answered|asked)|^(dk|n/?a)$",
    re.IGNORECASE,
)
_XPORT_RECORD_BYTES = 80


def open_statistical_file(file: TableFile) -> tuple[Layout, CellLoader]:
    reader_name = STATISTICAL_READERS[file.path.suffix.lower()]
    # A transport file does not store its row count, so only its size shows that it is truncated.
    if reader_name == "read_xport" and file.path.stat().st_size % _XPORT_RECORD_BYTES:
        raise InputError(f"{file}: the file is truncated, or is not a SAS transport file; copy it again")

    def read_file(**options: Any) -> tuple[pd.DataFrame, Any]:
        encoding = {"encoding": file.encoding} if file.encoding and reader_name != "read_por" else {}
        try:
            return getattr(pyreadstat, reader_name)(file.path, **encoding, **options)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError) as error:
            raise build_read_error(file, error) from None

    _, metadata = read_file(metadataonly=True)
    names = metadata.column_names

    def load_cells(indices: list[int], text_indices: list[int]) -> pd.DataFrame:
        validate_cell_count(metadata.number_rows or 0, len(indices), file)
        # pyreadstat returns user-defined missing values as NaN.
        frame, _ = read_file(usecols=[names[index] for index in indices])
        frame = frame.infer_objects()
        if len(frame) < (metadata.number_rows or 0):
            raise InputError(f"{file}: only {len(frame):,} of {metadata.number_rows:,} rows can be read")
        for name, labels in metadata.variable_value_labels.items():
            if name in frame:
                frame[name] = _apply_value_labels(frame[name], labels)
        return frame[[names[index] for index in indices]].set_axis(indices, axis=1)

    return Layout(names, 0, (), is_typed=True), load_cells


def _apply_value_labels(column: pd.Series, labels: Mapping[Any, str]) -> pd.Series:
    """Return a categorical column in the order of the codes if every value has a label.

    In any other column, the labels of a scale's endpoints are ignored. A code such as 99 for "Refused" is
    replaced by its label, so that it cannot be analysed as a measurement.
    """
    codes = sorted(column.replace("", np.nan).dropna().unique())
    unlabelled = [code for code in codes if code not in labels]
    if not unlabelled or column.dtype.kind not in "iuf":
        texts = [labels.get(code, code) for code in codes]
        if len(set(texts)) < len(texts):
            texts = [f"{text} ({code})" for code, text in zip(codes, texts, strict=True)]
        # Only 0 and 1 say which level is the event: surveys often code yes as 1 and no as 2.
        values = pd.Categorical.from_codes(
            pd.Index(codes).get_indexer(column), texts, ordered=codes == [0, 1]
        )
        return pd.Series(values, index=column.index)
    special_labels = {
        code: labels[code]
        for code in codes
        if code in labels
        and (_NONRESPONSE_LABEL.search(labels[code]) or not unlabelled[0] - 1 <= code <= unlabelled[-1] + 1)
    }
    return column.astype(object).replace(special_labels) if special_labels else column
