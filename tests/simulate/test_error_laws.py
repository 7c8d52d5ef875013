import jax
import numpy as np
import pytest
from scipy import integrate, stats

from carvejax import InputError
from carvejax.simulate import ERRORS, Sampler

SQRT_2, MIXTURE_SD = np.sqrt(2), np.sqrt(0.8 * 0.25 + 0.2 * 3)
DENSITIES = {
    "normal": stats.norm.pdf,
    "exponential": stats.expon(-1).pdf,
    "skewed": stats.exponnorm(1, -1 / SQRT_2, 1 / SQRT_2).pdf,
    "mixture": lambda x: (
        0.8 * stats.norm.pdf(x, 0, 0.5 / MIXTURE_SD) + 0.2 * stats.norm.pdf(x, 0, np.sqrt(3) / MIXTURE_SD)
    ),
    "laplace": stats.laplace(0, 1 / SQRT_2).pdf,
}
draw_errors = jax.jit(lambda law, tilt: law.draw(jax.random.key(0), (50_000,), tilt))


@pytest.mark.parametrize("tilt", [0.0, 0.6, -0.9])
@pytest.mark.parametrize("name", ERRORS)
def test_draws_and_cumulant_match_tilted_density(x64, name, tilt):
    grid = np.linspace(-1 if name == "exponential" else -50, 50, 100_001)
    mass = integrate.cumulative_trapezoid(DENSITIES[name](grid) * np.exp(tilt * grid), grid, initial=0)
    assert ERRORS[name].cumulant(np.array(tilt)) == pytest.approx(np.log(mass[-1]), abs=1e-5)
    assert (
        stats.kstest(draw_errors(ERRORS[name], tilt), lambda x: np.interp(x, grid, mass / mass[-1])).pvalue
        > 1e-3
    )


def test_cumulant_is_infinite_outside_its_domain():
    assert np.isinf(ERRORS["laplace"].cumulant(np.array([-1.5, 1.5]))).all()


def test_sampler_is_standardised_by_stated_moments(x64):
    values = draw_errors(Sampler(jax.random.uniform, 0.5, np.sqrt(1 / 12)), 0.0)
    assert stats.kstest(values, stats.uniform(-np.sqrt(3), np.sqrt(12)).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (jax.random.uniform, r"mean 0\.(5|49).*Sampler\(function, mean, sd\)"),
        (lambda key, shape: 1.03 * jax.random.normal(key, shape), "standard deviation 1.03"),
        (lambda key, shape: np.random.default_rng(0).normal(size=shape), "drawn with jax.random"),
        (lambda key, shape: key.normal(size=shape), "written with jax.random"),
        (lambda size: 0.0, r"function \(key, shape\)"),
    ],
)
def test_sampler_rejects_invalid_function(function, message):
    with pytest.raises(InputError, match=message):
        Sampler(function)
