"""Numbers from a law, in NumPy: calibrated for an estimated variance, with each failure raised."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from carvejax.errors import MessagePart, Parameter, SolverError
from carvejax.laws.inversion import query_with_retabulation
from carvejax.laws.law import DEFAULT_TAIL, Law
from carvejax.laws.tabulated import TabulatedLaw
from carvejax.numerics import student
from carvejax.numerics.status import Status
from carvejax.results.padded_dispatch import map_over_targets, take_targets

LawBuilder = Callable[[np.ndarray], Law]
"""From the (2, t) range of nulls that must be testable to a law with NumPy fields."""

# Below this many targets, compiling a program for one kind of query takes longer than it saves.
_MIN_SPECIALIZED_TARGETS = 20_000
_FAILURE_MESSAGES: dict[int, list[MessagePart]] = {
    Status.EXTRAPOLATED: ["it lies too far from the estimate"],
    Status.UNRESOLVED: [
        "the selection event is too sharp; use more fresh data, or ",
        Parameter("method", "bivariate"),
    ],
    Status.NOT_CONVERGED: [
        "a solver did not converge; try another ",
        Parameter("method"),
        ", or select fewer effects",
    ],
    Status.INVALID: ["the effects are nearly collinear, or numbers overflow; select fewer, or rescale"],
}


class InferenceSummary(NamedTuple):
    lower: np.ndarray
    upper: np.ndarray
    estimate: np.ndarray
    mle: np.ndarray
    log_odds: np.ndarray
    """The logit of the pivot at the null."""


def build_solver_error(name: object, status: int) -> SolverError:
    return SolverError(f"No answer for {name}: ", *_FAILURE_MESSAGES[status], ".", column=name)


def build_unbounded_summary(target_count: int) -> np.ndarray:
    """Return the rows of an `InferenceSummary` for targets that cannot be estimated."""
    return np.repeat([[-np.inf], [np.inf], [np.nan], [np.nan], [0.0]], target_count, 1)


class Wald(NamedTuple):
    """An estimate with a standard error. An infinite one means that these rows cannot estimate it."""

    estimate: np.ndarray
    se: np.ndarray
    df: np.ndarray | float = np.inf

    def compute_summary(self, tail: float, null: np.ndarray) -> InferenceSummary:
        is_finite = np.isfinite(self.se)
        center, estimate = np.where(is_finite, self.estimate, 0.0), np.where(is_finite, self.estimate, np.nan)
        half_width = np.where(is_finite, self.se * student.compute_critical_value(tail, self.df), np.inf)
        t = np.where(is_finite, (null - center) / np.where(is_finite, self.se, 1.0), 0.0)
        return InferenceSummary(
            center - half_width, center + half_width, estimate, estimate, student.compute_log_odds(t, self.df)
        )


def _evaluate_log_odds(law: Law, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return logits and statuses for rows of values with one column a target."""
    law, points = take_targets(law, np.tile(np.arange(theta.shape[1]), len(theta))), theta.ravel()
    if theta.size < _MIN_SPECIALIZED_TARGETS:
        outputs = map_over_targets(Law.solve_summary_statistics, law, np.zeros((3, theta.size)), points)
        values, statuses = (rows[-1] for rows in outputs)
    else:
        values, statuses = map_over_targets(Law.log_odds, law, points)
    return values.reshape(theta.shape), statuses.reshape(theta.shape)


class Inference:
    """Queries on a law, which is tabulated further out when a query needs that."""

    def __init__(
        self, law: Law | LawBuilder, df: np.ndarray | float, names: np.ndarray, first_law: Law | None = None
    ) -> None:
        """`first_law` is the builder's law for a null of 0, if that is already at hand."""
        self.law = law if isinstance(law, Law) else first_law or law(np.zeros((2, len(names))))
        self._build_law = law if not isinstance(law, Law) and isinstance(self.law, TabulatedLaw) else None
        self.df, self._names = df, names

    def _run_query(self, query: Callable[[Law], tuple], query_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the values and statuses of `query`, which also gives the point that each depends on."""
        build_law = self._build_law
        if build_law is None:
            return query(self.law)[:2]

        def query_table(_: None, null_range: np.ndarray) -> tuple:
            return query(build_law(null_range) if null_range.any() else self.law)

        return query_with_retabulation(np, query_table, None, np.zeros(len(self._names)), query_count)

    def _adapt_law(self, law: Law, tail: float | np.ndarray) -> Law:
        """With an estimated variance, the limits are where the known-variance pivot has a smaller tail."""
        return law.adapt_to_tail(ndtr(-student.compute_critical_value(np.minimum(tail, 1 - tail), self.df)))

    def _compute_target_logits(self, tail: float | np.ndarray) -> np.ndarray:
        critical_log_odds = student.compute_critical_log_odds(tail, self.df)
        return np.array([[-1.0], [1.0], [0.0]]) * critical_log_odds + np.zeros(len(self._names))

    def try_summary(self, tail: float | np.ndarray, null: np.ndarray) -> tuple[InferenceSummary, np.ndarray]:
        """Return what `compute_summary` does, and each target's status in place of an exception."""
        target_logits = self._compute_target_logits(tail)

        def query_law(law: Law) -> tuple:
            values, statuses = map_over_targets(
                Law.solve_summary_statistics, self._adapt_law(law, tail), target_logits, null
            )
            return values, statuses, np.concatenate([values[:-1], null[None]])

        values, statuses = self._run_query(query_law, len(InferenceSummary._fields))
        values[-1] = student.calibrate_log_odds(values[-1], self.df)
        return InferenceSummary(*values), statuses.max(0)

    def compute_summary(self, tail: float, null: np.ndarray) -> InferenceSummary:
        """Return the limits, where the pivot is `tail` and 1 - `tail`, the estimates and the null's test."""
        summary, statuses = self.try_summary(tail, null)
        self._raise_for_status(statuses)
        return summary

    def compute_confidence_limits(self, tail: float) -> tuple[np.ndarray, np.ndarray]:
        if self._build_law is not None or len(self._names) < _MIN_SPECIALIZED_TARGETS:
            return self.compute_summary(tail, np.zeros(len(self._names)))[:2]
        values, statuses = map_over_targets(
            Law.invert, self._adapt_law(self.law, tail), self._compute_target_logits(tail)[:2]
        )
        self._raise_for_status(statuses.max(0))
        return values[0], values[1]

    def compute_log_odds(self, theta: np.ndarray, tail: float = DEFAULT_TAIL) -> np.ndarray:
        """Return the logit of the pivot, for rows of values with one column a target."""
        is_finite = np.isfinite(theta)
        points = np.where(is_finite, theta, self.law.center)
        values, statuses = self._run_query(
            lambda law: (*_evaluate_log_odds(self._adapt_law(law, tail), points), points), len(points)
        )
        self._raise_for_status(statuses.max(0))
        return np.where(is_finite, student.calibrate_log_odds(values, self.df), theta)

    def _raise_for_status(self, statuses: np.ndarray) -> None:
        if statuses.any():
            raise build_solver_error(self._names[statuses.argmax()], statuses.max())
