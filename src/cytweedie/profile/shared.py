"""One power for many responses. Its profile is the sum of theirs.

Estimating a response's phi biases its score for p, by about a half. That is nothing to one
response, but the bias adds up over thousands while the error grows only as their root. So it is
measured on draws from the fitted models and taken off (McCullagh and Tibshirani, 1990).
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cytweedie.data.chunk import Chunk, Columns, Floats, MemoryRows
from cytweedie.distribution.law import Tweedie
from cytweedie.distribution.recording import Recording
from cytweedie.errors import NotEstimableError
from cytweedie.profile.estimate import (
    Options,
    can_adjust,
    choose_likelihood,
    doubts_about_recording,
    likelihood_of,
)
from cytweedie.profile.likelihood import ModelLikelihood, Sandwich
from cytweedie.profile.responses import Response, Responses
from cytweedie.profile.result import drop_for
from cytweedie.profile.search import DROP_95, MATERIAL, ROUGH_PRECISION, Region, Search
from cytweedie.progress import Setting
from cytweedie.results.fit import Fit
from cytweedie.solver.solve import LOOSE, TIGHT, ProfilePoint, converged

NO_COEFFICIENTS = np.empty(0)
POOLED_VALUES = 100_000  # far more than any step needs to show itself
TYPICAL_BIAS = 0.6  # of one response's score; simulations of 8 and of 20 rows gave up to this
FEWEST_DRAWS = 2000  # in all, where that takes no more than 20 of each response
MOST_MEASUREMENTS = 4  # of the bias; in one traced case, each left a third of the last's error
ENOUGH_VALUES = 20  # so many are all even, say, by chance once in a million


def _some_values(response: Response, included: Sequence[bool], most: int) -> Chunk | None:
    if not included[response.number]:
        return None
    y = response.chunk.y  # one zero is enough to show that there are some
    chunk = response.chunk.take(np.r_[np.flatnonzero(y)[:most], np.flatnonzero(y == 0)[:1]])
    return Chunk(Columns(len(chunk.y)), chunk.y, chunk.weights)


def _is_on_grid(chunk: Chunk, recording: Recording) -> bool:
    """Unlike recognition, this allows no traces, or a response in smaller units would pass."""
    if not recording.step:
        return False
    steps = chunk.y / recording.steps(chunk.weights)
    leeway = 0.01 + recording.precision / recording.step / 2  # chance meets it once in fifty
    return bool(np.abs(steps - np.rint(steps)).max() <= leeway)


@dataclass(frozen=True)
class Members:
    """Which responses take part, and how their likelihoods are made. It holds no rows."""

    included: Sequence[bool]
    options: Options
    recording: Recording  # of all the responses together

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
        return replace(likelihood_of(problem, own.method, recording), adjusted=adjusted)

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

    def biases(self, response: Response, p: float, n_draws: int) -> Floats:
        """For each draw, the profile's score less the score at the parameters that drew it.

        The latter has a mean of 0, and most of the former's noise.
        """
        biases = np.zeros(n_draws)
        if not self.included[response.number]:
            return biases
        fitted = self.likelihood(response).to_search()
        (point,) = fitted.maximise([p], [], LOOSE)
        problem, rng = fitted.problem, np.random.default_rng(response.number)
        rows = problem.rows.reduce(lambda chunk: chunk)
        if point.failure:
            return biases
        mu = problem.linear.means(rows, problem.active.to_raw(point.beta))
        law = Tweedie._as_recorded(fitted.recording, mu, math.exp(point.log_phi), p, rows.weights)
        at_truth = fitted.row_scores(point)
        for k in range(n_draws):
            drawn = replace(rows, y=law.rvs(rng=rng))
            biases[k] = self._score(response, drawn, fitted, p) - at_truth.of(drawn).sum()
        return np.nan_to_num(biases, posinf=0, neginf=0)

    def _score(self, response: Response, drawn: Chunk, like: ModelLikelihood, p: float) -> float:
        """0 for a response that would have been left out."""
        if np.count_nonzero(drawn.y) < 2:
            return 0.0
        try:
            problem = response.shared.model_of(drawn).estimable(p)
            likelihood = replace(like.ordinary, problem=problem, adjusted=can_adjust(problem))
            (point,) = likelihood.to_search().evaluate([p], [], LOOSE)
        except NotEstimableError:
            return 0.0
        return 0.0 if point.failure else point.slope

    def sandwich(self, response: Response, p: float, curvature: float) -> Sandwich:
        if not self.included[response.number]:
            return Sandwich(0.0, 0.0, np.empty(0))
        likelihood = self.likelihood(response).to_search()
        point = converged(*likelihood.maximise([p], [], TIGHT))
        return likelihood.sandwich(replace(point, curvature=curvature))

    def fit(self, response: Response, p: float, cov: str, misfit: bool = False) -> Fit:
        likelihood = self.likelihood(response)
        point = likelihood.fit_at(p)
        point = replace(point, loglik=likelihood.unadjusted_loglik(point))
        return likelihood.build_fit(point, cov, (*likelihood.corrections, *["misfit"] * misfit))


class SharedPower:
    """The usual search, on a likelihood that reads every response once a round."""

    precision = ROUGH_PRECISION

    def __init__(self, responses: Responses, members: Members, progress: Setting) -> None:
        self.responses, self.members, self.progress = responses, members, progress
        n_rows, n_positive = np.sum(responses.map(self.members.counts), axis=0)
        region = Region.of(members.options.bounds, None, n_positive < n_rows, from_middle=True)
        self.bias = 0.0  # of the summed score
        self.weight = 1.0  # of the profile, which is lowered to allow for that bias's own error
        self._sums: dict[float, Floats] = {}
        self._failures: dict[float, str] = {}
        if members.options.adjust and members.options.method != "saddlepoint":
            self._measure_bias(region, n_positive)
        self.search = Search(self, region).run(DROP_95)
        self.point = point = self.search.maximum()
        self.se, self.sandwich = math.nan, None
        if point.curvature < 0 and not self.search.is_edge(point):
            self.se = (-point.curvature) ** -0.5
            each = responses.map(members.sandwich, point.p, point.curvature / self.weight)
            sandwich = functools.reduce(Sandwich.merge, each)
            self.sandwich = sandwich if sandwich.shows_misfit(n_positive, point.p) else None

    def _measure_bias(self, region: Region, n_positive: float) -> None:
        """At the maximum that the scan predicts, and again where the correction moves it."""
        n_responses, before = sum(self.members.included), math.nan
        for _ in range(MOST_MEASUREMENTS):
            p, information = Search(self, region).scan().predicted_maximum()
            # The bias changes little over a standard error, or over a hundredth.
            if abs(p - before) ** 2 * information < 1 or abs(p - before) < 0.01:
                return
            if TYPICAL_BIAS * n_responses < MATERIAL / 2 * math.sqrt(information):
                return
            n_draws = min(max(FEWEST_DRAWS // n_responses, 2), 20)
            each = np.array(
                self.responses.map(self.members.biases, p, n_draws, progress=self.progress)
            )
            variance = each.var(axis=1, ddof=1).sum() / n_draws
            self.bias, before = float(each.sum()) / n_draws, p
            # The draws are from estimates, which in simulations left this share of the bias.
            variance += (self.bias * min(2.5 * n_responses / n_positive, 1)) ** 2
            self.weight = 1 / (1 + variance * self.weight / information)

    def evaluate(
        self, powers: Sequence[float], known: Sequence[ProfilePoint], tolerance: float
    ) -> list[ProfilePoint]:
        if new := [p for p in powers if p not in self._sums or tolerance < LOOSE]:
            each = self.responses.map(self.members.profile, new, tolerance, progress=self.progress)
            self._sums.update(zip(new, np.sum(each, axis=0), strict=True))
            for number, k in np.argwhere(np.isnan(each)[:, :, 0]):
                self._failures[new[k]] = f"response {self.responses.names[number]!r} has no fit"
        points = []
        for p in powers:
            tilted = self.weight * (self._sums[p] - (self.bias * p, self.bias, 0))
            sums = dict(zip(("loglik", "slope", "curvature"), tilted.tolist(), strict=True))
            failure = self._failures[p] if math.isnan(sums["loglik"]) else None
            points.append(ProfilePoint(p, NO_COEFFICIENTS, NO_COEFFICIENTS, failure, **sums))
        return points

    def interval(self, level: float) -> tuple[float, float]:
        drop = drop_for(level, self.sandwich)
        self.search.refine(drop)
        return self.search.span(drop)

    def doubts(self) -> list[str]:
        edges = {self.search.converged[0].p, self.search.converged[-1].p}
        ends = edges.intersection(self.interval(0.95))
        cuts = [f"The 95% interval for the shared p is cut off at {p:g}." for p in sorted(ends)]
        return cuts + doubts_about_recording(
            self.members.recording, self.point.p, self._search_with
        )

    def _search_with(self, resolution: float) -> Search:
        options = replace(self.members.options, resolution=resolution)
        members = Members.of(self.responses, self.members.included, options)
        return SharedPower(self.responses, members, self.progress).search
