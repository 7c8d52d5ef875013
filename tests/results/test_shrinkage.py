import numpy as np
import pytest
from scipy.special import expit

from carvejax.results import shrinkage
from carvejax.results.shrinkage import estimate_posterior_means

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def estimate_all_means(estimates, se):
    return estimate_posterior_means(estimates, se, np.arange(len(estimates)))


def compute_rmse(actual, expected):
    return np.sqrt(np.mean((actual - expected) ** 2))


@pytest.fixture
def seeded_rng():
    return np.random.default_rng(11)


@pytest.fixture
def sparse_sample(seeded_rng):
    se = seeded_rng.uniform(0.5, 2, 300)
    return seeded_rng.normal(seeded_rng.normal(0, 4, 300) * (seeded_rng.random(300) < 0.2), se), se


@pytest.mark.parametrize(("mean", "sd"), [(0, 0.5), (0, 2), (85, 1)])
def test_matches_the_posterior_under_a_normal_prior(seeded_rng, mean, sd):
    se = seeded_rng.uniform(0.7, 1.5, 20_000)
    estimates = seeded_rng.normal(mean, np.hypot(sd, se))
    expected = mean + (estimates - mean) * sd**2 / (sd**2 + se**2)
    assert compute_rmse(estimate_all_means(estimates, se), expected) < 0.06


@pytest.mark.parametrize("effect", [3, 5])
def test_approaches_the_posterior_under_a_two_point_prior(seeded_rng, effect):
    estimates = seeded_rng.normal(effect * (seeded_rng.random(20_000) < 0.1))
    expected = effect * expit(np.log(0.1 / 0.9) + effect * estimates - effect**2 / 2)
    assert compute_rmse(estimate_all_means(estimates, np.ones(20_000)), expected) < 0.15


@pytest.mark.parametrize(
    ("draw_effects", "max_ratio"),
    [
        pytest.param(
            lambda seeded_rng: seeded_rng.normal(0, 3, 500) * (seeded_rng.random(500) < 0.1), 0.9, id="sparse"
        ),
        pytest.param(lambda seeded_rng: seeded_rng.standard_t(3, 500), 0.95, id="t"),
        pytest.param(lambda seeded_rng: seeded_rng.exponential(1, 500), 0.95, id="exponential"),
        pytest.param(lambda seeded_rng: seeded_rng.normal(85, 1, 500), 0.8, id="shifted"),
        pytest.param(lambda seeded_rng: seeded_rng.normal(0, 0.5, 10), 0.8, id="ten arms"),
    ],
)
def test_error_over_the_top_tenth_is_below_naive(seeded_rng, draw_effects, max_ratio):
    errors = []
    for _ in range(30):
        effects = draw_effects(seeded_rng)
        estimates, se = seeded_rng.normal(effects), np.ones(len(effects))
        selected = np.argsort(-estimates)[: len(effects) // 10]
        estimates[selected], se[selected] = (estimates + seeded_rng.normal(effects))[selected] / 2, 0.5**0.5
        errors.append(
            [estimate_posterior_means(estimates, se, selected), estimates[selected]] - effects[selected]
        )
    shrinkage_error, naive_error = np.sqrt(np.mean(np.hstack(errors) ** 2, axis=1))
    assert shrinkage_error < max_ratio * naive_error


@pytest.mark.parametrize("count", [2, 10, 2000])
def test_well_separated_effects_keep_their_estimates(seeded_rng, count):
    estimates = seeded_rng.normal(0, 1000, count)
    assert compute_rmse(estimate_all_means(estimates, np.ones(count)), estimates) < 0.05


@pytest.mark.parametrize("factor", [-1, 1e-100, 0.3, 1e100])
def test_is_equivariant_to_scale_and_sign(sparse_sample, factor):
    for estimates, se in [sparse_sample, (np.array([0.0, 1, 2, 4, -1]), np.ones(5))]:
        actual = estimate_all_means(factor * estimates, abs(factor) * se) / factor
        np.testing.assert_allclose(actual, estimate_all_means(estimates, se), atol=1e-9)


def test_result_does_not_depend_on_order_or_on_indices(seeded_rng, sparse_sample):
    estimates, se = sparse_sample
    expected, order = estimate_all_means(estimates, se), seeded_rng.permutation(len(se))
    np.testing.assert_allclose(estimate_all_means(estimates[order], se[order]), expected[order], atol=1e-9)
    for indices in (np.array([7, 2, 7]), np.array([], int)):
        np.testing.assert_array_equal(estimate_posterior_means(estimates, se, indices), expected[indices])


@pytest.mark.parametrize("outlier", [1e6, -1e200])
def test_outlier_keeps_its_estimate_and_barely_moves_the_others(sparse_sample, outlier):
    estimates, se = sparse_sample
    actual = estimate_all_means(np.append(estimates, outlier), np.append(se, 1.0))
    assert actual[-1] == pytest.approx(outlier, abs=1e-3)
    assert compute_rmse(actual[:-1], estimate_all_means(estimates, se)) < 0.05


@pytest.mark.parametrize(("se", "expected"), [(1e-100, 23.0), (1e100, 20.0)])
def test_extreme_standard_error_gives_the_estimate_or_the_prior_mean(seeded_rng, se, expected):
    actual = estimate_all_means(np.append(23.0, seeded_rng.normal(20, 2, 300)), np.append(se, np.ones(300)))
    assert actual[0] == pytest.approx(expected, abs=0.5)


def test_approaches_the_posterior_of_rare_effects_among_many(seeded_rng):
    estimates = seeded_rng.normal(seeded_rng.normal(0, 3, 10**6) * (seeded_rng.random(10**6) < 1e-3))
    selected = np.flatnonzero(np.abs(estimates) > 4)
    z = estimates[selected]
    expected = 0.9 * z * expit(np.log(1e-3 / 0.999 / 10**0.5) + 0.45 * z**2)
    assert compute_rmse(estimate_posterior_means(estimates, np.ones(10**6), selected), expected) < 0.2


@pytest.mark.parametrize("value", [0.0, 5.0, -1e9])
@pytest.mark.parametrize("count", [2, 1000])
def test_identical_estimates_keep_their_value(value, count):
    np.testing.assert_allclose(estimate_all_means(np.full(count, value), np.ones(count)), value, atol=0.1)


def test_binning_matches_much_finer_cells(seeded_rng, monkeypatch):
    se = seeded_rng.uniform(0.7, 1.5, 3000)
    estimates = seeded_rng.normal(seeded_rng.normal(0, 4, 3000) * (seeded_rng.random(3000) < 0.2), se)
    actual = estimate_all_means(estimates, se)
    monkeypatch.setattr(shrinkage, "CELL_WIDTH", 0.01)
    monkeypatch.setattr(shrinkage, "CELL_LOG_SE_WIDTH", 0.002)
    np.testing.assert_allclose(actual, estimate_all_means(estimates, se), atol=0.03)
