"""Logistic regression, of a 0/1 response or of the proportion of successes in several trials."""

from carvejax.models.base import Model, Outcome, compute_bounded_exp
from carvejax.numerics.arrays import Array, get_namespace


def _compute_observed_odds(eta: Array, outcome: Outcome) -> Array:
    """Return the odds of the value that each row has."""
    return compute_bounded_exp((2 * outcome.y - 1) * eta)


class Binomial(Model):
    name = "binomial"
    response_type = "binary"
    has_unit_dispersion = True
    ratio_name = "odds ratio"

    def compute_loss(self, eta: Array, outcome: Outcome) -> Array:
        xp, y = get_namespace(eta), outcome.y
        if outcome.trials is None:
            return outcome.weights @ xp.log1p(1 / _compute_observed_odds(eta, outcome))
        odds = compute_bounded_exp(eta)
        return outcome.weights @ (y * xp.log1p(1 / odds) + (1 - y) * xp.log1p(odds))

    def compute_residuals(self, eta: Array, outcome: Outcome) -> Array:
        if outcome.trials is None:
            return outcome.weights * (2 * outcome.y - 1) / (1 + _compute_observed_odds(eta, outcome))
        odds = compute_bounded_exp(eta)
        return outcome.weights * (outcome.y / (1 + odds) - (1 - outcome.y) / (1 + 1 / odds))

    def compute_prediction(self, eta: Array) -> Array:
        return 1 / (1 + compute_bounded_exp(-eta))

    def compute_curvatures(self, eta: Array, outcome: Outcome) -> Array:
        odds = compute_bounded_exp(eta)
        return outcome.weights / (2 + odds + 1 / odds)

    def estimate_intercept(self, outcome: Outcome) -> Array:
        weights, total = outcome.weights, outcome.weights.sum()
        event_count = weights @ outcome.y
        # A tenth of a row keeps the logit finite when every row has the same value.
        odds = (event_count + 0.1) / (total - event_count + 0.1)
        return get_namespace(odds).log(odds) - weights @ outcome.offset / total
