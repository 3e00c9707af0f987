import operator

import dask
import dask.array as da
import dask.dataframe as dd
import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cytweedie.data.chunk import Chunk
from cytweedie.data.dask_rows import map_partitions
from cytweedie.data.pairing import is_dask
from cytweedie.design import dask_reading, read_arrays, read_formula


def gathered(rows):
    return rows.reduce(lambda chunk: [chunk], finish=Chunk.stack)


def split(frame, *cuts, reads=None):
    """A Dask frame cut at the given rows, which notes the columns of each read in `reads`."""

    def read(bounds, columns=None):
        if reads is not None:
            reads.append(columns)
        return frame[slice(*bounds)][frame.columns if columns is None else columns]

    bounds = list(zip((0, *cuts), (*cuts, len(frame)), strict=True))
    return dd.from_map(read, bounds, meta=frame[:0])


def test_is_dask(frame):
    lazy = dd.from_pandas(frame, npartitions=2)
    assert all(map(is_dask, [lazy, lazy.y, da.ones(3)]))
    assert not any(map(is_dask, [frame, frame.y, np.ones(3), "y", None]))


@pytest.mark.parametrize(
    ("terms", "passes"),
    [
        ("x * z + a * b + size + C(k, contr.sum):x + I(a == 'west')", 1),
        ("bs(z, df=5) + center(x):a + poly(w, 2) + cr(x, df=3, constraints='center')", 2),
    ],
)
@pytest.mark.parametrize("persist", [True, False])
def test_sorted_empty_and_weightless_partitions(terms, passes, persist, frame, expand):
    frame = frame.sort_values("a", ascending=False, ignore_index=True)
    frame.loc[:9, ["w", "x", "a"]] = [0, np.nan, "nowhere"]
    lazy = split(frame, 0, 8, *range(20, 200, 20), 180)
    design, rows = read_formula(f"y / w ~ {terms}", lazy, weights="w", persist=persist)
    assert (rows.in_memory, rows.passes) == (False, passes)
    expected, chunk = formulaic.model_matrix(terms, frame[10:]), gathered(rows)
    assert design.names == tuple(expected.columns)
    assert_allclose(expand(design, chunk.columns), expected.to_numpy(float), atol=1e-13)
    assert_allclose(chunk.y, (frame.y / frame.w)[10:])
    assert rows.reduce(operator.attrgetter("left_out")) == 10
    assert rows.passes == passes + 2


def test_unknown_categories_and_centres(frame):
    frame = frame.sort_values("a", ascending=False)[["y", "x", "a"]]
    design, _ = read_arrays(split(frame, 10, 100).astype({"a": "category"}), "y")
    assert design.names == ("Intercept", "x", "a[T.north]", "a[T.west]")
    assert_allclose(design.centres, [frame.x.mean()])


@pytest.mark.parametrize(("persist", "passes"), [(True, 2), (False, 4), ("auto", 4)])
def test_only_needed_columns_are_read(persist, passes, frame):
    reads = []
    lazy = split(frame, 100, reads=reads)
    _, rows = read_formula("y ~ log(z)", lazy, weights=lazy.w, persist=persist)
    halved = rows.map(Chunk.take, slice(None, None, 2))
    assert_array_equal(gathered(halved).y, frame.y[::2])
    assert rows.reduce(lambda chunk, k: k * len(chunk.y), 2) == 2 * len(frame)
    gathered(rows)
    assert rows.passes == 4
    assert [sorted(columns) for columns in reads] == [["w", "y", "z"]] * 2 * passes


def test_parquet_with_separate_series(frame, tmp_path, expand):
    dd.from_pandas(frame, npartitions=6).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    design, rows = read_arrays(lazy[["x", "size"]], lazy.y, offset=np.log(lazy.w))
    chunk = gathered(rows)
    assert len(rows.chunks) == 6
    assert_array_equal(expand(design, chunk.columns), formulaic.model_matrix("x + size", frame))
    assert_array_equal(chunk.offset, np.log(frame.w))


@pytest.mark.parametrize(
    ("make_x", "make_y", "passes"),
    [
        (lambda X: da.from_array(X.to_numpy(), (70, 1)), lambda y: da.from_array(y.values, 50), 1),
        (lambda X: da.from_array(X.to_numpy(), 70), lambda y: y, 1),
        (lambda X: split(X, 70).values, lambda y: split(y.to_frame(), 70).y, 2),
        (lambda X: split(X, 70), lambda y: da.from_array(y.values[:, None], 120), 2),
        (lambda X: split(X, 70, 70), lambda y: dd.from_pandas(y, npartitions=5), 2),
        (lambda X: split(X, 70), list, 2),
    ],
)
def test_chunkings_are_aligned(make_x, make_y, passes, frame):
    _, rows = read_arrays(make_x(frame[["x", "z"]]), make_y(frame.y), weights=2)
    assert rows.passes == passes
    chunk = gathered(rows)
    assert_array_equal(np.transpose(chunk.columns.dense), frame[["x", "z"]])
    assert_array_equal(chunk.y, frame.y)
    assert_array_equal(chunk.weights, 2)


def test_no_covariates(frame):
    y = da.from_array(frame.y.to_numpy(), 100)
    design, rows = read_arrays(None, y, offset=frame.x, intercept=False)
    assert design.names == ()
    assert_array_equal(gathered(rows).offset, frame.x)


def test_state_from_a_sample_covers_the_extremes(monkeypatch):
    monkeypatch.setattr(dask_reading, "MAX_STATE_ROWS", 2000)
    data = pd.DataFrame({"x": np.linspace(0, 1, 20_000), "y": 1.0})
    _, rows = read_formula("y ~ center(x) + bs(x, df=4)", split(data, 100, 5000, 6000))
    centred, *_, last = gathered(rows).columns.dense
    assert 0 < abs(centred.mean()) < 4 * data.x.std() / np.sqrt(2000)
    assert_allclose(np.diff(centred), np.diff(data.x))
    assert last[-1] == 1


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ gap", r"'gap' is missing or infinite in 1 row, first at row 30 \(in partition 1\)"),
        ("y ~ center(gap)", r"'gap' is missing .* row 30 \(in partition 1\)"),
        ("y ~ I(x - x.mean())", "depends on other rows"),
        ("y ~ I(x / x.std())", "depends on other rows"),
        ("y ~ text", "'text' was read as text"),
    ],
)
def test_errors(formula, message, frame):
    frame = frame.assign(gap=frame.x.where(frame.index != 130), text=frame.x.astype(str))
    with pytest.raises(ValueError, match=message):
        read_formula(formula, split(frame, 100))


def test_errors_of_arrays(frame):
    lazy = split(frame, 100)
    with pytest.raises(ValueError, match="no rows"):
        read_formula("y ~ bs(x, df=4)", lazy, weights=0)
    with pytest.raises(ValueError, match="statsmodels"):
        read_arrays(lazy.y, lazy[["x", "z"]])
    with pytest.raises(ValueError, match="has 3 rows, but the data has 240"):
        read_arrays(lazy, [1, 2, 3])
    with pytest.raises(ValueError, match=r"no column 'cost'; its columns are 'y', 'x'"):
        read_formula("y ~ x", lazy, weights="cost")
    with pytest.raises(TypeError, match="X must be a Dask collection"):
        read_arrays(frame, lazy.y)


def test_a_negative_response_names_its_partition():
    _, rows = read_arrays(None, da.from_array(np.array([1, 2, 3, -4]), 2))
    assert rows.reduce(lambda chunk: [chunk.negative_y]) == [
        None,
        "'y' is negative in 1 row, first at row 1 (in partition 1)",
    ]


def test_map_partitions_is_lazy(frame):
    def outputs(index, X, vector, name, scalar, nothing):
        assert nothing is None
        return np.column_stack([np.full(len(X), index), vector * X[name] * scalar])

    reads = []
    lazy = split(frame, 100, 100, reads=reads)
    result = map_partitions(outputs, lazy, lazy.y, "x", 2, None, n_outputs=2)
    assert not reads
    with dask.config.set(scheduler="synchronous"):
        index, product = result.compute().T
    assert_array_equal(index, 2 * (frame.index >= 100))
    assert_array_equal(product, frame.y * frame.x * 2)


def test_map_partitions_keeps_known_lengths():
    result = map_partitions(lambda _, X: X.sum(axis=1), da.ones((5, 4), chunks=2, dtype=int))
    assert (result.chunks, result.dtype) == (((2, 2, 1),), np.float64)
    assert_array_equal(result.compute(), [4.0] * 5)


@pytest.mark.parametrize("convert", [lambda frame: frame, lambda frame: split(frame, 100)])
def test_further_vectors_travel_with_their_rows(convert, frame):
    frame.loc[3, ["w", "z"]] = [0, np.nan]
    data = convert(frame)
    design, rows = read_arrays(None, data.y, weights=data.w, extra={"mu": data.z, "one": 1})
    assert (design.has_weights, design.weights_name) == (True, None)
    assert_array_equal(gathered(rows).extra["mu"], frame.z.drop(3))
    assert_array_equal(gathered(rows).extra["one"], 1)
    with pytest.raises(ValueError, match="'mu' is missing or infinite in 1 row, first at row 3"):
        read_arrays(None, data.y, extra={"mu": frame.z.to_numpy()})
