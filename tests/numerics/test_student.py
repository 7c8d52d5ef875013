"""The JAX forms of Student's t, against SciPy."""

import jax
import numpy as np
from scipy import stats

from carvejax.numerics import student

DF = np.array([0.5, 1.0, 2.5, 10.0, 300.0, 1e12, np.inf])[:, None]


def test_log_tail_matches_scipy(x64):
    t = np.array([0.0, 1e-3, 0.7, 2.0, 8.0, 30.0])
    np.testing.assert_allclose(jax.jit(student.compute_log_tail)(t, DF), stats.t.logsf(t, DF), rtol=1e-9)


def test_critical_value_and_its_derivative_in_df_match_scipy(x64):
    tail, df = np.array([0.45, 0.25, 0.025, 1e-4, 1e-12]), DF[1:5]
    np.testing.assert_allclose(
        jax.jit(student.compute_critical_value)(tail, DF), stats.t.isf(tail, DF), rtol=1e-8
    )
    slope = jax.jvp(lambda df: student.compute_critical_value(tail, df), (df,), (df,))[1]
    expected = (stats.t.isf(tail, df * 1.00001) - stats.t.isf(tail, df * 0.99999)) / 2e-5
    np.testing.assert_allclose(slope, expected, rtol=1e-4)
