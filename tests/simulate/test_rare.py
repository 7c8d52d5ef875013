"""Draws given a rare selection, compared with closed forms and with plain rejection sampling."""

import jax
import numpy as np
import pytest
from scipy import integrate, stats

from carvejax import BH, InputError, Threshold, TopK
from carvejax.simulate import Means, TwoStage, study


@jax.jit
def draw_pilot_estimates(design, keys):
    estimates, is_accepted = jax.vmap(design._draw_estimates)(keys)
    return estimates.statistics.stages.pilot_estimate, is_accepted


def draw_selected_pilots(design, draw_count=40_000):
    """Return pilot estimates given selection, the selection probability, and its relative error."""
    pilots, is_accepted = map(
        np.asarray, draw_pilot_estimates(design, jax.random.split(jax.random.key(1), draw_count))
    )
    return pilots[is_accepted], np.exp(design.log_envelope) * is_accepted.mean(), is_accepted.sum() ** -0.5


def test_rare_exponential_pilot_matches_gamma_tail(x64):
    sum_law = stats.gamma(25)
    design = Means(0.0, 50, Threshold((sum_law.isf(1e-6) - 25) / 5, False), pilot=0.5, errors="exponential")
    pilots, probability, relative_error = draw_selected_pilots(design)
    assert len(pilots) > 1000
    assert probability == pytest.approx(1e-6, rel=4 * relative_error)
    assert stats.kstest(sum_law.sf(25 * (pilots[:, 0] + 1)) / 1e-6, "uniform").pvalue > 1e-3


def test_rare_two_sample_selection_matches_quadrature_in_both_tails(x64):
    design = Means(0.02, 20, Threshold(6.0), pilot=0.5, errors="exponential", two_sample=True)
    pilots, probability, relative_error = draw_selected_pilots(design)
    sum_law, bound = stats.gamma(10), 6 * np.sqrt(20)
    upper_tail, lower_tail = (
        integrate.quad(lambda x, c=c: sum_law.pdf(x) * sum_law.sf(x + c), 0, 80, epsabs=0)[0]
        for c in (bound - 0.2, bound + 0.2)
    )
    assert probability == pytest.approx(upper_tail + lower_tail, rel=4 * relative_error)
    assert np.mean(pilots > 0) == pytest.approx(
        upper_tail / (upper_tail + lower_tail), abs=2 * relative_error
    )


def test_top_k_selection_probability_matches_quadrature(x64):
    competitors = np.array([0.0, 0.5, -1.0])
    pilots, probability, relative_error = draw_selected_pilots(
        TwoStage([-5.5, *competitors], rule=TopK(1), target=0), 200_000
    )
    grid = np.linspace(-8, 6, 4001)
    density = stats.norm.pdf(grid, -5.5) * stats.norm.cdf(grid[:, None], competitors).prod(1)
    mass = integrate.cumulative_trapezoid(density, grid, initial=0)
    assert mass[-1] < 1e-6
    assert probability == pytest.approx(mass[-1], rel=4 * relative_error)
    assert stats.kstest(pilots[:, 0], lambda x: np.interp(x, grid, mass / mass[-1])).pvalue > 1e-3


@pytest.mark.parametrize(
    ("effects", "options"),
    [
        ([0.1, 0.0, -0.2], {"rule": Threshold(3.0), "corr": 0.7, "errors": "skewed"}),
        ([-0.5, -0.6, -0.5], {"rule": BH(0.2, False), "errors": "mixture"}),
        ([0.1, 1.2, -1.3, 1.4], {"rule": TopK(2, True), "target": 0, "corr": -0.2, "errors": "laplace"}),
        ([-0.8], {"rule": Threshold(0.5, False), "estimate_variance": True, "errors": "exponential"}),
    ],
)
def test_tilted_sampler_matches_plain_rejection(x64, effects, options):
    design = Means(effects, 8, **options)
    assert design.log_envelope < -0.5
    tilted, probability, relative_error = draw_selected_pilots(design)
    plain, expected, plain_relative_error = draw_selected_pilots(
        design.replace_fields(tilted_sampler=None, log_envelope=np.zeros(())), 200_000
    )
    assert probability == pytest.approx(expected, rel=4 * np.hypot(relative_error, plain_relative_error))
    for tilted_column, plain_column in zip(tilted.T, plain.T, strict=True):
        assert stats.ks_2samp(tilted_column, plain_column).pvalue > 1e-3


def test_impossible_selection_exceeds_draw_limit():
    design = Means(0.0, 4, Threshold(30.0), pilot=0.5, errors=jax.random.rademacher)
    with pytest.raises(InputError, match=r"only 0 of .* the limit is 10,000 draws"):
        study(design.replace_fields(element_count=200_000), 10)
