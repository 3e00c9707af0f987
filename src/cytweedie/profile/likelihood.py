"""A model's profile likelihood, with its corrections, and the sandwich error of its maximum."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from cytweedie.data.chunk import Chunk, Floats, Rows
from cytweedie.distribution.density import logpdf, saddlepoint_error
from cytweedie.distribution.recording import Recording
from cytweedie.distribution.types import Method
from cytweedie.profile.rounded import RoundedDispersion, merge_equal_rows
from cytweedie.solver.problem import Problem
from cytweedie.solver.solve import TIGHT, ProfilePoint, Start, fit_powers, optimise
from cytweedie.solver.sums import LinearPredictor, slices

LARGEST_ROWS = 10  # whose part in the sandwich is reported


class Parameters(NamedTuple):
    coefficients: Floats  # one for each raw column
    phi: float
    p: float


class Sandwich(NamedTuple):
    """Of the rows' scores for p, net of the other parameters, over the root of the information."""

    squares: float  # their sum, which is (robust_se / se)^2
    fourth_powers: float
    largest: Floats  # squares, in descending order

    @property
    def degrees_of_freedom(self) -> float:
        """The effective number of rows behind `squares`, for Student's t in place of the normal.

        Under ten, the interval is already as wide as a wild row can make it, so ten is the least.
        """
        return max(10.0, self.squares**2 / self.fourth_powers)

    def merge(self, other: Sandwich) -> Sandwich:
        largest = np.sort(np.concatenate([self.largest, other.largest]))[::-1][:LARGEST_ROWS]
        return Sandwich(
            self.squares + other.squares, self.fourth_powers + other.fourth_powers, largest
        )


@dataclass(frozen=True)
class ModelLikelihood:
    """The likelihood, maximised over the coefficients and phi at each power.

    If `adjusted`, it is Cox and Reid's (1987), which allows for what the coefficients have
    absorbed by subtracting log det(X'WX / phi) / 2, with the observed information.
    """

    problem: Problem
    method: Method
    recording: Recording
    adjusted: bool = False
    rivals: Sequence[ProfilePoint] = ()  # local maxima of the coefficients, to follow above p = 2

    @property
    def precision(self) -> float:
        # Slopes are exact to about 1e-12 of the curvature, unless they come from differences.
        return 1e-6 if self.recording.step or self.adjusted else 2e-8

    @cached_property
    def _merged(self) -> Rows:
        return self.problem.rows.map(merge_equal_rows)

    def evaluate(
        self, powers: Sequence[float], known: Sequence[ProfilePoint], tolerance: float
    ) -> list[ProfilePoint]:
        points = self.maximise(powers, known, tolerance)
        return self._less_determinant(points) if self.adjusted else points

    def maximise(
        self, powers: Sequence[float], known: Sequence[ProfilePoint], tolerance: float
    ) -> list[ProfilePoint]:
        """All but the adjustment's term in X'WX, which does not involve phi."""
        problem = self.problem
        if tolerance > TIGHT:
            # The more rows, the nearer the likelihood is to the quadratic of the last step.
            tolerance = max(tolerance, min(1e-6 * problem.summary.positive, 2) ** 2)
        points = self._completed(partial(fit_powers, problem, powers, known), known, tolerance)
        if starts := [Start(p, rival.beta) for p in powers if p > 2 for rival in self.rivals]:
            best = {point.p: point for point in points}
            for point in self.maximise_from(starts):
                if not (point.failure or point.loglik <= best[point.p].loglik):
                    best[point.p] = point
            return [best[p] for p in powers]
        return points

    def maximise_from(self, starts: Sequence[Start]) -> list[ProfilePoint]:
        return self._completed(partial(optimise, self.problem, starts), [], TIGHT)

    def _completed(
        self,
        fit: Callable[..., list[ProfilePoint]],
        known: Sequence[ProfilePoint],
        tolerance: float,
    ) -> list[ProfilePoint]:
        """phi is found in the same passes as the coefficients, or after them if y is rounded."""
        n_absorbed = len(self.problem.active.raw) if self.adjusted else 0
        if not self.recording.step:
            return fit(self.method, tolerance, n_absorbed)
        dispersion = RoundedDispersion(self.problem, self._merged, self.recording, n_absorbed)
        return dispersion.maximise(fit(None, tolerance), known, tolerance)

    def _less_determinant(self, points: list[ProfilePoint]) -> list[ProfilePoint]:
        """Its derivatives are central differences along the coefficients' tangent."""
        # W goes as exp((2 - p) log mu), so this step errs by about 1e-6, and stays below p = 2.
        room = 2 - max(x.p for x in points) if self.problem.summary.y.low == 0 else 1
        step = min(1e-3, room / 2, min(x.p for x in points) - 1)
        trials = [
            Start(point.p + side, point.beta + side * point.beta_slope)
            for point in points
            for side in (-step, 0.0, step)
            if not point.failure
        ]
        halves = iter(x.log_determinant / 2 for x in optimise(self.problem, trials, None, math.inf))

        def less(point: ProfilePoint) -> ProfilePoint:
            before, at, after = itertools.islice(halves, 3)
            if not math.isfinite(before + at + after):
                return replace(point, failure="the information is singular to working precision")
            return replace(
                point,
                loglik=point.loglik - at,
                slope=point.slope - (after - before) / (2 * step),
                curvature=point.curvature - (after - 2 * at + before) / step**2,
            )

        return [point if point.failure else less(point) for point in points]

    def step_along_tangent(self, point: ProfilePoint, step: float) -> Parameters:
        raw = self.problem.active.to_raw(point.beta + step * point.beta_slope)
        return Parameters(
            raw, math.exp(point.log_phi + step * point.gamma_slope[0]), point.p + step
        )

    def sandwich(self, point: ProfilePoint) -> Sandwich:
        """A row's score for p, net of the other parameters, is its slope along the tangent."""
        problem = self.problem
        step = 1e-4 * min(point.p - 1, 2 - point.p if problem.summary.y.low == 0 else 1)
        ends = [self.step_along_tangent(point, side) for side in (-step, step)]
        unit = 2 * step * math.sqrt(-point.curvature)
        rules = (problem.linear, self.method, self.recording)
        return problem.rows.reduce(_sandwich, *rules, ends, unit, combine=Sandwich.merge)


def row_logliks(
    chunk: Chunk, mu: Floats, phi: float, p: float, method: Method, recording: Recording
) -> Floats:
    dispersion = phi if chunk.weights is None else phi / chunk.weights
    if recording.step:
        return recording.log_probability(chunk.y, mu, dispersion, p, recording.steps(chunk.weights))
    return logpdf(chunk.y, mu, dispersion, p, method=method)


def total(values: Floats, chunk: Chunk) -> float:
    return float((values if chunk.frequencies is None else values * chunk.frequencies).sum())


def _sandwich(
    chunk: Chunk,
    linear: LinearPredictor,
    method: Method,
    recording: Recording,
    ends: Sequence[Parameters],
    unit: float,
) -> Sandwich:
    result = None
    for part in slices(chunk):
        before, after = (
            row_logliks(part, linear.means(part, raw), phi, p, method, recording)
            for raw, phi, p in ends
        )
        squares = np.square((after - before) / unit)
        large = np.flatnonzero(squares > 1e-3)  # a smaller row cannot be why an interval widens
        largest = squares[large]
        if part.frequencies is not None:
            largest = largest.repeat(np.minimum(part.frequencies[large], LARGEST_ROWS).astype(int))
        largest = np.sort(largest)[::-1][:LARGEST_ROWS]
        sums = Sandwich(total(squares, part), total(squares * squares, part), largest)
        result = sums if result is None else result.merge(sums)
    assert result is not None
    return result


def saddlepoint_sums(chunk: Chunk, linear: LinearPredictor, at: Parameters) -> Floats:
    """The saddlepoint log-likelihood's error, and the sum of the rows' skewness."""
    sums = np.zeros(2)
    for part in slices(chunk):
        mu, p = linear.means(part, at.coefficients), at.p
        dispersion = at.phi if part.weights is None else at.phi / part.weights
        error = saddlepoint_error(part.y, mu, dispersion, p)
        sums += total(error, part), total(p * np.sqrt(dispersion) * mu ** (p / 2 - 1), part)
    return sums
