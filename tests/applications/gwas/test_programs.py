"""The layouts of GWAS programs and biobanks, each written from the same study."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import carvejax as cj


def expand_study(table):
    """Return the study's columns under short names, with the effect on ALT."""
    names = ["chrom", "pos", "alt", "ref", "af", "rsid", "beta", "se"]
    t = table.set_axis(names, axis=1)
    pvalue = 2 * stats.norm.sf(abs(t.beta / t.se))
    variant = t.chrom.astype(str) + ":" + t.pos.astype(str) + ":" + t.ref + ":" + t.alt
    return t.assign(p=pvalue, lp=-np.log10(pvalue), ratio=np.exp(t.beta), variant=variant)


def format_columns(table, header, sources, **constants):
    frame = table.assign(**constants)[sources.split()]
    return frame.set_axis(header.split(), axis=1).to_csv(sep="\t", index=False)


def format_vcf(t):
    is_short = np.arange(len(t)) % 2 == 0
    values = [":".join(map(str, row)) for row in t[["beta", "se", "lp", "af"]].to_numpy()]
    body = format_columns(
        t,
        "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT height",
        "chrom pos dot ref alt dot dot info keys values",
        dot=".",
        info="AF=0.1;RSID=" + t.rsid,
        keys=np.where(is_short, "ES:SE:LP:AF", "NS:ES:SE:LP:AF"),
        values=np.where(is_short, values, ["900:" + cell for cell in values]),
    )
    return '##fileformat=VCFv4.2\n##source="5 inch, unclosed\n' + "##contig=<ID=1,length=9>\n" * 1200 + body


def format_rvtests(t):
    t = t.assign(term=t.chrom.astype(str) + ":" + t.pos.astype(str))
    rows = pd.concat([t, t.assign(term="age", beta=7.0)]).sort_index(kind="stable")
    return format_columns(rows, "CHROM POS REF ALT Test Beta SE Pvalue", "chrom pos ref alt term beta se p")


FORMATTERS = {
    "BOLT-LMM": lambda t: format_columns(
        t,
        "SNP CHR BP GENPOS ALLELE1 ALLELE0 A1FREQ BETA SE P_BOLT_LMM_INF P_BOLT_LMM",
        "rsid chrom pos morgans alt ref af beta se p other_p",
        morgans=0.0123,
        other_p=t.p**3,
    ),
    "SAIGE": lambda t: format_columns(
        t,
        "CHR POS MarkerID Allele1 Allele2 AF_Allele2 BETA SE Tstat p.value p.value.NA",
        "chrom pos rsid ref alt af beta se pos p p",
    ),
    "fastGWA": lambda t: format_columns(
        t, "CHR SNP POS A1 A2 AF1 BETA SE P", "chrom rsid pos alt ref af beta se p"
    ),
    "FinnGen": lambda t: format_columns(
        t,
        "#chrom pos ref alt rsids pval mlogp beta sebeta af_alt",
        "chrom pos ref alt rsids p lp beta se af",
        rsids=t.rsid + "000," + t.rsid,
    ),
    "Neale": lambda t: format_columns(
        t,
        "variant minor_allele minor_AF ytx beta se pval",
        "variant ref major_af pos beta se p",
        major_af=1 - t.af,
    ),
    "Pan-UKB": lambda t: format_columns(
        t, "chr pos ref alt af_EUR beta_EUR se_EUR neglog10_pval_EUR", "chrom pos ref alt af beta se lp"
    ),
    "daner": lambda t: format_columns(
        t, "CHR SNP BP A1 A2 FRQ_A_50 FRQ_U_90 OR SE P", "chrom rsid pos alt ref af af ratio se p"
    ),
    "PGC": lambda t: (
        "##fileFormat=PGCsumstatsVCFv1.0\n" * 70
        + format_columns(
            t, "#CHROM POS ID A1 A2 BETA SE PVAL FCAS FCON", "chrom pos rsid alt ref beta se p af af"
        )
    ),
    "GWAS-VCF": format_vcf,
    "interval": lambda t: format_columns(
        t,
        "SNP EA NEA EAF OR L95 U95",
        "rsid alt ref af ratio lower upper",
        lower=np.exp(t.beta - stats.norm.isf(0.025) * t.se),
        upper=np.exp(t.beta + stats.norm.isf(0.025) * t.se),
    ),
    "beta and z": lambda t: format_columns(
        t, "SNP EA NEA EAF BETA Z", "rsid alt ref af beta z", z=t.beta / t.se
    ),
}


@pytest.mark.parametrize("program", FORMATTERS)
def test_layout_gives_effect_allele_and_frequency(study, expected, tmp_path, program):
    """The palindromic rs0 is left out only if its opposite frequency is read."""
    pilot, fresh = (table.copy() for table in study)
    pilot.loc[0, "other_allele"] = fresh.loc[0, "other_allele"] = "T"
    fresh.loc[0, "effect_allele_frequency"] = 0.8
    (tmp_path / "b.txt").write_text(FORMATTERS[program](expand_study(fresh)))
    result = cj.carve_gwas(pilot, tmp_path / "b.txt")
    assert result.excluded["reason"].to_dict() == {"rs0": "palindromic"}
    pd.testing.assert_frame_equal(result.variants.iloc[:, :-3], expected.drop("rs0").iloc[:, :-3], rtol=1e-9)


@pytest.mark.parametrize(
    "formatter", [FORMATTERS["BOLT-LMM"], FORMATTERS["Neale"], format_vcf, format_rvtests]
)
def test_discovery_layout_gives_position_and_effect(study, expected, tmp_path, formatter):
    (tmp_path / "a.txt").write_text(formatter(expand_study(study[0])))
    result = cj.carve_gwas(tmp_path / "a.txt", study[1])
    assert result.counts["discovery variants tested"] == 60
    columns = ["position", "effect_allele", "other_allele", "discovery_beta", "replication_beta"]
    pd.testing.assert_frame_equal(result.variants[columns].set_axis(expected.index), expected[columns])


def build_frame(table, header, sources):
    return expand_study(table)[sources.split()].set_axis(header.split(), axis=1)


@pytest.mark.parametrize(
    ("header", "sources", "message", "options"),
    [
        (
            "SNP CHR BP A1 A2 FRQ BETA SE",
            "rsid chrom pos ref alt af beta se",
            "MungeSumstats",
            {"replication_columns": {"effect_allele": "A2"}},
        ),
        (
            "ID REF ALT FCAS BETA SE",
            "rsid alt ref af beta se",
            "PGC file with REF and ALT",
            {"replication_columns": {"effect_allele": "REF"}},
        ),
        (
            "rsid ref alt beta_meta se_meta pval_meta beta_EUR se_EUR",
            "rsid ref alt af af af beta se",
            "replication_suffix to one of '_meta', '_EUR'",
            {"replication_suffix": "_EUR"},
        ),
        (
            "rsid ea oa effect b se p",
            "rsid alt ref af beta se af",
            "'effect', 'b' could have the role 'beta'",
            {"replication_columns": {"beta": "b"}},
        ),
        (
            "variant beta se",
            "variant beta se",
            "aligned=True",
            {"replication_columns": {"allele_id": "variant"}},
        ),
    ],
)
def test_ambiguous_layout_needs_option(study, expected, header, sources, message, options):
    fresh = build_frame(study[1], header, sources)
    with pytest.raises(cj.InputError, match=message):
        cj.carve_gwas(study[0], fresh)
    pd.testing.assert_frame_equal(cj.carve_gwas(study[0], fresh, **options).variants, expected)


def test_vcf_with_two_traits_needs_trait(study, expected, tmp_path):
    lines = format_vcf(expand_study(study[1])).splitlines()
    extra_cells = ["\tweight" if line.startswith("#C") else "" if line[0] == "#" else "\t." for line in lines]
    (tmp_path / "b.vcf").write_text("\n".join(map(str.__add__, lines, extra_cells, strict=True)))
    with pytest.raises(cj.InputError, match="traits 'height', 'weight'"):
        cj.carve_gwas(study[0], tmp_path / "b.vcf")
    result = cj.carve_gwas(study[0], tmp_path / "b.vcf", replication_columns={"trait": "height"})
    pd.testing.assert_frame_equal(result.variants, expected)


def test_z_scores_put_both_stages_on_standardized_scale(study, expected):
    t = expand_study(study[0])
    sumstats = pd.DataFrame({"SNP": t.rsid, "A1": t.alt, "A2": t.ref, "Z": t.beta / t.se, "N": 6400})
    metal = sumstats.set_axis(["MarkerName", "Allele1", "Allele2", "Zscore", "Weight"], axis=1)
    with pytest.raises(cj.InputError, match=r"only z-scores.*replication_n"):
        cj.carve_gwas(sumstats, study[1])
    with pytest.raises(cj.InputError, match="effective or total sample size"):
        cj.carve_gwas(sumstats, study[1].assign(n=2500, n_cases=100))
    for result in (
        cj.carve_gwas(sumstats, study[1].assign(OBS_CT=2500)),
        cj.carve_gwas(metal, study[1], replication_n=2500),
    ):
        for stage, se in (("discovery", 1 / 80), ("replication", 1 / 50)):
            z = expected[f"{stage}_beta"] / expected[f"{stage}_se"]
            np.testing.assert_allclose(result.variants[f"{stage}_beta"], z * se)
            np.testing.assert_allclose(result.variants[f"{stage}_se"], se)
        assert "standardized, z / sqrt(N)" in repr(result)


def test_unlike_tests_and_models_are_rejected(study):
    with pytest.raises(cj.InputError, match="has the test 'DOM' and replication has 'ADD'"):
        cj.carve_gwas(study[0].assign(TEST="DOM"), study[1])
    ratios = build_frame(study[1], "rsid ea oa OR se", "rsid alt ref ratio se")
    with pytest.raises(cj.InputError, match="from a linear model"):
        cj.carve_gwas(study[0].assign(T_STAT=1.0), ratios)


def test_rows_with_errcode_are_skipped_and_counted(study):
    pilot, fresh = (
        table.assign(ERRCODE=np.where(table.index == row, "UNFINISHED", "."))
        for row, table in enumerate(study)
    )
    result = cj.carve_gwas(pilot, fresh)
    assert [count for name, count in result.counts.items() if "the fit failed" in name] == [1, 1]
    assert "rs0" not in result.variants.index
    assert result.excluded["reason"].to_dict() == {"rs1": "unreplicated"}
