import numpy as np
import pytest
from statsmodels.stats.multitest import multipletests

import carvejax as cj

METHODS = pytest.mark.parametrize(("adjust", "reference"), [("holm", "holm"), ("bh", "fdr_bh")])


@METHODS
def test_adjusted_pvalues_match_statsmodels_with_ties(adjust, reference):
    estimates = np.random.default_rng(0).normal(0, 3, 60).round()
    fit = cj.carve_summaries(estimates, 1.0, estimates, 1.0, cj.Threshold(0.5))
    for options in ({}, {"alternative": "greater", "null": 1.0}):
        summary = fit.summary(adjust=adjust, **options)
        expected = multipletests(summary["pvalue"], method=reference)[1]
        np.testing.assert_allclose(summary["adjusted_pvalue"], expected, rtol=1e-12)
        assert summary.iloc[:, :-1].equals(fit.summary(**options))


@METHODS
def test_batch_is_adjusted_within_each_response(batch, adjust, reference):
    summary = batch.summary(adjust=adjust)
    assert summary.groupby("response").size().max() > 1
    for _, rows in summary.groupby("response"):
        expected = multipletests(rows["pvalue"], method=reference)[1]
        np.testing.assert_allclose(rows["adjusted_pvalue"], expected, rtol=1e-12)


def test_describe_shows_adjusted_pvalues_at_the_level_of_the_summary(fit):
    summary = fit.summary(0.9, adjust="holm")
    text = fit.describe(summary=summary)
    assert text == fit.describe(0.9, adjust="holm")
    assert (
        "carved 90%" in text and "Holm pvalue" in text and f"{summary['adjusted_pvalue'].max():.2g}" in text
    )


def test_adjust_is_validated_and_accepts_an_empty_selection():
    empty = cj.carve_summaries([0.1], 1.0, [0.1], 1.0)
    assert empty.summary(adjust="bh")["adjusted_pvalue"].empty
    with pytest.raises(cj.InputError, match=r"adjust must be .*holm.*bh"):
        empty.summary(adjust="fdr")
