"""A caller's function or scikit-learn estimator as a selector."""

import pickle
import time
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import numpy as np
lazy import joblib

from carvejax.api.selector_calls import SelectorCall, get_selector_name
from carvejax.data.frames import Matrix
from carvejax.errors import InputError, Parameter, format_name_list
from carvejax.events.line_search import (
    LATTICE_CALL_COUNT,
    REFINEMENT_BITS,
    LineEvent,
    build_lattice_event,
    compute_pilot_lines,
)
from carvejax.events.pilot import TargetStatistics
from carvejax.numerics.devices import choose_devices, get_memory_bytes, is_accelerator, use_device
from carvejax.numerics.status import Status
from carvejax.results.progress import create_progress_bar
from carvejax.selectors.base import Selection, SelectionProblem
from carvejax.selectors.line_search import TermSelector
from carvejax.selectors.perturbation import (
    ColumnShift,
    LinearizedModel,
    Perturbation,
    ResponseShift,
    build_response_perturbation,
    has_discrete_column,
)

# Worker processes take about a second to start. Each task is long enough to outweigh sending it the pilot.
_MIN_PARALLEL_SECONDS, _TASK_SECONDS = 3.0, 0.2
# So many of the calls nearest to an edge, where a random selector's answer varies most, are made again.
_REPEATED_CALL_COUNT = 6
# A vmapped call may hold this many copies of X for each step. A CPU takes a smaller batch.
_COPIES_PER_STEP, _MAX_CPU_BATCH_BYTES = 16, 2**29


class _State(NamedTuple):
    call: SelectorCall
    problem: SelectionProblem
    output: np.ndarray
    seconds: float
    returns_jax: bool


class _Search:
    """The test of one line search, with its progress and its check of determinism."""

    def __init__(self, selector: UserSelector, state: _State, perturbation: Perturbation, line_count: int):
        self._selector, self._state, self._perturbation = selector, state, perturbation
        self._line_count, self._total = line_count, line_count * (LATTICE_CALL_COUNT + 2 * REFINEMENT_BITS)
        self.is_batched = state.returns_jax and self._can_trace()
        self._last_calls: tuple[np.ndarray, ...] = ()
        self._is_parallel = selector.workers != 1 and state.seconds * self._total > _MIN_PARALLEL_SECONDS
        self.progress_bar = create_progress_bar(self._total, "selections", selector.progress)

    def _can_trace(self) -> bool:
        with suppress(Exception):
            output = jax.eval_shape(
                self._state.call.call_on_arrays, self._perturbation.X, self._perturbation.response
            )
            return output.ndim <= 1
        return False

    def _select_on_device(self, lines: np.ndarray, steps: np.ndarray) -> Any:
        device = choose_devices(self._state.seconds * self._total)[0]
        memory_bytes = get_memory_bytes(device) if is_accelerator(device) else _MAX_CPU_BATCH_BYTES
        capacity = max(memory_bytes // (_COPIES_PER_STEP * self._perturbation.X.nbytes), 1)
        # Every round has one shape, a power of two, so that the selector is compiled once.
        size = min(
            1 << (LATTICE_CALL_COUNT * self._line_count - 1).bit_length(), 1 << capacity.bit_length() - 1
        )
        for start in range(0, len(lines), size):
            indices = np.minimum(np.arange(start, start + size), len(lines) - 1)
            with use_device(device):
                masks = self._state.call.select_in_batch(self._perturbation, lines[indices], steps[indices])
            yield masks[: len(lines) - start]

    def _select_on_cores(self, lines: np.ndarray, steps: np.ndarray) -> Any:
        worker_count = joblib.effective_n_jobs(self._selector.workers or -1) if self._is_parallel else 1
        size = int(np.clip(_TASK_SECONDS / self._state.seconds, 1, -(-len(lines) // worker_count)))
        select = self._state.call.select_at_steps
        tasks = [
            (self._perturbation, lines[i : i + size], steps[i : i + size]) for i in range(0, len(lines), size)
        ]
        if worker_count == 1:
            return (select(*task) for task in tasks)
        return joblib.Parallel(worker_count, return_as="generator")(
            joblib.delayed(select)(*task) for task in tasks
        )

    def _select_at_steps(self, lines: np.ndarray, steps: np.ndarray) -> np.ndarray:
        parts = []
        for masks in (self._select_on_device if self.is_batched else self._select_on_cores)(lines, steps):
            parts.append(masks)
            self.progress_bar.total = max(self.progress_bar.total, self.progress_bar.n + len(masks))
            self.progress_bar.update(len(masks))
        return np.concatenate(parts)

    def test_steps(self, lines: np.ndarray, steps: np.ndarray) -> np.ndarray:
        try:
            masks = self._select_at_steps(lines, steps)
        except pickle.PicklingError:
            # A selector that holds a lock or a connection cannot leave this process.
            self._is_parallel = False
            masks = self._select_at_steps(lines, steps)
        candidate_mask = self._state.problem.candidate_mask[: masks.shape[1]]
        changes = self._selector.complete_terms(masks) != self._selector.complete_terms(self._state.output)
        passes = ~(changes & candidate_mask).any(1)
        is_near_edge = (passes != np.roll(passes, 1)) | (passes != np.roll(passes, -1))
        indices = np.argsort(~is_near_edge, stable=True)[:_REPEATED_CALL_COUNT]
        self._last_calls = lines[indices], steps[indices], masks[indices]
        return passes

    def validate_determinism(self) -> None:
        lines, steps, masks = self._last_calls
        for first, second in zip(
            masks, self._state.call.select_at_steps(self._perturbation, lines, steps), strict=True
        ):
            self._selector.require_same_selection(first, second)


class UserSelector(TermSelector):
    def __init__(
        self,
        selector: Any,
        templates: tuple[bool, Any] = (False, None),
        workers: int | None = None,
        progress: bool | None = None,
    ) -> None:
        """`templates` has whether the caller's X is a JAX array, and an empty `y` of the caller's type."""
        self.selector, self.templates, self.workers, self.progress = selector, templates, workers, progress
        self.matrix: Matrix

    def get_name(self) -> str:
        return get_selector_name(self.selector)

    def complete_terms(self, masks: np.ndarray) -> np.ndarray:
        """A formula's terms enter whole. The columns of a plain table are taken as they are returned."""
        if self.matrix.encoder is None:
            return masks
        return np.apply_along_axis(self.terms.complete_terms, -1, masks)

    def require_same_selection(self, first: np.ndarray, second: np.ndarray) -> None:
        if (first != second).any():
            names = self.matrix.get_column_names()
            raise InputError(
                Parameter("selector"),
                f" {self.get_name()} is not deterministic: on the same data it chose "
                f"[{format_name_list(names[first])}] and then [{format_name_list(names[second])}]. Give it a "
                "fixed seed, such as random_state=0, and create any random generator inside it.",
            )

    def select_variables(self, problem: SelectionProblem) -> Selection:
        assert problem.raw_data is not None
        X, is_integer = problem.raw_data.X, problem.pilot.model.response_type in ("binary", "count")
        call = SelectorCall(self.selector, self.matrix, problem.raw_data, is_integer, self.templates)
        output = call.call_on_observed_data(X)
        mask, start_time = call.parse_output(output), time.perf_counter()
        self.require_same_selection(mask, call.parse_output(call.call_selector(X, call.response)))
        state = _State(call, problem, mask, time.perf_counter() - start_time, isinstance(output, jax.Array))
        start = problem.pilot.create_start().coefficients
        return Selection(
            np.pad(self.complete_terms(mask), (0, len(start) - len(mask))), start, Status.OK, state
        )

    def _list_perturbations(self, state: _State, statistics: TargetStatistics, slopes: np.ndarray) -> list:
        """Return the ways of moving the pilot, the best first."""
        assert state.problem.raw_data is not None
        pilot, X, response = state.problem.pilot, state.problem.raw_data.X, state.call.response
        if pilot.model.response_type == "continuous":
            return [ResponseShift(X, response, slopes * state.problem.response_scale)]
        fit = LinearizedModel(pilot.model, pilot.outcome, statistics.pilot_eta, slopes, pilot.has_intercept)
        # Moving the columns changes no other score, but it can make them negative, or reveal the outcome.
        response_move = build_response_perturbation(X, response, fit)
        if response_move is not None and has_discrete_column(X):
            return [response_move]
        column_move = ColumnShift(X, response, fit, statistics.pilot_design)
        return [column_move] if response_move is None else [column_move, response_move]

    def build_event(self, selection: Selection, statistics: TargetStatistics) -> LineEvent:
        lines, state = compute_pilot_lines(statistics), selection.state

        def search_lines(perturbation: Perturbation) -> LineEvent:
            search = _Search(self, state, perturbation, len(lines.position))
            with search.progress_bar:
                event = build_lattice_event(statistics, lines, search.test_steps, search.is_batched)
            search.validate_determinism()
            return event

        *others, last = self._list_perturbations(state, statistics, lines.eta_slopes)
        for perturbation in others:
            try:
                return search_lines(perturbation)
            except InputError as error:
                if error.__cause__ is None:
                    raise
        return search_lines(last)
