import numpy as np
import pandas as pd
import pytest
from scipy import stats

import carvejax as cj

FIRST_HALF = np.arange(50) < 25


def test_known_variance_matches_carve_summaries():
    treated, control = np.random.default_rng(0).normal([[[0.9, 0.0, -0.8]], [[0.0] * 3]], size=(2, 50, 3))
    fit = cj.carve_means(treated, FIRST_HALF, control=control, sigma=1.0)
    difference, se = treated - control, np.sqrt(2 / 25)
    expected = cj.carve_summaries(difference[:25].mean(0), se, difference[25:].mean(0), se)
    assert len(fit) > 0
    pd.testing.assert_frame_equal(fit.summary(), expected.summary())


def test_naive_pvalue_matches_welch_test_with_columns_aligned_by_name():
    rng = np.random.default_rng(1)
    treated = pd.DataFrame(rng.normal([2.0, 0.0], size=(40, 2)), columns=["a", "b"])
    control = pd.DataFrame(rng.normal(0, [1.0, 3.0], size=(70, 2)), columns=["b", "a"])
    table = cj.carve_means(treated, rule=cj.TopK(1), control=control).summary()
    assert table.naive_pvalue["a"] == pytest.approx(
        stats.ttest_ind(treated.a, control.a, equal_var=False).pvalue
    )


@pytest.mark.parametrize(
    "errors", [stats.norm(), stats.expon(-1), stats.laplace()], ids=lambda law: law.dist.name
)
def test_coverage_at_25_rows_per_stage(errors):
    data = 0.2 + errors.rvs((50, 40_000), random_state=0)
    lower, upper = cj.carve_means(data, FIRST_HALF).interval(0.9)
    assert 0.885 < np.mean((lower < 0.2) & (upper > 0.2)) < 0.935


@pytest.mark.parametrize("rule", [cj.Threshold(1.0), cj.BH(0.3), cj.TopK(2, two_sided=True)], ids=str)
def test_intervals_are_equivariant_under_scaling_and_negation(rule):
    data = np.random.default_rng(2).exponential(size=(50, 5)) - 0.7
    original, rescaled = (cj.carve_means(factor * data, rule=rule) for factor in (1.0, -1e-6))
    np.testing.assert_allclose(-1e6 * np.array(rescaled.interval())[::-1], original.interval(), rtol=1e-7)
    np.testing.assert_allclose(original.pivot(original.estimate), 0.5, atol=1e-8)


def test_constant_fresh_rows_give_unbounded_split_interval():
    data = np.where(FIRST_HALF, np.random.default_rng(4).normal(1.0, size=50), 1.0)
    row = cj.carve_means(data[:, None], FIRST_HALF).summary().iloc[0]
    assert (row.split_lower, row.split_upper) == (-np.inf, np.inf) and np.isfinite(row.upper - row.lower)


def test_invalid_input_error_names_cause():
    data = pd.DataFrame(np.random.default_rng(3).normal(size=(50, 2)), columns=["a", "b"])
    for table, pilot, message in [
        (data.assign(b=1.0), 0.5, "column 'b' is constant"),
        (data.assign(a=data.a.where(data.index != 7)), 0.5, "column 'a'.*row 7"),
        (data, np.ones(50, bool), "fresh stage is empty"),
        (data, 1.5, "pilot must be a fraction"),
    ]:
        with pytest.raises(cj.InputError, match=message):
            cj.carve_means(table, pilot)
