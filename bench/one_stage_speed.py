"""One-stage intervals beside multiple-inference's. It needs SciPy 1.14, and so an environment of its own."""

from contextlib import closing

import jax
import numpy as np
import pandas as pd

import carvejax as cj
from bench.measure import ROOT, time_call
from bench.peer_worker import PeerWorker, create_environment


def _compute_winner_limits(estimates, is_hybrid):
    runner_up, winner = np.sort(estimates)[:, -2:].T
    with jax.enable_x64(True):
        law = cj.one_stage_law(
            winner, 1.0, runner_up, candidate_count=estimates.shape[1] if is_hybrid else None
        )
        return np.array(law.interval(0.9))


def _compute_arm_limits(estimates, is_hybrid):
    experiments, arms = np.indices(estimates.shape).reshape(2, -1)
    table = pd.DataFrame({"experiment": experiments, "arm": arms, "mean": estimates.ravel(), "se": 1.0})
    summary = cj.carve_arms(table, interval_type="hybrid" if is_hybrid else "conditional").summary(0.9)
    return summary[["lower", "upper"]].to_numpy()[summary.index.get_level_values(0).astype(int).argsort()].T


def _measure_against_peer(rng, worker, count=10_000, peer_count=20):
    for is_hybrid in (False, True):
        estimates = rng.normal(size=(count, 10))
        # The first call imports the peer.
        worker.time_call("multiple-inference", estimates[:1], is_hybrid)
        peer_seconds, peer_limits = worker.time_call("multiple-inference", estimates[:peer_count], is_hybrid)
        for name, compute_limits in {
            "`one_stage_law`": _compute_winner_limits,
            "`carve_arms`": _compute_arm_limits,
        }.items():
            times = [
                time_call(compute_limits, rng.normal(size=estimates.shape), is_hybrid)[0] for _ in range(6)
            ]
            differences = abs(compute_limits(estimates, is_hybrid)[:, :peer_count] - peer_limits)
            yield {
                "Interval": "hybrid" if is_hybrid else "conditional",
                "Call": name,
                "First call, s": times[0],
                "carvejax, µs each": 1e6 * np.median(times[1:]) / count,
                "multiple-inference, ms each": 1e3 * peer_seconds / peer_count,
                "Ratio": peer_seconds / peer_count / (np.median(times[1:]) / count),
                "Median difference, se": np.median(differences),
            }


def measure_one_stage(rng):
    """The best of ten equal arms, in 10,000 experiments at once. The peer takes 20 of them, one at a time."""
    directory = ROOT / "bench"
    interpreter = create_environment(
        directory / "one-stage" / ".venv", "3.13", directory / "one-stage-requirements.txt"
    )
    with closing(PeerWorker(interpreter)) as worker:
        yield from _measure_against_peer(rng, worker)
