"""The lasso analysis as a pure function, for jit, vmap and grad."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from carvejax.api.analysis import bound_stage_sizes, build_row_pipeline, convert_pilot
from carvejax.api.options import convert_scalar, parse_options
from carvejax.data import validation
from carvejax.data.frames import Matrix, convert_to_matrix
from carvejax.data.offsets import is_offset_out_of_range
from carvejax.data.ranges import (
    accepts_proportions,
    find_weighted_rows,
    get_indicator_name,
)
from carvejax.data.regression import are_responses_valid, assemble_dataset
from carvejax.data.row_arguments import LABEL_PARAMETERS, convert_row_arguments, extract_named_columns
from carvejax.data.stages import are_stages_valid
from carvejax.data.trials import are_proportions
from carvejax.errors import InputError, Parameter
from carvejax.events.orthant import MAX_CONSTRAINTS
from carvejax.models.base import Model
from carvejax.numerics.arrays import Array, get_namespace, is_jax, is_traced
from carvejax.numerics.groups import number_groups
from carvejax.numerics.precision import require_x64
from carvejax.pipeline.coefficients import LassoIntervals, compute_intervals
from carvejax.sampling.random_stream import RandomStream


def _convert_matrix(X: Any) -> Matrix:
    if not is_jax(X):
        return convert_to_matrix("X", X)
    if X.ndim != 2 or not X.size:
        raise InputError(Parameter("X"), f" must have shape (n, p); got {X.shape}. Use vmap for a batch.")
    return Matrix(X.astype(float), None, np.arange(X.shape[1]), None, {})


def _encode_traced_indicator(values: Array, event_label: Any) -> Array:
    """Return `values` as 0 and 1 where `encode_binary` would, and otherwise with another value in them."""
    is_event = values == (1 if event_label is None else event_label)
    is_other = ~is_event & ~jnp.isnan(values)
    other = jnp.where(is_other, values, jnp.inf).min()
    is_non_event = (values == other) & ((event_label is not None) | (other == 0) | (other == -1))
    return jnp.where(is_event, 1.0, jnp.where(is_non_event, 0.0, jnp.where(is_other, 2.0, jnp.nan)))


def _convert_vectors(
    arguments: dict[str, Any], model: Model, row_count: int, event_label: Any
) -> dict[str, Array]:
    vectors, coding = convert_row_arguments(arguments, model, row_count, event_label)
    if coding is None and (name := get_indicator_name(model)) and not vectors.keys() & {"trials", "failures"}:
        label = None if event_label is None else validation.convert_to_numbers("event_label", event_label)
        encoded = _encode_traced_indicator(vectors[name], label)
        if label is None and accepts_proportions(model, vectors):
            encoded = jnp.where(are_proportions(vectors[name]), vectors[name], encoded)
        # Competing events are censored.
        vectors[name] = encoded % 2 if name == "event" and label is not None else encoded
    for name in LABEL_PARAMETERS:
        if is_traced(labels := arguments[name]):
            vectors[name] = jnp.where(jnp.isnan(vectors[name]), jnp.nan, number_groups(labels.ravel()))
    return vectors


def compute_lasso_intervals(
    X: ArrayLike,
    y: Any,
    pilot: Any = 0.75,
    capacity: int = 32,
    level: ArrayLike = 0.95,
    *,
    seed: int = 0,
    groups: Any = None,
    offset: Any = None,
    event: Any = None,
    sample_weight: Any = None,
    trials: Any = None,
    strata: Any = None,
    entry: Any = None,
    missing: str = "raise",
    **options: Any,
) -> LassoIntervals:
    """Run `carve_lasso` as a pure function with fixed shapes. It needs JAX's 64-bit mode.

    Parameters
    ----------
    X : (n, p) array
    y : (n,) array
        Or a pair, as in `carve_lasso`.
    pilot : (n,) boolean array, or float
        The rows to select on, or the fraction of them to draw from `seed`.
    capacity : int
        The most columns, selected or kept, that the output holds. More give `Status.OVER_CAPACITY`.
    level : float
    missing : {"raise", "drop"}
        With "raise", a missing value gives `Status.INVALID`, as does any other value that `carve_lasso`
        would refuse.
    seed, groups, offset, event, sample_weight, trials, strata, entry, **options
        As in `carve_lasso`. The arrays, `level`, and the options `penalty`, `sigma`, `l1_ratio`,
        `randomization`, `penalty_weights` and `keep` (as a mask) may be traced. The others are static.

    Returns
    -------
    LassoIntervals
        `selected`, `selected_mask`, `estimate`, `lower`, `upper` and `log_pvalue`, of shape (capacity,),
        and a scalar `status`. First derivatives hold the selected set and its signs fixed.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> X = rng.normal(size=(200, 30))
    >>> y = X[:, 3] - X[:, 7] + rng.normal(size=200)
    >>> with jax.enable_x64(True):
    ...     out = compute_lasso_intervals(X, y, np.arange(200) < 150, capacity=4, penalty=0.3)
    >>> out.selected.tolist(), int(out.status)
    ([3, 7, -1, -1], 0)
    """
    require_x64()
    settings = parse_options(**options)
    validation.validate_choice("missing", missing, ("raise", "drop"))
    capacity = validation.validate_integer("capacity", capacity, 1, MAX_CONSTRAINTS)
    level = convert_scalar("level", level if is_jax(level) else validation.validate_confidence_level(level))
    arguments = {
        "y": y, "event": event, "offset": offset, "groups": groups, "pilot": pilot,
        "sample_weight": sample_weight, "trials": trials, "strata": strata, "entry": entry,
    }  # fmt: skip
    X, arguments = extract_named_columns(X, arguments)
    matrix, pilot = _convert_matrix(X), arguments["pilot"]
    row_count, is_valid = len(matrix.values), settings.are_values_valid() & (level > 0) & (level < 1)
    if not is_jax(pilot):
        pilot = convert_pilot(pilot, row_count)
    elif pilot.ndim:
        pilot = validation.validate_traced_vector("pilot", pilot, row_count, "X")
        pilot, is_valid = pilot == 1, is_valid & ((pilot == 0) | (pilot == 1)).all()
    pipeline = build_row_pipeline(settings, matrix, pilot, arguments)
    pipeline.selector.require_traceable()

    vectors = _convert_vectors(arguments, pipeline.model, row_count, settings.event_label)
    xp = get_namespace(matrix.values, *vectors.values())
    row_sums = abs(matrix.values).sum(1) + sum(map(abs, vectors.values()))
    row_mask = ~xp.isnan(row_sums) if missing == "drop" else np.ones(row_count, bool)
    weighted_rows = find_weighted_rows(vectors)
    row_mask = row_mask & weighted_rows
    is_valid = is_valid & (xp.isfinite(row_sums) | ~row_mask).all()
    # One member with NaN would otherwise hold a whole vmapped batch until the solvers' step limits.
    data = assemble_dataset(
        xp.where(xp.isfinite(matrix.values), matrix.values, 0.0),
        vectors,
        xp.isfinite(row_sums) & weighted_rows,
        accepts_proportions(pipeline.model, vectors),
    )
    is_valid = is_valid & are_responses_valid(pipeline.model, vectors)
    if offset is not None:
        is_valid = is_valid & ~is_offset_out_of_range(pipeline.model, data.outcome.offset, row_mask)

    stages = pipeline.draw_stages(RandomStream(seed), data, row_mask)
    is_valid = is_valid & are_stages_valid(stages, pipeline.model, data)
    # Outside a transformation, fixing the stages' sizes would compile a program for each mask.
    if is_traced(data) or np.ndim(pilot) == 0:
        stages = replace(stages, max_row_counts=bound_stage_sizes(pipeline, row_count, arguments))
    return compute_intervals(pipeline, data, stages, level, is_valid, capacity)
