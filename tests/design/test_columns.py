"""The same data in another form gives the same fit, or is refused by name."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cytweedie as tw
from cytweedie.design import read_arrays, read_formula

F = tw.GLM.from_formula
LIBRARIES = {
    "pandas": lambda f: f,
    "pandas on arrow": lambda f: pa.table(f).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_pandas,
    "lazy": lambda f: pl.from_pandas(f).lazy(),
    "arrow": pa.table,
    "batch": pa.record_batch,
    "lists": lambda f: f.to_dict("list"),
    "records": lambda f: f.to_dict("records"),
}
libraries = pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)


def dense(formula, data):
    return np.array(read_formula(formula, data)[1].chunks[0].columns.dense)


@libraries
def test_zoned_times_are_local(convert):
    t = pd.date_range("2021-03-13", periods=72, freq="h", tz="America/New_York")
    data = convert(pd.DataFrame({"t": t, "y": 1.0}))
    assert_array_equal(dense("y ~ I(t.dt.hour)", data), [t.hour])
    for read in (lambda: read_formula("y ~ t", data), lambda: read_arrays(data, "y")):
        with pytest.raises(ValueError, match="'t' must hold real numbers, but has type datetime"):
            read()


@libraries
@pytest.mark.parametrize("unit", ["s", "ns"])
def test_times_keep_the_unit_and_levels_of_training(convert, unit, frame):
    frame["t"] = (pd.Timestamp("2021-03-01") + pd.to_timedelta(frame.k, "D")).dt.as_unit("ms")
    new = convert(frame[["t"]].astype(f"datetime64[{unit}]"))
    for formula in ("y ~ I(t.astype('int64'))", "y ~ C(t)"):
        fit = F(formula, frame).fit(1.5)
        assert_array_equal(fit.predict(new), fit.predict(frame))


def test_dates_match_across_libraries(frame):
    frame["day"] = [datetime.date(2021, month, 1) for month in frame.k]
    for formula, training, new in [
        ("y ~ C(day)", frame, pl.from_pandas(frame)),
        ("y ~ C(day)", pa.table(frame), frame),
        ("y ~ I(day.dt.month)", pl.from_pandas(frame), frame),
    ]:
        fit = F(formula, training).fit(1.5)
        assert_array_equal(fit.predict(new), fit.predict(training))


@pytest.mark.parametrize("name", [None, "policy"])
def test_an_index_is_not_a_column(name, frame):
    some = frame.loc[frame.x > -1, ["y", "x"]].rename_axis(name)
    table = pa.Table.from_pandas(some)
    for data in [table, table.to_batches()[0], *[pl.from_arrow(table)] * (name is None)]:
        assert tw.GLM(data, "y").names == F("y ~ .", data).names == ["Intercept", "x"]
    fit = tw.GLM(some[["x"]].to_numpy(), pa.Table.from_pandas(some[["y"]])).fit(1.5)
    assert_array_equal(fit.predict(pa.Table.from_pandas(some[["x"]])), fit.predict(some.x.values))


@pytest.mark.parametrize("orient", ["dict", "index"])
def test_a_dict_of_dicts_is_refused(orient, frame):
    with pytest.raises(ValueError, match=r"is a dict.*to_dict\('list'\)"):
        tw.GLM(frame[["x"]].to_dict(orient), frame.y)


@pytest.mark.parametrize("convert", [pd.Series.to_dict, set, lambda y: pl.LazyFrame({"y": y})])
def test_a_vector_without_an_order_is_refused(convert, frame):
    with pytest.raises(ValueError, match=r"'y' is a (dict|set|LazyFrame)"):
        tw.GLM(frame.x, convert(frame.w))


@libraries
@pytest.mark.parametrize("values", [range(18, 90), range(4), range(-5, 5), range(100, 999)])
def test_whole_numbers_read_as_text_are_refused(convert, values):
    data = convert(pd.DataFrame({"age": [str(v) for v in values] * 3, "y": 1.0}))
    with pytest.raises(ValueError, match="'age' was read as text"):
        tw.GLM(data, "y")
    assert len(F("y ~ C(age)", data).names) == len(values)


def test_a_formula_may_ask_for_text(frame):
    assert len(F("y ~ k.astype(str)", frame).names) == 4


@libraries
@pytest.mark.parametrize("formula", [None, "y ~ id", "y ~ C(id)"])
def test_large_identifiers_stay_distinct(convert, formula, frame):
    ids = 2**60 + frame.k
    data = pd.DataFrame({"id": pd.Categorical(ids), "y": frame.y})
    fit = (F(formula, data) if formula else tw.GLM(data, "y")).fit(1.5)
    means = frame.y.groupby(ids).transform("mean")
    assert_allclose(fit.predict(convert(ids.to_frame("id"))), means)
    with pytest.raises(ValueError, match="floats cannot tell apart"):
        fit.predict({"id": ids.astype(float)})


def test_wide_integers(frame):
    expected = tw.GLM(frame[["k"]], frame.y).fit(1.5).coef
    k = pl.Series("k", frame.k, pl.Int128)
    for X in (k, k.to_frame(), k.alias("")):
        assert_allclose(tw.GLM(X, frame.y).fit(1.5).coef, expected)
    huge = pl.DataFrame({"k": pl.Series([2**100 + int(v) for v in frame.k], dtype=pl.Int128)})
    fit = F("y ~ C(k)", huge.with_columns(y=frame.y.to_numpy())).fit(1.5)
    assert_allclose(fit.predict(huge), frame.y.groupby(frame.k).transform("mean"))


def test_arrays_and_structs_are_several_columns(frame):
    matrix = frame[["x", "z"]].to_numpy()
    expected = tw.GLM(matrix, frame.y).fit(1.5).predict(matrix)
    array, struct = pl.Series("v", matrix), pl.from_pandas(frame[["x", "z"]]).to_struct("v")
    for series, names in [(array, ["v[0]", "v[1]"]), (struct, ["v.x", "v.z"])]:
        table = series.to_frame()
        for X in (series, table, table.to_arrow(), series.alias("")):
            assert_allclose(tw.GLM(X, frame.y).fit(1.5).predict(X), expected)
        assert F("y ~ .", table.with_columns(y=frame.y.to_numpy())).names[1:] == names
    with pytest.raises(ValueError, match="'v' has 3 columns, but the model has 2"):
        tw.GLM(array, frame.y).fit(1.5).predict({"v": np.eye(3)})
    with pytest.raises(ValueError, match="y must be one column"):
        tw.GLM(frame.x, array)


@libraries
def test_ragged_columns_are_refused(convert):
    with pytest.raises(ValueError, match="'v' must hold one number or level in each row"):
        tw.GLM(convert(pd.DataFrame({"v": [[1], [2, 3]], "y": 1.0})), "y")


@pytest.mark.parametrize("formula", [None, "y ~ log(z) + a"])
def test_forms_of_new_rows(formula, frame):
    X = frame[["z", "a"]]
    fit = (F(formula, frame) if formula else tw.GLM(X, frame.y)).fit(1.5)
    expected = fit.predict(X)
    for convert in LIBRARIES.values():
        assert_allclose(fit.predict(convert(X)), expected)
    for row in (frame.iloc[0], next(X.itertuples()), X.to_records()[0], dict(X.iloc[0])):
        assert_allclose(fit.predict(row), expected[:1])
    with pytest.raises(ValueError, match="'a' is missing in 1 row, first at row 1"):
        fit.predict([{"z": 1, "a": "west"}, {"z": 1}])


def test_xarray(frame):
    xr = pytest.importorskip("xarray")

    X, y = frame[["x", "z"]], xr.DataArray(frame.y)
    expected = tw.GLM(X, frame.y).fit(1.5).predict(X)
    for data in (
        xr.DataArray(X),
        xr.DataArray(X.to_numpy()),
        X.to_xarray(),
        X.to_xarray().chunk(50),
    ):
        found = tw.GLM(data, y.chunk(70)).fit(1.5).predict(data)
        assert type(found) is np.ndarray
        assert_allclose(found, expected)
    assert_allclose(
        F("y ~ x + z", frame.drop(columns="size").to_xarray()).fit(1.5).predict(X), expected
    )
    for data in (xr.DataArray(X), X.to_xarray()):
        with pytest.raises(ValueError, match="different orders"):
            tw.GLM(data, y[::-1])


@pytest.mark.parametrize(
    "term",
    [
        "I(k**3)",
        "I(k * k * k)",
        "np.power(k, 3)",
        "I(k.pow(3))",
        "poly(k, 3, raw=True)",
        "I(k**-1)",
    ],
)
def test_integers_give_what_floats_give(term):
    k = np.array([1_700_000_000, 3, 5])
    found, expected = (dense(f"y ~ {term}", {"y": 1, "k": v}) for v in (k, k.astype(float)))
    assert_allclose(found, expected, rtol=1e-15)


def test_unsigned_integers_do_not_wrap():
    assert_array_equal(dense("y ~ I(k - 2)", {"y": 1, "k": np.uint64([1, 3])}), [[-1, 1]])


def test_booleans_and_their_numbers_mean_what_they_did_in_training(frame):
    numbers = frame.astype({"flag": int})
    for formula, training, new in [("~flag", frame, numbers), ("flag + flag", numbers, frame)]:
        fit = F(f"y ~ I({formula})", training).fit(1.5)
        assert_array_equal(fit.predict(new), fit.predict(training))


@libraries
def test_a_category_of_times_takes_plain_times(convert, frame):
    t = (pd.Timestamp("2021-03-01") + pd.to_timedelta(frame.k, "D")).to_frame("t")
    fit = tw.GLM(t.astype("category"), frame.y).fit(1.5)
    assert_allclose(fit.predict(convert(t)), frame.y.groupby(frame.k).transform("mean"))


def test_a_frames_row_serves_a_model_of_its_values(frame):
    X = frame[["x", "z"]]
    fit = tw.GLM(X.to_numpy(), frame.y).fit(1.5)
    assert_allclose(fit.predict(X.iloc[0]), fit.predict(X)[:1])


def test_numbers_read_as_bytes_are_refused():
    with pytest.raises(ValueError, match="'age' was read as text"):
        tw.GLM({"age": np.array([b"18", b"25"] * 9)}, range(18))
