"""The selected coefficients of many responses, as flat arrays beside their laws."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from carvejax.events.methods import Method
from carvejax.laws.law import Law
from carvejax.numerics.devices import Device, is_accelerator
from carvejax.pipeline.batch import MemberOutput
from carvejax.results.inference import Wald
from carvejax.results.padded_dispatch import (
    dispatch_tables,
    find_short_tables,
    get_bucket_size,
    pad_events,
    shorten_tables,
    take_targets,
)


class _LawBlock(Protocol):
    @property
    def df(self) -> np.ndarray: ...

    @property
    def law(self) -> Law | None: ...


class TargetBlock(NamedTuple):
    """Targets whose laws have one structure. Every array has an entry for each target."""

    response_indices: np.ndarray
    column_indices: np.ndarray
    naive: Wald
    split: Wald
    df: np.ndarray
    law: Law | None
    """None for targets that cannot be estimated."""


def collect_targets(
    outputs: MemberOutput, response_indices: np.ndarray, method: Method, device: Device, batch_size: int
) -> Iterator[TargetBlock]:
    """Yield the targets of stacked NumPy `outputs`. Tables are built on `device`, `batch_size` at a time."""
    coefficients = outputs.coefficients
    if coefficients is None or not len(response_indices):
        return
    is_estimable = coefficients.estimable_mask

    def build_block(mask: np.ndarray, law: Law | None) -> TargetBlock:
        def take_masked(values: np.ndarray) -> np.ndarray:
            return np.broadcast_to(values.reshape(len(mask), -1), mask.shape)[mask]

        naive, split = (
            Wald(*map(take_masked, fields)) for fields in (coefficients.naive, coefficients.split)
        )
        responses, columns = take_masked(response_indices), take_masked(coefficients.columns.indices)
        return TargetBlock(responses, columns, naive, split, take_masked(coefficients.df), law)

    yield build_block(coefficients.columns.active_mask & ~is_estimable, None)
    if outputs.law is not None:
        yield build_block(is_estimable, take_targets(outputs.law, is_estimable))
        return
    counts = is_estimable.sum(1)
    sizes = np.array([get_bucket_size(count) if count else 0 for count in counts.tolist()], int)
    if is_accelerator(device):
        # One wide batch is quicker than several narrow ones.
        sizes = np.where(counts > 0, sizes.max(initial=0), 0)
    for size in np.unique(sizes[sizes > 0]).tolist():
        is_member = sizes == size
        events = pad_events(take_targets(coefficients.event, is_member), is_estimable[is_member], size)
        laws = dispatch_tables(events, method, np.zeros((len(events.se), 2, size)), device, batch_size)()
        law = take_targets(laws, np.arange(size) < counts[is_member, None])
        block, is_short = build_block(is_estimable & is_member[:, None], law), find_short_tables(law)
        yield take_targets(block._replace(law=shorten_tables(law)), is_short)
        yield take_targets(block, ~is_short)


def merge_blocks[Block: _LawBlock](blocks: list[Block]) -> list[Block]:
    """Concatenate the blocks whose laws have the same structure and shapes."""
    groups: dict[Any, list[Block]] = defaultdict(list)
    for block in blocks:
        leaves, structure = jax.tree.flatten(block.law)
        if len(block.df):
            groups[structure, *(leaf.shape[1:] for leaf in leaves)].append(block)
    return [jax.tree.map(lambda *parts: np.concatenate(parts), *group) for group in groups.values()]
