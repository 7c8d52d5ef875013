"""Throughput of the pure functions and of `carve_lasso_batch`, checked against the CPU's single analyses."""

from functools import partial

import jax
import numpy as np

import carvejax as cj
from bench import floors, workloads
from bench.measure import run_in_new_process, time_call
from carvejax.numerics.devices import is_accelerator

ROW_COUNT, COLUMN_COUNT, SELECTED_COUNT, PROBLEM_COUNT = 500, 100, 20, 64
PILOT = np.arange(ROW_COUNT) < ROW_COUNT // 2


def use_cpu():
    return jax.default_device(jax.devices("cpu")[0])


def compute_two_stage_limits(*stages):
    return cj.two_stage_law(*stages, above=2 * stages[1]).interval_with_status(0.9)


def compute_lasso_limits(X, y, penalty, sigma=None):
    out = cj.compute_lasso_intervals(X, y, PILOT, SELECTED_COUNT, 0.9, penalty=penalty, sigma=sigma)
    return (out.lower, out.upper), out.status


def draw_lasso_problems(rng):
    """Return stacked X, y and penalties, each of which selects exactly 20 columns."""
    problems = []
    while len(problems) < PROBLEM_COUNT:
        X, y = workloads.draw_regression(rng, ROW_COUNT, COLUMN_COUNT, 10)
        select = partial(cj.carve_lasso, X, y, PILOT, method="bivariate")
        penalty = workloads.find_penalty(SELECTED_COUNT, select)
        if len(select(penalty)) == SELECTED_COUNT:
            problems.append((X, y, penalty))
    return [np.stack(field) for field in zip(*problems, strict=True)]


def build_record(work, count, times, failed_count, distance, floor_seconds=None):
    return {
        "Work": work,
        "At once": f"{count:,}",
        "First call, s": times[0],
        "A second": count / np.median(times[1:]),
        "At the floor": "" if floor_seconds is None else 1 / floor_seconds,
        "Failed": int(failed_count),
        "From the CPU's analysis, se": distance,
    }


def time_program(work, function, arguments, count, expected, floor_seconds):
    """Repeat `arguments` to `count` rows. `expected` has the limits and standard errors of the first copy."""
    arguments = [jax.numpy.asarray(field)[np.arange(count) % len(field)] for field in arguments]
    program = jax.jit(function)
    times = [time_call(lambda: jax.block_until_ready(program(*arguments)))[0] for _ in range(4)]
    (limits, statuses), (*expected_limits, se) = program(*arguments), expected
    distance = np.max(np.abs(np.array([limit[: len(se)] for limit in limits]) - expected_limits) / se)
    return build_record(work, count, times, np.count_nonzero(statuses), distance, floor_seconds)


def time_two_stage(rng, count):
    stages = np.array(workloads.draw_summaries(rng, 600_000, 1.0))
    stages = stages[:, stages[0] > 2 * stages[1]][:, :100_000]
    with use_cpu():
        fit = cj.carve_summaries(*stages, cj.Threshold(2.0, two_sided=False))
        expected = *fit.interval(0.9), fit.naive.se
    floor_seconds = floors.estimate_two_stage_floor(cj.two_stage_law(*stages, above=2 * stages[1]))[1]
    return time_program(
        "Two-stage intervals", compute_two_stage_limits, stages, count, expected, floor_seconds
    )


def time_lasso(problems, count, sigma, on_accelerator):
    with use_cpu():
        fits = [
            cj.carve_lasso(X, y, PILOT, penalty, sigma=sigma) for X, y, penalty in zip(*problems, strict=True)
        ]
        expected = np.array([(*fit.interval(0.9), fit.naive.se) for fit in fits]).swapaxes(0, 1)
    analyze = partial(compute_lasso_limits, sigma=sigma)

    def analyze_in_turn(*arguments):
        return jax.lax.map(lambda problem: analyze(*problem), arguments)

    # Each knot of each target's table evaluates two normal tails for each constraint.
    knot_count = np.mean([(np.diff(fit._inference.law.start) > 0).sum() for fit in fits])
    floor_seconds = floors.estimate_lasso_floor(problems[0], 2 * SELECTED_COUNT * knot_count)
    work = f"Lasso analyses, {'known' if sigma else 'estimated'} variance"
    return time_program(
        work,
        jax.vmap(analyze) if on_accelerator else analyze_in_turn,
        problems,
        count,
        expected,
        floor_seconds,
    )


def time_batch(rng, count):
    """The responses share X, and the default penalty selects about 10 columns for each."""
    X, Y = workloads.draw_responses(rng, ROW_COUNT, COLUMN_COUNT, 10, count)
    runs = [time_call(lambda: cj.carve_lasso_batch(X, Y, progress=False).summary(0.9)) for _ in range(3)]
    table, distances = runs[-1][1], []
    with use_cpu():
        for index in rng.choice(count, PROBLEM_COUNT, replace=False):
            fit = cj.carve_lasso(X, Y[:, index])
            limits = table.loc[index, ["lower", "upper"]].to_numpy().T
            distances.append(np.max(np.abs(limits - fit.interval(0.9)) / fit.naive.se))
    failed_count = count - table.index.get_level_values("response").nunique()
    return build_record(
        "`carve_lasso_batch`, from the host", count, [run[0] for run in runs], failed_count, max(distances)
    )


def time_single_analysis(seed):
    """Return the seconds of one small analysis: the first, and then warm ones."""
    rng = np.random.default_rng(seed)
    problems = [workloads.draw_regression(rng, ROW_COUNT, COLUMN_COUNT, 10) for _ in range(50)]
    return [time_call(lambda X, y: cj.carve_lasso(X, y).summary(), *problem)[0] for problem in problems]


def measure_batches(rng):
    """90% intervals on the default device. A jitted lasso selects 20 of 100 columns on half of 500 rows."""
    on_accelerator = is_accelerator(jax.devices()[0])
    with jax.enable_x64(True):
        yield time_two_stage(rng, 2**24 if on_accelerator else 10**5)
        problems = draw_lasso_problems(rng)
        for sigma in (1.0, None):
            yield time_lasso(problems, 2**14 if on_accelerator else 256, sigma, on_accelerator)
    yield time_batch(rng, 2**14 if on_accelerator else 2000)
    seed = int(rng.integers(2**31))
    environments = {"": {}} | ({", with the GPU hidden": {"JAX_PLATFORMS": "cpu"}} if on_accelerator else {})
    for suffix, environment in environments.items():
        times = run_in_new_process("batches", "time_single_analysis", seed, **environment)
        yield build_record(f"One `carve_lasso`{suffix}", 1, times, 0, 0.0)
