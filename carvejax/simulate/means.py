"""Designs that select among means, from rows of observations or from two stages of summary statistics."""

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from carvejax.data.overlap import describe_stage_correlation, resolve_stage_correlation
from carvejax.data.validation import validate_finite_vector, validate_integer
from carvejax.events.methods import Method
from carvejax.events.two_stage import TwoStageEstimates, TwoStageStatistics
from carvejax.models.means import EffectEstimates, estimate_means
from carvejax.pipeline.overlap import remove_overlap
from carvejax.selectors.rule import Rule
from carvejax.selectors.threshold import DEFAULT_RULE
from carvejax.simulate.effects import EffectsDesign
from carvejax.simulate.error_laws import Normal, resolve_error_law
from carvejax.simulate.validation import compute_pilot_row_count


class Means(EffectsDesign):
    """The study of `carve_means`: thresholds, top-D and screening (Examples 6.1 and 6.2).

    Parameters
    ----------
    effects : float or (d,) array
        The true means, or differences in means if `two_sample`.
    n : int
        Rows in each sample, both stages together.
    rule : Threshold, TopK, BH or another Rule
    pilot : float
        The fraction of rows to select on. 1 gives one stage.
    errors : str, function (key, shape) or ErrorLaw
        "normal", "exponential", "skewed", "mixture" or "laplace", or a custom sampler.
    sigma : float or (d,) array
        The standard deviation of an observation.
    two_sample : bool
        Subtract an independent sample of mean 0.
    corr : float or (d, d) array, optional
        Correlations between the columns, or one number for every pair. The analysis takes them as known.
    estimate_variance : bool
        Select on t-statistics and estimate the variances, instead of taking `sigma` as known.
    target : int, optional
        Study only this effect, given that it is selected. By default, every selected effect.
    condition_on, interval_type, method
        As in `carve_means`.
    """

    def __init__(
        self,
        effects: ArrayLike,
        n: int,
        rule: Rule = DEFAULT_RULE,
        *,
        pilot: float = 0.75,
        errors: object = "normal",
        sigma: ArrayLike = 1.0,
        two_sample: bool = False,
        corr: ArrayLike | None = None,
        estimate_variance: bool = False,
        target: int | None = None,
        condition_on: str = "own",
        interval_type: str | None = None,
        method: str | Method = "ep",
    ) -> None:
        self.effects, self.errors = validate_finite_vector("effects", effects), resolve_error_law(errors)
        self.sigma = validate_finite_vector("sigma", sigma, len(self.effects), positive=True)
        n = validate_integer("n", n, 4)
        pilot_row_count = compute_pilot_row_count(n, pilot, allows_all_rows=True)
        self.sample_count = 1 + bool(two_sample)
        self.stage_row_counts = pilot_row_count, n - pilot_row_count
        self.is_variance_known = not estimate_variance
        pilot_se = self.sigma * np.sqrt(self.sample_count / pilot_row_count)
        self._configure_selection(rule, corr, target, condition_on, method, pilot_se, interval_type)

    def _estimate_effects(self, pilot_errors: Array, fresh_errors: Array) -> EffectEstimates:
        samples = [
            (mean + self.sigma * pilot, mean + self.sigma * fresh)
            for mean, pilot, fresh in zip((self.effects, 0.0), pilot_errors, fresh_errors, strict=False)
        ]
        return estimate_means(samples, self.sigma if self.is_variance_known else None)


class TwoStage(EffectsDesign):
    """The study of `carve_summaries`: normal estimates of `effects` from a pilot and a fresh stage.

    `pilot_se` and `fresh_se` are numbers or (d,) arrays, and `fresh_se=None` gives one stage.
    `stage_correlation` is as in `carve_summaries`, and the other arguments are those of `Means`.
    """

    def __init__(
        self,
        effects: ArrayLike,
        pilot_se: ArrayLike = 1.0,
        fresh_se: ArrayLike | None = 1.0,
        rule: Rule = DEFAULT_RULE,
        *,
        stage_correlation: ArrayLike | str = 0.0,
        corr: ArrayLike | None = None,
        target: int | None = None,
        condition_on: str = "own",
        interval_type: str | None = None,
        method: str | Method = "ep",
    ) -> None:
        self.effects, self.errors = validate_finite_vector("effects", effects), Normal()
        self.pilot_se = validate_finite_vector("pilot_se", pilot_se, len(self.effects), positive=True)
        self.fresh_se = self.stage_correlation = None
        if fresh_se is not None:
            self.fresh_se = validate_finite_vector("fresh_se", fresh_se, len(self.effects), positive=True)
        if describe_stage_correlation(stage_correlation):
            self.stage_correlation = resolve_stage_correlation(
                stage_correlation,
                self.pilot_se,
                self.fresh_se,
                is_joint=condition_on == "set" and corr is not None,
            )
        self.sample_count, self.is_variance_known = 1, True
        self.stage_row_counts = 1, int(fresh_se is not None)
        self._configure_selection(rule, corr, target, condition_on, method, self.pilot_se, interval_type)

    def _estimate_effects(self, pilot_errors: Array, fresh_errors: Array) -> EffectEstimates:
        stages = TwoStageEstimates(self.effects + self.pilot_se * pilot_errors[0, 0], self.pilot_se)
        if self.fresh_se is not None:
            errors, correlation = fresh_errors[0, 0], self.stage_correlation
            if correlation is not None:
                errors = correlation * pilot_errors[0, 0] + (1 - correlation**2) ** 0.5 * errors
            stages = stages._replace(
                fresh_estimate=self.effects + self.fresh_se * errors, fresh_se=self.fresh_se
            )
            stages = stages if correlation is None else remove_overlap(stages, correlation)
        return EffectEstimates(TwoStageStatistics(stages, self.pilot_se))
