"""The exact adjustment for a model that is only a mean for each of many levels.

A level's mean is then sufficient for its coefficient, and is Tweedie with the level's total weight.
So the likelihood conditional on those means has no coefficients in it. Cox and Reid's adjustment is
that with a saddlepoint density for each mean, which is poor where a few skewed rows make a level.
What it lacks is each mean's correction C.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytweedie.data.chunk import Chunk, Floats
from cytweedie.distribution.density import logpdf
from cytweedie.distribution.derivatives import loglik_derivatives
from cytweedie.solver.problem import Problem
from cytweedie.solver.sums import FEW_LEVELS, Jet


class Margins(NamedTuple):
    """Each level's mean, and its total weight."""

    means: Floats
    weights: Floats
    cells: NDArray[np.intp]  # of the category

    @staticmethod
    def of(problem: Problem) -> Margins | None:
        """None for any other model, and for levels too few for their errors to add up."""
        design, k = problem.coefficients.design, len(problem.active.raw)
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
