"""Whether a profile's maximum has locked onto the step to which the responses were recorded.

Near p = 1 the density is a row of spikes phi apart. On counts or coarsely rounded values they
line up with the data, and the likelihood rises whatever the true variance. More dispersed data
locks only the first spike: the maximum stops where one gamma jump peaks on the first step.
"""

from __future__ import annotations

import math

import numpy as np

from cytweedie.data.chunk import Chunk, Floats
from cytweedie.profile.likelihoods import ObservationModel
from cytweedie.solver.problem import Problem
from cytweedie.solver.solve import ProfilePoint

SPIKY_POWER = 1.25  # above it the density has no separate spikes
HUMPED_POWER = 1.5  # above it a single jump has no peak
COARSE = 0.08  # of the typical positive value; a finer step has too few rows on it to hold a jump
SLACK = 1e-6  # relative; it covers float32, and rates written with seven digits
FINEST = 1e-4  # of the smallest value; a finer step is no step
MOST_STEPS = 1000  # in the typical positive value


def common_step(values: Floats) -> float:
    """The greatest common divisor of positive numbers, by Euclid; 0 if it is negligible."""
    if not len(values):
        return math.inf
    step = smallest = float(values.min())
    while step > FINEST * smallest:
        step = smallest / round(smallest / step)
        remainders = np.abs(values - step * np.rint(values / step))
        remainders = remainders[remainders > 2 * SLACK * values]
        if not len(remainders):
            return step
        step = min(float(remainders.min()), step / 2)
    return 0.0


def _steps(chunk: Chunk) -> tuple[float, float]:
    """Of the responses, and of their products with the weights."""
    positive = chunk.y > 0
    y = chunk.y[positive]
    of_totals = 0.0 if chunk.weights is None else common_step(y * chunk.weights[positive])
    return common_step(y), of_totals


def _combine(first: tuple[float, ...], second: tuple[float, ...]) -> tuple[float, ...]:
    pairs = (np.array(pair) for pair in zip(first, second, strict=True))
    return tuple(common_step(pair[pair < math.inf]) if pair.all() else 0.0 for pair in pairs)


def locked_onto(problem: Problem, point: ProfilePoint) -> ObservationModel | None:
    """The rounding that explains this maximum, if any does."""
    summary, q, phi = problem.summary, point.p - 1, math.exp(point.log_phi)
    weight = math.exp(summary.log_weight.total / summary.positive)
    least, typical = math.exp(summary.log_y.low), math.exp(summary.log_y.total / summary.positive)
    is_spiky = point.p < SPIKY_POWER
    # Under weights, the least total is at most the least response times the greatest weight.
    may_be_coarse = least * math.exp(summary.log_weight.high) / weight > COARSE * typical
    if not (is_spiky or (point.p < HUMPED_POWER and may_be_coarse)) or summary.positive < 2:
        return None
    steps = problem.rows.reduce(_steps, combine=_combine)
    for of_totals, step in enumerate(steps):
        in_y = step / weight if of_totals else step
        # Positions along the row of spikes, the j-th of which has width sqrt(j q).
        one_step, smallest = (y ** (1 - q) * weight / (phi * (1 - q)) for y in (in_y, least))
        # Any value that is a great many steps long passes for a multiple, within SLACK.
        on_spikes = is_spiky and MOST_STEPS * in_y > typical and one_step > 0.5 > smallest * q
        on_first_jump = in_y > COARSE * typical and least < 1.5 * in_y
        if on_spikes or on_first_jump:
            return ObservationModel("exact", float(f"{step:.7g}"), bool(of_totals))
    return None
