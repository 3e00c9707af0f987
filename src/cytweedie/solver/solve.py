"""Fits at several powers at once, so that they share each pass over the rows."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from cytweedie.data.chunk import Chunk, Floats, MemoryRows
from cytweedie.errors import ConvergenceError, NotEstimableError
from cytweedie.solver.dispersion import LARGEST_LOG_PHI, UNADJUSTED, Adjustment, DispersionSearch
from cytweedie.solver.mean import MeanSearch
from cytweedie.solver.problem import Problem
from cytweedie.solver.sums import LinearPredictor, Request, summarise

# Twice the log-likelihood still to gain before the last Newton step, which about squares it.
TIGHT = 1e-8
MOST_SUMS = 1 << 24  # doubles that one pass may return: 128 MB
MOST_TRIALS = 40  # in one pass, so that a task is short enough for Ctrl-C


UNKNOWN = np.full(1, np.nan)


class Start(NamedTuple):
    p: float
    beta: Floats | None = None
    log_phi: float | None = None


class WorkingDispersion(NamedTuple):
    """What gives rounded values their variances, and so weighs the rows in the fit."""

    gamma: Floats
    slope: Floats  # in p
    log_phi: float  # the rows' mean


class Components(NamedTuple):
    """The parameters of variance that a joint fit finds."""

    theta: Floats  # the coefficients of log phi, and then each penalty's log lambda
    slope: Floats  # in p
    covariance: Floats  # of the former
    loglik: float  # with neither penalties nor determinants
    working: WorkingDispersion | None = None  # for rounded values

    @property
    def dispersion(self) -> Floats:
        return self.theta[: len(self.covariance)]

    @property
    def working_gamma(self) -> Floats:
        return self.dispersion if self.working is None else self.working.gamma


@dataclass(frozen=True, slots=True)
class ProfilePoint:
    """The likelihood maximised at one p. Slopes and curvature are in p, along the maximum."""

    p: float
    beta: Floats
    beta_slope: Floats
    failure: str | None = None
    pearson: float = math.nan  # the statistic, one Newton step before beta
    log_determinant: float = math.nan  # of X'WX, likewise
    loglik: float = math.nan
    slope: float = math.nan
    curvature: float = math.nan
    gamma: Floats = field(default_factory=lambda: UNKNOWN)  # log phi, or the rows' mean of it
    gamma_slope: Floats = field(default_factory=lambda: UNKNOWN)
    sharpness: float = math.nan  # the information on log phi
    components: Components | None = None

    @property
    def log_phi(self) -> float:
        """Of a row with weight 1."""
        return float(self.gamma[0])

    @property
    def working_log_phi(self) -> float:
        """That of the settled problem, whose weights and penalty are on its scale."""
        working = self.components and self.components.working
        return working.log_phi if working else self.log_phi

    @property
    def unpenalised_loglik(self) -> float:
        return self.loglik if self.components is None else self.components.loglik


@np.errstate(over="ignore", invalid="ignore")  # a trial step may overflow; the searches check
def optimise(
    problem: Problem,
    starts: Sequence[Start],
    method: str | None,
    tolerance: float = TIGHT,
    adjustment: Adjustment = UNADJUSTED,
) -> list[ProfilePoint]:
    """Without a density `method`, only the coefficients are fitted."""
    if problem.is_joint:
        raise ValueError("this needs a model with neither penalised terms nor a dispersion model")
    trials = [_Trial(problem, start, method, tolerance, adjustment) for start in starts]
    advance(problem, trials)
    return [trial.point() for trial in trials]


def advance(
    problem: Problem, trials: Sequence[Any], log_phi: LinearPredictor | None = None
) -> None:
    """Answer the trials' requests, several trials to a pass, until all are done."""
    layout = problem.linear.layout
    size = layout.size + (0 if log_phi is None else log_phi.layout.n_raw * layout.n_raw)
    together = min(max(MOST_SUMS // size, 1), MOST_TRIALS)
    while running := [trial for trial in trials if not trial.done][:together]:
        asked = [trial.requests() for trial in running]
        requests = [request for group in asked for request in group]
        answers = iter(problem.linear.add_up(problem.rows, requests, log_phi) if requests else ())
        for trial, group in zip(running, asked, strict=True):
            trial.update([next(answers) for _ in group])


class _Trial:
    """The searches for the coefficients and for phi at one power, advanced together."""

    def __init__(
        self,
        problem: Problem,
        start: Start,
        method: str | None,
        tolerance: float,
        adjustment: Adjustment,
    ) -> None:
        self.mean = MeanSearch(problem, start.p, start.beta, tolerance)
        self.dispersion = None
        if method is not None:
            method = problem.density(method)
            self.dispersion = DispersionSearch(
                problem.summary, start.p, start.log_phi, tolerance, method, adjustment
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
        """With psi = (beta, s), the profile has slope l_p and curvature l_pp + l_p,psi psi'."""
        mean, dispersion = self.mean, self.dispersion
        failure = mean.failure or (dispersion and dispersion.failure) or None
        if dispersion and not failure and abs(dispersion.best.evaluated_at) > LARGEST_LOG_PHI:
            failure = "phi is out of range; rescale y"
        log_determinant = math.nan if mean.factor is None else mean.factor.log_determinant()
        pearson = 0.0 if mean.is_exact_fit else mean.pearson
        fitted = (mean.p, mean.beta, mean.slope, failure, pearson, log_determinant)
        if failure or dispersion is None:
            return ProfilePoint(*fitted)
        mode, normaliser = dispersion.best, dispersion.best.normaliser
        value, first, second = (x * math.exp(-mode.evaluated_at) for x in mean.deviance)
        by_ss, by_sp = normaliser.ss - value, normaliser.sp + first
        return ProfilePoint(
            *fitted,
            loglik=mode.loglik,
            slope=normaliser.p - first + by_sp * mode.step,
            curvature=normaliser.pp - second - by_sp * by_sp / by_ss,
            gamma=np.array([mode.evaluated_at + mode.step]),
            gamma_slope=np.array([-by_sp / by_ss]),
            sharpness=-by_ss,
        )


EXACT_FIT = "the means equal the responses, so there is no variation left to describe"
# Of positive responses, and as many of the others: the fit of these leaves about two Newton steps.
SAMPLE_ROWS = 100_000


def interpolate(
    points: Sequence[ProfilePoint], p: float, *parts: Callable[[ProfilePoint], tuple[Any, Any]]
) -> list[Any]:
    """From converged points in order of p: a cubic between two, or the tangent beyond them.

    Each part gives a point's value of some parameter, and its slope.
    """
    after = bisect.bisect(points, p, key=lambda point: point.p)
    a, b = points[max(after - 1, 0)], points[min(after, len(points) - 1)]
    share, from_a, from_b = 0.0, p - a.p, 0.0
    if a is not b:
        width, t = b.p - a.p, (p - a.p) / (b.p - a.p)
        share, from_a, from_b = (
            t * t * (3 - 2 * t),
            width * t * (1 - t) ** 2,
            width * t * t * (t - 1),
        )
    ends = ((*part(a), *part(b)) for part in parts)
    return [x + share * (y - x) + from_a * dx + from_b * dy for x, dx, y, dy in ends]


def start_from(points: Sequence[ProfilePoint], p: float) -> Start:
    if not points:
        return Start(p)
    beta, log_phi = interpolate(
        points, p, lambda x: (x.beta, x.beta_slope), lambda x: (x.log_phi, float(x.gamma_slope[0]))
    )
    return Start(p, beta, log_phi if math.isfinite(log_phi) else None)


def fit_powers(
    problem: Problem,
    powers: Sequence[float],
    known: Sequence[ProfilePoint],
    method: str | None,
    tolerance: float = TIGHT,
    adjustment: Adjustment = UNADJUSTED,
) -> list[ProfilePoint]:
    """Fits at these powers, in their order, each from the best start there is."""
    options = (method, tolerance, adjustment)
    has_coefficients = len(problem.active.raw) > 0
    if has_coefficients and not (known or problem.rows.in_memory):
        return optimise(problem, _starts_from_sample(problem, powers, method), *options)
    if known or len(powers) == 1 or not has_coefficients:
        return optimise(problem, [start_from(known, p) for p in powers], *options)
    # One cold fit in the middle of the usual range, whose tangent starts all the others.
    first = min(range(len(powers)), key=lambda k: abs(powers[k] - 1.55))
    (seed,) = optimise(problem, [Start(powers[first])], *options)
    known = [] if seed.failure else [seed]
    others = optimise(problem, [start_from(known, p) for p in powers if p != seed.p], *options)
    return [*others[:first], seed, *others[first:]]


def converged(point: ProfilePoint) -> ProfilePoint:
    if point.failure:
        raise ConvergenceError(f"the fit at p = {point.p!r} did not converge: {point.failure}")
    return point


def _starts_from_sample(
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
    points = fit_powers(problem, powers, [], method, tolerance=1e-5 * summary.count)
    return [Start(point.p) if point.failure else start_from([point], point.p) for point in points]
