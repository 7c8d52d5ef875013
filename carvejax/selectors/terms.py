"""Terms: sets of columns, such as a factor's or a spline's, that enter or leave a model together."""

from typing import NamedTuple

import numpy as np

from carvejax.selectors.base import SelectionProblem

# As for collinear columns: a direction with less of a standardised term's variance than this is dropped.
_RANK_TOLERANCE = 1e-10


class Terms(NamedTuple):
    labels: np.ndarray
    column_terms: np.ndarray
    """The index of each column's term."""
    parents: dict[int, tuple[int, ...]]
    """For each interaction, all of the lower-order terms within it."""

    def complete_terms(self, column_mask: np.ndarray) -> np.ndarray:
        """Add the other columns of each term in `column_mask`, and those of its parents."""
        term_mask = np.bincount(self.column_terms, column_mask, len(self.labels)) > 0
        for term, parents in self.parents.items():
            term_mask[list(parents)] |= term_mask[term]
        return term_mask[self.column_terms]


class TermBasis(NamedTuple):
    """The T candidate terms on the pilot, in q columns that do not depend on how a factor is coded."""

    values: np.ndarray
    """(n, q). A term's columns are adjacent, orthonormal in the mean, and orthogonal to its parents'."""
    kept_values: np.ndarray
    """The kept columns, and then any intercept."""
    indices: np.ndarray
    """(T,) each term's index in `Terms`."""
    sizes: np.ndarray
    """(T,) its rank on the pilot."""
    first_columns: np.ndarray
    """(T,) its first column in the pilot's X."""

    @property
    def column_terms(self) -> np.ndarray:
        return np.arange(len(self.sizes)).repeat(self.sizes)

    def find_model_columns(self, terms: Terms, term_mask: np.ndarray, column_count: int) -> np.ndarray:
        """Return the mask of the `column_count` columns of the pilot's X that `term_mask` brings in."""
        column_mask = terms.complete_terms(np.isin(terms.column_terms, self.indices[term_mask]))
        return np.pad(column_mask, (0, column_count - len(column_mask)))


def _compute_orthonormal_basis(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    eigenvalues, eigenvectors = np.linalg.eigh(values.T @ (weights[:, None] * values))
    is_kept = eigenvalues > _RANK_TOLERANCE
    return values @ (eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept]))


def build_term_basis(problem: SelectionProblem, terms: Terms) -> TermBasis:
    X, weights = problem.pilot.X, problem.pilot.outcome.weights / problem.pilot.outcome.weights.sum()
    candidates = np.flatnonzero(problem.candidate_mask)
    candidates = candidates[np.argsort(terms.column_terms[candidates], stable=True)]
    indices, starts, counts = np.unique(terms.column_terms[candidates], return_index=True, return_counts=True)
    values, is_used = X.take(candidates, 1), X.any(0)[candidates]
    for position in np.flatnonzero((counts > 1) | np.isin(indices, list(terms.parents))):
        columns = slice(starts[position], starts[position] + counts[position])
        block = values[:, columns]
        if parents := terms.parents.get(int(indices[position])):
            is_usable = (problem.candidate_mask | problem.kept_mask)[: len(terms.column_terms)]
            parent_basis = _compute_orthonormal_basis(
                X[:, np.flatnonzero(np.isin(terms.column_terms, parents) & is_usable)], weights
            )
            block = block - parent_basis @ (parent_basis.T @ (weights[:, None] * block))
        block = _compute_orthonormal_basis(block, weights)
        is_used[columns] = np.arange(counts[position]) < block.shape[1]
        values[:, columns][:, : block.shape[1]] = block
    sizes = np.bincount(np.arange(len(counts)).repeat(counts), is_used, len(counts)).astype(int)
    return TermBasis(
        values if is_used.all() else values[:, is_used],
        X[:, problem.kept_mask],
        indices[sizes > 0],
        sizes[sizes > 0],
        candidates[starts[sizes > 0]],
    )
