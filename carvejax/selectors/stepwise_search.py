"""Stepwise searches: one by the pilot's likelihood, and many at once by its quadratic approximation."""

from typing import Any, NamedTuple

import numpy as np

from carvejax.models.refit import RefitProblem, refit_model
from carvejax.selectors.lasso_solver import LassoProblem
from carvejax.selectors.quadratic import QuadraticDeviance
from carvejax.selectors.stepwise_moves import MoveStatistics, StepRule
from carvejax.selectors.terms import TermBasis

# A move is refitted if it would be the best, were its score or Wald statistic off by this factor.
_APPROXIMATION_FACTOR = 2.0
# A ratio of two statistics that are both near 0, or of which one is, says nothing about larger values.
_MIN_CALIBRATED_STATISTIC, _MAX_RATIO = 0.25, 4.0


class StepwisePath(NamedTuple):
    """The observed search. Vectors have an entry for each term."""

    model: np.ndarray
    move_steps: np.ndarray
    """The last step, counted from 1, that added or dropped each term; 0 if none did."""
    deviance: QuadraticDeviance
    """The approximation at the final model."""
    calibration: np.ndarray | None = None
    """(2, step count, T) ratios and offsets, from the approximate statistics of each step to those that it
    compared. With them the approximate search repeats the observed one. Least squares needs none."""

    def get_calibration(self, steps: np.ndarray | int) -> Any:
        """Return the ratios and the offsets. A step past the observed ones takes the last."""
        return (1.0, 0.0) if self.calibration is None else self.calibration.take(steps, 1, mode="clip")


class _Fit(NamedTuple):
    coefficients: np.ndarray
    """Those of every column of the basis, and then of its kept columns."""
    eta: np.ndarray


def _fit_model(pilot: LassoProblem, basis: TermBasis, model: np.ndarray, start: np.ndarray) -> _Fit:
    column_mask = model[basis.column_terms]
    design = np.column_stack([basis.values[:, column_mask], basis.kept_values])
    mask, coefficients = np.append(column_mask, np.ones(basis.kept_values.shape[1], bool)), 0 * start
    if not mask.any():
        return _Fit(coefficients, pilot.outcome.offset)
    fit = refit_model(RefitProblem(pilot.model, design, pilot.outcome, mask[mask]), start[mask])
    coefficients[mask] = fit.coefficients
    return _Fit(coefficients, fit.eta)


class _Candidates:
    """The moves from one model of a likelihood, each refitted when it is first needed."""

    def __init__(self, pilot: LassoProblem, basis: TermBasis, model: np.ndarray, fit: _Fit) -> None:
        self._pilot, self._basis, self.model, (self._coefficients, eta) = pilot, basis, model, fit
        self._loss = pilot.model.compute_loss(eta, pilot.outcome)
        self.deviance = QuadraticDeviance(pilot, basis.values, basis.kept_values, eta)
        self.statistics = MoveStatistics(basis, self.deviance).compute_model_statistics(model)
        self.is_exact = np.zeros(len(model), bool)
        self.fits: dict[int, _Fit] = {}

    def refit_move(self, term: int) -> None:
        pilot, model = self._pilot, self.model ^ (np.arange(len(self.model)) == term)
        self.fits[term] = fit = _fit_model(pilot, self._basis, model, self._coefficients)
        self.statistics[term] = 2 * abs(pilot.model.compute_loss(fit.eta, pilot.outcome) - self._loss)
        self.is_exact[term] = True

    def find_best_move(self, rule: StepRule) -> int | None:
        """Refit moves, the most promising first, until no other could be better."""
        best_case_factors = np.where(self.model, 1 / _APPROXIMATION_FACTOR, _APPROXIMATION_FACTOR)
        slopes, intercepts = rule.linearize_changes(self.model[None])
        while True:
            statistics = self.statistics * np.where(self.is_exact, 1.0, best_case_factors)
            changes = (intercepts + slopes * statistics * rule.compute_scales(2 * self._loss))[0]
            term = int(changes.argmin())
            if not rule.accepts_change(changes[term]):
                return None
            if self.is_exact[term]:
                return term
            self.refit_move(term)


def _create_start(rule: StepRule) -> np.ndarray:
    return np.full(len(rule.sizes), not rule.can_add)


def _count_allowed_steps(rule: StepRule) -> int:
    # Every unforced move lowers the criterion, so the second value is only a safeguard.
    return 10 * len(rule.sizes) if rule.step_limit is None else rule.step_limit


def _search_likelihood(pilot: LassoProblem, basis: TermBasis, rule: StepRule) -> StepwisePath:
    model = _create_start(rule)
    start = np.zeros(basis.values.shape[1] + basis.kept_values.shape[1])
    if pilot.has_intercept:
        start[-1] = pilot.model.estimate_intercept(pilot.outcome)
    candidates = _Candidates(pilot, basis, model, _fit_model(pilot, basis, model, start))
    models, statistics, move_steps = [], [], np.zeros(len(model), int)
    for step in range(_count_allowed_steps(rule)):
        term = candidates.find_best_move(rule)
        models.append(model)
        statistics.append(candidates.statistics)
        if term is None:
            break
        model, move_steps[term] = model ^ (np.arange(len(model)) == term), step + 1
        candidates = _Candidates(pilot, basis, model, candidates.fits[term])
    deviance, moves = candidates.deviance, MoveStatistics(basis, candidates.deviance)
    approximations = np.array([moves.compute_model_statistics(visited) for visited in models])
    ratios = np.where(
        np.maximum(approximations, statistics) > _MIN_CALIBRATED_STATISTIC,
        np.clip(statistics / (approximations + 1e-300), 1 / _MAX_RATIO, _MAX_RATIO),
        1.0,
    )
    return StepwisePath(model, move_steps, deviance, np.stack([ratios, statistics - ratios * approximations]))


def search_observed_data(pilot: LassoProblem, basis: TermBasis, rule: StepRule) -> StepwisePath:
    if not pilot.model.is_quadratic:
        return _search_likelihood(pilot, basis, rule)
    deviance = QuadraticDeviance(pilot, basis.values, basis.kept_values, pilot.outcome.offset)
    everything = np.ones(len(rule.sizes), bool)
    path = StepwisePath(~everything, everything, deviance)
    models, move_steps = search_moved_data(
        MoveStatistics(basis, deviance), rule, path, deviance.scores[None], np.array([deviance.constant])
    )
    return path._replace(model=models[0], move_steps=move_steps[0])


def search_moved_data(
    moves: MoveStatistics, rule: StepRule, path: StepwisePath, scores: np.ndarray, constants: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `model` and the `move_steps` for each row of `scores`.

    A search is abandoned as soon as it cannot end like `path`.
    """
    models = np.tile(_create_start(rule), (len(scores), 1))
    move_steps, running = np.zeros(models.shape, np.int32), np.arange(len(scores))
    is_fatal = path.move_steps == 0 if rule.can_add else path.model
    # Searches at the same model share its factorisation. A model's key is the XOR of its terms' keys.
    term_keys = np.random.default_rng(0).integers(2**63, size=len(rule.sizes))
    keys = np.zeros(len(scores), int)
    for step in range(_count_allowed_steps(rule)):
        first_indices = model_indices = np.zeros(1, int)
        if len(keys) > 1:
            _, first_indices, model_indices = np.unique(keys, return_index=True, return_inverse=True)
        distinct_models = models[running[first_indices]]
        changes, explained = moves.compute_statistics(distinct_models, model_indices, scores)
        slopes, intercepts = rule.linearize_changes(distinct_models)
        if path.calibration is not None:
            ratios, offsets = path.get_calibration(step)
            changes = changes * ratios + offsets
        changes *= slopes[model_indices]
        changes *= rule.compute_scales(constants - explained)[:, None]
        changes += intercepts[model_indices]
        terms = changes.argmin(1)
        is_moving = rule.accepts_change(changes[np.arange(len(terms)), terms])
        moved = running[is_moving], terms[is_moving]
        models[moved], move_steps[moved] = ~models[moved], step + 1
        keys, is_running = keys ^ term_keys[terms], is_moving & ~is_fatal[terms]
        if not is_running.all():
            running, scores, constants, keys = (x[is_running] for x in (running, scores, constants, keys))
        if not len(running):
            break
    return models, move_steps
