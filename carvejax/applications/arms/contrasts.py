"""The null models of a winner's mean and of its lift, when the baseline may drift between the stages.

A lift that is constant as a difference changes as a ratio when the baseline drifts, and the reverse. Which
holds is unknown, so half of that change is expected in the discrepancy, whose variance gains its square.
As the change grows, a test relies less on the discrepancy and approaches the one that conditions on it.
"""

from typing import Any, NamedTuple

import numpy as np

from carvejax.applications.arms.bounds import Leads
from carvejax.applications.arms.cells import Cells, StageMeans
from carvejax.applications.arms.estimates import apply_arcsine_transform, estimate_angle, smooth_rate
from carvejax.applications.arms.null_model import NullModel

# Null rates stay this far inside (0, 1), so that every variance is positive.
_MIN_RATE = 1e-14
# A mean drifts multiplicatively only if the control's is this many standard errors from 0 in both stages.
_MIN_CONTROL_Z = 3.0


class StageComparison(NamedTuple):
    """Each stage's lift, or the winner's mean where a stage lacks the control. Stages are the first axis."""

    contrasts: np.ndarray
    winner_variances: np.ndarray
    control_variances: np.ndarray
    own_variances: np.ndarray
    """Of the winner's mean over all its rows, without the movement that the arms of a period share."""
    common_variances: np.ndarray
    """Of that movement."""
    change: np.ndarray
    """The discrepancy that is expected if drift is multiplicative. Shape `(winner_count,)`."""

    @property
    def variances(self) -> np.ndarray:
        return self.winner_variances + self.control_variances

    @property
    def discrepancy(self) -> np.ndarray:
        return self.contrasts[0] - self.contrasts[-1] - self.change / 2


class Contrasts(NamedTuple):
    """The null models of each winner."""

    cells: Cells
    is_rate: bool
    sign: float
    """1 if the highest mean wins, and -1 if the lowest does."""
    leads: Leads
    disagreement: np.ndarray
    """The observed discrepancy where the stages disagree, and otherwise 0. It is treated like a change of
    scale, except that all of it is expected."""

    @property
    def lift_weights(self) -> np.ndarray:
        """The weights of the stages. They depend on sizes alone, and not on observed rates."""
        return self.cells.pair_size / self.cells.pair_size.sum(0)

    @property
    def mean_weights(self) -> np.ndarray:
        return self.cells.winner.size / self.cells.winner.size.sum(0)

    @property
    def has_control(self) -> np.ndarray:
        """Whether both stages have a control, so that the drift can be estimated."""
        return (self.cells.pair_size > 0).all(0)

    def build_lift_model(self, ratio: Any, difference: Any) -> NullModel:
        """Return the model of the null winner = ratio * control + difference, on average over the stages."""
        cells, weights = self.cells, self.lift_weights
        winner, control = cells.paired_winner, cells.control
        drift, relative_drift = self._estimate_drift()
        change = difference * relative_drift - (ratio - 1) * drift
        stage_differences = difference + change / 2 * np.array([weights[-1], -weights[0]])[: len(weights)]
        winner_factor, control_factor = (
            _fit_unit_variances(winner, control, ratio, stage_differences)
            if self.is_rate
            else np.ones((2, *weights.shape))
        )
        winner_factor = winner_factor * cells.winner_dispersion.value
        winner_variances = winner_factor / winner.size
        control_variances = ratio**2 * control_factor * cells.control_dispersion.value / control.size
        variances = winner_variances + control_variances
        observed_variances = (
            winner_variances * cells.winner_dispersion.observed_fraction
            + control_variances * cells.control_dispersion.observed_fraction
        )
        # Only a change in the winner's favor is expected, because it would be taken for selection bias.
        expected_change = np.where(self.sign * change > 0, change / 2, 0.0)
        contrasts = winner.mean - ratio * control.mean - difference
        shared_variance = (1 - ratio) ** 2 * (weights**2 * cells.covariate_variance).sum(0)
        pilot_variance = winner_factor[0] / cells.winner.size[0]
        leads, covariances = self._stack_bounds(
            self.leads.lift_rank,
            pilot_variance,
            ratio * control_factor[0] * cells.control_dispersion.value[0] / control.size[0],
        )
        return NullModel(
            target=(weights * contrasts).sum(0),
            target_variance=(weights**2 * variances).sum(0) + shared_variance,
            df=cells.compute_df(
                (weights**2 * winner_variances, weights**2 * control_variances),
                (weights**2 / winner.size, (ratio * weights) ** 2 / control.size),
            ),
            observed_variance=(weights**2 * observed_variances).sum(0) + shared_variance,
            discrepancy=contrasts[0] - contrasts[-1] - expected_change - self.disagreement,
            discrepancy_variance=variances.sum(0) + change**2 + self.disagreement**2,
            covariance=weights[0] * variances[0] - weights[-1] * variances[-1],
            leads=leads,
            target_covariances=weights[0] * covariances,
            discrepancy_covariances=covariances if len(weights) > 1 else None,
        )

    def _stack_bounds(
        self, lead: np.ndarray, winner_covariance: np.ndarray, control_covariance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the lead and a covariance of the winner's pilot mean, and of any lift that had to pass."""
        if self.leads.continuation is None:
            return lead[None], winner_covariance[None]
        covariances = [winner_covariance, winner_covariance + control_covariance]
        return np.array([lead, self.leads.continuation]), np.array(covariances)

    def build_mean_model(self, mean: np.ndarray) -> NullModel:
        """Return the model of the null that the winner's stages average `mean`, weighted by their sizes."""
        cells, weights, stages = self.cells, self.mean_weights, self.compare_stages()
        observed_mean, size = (weights * cells.winner.mean).sum(0), cells.winner.size.sum(0)
        target = observed_mean - mean
        if self.is_rate:
            # The difference is taken on the arcsine scale, where the variance is the same for any `mean`.
            angle = estimate_angle(observed_mean * size, size) - apply_arcsine_transform(mean)
            target = 2 * angle * np.sqrt(_compute_bernoulli_variance(_compute_pooled_rate(cells.winner)))
        variances = stages.own_variances + stages.common_variances
        observed_variances = (
            stages.own_variances * cells.winner_dispersion.observed_fraction + stages.common_variances
        )
        covariances = weights * np.where(self.has_control, stages.own_variances, variances)
        no_variances = np.zeros(weights.shape)
        leads, pilot_covariances = self._stack_bounds(
            self.leads.rank, stages.own_variances[0], stages.control_variances[0]
        )
        return NullModel(
            target=target,
            target_variance=(weights**2 * variances).sum(0),
            df=cells.compute_df((weights**2 * variances, no_variances), (weights, no_variances)),
            observed_variance=(weights**2 * observed_variances).sum(0),
            discrepancy=stages.discrepancy - self.disagreement,
            discrepancy_variance=stages.variances.sum(0) + stages.change**2 + self.disagreement**2,
            covariance=covariances[0] - covariances[-1],
            leads=leads,
            target_covariances=weights[0] * pilot_covariances[:1] + 0 * pilot_covariances,
            discrepancy_covariances=pilot_covariances if len(weights) > 1 else None,
        )

    def compare_stages(self) -> StageComparison:
        cells, has_control = self.cells, self.has_control
        winner_factor, control_factor = self._fit_observed_variances()
        own_variances = winner_factor * cells.winner_dispersion.value / cells.winner.size
        common_variances = (
            winner_factor * cells.common_dispersion / cells.winner.size + cells.covariate_variance
        )
        paired_variances = own_variances * cells.winner.size / cells.paired_winner.size
        contrasts = np.where(has_control, cells.paired_winner.mean - cells.control.mean, cells.winner.mean)
        return StageComparison(
            contrasts=contrasts,
            winner_variances=np.where(has_control, paired_variances, own_variances + common_variances),
            control_variances=has_control
            * control_factor
            * cells.control_dispersion.value
            / cells.control.size,
            own_variances=own_variances,
            common_variances=common_variances,
            change=contrasts.mean(0) * self._estimate_drift()[1],
        )

    def _estimate_drift(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the control's pilot mean minus its fresh one, and that over their average.

        Both are shrunk by their noise. The second is 0 unless the control clearly has one sign.
        """
        mean, size = self.cells.control
        variance = self.cells.control_dispersion.value / size
        variance = variance * _compute_bernoulli_variance(mean) if self.is_rate else variance
        drift = (mean[0] - mean[-1]) * self.has_control
        drift = np.sign(drift) * np.sqrt(np.maximum(drift**2 - variance.sum(0), 0.0))
        has_one_sign = (mean[0] * mean[-1] > 0) & (mean**2 > _MIN_CONTROL_Z**2 * variance).all(0)
        return drift, drift / np.where(drift != 0 if self.is_rate else has_one_sign, mean.mean(0), np.inf)

    def _fit_observed_variances(self) -> np.ndarray:
        """Return the unit variances of the winner and the control, at the observed ratio of their rates."""
        cells = self.cells
        if not self.is_rate:
            return np.ones((2, *cells.pair_size.shape))
        rate = _compute_pooled_rate(cells.winner)
        # The model is for the rarer outcome, so that successes and failures are treated alike.
        winner, control = (
            StageMeans(np.where(rate > 0.5, 1 - arm.mean, arm.mean), arm.size)
            for arm in (cells.paired_winner, cells.control)
        )
        ratio = _compute_pooled_rate(winner) / _compute_pooled_rate(control)
        winner_factor, control_factor = _fit_unit_variances(winner, control, ratio, 0.0)
        stage_factors = np.where(self.has_control | (self.disagreement != 0), winner_factor, 1.0)
        stage_factors /= (self.mean_weights * stage_factors).sum(0)
        return np.array([stage_factors * rate * (1 - rate), control_factor])


def _fit_unit_variances(
    winner: StageMeans, control: StageMeans, ratio: Any, difference: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return rate (1 - rate) of the winner and the control, if winner = ratio * control + difference.

    The rates reproduce each stage's total count, so a variance does not move with the contrast.
    """
    size = winner.size + control.size
    total = size * smooth_rate(winner.mean * winner.size + control.mean * control.size, size)
    control_rate = (total - difference * winner.size) / (ratio * winner.size + control.size)
    control_rate = np.clip(control_rate, np.maximum(-difference / ratio, 0), (1 - difference) / ratio)
    return _compute_bernoulli_variance(ratio * control_rate + difference), _compute_bernoulli_variance(
        control_rate
    )


def _compute_pooled_rate(arm: StageMeans) -> np.ndarray:
    return smooth_rate((arm.mean * arm.size).sum(0), arm.size.sum(0))


def _compute_bernoulli_variance(rate: np.ndarray) -> np.ndarray:
    rate = np.clip(rate, _MIN_RATE, 1 - _MIN_RATE)
    return rate * (1 - rate)
