"""Starting values: from fits at other powers, or from a sample of the rows."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cytweedie.regression.census import take_census
from cytweedie.regression.chunk import Chunk
from cytweedie.regression.optimise import Point, Start, optimise
from cytweedie.regression.problem import Problem
from cytweedie.regression.rows import MemoryRows

SAMPLE_ROWS = 100_000  # of positive responses, and as many of the others


def start_from(points: Sequence[Point], p: float) -> Start:
    """From converged points in order of p: a cubic between two, or the tangent beyond them."""
    if not points:
        return Start(p)
    after = bisect.bisect(points, p, key=lambda point: point.p)
    a, b = points[max(after - 1, 0)], points[min(after, len(points) - 1)]
    if a is b:
        beta, log_phi = a.beta + (p - a.p) * a.beta_slope, a.log_phi + (p - a.p) * a.log_phi_slope
    else:
        width = b.p - a.p
        t = (p - a.p) / width
        share, from_a, from_b = (
            t * t * (3 - 2 * t),
            width * t * (1 - t) ** 2,
            width * t * t * (t - 1),
        )
        beta = a.beta + share * (b.beta - a.beta) + from_a * a.beta_slope + from_b * b.beta_slope
        log_phi = a.log_phi + share * (b.log_phi - a.log_phi)
        log_phi += from_a * a.log_phi_slope + from_b * b.log_phi_slope
    return Start(p, beta, log_phi if math.isfinite(log_phi) else None)


def fit_outwards(
    problem: Problem, powers: Sequence[float], method: str | None, tolerance: float
) -> list[Point]:
    """One cold fit, whose tangent starts all the others. The result is in the powers' order."""
    first = min(range(len(powers)), key=lambda k: abs(powers[k] - 1.55))
    (seed,) = optimise(problem, [Start(powers[first])], method, tolerance)
    known = [] if seed.failure else [seed]
    starts = [start_from(known, p) for k, p in enumerate(powers) if k != first]
    others = optimise(problem, starts, method, tolerance)
    return [*others[:first], seed, *others[first:]]


def starts_from_sample(
    problem: Problem, powers: Sequence[float], method: str | None
) -> list[Start]:
    """Fit an even sample where the rows are, which saves several passes over all of them."""
    census = problem.census
    positive = census.stored * census.positive / census.count
    strides = [math.ceil(n / SAMPLE_ROWS) or 1 for n in (positive, census.stored - positive)]
    rowless = replace(problem, rows=MemoryRows([]))
    return problem.rows.reduce(
        _sample,
        strides,
        combine=lambda first, second: Chunk.stack([first, second]),
        finish=functools.partial(_fit_sample, rowless, powers, method),
    )


def _sample(chunk: Chunk, strides: Sequence[int]) -> Chunk:
    """Positive responses may be few and carry most of the information, so they are drawn apart."""
    positive = chunk.y > 0
    picks = [np.flatnonzero(positive)[:: strides[0]], np.flatnonzero(~positive)[:: strides[1]]]
    sample = chunk.take(np.concatenate(picks))
    counts = np.repeat(np.array(strides, float), [len(rows) for rows in picks])
    if sample.frequencies is not None:
        counts *= sample.frequencies
    return replace(sample, frequencies=counts)


def _fit_sample(
    problem: Problem, powers: Sequence[float], method: str | None, sample: Chunk
) -> list[Start]:
    census = take_census(sample, problem.basis)
    # A sample that misses a level's positive responses would start that level far from its mean.
    if not problem.selection.matrix(census.positive_rows).is_regular() or (
        census.positive <= len(problem.selection.raw) + 1 or census.y.low == census.y.high
    ):
        return [Start(p) for p in powers]
    problem = replace(problem, rows=MemoryRows([sample]), census=census)
    points = fit_outwards(problem, powers, method, tolerance=1e-5 * census.count)
    return [Start(point.p) if point.failure else start_from([point], point.p) for point in points]
