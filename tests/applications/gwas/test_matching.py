import numpy as np
import pandas as pd
import pytest

import carvejax as cj

COMPLEMENT = str.maketrans("ACGT", "TGCA")
INTERVAL_COLUMNS = ["estimate", "lower", "upper"]


def swap_alleles(table, rows):
    recoded = table.assign(
        effect_allele=table["other_allele"],
        other_allele=table["effect_allele"],
        beta=-table["beta"],
        effect_allele_frequency=1 - table["effect_allele_frequency"],
    )
    return pd.concat([recoded.loc[rows], table.drop(rows)]).sort_index()


def flip_strand(table, rows):
    table = table.copy()
    for column in ("effect_allele", "other_allele"):
        table.loc[rows, column] = table.loc[rows, column].str.translate(COMPLEMENT)
    return table


def replace_cells(table, row, **cells):
    table = table.copy()
    table.loc[row, list(cells)] = list(cells.values())
    return table


@pytest.mark.parametrize("rule", [cj.Threshold(4.0), cj.BH(0.2), cj.TopK(7)])
def test_result_is_invariant_to_allele_coding_and_row_order(study, rule):
    expected = cj.carve_gwas(*study, rule).summary()
    fresh = flip_strand(swap_alleles(study[1], list(range(0, 60, 2))), list(range(0, 60, 3)))
    fresh = fresh.assign(other_allele=fresh["other_allele"].str.lower(), rsid=" " + fresh["rsid"].str.upper())
    pilot = swap_alleles(study[0], list(range(0, 60, 5))).sample(frac=1, random_state=0)
    actual = cj.carve_gwas(pilot, fresh.sample(frac=1, random_state=1), rule, match="name").summary()
    assert actual.index.tolist() == expected.index.tolist()
    is_swapped = (actual["effect_allele"] != expected["effect_allele"]).to_numpy()[:, None]
    assert is_swapped.any()
    aligned_limits = np.where(is_swapped, -actual[["estimate", "upper", "lower"]], actual[INTERVAL_COLUMNS])
    np.testing.assert_allclose(aligned_limits, expected[INTERVAL_COLUMNS], atol=1e-10)


def test_variants_match_by_position(study):
    expected = cj.carve_gwas(*study).summary()[INTERVAL_COLUMNS]
    chromosome = "chr" + study[1]["chromosome"].astype(str).replace("23", "X")
    positions_in_names = study[1].assign(
        rsid=chromosome + ":" + study[1]["base_pair_location"].astype(str) + ":A:C"
    )
    for fresh in (
        study[1].drop(columns="rsid").assign(chromosome=chromosome),
        positions_in_names.iloc[:, 2:],
    ):
        pd.testing.assert_frame_equal(cj.carve_gwas(study[0], fresh).summary()[INTERVAL_COLUMNS], expected)


def test_different_rsids_at_one_position_do_not_match(study):
    fresh = replace_cells(study[1], 0, rsid="rs999")
    assert cj.carve_gwas(study[0], fresh).excluded["reason"].to_dict() == {"rs0": "unreplicated"}
    assert cj.carve_gwas(study[0], fresh, match="position").excluded.empty


def test_each_excluded_hit_has_reason(study):
    pilot, fresh = study
    third_allele = fresh.loc[[7]].assign(other_allele="A", beta=3.0)
    pilot = pd.concat([pilot, pilot.loc[[3]].assign(beta=0.0), pilot.loc[[5]]])
    fresh = replace_cells(replace_cells(fresh.drop(0), 1, other_allele="AT"), 8, beta=np.nan)
    fresh = pd.concat(
        [fresh, fresh.loc[[2]].assign(beta=0.5), swap_alleles(fresh.loc[[6]], [6]), third_allele]
    )
    result = cj.carve_gwas(pilot, fresh)
    assert result.excluded["reason"].to_dict() == {
        "rs0": "unreplicated",
        "rs1": "mismatched",
        "rs2": "duplicated",
        "rs3": "duplicated",
        "rs8": "unreplicated",
    }
    expected = cj.carve_gwas(*study).summary().drop(result.excluded.index)
    pd.testing.assert_frame_equal(result.summary()[INTERVAL_COLUMNS], expected[INTERVAL_COLUMNS])
    assert (result.counts["hits"], result.counts["hits excluded: duplicated"], len(result)) == (12, 2, 7)


@pytest.mark.parametrize(
    ("strands_differ", "frequency", "rule", "sign"),
    [
        (False, np.nan, "infer", 1),
        (False, 0.8, "infer", None),
        (True, 0.2, "infer", None),
        (True, 0.8, "infer", None),
        (False, 0.8, "frequency", None),
        (True, 0.2, "frequency", 1),
        (True, 0.8, "frequency", -1),
        (True, 0.47, "frequency", None),
        (True, 0.8, "keep", 1),
        (False, 0.2, "drop", None),
    ],
)
@pytest.mark.filterwarnings("ignore::carvejax.CarvingWarning")
def test_palindromic_strand_inference(study, strands_differ, frequency, rule, sign):
    pilot, fresh = (replace_cells(table, 0, other_allele="T") for table in study)
    fresh = flip_strand(
        replace_cells(fresh, 0, effect_allele_frequency=frequency), [40] if strands_differ else []
    )
    for table in (fresh, swap_alleles(fresh, [0])):
        result = cj.carve_gwas(pilot, table, palindromic=rule)
        if sign is None:
            assert result.excluded["reason"].to_dict() == {"rs0": "palindromic"}
        else:
            assert result.variants.loc["rs0", "replication_beta"] == sign * fresh.loc[0, "beta"]


def test_matching_with_missing_allele_columns(study):
    expected = cj.carve_gwas(*study).summary()[INTERVAL_COLUMNS]
    one_allele = swap_alleles(study[1], [0, 1]).drop(columns="other_allele")
    no_alleles = study[1].drop(columns=["effect_allele", "other_allele"])
    pd.testing.assert_frame_equal(cj.carve_gwas(study[0], one_allele).summary()[INTERVAL_COLUMNS], expected)
    pd.testing.assert_frame_equal(
        cj.carve_gwas(study[0], no_alleles, aligned=True).summary()[INTERVAL_COLUMNS], expected
    )
    with pytest.raises(cj.InputError, match="aligned=True"):
        cj.carve_gwas(study[0], no_alleles)


def test_identical_or_unmatched_stages_are_rejected(study):
    with pytest.raises(cj.InputError, match="same estimates"):
        cj.carve_gwas(study[0], study[0])
    with pytest.raises(cj.InputError, match="genome builds"):
        cj.carve_gwas(study[0], study[1].drop(columns="rsid").assign(base_pair_location=1))


def test_files_without_alleles_need_aligned(study):
    stages = [table.drop(columns=["effect_allele", "other_allele"]) for table in study]
    with pytest.raises(cj.InputError, match="aligned=True"):
        cj.carve_gwas(*stages)
    assert len(cj.carve_gwas(*stages, aligned=True)) == 12


# The discovery's and the replication's effect, other and reference alleles, whether they share an rsID,
# and the sign of the aligned effect.
INDEL_CASES = [
    ("TG T OA", "T TG OA", False, None),
    ("TG T OA", "T TG OA", True, None),
    ("TG T OA", "TG T EA", True, None),
    ("TG T OA", "T TG EA", False, -1),
    ("TG T NA", "T TG NA", False, None),
    ("TG T NA", "T TG NA", True, -1),
    ("TG T NA", "TG T NA", False, 1),
    ("TG T OA", "TG T NA", False, None),
    ("TG T OA", "TG T NA", True, 1),
    ("TG T NA", "TGG TG NA", True, 1),
    ("TG T NA", "TGG T NA", True, None),
    ("TG T OA", "I D NA", True, 1),
    ("TG T OA", "D I NA", False, None),
    ("TG T OA", "D I NA", True, -1),
    ("TG T OA", "I R NA", False, 1),
    ("TG T OA", "D R NA", False, None),
    ("TG T OA", "- G NA", True, -1),
    ("TG T OA", "GGG - NA", True, None),
    ("TG T OA", "T - NA", True, None),
    ("TCA T OA", "AC - NA", True, 1),
    ("I D NA", "D I2 NA", True, -1),
    ("A G NA", "I D NA", True, None),
    ("T NA NA", "T TG NA", False, None),
    ("NA NA NA", "NA NA NA", True, None),
]


def test_indels_match_only_the_same_variant(study):
    stages = [table.assign(ref_allele="OA", effect_allele_frequency=np.nan) for table in study]
    for row, (*alleles, is_named, _) in enumerate(INDEL_CASES):
        for table, cells in zip(stages, alleles, strict=True):
            table.loc[row, ["effect_allele", "other_allele", "ref_allele"]] = cells.split()
        stages[1].loc[row, "rsid"] = f"rs{row}" if is_named else "NA"
    stages[0]["beta"], stages[1]["beta"] = 0.1, 0.02
    with pytest.warns(cj.CarvingWarning):
        effects = cj.carve_gwas(*stages, cj.Threshold(5.0)).variants["replication_beta"]
    actual = [effects.get(f"rs{row}", 0) / 0.02 for row in range(len(INDEL_CASES))]
    assert actual == [case[-1] or 0 for case in INDEL_CASES]


def test_reference_allele_in_id_separates_insertion_from_deletion(study):
    def add_indels(table, betas):
        rows = table.loc[[0, 0]].assign(effect_allele=["TG", "T"], other_allele=["T", "TG"], beta=betas)
        rows = rows.assign(variant_id=["1_10000000_T_TG", "1_10000000_TG_T"])
        return pd.concat([rows, table.drop(0)])

    variants = cj.carve_gwas(add_indels(study[0], [0.1, 0.09]), add_indels(study[1], [0.11, 0.08])).variants
    assert variants.loc["rs0", "replication_beta"].tolist() == [0.11, 0.08]


def test_rsids_match_within_lists_and_composite_ids(study, expected):
    patterns = ["{}:1000:A:G", "rs777,{}", "{};rs888", "rs777,rs888,{}", "1:5:A:G;{}", "{}_A_G"]
    names = [patterns[index % 6].format(name) for index, name in enumerate(study[1]["rsid"])]
    actual = cj.carve_gwas(study[0], study[1].assign(rsid=names), match="name").variants
    pd.testing.assert_frame_equal(actual, expected)
    actual = cj.carve_gwas(study[0].assign(rsid=names), study[1], match="name").variants
    assert sorted(actual["replication_beta"]) == sorted(expected["replication_beta"])


def test_sex_and_mitochondrial_chromosome_codes_match(study):
    pilot, fresh = (table.drop(columns="rsid").astype({"chromosome": str}) for table in study)
    pilot.loc[:6, "chromosome"] = ["X", "XY", "MT", "chrM", "26", "MT", "X"]
    fresh.loc[:6, "chromosome"] = ["25", "25", "26", "25", "25", "X", "Y"]
    pilot.loc[:6, "base_pair_location"] = fresh.loc[:6, "base_pair_location"] = np.arange(1000, 1007)
    assert sorted(cj.carve_gwas(pilot, fresh).excluded["position"]) == [1005, 1006]


def test_chance_matches_between_genome_builds_are_rejected(study):
    fresh = study[1].drop(columns="rsid")
    fresh[["effect_allele", "other_allele"]] = np.roll(fresh[["effect_allele", "other_allele"]], 1, axis=0)
    with pytest.raises(cj.InputError, match="genome builds probably differ"):
        cj.carve_gwas(study[0], fresh)


def test_dominant_effect_is_not_negated_on_swap(study):
    result = cj.carve_gwas(study[0].assign(TEST="DOM"), swap_alleles(study[1], [3]), test="DOM")
    assert result.excluded["reason"].to_dict() == {"rs3": "non-additive"}


def test_effects_on_opposite_alleles_throughout_are_rejected(study):
    with pytest.raises(cj.InputError, match="opposite sign"):
        cj.carve_gwas(study[0], study[1].assign(beta=-study[1]["beta"]))


def test_flipped_file_with_one_allele_leaves_out_palindromic_variant(study):
    pilot, fresh = (replace_cells(table, 0, other_allele="T") for table in study)
    fresh = flip_strand(fresh, list(range(0, 60, 2))).drop(columns="other_allele")
    assert cj.carve_gwas(pilot, fresh).excluded.loc["rs0", "reason"] == "palindromic"
