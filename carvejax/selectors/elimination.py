"""The event of backward elimination, for lines that move only the coefficients of the final model.

Such a line changes neither the residuals nor the other coefficients of any model on the path. So the path
repeats unless a final term becomes the best one to drop, and one Cholesky factor gives every step.
"""

import numpy as np

from carvejax.events.line_search import SelectionTest
from carvejax.numerics.linear_algebra import compute_inverse_cholesky
from carvejax.selectors.stepwise_moves import StepRule
from carvejax.selectors.stepwise_search import StepwisePath
from carvejax.selectors.terms import TermBasis

# A line lies in the final model if the dropped columns have less than this share of its whitened length.
_SPAN_TOLERANCE = 1e-6


def build_elimination_test(
    basis: TermBasis, rule: StepRule, path: StepwisePath, score_slopes: np.ndarray
) -> SelectionTest | None:
    """Return the test of whether `path` repeats, or None if a line leaves its final model."""
    deviance, drop_count = path.deviance, path.move_steps.max()
    # In this order, the model of each step is a leading block of the columns.
    column_steps = np.where(path.model, drop_count + 1, path.move_steps)[basis.column_terms]
    order = np.argsort(-column_steps, stable=True)
    factor = compute_inverse_cholesky(deviance.get_gram_rows(order)[:, order])
    whitened, whitened_slopes = factor @ deviance.scores[order], score_slopes[:, order] @ factor.T
    is_dropped = column_steps[order] <= drop_count
    if (
        not path.model.any()
        or not abs(whitened_slopes * is_dropped).max() < _SPAN_TOLERANCE * abs(whitened_slopes).max()
    ):
        return None

    steps = np.arange(drop_count + 1)
    last_columns = (column_steps > steps[:, None]).sum(1) - 1
    explained = np.append(0.0, whitened**2).cumsum()[last_columns + 1]
    slopes, intercepts = rule.linearize_changes(path.model | (path.move_steps > steps[:, None]))
    slopes *= rule.compute_scales(deviance.constant - explained)[:, None]
    ratios, offsets = path.get_calibration(steps)
    slopes, intercepts = slopes * ratios, intercepts + slopes * offsets
    drops = steps[:-1], np.argsort(path.move_steps)[len(path.model) - drop_count :]
    # After the last drop, a move must lower the criterion, unless the steps have run out.
    best_changes = np.append(
        intercepts[drops] - slopes[drops] * np.diff(explained), -np.inf if rule.is_forced else 0
    )

    # A final term's margin over the best change is a quadratic in the step along each line.
    coefficient_slopes, polynomials = whitened_slopes @ factor, []
    for term in np.flatnonzero(path.model):
        columns = basis.column_terms[order] == term
        loadings, rates = factor[:, columns], coefficient_slopes[:, columns]
        coefficients = (loadings * whitened[:, None]).cumsum(0)[last_columns]
        covariances = (loadings[:, :, None] * loadings[:, None]).cumsum(0)[last_columns]
        weights = np.linalg.inv(covariances) * slopes[:, term, None, None]
        products = np.matvec(weights, coefficients)
        constant = np.vecdot(products, coefficients) + (intercepts[:, term] - best_changes).clip(max=1e100)
        quadratic = np.einsum("tm,smn,tn->ts", rates, weights, rates)
        polynomials.append(np.broadcast_arrays(constant, 2 * rates @ products.T, quadratic))
    polynomials_by_line = np.concatenate(polynomials, -1).swapaxes(0, 1)

    def repeats_path(lines: np.ndarray, line_steps: np.ndarray) -> np.ndarray:
        powers, passes = np.vander(line_steps, 3, increasing=True), np.empty(len(lines), bool)
        for line in np.unique(lines):
            passes[lines == line] = (powers[lines == line] @ polynomials_by_line[line]).min(1) >= 0
        return passes

    return repeats_path
