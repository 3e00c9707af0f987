"""Every path through the kernels against values from ball arithmetic (see tests/reference)."""

import functools
import math

import numpy as np
import pytest
from distribution.cases import flat_derivatives
from distribution.tables import (
    among_neighbours,
    by_power,
    one_row,
    p_by_row,
    read,
    reference,
    small_calls,
    table_sized,
    threaded,
)
from support import assert_close

import cytweedie as tw

pytestmark = pytest.mark.usefixtures("instruction_set")

CALLERS = [one_row, p_by_row, small_calls, table_sized]
DEVIANCE_TOLERANCE = 1e-12
DERIVATIVE_TOLERANCE = 1e-9
TAIL_TOLERANCE = 1e-10

density_tables = reference("logpdf", "logpdf_p_above_2")
tail_tables = reference("tails", "tails_narrow", own_only=["tails_p_above_2"])


def density_tolerance(p):
    return np.where((p < 1.005) | (p > 2), 1e-11, 1e-12)


def check(function, caller, inputs, expected, tolerance, floor=1.0):
    __tracebackhide__ = True
    rows, actual = map(np.concatenate, zip(*caller(function, inputs), strict=True))
    shown = {name: values[rows, None] for name, values in inputs.items()}
    tolerance = np.broadcast_to(tolerance, len(expected))[rows, None]
    actual = actual.reshape(len(rows), -1)
    column = np.arange(actual.shape[1])
    assert_close(actual, expected[rows], tolerance, floor=floor, column=column, **shown)


@reference("deviance")
@pytest.mark.parametrize("caller", [*CALLERS, threaded])
def test_unit_deviance(path, caller):
    check(tw.unit_deviance, caller, *read(path), DEVIANCE_TOLERANCE, floor=0)


@reference("deviance")
def test_deviance(path):
    inputs, expected = read(path)
    for rows, group in by_power(inputs):
        # Weights that give every row an equal share, so that no error hides behind a large term.
        total = tw.deviance(*group.values(), weights=1 / expected[rows, 0])
        assert_close(total, len(rows), DEVIANCE_TOLERANCE, p=group["p"])


@density_tables
@pytest.mark.parametrize(
    ("method", "caller"),
    [("series", caller) for caller in CALLERS]
    + [("exact", caller) for caller in [*CALLERS, threaded, among_neighbours]],
)
def test_logpdf(path, method, caller):
    inputs, expected = read(path)
    function = functools.partial(tw.logpdf, method=method)
    check(function, caller, inputs, expected, density_tolerance(inputs["p"]))


@density_tables
def test_pdf(path):
    inputs, expected = read(path)
    logs = expected[:, 0]
    tolerance = density_tolerance(inputs["p"]) * np.clip(np.abs(logs), 1, 750)
    assert_close(tw.pdf(*inputs.values()), np.exp(logs), tolerance, floor=1e-300, **inputs)


@density_tables
@pytest.mark.parametrize("method", ["exact", "series"])
@pytest.mark.parametrize("copies", [1, 30])
def test_loglik(path, method, copies):
    inputs, expected = read(path)
    for rows, group in by_power(inputs):
        *columns, p = group.values()
        shares = 1 / (np.maximum(1, np.abs(expected[rows, 0])) * len(rows))
        total = tw.loglik(
            *(np.tile(values, copies) for values in columns),
            p,
            frequencies=np.tile(shares / copies, copies),
            method=method,
        )
        assert_close(total, math.fsum(shares * expected[rows, 0]), density_tolerance(p), p=p)


@reference("derivatives", "derivatives_near_2", own_only=["derivatives_p_above_2"])
@pytest.mark.parametrize("caller", [*CALLERS, threaded, among_neighbours])
def test_derivatives(path, caller):
    check(flat_derivatives, caller, *read(path), DERIVATIVE_TOLERANCE)


@reference("derivatives", "derivatives_near_2", own_only=["derivatives_p_above_2"])
@pytest.mark.parametrize("caller", [p_by_row, small_calls, table_sized])
def test_gradient(path, caller):
    def gradient(*arguments):
        return tw.logpdf_gradient(*arguments).gradient

    inputs, expected = read(path)
    check(gradient, caller, inputs, expected[:, :3], DERIVATIVE_TOLERANCE)


@density_tables
@pytest.mark.parametrize("caller", [p_by_row, table_sized])
def test_value_that_comes_with_the_derivatives(path, caller):
    def value(*arguments):
        return tw.logpdf_derivatives(*arguments)[0]

    inputs, expected = read(path)
    check(value, caller, inputs, expected, density_tolerance(inputs["p"]))


@tail_tables
def test_log_tails_from_surfaces(path):
    def first_of_many(y, *parameters):
        many = np.r_[np.full(256, y), np.full(4_000, np.nan)]  # missing rows cost nothing
        return tw.logcdf(many, *parameters)[0], tw.logsf(many, *parameters)[0]

    check(first_of_many, one_row, *read(path), TAIL_TOLERANCE)


@tail_tables
@pytest.mark.parametrize("caller", CALLERS)
def test_log_tails(path, caller):
    def both(*arguments):
        return np.stack([tw.logcdf(*arguments), tw.logsf(*arguments)], axis=-1)

    check(both, caller, *read(path), TAIL_TOLERANCE)


@tail_tables
@pytest.mark.parametrize(("name", "column"), [("cdf", 0), ("sf", 1)])
def test_tails_keep_their_relative_accuracy(path, name, column):
    inputs, expected = read(path)
    logs = expected[:, column]
    tolerance = TAIL_TOLERANCE * np.clip(-logs, 1, 750)
    actual = getattr(tw, name)(*inputs.values())
    assert_close(actual, np.exp(logs), tolerance, floor=1e-300, **inputs)
