"""Derivatives of iterative computations, since reverse mode cannot pass through a while loop.

On NumPy these are the plain computations, and on JAX the rules cost nothing until a derivative is taken.
The functions that are passed in must receive every traced value through `parameters`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from carvejax.numerics.arrays import Array, while_loop

Update = Callable[[Any, Any], Any]
RetryStep = Callable[[Any, Any], tuple[Any, Any, Array]]
ScalarStep = Callable[[Any, Array, Any], tuple[Array, Any, Array]]


def attach_derivative[Solution](xp: Any, update: Update, parameters: Any, solution: Solution) -> Solution:
    """Return `solution` with the derivative of `update(parameters, solution)` in `parameters`.

    If `update` is a Newton step, that is the derivative given by the implicit function theorem.
    """
    return (
        solution if xp is np else _attach_derivative_on_jax(update, parameters, lax.stop_gradient(solution))
    )


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _attach_derivative_on_jax(update: Update, parameters: Any, solution: Any) -> Any:
    return solution


@_attach_derivative_on_jax.defjvp
def _attach_derivative_jvp(update: Update, primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    solution = _attach_derivative_on_jax(update, *primals)
    return solution, jax.jvp(lambda parameters: update(parameters, solution), primals[:1], tangents[:1])[1]


def retry_until_final(xp: Any, step: RetryStep, parameters: Any, state: Any) -> Any:
    """Repeat `output, state, is_final = step(parameters, state)`, and return the final output.

    The state holds only discrete choices, so the derivative is that of the final step alone.
    """
    if xp is jnp:
        return _retry_on_jax(jax.jit(step), parameters, lax.stop_gradient(state))[0]
    while True:
        output, state, is_final = step(parameters, state)
        if is_final:
            return output


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _retry_on_jax(step: RetryStep, parameters: Any, state: Any) -> tuple[Any, Any]:
    def run_step(carry: tuple) -> tuple:
        return *step(parameters, carry[1]), carry[1]

    shapes = jax.eval_shape(step, parameters, state)[0]
    zeros = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    output, _, _, final_state = lax.while_loop(lambda c: ~c[2], run_step, (zeros, state, False, state))
    return output, final_state


@_retry_on_jax.defjvp
def _retry_jvp(step: RetryStep, primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    _, state = _retry_on_jax(step, *lax.stop_gradient(primals))
    return jax.jvp(lambda parameters: (step(parameters, state)[0], state), primals[:1], tangents[:1])


def iterate_scalar(
    xp: Any, step: ScalarStep, parameters: Any, value: Array, warm_start: Any
) -> tuple[Array, Any]:
    """Repeat `value, warm_start, is_final = step(parameters, value, warm_start)`.

    Returns the value that the final step was given, differentiated through every step, and the final
    `warm_start`, which has no derivative.
    """
    if xp is np:
        return _run_iteration(np, step, parameters, value, warm_start)
    return _iterate_on_jax(step, parameters, value, lax.stop_gradient(warm_start))


def _run_iteration(
    xp: Any, step: ScalarStep, parameters: Any, value: Any, warm_start: Any
) -> tuple[Any, Any]:
    def run_step(carry: tuple) -> tuple:
        return *step(parameters, carry[0], carry[1]), carry[0]

    last = while_loop(xp, lambda carry: ~carry[2], run_step, (value, warm_start, xp.asarray(False), value))
    return last[3], last[1]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _iterate_on_jax(step: ScalarStep, parameters: Any, value: Array, warm_start: Any) -> tuple[Array, Any]:
    return _run_iteration(jnp, step, parameters, value, warm_start)


@_iterate_on_jax.defjvp
def _iterate_jvp(step: ScalarStep, primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    """Carry the scalar's gradient through the loop. Its product with the tangents is then transposable."""
    leaves, structure = jax.tree.flatten(primals[:2])
    inputs = {index: leaf for index, leaf in enumerate(leaves) if jnp.issubdtype(leaf.dtype, jnp.floating)}

    def run_step(inputs: dict, value: Array, warm_start: Any) -> tuple[Array, Any]:
        parameters, _ = jax.tree.unflatten(
            structure, [inputs.get(index, leaf) for index, leaf in enumerate(leaves)]
        )
        value, *rest = step(parameters, value, warm_start)
        return value, rest

    def run_step_with_gradient(_: None, state: Any, warm_start: Any) -> tuple[Any, Any, Array]:
        (value, rest), (direct, slope) = jax.value_and_grad(run_step, (0, 1), True)(
            inputs, state[0], warm_start
        )
        return (value, jax.tree.map(lambda new, old: new + slope * old, direct, state[1])), rest[0], rest[1]

    first_gradient = jax.grad(lambda inputs: inputs[len(leaves) - 1])(inputs)
    (value, gradient), warm_start = _run_iteration(
        jnp, run_step_with_gradient, None, (primals[1], first_gradient), primals[2]
    )
    tangent_leaves = jax.tree.leaves(tangents[:2])
    tangent = sum(jnp.sum(part * tangent_leaves[index]) for index, part in gradient.items())
    return (value, warm_start), (tangent, jax.jvp(lambda _: warm_start, (value,), (value,))[1])
