"""The naive and the split fits, whose Wald intervals are shown beside the carved one."""

from typing import NamedTuple

from carvejax.covariance.base import VarianceEstimate
from carvejax.covariance.classical import estimate_model_covariance
from carvejax.models.refit import Refit, refit_model
from carvejax.numerics.arrays import Array, get_namespace
from carvejax.numerics.groups import take_groups
from carvejax.numerics.linear_algebra import find_null_space
from carvejax.pipeline.regression import SelectedModel, Targets

# Relative to the largest diagonal entry of the information: a tenth of the tolerance for collinear columns.
_NULL_SPACE_TOLERANCE = 1e-11
# A contrast is estimable if the null space holds less than this fraction of its squared length.
_ESTIMABILITY_TOLERANCE = 1e-10


class UnadjustedFit(NamedTuple):
    """A fit that ignores selection."""

    fit: Refit
    variance: VarianceEstimate
    null_space_basis: Array | None = None
    """Orthonormal or zero columns: directions of the coefficients that these rows cannot estimate."""

    def compute_wald_statistics(self, targets: Targets) -> tuple[Array, Array, Array]:
        """Return estimates, standard errors (infinite if there is no estimate) and degrees of freedom."""
        xp, fit, contrasts = get_namespace(self.fit.eta), self.fit, targets.contrasts
        directions = fit.inverse_cholesky_factor @ contrasts.T
        se = xp.sqrt((directions * directions).sum(0)) * self.variance.compute_scale(directions)
        has_failed = ((contrasts != 0) & fit.diverges).any(1) | (self.variance.df < 1) | (fit.status > 0)
        if self.null_space_basis is not None:
            has_failed |= ((contrasts @ self.null_space_basis) ** 2).sum(1) > _ESTIMABILITY_TOLERANCE * (
                contrasts**2
            ).sum(1)
        estimates = contrasts @ fit.coefficients * targets.units
        return estimates, xp.where(has_failed, xp.inf, se * targets.units), xp.maximum(self.variance.df, 1.0)


def fit_naive(model: SelectedModel) -> UnadjustedFit:
    """Return the textbook fit to all rows, as if the model had been fixed in advance."""
    if model.covariance.sigma is not None:
        return UnadjustedFit(model.fit, model.variance)
    return UnadjustedFit(
        model.fit, estimate_model_covariance(model.problem, model.fit, model.problem.count_residual_df())
    )


def _fit_fresh_rows(model: SelectedModel) -> UnadjustedFit:
    xp, problem, rows = get_namespace(model.fit.eta), model.problem, model.stages.find_fresh_rows()
    design, outcome = rows.take(problem.design), problem.model.take_rows(problem.outcome, rows)
    # Separation makes a likelihood's curvatures vanish at the refit, but not at zero coefficients.
    eta = outcome.offset if problem.model.has_unit_dispersion else rows.take(model.fit.eta)
    information = problem.model.compute_information(design, eta, outcome)
    size = information.diagonal().max()
    null_space = find_null_space(
        information + xp.diag(~problem.term_mask * (size + 1)), _NULL_SPACE_TOLERANCE * size + 1e-300
    )
    groups = take_groups(problem.groups, rows)
    fresh = problem._replace(design=design, outcome=outcome, groups=groups)
    fit = refit_model(fresh, xp.where(model.fit.diverges.any(), 0.0, model.fit.coefficients), null_space)
    df = fresh.count_residual_df() + null_space.any(0).sum()
    return UnadjustedFit(fit, model.covariance.estimate_holdout_covariance(fresh, fit, df), null_space)


def _fit_unseen_response(model: SelectedModel, naive: UnadjustedFit) -> UnadjustedFit:
    """Fit y - ratio * noise, which is independent of the y + noise that the selector saw."""
    problem, stages, variance = model.problem, model.stages, model.variance
    inflation = variance.dispersion if model.covariance.sigma is None else 1.0
    ratio = naive.variance.dispersion * inflation / stages.noise_sd**2
    outcome = problem.outcome._replace(y=problem.outcome.y - ratio * stages.noise_sd * stages.noise)
    fit = refit_model(problem._replace(outcome=outcome), model.fit.coefficients)
    return UnadjustedFit(fit, variance._replace(dispersion=variance.dispersion * (1 + ratio)))


def fit_split(model: SelectedModel, naive: UnadjustedFit) -> UnadjustedFit:
    """Return the fit to the data that are independent of the selection."""
    if not model.stages.has_selection:
        return UnadjustedFit(model.fit, model.variance)
    return _fit_fresh_rows(model) if model.stages.is_row_split else _fit_unseen_response(model, naive)
