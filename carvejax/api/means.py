"""Carving column means, or differences between two samples' means, from rows of observations."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from carvejax.api.effects import analyse_effects
from carvejax.data import validation
from carvejax.data.alignment import align_rows, align_to_labels
from carvejax.data.frames import Matrix, convert_to_matrix, find_complete_rows
from carvejax.data.samples import Samples
from carvejax.data.stages import validate_pilot, validate_stages
from carvejax.errors import InputError, Parameter
from carvejax.events.methods import Method, resolve_method
from carvejax.results.result import Result
from carvejax.sampling.base import Stages
from carvejax.sampling.random_stream import RandomStream
from carvejax.sampling.split import split_rows
from carvejax.selectors.rule import Rule
from carvejax.selectors.threshold import DEFAULT_RULE

_MIN_ONE_STAGE_ROWS = 4


def _align_control_columns(control: Matrix, data: Matrix) -> Matrix:
    """Return `control` with its columns in the order of `data`'s, if both have column names."""
    if control.values.shape[1] != data.values.shape[1]:
        raise InputError(
            Parameter("control"),
            f" must have {data.values.shape[1]} columns, as ",
            Parameter("data"),
            f" has; got {control.values.shape[1]}.",
        )
    if control.names is None or data.names is None or len(data.names) == 1:
        return control
    column_indices = {name: index for index, name in enumerate(control.names)}
    missing_names = [name for name in data.names if name not in column_indices]
    if missing_names:
        raise InputError(
            Parameter("control"),
            f" has no column {missing_names[0]!r}. Give it the columns of ",
            Parameter("data"),
            ", or pass arrays.",
            column=missing_names[0],
        )
    return data._replace(values=control.values.take([column_indices[name] for name in data.names], 1))


def _split_sample(
    stream: RandomStream, name: str, pilot_name: str, pilot: np.ndarray | None, row_mask: np.ndarray
) -> Stages:
    """Return the stages of the rows in `row_mask`. Without a `pilot`, every row selects."""
    if pilot is not None:
        stages = split_rows(stream, pilot, row_mask)
        validate_stages(stages, name=pilot_name)
        return stages
    if row_mask.sum() < _MIN_ONE_STAGE_ROWS:
        raise InputError(
            Parameter(name), f" must have at least {_MIN_ONE_STAGE_ROWS} rows; got {row_mask.sum()}."
        )
    return Stages(row_mask, np.zeros_like(row_mask))


def carve_means(
    data: Any,
    pilot: float | ArrayLike = 0.75,
    rule: Rule = DEFAULT_RULE,
    *,
    control: Any = None,
    control_pilot: float | ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    independent: bool = False,
    condition_on: str = "own",
    interval_type: str | None = None,
    method: str | Method = "ep",
    seed: int = 0,
    missing: str = "raise",
) -> Result:
    """Select columns by their pilot t-statistics, and estimate their means from all rows.

    Parameters
    ----------
    data : (n, d) array, or pandas or polars frame
        A row for each observation and a column for each effect.
    pilot : float or (n,) boolean array
        The fraction of rows to select on, drawn at random, or the mask of those rows. 1 selects on every
        row, so that there is one stage.
    rule : Threshold, TopK, BH or another Rule
    control : (m, d) array or frame, optional
        A second, independent sample. The effects are then data minus control (Example 6.1).
    control_pilot : float or (m,) boolean array, optional
        By default, the same as `pilot`.
    sigma : float or (d,) array, optional
        The standard deviation of an observation, if known.
    independent : bool
        Whether the columns are known to be independent. Otherwise their correlations are estimated.
    condition_on, interval_type, method
        As in `carve_summaries`.
    seed : int
        The seed of the random split.
    missing : {"raise", "drop"}
        "drop" omits the rows that have a missing value, and reports their number.

    Examples
    --------
    >>> from carvejax import TopK
    >>> rows = np.random.default_rng(0).normal([0.0, 0.8, 0.1], size=(80, 3))
    >>> carve_means(rows, rule=TopK(1)).selected
    array([1])
    """
    stream, matrix = RandomStream(seed), convert_to_matrix("data", data, encode=False, allow_sparse=True)
    inputs = [("data", matrix, "pilot", align_rows({"data": data, "pilot": pilot}, "data")["pilot"])]
    if control is not None:
        control_matrix = _align_control_columns(
            convert_to_matrix("control", control, encode=False, allow_sparse=True), matrix
        )
        arguments = {"control": control, "control_pilot": pilot if control_pilot is None else control_pilot}
        inputs.append(
            ("control", control_matrix, "control_pilot", align_rows(arguments, "control")["control_pilot"])
        )
    samples, dropped_count = Samples([], []), 0
    for name, sample, pilot_name, pilot_argument in inputs:
        is_one_stage = isinstance(pilot_argument, Real) and pilot_argument == 1
        requested_pilot = (
            None if is_one_stage else validate_pilot(pilot_name, pilot_argument, len(sample.values), name)
        )
        row_mask = find_complete_rows({name: sample}, {}, missing)
        row_mask = np.ones(len(sample.values), bool) if row_mask is None else row_mask
        stages = _split_sample(stream, name, pilot_name, requested_pilot, row_mask)
        if samples.stages and samples.stages[0].fresh_mask.any() == is_one_stage:
            raise InputError(
                Parameter("pilot"), " and ", Parameter("control_pilot"), " must both be 1, or neither."
            )
        samples.matrices.append(sample.values)
        samples.stages.append(stages)
        dropped_count += int(np.count_nonzero(~row_mask))
    if sigma is not None:
        sigma = align_to_labels("sigma", sigma, matrix.names, "the columns of data")
        sigma = validation.validate_vector("sigma", sigma, matrix.values.shape[1], "a row of data")
        validation.require_elements("sigma", sigma, np.isfinite(sigma) & (sigma > 0), "finite and above 0")
    estimates = samples.estimate_effects(sigma)
    has_variance = estimates.statistics.selection_se > 0
    if not has_variance.all():
        label = matrix.get_label(int(np.argmin(has_variance)))
        raise InputError(
            Parameter("data"),
            f" column {label!r} is constant on the pilot rows, so it has no z-score. Drop it, or pass ",
            Parameter("sigma"),
            ".",
            column=label,
        )
    return analyse_effects(
        estimates,
        rule,
        None if independent else samples.estimate_corr_rows,
        condition_on,
        resolve_method(method),
        matrix.names,
        interval_type=interval_type,
        # The stages of a random split agree by construction.
        test_agreement=any(np.ndim(pilot_argument) for *_, pilot_argument in inputs),
        title="Carved means" if control is None else "Carved differences in means",
        details={
            "pilot rows": sum(int(stages.pilot_mask.sum()) for stages in samples.stages),
            "fresh rows": sum(int(stages.fresh_mask.sum()) for stages in samples.stages),
            **({"rows dropped": dropped_count} if dropped_count else {}),
            "seed": seed,
        },
        notes=[f"Rows dropped for missing values: {dropped_count}."] if dropped_count else [],
        pilot=samples.stages[0].pilot_mask,
    )
