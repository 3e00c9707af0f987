"""Allowing for many coefficients: Cox and Reid's (1987) determinant, and its exact form."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytweedie._kernels.messages import Jet
from cytweedie.data.chunk import Chunk, Floats
from cytweedie.distribution.density import logpdf
from cytweedie.distribution.derivatives import loglik_derivatives
from cytweedie.solver.problem import Problem
from cytweedie.solver.solve import LOOSE, Determinant, ProfilePoint, Start, optimise
from cytweedie.solver.sums import FEW_LEVELS


def less(point: ProfilePoint, half: Determinant) -> ProfilePoint:
    """The point less the parabola of half the log-determinant."""
    if not math.isfinite(sum(half)):
        return replace(point, failure="the information is singular to working precision")
    distance = point.p - half.p
    return replace(
        point,
        loglik=point.loglik - half.value - distance * (half.slope + distance * half.curvature / 2),
        slope=point.slope - half.slope - distance * half.curvature,
        curvature=point.curvature - half.curvature,
        determinant=half,
    )


def less_determinants(
    problem: Problem, points: list[ProfilePoint], known: Sequence[ProfilePoint], precision: float
) -> list[ProfilePoint]:
    """Each parabola is that of a `known` point if one is near enough, and else takes three fits."""
    near = [x.determinant for x in known if x.determinant is not None]
    halves = [next((x for x in near if _serves(x, point, precision)), None) for point in points]
    others = [x for x, half in zip(points, halves, strict=True) if not (x.failure or half)]
    new = iter(_determinants(problem, others) if others else ())
    return [
        point if point.failure else less(point, half or next(new))
        for point, half in zip(points, halves, strict=True)
    ]


def _serves(half: Determinant, point: ProfilePoint, precision: float) -> bool:
    """The curvature varies over p - 1, or over 0.2 if the means span a factor of e^5."""
    distance = abs(point.p - half.p)
    change = abs(half.curvature) * distance / min(point.p - 1, 0.2)
    in_value, in_slope = change * distance**2 / 6, change * distance / 2
    is_close = in_value < LOOSE / 10 and in_slope < precision / 10 * abs(point.curvature)
    # That bound says nothing where the curvature happens to be 0, hence one on the distance.
    return is_close and distance < 0.005 and change < 1e-4 * abs(point.curvature)


def _determinants(problem: Problem, points: list[ProfilePoint]) -> list[Determinant]:
    """By central differences along the coefficients' tangent."""
    # W goes as exp((2 - p) log mu), so this step errs by about 1e-6, and stays below p = 2.
    room = 2 - max(x.p for x in points) if problem.needs_p_below_2 else 1
    step = min(1e-3, room / 2, min(x.p for x in points) - 1)
    trials = [Start(x.p + h, x.beta + h * x.beta_slope) for x in points for h in (-step, 0.0, step)]
    values = [x.log_determinant / 2 for x in optimise(problem, trials, None, math.inf)]
    return [
        Determinant(x.p, at, (after - before) / (2 * step), (after - 2 * at + before) / step**2)
        for x, before, at, after in zip(points, *(values[k::3] for k in range(3)), strict=True)
    ]


class Margins(NamedTuple):
    """The exact adjustment for a model that is only a mean for each of many levels.

    A level's mean is then sufficient for its coefficient, and is Tweedie with the level's total
    weight. So the likelihood conditional on those means has no coefficients in it. Cox and Reid's
    adjustment is that with a saddlepoint density for each mean, which is poor where a few skewed
    rows make a level. What it lacks is each mean's correction C.
    """

    means: Floats
    weights: Floats  # each level's total
    cells: NDArray[np.intp]  # of the category

    @staticmethod
    def of(problem: Problem) -> Margins | None:
        """None for any other model, and for levels too few for their errors to add up."""
        design, k = problem.design, len(problem.active.raw)
        has_more = design.n_dense or design.n_sparse or design.has_offset or design.has_counts
        if has_more or problem.is_joint or len(design.categories) != 1 or k <= FEW_LEVELS:
            return None
        weights, totals = problem.rows.reduce(_level_sums)
        seen = np.flatnonzero(weights)
        return (
            Margins(totals[seen] / weights[seen], weights[seen], seen) if len(seen) == k else None
        )

    def log_densities(self, phi: float, p: float) -> Floats:
        return logpdf(self.means, self.means, phi / self.weights, p)

    def saddlepoint_error(self, s: float, p: float) -> Jet:
        """The saddlepoint log-density of the means less the exact one, at s = log phi."""
        means, n = self.means, len(self.means)
        value, slope, bend = loglik_derivatives(means, means, math.exp(s), p, weights=self.weights)
        log_means = float(np.log(means).sum())
        log_variances = n * (s + math.log(2 * math.pi)) + p * log_means - np.log(self.weights).sum()
        exact = (value, slope[1], slope[2], bend[1, 1], bend[1, 2], bend[2, 2])
        saddlepoint = (-log_variances / 2, -n / 2, -log_means / 2, 0, 0, 0)
        return Jet._make(np.subtract(saddlepoint, exact).tolist())


def _level_sums(chunk: Chunk) -> Floats:
    (codes,), (cells,) = chunk.columns.codes, chunk.columns.cells
    mass = np.ones(len(codes))
    for vector in (chunk.weights, chunk.frequencies):
        mass *= 1 if vector is None else vector
    return np.array([np.bincount(codes, values, cells) for values in (mass, mass * chunk.y)])
