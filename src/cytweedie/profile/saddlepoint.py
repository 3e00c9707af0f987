"""A saddlepoint profile's comparison with the exact one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cytweedie.data.chunk import Chunk, Floats
from cytweedie.distribution.density import saddlepoint_error
from cytweedie.profile.likelihood import ModelLikelihood, RowLaws
from cytweedie.profile.search import DROP_95, Search
from cytweedie.solver.solve import ProfilePoint
from cytweedie.solver.sums import counted, slices


@dataclass(frozen=True)
class Saddlepoint:
    """How far a saddlepoint profile can be trusted."""

    loglik_error: float  # saddlepoint less exact, at the estimate
    skewness: float  # the rows' mean of p sqrt(phi) mu^(p/2 - 1); the approximation needs it small
    exact_p: float
    rejected: bool  # whether the estimate is outside the exact likelihood's 95% set


def against_exact(likelihood: ModelLikelihood, peak: ProfilePoint, exact: Search) -> Saddlepoint:
    problem, laws = likelihood.problem, likelihood.step_along_tangent(peak, 0.0)
    error, skewness = problem.rows.reduce(_sums, laws).tolist()
    rejected = bool(exact.best.loglik - exact.loglik(peak.p) > DROP_95)
    return Saddlepoint(error, skewness / problem.summary.count, exact.maximum().p, rejected)


def _sums(chunk: Chunk, laws: RowLaws) -> Floats:
    """The saddlepoint log-likelihood's error, and the sum of the rows' skewness."""
    sums = np.zeros(2)
    for part in slices(chunk):
        mu, phi, p = laws.of(part)
        phi = phi / (1.0 if part.weights is None else part.weights)
        terms = (saddlepoint_error(part.y, mu, phi, p), p * np.sqrt(phi) * mu ** (p / 2 - 1))
        sums += [counted(values, part).sum() for values in terms]
    return sums
