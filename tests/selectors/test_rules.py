import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import carvejax as cj
from carvejax.events.two_stage import RegionSize, TailRegion


def draw_correlated_scores(seed):
    """Return 12 z-scores and a correlation matrix of rank 3, whose entries are large and of both signs."""
    rng = np.random.default_rng(seed)
    corr = np.corrcoef(rng.normal(size=(12, 4)))
    return rng.normal(1, 1.5, 12), corr


@given(st.integers(0, 10**6))
def test_bh_matches_scipy(seed):
    z = np.random.default_rng(seed).normal(1, 1.5, 40)
    expected = stats.false_discovery_control(2 * stats.norm.sf(np.abs(z))) <= 0.1
    np.testing.assert_array_equal(cj.BH(0.1).select(z), expected)


def test_top_k_breaks_ties_by_index():
    z = np.array([1.0, 3.0, -5.0, 1.0, 1.0])
    assert cj.TopK(2).select(z).tolist() == [True, True, False, False, False]
    assert cj.TopK(2, two_sided=True).select(z).tolist() == [False, True, True, False, False]
    assert cj.TopK(9).select(z).all()


@given(st.integers(0, 10**6), st.booleans(), st.booleans())
def test_correlated_region_matches_reapplying_rule(seed, two_sided, is_top_k):
    z, corr = draw_correlated_scores(seed)
    rule = cj.TopK(3, two_sided) if is_top_k else cj.BH(0.2, two_sided)
    grid = np.random.default_rng(seed).uniform(-4, 4, 300)
    for index in np.flatnonzero(rule.select(z))[:3]:
        region = rule.compute_selection_region(z, np.array([index]), corr.__getitem__)
        if isinstance(region, TailRegion):
            assert (region.below is not None) == two_sided
            is_inside = (grid > region.above) | (two_sided and grid < region.below)
        else:
            is_inside = ((region.lower_limits < grid[:, None]) & (grid[:, None] < region.upper_limits)).any(1)
        assert is_inside.tolist() == [rule.select(z + corr[index] * (t - z[index]))[index] for t in grid]


@pytest.mark.parametrize("two_sided", [False, True])
def test_bh_region_with_fixed_shapes_matches_numpy_or_reports_overflow(x64, two_sided):
    rule, index, capacity = cj.BH(0.2, two_sided), np.arange(2), RegionSize(2 + two_sided, 8 + 8 * two_sided)

    @jax.jit
    def compute_region(z, corr):
        return rule.compute_selection_region(z, jnp.asarray(index), corr.__getitem__, capacity)

    overflow_count = 0
    for z, corr in map(draw_correlated_scores, range(300)):
        actual, expected = compute_region(z, corr), rule.compute_selection_region(z, index, corr.__getitem__)
        required_size = rule.compute_selection_region(z, index, corr.__getitem__, capacity).size
        is_over_capacity = np.greater(required_size, capacity).any()
        assert np.greater(actual.size, capacity).any() == is_over_capacity
        overflow_count += is_over_capacity
        if not is_over_capacity:
            expected_limits = np.array(expected[:2])[..., : capacity.interval_count]
            np.testing.assert_allclose(actual[:2], expected_limits, rtol=1e-12, atol=1e-12)
    assert 10 < overflow_count < 290


@pytest.mark.parametrize(
    ("call", "parameter"),
    [
        (lambda: cj.TopK(0), "k"),
        (lambda: cj.BH(5), "q"),
        (lambda: cj.BH(0.1, tests=2).select(np.zeros(3)), "tests"),
        (lambda: cj.Threshold(np.nan), "z"),
        (lambda: cj.Threshold.from_pvalue(1.0), "p"),
    ],
)
def test_invalid_rule_error_names_parameter(call, parameter):
    with pytest.raises(cj.InputError, match=f"^{parameter} must .*; got ") as raised:
        call()
    assert raised.value.parameter == parameter
