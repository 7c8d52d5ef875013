import numpy as np
import pandas as pd
import pytest

import carvejax as cj
from carvejax.applications.mr.ivw import fit_debiased_ivw
from carvejax.results.inference import Wald


def simulate_studies(variant_count, seed=0):
    """Return an exposure, an outcome with a causal effect of 0.5, and a replication of the exposure."""
    rng = np.random.default_rng(seed)
    effects = rng.normal(0, 2.0, variant_count)
    variants = pd.DataFrame({"rsid": [f"rs{index}" for index in range(variant_count)], "ea": "A", "oa": "G"})
    return [variants.assign(beta=rng.normal(slope * effects), se=1.0) for slope in (1, 0.5, 1)]


@pytest.mark.parametrize("is_replicated", [False, True])
def test_estimate_is_free_of_the_bias_of_plain_ivw(is_replicated):
    exposure, outcome, replication = simulate_studies(20_000)
    result = cj.estimate_causal_effect(exposure, outcome, [replication] * is_replicated, cj.Threshold(4.0))
    plain = result.summary().loc["plain IVW"]
    assert result.se < 0.015 and abs(result.estimate - 0.5) < 3 * result.se
    assert plain["estimate"] < 0.5 - 10 * plain["se"]


def test_outcome_of_looked_up_hits_gives_no_bias():
    exposure, outcome, _ = simulate_studies(40_000)
    result = cj.estimate_causal_effect(exposure, outcome[exposure["beta"].abs() > 4], rule=cj.Threshold(4.0))
    assert result.se < 0.015 and abs(result.estimate - 0.5) < 3 * result.se


def test_instruments_that_the_ld_file_lacks_are_kept_if_isolated():
    exposure, outcome, replication = simulate_studies(6)
    positions = [1, 2, 3, 2_000_000, 2_000_001, 4_000_000]
    exposure = exposure.assign(chromosome=1, position=positions, beta=np.arange(16.0, 10, -1))
    pairs = pd.DataFrame({"SNP_A": ["rs0"], "SNP_B": ["rs1"], "R2": [0.9]})
    result = cj.estimate_causal_effect(
        exposure, outcome, replication.assign(beta=exposure["beta"] - 1), ld=pairs
    )
    assert result.instruments.index.tolist() == ["rs0", "rs3", "rs5"]
    with pytest.raises(cj.InputError, match="the exposure's own effects"):
        cj.estimate_causal_effect(exposure, exposure)


def test_result_ignores_row_order_and_allele_coding():
    exposure, outcome, _ = simulate_studies(3000)
    swapped = exposure.assign(ea="G", oa="A", beta=-exposure["beta"]).iloc[::-1]
    first, second = (cj.estimate_causal_effect(table, outcome) for table in (exposure, swapped))
    np.testing.assert_allclose(first.interval(0.9), second.interval(0.9))
    assert len(first.plot().get_lines()[1].get_xdata()) == len(first.instruments)


def measure_coverage(instrument_count):
    rng, is_covered = np.random.default_rng(1), []
    effects, ones = 6 + rng.exponential(3, instrument_count), np.ones(instrument_count)
    for _ in range(2000):
        fit = fit_debiased_ivw(Wald(rng.normal(effects), ones), Wald(rng.normal(0.5 * effects, 1.5), ones))
        lower, upper = fit.effect.compute_summary(0.05, np.zeros(1))[:2]
        is_covered.append(lower < 0.5 < upper)
    return np.mean(is_covered)


def test_intervals_cover_under_balanced_pleiotropy():
    assert 0.88 < measure_coverage(40) < 0.92


def test_intervals_from_five_instruments_are_conservative():
    assert measure_coverage(5) > 0.9


def test_too_few_instruments_raise_input_error():
    with pytest.raises(cj.InputError, match="the estimate needs 3"):
        cj.estimate_causal_effect(*simulate_studies(30)[:2])


def test_bmi_raises_the_risk_of_coronary_disease(shared_data):
    path = shared_data / "bmi.cad.tsv"
    result = cj.estimate_causal_effect(path, path, exposure_suffix=".exposure", outcome_suffix=".outcome")
    lower, upper = result.interval(0.95)
    assert 0 < lower < 0.4 < upper
