"""Studies of selection among effects: agreement with the analyses, coverage, and capacity."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import carvejax as cj
from carvejax.events.two_stage import RegionSize
from carvejax.numerics import student
from carvejax.simulate import Means, TwoStage, study

CORR = 0.6 ** np.abs(np.subtract.outer(np.arange(4), np.arange(4)))
EFFECTS = np.array([2.5, 0.0, -3.0, 1.0])
PILOT_SE, FRESH_SE = np.array([1.0, 0.8, 1.2, 1.0]), np.full(4, 1.5)


@dataclass(frozen=True)
class AsymmetricThreshold(cj.Rule):
    """Selects z >= 1 or z <= -2, so it has a lower tail though `two_sided` is False."""

    two_sided = False

    def cutoff(self, z):
        return 1.0

    def select(self, z):
        return (z >= 1) | (z <= -2)

    def bounds(self, z, index, corr_rows):
        return 0 * z[index] + 1, 0 * z[index] - 2


class FixedErrorMeans(Means):
    """Uses `fixed_errors`, of shape (samples, n, d), in every replicate."""

    def _estimate_effects(self, pilot_errors, fresh_errors):
        return super()._estimate_effects(*jnp.split(self.fixed_errors, [self.stage_row_counts[0]], 1))


@jax.jit
def run_replicate(design, key):
    """Return a replicate without its law, three points for each target, and the pivot's logit at them."""
    replicate = design.replicate(key)
    law = replicate.law if isinstance(replicate.law, cj.Law) else replicate.law(replicate.truth)
    points = replicate.truth + jnp.array([[0.0], [-0.5], [0.5]]) * law.se
    return replicate._replace(law=None), points, jax.vmap(law.log_odds)(points).value


def assert_replicate_matches_analysis(design, key, fit, tolerance):
    replicate, points, logits = jax.tree.map(np.asarray, run_replicate(design, key))
    mask = replicate.selected
    assert replicate.status == cj.Status.OK and len(fit) > 0
    np.testing.assert_array_equal(replicate.truth[mask], design.effects[fit.selected])
    for actual, expected in ((replicate.naive, fit.naive), (replicate.split, fit.split)):
        for actual_field, expected_field in zip(actual, expected, strict=True):
            np.testing.assert_allclose(np.broadcast_to(actual_field, mask.shape)[mask], expected_field, 1e-10)
    pivots = special.expit(student.calibrate_log_odds(logits, replicate.df))
    np.testing.assert_allclose(pivots[:, mask], fit.pivot(points[:, mask]), rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("rule", "corr", "condition_on", "tolerance"),
    [
        (cj.TopK(2, two_sided=True), CORR, "own", 1e-9),
        (cj.BH(0.2), CORR, "own", 1e-9),
        (cj.BH(0.2, two_sided=False), CORR, "own", 1e-9),
        (AsymmetricThreshold(), CORR, "own", 1e-9),
        (cj.Threshold(1.5), None, "set", 1e-9),
        (cj.BH(0.2), CORR, "set", 1e-4),
    ],
    ids=["top-k", "bh", "one-sided-bh", "custom-bounds", "independent-set", "set"],
)
@pytest.mark.filterwarnings("ignore:The stages disagree")
@pytest.mark.usefixtures("unoptimized")
def test_two_stage_replicate_matches_carve_summaries(x64, rule, corr, condition_on, tolerance):
    design = TwoStage(EFFECTS, PILOT_SE, FRESH_SE, rule, corr=corr, condition_on=condition_on)
    draw_estimates = jax.jit(TwoStage._draw_estimates)
    keys = [key for key in jax.random.split(jax.random.key(2), 6) if draw_estimates(design, key)[1]]
    assert len(keys) >= 3
    for key in keys:
        stages = map(np.asarray, draw_estimates(design, key)[0].statistics.stages)
        fit = cj.carve_summaries(*stages, rule, corr, condition_on)
        assert_replicate_matches_analysis(design, key, fit, tolerance)


@pytest.mark.usefixtures("unoptimized")
def test_means_replicate_with_estimated_variances_matches_carve_means(x64):
    effects, rule = EFFECTS / 3, cj.BH(0.2)
    errors = np.random.default_rng(0).exponential(size=(2, 40, 4)) - 1
    design = FixedErrorMeans(effects, 40, rule, two_sample=True, estimate_variance=True)
    fit = cj.carve_means(effects + errors[0], np.arange(40) < 30, rule, control=errors[1], independent=True)
    assert_replicate_matches_analysis(
        design.replace_fields(fixed_errors=errors), jax.random.key(0), fit, 1e-9
    )


def test_lower_bound_of_one_sided_rule_is_conditioned_on(x64):
    fit = cj.carve_summaries([1.2, -2.3], 1.0, [0.3, -1.0], 1.0, AsymmetricThreshold())
    expected = cj.two_stage_law(np.array([1.2, -2.3]), 1.0, np.array([0.3, -1.0]), 1.0, above=1.0, below=-2.0)
    np.testing.assert_allclose(fit.interval(0.9), expected.interval(0.9), atol=1e-8)


@pytest.mark.parametrize("two_sided", [False, True])
@pytest.mark.usefixtures("unoptimized")
def test_correlated_bh_study_has_uniform_pivot(two_sided):
    corr = (-0.7) ** np.abs(np.subtract.outer(np.arange(8), np.arange(8)))
    design = TwoStage(np.linspace(-1.5, 2, 8), 1.0, 2.0, cj.BH(0.3, two_sided), corr=corr)
    carve, split, naive = (row for _, row in study(design, 6000, level=0.9).iterrows())
    assert (carve.failed, carve.over_capacity) == (0, 0)
    assert carve.coverage == pytest.approx(0.9, abs=4 * carve.coverage_se)
    assert carve.ks_distance < stats.kstwo.isf(1e-3, 6000)
    assert naive.coverage < 0.88 and carve.length < split.length


@pytest.mark.usefixtures("unoptimized")
def test_study_retries_overflowed_regions_with_larger_capacity():
    design = TwoStage([1.0, 1.5, -1.0, 0.5], rule=cj.BH(0.3), corr=CORR, target=1)
    retried = study(design.replace_fields(region_capacity=RegionSize(2, 8)), 500)
    assert retried.over_capacity[0] == retried.failed[0] == 0
    pd.testing.assert_frame_equal(retried, study(design, 500), rtol=1e-6, atol=1e-7)


@pytest.mark.usefixtures("unoptimized")
def test_study_retries_overflowed_selections_with_larger_capacity():
    design = TwoStage(np.linspace(1, 3, 16), rule=cj.Threshold(2.0, two_sided=False))
    retried, expected = study(design.replace_fields(capacity=8), 1000), study(design, 1000)
    assert retried.intervals[0] > 7500 and retried.over_capacity[0] == 0
    pd.testing.assert_frame_equal(retried, expected, rtol=1e-6, atol=1e-7)


def test_estimated_variance_selects_on_t_statistic_and_covers():
    table = study(Means(0.0, 20, cj.Threshold(2.5), estimate_variance=True), 6000, level=0.9)
    carve, split, naive = (row for _, row in table.iterrows())
    assert carve.selection_probability == pytest.approx(2 * stats.t.sf(2.5, 14), rel=0.05)
    assert split.ks_distance < stats.kstwo.isf(1e-3, 6000)
    assert naive.coverage < 0.6 and carve.coverage > 0.87
