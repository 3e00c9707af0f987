"""One power for many responses. Its profile is the sum of theirs."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cytweedie.data.chunk import Chunk, Columns, Floats, MemoryRows
from cytweedie.distribution.recording import Recording
from cytweedie.errors import NotEstimableError
from cytweedie.profile.estimate import (
    Options,
    applied_corrections,
    can_adjust,
    choose_likelihood,
    doubts_about_recording,
    is_misfit,
)
from cytweedie.profile.likelihood import ModelLikelihood, Sandwich
from cytweedie.profile.responses import Response, Responses
from cytweedie.profile.result import DROP_95, drop_for
from cytweedie.profile.search import Region, Search
from cytweedie.progress import Setting
from cytweedie.results.build import EXACT_VALUES, build_fit
from cytweedie.results.fit import Fit
from cytweedie.solver.solve import TIGHT, ProfilePoint, converged

NO_COEFFICIENTS = np.empty(0)
POOLED_VALUES = 100_000  # far more than any step needs to show itself
ENOUGH_VALUES = 20  # so many are all even, say, by chance once in a million


def _some_values(response: Response, included: Sequence[bool], most: int) -> Chunk | None:
    if not included[response.number]:
        return None
    y = response.chunk.y  # one zero is enough to show that there are some
    chunk = response.chunk.take(np.r_[np.flatnonzero(y)[:most], np.flatnonzero(y == 0)[:1]])
    return Chunk(Columns(len(chunk.y)), chunk.y, chunk.weights)


def _is_on_grid(chunk: Chunk, recording: Recording) -> bool:
    if not recording.step:
        return False
    steps = chunk.y / recording.steps(chunk.weights)
    leeway = 0.01 + recording.precision / recording.step / 2
    return bool(np.abs(steps - np.rint(steps)).max() <= leeway)


@dataclass(frozen=True)
class Members:
    """Which responses take part, and how their likelihoods are made. It holds no rows."""

    included: Sequence[bool]
    options: Options
    recording: Recording = EXACT_VALUES  # of all the responses together

    @staticmethod
    def of(responses: Responses, included: Sequence[bool], options: Options) -> Members:
        """A short response may have too few ties to show the rounding that they all share."""
        if not any(included):
            raise NotEstimableError("no response varies enough about its means")
        parts = responses.map(_some_values, included, POOLED_VALUES // sum(included) + 1)
        pooled = MemoryRows([Chunk.stack([part for part in parts if part is not None])])
        return Members(included, options, options.recording(pooled))

    def likelihood(self, response: Response) -> ModelLikelihood:
        problem = response.model().estimable(1.5)
        # A bias that is slight for one response is not for thousands, so "auto" always adjusts.
        adjusted = bool(self.options.adjust) and can_adjust(problem)
        own = choose_likelihood(problem, replace(self.options, adjust=False))
        is_sure = own.recording.step and problem.summary.positive >= ENOUGH_VALUES
        is_pooled = not is_sure and _is_on_grid(response.chunk, self.recording)
        recording = self.recording if is_pooled else own.recording
        return replace(own, adjusted=adjusted, recording=recording)

    def counts(self, response: Response) -> tuple[float, float]:
        """Of the rows, and of the positive ones."""
        if not self.included[response.number]:
            return 0, 0
        y = response.chunk.y
        return len(y), int(np.count_nonzero(y))

    def profile(self, response: Response, powers: Sequence[float], tolerance: float) -> Floats:
        """The value, slope and curvature at each power; NaN where a fit fails."""
        if not self.included[response.number]:
            return np.zeros((len(powers), 3))
        points = self.likelihood(response).to_search().evaluate(powers, [], tolerance)
        return np.array([(x.loglik, x.slope, x.curvature) for x in points])

    def sandwich(self, response: Response, total: ProfilePoint) -> Sandwich:
        if not self.included[response.number]:
            return Sandwich(0.0, 0.0, np.empty(0))
        likelihood = self.likelihood(response).to_search()
        point = converged(*likelihood.maximise([total.p], [], TIGHT))
        return likelihood.sandwich(replace(point, curvature=total.curvature))

    def fit(self, response: Response, p: float, cov: str, misfit: bool = False) -> Fit:
        likelihood = self.likelihood(response)
        point = converged(*likelihood.maximise([p], [], TIGHT))
        plain = converged(*replace(likelihood, adjusted=False).maximise([p], [point], TIGHT))
        return build_fit(
            likelihood.problem,
            replace(point, loglik=plain.loglik),
            likelihood.method,
            cov,
            recording=likelihood.recording,
            corrections=applied_corrections(likelihood, misfit),
        )


class SharedPower:
    """The usual search, on a likelihood that reads every response once a round."""

    precision = 1e-6  # that of an adjusted or a rounded profile

    def __init__(self, responses: Responses, members: Members, progress: Setting) -> None:
        self.responses, self.members, self.progress = responses, members, progress
        n_rows, n_positive = np.sum(responses.map(self.members.counts), axis=0)
        region = Region.of(members.options.bounds, None, n_positive < n_rows, from_middle=True)
        self.search = Search(self, region).run(DROP_95)
        self.point = point = self.search.maximum()
        self.se, self.sandwich = math.nan, None
        if point.curvature < 0 and not self.search.is_edge(point):
            self.se = (-point.curvature) ** -0.5
            sandwich = functools.reduce(Sandwich.merge, responses.map(self.members.sandwich, point))
            self.sandwich = sandwich if is_misfit(sandwich, n_positive, point.p) else None

    def evaluate(
        self, powers: Sequence[float], known: Sequence[ProfilePoint], tolerance: float
    ) -> list[ProfilePoint]:
        each = self.responses.map(self.members.profile, powers, tolerance, progress=self.progress)
        points = []
        for p, figures in zip(powers, np.swapaxes(each, 0, 1), strict=True):
            loglik, slope, curvature = figures.sum(axis=0).tolist()
            failure = None
            if math.isnan(loglik):
                failure = f"response {np.isnan(figures[:, 0]).argmax()} has no fit"
            sums = {"loglik": loglik, "slope": slope, "curvature": curvature}
            points.append(ProfilePoint(p, NO_COEFFICIENTS, NO_COEFFICIENTS, failure, **sums))
        return points

    def interval(self, level: float) -> tuple[float, float]:
        drop = drop_for(level, self.sandwich)
        self.search.refine(drop)
        pieces = self.search.above(self.search.best.loglik - drop)
        return pieces[0][0], pieces[-1][1]

    def doubts(self) -> list[str]:
        edges = {self.search.converged[0].p, self.search.converged[-1].p}
        ends = edges.intersection(self.interval(0.95))
        cuts = [f"The 95% interval for the shared p is cut off at {p:g}." for p in sorted(ends)]
        return cuts + doubts_about_recording(self.members.recording, self.point.p, self._search_at)

    def _search_at(self, step: float) -> Search:
        options = replace(self.members.options, resolution=step)
        members = Members.of(self.responses, self.members.included, options)
        return SharedPower(self.responses, members, self.progress).search
