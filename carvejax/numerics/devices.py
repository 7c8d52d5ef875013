"""Which devices run a piece of work, and which batching strategy the traced code takes there."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any

import jax
from jax import lax

# Work that one CPU core finishes in less time stays on the CPU, which compiles sooner and has no transfers.
_MIN_ACCELERATOR_SECONDS = 1.0
_MAX_THREADS = 32
_DEFAULT_MEMORY_BYTES = 2**32
# Part of jit's cache key. None leaves the strategy to the platform that a program is lowered for.
_targets_accelerator = jax.make_user_context(default_value=None)

type Device = Any


def is_accelerator(device: Device) -> bool:
    return device.platform != "cpu"


def choose_devices(cpu_seconds: float) -> list[Device]:
    """Return the local devices for work that would take about `cpu_seconds` on one CPU core.

    A device set with `jax.default_device` is always respected.
    """
    default = jax.config.jax_default_device
    if default is not None:
        return jax.local_devices(backend=default) if isinstance(default, str) else [default]
    if cpu_seconds < _MIN_ACCELERATOR_SECONDS:
        # JAX_PLATFORMS can leave the CPU backend out.
        with suppress(RuntimeError):
            return jax.local_devices(backend="cpu")
    return jax.local_devices()


def get_host_device() -> Device:
    """Return the device for the few JAX calls that code on NumPy makes."""
    return choose_devices(0.0)[0]


def count_threads(devices: list[Device]) -> int:
    """Return how many concurrent calls keep `devices` busy."""
    if is_accelerator(devices[0]):
        # One thread prepares and collects a chunk while the other's is on the device.
        return 2 * len(devices)
    # A call on a CPU device occupies one core.
    return min(max(os.process_cpu_count() or 1, len(devices)), _MAX_THREADS)


def get_memory_bytes(device: Device) -> int:
    return (device.memory_stats() or {}).get("bytes_limit", _DEFAULT_MEMORY_BYTES)


class DevicePool:
    """Threads that keep some devices busy. Leaving its context cancels the pending tasks."""

    def __init__(self, devices: list[Device]) -> None:
        self.devices, self.is_accelerator, self.thread_count = (
            devices,
            is_accelerator(devices[0]),
            count_threads(devices),
        )
        self._executor = ThreadPoolExecutor(self.thread_count, "carvejax")
        self._idle_devices: SimpleQueue[Device] = SimpleQueue()
        for thread in range(self.thread_count):
            self._idle_devices.put(devices[thread % len(devices)])

    def __enter__(self) -> ThreadPoolExecutor:
        return self._executor

    def __exit__(self, *exception: object) -> None:
        self._executor.shutdown(cancel_futures=True)

    def map_tasks[Task, Value](
        self, function: Callable[[Task, Device], Value], tasks: Iterable[Task]
    ) -> Iterator[Value]:
        """Yield `function(task, device)` for each task in order, each run on whichever device is idle."""

        def run_task(task: Task) -> Value:
            device = self._idle_devices.get()
            try:
                return function(task, device)
            finally:
                self._idle_devices.put(device)

        return self._executor.map(run_task, tasks)


@contextmanager
def use_device(device: Device) -> Iterator[None]:
    """Run this thread's JAX calls on `device`, in 64 bits and with that device's batching strategy."""
    with jax.enable_x64(True), jax.default_device(device), _targets_accelerator(is_accelerator(device)):
        yield


def dispatch_by_platform[Value](on_cpu: Callable[[], Value], on_accelerator: Callable[[], Value]) -> Value:
    """Trace the strategy for the device on which the program will run."""
    if _targets_accelerator.value is not None:
        return on_accelerator() if _targets_accelerator.value else on_cpu()
    if jax.default_backend() == "cpu":
        return on_cpu()
    # Inside a caller's jit the device is known only at lowering, so both strategies are traced.
    return lax.platform_dependent(cpu=on_cpu, default=on_accelerator)
