"""Rows are paired rightly or refused. Expected values: plain numpy vectors of the same rows."""

import sys
import types

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from data.reordering import P, prepared, table
from numpy.testing import assert_allclose, assert_array_equal
from support import run_python

import cytweedie as tw
from cytweedie.data import dask_order
from cytweedie.data.chunk import Chunk, Columns
from cytweedie.data.dask_rows import chunk_bytes, reduce_partitions

d = table(0, 400)
D = dd.from_pandas(d, npartitions=4)
mixed = d.sample(frac=1, random_state=0)
y, mu = d.y.to_numpy(), d.mu.to_numpy()
DEVIANCE = pytest.approx(tw.deviance(y, mu, P), rel=1e-12)

REORDERED = "same labels in different orders"
SHUFFLED = "went through a Dask shuffle"

# Each pairs a response with one other vector.
pairings = pytest.mark.parametrize(
    "call",
    [
        lambda y, v: tw.deviance(y, v, P),
        lambda y, v: tw.loglik(y, 1, 1, P, weights=v),
        lambda y, v: np.asarray(tw.cdf(y, 1, v, P)),
        lambda y, v: np.asarray(tw.quantile_residuals(y, v, 1, P)),
        lambda y, v: np.asarray(tw.rvs(y, v, P)),
        lambda y, v: tw.profile_power(y, v),
        lambda y, v: tw.GLM(None, y, offset=v),
    ],
    ids=["deviance", "loglik", "cdf", "residuals", "rvs", "profile_power", "GLM"],
)


@pytest.fixture(scope="module")
def fit():
    return tw.GLM.from_formula("y ~ x + g", d).fit(P)


def test_the_rule_imports_neither_pandas_nor_dask():
    code = "import sys, cytweedie as tw; tw.deviance([[1], [2]], [1, 2], 1.5); print(*sys.modules)"
    assert not {"pandas", "dask"} & set(run_python(code).split())


@pytest.mark.parametrize(
    "column",
    [
        d[["y"]],
        y[:, None],
        y[:, None].tolist(),
        pl.DataFrame({"y": y}),
        pa.table({"y": y}),
        D[["y"]],
        da.from_array(y[:, None], 70),
    ],
    ids=["pandas", "numpy", "list", "polars", "arrow", "dask frame", "dask array"],
)
@pytest.mark.parametrize(
    "means", [mu, d.mu, D.mu, mu[:, None]], ids=["numpy", "pandas", "dask", "column"]
)
def test_one_column_is_a_vector_in_a_sum(column, means):
    assert tw.deviance(column, means, P) == DEVIANCE
    assert tw.deviance(column, means, P, weights=np.ones(len(y))) == DEVIANCE


@pytest.mark.parametrize(
    "column", [d[["y"]], pl.DataFrame({"y": y}), D[["y"]]], ids=["pandas", "polars", "dask"]
)
def test_a_table_of_one_column_is_a_vector_element_by_element(column):
    assert_allclose(np.asarray(tw.logpdf(column, mu, 2, P)), tw.logpdf(y, mu, 2, P), rtol=1e-11)
    assert np.asarray(tw.quantile_residuals(column, mu, 2, P)).shape == y.shape
    assert np.asarray(tw.logpdf(column, mu[:, None], 2, P)).shape == (len(y), 1)


def test_an_array_of_one_column_still_makes_a_grid_element_by_element():
    assert tw.logpdf(y[:5, None], mu[:5], 2, P).shape == (5, 5)


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
@pytest.mark.parametrize(
    ("first", "second"), [(y[:, None], mu[1:]), (y[:, None], mu[None]), (y[1:], mu[:, None])]
)
def test_a_sum_over_more_rows_than_any_argument_has_is_refused(wrap, first, second):
    with pytest.raises(ValueError, match="more rows than any argument has"):
        tw.deviance(wrap(first), second, P)


def test_a_matrix_keeps_its_axes_in_a_sum():
    matrix, means, weights = y[:16].reshape(4, 4), mu[:4], mu[4:8, None]
    expected = (weights * tw.unit_deviance(matrix, means, P)).sum()
    assert tw.deviance(matrix, means, P, weights=weights) == pytest.approx(expected, rel=1e-12)


@pairings
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (d.y, mixed.mu),
        (D.y, mixed.mu),
        (D.y, dd.from_pandas(mixed.mu, 4, sort=False)),
        (D.y, D.mu.sample(frac=1, random_state=0)),
    ],
    ids=["pandas", "dask and pandas", "two frames", "within partitions"],
)
def test_labels_in_different_orders_are_refused(call, first, second):
    with pytest.raises(ValueError, match=REORDERED):
        call(first, second)


@pytest.mark.parametrize("data", [d, D], ids=["pandas", "dask"])
def test_every_pair_of_labels_is_compared(data, fit):
    elsewhere = d.y.set_axis(d.index + 1000)
    with pytest.raises(ValueError, match=REORDERED):
        tw.deviance(elsewhere, data.mu, P, weights=mixed.w)
    with pytest.raises(ValueError, match=REORDERED):
        tw.deviance(data[["y", "w"]], data[["w", "y"]], P)
    with pytest.raises(ValueError, match=REORDERED):
        fit.residuals(data, mixed.y)


@pytest.mark.parametrize("first", [d.y, D.y], ids=["pandas", "dask"])
@pytest.mark.parametrize(
    "labels",
    [d.index + 1, d.k, d.g, [d.k, d.g]],
    ids=["shifted", "looked up", "text", "two levels"],
)
def test_other_labels_are_paired_by_position(first, labels):
    assert tw.deviance(first, pd.Series(mu, index=labels), P) == DEVIANCE


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (mixed.y, REORDERED),
        (mixed.y.to_numpy(), "from_pandas sorted"),
        (da.from_array(mixed.y.to_numpy(), 100), "from_pandas sorted"),
    ],
    ids=["pandas", "numpy", "dask array"],
)
def test_from_pandas_sorts_the_rows(response, message):
    with pytest.raises(ValueError, match=message):
        tw.GLM(dd.from_pandas(mixed[["x"]], 4), response)
    unsorted = tw.GLM(dd.from_pandas(mixed[["x"]], 4, sort=False), response).fit(P)
    assert_allclose(unsorted.coef, tw.GLM(d[["x"]], y).fit(P).coef, atol=1e-8)


@pytest.mark.parametrize("wrap", [np.asanyarray, lambda v: da.from_array(v, 70, asarray=False)])
def test_masked_values_are_missing_beside_dask(wrap):
    masked = wrap(np.ma.masked_greater(y, 3))
    with pytest.raises(ValueError, match="is missing"):
        tw.GLM(D[["x"]], masked)
    for means in (D.mu, da.from_array(mu, 90)):
        assert_array_equal(np.isnan(tw.cdf(masked, means, 1, P).compute()), y > 3)
        with pytest.raises(ValueError, match="missing"):
            tw.deviance(masked, means, P)


def cut(series, *bounds):
    slices = map(slice, (0, *bounds), (*bounds, None))
    return dd.from_map(lambda rows: series.iloc[rows], list(slices), meta=series.iloc[:0])


@pytest.mark.parametrize("bounds", [(10, 20, 30), (0, 0, 399), (), (150, 150, 400, 400)])
@pytest.mark.parametrize("convert", [lambda s: s, lambda s: s.values], ids=["series", "array"])
def test_equal_indexes_in_different_partitions(bounds, convert):
    means = convert(cut(d.mu, *bounds))
    assert tw.deviance(D.y, means, P) == DEVIANCE
    assert tw.deviance(cut(d.y, *bounds), convert(D.mu), P) == DEVIANCE
    assert_allclose(tw.GLM(D[["x"]], means).fit(P).coef, tw.GLM(d[["x"]], mu).fit(P).coef)


def test_a_piece_of_one_row_does_not_broadcast():
    with pytest.raises(ValueError, match="'mu' has 1 rows, but 'y' has 100"):
        tw.deviance(D.y, D.mu[D.index % 100 == 0], P)


@pytest.mark.parametrize(
    "mean",
    [D.y.mean(), D.y.values.mean(), dask.delayed(y.mean())],
    ids=["frame", "array", "delayed"],
)
@pytest.mark.parametrize(
    "response", [D.y, y, da.from_array(y, 70)], ids=["frame", "numpy", "array"]
)
def test_a_lazy_scalar(response, mean):
    assert tw.deviance(response, mean, P) == pytest.approx(tw.deviance(y, y.mean(), P), rel=1e-12)


@pairings
@pytest.mark.parametrize(
    "take",
    [
        lambda E: (E.y.values, E.mu.values),
        lambda E: (E.y, E.mu.values * 2),
        lambda E: (E.y, E.mu.compute()),
        lambda E: (E.y, E.shuffle("g").mu),
    ],
    ids=["two arrays", "array arithmetic", "computed", "another shuffle"],
)
def test_what_does_not_share_a_shuffle_is_refused(call, take):
    with pytest.raises(ValueError, match=SHUFFLED):
        call(*take(prepared(0, ["merge"])[1]))


@pytest.mark.parametrize(
    ("step", "options"),
    [("shuffle", "disk"), ("shuffle", "tasks"), ("merge", "disk"), ("merge", "tasks")],
)
def test_dasks_shuffles_are_recognised(step, options):
    """This fails if Dask renames its tasks. The cluster's tests cover shuffles between workers."""
    with dask.config.set({"dataframe.shuffle.method": options}):
        lazy = prepared(0, [step])[1]
        assert dask_order.shuffles(lazy)
        assert dask_order.shuffles(lazy.y.values)
        with pytest.raises(ValueError, match=SHUFFLED):
            tw.deviance(*(lazy[name].to_dask_array(lengths=True) for name in ("y", "mu")), P)


def test_a_broadcast_join_is_recognised():
    other = dd.from_pandas(pd.DataFrame({"k": range(40)}), 2)
    assert dask_order.shuffles(D.merge(other, on="k", broadcast=True))
    assert not dask_order.shuffles(D.merge(other.compute(), on="k"))


def test_arrays_may_share_a_shuffle_or_follow_persist():
    shuffled = D.shuffle("k")
    both, held = shuffled[["y", "mu"]].to_dask_array(lengths=True), shuffled.persist()
    assert tw.deviance(both[:, 0], both[:, 1], P) == DEVIANCE
    assert tw.deviance(held.y.values, held.mu.compute(), P) == DEVIANCE
    fit = tw.GLM(shuffled[["x", "w"]].to_dask_array(lengths=True), shuffled.y).fit(P)
    assert_allclose(fit.coef, tw.GLM(d[["x", "w"]], y).fit(P).coef, atol=1e-8)


@pytest.mark.parametrize("sort", [lambda t, by: t.sort_values(by), lambda t, by: t.set_index(by)])
def test_a_sort_without_ties_fixes_the_order(sort):
    assert tw.deviance(sort(D, "id").y, d.sort_values("id").mu.to_numpy(), P) == DEVIANCE
    with pytest.raises(ValueError, match="has ties"):
        tw.deviance(sort(D, "k").y, d.sort_values("k").mu.to_numpy(), P)


def test_small_files_that_dask_would_merge(tmp_path):
    wide = d.assign(**{f"unused{k}": 1.0 * d.id for k in range(12)})
    dd.from_pandas(wide, 12).to_parquet(tmp_path)
    files = dd.read_parquet(tmp_path)
    for lazy in (files, files.repartition(npartitions=3).set_index("id")):
        assert tw.deviance(lazy.y, lazy.mu, P) == DEVIANCE
    assert tw.deviance(files.y, files.mu.values, P) == DEVIANCE


def test_predictions_for_shuffled_rows_stay_attached_to_them(fit):
    lazy = prepared(0, ["merge"])[1]
    rows, means = dask.compute(lazy, fit.predict(lazy))
    assert_allclose(means, fit.predict(rows), rtol=1e-12)
    labelled = fit.predict(D.shuffle("k")).compute()
    assert_allclose(labelled[d.index], fit.predict(d), rtol=1e-12)
    assert isinstance(fit.predict(D), da.Array)


def test_rows_that_change_between_passes_are_refused():
    sampled = D.map_partitions(lambda part: part.sample(frac=0.5))
    with pytest.raises(ValueError, match="changed between two passes"):
        tw.GLM.from_formula("y ~ x", sampled).fit(P)
    assert tw.GLM.from_formula("y ~ x", sampled.persist()).fit(P).n_rows == 200


class DataArray:
    """As much of xarray's class as the rule reads, including its claim to be a Dask collection."""

    def __init__(self, data, dims=("row",), **indexes):
        self.data, self.dims, self.indexes = data, dims, indexes
        self.shape, self.ndim = data.shape, data.ndim

    def __dask_graph__(self):
        return getattr(self.data, "dask", None)


def test_xarray(monkeypatch):
    monkeypatch.setitem(sys.modules, "xarray", types.SimpleNamespace(DataArray=DataArray))
    result = tw.logpdf(DataArray(y), DataArray(mu), 2, P)
    assert type(result) is np.ndarray
    assert_array_equal(result, tw.logpdf(y, mu, 2, P))
    assert isinstance(tw.logpdf(DataArray(da.from_array(y)), mu, 2, P), da.Array)
    with pytest.raises(ValueError, match=REORDERED):
        tw.deviance(DataArray(y, row=mixed.index), d.mu, P)
    with pytest.raises(ValueError, match=r"xarray\.broadcast"):
        tw.deviance(DataArray(np.ones((2, 2)), "ab"), DataArray(np.ones((2, 2)), "ba"), P)


def test_reduce_partitions_keeps_their_order():
    parts = reduce_partitions(lambda i, X, v, name: [(i, X[name] @ v)], D, mu, "x")
    assert [i for i, _ in parts] == [0, 1, 2, 3]
    assert sum(total for _, total in parts) == pytest.approx(d.x @ mu)


def test_a_chunk_carries_its_further_vectors():
    chunk = Chunk(Columns(len(y)), y, extra={"mu": mu})
    both = Chunk.stack([chunk.take(slice(5, 9)), chunk.take(np.array([1]))])
    assert_array_equal(both.extra["mu"], mu[[5, 6, 7, 8, 1]])
    assert chunk_bytes(chunk) == y.nbytes + mu.nbytes


@pytest.mark.parametrize("steps", [["merge"], ["merge", "filter"], ["set_index"]])
def test_columns_that_were_persisted_apart_after_a_shuffle_are_refused(steps):
    frame, lazy = prepared(0, steps)
    fit = tw.GLM.from_formula("y ~ x", frame).fit(P)
    y, held = lazy.y.persist(), lazy.persist()
    for mu in (fit.predict(lazy).persist(), 2 * held.mu, lazy.mu.compute()):
        with pytest.raises(ValueError, match="persisted apart"):
            tw.deviance(y, mu, P)
    with pytest.raises(ValueError, match="persisted apart"):
        tw.GLM(held[["x"]], y)
    expected = tw.deviance(frame.y, fit.predict(frame), P)
    assert tw.deviance(held.y, fit.predict(held).persist(), P) == pytest.approx(expected)


def test_columns_that_were_persisted_apart_are_paired_if_their_labels_identify_them():
    frame, lazy = prepared(0, [])
    expected = pytest.approx(tw.deviance(frame.y, frame.mu, P))
    assert tw.deviance(lazy.y.persist(), lazy.mu.persist(), P) == expected
    assert tw.deviance(*(dd.from_dask_array(x.values) for x in (lazy.y, lazy.mu)), P) == expected
