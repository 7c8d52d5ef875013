"""`study`, which runs designs and returns their metrics as a tidy table."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import jax
import numpy as np
lazy import pandas as pd

from carvejax.data.validation import validate_confidence_level, validate_integer
from carvejax.errors import CarvingWarning, InputError, Parameter, SolverError
from carvejax.numerics.status import Status
from carvejax.results.progress import create_progress_bar
from carvejax.simulate.accumulator import MetricAccumulator
from carvejax.simulate.design import Design, FunctionDesign
from carvejax.simulate.metrics import METHODS
from carvejax.simulate.runner import run_design
from carvejax.simulate.workers import WorkerPool

MAX_REPLICATES = 10**12
# Estimates of one CPU core's time for a replicate and for each element that it draws. They choose the device.
_ITERATIVE_SECONDS, _CLOSED_FORM_SECONDS, _ELEMENT_SECONDS = 1e-3, 5e-6, 2e-8


class Scenario(NamedTuple):
    """A design and the value of its `setting` column."""

    setting: Any
    design: Design
    stream_index: int = 0
    """Scenarios with the same index use common random numbers."""


def format_ecdf_key(setting: Any, errors: str, method: str) -> str:
    """Return the key of a row's pivot ECDF in the table's `attrs["ecdf"]`."""
    return f"{setting} | {errors} | {method}"


def _convert_to_design(design: Any) -> Design:
    if isinstance(design, Design):
        return design
    if not callable(design) or isinstance(design, type):
        raise InputError(
            Parameter("designs"),
            " must hold Design instances, such as Means(...), TwoStage(...), Lasso(...) or Resample(...), or "
            f"functions from a key to a Replicate; got {design!r}.",
        )
    return FunctionDesign(design)


def _build_scenarios(designs: Any) -> list[Scenario]:
    groups = list(designs.items()) if isinstance(designs, Mapping) else [(None, designs)]
    scenarios = [
        Scenario(design.get_labels()[0] if setting is None else setting, design)
        for setting, group in groups
        for design in map(_convert_to_design, group if isinstance(group, list | tuple) else [group])
    ]
    if not scenarios:
        raise InputError(Parameter("designs"), f" must hold at least one design; got {designs!r}.")
    labels = [(str(scenario.setting), scenario.design.get_labels()[1]) for scenario in scenarios]
    if len(set(labels)) < len(labels):
        raise InputError(
            Parameter("designs"),
            f" must have distinct (setting, errors) labels; got {max(labels, key=labels.count)} more than "
            "once. Give a label to each design: study({'label': design, ...}).",
        )
    return scenarios


def _build_columns(
    scenario: Scenario, accumulator: MetricAccumulator, draw_count: int, level: float
) -> dict[str, Any]:
    """Return one scenario's columns. Warn if some replicates have no result, and raise if none has one."""
    status_counts, replicate_count = accumulator.status_counts, accumulator.replicate_count
    success_count, overflow_count = int(status_counts[Status.OK]), int(status_counts[Status.OVER_CAPACITY])
    if success_count < replicate_count:
        causes = ", ".join(
            f"{status_counts[status]} {status.name}" for status in Status if status and status_counts[status]
        )
        message = (
            f"{scenario.setting}: {replicate_count - success_count} of {replicate_count} replicates have no "
            f"result ({causes})"
        )
        remedy = (
            "Raise or omit `capacity`."
            if overflow_count
            else "Use more fresh rows, a stricter selection or another `method`."
        )
        if not success_count:
            raise SolverError(f"{message}. {remedy}")
        warnings.warn(
            f"{message}, and are excluded from the averages. {remedy}", CarvingWarning, stacklevel=4
        )
    acceptance_rate = replicate_count / draw_count
    probability = acceptance_rate * float(np.exp(scenario.design.log_envelope))
    return {
        "setting": [scenario.setting] * len(METHODS),
        "errors": scenario.design.get_labels()[1],
        "method": METHODS,
        **accumulator.compute_columns(),
        "selection_probability": probability,
        "selection_probability_se": probability * np.sqrt((1 - acceptance_rate) / replicate_count),
        "replicates": replicate_count,
        "empty": draw_count - replicate_count,
        "failed": replicate_count - success_count - overflow_count,
        "over_capacity": overflow_count,
        "level": level,
    }


def run_scenarios(
    scenarios: Sequence[Scenario],
    replicates: int,
    level: float,
    seed: int,
    chunk: int | None,
    progress: bool | None,
) -> pd.DataFrame:
    """Return the table of `study`, whose arguments these are, for explicit scenarios."""
    replicates = validate_integer("replicates", replicates, 1, MAX_REPLICATES)
    level = validate_confidence_level(level)
    seed = validate_integer("seed", seed, 0, 2**63 - 1)
    chunk = None if chunk is None else validate_integer("chunk", chunk)
    progress_bar = create_progress_bar(
        replicates * len(scenarios), "replicates", jax.process_index() == 0 and progress
    )
    cpu_seconds = replicates * sum(
        (_ITERATIVE_SECONDS if design.is_iterative else _CLOSED_FORM_SECONDS)
        + _ELEMENT_SECONDS * design.element_count
        for _, design, _ in scenarios
    )
    frames, ecdfs = [], {}
    with jax.enable_x64(True), closing(WorkerPool(chunk, cpu_seconds)) as pool, progress_bar:
        for scenario in scenarios:
            setting, design, stream_index = scenario
            key = jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), stream_index)
            try:
                accumulator, draw_count = run_design(
                    pool, design, key, replicates, level, progress_bar.update
                )
            except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
                raise InputError(
                    f"{setting}: a design and its rule run under jit, so write them with jax.numpy, with "
                    f"fixed shapes and no Python branch on the data. {str(error).splitlines()[0]}"
                ) from error
            frames.append(pd.DataFrame(_build_columns(scenario, accumulator, draw_count, level)))
            for method, ecdf in zip(METHODS, accumulator.compute_ecdf(), strict=True):
                ecdfs[format_ecdf_key(setting, design.get_labels()[1], method)] = ecdf.tolist()
    table = pd.concat(frames, ignore_index=True)
    table.attrs["ecdf"] = ecdfs
    return table


def study(
    designs: Any,
    replicates: int = 1000,
    *,
    level: float = 0.95,
    seed: int = 0,
    chunk: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Simulate each design, and compare the carved, split and naive intervals.

    Parameters
    ----------
    designs : a design, a list of designs, or a mapping from labels to either
        `Means`, `TwoStage`, `Lasso`, `Resample`, a `Design` subclass, or a function from a random
        key to a `Replicate`. All of them get the same random numbers.
    replicates : int
        The number of replicates of each design in which something is selected.
    level : float
        The confidence level of the intervals.
    seed : int
    chunk : int, optional
        The maximum number of replicates per device call. It does not change the result.
    progress : bool, optional
        Show a progress bar. By default, in a terminal or a notebook.

    Returns
    -------
    DataFrame
        A row for each setting, error law and method: `coverage`, `length`, `power`, `bias` and
        `selection_probability`, each with its Monte Carlo error in `..._se`; the pivot's `ks_distance`
        from uniform; and counts of `empty`, `failed` and `over_capacity` replicates.

    Examples
    --------
    >>> from carvejax.simulate import TwoStage
    >>> table = study(TwoStage(0.0), 20_000, level=0.9)
    >>> table.set_index("method").coverage.round(1).to_dict()
    {'carve': 0.9, 'split': 0.9, 'naive': 0.5}
    """
    return run_scenarios(_build_scenarios(designs), replicates, level, seed, chunk, progress)
