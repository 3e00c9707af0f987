"""The profile likelihoods of models with penalised terms or a predictor for log phi."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cytweedie.data.chunk import Floats, Rows
from cytweedie.profile.likelihood import ModelLikelihood, RowLaws, Sandwich
from cytweedie.profile.rounded import FEW_STEPS, merge_equal_rows, typical_steps
from cytweedie.profile.rounded_levels import LIKE_COUNTS, IntegratedFit, Levels, levels_to_integrate
from cytweedie.profile.rounded_richer import RoundedJointFit
from cytweedie.profile.search import ROUGH_PRECISION
from cytweedie.profile.segment import PowerTransform
from cytweedie.solver.joint import Goal, fit_jointly
from cytweedie.solver.problem import Problem
from cytweedie.solver.quasi import QuasiPenalties, quasi_penalties
from cytweedie.solver.solve import LOOSE, TIGHT, ProfilePoint, Start, converged

# The typical number of steps below which thin random levels are integrated as rounded values.
# Rounding makes Laplace's method err in p by 0.04 at 3 steps, and by under 0.01 at 8.
FEW_STEPS_FOR_LEVELS = 10.0
HELD = 0.1  # the tolerance of a joint fit that is only to be held


@dataclass(frozen=True)
class RicherLikelihood(ModelLikelihood):
    """With penalised terms it is always REML's criterion: the adjusted one, with the penalties."""

    quasi: QuasiPenalties | None = None  # penalties that stay the same at every power
    given: dict[int, float] | None = None  # as in `Goal`

    @property
    def precision(self) -> float:
        # Differences of whole fits are rougher still.
        return 3e-5 if self.recording.step else ROUGH_PRECISION

    @property
    def is_restricted(self) -> bool:
        return self.adjusted or bool(self.problem.design.penalties)

    @property
    def has_small_counts(self) -> bool:
        return bool(self.recording.step) and typical_steps(self) <= FEW_STEPS

    @property
    def corrections(self) -> tuple[str, ...]:
        return super().corrections + ("misfit",) * (self.quasi is not None)

    @cached_property
    def _merged(self) -> Rows:
        return self.problem.rows.map(merge_equal_rows)

    def _evaluate(
        self, powers: Sequence[float], known: Sequence[ProfilePoint], tolerance: float
    ) -> list[ProfilePoint]:
        if self.rivals:
            return self.maximise(powers, known, tolerance)
        # Away from the peak only the value matters. An interval's end then errs by 1e-5 of its
        # width at most, and the scan's fits have only to place the next ones.
        share = 0.02 if tolerance >= LOOSE else 1e-3
        return self._jointly([Start(p) for p in powers], known, tolerance, share)

    def _follow(
        self, powers: Sequence[float], known: Sequence[ProfilePoint], tolerance: float
    ) -> list[ProfilePoint]:
        return self._jointly([Start(p) for p in powers], known, tolerance)

    def maximise_from(self, starts: Sequence[Start]) -> list[ProfilePoint]:
        return self._jointly(starts, [], TIGHT)

    def _jointly(
        self,
        starts: Sequence[Start],
        known: Sequence[ProfilePoint],
        tolerance: float,
        share_of_fall: float = 0.0,
    ) -> list[ProfilePoint]:
        problem, tolerance = self.problem, tolerance if tolerance >= LOOSE else TIGHT
        if self.recording.step:
            has_slopes = bool(share_of_fall or self.rivals)
            fit = RoundedJointFit(
                problem, self._merged, self.recording, self.is_restricted, has_slopes, self.given
            )
            return [fit.maximise(start.p, known, tolerance) for start in starts]
        # Each round costs more than a plain one, and `precision` asks for less.
        goal = Goal(self.method, self.is_restricted, 100 * tolerance, share_of_fall, self.given)
        if self.quasi is None:
            return fit_jointly(problem, starts, known, goal)
        points = fit_jointly(problem, starts, known, self.quasi.applied_to(goal))
        return [self.quasi.restated(point, problem.log_phi.constant) for point in points]

    def to_search(self) -> ModelLikelihood:
        """Small counts have their means held, as in `RoundedLikelihood`."""
        if not (self.recording.step and len(self.problem.active.raw)):
            return self
        most = FEW_STEPS_FOR_LEVELS if self.problem.has_random_levels else FEW_STEPS
        if typical_steps(self) > most:
            return self
        start = Start(LIKE_COUNTS if self.has_small_counts else 1.5)  # a joint fit needs p above 1
        own = (self.problem, self.method, self.recording, self.adjusted)
        held = SmallCountsLikelihood(*own, held=converged(*self._jointly([start], [], HELD)))
        return held if self.has_small_counts or held.levels is not None else self

    def with_quasi_penalties(self, point: ProfilePoint) -> RicherLikelihood | None:
        """If this fit has misfit enough to mislead REML about its random levels."""
        quasi = None if self.recording.step else quasi_penalties(self.problem, point)
        return None if quasi is None else replace(self, quasi=quasi)

    def doubts(self) -> list[str]:
        """With heavy tails, p was covered 90% of the time at 150 claims a level, and 80% at 15."""
        levels = [len(x.labels) for x in self.problem.design.categories if x.is_random]
        if self.quasi is None or self.problem.summary.positive > 20 * max(levels):
            return []
        return [
            "The responses have heavy tails, and the random levels have few positive rows each. "
            "The levels then absorb the largest, so p can be lower than its interval allows. Cap "
            "the largest responses, or merge levels."
        ]

    def curvature(self, peak: ProfilePoint, points: Sequence[ProfilePoint]) -> float:
        """REML's own can be a tenth out if the rows are few, but its values and slopes are exact.

        So take that of the quintic through the peak and a fit on each side, in standard errors.
        """
        if not self.is_restricted or self.recording.step:
            return peak.curvature
        transform = PowerTransform(self.problem.needs_p_below_2)
        unit = math.sqrt(-transform.derivatives(peak)[1])
        around = [((transform.z(x.p) - transform.z(peak.p)) * unit, x) for x in points]
        # Nearer fits would magnify their own errors, and further ones the quintic's.
        below = [(t, x) for t, x in around if -4 < t < -0.5]
        sides = below[-1:] + [(t, x) for t, x in around if 0.5 < t < 4][:1]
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

    def sandwich_by_level(self, point: ProfilePoint, category: int, scores: Floats) -> Sandwich:
        """From the scores of integrated levels, whose own rows are not independent."""
        unit = math.sqrt(-point.curvature)
        rows, scores = self.row_scores(point, unit), scores / unit
        of_rows, sizes = self.problem.rows.reduce(rows.by_level, category)
        if not self.problem.design.n_clusters:
            return Sandwich.of_levels(scores, sizes)
        shares = (scores - of_rows) / np.where(sizes > 0, sizes, 1)
        return Sandwich.of_clusters(self.problem, rows, (category, shares))

    def settled(self, point: ProfilePoint) -> Problem:
        assert point.components is not None
        gamma, theta = point.components.working_gamma, point.components.theta
        return self.problem.settled(np.concatenate([gamma, theta[len(gamma) :]]))

    def step_along_tangent(self, point: ProfilePoint, step: float) -> RowLaws:
        laws, own = super().step_along_tangent(point, step), self.problem.dispersion
        if own is None or point.components is None:
            return laws
        gamma = (point.components.theta + step * point.components.slope)[: len(own.active.raw)]
        return laws._replace(dispersion=(own.linear, own.active.to_raw(gamma)))


@dataclass(frozen=True, kw_only=True)
class SmallCountsLikelihood(RicherLikelihood):
    """The means are those of one fit, but for the thin levels' effects, which are integrated."""

    held: ProfilePoint

    @cached_property
    def _fit(self) -> IntegratedFit:
        levels, edf = levels_to_integrate(self.settled(self.held), self.held, typical_steps(self))
        n_absorbed = edf * self.is_restricted
        return IntegratedFit(
            self.problem, self._merged, self.recording, self.held, levels, n_absorbed
        )

    @property
    def levels(self) -> Levels | None:
        return self._fit.levels if isinstance(self._fit.levels, Levels) else None

    @property
    def ordinary(self) -> RicherLikelihood:
        return RicherLikelihood(self.problem, self.method, self.recording, self.adjusted)

    def _evaluate(
        self, powers: Sequence[float], known: Sequence[ProfilePoint], tolerance: float
    ) -> list[ProfilePoint]:
        return [self._fit.maximise(p, known, tolerance >= LOOSE) for p in powers]

    def fit_at(self, p: float, known: Sequence[ProfilePoint] = ()) -> ProfilePoint:
        """The ordinary fit, except that thin levels have the variance that integrating gives."""
        ordinary = self.ordinary
        if self.levels is not None and p > LIKE_COUNTS:
            known, j = [converged(self._fit.maximise(p, known, False))], self.levels.place
            own = known[0].components
            assert own is not None
            ordinary = replace(ordinary, given={j - len(own.dispersion): own.theta[j]})
        return converged(*ordinary.maximise([p], known, TIGHT))

    def sandwich(self, point: ProfilePoint) -> Sandwich:
        if self.levels is None:
            return super().sandwich(point)
        return self.sandwich_by_level(point, self.levels.category, self._fit.level_scores[point.p])
