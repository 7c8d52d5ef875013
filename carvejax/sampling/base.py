"""The interface of a sampling design: which data the selector sees, and what that leaves random."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace

import jax

from carvejax.events.pilot import PilotDistribution
from carvejax.models.base import Dataset, Model
from carvejax.models.refit import Refit, RefitProblem
from carvejax.numerics.arrays import Array, Subset, find_subset, get_namespace
from carvejax.numerics.linear_algebra import clip_eigenvalues, compute_cholesky
from carvejax.numerics.pytree import PyTreeModule
from carvejax.numerics.status import Status
from carvejax.sampling.random_stream import RandomStream
from carvejax.selectors.base import SelectionProblem

# Where the fresh rows carry no information the event has a hard edge, which this softens to 1% of a
# standard error, its square root.
MIN_FRESH_FRACTION = 1e-4
# A kept column can be constant on the pilot. This bound equals the tolerance for collinear columns.
_MIN_PILOT_FRACTION = 1e-10


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Stages:
    """Everything that is drawn at random before an analysis. Arrays have shape (n,).

    A row in neither mask is left out.
    """

    pilot_mask: Array
    fresh_mask: Array
    folds: Array | None = None
    noise: Array = None
    """What is added to the pilot's response, over `noise_sd`."""
    noise_sd: Array = None
    """A scalar, which `SamplingDesign.randomize_problem` sets."""
    max_row_counts: tuple[int | None, int | None] = field(default=(None, None), metadata={"static": True})
    """Bounds on the sizes of the two stages, where they are known, which save work on JAX."""
    has_selection: bool = field(default=True, metadata={"static": True})
    """False if every column is fixed in advance. `pilot_mask` then has all the rows."""

    @property
    def is_row_split(self) -> bool:
        return self.has_selection and self.noise is None

    def find_pilot_rows(self) -> Subset:
        return find_subset(self.pilot_mask, self.max_row_counts[0])

    def find_fresh_rows(self) -> Subset:
        return find_subset(self.fresh_mask, self.max_row_counts[1])

    def take_rows(self, rows: Subset) -> Stages:
        names = [
            name for name in ("pilot_mask", "fresh_mask", "folds", "noise") if getattr(self, name) is not None
        ]
        return replace(self, **{name: rows.take(getattr(self, name)) for name in names})


class SamplingDesign(PyTreeModule, ABC):
    """How the data are divided between selection and inference, for the `pilot` option."""

    @abstractmethod
    def draw_stages(self, stream: RandomStream, model: Model, data: Dataset, row_mask: Array) -> Stages:
        """Assign the rows in `row_mask` to stages."""

    def bound_row_counts(self, row_count: int, has_groups: bool) -> tuple[int | None, int | None]:
        """Return the most rows that each stage can have, where that is known before the data are."""
        return None, None

    def randomize_problem(
        self, problem: SelectionProblem, stages: Stages
    ) -> tuple[SelectionProblem, Stages, Array]:
        """Return the problem that the selector sees, the stages with any `noise_sd` set, and a status."""
        return problem, stages, Status.OK

    def compute_pilot_distribution(
        self, problem: RefitProblem, fit: Refit, stages: Stages
    ) -> PilotDistribution:
        """Return the distribution of the pilot's score given the refit. The default is for disjoint rows."""
        xp, model, rows, factor = (
            get_namespace(fit.eta),
            problem.model,
            stages.find_pilot_rows(),
            fit.inverse_cholesky_factor,
        )
        design, eta, outcome = (
            rows.take(problem.design),
            rows.take(fit.eta),
            model.take_rows(problem.outcome, rows),
        )
        score = factor @ (model.compute_residuals(eta, outcome) @ design)
        pilot = factor @ model.compute_information(design, eta, outcome) @ factor.T
        pilot = clip_eigenvalues(
            pilot + xp.diag(0.5 * ~problem.term_mask), _MIN_PILOT_FRACTION, 1 - MIN_FRESH_FRACTION
        )
        fresh = xp.eye(len(pilot)) - pilot
        # The score is fresh @ (pilot's score at the truth) - pilot @ (fresh rows' score at the truth).
        score_factor = xp.concatenate([fresh @ compute_cholesky(pilot), pilot @ compute_cholesky(fresh)], 1)
        return PilotDistribution(pilot, score, score_factor, stages.pilot_mask.sum())
