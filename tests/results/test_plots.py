import re

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
import statsmodels.formula.api as smf

import carvejax as cj

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def get_carved_limits(ax):
    return np.array(ax.collections[0].get_segments())[:, :, 0]


def get_labels(texts):
    return [text.get_text().replace("\N{MINUS SIGN}", "-") for text in texts]


def test_numeric_columns_are_per_standard_deviation_and_binary_ones_per_unit(fit, table):
    scales = [table[name].std() if name in ("dose", "rate", "noise") else 1.0 for name in fit.names]
    expected = fit.summary(0.9)[["estimate", "lower", "upper"]].mul(scales, axis=0).to_numpy()
    ax = fit.plot(0.9)
    np.testing.assert_allclose(get_carved_limits(ax), expected[:, 1:])
    cells = [re.findall(r"-?\d+\.\d+", text) for text in get_labels(ax.texts) if re.search(r"\d]", text)]
    np.testing.assert_allclose(np.array(cells, float), expected, atol=0.005)
    assert "per SD" in ax.get_xlabel() and "90%" in ax.get_xlabel()


def test_raw_units_are_drawn_on_the_given_axes(fit):
    ax = plt.subplots()[1]
    assert fit.plot(ax=ax, per_sd=False, baselines=False) is ax and len(ax.collections) == 1
    np.testing.assert_allclose(get_carved_limits(ax), np.transpose(fit.interval()))
    assert "per unit" in ax.get_xlabel() and "SD" not in ax.get_xlabel()


def test_levels_are_grouped_under_their_factor(fit):
    ax = fit.plot()
    ticks = [*ax.get_yticklabels(), *ax.get_yticklabels(minor=True)]
    labels = get_labels(sorted(ticks, key=lambda text: text.get_position()[1]))
    assert labels == ["dose", "site (vs east)", "north", "west", "rate", "smoker"]


def test_formula_terms_are_grouped_and_predicted(table):
    formula, options = "y ~ site * dose + bs(rate, df=3)", {"keep": ["site:dose", "bs(rate, df=3)"]}
    fit = cj.carve_formula(formula, table, **options)
    ax = fit.plot()
    assert get_labels(ax.get_yticklabels(minor=True)) == ["site (vs east)", "bs(rate, df=3)", "site:dose"]
    assert get_labels(ax.get_yticklabels()) == ["north", "west", "dose", "1", "2", "3", "north", "west"]
    expected = smf.ols(formula, table).fit().fittedvalues
    np.testing.assert_allclose(fit.predict(table[:3]), expected[:3])


def test_batch_rows_are_scaled_as_in_single_analyses(batch):
    response = batch.summary()["neg_log10_pvalue"].idxmax()[0]
    expected = get_carved_limits(batch[response].plot(most=1))
    np.testing.assert_allclose(get_carved_limits(batch.plot(most=1)), expected, rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-3, 0.1, 1.0])
@pytest.mark.parametrize("exponentiate", [False, True])
def test_ticks_are_plain_numbers_at_their_positions(unit, exponentiate):
    estimates = unit * np.array([4.0, -3.0])
    ax = cj.carve_summaries(estimates, unit, estimates, unit).plot(exponentiate=exponentiate)
    ticks, labels = ax.get_xticks(), get_labels(ax.get_xticklabels())
    assert all(re.fullmatch(r"-?\d+(\.\d+)?", label) for label in labels)
    assert not ax.get_xticklabels(minor=True)
    np.testing.assert_allclose(np.array(labels, float), ticks, atol=1e-12)
    assert 3 <= np.count_nonzero((ticks >= ax.get_xlim()[0]) & (ticks <= ax.get_xlim()[1])) <= 8


def test_very_long_interval_gets_arrows_and_does_not_set_the_limits():
    se = np.array([1.0, 1.0, 1000.0])
    ax = cj.carve_summaries(se * [4, -3, 2], se, se * [4, -3, 0], se).plot(baselines=False)
    assert np.ptp(ax.get_xlim()) < 15
    arrows = {line.get_marker(): line.get_xydata().tolist() for line in ax.lines}
    assert [arrows["<"], arrows[">"]] == [[[limit, 2]] for limit in ax.get_xlim()]


def test_long_names_and_formula_characters_stay_text_inside_the_figure():
    names = [r"cost $\bad$", "long name " * 30 + "end"]
    ax = cj.carve_summaries([3, 4], 1.0, [3, 4], 1.0, names=names).plot()
    ax.figure.draw_without_rendering()
    labels, box = get_labels(ax.get_yticklabels()), ax.get_tightbbox()
    assert labels[0] == names[0] and labels[1].endswith("end") and ax.bbox.width > 3 * ax.figure.dpi
    assert box.x0 >= 0 and box.x1 <= ax.figure.bbox.x1


@pytest.mark.parametrize(("target", "expected"), [("selected", "site"), ("full", "site (vs east)")])
def test_partly_selected_factor_has_its_reference_only_in_the_full_model(table, target, expected):
    X, y = table.drop(columns="y"), (table.site == "west") + table.y / 20
    for fit in (
        cj.carve_lasso(X, y, penalty=0.2, target=target),
        cj.carve_multisplit(X, y, 3, penalty=0.2, target=target),
    ):
        ax = fit.plot()
        assert len(ax.get_yticklabels()) == 1 and get_labels(ax.get_yticklabels(minor=True)) == [expected]
