"""The analysis that pools each arm's stages, which assumes that no true mean changes between them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit, stdtr

from carvejax.applications.arms.bounds import BoundedEstimate, Leads
from carvejax.applications.arms.dispersion import MIN_STAGE_DF
from carvejax.applications.arms.estimates import (
    ArmEstimate,
    compute_rate_distance,
    estimate_means,
    estimate_rates,
    get_stage_values,
    invert_arcsine_transform,
)
from carvejax.applications.arms.records import ArmTable
from carvejax.applications.arms.search import MAX_ANGLE, find_bracketed_root
from carvejax.results.inference import Inference, Wald
from carvejax.results.padded_dispatch import take_targets
from carvejax.results.result import Result

EFFECT_COLUMNS = [
    prefix + column for prefix in ("", "naive_", "split_") for column in ("estimate", "lower", "upper")
]
# The ratio's error over its scale is this times 1 + tan(angle) ** 2.
_ANGLE_TOLERANCE = 1e-13
# A bound on a statistic that does not rise with the contrast is treated as constant.
_MIN_SENSITIVITY = 1e-10


@dataclass(frozen=True)
class Winners:
    """Selected arms. Each pooled estimate lies `margins` standard errors beyond its boundaries.

    The first row of `margins` is for the rank, and any second one for the continuation rule. `sign` is 1 if
    the highest wins and -1 if the lowest does.
    """

    estimate: ArmEstimate
    margins: np.ndarray
    sign: float
    names: np.ndarray
    candidate_count: np.ndarray | None
    shared: ArmEstimate
    """Estimates of 0, with the error that the arms share from centering their covariates."""

    def bound_contrast(
        self, control: Wald, arm_weight: Any, control_weight: Any, is_control: bool = True
    ) -> tuple[BoundedEstimate, Wald]:
        """Return `arm_weight * winner - control_weight * control`, with its bounds and without.

        Given the component that is independent of the contrast, each bounded statistic moves by a multiple of
        the winner's standard error for each standard error of the contrast. So `se_ratio` is multiplied by
        that sensitivity, and the margin is divided by it.
        """
        winner = self.estimate.pooled
        contrast = _compute_contrast(winner, control, arm_weight, control_weight)
        own = arm_weight * winner.se / contrast.se
        through_control = is_control * control_weight * control.se**2 / (contrast.se * winner.se)
        sensitivities = np.maximum([own, own + through_control][: len(self.margins)], _MIN_SENSITIVITY)
        se_ratios = None if self.estimate.se_ratio is None else self.estimate.se_ratio * sensitivities
        margins = self.margins / sensitivities
        return BoundedEstimate(*contrast[:2], self.sign, margins, se_ratios, self.candidate_count), contrast

    def compare_with(self, control: ArmEstimate | None) -> tuple[BoundedEstimate, Wald, Wald]:
        """Return the bounded, naive and split estimates of the lift, or without `control` the mean."""
        reference = control or self.shared
        bounded, naive = self.bound_contrast(reference.pooled, 1.0, 1.0, control is not None)
        return bounded, naive, _compute_contrast(self.estimate.fresh, reference.fresh, 1.0, 1.0)

    def build_result(self, control: ArmEstimate | None) -> Result:
        bounded, naive, split = self.compare_with(control)
        return Result(bounded.build_law(), np.arange(len(self.names)), self.names, naive, split, df=naive.df)

    def compute_relative_lift(self, control: Wald, level: float, is_rate: bool) -> np.ndarray:
        """Return the estimate and limits of (winner - control) / |control|, by Fieller's method.

        A ratio r is in the interval when the carved test accepts winner - control - r |control| = 0.
        So the interval excludes 0 exactly when the lift's does, and is unbounded if the control may be 0.
        """
        tail_probability = (1 - level) / 2
        sign = np.where(control.estimate < 0, -1.0, 1.0)
        # The root finder works on arctan(ratio / scale), so both arms have equal weight at 45 degrees.
        scale = np.hypot(self.estimate.pooled.estimate, self.estimate.pooled.se) / np.hypot(
            control.estimate, control.se
        )

        def compute_residual(angles: np.ndarray, indices: np.ndarray, target_logit: np.ndarray) -> np.ndarray:
            shape, angles, indices = angles.shape, angles.ravel(), indices.ravel()
            winners = Winners(*take_targets(tuple(vars(self).values()), (..., indices)))
            control_weight = (sign * scale)[indices] * np.sin(angles)
            bounded, contrast = winners.bound_contrast(
                take_targets(control, indices), np.cos(angles), control_weight
            )
            inference = Inference(bounded.build_law(), contrast.df, winners.names)
            log_odds = inference.compute_log_odds(np.zeros((1, len(indices))), tail_probability).reshape(
                shape
            )
            return np.arcsinh(log_odds) - np.arcsinh(target_logit)

        min_angle = 0.0 if is_rate else -MAX_ANGLE
        target_logits = logit([[0.5], [tail_probability], [1 - tail_probability]])
        angles = find_bracketed_root(
            compute_residual, min_angle, MAX_ANGLE, _ANGLE_TOLERANCE, np.arange(len(sign)), target_logits
        )
        estimate, lower, upper = scale * np.tan(angles) - sign
        is_unbounded = stdtr(control.df, -np.abs(control.estimate) / control.se) >= tail_probability
        estimate = np.where(control.estimate == 0, np.nan, estimate)
        lower = np.where(is_unbounded & (not is_rate), -np.inf, lower)
        return np.array([estimate, lower, np.where(is_unbounded, np.inf, upper)])


@dataclass(frozen=True)
class PooledAnalysis:
    """The tables of the pooled analysis. For rates, `transformed` is `winners` on the arcsine scale."""

    winners: Winners
    transformed: Winners
    control: ArmEstimate | None
    is_rate: bool

    def summarize_mean(self, level: float) -> pd.DataFrame:
        table = self.transformed.build_result(None).summary(level)
        if self.is_rate:
            table[EFFECT_COLUMNS] = invert_arcsine_transform(table[EFFECT_COLUMNS].to_numpy())
        return table

    def summarize_lift(self, level: float) -> pd.DataFrame:
        assert self.control is not None
        return self.winners.build_result(self.control).summary(level)

    def estimate_naive(self) -> Wald:
        """Return the lift, or without a control the mean, ignoring selection."""
        return self.winners.compare_with(self.control)[1]

    def estimate_unbiased(self) -> Wald:
        """Return the UMVCUE of the lift, or without a control of the mean."""
        return self.winners.compare_with(self.control)[0].estimate_unbiased()

    def compute_lift_log_odds(self, null: float, tail: float) -> np.ndarray:
        bounded, naive, _ = self.winners.compare_with(self.control)
        inference = Inference(bounded.build_law(), naive.df, self.winners.names)
        return inference.compute_log_odds(np.full((1, len(naive.se)), null), tail)[0]

    def compute_relative_lift(self, level: float) -> np.ndarray:
        assert self.control is not None
        return self.winners.compute_relative_lift(self.control.pooled, level, self.is_rate)


def build_pooled_analysis(
    arms: ArmTable,
    winner_rows: pd.DataFrame,
    control_rows: pd.DataFrame | None,
    leads: Leads,
    sign: float,
    names: np.ndarray,
) -> PooledAnalysis:
    def estimate_arms(rows: pd.DataFrame) -> ArmEstimate:
        return estimate_rates(rows, use_arcsine=False) if arms.is_rate else estimate_means(rows, arms.source)

    estimate, sizes = estimate_arms(winner_rows), get_stage_values(winner_rows, "size")
    lead_rows = np.array([lead for lead in (leads.rank, leads.continuation) if lead is not None])
    pilot_means = get_stage_values(winner_rows, "mean")[0]
    if arms.is_rate:
        transformed = estimate_rates(winner_rows, True)
        distances = sign * compute_rate_distance(winner_rows, pilot_means - sign * lead_rows)
    else:
        # With one stage, the distances must be exactly the leads, which are 0 at a tie.
        shift = 0.0 if len(sizes) == 1 else estimate.pooled.estimate - pilot_means
        transformed, distances = estimate, lead_rows + sign * shift
    variances, zeros = get_stage_values(winner_rows, "shared_variance"), np.zeros(len(names))
    pooled_se = np.sqrt((sizes**2 * variances).sum(0)) / sizes.sum(0)
    shared = ArmEstimate(Wald(zeros, pooled_se), Wald(zeros, np.sqrt(variances[-1])), None)
    fields = distances / transformed.pooled.se, sign, names, leads.candidate_count, shared
    return PooledAnalysis(
        Winners(estimate, *fields),
        Winners(transformed, *fields),
        None if control_rows is None else estimate_arms(control_rows),
        arms.is_rate,
    )


def _compute_contrast(
    arm: Wald, control: Wald, arm_weight: np.ndarray | float, control_weight: np.ndarray | float
) -> Wald:
    """Return `arm_weight * arm - control_weight * control`.

    The degrees of freedom are Welch's, or the smaller of the two if that is below `MIN_STAGE_DF`, where
    Welch's are too high whenever the variance is too low by chance.
    """
    se = np.hypot(arm_weight * arm.se, control_weight * control.se)
    with np.errstate(divide="ignore", invalid="ignore"):
        se_fraction = np.where(np.isinf(arm.se), 1.0, arm_weight * arm.se / se)
        df = 1 / (se_fraction**4 / arm.df + (1 - se_fraction**2) ** 2 / control.df)
    min_df = np.minimum(arm.df, control.df)
    df = np.where(min_df < MIN_STAGE_DF, min_df, df)
    return Wald(arm_weight * arm.estimate - control_weight * control.estimate, se, df)
