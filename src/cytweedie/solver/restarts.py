"""Other local maxima of the coefficients.

Above p = 2 a row's deviance stays bounded as its mean grows, so a fit can gain by giving up on
some rows. That pays only where a few rows carry much of the likelihood.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from cytweedie.solver.problem import Problem
from cytweedie.solver.solve import ProfilePoint, Start

RESTARTS = 12  # at each of three powers
# Rivals are sought in samples of at most MOST_ROWS rows, if these are few for each coefficient or
# if the tails are heavy enough for Pearson's phi to differ this much from the likelihood's.
MOST_ROWS = 2000
FEW_ROWS = 12
DISCORD = 1.5
# With Pearson's phi this share of the likelihood's, most means are far above their responses.
GIVEN_UP = 1e-3
WITHIN = 8.0  # log-likelihood units under the best; anything lower cannot matter

SEVERAL_MAXIMA = (
    "Above p = 2 the coefficients have several local maxima on these data. The best that was "
    "found is used, but there may be a better one."
)


def _phi_ratio(problem: Problem, point: ProfilePoint) -> float:
    return point.pearson / problem.summary.count / math.exp(point.log_phi)


def _is_fragile(problem: Problem, point: ProfilePoint) -> bool:
    count, ratio = problem.summary.count, _phi_ratio(problem, point)
    return count < FEW_ROWS * len(point.beta) or not 1 / DISCORD < ratio < DISCORD


def rival_maxima(
    maximise: Callable[[list[Start]], list[ProfilePoint]],
    problem: Problem,
    points: Sequence[ProfilePoint],
) -> list[ProfilePoint]:
    """Distinct maxima at the powers of some converged `points`, nearly as high as their best."""
    summary, size = problem.summary, len(problem.active.raw)
    if not size or summary.stored > MOST_ROWS or problem.penalty is not None:
        return []
    floor = max(point.loglik for point in points) - WITHIN
    near = [point for point in points if point.p > 2 and point.loglik > floor]
    if not any(_is_fragile(problem, point) for point in near):
        return []
    probes = {point.p: point for point in (near[0], near[len(near) // 2], near[-1])}

    # Random steps, each of which moves the linear predictor by about the spread of the responses.
    link, low, high = problem.linear.link, summary.y.low, summary.y.high
    spread = abs(high**link - low**link) / 8 if link else math.log(high / low) / 2
    inverse = problem.active.matrix(summary.every_row).inverse()
    if inverse is None:
        return []
    variances, axes = np.linalg.eigh(inverse)
    root = axes * np.sqrt(np.abs(variances) * summary.stored / size) * spread
    rng, level = np.random.default_rng(0), next(problem.cold_starts())
    starts = [
        Start(p, (point.beta if k % 2 else level) + root @ rng.normal(size=size) * k / RESTARTS)
        for p, point in probes.items()
        for k in range(RESTARTS)
    ]
    found, rivals = list(probes.values()), []
    for point in maximise(starts):
        # Two fits of one maximum differ by far less than this.
        is_new = all(x.p != point.p or abs(x.loglik - point.loglik) > 1e-3 for x in found)
        if is_new and point.loglik > floor:
            found.append(point)
            rivals.append(point)
    # A fit that has given up on most rows has a rival for each other choice of rows to keep, even
    # if no restart found one.
    best = max(points, key=lambda point: point.loglik)
    return [*rivals, best] if best.p > 2 and _phi_ratio(problem, best) < GIVEN_UP else rivals
