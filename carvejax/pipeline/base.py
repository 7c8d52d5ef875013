"""The components of a regression analysis."""

from dataclasses import dataclass, replace

from carvejax.covariance.base import CovarianceEstimator
from carvejax.events.methods import Method
from carvejax.models.base import Dataset, Model
from carvejax.numerics.arrays import Array
from carvejax.numerics.pytree import PyTreeModule
from carvejax.sampling.base import SamplingDesign, Stages
from carvejax.sampling.random_stream import RandomStream
from carvejax.sampling.split import draw_folds
from carvejax.selectors.base import Selector


@dataclass(eq=False)
class Pipeline(PyTreeModule):
    """Everything that defines an analysis except its data."""

    model: Model
    sampling: SamplingDesign
    selector: Selector
    covariance: CovarianceEstimator
    method: Method
    penalty_weights: Array
    """(p,) 0 keeps a column in the model, and infinity excludes it."""
    intercept: bool
    standardize: bool
    positive: bool
    target: str = "selected"
    """The model whose coefficients are estimated: "selected", or "full" for that of every column."""

    @property
    def fits_intercept(self) -> bool:
        return self.intercept and self.model.has_intercept

    @property
    def centers_columns(self) -> bool:
        """A model without an intercept is invariant to a shift of the columns."""
        return self.intercept or not self.model.has_intercept

    def draw_stages(self, stream: RandomStream, data: Dataset, row_mask: Array) -> Stages:
        """Make all of the analysis's random draws, for the rows in `row_mask`."""
        stages = self.sampling.draw_stages(stream, self.model, data, row_mask)
        if not self.selector.fold_count:
            return stages
        return replace(
            stages, folds=draw_folds(stream, self.model, data, stages.pilot_mask, self.selector.fold_count)
        )
