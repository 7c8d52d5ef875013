"""Labelled arguments match by label or fail, and sort order never decides the event."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import carvejax as cj
from carvejax.data.binary import encode_binary

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(160, 5)), [f"id{row}" for row in range(160)], list("abcde"))
Y = X.a - X.b + RNG.normal(size=160)
IS_CASE, PILOT = Y > 0, pd.Series(np.arange(160) % 4 > 0, X.index)
TIMES = np.ceil(100 * np.exp(-Y))


def shuffle_rows(value):
    return value.sample(frac=1, random_state=1)


def run_lasso(*arguments, **options):
    return cj.carve_lasso(*arguments, **{"method": "bivariate"} | options)


def assert_same_summary(actual, expected):
    assert len(expected)
    pd.testing.assert_frame_equal(actual.summary(), expected.summary(), rtol=1e-6)


@pytest.mark.parametrize("name", ["y", "pilot", "offset", "groups", "event"])
def test_row_arguments_are_matched_by_label(name):
    arguments = {"y": TIMES, "pilot": PILOT, "offset": 0.3 * X.c, "event": X.e < 1, "family": "cox"}
    arguments["groups"] = pd.Series(np.arange(160) % 80, X.index)
    expected = run_lasso(X, **arguments)
    assert_same_summary(run_lasso(X, **arguments | {name: shuffle_rows(arguments[name])}), expected)
    with pytest.raises(cj.InputError, match=f"{name} cannot be matched by label.*lacks 'id3'"):
        run_lasso(X, **arguments | {name: arguments[name].rename({"id3": "other"})})


def test_sorted_frame_keeps_its_effects():
    X_default, y, pilot = (value.reset_index(drop=True) for value in (X, Y, PILOT))
    assert_same_summary(run_lasso(X_default.sort_values("b"), y, pilot), run_lasso(X, Y, PILOT))
    # A frame with the default index may have lost labels that y still has.
    with pytest.raises(cj.InputError, match=r"y.sort_index\(\) to match by label"):
        run_lasso(X_default, shuffle_rows(y))
    assert_same_summary(run_lasso(pl.DataFrame(X.to_dict("list")), Y, PILOT), run_lasso(X, Y, PILOT))


def test_repeated_labels_match_only_in_the_same_order():
    index = np.arange(160) // 2
    assert len(run_lasso(X.set_axis(index), Y.set_axis(index))) >= 2
    with pytest.raises(cj.InputError, match="is repeated"):
        run_lasso(X.set_axis(index), Y.set_axis(index[::-1]))


def test_batch_matches_rows_and_response_columns():
    responses, offsets = pd.DataFrame({"u": Y, "v": X.c + Y}), pd.DataFrame({"u": X.d, "v": X.e})
    batch = cj.carve_lasso_batch(
        X, shuffle_rows(responses), offset=shuffle_rows(offsets)[["v", "u"]], method="bivariate"
    )
    assert_same_summary(batch["v"], run_lasso(X, responses.v, offset=X.e))
    numbered = cj.carve_lasso_batch(X, responses.set_axis([1, 2], axis=1), method="bivariate")
    assert_same_summary(numbered[2], run_lasso(X, responses.v))
    with pytest.raises(KeyError, match="name of one response and the position of another"):
        numbered[1]


def test_column_options_are_matched_by_name():
    weights, numbers = pd.Series([np.inf, 1, 0, 1, 1], X.columns), [4, 2, 0, 1, 3]
    expected = run_lasso(X, Y, penalty_weights=weights.to_numpy())
    assert_same_summary(run_lasso(X, Y, penalty_weights=weights[::-1]), expected)
    numbered = run_lasso(
        X.set_axis(numbers, axis=1), Y, penalty_weights=weights.set_axis(numbers).sort_index()
    )
    assert numbered.selected.tolist() == expected.selected.tolist()
    assert_same_summary(run_lasso(X, Y, keep=(weights == 1)[::-1]), run_lasso(X, Y, keep=["b", "d", "e"]))


def test_contrasts_and_nulls_are_matched_by_name():
    fit = run_lasso(X, Y, penalty=0.4)
    assert fit.names.tolist() == ["a", "b"]
    weights = pd.Series({"b": 2.0, "a": -1.0})
    for labelled in (weights, weights.to_frame("gap").T):
        np.testing.assert_allclose(fit.contrast(labelled).estimate, fit.contrast([-1, 2]).estimate)
    assert fit.contrast(weights.to_frame("gap").T).names.tolist() == ["gap"]
    np.testing.assert_allclose(fit.pvalue(pd.Series({"e": 5, "b": -1, "a": 1})), fit.pvalue([1, -1]))
    with pytest.raises(cj.InputError, match="null cannot be matched"):
        fit.summary(null=pd.Series({"a": 1, "c": 2}))


def test_summaries_match_default_index_and_corr_header():
    table = pd.DataFrame({"pilot": [4.0, 0.5, 2.5], "fresh": [3.5, 0.0, 1.5]})
    fit = cj.carve_summaries(table.pilot.sort_values(), 1, table.fresh, 1)
    assert fit.summary().split_estimate.to_dict() == {2: 1.5, 0: 3.5}
    corr, order = np.array([[1, 0.1, 0.8], [0.1, 1, 0.3], [0.8, 0.3, 1]]), [2, 0, 1]
    header_only = pd.DataFrame(corr[np.ix_(order, order)], columns=["z", "x", "y"])
    named, rule = table.set_axis(list("xyz")), cj.TopK(1)
    expected = cj.carve_summaries(named.pilot, 1, named.fresh, 1, rule, corr)
    assert_same_summary(cj.carve_summaries(named.pilot, 1, named.fresh, 1, rule, header_only), expected)
    by_names = cj.carve_summaries(table.pilot, 1, table.fresh, 1, rule, header_only, names=list("xyz"))
    assert_same_summary(by_names, expected)
    with pytest.raises(cj.InputError, match="corr cannot be matched"):
        cj.carve_summaries(named.pilot, 1, named.fresh, 1, rule, header_only.rename(columns={"x": "w"}))


def test_means_match_sigma_and_pilot():
    data, sigma = X * [1, 2, 3, 4, 5] + 1, pd.Series([1.0, 2, 3, 4, 5], X.columns)
    expected = cj.carve_means(data, PILOT.to_numpy(), sigma=sigma.to_numpy())
    assert_same_summary(cj.carve_means(data, shuffle_rows(PILOT), sigma=sigma[::-1]), expected)


def test_estimator_matches_labels_and_takes_any_random_state():
    def fit_coefficients(y, random_state):
        return cj.CarvedLasso(method="bivariate", random_state=random_state).fit(X, y).coef_

    expected = fit_coefficients(Y, np.random.RandomState(3))
    np.testing.assert_allclose(fit_coefficients(shuffle_rows(Y), np.random.RandomState(3)), expected)
    assert fit_coefficients(Y, None)[0] > 0.5


@pytest.mark.parametrize(
    ("event", "other"),
    [
        ("case", "control"), ("Yes", "No"), ("dead", "alive"), ("TRUE", "FALSE"), ("1", "0"), (1, -1),
        ("positive", "negative"), ("responder", "non-responder"), ("relapse", "no relapse"), (True, False),
    ],
)  # fmt: skip
def test_conventional_event_is_recognized(event, other):
    for values in ([event, other, None], pd.Series([event, other, None], dtype="category")):
        outcome = encode_binary("y", values)
        np.testing.assert_array_equal(outcome.values, [1, 0, np.nan])
        assert outcome.event_label == event


@pytest.mark.parametrize("pair", [("a", "b"), (1, 2), ("alive", "not alive"), ("high", "low")])
def test_other_pairs_need_event_label(pair):
    with pytest.raises(cj.InputError, match="event_label"):
        encode_binary("y", pair)
    assert encode_binary("y", pair, event_label=str(pair[0])).values.tolist() == [1, 0]
    with pytest.raises(cj.InputError, match="is not a value of y"):
        encode_binary("y", pair, event_label="absent")


def test_event_is_used_and_named():
    expected, labels = run_lasso(X, IS_CASE, family="binomial"), np.where(IS_CASE, "case", "control")
    ordered = pd.Categorical(np.where(IS_CASE, "high", "low"), ["low", "high"], ordered=True)
    for y in (ordered, pd.Series(ordered, X.index), pl.Series(list(ordered), dtype=pl.Enum(["low", "high"]))):
        assert_same_summary(run_lasso(X, y, family="binomial"), expected)
    fit = run_lasso(X, labels, family="binomial")
    assert_same_summary(fit, expected)
    assert fit.event_label == fit.summary().attrs["event"] == "case"
    for text in (str(fit), str(fit.contrast({"a": 1})), fit.plot().get_xlabel()):
        assert "outcome: case against control" in text
    flipped = run_lasso(X, labels, PILOT, family="binomial", event_label="control")
    np.testing.assert_allclose(flipped.estimate, -run_lasso(X, labels, PILOT, family="binomial").estimate)


def test_cox_takes_labels_and_durations():
    has_event = (X.e < 1).to_numpy()
    expected, durations = run_lasso(X, (TIMES, has_event), family="cox"), pd.to_timedelta(TIMES, unit="D")
    status = np.where(has_event, "dead", "alive")
    assert_same_summary(
        run_lasso(X, pd.DataFrame({"time": durations, "status": status}), family="cox"), expected
    )
    competing = np.where(has_event, 2, np.arange(160) % 2)
    assert_same_summary(run_lasso(X, (TIMES, competing), family="cox", event_label=2), expected)
    for times, message in (
        (durations.mask(X.index == "id5"), "Missing values.*row 5"),
        (TIMES.mask(X.index == "id5", -999), "at least 0, but is -999.0 at row 5"),
        (pd.Timestamp("2020-01-01") + durations, "datetime64"),
    ):
        with pytest.raises(cj.InputError, match=message):
            run_lasso(X, (times, has_event), family="cox")


@pytest.mark.parametrize(
    "values",
    [
        pd.Categorical(["case", "control"], ordered=True), pd.Series(["survivor", "non-survivor"]),
        pd.Series([0, 1], name="CNSR"), pd.Series([True, False], name="is_alive"),
    ],
)  # fmt: skip
def test_contradictory_event_needs_event_label(values):
    with pytest.raises(cj.InputError, match="event_label"):
        encode_binary("event", values, is_survival=True)
    assert encode_binary("event", values, values[0], is_survival=True).values.tolist() == [1, 0]


def test_nested_and_indirect_labels_are_matched():
    fit, levels = run_lasso(X, Y, penalty=0.4), pd.MultiIndex.from_product([range(12)] * 2, names=["u", "v"])
    np.testing.assert_allclose(
        fit.contrast([pd.Series({"b": 1, "a": 0}), {"a": 1}]).estimate, fit.estimate[::-1]
    )
    np.testing.assert_allclose(fit.pvalue(pl.DataFrame({"b": [-1], "a": [1]}))[0], fit.pvalue([1, -1]))
    weights = pd.Series([1, 1, 1, 1, np.inf], list("edcba")).to_frame()
    assert "a" not in run_lasso(X, Y, penalty_weights=weights).names
    X_nested, y = X[:144].set_axis(levels), Y[:144].set_axis(levels)
    assert_same_summary(run_lasso(X_nested, y.swaplevel().sort_index()), run_lasso(X_nested, y))
    with pytest.raises(cj.InputError, match="names has the labels of a Series"):
        cj.carve_summaries([3, 0], 1, pd.Series({"b": 0, "a": 3}), 1, names=["a", "b"])
    model = cj.CarvedLasso(PILOT, method="bivariate").fit(X, Y, groups=pd.Series(range(160), X.index))
    assert model.score(X, shuffle_rows(Y)) == model.score(X, Y) > 0.5


def test_row_numbers_are_left_out_unless_kept_and_blank_text_is_missing():
    frame = X.assign(y=Y).sort_values("y").reset_index(drop=True).reset_index()
    assert "index" not in run_lasso(frame, "y").names
    assert "index" in run_lasso(frame, "y", keep=["index"]).names
    with pytest.raises(cj.InputError, match=r"Missing values.*'sex'"):
        run_lasso(X.assign(sex=["F", "M", "", "F"] * 40), Y)
    with pytest.raises(cj.InputError, match="pairs of numbers"):
        run_lasso(X.assign(pressure=[f"{120 + row % 30}/80" for row in range(160)]), Y)


def test_collinear_full_model_names_the_column():
    rng = np.random.default_rng(0)
    X, Y = pd.DataFrame(rng.normal(size=(60, 2)), columns=["ldl", "hdl"]), rng.normal(size=(60, 2))
    X["total"], expected = X.ldl + X.hdl, "column 'total' is determined by the others"
    for analyze in (cj.carve_lasso, cj.carve_multisplit):
        with pytest.raises(cj.InputError, match=expected) as exception:
            analyze(X, Y[:, 0], target="full")
        assert exception.value.column == "total"
    with pytest.raises(cj.InputError, match=r"column 2 \(counting from 0\)"):
        cj.carve_lasso(X.to_numpy(), Y[:, 0], target="full")
    with pytest.warns(cj.CarvingWarning) as records:
        cj.carve_lasso_batch(X, Y, target="full")
    assert str(records[0].message).count(expected) == 1
