"""Validation of `stage_correlation`, the correlation between two stages' estimates of one effect."""

from typing import Any

import numpy as np

from carvejax.data import validation
from carvejax.errors import InputError, Parameter

NESTED = "nested"
"""Each stage is an analysis of all the data so far, as a meta-analysis that contains the pilot is."""


def resolve_stage_correlation(
    value: Any,
    pilot_se: np.ndarray,
    fresh_se: np.ndarray | None,
    names: Any = None,
    se_name: str = "fresh_se",
    is_joint: bool = False,
) -> np.ndarray:
    """Return the correlation of each effect's stages. An effect whose `fresh_se` is NaN is not checked.

    `is_joint` means that correlated effects are conditioned on the selected set.
    """
    if fresh_se is None:
        raise InputError(Parameter("stage_correlation"), " needs a second stage. Give one, or omit it.")
    is_absent = np.isnan(fresh_se)
    if isinstance(value, str):
        if value != NESTED:
            raise InputError(
                Parameter("stage_correlation"), f" must be a number or {NESTED!r}; got {value!r}."
            )
        requirement = "below the standard error of the earlier stage that it contains"
        validation.require_elements(se_name, fresh_se, (fresh_se < pilot_se) | is_absent, requirement, names)
        return fresh_se / pilot_se
    correlation = validation.validate_vector("stage_correlation", value, len(pilot_se), "the effects")
    requirement = "strictly between -1 and 1"
    if np.ndim(value) == 0 and not abs(float(value)) < 1:
        raise InputError(Parameter("stage_correlation"), f" must be {requirement}; got {value!r}.")
    is_valid = (np.abs(correlation) < 1) | is_absent
    validation.require_elements("stage_correlation", correlation, is_valid, requirement, names)
    if is_joint and np.ptp(np.sign(pilot_se - correlation * fresh_se)):
        raise InputError(
            Parameter("condition_on", "set"),
            " needs stage_correlation * fresh_se to be below pilot_se for every effect, or for none. Pass ",
            Parameter("condition_on", "own"),
            ".",
        )
    return np.where(is_absent, np.nan, correlation)


def describe_stage_correlation(value: Any) -> dict[str, Any]:
    """Return the entry for a result's `details`, which is omitted for independent stages."""
    if isinstance(value, str):
        return {"stage_correlation": value}
    if np.ndim(value):
        return {"stage_correlation": "one for each effect"}
    return {"stage_correlation": float(value)} if value else {}
