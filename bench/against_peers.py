"""Analyses beside lassoinf, sntn and scikit-learn. Each `measure_` function yields the rows of one table."""

import json
import tempfile
import tracemalloc
from functools import partial
from itertools import islice
from pathlib import Path

import jax
import numpy as np
lazy from sklearn.linear_model import Lasso

import carvejax as cj
from bench import workloads
from bench.measure import ROOT, get_peak_megabytes, run_in_new_process, time_call, time_python

_PEER_OPTIONS = {"intercept": False, "standardize": False}
_REFERENCE_METHOD = cj.QMC(points=256, replicates=4, tolerance=2e-3)
_LASSO_CASES = (
    *(("gaussian", selected_count) for selected_count in (10, 25, 50)),
    *((family, selected_count) for family in ("binomial", "poisson") for selected_count in (10, 25)),
)
_LOAD_SCRIPT = """
import numpy as np
data = np.load({path!r})
X, y, pilot, penalty = data["X"], data["y"], data["pilot"], float(data["penalty"])
"""
_CARVEJAX_SCRIPT = """
import carvejax as cj
print(cj.carve_lasso(X, y, pilot, penalty, intercept=False, standardize=False).summary(0.9))
"""
_LASSOINF_SCRIPT = "from bench.peers import run_lassoinf\nprint(run_lassoinf(X, y, pilot, penalty))"


def _draw_problem(rng, selected_count, family="gaussian", row_count=500, column_count=100):
    """Return X, y, a pilot of half the rows, and a penalty that selects about `selected_count` columns."""
    X, y = workloads.draw_regression(rng, row_count, column_count, 10, family)
    pilot = np.arange(row_count) < row_count // 2
    select = partial(cj.carve_lasso, X, y, pilot, family=family, **_PEER_OPTIONS)
    return X, y, pilot, workloads.find_penalty(selected_count, select)


def _summarize_problem(problem, **options):
    return cj.carve_lasso(*problem, **_PEER_OPTIONS, **options).summary(0.9)


def _filter_equal_selections(worker, problems, family):
    """Yield problems with lassoinf's limits. Its looser solver can miss a column that only just enters."""
    for problem in problems:
        _, (selected, limits) = worker.time_call("lassoinf", *problem, family=family)
        if selected == _summarize_problem(problem, family=family).index.tolist():
            yield problem, limits


def _format_errors(all_limits, references):
    """Return the median and maximum distance of the limits from the reference's, in standard errors."""
    errors = np.concatenate(
        [
            np.abs(limits - expected) / se
            for limits, (expected, se) in zip(all_limits, references, strict=True)
        ],
        None,
    )
    return f"{np.median(errors):.1g}, {errors.max():.2g}"


def measure_lasso(rng, worker, round_count=9, cases=_LASSO_CASES):
    """Warm, from arrays to the table, at n = 500 and p = 100: medians of interleaved runs."""
    for family, selected_count in cases:
        problems = [_draw_problem(rng, selected_count, family) for _ in range(round_count)]
        methods = ("ep", "barrier") if family == "gaussian" else ("ep",)
        # Errors are with the dispersion given. Times are for the default, which also estimates it.
        options = {"family": family} | ({"sigma": 1.0} if family == "gaussian" else {})
        compared_problems, peer_limits = zip(
            *islice(_filter_equal_selections(worker, problems, family), 2), strict=True
        )
        reference_fits = [
            cj.carve_lasso(*problem, **_PEER_OPTIONS, **options, method=_REFERENCE_METHOD)
            for problem in compared_problems
        ]
        references = [(np.array(fit.interval(0.9)), fit.naive.se) for fit in reference_fits]
        limits_by_method = {
            method: [
                _summarize_problem(problem, **options, method=method)[["lower", "upper"]].to_numpy().T
                for problem in compared_problems
            ]
            for method in methods
        }
        times = {name: [] for name in ("peer", *methods)}
        for problem in problems:
            times["peer"].append(worker.time_call("lassoinf", *problem, family=family)[0])
            for method in methods:
                summarize = partial(_summarize_problem, family=family, method=method)
                times[method].append(np.median([time_call(summarize, other)[0] for other in problems]))
        for method in methods:
            yield {
                "Family": family,
                "Method": method,
                "Selected": peer_limits[0].shape[1],
                "carvejax, ms": 1e3 * np.median(times[method]),
                "lassoinf, ms": 1e3 * np.median(times["peer"]),
                "Ratio": np.median(np.divide(times["peer"], times[method])),
                "Our error": _format_errors(limits_by_method[method], references),
                "Its distance": _format_errors(peer_limits, references),
            }


def _compute_law_limits(*stages, above):
    with jax.enable_x64(True):
        return np.array(cj.two_stage_law(*stages, above=above).interval(0.9))


def _compute_result_limits(*stages, above, two_sided=False):
    rule = cj.Threshold(np.max(above / stages[1]), two_sided)
    return np.array(cj.carve_summaries(*stages, rule).interval(0.9))


def _format_reference_errors(compute_limits):
    all_cases = json.loads((ROOT / "tests/reference/two_stage.json").read_text())
    cases, all_limits = [case for case in all_cases if not case["two_sided"]], []
    for case in cases:
        stages = [np.array([case[name]], float) for name in workloads.STAGE_COLUMNS]
        all_limits.append(np.ravel(compute_limits(*stages, above=case["cutoff"] * stages[1])))
    return _format_errors(
        all_limits, [(np.array([case["lower"], case["upper"]]), case["se"]) for case in cases]
    )


def measure_two_stage(rng, worker, count=100_000):
    """One-sided selection at z = 2, the only kind that sntn has. Its bisection resolves 1e-6 se."""

    def draw_selected_stages():
        stages = np.array(workloads.draw_summaries(rng, 6 * count, 1.0))
        return list(stages[:, stages[0] > 2 * stages[1]][:, :count])

    # These calls also import sntn, which the timed call then excludes.
    peer_error = _format_reference_errors(
        lambda *stages, above: worker.time_call("sntn", *stages, above=above)[1]
    )
    stages = draw_selected_stages()
    peer_seconds = worker.time_call("sntn", *stages, above=2 * stages[1])[0]
    calls = {
        "`two_stage_law`": _compute_law_limits,
        "`carve_summaries`": _compute_result_limits,
        "`carve_summaries`, two-sided": partial(_compute_result_limits, two_sided=True),
    }
    for name, compute_limits in calls.items():
        inputs = (draw_selected_stages() for _ in range(6))
        times = [time_call(compute_limits, *stages, above=2 * stages[1])[0] for stages in inputs]
        yield {
            "Call": name,
            "Intervals": f"{count:,}",
            "carvejax, µs each": 1e6 * np.median(times[1:]) / count,
            "sntn, µs each": 1e6 * peer_seconds / count,
            "Ratio": peer_seconds / np.median(times[1:]),
            "Our error": "" if "two-sided" in name else _format_reference_errors(compute_limits),
            "Its error": "" if "two-sided" in name else peer_error,
        }


def measure_start_up(rng, worker, round_count=7):
    """Whole processes, start to exit, at n = 500, p = 100 with 10 selected: medians of interleaved runs."""
    times = []
    for _ in range(round_count):
        with tempfile.TemporaryDirectory() as directory:
            data_path, table_path = Path(directory, "data.npz"), Path(directory, "table.csv")
            X, y, pilot, penalty = _draw_problem(rng, 10)
            np.savez(data_path, X=X, y=y, pilot=pilot, penalty=penalty)
            load_script = _LOAD_SCRIPT.format(path=str(data_path))
            round_times = [
                time_python("-c", load_script + _LASSOINF_SCRIPT, interpreter=worker.interpreter)[0],
                time_python("-c", load_script + _CARVEJAX_SCRIPT)[0],
            ]
            environment = {"JAX_COMPILATION_CACHE_DIR": str(Path(directory, "cache"))}
            for shape in ((300, 60), (500, 100)):
                workloads.draw_regression_table(rng, *shape, 8).to_csv(table_path, index=False)
                command = ("-m", "carvejax", "lasso", table_path, "--response", "y")
                round_times.append(time_python(*command, **environment)[0])
            times.append(round_times)
    peer_seconds, *median_times = np.median(times, 0)
    names = ("Python, nothing cached", "Command, first run", "Command, second run, on another table")
    for name, seconds in zip(names, median_times, strict=True):
        yield {
            "Process": name,
            "carvejax, s": seconds,
            "lassoinf, s": peer_seconds,
            "Our time over its": seconds / peer_seconds,
        }


def measure_wide_data(rng, row_count=2000, column_count=50_000, selected_count=200):
    """The whole analysis against scikit-learn's lasso on the pilot rows, given ready in its best layout."""
    for call in ("first of its size", "warm", "warm"):
        X, y = workloads.draw_regression(rng, row_count, column_count, 150, strength=12.0)
        pilot = np.arange(row_count) < 3 * row_count // 4
        select = partial(cj.carve_lasso, X, y, pilot, standardize=False, method="bivariate")
        penalty = workloads.find_penalty(selected_count, select, high=0.5)
        seconds, table = time_call(lambda: select(penalty, method="ep").summary())  # noqa: B023
        tracemalloc.start()
        select(penalty, method="ep").summary()
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        peer_seconds = time_call(Lasso(penalty).fit, np.asfortranarray(X[pilot]), y[pilot])[0]
        yield {
            "Call": call,
            "Selected": len(table),
            "carvejax, s": seconds,
            "scikit-learn, s": peer_seconds,
            "Our time over its": seconds / peer_seconds,
            "Peak arrays, X included, over X": 1 + peak_bytes / X.nbytes,
        }


def time_summaries(seed, count, rule_name):
    rng = np.random.default_rng(seed)
    rule = {"BH": cj.BH(0.05), "threshold": cj.Threshold(1.96), "all selected": cj.Threshold(0.0)}[rule_name]
    cj.carve_summaries(*workloads.draw_summaries(rng, 30_000), cj.Threshold(0.0)).summary()
    stages = workloads.draw_summaries(rng, count)
    seconds, table = time_call(lambda: cj.carve_summaries(*stages, rule).summary())
    return {
        "Selected": f"{len(table):,}",
        "Warm, s": seconds,
        "Peak of the process, MB": get_peak_megabytes(),
    }


def measure_summaries(rng, counts=(10**6, 10**7)):
    """From arrays to `summary()`, each in its own process."""
    for rule_name in ("BH", "threshold", "all selected"):
        for count in counts:
            record = run_in_new_process(
                "against_peers", "time_summaries", workloads.draw_seed(rng), count, rule_name
            )
            yield {"Rule": rule_name, "Effects": f"{count:,}", **record}
