"""Validation of a regression's rows, and their assembly into a `Dataset`."""

from typing import Any, NamedTuple

import numpy as np

from carvejax.data import validation
from carvejax.data.frames import Matrix, find_complete_rows
from carvejax.data.offsets import validate_offset
from carvejax.data.ranges import accepts_proportions, check_ranges, find_weighted_rows
from carvejax.data.row_arguments import (
    LABEL_PARAMETERS,
    convert_row_arguments,
)
from carvejax.data.trials import (
    convert_to_proportions,
)
from carvejax.errors import InputError, Parameter
from carvejax.models.base import Dataset, Model, Outcome
from carvejax.numerics.arrays import Array, get_namespace
from carvejax.numerics.groups import number_groups

MIN_ROW_COUNT = 4


class RegressionData(NamedTuple):
    dataset: Dataset
    row_mask: np.ndarray
    """The rows with a weight above 0 and without a missing value."""
    details: dict[str, Any]
    event_label: Any
    """The value that is the event, or None if the outcome has none."""


def are_responses_valid(model: Model, vectors: dict[str, Array]) -> Array:
    """Return whether the responses and the weights are in range, for traced arrays."""
    is_valid = True
    for _, _, is_in_range, _ in check_ranges(model, vectors):
        is_valid = is_valid & is_in_range.all()
    return is_valid


def assemble_dataset(
    X: Array, vectors: dict[str, Array], row_mask: Array, has_proportions: bool = False
) -> Dataset:
    """Return the dataset of `vectors`, which is like the output of `convert_row_arguments`."""
    xp = get_namespace(row_mask, *vectors.values())
    vectors = {name: xp.where(row_mask, values, 0.0) for name, values in vectors.items()}
    y, time = (vectors["event"], vectors["y"]) if "event" in vectors else (vectors["y"], None)
    groups, strata = (vectors[name].astype(int) if name in vectors else None for name in LABEL_PARAMETERS)
    outcome = Outcome(y, vectors.get("offset", xp.zeros(len(y))), xp.ones(len(y)), time)
    outcome = outcome._replace(strata=strata, entry=vectors.get("entry"))
    if has_proportions:
        y, trials, weights = convert_to_proportions(vectors)
        outcome = outcome._replace(y=y, trials=trials, weights=weights, weight_scale=xp.ones(()))
    elif "sample_weight" in vectors:
        outcome = outcome._replace(weights=vectors["sample_weight"], weight_scale=xp.ones(()))
    if groups is not None and outcome.is_weighted:
        # The order of the groups decides the split, so a row of weight 0 must not affect it.
        groups = number_groups(xp.where(row_mask, groups, -1))
    return Dataset(X, outcome, groups)


def _find_analyzed_rows(
    matrices: dict[str, Matrix], vectors: dict[str, Array], weighted_rows: np.ndarray, missing: str
) -> np.ndarray:
    """Return those of `weighted_rows` that have no missing value. One in another row is not an error."""
    if not weighted_rows.all():
        vectors = {name: np.where(weighted_rows, values, 0.0) for name, values in vectors.items()}
    if "failures" in vectors:
        vectors = vectors | {"y": vectors["y"] + vectors["failures"]}
        del vectors["failures"]
    if missing == "raise" and not weighted_rows.all():
        complete_rows = find_complete_rows(matrices, vectors, "drop")
        if complete_rows is None or complete_rows[weighted_rows].all():
            return weighted_rows
    complete_rows = find_complete_rows(matrices, vectors, missing)
    return weighted_rows if complete_rows is None else weighted_rows & complete_rows


def validate_regression_data(
    matrix: Matrix,
    arguments: dict[str, Any],
    model: Model,
    missing: str,
    event_label: Any = None,
    complete_rows: np.ndarray | None = None,
) -> RegressionData:
    """Validate `arguments`, which holds y and any other `ROW_PARAMETERS` in the row order of `matrix`.

    `complete_rows` is the mask of X's complete rows, if X has already been searched for missing values.
    """
    row_count = matrix.values.shape[0]
    vectors, coding = convert_row_arguments(arguments, model, row_count, event_label)
    weighted_rows = find_weighted_rows(vectors)
    row_mask = _find_analyzed_rows(
        {"X": matrix} if complete_rows is None else {}, vectors, weighted_rows, missing
    )
    row_mask = row_mask if complete_rows is None else row_mask & complete_rows
    with np.errstate(invalid="ignore"):
        for check in check_ranges(model, vectors):
            validation.require_elements(*check)
    complete_count, weighted_count = int(np.count_nonzero(row_mask)), int(np.count_nonzero(weighted_rows))
    if weighted_count < min(MIN_ROW_COUNT, row_count):
        raise InputError(
            Parameter(next(name for name in ("sample_weight", "trials", "y") if name in vectors)),
            f" gives {row_count - weighted_count} of the {row_count} rows a weight of zero, and "
            f"carving needs at least {MIN_ROW_COUNT} others.",
        )
    if complete_count < MIN_ROW_COUNT:
        raise InputError(
            Parameter("X"),
            " and ",
            Parameter("y"),
            f" have {complete_count} complete rows (n_samples={complete_count}), and carving needs at least "
            f"{MIN_ROW_COUNT}.",
        )
    dataset = assemble_dataset(matrix.values, vectors, row_mask, accepts_proportions(model, vectors))
    if "offset" in vectors:
        validate_offset(model, dataset, row_mask)
    details: dict[str, Any] = {} if coding is None else {"outcome": coding.description}
    if dataset.outcome.trials is not None and coding is None:
        details["trials"] = round(dataset.outcome.trials.sum())
    if "strata" in vectors:
        stratum_sizes = np.unique_counts(vectors["strata"][row_mask]).counts
        details["strata"] = len(stratum_sizes)
        if singleton_count := int(np.count_nonzero(stratum_sizes == 1)):
            details["strata of one row"] = singleton_count
        if details["strata"] == complete_count:
            raise InputError(
                Parameter("strata"), " has another label in every row, so no rows can be compared. If the ",
                "labels identify subjects, omit it.",
            )  # fmt: skip
    if complete_count < weighted_count:
        details["rows dropped"] = weighted_count - complete_count
    if weighted_count < row_count:
        details["rows of weight 0"] = row_count - weighted_count
    return RegressionData(dataset, row_mask, details, None if coding is None else coding.event_label)
