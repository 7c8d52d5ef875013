import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

from carvejax.numerics import student
from carvejax.numerics.bivariate import compute_log_quadrants
from carvejax.numerics.elementary import compute_log
from carvejax.numerics.normal import compute_truncated_moments, invert_log_cdf
from carvejax.numerics.roots import increasing_root

pytestmark = pytest.mark.usefixtures("x64")


def test_log_matches_numpy():
    x = np.append(np.exp(np.linspace(-700, 700, 2001)), 1 + np.logspace(-15, 0, 50))
    np.testing.assert_allclose(jax.jit(compute_log)(x), np.log(x), rtol=1e-15)
    assert np.isnan(jax.jit(compute_log)(np.array([-1.0, 0.0, np.nan]))).all()


def test_truncated_moments_match_mpmath_in_both_tails():
    locations = [-1e6, -300.0, -30.01, -29.99, -3.0, 0.0, 2.0, 9.0]
    actual = np.transpose(jax.jit(compute_truncated_moments)(jnp.array(locations)))
    with mp.workdps(60):
        for location, row in zip(map(mp.mpf, locations), actual, strict=True):
            shift = mp.npdf(location) / mp.ncdf(location)
            expected = [mp.log(mp.ncdf(location)), shift, location + shift, 1 - shift * (location + shift)]
            np.testing.assert_allclose(row, np.array(expected, float), rtol=1e-7, atol=1e-16)


def test_invert_log_cdf_inverts_scipy_log_ndtr():
    x = np.array([-1e4, -40.0, -34.0, -1.0, 3.0])
    np.testing.assert_allclose(jax.jit(invert_log_cdf)(special.log_ndtr(x)), x, rtol=1e-8)


def test_log_quadrants_match_quadrature():
    rng = np.random.default_rng(0)
    h, k = rng.normal(size=(2, 60)) * rng.choice([0.3, 3.0, 20.0], 60)
    h[:3], k[1:4] = 0.0, 0.0
    snr = np.exp(rng.uniform(-3, 3.2, 60))
    actual = np.array(jax.jit(compute_log_quadrants)(h, k, snr))
    nodes, weights = np.polynomial.legendre.leggauss(12)
    breakpoints = np.append(0, np.geomspace(1e-7, 150, 4000))
    offsets = (breakpoints[:-1, None] + np.diff(breakpoints)[:, None] * (nodes + 1) / 2).ravel()
    log_weights = np.log(np.outer(np.diff(breakpoints), weights / 2).ravel())
    for case in range(60):
        x = h[case] + offsets
        for row, side in enumerate((1, -1)):
            log_conditional = special.log_ndtr(side * (snr[case] * x - np.hypot(1, snr[case]) * k[case]))
            expected = special.logsumexp(log_weights + stats.norm.logpdf(x) + log_conditional)
            assert actual[row, case] == pytest.approx(expected, rel=1e-9, abs=1e-8)


def test_increasing_root_converges_from_distant_start_with_implicit_derivatives():
    def find_root(c):
        return increasing_root(lambda c, x: jnp.arctan(x**3 + x - c), c, jnp.array(40.0))

    value, slope, curvature = jax.jit(
        lambda c: (find_root(c), jax.grad(find_root)(c), jax.hessian(find_root)(c))
    )(2.0)
    np.testing.assert_allclose([value, slope, curvature], [1, 1 / 4, -6 / 64], rtol=1e-8)


def test_student_calibration_matches_t_test_without_selection():
    t, df = np.array([-3.0, 0.5, 12.0]), np.array([4.0, 20.0, 7.5])
    log_odds = special.log_ndtr(t) - special.log_ndtr(-t)
    np.testing.assert_allclose(
        special.expit(student.calibrate_log_odds(log_odds, df)), stats.t.cdf(t, df), rtol=1e-10
    )


@pytest.mark.parametrize(("t", "df"), [(50, 5000), (1e6, 100), (60, 1e7)])
def test_student_log_tail_matches_mpmath_where_probability_underflows(t, df):
    with mp.workdps(40):
        log_density = lambda x: -(df + 1) / mp.mpf(2) * mp.log1p(x * x / mp.mpf(df))  # noqa: E731
        step = (df + t * t) / (df * t)
        scaled_integral = mp.quad(
            lambda s: mp.exp(log_density(t + s * step) - log_density(t)), [0, 5, 30, 400]
        )
        expected = log_density(t) + mp.log(scaled_integral * step / mp.sqrt(df) / mp.beta(df / 2, 0.5))
    assert student.compute_log_tail([t], [df])[0] == pytest.approx(float(expected), rel=1e-9)
