import numpy as np
import pandas as pd
import pytest
from scipy import stats

import carvejax as cj
from carvejax.applications.gwas import streaming
from carvejax.events.two_stage import TwoStageEstimates
from carvejax.results.agreement import compute_log_agreement_pvalues
from tests.applications.gwas.quadrature import compute_two_stage_interval


def build_stages(pilot, fresh, fresh_se=1.0):
    names = [f"v{i}" for i in range(len(pilot))]
    variants = pd.DataFrame({"id": names, "ea": "A", "oa": "G"})
    return [variants.assign(beta=beta, se=se) for beta, se in ((pilot, 1.0), (fresh, fresh_se))]


def assert_interval(row, above, below):
    columns = ["discovery_beta", "discovery_se", "replication_beta", "replication_se"]
    expected_limits = compute_two_stage_interval(*row[columns], above, below, 0.9)
    np.testing.assert_allclose(
        row[["lower", "upper"]].astype(float), expected_limits, atol=1e-5 * row["discovery_se"]
    )


@pytest.fixture(scope="module")
def genome(tmp_path_factory):
    """A file long enough that the scan keeps only the rows with large |z|."""
    rng = np.random.default_rng(2)
    truth = np.where(np.arange(30_000) % 300 == 0, 4.5, 0.0)
    pilot, fresh = build_stages(*(truth + rng.standard_normal((2, len(truth)))))
    path = tmp_path_factory.mktemp("genome") / "pilot.tsv"
    pilot.to_csv(path, sep="\t", index=False)
    return path, pilot.set_index("id")["beta"].abs(), fresh


@pytest.mark.parametrize("rule", [cj.Threshold.from_pvalue(5e-8), cj.BH(0.1), cj.TopK(40)])
def test_each_rule_matches_quadrature(genome, rule):
    path, abs_z, fresh = genome
    if isinstance(rule, cj.BH):
        hit_count = np.sum(stats.false_discovery_control(2 * stats.norm.sf(abs_z)) <= 0.1)
        cutoff = stats.norm.isf(0.1 * hit_count / len(abs_z) / 2)
    else:
        cutoff = abs_z.nlargest(41).iloc[-1] if isinstance(rule, cj.TopK) else stats.norm.isf(2.5e-8)
    table = cj.carve_gwas(path, fresh, rule).summary(0.9)
    assert table.index.tolist() == abs_z[abs_z > cutoff].sort_values(ascending=False).index.tolist()
    assert_interval(table.iloc[0], cutoff, -cutoff)
    assert_interval(table.iloc[-1], cutoff, -cutoff)


def test_top_k_rescans_when_z_scores_are_deflated(genome):
    _, abs_z, fresh = genome
    pilot = pd.DataFrame({"id": abs_z.index, "ea": "A", "oa": "G", "beta": abs_z.to_numpy(), "se": 10.0})
    table = cj.carve_gwas(pilot, fresh.assign(se=10.0), cj.TopK(3), stage_correlation=0).summary(0.9)
    assert table.index.tolist() == abs_z.nlargest(3).index.tolist()
    assert_interval(table.iloc[2], abs_z.nlargest(4).iloc[3], -abs_z.nlargest(4).iloc[3])


def test_rule_above_hit_limit_is_rejected(genome, monkeypatch):
    monkeypatch.setattr("carvejax.applications.gwas.hits.MAX_HITS", 50)
    for rule in (cj.Threshold(1.0), cj.BH(0.1)):
        with pytest.raises(cj.InputError, match="limit of 50 variants"):
            cj.carve_gwas(genome[0], genome[2], rule)


def test_log_pvalues_stay_distinct_after_underflow():
    table = cj.carve_gwas(*build_stages([50.0, 60.0], [50.5, 59.0])).summary()
    assert table["pvalue"].tolist() == [0, 0]
    log_p = stats.norm.logsf(np.array([119, 100.5]) / np.sqrt(2)) - stats.norm.logsf(stats.norm.isf(2.5e-8))
    np.testing.assert_allclose(table["neg_log10_pvalue"], -log_p / np.log(10), rtol=1e-9)
    np.testing.assert_allclose(table["discovery_neg_log10_pvalue"], [783.6, 544.7], atol=0.1)


def test_no_hit_gives_empty_table(study):
    result = cj.carve_gwas(*study, cj.Threshold(30.0))
    assert result.summary().empty and "lower" in result.summary()
    assert "0 selected" in repr(result)


def test_agreement_pvalues_are_uniform_given_selection():
    rng = np.random.default_rng(3)
    truth = rng.choice([0.0, 0.7, -2.0], 40_000)
    pilot, fresh = truth + rng.standard_normal(40_000), truth + 0.6 * rng.standard_normal(40_000)
    is_selected = (pilot > 2.0) | (pilot < -1.0)
    stages = TwoStageEstimates(pilot[is_selected], 1.0, fresh[is_selected], 0.6)
    assert stats.kstest(np.exp(compute_log_agreement_pvalues(stages, 2.0, -1.0)), "uniform").pvalue > 0.01


def test_lead_is_conditioned_on_largest_z_in_locus():
    z = np.array([-6.3, 6.6, 5.9, 6.0, 7.0])
    r = np.array([[1, -0.9, -0.7, 0], [-0.9, 1, 0.8, 0], [-0.7, 0.8, 1, 0], [0, 0, 0, 1]])
    ld = pd.DataFrame(r, columns=["v0", "v1", "v2", "v3"])
    result = cj.carve_gwas(*build_stages(z, 0.9 * z), cj.Threshold(5.0), ld=ld)
    table = result.summary(0.9)
    assert table["locus_size"].to_dict() == {"v4": 1, "v1": 3, "v3": 1}
    assert result.counts["hits excluded: not the lead of its locus"] == 2
    lead_grid = np.arange(-15, 15, 1e-5)
    others = z[[0, 2]] + np.outer(lead_grid - z[1], r[1, [0, 2]])
    unselected_grid = lead_grid[np.abs(lead_grid) < np.maximum(np.abs(others).max(1), 5.0)]
    row = table.loc["v1"]
    expected_limits = compute_two_stage_interval(
        6.6, 1.0, 0.9 * 6.6, 1.0, unselected_grid.max(), unselected_grid.min(), 0.9
    )
    np.testing.assert_allclose([row["lower"], row["upper"]], expected_limits, atol=1e-4)
    assert_interval(table.loc["v3"], 5.0, -5.0)


def test_ld_signs_are_aligned_to_effect_alleles(study, tmp_path):
    pilot = study[0].assign(beta=study[0]["beta"].abs())
    fresh = study[1].assign(beta=study[1]["beta"].abs())
    expected = cj.carve_gwas(pilot, fresh, ld=pd.DataFrame([[1, 0.9], [0.9, 1]], columns=["rs0", "rs1"]))
    path = tmp_path / "ld.csv"
    for text in (
        "name,effect_allele,rs0,rs1\nrs0,A,1,-0.9\nrs1,g,-0.9,1\n",
        ",rs0_A_C,rs1_G_A\nrs0_A_C,1,-0.9\nrs1_G_A,-0.9,1\n",
    ):
        path.write_text(text)
        pd.testing.assert_frame_equal(cj.carve_gwas(pilot, fresh, ld=path).summary(), expected.summary())
    for text, message in {
        "rs0,rs1\n1,-0.9\n-0.9,1\n": "contradict",
        "rs0,rs1\n1,0.9\n0.2,1\n": "symmetric",
        "rs0,rs1\n1,NA\nNA,1\n": "'rs0' and 'rs1' is nan",
        "a,b\n1,0.5\n0.5,1\n": "none of its variants",
        "rs0,rs1\n1,0.5\n0.5,1\n0,0\n": "no square matrix",
    }.items():
        path.write_text(text)
        with pytest.raises(cj.InputError, match=f"ld.csv: .*{message}") as exception:
            cj.carve_gwas(pilot, fresh, ld=path)
        assert exception.value.parameter == "ld"


def test_lead_pivots_are_uniform():
    rng, locus_size, locus_count = np.random.default_rng(4), 6, 500
    r = 0.7 ** np.abs(np.subtract.outer(np.arange(locus_size), np.arange(locus_size)))
    truth = np.tile(2.0 * r[2], locus_count)
    pilot, fresh = truth + rng.multivariate_normal(np.zeros(locus_size), r, (2, locus_count)).reshape(2, -1)
    stages = build_stages(pilot, fresh)
    ld = [
        pd.DataFrame(r, columns=names)
        for names in stages[0]["id"].to_numpy().reshape(locus_count, locus_size)
    ]
    fit = cj.carve_gwas(*stages, cj.Threshold(1.0), ld=ld).fit
    lead_effects = truth[[int(name[1:]) for name in fit.names]]
    assert stats.kstest(fit.pivot(lead_effects), "uniform").pvalue > 0.01
    assert stats.kstest((lead_effects - fit.naive.estimate) / fit.naive.se, "norm").pvalue < 1e-6


def test_agreement_test_separates_bmi_halves_from_distinct_populations(shared_data):
    halves, populations = shared_data / "bmi.bmi.tsv", shared_data / "bmi.cad.tsv"
    result = cj.carve_gwas(halves, halves, discovery_suffix=".exposure", replication_suffix=".outcome")
    table = result.summary(0.9)
    lengths = (table["upper"] - table["lower"]) / (table["split_upper"] - table["split_lower"])
    assert (len(table), round(lengths.mean(), 2), result.warning) == (69, 0.80, None)
    with pytest.warns(cj.CarvingWarning, match="the stages disagree"):
        result = cj.carve_gwas(
            populations, populations, discovery_suffix=".selection", replication_suffix=".exposure"
        )
    assert repr(result).startswith("WARNING: the stages disagree")


def test_deflated_scan_keeps_few_rows(genome, monkeypatch):
    kept_counts = []
    scan_above_cutoff = streaming._scan_above_cutoff

    def record_count(*arguments):
        discovery = scan_above_cutoff(*arguments)
        kept_counts.append(len(discovery.abs_z))
        return discovery

    monkeypatch.setattr(streaming, "_scan_above_cutoff", record_count)
    _, abs_z, fresh = genome
    cj.carve_gwas(fresh.assign(beta=0.4 * abs_z.to_numpy()), fresh, cj.Threshold(30.0))
    assert 1000 <= kept_counts[-1] == max(kept_counts) < 4000


def test_filtered_discovery_needs_its_threshold():
    z = 6.5 + np.random.default_rng(5).exponential(1.0, 100)
    stages = build_stages(z, z + np.random.default_rng(6).normal(0, 1.4, 100))
    for rule in ({}, {"rule": cj.BH(0.05)}):
        with pytest.raises(cj.InputError, match="already filtered"):
            cj.carve_gwas(*stages, **rule)
    assert_interval(cj.carve_gwas(*stages, cj.Threshold(6.5)).summary(0.9).iloc[-1], 6.5, -6.5)


def test_agreement_pvalue_is_printed_with_true_exponent():
    with pytest.warns(cj.CarvingWarning, match=r"p = \d\.\de-1088 "):
        result = cj.carve_gwas(*build_stages([200.0], [100.0]))
    expected = -(np.log(4) + stats.norm.logsf(100 / np.sqrt(2))) / np.log(10)
    assert result.agreement_neg_log10_pvalue == pytest.approx(expected)
