"""Fits at several powers at once, so that they share each pass over the rows."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cytweedie._kernels.messages import Jet
from cytweedie.data.chunk import Chunk, Floats, MemoryRows
from cytweedie.errors import ConvergenceError
from cytweedie.solver.problem import Problem
from cytweedie.solver.sums import LinearPredictor, summarise
from cytweedie.solver.trial import (
    HeldMeans,
    MeanSearch,
    Trial,
    run_trials,
)

# Twice the log-likelihood still to gain before the last Newton step, which about squares it.
TIGHT = 1e-8
LOOSE = 1e-4  # the same for the scan's fits, which only have to place the next ones
ONLY_A_START = 1e-2  # and for a fit that another search will finish
SKETCHY = 4.0  # and for a sketch, which only has to show that a power is far out
MIDDLE_POWER = 1.55  # of the usual range; it is fitted first, and its tangent starts the others
MOST_SUMS = 1 << 24  # doubles that one pass may return: 128 MB
MOST_TRIALS = 40  # in one pass, so that a task is short enough for Ctrl-C


class Start(NamedTuple):
    p: float
    beta: Floats | None = None
    log_phi: float | None = None


class Adjustment(NamedTuple):
    """What allowing for the coefficients adds to the normaliser."""

    n_absorbed: int = 0
    remainder: Callable[[float, float], Jet] | None = None  # a further term, in log phi and p


UNADJUSTED = Adjustment()


class Determinant(NamedTuple):
    """Half the log-determinant of X'WX at one power, with its derivatives there."""

    p: float
    value: float
    slope: float
    curvature: float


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


@dataclass(slots=True, eq=False)  # not frozen, since that would slow the making of each
class ProfilePoint:
    """The likelihood maximised at one p. Slopes and curvature are in p, along the maximum."""

    p: float
    beta: Floats
    beta_slope: Floats
    failure: str | None = None
    pearson: float = math.nan  # the statistic, one Newton step before beta
    log_determinant: float = math.nan  # of X'WX, likewise
    drift: float = math.nan  # the rows' mean square of d eta / dp, by their working weights
    loglik: float = math.nan
    slope: float = math.nan
    curvature: float = math.nan
    log_phi: float = math.nan  # at weight 1; the rows' mean if it varies
    log_phi_slope: float = math.nan
    sharpness: float = math.nan  # the information on log phi
    components: Components | None = None
    determinant: Determinant | None = None  # what the adjustment has taken off
    is_sketch: bool = False  # whether it errs upwards, with the means of another power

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
    means = (MeanSearch(problem, start.p, start.beta, tolerance) for start in starts)
    trials = [
        Trial(mean, start.log_phi, method, tolerance, adjustment)
        for mean, start in zip(means, starts, strict=True)
    ]
    advance(problem, trials)
    return [ProfilePoint(*trial.figures()) for trial in trials]


def sketch(
    problem: Problem,
    powers: Sequence[float],
    source: ProfilePoint,
    method: str,
    adjustment: Adjustment,
) -> list[ProfilePoint]:
    """The profile from above, with the means of `source`. Where those cannot serve, it fails."""
    raw, slope = problem.active.to_raw(source.beta), source.log_phi_slope
    trials = [
        Trial(
            HeldMeans(problem, p, source, raw),
            source.log_phi + slope * (p - source.p),
            method,
            SKETCHY,
            adjustment,
        )
        for p in powers
    ]
    advance(problem, trials)
    points = [ProfilePoint(*trial.figures()) for trial in trials]
    for point in points:
        point.is_sketch = True
    return points


def advance(problem: Problem, trials: list[Any], log_phi: LinearPredictor | None = None) -> None:
    """Answer the trials' requests, several trials to a pass, until all are done."""
    layout = problem.linear.layout
    size = layout.size + (0 if log_phi is None else log_phi.layout.n_raw * layout.n_raw)
    together = min(max(MOST_SUMS // size, 1), MOST_TRIALS)
    add_up = functools.partial(problem.linear.add_up, problem.rows, log_phi=log_phi)
    run_trials(trials, add_up, together)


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
    if a is b:
        return [x + (p - a.p) * dx for x, dx in (part(a) for part in parts)]
    width, t = b.p - a.p, (p - a.p) / (b.p - a.p)
    share, from_a, from_b = t * t * (3 - 2 * t), width * t * (1 - t) ** 2, width * t * t * (t - 1)
    ends = ((*part(a), *part(b)) for part in parts)
    return [x + share * (y - x) + from_a * dx + from_b * dy for x, dx, y, dy in ends]


def start_from(points: Sequence[ProfilePoint], p: float) -> Start:
    if not points:
        return Start(p)
    beta, log_phi = interpolate(
        points, p, lambda x: (x.beta, x.beta_slope), lambda x: (x.log_phi, x.log_phi_slope)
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
    first = min(range(len(powers)), key=lambda k: abs(powers[k] - MIDDLE_POWER))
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
    # In the units of all the rows, the sample's own error is larger than this.
    points = fit_powers(problem, powers, [], method, tolerance=1e-5 * summary.count)
    return [Start(point.p) if point.failure else start_from([point], point.p) for point in points]
