"""Fits at several powers at once, so that they share each pass over the rows."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cytweedie.data.chunk import Chunk, Floats, MemoryRows
from cytweedie.errors import NotEstimableError
from cytweedie.solver.dispersion import DispersionSearch
from cytweedie.solver.mean import MeanSearch
from cytweedie.solver.problem import Problem
from cytweedie.solver.sums import Request, summarise

# Twice the log-likelihood still to gain before the last Newton step, which about squares it.
TIGHT = 1e-8
MOST_SUMS = 1 << 24  # doubles that one pass may return
MOST_TRIALS = 40  # in one pass, so that a task is short enough for Ctrl-C
LARGEST_LOG_PHI = 650  # leaves room below the largest double for derivatives in p


class Start(NamedTuple):
    p: float
    beta: Floats | None = None
    log_phi: float | None = None


@dataclass(frozen=True, slots=True)
class ProfilePoint:
    """The likelihood maximised at one p. Slopes and curvature are in p, along the maximum."""

    p: float
    beta: Floats
    beta_slope: Floats
    failure: str | None = None
    pearson: float = math.nan  # the statistic, one Newton step before beta
    loglik: float = math.nan
    slope: float = math.nan
    curvature: float = math.nan
    log_phi: float = math.nan
    log_phi_slope: float = math.nan


@np.errstate(over="ignore", invalid="ignore")  # a trial step may overflow; the searches check
def optimise(
    problem: Problem, starts: Sequence[Start], method: str | None, tolerance: float = TIGHT
) -> list[ProfilePoint]:
    """Without a density `method`, only the coefficients are fitted."""
    trials = [_Trial(problem, start, method, tolerance) for start in starts]
    together = min(max(MOST_SUMS // problem.linear.layout.size, 1), MOST_TRIALS)
    while running := [trial for trial in trials if not trial.done][:together]:
        asked = [trial.requests() for trial in running]
        requests = [request for group in asked for request in group]
        answers = iter(problem.linear.add_up(problem.rows, requests) if requests else ())
        for trial, group in zip(running, asked, strict=True):
            trial.update([next(answers) for _ in group])
    return [trial.point() for trial in trials]


class _Trial:
    def __init__(
        self, problem: Problem, start: Start, method: str | None, tolerance: float
    ) -> None:
        self.mean = MeanSearch(problem, start.p, start.beta, tolerance)
        self.dispersion = None
        if method is not None:
            exact = method != "saddlepoint"
            self.dispersion = DispersionSearch(
                problem.summary, start.p, start.log_phi, tolerance, exact
            )
        self.done = False

    def requests(self) -> list[Request]:
        requests = [] if self.dispersion is None else self.dispersion.requests()
        return requests if self.mean.done else [*requests, self.mean.request()]

    def update(self, answers: list[Any]) -> None:
        mean, dispersion = self.mean, self.dispersion
        if not mean.done:
            mean.update(answers.pop())
        if dispersion is None or mean.failure:
            self.done = mean.done
            return
        deviance = mean.deviance[0]
        if mean.is_exact_fit or (mean.done and not deviance > 0):
            raise NotEstimableError(EXACT_FIT)
        error = 0.0 if mean.done else max(mean.decrement / abs(deviance or 1), 1e-300)
        dispersion.update(answers, deviance, error)
        self.done = dispersion.done

    def point(self) -> ProfilePoint:
        mean, dispersion = self.mean, self.dispersion
        failure = mean.failure or (dispersion and dispersion.failure)
        if failure or dispersion is None:
            return ProfilePoint(mean.p, mean.beta, mean.slope, failure or None, mean.pearson)
        mode = dispersion.best
        if abs(mode.evaluated_at) > LARGEST_LOG_PHI:
            return ProfilePoint(mean.p, mean.beta, mean.slope, "phi is out of range; rescale y")
        _, _, by_p, by_ss, by_sp, by_pp = mode.normaliser
        value, first, second = (x * math.exp(-mode.evaluated_at) for x in mean.deviance)
        by_ss, by_sp = by_ss - value, by_sp + first
        return ProfilePoint(
            mean.p,
            mean.beta,
            mean.slope,
            None,
            mean.pearson,
            loglik=mode.loglik,
            slope=by_p - first + by_sp * mode.step,
            curvature=by_pp - second - by_sp * by_sp / by_ss,
            log_phi=mode.evaluated_at + mode.step,
            log_phi_slope=-by_sp / by_ss,
        )


EXACT_FIT = "the means equal the responses, so there is no variation left to describe"
SAMPLE_ROWS = 100_000  # of positive responses, and as many of the others


def start_from(points: Sequence[ProfilePoint], p: float) -> Start:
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
) -> list[ProfilePoint]:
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
    summary = problem.summary
    positive = summary.stored * summary.positive / summary.count
    strides = [math.ceil(n / SAMPLE_ROWS) or 1 for n in (positive, summary.stored - positive)]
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
    summary = summarise(sample, problem.linear)
    # A sample that misses a level's positive responses would start that level far from its mean.
    if not problem.active.matrix(summary.positive_rows).is_regular() or (
        summary.positive <= len(problem.active.raw) + 1 or summary.y.low == summary.y.high
    ):
        return [Start(p) for p in powers]
    problem = replace(problem, rows=MemoryRows([sample]), summary=summary)
    points = fit_outwards(problem, powers, method, tolerance=1e-5 * summary.count)
    return [Start(point.p) if point.failure else start_from([point], point.p) for point in points]
