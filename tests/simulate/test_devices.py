"""Studies on several devices, in several processes, and with the accelerator batch layout."""

import os
import socket
import subprocess
import sys

import jax
import pandas as pd
import pytest

from carvejax import Threshold
from carvejax.numerics import devices
from carvejax.numerics.batching import BatchLayout, compute_accelerator_layout
from carvejax.simulate import Lasso, Means, TwoStage, runner, study
from carvejax.simulate.metrics import build_quantile_table, compute_replicate_metrics
from carvejax.simulate.programs import lower_program, measure_replicate_bytes
from carvejax.simulate.workers import WorkerPool

DESIGN = TwoStage(-1.0, rule=Threshold(2.0, two_sided=False))
WORKER_SCRIPT = """
import sys
import jax

address, rank, path = sys.argv[1:]
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(
    address, 2, int(rank), coordinator_bind_address=address, cluster_detection_method="deactivate"
)
from carvejax import Threshold
from carvejax.simulate import TwoStage, study

assert jax.device_count() == 4
study(TwoStage(-1.0, rule=Threshold(2.0, two_sided=False)), 5001, seed=7, chunk=3000).to_pickle(path)
"""


def test_two_processes_with_two_devices_match_single_process(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", WORKER_SCRIPT, address, str(rank), tmp_path / str(rank)],
            env=environment | {"JAX_PLATFORMS": "cpu"},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        expected = study(DESIGN, 5001, seed=7)
        for rank, process in enumerate(processes):
            stderr = process.communicate(timeout=300)[1]
            assert process.returncode == 0, stderr
            is_cpu = jax.default_backend() == "cpu"
            pd.testing.assert_frame_equal(pd.read_pickle(tmp_path / str(rank)), expected, check_exact=is_cpu)
    finally:
        for process in processes:
            process.kill()


def test_accelerator_batch_size_scales_with_memory_and_preserves_results(x64, monkeypatch):
    arguments, mesh = (DESIGN, None, jax.random.key(0)), WorkerPool(None, 0.0).mesh
    replicate_bytes = measure_replicate_bytes(runner._apply_key_filter, arguments, mesh)
    small_memory_size, large_memory_size, count_limited_size = (
        compute_accelerator_layout(replicate_bytes, memory_bytes, replicate_count).batch_size
        for memory_bytes, replicate_count in ((2**20, 10**9), (2**24, 10**9), (2**24, 100))
    )
    assert large_memory_size == 16 * small_memory_size and count_limited_size == 128

    expected = study(DESIGN, 3000)
    monkeypatch.setattr(devices, "is_accelerator", lambda device: True)
    monkeypatch.setattr(devices, "get_memory_bytes", lambda device: 2**24)
    pd.testing.assert_frame_equal(study(DESIGN, 3000), expected, rtol=1e-9, atol=1e-8)


@pytest.mark.parametrize(
    ("kernel", "design"),
    [
        (runner._apply_key_filter, Means([0.0, 0.1, 0.0], 30, errors="laplace", corr=0.3)),
        (
            compute_replicate_metrics,
            Means([0.0, 0.1, 0.0], 30, errors="laplace", corr=0.3, estimate_variance=True),
        ),
        (compute_replicate_metrics, Lasso(40, 7)),
    ],
    ids=["selection", "means", "lasso"],
)
def test_programs_lower_for_cuda_without_host_calls(accelerator_strategy, kernel, design):
    arguments, mesh = (design, build_quantile_table(0.95), jax.random.key(0)), WorkerPool(None, 0.0).mesh
    text = lower_program(kernel, BatchLayout(256, 1), mesh, arguments, "cuda").as_text()
    assert "tensor<256x" in text
    assert not any(
        operation in text for operation in ("callback", "lapack", "infeed", "outfeed", "stablehlo.send")
    )
