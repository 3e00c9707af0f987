"""The likelihood of rounded values, maximised over phi with the means of the ordinary fit.

Its derivatives are central differences, in log phi and along the coefficients' tangent in p.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cytweedie.data.chunk import Chunk, Floats
from cytweedie.profile.lattice import SPIKY_POWER
from cytweedie.profile.likelihoods import ObservationModel, fit_means, slices, step_along_tangent
from cytweedie.profile.pooling import Pools, merge_equal_rows
from cytweedie.progress import tick
from cytweedie.solver.dispersion import MAX_STEPS, BracketedNewton
from cytweedie.solver.problem import Problem
from cytweedie.solver.solve import ProfilePoint, start_from
from cytweedie.solver.sums import LinearPredictor

# Differences err by the square of this step, and by the tails' 1e-14 over that square.
STEP = 3e-4

# Raw coefficients, p, and the values of log phi at which to sum the log-likelihood.
Probe = tuple[Floats, float, Sequence[float]]


class RoundedLikelihood:
    def __init__(self, problem: Problem, measure: ObservationModel) -> None:
        self.problem = problem
        self.measure = measure
        self.merged = problem.rows.map(merge_equal_rows)

    def _sums(self, probes: list[Probe]) -> Floats:
        sums = self.merged.reduce(_logliks, self.problem.linear, self.measure, probes)
        tick()
        return sums.reshape(len(probes), -1)

    def evaluate(
        self, powers: Sequence[float], known: Sequence[ProfilePoint], tolerance: float
    ) -> list[ProfilePoint]:
        means = fit_means(self.problem, powers, known, None, tolerance)
        fitted = [point for point in means if not point.failure]
        peaks = self._climb(fitted, known, tolerance)
        points = {point.p: point for point in self._differentiate(peaks)} if peaks else {}
        unsettled = "the search for phi did not settle"
        return [points.get(m.p) or replace(m, failure=m.failure or unsettled) for m in means]

    def _starts(self, point: ProfilePoint, known: Sequence[ProfilePoint]) -> list[BracketedNewton]:
        summary = self.problem.summary
        warm = start_from(known, point.p).log_phi
        if warm is None or min(abs(other.p - point.p) for other in known) > 0.1:
            warm = math.log(max(point.pearson, 1e-300) / summary.count)
        # Spikes that sit on the recorded values make a second, narrow peak.
        weight = 0 if self.measure.of_totals else summary.log_weight.total / summary.positive
        locked = (2 - point.p) * math.log(self.measure.step) + weight
        rivals = point.p < 0.5 * (1 + SPIKY_POWER) and 0.02 < abs(warm - locked) < 1.5
        return [BracketedNewton(warm, 0.5)] + ([BracketedNewton(locked, 0.02)] if rivals else [])

    def _climb(
        self, points: list[ProfilePoint], known: Sequence[ProfilePoint], tolerance: float
    ) -> list[ProfilePoint]:
        """The best peak in phi at each p, held at its last trial, with that trial's differences."""
        running = [(point, climb) for point in points for climb in self._starts(point, known)]
        spread = self.problem.active.to_raw
        peaks: dict[float, ProfilePoint] = {}
        for _ in range(MAX_STEPS):
            if not running:
                break
            probes: list[Probe] = [
                (spread(point.beta), point.p, (climb.at - STEP, climb.at, climb.at + STEP))
                for point, climb in running
            ]
            unsettled = []
            for (point, climb), (before, at, after) in zip(
                running, self._sums(probes).tolist(), strict=True
            ):
                gradient = (after - before) / (2 * STEP)
                curvature = (after - 2 * at + before) / STEP**2
                newton = -gradient / curvature if curvature < 0 else math.nan
                # Where the spread is well below the step, the likelihood no longer depends on phi.
                level = abs(after - at) + abs(before - at) < 1e-9 * STEP * (1 + abs(at))
                if gradient * newton <= 100 * tolerance or level:
                    newton = 0.0 if level else newton
                    loglik = at + 0.5 * gradient * newton
                    if point.p not in peaks or loglik > peaks[point.p].loglik:
                        peaks[point.p] = replace(
                            point, loglik=loglik, log_phi=climb.at + newton, curvature=curvature
                        )
                else:
                    climb.move(gradient, newton)
                    unsettled.append((point, climb))
            running = unsettled
        return list(peaks.values())

    def _differentiate(self, peaks: list[ProfilePoint]) -> list[ProfilePoint]:
        """Each peak comes with its curvature in log phi, and leaves with the profile's."""
        summary = self.problem.summary
        # Letting log phi follow p, as under a change of units, keeps the differences well scaled.
        drift = -summary.log_y.total / summary.positive
        steps = [STEP * min(p.p - 1, 2 - p.p if summary.y.low == 0 else 1) for p in peaks]
        probes: list[Probe] = []
        for peak, step in zip(peaks, steps, strict=True):
            for side in (-step, 0.0, step):
                raw, phi, p = step_along_tangent(
                    self.problem, replace(peak, log_phi_slope=drift), side
                )
                probes.append((raw, p, (math.log(phi) - STEP, math.log(phi) + STEP)))
        points = []
        for peak, step, sums in zip(
            peaks, steps, self._sums(probes).reshape(-1, 3, 2), strict=True
        ):
            before, at, after = sums.mean(axis=1).tolist()
            by_sp = float(sums[2, 1] - sums[2, 0] - sums[0, 1] + sums[0, 0]) / (4 * step * STEP)
            follow = -by_sp / peak.curvature if peak.curvature < -1e-6 else 0.0
            points.append(
                replace(
                    peak,
                    slope=(after - before) / (2 * step),
                    curvature=(after - 2 * at + before) / step**2 + by_sp * follow,
                    log_phi_slope=drift + follow,
                )
            )
        return points


def _logliks(
    chunk: Chunk, linear: LinearPredictor, measure: ObservationModel, probes: list[Probe]
) -> Floats:
    sums = np.zeros((len(probes), len(probes[0][2])))
    for part in slices(chunk):
        for row, (raw, p, log_phis) in zip(sums, probes, strict=True):
            pools = Pools(part, linear.means(part, raw))
            row += [pools.loglik(measure, math.exp(s), p) for s in log_phis]
    return sums
