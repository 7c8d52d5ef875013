"""Queries on a tabulated law, which is tabulated again further out if an answer lies beyond its table."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from carvejax.laws.law import Law
from carvejax.numerics.arrays import Array
from carvejax.numerics.differentiation import attach_derivative, retry_until_final
from carvejax.numerics.status import Status

# One more table nearly always suffices, since a ray grows until it passes the extrapolated answer.
_MAX_TABULATIONS = 9

Query = Callable[[Any, Array], tuple[Array, Array, Array]]
"""From parameters and the (2, t) range of nulls that the table must reach, to values, statuses, and the
value of the target that each depends on. All three have shape (query_count, t)."""


def query_with_retabulation(
    xp: Any, query: Query, parameters: Any, null: Array, query_count: int
) -> tuple[Array, Array]:
    """Return the values and statuses of `query`, each from the first table that reaches it.

    The first table reaches `null`, of shape (t,).
    """

    def run_query(parameters: Any, state: tuple[Array, ...]) -> tuple[Any, Any, Array]:
        null_range, previous_values, previous_statuses, count = state
        new_values, new_statuses, points = query(parameters, null_range)
        was_extrapolated = previous_statuses == Status.EXTRAPOLATED
        values = xp.where(was_extrapolated, new_values, previous_values)
        statuses = xp.where(was_extrapolated, new_statuses, previous_statuses)
        is_extrapolated = statuses == Status.EXTRAPOLATED
        points = xp.concatenate([null_range, xp.where(is_extrapolated, points, null_range[0])])
        state = xp.stack([points.min(0), points.max(0)]), values, statuses, count + 1
        # The last table reaches every answer, so it gives all the derivatives.
        values = attach_derivative(xp, lambda new_values, _: new_values, new_values, values)
        return (values, statuses), state, ~is_extrapolated.any() | (count == _MAX_TABULATIONS)

    shape = (query_count, len(null))
    statuses = xp.full(shape, Status.EXTRAPOLATED, xp.int32)
    return retry_until_final(
        xp, run_query, parameters, (xp.stack([null, null]), xp.zeros(shape), statuses, xp.int32(1))
    )


def solve_law(law: Law, critical_log_odds: Array, null: Array) -> tuple[Array, Array]:
    """Return (4, t) values and statuses: the two confidence limits, the estimate and the logit at `null`."""
    law = law.adapt_to_tail(1 / (1 + jnp.exp(critical_log_odds)))
    roots = law.invert(jnp.stack([-critical_log_odds, critical_log_odds, 0 * critical_log_odds]))
    null_log_odds = law.log_odds(null)
    return jnp.vstack([roots.value, null_log_odds.value]), jnp.vstack([roots.status, null_log_odds.status])


def solve_tabulated_law(
    build_law: Callable[[Any, Array], Law], event: Any, critical_log_odds: Array, null: Array, mask: Array
) -> tuple[Array, Array]:
    """Run `solve_law` on `build_law(event, null_range)`. Targets outside `mask` have the status OK."""

    def query_law(parameters: tuple, null_range: Array) -> tuple[Array, Array, Array]:
        event, critical_log_odds, null, mask = parameters
        values, statuses = solve_law(build_law(event, null_range), critical_log_odds, null)
        return values, statuses * mask, values.at[-1].set(null)

    return query_with_retabulation(jnp, query_law, (event, critical_log_odds, null, mask), null, 4)
