"""Cox's partial likelihood, with strata, delayed entry, and Efron's or Breslow's treatment of tied times."""

from carvejax.models.base import Model, Outcome, compute_bounded_exp
from carvejax.models.risk_sets import build_risk_sets, compute_prefix_sums
from carvejax.numerics.arrays import Array, compute_safe_sqrt, divide_or_default, get_namespace, put
from carvejax.numerics.groups import find_group_maxima

# A risk set that is a difference of compensated sums still has four digits at this fraction of the total.
_MIN_RISK_FRACTION = 1e-27


class Cox(Model):
    """With weights, each of the events at one time counts for their mean weight, as in R's survival."""

    name = "cox"
    response_type = "survival"
    has_unit_dispersion = True
    has_intercept = False
    # A column with few events has tiny score residuals, however uncertain its hazard ratio is.
    min_variance_ratio = 1.0
    ratio_name = "hazard ratio"

    def __init__(self, ties: str = "efron") -> None:
        self.ties = ties

    def prepare_outcome(self, outcome: Outcome) -> Outcome:
        return outcome._replace(cache=build_risk_sets(outcome, self.ties == "efron"))

    def _compute_risks(self, eta: Array, outcome: Outcome) -> tuple[Array, Array, Array]:
        """Return eta minus its stratum's maximum, each row's risk, and 1 over each risk set's total."""
        xp, risk_sets, is_present = get_namespace(eta), outcome.cache, outcome.weights > 0
        present = xp.where(is_present, eta, -xp.inf)
        if risk_sets.strata is None:
            shifted = eta - present.max()
        else:
            shifted = xp.where(is_present, eta - find_group_maxima(present, risk_sets.strata), 0.0)
        risks = (outcome.weights * compute_bounded_exp(shifted))[:, None]
        totals = risk_sets.events.zero_padding(risk_sets.sum_over_risk_sets(risks))
        return shifted, risks, divide_or_default(1.0, totals)

    def _compute_risk_set_means(self, X: Array, eta: Array, outcome: Outcome) -> Array:
        _, risks, inverse_totals = self._compute_risks(eta, outcome)
        return outcome.cache.sum_over_risk_sets(risks * X) * inverse_totals

    def compute_loss(self, eta: Array, outcome: Outcome) -> Array:
        xp, risk_sets = get_namespace(eta), outcome.cache
        shifted, risks, inverse_totals = self._compute_risks(eta, outcome)
        logs = risk_sets.apply_tie_weights(xp.log(xp.where(inverse_totals > 0, inverse_totals, 1.0)))
        loss = -logs.sum() - risk_sets.take_events(outcome.weights * shifted).sum()
        if risk_sets.exclusions is None:
            return loss
        # An infinite loss keeps a line search out of the region in which rounding decides the totals.
        is_accurate = (inverse_totals > 0) & (inverse_totals * _MIN_RISK_FRACTION * risks.sum() < 1)
        return xp.where((is_accurate[:, 0] | ~risk_sets.events.active_mask).all(), loss, xp.inf)

    def compute_prediction(self, eta: Array) -> Array:
        """Return the hazard ratio against a row whose `eta` is 0."""
        return compute_bounded_exp(eta)

    def compute_curvatures(self, eta: Array, outcome: Outcome) -> Array:
        """Return each row's cumulative hazard, which is the diagonal term of the Hessian."""
        (_, risks, inverse_totals), risk_sets = self._compute_risks(eta, outcome), outcome.cache
        return abs(risks * risk_sets.sum_over_events(risk_sets.apply_tie_weights(inverse_totals)))[:, 0]

    def compute_residuals(self, eta: Array, outcome: Outcome) -> Array:
        return outcome.weights * outcome.y - self.compute_curvatures(eta, outcome)

    def compute_information(
        self, X: Array, eta: Array, outcome: Outcome, other: Array | None = None
    ) -> Array:
        means = self._compute_risk_set_means(X, eta, outcome)
        other_means = means if other is None else self._compute_risk_set_means(other, eta, outcome)
        diagonal_term = super().compute_information(X, eta, outcome, other)
        return diagonal_term - means.T @ outcome.cache.apply_tie_weights(other_means)

    def multiply_hessian(self, X: Array, eta: Array, outcome: Outcome) -> Array:
        return self.compute_curvatures(eta, outcome)[:, None] * self.center_design(X, eta, outcome)

    def center_design(self, X: Array, eta: Array, outcome: Outcome) -> Array:
        hazards = outcome.cache.apply_tie_weights(self._compute_risks(eta, outcome)[2])
        means, sum_over_events = self._compute_risk_set_means(X, eta, outcome), outcome.cache.sum_over_events
        return X - divide_or_default(sum_over_events(means * hazards), sum_over_events(hazards))

    def compute_scores(self, X: Array, eta: Array, outcome: Outcome) -> Array:
        """Return the score residuals. An event is compared with the average of its tie's risk-set means."""
        xp, risk_sets = get_namespace(X), outcome.cache
        indices, start, end = risk_sets.events.indices, risk_sets.tie_start, risk_sets.tie_end
        sums = compute_prefix_sums(
            put(xp.zeros(X.shape), indices, self._compute_risk_set_means(X, eta, outcome))
        )
        tie_means = divide_or_default(sums[end] - sums[start], (end - start)[:, None])
        event_terms = (risk_sets.take_events(X) - tie_means) * risk_sets.take_events(outcome.weights)[:, None]
        compensator = self.multiply_hessian(X, eta, outcome)
        return put(xp.zeros(X.shape), risk_sets.order[indices], event_terms) - compensator

    def count_observations(self, outcome: Outcome, row_mask: Array) -> Array:
        return (outcome.y * row_mask).sum()

    def bound_variance_ratio(self, outcome: Outcome) -> Array:
        """Scale the bound by the root mean square of the events' weights.

        The information sums those weights, and the score's variance their squares. With lognormal weights,
        the ratio of the sums made 90% intervals cover 0.965, and the mean weight made split ones cover 0.845.
        """
        if not outcome.is_weighted:
            return self.min_variance_ratio
        event_count = self.count_observations(outcome, outcome.weights > 0)
        return self.min_variance_ratio * compute_safe_sqrt(
            divide_or_default(outcome.weights**2 @ outcome.y, event_count)
        )
