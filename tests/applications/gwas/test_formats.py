import csv
import gzip

import numpy as np
import pandas as pd
import polars as pl
import pytest

import carvejax as cj

RESULT_COLUMNS = ["estimate", "lower", "upper", "pvalue"]


def format_ssf(table):
    ids = table["chromosome"].astype(str) + "_" + table["base_pair_location"].astype(str)
    return table.assign(variant_id=ids, beta=np.nan, odds_ratio=np.exp(table["beta"])).to_csv(
        sep="\t", index=False, na_rep="#NA"
    )


def format_plink(table, logistic=False):
    a1_is_ref = np.arange(len(table)) % 3 == 0
    rows = pd.DataFrame(
        {
            "#CHROM": table["chromosome"].astype(str).replace("23", "X"),
            "POS": table["base_pair_location"],
            "ID": table["rsid"],
            "REF": table["effect_allele"].where(a1_is_ref, table["other_allele"]),
            "ALT": table["other_allele"].where(a1_is_ref, table["effect_allele"]),
            "A1": table["effect_allele"],
            "TEST": "ADD",
            "OR" if logistic else "BETA": np.exp(table["beta"]) if logistic else table["beta"],
            "LOG(OR)_SE" if logistic else "SE": table["standard_error"],
            "ERRCODE": ".",
        }
    )
    covariate = rows.assign(TEST="AGE", **{rows.columns[7]: 5.0})
    failed = rows.head(1).assign(
        ID="rs900", POS=5, ERRCODE="CONST_OMITTED_ALLELE", **{rows.columns[7]: np.nan}
    )
    return pd.concat([rows, covariate, failed]).sort_index().to_csv(sep="\t", index=False, na_rep="NA")


def format_regenie(table):
    names = ["CHROM", "GENPOS", "ALLELE1", "ALLELE0", "A1FREQ", "ID", "BETA", "SE"]
    rows = table.set_axis(names, axis=1).assign(TEST="ADD", EXTRA="NA")
    failed = rows.head(1).assign(ID="rs900", GENPOS=5, BETA=9.0, EXTRA="TEST_FAIL")
    return pd.concat([rows, failed]).to_csv(sep=" ", index=False)


def format_metal(table):
    columns = [
        table["rsid"],
        table["effect_allele"].str.lower(),
        table["other_allele"].str.lower(),
        table["beta"],
    ]
    names = ["MarkerName", "Allele1", "Allele2", "Effect"]
    rows = pd.concat(columns, axis=1, keys=names).assign(StdErr=table["standard_error"], Direction="+?-")
    return rows.to_csv(sep="\t", index=False)


def format_saige(table):
    names = ["CHR", "POS", "Allele2", "Allele1", "AF_Allele2", "MarkerID", "BETA", "SE"]
    return table.set_axis(names, axis=1).to_csv(sep="\t", index=False)


def format_spreadsheet(table):
    lines = table.rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False).splitlines()
    return "\r\n".join(["\ufeffResults;;;;;;;", "", *lines[:4], ";;;;;;;", " ", *lines[4:], ""])


FORMATTERS = {
    "ssf.tsv": format_ssf,
    "ssf.tsv.gz": format_ssf,
    "a.glm.linear": format_plink,
    "a.glm.logistic.hybrid": lambda table: format_plink(table, logistic=True),
    "a.regenie.gz": format_regenie,
    "it's [1].tbl": format_metal,
    "saige.txt": format_saige,
    "typeset.tsv": lambda table: table.to_csv(sep="\t", index=False).replace("\t-", "\t\u2212"),
    "spaces over tabs.txt": lambda table: table.to_csv(sep="\t", index=False).replace("\t", " ", 7),
    "padded.txt": lambda table: table.to_string(index=False, float_format="{:.17g}".format),
    "saved.csv": format_spreadsheet,
    "quoted.tsv": lambda table: table.to_csv(sep="\t", index=False, quoting=csv.QUOTE_ALL),
}


def write_file(directory, name, text):
    directory.mkdir(exist_ok=True)
    (directory / name).write_bytes(gzip.compress(text.encode()) if name.endswith("gz") else text.encode())
    return directory / name


@pytest.fixture(scope="module")
def expected_summary(study):
    return cj.carve_gwas(*study).summary()


@pytest.mark.parametrize("name", FORMATTERS)
def test_each_format_is_read_in_either_stage(study, expected_summary, tmp_path, name):
    discovery, replication = (
        write_file(tmp_path / str(index), name, FORMATTERS[name](table)) for index, table in enumerate(study)
    )
    for stages in ((discovery, study[1]), (study[0], replication)):
        actual = cj.carve_gwas(*stages).summary()
        pd.testing.assert_frame_equal(actual[RESULT_COLUMNS], expected_summary[RESULT_COLUMNS], rtol=1e-9)
        assert actual["effect_allele"].tolist() == expected_summary["effect_allele"].tolist()


def test_parquet_workbook_and_polars_match_pandas(study, expected_summary, tmp_path):
    cj.write_table(study[0], tmp_path / "a.parquet")
    study[1].to_excel(tmp_path / "b.xlsx", index=False)
    for replication in (
        tmp_path / "b.xlsx",
        pl.DataFrame(study[1].to_dict("list")),
        study[1].set_index("rsid"),
    ):
        pd.testing.assert_frame_equal(
            cj.carve_gwas(tmp_path / "a.parquet", replication).summary(), expected_summary
        )


def test_plink_rows_are_counted_and_ratios_shown(study, tmp_path):
    result = cj.carve_gwas(
        write_file(tmp_path, "a.glm.logistic", format_plink(study[0], logistic=True)), study[1]
    )
    assert list(result.counts.values())[:4] == [60, 60, 1, 0]
    np.testing.assert_allclose(np.log(result.summary()["ratio_upper"]), result.fit.interval()[1])


def test_column_options_map_unknown_names(study, expected_summary):
    renamed = study[1].rename(
        columns={"beta": 'b"; DROP', "standard_error": "s e", "effect_allele": "tested"}
    )
    with pytest.raises(cj.InputError, match=r"replication_columns=\{'beta': 'COLUMN'\}"):
        cj.carve_gwas(study[0], renamed)
    columns = {"beta": 'B"; drop', "se": "s e"}
    with pytest.raises(cj.InputError, match="'tested' has alleles"):
        cj.carve_gwas(study[0], renamed, replication_columns=columns)
    actual = cj.carve_gwas(study[0], renamed, replication_columns=columns | {"effect_allele": "tested"})
    pd.testing.assert_frame_equal(actual.summary(), expected_summary)


@pytest.mark.parametrize("stage", [0, 1])
@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("oops\t0.01", "column 'beta' has 'oops' in the row of 'rs0'"),
        ("0.1\t-0.01", "column 'standard_error' has '-0.01' in the row of 'rs0'"),
        ("0.1", "the cells in the row of 'rs0' do not match the header"),
        ("0.1\t0.01\t7", "the cells in the row of 'rs0' do not match the header"),
    ],
)
def test_malformed_row_error_names_variant(study, tmp_path, stage, cells, message):
    text = study[stage].iloc[1:].to_csv(sep="\t", index=False) + f"1\t10000000\tA\tC\t0.2\trs0\t{cells}\n"
    stages = list(study)
    stages[stage] = write_file(tmp_path, "bad.tsv", text)
    with pytest.raises(cj.InputError, match=f"bad.tsv: {message}") as exception:
        cj.carve_gwas(*stages)
    assert exception.value.parameter == ("discovery", "replication")[stage]


def test_declared_thousands_separator_is_removed(study, expected_summary, tmp_path):
    pilot = study[0].assign(base_pair_location=study[0]["base_pair_location"].map("{:,}".format))
    file = cj.TableFile(write_file(tmp_path, "a.csv", pilot.to_csv(index=False)), thousands=",")
    pd.testing.assert_frame_equal(cj.carve_gwas(file, study[1]).summary(), expected_summary)


def test_position_with_thousands_separators_is_rejected(study):
    pilot = study[0].assign(base_pair_location=study[0]["base_pair_location"].map("{:,}".format))
    with pytest.raises(cj.InputError, match=r"'base_pair_location' has '\d0,000,000'"):
        cj.carve_gwas(pilot, study[1])


@pytest.mark.parametrize(
    ("name", "variant", "beta", "alleles"),
    [
        ("ssf_0000123.tsv", "1_869388_A_G", -0.016619, ("A", "G")),
        ("plink2_readme_excerpt.glm.linear", "rs6467145", 0.0343268, ("G", "A")),
        ("test_bin_out_firth_Y1.regenie", "3", -0.256723, ("1", "2")),
    ],
)
def test_real_program_outputs_are_parsed(shared_data, name, variant, beta, alleles):
    fresh = pd.DataFrame({"id": [variant], "ea": alleles[1], "oa": alleles[0], "beta": 0.01, "se": 1.0})
    row = cj.carve_gwas(shared_data / "formats" / name, fresh, cj.Threshold(1.0)).variants.loc[variant]
    assert (row["discovery_beta"], row["replication_beta"], row["effect_allele"]) == (beta, -0.01, alleles[0])
