import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special

import carvejax as cj

pytestmark = pytest.mark.usefixtures("x64")


def pad_case(case, size=40):
    k = len(case["mean"])
    mean, cov = np.full(size, -7.0), np.zeros((size, size))
    mean[:k], cov[:k, :k] = case["mean"], case["cov"]
    return {"mean": mean, "cov": cov, "mask": np.arange(size) < k}


@pytest.mark.parametrize(("method", "tolerance"), [("ep", 0.05), ("qmc", 0.003)])
def test_log_orthant_matches_reference(reference, method, tolerance):
    for case in reference("orthant"):
        actual = cj.log_orthant(**pad_case(case), method=method)
        assert actual.status == cj.Status.OK
        assert actual.value == pytest.approx(case["log_probability"], abs=tolerance)
        if method == "qmc":
            assert abs(actual.value - case["log_probability"]) < 6 * (actual.error + case["error"])


def test_ep_is_exact_for_independent_coordinates():
    mean, sd = np.array([-400.0, -2.0, 0.0, 3.0, 50.0]), np.array([2.0, 1.0, 1e-6, 1e3, 1.0])
    actual = cj.log_orthant(mean, np.diag(sd**2)).value
    assert actual == pytest.approx(special.log_ndtr(mean / sd).sum(), rel=1e-10)


def test_barrier_solvers_agree(reference):
    for case in reference("orthant"):
        newton, lbfgs = (
            cj.log_orthant(**pad_case(case), method=cj.Barrier(solver)) for solver in ("newton", "lbfgs")
        )
        assert newton.status == lbfgs.status == cj.Status.OK
        assert newton.value == pytest.approx(float(lbfgs), abs=1e-6)


def test_unit_scale_barrier_matches_direct_minimization(reference):
    case = reference("orthant")[1]
    mean, cov = 10 * np.array(case["mean"]), 100 * np.array(case["cov"])

    def compute_objective(log_t):
        t = np.exp(log_t)
        return (t - mean) @ np.linalg.solve(cov, t - mean) / 2 + np.log1p(1 / t).sum()

    actual = cj.log_orthant(mean, cov, cj.Barrier(scale=1.0)).value
    assert actual == pytest.approx(-optimize.minimize(compute_objective, np.ones(5), tol=1e-10).fun, abs=1e-7)


@pytest.mark.parametrize("method", ["ep", "barrier"])
def test_first_and_second_derivatives_match_finite_differences(reference, method):
    case = reference("orthant")[1]
    mean, cov, direction = np.array(case["mean"]), np.array(case["cov"]), np.linspace(-1, 2, 5)

    def evaluate_on_line(t):
        return cj.log_orthant(mean + t * direction, cov + t * np.outer(direction, direction), method).value

    compute_derivatives = jax.jit(
        lambda t: jnp.stack([evaluate_on_line(t), *jax.jvp(jax.grad(evaluate_on_line), (t,), (1.0,))])
    )
    np.testing.assert_allclose(
        compute_derivatives(0.0)[1:],
        (compute_derivatives(1e-5) - compute_derivatives(-1e-5))[:2] / 2e-5,
        rtol=1e-4,
    )


def test_indefinite_covariance_gives_invalid_status():
    actual = cj.log_orthant(np.full(5, 3.0), 1.5 * np.eye(5) - 0.5)
    assert actual.status == cj.Status.INVALID
    assert np.isnan(actual.value)


def test_log_orthant_raises_without_x64():
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="jax_enable_x64"):
        cj.log_orthant([0.0], [[1.0]])


@pytest.mark.parametrize(
    ("call", "parameter", "message"),
    [
        (lambda: cj.log_orthant([[0.0]], [[1.0]]), "mean", r"got \(1, 1\)"),
        (lambda: cj.log_orthant([0.0], [1.0]), "cov", r"got \(1,\)"),
        (lambda: cj.log_orthant([0.0], [[1.0]], "exact"), "method", "got 'exact'"),
        (lambda: cj.Barrier("bfgs"), "solver", "got 'bfgs'"),
        (lambda: cj.Barrier(scale=0.0), "scale", "got 0.0"),
        (lambda: cj.QMC(points=100), "points", "got 100"),
        (lambda: cj.QMC(replicates=1), "replicates", "got 1"),
    ],
)
def test_input_errors_name_parameter_and_value(call, parameter, message):
    with pytest.raises(cj.InputError, match=message) as error:
        call()
    assert error.value.parameter == parameter
