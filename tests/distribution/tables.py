"""The reference tables, and the ways of calling a function that reach each path in the kernels."""

import functools

import numpy as np
import pytest
from support import SHARED, TESTS, needs_shared

ROWS_FOR_A_TABLE = 1_500
ROWS_FOR_THREADS = 80_000


def reference(*names, own_only=()):
    """Parametrise `path` over the project's tables and the shared ones of the same names."""
    folders = [
        ("own", TESTS / "reference", [*names, *own_only], ()),
        ("shared", SHARED / "reference", names, needs_shared),
    ]
    return pytest.mark.parametrize(
        "path",
        [
            pytest.param(folder / f"{name}.csv", id=f"{owner}-{name}", marks=marks)
            for owner, folder, tables, marks in folders
            for name in tables
        ],
    )


@functools.cache
def read(path):
    """The inputs by name, and the expected values with one column for each."""
    names = path.read_text().partition("\n")[0].split(",")
    rows = np.loadtxt(path, delimiter=",", skiprows=1)
    rows.flags.writeable = False
    count = names.index("p") + 1
    return dict(zip(names[:count], rows.T[:count], strict=True)), rows[:, count:]


def by_power(inputs):
    """For each power: its rows' indices, and their inputs with p as a scalar."""
    for p in np.unique(inputs["p"]):
        rows = np.flatnonzero(inputs["p"] == p)
        yield rows, {name: values[rows] for name, values in inputs.items()} | {"p": p}


# Each caller below yields pairs: indices of rows in the table, and the results for them.


def one_row(function, inputs):
    rows = np.arange(len(inputs["p"]))
    yield rows, np.array([function(*(float(x[row]) for x in inputs.values())) for row in rows])


def p_by_row(function, inputs):
    rows = np.random.default_rng(0).permutation(len(inputs["p"]))
    yield rows, function(*(values[rows] for values in inputs.values()))


def _resized(function, inputs, pick):
    for rows, group in by_power(inputs):
        *columns, p = group.values()
        for picked in pick(np.arange(len(rows))):
            yield rows[picked], function(*(values[picked] for values in columns), p)


def small_calls(function, inputs):
    return _resized(function, inputs, lambda rows: np.split(rows, range(19, len(rows), 19)))


def table_sized(function, inputs):
    return _resized(function, inputs, lambda rows: [np.resize(rows, ROWS_FOR_A_TABLE)])


def threaded(function, inputs):
    """One large call for each power. Only its ends and a spread of its rows are kept."""
    kept = np.r_[:200, 200 : ROWS_FOR_THREADS - 200 : 97, -200:0]
    calls = _resized(function, inputs, lambda rows: [np.resize(rows, ROWS_FOR_THREADS)])
    return ((rows[kept], values[kept]) for rows, values in calls)


def among_neighbours(function, inputs):
    """Every third row amid similar ones, as in real data, so that a table spans a short range."""
    factors = np.exp(np.random.default_rng(0).normal(0, 0.5, ROWS_FOR_A_TABLE))
    factors[7] = 1
    y, mu, phi, p = inputs.values()
    for row in range(0, len(y), 3):
        yield [row], function(y[row], mu[row], phi[row] * factors, p[row])[7:8]
