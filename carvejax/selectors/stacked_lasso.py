"""Many small least-squares lassos at once on NumPy, by block principal pivoting (Júdice and Pires 1994).

Its steps are the same for every problem, so they share the interpreter's overhead. It can stop without a
solution, and callers then use `fit_lasso`.
"""

from typing import NamedTuple

import numpy as np

from carvejax.selectors.lasso_solver import Penalty

# Exchanging all violators at once can cycle, so later steps exchange one. These affect only speed.
_BLOCK_STEP_COUNT, _MAX_STEPS = 6, 30
_MAX_GATHERED_ELEMENTS = 2**21


class StackedLassos(NamedTuple):
    """Problem i minimises b' G b / 2 - linear[i]' b + penalty, with G = grams[gram_indices[i]]."""

    grams: np.ndarray
    """(g, k, k)."""
    gram_indices: np.ndarray
    linear: np.ndarray
    """(m, k), as are the fields of `penalty`."""
    penalty: Penalty
    positive: bool


class StackedFits(NamedTuple):
    """Arrays of shape (m, k). Those of a problem that was not solved are NaN."""

    coefficients: np.ndarray
    gradient: np.ndarray
    gradient_slopes: np.ndarray
    """The derivative of `gradient` when `linear` moves along the given slopes."""


def _solve_active_sets(
    lassos: StackedLassos, problems: np.ndarray, signs: np.ndarray, is_active: np.ndarray, slopes: np.ndarray
) -> StackedFits:
    """Solve the KKT equations of `problems` on their active sets. The other arrays have their rows."""
    linear, (l1, l2) = lassos.linear[problems], (field[problems] for field in lassos.penalty)
    order = np.argsort(~is_active, 1, stable=True)[:, : is_active.sum(1).max()]
    slots, gram_indices = (np.arange(len(order))[:, None], order), lassos.gram_indices[problems, None]
    mask, diagonal = is_active[slots], np.arange(order.shape[1])
    matrices = lassos.grams[gram_indices[..., None], order[..., None], order[:, None]]
    matrices *= mask[:, None] & mask[..., None]
    matrices[:, diagonal, diagonal] += l2[slots] + 1e-13
    right_sides = np.stack([linear[slots] - l1[slots] * signs[slots], slopes[slots]], -1) * mask[..., None]
    solutions, coefficients = np.linalg.solve(matrices, right_sides), np.zeros(linear.shape)
    coefficients[slots], products = solutions[..., 0], solutions.mT @ lassos.grams[gram_indices, order]
    return StackedFits(coefficients, linear - products[:, 0], slopes - products[:, 1])


def solve_stacked_lassos(lassos: StackedLassos, start: np.ndarray, slopes: np.ndarray) -> StackedFits:
    """Start from the signs of `start`. `slopes` is a direction in which `lassos.linear` may move."""
    is_free, pending = lassos.penalty.l1 == 0, np.arange(len(start))
    signs, fits = np.sign(start) * ~is_free, StackedFits(*np.full((3, *start.shape), np.nan))

    def take_step(problems: np.ndarray, is_block_step: bool) -> np.ndarray:
        old_signs = signs[problems]
        is_active = (old_signs != 0) | is_free[problems]
        trial = _solve_active_sets(lassos, problems, old_signs, is_active, slopes[problems])
        magnitudes = trial.gradient if lassos.positive else abs(trial.gradient)
        enters = (magnitudes > lassos.penalty.l1[problems]) & ~is_active
        violates = enters | (old_signs * trial.coefficients < 0)
        is_solved = ~violates.any(1)
        for field, values in zip(fits, trial, strict=True):
            field[problems[is_solved]] = values[is_solved]
        if not is_block_step:
            violates &= violates.cumsum(1) == 1
        signs[problems] = np.where(violates, enters * np.sign(trial.gradient), old_signs)
        return problems[~is_solved]

    for step in range(_MAX_STEPS):
        if not len(pending):
            break
        width = ((signs[pending] != 0) | is_free[pending]).sum(1).max()
        chunk_count = min(len(pending) * width * start.shape[1] // _MAX_GATHERED_ELEMENTS + 1, len(pending))
        chunks = np.array_split(pending, chunk_count)
        pending = np.concatenate([take_step(chunk, step < _BLOCK_STEP_COUNT) for chunk in chunks])
    return fits
