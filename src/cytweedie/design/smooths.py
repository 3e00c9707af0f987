"""The bases of `s(x)` and `te(x, z)`: natural cubic splines, and products of two of them.

They are mgcv's `bs="cr"` and `te` (Wood, Generalized Additive Models, 2017, 5.3.1 and 5.6). A
spline is known by its values at the knots, and its roughness, the integral of its squared second
derivative, is a quadratic form in them. Here each margin is rotated to that form's eigenvectors:
the constant, the line, and then ever rougher curves. So every penalty is diagonal, in a product of
margins too. Dropping the constant and centring the rest makes the term sum to zero over the rows.

A term's state has, for each margin, its "knots", its "curves" (their values at the knots, as
columns) and their "roughness"; and the "means" of the term's columns.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from cytweedie._kernels.threads import serial_blas
from cytweedie.data.chunk import Floats
from cytweedie.design.saved_values import check

MAX_WIDTH = 1000  # columns in one term, constant included; a choice, since they are held dense
STATE_KEYS = ("knots", "curves", "roughness")
_NUMBERS_IN_A_BLOCK = 1 << 17  # a megabyte, so that a block's pieces stay in the cache
_FEW_VALUES = 4096  # a table of this many stays there too

State = dict[str, Any]


def basis(margins: Sequence[Any], k: Any, state: State) -> Floats:
    """The term's columns, each contiguous. A row is NaN if any of its arguments is not finite."""
    xs = [_numbers(x) for x in margins]
    if "means" in state:
        check(len(state["knots"]) == len(xs), "the number of a smooth's margins")
    else:
        learnt = [_margin(x, size) for x, size in zip(xs, _sizes(k, len(xs)), strict=True)]
        for key, values in zip(STATE_KEYS, zip(*learnt, strict=True), strict=True):
            state[key] = list(values)
    columns = _products(xs, state["knots"], state["curves"])
    if "means" not in state:
        counts = state.pop("frequencies", None)
        state["means"] = columns.mean(axis=1) if counts is None else columns @ counts / counts.sum()
        if not np.isfinite(state["means"]).all():  # so that only the bad rows are refused
            state["means"] = np.zeros(len(columns))
    columns -= state["means"][:, None]
    return columns.T


def penalties(state: State) -> Floats:
    """The diagonal of each margin's penalty, for the term's columns."""
    grids = np.meshgrid(*state["roughness"], indexing="ij")
    return np.array([grid.ravel()[1:] for grid in grids])


def check_state(state: State) -> None:
    """That of a saved fit."""
    knots, curves, roughness = (state[key] for key in STATE_KEYS)
    check(all(type(state[key]) is list for key in STATE_KEYS), "a smooth")
    check(1 <= len(knots) == len(curves) == len(roughness) <= 2, "a smooth")
    sizes = [len(each) for each in knots]
    check(min(sizes) >= 3 and math.prod(sizes) <= MAX_WIDTH, "the number of knots")
    shapes = [(k,) for k in sizes * 2] + [(k, k) for k in sizes] + [(math.prod(sizes) - 1,)]
    for array, shape in zip([*knots, *roughness, *curves, state["means"]], shapes, strict=True):
        check(type(array) is np.ndarray and array.dtype == np.float64, "a smooth")
        check(array.shape == shape and np.isfinite(array).all(), "a smooth")
    check(all((np.diff(each) > 0).all() for each in knots), "the order of the knots")


def _numbers(x: Any) -> Floats:
    if np.ndim(x) != 1 or x.dtype.kind not in "biuf":
        raise ValueError("it needs one number in each row; convert times and text to numbers")
    return np.asarray(x, dtype=np.float64)


def _sizes(k: Any, n_margins: int) -> list[int]:
    sizes = list(k) if isinstance(k, list | tuple) else [k] * n_margins
    if len(sizes) != n_margins or not all(
        isinstance(s, int | np.integer) and s >= 3 for s in sizes
    ):
        raise ValueError(f"k is the number of knots, a whole number from 3 up, not {k!r}")
    if math.prod(map(int, sizes)) > MAX_WIDTH:
        raise ValueError(f"a smooth may have {MAX_WIDTH:,} columns, so k = {k} is too large")
    return sizes


@serial_blas
def _margin(x: Floats, k: int) -> tuple[Floats, Floats, Floats]:
    """Knots at evenly spaced quantiles of the distinct values, the curves and their roughness."""
    values = np.unique(x)
    values = values[np.isfinite(values)]
    if len(values) < k:
        remedy = f"k={len(values)} or fewer" if len(values) >= 3 else "an ordinary term"
        raise ValueError(f"{k} knots need as many distinct values, not {len(values)}; use {remedy}")
    # The values are sorted, so this is np.quantile without its search.
    knots = np.interp(np.linspace(0, len(values) - 1, k), np.arange(len(values)), values)
    if not (np.diff(knots) > 0).all():
        raise ValueError("its values differ by rounding error alone; round them, or lower k")
    differences, band = _curvature(knots)
    # The singular values of the penalty's root keep twice the digits of its own eigenvalues.
    root = linalg.solve_triangular(np.linalg.cholesky(band), differences, lower=True)
    line = (knots - knots[0]) / (knots[-1] - knots[0])
    axes = np.linalg.qr(np.column_stack([np.ones(k), line]), mode="complete")[0]
    _, singular, rotation = np.linalg.svd(root @ axes[:, 2:])
    if (singular[-1] / singular[0]) ** 2 < np.finfo(float).eps:
        raise ValueError(
            "its values are so skewed that the penalty of the widest curves is lost in rounding "
            "error; take their logarithm, or cap them"
        )
    curves = np.hstack([axes[:, :2], axes[:, 2:] @ rotation[::-1].T]) * math.sqrt(k)
    # Signs that do not depend on LAPACK: the line rises, and the others start above zero.
    # A curve's values have a mean square of 1, so 0.01 skips only those near zero.
    first = (np.abs(curves) > 0.01).argmax(axis=0)
    curves *= np.sign(curves[first, np.arange(k)]) * np.where(np.arange(k) == 1, -1, 1)
    return knots, curves, np.r_[0, 0, (singular[::-1] / singular[0]) ** 2]


def _curvature(knots: Floats) -> tuple[Floats, Floats]:
    """Wood's D and B, for knots scaled to [0, 1]: B f'' = D f at the inner knots."""
    h = np.diff(knots) / (knots[-1] - knots[0])
    slopes = np.diff(np.eye(len(knots)), axis=0) / h[:, None]
    band = np.diag((h[:-1] + h[1:]) / 3) + np.diag(h[1:-1] / 6, 1) + np.diag(h[1:-1] / 6, -1)
    return np.diff(slopes, axis=0), band


@serial_blas
def _products(xs: list[Floats], knots: list[Floats], curves: list[Floats]) -> Floats:
    """As rows: every product of a curve from each margin, but for the constant."""
    n_rows, splines = len(xs[0]), list(map(_by_rows, map(_Splines, knots, curves), xs))
    columns = np.empty((math.prod(map(len, knots)) - 1, n_rows))
    step = max(_NUMBERS_IN_A_BLOCK // (3 * max(map(len, knots))), 256)
    for start in range(0, n_rows, step):
        rows = slice(start, start + step)
        first, *others = (spline(rows) for spline in splines)
        for other in others:
            first = (first[:, None] * other).reshape(-1, other.shape[1])
        columns[:, rows] = first[1:]
    return columns


def _by_rows(splines: _Splines, x: Floats) -> Callable[[slice], Floats]:
    """Many rows of few values, such as ages, are three times quicker to look up."""
    if len(x) > 4 * _FEW_VALUES and len(np.unique(x[:_FEW_VALUES])) < _FEW_VALUES / 2:
        codes, values = pd.factorize(x, use_na_sentinel=False)
        if len(values) <= _FEW_VALUES:
            table = splines(values)
            return lambda rows: table.take(codes[rows], axis=1)
    return lambda rows: splines(x[rows])


class _Splines:
    """Natural cubic splines through some values at the knots, straight beyond the ends.

    A spline is its first value plus what it gains over each interval. With t the share of an
    interval that lies below x, that gain is a cubic in t. So all the splines are one matrix product
    of the powers of t, and no row has to be looked up among the knots.
    """

    def __init__(self, knots: Floats, values: Floats) -> None:
        differences, band = _curvature(knots)
        second = np.pad(np.linalg.solve(band, differences @ values), ((1, 1), (0, 0)))
        self.knots, self.widths = knots[:, None], np.diff(knots)[:, None]
        squares = (self.widths / (knots[-1] - knots[0])) ** 2
        quadratic, cubic = squares * second[:-1] / 2, squares * np.diff(second, axis=0) / 6
        linear = np.diff(values, axis=0) - quadratic - cubic
        last_slope = linear[-1] + 2 * quadratic[-1] + 3 * cubic[-1]
        self.weights = np.vstack([linear, quadratic, cubic, values[0], linear[0], last_slope]).T

    def __call__(self, x: Floats) -> Floats:
        m = len(self.widths)
        pieces = np.empty((3 * m + 3, len(x)))
        t, squares, cubes = pieces[:-3].reshape(3, m, -1)
        np.subtract(x, self.knots[:-1], out=t)
        t *= 1 / self.widths
        pieces[-3:] = np.ones(len(x)), np.minimum(t[0], 0), np.maximum(t[-1] - 1, 0)
        np.clip(t, 0, 1, out=t)
        np.multiply(np.square(t, out=squares), t, out=cubes)
        return self.weights @ pieces
