"""A model's profile likelihood, with its corrections, and the sandwich error of its maximum."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from cytweedie.data.chunk import Chunk, Floats, Rows
from cytweedie.distribution.density import logpdf, saddlepoint_error
from cytweedie.distribution.recording import Recording
from cytweedie.distribution.types import Method
from cytweedie.profile.rounded import RoundedDispersion, merge_equal_rows
from cytweedie.profile.rounded_joint import RoundedJointFit
from cytweedie.profile.rounded_levels import LIKE_COUNTS, IntegratedFit, Levels, thin_levels
from cytweedie.profile.search import PLAIN_PRECISION
from cytweedie.profile.segment import PowerTransform
from cytweedie.solver.adjustment import Margins, less, less_determinants
from cytweedie.solver.joint import Goal, fit_jointly
from cytweedie.solver.problem import Problem
from cytweedie.solver.quasi import QuasiPenalties, quasi_penalties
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
from cytweedie.solver.sums import LinearPredictor, slices

# The geometric mean of the positive values, in steps, below which the means are held. In
# simulations refitting them biases p at 1.2, and does no harm by 2.
FEW_STEPS = 2.0
# Likewise for integrating thin random levels. Laplace's method errs by 0.04 at 3 steps, and by
# under 0.01 at 8.
FEW_STEPS_FOR_LEVELS = 10.0
HELD = 0.1  # the tolerance of a joint fit that is only to be held
LARGEST_ROWS = 10  # whose part in the sandwich is reported


class Parameters(NamedTuple):
    coefficients: Floats  # one for each raw column
    phi: float
    p: float
    dispersion: tuple[LinearPredictor, Floats] | None = None  # where log phi varies by row

    def phis(self, chunk: Chunk) -> Any:
        """At weight 1."""
        if self.dispersion is None or chunk.dispersion is None:
            return self.phi
        linear, raw = self.dispersion
        return np.exp(linear.evaluate(chunk.dispersion, None, raw))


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

    @staticmethod
    def of(scores: Floats, frequencies: Floats | None = None) -> Sandwich:
        squares = np.square(scores)
        large = np.flatnonzero(squares > 1e-3)  # a smaller row cannot be why an interval widens
        largest = squares[large]
        if frequencies is not None:
            largest = largest.repeat(np.minimum(frequencies[large], LARGEST_ROWS).astype(int))
        counted = squares if frequencies is None else squares * frequencies
        largest = np.sort(largest)[::-1][:LARGEST_ROWS]
        return Sandwich(float(counted.sum()), float((counted * squares).sum()), largest)

    @staticmethod
    def of_levels(scores: Floats, sizes: Floats) -> Sandwich:
        """A sum of many rows' scores is normal, with a kurtosis of 3."""
        chance = 3 * float(sizes @ sizes / sizes.sum() ** 2)
        return Sandwich.of(scores)._replace(largest=np.empty(0), of_few_levels=chance)

    def merge(self, other: Sandwich) -> Sandwich:
        largest = np.sort(np.concatenate([self.largest, other.largest]))[::-1][:LARGEST_ROWS]
        return Sandwich(
            self.squares + other.squares, self.fourth_powers + other.fourth_powers, largest
        )


@dataclass(frozen=True)
class ModelLikelihood:
    """The likelihood, maximised over the coefficients and phi at each power.

    If `adjusted`, it is Cox and Reid's (1987), which allows for what the coefficients have
    absorbed by subtracting log det(X'WX / phi) / 2, with the observed information. With
    penalised terms it is always REML's criterion, which is the same with the penalties added.
    """

    problem: Problem
    method: Method
    recording: Recording
    adjusted: bool = False
    rivals: Sequence[ProfilePoint] = ()  # local maxima of the coefficients, to follow above p = 2
    held: ProfilePoint | None = None  # coefficients that stay the same at every power
    quasi: QuasiPenalties | None = None  # likewise

    @property
    def precision(self) -> float:
        # Slopes that come from differences are less exact.
        if self.recording.step and self.problem.is_joint:
            return 3e-5
        is_rough = self.recording.step or self.adjusted or self.problem.is_joint
        return 1e-6 if is_rough else PLAIN_PRECISION

    @property
    def _is_restricted(self) -> bool:
        return self.adjusted or bool(self.problem.design.penalties)

    @cached_property
    def _margins(self) -> Margins | None:
        is_exact = self.adjusted and self.method != "saddlepoint" and not self.recording.step
        return Margins.of(self.problem) if is_exact else None

    @property
    def _adjustment(self) -> Adjustment:
        remainder = None if self._margins is None else self._margins.saddlepoint_error
        return Adjustment(len(self.problem.active.raw), remainder) if self.adjusted else UNADJUSTED

    @property
    def _rounded(self) -> RoundedDispersion:
        n_absorbed = len(self.problem.active.raw) if self.adjusted else 0
        return RoundedDispersion(self.problem, self._merged, self.recording, n_absorbed)

    def to_search(self) -> ModelLikelihood:
        """With the means held at Poisson's fit, if the positive values are mostly a step or two.

        Such values say little about p, and have nearly Poisson's variance whatever p is. The
        ordinary fit is then less efficient the higher p is, and that loss would pull p down. The
        means are orthogonal to p, so holding them costs the interval nothing.
        """
        if not self.recording.step or not len(self.problem.active.raw):
            return self
        if self._n_steps > (FEW_STEPS_FOR_LEVELS if self._has_levels else FEW_STEPS):
            return self
        if self.problem.is_joint:  # which needs a power above 1
            start = Start(LIKE_COUNTS if self._n_steps <= FEW_STEPS else 1.5)
            held = replace(self, held=converged(*self._jointly([start], [], HELD)))
            return held if self._n_steps <= FEW_STEPS or held._thin_category is not None else self
        (means,) = fit_powers(self.problem, [1.0], [], None)
        return (
            self if means.failure else replace(self, held=replace(means, beta_slope=0 * means.beta))
        )

    def fit_at(self, p: float, known: Sequence[ProfilePoint] = ()) -> ProfilePoint:
        """The ordinary fit, except that thin levels have the variance that integrating gives."""
        search = self
        if self.held is None and self.recording.step and self._has_levels and p > LIKE_COUNTS:
            search = self.to_search()
        integrated = search._integrated
        if integrated is None or not isinstance(integrated.levels, Levels) or p <= LIKE_COUNTS:
            return converged(*replace(self, held=None).maximise([p], known, TIGHT))
        start, j = converged(integrated.maximise(p, known, False)), integrated.levels.penalty
        assert start.components is not None
        given = {j: start.components.theta[len(start.components.dispersion) + j]}
        fit = RoundedJointFit(self.problem, search._merged, self.recording, True, False, given)
        return converged(fit.maximise(p, [start], TIGHT))

    def with_quasi_penalties(self, point: ProfilePoint) -> ModelLikelihood | None:
        """If this fit has random levels, and misfit enough to mislead REML about them."""
        quasi = quasi_penalties(self.problem, point) if self.may_need_quasi_penalties else None
        return None if quasi is None else replace(self, quasi=quasi)

    @property
    def may_need_quasi_penalties(self) -> bool:
        return self._has_levels and not self.recording.step

    @property
    def _has_levels(self) -> bool:
        return any(x.is_random for x in self.problem.design.categories)

    @property
    def _n_steps(self) -> float:
        """The geometric mean of the positive values."""
        summary, recording = self.problem.summary, self.recording
        logs = summary.log_y.total + summary.log_weight.total * recording.of_totals
        return math.exp(logs / summary.positive) / recording.step

    @cached_property
    def _integrated(self) -> IntegratedFit | None:
        if self.held is None or not self.problem.is_joint:
            return None
        levels, edf = thin_levels(self.settled(self.held), self.held, self._n_steps)
        n_absorbed = edf * self._is_restricted
        return IntegratedFit(
            self.problem, self._merged, self.recording, self.held, levels, n_absorbed
        )

    @property
    def _thin_category(self) -> int | None:
        return None if self._integrated is None else self._integrated.levels.category

    @cached_property
    def _merged(self) -> Rows:
        return self.problem.rows.map(merge_equal_rows)

    def evaluate(
        self, powers: Sequence[float], known: Sequence[ProfilePoint], tolerance: float
    ) -> list[ProfilePoint]:
        if self._integrated is not None:
            return [self._integrated.maximise(p, known, tolerance >= LOOSE) for p in powers]
        if self.problem.is_joint and not self.rivals:
            # Away from the peak only the value matters. An interval's end then errs by 1e-5 of
            # its width at most, and the scan's fits have only to place the next ones.
            share = 0.02 if tolerance >= LOOSE else 1e-3
            return self._jointly([Start(p) for p in powers], known, tolerance, share)
        points = self.maximise(powers, known, tolerance)
        if not self.adjusted or self.problem.is_joint:
            return points
        # Rivals have other coefficients, and so other determinants.
        return less_determinants(self.problem, points, () if self.rivals else known, self.precision)

    def maximise(
        self, powers: Sequence[float], known: Sequence[ProfilePoint], tolerance: float
    ) -> list[ProfilePoint]:
        """All but the adjustment's term in X'WX, which does not involve phi."""
        problem = self.problem
        if tolerance >= LOOSE:
            # The more rows, the nearer the likelihood is to the quadratic of the last step.
            tolerance = max(tolerance, min(1e-6 * problem.summary.positive, 2) ** 2)
        if problem.is_joint:
            points = self._jointly([Start(p) for p in powers], known, tolerance)
        elif self.held is not None:
            points = self._rounded.maximise(
                [replace(self.held, p=p) for p in powers], known, tolerance
            )
        else:
            points = self._completed(partial(fit_powers, problem, powers, known), known, tolerance)
        if starts := [Start(p, rival.beta) for p in powers if p > 2 for rival in self.rivals]:
            best = {point.p: point for point in points}
            for point in self.maximise_from(starts):
                if not (point.failure or point.loglik <= best[point.p].loglik):
                    best[point.p] = point
            return [best[p] for p in powers]
        return points

    def sketch(self, powers: Sequence[float], source: ProfilePoint) -> list[ProfilePoint]:
        """Above p = 2 the deviance is not convex, so one fit says little about another."""
        powers = [p for p in powers if p <= 2 and self._margins is None]
        points = sketch(self.problem, powers, source, self.method, self._adjustment)
        if source.determinant is None:
            return points
        # The determinant is nearly convex in p, so taking off only its tangent errs upwards too.
        tangent = source.determinant._replace(curvature=min(source.determinant.curvature, 0))
        return [less(point, tangent) for point in points]

    def maximise_from(self, starts: Sequence[Start]) -> list[ProfilePoint]:
        if self.problem.is_joint:
            return self._jointly(starts, [], TIGHT)
        return self._completed(partial(optimise, self.problem, starts), [], TIGHT)

    def _jointly(
        self,
        starts: Sequence[Start],
        known: Sequence[ProfilePoint],
        tolerance: float,
        share_of_fall: float = 0.0,
    ) -> list[ProfilePoint]:
        restricted, tolerance = self._is_restricted, tolerance if tolerance >= LOOSE else TIGHT
        if self.recording.step:
            in_search = bool(share_of_fall or self.rivals)
            fit = RoundedJointFit(self.problem, self._merged, self.recording, restricted, in_search)
            return [fit.maximise(start.p, known, tolerance) for start in starts]
        # Each round costs more than a plain one, and `precision` asks for less.
        goal = Goal(self.method, restricted, 100 * tolerance, share_of_fall)
        if self.quasi is None:
            return fit_jointly(self.problem, starts, known, goal)
        points = fit_jointly(self.problem, starts, known, self.quasi.applied_to(goal))
        return [self.quasi.restated(point, self.problem.log_phi.constant) for point in points]

    def curvature(self, peak: ProfilePoint, points: Sequence[ProfilePoint]) -> float:
        """REML's own can be a tenth out if the rows are few, but its values and slopes are exact.

        So take that of the quintic through the peak and a fit on each side, in standard errors.
        """
        if not (self.problem.is_joint and self._is_restricted) or self.recording.step:
            return peak.curvature
        transform = PowerTransform(self.problem.needs_p_below_2)
        unit = math.sqrt(-transform.derivatives(peak)[1])
        around = [((transform.z(x.p) - transform.z(peak.p)) * unit, x) for x in points]
        sides = [x for x in around if -4 < x[0] < -0.5][-1:] + [
            x for x in around if 0.5 < x[0] < 4
        ][:1]
        if len(sides) < 2:
            return peak.curvature
        orders = np.arange(2, 6)
        terms = [row for t, _ in sides for row in (t**orders, orders * t ** (orders - 1))]
        found = [
            y
            for _, x in sides
            for y in (x.loglik - peak.loglik, transform.derivatives(x)[0] / unit)
        ]
        ratio = -2 * float(np.linalg.solve(terms, found)[0])
        # Beyond this, the profile has a kink between those fits.
        return peak.curvature * (ratio if 0.5 < ratio < 2 else 1)

    def settled(self, point: ProfilePoint) -> Problem:
        """The plain problem whose maximum is this point."""
        components = point.components
        if components is None:
            return self.problem
        gamma = components.working_gamma
        return self.problem.settled(np.concatenate([gamma, components.theta[len(gamma) :]]))

    def _completed(
        self,
        fit: Callable[..., list[ProfilePoint]],
        known: Sequence[ProfilePoint],
        tolerance: float,
    ) -> list[ProfilePoint]:
        """phi is found in the same passes as the coefficients, or after them if y is rounded."""
        if not self.recording.step:
            return fit(self.method, tolerance, self._adjustment)
        # Restarts mostly end at the same coefficients, which need phi found only once.
        distinct = {(x.p, x.failure, f"{x.pearson:.3e}"): x for x in fit(None, tolerance)}
        return self._rounded.maximise(list(distinct.values()), known, tolerance)

    def step_along_tangent(self, point: ProfilePoint, step: float) -> Parameters:
        raw = self.problem.active.to_raw(point.beta + step * point.beta_slope)
        at = Parameters(raw, math.exp(point.log_phi + step * point.log_phi_slope), point.p + step)
        own, components = self.problem.dispersion, point.components
        if own is None or components is None:
            return at
        gamma = (components.theta + step * components.slope)[: len(own.active.raw)]
        return at._replace(dispersion=(own.linear, own.active.to_raw(gamma)))

    def _score_rules(self, point: ProfilePoint, unit: float) -> tuple[Any, ...]:
        """A row's score for p, net of the other parameters, is its slope along the tangent."""
        problem = self.problem
        step = 1e-4 * min(point.p - 1, 2 - point.p if problem.needs_p_below_2 else 1)
        ends = [self.step_along_tangent(point, side) for side in (-step, step)]
        return problem.linear, problem.density(self.method), self.recording, ends, 2 * step * unit

    def score(self, point: ProfilePoint, chunk: Chunk) -> float:
        """That of any responses in these rows, with the parameters of this point."""
        return total(_scores(chunk, *self._score_rules(point, 1.0)), chunk)

    def sandwich(self, point: ProfilePoint) -> Sandwich:
        problem, rules = self.problem, self._score_rules(point, math.sqrt(-point.curvature))
        ends, unit = rules[-2:]
        n_clusters = problem.design.n_clusters
        if not n_clusters and (margins := self._margins) is not None:
            # The conditional likelihood is a sum over levels, whose own rows are not independent.
            before, after = (margins.log_densities(end.phi, end.p) for end in ends)
            scores, sizes = problem.rows.reduce(_level_scores, 0, *rules)[:, margins.cells]
            return Sandwich.of_levels(scores - (after - before) / unit, sizes)
        by_level = None
        if self._integrated is not None and (k := self._thin_category) is not None:  # likewise
            scores = self._integrated.level_scores[point.p] / math.sqrt(-point.curvature)
            of_rows, sizes = problem.rows.reduce(_level_scores, k, *rules)
            if not n_clusters:
                return Sandwich.of_levels(scores, sizes)
            by_level = (k, (scores - of_rows) / np.where(sizes > 0, sizes, 1))
        if not n_clusters:
            return problem.rows.reduce(_sandwich, *rules, combine=Sandwich.merge)
        scores, sizes = problem.rows.reduce(_cluster_scores, n_clusters, by_level, *rules)
        # Penalties and determinants take a share of the score that belongs to no row.
        scores -= scores.sum() * sizes / sizes.sum()
        n, k, n_clusters = problem.summary.count, problem.n_unpenalised, len(sizes[sizes > 0])
        if n_clusters < 2:
            raise ValueError("only one of the clusters has rows whose mean is not zero")
        factor = n_clusters / (n_clusters - 1) * (n - 1) / (n - k)  # as in statsmodels and Stata
        return Sandwich.of(scores * math.sqrt(factor))._replace(n_clusters=n_clusters)


def row_logliks(
    chunk: Chunk, mu: Floats, phi: Any, p: float, density: Any, recording: Recording
) -> Floats:
    """`phi` is at weight 1, and `density` is a method or "counts"."""
    y, phi = chunk.y, phi if chunk.weights is None else phi / chunk.weights
    if recording.step:
        return recording.log_probability(y, mu, phi, p, recording.steps(chunk.weights))
    if density != "counts":
        return logpdf(y, mu, phi, p, method=density)
    # Poisson's probability of the count, times the gamma density of the sum of so many claims.
    rate, logliks = mu ** (2 - p) / (phi * (2 - p)), np.zeros(len(y))
    rows = np.flatnonzero(y)
    n, jumps = chunk.extra["counts"][rows], (y / (phi * (p - 1) * mu ** (p - 1)))[rows]
    shape = n * (2 - p) / (p - 1)
    logliks[rows] = n * np.log(rate[rows]) - special.gammaln(n + 1) - np.log(y[rows])
    logliks[rows] += shape * np.log(jumps) - jumps - special.gammaln(shape)
    return logliks - rate


def total(values: Floats, chunk: Chunk) -> float:
    return float((values if chunk.frequencies is None else values * chunk.frequencies).sum())


def _scores(
    chunk: Chunk,
    linear: LinearPredictor,
    density: str,
    recording: Recording,
    ends: Sequence[Parameters],
    unit: float,
) -> Floats:
    before, after = (
        row_logliks(
            chunk, linear.means(chunk, at.coefficients), at.phis(chunk), at.p, density, recording
        )
        for at in ends
    )
    after -= before
    after /= unit
    return after


def _sandwich(chunk: Chunk, *rules: Any) -> Sandwich:
    parts = (Sandwich.of(_scores(part, *rules), part.frequencies) for part in slices(chunk))
    return reduce(Sandwich.merge, parts)


def _level_scores(chunk: Chunk, category: int, *rules: Any) -> Floats:
    """Each level's score, and its number of rows."""
    codes, cells = chunk.columns.codes[category], chunk.columns.cells[category]
    scores = np.concatenate([_scores(part, *rules) for part in slices(chunk)])
    counts = np.ones(len(scores)) if chunk.frequencies is None else chunk.frequencies
    return np.array([np.bincount(codes, x, cells) for x in (scores * counts, counts)], float)


def _cluster_scores(
    chunk: Chunk, n_clusters: int, by_level: tuple[int, Floats] | None, *rules: Any
) -> Floats:
    """Likewise by cluster. `by_level` is a category, and what its levels add to a row's score."""
    sums = np.zeros((2, n_clusters))
    for part in slices(chunk):
        codes, counts = part.extra["clusters"].astype(np.intp), part.frequencies
        scores = _scores(part, *rules)
        if by_level is not None:
            scores += by_level[1][part.columns.codes[by_level[0]]]
        sums[0] += np.bincount(codes, scores if counts is None else scores * counts, n_clusters)
        sums[1] += np.bincount(codes, counts, n_clusters)
    return sums


def saddlepoint_sums(chunk: Chunk, linear: LinearPredictor, at: Parameters) -> Floats:
    """The saddlepoint log-likelihood's error, and the sum of the rows' skewness."""
    sums = np.zeros(2)
    for part in slices(chunk):
        mu, p = linear.means(part, at.coefficients), at.p
        dispersion = at.phis(part) / (1.0 if part.weights is None else part.weights)
        error = saddlepoint_error(part.y, mu, dispersion, p)
        sums += total(error, part), total(p * np.sqrt(dispersion) * mu ** (p / 2 - 1), part)
    return sums
