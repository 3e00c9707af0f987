"""The density's profile likelihood, and sums over its rows that a result reports."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cytweedie._kernels.interface import Operation
from cytweedie.data.chunk import Chunk, Floats
from cytweedie.distribution.calls import apply
from cytweedie.distribution.density import saddlepoint_error
from cytweedie.solver.problem import Problem
from cytweedie.solver.solve import (
    TIGHT,
    ProfilePoint,
    Start,
    fit_outwards,
    optimise,
    start_from,
    starts_from_sample,
)
from cytweedie.solver.sums import LinearPredictor

SLICE_ROWS = 1 << 17  # bounds the temporary arrays


def fit_means(
    problem: Problem,
    powers: Sequence[float],
    known: Sequence[ProfilePoint],
    method: str | None,
    tolerance: float,
) -> list[ProfilePoint]:
    """Fits at these powers, each from the best start there is."""
    if tolerance > TIGHT:
        # The more rows, the nearer the likelihood is to the quadratic that the last step assumes.
        tolerance = max(tolerance, min(1e-6 * problem.summary.positive, 2) ** 2)
    if known or len(powers) == 1 or not len(problem.active.raw):
        return optimise(problem, [start_from(known, p) for p in powers], method, tolerance)
    if not problem.rows.in_memory:
        return optimise(problem, starts_from_sample(problem, powers, method), method, tolerance)
    return fit_outwards(problem, powers, method, tolerance)


class DensityLikelihood:
    """`rivals` are local maxima of the coefficients, each of which is followed above p = 2."""

    def __init__(self, problem: Problem, method: str, rivals: Sequence[ProfilePoint] = ()) -> None:
        self.problem = problem
        self.method = method
        self.rivals = rivals

    def evaluate(
        self, powers: Sequence[float], known: Sequence[ProfilePoint], tolerance: float
    ) -> list[ProfilePoint]:
        points = fit_means(self.problem, powers, known, self.method, tolerance)
        if not self.rivals:
            return points
        starts = [Start(p, rival.beta) for p in powers if p > 2 for rival in self.rivals]
        others = [
            x for x in optimise(self.problem, starts, self.method, tolerance) if not x.failure
        ]
        best = {x.p: x for x in sorted(others, key=lambda x: x.loglik)}
        return [best[x.p] if x.p in best and not x.loglik > best[x.p].loglik else x for x in points]


@dataclass(frozen=True)
class ObservationModel:
    """How a row counts in the likelihood: by a density, or by its rounded value's probability."""

    method: str
    step: float = 0.0
    of_totals: bool = False  # whether what was rounded is y times its weight, as for claim counts

    def logliks(self, chunk: Chunk, mu: Floats, phi: float, p: float) -> Floats:
        weights = 1.0 if chunk.weights is None else chunk.weights
        operation = Operation.LOG_ROUNDED if self.step else Operation.LOG_DENSITY
        step = self.step / weights if self.of_totals else self.step
        return apply(operation, self.method, None, chunk.y, mu, phi / weights, p, step)


def slices(chunk: Chunk) -> list[Chunk]:
    if len(chunk.y) <= SLICE_ROWS:
        return [chunk]
    return [chunk.take(slice(k, k + SLICE_ROWS)) for k in range(0, len(chunk.y), SLICE_ROWS)]


def total(values: Floats, chunk: Chunk) -> float:
    return float((values if chunk.frequencies is None else values * chunk.frequencies).sum())


def step_along_tangent(
    problem: Problem, point: ProfilePoint, step: float
) -> tuple[Floats, float, float]:
    """The raw coefficients, phi and p a step along the profile's tangent."""
    beta = point.beta + step * point.beta_slope
    phi = math.exp(point.log_phi + step * point.log_phi_slope)
    return problem.active.to_raw(beta), phi, point.p + step


def robust_se(problem: Problem, measure: ObservationModel, point: ProfilePoint) -> float:
    """The sandwich. A row's score for p, net of the rest, is its slope along the tangent."""
    step = 1e-4 * min(point.p - 1, abs(2 - point.p) if problem.summary.y.low == 0 else 1)
    ends = [step_along_tangent(problem, point, -step), step_along_tangent(problem, point, step)]
    squares = problem.rows.reduce(_squared_changes, problem.linear, measure, ends)
    return math.sqrt(squares) / (2 * step) / -point.curvature


def _squared_changes(
    chunk: Chunk,
    linear: LinearPredictor,
    measure: ObservationModel,
    ends: Sequence[tuple[Floats, float, float]],
) -> float:
    result = 0.0
    for part in slices(chunk):
        before, after = (
            measure.logliks(part, linear.means(part, raw), phi, p) for raw, phi, p in ends
        )
        result += total(np.square(after - before), part)
    return result


def saddlepoint_sums(
    chunk: Chunk, linear: LinearPredictor, raw: Floats, phi: float, p: float
) -> Floats:
    """The saddlepoint log-likelihood's error, and the sum of the rows' skewness."""
    sums = np.zeros(2)
    for part in slices(chunk):
        mu = linear.means(part, raw)
        dispersion = phi if part.weights is None else phi / part.weights
        error = saddlepoint_error(part.y, mu, dispersion, p)
        sums += total(error, part), total(p * np.sqrt(dispersion) * mu ** (p / 2 - 1), part)
    return sums
