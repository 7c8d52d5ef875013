"""Least squares."""

from carvejax.models.base import Model, Outcome
from carvejax.numerics.arrays import Array, compute_safe_sqrt, get_namespace, is_jax


class Gaussian(Model):
    name = "gaussian"
    is_quadratic = True

    def compute_loss(self, eta: Array, outcome: Outcome) -> Array:
        return 0.5 * outcome.weights @ (outcome.y - eta) ** 2

    def compute_residuals(self, eta: Array, outcome: Outcome) -> Array:
        return outcome.weights * (outcome.y - eta)

    def compute_curvatures(self, eta: Array, outcome: Outcome) -> Array:
        return outcome.weights

    def compute_information(
        self, X: Array, eta: Array, outcome: Outcome, other: Array | None = None
    ) -> Array:
        if other is None and not is_jax(X) and (outcome.weights == 1).all():
            # NumPy computes only one triangle of this product.
            return X.T @ X
        return super().compute_information(X, eta, outcome, other)

    def estimate_intercept(self, outcome: Outcome) -> Array:
        return outcome.weights @ (outcome.y - outcome.offset) / outcome.weights.sum()

    def standardize_outcome(self, outcome: Outcome, pilot_mask: Array, center: bool) -> tuple[Outcome, Array]:
        """Return y minus the offset, in units of its root mean square on the pilot rows."""
        xp, y = get_namespace(outcome.y), outcome.y - outcome.offset
        outcome = super().standardize_outcome(outcome, pilot_mask, center)[0]
        pilot_weights = outcome.weights * pilot_mask / pilot_mask.sum()
        if center:
            # Subtracting one value first makes a constant exactly 0.
            y = y - y[pilot_mask.argmax()]
            y = y - pilot_weights @ y
        # Dividing by the largest value first keeps the squares from overflowing.
        largest = abs(y).max()
        largest = xp.where(largest > 0, largest, 1.0)
        relative_scale = compute_safe_sqrt(pilot_weights @ (y / largest) ** 2)
        scale = largest * xp.where(relative_scale > 0, relative_scale, 1.0)
        return outcome._replace(y=y / scale, offset=xp.zeros(len(y))), scale
