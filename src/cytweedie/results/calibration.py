"""Actual against expected responses: by group, by deciles of the prediction, or as quantiles."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cytweedie.data.chunk import Floats
from cytweedie.design.tables import Categorical
from cytweedie.display import Table
from cytweedie.distribution.law import Tweedie
from cytweedie.distribution.types import Seed
from cytweedie.results import plots
from cytweedie.results.groups import GroupSums, read_key, summing_by
from cytweedie.results.prediction import NewRows, Parameters, Predictor, summing

# Deciles come from a histogram of the predictions, cut to the first many bits, and then from one
# that has the second many around each decile. Predictions that agree to those count as tied.
COARSE_BITS, FINE_BITS = 12, 32
# Sums in another order differ by far less than this, which must not move a decile by a row.
ROUNDING = 1e-11
MOST_REPEATS = 10**6  # beyond this a Q-Q plot takes a sample, whose envelope is already a line


class Calibration(Table):
    """A table of groups. `actual` and `expected` are means for each unit of `exposure`.

    `se` is the standard error that `actual` has if the model is right. `zeros` and
    `expected_zeros` are shares of the rows, and `zeros_se` is the former's error.
    """

    def plot(self, ax: Any = None, *, zeros_ax: Any = None) -> Any:
        """Draw the means with 95% error bars over the exposure, and return their axes.

        The shares of zeros go on `zeros_ax`, or below the means in a new figure.
        """
        return plots.calibration(self, ax, zeros_ax)


@dataclass(frozen=True)
class Histogram:
    values: Floats
    exposures: Floats

    @staticmethod
    def of(values: Floats, exposures: Floats) -> Histogram:
        distinct, places = np.unique(values, return_inverse=True)
        return Histogram(distinct, np.bincount(places, exposures, len(distinct)).astype(float))

    def __add__(self, other: Histogram) -> Histogram:
        values = np.append(self.values, other.values)
        return Histogram.of(values, np.append(self.exposures, other.exposures))

    def deciles(self) -> Floats:
        """The largest value in each tenth of the exposure but the last."""
        below = self.exposures.cumsum()
        targets = np.arange(1, 10) / 10 * (1 - ROUNDING) * below[-1:].sum()
        return self.values[np.searchsorted(below, targets)] if len(below) else self.values


def _cut(values: Floats, bits: int) -> Floats:
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.floor(np.ldexp(fraction, bits)), exponent - bits)


def _histogram(refined: Floats, rows: Predictor, *_: Any) -> Histogram:
    mu = rows.mean()
    coarse = _cut(mu, COARSE_BITS)
    values = np.where(np.isin(coarse, refined), _cut(mu, FINE_BITS), coarse)
    return Histogram.of(values, rows.exposure())


def _deciles(add_up: Callable[..., Any]) -> Floats:
    coarse = add_up(partial(_histogram, np.empty(0))).deciles()
    return np.unique(add_up(partial(_histogram, coarse)).deciles())


def _sums(deciles: Floats | None, rows: Predictor, y: Any, *keys: Any) -> GroupSums:
    y, mu, weights, zero = rows.response(y), rows.mean(), rows.exposure(), rows.zero()
    by = [read_key(rows, key) for key in keys]
    if deciles is not None:
        by = [Categorical(np.searchsorted(deciles, _cut(mu, FINE_BITS)), list(range(1, 11)))]
    means = [weights, weights * y, weights * mu, rows.variance_of_total()]
    zeros = [rows.repeats() * each for each in (1, y == 0, zero, zero * (1 - zero))]
    return GroupSums.of(by, np.column_stack(means + zeros))


def calibration(fit: Parameters, new: NewRows, y: Any, by: Any) -> Calibration:
    names, add_up = summing_by(fit, new, by, y)
    groups = add_up(partial(_sums, None if names else _deciles(add_up))).in_order()
    if not groups.keys:
        raise ValueError("there are no rows to check: the data is empty, or every weight is zero")
    sums = groups.sums.toarray().T
    exposure, actual, expected, variance, n_rows, zeros, expected_zeros, zeros_variance = sums
    se, zeros_se = np.sqrt(variance) / exposure, np.sqrt(zeros_variance) / n_rows
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio, ratio_se = actual / expected, np.sqrt(variance) / np.abs(expected)
    figures = {
        "n_rows": n_rows if (n_rows % 1).any() else n_rows.astype(int),
        "exposure": exposure,
        "actual": actual / exposure,
        "expected": expected / exposure,
        "se": se,
        "ratio": ratio,
        "zeros": zeros / n_rows,
        "expected_zeros": expected_zeros / n_rows,
        "zeros_se": zeros_se,
    }
    table = Calibration(groups.columns(names or ["decile"], figures))
    table.n_keys = max(len(names), 1)
    table.errors = dict.fromkeys(("actual", "expected", "se"), se) | {"ratio": ratio_se}
    table.errors |= dict.fromkeys(("zeros", "expected_zeros", "zeros_se"), zeros_se)
    return table


def _observations(rows: Predictor, y: Any) -> list[Floats]:
    """In a list, so that those of partitions add up."""
    return [rows.observations(y)]


def quantile_residuals(fit: Parameters, new: NewRows, y: Any, rng: Seed) -> Floats:
    """One for each repeat of a row. A fraction of a repeat is its chance of being drawn."""
    table, rng = np.concatenate(summing(fit, new, y)(_observations)), np.random.default_rng(rng)
    repeats = table[:, -1]
    if (repeats != 1).any():
        repeats = repeats * min(1, max(MOST_REPEATS, len(table)) / repeats.sum())
        table = table.repeat((repeats + rng.random(len(table))).astype(int), axis=0)
    mu, phi, steps, y, _ = table.T
    return Tweedie._unchecked(mu, phi, fit.p, steps, fit.recording).quantile_residuals(y, rng)
