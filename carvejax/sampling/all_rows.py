"""The design of an analysis in which nothing can be selected, so that no rows are set aside."""

from carvejax.models.base import Dataset, Model
from carvejax.numerics.arrays import Array
from carvejax.sampling.base import SamplingDesign, Stages
from carvejax.sampling.random_stream import RandomStream


class AllRows(SamplingDesign):
    def draw_stages(self, stream: RandomStream, model: Model, data: Dataset, row_mask: Array) -> Stages:
        return Stages(row_mask, row_mask & False, has_selection=False)

    def bound_row_counts(self, row_count: int, has_groups: bool) -> tuple[int | None, int | None]:
        return None, 1
