"""The manual's model and selector, in an analysis, a batch and a study; and the other base classes."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, special

import carvejax as cj
from carvejax.selectors.lasso_solver import fit_lasso
from examples.huber import Huber
from examples.relative_threshold import RelativeThreshold

ROOT = Path(__file__).parents[1]
RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 10))
Y = X[:, :1] - 0.7 * X[:, 1:2] + RNG.standard_t(3, size=(120, 24))
OPTIONS = {"huber": {"family": Huber(1.0)}, "relative_threshold": {"selector": RelativeThreshold(0.6)}}


@pytest.mark.parametrize("name", OPTIONS)
def test_manual_shows_the_class_in_the_example_file(name):
    source = (ROOT / "examples" / f"{name}.py").read_text()
    assert (
        source[source.index("class ") : source.index("\n\n\nif __name__")]
        in (ROOT / "docs/extending.md").read_text()
    )


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.usefixtures("unoptimized")
def test_batch_matches_single_analyses(name):
    table = cj.carve_lasso_batch(X, Y, **OPTIONS[name]).summary()
    for index in range(Y.shape[1]):
        expected = cj.carve_lasso(X, Y[:, index], **OPTIONS[name]).summary()
        np.testing.assert_allclose(table.loc[index], expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", OPTIONS)
def test_study_covers_where_naive_intervals_do_not(name):
    design = cj.simulate.Lasso(120, 10, 2, snr=0.02, errors="mixture", **OPTIONS[name])
    carve, split, naive = (row for _, row in cj.simulate.study(design, 1000, level=0.9).iterrows())
    assert 0.9 - 3 * carve.coverage_se < carve.coverage < 0.93 + 3 * carve.coverage_se
    assert naive.coverage < 0.87 and carve.length < split.length and carve.failed == 0


@pytest.mark.parametrize("scale", [1e-5, 1.0, 1e5])
def test_huber_refit_minimizes_its_loss_at_any_scale(scale):
    fit = cj.carve_lasso(X, scale * (Y[:, 0] + 50), family=Huber(scale))
    design = sm.add_constant(X[:, fit.selected])
    expected = optimize.minimize(
        lambda b: special.huber(1.0, Y[:, 0] - design @ b).sum(), np.zeros(design.shape[1]), tol=1e-10
    )
    assert fit.selected.tolist()[:2] == [0, 1]
    np.testing.assert_allclose(fit.naive.estimate / scale, expected.x[1:], atol=1e-5)


def test_autodiff_model_matches_the_built_in_one():
    class Logistic(cj.Model):
        response_type, has_unit_dispersion = "binary", True

        def compute_loss(self, eta, outcome):
            return outcome.weights @ (jnp.logaddexp(0, eta) - outcome.y * eta)

    actual, expected = (
        cj.carve_lasso(X, Y[:, 0] > 0, family=family).summary() for family in (Logistic(), "binomial")
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


def test_custom_sampling_design_and_covariance_estimator_are_used():
    class EarlyRows(cj.SamplingDesign):
        def draw_stages(self, stream, model, data, row_mask):
            is_early = np.arange(len(row_mask)) < 80
            return cj.Stages(row_mask & is_early, row_mask & ~is_early)

    class UnitVariance(cj.CovarianceEstimator):
        def estimate_covariance(self, problem, fit, stages):
            return cj.VarianceEstimate(1.0, np.inf)

    options = {"y": Y[:, 0] > 0, "family": "binomial", "penalty": 0.08}
    actual = cj.carve_lasso(X, pilot=EarlyRows(), **options)
    np.testing.assert_array_equal(
        actual.interval(), cj.carve_lasso(X, pilot=np.arange(120) < 80, **options).interval()
    )
    unselected = cj.carve_lasso(X[:, :2], keep=[0, 1], recipe=UnitVariance(), **options).summary()
    np.testing.assert_allclose(
        unselected[["lower", "upper"]], unselected[["naive_lower", "naive_upper"]], rtol=1e-6
    )


def test_selector_written_in_jax_matches_the_lasso():
    class JaxLasso(cj.Selector):
        def select_variables(self, problem):
            penalty = problem.build_penalty(0.2 / problem.response_scale, 0.0)
            fit = fit_lasso(problem.pilot, penalty, problem.pilot.create_start())
            return cj.Selection(
                jnp.asarray(fit.coefficients != 0), jnp.asarray(fit.coefficients), fit.status, penalty
            )

        def build_event(self, selection, statistics):
            return statistics.build_sign_event(selection.coefficients, *selection.state)

    actual, expected = (
        cj.carve_lasso(X, Y[:, 0], **options).summary()
        for options in ({"selector": JaxLasso()}, {"penalty": 0.2})
    )
    assert 0 < len(actual) < X.shape[1]
    np.testing.assert_allclose(actual, expected)


def test_score_selector_may_accept_a_zero_score_but_not_a_negative_margin():
    class Above(cj.ScoreSelector):
        def __init__(self, sign):
            self.sign = sign

        def select_from_scores(self, scores):
            return scores > -0.01

        def compute_margins(self, scores, observed_scores, selected_mask):
            return self.sign * jnp.where(selected_mask, scores + 0.01, -0.01 - scores)

    assert np.isfinite(cj.carve_lasso(X, Y[:, 0], selector=Above(1)).interval()).all()
    with pytest.raises(cj.InputError, match=r"Above.compute_margins must be non-negative"):
        cj.carve_lasso(X, Y[:, 0], selector=Above(-1))


@pytest.mark.parametrize(
    "reduce",
    [lambda weights, losses: (weights * losses).mean(), lambda _, losses: losses.sum(), np.multiply],
    ids=["mean", "unweighted", "rows"],
)
def test_loss_that_is_not_a_weighted_sum_is_refused(reduce):
    class Squares(cj.Model):
        def compute_loss(self, eta, outcome):
            return reduce(outcome.weights, (outcome.y - eta) ** 2)

    with pytest.raises(cj.InputError, match=r"Squares.compute_loss must return the sum"):
        cj.carve_lasso(X, Y[:, 0], family=Squares())


def test_huber_loss_with_few_inliers_is_refused():
    with pytest.raises(cj.SolverError, match="curvature of the loss of Huber"):
        cj.carve_lasso(X, 20 * Y[:, 0], family=Huber(1.5))


def test_selector_with_an_invalid_mask_is_named():
    class Indices(RelativeThreshold):
        def select_from_scores(self, scores):
            return scores.argsort()[:2]

    with pytest.raises(cj.InputError, match=r"Indices.select_from_scores must return a boolean mask"):
        cj.carve_lasso(X, Y[:, 0], selector=Indices(0.5))
