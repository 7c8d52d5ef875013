"""The pilot's deviance as a quadratic in the candidates' coefficients, on which many selections run at once.

It is exact for least squares. Moving the pilot along a line changes only its linear and constant parts.
"""

import numpy as np

from carvejax.numerics.linear_algebra import compute_inverse_cholesky
from carvejax.selectors.lasso_solver import LassoProblem

# Relative to a column's information. It keeps the matrices of collinear terms invertible.
_RIDGE = 1e-11


class QuadraticDeviance:
    """Twice the loss is about `constant` - 2 `scores`' b + b' gram b, with the kept columns refitted."""

    def __init__(self, pilot: LassoProblem, values: np.ndarray, kept_values: np.ndarray, eta: np.ndarray):
        """Expand the loss in the coefficients of `values`, about the linear predictor `eta`."""
        model, outcome, self._values = pilot.model, pilot.outcome, values
        self._pilot, self._eta = pilot, eta
        kept_products = self._multiply_hessian(kept_values)
        information = kept_values.T @ kept_products
        self.ridge = _RIDGE * model.compute_curvatures(eta, outcome).sum() + 1e-300
        self._kept_factor = information
        if information.size:
            self._kept_factor = compute_inverse_cholesky(information + self.ridge * np.eye(len(information)))
        self._kept_products = kept_products @ self._kept_factor.T
        self._products = self._multiply_profile_hessian(values)
        self._gram_rows, self._row_slots = np.empty((0, values.shape[1])), np.full(values.shape[1], -1)

        fitted, residuals = eta - outcome.offset, model.compute_residuals(eta, outcome)
        self._response = residuals + self._multiply_hessian(fitted[:, None])[:, 0]
        self._kept_scores = self._kept_factor @ (self._response @ kept_values)
        self._profile_response = self._response - self._kept_products @ self._kept_scores
        self.scores = self._profile_response @ values
        self.constant = 2 * model.compute_loss(eta, outcome) + fitted @ (residuals + self._response)
        self.constant -= self._kept_scores @ self._kept_scores

    def _multiply_hessian(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(self._pilot.model.multiply_hessian(values, self._eta, self._pilot.outcome))

    def _multiply_profile_hessian(self, values: np.ndarray) -> np.ndarray:
        return self._multiply_hessian(values) - self._kept_products @ (self._kept_products.T @ values)

    def get_gram_rows(self, columns: np.ndarray) -> np.ndarray:
        """Return rows of the Gram matrix, which is never formed whole."""
        if len(missing := columns[self._row_slots[columns] < 0]):
            rows, slots = self._products[:, missing].T @ self._values, np.arange(len(missing))
            rows[slots, missing] += self.ridge
            self._row_slots[missing] = len(self._gram_rows) + slots
            self._gram_rows = np.concatenate([self._gram_rows, rows])
        return self._gram_rows[self._row_slots[columns]]

    def compute_gram_blocks(self, columns: np.ndarray) -> np.ndarray:
        """Return the diagonal block of the Gram matrix for each row of `columns`."""
        if columns.shape[1] == 1:
            diagonal = np.einsum("ij,ij->j", self._products, self._values)
            return diagonal[columns][..., None] + self.ridge
        blocks = self._products.T[columns] @ self._values.T[columns].mT
        return blocks + self.ridge * np.eye(columns.shape[1])

    def fit_kept_columns(self, linear_predictor: np.ndarray) -> np.ndarray:
        """Return the kept columns' coefficients, given the candidates' part of the linear predictor."""
        return (self._kept_scores - linear_predictor @ self._kept_products) @ self._kept_factor

    def compute_slopes(self, eta_slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return, for each line, the slopes of `scores`, and the linear and quadratic terms of `constant`."""
        curvatures = (eta_slopes * self._multiply_profile_hessian(eta_slopes)).sum(0)
        return eta_slopes.T @ self._products, 2 * self._profile_response @ eta_slopes, curvatures
