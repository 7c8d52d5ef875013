"""The public API reproduces the outputs that are stored in `outputs.json`."""

import numpy as np
import pytest

from tests.recorded.cases import ANALYSIS_CASES, CASES, STUDY_CASES, load_outputs, run_case

TOLERANCE = 1e-4
"""In naive standard errors for limits and estimates, and relative for other quantities."""
OUTPUTS = load_outputs()


def assert_close(name, actual, expected, compute_scale):
    """Non-finite entries must be equal, and the others within `TOLERANCE * compute_scale(expected)`."""
    actual, expected = np.array(actual, float), np.array(expected, float)
    assert actual.shape == expected.shape, name
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite], err_msg=name)
    scale = compute_scale(expected)[finite]
    np.testing.assert_allclose(
        actual[finite] / scale, expected[finite] / scale, rtol=0, atol=TOLERANCE, err_msg=name
    )


def compute_log_pvalues(name, values):
    values = np.array(values, float)
    if name.endswith("neg_log10_pvalue"):
        return -np.log(10) * values
    return np.log(np.maximum(values, 1e-300))


def test_every_case_has_a_recorded_output():
    assert list(OUTPUTS) == list(CASES)


@pytest.mark.parametrize("case", ANALYSIS_CASES)
def test_analysis_matches_recorded_output(case):
    actual, expected = run_case(case), OUTPUTS[case]
    for field in ("selected", "names", "labels", "note_count"):
        assert actual.get(field) == expected.get(field), field
    for field in ("penalty", "scale"):
        assert_close(field, actual.get(field, []), expected.get(field, []), np.abs)

    # A target without a finite standard error has no finite limit or estimate to scale.
    naive_se = np.nan_to_num(np.array(expected["scale"], float), posinf=1.0)
    for name, expected_values in expected["columns"].items():
        actual_values = actual["columns"][name]
        if name.endswith("pvalue"):
            log_pvalues = (compute_log_pvalues(name, values) for values in (actual_values, expected_values))
            assert_close(name, *log_pvalues, lambda values: np.maximum(np.abs(values), 1.0))
        else:
            assert_close(name, actual_values, expected_values, lambda _: naive_se)


@pytest.mark.parametrize("case", STUDY_CASES)
@pytest.mark.usefixtures("unoptimized")
def test_study_matches_recorded_output(case):
    actual, expected = run_case(case), OUTPUTS[case]
    assert actual["labels"] == expected["labels"]
    for name, values in expected["columns"].items():
        assert_close(name, actual["columns"][name], values, lambda values: np.maximum(np.abs(values), 1.0))
