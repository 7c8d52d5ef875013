import tracemalloc
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import carvejax as cj
from carvejax.selectors.rule import Rule
from carvejax.simulate import (
    Design,
    Lasso,
    Means,
    Replicate,
    Resample,
    TwoStage,
    plan,
    plot_coverage,
    plot_length,
    plot_pivots,
    study,
)

ONE_SIDED_THRESHOLD = cj.Threshold(2.0, two_sided=False)


def run_study_by_method(*arguments, **options):
    return study(*arguments, **options).set_index("method")


@pytest.fixture(scope="module")
def table():
    return study({mu: TwoStage(mu, rule=ONE_SIDED_THRESHOLD) for mu in (-3.0, 1.0)}, 20_000, level=0.9)


@pytest.mark.parametrize("mu", [-3.0, 1.0])
def test_threshold_study_matches_closed_forms(table, mu):
    carve, split, naive = (row for _, row in table[table.setting == mu].iterrows())
    assert (carve.replicates, carve.intervals, carve.failed, carve.over_capacity) == (20_000, 20_000, 0, 0)
    assert carve.selection_probability == pytest.approx(
        stats.norm.sf(2 - mu), abs=4 * carve.selection_probability_se
    )
    for row in (carve, split):
        assert row.coverage == pytest.approx(0.9, abs=4 * row.coverage_se)
        assert row.coverage_se == pytest.approx(np.sqrt(row.coverage * (1 - row.coverage) / 20_000))
        assert row.ks_distance < stats.kstwo.isf(1e-3, 20_000)
    critical_value = stats.norm.isf(0.05)
    assert carve.length < split.length == pytest.approx(2 * critical_value)
    assert split.power == pytest.approx(
        stats.norm.sf([critical_value - mu, critical_value + mu]).sum(), abs=4 * split.power_se
    )
    assert split.rmse == pytest.approx(1, abs=0.02)
    assert naive.bias == pytest.approx(stats.truncnorm.mean(2 - mu, np.inf) / 2, abs=4 * naive.bias_se)
    assert naive.outward_bias == pytest.approx(np.sign(mu) * naive.bias)


def test_result_depends_on_seed_but_not_chunk():
    design = TwoStage(0.0, rule=ONE_SIDED_THRESHOLD)
    expected = study(design, 5000, seed=3)
    for chunk in (37, 1000):
        pd.testing.assert_frame_equal(study(design, 5000, seed=3, chunk=chunk), expected, check_exact=True)
    assert study(design, 5000, seed=4).length[0] != expected.length[0]
    assert not jax.config.jax_enable_x64


def test_peak_memory_is_independent_of_replicate_count(table):
    peaks = []
    for replicates in (60_000, 360_000):
        tracemalloc.start()
        study(TwoStage(3.0, rule=ONE_SIDED_THRESHOLD), replicates, chunk=1024)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 8 * 300_000


def test_progress_bar_counts_selected_replicates(table, capsys):
    study(TwoStage(0.0, rule=ONE_SIDED_THRESHOLD), 700, progress=True)
    assert "/700" in capsys.readouterr().err


@dataclass(frozen=True)
class CustomThreshold(Rule):
    two_sided = False

    def cutoff(self, z):
        return 2.0


def test_custom_rule_with_plain_rejection_matches_built_in_rule(table):
    custom, built_in = (
        run_study_by_method(TwoStage(1.0, rule=CustomThreshold()), 20_000, level=0.9),
        table.iloc[3],
    )
    for column in ("length", "power", "selection_probability"):
        assert custom[column]["carve"] == pytest.approx(built_in[column], abs=6 * built_in[f"{column}_se"])


class DuplicatedTargets(Design):
    """Two identical t statistics. Draws are empty, invalid and over capacity with probability 0.1 each."""

    def __init__(self, df):
        self.df = np.asarray(df)

    def replicate(self, key):
        center_key, se_key, outcome_key = jax.random.split(key, 3)
        center = jnp.full(2, jax.random.normal(center_key))
        se = jnp.sqrt(jnp.sum(jax.random.normal(se_key, (3,)) ** 2) / 3)
        outcome = (10 * jax.random.uniform(outcome_key)).astype(int)
        law = cj.two_stage_law(center, se * 2**0.5, center, jnp.where(outcome == 1, -1, se * 2**0.5))
        status = jnp.where(outcome == 2, cj.Status.OVER_CAPACITY, 0)
        split = (center, jnp.array([se, jnp.inf]), self.df)
        return Replicate(jnp.zeros(2), outcome != 0, law, (center, se, self.df), split, self.df, status)


def test_custom_design_gives_student_intervals_and_counts_every_status():
    with pytest.warns(cj.CarvingWarning, match=r"\d+ OVER_CAPACITY, \d+ INVALID"):
        rows = run_study_by_method(DuplicatedTargets(3.0), 9000, level=0.8)
    carve, split, naive = (row for _, row in rows.iterrows())
    assert [carve["empty"], carve.failed, carve.over_capacity] == pytest.approx([1000] * 3, abs=130)
    assert carve.intervals == 2 * (9000 - carve.failed - carve.over_capacity) == 2 * split.unbounded
    assert carve.length == pytest.approx(2 * stats.t.isf(0.1, 3) * stats.chi.mean(3) / 3**0.5, rel=0.02)
    assert carve.length == pytest.approx(naive.length, rel=1e-6)
    assert carve.ks_distance == pytest.approx(naive.ks_distance, abs=2e-4)
    assert carve.ks_distance < stats.kstwo.isf(1e-3, 7000)
    # The duplicate adds no information, so the standard error depends on the number of replicates.
    assert carve.coverage_se == pytest.approx(np.sqrt(0.16 / (carve.intervals / 2)), rel=0.05)
    assert split.coverage == pytest.approx((1 + carve.coverage) / 2)


def test_study_raises_if_every_replicate_fails():
    with pytest.raises(cj.SolverError, match="have no result"):
        study(DuplicatedTargets(0.1), 20)


def test_plots_match_table_values(table):
    rows = table[table.setting == 1.0]
    _, carve, _, naive = plot_pivots(rows, Figure().subplots()).lines
    for line, distance in ((carve, rows.ks_distance[3]), (naive, rows.ks_distance[5])):
        assert np.abs(line.get_ydata() - line.get_xdata()).max() == pytest.approx(distance, abs=0.005)
    for plot, column in ((plot_coverage, "coverage"), (plot_length, "length")):
        plotted_values = plot(table, Figure().subplots()).lines[0].get_xdata()
        assert list(plotted_values) == list(table[column][table.method == "carve"])
    with pytest.raises(cj.InputError, match="has no entry for 'renamed"):
        plot_pivots(table.assign(setting="renamed"))


def test_plan_matches_closed_forms_and_recommends_near_maximum_power():
    result = plan(200, 0.4, ONE_SIDED_THRESHOLD, two_sample=True, replicates=8000)
    rows = result.table
    pilot_z, fresh_z = 0.4 * np.sqrt(100 * rows.pilot), 0.4 * np.sqrt(100 * (1 - rows.pilot))
    selection = stats.norm.sf(2 - pilot_z)
    np.testing.assert_allclose(rows.selection_probability, selection, rtol=0.04)
    np.testing.assert_allclose(rows.split_power, selection * stats.norm.sf(1.96 - fresh_z), atol=0.025)
    np.testing.assert_allclose(rows.split_length, 2 * 1.959964 * 0.4 / fresh_z, rtol=1e-6)
    assert (rows.power > rows.split_power).all() and (rows.length < rows.split_length).all()
    assert rows.set_index("pilot").power[result.pilot] >= 0.99 * rows.power.max()
    assert f"Recommended pilot share: {result.pilot:g}" in repr(result)
    assert list(result.plot(Figure().subplots(1, 3))[1].lines[0].get_ydata()) == list(rows.power)


@dataclass
class UnhashableRule(Rule):
    two_sided: bool = False

    def cutoff(self, z):
        return 2.0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: study(TwoStage(0.0), 0), "replicates must be a whole number"),
        (lambda: study(TwoStage(0.0), level=95), "level must lie"),
        (lambda: study(TwoStage(0.0), seed=-1), "seed must be"),
        (lambda: study(TwoStage(0.0), chunk=0), "chunk must be"),
        (lambda: study(TwoStage), "designs must hold Design instances"),
        (lambda: study([TwoStage(0.0), TwoStage(1.0)]), "a label to each"),
        (lambda: study(lambda key: 1.0), "must return a Replicate"),
        (lambda: study(lambda key: np.asarray(jax.random.normal(key))), "write them with jax.numpy"),
        (lambda: study(TwoStage(0.0, rule=UnhashableRule())), "frozen dataclass"),
        (lambda: study(TwoStage([0.0, 1.0], rule=CustomThreshold(), corr=0.3)), "condition_on='set'"),
        (lambda: TwoStage([0.0, np.nan]), "effects must be finite"),
        (lambda: TwoStage([0.0, 1.0], [1.0, 0.0]), "pilot_se must be above 0"),
        (lambda: TwoStage([0.0, 1.0], target=2), "target must be"),
        (lambda: TwoStage([0.0, 1.0], corr=1.0), "singular"),
        (lambda: Means(0.0, 10, pilot=0.95), "0 fresh rows"),
        (lambda: Means(0.0, 50, errors="cauchy"), "errors must be one of"),
        (lambda: Means(0.0, 50, rule=1.96), "rule must be"),
        (lambda: Lasso(10**6, 10**4), "the limit is"),
        (lambda: Lasso(100, 3), "signals must be"),
        (lambda: Lasso(100, 50, penalty="aic"), "penalty must be one of"),
        (lambda: Resample(np.eye(9), np.ones(9)), "y is constant"),
        (lambda: plan(100, 0.0), "effect must have a nonzero first element"),
        (lambda: plan(100, 0.3, cj.TopK(1)), "candidates must be above 1"),
    ],
)
def test_invalid_input_error_names_cause(call, message):
    with pytest.raises(cj.InputError, match=message):
        call()
