import enum
import json
import logging
import pickle
import subprocess
import sys

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cytweedie.design import design_from_json, design_to_json, read_formula

CONTEXT = {"knots": [1.5, 2.0], "pd": pd, "power": 2, "bins": np.array([0, 2, np.inf])}
FORMULAS = [
    "1",
    "0 + x",
    "x + a + z + size + flag",
    "0 + a + b",
    "a * b * size",
    "a:b",
    "0 + a:b",
    "a / b",
    "x * a",
    "x:a + z:a:b",
    "x * z + 2.5:w + 3:a",
    "(x + a + b)**2",
    "C(k) + C(flag) + C(z > 2)",
    "C(a, contr.treatment('north')) * C(k, contr.treatment(base=3))",
    "C(a, Treatment('west')) + C(k, contr.SAS)",
    "C(a, contr.sum) * C(k, contr.helmert) + C(size, contr.poly)",
    "0 + C(a, contr.sum) + C(k, contr.diff):x",
    "C(a, levels=['west', 'north', 'east', 'south']) + C(k, levels=[4, 3, 2, 1])",
    "C(a, [[1, 0], [1, 1], [0, 2]]) + C(b, {'up': [0, 1]})",
    "bs(z, df=5) + cr(x, df=4) + poly(w, 3)",
    "bs(z, knots=knots):a + cc(x, df=3) + cr(w, df=3, constraints='center')",
    "bs(z, df=4, include_intercept=True) * b",
    "0 + bs(z, df=4, include_intercept=True) + a",
    "poly(x, 2):poly(z, 2, raw=True)",
    "center(x) + scale(z) + scale(log(w), ddof=0) + standardize(k)",
    "log(z) + I(x**power) + {x * z} + np.sqrt(w) + I(a == 'west') + Q('k')",
    "a.str.upper() + pd.cut(z, bins) + np.where(x > 0, x, 0)",
]


@pytest.mark.parametrize("terms", FORMULAS)
def test_agrees_with_formulaic(terms, frame, expand):
    expected = formulaic.model_matrix(terms, frame, context=CONTEXT)
    design, rows = read_formula(f"y ~ {terms}", frame, context=CONTEXT)
    [chunk] = rows.chunks
    assert design.names == tuple(expected.columns)
    indices = expected.model_spec.term_indices
    assert design.terms == {
        "Intercept" if term == "1" else str(term): tuple(i) for term, i in indices.items()
    }
    assert_allclose(expand(design, chunk.columns), expected.to_numpy(float), atol=1e-13)
    assert_array_equal(chunk.y, frame.y)

    saved = json.loads(json.dumps(design_to_json(design), allow_nan=False))
    new = frame.iloc[7:2:-1, :0:-1]
    for copy in (design, design_from_json(saved), pickle.loads(pickle.dumps(design))):
        assert copy.names == design.names
        assert_allclose(
            expand(copy, copy.encode(new)[0]), expected.to_numpy(float)[7:2:-1], atol=1e-13
        )


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, lambda f: f.to_dict("list")])
def test_any_table(convert, frame, expand):
    terms = "a * C(k) + bs(z, df=4) + I(b == 'u') + C(b, contr.sum):flag"
    expected = formulaic.model_matrix(terms, frame)
    design, rows = read_formula(f"y ~ {terms}", convert(frame))
    assert design.names == tuple(expected.columns)
    assert_allclose(expand(design, rows.chunks[0].columns), expected.to_numpy(float))


def test_categories_stay_codes(frame):
    design, rows = read_formula("y ~ x + a * b + z:b", frame)
    assert (design.n_dense, design.n_sparse) == (1, 2)
    assert [category.term for category in design.categories] == ["a", "b", "a:b"]
    labels = np.array(design.categories[2].labels)[rows.chunks[0].columns.codes[2]]
    assert_array_equal(labels, "a[" + frame.a + "]:b[" + frame.b + "]")
    assert_allclose(design.centres, [frame.x.mean()])


def test_a_joint_code_of_mostly_idle_cells_is_sparse(expand):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.integers(0, [2, 2, 2, 40], size=(400, 4)), columns=list("abcd"))
    terms = "C(a) * C(b) * C(c) * C(d)"
    design, rows = read_formula(f"a ~ {terms}", data)
    assert design.n_sparse == 39
    expected = formulaic.model_matrix(terms, data, output="numpy")
    assert_array_equal(expand(design, rows.chunks[0].columns), expected)


@pytest.mark.filterwarnings("error")
def test_rows_of_zero_weight_affect_nothing(frame, expand):
    terms = "a + bs(z, df=4) + center(x) + C(k)"
    expected = formulaic.model_matrix(terms, frame[3:])
    frame["k"] = frame.k.astype("Int64")
    frame.loc[:2, ["w", "y", "z", "x", "a", "k"]] = [0, 0, 1e9, np.nan, "nowhere", None]
    design, rows = read_formula(f"I(y / w) ~ {terms}", frame, weights="w")
    assert design.names == tuple(expected.columns)
    assert rows.chunks[0].left_out == 3
    assert_allclose(expand(design, rows.chunks[0].columns), expected)


def test_dot_leaves_out_the_vectors(frame):
    data = frame[["y", "x", "w", "z", "k", "b"]]
    design, _ = read_formula("I(y / k) ~ .", data, weights="w", offset="z")
    assert design.names == ("Intercept", "x", "b[T.v]")


@pytest.mark.parametrize("response", ["y / w", "y - w", "y * 100", "(y + w) / 2"])
def test_arithmetic_in_the_response_is_as_in_r(response, frame):
    _, rows = read_formula(f"{response} ~-1 + x", frame)
    assert_allclose(rows.chunks[0].y, frame.eval(response))


def test_offset_and_factor_are_as_in_r(frame):
    design, rows = read_formula("y ~ factor(k) + offset(log(w)) + offset(x)", frame)
    assert design.names == ("Intercept", "factor(k)[T.2]", "factor(k)[T.3]", "factor(k)[T.4]")
    assert_allclose(rows.chunks[0].offset, np.log(frame.w) + frame.x)
    assert_allclose(design.encode(frame[:5])[1], rows.chunks[0].offset[:5])
    assert_array_equal(design.encode(frame[["k"]], offset=0)[1], np.zeros(len(frame)))
    with pytest.raises(ValueError, match="no column 'w'"):
        design.encode(frame[["k", "x"]])
    with pytest.raises(ValueError, match="offset= must not be given"):
        read_formula("y ~ offset(x)", frame, offset="w")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ I(k^2)", r"write I\(k \*\* 2\)"),
        ("y ~ exp10(x)", r"write I\(10\*\*x\)"),
        ("y ~ as.factor(k)", r"write C\(x\)"),
        ("y ~ ifelse(x > 0, 1, 0)", "np.where"),
        ("y ~ poly(x, 2, raw=TRUE)", "True or False"),
        ("y ~ log(veh.value)", "`veh.value` with backticks"),
        ("y ~ x:offset(w)", "offset cannot be part"),
        ("x + z", "needs a response"),
        ("~ x", "needs a response"),
        ("y ~ x | a", "several parts"),
        ("y ~ nothing", "no column 'nothing'"),
        ("y ~ log(a)", "'a' was read as text"),
        ("a ~ x", "'a' must hold numbers"),
        ("y ~ I(x.mean())", "one value for each"),
        ("y ~ hashed(a, levels=2)", "not supported"),
        ("y ~ C(a, contr.treatment('south'))", "south.*not among"),
        ("y ~ C(a, levels=['east', 'west'])", "unseen level, such as 'north'"),
        ("y ~ log(k - 1)", r"'log\(k - 1\)' is missing or infinite in \d+ rows"),
        ("y ~ center(gap)", "'gap' is missing or infinite in 1 row, first at row 9"),
        ("y ~ I(gap > 0)", "'gap' is missing or infinite in 1 row, first at row 9"),
        ("y ~ C(x):C(z)", r"'C\(x\):C\(z\)' needs 57,360 coefficients"),
    ],
)
def test_errors(formula, message, frame):
    frame["veh.value"] = frame.z
    frame["gap"] = frame.x.where(frame.index != 9)
    with pytest.raises(ValueError, match=message):
        read_formula(formula, frame)


def test_expressions_may_fill_gaps_and_quote_names(frame):
    frame["my gap"] = frame.x.where(frame.index != 9)
    _, rows = read_formula("y ~ I(`my gap`.fillna(0))", frame)
    assert_array_equal(rows.chunks[0].columns.dense[0], frame["my gap"].fillna(0))


def test_narrow_integers_do_not_overflow():
    data = {"y": [1, 2], "age": np.array([20, 100], dtype=np.int8)}
    _, rows = read_formula("y ~ I(age**2)", data)
    assert_array_equal(rows.chunks[0].columns.dense[0], [400, 10_000])


def test_only_what_is_used_of_the_context_is_kept(frame):
    extra = np.arange(len(frame), dtype=float)
    context = {"extra": extra, "unused": lambda: 0, "log": logging.getLogger(), "x": None}
    weights = (extra > 0).astype(float)
    design, rows = read_formula("y ~ extra + log(z) + x", frame, weights=weights, context=context)
    assert_array_equal(rows.chunks[0].columns.dense[0], extra[1:])
    assert len(pickle.dumps(design)) < extra.nbytes
    with pytest.raises(ValueError, match="no column 'extra'"):
        design.encode(frame)


def test_a_function_from_the_context_cannot_be_saved(frame):
    def double(x):
        return 2 * x

    design, rows = read_formula("y ~ double(x)", frame, context={"double": double})
    assert_array_equal(rows.chunks[0].columns.dense[0], 2 * frame.x)
    with pytest.raises(ValueError, match=r"cannot be saved.*double"):
        design_to_json(design)


def test_dates_as_levels_survive_saving(frame, expand):
    frame["day"] = pd.Timestamp("2020-01-30") + pd.to_timedelta(frame.k, unit="D")
    terms = "C(day) + C(day.dt.to_period('M')) + C(day.dt.date)"
    expected = formulaic.model_matrix(terms, frame)
    design, _ = read_formula(f"y ~ {terms}", frame)
    loaded = design_from_json(json.loads(json.dumps(design_to_json(design))))
    assert loaded.names == tuple(expected.columns)
    assert_array_equal(expand(loaded, loaded.encode(frame)[0]), expected)


def test_a_column_hides_no_function(frame):
    data = frame.rename(columns={"x": "offset", "b": "C"})
    design, rows = read_formula("y ~ C(C) + offset(offset)", data)
    assert design.names == ("Intercept", "C(C)[T.v]")
    assert_array_equal(rows.chunks[0].offset, frame.x)


def test_a_repeated_transform_keeps_its_state(frame):
    data = frame.rename(columns={"x": "my x"})
    design, _ = read_formula("y ~ I(center(`my x`) * center(`my x`))", data)
    assert_allclose(design.encode(data[:2])[0].dense[0], (frame.x - frame.x.mean())[:2] ** 2)


def test_a_saved_design_loads_in_a_fresh_process(frame):
    design, _ = read_formula("y ~ poly(x, 2) + np.log(scale(z) + 9)", frame, context={"np": np})
    script = """
import json, sys
from cytweedie.design import design_from_json
columns, _ = design_from_json(json.load(sys.stdin)).encode({"x": 0.5, "z": 2})
print([column.item() for column in columns.dense])
"""
    saved = json.dumps(design_to_json(design))
    printed = subprocess.check_output([sys.executable, "-c", script], input=saved, text=True)
    assert json.loads(printed) == [c.item() for c in design.encode({"x": 0.5, "z": 2})[0].dense]


def test_a_column_named_like_an_expression_is_not_taken_for_it(frame):
    data = frame[["y", "z"]].assign(**{"log(z)": frame.w})
    for formula in ["y ~ . + log(z)", "y ~ log(z) + .", "y ~ `log(z)` + log(z)"]:
        with pytest.raises(ValueError, match="both as an expression and as the name of a column"):
            read_formula(formula, data)
    assert read_formula("y ~ z + {z}", data)[0].names == ("Intercept", "z")
    [chunk] = read_formula("y ~ log(z)", data, weights="log(z)")[1].chunks
    assert_array_equal(chunk.weights, frame.w)
    assert_array_equal(chunk.columns.dense[0], np.log(frame.z))


def test_a_dot_names_a_column_that_it_cannot_quote(frame):
    with pytest.raises(ValueError, match="cannot stand for the column 'a`b'"):
        read_formula("y ~ .", frame[["y"]].assign(**{"a`b": frame.x}))


@pytest.mark.parametrize(
    "test",
    [
        *("z > 2", "z.between(1, 2)", "z.isin([1])", "np.digitize(z, [2])", "z.astype(bool)"),
        *("np.fmax(z, 0)", "z ** 0", "np.where(z, 1, 2)", "np.where(x.isna(), np.fmin(z, 1), 2)"),
    ],
)
def test_filling_one_column_does_not_hide_anothers_gap(test, frame):
    frame.loc[3, "z"] = frame.loc[5, "x"] = np.nan
    with pytest.raises(ValueError, match="'z' is missing or infinite in 1 row, first at row 3"):
        read_formula(f"y ~ I(x.fillna(0) * ({test}))", frame)


def test_one_column_may_fill_anothers_gaps(frame):
    """The reference is pandas' combine_first."""
    frame.loc[3, "z"] = frame.loc[5, "x"] = np.nan
    [chunk] = read_formula("y ~ np.where(x.isna(), z, x)", frame)[1].chunks
    assert_array_equal(chunk.columns.dense[0], frame.x.combine_first(frame.z))


def test_levels_with_no_order_go_by_their_text(frame):
    colour = enum.Enum("Colour", "RED BLUE")
    frame["c"] = [colour.RED, colour.BLUE] * 120
    assert read_formula("y ~ c", frame)[0].names == ("Intercept", "c[T.Colour.RED]")
