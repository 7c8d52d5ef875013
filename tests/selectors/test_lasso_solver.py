import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import ElasticNet

from carvejax.models.base import Outcome
from carvejax.models.binomial import Binomial
from carvejax.models.cox import Cox
from carvejax.models.gaussian import Gaussian
from carvejax.models.poisson import Poisson
from carvejax.numerics.line_search import backtrack_line_search
from carvejax.selectors.lasso_solver import LassoProblem, Penalty, fit_lasso


@given(st.integers(0, 10**6), st.sampled_from([8, 300]), st.sampled_from([1.0, 0.4]), st.booleans())
def test_coefficients_match_scikit_learn(seed, column_count, l1_ratio, positive):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(50, column_count)) + rng.normal(size=(50, 1))
    y, alpha = X[:, :4] @ rng.normal(size=4) + rng.normal(size=50), rng.uniform(0.03, 0.4)
    penalty = Penalty(np.full(column_count, alpha * l1_ratio), np.full(column_count, alpha * (1 - l1_ratio)))
    problem = LassoProblem(Gaussian(), X, Outcome(y, np.zeros(50), np.ones(50)), False, positive)
    fit = fit_lasso(problem, penalty, problem.create_start())
    expected = ElasticNet(
        alpha, l1_ratio=l1_ratio, fit_intercept=False, positive=positive, tol=1e-13, max_iter=10**6
    )
    assert fit.status == 0
    np.testing.assert_allclose(fit.coefficients, expected.fit(X, y).coef_, atol=1e-6)


@pytest.mark.parametrize("family", ["binomial", "poisson", "cox"])
def test_solution_is_a_minimum_in_every_family(family):
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(80, 120)), rng.normal(size=80) / 4
    counts = rng.poisson(np.exp(X[:, 0] - X[:, 1]))
    model, y, time = {
        "binomial": (Binomial(), 1.0 * (counts > 0), None),
        "poisson": (Poisson(), 1.0 * counts, None),
        "cox": (Cox(), 1.0 * (rng.random(80) < 0.7), -1.0 * counts),
    }[family]
    outcome = model.prepare_outcome(Outcome(y, offset, np.ones(80), time))
    problem = LassoProblem(model, X, outcome, False)
    penalty = Penalty(0.06 * rng.uniform(0.5, 2, 120), np.zeros(120))
    solution = fit_lasso(problem, penalty, problem.create_start()).coefficients

    def compute_objective(coefficients):
        return model.compute_loss(X @ coefficients + offset, outcome) / 80 + penalty.compute_value(
            coefficients
        )

    steps = 1e-5 * np.vstack([np.eye(120), -np.eye(120)])
    assert np.count_nonzero(solution) > 5
    assert all(compute_objective(solution + step) > compute_objective(solution) for step in steps)


def test_line_search_accepts_step_when_only_rounding_raises_the_objective():
    def compute_objective(coefficients):
        return 1e-15 * coefficients.any()

    assert backtrack_line_search(compute_objective, np.zeros(2), np.full(2, 3e-9)).tolist() == [3e-9, 3e-9]
