"""The interface of a regression model: a convex loss of the linear predictor eta."""

from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from carvejax.errors import InputError, Parameter
from carvejax.numerics.arrays import Array, Subset, get_namespace, is_jax
from carvejax.numerics.groups import number_groups, sum_by_group
from carvejax.numerics.pytree import PyTreeModule
from carvejax.numerics.roots import increasing_root


class Outcome(NamedTuple):
    """The response of n rows. Every array but `weight_scale` has shape (n,)."""

    y: Array
    """The response. For survival data, 1 for an event and 0 for censoring. With `trials`, a proportion."""
    offset: Array
    """The part of eta that has no coefficient."""
    weights: Array
    """The weight of each row in the loss: 0 for a row that only fills a fixed shape. The pipeline rescales
    the weights to a mean of 1 on the pilot rows."""
    time: Array = None
    """The survival times, or None."""
    cache: Any = None
    """Whatever `Model.prepare_outcome` derives from these rows."""
    weight_scale: Array = None
    """The scalar that the caller's weights have been divided by, or None if every weight is 0 or 1."""
    trials: Array = None
    """The number of binomial trials, which is a factor of `weights`, or None."""
    strata: Array = None
    """Integer codes of the rows that share a baseline hazard, or None."""
    entry: Array = None
    """The time after which each row is at risk, or None."""

    @property
    def is_weighted(self) -> bool:
        return self.weight_scale is not None

    def convert_sigma(self, sigma: Array) -> Array:
        """Return the error's standard deviation at a weight of 1, from that at the caller's weight of 1."""
        return sigma / self.weight_scale**0.5 if self.is_weighted else sigma

    def count_rows(self) -> Array:
        """Return the number of rows that are not padding."""
        return (self.weights > 0).sum() if self.is_weighted else self.weights.sum()

    def find_matched_sets(self, row_mask: Array) -> Array | None:
        """Return group codes that join the rows of each small stratum, or None without strata.

        A stratum of m rows is small if 4 m^2 is at most the number of rows, so that it is one of many.
        Dividing it would waste its comparisons, and its rows' score residuals are correlated.
        """
        if self.strata is None:
            return None
        xp = get_namespace(self.strata, row_mask)
        strata = number_groups(xp.where(row_mask, self.strata, -1))
        sizes = sum_by_group(1.0 * row_mask, strata)[strata]
        return xp.where(4 * sizes**2 <= row_mask.sum(), strata, xp.arange(len(strata)))


class Dataset(NamedTuple):
    X: Array
    """(n, p)."""
    outcome: Outcome
    groups: Array | None = None
    """(n,) cluster codes from 0, numbered in order of first appearance."""


class Model(PyTreeModule, ABC):
    """A regression model, for the `family` option. A subclass needs only `compute_loss`.

    Its derivatives default to autodiff, which takes the loss to be a sum over rows. Array attributes are
    traced, and any others must be hashable.
    """

    response_type: Literal["continuous", "binary", "count", "survival"] = "continuous"
    """How y is read and validated. Random splits of "binary" and "survival" outcomes are stratified."""
    has_unit_dispersion: bool = False
    """Whether the loss is a negative log likelihood with no scale parameter, as the naive interval asks."""
    is_quadratic: bool = False
    """Whether the loss is least squares, for which one Newton step is exact."""
    has_intercept: bool = True
    min_variance_ratio: float = 1e-20
    """The lower bound on the sandwich variance over the model's. The default is only above rounding."""
    ratio_name: str | None = None
    """What an exponentiated coefficient is called."""

    @abstractmethod
    def compute_loss(self, eta: Array, outcome: Outcome) -> Array:
        """Return the sum of the rows' losses times `outcome.weights`. `eta` includes the offset."""

    def compute_residuals(self, eta: Array, outcome: Outcome) -> Array:
        """Return minus the gradient of the loss in `eta`."""
        return get_namespace(eta).asarray(_differentiate_loss(self, eta, outcome)[0])

    def compute_curvatures(self, eta: Array, outcome: Outcome) -> Array:
        """Return the second derivative of the loss in each element of `eta`."""
        return get_namespace(eta).asarray(_differentiate_loss(self, eta, outcome)[1])

    def compute_prediction(self, eta: Array) -> Array:
        """Return the response that `eta` predicts. The default is `eta`, if the loss is least at y = eta."""
        xp = get_namespace(eta)
        exact_fit = Outcome(eta, xp.zeros(len(eta)), xp.ones(len(eta)))
        if (
            self.response_type != "continuous"
            or not (abs(self.compute_residuals(eta, exact_fit)) < 1e-9).all()
        ):
            raise InputError(
                f"The model {self.get_name()!r} does not predict its linear predictor. Define its "
                "compute_prediction, or pass ", Parameter("scale", "link"), ".",
            )  # fmt: skip
        return eta

    def compute_information(
        self, X: Array, eta: Array, outcome: Outcome, other: Array | None = None
    ) -> Array:
        """Return the Hessian of the loss between the coefficients of `X` and of `other`, by default `X`."""
        return X.T @ (self.compute_curvatures(eta, outcome)[:, None] * (X if other is None else other))

    def multiply_hessian(self, X: Array, eta: Array, outcome: Outcome) -> Array:
        """Return the Hessian of the loss in `eta` times the (n, k) `X`."""
        return self.compute_curvatures(eta, outcome)[:, None] * X

    def compute_scores(self, X: Array, eta: Array, outcome: Outcome) -> Array:
        """Return each row's contribution to minus the gradient in the coefficients, shaped like `X`."""
        return X * self.compute_residuals(eta, outcome)[:, None]

    def center_design(self, X: Array, eta: Array, outcome: Outcome) -> Array:
        """Return each row minus the rows that a partial likelihood compares it with."""
        return X

    def estimate_intercept(self, outcome: Outcome) -> Array:
        """Return a starting value for the intercept."""
        return get_namespace(outcome.y).asarray(_solve_intercept(self, outcome))

    def standardize_outcome(self, outcome: Outcome, pilot_mask: Array, center: bool) -> tuple[Outcome, Array]:
        """Return the outcome in units that suit the solvers, and the size of the unit of y.

        The weights get a mean of 1 on the pilot rows, so a penalty is added to a weighted mean loss.
        """
        if not outcome.is_weighted:
            return outcome, 1.0
        # Dividing by the largest weight first makes equal weights exactly 1.
        largest = outcome.weights.max()
        weights = outcome.weights / largest
        mean = (weights * pilot_mask).sum() / pilot_mask.sum()
        outcome = outcome._replace(weights=weights / mean, weight_scale=outcome.weight_scale * largest * mean)
        return self.prepare_outcome(outcome), 1.0

    def bound_variance_ratio(self, outcome: Outcome) -> Array:
        """Return `min_variance_ratio`, adjusted for any weights."""
        return self.min_variance_ratio

    def count_observations(self, outcome: Outcome, row_mask: Array) -> Array:
        """Return how many independent observations the rows in `row_mask` have."""
        return row_mask.sum()

    def prepare_outcome(self, outcome: Outcome) -> Outcome:
        """Fill `outcome.cache`. This is called once for each set of rows."""
        return outcome

    def take_rows(self, outcome: Outcome, rows: Subset) -> Outcome:
        """Return the prepared outcome of `rows`."""
        fields = {
            name: rows.take(values)
            for name, values in outcome._asdict().items()
            if values is not None and name not in ("cache", "weight_scale")
        }
        if is_jax(rows.active_mask):
            # A padding row repeats an observed response, at which any loss is finite.
            fields["y"] = jnp.where(rows.active_mask, fields["y"], fields["y"][jnp.argmax(rows.active_mask)])
        return self.prepare_outcome(Outcome(**fields, weight_scale=outcome.weight_scale))

    def get_strata(self, outcome: Outcome) -> Array | None:
        """Return the 0/1 labels that splits and folds keep balanced, if any."""
        return outcome.y if self.response_type in ("binary", "survival") else None


@jax.jit
def _differentiate_loss(model: Model, eta: Array, outcome: Outcome) -> tuple[Array, Array]:
    gradient, curvatures = jax.jvp(
        jax.grad(lambda eta: model.compute_loss(eta, outcome)), (eta,), (jnp.ones_like(eta),)
    )
    return -gradient, curvatures


def _compute_intercept_score(parameters: tuple[Model, Outcome], intercept: Array) -> Array:
    model, outcome = parameters
    return -model.compute_residuals(intercept + outcome.offset, outcome).sum()


@jax.jit
def _solve_intercept(model: Model, outcome: Outcome) -> Array:
    intercept = increasing_root(_compute_intercept_score, (model, outcome), jnp.zeros(()))
    return jnp.where(jnp.isnan(intercept), 0.0, intercept)


def compute_bounded_exp(x: Array) -> Array:
    """Return exp(x) with x limited to +-600, so that sums of the result cannot overflow."""
    xp = get_namespace(x)
    return xp.exp(xp.minimum(xp.maximum(x, -600.0), 600.0))
