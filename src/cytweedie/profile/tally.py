"""A bounded summary of the positive responses, and the grids that most of them lie on."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from cytweedie.data.chunk import Chunk, Floats

LOWEST = 2048  # distinct values that are examined; counts in the hundreds have fewer
COMMONEST = 24  # of those, which propose grids
SPREAD = (np.arange(COMMONEST) + 0.5) / COMMONEST  # quantiles, which stand for all the rows
SLACK = 1e-6  # relative; it covers float32, and rates written with seven digits
FINEST = 1e-4  # of the smallest value; within SLACK, almost anything is a multiple of a finer step
ON_GRID = 0.9  # the least share of rows; the rest are strays, imputed or corrected by hand
TRACE = 0.45  # of a step; a smaller value is a code for "too little to measure"


class Tally(NamedTuple):
    """The lowest distinct positive values, with how many rows have each."""

    values: Floats
    counts: Floats

    @staticmethod
    def of(values: Floats, counts: Floats | None = None, blur: bool = False) -> Tally:
        """With `blur`, values that are nearly equal count as their median."""
        if counts is None:
            values = np.sort(values)
        else:
            order = np.argsort(values)
            values, counts = values[order], counts[order]
        keys = np.rint(LOWEST * np.log(values)) if blur else values
        edges = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [len(keys) > 0]]))
        below = None if counts is None else np.concatenate([[0], counts.cumsum()])
        upto = edges if below is None else below[edges]
        kept: slice | NDArray[np.bool_] = slice(LOWEST)
        sizes = upto[1:] - upto[:-1]
        if len(sizes) > LOWEST and 2 * upto[LOWEST] < upto[-1]:
            # In a large sample the strays alone could fill the tally. Heaps are too few to.
            is_heap = sizes > upto[-1] / LOWEST
            kept = is_heap if sizes[is_heap].sum() > ON_GRID**2 * upto[-1] else kept
        places, sizes = edges[:-1][kept], sizes[kept]
        if blur:
            middles = upto[:-1][kept] + sizes / 2
            places = middles.astype(int) if below is None else below.searchsorted(middles) - 1
        return Tally(values[places], sizes.astype(float))

    def take(self, which: NDArray[np.bool_] | NDArray[np.intp] | slice) -> Tally:
        return Tally(self.values[which], self.counts[which])

    def commonest(self, n: int) -> Tally:
        """In order of value. Among equally common values, the lowest are taken."""
        if len(self.values) <= n:
            return self
        # Counts are often equal, so a slope breaks their ties.
        ranks = 1e-9 * np.arange(len(self.counts)) - self.counts
        return self.take(np.sort(np.argpartition(ranks, n)[:n]))


class Positives(NamedTuple):
    """What is gathered of the positive responses."""

    tallies: list[Tally]  # of the responses and, if there are weights, of their totals
    n_rows: float
    total_weight: float
    largest_weight: float
    has_zeros: bool  # beside them

    @staticmethod
    def of(chunk: Chunk) -> Positives:
        positive = np.flatnonzero(chunk.y > 0)
        y, has_zeros = chunk.y[positive], len(positive) < len(chunk.y)
        counts = None if chunk.frequencies is None else chunk.frequencies[positive]
        count = float(len(y) if counts is None else counts.sum())
        if chunk.weights is None:
            return Positives([Tally.of(y, counts)], count, count, 1.0, has_zeros)
        weights = chunk.weights[positive]
        total_weight = float((weights if counts is None else weights * counts).sum())
        # Equal totals differ a little once they have been divided by weights and written down.
        tallies = [Tally.of(y, counts), Tally.of(y * weights, counts, blur=True)]
        return Positives(tallies, count, total_weight, float(weights.max(initial=0)), has_zeros)

    def merge(self, other: Positives) -> Positives:
        pairs = zip(self.tallies, other.tallies, (False, True), strict=False)
        return Positives(
            [
                Tally.of(np.r_[a.values, b.values], np.r_[a.counts, b.counts], blur)
                for a, b, blur in pairs
            ],
            self.n_rows + other.n_rows,
            self.total_weight + other.total_weight,
            max(self.largest_weight, other.largest_weight),
            self.has_zeros or other.has_zeros,
        )


def common_step(values: Floats) -> float:
    """The greatest common divisor of positive numbers, by Euclid; 0 if it is negligible."""
    if len(values) > 8 and not common_step(values[:8]):  # the usual case, found quickly
        return 0.0
    step = smallest = float(values.min())
    while step > FINEST * smallest:
        step = smallest / round(smallest / step)
        remainders = np.abs(values - step * np.rint(values / step))
        remainders = remainders[remainders > 2 * SLACK * values]
        if not len(remainders):
            return step
        step = min(float(remainders.min()), step / 2)
    return 0.0


def is_multiple(values: Floats, step: float | Floats) -> NDArray[np.bool_]:
    ratios = values / step
    return np.abs(ratios - np.rint(ratios)) <= 4 * SLACK * ratios


def grids(tally: Tally) -> Iterator[float]:
    """Steps of which most of the commonest values are multiples, the coarsest first.

    Strays are rare or isolated, so the gaps between common values still show the step.
    """
    values, counts = tally.commonest(COMMONEST)
    gaps = values - np.concatenate([[0], values[:-1]])
    steps = values / np.rint(values / gaps)  # a gap has fewer good digits than a value
    fits = is_multiple(values, steps[:, None])
    # A heap has no more say than the next commonest value.
    votes = np.minimum(counts, np.sort(counts)[-2:][0])
    is_likely = (2 * (fits @ votes) > votes.sum()) & (fits.sum(axis=1) > 1)
    last = math.inf
    for step in np.sort(steps[is_likely & (gaps > FINEST * values)])[::-1].tolist():
        if step < (1 - 10 * SLACK) * last:
            yield (last := step)


def without_strays(tally: Tally, steps: list[float]) -> tuple[Tally, float]:
    """The values on the first of these grids that holds nearly all the rows, and its step; or 0."""
    values, counts = tally
    total = counts.sum()
    for step in steps:
        fits = is_multiple(values, step)
        held = counts @ fits
        if 2 * held > total and held >= ON_GRID * counts[values > TRACE * step].sum():
            # Most of a few counts can be even by chance.
            chance = 0.0 if fits.all() else min(common_step(values) / step, 1)
            if special.betainc(held, total - held + 1, chance) < 1e-4:
                return tally.take(fits), step
    return tally, 0.0


def decimal_places(tally: Tally) -> list[float]:
    """The powers of ten to which the values may have been written."""
    below = tally.counts.cumsum()
    values = tally.values[below.searchsorted(below[-1] * SPREAD)]
    middle = values[len(values) // 2]
    steps = 10.0 ** np.arange(math.ceil(math.log10(FINEST * middle)), math.log10(middle) + SLACK)
    return steps[2 * is_multiple(values, steps[:, None]).sum(axis=1) > len(values)].tolist()
