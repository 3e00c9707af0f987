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

SAMPLE_ROWS = 200_000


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


def starts_from_sample(
    problem: Problem, powers: Sequence[float], method: str | None
) -> list[Start]:
    """Fit an even sample where the rows are, which saves several passes over all of them."""
    stride = -(-problem.census.stored // SAMPLE_ROWS)
    rowless = replace(problem, rows=MemoryRows([]))
    return problem.rows.reduce(
        _sample,
        stride,
        combine=lambda first, second: Chunk.stack([first, second]),
        finish=functools.partial(_fit_sample, rowless, powers, method),
    )


def _sample(chunk: Chunk, stride: int) -> Chunk:
    return chunk.take(np.arange(0, len(chunk.y), stride))


def _fit_sample(
    problem: Problem, powers: Sequence[float], method: str | None, sample: Chunk
) -> list[Start]:
    census = take_census(sample, problem.basis)
    # A sample that misses a level's positive responses would start that level far from its mean.
    if not problem.selection.matrix(census.positive_rows).is_regular() or (
        census.positive <= len(problem.selection.raw) + 1 or census.y.low == census.y.high
    ):
        return [Start(p) for p in powers]
    penalty = problem.penalty
    if penalty is not None:
        penalty = penalty * (census.mass / problem.census.mass)
    problem = replace(problem, rows=MemoryRows([sample]), census=census, penalty=penalty)
    points = optimise(problem, [Start(p) for p in powers], method, tolerance=1e-3)
    return [Start(point.p) if point.failure else start_from([point], point.p) for point in points]
