"""The randomized lasso (equation 6.4): select on all rows, with Gaussian noise added to the response."""

from dataclasses import replace

from carvejax.events.pilot import PilotDistribution
from carvejax.models.base import Dataset, Model
from carvejax.models.refit import Refit, RefitProblem
from carvejax.numerics.arrays import Array, get_namespace
from carvejax.sampling.base import SamplingDesign, Stages
from carvejax.sampling.random_stream import RandomStream
from carvejax.selectors.base import SelectionProblem
from carvejax.selectors.lasso_solver import fit_lasso
from carvejax.selectors.penalty_tuning import (
    build_lasso_solver,
    compute_universal_penalty,
    estimate_noise_level,
    fit_scaled_lasso,
)


def _estimate_sigma(problem: SelectionProblem, row_count: int) -> tuple[Array, Array]:
    """Return the noise level of a scaled lasso on standardised columns, and its status."""
    xp, pilot = get_namespace(problem.pilot.X), problem.pilot
    problem = problem._replace(column_units=xp.ones_like(problem.column_units))
    rate = compute_universal_penalty(row_count, pilot.X.shape[1] - pilot.has_intercept)
    tuned = fit_scaled_lasso(problem, build_lasso_solver(problem), rate)
    # The last fit is already the solution, and solving again only attaches its derivative.
    fit = fit_lasso(pilot, problem.build_penalty(tuned.strength, 0.0), tuned.start)
    return estimate_noise_level(problem, fit), tuned.status


class AddedNoise(SamplingDesign):
    """X' times the noise is the paper's W, whose covariance is proportional to that of the score."""

    def __init__(self, variance_ratio: Array) -> None:
        """`variance_ratio` is the noise's variance over the errors'."""
        self.variance_ratio = variance_ratio

    def draw_stages(self, stream: RandomStream, model: Model, data: Dataset, row_mask: Array) -> Stages:
        noise = stream.draw_normal(len(row_mask))
        noise = get_namespace(noise, row_mask).asarray(noise)[row_mask.cumsum() - 1]
        return Stages(row_mask, row_mask & False, noise=noise)

    def randomize_problem(
        self, problem: SelectionProblem, stages: Stages
    ) -> tuple[SelectionProblem, Stages, Array]:
        xp, outcome, sigma, status = get_namespace(problem.pilot.X), problem.pilot.outcome, problem.sigma, 0
        if sigma is None:
            sigma, status = _estimate_sigma(problem, len(stages.pilot_mask))
        # Either sign has the same law, and taking it from y makes the answer for -y the mirror image.
        noise = stages.noise * xp.sign(outcome.y[abs(outcome.y).argmax()])
        noise_sd = self.variance_ratio**0.5 * sigma
        outcome = outcome._replace(y=outcome.y + noise_sd * stages.find_pilot_rows().take(noise))
        total_sd = None if problem.sigma is None else xp.hypot(sigma, noise_sd)
        problem = problem._replace(pilot=replace(problem.pilot, outcome=outcome), sigma=total_sd)
        return problem, replace(stages, noise=noise, noise_sd=noise_sd), status

    def compute_pilot_distribution(
        self, problem: RefitProblem, fit: Refit, stages: Stages
    ) -> PilotDistribution:
        identity = get_namespace(fit.eta).eye(len(fit.coefficients))
        return PilotDistribution(
            identity, None, stages.noise_sd * identity, stages.pilot_mask.sum(), scales_with_noise=False
        )
