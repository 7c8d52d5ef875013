"""The default analysis, which inverts the tests of `contrasts` and so allows the baseline to drift."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtr

from carvejax.applications.arms.cells import compute_unit_variance
from carvejax.applications.arms.contrasts import Contrasts
from carvejax.applications.arms.estimates import invert_arcsine_transform
from carvejax.applications.arms.null_model import NullModel, convert_to_probit
from carvejax.applications.arms.pooled import EFFECT_COLUMNS, PooledAnalysis
from carvejax.applications.arms.search import MAX_ANGLE, find_bracketed_root
from carvejax.laws.law import Law
from carvejax.results.inference import InferenceSummary, Wald, build_solver_error
from carvejax.results.padded_dispatch import map_over_targets, take_targets
from carvejax.results.summary_table import COLUMNS, compute_summary_columns, compute_tail_probability

# The error of a limit, in standard errors, is this times 1 + tan(angle) ** 2.
_ANGLE_TOLERANCE = 1e-10
# The least ratio of two rates that is tested. At 0 the test has no variance.
_MIN_RATE_RATIO = 1e-12

type _ModelBuilder = Callable[[Contrasts, np.ndarray], NullModel]


def _build_difference_model(contrasts: Contrasts, lift: np.ndarray) -> NullModel:
    return contrasts.build_lift_model(1.0, lift)


@dataclass(frozen=True)
class WithinStageAnalysis:
    """The tables of the within-stage analysis."""

    contrasts: Contrasts
    pooled: PooledAnalysis

    @property
    def _zeros(self) -> np.ndarray:
        return np.zeros(len(self.pooled.winners.names))

    @property
    def _has_fresh_stage(self) -> bool:
        return len(self.contrasts.cells.pair_size) > 1

    def estimate_naive(self) -> Wald:
        """Return the lift, or without a control the mean, ignoring selection."""
        if self.pooled.control is None:
            return self.pooled.estimate_naive()
        return self._estimate_lift(self.contrasts.lift_weights)

    def estimate_unbiased(self) -> Wald:
        """Return the UMVCUE of the lift, or without a control of the mean."""
        if self.pooled.control is None:
            return self.pooled.estimate_unbiased()
        naive, sign = self.estimate_naive(), self.contrasts.sign
        # Allowing for a disagreement only where a test finds one would bias the estimate.
        model = self.contrasts._replace(disagreement=self._zeros).build_lift_model(1.0, naive.estimate)
        z, se = model.standardize_target(sign, None).estimate_unbiased(), np.sqrt(model.target_variance)
        return Wald(naive.estimate + sign * se * z.estimate, se * z.se)

    def compute_lift_log_odds(self, null: float, tail: float) -> np.ndarray:
        return self._compute_log_odds(
            _build_difference_model, self._zeros + null, np.arange(len(self._zeros)), tail
        )

    def summarize_mean(self, level: float) -> pd.DataFrame:
        contrasts, tail = self.contrasts, compute_tail_probability(level, "two-sided")
        # If nothing indicates or measures a drift, the pooled analysis has the same model.
        needs_drift = (
            (contrasts.has_control & self._has_fresh_stage)
            | contrasts.cells.has_paired_dispersion
            | (contrasts.disagreement != 0)
        )
        table = (
            self._summarize_baseline_means(tail) if needs_drift.all() else self.pooled.summarize_mean(level)
        )
        if needs_drift.any():
            estimate = self.pooled.winners.estimate.pooled
            bounds = (0.0, 1.0) if contrasts.is_rate else (-np.inf, np.inf)
            table.loc[needs_drift, ["estimate", "lower", "upper"]] = self._invert_test(
                Contrasts.build_mean_model, tail, estimate, bounds, np.flatnonzero(needs_drift)
            ).T
        if contrasts.is_rate:
            # With no success, or no failure, the pseudocount of the arcsine scale is not an estimate.
            rate = self.pooled.winners.estimate.pooled.estimate
            table["estimate"] = np.where((rate == 0) | (rate == 1), rate, table["estimate"])
        return table

    def _summarize_baseline_means(self, tail: float) -> pd.DataFrame:
        """Return the table of means with the naive results in the carved columns."""
        _, naive, split = self.pooled.transformed.compare_with(None)
        table = self._build_table(naive.compute_summary(tail, self._zeros), naive, split, tail)
        if self.contrasts.is_rate:
            table[EFFECT_COLUMNS] = invert_arcsine_transform(table[EFFECT_COLUMNS].to_numpy())
        return table

    def summarize_lift(self, level: float) -> pd.DataFrame:
        tail, indices = compute_tail_probability(level, "two-sided"), np.arange(len(self._zeros))
        naive = self.estimate_naive()
        split = (
            self._estimate_lift([[0], [1]]) if self._has_fresh_stage else naive._replace(se=naive.se + np.inf)
        )
        bounds = (-1.0, 1.0) if self.contrasts.is_rate else (-np.inf, np.inf)
        estimate, lower, upper = self._invert_test(_build_difference_model, tail, naive, bounds, indices)
        log_odds = self.compute_lift_log_odds(0.0, tail)
        return self._build_table(
            InferenceSummary(lower, upper, estimate, estimate, log_odds), naive, split, tail
        )

    def compute_relative_lift(self, level: float) -> np.ndarray:
        """Return the estimate and limits of (winner - control) / |control|, by Fieller's method.

        A ratio r is in the interval when the carved test accepts winner - r control = 0. So the interval
        excludes 0 exactly when the lift's does, and is unbounded if the control may be 0.
        """
        tail, is_rate = compute_tail_probability(level, "two-sided"), self.contrasts.is_rate
        weights = self.contrasts.lift_weights
        winner, control = self._estimate_contrast(weights, 1, 0), self._estimate_contrast(weights, 0, -1)
        sign, magnitude = np.where(control.estimate < 0, -1.0, 1.0), np.hypot(control.estimate, control.se)
        ratio = winner.estimate * control.estimate / magnitude**2
        start = Wald(sign * (ratio - 1), np.hypot(winner.se, ratio * control.se) / magnitude)

        def build_model(contrasts: Contrasts, relative_lift: np.ndarray) -> NullModel:
            control_mean = (contrasts.lift_weights * contrasts.cells.control.mean).sum(0)
            ratio = 1 + np.where(control_mean < 0, -relative_lift, relative_lift)
            return contrasts.build_lift_model(np.maximum(ratio, _MIN_RATE_RATIO) if is_rate else ratio, 0.0)

        bounds = (-1.0 if is_rate else -np.inf, np.inf)
        estimate, lower, upper = self._invert_test(build_model, tail, start, bounds, np.arange(len(sign)))
        if not is_rate:
            is_unbounded = stdtr(control.df, -np.abs(control.estimate) / control.se) >= tail
            lower, upper = np.where(is_unbounded, -np.inf, lower), np.where(is_unbounded, np.inf, upper)
        return np.array([np.where(control.estimate == 0, np.nan, estimate), lower, upper])

    def _estimate_lift(self, weights: Any) -> Wald:
        return self._estimate_contrast(np.asarray(weights), 1, 1)

    def _estimate_contrast(self, weights: np.ndarray, winner_weight: float, control_weight: float) -> Wald:
        """Return the weighted sum over stages of winner minus control, ignoring selection."""
        cells = self.contrasts.cells
        arms = [
            (weights * winner_weight, cells.paired_winner, cells.winner_dispersion),
            (-weights * control_weight, cells.control, cells.control_dispersion),
        ]
        inverse_sizes = [weight**2 / arm.size for weight, arm, _ in arms]
        variances = [
            inverse_size * dispersion.value * compute_unit_variance(arm, self.contrasts.is_rate)
            for inverse_size, (_, arm, dispersion) in zip(inverse_sizes, arms, strict=True)
        ]
        return Wald(
            np.sum([weight * arm.mean for weight, arm, _ in arms], (0, 1)),
            np.sqrt(np.sum(variances, (0, 1))),
            cells.compute_df(variances, inverse_sizes),
        )

    def _build_table(self, carved: InferenceSummary, naive: Wald, split: Wald, tail: float) -> pd.DataFrame:
        columns = compute_summary_columns(carved, naive, split, tail, self._zeros, "two-sided")
        return pd.DataFrame(np.transpose(columns), self.pooled.winners.names, list(COLUMNS))

    def _compute_log_odds(
        self, build_model: _ModelBuilder, nulls: np.ndarray, indices: np.ndarray, tail: float
    ) -> np.ndarray:
        """Return the logit of the pivot of winner `indices[i]` at `nulls[i]`, which increases with it."""
        sign, names = self.contrasts.sign, self.pooled.winners.names
        contrasts = take_targets(self.contrasts, (..., indices))
        model = build_model(contrasts, nulls)
        law = model.standardize_target(sign, contrasts.leads.candidate_count).build_law().adapt_to_tail(tail)
        log_odds, statuses = map_over_targets(Law.log_odds, law, np.zeros(len(indices)))
        if statuses.any():
            raise build_solver_error(names[indices[statuses.argmax()]], statuses.max())
        return sign * model.calibrate_log_odds(log_odds)

    def _invert_test(
        self,
        build_model: _ModelBuilder,
        tail: float,
        start: Wald,
        bounds: tuple[float, float],
        indices: np.ndarray,
    ) -> np.ndarray:
        """Return the estimates, lower limits and upper limits within `bounds`, searching around `start`."""

        def convert_angles(angles: np.ndarray, indices: np.ndarray) -> np.ndarray:
            return np.clip(start.estimate[indices] + start.se[indices] * np.tan(angles), *bounds)

        def compute_residual(angles: np.ndarray, indices: np.ndarray, target: np.ndarray) -> np.ndarray:
            nulls = convert_angles(angles, indices).ravel()
            log_odds = self._compute_log_odds(build_model, nulls, indices.ravel(), tail)
            # Without selection this residual is linear in `angles`.
            return np.arctan(convert_to_probit(log_odds)).reshape(angles.shape) - target

        min_angle, zero_angle, max_angle = (
            np.clip(np.arctan((value - start.estimate) / start.se)[indices], -MAX_ANGLE, MAX_ANGLE)
            for value in (bounds[0], 0.0, bounds[1])
        )
        targets = np.arctan(ndtri([[0.5], [tail], [1 - tail]]))
        # The variances change with the null, so with very few events a pivot can cross a level twice.
        # Searching on one side of 0 keeps the interval consistent with the p-value.
        is_negative = compute_residual(zero_angle, indices, targets) > 0
        bracket = np.where(is_negative, min_angle, zero_angle), np.where(is_negative, zero_angle, max_angle)
        angles = find_bracketed_root(compute_residual, *bracket, _ANGLE_TOLERANCE, indices, targets)
        return np.select([angles <= min_angle, angles >= max_angle], bounds, convert_angles(angles, indices))
