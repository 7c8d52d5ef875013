"""Every analysis, family, method, study and command at three sizes: first call, warm, and peak memory."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np

import carvejax as cj
from bench import workloads
from bench.measure import get_peak_megabytes, run_in_new_process, time_call, time_python

# Rows, columns and signals. The last has ten times the cells of the usual size.
_REGRESSION_SIZES = [(100, 20, 3), (500, 100, 10), (1600, 320, 30)]


def _prepare_lasso(rng, size, **options):
    data = workloads.draw_regression(rng, *size, options.get("family", "gaussian"))
    groups = {"groups": np.arange(size[0]) // 4} if options.pop("groups", False) else {}
    return lambda: cj.carve_lasso(*data, **options, **groups).summary()


def _prepare_summaries(rng, count, rule, correlated=False, **options):
    stages, lags = workloads.draw_summaries(rng, count, 0.1), np.arange(count)
    corr = 0.4 ** np.abs(lags[:, None] - lags) if correlated else None
    return lambda: cj.carve_summaries(*stages, rule, corr, **options).summary()


def _prepare_means(rng, size):
    rows = rng.normal(np.linspace(0, 0.5, size[1]), size=size)
    return lambda: cj.carve_means(rows, rule=cj.TopK(5)).summary()


def _prepare_arms(rng, experiment_count):
    table = workloads.draw_arms_table(rng, experiment_count)
    return lambda: cj.carve_arms(table, control="a").summary()


def _prepare_gwas(rng, count):
    paths = _write_tables(*workloads.draw_gwas_tables(rng, count))
    return lambda: cj.carve_gwas(*paths, cj.Threshold(4.0)).summary()


def _prepare_study(build_design, rng, replicate_count):
    seed = workloads.draw_seed(rng)
    return lambda: cj.simulate.study(build_design(rng), replicate_count, seed=seed, progress=False)


def _prepare_plan(rng, replicate_count):
    effect = rng.uniform(0.2, 0.3)
    return lambda: cj.simulate.plan(200, effect, cj.TopK(1), candidates=8, replicates=replicate_count)


# For each call, a function from a random generator and a size to the call on new inputs, and the sizes.
CALLS = {
    **{
        f"lasso, {method}": (partial(_prepare_lasso, method=method), _REGRESSION_SIZES)
        for method in ("ep", "barrier", "bivariate", "qmc")
    },
    **{
        f"lasso, {family}": (partial(_prepare_lasso, family=family), _REGRESSION_SIZES)
        for family in ("binomial", "poisson", "cox")
    },
    "lasso, cv": (partial(_prepare_lasso, penalty="cv"), _REGRESSION_SIZES),
    "lasso, groups": (partial(_prepare_lasso, groups=True), _REGRESSION_SIZES),
    "lasso, randomized": (partial(_prepare_lasso, randomization=1 / 3), _REGRESSION_SIZES),
    "screening": (partial(_prepare_lasso, screen=10), _REGRESSION_SIZES),
    "summaries, BH": (partial(_prepare_summaries, rule=cj.BH(0.1)), [1000, 10**5, 10**6]),
    "summaries, correlated BH": (
        partial(_prepare_summaries, rule=cj.BH(0.1), correlated=True),
        [200, 1000, 3200],
    ),
    "summaries, set": (
        partial(_prepare_summaries, rule=cj.TopK(10), correlated=True, condition_on="set"),
        [20, 300, 1000],
    ),
    "means": (_prepare_means, [(50, 10), (500, 100), (1600, 320)]),
    "arms": (_prepare_arms, [1, 1000, 10_000]),
    "gwas": (_prepare_gwas, [10**4, 10**5, 10**6]),
    "study, two-stage": (partial(_prepare_study, lambda _: cj.simulate.TwoStage(1.0)), [1000, 10**5, 10**6]),
    "study, means": (
        partial(_prepare_study, lambda _: cj.simulate.Means(0.2, 50, errors="skewed")),
        [1000, 10**4, 10**5],
    ),
    "study, lasso": (partial(_prepare_study, lambda _: cj.simulate.Lasso(100, 50)), [100, 1000, 10**4]),
    "study, resample": (
        partial(
            _prepare_study, lambda rng: cj.simulate.Resample(*workloads.draw_regression(rng, 200, 20, 4))
        ),
        [100, 1000, 10**4],
    ),
    "plan": (_prepare_plan, [1000, 10**4, 10**5]),
}
_TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()


def _write_tables(*tables):
    paths = [str(Path(_TEMPORARY_DIRECTORY.name, f"{index}.csv")) for index in range(len(tables))]
    for table, path in zip(tables, paths, strict=True):
        table.to_csv(path, index=False)
    return paths


def _build_gwas_arguments(rng, variant_count):
    discovery_path, replication_path = _write_tables(*workloads.draw_gwas_tables(rng, variant_count))
    return ["--discovery", discovery_path, "--replication", replication_path, "--p", 1e-5]


# For each command, a function from a random generator and a size to its arguments, and the sizes.
COMMANDS = {
    "lasso": (
        lambda rng, size: [*_write_tables(workloads.draw_regression_table(rng, *size)), "--response", "y"],
        _REGRESSION_SIZES,
    ),
    "summaries": (
        lambda rng, size: [*_write_tables(workloads.draw_summaries_table(rng, size)), "--bh", 0.1],
        [1000, 10**5, 10**6],
    ),
    "gwas": (_build_gwas_arguments, [10**4, 10**5, 10**6]),
    "arms": (
        lambda rng, size: [*_write_tables(workloads.draw_arms_table(rng, size)), "--control", "a"],
        [1, 1000, 10_000],
    ),
    "simulate": (
        lambda rng, size: [
            "lasso",
            "--n",
            100,
            "--p",
            50,
            "--replicates",
            size,
            "--seed",
            workloads.draw_seed(rng),
        ],
        [100, 1000, 10**4],
    ),
    "plan": (
        lambda rng, size: ["--n", 200, "--effect", rng.uniform(0.2, 0.3), "--replicates", size],
        [1000, 10**4, 10**5],
    ),
}


def _format_size(size):
    return " x ".join(f"{length:,}" for length in np.ravel(size)[:2])


def time_repeated_calls(seed, name, size):
    """Return the seconds of the first call, the median of the later ones, and the peak megabytes."""
    (prepare_call, _), rng, times = CALLS[name], np.random.default_rng(seed), []
    # Other data can select a number that needs another program, so one warm call is too few.
    while len(times) < 10 and sum(times[1:]) < (1 if len(times) > 5 else 6):
        times.append(time_call(prepare_call(rng, size))[0])
    return times[0], np.median(times[1:]), get_peak_megabytes()


def measure_calls(rng, name_filter=""):
    """Each size in its own process: the first call in s (imports apart), warm in ms, and peak MB."""
    for name, (_, sizes) in CALLS.items():
        if name_filter not in name:
            continue
        first_times, warm_times, peak_megabytes = np.transpose(
            [
                run_in_new_process("sweep", "time_repeated_calls", workloads.draw_seed(rng), name, size)
                for size in sizes
            ]
        )
        yield {
            "Call": name,
            "Sizes": "; ".join(map(_format_size, sizes)),
            "First call, s": "; ".join(f"{seconds:.1f}" for seconds in first_times),
            "Warm, ms": "; ".join(f"{1e3 * seconds:,.{int(seconds < 0.01)}f}" for seconds in warm_times),
            "Peak, MB": "; ".join(f"{megabytes:,.0f}" for megabytes in peak_megabytes),
        }


def time_command(arguments, cache_directory):
    """Return the seconds and peak megabytes of one run of the command."""
    # A child's recorded peak starts at its parent's, so a small process launches the command.
    launcher = "import resource, subprocess, sys; "
    launcher += "subprocess.run(sys.argv[1:], check=True, capture_output=True); "
    launcher += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    seconds, output = time_python(
        "-Sc",
        launcher,
        sys.executable,
        "-m",
        "carvejax",
        *arguments,
        JAX_COMPILATION_CACHE_DIR=cache_directory,
    )
    return seconds, float(output)


def measure_commands(rng, name_filter=""):
    """Whole processes: with an empty cache, and then on other data."""
    for name, (build_arguments, sizes) in COMMANDS.items():
        if name_filter not in name:
            continue
        runs = []
        for size in sizes:
            with tempfile.TemporaryDirectory() as cache_directory:
                runs.append(
                    [time_command([name, *build_arguments(rng, size)], cache_directory) for _ in range(2)]
                )
        times, peak_megabytes = np.transpose(runs)
        yield {
            "Command": name,
            "Sizes": "; ".join(map(_format_size, sizes)),
            "First run, s": "; ".join(f"{seconds:.1f}" for seconds in times[0]),
            "Second run, s": "; ".join(f"{seconds:.1f}" for seconds in times[1]),
            "Peak, MB": "; ".join(f"{megabytes:,.0f}" for megabytes in peak_megabytes.max(0)),
        }


def count_compilations(seed):
    rng, compilation_times, selected_counts = np.random.default_rng(seed), [], []

    def record_compilation(event, seconds, **_):
        if event.endswith("backend_compile_duration"):
            compilation_times.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    for family in ("gaussian", "binomial", "poisson", "cox") * 5:
        data = workloads.draw_regression(
            rng, int(rng.integers(200, 800)), int(rng.integers(20, 200)), 8, family
        )
        for penalty in ("theory", "cv", 0.05):
            fit = cj.carve_lasso(*data, family=family, penalty=penalty)
            selected_counts.append(len(fit))
            fit.summary(rng.uniform(0.8, 0.99)), fit.interval(0.9), fit.pvalue(0.1), repr(fit)
    return {
        "Analyses": len(selected_counts),
        "Selected": f"{min(selected_counts)} to {max(selected_counts)}",
        "Compiles": len(compilation_times),
        "In XLA, s": sum(compilation_times),
    }


def measure_compilations(rng):
    """One process, on 20 data sets of different shapes, four families, three penalties and many levels."""
    yield run_in_new_process("sweep", "count_compilations", workloads.draw_seed(rng))
