"""How a fit to the pilot depends on the refit to all rows (Example 6.3, with the design as it is).

With H and H1 the information in all rows and in the pilot, the pilot's score at the refit is independent
of that refit and has covariance H1 - H1 H^-1 H1. A penalised fit to the pilot is linear in the two. No
matrix here is larger than the refitted model, which has k terms.
"""

from typing import Any, NamedTuple

from carvejax.errors import InputError, Parameter
from carvejax.events.orthant import OrthantEvent
from carvejax.numerics.arrays import Array, Subset, get_namespace
from carvejax.numerics.linear_algebra import (
    compute_cholesky,
    compute_inverse_cholesky,
    solve_lower_triangular,
)


class PilotDistribution(NamedTuple):
    """The pilot's score at the refit, in whitened coordinates, where H is the identity."""

    information: Array
    """(k, k) the Hessian of the pilot's loss."""
    score: Array | None
    """(k,) its observed value, or None to infer it from the KKT conditions (equation 6.4)."""
    score_factor: Array
    """(k, m) a square root of its covariance."""
    row_count: Array
    """What the pilot's loss was divided by before the penalty was added."""
    scales_with_noise: bool = True
    """Whether `score_factor` is for errors of unit variance, and not in the outcome's own units."""

    def locate_on_lines(self, directions: Array, scales: Array) -> tuple[Array, Array]:
        """Return the precision and the observed value of the pilot's position on each target's line.

        Given the rest of `score`, and an estimate d standard errors from the observed one, the position is
        d + N(0, 1 / precision). The arguments are as in `TargetStatistics`.
        """
        factor = compute_cholesky(self.score_factor @ self.score_factor.T)
        slopes = solve_lower_triangular(factor, self.information @ directions)
        precision = (slopes * slopes).sum(0) + 1e-30
        position = solve_lower_triangular(factor, self.score) @ slopes / (precision * scales)
        return precision if self.scales_with_noise else precision * scales**2, position


class TargetStatistics(NamedTuple):
    """The refit's estimates of t targets, and how the pilot moves with each."""

    terms: Subset
    """The model's terms among the columns of the pilot's X."""
    term_scales: Array
    """(k,) the ratio of a refit coefficient to the same coefficient of the pilot's standardised X."""
    coefficients: Array
    inverse_cholesky_factor: Array
    estimable_mask: Array
    """(k,) False for padding, and for a coefficient that diverges."""
    noise_scales: Array
    """(k,) each coefficient's standard error over its value at unit dispersion."""
    pilot: PilotDistribution
    score_slopes: Array
    """(p, k) the derivative of each column's weighted score in the pilot's coefficients, or None."""
    pilot_design: Array = None
    """(pilot row count, k) the pilot's rows of the refit's design."""
    pilot_eta: Array = None
    """The refit's linear predictor on those rows."""
    is_full_model: bool = False
    """Whether the terms are all the usable columns, and not only the selected ones."""
    center: Array = None
    """(t,) the estimates."""
    se: Array = None
    directions: Array = None
    """(k, t) the whitened unit vector of each target; zero for a padding target."""
    target_scales: Array = None
    """(t,) each target's standard error over its value at unit dispersion."""
    target_columns: Array | None = None
    """(t,) for the full model, the column whose coefficient each target is; None for contrasts."""

    def compute_eta_slopes(self) -> Array:
        """Return the (pilot row count, t) change in `pilot_eta` when a target moves by its standard error."""
        return self.pilot_design @ (self.inverse_cholesky_factor.T @ self.directions * self.target_scales)

    def compute_residual_slopes(self, model: Any, outcome: Any) -> Array:
        """Return the change in the residuals of the pilot's `outcome` that moves its fit by those slopes."""
        return model.multiply_hessian(self.compute_eta_slopes(), self.pilot_eta, outcome)

    def locate_pilot(self, model: Any, outcome: Any) -> tuple[Array, Array]:
        """Return `pilot.locate_on_lines` for the targets. `outcome` is the one that the selector saw."""
        pilot = self.pilot
        if pilot.score is None:
            score = model.compute_residuals(self.pilot_eta, outcome) @ self.pilot_design
            pilot = pilot._replace(
                score=self.inverse_cholesky_factor @ score * pilot.row_count / outcome.count_rows()
            )
        return pilot.locate_on_lines(self.directions, self.target_scales)

    def build_sign_event(self, solution: Array, l1: Array, l2: Array) -> OrthantEvent:
        """Return the event that a penalised fit to the pilot keeps the signs of its penalised terms.

        The arguments have an entry for each column of the pilot's X.
        """
        if self.is_full_model:
            raise InputError(
                "build_sign_event describes a fit of the selected columns alone, so this ",
                Parameter("selector"), " cannot be combined with ", Parameter("target", "full"), ".",
            )  # fmt: skip
        xp, (solution, l1, l2) = get_namespace(solution), map(self.terms.take, (solution, l1, l2))
        signs = xp.where(self.estimable_mask & (l1 > 0), xp.sign(solution), 0.0)
        scales = self.term_scales
        return self._build_event(solution * scales, l1 / scales, l2 / scales**2, signs)

    def build_refit_event(self) -> OrthantEvent:
        """Return the distribution of the pilot's unpenalised fit, to pass to `restrict_to_lines`."""
        zeros = 0 * self.term_scales
        return self._build_event(zeros, zeros, zeros, 1.0 * self.estimable_mask)

    def _build_event(self, solution: Array, l1: Array, l2: Array, signs: Array) -> OrthantEvent:
        xp, factor, pilot = get_namespace(solution), self.inverse_cholesky_factor, self.pilot
        inverse = compute_inverse_cholesky(pilot.information + (factor * (pilot.row_count * l2)) @ factor.T)
        gain = factor.T @ (inverse.T @ inverse)
        if pilot.score is None:
            shrinkage = pilot.row_count * (l1 * xp.sign(solution) + l2 * self.coefficients)
            mean = self.coefficients - gain @ (factor @ shrinkage)
        else:
            mean = solution - gain @ pilot.score
        scaled_gain = (signs * self.noise_scales)[:, None] * gain
        cov_factor = (scaled_gain if pilot.scales_with_noise else signs[:, None] * gain) @ pilot.score_factor
        directions, zeros = (scaled_gain @ pilot.information @ self.directions).T, xp.zeros(len(self.center))
        return OrthantEvent(
            center=self.center,
            se=self.se,
            mean=signs * mean,
            cov=cov_factor @ cov_factor.T,
            mask=signs != 0,
            directions=directions,
            log_density_linear_term=zeros,
            log_density_quadratic_term=zeros,
            observed=signs * solution,
        )
