"""Poisson regression."""

from carvejax.models.base import Model, Outcome, compute_bounded_exp
from carvejax.numerics.arrays import Array, get_namespace


class Poisson(Model):
    name = "poisson"
    response_type = "count"
    has_unit_dispersion = True
    ratio_name = "rate ratio"

    def compute_loss(self, eta: Array, outcome: Outcome) -> Array:
        return outcome.weights @ (compute_bounded_exp(eta) - outcome.y * eta)

    def compute_residuals(self, eta: Array, outcome: Outcome) -> Array:
        return outcome.weights * (outcome.y - compute_bounded_exp(eta))

    def compute_prediction(self, eta: Array) -> Array:
        return compute_bounded_exp(eta)

    def compute_curvatures(self, eta: Array, outcome: Outcome) -> Array:
        return outcome.weights * compute_bounded_exp(eta)

    def estimate_intercept(self, outcome: Outcome) -> Array:
        # A tenth of an event keeps the logarithm finite when there is none.
        rate = (outcome.weights @ outcome.y + 0.1) / self.compute_curvatures(outcome.offset, outcome).sum()
        return get_namespace(rate).log(rate)
