import json
import subprocess
import sys
from decimal import Decimal

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from cytweedie.design import (
    MAX_COEFFICIENTS,
    design_from_json,
    design_to_json,
    read_arrays,
    read_formula,
)

LIBRARIES = {
    "pandas": lambda f: f,
    "objects": lambda f: f.astype({"a": object, "b": "string[python]"}),
    "nullable": lambda f: f.convert_dtypes(),
    "pandas on arrow": lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "polars categorical": lambda f: pl.from_pandas(f).cast({"a": pl.Categorical}),
    "arrow": pa.table,
    "arrow in chunks": lambda f: pa.concat_tables([pa.table(f)[:9], pa.table(f)[9:]]),
    "arrow dictionary": lambda f: pa.table(
        f.drop(columns="a").assign(a=pd.Categorical(f.a, ["west", "spare", "north", "east"]))[
            f.columns
        ]
    ),
    "dict": lambda f: {name: f[name].to_numpy() for name in f},
}
libraries = pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)


@pytest.mark.parametrize(
    "convert",
    [np.array, np.asfortranarray, np.ndarray.tolist, sparse.csc_matrix, sparse.dok_array],
)
def test_matrices(convert, expand):
    X = np.array([[0, 1.5], [2, 0], [np.nan, 4], [0, 0]])
    design, rows = read_arrays(convert(X), [1, 2, None, 0], frequencies=[[1], [2], [0], [1]])
    [chunk] = rows.chunks
    assert design.names == ("Intercept", "x0", "x1")
    assert design.terms == {"Intercept": (0,), "x0": (1,), "x1": (2,)}
    assert_array_equal(expand(design, chunk.columns)[:, 1:], X[[0, 1, 3]])
    assert_array_equal(chunk.frequencies, [1, 2, 1])
    assert chunk.left_out == 1
    loaded = design_from_json(json.loads(json.dumps(design_to_json(design))))
    for new in (X[:2], sparse.csr_array(X[:2]), X[:0]):
        assert_array_equal(expand(loaded, loaded.encode(new)[0])[:, 1:], X[: new.shape[0]])
    with pytest.raises(ValueError, match="'x0' is missing or infinite in 1 row, first at row 2"):
        design.encode(convert(X))
    with pytest.raises(ValueError, match="X has 1 columns, but the model has 2"):
        design.encode(X[:, 0])


@pytest.mark.parametrize("X", [None, np.empty((3, 0)), pd.DataFrame(index=range(3))])
def test_no_covariates(X):
    design, rows = read_arrays(X, [1, 2, 3], offset=0.5, intercept=False)
    assert design.names == ()
    assert_array_equal(rows.chunks[0].offset, [0.5] * 3)


@pytest.mark.parametrize(
    ("given", "held"), [("f4", "f4"), ("?", "f4"), ("i2", "f4"), ("i4", "f8"), (">f8", "f8")]
)
def test_chunks_own_their_data(given, held):
    X, y = np.ones((3, 2), dtype=given), np.ones(3)
    [chunk] = read_arrays(X, y)[1].chunks
    first, second = chunk.columns.dense
    assert first.dtype == held
    assert first.base is second.base
    assert not np.shares_memory(first, X)
    assert not np.shares_memory(chunk.y, y)


def test_chunks_own_their_codes(frame):
    X = frame[["size"]]
    [codes] = read_arrays(X, frame.y)[1].chunks[0].columns.codes
    assert not np.shares_memory(codes, X["size"].array.codes)


@libraries
@pytest.mark.parametrize("intercept", [True, False])
def test_tables_agree_with_formulaic(convert, intercept, frame, expand):
    frame = frame.drop(columns="size")
    frame.loc[4, ["w", "x", "a"]] = [0, None, None]
    expected = formulaic.model_matrix(f"{intercept:d} + x + z + k + flag + a + b", frame)
    design, rows = read_arrays(convert(frame), "y", weights="w", intercept=intercept)
    assert design.names == tuple(expected.columns)
    assert design.response == "y"
    assert_array_equal(expand(design, rows.chunks[0].columns), expected)
    assert_allclose(design.centres, expected[["x", "z", "k", "flag"]].mean())
    new = convert(frame[5:8][frame.columns[::-1]].reset_index(drop=True))
    assert_array_equal(expand(design, design.encode(new)[0]), expected[4:7])
    assert_array_equal(design.vector(new, "w", "weights"), frame.w[5:8])


@libraries
@pytest.mark.parametrize("name", ["y", "x", "k", "flag", "a", "b", "w"])
def test_missing_values_are_named(convert, name, frame):
    frame = frame.drop(columns="size").astype({"flag": object})
    frame.loc[0, "w"] = 0
    frame[name] = frame[name].mask(frame.index.isin([7, 20]))
    with pytest.raises(ValueError, match=f"'{name}' is missing.* in 2 rows, first at row 7"):
        read_arrays(convert(frame), "y", weights="w")


def test_declared_levels_keep_their_order():
    order, values = ["S", "M", "L"], ["L", "S", "L"]
    declared = pd.Categorical(values, order, ordered=True)
    for X in (
        pd.DataFrame({"s": declared}),
        pl.DataFrame({"s": pl.Series(values, dtype=pl.Enum(order))}),
        pa.table({"s": pa.array(declared)}),
    ):
        design, rows = read_arrays(X, [1, 2, 3])
        assert design.names == ("Intercept", "s[T.M]", "s[T.L]")
        assert design.categories[0].labels == ("s[S]", "s[M]", "s[L]")
        assert_array_equal(rows.chunks[0].columns.codes[0], [2, 0, 2])


@pytest.mark.parametrize(
    "y",
    [
        pd.Series([1, 2]),
        pd.DataFrame({"y": [1, 2]}),
        pl.Series([1, 2]),
        pl.DataFrame({"y": [1, 2]}),
        pa.array([1, 2]),
        [Decimal(1), Decimal(2)],
        np.ma.array([1, 2]),
        range(1, 3),
    ],
)
def test_forms_of_a_vector(y):
    assert_array_equal(read_arrays(np.eye(2), y)[1].chunks[0].y, [1.0, 2.0])


def test_a_negative_response_is_left_to_the_fit():
    _, rows = read_arrays(None, pd.Series([-1, 1, -2, -3], name="cost"), weights=[0, 1, 1, 1])
    assert rows.chunks[0].negative_y == "'cost' is negative in 2 rows, first at row 2"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": [1, -1, -1]}, "'weights' is negative in 2 rows, first at row 1"),
        ({"frequencies": [1, 1, np.inf]}, "'frequencies' is missing or infinite in 1 row"),
        ({"offset": [0, -np.inf, 0]}, "'offset' is missing or infinite in 1 row"),
        ({"y": np.ma.array([1, 2, 3], mask=[0, 1, 0])}, "'y' is missing"),
        ({"y": [1, 2]}, "y has 2 rows, but the data has 3"),
        ({"y": np.ones((3, 2))}, "y must be one column"),
        ({"y": "cost"}, "no column 'cost'"),
        ({"y": ["1", "2", "3"]}, "'y' must hold numbers"),
        ({"X": [[1, "a"]] * 3}, "'x1' must hold numbers"),
        ({"X": np.ones(3) * 1j}, "'x0' must hold real numbers"),
        ({"X": pd.DataFrame({"t": pd.date_range("2020", periods=3)})}, "'t' must hold real"),
        ({"X": pd.DataFrame(np.eye(3), columns=list("aba"))}, "more than one column named 'a'"),
        ({"X": {"a": [1, 2, 3], "b": [1]}}, "'b' has 1 rows"),
        ({"X": np.ones(3), "y": np.eye(3)}, "statsmodels"),
        ({"X": np.ones((3, 1)), "y": sparse.eye_array(3)}, "statsmodels"),
        ({"X": pd.Series([1, 2, 3], name="y"), "y": pd.DataFrame({"x": [1, 2, 3]})}, "statsmodels"),
        ({"X": pd.DataFrame(np.eye(3)), "y": pd.Series([1, 2, 3])[::-1]}, "different orders"),
        ({"X": sparse.csr_array((3, MAX_COEFFICIENTS))}, "'X' needs 10,000 coefficients"),
        ({"weights": 0}, "cannot be estimated from no rows"),
        ({"X": np.empty((0, 2)), "y": []}, "cannot be estimated from no rows"),
        ({"persist": "yes"}, "persist must be"),
    ],
)
def test_errors(arguments, message):
    with pytest.raises(ValueError, match=message):
        read_arrays(**{"X": np.eye(3), "y": [1, 2, 3]} | arguments)


def test_errors_at_prediction(frame):
    X = frame[["x", "a"]]
    design, _ = read_arrays(X, frame.y, offset=frame.z)
    for new, message in [
        (X.assign(a=X.a.mask(X.index > 237, "south")), "'a' is an unseen.*'south'.* 2 rows.* 238"),
        (X.assign(a=None), "'a' is missing"),
        (X.assign(x="1"), "'x' must hold numbers"),
        (X[["x"]], "no column 'a'"),
    ]:
        with pytest.raises(ValueError, match=message):
            design.encode(new, offset=0)
    with pytest.raises(ValueError, match="fitted with an offset"):
        design.encode(X)


def test_new_levels_are_matched_by_value(expand):
    design, _ = read_arrays(pd.DataFrame({"k": pd.Categorical([3, 1, 2])}), [1, 2, 3])
    for k in ([3], [3.0], 3, pd.Categorical([3], [9, 3])):
        assert_array_equal(expand(design, design.encode({"k": k})[0]), [[1, 0, 1]])


@pytest.mark.parametrize(
    "values",
    [
        ["1.5", "2.25"],
        ["1,5", "2"],
        ["$1,200", "$15"],
        ["12 €", "1 200,50 €"],
        ["5%", "10%"],
        ["18", "45", "n/a"],
        [*range(100), "refused"],
        [f"id{i}" for i in range(3000)],
    ],
)
def test_numbers_read_as_text_are_refused(values):
    data = pd.DataFrame({"amount": values * (3000 // len(values)), "y": 1.0})
    with pytest.raises(ValueError, match="'amount' was read as text"):
        read_arrays(data, "y")
    assert len(read_formula("y ~ C(amount)", data)[0].names) == len(values)


@pytest.mark.parametrize(
    "values",
    [
        [f"{i:05d}" for i in range(4000)],
        [*map(str, range(1000, 5000)), "n/a"],
        ["0", "1", "2", "3+"],
        ["18-25", "26-40"],
        ["5x3", "4x2"],
    ],
)
def test_codes_made_of_digits_are_levels(values):
    design, _ = read_arrays(pd.DataFrame({"code": values * 3, "y": 1.0}), "y")
    assert len(design.names) == len(values)


def test_too_many_levels_are_refused():
    data = pd.DataFrame({"code": [f"P{i}" for i in range(12_000)] * 2, "y": 1.0})
    with pytest.raises(ValueError, match="'code' needs 12,000 coefficients"):
        read_arrays(data, "y")


def test_arrays_need_no_optional_library():
    script = """
import sys
from cytweedie.design import design_from_json, design_to_json, read_arrays
design, _ = read_arrays({"a": ["u", "v"], "x": [1, 2]}, [1, 2])
design_from_json(design_to_json(design)), read_arrays([[1], [2]], [1, 2])
assert not {"pandas", "narwhals", "formulaic", "dask", "pyarrow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_single_number_is_no_response_without_x():
    with pytest.raises(TypeError, match="with no X, y must be an array"):
        read_arrays(None, 3.0)
