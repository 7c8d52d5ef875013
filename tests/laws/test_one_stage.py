"""The one-stage laws and the wedge law, against high-precision integrals."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import carvejax as cj
from carvejax.laws.wedge import WedgeLaw

pytestmark = pytest.mark.usefixtures("x64")
MARGINS = np.array([1e-13, 1e-9, 1e-6, 1e-3, 0.04, 0.3, 2.0, 40.0])


def compute_exact_pivot(theta, margin):
    """The pivot of an estimate of 0 with standard error 1, given that it is above -margin."""
    with mp.workdps(80):
        theta = mp.mpf(float(theta))
        return float(mp.ncdf(theta) / mp.ncdf(theta + mp.mpf(float(margin))))


def compute_hybrid_limits(estimate, bound, candidate_count, level):
    band_error = (1 - level) / 10
    width = -special.ndtri((1 - (1 - band_error) ** (1 / candidate_count)) / 2)
    tail = (1 - level - band_error) / (2 * (1 - band_error))

    def compute_residual(theta, target):
        return stats.truncnorm.sf(estimate - theta, max(bound - theta, -width), width) - target

    bracket = estimate - width + 1e-12, estimate + width - 1e-12
    return [optimize.brentq(compute_residual, *bracket, (target,), 1e-13) for target in (tail, 1 - tail)]


def test_conditional_limits_are_exact_however_narrow_the_margin():
    law = cj.one_stage_law(0.0, 1.0, above=-MARGINS)
    (lower, upper), status = law.interval_with_status(0.9)
    assert not status.any()
    for limits, expected in ((lower, 0.05), (upper, 0.95)):
        np.testing.assert_allclose(
            list(map(compute_exact_pivot, limits, MARGINS, strict=True)), expected, rtol=1e-6
        )
    # The likelihood is that of an exponential variable as the margin vanishes.
    np.testing.assert_allclose(law.mle().value[:4] * MARGINS[:4], -1, rtol=1e-4)


@pytest.mark.parametrize("level", [0.9, 0.99])
def test_hybrid_limits_match_the_truncated_normal(level):
    law = cj.one_stage_law(0.0, 1.0, above=-MARGINS, candidate_count=10)
    expected = [compute_hybrid_limits(0.0, -margin, 10, level) for margin in MARGINS[1:]]
    np.testing.assert_allclose(np.transpose(law.interval(level))[1:], expected, atol=2e-5)


def test_hybrid_at_a_tie_is_the_simultaneous_interval_and_conditional_is_invalid():
    bounds = np.append(-MARGINS[2:], [0.0, 0.1])
    (_, upper), status = cj.one_stage_law(0.0, 1.0, above=bounds, candidate_count=10).interval_with_status(
        0.9
    )
    assert upper[-2] == pytest.approx(special.ndtri((1 + 0.9**0.1) / 2))
    assert status[-2:].tolist() == [cj.Status.OK, cj.Status.INVALID]
    assert cj.one_stage_law(0.0, 1.0, above=bounds).status[-2:].tolist() == [cj.Status.INVALID] * 2


@pytest.mark.parametrize("options", [{"below": -2.0}, {"candidate_count": 8.0}], ids=["two tails", "hybrid"])
@pytest.mark.usefixtures("unoptimized")
def test_gradient_under_jit_and_vmap_matches_finite_differences(options):
    def compute_lower_limit(arguments):
        return cj.one_stage_law(*arguments, **options).interval(0.9).lower

    points = np.array([[2.1, 1.0, 2.0], [2.9, 0.7, 2.0], [7.0, 1.2, 2.0]])
    steps = 1e-5 * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
    arguments = (points[:, None] + steps).reshape(-1, 3)
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(compute_lower_limit)))(arguments)
    values = values.reshape(3, 7)
    np.testing.assert_allclose(gradients[::7], (values[:, 1:4] - values[:, 4:]) / 2e-5, atol=1e-3, rtol=1e-3)


def test_wedge_pivot_matches_quadrature():
    rng = np.random.default_rng(0)
    se_ratios, margins, theta = (
        rng.uniform(0.3, 4, (2, 12)),
        rng.normal(0.3, 1, (2, 12)),
        rng.normal(0, 2, 12),
    )
    se_ratios[:, 0], margins[0, 1] = 1.0, np.inf

    def integrate_density(index, sign, *limits):
        def compute_density(d):
            bounds = se_ratios[:, index] * (sign * d + margins[:, index])
            return np.exp(-0.5 * (d - theta[index]) ** 2) * special.ndtr(bounds.min())

        return integrate.quad(compute_density, *limits, epsabs=0, epsrel=1e-9, limit=200)[0]

    for sign in (1.0, -1.0):
        law = WedgeLaw.from_bounds(np.zeros(12), np.ones(12), sign, se_ratios, margins)
        expected = [
            np.log(integrate_density(index, sign, 0, 20) / integrate_density(index, sign, -20, 0))
            for index in range(12)
        ]
        np.testing.assert_allclose(law.log_odds(jnp.asarray(theta)).value, expected, atol=1e-5)
