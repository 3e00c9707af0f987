"""Fits at several powers at once, so that they share each pass over the rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cytweedie.regression.chunk import Floats
from cytweedie.regression.dispersion import DispersionSearch
from cytweedie.regression.mean import MeanSearch
from cytweedie.regression.problem import Problem
from cytweedie.regression.sums import Request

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
class Point:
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
) -> list[Point]:
    """Without a density `method`, only the coefficients are fitted."""
    trials = [_Trial(problem, start, method, tolerance) for start in starts]
    together = min(max(MOST_SUMS // problem.basis.layout.size, 1), MOST_TRIALS)
    while running := [trial for trial in trials if not trial.done][:together]:
        asked = [trial.requests() for trial in running]
        requests = [request for group in asked for request in group]
        answers = iter(problem.basis.add_up(problem.rows, requests) if requests else ())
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
                problem.census, start.p, start.log_phi, tolerance, exact
            )
        self.done = False

    def requests(self) -> list[Request]:
        requests = [] if self.dispersion is None else self.dispersion.requests()
        return requests if self.mean.done else [*requests, self.mean.request()]

    def update(self, answers: list[Floats]) -> None:
        mean, dispersion = self.mean, self.dispersion
        if not mean.done:
            mean.update(answers.pop())
        if dispersion is None or mean.failure:
            self.done = mean.done
            return
        deviance = mean.deviance[0]
        if mean.is_exact_fit or (mean.done and not deviance > 0):
            raise ValueError(EXACT_FIT)
        error = 0.0 if mean.done else max(mean.decrement / abs(deviance or 1), 1e-300)
        dispersion.update(answers, deviance, error)
        self.done = dispersion.done

    def point(self) -> Point:
        mean, dispersion = self.mean, self.dispersion
        failure = mean.failure or (dispersion and dispersion.failure)
        if failure or dispersion is None:
            return Point(mean.p, mean.beta, mean.slope, failure or None, mean.pearson)
        mode = dispersion.best
        if abs(mode.evaluated_at) > LARGEST_LOG_PHI:
            return Point(mean.p, mean.beta, mean.slope, "phi is out of range; rescale y")
        _, _, by_p, by_ss, by_sp, by_pp = mode.normaliser
        value, first, second = (x * math.exp(-mode.evaluated_at) for x in mean.deviance)
        by_ss, by_sp = by_ss - value, by_sp + first
        return Point(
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


EXACT_FIT = (
    "phi and p cannot be estimated: the means equal the responses, so there is no variation "
    "left to describe"
)
