"""Recognise, from the responses alone, that they were rounded, and to what step.

No model takes part, so all models of one response share one likelihood and their AICs compare.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from cytweedie.data.chunk import Chunk, Floats, Rows
from cytweedie.distribution.recording import Recording

LOWEST = 2048  # distinct values that are examined; counts in the hundreds have fewer
SLACK = 1e-6  # relative; it covers float32, and rates written with seven digits
FINEST = 1e-4  # of the smallest value; within SLACK, almost anything is a multiple of a finer step
NOISE = 2e-3  # of a step; far narrower than the density's spikes, which are 10% wide at p = 1.01
ON_GRID = 0.95  # the least share of rows; the rest may be imputed or corrected by hand
TRACE = 0.45  # of a step; a smaller value is a code for "too little to measure"
LEEWAY = 1.2  # on a second rounding's half step, for the error in an estimate of the first step
REACH = 40  # multiples of the lowest value, up to which a first step is tried
TRIED = 200  # values among those, at the most
# Of a total whose weight was written to three decimals, or to two if that is 0.25 or more.
WEIGHT_ERROR = 0.02

# Rounding matters in two ways. If the smallest value is within NEAR_ZERO steps, then others were
# probably rounded to zero. And at p = 1.01 the density's spikes stay apart for about COARSE steps
# (their ripple is 2 exp(-2 pi^2 k (p - 1)) at k steps), so below that they can lock onto the grid.
NEAR_ZERO = 5
COARSE = 30


class Tally(NamedTuple):
    """The lowest distinct positive values, with how many rows have each."""

    values: Floats
    counts: Floats

    @staticmethod
    def of(values: Floats, counts: Floats | None = None, blur: bool = False) -> Tally:
        """With `blur`, values that are nearly equal count as the least of them."""
        if counts is None:
            values = np.sort(values)
        else:
            order = np.argsort(values)
            values, counts = values[order], counts[order]
        keys = np.rint(LOWEST * np.log(values)) if blur else values
        edges = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [len(keys) > 0]]))
        edges = edges[: LOWEST + 1]
        upto = edges if counts is None else np.concatenate([[0], counts.cumsum()])[edges]
        return Tally(values[edges[:-1]], (upto[1:] - upto[:-1]).astype(float))


class Positives(NamedTuple):
    """What is gathered of the positive responses."""

    tallies: list[Tally]  # of the responses and, if there are weights, of their totals
    n_rows: float
    total_weight: float
    largest_weight: float

    @staticmethod
    def of(chunk: Chunk) -> Positives:
        positive = np.flatnonzero(chunk.y > 0)
        y = chunk.y[positive]
        counts = None if chunk.frequencies is None else chunk.frequencies[positive]
        count = float(len(y) if counts is None else counts.sum())
        if chunk.weights is None:
            return Positives([Tally.of(y, counts)], count, count, 1.0)
        weights = chunk.weights[positive]
        total_weight = float((weights if counts is None else weights * counts).sum())
        # Equal totals differ a little once they have been divided by weights and written down.
        tallies = [Tally.of(y, counts), Tally.of(y * weights, counts, blur=True)]
        return Positives(tallies, count, total_weight, float(weights.max(initial=0)))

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


class Error(NamedTuple):
    """How far a value may have been moved from its multiple of the step."""

    absolute: float = 0.0  # by a second rounding, of itself or of the rate that it came from
    relative: float = 0.0  # by a rounding of its weight

    def at(self, values: float | Floats, step: float | Floats, leeway: float = LEEWAY) -> Any:
        return leeway * self.absolute + self.relative * values + NOISE * step


def _on_grid(
    values: float | Floats, step: float | Floats, error: Error, leeway: float = LEEWAY
) -> NDArray[np.bool_]:
    """Which values are within `error` of a multiple of the step, or are traces."""
    gaps = np.abs(values - step * np.rint(values / step))
    return (gaps <= error.at(values, step, leeway)) | (values < TRACE * step)


def _shortest(step: float, doubt: float, values: Floats, error: Error) -> float:
    """The shortest decimal within `doubt` that fits these values as well as `step` does."""
    fits = np.count_nonzero(_on_grid(values, step, error, 1))
    for digits in range(6):
        short = float(f"{step:.{digits}e}")
        if abs(short - step) <= doubt and _on_grid(values, short, error, 1).sum() >= 0.99 * fits:
            return short
    return step


def _first_step(tally: Tally, error: Error, precision: float) -> float:
    """The step of a first rounding, whose multiples were later moved by up to `error`; or 0.

    A low value is taken for a few steps, and the steps that this allows are tried on the next
    values. Rows count only ten to a value, since a heap is no evidence.
    """
    commonest = tally.values[tally.counts[:TRIED].argmax()]
    for anchor in dict.fromkeys([*tally.values[:2].tolist(), commonest]):
        # Between the anchor's own multiple and the next, there are only strays.
        blur = error.at(anchor, anchor)
        ends = anchor * np.array([1, 1 + 1 / NEAR_ZERO, REACH]) + [2 * blur, -2 * blur, 0]
        start, stop, near = np.searchsorted(tally.values, ends)
        if tally.counts[start:stop].sum() > max(1, (1 - ON_GRID) * tally.counts[:start].sum()):
            continue
        tried = Tally(tally.values[:near][:TRIED], np.minimum(tally.counts[:near][:TRIED], 10))
        window = anchor + blur * np.linspace(-1, 1, 16 * REACH)
        for multiple in range(1, NEAR_ZERO + 1):
            steps = window[window > 2 * blur * multiple] / multiple
            for value in tried.values[tried.counts == tried.counts.max()][:6].tolist():
                steps = steps[_on_grid(value, steps, error)]  # which spares most of the next lines
            if len(steps):
                fitting = _on_grid(tried.values, steps[:, None], error) @ tried.counts
                best = steps[fitting == fitting.max()]
                step = float(best[len(best) // 2])
                if _is_beyond_chance(tried, step, anchor, error, precision):
                    step = _refined(step, tally.values, error)
                    return _shortest(step, error.at(step, step) / 10, tally.values, error)
    return 0.0


def _is_beyond_chance(
    tried: Tally, step: float, anchor: float, error: Error, precision: float
) -> bool:
    """Whether nearly all the values fit, where chance would do as well once in a million."""
    values, counts = tried
    fits, is_free = _on_grid(values, step, error), values > 1.5 * anchor
    # With exact weights, a value that two rows have is no stray.
    has_misfit = (counts[~fits] > 1).any() and not error.relative
    if has_misfit or counts[fits].sum() < ON_GRID * counts.sum() or (is_free & fits).sum() < 2:
        return False
    chance = np.minimum(2 * error.at(values[is_free], step) / step, 1).mean()
    if precision > step / REACH:  # only the multiples of the precision could have occurred
        first, last = np.rint(values[is_free][[0, -1]] / precision)
        possible = precision * np.arange(first, last + 1)
        chance = _on_grid(possible, step, error).mean()
    # A tie may be only a repeated row, so it counts just in an unbroken run of multiples from 1.
    is_in_run = np.logical_and.accumulate(np.rint(values / step) == 1 + np.arange(len(values)))
    counts = np.where(is_in_run, counts, 1)
    hits, misses = counts[is_free & fits].sum(), counts[is_free & ~fits].sum()
    return special.betainc(hits, misses + 1, chance) < 1e-6


def _refined(step: float, values: Floats, error: Error) -> float:
    """By least squares, on ever higher multiples as the step becomes good enough to name them."""
    for reach in (REACH, 10 * REACH, 100 * REACH):
        is_named = (values < reach * step) & (error.relative * values < step / 4)
        near = values[is_named & _on_grid(values, step, error, 2 * LEEWAY)]
        multiples = np.rint(near / step)
        step = float(multiples @ near / (multiples @ multiples))
    return step


def _calls_for_correction(tally: Tally, step: float, n_positive: float) -> bool:
    """Whether the values are tied and evenly spaced, and reach down to zero or fill their grid."""
    multiples, counts = Tally.of(np.rint(tally.values / step), tally.counts)
    multiples, counts = multiples[multiples > 0], counts[multiples > 0]
    # Beside a value that five rows have, an empty cell is no accident.
    common = np.flatnonzero(counts[:-1] >= 5)[:5]
    if not (counts > 1).any() or (len(common) >= 3 and (np.diff(multiples)[common] > 1).all()):
        return False
    if len(counts) == 1:  # a lone value is a step if it is a round one, and else a repeated row
        return math.isclose(step, float(f"{step:.3e}"), rel_tol=SLACK / 10)
    if multiples[0] <= NEAR_ZERO and multiples[1] <= REACH and (counts[:20] > 1).any():
        return True
    low, middle, high = np.searchsorted(counts.cumsum(), n_positive * np.array([0.025, 0.5, 0.975]))
    if middle < len(counts) and multiples[middle] <= COARSE:
        return True
    tied = np.count_nonzero(counts[low : high + 1] > 1)
    return high < len(counts) and 2 * tied > multiples[high] - multiples[low] + 1


def _candidate(tally: Tally, n_positive: float, error: Error) -> Recording:
    tied = tally.values[tally.counts > 1]
    precision = common_step(tally.values) or (common_step(tied) if len(tied) > 1 else 0.0)
    lowest = tally.values[:20]
    if not precision or lowest[-1] > (len(lowest) + 0.5) * precision:  # its grid has gaps
        moved = error._replace(absolute=error.absolute + precision / 2)
        step = _first_step(tally, moved, precision)
        if step > LEEWAY * precision and _calls_for_correction(tally, step, n_positive):
            is_converted = precision > 2 * NOISE * step
            return Recording(step, precision=float(f"{precision:.6g}") if is_converted else 0.0)
    if precision and _calls_for_correction(tally, precision, n_positive):
        return Recording(_shortest(precision, SLACK * precision, tally.values, Error()))
    return Recording()


def _agreement(chunk: Chunk, recording: Recording, error: Error) -> Floats:
    """The positive rows on the grid, their total in steps, and that of their nearest multiples."""
    positive = chunk.y > 0
    values = chunk.y[positive] * (chunk.weights[positive] if recording.of_totals else 1)  # type: ignore[index]
    error = error._replace(absolute=error.absolute + recording.precision / 2)
    counts = _on_grid(values, recording.step, error) * 1.0
    if chunk.frequencies is not None:
        counts *= chunk.frequencies[positive]
    values = values / recording.step
    return np.array([counts.sum(), (counts * values).sum(), (counts * np.rint(values)).sum()])


def recognise(rows: Rows) -> Recording:
    """One pass proposes a step from the lowest values, and a second tries it on all the rows."""
    positives = rows.reduce(Positives.of, combine=Positives.merge)
    of_y, n_positive = positives.tallies[0], positives.n_rows
    candidates = []
    for of_totals, tally in enumerate(positives.tallies):
        if (tally.counts[:TRIED] > 1).any():
            errors = [Error()]
            if of_totals:
                of_rate = positives.largest_weight * common_step(of_y.values) / 2
                errors = [Error(of_rate), Error(of_rate, WEIGHT_ERROR)]
            for error in errors:
                if (recording := _candidate(tally, n_positive, error)).step:
                    candidates.append((replace(recording, of_totals=bool(of_totals)), error))
                    break
    if not candidates:
        return Recording()
    # If both were rounded, the coarser rounding is the one that matters; y wins a tie.
    weight = positives.total_weight / n_positive * (1 + SLACK)
    candidates.sort(key=lambda pair: -pair[0].steps(weight))
    for recording, error in candidates:
        agreeing, total, of_multiples = rows.reduce(_agreement, recording, error).tolist()
        if agreeing >= ON_GRID * n_positive:
            return replace(recording, gain=total / of_multiples if recording.precision else 1.0)
    return Recording()


def with_step(rows: Rows, step: float) -> Recording:
    """For a step that the user gave: whether it is that of y or of totals, and if it was converted.

    Values that are multiples in neither way are rounded to it.
    """
    found = recognise(rows)
    if math.isclose(found.step, step, rel_tol=5 * NOISE):
        return found
    if not rows.reduce(lambda chunk: chunk.weights is not None):
        return Recording(step)
    readings = (Recording(step), Recording(step, of_totals=True))
    of_y, of_totals = (rows.reduce(_agreement, reading, Error())[0] for reading in readings)
    return readings[bool(of_totals > 2 * of_y)]
