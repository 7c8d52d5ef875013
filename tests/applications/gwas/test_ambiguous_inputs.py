"""Small tables that admit a wrong reading of the allele, the variant, the model or the standard error."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import carvejax as cj

METAL = "MarkerName Allele1 Allele2 Effect StdErr; rs1 a g .1 .04; rs2 a g .1 .04"


def parse_table(text):
    header, *rows = (line.split() for line in text.split(";"))
    return pd.DataFrame(rows, columns=header)


def carve_tables(discovery, replication=METAL, **options):
    return cj.carve_gwas(parse_table(discovery), parse_table(replication), **options)


@pytest.mark.parametrize(
    "discovery",
    [
        "SNP REF ALT effectAllele BETA SE; rs1 A G A .12 .02",
        "SNP A1 A2 coded_allele BETA SE; rs1 G A A .12 .02",
        "SNP REF ALT ancestral_allele imputed BETA SE; rs1 G A G F .12 .02",
        "MarkerID Allele1 Allele2 BETA SE; rs1 G A .12 .02",
        "SNP Allele1 Allele2 BETA SE p.value; rs1 G A .12 .02 2e-9",
        "SNP Allele1 Allele2 Freq1 BETA SE P-value; rs1 A G .3 .12 .02 2e-9",
    ],
)
def test_effect_allele_is_recognised(discovery):
    row = carve_tables(discovery).variants.loc["rs1"]
    assert row[["effect_allele", "other_allele", "replication_beta"]].tolist() == ["A", "G", 0.1]


@pytest.mark.parametrize(
    ("discovery", "column"),
    [
        ("SNP REF ALT risk_allele BETA SE; rs1 A G A .12 .02", "risk_allele"),
        ("SNP Allele1 Allele2 BETA SE; rs1 G A .12 .02", "Allele2"),
        ("SNP A1 A2 A2_FREQ BETA SE; rs1 G A .3 .12 .02", "A2"),
    ],
)
def test_ambiguous_effect_allele_requires_role(discovery, column):
    with pytest.raises(cj.InputError, match=f"'effect_allele': '{column}'"):
        carve_tables(discovery)
    row = carve_tables(discovery, discovery_columns={"effect_allele": column}).variants.loc["rs1"]
    assert row[["effect_allele", "other_allele", "replication_beta"]].tolist() == ["A", "G", 0.1]


def test_indel_without_reference_allele_or_shared_id_is_excluded():
    with pytest.raises(cj.InputError, match=r"\(1 ambiguous indel\); give both files the reference allele"):
        carve_tables(
            "chrom pos ref alt beta se; 1 100 T TG .12 .02",
            "CHR BP ALLELE1 ALLELE0 BETA SE; 1 100 T TG -.12 .04; 1 100 TG T .01 .04",
        )


def test_coded_indels_match_by_shared_id_with_alleles():
    table = "SNP A1 A2 BETA SE; 1:100:T:TG {} .02"
    result = carve_tables(table.format("I D .12"), table.format("D I -.1"))
    assert result.variants["replication_beta"].tolist() == [0.1]


@pytest.mark.parametrize(
    ("discovery", "cause"),
    [
        ("ID REF ALT A1 BETA SE; rs1 G A A .12 .02; rs2 G A,C G .12 .02", "several ALT alleles"),
        (
            "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT height; 1 1 rs1 G A . . . ES:SE .12:.02;"
            "1 2 rs2 G A,C . . . ES:SE .3,-.2:.02,.02",
            "several ALT alleles",
        ),
        ("SNP A1 A2 BETA SE CONVERGE; rs1 A G .12 .02 1; rs2 A G .12 .02 0", "the fit failed"),
    ],
)
def test_unusable_row_is_skipped_and_counted(discovery, cause):
    result = carve_tables(discovery)
    assert result.variants.index.tolist() == ["rs1"]
    assert [count for name, count in result.counts.items() if cause in name] == [1, 0]


def test_rows_of_different_traits_do_not_match():
    table = "trait SNP EA OA BETA SE; {} rs1 A G .12 .02; {} rs2 A G .12 .02"
    result = carve_tables(table.format("BMI", "LDL"), table.format("ldl", "ldl"))
    assert result.excluded["reason"].to_dict() == {"rs1": "unreplicated"}
    assert len(carve_tables(table.format("LDL", "LDL"), table.format("ldl_c", "ldl_c"))) == 2
    with pytest.raises(cj.InputError, match="'trait' has several traits"):
        carve_tables(table.format("BMI", "LDL"))


@pytest.mark.parametrize("column", ["N_case", "Z_STAT"])
def test_linear_effects_are_not_pooled_with_log_odds_ratios(column):
    table = "SNP A1 A2 BETA SE {}; rs1 A G .12 .02 6"
    with pytest.raises(cj.InputError, match="from a linear model"):
        carve_tables(table.format("T_STAT"), table.format(column))


def test_pvalue_refines_rounded_interval():
    discovery = (
        "SNP EA OA OR L95 U95 P; rs1 A G 1.03 1.03 1.04 1e-12; rs2 A G 1.05 1.03 1.07 2e-9;"
        "rs3 A G 1.04 1.03 1.05 NA; rs4 A G 1.05 1.03 1.07 2e-9"
    )
    replication = (
        "SNP EA OA OR L95 U95 P; rs1 A G 1.01 0.98 1.04 .5; rs2 A G 1.03 1.00 1.06 NA;"
        "rs3 A G 1.03 1.00 1.06 NA; rs4 A G 1.04 1.03 1.05 1e-9"
    )
    result = carve_tables(discovery, replication)
    z = result.variants["discovery_beta"] / result.variants["discovery_se"]
    np.testing.assert_allclose(z[["rs1", "rs2"]], stats.norm.isf([5e-13, 1e-9]), atol=4.5e-4)
    expected_se = np.log([1.04 / 0.98, 1.06]) / (2 * stats.norm.isf(0.025))
    np.testing.assert_allclose(result.variants["replication_se"], expected_se)
    assert result.excluded["reason"].to_dict() == {"rs3": "imprecise", "rs4": "imprecise"}


def test_stated_standard_error_is_not_replaced():
    discovery = "SNP EA OA BETA SE LOG10P; rs1 A G 0.08 0.01 7.52; rs2 A G 0.06 0.01 4.70"
    assert carve_tables(discovery).variants["discovery_se"].tolist() == [0.01, 0.01]


def test_multiallelic_site_is_used_only_if_its_omitted_allele_is_ref():
    rows = "rs1 G A,C A .12 .02; rs1 G A,C C .13 .02; rs2 G A,C A .12 .02; rs2 G A,C G .001 .02"
    result = carve_tables(f"ID REF ALT A1 BETA SE; {rows}")
    assert result.variants.index.tolist() == ["rs1"]
    assert [count for name, count in result.counts.items() if "several ALT" in name] == [2, 0]


def test_file_filtered_at_large_z_is_rejected():
    row_count = 19
    quantiles = (np.arange(row_count) + 0.5) / row_count
    table = pd.DataFrame({"SNP": [f"rs{i}" for i in range(row_count)], "EA": "A", "OA": "G", "SE": 1.0})
    replication = table.assign(BETA=12.0)
    with pytest.raises(cj.InputError, match="already filtered"):
        cj.carve_gwas(table.assign(BETA=stats.truncnorm.ppf(quantiles, 1, np.inf, 8.3)), replication)
    assert len(cj.carve_gwas(table.assign(BETA=stats.norm.ppf(quantiles, 12)), replication)) == row_count
