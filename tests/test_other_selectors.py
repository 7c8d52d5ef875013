import numpy as np
import pytest

from examples.other_selectors import SELECTORS, carve_example


@pytest.mark.parametrize("name", SELECTORS)
def test_selector_of_another_library_is_carved(name):
    if name.startswith("skglm"):
        pytest.importorskip("skglm")
    table = carve_example(name, workers=1).summary().loc[[0, 1]]
    assert ((table["lower"] < [1, -1]) & (table["upper"] > [1, -1])).all()
    np.testing.assert_array_less(table["upper"] - table["lower"], table["split_upper"] - table["split_lower"])
