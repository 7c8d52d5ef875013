"""Factorisations of small positive definite matrices, on NumPy and on JAX. A failure gives NaN."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.linalg import lapack

from carvejax.numerics.arrays import Array, get_namespace, is_jax
from carvejax.numerics.batching import compute_if


def compute_cholesky(matrix: Array) -> Array:
    """Return the lower triangular L with L L' = `matrix`."""
    if is_jax(matrix):
        return lax.linalg.cholesky(matrix, symmetrize_input=False)
    factor, info = lapack.dpotrf(matrix, lower=True)
    return factor * np.nan if info else factor


def solve_lower_triangular(factor: Array, right_side: Array, transpose: bool = False) -> Array:
    if is_jax(factor, right_side):
        columns = right_side.reshape(len(right_side), -1)
        solution = lax.linalg.triangular_solve(
            factor, columns, left_side=True, lower=True, transpose_a=transpose
        )
        return solution.reshape(right_side.shape)
    solution, info = lapack.dtrtrs(factor, right_side, lower=True, trans=transpose)
    return solution * np.nan if info else solution


def compute_inverse_cholesky(matrix: Array) -> Array:
    """Return the lower triangular W with W' W = `matrix`^-1."""
    if is_jax(matrix):
        return solve_lower_triangular(compute_cholesky(matrix), jnp.eye(len(matrix)))
    return lapack.dtrtri(compute_cholesky(matrix), lower=True)[0]


def solve_masked(mask: Array, matrix: Array, right_side: Array) -> Array:
    """Solve the system on the coordinates in `mask`. The other coordinates of the solution are 0."""
    if is_jax(mask, matrix, right_side):
        factor = compute_cholesky(jnp.where(mask[:, None] & mask, matrix, jnp.eye(len(mask))))
        whitened = solve_lower_triangular(factor, jnp.where(mask, right_side, 0.0))
        return solve_lower_triangular(factor, whitened, transpose=True)
    solution, indices = np.zeros(len(mask)), mask.nonzero()[0]
    if len(indices):
        submatrix = matrix.take(indices, 0).take(indices, 1)
        _, values, info = lapack.dposv(submatrix, right_side[indices], overwrite_a=True)
        solution[indices] = np.nan if info else values
    return solution


def _decompose_if_needed(matrix: Array, minimum: Array, maximum: float | None = None) -> tuple[Array, Array]:
    """Return the eigenvalues and eigenvectors, or `minimum` and zeros if every eigenvalue is within bounds.

    Cholesky factorisations test that in a fraction of the eigendecomposition's time.
    """
    xp = get_namespace(matrix)
    identity = xp.eye(len(matrix))
    last_pivot = compute_cholesky(matrix - minimum * identity)[-1, -1]
    if maximum is not None:
        last_pivot = last_pivot + compute_cholesky(maximum * identity - matrix)[-1, -1]
    default = xp.full(len(matrix), minimum), xp.zeros(matrix.shape)
    is_needed = xp.isnan(last_pivot) & xp.isfinite(matrix.sum())
    return compute_if(is_needed, lambda matrix: tuple(xp.linalg.eigh(matrix)), matrix, default)


def find_null_space(matrix: Array, threshold: Array) -> Array:
    """Return a square matrix of the eigenvectors with eigenvalues below `threshold`, and zero columns."""
    values, vectors = _decompose_if_needed(matrix, threshold)
    return vectors * (values < threshold)


def clip_eigenvalues(matrix: Array, minimum: float, maximum: float) -> Array:
    """Return a nearly symmetric matrix made symmetric, with its eigenvalues clipped to the bounds."""
    clip = _clip_eigenvalues_on_jax if is_jax(matrix) else _clip_eigenvalues
    return clip(0.5 * (matrix + matrix.T), minimum, maximum)


def _clip_eigenvalues(matrix: Array, minimum: float, maximum: float) -> Array:
    xp, (values, vectors) = get_namespace(matrix), _decompose_if_needed(matrix, minimum, maximum)
    return matrix + (vectors * (xp.minimum(xp.maximum(values, minimum), maximum) - values)) @ vectors.T


_clip_eigenvalues_on_jax = jax.custom_jvp(_clip_eigenvalues, nondiff_argnums=(1, 2))


@_clip_eigenvalues_on_jax.defjvp
def _clip_eigenvalues_jvp(
    minimum: float, maximum: float, primals: tuple, tangents: tuple
) -> tuple[Array, Array]:
    """Use divided differences, which stay finite at the repeated eigenvalues where eigh's rule does not."""
    values, vectors = jnp.linalg.eigh(lax.stop_gradient(primals[0]))
    clipped = jnp.clip(values, minimum, maximum)
    sides = jnp.sign(values - clipped)
    is_mixed = sides[:, None] != sides
    ratios = (clipped[:, None] - clipped) / jnp.where(is_mixed, values[:, None] - values, 1.0)
    slopes = jnp.where(is_mixed, ratios, sides == 0)
    tangent = vectors @ (slopes * (vectors.T @ tangents[0] @ vectors)) @ vectors.T
    return _clip_eigenvalues_on_jax(primals[0], minimum, maximum), tangent
