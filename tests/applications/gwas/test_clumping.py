import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from scipy import optimize, stats

import carvejax as cj
from carvejax.applications.gwas.ld.clumping import clump_variants
from carvejax.applications.gwas.ld.pairs import LdPairs, PairList
from carvejax.applications.gwas.ld.panel import Panel

VARIANT_COUNT, CUTOFF = 40, stats.norm.isf(2.5e-8)


@pytest.fixture(scope="module")
def ld_region(tmp_path_factory):
    """Five signals in a chain of LD. The study counts the panel's second allele for every third variant."""
    rng, directory = np.random.default_rng(3), tmp_path_factory.mktemp("region")
    indices = np.arange(VARIANT_COUNT)
    latent = rng.multivariate_normal(0 * indices, 0.93 ** np.abs(indices - indices[:, None]), (400, 2))
    genotypes = (latent > 0.5).sum(1).astype(np.int8)
    names, positions = [f"rs{index}" for index in indices], 1000 * (indices + 1)
    sites = {"sid": names, "chromosome": ["1"] * VARIANT_COUNT, "bp_position": positions}
    alleles = {"allele_1": ["A"] * VARIANT_COUNT, "allele_2": ["G"] * VARIANT_COUNT}
    to_bed(directory / "panel.bed", genotypes, sites | alleles)
    r, signs = np.corrcoef(genotypes.T), np.where(indices % 3, 1, -1)
    study = pd.DataFrame({"rsid": names, "chromosome": 1, "position": positions, "se": 1.0}).assign(
        ea=np.where(signs > 0, "A", "G"),
        oa=np.where(signs > 0, "G", "A"),
        eaf=0.5 - 0.2 * signs,
        beta=signs * rng.multivariate_normal(r @ (4.6 * (indices % 8 == 3)), r),
    )
    return directory, study, r, genotypes


def list_leads(z, r, min_r2):
    remaining, leads = [index for index in np.argsort(-np.abs(z)) if abs(z[index]) >= CUTOFF], []
    while remaining:
        leads.append(remaining[0])
        remaining = [index for index in remaining if r[leads[-1], index] ** 2 < min_r2]
    return leads


def write_ld_file(directory, name, r):
    first, second = np.triu_indices(VARIANT_COUNT, 1)
    names, path = np.char.add("rs", np.arange(VARIANT_COUNT).astype(str)), directory / name
    if name == "pairs.ld":
        pairs = {"SNP_A": names[first], "SNP_B": names[second], "R": r[first, second]}
        path.write_text(pd.DataFrame(pairs).to_string(index=False))
    elif name == "pairs.vcor":
        pairs = {"#ID_A": names[first], "MAJ_A": "G", "ID_B": names[second], "MAJ_B": "G"}
        pd.DataFrame(pairs | {"UNPHASED_R": r[first, second]}).to_csv(path, sep="\t", index=False)
    elif name.endswith(".bin"):
        r.astype(np.float32).tofile(path)
    else:
        rows = [row[: index + 1] ** 2 for index, row in enumerate(r)] if name.endswith("vcor2") else r
        path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    (directory / "panel.log").write_text("Options in effect:\n  --r square\n")
    if name.startswith("matrix"):
        (directory / f"{name}.vars").write_text("\n".join(names))
    return path


@pytest.fixture(scope="module")
def clumped_result(ld_region):
    _, study, r, _ = ld_region
    matrix = pd.DataFrame(r, columns=study["rsid"]).assign(effect_allele="A")
    return cj.carve_gwas(study, ld=matrix, clump_r2=0.2)


def test_chain_of_neighbours_keeps_its_independent_signals(ld_region, clumped_result):
    _, study, r, _ = ld_region
    expected = study["rsid"][list_leads(study["beta"].to_numpy(), r, 0.2)].tolist()
    assert np.diag(r, 1).min() ** 2 > 0.2 and len(expected) >= 4
    assert clumped_result.variants.index.tolist() == expected
    assert clumped_result.variants["locus_size"].sum() == clumped_result.counts["hits"]


@pytest.mark.parametrize(
    "name", ["pairs.ld", "pairs.vcor", "panel.ld", "panel.ld.bin", "matrix.unphased.vcor2"]
)
def test_plink_file_gives_the_result_of_the_labelled_matrix(ld_region, clumped_result, name):
    directory, study, r, _ = ld_region
    result = cj.carve_gwas(study, ld=write_ld_file(directory, name, r), clump_r2=0.2)
    assert result.variants.index.equals(clumped_result.variants.index)
    np.testing.assert_allclose(result.fit.interval(0.9), clumped_result.fit.interval(0.9), rtol=1e-3)


def test_table_of_pairs_takes_a_title_and_nan_but_no_other_text(ld_region, tmp_path):
    study, path = ld_region[1].iloc[:3].assign(beta=[9.0, 8.0, 7.0]), tmp_path / "pairs.csv"
    path.write_text("LD of the region\n\nSnp A,Snp B,R2\nrs0,rs1,0.9\nrs0,rs2,nan\n")
    assert cj.carve_gwas(study, ld=path).variants.index.tolist() == ["rs0", "rs2"]
    path.write_text(path.read_text().replace("nan", "#DIV/0!"))
    with pytest.raises(cj.InputError, match="hold no correlation"):
        cj.carve_gwas(study, ld=path)


def test_panel_links_by_the_maximum_likelihood_haplotype_r2(ld_region):
    _, _, r, genotypes = ld_region
    first, second = genotypes[:, 3], genotypes[:, 6]
    p, q = first.mean() / 2, second.mean() / 2

    def compute_negative_log_likelihood(d):
        haplotypes = np.outer([1 - p, p], [1 - q, q]) + d * np.array([[1, -1], [-1, 1]])
        table = np.zeros((3, 3))
        for row, column in np.ndindex(2, 2):
            table[row : row + 2, column : column + 2] += haplotypes[row, column] * haplotypes
        return -np.log(table[first, second]).sum()

    limits = 0, min(p * (1 - q), q * (1 - p))
    d = optimize.minimize_scalar(compute_negative_log_likelihood, bounds=limits, options={"xatol": 1e-9}).x
    panel = object.__new__(Panel)
    for factor in (0.9999, 1.0001):
        panel._min_r2 = factor * d**2 / (p * (1 - p) * q * (1 - q))
        is_linked, correlation = panel._compute_ld(first, second[:, None])
        assert is_linked.item() == (factor < 1) and correlation.item() == pytest.approx(r[3, 6])


def test_panel_reports_missing_hits_and_another_build(ld_region, clumped_result):
    directory, study, *_ = ld_region
    extra = study.iloc[:1].assign(rsid="rs999", position=9_000_000, beta=7.0)
    shifted = pd.concat([study.assign(position=study["position"] + 123), extra])
    with pytest.warns(cj.CarvingWarning, match="genome builds seem to differ"):
        result = cj.carve_gwas(shifted, genotypes=directory / "panel.bed", clump_r2=0.2)
    assert result.counts["hits missing from the panel"] == 1 and "rs999" in result.variants.index
    assert result.counts["hits at another position in the panel"] == clumped_result.counts["hits"]
    assert result.variants.index.drop("rs999")[0] == clumped_result.variants.index[0]
    with pytest.raises(cj.InputError, match="no variant of the study"):
        cj.carve_gwas(extra, genotypes=directory / "panel")


def test_distance_clumps_and_the_report_counts_loci(ld_region):
    study = ld_region[1].iloc[:4].assign(position=[1, 400_001, 800_001, 1_200_001], beta=[9.0, 8.0, 7.0, 6.0])
    result = cj.carve_gwas(study, clump_kb=500)
    assert result.variants.index.tolist() == ["rs0", "rs2"]
    assert result.excluded["lead"].tolist() == ["rs0", "rs2"]
    assert "the 4 hits form 2 loci" in str(cj.carve_gwas(study))


def test_lead_loses_its_clump_exactly_at_its_bound(ld_region):
    _, study, r, _ = ld_region
    z, variants = 2 * study["beta"].abs().to_numpy(), study.assign(chromosome_code="1")
    z = np.where(r[z.argmax()] ** 2 >= 0.2, z, 0)
    first, second = np.nonzero(np.tril(r**2 >= 0.2, -1))
    source = PairList([LdPairs(first, second, r[first, second], np.arange(len(z)))], variants)
    clumps = clump_variants(source, z, z >= CUTOFF, None)
    lead = z.argmax()
    bound = clumps.compute_bounds(z, CUTOFF)[0][lead]
    assert bound > CUTOFF
    for margin in (-1e-6, 1e-6):
        moved = np.where(r[lead] ** 2 >= 0.2, z + r[lead] * (bound + margin - z[lead]), 0)
        assert (lead in list_leads(moved, r, 0.2)) == (margin > 0)
