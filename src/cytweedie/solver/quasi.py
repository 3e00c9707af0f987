"""Penalties for data that vary more than their likelihood says, as with heavy-tailed claim sizes.

REML would credit that excess to the levels of a random term, which then absorb enough of the
largest responses to lower p. So the penalties are chosen at Pearson's phi, as in quasi-likelihood,
and held while the likelihood gives phi and p.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cytweedie.data.chunk import Chunk, Floats
from cytweedie.solver.joint import Goal, JointTrial
from cytweedie.solver.problem import Problem
from cytweedie.solver.solve import ProfilePoint, WorkingDispersion, advance, converged
from cytweedie.solver.sums import LinearPredictor

# Pearson's phi must exceed the likelihood's by this share, and by this many over the root of the
# positive rows, which is about three of its standard errors when the model is right.
LEAST_EXCESS, CHANCE_EXCESS = 0.15, 5.0
# The excess times the penalised degrees of freedom, over that root. In simulations the interval for
# p covers 88% at 0.6, and 15% at 5.
MATERIAL = 0.3
# Of a level's effect, in the divisor of its squared residuals. With all of it, lognormal claims
# gave a deviation of 0.5 for a true 0.3; with none, 0.1.
OWN_SHARE = 0.5
# Above this power, that statistic can show an excess in thin levels though the model is right.
HIGHEST_POWER = 1.75
MAX_ROUNDS = 20  # each gains about a digit


class QuasiPenalties(NamedTuple):
    rho: Floats  # the log lambdas
    log_ratio: float  # of Pearson's phi to the likelihood's

    def applied_to(self, goal: Goal) -> Goal:
        """The same fit at the likelihood's phi, with an adjustment that grows as the noise does."""
        given = dict(enumerate(self.rho + self.log_ratio))
        return goal._replace(given=given, absorption=math.exp(self.log_ratio))

    def restated(self, point: ProfilePoint, constant: Floats) -> ProfilePoint:
        """A fit to that goal, whose priors and errors are then on Pearson's scale."""
        if (own := point.components) is None:
            return point
        gamma, slope = own.dispersion, own.slope[: len(constant)]
        working = WorkingDispersion(
            gamma + self.log_ratio * constant, slope, point.log_phi + self.log_ratio
        )
        theta = np.concatenate([gamma, self.rho])
        return replace(point, components=own._replace(theta=theta, working=working))


@np.errstate(all="ignore")  # a trial step may overflow; the searches check
def quasi_penalties(problem: Problem, point: ProfilePoint) -> QuasiPenalties | None:
    """From a fit by REML. None if they would not matter."""
    assert point.components is not None
    form, summary, root = problem.log_phi, problem.summary, math.sqrt(problem.summary.positive)
    phi = point.pearson / summary.count
    if point.p <= HIGHEST_POWER:
        phi = _pearson_phi(problem.settled(point.components.theta), point)
    if phi / math.exp(point.log_phi) - 1 < max(LEAST_EXCESS, CHANCE_EXCESS / root):
        return None
    gamma, fit, log_ratio = point.components.dispersion, point, 0.0
    rho = point.components.theta[len(gamma) :]
    for rounds in range(MAX_ROUNDS):
        theta = np.concatenate([gamma + log_ratio * form.constant, rho])
        # The penalties need be no closer than a thirtieth of their errors.
        trial = JointTrial(problem, point.p, fit.beta, theta, Goal(None, True, 1e-3))
        advance(problem, [trial], form.linear)
        fit, edf = converged(trial.point()), float(trial.leverages @ form.constant)
        assert fit.components is not None
        rho = fit.components.theta[len(gamma) :]
        phi = _pearson_phi(problem.settled(theta), fit) * summary.count / (summary.count - edf)
        change = math.log(phi) - point.log_phi - log_ratio
        if not rounds and math.expm1(change) * (edf - problem.n_unpenalised) / root < MATERIAL:
            return None
        if abs(change) < 0.01:  # a tenth of that phi's own error under heavy tails, at the most
            break
        log_ratio += change
    greatest = _greatest_rho(problem.settled(theta), fit, trial.phi)
    return QuasiPenalties(np.minimum(rho, greatest), log_ratio)


def _greatest_rho(settled: Problem, fit: ProfilePoint, phi: float) -> Floats:
    """Each random term keeps a variance of one standard error.

    Such data often give an estimate of 0, which would leave the levels' intervals no width.
    """
    active, sums = settled.active, settled.expected_sums(fit.p, fit.beta)
    information = (active.diagonal(sums.products) / phi) ** 2 @ settled.penalties / 2
    is_random = [x.is_random for x in settled.design.penalties for _ in x.diagonals]
    return np.where(is_random, np.log(information) / 2, np.inf)


def _pearson_phi(settled: Problem, fit: ProfilePoint) -> float:
    """As a ratio of sums over the levels.

    In the usual statistic, a wild response raises its own level's mean, and so its own divisor.
    """
    raw, layout = settled.active.to_raw(fit.beta), settled.linear.layout
    population = raw.copy()
    for k, category in enumerate(settled.design.categories):
        population[layout.cells(k)] *= OWN_SHARE if category.is_random else 1
    found, expected = settled.rows.reduce(_squares, settled.linear, raw, population, fit.p)
    return float(np.fmax(found / expected, fit.pearson / settled.summary.count))


def _squares(
    chunk: Chunk, linear: LinearPredictor, raw: Floats, population: Floats, p: float
) -> Floats:
    """The squared residuals and their expectation at phi = 1, over `population`'s variances."""
    mu, shares = linear.means(chunk, raw), linear.means(chunk, population) ** -p
    shares *= 1 if chunk.frequencies is None else chunk.frequencies
    squares = (chunk.y - mu) ** 2 * (1 if chunk.weights is None else chunk.weights)
    return np.array([(squares * shares).sum(), (mu**p * shares).sum()])  # BLAS's threads would spin
