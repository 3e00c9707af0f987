"""The likelihood of rounded values, maximised over phi with the means of the ordinary fit.

Its derivatives are central differences: in s = log phi, and in p along the coefficients' tangent.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cytweedie.data.chunk import Chunk, Columns, Floats, Rows
from cytweedie.distribution.recording import Recording
from cytweedie.errors import NotEstimableError
from cytweedie.profile.likelihood import ModelLikelihood
from cytweedie.profile.search import ROUGH_PRECISION
from cytweedie.progress import tick
from cytweedie.solver.problem import Problem
from cytweedie.solver.solve import TIGHT, ProfilePoint, Start, fit_powers, optimise, start_from
from cytweedie.solver.sums import LinearPredictor, counted, slices
from cytweedie.solver.trial import EXACT_FIT, LARGEST_LOG_PHI, MAX_STEPS, BracketedNewton

# Differences err by the square of this step, and by the kernel's 1e-10 over that square.
STEP = 1e-3
# Steps in two variables that give both slopes and all three second derivatives.
STENCIL = ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1))
# Below this power the density's spikes are distinct, so phi can have a second, narrow mode where
# they sit on the recorded values.
SPIKY_POWER = 1.125
# The typical number of steps below which the means are held. In simulations refitting them biases
# p at 1.2 steps, and does no harm by 2.
FEW_STEPS = 2.0


@dataclass(frozen=True)
class RoundedLikelihood(ModelLikelihood):
    """A plain model's. phi is found after the coefficients, and not in the same passes."""

    held: ProfilePoint | None = None  # coefficients that stay the same at every power

    @property
    def precision(self) -> float:
        return ROUGH_PRECISION

    @cached_property
    def _dispersion(self) -> RoundedDispersion:
        merged = self.problem.rows.map(merge_equal_rows)
        n_absorbed = len(self.problem.active.raw) * self.adjusted
        return RoundedDispersion(self.problem, merged, self.recording, n_absorbed)

    def to_search(self) -> ModelLikelihood:
        """With the means held at Poisson's fit, if the positive values are mostly a step or two.

        Such values say little about p, and have nearly Poisson's variance whatever p is. The
        ordinary fit is then less efficient the higher p is, and that loss would pull p down. The
        means are orthogonal to p, so holding them costs the interval nothing.
        """
        if not len(self.problem.active.raw) or typical_steps(self) > FEW_STEPS:
            return self
        (means,) = fit_powers(self.problem, [1.0], [], None)
        if means.failure:
            return self
        return replace(self, held=replace(means, beta_slope=0 * means.beta))

    @property
    def ordinary(self) -> ModelLikelihood:
        return self if self.held is None else replace(self, held=None)

    def _follow(
        self, powers: Sequence[float], known: Sequence[ProfilePoint], tolerance: float
    ) -> list[ProfilePoint]:
        if self.held is None:
            means = fit_powers(self.problem, powers, known, None, tolerance)
        else:
            means = [replace(self.held, p=p) for p in powers]
        return self._dispersion.maximise(means, known, tolerance)

    def maximise_from(self, starts: Sequence[Start]) -> list[ProfilePoint]:
        # Restarts mostly end at the same coefficients, which need phi found only once.
        means = optimise(self.problem, starts, None)
        distinct = {(x.p, x.failure, f"{x.pearson:.3e}"): x for x in means}
        return self._dispersion.maximise(list(distinct.values()), [], TIGHT)


def typical_steps(likelihood: ModelLikelihood) -> float:
    """The geometric mean of the positive values, in steps."""
    summary, recording = likelihood.problem.summary, likelihood.recording
    logs = summary.log_y.total + summary.log_weight.total * recording.of_totals
    return math.exp(logs / summary.positive) / recording.step


def differences(values: Sequence[Any], h: float, k: float) -> list[Any]:
    """From values on the `STENCIL`: f_x, f_y, f_xx, f_xy and f_yy."""
    at, right, left, up, down, above, below = values
    xx, yy = right + left - 2 * at, up + down - 2 * at
    xy = (above + below - 2 * at - xx - yy) / 2
    return [(right - left) / (2 * h), (up - down) / (2 * k), xx / h**2, xy / (h * k), yy / k**2]


def power_step(p: float) -> float:
    """Of a difference in p, which shrinks with the width of the spikes and then with p - 1."""
    return STEP * min(math.sqrt(p - 1), 10 * (p - 1))


class Probe(NamedTuple):
    """Where to sum the log-likelihood."""

    coefficients: Floats
    p: float
    log_phis: Floats


class _Peak(NamedTuple):
    """The last trial in s, and where Newton's method puts the peak beside it."""

    means: ProfilePoint
    s: float
    step: float
    values: list[float]  # at s less STEP, at s, and at s plus STEP
    height: float
    curvature: float


class _Climb(BracketedNewton):
    """Newton's method in s, on a likelihood that may rise to a plateau as phi goes to 0.

    There the spread is well below the step, and each row takes one of the two values beside its
    mean. That is the best law for some data, such as zeros and ones.
    """

    def __init__(self, means: ProfilePoint, start: float, reach: float) -> None:
        super().__init__(start, reach)
        self.means = means
        self.highest = -math.inf
        self.descents = 0

    def judge(self, values: list[float], tolerance: float) -> _Peak | None:
        """The peak, if these three values around `self.at` show it; otherwise move on."""
        before, at, after = values
        gradient, curvature = (after - before) / (2 * STEP), (after - 2 * at + before) / STEP**2
        step = -gradient / curvature if curvature < 0 else math.nan
        # A slope or a fall that is within the sum's own error is none.
        is_level = abs(after - at) + abs(before - at) < 1e-9 * STEP * (1 + abs(at))
        if not math.isfinite(gradient) or (is_level and at < self.highest - 1e-6):
            self.move(1.0, math.nan)  # the law is too narrow for some row, or the peak was passed
            return None
        if is_level or self.high - self.low < STEP / 100:
            return _Peak(self.means, self.at, 0.0, values, at, 0.0 if is_level else curvature)
        # What the last step leaves is of third order.
        if abs(gradient) * step**2 <= tolerance and abs(step) < 20 * STEP:
            return _Peak(self.means, self.at, step, values, at + gradient * step / 2, curvature)
        self.highest = max(self.highest, at)
        self.descents += self.low == -math.inf
        # Newton's steps only creep towards a plateau, so after three they are doubled each time.
        self.move(
            gradient,
            step * 2 ** max(self.descents - 3, 0)
            if self.low == -math.inf and gradient < 0
            else step,
        )
        return None


def merge_equal_rows(chunk: Chunk) -> Chunk:
    """The distinct rows with their frequencies. Counts by category have very few."""

    def designs(rows: Chunk) -> list[Columns]:
        return [x for x in (rows.columns, rows.dispersion) if x is not None]

    def keys(rows: Chunk) -> list[Any]:
        vectors = [v for x in designs(rows) for v in (*x.dense, *x.codes)]
        return [v for v in (*vectors, rows.offset, rows.weights, rows.y) if v is not None]

    # A vector whose first values all differ shows at once that sorting would not pay.
    heads = [vector[:256] for vector in keys(chunk)]
    has_sparse = any(x.sparse is not None for x in designs(chunk))
    if has_sparse or any(len(np.unique(x)) == len(x) for x in heads):
        return chunk
    chunk = chunk.take(np.lexsort(keys(chunk)))
    changes = np.logical_or.reduce([key[1:] != key[:-1] for key in keys(chunk)])
    starts = np.flatnonzero(np.concatenate([[True], changes]))
    counts = np.ones(len(chunk.y)) if chunk.frequencies is None else chunk.frequencies
    return replace(chunk.take(starts), frequencies=np.add.reduceat(counts, starts))


def log_variances(
    recording: Recording, weights: Any, mu: Floats, phi: Any, p: float, steps: Any
) -> Floats:
    """Of recorded values, less the factor mu^p / weight. So without rounding they are log phi."""
    variance = np.maximum(recording.variance(mu, phi, p, steps), 1e-300)
    return np.log(variance * weights) - p * np.log(mu)


def _logliks(
    chunk: Chunk, linear: LinearPredictor, recording: Recording, share: float, probes: list[Probe]
) -> Floats:
    """For the adjustment, each row adds its `share` of the coefficients times half a log variance.

    The determinant of X'WX accounts for the factor that `log_variances` leaves out.
    """
    sums = np.zeros((len(probes), len(probes[0].log_phis)))
    for part in slices(chunk):
        weights = 1.0 if part.weights is None else part.weights
        steps = recording.steps(weights)
        for row, (raw, p, log_phis) in zip(sums, probes, strict=True):
            mu = linear.means(part, raw)
            # The kernel's table has one variable for a single phi, and else two, to be shared.
            for k in range(len(row)) if part.weights is None else [slice(None)]:
                phi = np.exp(log_phis[k])[..., None] / weights
                terms = recording.log_probability(part.y, mu, phi, p, steps)
                if share:
                    terms += share / 2 * log_variances(recording, weights, mu, phi, p, steps)
                row[k] += counted(terms, part).sum(-1)
    return sums


@dataclass(frozen=True)
class RoundedDispersion:
    problem: Problem
    merged: Rows  # its rows, after `merge_equal_rows`
    recording: Recording
    n_absorbed: float  # coefficients for which the likelihood is adjusted

    def maximise(
        self, means: Sequence[ProfilePoint], known: Sequence[ProfilePoint], tolerance: float
    ) -> list[ProfilePoint]:
        """Complete these fits of the coefficients with phi, and the profile's derivatives."""
        if any(point.pearson == 0 for point in means):
            raise NotEstimableError(EXACT_FIT)
        peaks = self.climb([point for point in means if not point.failure], known, tolerance)
        found = self._differentiate(peaks) if peaks else []
        points = {id(peak.means): point for peak, point in zip(peaks, found, strict=True)}
        unsettled = "the search for phi did not settle"
        return [points.get(id(m)) or replace(m, failure=m.failure or unsettled) for m in means]

    def _sums(self, probes: list[Probe]) -> list[list[float]]:
        problem = self.problem
        share = self.n_absorbed / problem.summary.count
        sums = self.merged.reduce(_logliks, problem.linear, self.recording, share, probes)
        tick()
        return sums.tolist()

    def starts(
        self, point: ProfilePoint, known: Sequence[ProfilePoint]
    ) -> list[tuple[float, float]]:
        """Values of s, each with the longest first step from it."""
        summary = self.problem.summary
        start = start_from(known, point.p).log_phi
        if start is None:
            start = math.log(point.pearson / summary.count)
        weight = 0 if self.recording.of_totals else summary.log_weight.total / summary.positive
        locked = (2 - point.p) * math.log(self.recording.step) + weight
        # The narrow mode can win only if the variance that it implies is not far out.
        is_rival = point.p < SPIKY_POWER and 0.02 < abs(start - locked) < 1.5
        return [(start, 0.5), (locked, 0.02)] if is_rival else [(start, 0.5)]

    def climb(
        self, points: list[ProfilePoint], known: Sequence[ProfilePoint], tolerance: float
    ) -> list[_Peak]:
        """The best peak in s at each p."""
        running = [_Climb(point, *start) for point in points for start in self.starts(point, known)]
        to_raw, around = self.problem.active.to_raw, np.array([-STEP, 0, STEP])
        found: list[_Peak] = []
        for _ in range(MAX_STEPS):
            if not running:
                break
            probes = [Probe(to_raw(x.means.beta), x.means.p, x.at + around) for x in running]
            peaks = [
                x.judge(sums, tolerance)
                for x, sums in zip(running, self._sums(probes), strict=True)
            ]
            found += filter(None, peaks)
            running = [x for x, peak in zip(running, peaks, strict=True) if not peak]
            running = [x for x in running if abs(x.at) < LARGEST_LOG_PHI]
        return list({id(x.means): x for x in sorted(found, key=lambda x: x.height)}.values())

    def _differentiate(self, peaks: list[_Peak]) -> list[ProfilePoint]:
        summary, to_raw = self.problem.summary, self.problem.active.to_raw
        # Letting s follow p, as under a change of units, keeps the differences well scaled.
        drift = -summary.log_y.total / summary.positive
        steps = [power_step(peak.means.p) for peak in peaks]
        probes = [
            Probe(
                to_raw(peak.means.beta + side * step * peak.means.beta_slope),
                peak.means.p + side * step,
                peak.s + side * (drift * step + np.array([0, STEP])),
            )
            for peak, step in zip(peaks, steps, strict=True)
            for side in (-1, 1)
        ]
        sums, points = self._sums(probes), []
        for peak, step, (before, low_corner), (after, high_corner) in zip(
            peaks, steps, sums[::2], sums[1::2], strict=True
        ):
            lower, at, upper = peak.values
            stencil = (at, upper, lower, after, before, high_corner, low_corner)
            _, by_p, _, by_sp, by_pp = differences(stencil, STEP, step)
            # On a plateau the curvature in s is only the error of the differences.
            follow = -by_sp / peak.curvature if peak.curvature < -1e-4 else 0.0
            points.append(
                replace(
                    peak.means,
                    loglik=peak.height,
                    slope=by_p + by_sp * peak.step,
                    curvature=by_pp + by_sp * follow,
                    log_phi=peak.s + peak.step,
                    log_phi_slope=drift + follow,
                )
            )
        return points
