import numpy as np
import pytest

import carvejax as cj
from bench.study_decay import compute_decay_table
from carvejax.simulate import paper_figure, paper_table


def test_selection_probability_decay_matches_proposition_4():
    table = compute_decay_table(scales=(16, 64, 256))
    deviations = (table.log_product - table.limit).abs()
    assert table.log_probability.iloc[-1] < -10_000
    assert deviations.is_monotonic_decreasing and deviations.iloc[-1] < 0.005


def test_figure_2_lengths_match_carve_lasso_and_count_empty_splits():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 10))
    y = 0.3 * X[:, 0] + rng.normal(size=80)
    lengths, figure = paper_figure(2, X=X, y=y, pilots=[0.5, 0.8], splits=8, penalty=0.3)
    assert lengths.groupby("pilot").split.nunique().tolist() == [8, 8]
    assert set(lengths.method) == {"carve", "split", "empty"}
    first_row = lengths.query("method == 'carve'").iloc[0]
    lower, upper = cj.carve_lasso(X, y, first_row.pilot, 0.3, seed=int(first_row.split)).interval(0.9)
    assert first_row.length == pytest.approx(upper[0] - lower[0])
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == ["0.5", "0.8"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: paper_table(7), "from 1 to 6"),
        (lambda: paper_table(1, recipe="paper"), "only for Tables 3 and 6"),
        (lambda: paper_figure(2), "requires X and y"),
    ],
)
def test_paper_functions_reject_invalid_arguments(call, message):
    with pytest.raises(cj.InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("number", "carved_lengths", "split_length"),
    [
        (1, [0.629, 0.605, 0.561], 0.658),
        (2, [0.604, 0.583, 0.539], 0.658),
        (4, [0.849, 0.776, 0.659], 0.950),
        (5, [0.782, 0.728, 0.614], 0.950),
    ],
)
def test_sequence_tables_match_exact_pivot_lengths(number, carved_lengths, split_length):
    table = paper_table(number, replicates=5000)
    assert list(table.errors[:15:3]) == ["normal", "exponential", "skewed", "mixture", "laplace"]
    assert list(table.method) == ["carve", "split", "naive"] * 15 and table.setting.is_monotonic_increasing
    carved, split = table[table.method == "carve"], table[table.method == "split"]
    np.testing.assert_allclose(carved.length[carved.errors == "normal"], carved_lengths, atol=0.006)
    np.testing.assert_allclose(split.length, split_length, atol=0.001)
    assert carved.coverage.between(0.87, 0.935).all() and (carved.length < split_length).all()
