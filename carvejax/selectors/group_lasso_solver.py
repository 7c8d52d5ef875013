"""The group lasso: ADMM for many quadratic problems at once, within proximal Newton steps for any model."""

import numpy as np

from carvejax.numerics.line_search import backtrack_line_search
from carvejax.numerics.status import Status
from carvejax.selectors.lasso_solver import LassoFit, LassoProblem
from carvejax.selectors.quadratic import QuadraticDeviance

# The error allowed in the KKT conditions, relative to the penalty. Only the active set is used.
_KKT_TOLERANCE = 1e-6
# Relative to the response. The ridge of the quadratic leaves this error, which a nearly exact fit notices.
_GRADIENT_ERROR = 1e-9
_MAX_NEWTON_STEPS, _MAX_ADMM_ROUNDS, _STEPS_PER_ROUND = 100, 1000, 6
# Over-relaxation, and the imbalance of the residuals at which the step changes (Boyd et al. 2011, 3.4).
_RELAXATION, _MAX_IMBALANCE = 1.6, 10.0
# These two affect only speed: which inactive terms join the working set, and how many at once.
_MIN_KKT_RATIO, _MIN_WORKING_SET_GROWTH = 0.8, 32


def compute_term_norms(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the norms of consecutive blocks of the first axis."""
    if len(sizes) == len(values):
        return abs(values)
    return np.sqrt(np.add.reduceat(values * values, sizes.cumsum() - sizes))


def solve_quadratic_problems(
    gram: np.ndarray, scores: np.ndarray, sizes: np.ndarray, penalties: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Minimise b' gram b / 2 - s' b + sum(penalties |b_g|) for each column s of `scores`."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    step = np.exp(np.log(np.maximum(eigenvalues, 1e-3 * eigenvalues.mean())).mean())
    solutions, pending = np.empty(scores.shape), np.arange(scores.shape[1])
    sparse, dual = start + 0 * scores, scores - gram @ start
    tolerances = _KKT_TOLERANCE / 10 * penalties.repeat(sizes)[:, None] + 1e-12 * abs(scores).max()
    for _ in range(_MAX_ADMM_ROUNDS):
        inverse = (eigenvectors * (_RELAXATION / (np.maximum(eigenvalues, 0.0) + step))) @ eigenvectors.T
        thresholds, scaled_dual = penalties[:, None] / step, dual / step
        constant, inverse = inverse @ scores, step * inverse
        for _ in range(_STEPS_PER_ROUND):
            previous, previous_dual = sparse, scaled_dual
            point = constant + inverse @ (sparse - scaled_dual) + (1 - _RELAXATION) * sparse + scaled_dual
            fractions = thresholds / np.maximum(compute_term_norms(point, sizes), thresholds)
            scaled_dual = point * fractions.repeat(sizes, 0)
            sparse = point - scaled_dual
        dual, solutions[:, pending] = step * scaled_dual, sparse
        # The dual is a subgradient at `sparse`, so this is the violation of the KKT conditions.
        is_pending = (abs(scores - gram @ sparse - dual) > tolerances).any(0)
        if not is_pending.any():
            break
        imbalance = (abs(scaled_dual - previous_dual).sum() + 1e-300) / (
            abs(sparse - previous).sum() + 1e-300
        )
        step *= 2.0 if imbalance > _MAX_IMBALANCE else 0.5 if imbalance < 1 / _MAX_IMBALANCE else 1.0
        pending, scores, sparse, dual = (x[..., is_pending] for x in (pending, scores, sparse, dual))
    return solutions


def fit_group_lasso(
    sizes: np.ndarray, weights: np.ndarray, pilot: LassoProblem, strength: float, start: LassoFit
) -> LassoFit:
    """Minimise the mean loss plus `strength` times the weighted norms of the terms.

    The terms have the first columns of `pilot.X`, `sizes` each. The other columns are not penalised.
    """
    fit, count, penalties = start, sizes.sum(), strength * weights
    model, outcome, total_weight = pilot.model, pilot.outcome, pilot.outcome.weights.sum()
    kept_values, rounding_error = pilot.X[:, count:], _GRADIENT_ERROR * abs(outcome.y).max()

    def compute_objective(coefficients: np.ndarray) -> float:
        loss = model.compute_loss(pilot.X @ coefficients + outcome.offset, outcome)
        return loss / total_weight + penalties @ compute_term_norms(coefficients[:count], sizes)

    for _ in range(_MAX_NEWTON_STEPS):
        coefficients, gradient = fit.coefficients[:count], fit.gradient[:count]
        norms = compute_term_norms(coefficients, sizes)
        subgradient = coefficients * (penalties / np.where(norms > 0, norms, np.inf)).repeat(sizes)
        kkt_ratios = (compute_term_norms(gradient - subgradient, sizes) - rounding_error) / penalties
        kept_violation = abs(fit.gradient[count:]).max(initial=0.0) - rounding_error
        if max((kkt_ratios - (norms == 0)).max(), kept_violation / penalties.min()) <= _KKT_TOLERANCE:
            return fit
        priorities = np.where(norms > 0, np.inf, kkt_ratios)
        active_count = int(np.count_nonzero(norms))
        max_count = active_count + max(_MIN_WORKING_SET_GROWTH, active_count)
        terms = np.argsort(-priorities)[: np.clip((priorities > _MIN_KKT_RATIO).sum(), 1, max_count)]
        term_mask = np.bincount(terms, minlength=len(sizes)) > 0
        columns = np.flatnonzero(term_mask.repeat(sizes))
        values = pilot.X[:, columns]
        deviance, solution = QuadraticDeviance(pilot, values, kept_values, fit.eta), 0 * fit.coefficients
        solution[columns] = solve_quadratic_problems(
            deviance.get_gram_rows(np.arange(len(columns))),
            deviance.scores[:, None],
            sizes[term_mask],
            total_weight * penalties[term_mask],
            coefficients[columns, None],
        )[:, 0]
        solution[count:] = deviance.fit_kept_columns(values @ solution[columns])
        if not model.is_quadratic:
            solution = backtrack_line_search(compute_objective, fit.coefficients, solution - fit.coefficients)
        fit = pilot.evaluate_fit(solution, pilot.X @ solution)
    return fit._replace(status=np.int32(Status.NOT_CONVERGED))
