"""Column means in two stages, or differences between two samples' means, with estimated variances."""

from typing import NamedTuple

import numpy as np

from carvejax.events.two_stage import TwoStageEstimates, TwoStageStatistics
from carvejax.laws.variance_stabilization import VarianceStabilizingTransform
from carvejax.numerics.arrays import Array, get_namespace

# The coverages below are of 90% intervals with 25 rows per stage, from `python -m bench.skewness_constants`.
L_SKEWNESS_FACTOR = 6.0
"""Skewness / L-skewness. It is 2 / (1/3) = 6 for the exponential law, and 6 sqrt(pi / 3) = 6.14 for
z + c (z^2 - 1) with normal z and small c."""
MAX_MOMENT_SKEWNESS_RATIO = 1.5
"""The limit on the estimated skewness, as a multiple of the moment skewness. For Bernoulli(p) data the
L-moment estimate is 6 sqrt(p (1 - p)), up to 3, times too large. The lowest coverage at p = 0.3 is 0.930,
against 0.882 at a limit of 1 and 0.914 at 3."""
TRANSFORM_RANGE = 8.0
"""The variance is extrapolated over about this many pilot standard errors. At 4 and at 16 the lowest and
highest coverages change by at most 0.001."""
MAX_SE_CHANGE = 0.6
"""The limit on the relative change in the standard error; it must be below 1 to keep that positive. At 0.4
and at 0.8 the lowest and highest coverages change by at most 0.003."""
KURTOSIS_DF_FACTOR = 0.25
"""The multiple of kurtosis / n that is added to 1 / df, for the noise in the estimated variance and skewness.
It trades coverage under exponential errors (at least 0.876, 0.884 and 0.893 at 0, 0.25 and 0.5) against
conservatism under normal ones (at most 0.912, 0.916 and 0.921)."""
MAX_MILD_SKEWNESS = 1.0
"""Normal data rarely show more than this in 50 rows, so they pay nothing for the next constant."""
SKEWNESS_DF_FACTOR = 4.0
"""The multiple of (skewness - `MAX_MILD_SKEWNESS`)^2 / n that is added to 1 / df. A strongly skewed sample
usually lacks the rare values that carry its variance. At 0, 4 and 8 the lowest coverage under lognormal
errors is 0.829, 0.868 and 0.880. At 8, gamma(0.4) errors in 200 rows cover up to 0.96."""
MAX_SKEWNESS_INVERSE_DF = 0.2
"""The limit on that term, without which one outlier could leave less than one degree of freedom."""


class WaldEstimate(NamedTuple):
    """Estimates that ignore selection, with standard errors and degrees of freedom."""

    estimate: Array
    se: Array
    df: Array = np.inf


class EffectEstimates(NamedTuple):
    """A model's estimates of d effects. Each array has shape `(d,)`."""

    statistics: TwoStageStatistics
    df: Array = np.inf
    """Degrees of freedom of the variances in `statistics`."""
    naive: WaldEstimate | None = None
    """From both stages. None means that it follows from `statistics`, with known variances."""
    split: WaldEstimate | None = None
    """From the fresh stage. It is None if `naive` is."""


class SampleMoments(NamedTuple):
    """The `(n, d)` rows of one sample, and their `(d,)` means and unbiased variances."""

    rows: Array
    mean: Array
    variance: Array

    @classmethod
    def from_rows(cls, rows: Array) -> SampleMoments:
        # After subtracting a row, a constant column has a variance of exactly 0.
        shifted_rows = rows - rows[0]
        return cls(rows, rows[0] + shifted_rows.mean(0), shifted_rows.var(0, ddof=1))


def _compute_welch_estimate(
    samples: list[SampleMoments], variances: list[Array], is_variance_known: bool
) -> WaldEstimate:
    """Return the first sample's mean minus any second sample's, with Welch's degrees of freedom."""
    xp, row_counts = get_namespace(samples[0].mean), [len(sample.rows) for sample in samples]
    terms = [variance / row_count for variance, row_count in zip(variances, row_counts, strict=True)]
    total = sum(terms) + xp.zeros_like(samples[0].mean)
    fractions = [xp.where(total > 0, term / xp.where(total > 0, total, 1.0), 1.0) for term in terms]
    df = 1 / sum(
        fraction**2 / (row_count - 1) for fraction, row_count in zip(fractions, row_counts, strict=True)
    )
    estimate = samples[0].mean - sum(sample.mean for sample in samples[1:])
    return WaldEstimate(estimate, xp.sqrt(total), df + xp.inf if is_variance_known else df)


def _estimate_skewness_kurtosis(sample: SampleMoments) -> tuple[Array, Array]:
    """Return each column's skewness, from L-moments so that one outlier cannot cause it, and its kurtosis."""
    xp, row_count = get_namespace(sample.rows), len(sample.rows)
    z = xp.sort((sample.rows - sample.mean) / xp.sqrt(xp.where(sample.variance > 0, sample.variance, 1.0)), 0)
    winsorized = xp.clip(z, z[1], z[-2])
    # With u = 2 F(z) - 1, the second L-moment is E[u z] and the third is 1.5 E[(u^2 - 1/3) z].
    u = (2 * np.arange(row_count) + 1) / row_count - 1
    l_skewness = 1.5 * ((u**2 - np.mean(u**2)) @ winsorized) / xp.maximum(u @ winsorized, 1e-300)
    limit = MAX_MOMENT_SKEWNESS_RATIO * (z * z * z).mean(0)
    skewness = xp.clip(L_SKEWNESS_FACTOR * l_skewness, xp.minimum(limit, 0.0), xp.maximum(limit, 0.0))
    return skewness, ((z * z) ** 2).mean(0)


def estimate_means(samples: list[tuple[Array, Array]], sigma: Array | None = None) -> EffectEstimates:
    """Estimate one sample's column means, or the first sample's minus the second's (Example 6.1).

    Selection favours pilots with a small variance, so the law uses the larger of the fresh rows' variance
    and that of all rows. Skewness correlates the sample variance with the mean, which a
    variance-stabilizing transform allows for.

    Parameters
    ----------
    samples : one or two pairs of (n, d) arrays
        The pilot rows and the fresh rows of each sample. With one stage there are no fresh rows.
    sigma : (d,) array, optional
        The standard deviation of an observation, if known.
    """
    xp, has_fresh_stage = get_namespace(samples[0][0]), len(samples[0][1]) > 0
    pilot_moments = fresh_moments = pooled_moments = [SampleMoments.from_rows(pilot) for pilot, _ in samples]
    if has_fresh_stage:
        fresh_moments = [SampleMoments.from_rows(fresh) for _, fresh in samples]
        pooled_moments = [SampleMoments.from_rows(xp.concatenate(sample)) for sample in samples]

    def estimate_stage(moments: list[SampleMoments], variances: list[Array]) -> WaldEstimate:
        if sigma is None:
            return _compute_welch_estimate(moments, variances, is_variance_known=False)
        return _compute_welch_estimate(moments, [sigma**2] * len(moments), is_variance_known=True)

    selection, split, naive = (
        estimate_stage(moments, [sample.variance for sample in moments])
        for moments in (pilot_moments, fresh_moments, pooled_moments)
    )
    # Constant fresh rows give no split interval.
    split = split._replace(se=xp.where(has_fresh_stage & (split.se > 0), split.se, np.inf))
    law_variances = [
        xp.maximum(pooled.variance, fresh.variance)
        for pooled, fresh in zip(pooled_moments, fresh_moments, strict=True)
    ]
    pilot, fresh = estimate_stage(pilot_moments, law_variances), estimate_stage(fresh_moments, law_variances)
    stages = TwoStageEstimates(*pilot[:2], *(fresh[:2] if has_fresh_stage else ()))
    if sigma is not None:
        return EffectEstimates(TwoStageStatistics(stages, selection.se), fresh.df, naive, split)

    se, inverse_df = xp.where(naive.se > 0, naive.se, 1.0), 1 / fresh.df
    estimate_skewness = mild_skewness = 0.0
    for sign, sample in zip((1, -1), pooled_moments, strict=False):
        row_count, (skewness, kurtosis) = len(sample.rows), _estimate_skewness_kurtosis(sample)
        variance_fraction = sample.variance / row_count / se**2
        # A sample adds its third central moment / n^2 to that of the estimate.
        estimate_skewness += sign * skewness * variance_fraction**1.5 / row_count**0.5
        mild_skewness += MAX_MILD_SKEWNESS * variance_fraction**1.5 / row_count**0.5
        inverse_df += KURTOSIS_DF_FACTOR * variance_fraction**2 * kurtosis / row_count
    excess_skewness = xp.maximum(abs(estimate_skewness) - mild_skewness, 0.0)
    inverse_df += xp.minimum(SKEWNESS_DF_FACTOR * excess_skewness**2, MAX_SKEWNESS_INVERSE_DF)
    # Cov(se^2, estimate) / (2 se^4), where that covariance is the estimate's third central moment.
    log_se_slope = estimate_skewness / (2 * se)
    max_se_change = xp.minimum(TRANSFORM_RANGE * abs(log_se_slope) * pilot.se, MAX_SE_CHANGE)
    transform = VarianceStabilizingTransform(naive.estimate, log_se_slope, max_se_change)
    return EffectEstimates(TwoStageStatistics(stages, selection.se, transform), 1 / inverse_df, naive, split)
