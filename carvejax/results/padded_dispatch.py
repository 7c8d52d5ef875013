"""Calls from NumPy into jitted code, padded to a few fixed shapes so that little is ever compiled."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib import import_module
from typing import Any

import jax
import numpy as np

from carvejax.errors import InputError
from carvejax.events.base import SelectionEvent
from carvejax.events.methods import Method
from carvejax.events.multi_stage import MultiStageEvent
from carvejax.events.orthant import MAX_CONSTRAINTS, OrthantEvent, needs_table
from carvejax.laws.law import Law
from carvejax.laws.tabulated import TabulatedLaw
from carvejax.numerics.arrays import Array, convert_arrays
from carvejax.numerics.batching import compute_target_chunk_size, map_members
from carvejax.numerics.compiling import get_jitted
from carvejax.numerics.devices import (
    Device,
    choose_devices,
    count_threads,
    get_host_device,
    is_accelerator,
    use_device,
)

SHORT_TABLE_PIECES = 12
"""Most tables use no more of their slots than this, and the unused ones would be most of a query's work."""
# Estimates of one CPU core's time for a query of one target, for the table of k targets over k^3, and for
# the table of one effect's stages. They choose the device.
_TARGET_SECONDS, _TABLE_SECONDS, _MULTI_STAGE_SECONDS = 3e-6, 1e-7, 1e-4
_has_compiled = threading.Event()


def get_bucket_size(count: int) -> int:
    """Return 16, 32, 64, 96, 128, and from there four sizes an octave, since the work grows as the cube."""
    step = max(32, 1 << max((count - 1).bit_length() - 3, 0))
    return 16 if count <= 16 else -(-count // step) * step


def _precompile_summary() -> None:
    one, pieces = np.ones(1), np.ones((1, 2, SHORT_TABLE_PIECES))
    law = TabulatedLaw(one, one, np.zeros(1, np.int32), one, one, *[pieces] * 5)
    map_over_targets(Law.solve_summary_statistics, law, np.zeros((3, 1)), one)
    import_module("pandas")


def _tabulate_batch(events: OrthantEvent, null_ranges: Array, method: Method) -> Law:
    def build_law(member: tuple[OrthantEvent, Array]) -> Law:
        return member[0].build_law(method, member[1])

    return map_members(build_law, (events, null_ranges), len(null_ranges), len(null_ranges))


def dispatch_tables(
    events: OrthantEvent, method: Method, null_ranges: np.ndarray, device: Device, batch_size: int
) -> Callable[[], TabulatedLaw]:
    """Start the tables of stacked, padded events, `batch_size` in each call.

    Returns a function that waits for them, and gives their stacked NumPy laws.
    """
    program, count = get_jitted(_tabulate_batch, device.platform, "method"), len(null_ranges)
    with ExitStack() as stack:
        stack.enter_context(use_device(device))
        if not _has_compiled.is_set():
            # On the first call, the Python half of one compilation overlaps the native half of the other.
            _has_compiled.set()
            stack.callback(stack.enter_context(ThreadPoolExecutor(1)).submit(_precompile_summary).result)
        batches = (_slice_chunk(start, batch_size, count) for start in range(0, count, batch_size))
        laws = [program(*take_targets((events, null_ranges), index), method) for index in batches]

    def fetch_field(*parts: Array) -> np.ndarray:
        return (np.asarray(parts[0]) if len(parts) == 1 else np.concatenate(list(map(np.asarray, parts))))[
            :count
        ]

    return lambda: jax.tree.map(fetch_field, *laws)


def _slice_chunk(start: int, size: int, count: int) -> slice | np.ndarray:
    """Return `size` indices from `start`. Those past `count` repeat the last."""
    return (
        slice(start, start + size)
        if start + size <= count
        else np.minimum(np.arange(start, start + size), count - 1)
    )


def pad_events(events: OrthantEvent, target_masks: np.ndarray, size: int) -> OrthantEvent:
    """Move the masked targets and constraints of each event to the front of `size` slots.

    Every field has a leading axis of events. The padding targets and constraints are inert.
    """

    def find_slots(masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(~masks, 1, stable=True).take(np.arange(size), 1, mode="clip")
        return order, np.arange(size) < masks.sum(1)[:, None]

    (targets, is_target), (constraints, is_constraint) = find_slots(target_masks), find_slots(events.mask)
    members = np.arange(len(targets))[:, None]

    def pad_matrix(matrix: np.ndarray, rows: np.ndarray, is_row: np.ndarray) -> np.ndarray:
        values = matrix[members[..., None], rows[..., None], constraints[:, None]]
        return np.where(is_row[..., None] & is_constraint[:, None], values, 0.0)

    return OrthantEvent(
        center=np.where(is_target, events.center[members, targets], 0.0),
        se=np.where(is_target, events.se[members, targets], 1.0),
        mean=np.where(is_constraint, events.mean[members, constraints], 0.0),
        cov=pad_matrix(events.cov, constraints, is_constraint),
        mask=is_constraint,
        directions=pad_matrix(events.directions, targets, is_target),
        log_density_linear_term=np.where(is_target, events.log_density_linear_term[members, targets], 0.0),
        log_density_quadratic_term=np.where(
            is_target, events.log_density_quadratic_term[members, targets], 0.0
        ),
    )


def find_short_tables(law: TabulatedLaw) -> np.ndarray:
    """Return which targets `shorten_tables` leaves unchanged."""
    return ~law.width[..., SHORT_TABLE_PIECES - 1 : -1].any((-2, -1))


def shorten_tables(law: TabulatedLaw) -> TabulatedLaw:
    pieces = np.append(np.arange(SHORT_TABLE_PIECES - 1), -1)
    return jax.tree.map(lambda field: field.take(pieces, -1) if field.ndim == 3 else field, law)


def build_padded_law(event: SelectionEvent, method: Method, null: np.ndarray) -> Law:
    """Return `event.build_law(method, null)` with NumPy fields."""
    return dispatch_padded_law(event, method, null)()


def dispatch_padded_law(event: SelectionEvent, method: Method, null: np.ndarray) -> Callable[[], Law]:
    """Start `build_padded_law` on another core, and return a function that waits for its result."""
    if not needs_table(event, method):
        with use_device(get_host_device()):
            law = convert_arrays(np, event.build_law(method, null))
        return lambda: law
    assert isinstance(event, OrthantEvent)
    target_count = len(event.center)
    count = max(target_count, int(event.mask.sum()))
    if count > MAX_CONSTRAINTS:
        raise InputError(f"{count} effects were selected, and the limit is {MAX_CONSTRAINTS}. Select fewer.")
    size = get_bucket_size(count)
    padded = pad_events(
        jax.tree.map(lambda field: field[None], event), np.ones((1, target_count), bool), size
    )
    null_ranges = np.zeros((1, 2, size))
    null_ranges[..., :target_count] = null
    fetch_laws = dispatch_tables(padded, method, null_ranges, choose_devices(_TABLE_SECONDS * size**3)[0], 1)

    def fetch_law() -> Law:
        law = take_targets(fetch_laws(), (0, slice(target_count)))
        return shorten_tables(law) if find_short_tables(law).all() else law

    return fetch_law


def build_multi_stage_law(event: MultiStageEvent, method: Method, null: np.ndarray) -> Law:
    """Return `event.build_law(method, null)` with NumPy fields."""
    if event.has_closed_form(method):
        return event.build_law(method, null)
    count = len(event.center)
    device = choose_devices(_MULTI_STAGE_SECONDS * count)[0]
    batch_size = compute_target_chunk_size(count, 4, is_accelerator(device))
    laws = dispatch_tables(event.build_orthant_events(), method, null.T[..., None], device, batch_size)()
    law = take_targets(laws, (slice(None), 0))
    return shorten_tables(law) if find_short_tables(law).all() else law


def take_targets(tree: Any, index: Any) -> Any:
    """Index the first axis of a law or another pytree. A scalar field serves every target."""
    return jax.tree.map(lambda field: field[index] if getattr(field, "ndim", 0) else field, tree)


def map_over_targets(
    function: Callable[..., Any], law: Law, *arguments: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Call a method of `law` for any number of targets, a chunk of fixed size at a time.

    Targets are the last axis of `arguments`, and of the values and statuses that are returned.
    """
    count = len(law.center)
    devices = choose_devices(_TARGET_SECONDS * count)
    size = compute_target_chunk_size(count, law.cpu_chunk_size, is_accelerator(devices[0]))
    jitted = get_jitted(function, devices[0].platform)

    def run_chunk(start: int) -> list[np.ndarray]:
        index = _slice_chunk(start, size, count)
        with use_device(devices[0]):
            outputs = jitted(take_targets(law, index), *(argument[..., index] for argument in arguments))
        return [np.asarray(output) for output in outputs]

    chunks, other_starts = [run_chunk(0)], range(size, count, size)
    if size > law.cpu_chunk_size and len(other_starts) > 1:
        with ThreadPoolExecutor(2 * count_threads(devices[:1])) as executor:
            chunks += executor.map(run_chunk, other_starts)
    else:
        chunks += map(run_chunk, other_starts)
    values, statuses = (np.concatenate(parts, -1)[..., :count] for parts in zip(*chunks, strict=True))
    return values, statuses
