"""`carve_lasso_batch` against a loop of `carve_lasso`, each from arrays to `summary()`."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

import carvejax as cj
from bench import workloads
from bench.measure import get_peak_megabytes, run_in_new_process, time_call

_ROUND_COUNT = 3
_RIBOFLAVIN_RESPONSE_COUNT = 500


class Case(NamedTuple):
    response_count: int
    """The size of the timed batch."""
    other_count: int
    """A second size, at which only peak memory is measured."""
    loop_count: int = 100
    """How many of the batch's responses the loop analyses in each round."""
    size: tuple[int, int, int] | None = (500, 100, 10)
    """Rows, columns and signals, or None for riboflavin."""
    family: str = "gaussian"
    penalty: str = "theory"
    shares_X: bool = True


CASES = {
    **{
        f"shared X, {family}": Case(2000, 8000, family=family)
        for family in ("gaussian", "binomial", "poisson", "cox")
    },
    "shared X, cv": Case(200, 800, 20, penalty="cv"),
    "separate data sets": Case(1000, 250, shares_X=False),
    "small": Case(2000, 8000, size=(100, 20, 3)),
    "riboflavin": Case(_RIBOFLAVIN_RESPONSE_COUNT, 125, size=None),
}


class Workload:
    """The inputs of one case. Y is (n, B), or a pair of those for Cox."""

    def __init__(self, name, response_count, seed, data_directory):
        case, rng = CASES[name], np.random.default_rng(seed)
        self._options = {"family": case.family, "penalty": case.penalty}
        if case.size is None:
            table = pd.read_csv(Path(data_directory, "riboflavin.csv.gz"), index_col=0)
            genes = table.drop(columns="y").to_numpy()
            self.X, self.Y = genes[:, _RIBOFLAVIN_RESPONSE_COUNT:], genes[:, :response_count]
        elif case.shares_X:
            self.X, self.Y = workloads.draw_responses(rng, *case.size, response_count, case.family)
        else:
            self.X, self.Y = (
                np.empty((response_count, *case.size[:2])),
                np.empty((case.size[0], response_count)),
            )
            for index in range(response_count):
                self.X[index], self.Y[:, index] = workloads.draw_regression(rng, *case.size)

    def count_megabytes(self):
        return (
            sum(array.nbytes for array in (self.X, *(self.Y if isinstance(self.Y, tuple) else [self.Y])))
            / 2**20
        )

    def summarize_batch(self):
        with warnings.catch_warnings(action="ignore", category=cj.CarvingWarning):
            batch = cj.carve_lasso_batch(self.X, self.Y, progress=False, **self._options)
            return batch.summary(), len(batch.failures)

    def summarize_each(self, indices):
        with warnings.catch_warnings(action="ignore", category=cj.CarvingWarning):
            for index in indices:
                X = self.X if self.X.ndim == 2 else self.X[index]
                y = (
                    tuple(array[:, index] for array in self.Y)
                    if isinstance(self.Y, tuple)
                    else self.Y[:, index]
                )
                cj.carve_lasso(X, y, **self._options).summary()


def time_first_analysis(*arguments):
    return time_call(Workload(*arguments).summarize_each, [0])[0]


def measure_batch_memory(*arguments):
    """Return the megabytes of the inputs, and the peak of a process that runs one batch."""
    workload = Workload(*arguments)
    workload.summarize_batch()
    return workload.count_megabytes(), get_peak_megabytes()


def time_batch_and_loop(name, response_count, seed, data_directory):
    """Time the first batch, and then alternate warm batches with loops over evenly spaced responses."""
    workload = Workload(name, response_count, seed, data_directory)
    first_seconds, (table, failed_count) = time_call(workload.summarize_batch)
    megabytes = workload.count_megabytes(), get_peak_megabytes()
    indices = np.unique(np.linspace(0, response_count - 1, CASES[name].loop_count).astype(int))
    workload.summarize_each(indices)
    times = [
        (
            time_call(workload.summarize_batch)[0] / response_count,
            time_call(workload.summarize_each, indices)[0] / len(indices),
        )
        for _ in range(_ROUND_COUNT)
    ]
    batch_times, loop_times = np.transpose(times)
    record = {
        "X": " x ".join(f"{length:,}" for length in workload.X.shape[-2:]),
        "Responses": f"{response_count:,}",
        "Mean selected": len(table) / response_count,
        "Failed": failed_count,
        "Batch, ms each": 1e3 * np.median(batch_times),
        "Loop, ms each": 1e3 * np.median(loop_times),
        "Ratio": np.median(loop_times / batch_times),
        "First batch, s": first_seconds,
    }
    return record, megabytes


def measure_responses(rng, data_directory=None, name_filter=""):
    """A batch against a loop, warm and interleaved. First calls and peaks are each from a new process."""
    for name, case in CASES.items():
        seed = workloads.draw_seed(rng)
        if name_filter not in name or (case.size is None and data_directory is None):
            continue
        source = (seed, data_directory and str(Path(data_directory).resolve()))
        record, megabytes = run_in_new_process(
            "responses", "time_batch_and_loop", name, case.response_count, *source
        )
        other_megabytes = run_in_new_process(
            "responses", "measure_batch_memory", name, case.other_count, *source
        )
        counts, input_megabytes, peak_megabytes = zip(
            *sorted([(case.response_count, *megabytes), (case.other_count, *other_megabytes)]), strict=True
        )
        yield {
            "Data": name,
            **record,
            "First analysis, s": run_in_new_process("responses", "time_first_analysis", name, 1, *source),
            "Batch sizes": "; ".join(f"{count:,}" for count in counts),
            "Inputs, MB": "; ".join(f"{value:,.0f}" for value in input_megabytes),
            "Peak, MB": "; ".join(f"{value:,.0f}" for value in peak_megabytes),
        }
