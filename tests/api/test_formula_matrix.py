import pickle
import re

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest

import carvejax as cj
from carvejax.api.formula import evaluate_formula

ROW_COUNT = 120


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.normal(size=ROW_COUNT),
            "age": rng.integers(20, 80, ROW_COUNT),
            "dose": rng.normal(size=ROW_COUNT),
            "site": rng.choice(list("abc"), ROW_COUNT),
            "ward": rng.integers(1, 4, ROW_COUNT),
            "died": rng.integers(2, size=ROW_COUNT),
        },
        index=rng.permutation(ROW_COUNT) + 1000,
    )


def build_formula_data(formula, data, **options):
    return evaluate_formula(formula, data, globals(), **options)


@pytest.mark.parametrize(
    "terms",
    [
        "C(site) + bs(age, df=4) + np.exp(dose)",
        "(site + C(ward, Sum) + dose)^2",
        "site / poly(dose, 2) + scale(age)",
        "0 + C(site, Treatment('b')) + C(ward) + cr(age, df=3, constraints='center')",
    ],
)
def test_matrix_matches_formulaic_and_encoder_repeats_it(data, terms):
    matrix, y, options = build_formula_data(f"y ~ {terms}", data)
    expected = formulaic.model_matrix(terms, data)
    term_slices = {str(term): item for term, item in expected.model_spec.term_slices.items() if term != "1"}
    assert options == {"intercept": "Intercept" in expected} and y.equals(data["y"])
    assert matrix.labels == list(term_slices)
    for index, term_slice in enumerate(term_slices.values()):
        assert matrix.names[matrix.sources == index].tolist() == expected.columns[term_slice].tolist()
    np.testing.assert_allclose(matrix.values, expected[list(matrix.names)], atol=1e-12)
    encoder = pickle.loads(pickle.dumps(matrix.encoder))
    np.testing.assert_allclose(encoder(data.iloc[[7, 3], ::-1]), matrix.values[[7, 3]], atol=1e-12)
    polars_frame = pl.DataFrame(data.to_dict("list"))
    np.testing.assert_array_equal(
        build_formula_data(f"y ~ {terms}", polars_frame).matrix.values, matrix.values
    )


@pytest.mark.parametrize(
    "template",
    ["{site} * {ward} * dose", "{site} + {ward} - 1", "{site}:dose + {ward}:dose", "{site}:{ward}"],
)
def test_span_of_term_with_parents_is_independent_of_coding(data, template):
    def list_projections(**factors):
        matrix, _, options = build_formula_data("y ~ " + template.format(**factors), data)
        for index in range(len(matrix.labels)):
            columns = matrix.values[:, np.isin(matrix.sources, [index, *matrix.parents.get(index, ())])]
            columns = np.column_stack([columns, np.full(ROW_COUNT, float(options["intercept"]))])
            yield columns @ np.linalg.pinv(columns)

    np.testing.assert_allclose(
        list(list_projections(site="site", ward="C(ward)")),
        list(list_projections(site="C(site, Treatment('c'))", ward="C(ward, Helmert)")),
        atol=1e-9,
    )


def test_dot_omits_roles_declared_factors_and_identifiers(data):
    data = data.assign(patient_id=np.arange(ROW_COUNT), clinic=np.arange(ROW_COUNT) // 7, first=data.age > 40)
    formula = "Surv(age, died) ~ . + C(ward) + offset(y / 10)"
    matrix, y, options = build_formula_data(
        formula, data, family="cox", groups="clinic", pilot=data["first"].sort_index()
    )
    assert matrix.labels == ["dose", "site", "C(ward)", "patient_id"] and matrix.unusable == {
        3: "identifiers"
    }
    assert not matrix.values[:, -1].any() and matrix.encoder(data).shape == matrix.values.shape
    for values, expected in [
        (y, data.age), (options["event"], data.died), (options["offset"], data.y / 10),
        (options["groups"], data.clinic), (options["pilot"], data["first"]),
    ]:  # fmt: skip
        np.testing.assert_array_equal(values, expected)


def test_special_responses_and_terms_become_row_arguments(data):
    _, y, options = build_formula_data(
        "cbind(ward, age - ward) ~ dose + cluster(site)", data, family="binomial"
    )
    assert y[0].equals(data.ward) and (sum(y) == data.age).all() and options["groups"].equals(data.site)
    matrix, y, options = build_formula_data(
        "Surv(ward, age, site == 'a') ~ C(died) - 1 + strata(site) + strata(ward)", data, family="cox"
    )
    assert (
        matrix.names.tolist() == ["C(died)[T.1]"]
        and y.equals(data.age)
        and options["entry"].equals(data.ward)
    )
    assert (options["event"] == (data.site == "a")).all() and options["strata"].nunique() == 9
    assert data.groupby(options["strata"])[["site", "ward"]].nunique().eq(1).all(axis=None)


def test_dropped_rows_do_not_affect_levels_or_knots(data):
    formula = "y ~ C(site) + bs(age, df=5) + scale(dose) + I(ward > 1)"
    data = data.astype({"ward": "Int64", "site": pd.CategoricalDtype(list("zabcd"))}).assign(died=np.nan)
    data.iloc[3, :4] = [np.nan, 99, 5.0, "d"]
    data.iloc[8, 2] = data.iloc[9, 4] = None
    with pytest.raises(cj.InputError, match=r"'y' \(1, first at row 3\).*'dose' \(1, first at row 8\)"):
        build_formula_data(formula, data)
    matrix, y, _ = build_formula_data(formula, data, missing="drop")
    expected = build_formula_data(formula, data.drop(columns="died").dropna()).matrix
    assert np.flatnonzero(np.isnan(matrix.values).all(1)).tolist() == [3, 8, 9] and len(y) == ROW_COUNT
    assert matrix.names[:3].tolist() == ["C(site)[T.b]", "C(site)[T.c]", "bs(age, df=5)[1]"]
    np.testing.assert_array_equal(np.delete(matrix.values, [3, 8, 9], 0), expected.values)


def test_unusual_names_and_levels_are_data(data):
    names = ["class", "Sepal.Length", "weight (kg)", "C", "2019", 'it\'s "x"', "a:b", "_c0_"]
    frame = pd.DataFrame(np.arange(8 * ROW_COUNT).reshape(-1, 8) + 0.5, columns=names)
    frame["band"] = np.where(data.age > 50, "(50, 80]", "`{0}`")
    formula = (
        '`2019` ~ log(class) + log(Sepal.Length) + log(`weight (kg)`) + log(C) + log(`it\'s "x"`) '
        "+ log(Q('a:b')) + log(_c0_) + C(band, Treatment('(50, 80]'))"
    )
    matrix, y, _ = build_formula_data(formula, frame)
    np.testing.assert_allclose(matrix.values[:, :7], np.log(frame[names].drop(columns=y.name)))
    assert matrix.names[-1] == "C(band, Treatment('(50, 80]'))[T.`{0}`]"
    assert build_formula_data("class ~ .", frame).matrix.labels == [*names[1:], "band"]


def test_integer_in_keep_is_a_column_label_before_a_position(data):
    frame = data[["y", "dose", "age"]].set_axis([2, 1, 0], axis=1)
    assert build_formula_data("`2` ~ .", frame, keep=1).options["keep"] == ["1"]


def test_integer_powers_do_not_overflow(data):
    matrix = build_formula_data("y ~ I(age**12)", data.astype({"age": "int8"})).matrix
    np.testing.assert_allclose(matrix.values[:, 0], [age**12 * 1.0 for age in data.age.tolist()])


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("bs( age,df = 4 )", ["bs(age, df=4)"]),
        ("age", ["bs(age, df=4)"]),
        ("dose", ["dose"]),
        ("dose : C(site)", ["C(site)", "dose", "C(site):dose"]),
    ],
)
def test_keep_names_terms(data, key, expected):
    assert (
        build_formula_data("y ~ C(site) * dose + bs(age, df=4)", data, keep=key).options["keep"] == expected
    )


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ log(doze)", {}, "'doze', which is not a column. Did you mean 'dose'?"),
        ("y ~ . - Died", {}, "Did you mean 'died'?"),
        ("y ~ dose", {"groups": "sight"}, "groups has 'sight', which is not a column. Did you mean 'site'?"),
        ("y ~ dose + age", {"keep": ["doze"]}, "not a term of the formula. Did you mean 'dose'?"),
        ("y ~ dose +", {}, "cannot be parsed"),
        ("dose + age", {}, "must have a response"),
        ("y + age ~ dose", {}, "must have one response"),
        ("y ~ 1", {}, "no term to select from"),
        ("y ~ dose + (1 | site)", {}, "Random effects are not supported"),
        ("y ~ I(age^2)", {}, "Write ** for a power"),
        ("y ~ ns(age, 3)", {}, "Write cr(column"),
        ("y ~ log(ward - 1)", {}, "log(ward - 1), which is -inf at row"),
        ("log(age) ~ dose + age", {}, "'age' on both sides"),
        ("Surv(age, died) ~ dose", {}, "needs family='cox'"),
        ("y ~ dose + offset(age)", {"offset": "ward"}, "already gives offset"),
        ("y ~ dose * strata(site)", {}, "as a term of its own"),
        ("y ~ dose - 1", {"intercept": True}, "removes the intercept"),
        ("y ~ dose", {"groups": [1, 2, 3]}, "groups has length 3, but data has 120"),
        ("y ~ C(site, levels=['a', 'b'])", {}, "which is 'c' at row"),
        ("y ~ C(site, Treatment('q'))", {}, "contrast that cannot be applied"),
        ("y ~ C(dose)", {}, "120 distinct values in 120 rows, like an identifier"),
        ("y ~ C(age):site:C(ward)", {}, "the maximum for 120 rows is 120"),
        ("y ~ (.)^9", {}, "the maximum is 100,000"),
    ],
)
def test_invalid_formula_names_cause(data, formula, options, message):
    with pytest.raises(cj.InputError, match=re.escape(message)):
        build_formula_data(formula, data, **options)


def test_encoder_rejects_rows_that_it_cannot_encode(data):
    encoder = build_formula_data("y ~ site + bs(age, df=4)", data).matrix.encoder
    with pytest.raises(cj.InputError, match="column 'age' has no value at row 1"):
        encoder(data.head(2).assign(age=[90, None]))
    with pytest.raises(cj.InputError, match="site, which is 'q' at row 1, but its levels are 'a', 'b', 'c'"):
        encoder(data.head(2).assign(site=["a", "q"]))
    with pytest.raises(cj.InputError, match="must have one column 'age'"):
        encoder(data[["site"]])
    with pytest.raises(cj.InputError, match="depends on other rows"):
        build_formula_data("y ~ I(age - age.mean())", data).matrix.encoder(data.head(5))
