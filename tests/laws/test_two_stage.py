import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import carvejax as cj

pytestmark = pytest.mark.usefixtures("x64")


def test_two_stage_law_matches_reference(reference):
    rows = reference("two_stage")
    case = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    bound = case["cutoff"] * case["pilot_se"]
    stages = [case[key] for key in ("pilot_estimate", "pilot_se", "fresh_estimate", "fresh_se")]
    law = cj.two_stage_law(*stages, above=bound, below=np.where(case["two_sided"], -bound, -np.inf))
    actual = np.array([*law.interval(0.9), law.estimate()])
    assert np.abs((actual - [case["lower"], case["upper"], case["median"]]) / case["se"]).max() < 1e-6
    # One case has p = 1 - 2e-12, where the rounding of the inputs limits the accuracy.
    np.testing.assert_allclose(law.log_pvalue(), case["log_pvalue"], rtol=1e-6, atol=1e-14)


def test_pivots_are_uniform_and_intervals_invert_them_in_extreme_designs():
    rng, sample_count = np.random.default_rng(0), 4000
    theta, fresh_se = (
        rng.choice([-45.0, -4.0, 0.0, 6.0, 50.0], sample_count),
        np.exp(rng.uniform(-2.3, 3.1, sample_count)),
    )
    pilot = stats.truncnorm.rvs(2 - theta, np.inf, theta, random_state=rng)
    law = cj.two_stage_law(pilot, 1.0, rng.normal(theta, fresh_se), fresh_se, above=2.0)
    assert stats.kstest(np.array(law.pivot(theta)), "uniform").pvalue > 0.01
    for level in (0.5, 1 - 1e-9):
        (lower, upper), status = law.interval_with_status(level)
        assert not status.any()
        np.testing.assert_allclose(law.pvalue(lower), 1 - level, rtol=1e-5)
        np.testing.assert_allclose(law.pvalue(upper), 1 - level, rtol=1e-5)


def test_mle_maximizes_conditional_likelihood():
    def compute_negative_log_likelihood(theta):
        log_density = stats.norm.logpdf([2.3, 0.4], theta, [1.0, 1.5]).sum()
        return np.log(stats.norm.sf(2 - theta) + stats.norm.cdf(-2 - theta)) - log_density

    actual = cj.two_stage_law(2.3, 1.0, 0.4, 1.5, above=2.0, below=-2.0).mle().value
    assert actual == pytest.approx(optimize.minimize_scalar(compute_negative_log_likelihood).x, abs=1e-6)


def test_gradients_under_vmap_match_finite_differences():
    def compute_outputs(x):
        law = cj.two_stage_law(*x[:4], above=x[4], below=x[5])
        return jnp.stack([*law.interval(x[6]), law.log_pvalue(0.3)])

    x, steps = np.array([2.4, 1.0, 0.7, 1.6, 2.0, -1.5, 0.9]), 1e-5 * np.eye(7)
    forward, backward = np.split(
        np.array(jax.jit(jax.vmap(compute_outputs))(x + np.vstack([steps, -steps]))), 2
    )
    np.testing.assert_allclose(
        jax.jit(jax.jacrev(compute_outputs))(x), (forward - backward).T / 2e-5, rtol=1e-5, atol=1e-7
    )


def test_unbounded_law_is_pooled_normal_and_invalid_se_gives_invalid_status():
    law = cj.two_stage_law(1.0, jnp.array([1.0, -1.0, np.nan]), 3.0, 1.0)
    (lower, _), status = law.interval_with_status(0.9)
    assert lower[0] == pytest.approx(2 - stats.norm.ppf(0.95) / np.sqrt(2))
    assert status.tolist() == [cj.Status.OK, cj.Status.INVALID, cj.Status.INVALID]
