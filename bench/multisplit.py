"""The family-wise error, the stability and the speed of `carve_multisplit`.

python -m bench.multisplit [error] [stability] [speed] [--peer-python PATH]
"""

import argparse
import warnings
from contextlib import closing

import numpy as np

import carvejax as cj
from bench import workloads
from bench.measure import print_table, run_in_new_process, time_call
from bench.peer_worker import PeerWorker
from bench.populations import draw_autoregressive

# The rows, the columns, the number of signals, their size in standard errors, and the family.
_ERROR_CASES = (
    (200, 30, 0, 0.0, "gaussian"),
    (200, 30, 5, 5.0, "gaussian"),
    (100, 200, 0, 0.0, "gaussian"),
    (100, 200, 3, 7.0, "gaussian"),
    (300, 20, 3, 10.0, "binomial"),
)
_STABILITY_CASES = ((200, 30, 6, 4.5, "gaussian"), (150, 200, 5, 5.0, "gaussian"))


def _draw_problem(rng, row_count, column_count, signal_count, strength, family):
    """Return X with neighbours correlated by 0.5, y, and the coefficients. Errors are exponential."""
    X, beta = draw_autoregressive(rng, row_count, column_count, 0.5), np.zeros(column_count)
    signs = rng.choice([-1.0, 1.0], signal_count)
    beta[rng.choice(column_count, signal_count, replace=False)] = signs * strength / np.sqrt(row_count)
    if family == "binomial":
        return X, rng.logistic(size=row_count) < X @ beta, beta
    return X, X @ beta + rng.exponential(size=row_count), beta


def _describe_case(case):
    return dict(zip(("n", "p", "Signals", "Size", "Family"), case, strict=True))


def measure_error(rng, replicate_count):
    """At 0.05: how often any null column is significant, and how often any interval misses."""
    for case in _ERROR_CASES:
        counts, targets = np.zeros(3), set()
        for _ in range(replicate_count):
            X, y, beta = _draw_problem(rng, *case)
            fit = cj.carve_multisplit(X, y, family=case[-1], seed=workloads.draw_seed(rng))
            table, targets = fit.summary(0.95), targets | {fit.target}
            is_significant, misses = table.adjusted_pvalue < 0.05, (table.lower > beta) | (table.upper < beta)
            counts += is_significant[beta == 0].any(), misses.any(), is_significant[beta != 0].sum()
        yield _describe_case(case) | {
            "Target": ", ".join(sorted(targets)),
            "Data sets": replicate_count,
            "Family-wise error": counts[0] / replicate_count,
            "Any interval misses": counts[1] / replicate_count,
            "Power": counts[2] / (replicate_count * case[2]) if case[2] else "",
        }


def measure_stability(rng, replicate_count):
    """The true effects that are significant under one of two seeds and not under the other."""
    for case in _STABILITY_CASES:
        found = np.zeros((2, replicate_count, 2, case[2]), bool)
        for replicate in range(replicate_count):
            X, y, beta = _draw_problem(rng, *case)
            for index, repeat in np.ndindex(2, 2):
                table = cj.carve_multisplit(X, y, (1, 50)[index], seed=workloads.draw_seed(rng)).summary()
                found[index, replicate, repeat] = table.adjusted_pvalue[beta != 0] < 0.05
        disagreements, powers = (found[:, :, 0] != found[:, :, 1]).sum((1, 2)), found.mean((1, 2, 3))
        yield _describe_case(case) | {
            "True effects": replicate_count * case[2],
            "Disagreements, 1 split": disagreements[0],
            "50 splits": disagreements[1],
            "Ratio": disagreements[1] / disagreements[0],
            "Power, 1 split": powers[0],
            "Power, 50 splits": powers[1],
        }


def _summarize_splits(X, y, **options):
    return cj.carve_multisplit(X, y, 50, **options).summary(0.9)


def time_first_call():
    X, y = workloads.draw_regression(np.random.default_rng(0), 500, 100, 10)
    return time_call(_summarize_splits, X, y)[0]


def measure_speed(rng, worker, round_count=7):
    """Warm, from arrays to the table, at n = 500 and p = 100: medians of interleaved runs."""
    problems = []
    for _ in range(round_count + 1):
        X, y = workloads.draw_regression(rng, 500, 100, 10)
        pilot = np.arange(500) < 375
        penalty = workloads.find_penalty(
            10, lambda value, X=X, y=y, pilot=pilot: cj.carve_lasso(X, y, pilot, value)
        )
        problems.append((X, y, pilot, penalty))
    for name, is_fixed, target in (
        ("defaults", False, None),
        ("same penalty", True, None),
        ("selected", True, "selected"),
    ):
        times, counts = [], []
        for X, y, pilot, penalty in problems:
            options = {"penalty": penalty if is_fixed else "theory", "target": target}
            seconds, table = time_call(_summarize_splits, X, y, **options)
            times.append((seconds, worker.time_call("lassoinf", X, y, pilot, penalty)[0]))
            counts.append(table.selection_frequency.sum())
        ours, peer = np.transpose(times[1:])
        yield {
            "Options": name,
            "Selected": np.mean(counts),
            "50 splits, ms": 1e3 * np.median(ours),
            "One lassoinf analysis, ms": 1e3 * np.median(peer),
            "Ratio": np.median(ours / peer),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=("error", "stability", "speed"))
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--peer-python")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    tables = arguments.tables or ("error", "stability", "speed")
    warnings.simplefilter("ignore", cj.CarvingWarning)
    if "error" in tables:
        print_table(measure_error(rng, arguments.replicates))
    if "stability" in tables:
        print_table(measure_stability(rng, arguments.replicates))
    if "speed" in tables:
        with closing(PeerWorker(arguments.peer_python)) as worker:
            print_table(measure_speed(rng, worker))
        print(f"First call in a new process: {run_in_new_process('multisplit', 'time_first_call'):.2g} s")


if __name__ == "__main__":
    main()
