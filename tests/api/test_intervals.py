"""`compute_lasso_intervals` must be `carve_lasso`, under every transformation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import carvejax as cj
from carvejax.numerics import devices

pytestmark = pytest.mark.usefixtures("x64", "unoptimized")
ROW_COUNT = 120
GROUPS = np.random.default_rng(0).permutation(ROW_COUNT) // 3 * 7
PILOT = GROUPS % 4 != 0


def draw_data(seed, family="gaussian", column_count=24):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(ROW_COUNT, column_count)) + 0.5 * rng.normal(size=(ROW_COUNT, 1))
    eta = X[:, :3] @ [0.9, -0.7, 0.4]
    responses = {
        "gaussian": 10 + 3 * (eta + rng.normal(size=ROW_COUNT)),
        "binomial": 1.0 * (rng.logistic(size=ROW_COUNT) < 1.5 * eta),
        "poisson": 1.0 * rng.poisson(np.exp(eta / 1.5)),
        "cox": (np.ceil(9 * rng.exponential(np.exp(-eta))), 1.0 * (rng.random(ROW_COUNT) < 0.8)),
    }
    return X * np.geomspace(0.5, 3, column_count) + 2, responses[family]


def assert_matches_analysis(out, fit, level=0.95):
    mask = np.asarray(out.selected_mask)
    assert out.status == cj.Status.OK
    assert out.selected[mask].tolist() == fit.selected.tolist() != []
    assert mask.tolist() == sorted(mask.tolist(), reverse=True)
    actual = np.array([out.lower, out.upper, out.estimate])[:, mask]
    np.testing.assert_allclose(
        actual / fit.naive.se, [*fit.interval(level), fit.estimate] / fit.naive.se, atol=1e-4
    )
    np.testing.assert_allclose(out.log_pvalue[mask], fit.log_pvalue(), rtol=1e-4, atol=1e-4)
    assert out.penalty == pytest.approx(fit.details.get("penalty", 0.0), rel=1e-6)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gaussian", {"penalty": "cv", "l1_ratio": 0.6, "keep": [5], "seed": 3}),
        ("gaussian", {"randomization": 0.4}),
        ("binomial", {"penalty": "cv", "groups": GROUPS}),
        ("poisson", {"penalty_weights": np.linspace(0.5, 2, 24), "offset": np.linspace(0, 1, ROW_COUNT)}),
        ("cox", {"groups": GROUPS, "keep": [7]}),
        ("cox", {"screen": 4, "ties": "breslow", "standardize": False}),
    ],
    ids=lambda value: value if isinstance(value, str) else "-".join(value),
)
def test_jit_with_traced_arrays_matches_carve_lasso(family, options):
    traced = {name: value for name, value in options.items() if isinstance(value, np.ndarray | float)}

    @jax.jit
    def run_analysis(X, y, pilot, traced):
        return cj.compute_lasso_intervals(X, y, pilot, 20, 0.9, family=family, **options | traced)

    for seed in range(4):
        (X, y), pilot = draw_data(seed, family), seed != GROUPS % 4
        fit = cj.carve_lasso(X, y, pilot, family=family, **options)
        assert_matches_analysis(run_analysis(X, y, pilot, traced), fit, 0.9)


def run_default(X, y, pilot, level=0.95, **options):
    """Tests that call this with arrays of one shape share a compiled program."""
    return cj.compute_lasso_intervals(X, y, jnp.asarray(pilot), 12, level, **options)


def test_constant_and_redundant_columns_are_treated_as_in_carve_lasso():
    for seed in range(10):
        X, y = draw_data(seed)
        X[:, 10:21], X[:, 21], X[:, 22] = 0.1, X[:, 0], X[:, 4] - X[:, 5]
        X[:, 23] = (X[:, 23] > 2) & PILOT
        keep = [4, 5, 10, 22, 23]
        assert_matches_analysis(run_default(X, y, PILOT, keep=keep), cj.carve_lasso(X, y, PILOT, keep=keep))


def test_distant_limits_and_nulls_are_retabulated():
    X, y = draw_data(0)
    y, level = y + 40 * X[:, 1], 1 - 1e-14
    assert_matches_analysis(run_default(X, y, PILOT, level), cj.carve_lasso(X, y, PILOT), level)


def test_missing_values_are_invalid_unless_dropped():
    X, y = draw_data(0)
    X[3, 20], y[8] = np.nan, np.nan
    out = run_default(X, y, PILOT)
    assert out.status == cj.Status.INVALID and np.isnan(out.lower).all()
    assert_matches_analysis(
        run_default(X, y, PILOT, missing="drop"), cj.carve_lasso(X, y, PILOT, missing="drop")
    )


def test_statuses_and_padding():
    X, y = draw_data(0)
    assert run_default(X, y, np.arange(ROW_COUNT) > 0).status == cj.Status.INVALID
    crowded = run_default(X, y, PILOT, penalty_weights=np.full(24, 0.01))
    assert crowded.status == cj.Status.OVER_CAPACITY and np.isnan(crowded.upper).all()
    empty = run_default(X, y, PILOT, penalty_weights=np.full(24, 100.0))
    assert empty.status == cj.Status.OK and not empty.selected_mask.any()
    assert empty.selected.tolist() == [-1] * 12 and not np.any([empty.lower, empty.log_pvalue])


@pytest.mark.parametrize("is_accelerator", [False, True], ids=["cpu", "accelerator"])
def test_vmap_over_responses_and_masks_matches_carve_lasso(monkeypatch, is_accelerator):
    monkeypatch.setattr(devices, "is_accelerator", lambda _: is_accelerator)
    (X, y), rng = draw_data(0), np.random.default_rng(1)
    responses = y + 3 * rng.normal(size=(6, ROW_COUNT))
    pilots = rng.random((6, ROW_COUNT)) < np.linspace(0.5, 0.94, 6)[:, None]
    responses[2, 0] = np.nan
    with devices.use_device(jax.devices()[0]):
        outs = jax.vmap(lambda y, pilot: cj.compute_lasso_intervals(X, y, pilot, 16, penalty=0.4))(
            responses, pilots
        )
    assert outs.status[2] == cj.Status.INVALID
    for index in (0, 1, 3, 4, 5):
        fit = cj.carve_lasso(X, responses[index], pilots[index], 0.4)
        assert_matches_analysis(jax.tree.map(lambda field, index=index: field[index], outs), fit)


@pytest.mark.parametrize(
    ("family", "options"),
    [("gaussian", {}), ("cox", {"penalty": "cv", "l1_ratio": 0.7, "groups": GROUPS})],
    ids=["gaussian-theory", "cox-cv-groups"],
)
def test_gradient_matches_finite_differences_of_carve_lasso(family, options):
    (X, y), rng = draw_data(1, family, 8), np.random.default_rng(2)
    X[:, 7] *= PILOT
    inputs = {
        "X": X,
        "offset": rng.normal(size=ROW_COUNT) / 9,
        "penalty_weights": np.r_[rng.uniform(0.8, 1.2, 7), 0],
    }
    options = options | {"y": y, "pilot": PILOT, "family": family}

    def compute_objective(inputs):
        out = cj.compute_lasso_intervals(**inputs, **options, capacity=9)
        return jnp.sum(out.lower + 2 * out.upper - out.estimate + out.log_pvalue / 10)

    def compute_expected(inputs):
        fit = cj.carve_lasso(**inputs, **options)
        return np.sum(np.dot([1, 2], fit.interval()) - fit.estimate + fit.log_pvalue() / 10)

    for name, gradient in jax.jit(jax.grad(compute_objective))(inputs).items():
        step = 1e-5 * rng.normal(size=gradient.shape) * (inputs[name] != 0)
        above, below = (compute_expected(inputs | {name: inputs[name] + sign * step}) for sign in (1, -1))
        assert np.sum(gradient * step) == pytest.approx((above - below) / 2, rel=2e-3), name


def test_accelerator_program_lowers_for_cuda_without_host_calls(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    X, y = draw_data(0, "binomial")
    program = jax.jit(
        jax.vmap(lambda pilot: cj.compute_lasso_intervals(X, y, pilot, 5, family="binomial", penalty="cv"))
    )
    text = program.trace(np.stack([PILOT] * 2)).lower(lowering_platforms=("cuda",)).as_text()
    assert "callback" not in text and "lapack" not in text


@pytest.mark.parametrize(
    ("change", "parameter"),
    [
        ({"capacity": 0}, "capacity"),
        ({"level": 95}, "level"),
        ({"y": jnp.ones(5)}, "y"),
        ({"X": jnp.ones((2, ROW_COUNT, 3))}, "X"),
        ({"penalty": -1.0}, "penalty"),
    ],
)
def test_invalid_static_arguments_raise(change, parameter):
    X, y = draw_data(0)
    with pytest.raises(cj.InputError) as caught:
        cj.compute_lasso_intervals(**{"X": X, "y": y, "pilot": PILOT} | change)
    assert caught.value.parameter == parameter
