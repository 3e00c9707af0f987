"""Impossible parameters raise an error that locates them; NaN passes through or raises."""

import re

import numpy as np
import pytest
from distribution.cases import DENSITIES, ELEMENTWISE, QUANTILES, SUMS, TAILS, call, each, ordinary
from distribution.tables import ROWS_FOR_A_TABLE, ROWS_FOR_THREADS
from support import assert_close

import cytweedie as tw

DEVIANCES = ["unit_deviance", "deviance"]
DISTRIBUTION = [
    *DENSITIES,
    *TAILS,
    *QUANTILES,
    "loglik",
    "logpdf_derivatives",
    "quantile_residuals",
]
ARGUMENTS = ["y", "mu", "phi", "p"]


def spoiled(argument, value, *, p=1.5, rows=20, at=(13, 17)):
    """Good arguments, but for `value` at two indices of one of them."""
    arguments = dict(zip(ARGUMENTS, [*ordinary(rows), p], strict=True))
    arguments[argument] = np.full(rows, arguments.get(argument, 1.0), dtype=float)
    arguments[argument][list(at)] = value
    return arguments


def assert_names(caught, *words):
    message = str(caught.value)
    for word in words:
        assert re.search(rf"(?<![\w.]){re.escape(str(word))}(?![a-z0-9])", message, re.I), message


IMPOSSIBLE_FOR_ALL = [("mu", -2.5), ("mu", np.inf), ("p", 0.75), ("p", np.inf), ("p", -np.inf)]
IMPOSSIBLE_FOR_A_DISTRIBUTION = [("phi", -2.5), ("phi", 0), ("phi", np.inf), ("p", 1000.5)]


@pytest.mark.parametrize(
    ("name", "argument", "value"),
    [(name, *bad) for name in DEVIANCES + DISTRIBUTION for bad in IMPOSSIBLE_FOR_ALL]
    + [(name, *bad) for name in DISTRIBUTION for bad in IMPOSSIBLE_FOR_A_DISTRIBUTION],
)
def test_impossible_parameter(name, argument, value):
    with pytest.raises(ValueError, match=argument) as caught:
        call(name, **spoiled(argument, value))
    assert_names(caught, argument, 13, value)


@pytest.mark.parametrize(("argument", "value"), IMPOSSIBLE_FOR_ALL + IMPOSSIBLE_FOR_A_DISTRIBUTION)
def test_impossible_parameter_of_a_draw(argument, value):
    _, *parameters = spoiled(argument, value).values()
    with pytest.raises(ValueError, match=argument) as caught:
        tw.rvs(*parameters, rng=0)
    assert_names(caught, argument, 13, value)


@each([*DEVIANCES, "logpdf", "loglik"])
@pytest.mark.usefixtures("instruction_set")
def test_the_first_bad_row_is_named_whichever_thread_finds_it(name):
    at = [39_001, *range(40_100, ROWS_FOR_THREADS, 500)]
    with pytest.raises(ValueError, match="mu") as caught:
        call(name, **spoiled("mu", -2.5, rows=ROWS_FOR_THREADS, at=at))
    assert_names(caught, 39_001, -2.5)


@each([*DEVIANCES, "logpdf", "cdf", "ppf"])
@pytest.mark.parametrize("p", [2, 2.5])
def test_zero_mean_needs_an_atom(name, p):
    with pytest.raises(ValueError, match="mu") as caught:
        call(name, **spoiled("mu", 0, p=p))
    assert_names(caught, "mu", 13, 0)


@each(DEVIANCES)
@pytest.mark.parametrize(("p", "y"), [(1, -2.5), (1.5, -2.5), (2, 0), (3, 0), (3, -2.5)])
def test_response_without_a_deviance(name, p, y):
    with pytest.raises(ValueError, match="y") as caught:
        call(name, **spoiled("y", y, p=p))
    assert_names(caught, "y", 13, y)


@each(QUANTILES)
@pytest.mark.parametrize("q", [-0.25, 1.25, np.inf])
def test_probability_outside_the_unit_interval(name, q):
    with pytest.raises(ValueError, match="q") as caught:
        call(name, **spoiled("y", q))
    assert_names(caught, "q", 13, q)


@each(["logpdf", "loglik", "cdf", "ppf"])
def test_powers_without_a_density_say_why(name):
    with pytest.raises(ValueError, match=r"(?i)no .*distribution"):
        call(name, 0.5, 1, 1, 0.5)
    with pytest.raises(ValueError, match="deviance"):
        call(name, 0.5, 1, 1, -1)


@pytest.mark.parametrize("p", [0, 1])
def test_derivatives_need_a_power_above_1(p):
    with pytest.raises(ValueError, match=r"\bp\b"):
        tw.logpdf_derivatives(1, 1, 1, p)


@each(SUMS)
@pytest.mark.parametrize("kind", ["weights", "frequencies"])
@pytest.mark.parametrize("value", [-2.5, np.inf, np.nan])
def test_impossible_weight(name, kind, value):
    with pytest.raises(ValueError, match=kind) as caught:
        call(name, **spoiled(kind, value))
    assert_names(caught, kind, 13, value)


def with_each_argument(names):
    pairs = [(n, a) for n in names for a in ARGUMENTS if not (a == "phi" and n in DEVIANCES)]
    return pytest.mark.parametrize(("name", "argument"), pairs)


@with_each_argument(SUMS)
@pytest.mark.parametrize("rows", [20, ROWS_FOR_A_TABLE])
def test_sums_raise_on_nan(name, argument, rows):
    with pytest.raises(ValueError, match=argument) as caught:
        call(name, **spoiled(argument, np.nan, rows=rows))
    assert_names(caught, argument, 13, "nan")


@with_each_argument([*ELEMENTWISE, "quantile_residuals"])
@pytest.mark.parametrize("rows", [20, ROWS_FOR_A_TABLE])
def test_nan_passes_through(name, argument, rows):
    expected = call(name, *ordinary(rows), 1.5)
    actual = call(name, **spoiled(argument, np.nan, rows=rows))
    assert np.flatnonzero(np.isnan(actual)).tolist() == [13, 17]
    assert_close(np.delete(actual, [13, 17]), np.delete(expected, [13, 17]), 1e-10)


@each(ELEMENTWISE)
def test_a_single_nan_power_passes_through(name):
    assert np.isnan(call(name, *ordinary(ROWS_FOR_A_TABLE), np.nan)).all()


@each(["logpdf", "pdf", "loglik"])
def test_unknown_method(name):
    with pytest.raises(ValueError, match="method") as caught:
        call(name, 1, 1, 1, 1.5, method="fourier")
    assert_names(caught, "fourier", "exact", "series", "saddlepoint")


@pytest.mark.parametrize("resolution", [-1, np.nan, np.inf])
def test_impossible_resolution(resolution):
    with pytest.raises(ValueError, match="resolution"):
        tw.loglik(1, 1, 1, 1.5, resolution=resolution)


@each(["logpdf", *SUMS])
def test_shapes_that_do_not_broadcast(name):
    with pytest.raises(ValueError, match=r"broadcast|shape"):
        call(name, [1, 2, 3], [1, 2], 1, 1.5)


@each(["logpdf", *SUMS])
@pytest.mark.parametrize("y", [["a", "b"], np.array([1 + 2j])], ids=["text", "complex"])
def test_values_that_are_not_real_numbers(name, y):
    with pytest.raises((TypeError, ValueError)):
        call(name, y, 1, 1, 1.5)
