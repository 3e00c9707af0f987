"""Every kind of array is accepted, broadcast and left unchanged; `out=`; memory."""

import itertools
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from distribution.cases import ELEMENTWISE, SUMS, call, each, ordinary
from distribution.tables import ROWS_FOR_A_TABLE, ROWS_FOR_THREADS
from support import assert_close

# Two routes to one value, such as a table and the series, may differ by this much.
ROUTES = 1e-11


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


CONTAINERS = {
    "list": lambda values: values.tolist(),
    "tuple": tuple,
    "float32": lambda values: values.astype(np.float32),
    "long double": lambda values: values.astype(np.longdouble),
    "swapped bytes": lambda values: values.astype(values.dtype.newbyteorder()),
    "strided": lambda values: np.repeat(values, 3)[::3],
    "reversed": lambda values: values[::-1].copy()[::-1],
    "unaligned": lambda values: np.frombuffer(b"x" + values.tobytes(), offset=1),
    "read-only": read_only,
    "pandas": lambda values: pd.Series(values, index=np.arange(len(values))[::-1]),
    "pandas nullable": lambda values: pd.Series(values, dtype="Float64"),
    "polars": pl.Series,
}


@each([*ELEMENTWISE, *SUMS])
@pytest.mark.parametrize("kind", CONTAINERS)
@pytest.mark.parametrize("rows", [5, ROWS_FOR_A_TABLE])
def test_containers(name, kind, rows):
    columns = [values.astype(np.float32).astype(float) for values in ordinary(rows, zeros=0.2)]
    actual = call(name, *map(CONTAINERS[kind], columns), 1.5)
    assert np.asarray(actual).dtype == np.float64
    assert_close(actual, call(name, *columns, 1.5), ROUTES)


@each([*ELEMENTWISE, *SUMS])
@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.uint8, bool])
def test_integers(name, dtype):
    actual = call(name, np.array([0, 1], dtype), np.ones(2, dtype), 2, 1.5)
    assert_close(actual, call(name, [0.0, 1.0], 1.0, 2.0, 1.5), ROUTES)


@each([*ELEMENTWISE, *SUMS])
@pytest.mark.parametrize("scalar", [float, np.float64, np.float32, np.array])
def test_scalars_give_a_scalar(name, scalar):
    actual = call(name, *map(scalar, (0.5, 2, 0.25, 1.5)))
    assert isinstance(actual, float)
    assert_close(actual, np.sum(call(name, [0.5], 2, 0.25, 1.5)), ROUTES)


@each(ELEMENTWISE)
def test_every_argument_broadcasts(name):
    axes = [[0.2, 0.7], [0.5, 1.0, 3.0], [0.25, 2.0], [1.2, 1.8, 2.0, 2.6]]
    actual = call(name, *np.ix_(*axes))
    if name == "unit_deviance":  # which takes no phi
        axes[2] = [1.0]
    expected = np.reshape([call(name, *row) for row in itertools.product(*axes)], [*map(len, axes)])
    assert actual.shape == expected.shape
    assert_close(actual, expected, ROUTES)


@each(ELEMENTWISE)
def test_mixed_memory_orders(name):
    y, mu, phi = (values.reshape(30, 40) for values in ordinary(1200))
    actual = call(name, np.asfortranarray(y), mu, np.asfortranarray(phi), 1.5)
    assert_close(actual, call(name, y, mu, phi, 1.5), ROUTES)


@each(ELEMENTWISE)
@pytest.mark.parametrize("shape", [(0,), (0, 3), (2, 0), (1,), (1, 1)])
def test_empty_and_single_arrays_keep_their_shape(name, shape):
    assert call(name, np.full(shape, 0.5), 1, 1, 1.5).shape == shape
    assert call(name, 0.5, 1, 1, np.full(shape, 1.5)).shape == shape


@each(["unit_deviance", "logpdf"])
@pytest.mark.usefixtures("instruction_set")
def test_lengths_around_a_vector_or_a_block(name):
    rows = np.array(ordinary(1100, zeros=0.3))
    expected = call(name, *rows, 1.5)
    for length in [*range(1, 34), 255, 256, 257, 511, 512, 513, 1023, 1025]:
        padded = np.full(length + 16, 7.0)
        call(name, *rows[:, :length], 1.5, out=padded[8:-8])
        assert_close(padded[8:-8], expected[:length], ROUTES)
        assert np.all(np.r_[padded[:8], padded[-8:]] == 7)


@each([*ELEMENTWISE, *SUMS, "logpdf_derivatives", "quantile_residuals"])
def test_inputs_are_unchanged(name):
    rows = np.array(ordinary(ROWS_FOR_A_TABLE, zeros=0.3))
    before = rows.copy()
    call(name, *rows, 1.5)
    assert np.array_equal(rows, before)


@each(ELEMENTWISE)
@pytest.mark.parametrize("step", [1, 2, -1])
def test_out_is_filled_and_returned(name, step):
    rows, out = ordinary(40), np.empty(80)[::step][:40]
    assert call(name, *rows, 1.5, out=out) is out
    assert_close(out, call(name, *rows, 1.5), ROUTES)


@pytest.mark.parametrize(
    ("name", "rows"),
    [(name, 600) for name in ELEMENTWISE]
    + [(name, ROWS_FOR_THREADS) for name in ("unit_deviance", "logpdf")],
)
@pytest.mark.parametrize("column", [0, 1], ids=["first argument", "mu"])
@pytest.mark.parametrize(
    "view", [np.s_[1:-1], np.s_[2:], np.s_[:-2], np.s_[-2:0:-1]], ids=["same", "+1", "-1", "back"]
)
def test_out_may_overlap_an_input(name, rows, column, view):
    memory = np.array(ordinary(rows, zeros=0.2))
    expected = call(name, *memory[:, 1:-1], 1.5)
    assert_close(call(name, *memory[:, 1:-1], 1.5, out=memory[column, view]), expected, ROUTES)


@each(["unit_deviance", "logpdf", "cdf"])
def test_out_may_hold_a_broadcast_input(name):
    y, out, _ = ordinary(ROWS_FOR_A_TABLE)
    expected = call(name, y, out[0], 1, 1.5)
    assert_close(call(name, y, out[:1], 1, 1.5, out=out), expected, ROUTES)


@pytest.mark.parametrize(
    "out",
    [np.empty(3), np.empty(4, int), read_only(np.empty(4)), [0.0] * 4],
    ids=["short", "integer", "read-only", "list"],
)
def test_unusable_out_is_refused(out):
    with pytest.raises((TypeError, ValueError), match="out"):
        call("logpdf", *ordinary(4), 1.5, out=out)


@pytest.mark.parametrize(
    ("name", "p"), [("unit_deviance", 1.5), ("logpdf", 1.5), ("cdf", 0), *((s, 1.5) for s in SUMS)]
)
@pytest.mark.parametrize("kind", ["read-only", "float32", "strided"])
def test_extra_memory_does_not_grow_with_the_rows(name, p, kind):
    def peak(rows):
        y = CONTAINERS[kind](np.linspace(0, 5, rows))
        options = {"weights": y} if name in SUMS else {"out": np.empty(rows)}
        tracemalloc.start()
        try:
            call(name, y, 2.0, 0.5, p, **options)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Less than one byte for each two further rows: even a boolean mask would show.
    assert peak(2_500_000) - peak(500_000) < 1_000_000
