import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import carvejax as cj

pytestmark = pytest.mark.usefixtures("x64")
ARGUMENTS = ("z", "cov", "P", "Q", "r", "randomization_cov")


@pytest.mark.parametrize(("method", "tolerance"), [("ep", 0.03), ("qmc", 0.01)])
def test_affine_law_matches_reference(reference, method, tolerance):
    for case in reference("affine"):
        law = cj.affine_law(*(case[name] for name in ARGUMENTS), case["targets"], method)
        error = (np.array(law.interval(case["level"])) - [case["lower"], case["upper"]]) / case["se"]
        assert np.abs(error).max() < tolerance


def test_single_constraint_matches_closed_form_across_fresh_fractions_and_null_distances():
    fresh_fraction, z = (
        grid.ravel() for grid in np.meshgrid([0.002, 0.05, 0.5, 0.99], [-6.0, 1.9, 2.5, 5.0, 50.0])
    )
    pilot_se, fresh_se, identity = 1 / np.sqrt(1 - fresh_fraction), 1 / np.sqrt(fresh_fraction), np.eye(1)
    z = np.maximum(z, 2 - 6 * np.sqrt(pilot_se**2 - 1))

    def compute_outputs(law):
        return jnp.hstack([*law.interval(0.95), law.log_pvalue()])

    def compute_tabulated_outputs(z, omega):
        return compute_outputs(
            cj.affine_law(z[None], identity, identity, identity, [2.0], omega * identity, [0])
        )

    actual = jax.jit(jax.vmap(compute_tabulated_outputs))(z, pilot_se**2 - 1)
    expected = compute_outputs(cj.two_stage_law(z, pilot_se, z, fresh_se, above=2.0)).reshape(3, -1).T
    assert np.all(np.abs(actual - expected)[:, :2] < 0.002 * (expected[:, [1]] - expected[:, [0]]))
    np.testing.assert_allclose(actual[:, 2], expected[:, 2], rtol=0.005, atol=0.005)


@pytest.mark.parametrize("method", ["ep", "barrier"])
def test_gradient_in_every_input_matches_finite_differences(reference, method):
    case, rng = reference("affine")[0], np.random.default_rng(0)
    inputs = [np.array(case[name], float) for name in ARGUMENTS]

    def combine_limits(inputs):
        lower, upper = cj.affine_law(*inputs, case["targets"], method).interval(0.9)
        return lower[0] + 2 * upper[1]

    value_and_grad = jax.jit(jax.value_and_grad(combine_limits))
    for index, gradient in enumerate(value_and_grad(inputs)[1]):
        direction = rng.normal(size=gradient.shape)
        direction = direction + direction.T if "cov" in ARGUMENTS[index] else direction
        perturbed = [
            [value + step * direction if i == index else value for i, value in enumerate(inputs)]
            for step in (1e-6, -1e-6)
        ]
        difference = (value_and_grad(perturbed[0])[0] - value_and_grad(perturbed[1])[0]) / 2e-6
        assert np.sum(gradient * direction) == pytest.approx(float(difference), rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("method", ["ep", "bivariate"])
def test_pivots_are_uniform_when_q_is_not_square(method):
    rng, cov = np.random.default_rng(1), 0.6 ** np.abs(np.subtract.outer(range(3), range(3)))
    omega, mean = np.diag([0.3, 0.6, 0.4]) + 0.2, np.array([0.0, 0.5, -0.3])
    z = rng.multivariate_normal(mean, cov, 12_000)
    pilot = z + rng.multivariate_normal(np.zeros(3), omega, len(z))
    is_selected = (pilot[:, :2] > 1).all(1)

    def compute_pivots(z, pilot):
        r = jnp.array([1.0, 1.0, pilot[2]])
        law = cj.affine_law(z, cov, np.eye(3), np.eye(3, 2), r, omega, [0, 1], method, observed=pilot[:2] - 1)
        return law.pivot(mean[:2])

    for column in np.array(jax.jit(jax.vmap(compute_pivots))(z[is_selected], pilot[is_selected])).T:
        assert stats.kstest(column, "uniform").pvalue > 0.01


def test_accelerator_program_lowers_for_cuda_without_host_calls(reference, accelerator_strategy):
    case = reference("affine")[2]
    inputs = [np.array(case[name], float) for name in ARGUMENTS]

    def compute_intervals(z):
        law = cj.affine_law(z, *inputs[1:], case["targets"], cj.EP(max_sweeps=400))
        return law.interval(0.9), cj.two_stage_law(z, 1.0, z, 1.0, above=-5.0).interval(0.9)

    batched, batch = jax.jit(jax.vmap(compute_intervals)), np.stack([inputs[0]] * 3)
    text = batched.trace(batch).lower(lowering_platforms=("cuda",)).as_text()
    assert "callback" not in text
    assert "lapack" not in text
    assert np.abs((batched(batch)[0].lower - np.array(case["lower"])) / np.array(case["se"])).max() < 0.03


def test_input_errors_name_the_parameter(reference):
    case = {name: reference("affine")[0][name] for name in (*ARGUMENTS, "targets")}
    for override, message in [
        ({"r": [0.0]}, "r must have shape"),
        ({"targets": [9]}, "targets"),
        ({"method": "exact"}, "method"),
        ({"method": "bivariate"}, "observed"),
    ]:
        with pytest.raises(cj.InputError, match=message):
            cj.affine_law(**case | override)
    assert (cj.affine_law(**case | {"randomization_cov": -np.eye(6)}).status == cj.Status.INVALID).all()


def test_ep_detects_constraint_masked_by_correlated_constraint():
    mean, direction, corr = np.array([-0.11, 7.8]), np.array([-1.4, 1.9]), np.array([[1, -0.87], [-0.87, 1]])
    law = cj.affine_law([0.0], [[1.0]], direction[:, None], np.eye(2), -mean, corr, [0])
    grid = np.linspace(-9, 9, 1200)
    selection_probability = stats.multivariate_normal(cov=corr).cdf(mean + grid[:, None] * direction)
    for theta in (-1.0, -4.0, -6.0):
        density = selection_probability * stats.norm.pdf(grid, theta)
        expected = np.log(density[grid > 0].sum() / density[grid < 0].sum())
        assert float(law.log_odds(theta).value[0]) == pytest.approx(expected, abs=0.02)


def test_table_reaches_every_row_of_two_dimensional_null():
    identity, nulls = np.eye(1), np.array([[-200.0], [200.0]])
    arguments = ([2.0], identity, identity, identity, [1.5], identity, [0])
    assert (cj.affine_law(*arguments).log_odds(nulls).status == cj.Status.EXTRAPOLATED).all()
    actual = cj.affine_law(*arguments, null=nulls).log_odds(nulls)
    expected = cj.two_stage_law(2.0, np.sqrt(2), 2.0, np.sqrt(2), above=1.5).log_odds(nulls)
    assert (actual.status == cj.Status.OK).all()
    np.testing.assert_allclose(actual.value, expected.value, rtol=0.005)
