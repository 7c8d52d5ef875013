"""Validation of the `pilot` option, and of the stages that it gives."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from carvejax.data import validation
from carvejax.data.frames import convert_from_polars
from carvejax.errors import InputError, Parameter
from carvejax.models.base import Dataset, Model
from carvejax.numerics.arrays import Array, get_namespace
from carvejax.numerics.groups import find_units
from carvejax.sampling.base import Stages

MIN_STAGE_UNITS = 2


def validate_pilot(name: str, pilot: Any, row_count: int, reference: str) -> np.ndarray:
    """Return a fraction as an array with no axes, or a boolean mask as long as `reference`."""
    if isinstance(pilot, Real):
        if not 0 < float(pilot) < 1:
            raise InputError(
                Parameter(name),
                f" must be a fraction strictly between 0 and 1, or a row mask; got {pilot!r}.",
            )
        return np.asarray(pilot, float)
    mask = validation.validate_vector(name, convert_from_polars(pilot), row_count, reference)
    validation.require_elements(name, mask, (mask == 0) | (mask == 1), "a mask of True and False")
    return mask == 1


class _StageCounts(NamedTuple):
    unit_count: Array
    has_events: Array
    has_non_events: Array


def _count_stage(row_mask: Array, model: Model | None, data: Dataset | None) -> _StageCounts:
    if model is None or data is None:
        return _StageCounts(row_mask.sum(), True, True)
    y, response_type = data.outcome.y, model.response_type
    return _StageCounts(
        find_units(row_mask, data.groups).sum(),
        response_type == "continuous" or (row_mask & (y > 0)).any(),
        response_type != "binary" or (row_mask & (y < 1)).any(),
    )


def _find_divided_rows(stages: Stages, groups: Array) -> Array:
    """Return the fresh rows whose group is also in the pilot."""
    return (
        stages.fresh_mask
        & get_namespace(groups, stages.pilot_mask).asarray(find_units(stages.pilot_mask, groups))[groups]
    )


def _get_stage_masks(stages: Stages) -> dict[str, Array]:
    """Return the sets of rows that must each support a fit."""
    if stages.is_row_split:
        return {"pilot": stages.pilot_mask, "fresh": stages.fresh_mask}
    return {} if stages.has_selection else {"complete": stages.pilot_mask}


def are_stages_valid(stages: Stages, model: Model, data: Dataset) -> Array:
    """Return whether `validate_stages` would pass, for traced arrays."""
    is_valid = True if data.groups is None else ~_find_divided_rows(stages, data.groups).any()
    for row_mask in _get_stage_masks(stages).values():
        counts = _count_stage(row_mask, model, data)
        is_valid = (
            is_valid & (counts.unit_count >= MIN_STAGE_UNITS) & counts.has_events & counts.has_non_events
        )
    return is_valid


def validate_stages(
    stages: Stages, model: Model | None = None, data: Dataset | None = None, name: str = "pilot"
) -> None:
    """Raise `InputError` unless each stage has two rows or groups and both outcomes, and groups are whole."""
    groups = None if data is None else data.groups
    unit_name = "rows" if groups is None else "groups"
    counts = {stage: _count_stage(mask, model, data) for stage, mask in _get_stage_masks(stages).items()}
    for stage, (unit_count, _, _) in counts.items():
        if unit_count < MIN_STAGE_UNITS and not stages.has_selection:
            raise InputError(Parameter("groups"), f" must have at least {MIN_STAGE_UNITS} distinct labels.")
        if unit_count < MIN_STAGE_UNITS:
            size = f"has only {unit_count} of the {unit_name}" if unit_count else "is empty"
            raise InputError(
                Parameter(name),
                f": the {stage} stage {size}, and needs at least {MIN_STAGE_UNITS} {unit_name}. Change ",
                Parameter(name),
                ", or add data.",
            )
    if groups is not None:
        validation.require_elements(
            name, stages.pilot_mask, ~_find_divided_rows(stages, groups), "the same within a group"
        )
    remedy = "Choose a pilot that leaves events in both stages, or add" if stages.has_selection else "Add"
    for stage, (_, has_events, has_non_events) in counts.items():
        if not (has_events and has_non_events):
            raise InputError(
                f"The {stage} rows have {'only' if has_events else 'no'} events in ",
                Parameter("y"),
                f", so no coefficient can be estimated from them. {remedy} data.",
            )
