"""Device code that computes one replicate's intervals and reduces them to metric sums."""

from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from carvejax.errors import InputError, Parameter
from carvejax.laws.inversion import solve_law, solve_tabulated_law
from carvejax.laws.law import Law
from carvejax.numerics import student
from carvejax.numerics.batching import merge_batch_axis
from carvejax.numerics.status import Status
from carvejax.simulate.design import Design, Replicate

METHODS = ("carve", "split", "naive")
SUM_NAMES = (
    "interval_count",
    "covered_count",
    "bounded_count",
    "length",
    "error",
    "squared_error",
    "outward_error",
    "non_null_count",
    "true_positive_count",
    "rejection_count",
)
EMPTY_STATUS = -1
"""The status of a replicate in which nothing was selected."""
_GRID_POINTS_PER_UNIT, _MIN_DF = 2048, 0.5


class ReplicateMetrics(NamedTuple):
    """The metrics of one replicate. In a batch, every field has a leading replicate axis."""

    status: Array
    """A `Status`, or `EMPTY_STATUS`."""
    sums: Array
    """Sums over the selected targets. Shape `(len(METHODS), len(SUM_NAMES))`."""
    statistics: Array
    """The carved pivot's logit and the two t-statistics at the true value, or NaN for an unbounded
    interval. Shape `(len(METHODS), capacity)`."""
    df: Array
    """Degrees of freedom of `statistics`, with the same shape."""


@cache
def build_quantile_table(level: float) -> np.ndarray:
    """Return the log critical values of the carved logit (row 0) and Student's t (row 1), by 1 / df."""
    with np.errstate(divide="ignore"):
        df = _GRID_POINTS_PER_UNIT / np.arange(_GRID_POINTS_PER_UNIT / _MIN_DF + 2)
    tail_probability = (1 - level) / 2
    return np.log(
        [
            student.compute_critical_log_odds(tail_probability, df),
            student.compute_critical_value(tail_probability, df),
        ]
    )


def _interpolate_quantile(table: Array, df: Array) -> Array:
    """Return the critical value at `df` from one row of the quantile table, or NaN if `df < _MIN_DF`."""
    position = _GRID_POINTS_PER_UNIT / df
    index = jnp.clip(position, 0, len(table) - 2).astype(jnp.int32)
    log_quantile = table[index] + (position - index) * (table[index + 1] - table[index])
    return jnp.where(df >= _MIN_DF, jnp.exp(log_quantile), jnp.nan)


_solve_merged_laws = jax.custom_batching.custom_vmap(solve_law)


@_solve_merged_laws.def_vmap
def _solve_law_batch(
    batch_size: int, is_batched: Any, *arguments: Any
) -> tuple[tuple[Array, ...], tuple[bool, bool]]:
    """Evaluate a batch of laws as one law with more targets, which vectorises better than vmap."""
    outputs = solve_law(*merge_batch_axis(batch_size, is_batched, arguments))
    return tuple(rows.reshape(len(rows), batch_size, -1).swapaxes(0, 1) for rows in outputs), (True, True)


def compute_replicate_metrics(design: Design, quantile_table: Array, key: Array) -> ReplicateMetrics:
    """Run `design.replicate(key)`, and compare each method's intervals with the true values."""
    replicate = design.replicate(key)
    if not isinstance(replicate, Replicate):
        raise InputError(
            "Each design in ",
            Parameter("designs"),
            f" must return a Replicate; got a {type(replicate).__name__}.",
        )
    selected, truth = jnp.broadcast_arrays(
        jnp.atleast_1d(replicate.selected), jnp.asarray(replicate.truth, float)
    )
    selected, zeros = selected.astype(bool), jnp.zeros(truth.shape)
    baselines = [
        [field + zeros for field in (*baseline, jnp.inf)[:3]]
        for baseline in (replicate.split, replicate.naive)
    ]
    center, se, baseline_df = (jnp.stack(fields) for fields in zip(*baselines, strict=True))
    # A target with an infinite naive standard error has an unbounded carved interval too.
    is_bounded = selected & (jnp.stack([se[1], *se]) != jnp.inf)
    df = jnp.where(is_bounded, jnp.vstack([replicate.df + zeros, baseline_df]), jnp.inf)
    critical_logit, null = _interpolate_quantile(quantile_table[0], df[0]), jnp.where(selected, truth, 0.0)
    if isinstance(replicate.law, Law):
        has_target_axis = all(jnp.shape(leaf)[:1] == truth.shape for leaf in jax.tree.leaves(replicate.law))
        evaluate = _solve_merged_laws if has_target_axis else solve_law
        carved_values, statuses = evaluate(replicate.law, critical_logit, null)
    else:
        build_law = replicate.law
        carved_values, statuses = solve_tabulated_law(
            lambda _, null_range: build_law(null_range), None, critical_logit, null, is_bounded[0]
        )

    half_width = se * _interpolate_quantile(quantile_table[1], df[1:])
    baseline_values = center - half_width, center + half_width, center, (truth - center) / se
    lower, upper, estimate, statistic = (
        jnp.vstack(pair) for pair in zip(carved_values, baseline_values, strict=True)
    )
    error = jnp.where(is_bounded, estimate - truth, 0.0)
    is_rejected = is_bounded & ((lower > 0) | (upper < 0))
    terms = {
        "interval_count": selected,
        "covered_count": selected & ~(is_bounded & ((lower > truth) | (upper < truth))),
        "bounded_count": is_bounded,
        "length": jnp.where(is_bounded, upper - lower, 0.0),
        "error": error,
        "squared_error": error**2,
        "outward_error": error * jnp.sign(null),
        "non_null_count": null != 0,
        "true_positive_count": is_rejected & (null != 0),
        "rejection_count": is_rejected,
    }
    sums = jnp.stack([terms[name] + jnp.zeros(error.shape) for name in SUM_NAMES], 1).sum(-1)
    status = jnp.maximum(replicate.status, jnp.max(jnp.where(is_bounded[0], statuses, 0)))
    status = jnp.where((status == 0) & ~jnp.isfinite(sums).all(), Status.INVALID, status)
    status = jnp.where(selected.any() | (jnp.max(jnp.asarray(replicate.status)) > 0), status, EMPTY_STATUS)
    return ReplicateMetrics(status.astype(jnp.int8), sums, jnp.where(is_bounded, statistic, jnp.nan), df)
