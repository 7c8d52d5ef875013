"""The interface of a variable selector: what it sees, what it returns, and how it describes its event."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

from carvejax.errors import InputError, Parameter
from carvejax.events.base import SelectionEvent
from carvejax.events.pilot import TargetStatistics
from carvejax.models.base import Dataset
from carvejax.numerics.arrays import Array, get_namespace
from carvejax.numerics.pytree import PyTreeModule
from carvejax.selectors.lasso_solver import EXCLUDED, LassoFit, LassoProblem, Penalty, fit_lasso


class SelectionProblem(NamedTuple):
    """The pilot rows. Vectors have an entry for each column of `pilot.X`, whose last may be the intercept.

    `pilot` has the `model`, the standardised columns `X` and the `outcome`. `kept_mask` marks the columns
    that are always in the model, and `candidate_mask` those that may be selected.
    """

    pilot: LassoProblem
    """The model, the standardised columns and the outcome."""
    kept_mask: Array
    """The columns that are always in the model."""
    candidate_mask: Array
    """The columns that may be selected."""
    penalty_weights: Array
    """The caller's weight for each candidate, and 1 elsewhere."""
    column_units: Array
    """The size of a standardised column in the units in which it is penalised: 1 if `standardize`."""
    response_scale: Array
    """The outcome has been divided by this."""
    sigma: Array | None
    """The standard deviation of the outcome's errors in those units, if it is known."""
    folds: Array | None
    """The fold of each row, if the selector has a `fold_count`."""
    raw_data: Dataset | None = None
    """These rows in the caller's units, if the selector is not traceable."""

    def build_penalty(self, l1_strength: Array, l2_strength: Array) -> Penalty:
        xp, weights = get_namespace(self.pilot.X), self.penalty_weights / self.column_units
        l1 = xp.where(self.candidate_mask, l1_strength * weights, xp.where(self.kept_mask, 0.0, EXCLUDED))
        return Penalty(l1, xp.where(self.candidate_mask, l2_strength * weights / self.column_units, 0.0))

    def fit_null_model(self) -> tuple[LassoFit, Array]:
        """Return the fit of the kept columns alone, and each candidate's weighted score there (else 0)."""
        penalty = self._replace(candidate_mask=self.candidate_mask & False).build_penalty(0.0, 0.0)
        fit = fit_lasso(self.pilot, penalty, self.pilot.create_start())
        return fit, fit.gradient * self.compute_score_weights()

    def compute_score_weights(self) -> Array:
        return self.candidate_mask * self.column_units / self.penalty_weights


class Selection(NamedTuple):
    """A selector's output: a `mask` of the pilot's columns, `coefficients` from which the refit starts (zeros
    will do), a `Status`, and any `state` that `build_event` needs.
    """

    mask: Array
    coefficients: Array
    status: Array
    state: Any = None


class Selector(PyTreeModule, ABC):
    """A procedure that selects columns on the pilot, for the `selector` option.

    Its methods get NumPy arrays in a single analysis, and traced JAX arrays in a batch or a study.
    """

    fold_count: int = 0
    """How many folds of the pilot it needs."""
    needs_score_slopes: bool = False
    """Whether `build_event` reads `statistics.score_slopes`, which takes one more pass over X."""
    accepts_sparse: bool = False
    """Whether `problem.pilot.X` may be a `SparseMatrix`. Otherwise a sparse X is made dense."""
    is_traceable: bool = True
    """Whether it runs under jit. Otherwise it always gets NumPy arrays, and studies cannot use it."""
    penalty: Array | None = None
    """After `tune_parameters`, the penalty to report, if there is one."""

    @property
    def requires_pilot_rank(self) -> Array:
        """Whether the event is defined only if the selected columns are linearly independent on the pilot."""
        return True

    def tune_parameters(self, problem: SelectionProblem) -> Self:
        """Return the selector with its data-dependent settings chosen. Inference treats them as fixed."""
        return self

    def require_traceable(self) -> None:
        if not self.is_traceable:
            raise InputError(
                Parameter("selector"),
                f" {self.get_name()} cannot run under jit or in a study. Use carve_selection, "
                "carve_lasso_batch or carve_multisplit.",
            )

    def describe_selection(self, selection: Selection) -> list[str]:
        """Return notes for the result of a single analysis."""
        return []

    @abstractmethod
    def select_variables(self, problem: SelectionProblem) -> Selection:
        """Select among the candidates. It is called again, with fewer, if the selected ones are collinear."""

    @abstractmethod
    def build_event(self, selection: Selection, statistics: TargetStatistics) -> SelectionEvent:
        """Describe how the probability of `selection` depends on the estimate of each target."""
