"""Studies and plans with one, several and overlapping stages."""

import numpy as np
import pytest

import carvejax as cj
from carvejax import simulate

pytestmark = pytest.mark.usefixtures("unoptimized")
DESIGNS = {
    "hybrid": simulate.TwoStage(np.zeros(5), [1, 2, 3, 1, 0.5], None, cj.TopK(1, by="estimate"), corr=0.25),
    "overlap": simulate.TwoStage(0.0, rule=cj.Threshold(3, False, lowest=True), stage_correlation=0.6),
    "stages": simulate.MultiStage(np.zeros(8), [1, 1, 1], [cj.TopK(3), cj.TopK(1)]),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_study_covers_where_naive_intervals_do_not(name):
    carve, split, naive = (row for _, row in simulate.study(DESIGNS[name], 3000, level=0.9).iterrows())
    assert abs(carve.coverage - 0.9) < 0.02 and naive.coverage < 0.87
    assert carve.length < split.length and carve.failed == 0
