"""Speed and memory of studies. Each `measure_` function yields the rows of one table."""

import jax
import numpy as np
from scipy import stats

import carvejax as cj
from bench.measure import get_peak_megabytes, run_in_new_process, time_call
from bench.workloads import draw_seed
from carvejax.simulate import Lasso, Means, TwoStage, study


def _build_table_6_design(snr=0.2):
    return Lasso(500, 100, 10, snr, pilot=0.5)


def _build_rare_design():
    rule = cj.Threshold((stats.gamma.isf(1e-6, 25) - 25) / 5, two_sided=False)
    return Means(0.0, 50, rule, pilot=0.5, errors="exponential")


DESIGNS = {
    "lasso": _build_table_6_design,
    "two-stage": lambda: TwoStage(1.0),
    "rare, exponential errors": _build_rare_design,
}


def _time_warm_study(design, replicate_count, seed):
    """Return the seconds of a warm call on new draws, and its table."""
    study(design, replicate_count // 10, level=0.9, seed=seed + 1, progress=False)
    return time_call(study, design, replicate_count, level=0.9, seed=seed, progress=False)


def measure_lasso_study(rng, worker, replicate_count=4000, analysis_count=20):
    """A Table 6 replicate, drawing and selection included, against lassoinf on the same design's data."""
    for snr in (0.2, 1.0):
        design, pilot, peer_times = _build_table_6_design(snr), np.arange(500) < 250, []
        while len(peer_times) <= analysis_count:
            with jax.enable_x64(True):
                sample = design.draw(jax.random.key(draw_seed(rng)))
            X, y = np.array(sample.X), np.array(sample.y)
            fit = cj.carve_lasso(X, y, pilot, intercept=False, standardize=False)
            if len(fit):
                peer_times.append(worker.time_call("lassoinf", X, y, pilot, fit.details["penalty"])[0])
        seconds, table = _time_warm_study(design, replicate_count, draw_seed(rng))
        yield {
            "Signal to noise": snr,
            "Selected": table["intervals"][0] / replicate_count,
            "A replicate, ms": 1e3 * seconds / replicate_count,
            "lassoinf, ms": 1e3 * np.mean(peer_times[1:]),
            "Ratio": np.mean(peer_times[1:]) * replicate_count / seconds,
        }


def time_study(name, replicate_count, seed):
    seconds, table = _time_warm_study(DESIGNS[name](), replicate_count, seed)
    return {
        "Design": name,
        "Replicates": f"{replicate_count:,}",
        "P(selection)": table["selection_probability"][0],
        "Coverage": table["coverage"][0],
        "Warm, s": seconds,
        "Peak, MB": get_peak_megabytes(),
    }


def measure_core_scaling(rng):
    """The same study in a process pinned to one core, and in one pinned to two."""
    for name, replicate_count in (("lasso", 8000), ("two-stage", 2 * 10**6)):
        arguments = ("study_speed", "time_study", name, replicate_count, draw_seed(rng))
        one_core_seconds, two_core_seconds = (
            run_in_new_process(*arguments, core_count=count)["Warm, s"] for count in (1, 2)
        )
        yield {
            "Design": name,
            "One core, s": one_core_seconds,
            "Two cores, s": two_core_seconds,
            "Ratio": one_core_seconds / two_core_seconds,
        }


def measure_long_studies(rng):
    """Many replicates, and a rare selection, each in its own process."""
    for name, replicate_count in (
        ("two-stage", 10**6),
        ("two-stage", 10**7),
        ("rare, exponential errors", 10**4),
    ):
        yield run_in_new_process("study_speed", "time_study", name, replicate_count, draw_seed(rng))
