"""A plain model's profile likelihood, and the sandwich error of its maximum.

rounded.py and richer.py derive the likelihoods of other models from this one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from cytweedie.data.chunk import Chunk, Floats
from cytweedie.distribution.recording import Recording
from cytweedie.distribution.types import Method
from cytweedie.profile.search import PLAIN_PRECISION, ROUGH_PRECISION
from cytweedie.results.build import build_fit
from cytweedie.results.covariance import for_rows, small_sample_factor
from cytweedie.results.fit import Fit
from cytweedie.solver.adjustment import Margins, less, less_determinants
from cytweedie.solver.problem import Problem, threads_for
from cytweedie.solver.solve import (
    LOOSE,
    TIGHT,
    UNADJUSTED,
    Adjustment,
    ProfilePoint,
    Start,
    converged,
    fit_powers,
    optimise,
    sketch,
)
from cytweedie.solver.sums import LinearPredictor, counted, row_logliks, slices

# The kurtosis of a positive row's score for p, in simulations from the model. Below p = 1.5 it
# grows as 1 / (p - 1)^2.
SCORE_KURTOSIS = 30.0
LARGEST_ROWS = 10  # whose part in the sandwich is reported


@dataclass(frozen=True)
class ModelLikelihood:
    """The likelihood, maximised over the coefficients and phi at each power.

    If `adjusted`, it is Cox and Reid's (1987), which allows for what the coefficients have
    absorbed by subtracting log det(X'WX / phi) / 2, with the observed information.
    """

    problem: Problem
    method: Method
    recording: Recording
    adjusted: bool = False
    rivals: Sequence[ProfilePoint] = ()  # local maxima of the coefficients, to follow above p = 2

    @property
    def precision(self) -> float:
        return ROUGH_PRECISION if self.adjusted else PLAIN_PRECISION

    def evaluate(
        self, powers: Sequence[float], known: Sequence[ProfilePoint], tolerance: float
    ) -> list[ProfilePoint]:
        """The profile at these powers. `known` are converged points, in order, to start from."""
        with threads_for(self.problem.design):
            return self._evaluate(powers, known, tolerance)

    def _evaluate(
        self, powers: Sequence[float], known: Sequence[ProfilePoint], tolerance: float
    ) -> list[ProfilePoint]:
        points = self.maximise(powers, known, tolerance)
        if not self.adjusted:
            return points
        # Rivals have other coefficients, and so other determinants.
        return less_determinants(self.problem, points, () if self.rivals else known, self.precision)

    def maximise(
        self, powers: Sequence[float], known: Sequence[ProfilePoint], tolerance: float
    ) -> list[ProfilePoint]:
        """All but the adjustment's term in X'WX, which does not involve phi."""
        if tolerance >= LOOSE:
            # The more rows, the nearer the likelihood is to the quadratic of the last step.
            tolerance = max(tolerance, min(1e-6 * self.problem.summary.positive, 2) ** 2)
        points = self._follow(powers, known, tolerance)
        if starts := [Start(p, rival.beta) for p in powers if p > 2 for rival in self.rivals]:
            best = {point.p: point for point in points}
            for point in self.maximise_from(starts):
                if not (point.failure or point.loglik <= best[point.p].loglik):
                    best[point.p] = point
            return [best[p] for p in powers]
        return points

    def _follow(
        self, powers: Sequence[float], known: Sequence[ProfilePoint], tolerance: float
    ) -> list[ProfilePoint]:
        """The local maximum that the known points lead to."""
        return fit_powers(self.problem, powers, known, self.method, tolerance, self._adjustment)

    def maximise_from(self, starts: Sequence[Start]) -> list[ProfilePoint]:
        """The local maximum that each start leads to."""
        return optimise(self.problem, starts, self.method, TIGHT, self._adjustment)

    def sketch(self, powers: Sequence[float], source: ProfilePoint) -> list[ProfilePoint]:
        """Above p = 2 the deviance is not convex, so one fit says little about another."""
        powers = [p for p in powers if p <= 2 and self._margins is None]
        points = sketch(self.problem, powers, source, self.method, self._adjustment)
        if source.determinant is None:
            return points
        # The determinant is nearly convex in p, so taking off only its tangent errs upwards too.
        tangent = source.determinant._replace(curvature=min(source.determinant.curvature, 0))
        return [less(point, tangent) for point in points]

    @cached_property
    def _margins(self) -> Margins | None:
        is_exact = self.adjusted and self.method != "saddlepoint" and not self.recording.step
        return Margins.of(self.problem) if is_exact else None

    @property
    def _adjustment(self) -> Adjustment:
        remainder = None if self._margins is None else self._margins.saddlepoint_error
        return Adjustment(len(self.problem.active.raw), remainder) if self.adjusted else UNADJUSTED

    def to_search(self) -> ModelLikelihood:
        """The likelihood that estimates p best, which may hold the means at those of one fit."""
        return self

    @property
    def ordinary(self) -> ModelLikelihood:
        """The one that refits the means at each power."""
        return self

    @property
    def holds_means(self) -> bool:
        return self.ordinary is not self

    @property
    def corrections(self) -> tuple[str, ...]:
        return ("rounding",) * bool(self.recording.step) + ("adjustment",) * self.adjusted

    def fit_at(self, p: float, known: Sequence[ProfilePoint] = ()) -> ProfilePoint:
        """The estimates to report at this power."""
        return converged(*self.ordinary.maximise([p], known, TIGHT))

    def reported(self, peak: ProfilePoint) -> ProfilePoint:
        """The same for the profile's maximum."""
        return self.fit_at(peak.p, [peak]) if self.holds_means else peak

    def unadjusted_loglik(self, point: ProfilePoint) -> float:
        """The log-likelihood to report, so that AIC compares across models."""
        if not self.adjusted or self.problem.design.penalties:
            return point.unpenalised_loglik
        plain = replace(self.ordinary, adjusted=False)
        return converged(*plain.maximise([point.p], [point], TIGHT)).loglik

    def build_fit(
        self, point: ProfilePoint, cov: str, corrections: tuple[str, ...], **options: Any
    ) -> Fit:
        own = (self.method, self.recording)
        return build_fit(self.settled(point), point, *own, cov, corrections, **options)

    def curvature(self, peak: ProfilePoint, points: Sequence[ProfilePoint]) -> float:
        """Of the profile at its peak, given the other converged points."""
        return peak.curvature

    def settled(self, point: ProfilePoint) -> Problem:
        """The plain problem whose maximum is this point."""
        return self.problem

    def step_along_tangent(self, point: ProfilePoint, step: float) -> RowLaws:
        raw = self.problem.active.to_raw(point.beta + step * point.beta_slope)
        phi = math.exp(point.log_phi + step * point.log_phi_slope)
        return RowLaws(self.problem.linear, raw, phi, point.p + step)

    def row_scores(self, point: ProfilePoint, unit: float = 1.0) -> RowScores:
        # A central difference over this share of the way to a pole errs by about its square.
        step = 1e-4 * min(point.p - 1, 2 - point.p if self.problem.needs_p_below_2 else 1)
        before, after = (self.step_along_tangent(point, side) for side in (-step, step))
        density = self.problem.density(self.method)
        return RowScores(before, after, 2 * step * unit, density, self.recording)

    def sandwich(self, point: ProfilePoint) -> Sandwich:
        problem, scores = self.problem, self.row_scores(point, math.sqrt(-point.curvature))
        if problem.design.n_clusters:
            return Sandwich.of_clusters(problem, scores)
        if (margins := self._margins) is None:
            return problem.rows.reduce(scores.sandwich, combine=Sandwich.merge)
        # The conditional likelihood is a sum over levels, whose own rows are not independent.
        before, after = (margins.log_densities(x.phi, x.p) for x in (scores.before, scores.after))
        of_rows, sizes = problem.rows.reduce(scores.by_level, 0)[:, margins.cells]
        return Sandwich.of_levels(of_rows - (after - before) / scores.unit, sizes)


class RowLaws(NamedTuple):
    """The parameters that give each row its distribution."""

    linear: LinearPredictor
    coefficients: Floats  # one for each raw column
    phi: float
    p: float
    dispersion: tuple[LinearPredictor, Floats] | None = None  # where log phi varies by row

    def of(self, chunk: Chunk) -> tuple[Floats, Any, float]:
        """mu, phi at weight 1, and p."""
        mu = self.linear.means(chunk, self.coefficients)
        if self.dispersion is None or chunk.dispersion is None:
            return mu, self.phi, self.p
        linear, raw = self.dispersion
        return mu, np.exp(linear.evaluate(chunk.dispersion, None, raw)), self.p


class RowScores(NamedTuple):
    """A row's score for p, net of the other parameters, is its slope along the tangent."""

    before: RowLaws
    after: RowLaws
    unit: float  # of the difference between them
    density: str
    recording: Recording

    def of(self, chunk: Chunk) -> Floats:
        before, after = (
            row_logliks(chunk, *laws.of(chunk), self.density, self.recording)
            for laws in (self.before, self.after)
        )
        after -= before
        after /= self.unit
        return after

    def sandwich(self, chunk: Chunk) -> Sandwich:
        parts = (Sandwich.of(self.of(part), part.frequencies) for part in slices(chunk))
        return reduce(Sandwich.merge, parts)

    def by_level(self, chunk: Chunk, category: int) -> Floats:
        """Each level's score, and its number of rows."""
        scores = np.concatenate([self.of(part) for part in slices(chunk)])
        return _by_group(
            chunk.columns.codes[category], chunk.columns.cells[category], scores, chunk
        )

    def by_cluster(self, chunk: Chunk, n: int, shares: tuple[int, Floats] | None) -> Floats:
        """Likewise. `shares` is a category, and what each of its levels adds to a row's score."""
        scores = np.concatenate([self.of(part) for part in slices(chunk)])
        if shares is not None:
            category, added = shares
            scores += added[chunk.columns.codes[category]]
        return _by_group(chunk.extra["clusters"].astype(np.intp), n, scores, chunk)


def _by_group(groups: Any, n_groups: int, scores: Floats, chunk: Chunk) -> Floats:
    sums = [np.bincount(groups, x, n_groups) for x in (counted(scores, chunk), chunk.frequencies)]
    return np.array(sums, float)


class Sandwich(NamedTuple):
    """Of the rows' scores for p, net of the other parameters, over the root of the information."""

    squares: float  # their sum, which is (robust_se / se)^2
    fourth_powers: float
    largest: Floats  # squares, in descending order
    n_clusters: int = 0  # if the scores were added up within clusters first
    of_few_levels: float = 0.0  # what adding them up within levels adds to `fourth_powers`

    @property
    def degrees_of_freedom(self) -> float:
        """The effective number of rows behind `squares`, for Student's t in place of the normal.

        Under ten, the interval is already as wide as a wild row can make it, so ten is the least.
        """
        effective = max(10.0, self.squares**2 / self.fourth_powers)
        return min(effective, self.n_clusters - 1) if self.n_clusters else effective

    def shows_misfit(self, n_positive: float, p: float) -> bool:
        """Whether this variance exceeds the model's by two errors of their ratio.

        The ratio's own error is no guide when one wild row makes both, so it is capped at what
        data from the model would give.
        """
        most = SCORE_KURTOSIS * max(1, (0.5 / (p - 1)) ** 2) / n_positive + self.of_few_levels
        return self.squares - 1 > 2 * math.sqrt(min(self.fourth_powers, most))

    @staticmethod
    def of(scores: Floats, frequencies: Floats | None = None) -> Sandwich:
        squares = np.square(scores)
        large = np.flatnonzero(squares > 1e-3)  # a smaller row cannot be why an interval widens
        largest = squares[large]
        if frequencies is not None:
            largest = largest.repeat(np.minimum(frequencies[large], LARGEST_ROWS).astype(int))
        repeated = squares if frequencies is None else squares * frequencies
        largest = np.sort(largest)[::-1][:LARGEST_ROWS]
        return Sandwich(float(repeated.sum()), float((repeated * squares).sum()), largest)

    @staticmethod
    def of_levels(scores: Floats, sizes: Floats) -> Sandwich:
        """A sum of many rows' scores is normal, with a kurtosis of 3."""
        chance = 3 * float(sizes @ sizes / sizes.sum() ** 2)
        return Sandwich.of(scores)._replace(largest=np.empty(0), of_few_levels=chance)

    @staticmethod
    def of_clusters(
        problem: Problem, of_rows: RowScores, shares: tuple[int, Floats] | None = None
    ) -> Sandwich:
        scores, sizes = problem.rows.reduce(of_rows.by_cluster, problem.design.n_clusters, shares)
        # Penalties and determinants take a share of the score that belongs to no row.
        scores -= scores.sum() * sizes / sizes.sum()
        n_clusters = int(np.count_nonzero(sizes))
        raised = for_rows(problem.summary.count, problem.n_unpenalised)
        factor = small_sample_factor(n_clusters, raised)
        return Sandwich.of(scores * math.sqrt(factor))._replace(n_clusters=n_clusters)

    def merge(self, other: Sandwich) -> Sandwich:
        largest = np.sort(np.concatenate([self.largest, other.largest]))[::-1][:LARGEST_ROWS]
        return Sandwich(
            self.squares + other.squares, self.fourth_powers + other.fourth_powers, largest
        )
