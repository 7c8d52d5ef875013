"""Joint tests that all of a term's coefficients are 0.

A term's whitened estimate has a radius r and a direction. Given the direction and the selection, r has a
density proportional to r^(m - 1) exp(-r^2 / 2) F(r) under the null, where F is the selection probability
along that direction.
"""

from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import solve_triangular
lazy import pandas as pd

from carvejax.covariance.base import VarianceEstimate
from carvejax.models.refit import Refit, refit_model
from carvejax.numerics.devices import get_host_device, use_device
from carvejax.numerics.threads import limit_blas_threads
from carvejax.pipeline.baselines import UnadjustedFit
from carvejax.pipeline.regression import SelectedModel, Targets
from carvejax.results.regression import ResultBuilder
from carvejax.results.result import Result
from carvejax.selectors.terms import Terms

# The radius is integrated this far above its observed value, on points that cluster near that value.
_RADIUS_RANGE, _POINT_COUNT = 12.0, 4096
# The fresh rows lack a direction if the pilot has this share of its information.
_MAX_PILOT_SHARE = 0.999
_PVALUE_COLUMNS = ["pvalue", "naive_pvalue", "split_pvalue"]


class TermColumns(NamedTuple):
    """Positions among the refit's columns."""

    own: np.ndarray
    interactions: np.ndarray
    """Those of the interactions that contain the term. It is tested without them, as in a type II ANOVA."""


def find_term_columns(terms: Terms, selected: np.ndarray, refitted: np.ndarray) -> dict[int, TermColumns]:
    """Return the columns of each term of the `selected` columns, among the `refitted` ones."""
    column_terms, is_selected = terms.column_terms[refitted], np.isin(refitted, selected)
    return {
        term: TermColumns(
            np.flatnonzero((column_terms == term) & is_selected),
            np.flatnonzero(
                np.isin(column_terms, [key for key in terms.parents if term in terms.parents[key]])
            ),
        )
        for term in dict.fromkeys(terms.column_terms[selected].tolist())
    }


class TermStatistic(NamedTuple):
    radius: float
    """The root of the Wald statistic."""
    size: int
    df: float
    """The denominator degrees of freedom of its F distribution."""
    model_radius: float
    """The radius at the model's own covariance, with unit dispersion."""
    contrast: np.ndarray
    """The combination of the coefficients that measures the radius."""

    def compute_pvalue(self, squared_radius: float | None = None) -> float:
        statistic = self.radius**2 if squared_radius is None else squared_radius
        return float(special.fdtrc(self.size, min(self.df, 1e12), statistic / self.size))


def _find_term_basis(fit: Refit, columns: TermColumns) -> np.ndarray:
    """Return orthonormal whitened directions that span the term, apart from its interactions."""
    directions = fit.inverse_cholesky_factor[:, np.append(columns.interactions, columns.own)]
    return np.linalg.qr(directions)[0][:, len(columns.interactions) :]


def compute_term_statistic(
    fit: Refit, variance: VarianceEstimate, columns: TermColumns, basis: np.ndarray
) -> TermStatistic:
    factor, size = fit.inverse_cholesky_factor, basis.shape[1]
    estimate = solve_triangular(factor, fit.coefficients, trans="T", lower=True) @ basis
    # Along a separation, the sandwich variance vanishes faster than the information does.
    eigenvalues, eigenvectors = variance.decompose_covariance(basis, 1.0 * fit.diverges[columns.own].any())
    direction = basis @ (estimate if estimate.any() else np.ones(size))
    # The radius averages the variances of `size` contrasts, but they share one dispersion.
    inverse_df = 1 / variance.compute_df(direction[:, None])[0] / size + (1 - 1 / size) / variance.df
    df = float(1 / (inverse_df + 1e-12))
    radius = np.sqrt(((estimate @ eigenvectors) ** 2 / eigenvalues).sum())
    contrast = solve_triangular(factor, direction, lower=True)
    return TermStatistic(
        float(radius), size, max(df, 1.0), float(np.linalg.norm(estimate)), contrast / abs(contrast).max()
    )


def compute_unadjusted_pvalue(fit: UnadjustedFit, columns: TermColumns) -> float:
    """Return the Wald test's p-value, or 1 if the rows of `fit` do not determine the term."""
    is_singular = (
        fit.null_space_basis is not None and (abs(fit.null_space_basis[np.concatenate(columns)]) > 1e-5).any()
    )
    if is_singular or fit.fit.status or fit.variance.df < 1:
        return 1.0
    return compute_term_statistic(
        fit.fit, fit.variance, columns, _find_term_basis(fit.fit, columns)
    ).compute_pvalue()


def _compute_loss_without(model: SelectedModel, columns: np.ndarray) -> float:
    problem, fit = model.problem, model.fit
    eta, mask = fit.eta, ~np.isin(np.arange(len(fit.coefficients)), columns)
    if not mask.any():
        eta = problem.outcome.offset
    elif len(columns):
        reduced = problem._replace(design=problem.design[:, mask], term_mask=problem.term_mask[mask])
        eta = refit_model(reduced, fit.coefficients[mask]).eta
    return problem.model.compute_loss(eta, problem.outcome)


def _compute_carved_statistic(model: SelectedModel, columns: TermColumns) -> TermStatistic:
    basis = _find_term_basis(model.fit, columns)
    # Along a level that only the pilot has, the selection would leave nothing random, for the whole term.
    pilot_shares, directions = np.linalg.eigh(model.statistics.pilot.information)
    overlaps = basis.T @ directions[:, pilot_shares > _MAX_PILOT_SHARE]
    shares, rotation = np.linalg.eigh(overlaps @ overlaps.T)
    if shares[0] < 0.5 < shares[-1]:
        basis = basis @ rotation[:, shares < 0.5]
    statistic = compute_term_statistic(model.fit, model.variance, columns, basis)
    is_whole = statistic.size == len(columns.own) and not model.fit.diverges[np.concatenate(columns)].any()
    if not (is_whole and model.problem.model.has_unit_dispersion):
        return statistic
    # The far tail of the likelihood ratio is nearer to the chi-square's than that of the Wald statistic is.
    losses = [_compute_loss_without(model, each) for each in (np.concatenate(columns), columns.interactions)]
    ratio = np.sqrt(2 * max(losses[0] - losses[1], 0.0)) / (statistic.model_radius + 1e-100)
    return statistic._replace(radius=statistic.radius * ratio)


def compute_carved_pvalues(model: SelectedModel, all_columns: list[TermColumns]) -> np.ndarray:
    """Return each term's p-value given the selection, or NaN if only the split test is available."""
    statistics = [_compute_carved_statistic(model, columns) for columns in all_columns]
    contrasts = np.array([statistic.contrast for statistic in statistics])
    event = model.build_event(Targets(contrasts, np.ones(len(contrasts))))[0]
    radii, sizes = np.array([statistic[:2] for statistic in statistics]).T[..., None] + 1e-100
    nodes = (np.arange(_POINT_COUNT) + 0.5) / _POINT_COUNT
    log_masses = []
    for length in (_RADIUS_RANGE, -radii):
        steps = length * nodes**2 + 0 * radii
        log_densities = (sizes - 1) * np.log1p(steps / radii) - steps * (radii + steps / 2)
        log_densities += event.compute_log_probability(steps * abs(event.center / event.se)[:, None] / radii)
        log_masses.append(special.logsumexp(log_densities + np.log(abs(length) * nodes), 1))
    pvalues = special.expit(log_masses[0] - log_masses[1])
    return np.array(
        [
            statistic.compute_pvalue(special.chdtri(statistic.size, pvalue) if pvalue != 0 else None)
            for statistic, pvalue in zip(statistics, pvalues, strict=True)
        ]
    )


def tabulate_term_tests(
    builder: ResultBuilder | None, terms: Terms, refitted: np.ndarray, result: Result
) -> pd.DataFrame:
    """Return `result.test_terms()`. `refitted` has the columns of X that are in the refit."""
    columns_by_term = find_term_columns(terms, result.selected, refitted)
    all_columns = list(columns_by_term.values())
    table = pd.DataFrame({"df": np.array([len(columns.own) for columns in all_columns], int)})
    # A term of one column has the p-values of its coefficient.
    positions = result.selected.searchsorted([refitted[columns.own[0]] for columns in all_columns])
    pvalues = result.summary()[_PVALUE_COLUMNS].to_numpy()[positions]
    is_joint = np.array([len(own) > 1 or len(interactions) > 0 for own, interactions in all_columns], bool)
    if builder is not None and (joint_columns := list(compress(all_columns, is_joint))):
        with use_device(get_host_device()), limit_blas_threads(0):
            carved = compute_carved_pvalues(builder.model, joint_columns)
            naive, split = (
                [compute_unadjusted_pvalue(fit, columns) for columns in joint_columns]
                for fit in (builder.naive_fit, builder.split_fit)
            )
        pvalues[is_joint] = np.column_stack([np.where(np.isnan(carved), split, carved), naive, split])
    table[_PVALUE_COLUMNS] = pvalues
    return table.set_axis(pd.Index(terms.labels[list(columns_by_term)].tolist(), name="term"))
