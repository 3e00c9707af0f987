"""The likelihood of rounded values, in a model with penalised terms or a predictor for log phi.

As in a plain model, the means are those of the ordinary fit. But that fit now needs the rows'
precisions, to weigh them against each other and against the penalties. It is given *working*
dispersions, which reproduce the variances of the recorded values. So three steps alternate: the
means and penalties at given working dispersions; the *latent* dispersions, by the likelihood of
the rounded values at those means; and the working dispersions that these imply.

The result is not a maximum in the coefficients, so its derivatives are differences of whole fits.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse

from cytweedie._kernels import passes
from cytweedie._kernels.messages import Request
from cytweedie.data.chunk import Chunk, Floats, Rows
from cytweedie.distribution.recording import Recording
from cytweedie.profile.rounded import SPIKY_POWER, STEP, RoundedDispersion, log_variances
from cytweedie.progress import tick
from cytweedie.solver.arrowhead import ArrowheadMatrix
from cytweedie.solver.joint import Goal, JointTrial, theta_with_slope
from cytweedie.solver.problem import Problem
from cytweedie.solver.solve import (
    ONLY_A_START,
    Components,
    ProfilePoint,
    WorkingDispersion,
    advance,
    fit_powers,
    interpolate,
)
from cytweedie.solver.sums import LinearPredictor, slices

MAX_ROUNDS = 30  # each gains a digit or more
# The slopes of such differences place the maximum to about 1e-5. Their curvature magnifies the
# fits' errors 60,000 times, so even the scan's fits must be close.
POWER_STEP = 0.004
LOOSEST = 1e-7
NEARLY_POISSON = (
    f"below p = {SPIKY_POWER}, a dispersion model of rounded values has many maxima; "
    "drop it, as these counts are nearly Poisson"
)


class _State(NamedTuple):
    beta: Floats
    theta: Floats  # the latent gamma, and the penalties' log lambdas
    working: Floats  # gamma


class _Unsettled(Exception):
    """Why there is no fit at some power."""


@dataclass(frozen=True)
class _RowModel:
    """What a pass needs. It holds no rows."""

    recording: Recording
    linear: LinearPredictor
    log_phi: LinearPredictor | None
    p: float
    coefficients: Floats

    def terms(self, chunk: Chunk, mu: Floats, log_phi: Floats) -> tuple[Floats, Floats]:
        """Each row's log-likelihood, and its working log phi."""
        weights = 1.0 if chunk.weights is None else chunk.weights
        law = (mu, np.exp(log_phi) / weights, self.p, self.recording.steps(weights))
        logliks = self.recording.log_probability(chunk.y, *law)
        return logliks, log_variances(self.recording, weights, *law)


def log_phi_columns(log_phi: LinearPredictor | None, chunk: Chunk) -> Any:
    if log_phi is None or chunk.dispersion is None:
        return sparse.csr_array(np.ones((len(chunk.y), 1)))
    return log_phi.matrix(chunk.dispersion)


@dataclass(frozen=True)
class _Sums:
    """A log-likelihood, with the normal equations of a regression on Z. Those of chunks add up."""

    loglik: float
    scores: Floats
    information: Floats
    by_leverage: float = 0.0  # the sum of leverage times working log phi

    @staticmethod
    def of(z: Any, loglik: float, scores: Floats, weights: Floats) -> _Sums:
        return _Sums(loglik, z.T @ scores, (z.T @ z.multiply(weights[:, None])).toarray())

    def __add__(self, other: _Sums) -> _Sums:
        return _Sums(*map(operator.add, vars(self).values(), vars(other).values()))

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(x).all() for x in vars(self).values())


def _latent_sums(chunk: Chunk, model: _RowModel, gamma: Floats, shares: Floats) -> _Sums:
    """The likelihood in gamma, adjusted as in `RoundedDispersion` by each row's Z `shares`."""
    sums = []
    for part in slices(chunk):
        z, mu = log_phi_columns(model.log_phi, part), model.linear.means(part, model.coefficients)
        logliks, working = model.terms(part, mu, z @ gamma + [[-STEP], [0], [STEP]])
        counts = 1.0 if part.frequencies is None else part.frequencies
        before, at, after = (logliks + z @ shares / 2 * working) * counts
        slopes, bends = (after - before) / (2 * STEP), (2 * at - after - before) / STEP**2
        sums.append(_Sums.of(z, at.sum(), slopes, bends))
    return functools.reduce(operator.add, sums)


def _working_sums(chunk: Chunk, model: _RowModel, gamma: Floats, leverages: list[Request]) -> _Sums:
    """The log-likelihood, and the regression of the rows' working log phi on Z.

    Its weights are the rows' information on their means.
    """
    sums, linear = [], model.linear
    for part in slices(chunk):
        z, mu = log_phi_columns(model.log_phi, part), linear.means(part, model.coefficients)
        logliks, working = model.terms(part, mu, z @ gamma)
        counts = np.ones(len(mu)) if part.frequencies is None else part.frequencies
        weights = counts * mu ** (2 - model.p) * (1.0 if part.weights is None else part.weights)
        sums.append(_Sums.of(z, float(logliks @ counts), weights * working, weights))
        if leverages:  # their sum is linear in the frequencies
            marked = replace(part, frequencies=counts * working)
            where = (linear.layout, linear.centres, linear.link)
            found = passes.add_sums(marked, *where, leverages, model.log_phi)
            total = sum(x.total for x in passes.named_answers(leverages, found))
            sums[-1] = replace(sums[-1], by_leverage=total)
    return functools.reduce(operator.add, sums)


@dataclass(frozen=True)
class RoundedJointFit:
    problem: Problem
    merged: Rows  # its rows, after `merge_equal_rows`
    recording: Recording
    restricted: bool  # whether the criterion is REML's
    has_slopes: bool = True  # which take two more fits; without them they are 0
    given: dict[int, float] | None = None  # as in `Goal`

    @np.errstate(over="ignore", invalid="ignore")  # a trial step may overflow; the searches check
    def maximise(self, p: float, known: Sequence[ProfilePoint], tolerance: float) -> ProfilePoint:
        step = min(POWER_STEP, (p - 1) / 5, (2 - p) / 50 if self.problem.needs_p_below_2 else 1)
        tolerance = min(tolerance, LOOSEST) if self.has_slopes else tolerance
        contraction: list[float] = []
        try:
            start = self._start(p, known)
            at, state = self._settle(p, start, tolerance, contraction)
            before, low = after, high = at, state
            if self.has_slopes:
                drift = self._start(p - step, known) if known else start
                start = _State(*(x + y - z for x, y, z in zip(state, drift, start, strict=True)))
                before, low = self._settle(p - step, start, tolerance, contraction)
                start = _State(*(2 * x - y for x, y in zip(state, low, strict=True)))
                after, high = self._settle(p + step, start, tolerance, contraction)
        except _Unsettled as reason:
            unknown = np.full(len(self.problem.active.raw), np.nan)
            return ProfilePoint(p, unknown, unknown, str(reason))
        slope = _State(*((x - y) / (2 * step) for x, y in zip(high, low, strict=True)))
        assert at.components is not None
        average = self.problem.log_phi.average
        working = WorkingDispersion(state.working, slope.working, float(average @ state.working))
        return replace(
            at,
            beta_slope=slope.beta,
            slope=(after.loglik - before.loglik) / (2 * step),
            curvature=(after.loglik - 2 * at.loglik + before.loglik) / step**2,
            log_phi_slope=float(average @ slope.theta[: len(slope.working)]),
            components=at.components._replace(slope=slope.theta, working=working),
        )

    def _start(self, p: float, known: Sequence[ProfilePoint]) -> _State:
        if known:
            parts = (lambda x: (x.beta, x.beta_slope), theta_with_slope, _working_with_slope)
            return _State(*interpolate(known, p, *parts))
        problem, constant = self.problem, self.problem.log_phi.constant
        rho = np.log(problem.middling_lambdas(p))
        settled = problem.settled(np.concatenate([0 * constant, rho]))
        (point,) = fit_powers(settled, [p], [], None, ONLY_A_START)
        if point.failure or not point.pearson > 0:
            raise _Unsettled(point.failure or "the means equal the responses")
        log_phi = math.log(point.pearson / problem.summary.count)
        gamma = log_phi * constant
        return _State(point.beta, np.concatenate([gamma, rho - log_phi]), gamma)

    def _settle(
        self, p: float, state: _State, tolerance: float, contraction: list[float]
    ) -> tuple[ProfilePoint, _State]:
        """Anderson's (1965) acceleration, with a memory of one round.

        A round errs by about the change that the next would make. So `contraction` collects the
        ratios of first changes at this power, and a tenfold margin on them spares that round.
        """
        last, form = None, self.problem.log_phi
        for rounds in range(MAX_ROUNDS):
            point, new = self._round(p, state, tolerance)
            change = new.working - state.working
            if last is not None and rounds == 1:
                contraction.append(form.length(change) / form.length(last[0]))
            share = min(max(10 * max(contraction, default=1), 0.01), 1)
            # With an information of 2,500 on log phi, this change would gain the tolerance.
            if share * form.length(change) < math.sqrt(tolerance) / 50:
                return point, new
            state = new
            if last is not None and (gap := change - last[0]).any():
                # The secant may triple the step, or cut it to a tenth.
                share = min(max(float(gap @ change) / float(gap @ gap), -2), 0.9)
                state = new._replace(working=new.working - share * (new.working - last[1]))
            last = (change, new.working)
        raise _Unsettled(f"the variances did not settle in {MAX_ROUNDS} rounds")

    def _round(self, p: float, state: _State, tolerance: float) -> tuple[ProfilePoint, _State]:
        problem, form, q = self.problem, self.problem.log_phi, len(state.working)
        theta = np.concatenate([state.working, state.theta[q:]])
        trial = JointTrial(
            problem,
            p,
            state.beta,
            theta,
            Goal(None, self.restricted, tolerance / 10, given=self.given),
        )
        advance(problem, [trial], form.linear)
        means = trial.point()
        if means.failure or means.components is None:
            raise _Unsettled(means.failure)
        model = _RowModel(
            self.recording, problem.linear, form.linear, p, problem.active.to_raw(means.beta)
        )
        leverages = trial.leverage_requests() if self.restricted else []
        edf = float(trial.leverages @ form.constant)
        if form.linear is None:
            gamma, covariance = self._one_phi(means, state.theta[0], edf, tolerance)
        else:
            gamma, covariance = self._latent_gamma(
                model, state.theta[:q], trial.leverages, tolerance
            )

        sums = self.merged.reduce(_working_sums, model, form.to_raw(gamma), leverages)
        if not sums.is_finite:
            raise _Unsettled("the likelihood overflows")
        loglik, (score, information) = float(sums.loglik), self._active(sums)
        working, criterion = linalg.lstsq(information, score)[0], loglik
        if self.restricted:
            # The determinant depends on the rows' dispersions in proportion to their leverages.
            working += (sums.by_leverage - trial.leverages @ working) / edf * form.constant
            criterion += means.loglik - means.components.loglik
            criterion += float(trial.leverages @ (working - state.working)) / 2
        theta = np.concatenate([gamma, means.components.theta[q:]])
        point = replace(
            means,
            loglik=criterion,
            log_phi=float(form.average @ gamma),
            sharpness=math.nan,  # rounding has smoothed away the spikes that this would show
            components=Components(theta, 0 * theta, covariance, loglik),
        )
        return point, _State(means.beta, theta, working)

    def _active(self, sums: _Sums) -> tuple[Floats, Floats]:
        own = self.problem.dispersion
        raw = np.zeros(1, np.intp) if own is None else own.active.raw
        return sums.scores[raw], sums.information[np.ix_(raw, raw)]

    def _one_phi(
        self, means: ProfilePoint, start: float, edf: float, tolerance: float
    ) -> tuple[Floats, Floats]:
        search = RoundedDispersion(self.problem, self.merged, self.recording, edf)
        known = replace(means, log_phi=start, log_phi_slope=0.0)
        peaks = search.climb([means], [known], tolerance)
        if not peaks:
            raise _Unsettled("the search for phi did not settle")
        return np.array([peaks[0].s + peaks[0].step]), np.full((1, 1), np.nan)

    def _latent_gamma(
        self, model: _RowModel, start: Floats, leverages: Floats, tolerance: float
    ) -> tuple[Floats, Floats]:
        if model.p < SPIKY_POWER:
            raise _Unsettled(NEARLY_POISSON)
        form: Any = self.problem.log_phi
        shares = form.to_raw(np.linalg.solve(form.counted, leverages))  # their regression on Z

        @functools.cache
        def expansion(gamma: tuple[float, ...]) -> tuple[float, Floats, Floats]:
            sums = self.merged.reduce(_latent_sums, model, form.to_raw(np.array(gamma)), shares)
            tick()
            if not sums.is_finite:
                return math.inf, np.ones(len(gamma)), np.eye(len(gamma))
            score, information = self._active(sums)
            return -sums.loglik, -score, information

        found = optimize.minimize(
            lambda gamma: expansion(tuple(gamma))[:2],
            start,
            jac=True,
            hess=lambda gamma: expansion(tuple(gamma))[2],
            method="trust-exact",
            options={"gtol": 100 * math.sqrt(min(tolerance, LOOSEST)), "maxiter": 50},
        )
        _, gradient, information = expansion(tuple(found.x))
        covariance = ArrowheadMatrix(information, np.empty((0, len(start))), np.empty(0)).inverse()
        # At a maximum Newton's step is far under 1% of phi. Towards a plateau it never shrinks.
        if covariance is None or not form.length(covariance @ gradient) < 0.01:
            raise _Unsettled(
                "phi runs to 0 for some rows, whose values vary no more than rounding alone "
                "would make them; simplify the dispersion model"
            )
        return found.x - covariance @ gradient, covariance


def _working_with_slope(point: ProfilePoint) -> tuple[Floats, Floats]:
    assert point.components is not None
    assert point.components.working is not None
    return point.components.working[:2]
