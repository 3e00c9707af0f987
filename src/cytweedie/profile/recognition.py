"""Recognise, from the responses alone, that they were rounded, and to what step.

No model takes part, so all models of one response share one likelihood and their AICs compare.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from cytweedie.data.chunk import Chunk, Floats, Rows
from cytweedie.distribution.recording import Recording
from cytweedie.profile.suspicion import suspect
from cytweedie.profile.tally import (
    LOWEST,
    ON_GRID,
    SLACK,
    TRACE,
    Positives,
    Tally,
    common_step,
    decimal_places,
    grids,
    without_strays,
)

NOISE = 2e-3  # of a step; far narrower than the density's spikes, which are 10% wide at p = 1.01
LEEWAY = 1.2  # on a second rounding's half step, for the error in an estimate of the first step
REACH = 40  # multiples of the lowest value, up to which a first step is tried
TRIED = 200  # values among those, at the most
HEAP = 10  # rows; more of one value are no further evidence for a step
# The multiples that a low value is taken for, and places within its error, close enough for REACH.
MULTIPLES, WINDOW = np.arange(1, 6)[:, None], np.linspace(-1, 1, 8 * REACH)
# Of a total whose weight was written to three decimals, or to two if that is 0.25 or more.
WEIGHT_ERROR = 0.02

# Rounding matters in two ways. If the smallest value is within NEAR_ZERO steps, then others were
# probably rounded to zero. And at p = 1.01 the density's spikes stay apart for about COARSE steps
# (their ripple is 2 exp(-2 pi^2 k (p - 1)) at k steps), so below that they can lock onto the grid.
NEAR_ZERO = 5
COARSE = 30


class Error(NamedTuple):
    """How far a value may have been moved from its multiple of the step."""

    absolute: float = 0.0  # by a second rounding, of itself or of the rate that it came from
    relative: float = 0.0  # by a rounding of its weight, or by the blur of a tally

    def at(self, values: float | Floats, step: float | Floats, leeway: float = LEEWAY) -> Any:
        return leeway * self.absolute + self.relative * values + NOISE * step


def _on_grid(
    values: float | Floats, step: float | Floats, error: Error, leeway: float = LEEWAY
) -> NDArray[np.bool_]:
    """Which values are within `error` of a multiple of the step, or are traces."""
    gaps = np.abs(values - step * np.rint(values / step))
    return (gaps <= error.at(values, step, leeway)) | (values < TRACE * step)


def _shortest(step: float, doubt: float, tally: Tally, error: Error) -> float:
    """The shortest decimal within `doubt` that fits these values as well as `step` does."""

    def n_fitting(step: float) -> float:
        return float(_on_grid(tally.values, step, error, 1) @ tally.counts)

    for digits in range(6):
        short = float(f"{step:.{digits}e}")
        if abs(short - step) <= doubt and n_fitting(short) >= 0.99 * n_fitting(step):
            return short
    return step


def _first_step(tally: Tally, error: Error, precision: float) -> float:
    """The step of a first rounding, whose multiples were later moved by up to `error`; or 0.

    A low value is taken for a few steps, and the steps that this allows are tried on the common
    values above it.
    """
    values, counts = tally
    # Common values come first, since the lowest may be strays. The commonest may be imputed.
    places = [(counts > counts.max() / 5).argmax(), counts.argmax(), 0, min(1, len(values) - 1)]
    for anchor in dict.fromkeys(values[np.array(places)].tolist()):
        blur = error.at(anchor, anchor)
        ends = [anchor - 2 * blur, anchor + 2 * blur, anchor * (1 + 1 / NEAR_ZERO) - 2 * blur]
        first, start, stop, near = values.searchsorted([*ends, REACH * anchor])
        # Between the anchor's own multiple and the next, there are only strays.
        between = counts[start:stop]
        if between.sum() - between.max(initial=0) > (1 - ON_GRID) * counts[first:start].sum():
            continue
        tried = tally.take(slice(near)).commonest(TRIED)
        window = anchor + blur * WINDOW
        steps = (window / MULTIPLES)[window > 2 * blur * MULTIPLES]
        # Most steps miss two of a few common, low values, which spares trying them on all.
        few = tried.take(tried.values < REACH * anchor / 4).commonest(6).values
        steps = steps[_on_grid(few[:, None], steps, error).sum(axis=0) >= len(few) - 1]
        multiples = np.rint(anchor / steps)
        for multiple in np.unique(multiples):
            group = steps[multiples == multiple]
            fitting = _on_grid(tried.values, group[:, None], error) @ np.minimum(tried.counts, HEAP)
            best = group[fitting == fitting.max()]
            step = float(best[len(best) // 2])
            if _is_beyond_chance(tried, step, anchor, error, precision):
                if _is_beyond_chance(tried, 2 * step, anchor, error, step):
                    step *= 2  # its odd multiples were strays: a few half units
                step = _refined(step, values, error)
                return _shortest(step, error.at(step, step) / 10, tally, error)
    return 0.0


def _is_beyond_chance(
    tried: Tally, step: float, anchor: float, error: Error, precision: float
) -> bool:
    """Whether nearly all the rows fit, where chance would do as well once in a million."""
    values, counts = tried
    fits, is_free = _on_grid(values, step, error), values > 1.5 * anchor
    if counts[fits].sum() < ON_GRID * counts.sum() or (is_free & fits).sum() < 2:
        return False
    chance = np.minimum(2 * error.at(values[is_free], step) / step, 1).mean()
    if precision > step / REACH:  # only the multiples of the precision could have occurred
        first, last = np.rint(values[is_free][[0, -1]] / precision)
        possible = precision * np.arange(first, last + 1)
        chance = _on_grid(possible, step, error).mean()
    # A tie may be only a repeated row, so it counts just in an unbroken run of multiples from 1.
    values, counts = tried.take(fits & (values > TRACE * step))
    is_in_run = np.logical_and.accumulate(np.rint(values / step) == 1 + np.arange(len(values)))
    hits = np.where(is_in_run, np.minimum(counts, HEAP), 1)[values > 1.5 * anchor].sum()
    return special.betainc(hits, (is_free & ~fits).sum() + 1, chance) < 1e-6


def _refined(step: float, values: Floats, error: Error) -> float:
    """By least squares, on ever higher multiples as the step becomes good enough to name them."""
    for reach in (REACH, 10 * REACH, 100 * REACH):
        is_named = (values < reach * step) & (error.relative * values < step / 4)
        near = values[is_named & _on_grid(values, step, error, 2 * LEEWAY)]
        multiples = np.rint(near / step)
        step = float(multiples @ near / (multiples @ multiples))
    return step


def _has_uneven_gaps(multiples: Floats, counts: Floats) -> bool:
    """Beside a value that five rows have, an empty cell is no accident.

    The grid is then too fine: from the start, or for most rows, as with one significant figure.
    """
    common = np.flatnonzero(counts[:-1] >= 5)
    is_alone = np.diff(multiples)[common] > 1
    if is_alone.sum() < 3:
        return False
    return bool(is_alone[:5].all() or 2 * counts[common[is_alone]].sum() > counts.sum())


def _calls_for_correction(tally: Tally, step: float, n_positive: float) -> bool:
    """Whether the values are tied and evenly spaced, and reach down to zero or fill their grid."""
    multiples, counts = Tally.of(np.rint(tally.values / step), tally.counts)
    multiples, counts = multiples[multiples > 0], counts[multiples > 0]
    if not (counts > 1).any() or _has_uneven_gaps(multiples, counts):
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


def _precision(tally: Tally) -> tuple[Tally, float]:
    """The tally without its strays, and the step to which the rest were written down, or 0."""
    tally, step = without_strays(tally, sorted([*grids(tally), *decimal_places(tally)])[::-1])
    tied = tally.values[tally.counts > 1]
    return tally, common_step(tally.values) or step or (common_step(tied) if len(tied) > 1 else 0.0)


def _candidates(
    tally: Tally, precision: float, n_positive: float, errors: list[Error]
) -> Iterator[tuple[Recording, Error]]:
    """Roundings that the tally suggests, each with the error that it allows."""
    lowest = tally.values[:20]
    has_gaps = not precision or lowest[-1] > (len(lowest) + 0.5) * precision
    for error in errors if has_gaps else []:
        moved = error._replace(absolute=error.absolute + precision / 2)
        step = _first_step(tally, moved, precision)
        if step > LEEWAY * precision and _calls_for_correction(tally, step, n_positive):
            finer = float(f"{precision:.6g}") if precision > 2 * NOISE * step else 0.0
            yield Recording(step, precision=finer), error
    if precision and _calls_for_correction(tally, precision, n_positive):
        yield Recording(_shortest(precision, SLACK * precision, tally, Error())), Error()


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
    """The rounding that the responses show, with any sign that it is not the whole story."""
    positives = rows.reduce(Positives.of, combine=Positives.merge)
    recording = _rounding(rows, positives)
    suspicion = suspect(positives, recording)
    return replace(recording, suspicion=suspicion) if suspicion else recording


def _rounding(rows: Rows, positives: Positives) -> Recording:
    """The lowest values propose a step, and a second pass tries it on all the rows."""
    n_positive, candidates = positives.n_rows, []
    if all(tally.counts.max(initial=0) <= 1 for tally in positives.tallies):
        return Recording()
    regular = list(map(_precision, positives.tallies))
    for of_totals, whole in enumerate(positives.tallies):
        if whole.counts.max(initial=0) <= 1:
            continue
        tally, precision = regular[of_totals]
        n_regular = n_positive * tally.counts.sum() / whole.counts.sum()
        errors = [Error()]
        if of_totals:
            of_rate = positives.largest_weight * regular[0][1] / 2
            errors = [Error(of_rate, 1 / LOWEST), Error(of_rate, WEIGHT_ERROR)]
        for recording, error in _candidates(tally, precision, n_regular, errors):
            candidates.append((replace(recording, of_totals=bool(of_totals)), error))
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
    positives = rows.reduce(Positives.of, combine=Positives.merge)
    found = _rounding(rows, positives)
    if math.isclose(found.step, step, rel_tol=5 * NOISE):
        return found
    if found.step or len(positives.tallies) == 1 or not positives.n_rows:
        return Recording(step, of_totals=found.of_totals)
    # A step of twice a detection limit belongs to whichever starts at that limit.
    at_limit = [0.5 <= tally.values[0] / step < 0.51 for tally in positives.tallies]
    if any(at_limit):
        return Recording(step, of_totals=not at_limit[0])
    readings = (Recording(step), Recording(step, of_totals=True))
    of_y, of_totals = (rows.reduce(_agreement, reading, Error())[0] for reading in readings)
    return readings[bool(of_totals > 2 * of_y)]
