import numpy as np
import pandas as pd
import pytest
from scipy import stats

import carvejax as cj

QUANTILE = stats.norm.isf(0.025)


def compute_pvalues(z):
    return 2 * stats.norm.sf(np.abs(z))


@pytest.fixture(scope="module")
def pilot(study):
    return (
        study[0].rename(columns={"standard_error": "se"}).assign(p=lambda t: compute_pvalues(t.beta / t.se))
    )


LEGITIMATE_CHANGES = {
    "rounding": lambda t: t.assign(beta=t.beta.round(2), se=0.01, p=t.p.map("{:.0e}".format)),
    "fixed decimals": lambda t: t.assign(p=t.p.map("{:.4f}".format)),
    "underflow": lambda t: t.assign(beta=t.beta * 9, p=compute_pvalues(9 * t.beta / t.se)),
    "floor": lambda t: t.assign(beta=t.beta * 9, p=compute_pvalues(9 * t.beta / t.se).clip(2.2e-16)).head(12),
    "t with 10 degrees of freedom": lambda t: t.assign(p=2 * stats.t.sf(abs(t.beta / t.se), 10), n=12).head(
        12
    ),
    "genomic control": lambda t: t.assign(p=compute_pvalues(t.beta / t.se / np.sqrt(1.9))),
    "saddlepoint": lambda t: t.assign(
        p=compute_pvalues(np.interp(abs(t.beta / t.se), [0, 2, 12], [0, 2, 8]))
    ),
    "minus log10 under the name p": lambda t: t.assign(p=-np.log10(t.p)),
    "natural log under the name p": lambda t: t.assign(p=np.log(t.p)),
    "interval of the ratio": lambda t: t.assign(
        ci_lower=np.exp(t.beta - QUANTILE * t.se).round(3), ci_upper=np.exp(t.beta + QUANTILE * t.se).round(3)
    ),
}


@pytest.mark.parametrize("change", LEGITIMATE_CHANGES)
@pytest.mark.filterwarnings("ignore::carvejax.CarvingWarning")
def test_legitimate_pvalues_pass(study, pilot, change):
    table = LEGITIMATE_CHANGES[change](pilot)
    result = cj.carve_gwas(table, study[1])
    assert len(result) == np.sum(compute_pvalues(table.beta / table.se) <= 5e-8) >= 12


@pytest.mark.parametrize(
    ("change", "columns"),
    [
        (lambda t: t.assign(beta=np.exp(t.beta)), {"ratio": "beta"}),
        (lambda t: t.assign(beta=np.exp(t.beta)).drop(columns="p"), {"ratio": "beta"}),
        (
            lambda t: t.assign(OR=np.exp(t.beta), se=t.se * np.exp(t.beta)).drop(columns="beta"),
            {"ratio_se": "se"},
        ),
        (
            lambda t: t.assign(
                se=t.se * np.exp(t.beta),
                L95=np.exp(t.beta - QUANTILE * t.se),
                U95=np.exp(t.beta + QUANTILE * t.se),
            ).drop(columns="p"),
            {"ratio_se": "se"},
        ),
    ],
)
def test_misread_scale_error_names_role_that_corrects_it(study, pilot, expected, change, columns):
    with pytest.raises(cj.InputError) as exception:
        cj.carve_gwas(change(pilot), study[1])
    assert f"discovery_columns={columns}" in str(exception.value)
    actual = cj.carve_gwas(change(pilot), study[1], discovery_columns=columns).variants
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize("factor", [0.5, 1.96, 0.0115])
def test_wrong_standard_errors_are_rejected_in_either_stage(study, pilot, factor):
    for stages in (
        (pilot.assign(se=pilot.se * factor), study[1]),
        (study[1], pilot.assign(se=pilot.se * factor)),
    ):
        with pytest.raises(cj.InputError, match=r"contradicts column 'p'.*ignore_pvalues=True"):
            cj.carve_gwas(*stages)


def test_ignore_pvalues_skips_check(study, pilot):
    assert len(cj.carve_gwas(pilot.assign(p=0.5), study[1], ignore_pvalues=True)) == 12


def test_interval_level_comes_from_header_and_is_checked(study, pilot):
    half_width = stats.norm.isf(0.05) * pilot.se
    table = pilot.assign(lower=pilot.beta - half_width, upper=pilot.beta + half_width).drop(columns="se")
    with pytest.raises(cj.InputError, match="limit of a 90% interval"):
        cj.carve_gwas(table, study[1])
    result = cj.carve_gwas(
        table.rename(columns={"lower": "L90"}), study[1], discovery_columns={"lower": "L90"}
    )
    np.testing.assert_allclose(result.variants["discovery_se"], 0.0115)


def test_hit_that_its_pvalue_contradicts_is_excluded(study, pilot):
    result = cj.carve_gwas(pilot.assign(beta=pilot.beta.mask(pilot.index == 30, 0.5)), study[1])
    assert result.excluded["reason"].to_dict() == {"rs30": "inconsistent"}
