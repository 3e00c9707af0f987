"""The fit at one p of a model with a predictor for log phi, or with penalised terms.

Such a model has several parameters of variance: gamma, the coefficients of log phi, and rho, the
logs of the penalties' lambdas. Each round takes one pass for a Newton step in the coefficients, and
under REML another for the leverages. Those give the criterion's gradient in (gamma, rho, p), along
the coefficients' maximum, and Newton's method follows it. Penalties that are too far away for that
go to `scipy.optimize`, on a working model that needs no passes.

The passes are at the rows' geometric mean of phi, so that their sums are like a plain model's.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from cytweedie._kernels.messages import DesignSums, Jet, Leverages, Request
from cytweedie._kernels.requests import SCALARS, Sum
from cytweedie.data.chunk import Floats
from cytweedie.errors import NotEstimableError
from cytweedie.solver.penalty import Penalty
from cytweedie.solver.problem import Problem
from cytweedie.solver.reml import AT_BOUND, Determinants, WorkingModel
from cytweedie.solver.solve import (
    MIDDLE_POWER,
    ONLY_A_START,
    Components,
    ProfilePoint,
    Start,
    advance,
    fit_powers,
    interpolate,
    optimise,
    start_from,
)
from cytweedie.solver.trial import (
    EXACT_FIT,
    LARGEST_LOG_PHI,
    NORMALISERS,
    UNIMODAL_POWER,
    MeanSearch,
)

MAX_ROUNDS = 100  # ten times what a cold start on the real data in the tests needs
# The likelihood is near enough to a quadratic in the coefficients over this mean square change in
# log mu, and in the other parameters over this change in log phi or in a penalty's freedom.
NEAR_MEANS = 0.02
NEAR = 1.0
# Above p = 2 a row's observed information is negative if its mean is well above its response, and
# REML's criterion is infinite where the determinant reaches 0. In samples of 60 that begins near
# p = 3.5. So between these powers the determinant's weights pass smoothly to y mu^(1 - p), which
# are positive and have the same expectation. They are the log link's at p = 2 and (p - 1) beta.
TO_POSITIVE_WEIGHTS = (3.0, 3.5)


class Goal(NamedTuple):
    """What to maximise, and how closely."""

    method: str | None  # the density; without one, gamma is held
    restricted: bool  # whether the criterion is REML's
    tolerance: float  # on twice the gain of the last step
    share_of_fall: float = 0.0  # in a search over p, of the profile's fall from its peak
    given: dict[int, float] | None = None  # log lambdas that are not searched, by their places
    absorption: float = 1.0  # what each degree of freedom absorbs, over what the likelihood says

    def allowed(self, slope: float, curvature: float) -> float:
        """The tolerance at a point of the profile, where the last step leaves a twentieth or less.

        At the peak, what is left must not move p by 1e-6, nor the value by enough to seem a jump.
        """
        if not (self.share_of_fall and curvature < 0):
            return self.tolerance
        at_peak = min(-3e-8 * curvature, 3e-4)
        return max(self.tolerance, at_peak, self.share_of_fall * slope**2 / (-2 * curvature))


class Expansion(NamedTuple):
    """The criterion in (gamma, rho, p), with the coefficients at their maximum."""

    value: float
    gradient: Floats
    hessian: Floats
    tangent: Floats  # the coefficients' derivatives


class NewtonStep(NamedTuple):
    """In (gamma, rho), and zero for those that are held."""

    step: Floats
    slope: Floats  # of the maximum, in p
    root: Floats  # Cholesky's factor of the information on the free ones


class Move(NamedTuple):
    beta: Floats
    gamma: Floats
    freedom: Floats
    decrement: float  # twice the gain that it promises
    newton: NewtonStep


class JointTrial:
    """Asks for sums with `requests` and takes them in `update`, until `done`."""

    def __init__(self, problem: Problem, p: float, beta: Floats, theta: Floats, goal: Goal) -> None:
        self.problem, self.p, self.goal, self.restricted = problem, p, goal, goal.restricted
        self.normaliser = NORMALISERS[problem.density(goal.method or "saddlepoint")]
        self.q = len(theta) - problem.penalties.shape[1]
        self._free_gamma = np.arange(self.q if goal.method else 0)
        self.leverages = np.zeros(self.q)  # Z' times the rows' own
        self.done = False
        self.result: ProfilePoint | None = None
        self._rounds = 0
        self._floor = -math.inf  # the last step is shortened if it ends below this
        self._base, self._doubt = (beta, theta), 0.0
        self._last: tuple[Floats, Floats] | None = None  # theta, and the gradient there
        self._correction: Any = 0.0
        given, theta = goal.given or {}, theta.copy()
        self._is_given = np.isin(np.arange(len(theta) - self.q), list(given))
        theta[self.q :][list(given)] = list(given.values())
        self._reach: Any = np.where(self._is_given, 0, math.inf)  # of the working model's steps
        self._change: Any = 0.0
        self._share, self._share_slope = (
            positive_share(problem, p) if goal.restricted else (0.0, 0.0)
        )
        self._move(beta, theta)

    def _move(self, beta: Floats, theta: Floats) -> None:
        problem = self.problem
        self._target = (beta, theta)
        self.theta, self.gamma = theta, theta[: self.q]
        self.log_phi = float(problem.log_phi.average @ self.gamma)
        self.phi = math.exp(min(max(self.log_phi, -LARGEST_LOG_PHI), LARGEST_LOG_PHI))
        self.penalties = problem.penalties * (self.phi * np.exp(theta[self.q :]))
        self.diagonal = self.penalties.sum(axis=1)
        penalty = Penalty(self.diagonal) if self.q < len(theta) else None
        self.mean = MeanSearch(problem, self.p, beta, 0.0, penalty)
        self.determinants: Determinants | None = None
        self._rounds += 1
        if abs(self.log_phi) > LARGEST_LOG_PHI:
            self._fail("phi is out of range; rescale y")
        elif self._rounds > MAX_ROUNDS:
            self._fail(f"the variances did not settle in {MAX_ROUNDS} rounds")

    def _fail(self, reason: str) -> None:
        if self.problem.dispersion is not None:
            reason += " (one cause: phi runs to 0 for rows that their means can fit exactly)"
        self.done, self.result = True, ProfilePoint(self.p, self.mean.beta, self.mean.beta, reason)

    def requests(self) -> list[Request]:
        problem = self.problem
        if self.determinants is not None:
            return self.leverage_requests()
        self.beta, asked = self.mean.beta, self.mean.request()
        self._asked = problem.log_phi.completed(asked, self.gamma, self.log_phi, self.normaliser)
        if problem.dispersion is not None:
            return self._of_each_weight()
        return [
            *self._of_each_weight(),
            Request(self.normaliser, self.p, SCALARS, origin=self.log_phi),
        ]

    def _of_each_weight(self) -> list[Request]:
        asked: Any = self._asked
        if not self._share:
            return [asked]
        return [asked, asked._replace(p=2.0, coefficients=(self.p - 1) * asked.coefficients)]

    def leverage_requests(self) -> list[Request]:
        """One for each kind of weight in the determinant."""
        assert self.determinants is not None
        problem = self.problem
        size = SCALARS + problem.active.n_raw + problem.log_phi.n_raw
        table = problem.active.table(self.determinants.inverse, problem.linear.layout.size)
        tables = [(1 - self._share) * table, self._share * table] if self._share else [table]
        return [
            asked._replace(kind=Sum.LEVERAGE, size=size, covariance=table)
            for asked, table in zip(self._of_each_weight(), tables, strict=True)
        ]

    def _blended(self, observed: Leverages, positive: Leverages | None = None) -> Leverages:
        """`positive` was asked at p = 2 and (p - 1) beta, so it needs the chain rule."""
        if positive is None:
            return observed
        share, slopes = self._share, positive.by_coefficients
        by_p = observed.by_p + float(slopes @ self.problem.active.to_raw(self.beta))
        if share < 1:
            by_p += self._share_slope * (positive.total / share - observed.total / (1 - share))
        return Leverages(
            observed.total + positive.total,
            by_p,
            observed.by_coefficients + (self.p - 1) * slopes,
            observed.by_dispersion + positive.by_dispersion,
        )

    def update(self, answers: list[Any]) -> None:
        if self.determinants is not None:
            return self._step(self._with_determinants(self._expand(), self._blended(*answers)))
        mean = self.mean
        self.sums: DesignSums = answers[0]
        self.jet: Jet = answers[-1]
        if self._floor > -math.inf and not math.isfinite(self.sums.half_deviance):
            return self._retreat()
        mean.update(self.sums)
        if mean.failure:
            return self._fail(mean.failure)
        if mean.is_exact_fit:
            raise NotEstimableError(EXACT_FIT)
        if not (mean.is_newton and self.problem.is_small(mean.beta - self.beta, NEAR_MEANS)):
            return None
        if not self.restricted:
            return self._step(self._expand())
        factor, self._products = mean.factor, self.sums.products
        if self._share:
            self._products = (1 - self._share) * self._products + self._share * answers[1].products
            factor = (
                self.problem.active.matrix(self._products).plus_diagonal(self.diagonal).factor()
            )
        if factor is None:
            return self._fail("the information is singular to working precision")
        self.determinants = Determinants(factor, self.penalties)
        return None

    def _expand(self) -> Expansion:
        """The penalised likelihood, after the coefficients' Newton step."""
        problem, mean, sums, q, phi = self.problem, self.mean, self.sums, self.q, self.phi
        assert mean.factor is not None
        scores = problem.active.scores(sums.products)
        own = problem.log_phi.derivatives(sums, self.jet, scores[:, 0], phi)
        step, pulls = mean.beta - self.beta, self.penalties * mean.beta[:, None]
        mixed = np.hstack([-own.cross, -pulls, scores[:, 1:]])
        tangent = mean.factor.solve(mixed)
        gradient, hessian = step @ mixed / phi, mixed.T @ tangent / phi
        self._of_means = abs(mean.decrement - float(self.diagonal @ step**2)) / phi
        gradient[:q] += own.score + self._of_means / 2 * problem.log_phi.average
        gradient[q:-1] = -0.5 * (mean.beta @ pulls) / phi
        gradient[-1] += own.normaliser.p - sums.deviance_slope / phi
        hessian[:q, :q] -= own.information
        hessian[q:-1, q:-1] += np.diag(gradient[q:-1])
        hessian[:q, -1] += own.score_slope
        hessian[-1, :q] += own.score_slope
        hessian[-1, -1] += own.normaliser.pp - sums.deviance_curvature / phi
        self.loglik = own.normaliser.value - sums.half_deviance / phi
        self.score, self.gamma_score = scores[:, 0], own.score
        gain = 0.5 * (self.score @ step - (self.diagonal * mean.beta) @ self.beta) / phi
        return Expansion(self.loglik + gain, gradient, hessian, tangent)

    def _with_determinants(self, expansion: Expansion, sums: Leverages) -> Expansion:
        """Add REML's terms. Their gradient is exact.

        Their Hessian takes each change in the rows' weights W for the same in every row, which
        is then a change in every lambda. What that leaves out is of the order of the degrees of
        freedom, beside an information of the order of the rows.
        """
        problem, determinants, q = self.problem, self.determinants, self.q
        assert determinants is not None
        value, gradient, hessian, tangent = expansion
        self.drift = drift = sums.by_coefficients[problem.active.raw]
        through_weights = drift @ tangent
        self.leverages = problem.log_phi.leverages(sums)
        through_weights[:q] -= self.leverages
        through_weights[-1] += sums.by_p
        weight = self.goal.absorption
        gradient -= 0.5 * weight * through_weights
        gradient[q:-1] += weight * determinants.gradient
        if n_penalties := self.penalties.shape[1]:
            adjoint = determinants.factor.solve(drift[:, None])
            bend = (adjoint * self.penalties).T @ tangent[:, q:-1]
            own = determinants.hessian() + 0.5 * (bend + bend.T - np.diag(through_weights[q:-1]))
            chain = np.eye(n_penalties, len(gradient), q) - through_weights / max(sums.total, 1.0)
            hessian += weight * chain.T @ own @ chain
        value += weight * (determinants.value() - 0.5 * float(drift @ (self.mean.beta - self.beta)))
        value += 0.5 * weight * np.count_nonzero(self.diagonal == 0) * self.log_phi
        return Expansion(value, gradient, hessian, tangent)

    def _step(self, expansion: Expansion) -> None:
        value, gradient, hessian, _ = expansion
        # The value errs by a small share of what the coefficients' step moves, and by rounding.
        doubt = 0.05 * self._of_means + 1e-12 * abs(value) + 1e-7
        if not (value + doubt >= self._floor and math.isfinite(hessian.sum())):
            return self._retreat()
        self._base, self._floor = (self.mean.beta, self.theta), value - doubt
        self._doubt = doubt
        if self.restricted:
            self._correct(gradient[:-1], hessian[:-1, :-1])
        scales = self._scales()
        freedom = np.log1p(scales * np.exp(-self.theta[self.q :]))
        move = self._by_newton(expansion, freedom) or self._from_afar(expansion, freedom, scales)
        theta = np.concatenate([move.gamma, np.log(scales / np.expm1(move.freedom))])
        slope, curvature = gradient[-1] + hessian[-1, :-1] @ move.newton.step, hessian[-1, -1]
        curvature += hessian[-1, :-1] @ move.newton.slope
        tolerance = self.goal.allowed(slope, curvature)
        # A smaller gain than the last term is lost in the value's rounding.
        is_flat = move.decrement + self.mean.decrement / self.phi <= tolerance + 1e-14 * abs(value)
        if self.restricted and self.goal.share_of_fall:
            # The determinant's slope follows neither step exactly, which matters near the peak.
            edf = abs(float(self.leverages @ self.problem.log_phi.constant))
            error = abs(slope - gradient[-1]) + math.sqrt(self._of_means * edf)
            is_flat &= error <= max(abs(slope), 2e-6 * abs(curvature))
        if is_flat and self.problem.is_small(move.beta - self.beta, tolerance):
            point = self._point(expansion, move, theta)
            self.done, self.result = (
                True,
                replace(point, slope=float(slope), curvature=float(curvature)),
            )
            return None
        return self._move(move.beta, theta)

    def _correct(self, gradient: Floats, hessian: Floats) -> None:
        """Where the Hessian's approximation slows the search, mend it by the update of BFGS."""
        hessian -= self._correction
        if self._last is not None:
            step, fall = self.theta - self._last[0], self._last[1] - gradient
            expected = -hessian @ step
            real, predicted = float(step @ fall), float(step @ expected)
            # Over a longer step, or with the means unsettled, the gradient changes in other ways.
            is_clean = np.abs(step).max() < NEAR / 4 and min(real, predicted) > 10 * self._of_means
            if is_clean and abs(real - predicted) > 0.05 * predicted:
                update = np.outer(fall, fall) / real - np.outer(expected, expected) / predicted
                hessian -= update
                self._correction = self._correction + update
        self._last = (self.theta, gradient)

    def _by_newton(self, expansion: Expansion, freedom: Floats) -> Move | None:
        """It is linear in the freedoms, and leaves alone those that press against their bound."""
        _, gradient, hessian, tangent = expansion
        q, free = self.q, self._free_gamma
        if len(freedom):
            is_held = freedom < AT_BOUND
            # One that is pulled off its bound needs the working model, which can take it far.
            if (is_held & ~self._is_given & (gradient[q:-1] < -1e-3 * freedom)).any():
                return None
            hessian[q:-1, q:-1] += np.diag(gradient[q:-1] * np.exp(-freedom))
            free = np.concatenate([free, q + np.flatnonzero(~(is_held | self._is_given))])
        newton = _newton(gradient, hessian, free)
        if newton is None or self.problem.log_phi.length(newton.step[:q]) > NEAR:
            return None
        change = newton.step[q:] * np.expm1(-freedom)
        if not ((np.abs(change) < NEAR) & (freedom + change > 0)).all():
            return None
        beta, gamma = self.mean.beta + tangent[:, :-1] @ newton.step, self.gamma + newton.step[:q]
        return Move(beta, gamma, freedom + change, float(gradient[:-1] @ newton.step), newton)

    def _from_afar(self, expansion: Expansion, freedom: Floats, scales: Floats) -> Move:
        """A damped step in gamma, and then the working model's best penalties within reach."""
        _, gradient, hessian, tangent = expansion
        problem, newton = self.problem, self._step_in_gamma(gradient, hessian)
        gamma, decrement = self.gamma + newton.step[: self.q], float(gradient[:-1] @ newton.step)
        if self._is_given.all():
            return Move(
                self.mean.beta + tangent[:, :-1] @ newton.step, gamma, freedom, decrement, newton
            )
        growth = math.exp(problem.log_phi.average @ newton.step[: self.q])
        information = problem.active.matrix(self._products)
        penalties, phi = problem.penalties * (scales * self.phi * growth), self.phi * growth
        model = WorkingModel(information, self.score, phi, self.beta, self.drift, penalties)
        best, beta, gain = model.maximise(freedom, self._reach)
        # The working model may overshoot for ever. A turn halves the reach, as in bisection.
        change = best - freedom
        is_short = np.abs(change) > 0.99 * self._reach
        self._reach = np.where(is_short, 1.5 * self._reach, self._reach)
        has_turned = (change * self._change < 0) & (np.abs(change) > np.abs(self._change) / 2)
        self._reach = np.where(has_turned, np.abs(change) / 2 + 1e-4, self._reach)
        self._change = change
        return Move(beta, gamma, best, decrement + 2 * gain, newton)

    def _scales(self) -> Floats:
        """For each penalty, a lambda above which it leaves less than one degree of freedom."""
        diagonal = self.problem.active.diagonal(self.sums.products)
        return np.abs(diagonal) @ self.problem.inverse_penalties / self.phi + 1e-300

    def _step_in_gamma(self, gradient: Floats, hessian: Floats) -> NewtonStep:
        """Levenberg's damping, raised until the step goes uphill and is not too long."""
        log_phi, q, damping = self.problem.log_phi, self.q, 1e-3
        damped = hessian.copy()
        while True:
            newton = _newton(gradient, damped, self._free_gamma)
            if newton is not None and log_phi.length(newton.step[:q]) <= 1.5 * NEAR:
                return newton
            damped[:q, :q] = hessian[:q, :q] - damping * log_phi.metric
            damping *= 3

    def _retreat(self) -> None:
        if self._floor == -math.inf:
            return self._fail("the likelihood overflows")
        self._doubt *= 4  # the floor may itself be in error, and then nothing would reach it
        self._floor -= self._doubt
        halfway = ((start + end) / 2 for start, end in zip(self._base, self._target, strict=True))
        return self._move(*halfway)

    def _point(self, expansion: Expansion, move: Move, theta: Floats) -> ProfilePoint:
        q, average, newton = self.q, self.problem.log_phi.average, move.newton
        assert self.mean.factor is not None
        covariance = np.full((q, q), np.nan)
        if len(self._free_gamma):
            covariance = lapack.dpotrs(newton.root, np.eye(len(newton.root), q))[0][:q]
        value = loglik = float(expansion.value + move.decrement / 2)
        if self.restricted:
            loglik = self.loglik + float(self.score @ (move.beta - self.beta)) / self.phi
            loglik += float(self.gamma_score @ newton.step[:q])
        return ProfilePoint(
            self.p,
            move.beta,
            expansion.tangent[:, -1] + expansion.tangent[:, :-1] @ newton.slope,
            pearson=self.sums.pearson,
            log_determinant=self.mean.factor.log_determinant(),
            loglik=value,
            log_phi=float(average @ move.gamma),
            log_phi_slope=float(average @ newton.slope[:q]),
            sharpness=1 / float(average @ covariance @ average),
            components=Components(theta, newton.slope, covariance, loglik),
        )

    def point(self) -> ProfilePoint:
        assert self.result is not None
        return self.result


def positive_share(problem: Problem, p: float) -> tuple[float, float]:
    """Of the determinant's weights, and its slope in p. A pass cannot scale an offset."""
    (low, high), offset = TO_POSITIVE_WEIGHTS, problem.summary.offset
    if p <= low or problem.linear.link or offset.low or offset.high:
        return 0.0, 0.0
    u = min((p - low) / (high - low), 1.0)
    return u * u * (3 - 2 * u), 6 * u * (1 - u) / (high - low)


def _newton(gradient: Floats, hessian: Floats, free: Any) -> NewtonStep | None:
    root, solution = -hessian[free][:, free], np.zeros((len(gradient) - 1, 2))
    if len(free):
        right = np.array([gradient, hessian[-1]]).T[free]
        root, solution[free], failed = lapack.dposv(root, right)
        if failed:
            return None
    return NewtonStep(solution[:, 0], solution[:, 1], root)


@np.errstate(over="ignore", invalid="ignore")  # a trial step may overflow; the searches check
def fit_jointly(
    problem: Problem, starts: Sequence[Start], known: Sequence[ProfilePoint], goal: Goal
) -> list[ProfilePoint]:
    """The maximum at each start's power."""
    if not known and len(starts) > 1 and starts[0].beta is None:
        first = min(starts, key=lambda start: abs(start.p - MIDDLE_POWER))
        (seed,) = fit_jointly(problem, [first], [], goal)
        if not seed.failure:
            others = [start for start in starts if start is not first]
            points = iter(fit_jointly(problem, others, [seed], goal))
            return [seed if start is first else next(points) for start in starts]
    begun = [_begin(problem, start, known, goal.method) for start in starts]
    trials = {
        k: JointTrial(problem, starts[k].p, *start, goal)
        for k, start in enumerate(begun)
        if not isinstance(start, ProfilePoint)
    }
    advance(problem, list(trials.values()), problem.log_phi.linear)
    return [x if isinstance(x, ProfilePoint) else trials[k].point() for k, x in enumerate(begun)]


def _begin(
    problem: Problem, start: Start, known: Sequence[ProfilePoint], method: str | None
) -> tuple[Floats, Floats] | ProfilePoint:
    """Starting values of beta and theta, or a failure.

    With none to follow, or where phi can have many modes, a plain fit chooses the level of phi.
    """
    p, constant = start.p, problem.log_phi.constant
    q = len(constant)
    if known:
        start = start_from(known, p)
        (theta,) = interpolate(known, p, theta_with_slope)
        if p >= UNIMODAL_POWER and start.beta is not None:
            return start.beta, theta
    else:
        theta = np.concatenate([np.zeros(q), np.log(problem.middling_lambdas(p))])
    settled = problem.settled(theta)
    if known and problem.dispersion is not None:
        settled = settled.with_rows(settled.rows)
    if start.beta is None:
        # This start is within a few percent of each mean, whatever the number of rows.
        (point,) = fit_powers(settled, [p], [], method, 1e-3 * problem.summary.positive)
    else:
        (point,) = optimise(settled, [start], method, ONLY_A_START)
    if point.failure:
        return point
    shift = point.log_phi - problem.log_phi.average @ theta[:q]
    return point.beta, np.concatenate([theta[:q] + shift * constant, theta[q:] - shift])


def theta_with_slope(point: ProfilePoint) -> tuple[Floats, Floats]:
    """Beside its bound a log lambda moves without limit, and its tangent is no guide.

    So a start may move it by at most 2 from one anchor to the next.
    """
    assert point.components is not None
    theta, slope, covariance = point.components[:3]
    q = len(covariance)
    return theta, np.concatenate([slope[:q], np.clip(slope[q:], -10, 10)])
