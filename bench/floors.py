"""A lower bound on the time of the two main kernels, from their special functions and factorisations."""

from collections import Counter
from unittest.mock import patch

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.linalg import lapack

import carvejax as cj
from bench import workloads
from bench.measure import time_call
from carvejax.laws.two_stage import TwoStageLaw
from carvejax.numerics.compiling import get_jitted
from carvejax.numerics.devices import is_accelerator, use_device
from carvejax.numerics.normal import compute_truncated_moments
from carvejax.orthant import ep
from carvejax.results import padded_dispatch

_SPECIAL_FUNCTIONS = {
    "exp": lambda x: jnp.exp(-x),
    "sqrt": lambda x: jnp.sqrt(x + 1),
    "div": lambda x: 1 / (x + 1),
}


def _measure_min_seconds(function, *arguments):
    return min(time_call(lambda: jax.block_until_ready(function(*arguments)))[0] for _ in range(15))


def _measure_element_seconds(function):
    """Return the time of `function` for one element, with the data in a CPU's cache or a GPU's registers."""
    on_accelerator = is_accelerator(jax.devices()[0])
    size, step_count = (2**22, 32) if on_accelerator else (1024, 2000)
    repeat = jax.jit(
        lambda x: lax.fori_loop(0, step_count, lambda _, x: function(x), x, unroll=on_accelerator)
    )
    return _measure_min_seconds(repeat, jnp.linspace(0.1, 1, size)) / (step_count * size)


def _measure_tail_seconds():
    return _measure_element_seconds(lambda x: sum(compute_truncated_moments(x)) / 4)


def _count_operations(jaxpr):
    counts = Counter()
    for equation in jaxpr.eqns:
        counts[equation.primitive.name] += equation.outvars[0].aval.size
        for inner_jaxpr in jax.extend.core.jaxprs_in_params(equation.params):
            counts += _count_operations(inner_jaxpr)
    return counts


def _record_calls(owner, name, calls):
    """Patch a function so that compiled code appends to `calls` each time it runs."""
    original = getattr(owner, name)

    def record_call(*arguments):
        jax.debug.callback(lambda: calls.append(name))
        return original(*arguments)

    return patch.object(owner, name, record_call)


def estimate_two_stage_floor(law):
    """Return the special functions that one interval of `law` takes, and their seconds alone."""
    calls, limit_count = [], 400
    first_law = padded_dispatch.take_targets(law, 0)
    counts = _count_operations(jax.make_jaxpr(first_law.compute_log_masses)(jnp.zeros(())).jaxpr)
    with _record_calls(TwoStageLaw, "compute_log_masses", calls):
        for index in range(limit_count):
            padded_dispatch.take_targets(law, index).invert((-1) ** index * np.log(19.0))
        jax.effects_barrier()
    evaluation_count = 2 * len(calls) / limit_count
    work = f"{evaluation_count:.1f} evaluations of " + ", ".join(
        f"{counts[name]} {name}" for name in _SPECIAL_FUNCTIONS
    )
    floor_seconds = evaluation_count * sum(
        counts[name] * _measure_element_seconds(function) for name, function in _SPECIAL_FUNCTIONS.items()
    )
    return work, floor_seconds


def estimate_lasso_floor(X, tail_count):
    """Return the seconds to read one of the data sets `X`, and to evaluate `tail_count` normal tails."""
    copies = jnp.asarray(X)[np.arange(2048 if is_accelerator(jax.devices()[0]) else 256) % len(X)]
    return _measure_min_seconds(jax.jit(jnp.sum), copies) / len(copies) + tail_count * _measure_tail_seconds()


def _measure_two_stage_kernel(rng):
    stages = np.array(workloads.draw_summaries(rng, 100_000, 1.0))
    stages = stages[:, stages[0] > 2 * stages[1]]
    law = cj.two_stage_law(*stages, above=2 * stages[1])
    seconds = _measure_min_seconds(law.interval, 0.9) / stages.shape[1]
    return "A two-stage interval", *estimate_two_stage_floor(law), seconds


def _measure_table_kernel(rng, selected_count):
    X, y = workloads.draw_regression(rng, 500, 100, 10)
    penalty = workloads.find_penalty(selected_count, lambda penalty: cj.carve_lasso(X, y, penalty=penalty))
    with patch.object(padded_dispatch, "dispatch_tables", wraps=padded_dispatch.dispatch_tables) as tabulate:
        target_count, calls = len(cj.carve_lasso(X, y, penalty=penalty)), []
    events, method, null_ranges, device, _ = tabulate.call_args.args
    program = get_jitted(padded_dispatch._tabulate_batch, device.platform, "method")
    with use_device(device):
        seconds = _measure_min_seconds(program, events, null_ranges, method)
        with _record_calls(ep, "_compute_posterior", calls):
            # Another static argument makes jit trace the patched function.
            law = program(events, null_ranges, cj.EP(max_sweeps=499))
            jax.effects_barrier()
    piece_count = int((np.diff(law.start[0, :target_count]) > 0).sum())
    tail_count = target_count * (2 * piece_count + len(calls))
    matrix = np.eye(target_count) + 0.5
    factorization_seconds = _measure_min_seconds(
        lambda: lapack.dtrtri(lapack.dpotrf(matrix, lower=True)[0], lower=True)[0]
    )
    tail_seconds = _measure_tail_seconds()
    return (
        f"The EP table, {target_count} selected",
        f"{tail_count:,} normal tails, {len(calls)} factorisations",
        tail_count * tail_seconds + len(calls) * factorization_seconds,
        seconds,
    )


def measure_floors(rng, selected_counts=(10, 25, 50)):
    """Each kernel's time beside that of its special functions and factorisations alone."""
    with jax.enable_x64(True):
        measurements = [
            _measure_two_stage_kernel(rng),
            *(_measure_table_kernel(rng, count) for count in selected_counts),
        ]
    for name, work, floor_seconds, seconds in measurements:
        yield {
            "Kernel": name,
            "Work": work,
            "Floor, µs": 1e6 * floor_seconds,
            "Time, µs": 1e6 * seconds,
            "Ratio": seconds / floor_seconds,
        }
