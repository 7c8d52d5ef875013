"""How an information criterion changes when a term is added or dropped, for many models at once."""

from typing import NamedTuple

import numpy as np

from carvejax.numerics.linear_algebra import compute_inverse_cholesky
from carvejax.selectors.quadratic import QuadraticDeviance
from carvejax.selectors.terms import TermBasis


class MoveStatistics:
    """The score statistic of each term outside a model, and the Wald statistic of each term in it."""

    def __init__(self, basis: TermBasis, deviance: QuadraticDeviance) -> None:
        self._deviance, self._column_terms = deviance, basis.column_terms
        starts, self._size_classes = basis.sizes.cumsum() - basis.sizes, []
        for size in np.unique(basis.sizes).tolist():
            terms = np.flatnonzero(basis.sizes == size)
            columns = starts[terms, None] + np.arange(size)
            self._size_classes.append((terms, columns, deviance.compute_gram_blocks(columns)))

    def compute_statistics(
        self, models: np.ndarray, model_indices: np.ndarray, scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (B, T) statistics, and the deviance that each of B data sets' model explains.

        `models` has the distinct masks of terms, and `model_indices` one of them for each row of `scores`.
        """
        used = np.flatnonzero(models.any(0)[self._column_terms])
        rows, has_single_columns = (
            self._deviance.get_gram_rows(used),
            len(self._column_terms) == models.shape[1],
        )
        if has_single_columns and len(models) == 1 and len(used):
            return self._compute_column_statistics(used, rows, scores)
        masks, used_scores, identity = models[:, self._column_terms[used]], scores[:, used], np.eye(len(used))
        is_pair = masks[:, :, None] & masks[:, None]
        inverses = np.linalg.inv(np.where(is_pair, rows[:, used], identity)) * is_pair
        coefficients = (
            used_scores @ inverses[0] if len(models) == 1 else np.matvec(inverses[model_indices], used_scores)
        )
        # This is the sweep operator. `swept` has the coefficients of the model's columns and the residual
        # scores of the others, and `blocks` the covariance of each term's entries.
        left, right = rows.copy(), rows.copy()
        left[:, used] += identity
        right[:, used] -= identity
        swept, products = scores - coefficients @ right, inverses @ right
        if has_single_columns:
            variances = self._size_classes[0][2].ravel() - np.einsum("uq,suq->sq", left, products)
            statistics = self._divide_squares(swept, variances, model_indices)
            return statistics, np.vecdot(coefficients, used_scores)
        statistics = np.empty((len(scores), models.shape[1]))
        for terms, columns, gram_blocks in self._size_classes:
            blocks = gram_blocks - left.T[columns] @ products.mT[:, columns].mT
            values = swept[:, columns]
            if columns.shape[1] == 1:
                statistics[:, terms] = self._divide_squares(values[..., 0], blocks[..., 0, 0], model_indices)
            else:
                precisions = np.linalg.inv(blocks)[model_indices]
                statistics[:, terms] = np.einsum("btm,btmn,btn->bt", values, precisions, values)
        return abs(statistics), np.vecdot(coefficients, used_scores)

    def _compute_column_statistics(
        self, used: np.ndarray, rows: np.ndarray, scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """One model of single columns takes only a Cholesky factor, which is about twice as fast."""
        factor = compute_inverse_cholesky(rows[:, used])
        whitened, loadings = scores[:, used] @ factor.T, factor @ rows
        swept = scores - whitened @ loadings
        variances = self._size_classes[0][2].ravel() - np.einsum("uq,uq->q", loadings, loadings)
        swept[:, used], variances[used] = whitened @ factor, np.einsum("uv,uv->v", factor, factor)
        return self._divide_squares(swept, variances[None], np.zeros(1, int)), np.vecdot(whitened, whitened)

    def compute_model_statistics(self, model: np.ndarray) -> np.ndarray:
        """Return the (T,) statistics of one model, on the observed data."""
        return self.compute_statistics(model[None], np.zeros(1, int), self._deviance.scores[None])[0][0]

    def _divide_squares(self, values: np.ndarray, variances: np.ndarray, indices: np.ndarray) -> np.ndarray:
        values *= values
        values /= np.where(variances > 0, variances, np.inf)[indices]
        return values


class StepRule(NamedTuple):
    """Which moves a stepwise search may make, and how it compares them. Vectors are by term."""

    can_add: bool
    can_drop: bool
    step_limit: int | None
    is_forced: bool
    """Whether the best move is made even if it raises the criterion."""
    penalties: np.ndarray
    sizes: np.ndarray
    max_size: int
    """No term is added that would give the model more candidate columns than this."""
    hierarchy: np.ndarray
    """(pair count, 2) each interaction, and one of its parents."""
    dispersion: float | None
    """None if it is estimated, so that the criterion has `row_count` times the log of the deviance."""
    row_count: int

    def linearize_changes(self, models: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the slope and intercept of each move's change in the criterion, in its scaled statistic.

        With an estimated dispersion, the change is taken as exp(change / row_count) - 1, which is linear and
        has the same order and signs. The intercept is infinite for a move that is not allowed.
        """
        slopes = 2.0 * models - 1
        intercepts = -slopes * self.penalties
        if self.dispersion is None:
            intercepts = np.expm1(intercepts / self.row_count)
            slopes *= 1 + intercepts
        if not (self.can_add and self.can_drop):
            intercepts[models if self.can_add else ~models] = np.inf
        if self.sizes.sum() > self.max_size:
            intercepts[~models & ((models @ self.sizes)[:, None] + self.sizes > self.max_size)] = np.inf
        for interaction, parent in self.hierarchy.tolist():
            intercepts[~models[:, parent], interaction] = np.inf
            intercepts[models[:, interaction], parent] = np.inf
        return slopes, intercepts

    def compute_scales(self, deviances: np.ndarray) -> np.ndarray:
        """Return the factor that scales the statistics of each model."""
        return 1 / (
            np.maximum(deviances, 1e-100) if self.dispersion is None else self.dispersion + 0 * deviances
        )

    def accepts_change(self, changes: np.ndarray) -> np.ndarray:
        # The margin keeps rounding from adding and dropping one term forever.
        return changes < (np.inf if self.is_forced else -1e-10)
