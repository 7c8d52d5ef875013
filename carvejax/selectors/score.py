"""Selectors that compare the columns' marginal scores, whose events are polyhedra in those scores."""

from abc import abstractmethod

from carvejax.errors import InputError
from carvejax.events.interval import IntervalEvent
from carvejax.events.pilot import TargetStatistics
from carvejax.events.polyhedron import compute_truncation_limits, invert_margins
from carvejax.numerics.arrays import Array, get_namespace, is_jax, map_rows
from carvejax.numerics.status import Status
from carvejax.selectors.base import Selection, SelectionProblem, Selector

# Relative to the largest score or movement. A tie must not become a violated or a moving constraint.
_ROUNDING_TOLERANCE = 1e-12


class ScoreSelector(Selector):
    """A selector that sees only each column's pilot score, given the kept columns and the intercept.

    For least squares with nothing kept, the score is the correlation with y. It is 0 for a column that
    cannot be selected, and for the intercept, which is last.
    Inference always takes the closed form of the "bivariate" method.
    """

    needs_score_slopes = accepts_sparse = True

    @abstractmethod
    def select_from_scores(self, scores: Array) -> Array:
        """Return a boolean mask of the selected columns, shaped like `scores`."""

    @abstractmethod
    def compute_margins(self, scores: Array, observed_scores: Array, selected_mask: Array) -> Array:
        """Return an array, affine in `scores`, that is non-negative where they give the observed selection.

        Whatever it takes from `observed_scores`, such as signs, is conditioned on too.
        """

    def select_variables(self, problem: SelectionProblem) -> Selection:
        fit, scores = problem.fit_null_model()
        xp = get_namespace(scores)
        mask = xp.asarray(self.select_from_scores(scores))
        if mask.shape != scores.shape or mask.dtype != bool:
            raise InputError(
                f"{self.get_name()}.select_from_scores must return a boolean mask of shape "
                f"{scores.shape}; got {mask.dtype} values of shape {mask.shape}.",
                parameter="selector",
            )
        exceeds_pilot = (
            (mask & problem.candidate_mask) | problem.kept_mask
        ).sum() > problem.pilot.outcome.count_rows()
        return Selection(mask, fit.coefficients, xp.where(exceeds_pilot, Status.INVALID, fit.status), scores)

    def build_event(self, selection: Selection, statistics: TargetStatistics) -> IntervalEvent:
        xp, scores, event = get_namespace(selection.state), selection.state, statistics.build_refit_event()

        def compute_flat_margins(moved_scores: Array) -> Array:
            return xp.asarray(self.compute_margins(moved_scores, scores, selection.mask)).ravel()

        margins, rounding_error = compute_flat_margins(scores), _ROUNDING_TOLERANCE * abs(scores).max()
        if not is_jax(margins) and (margins < -rounding_error).any():
            raise InputError(
                f"{self.get_name()}.compute_margins must be non-negative at the observed scores; "
                f"got {margins.min():g}.",
                parameter="selector",
            )
        inverse_margins = invert_margins(
            xp.where(margins < -rounding_error, margins, xp.maximum(margins, 0.0))
        )

        def find_extreme_slopes(movement: Array) -> Array:
            slopes = compute_flat_margins(scores + movement) - margins
            is_moving = abs(slopes) > rounding_error + _ROUNDING_TOLERANCE * abs(movement).max()
            relative_slopes = slopes * is_moving * inverse_margins
            return xp.array([relative_slopes.min(initial=0.0), relative_slopes.max(initial=0.0)])

        extreme_slopes = map_rows(xp, find_extreme_slopes, event.directions @ statistics.score_slopes.T)
        return event.restrict_to_lines(*compute_truncation_limits(extreme_slopes))
