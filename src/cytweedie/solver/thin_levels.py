"""What Laplace's method misses in a random term whose levels have few rows each.

Its error in one level is slight, but adds up over thousands, while standard errors shrink. It can
put p several standard errors too low, and with mostly zeros a deviation of 0.7 at 1.1.

Under the log link, moving a level's effect by t adds a F(1 - p) - b F(2 - p) to the log-likelihood,
where F(q) = (exp(q t) - 1) / q, a is the sum of w y mu^(1 - p) / phi, and b that of
w mu^(2 - p) / phi. So one pass gives all that is needed to integrate each effect by adaptive
Gauss-Hermite quadrature (Liu and Pierce 1994). Those integrals take the place of Laplace's in
REML's criterion, whose other terms vary slowly and are continued along their tangent.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from cytweedie._kernels.messages import DesignSums, Request
from cytweedie._kernels.requests import SCALARS
from cytweedie.data.chunk import Floats
from cytweedie.display import listing
from cytweedie.errors import ConvergenceError
from cytweedie.solver.joint import positive_share
from cytweedie.solver.problem import Problem
from cytweedie.solver.solve import ProfilePoint
from cytweedie.solver.trial import NORMALISERS

# In the tests, with deviations of up to 2, these place the estimates to 0.05 of a standard error.
NODES, WEIGHTS = special.roots_hermitenorm(15)
LEVELS_AT_ONCE = 2048  # so that an array of their nodes takes a quarter of a megabyte
# In simulations Laplace's method moved p by up to two standard errors for each unit of thinness.
# So its error is negligible below the first figure, and may be a whole one above the second.
LEAST_THINNESS, DOUBTFUL_THINNESS = 0.1, 0.5


class Expansion(NamedTuple):
    """In x = (the effects' mean, the rise in log phi, the rise in the log of their deviation)."""

    value: float
    gradient: Floats
    hessian: Floats
    integrals: Floats  # the log of each level's
    effects: Floats  # their posterior means, less x[0]


@dataclass(frozen=True)
class RandomTerm:
    """At a fit by REML."""

    category: int
    place: int  # of its log lambda in theta
    p: float
    effects: Floats
    scores: Floats  # a - b
    expected: Floats  # information, which is b
    precision: float  # lambda
    # The sum of leverage times posterior variance in log mu, over the root of the positive rows.
    # Laplace's error in standard errors grows with it.
    thinness: float

    @functools.cached_property
    def observed(self) -> Floats:
        return self.expected + (self.p - 1) * self.scores

    def by_laplace(self, share: float, has_constant: bool) -> tuple[float, Floats]:
        """The levels' part of REML's criterion, and its gradient. See `positive_share`."""
        p, u, b, prior = self.p, self.effects, self.expected, self.precision
        a = b + self.scores
        weights = (1 - share) * self.observed + share * a
        slopes = (1 - share) * ((2 - p) ** 2 * b - (p - 1) ** 2 * a) - share * (p - 1) * a
        # The modes shrink as log(phi lambda) rises, and a constant column moves with them.
        shrinkage = prior / (self.observed + prior)
        mean = -(shrinkage * u).sum() / (1 - shrinkage).sum() if has_constant else 0.0
        drift = (slopes * shrinkage * (u - mean) / (weights + prior)).sum() / 2
        edf, squares = (weights / (weights + prior)).sum(), prior * (u * u).sum()
        value = -(squares + np.log1p(weights / prior).sum()) / 2
        return value, np.array([0, edf / 2 + drift, squares - edf - 2 * drift])

    def by_quadrature(self, x: Floats) -> Expansion:
        starts = range(0, len(self.effects), LEVELS_AT_ONCE)
        parts = [self._of_some(slice(k, k + LEVELS_AT_ONCE), x) for k in starts]
        *sums, integrals, effects = zip(*parts, strict=True)
        return Expansion._make([*map(sum, sums), *map(np.concatenate, (integrals, effects))])

    def _of_some(self, levels: slice, x: Floats) -> Expansion:
        """The derivatives are Louis's (1982): posterior moments of those at each node."""
        mean, scale, prior = x[0], math.exp(-x[1]), self.precision * math.exp(-2 * x[2])
        u, b = self.effects[levels], scale * self.expected[levels]
        a = np.maximum(b + scale * self.scores[levels], 0)
        variance = 1 / (scale * self.observed[levels].clip(0) + prior)
        t = variance * (a - b + prior * (mean - u)) + np.sqrt(variance) * NODES[:, None]
        rise = a * _growth(1 - self.p, t) - b * _growth(2 - self.p, t)
        z = (u + t - mean) * math.sqrt(prior)
        logs = rise - z * z / 2 + (np.log(WEIGHTS / WEIGHTS.sum()) + NODES**2 / 2)[:, None]
        top = logs.max(axis=0)
        posterior = np.exp(logs - top)
        totals = posterior.sum(axis=0)
        integrals = top + np.log(totals * np.sqrt(variance * prior))

        scores = np.array([z * math.sqrt(prior), -rise, z * z - 1])
        weighted = scores * (posterior / totals)
        of_levels = weighted.sum(axis=1)
        gradient = of_levels.sum(axis=1)
        hessian = np.einsum("ikj,lkj->il", weighted, scores)
        hessian -= np.einsum("ij,lj->il", of_levels, of_levels)
        hessian -= np.diag([prior * len(u), gradient[1], 2 * (gradient[2] + len(u))])
        hessian[[0, 2], [2, 0]] -= 2 * gradient[0]
        return Expansion(integrals.sum(), gradient, hessian, integrals, of_levels[0] / prior)


def _growth(q: float, t: Floats) -> Floats:
    """F(q), capped where a node has long lost its weight, so that its square cannot overflow."""
    return np.expm1(np.minimum(q * t, 200)) / q if q else t


def random_terms(settled: Problem, point: ProfilePoint, sums: DesignSums) -> list[RandomTerm]:
    """The thinnest first. `sums` are those of the expected information."""
    assert point.components is not None
    design, layout, summary = settled.design, settled.linear.layout, settled.summary
    raw, phi = settled.active.to_raw(point.beta), math.exp(point.working_log_phi)
    scores, expected = layout.scores(sums.products) / phi, layout.totals(sums.products) / phi
    # The square of the linear predictor's slope in log mu.
    link = settled.linear.link
    unit = (link or 1) ** 2 * (summary.y.total / summary.total_weight) ** (2 * link)
    owners = [""] * len(point.components.dispersion)
    owners += [term.term for term in design.penalties for _ in term.diagonals]
    terms = []
    for k, category in enumerate(design.categories):
        if category.is_random:
            place, own = owners.index(category.term), layout.cells(k)
            prior, b = math.exp(point.components.theta[place]), expected[own]
            thinness = (b / (b + prior) ** 2).sum() / unit / math.sqrt(summary.positive)
            terms.append(RandomTerm(k, place, point.p, raw[own], scores[own], b, prior, thinness))
    return sorted(terms, key=lambda term: -term.thinness)


class Integrated(NamedTuple):
    """What integrating its thin levels makes of a fit by REML."""

    point: ProfilePoint  # with the new estimates, but still REML's log-likelihoods
    gain: float  # in the criterion
    distance: float  # that the estimates moved, in standard errors
    integrals: Floats  # of the thinnest term's levels, beside the rows' likelihood at REML's means


@dataclass(frozen=True)
class ThinTerms:
    """The random terms of a fit by REML in which Laplace's error could matter, thinnest first."""

    settled: Problem
    point: ProfilePoint
    sums: DesignSums
    terms: list[RandomTerm]

    @staticmethod
    def of(settled: Problem, point: ProfilePoint) -> ThinTerms:
        sums = settled.expected_sums(point.p, point.beta)
        terms = [x for x in random_terms(settled, point, sums) if x.thinness > LEAST_THINNESS]
        return ThinTerms(settled, point, sums, terms)

    def at(self, settled: Problem, point: ProfilePoint) -> ThinTerms:
        """The same terms in the fit at another power."""
        sums = settled.expected_sums(point.p, point.beta)
        found = {term.category: term for term in random_terms(settled, point, sums)}
        return ThinTerms(settled, point, sums, [found[term.category] for term in self.terms])

    @property
    def can_integrate(self) -> bool:
        return bool(self.terms) and self.settled.linear.link == 0

    def doubts(self, is_off: bool) -> list[str]:
        """`is_off` says that integrating has shown a material error in REML's estimates."""
        categories = self.settled.design.categories
        names = [categories[x.category].term for x in self.terms if x.thinness > DOUBTFUL_THINNESS]
        if names and not self.can_integrate:
            remedy = "Under the log link their effects would be integrated out."
        elif len(names) > 1 and is_off:
            remedy = "Only part of that is corrected with several such terms; drop or merge one."
        else:
            return []
        return [
            f"The levels of {listing(names)} have few rows each, so Laplace's method can bias p, "
            f"phi and their deviation. {remedy}"
        ]

    def integrate(self, method: str) -> Integrated:
        """Each term is taken with the others' effects held, and their changes are added up."""
        settled, point, s = self.settled, self.point, self.point.working_log_phi
        constant, kind = settled.coefficients.constant, NORMALISERS[settled.density(method)]
        assert point.components is not None

        @functools.cache
        def of_rows(rise: float) -> Floats:
            """Their log-likelihood at REML's means, and two derivatives, at a higher log phi."""
            request = Request(kind, point.p, SCALARS, origin=s + rise)
            (jet,) = settled.linear.add_up(settled.rows, [request])
            deviance = self.sums.half_deviance * math.exp(-s - rise)
            return np.array([jet.value - deviance, jet.s + deviance, jet.ss - deviance])

        share, _ = positive_share(settled, point.p)
        maxima = [_maximise(term, of_rows, share, len(constant) > 0) for term in self.terms]
        raw, theta, rise = settled.active.to_raw(point.beta), point.components.theta.copy(), 0.0
        effects = np.zeros(len(raw))
        for term, (x, at, _) in zip(self.terms, maxima, strict=True):
            cells = settled.linear.layout.cells(term.category)
            raw[cells] = effects[cells] = at.effects
            raw[constant] += x[0]
            rise += x[1]
            theta[term.place] -= 2 * x[2]
        q = len(point.components.dispersion)
        theta[:q] += rise * settled.log_phi.constant
        penalty = settled.penalties @ np.exp(theta[q:] + s + rise)
        beta = raw[settled.active.raw] + self._marginal_step(effects[settled.active.raw], penalty)
        components = point.components._replace(theta=theta)
        return Integrated(
            replace(point, beta=beta, log_phi=point.log_phi + rise, components=components),
            gain=sum(at.value for _, at, _ in maxima),
            distance=math.sqrt(2 * sum(climbed for *_, climbed in maxima)),
            integrals=maxima[0][1].integrals,
        )

    def _marginal_step(self, effects: Floats, penalty: Floats) -> Floats:
        """Newton's step for the covariates that differ between levels.

        In the marginal likelihood a level's score is its penalty S times its effect's posterior
        mean e. With H the information, moves m = S e / diag(H) of the levels carry those scores to
        the other coefficients, as H m - S e. The step solves that by H + S.
        """
        information = self.settled.active.matrix(self.sums.products)
        diagonal = information.diagonal()
        moves = penalty * effects / np.where(diagonal > 0, diagonal, np.inf)
        back = information.plus_diagonal(penalty).solve((penalty * (moves + effects))[:, None])
        if back is None:
            raise ConvergenceError("the information is singular to working precision")
        return moves - back[:, 0]


def _maximise(
    term: RandomTerm, of_rows: Callable[[float], Floats], share: float, has_constant: bool
) -> tuple[Floats, Expansion, float]:
    """The best x, the change in the criterion there, and how far that is above x = 0."""
    laplace, slope = term.by_laplace(share, has_constant)
    # REML's criterion is level here, so its other terms have the slope that these parts lack.
    by_phi, by_deviation = -slope[1] - of_rows(0.0)[1], -slope[2]
    free = np.eye(3)[0 if has_constant else 1 :]

    @functools.cache
    def criterion(*values: float) -> Expansion:
        x = values @ free
        at, rows = term.by_quadrature(x), of_rows(x[1])
        # The other terms are mostly determinants, which go as log(variance + a constant).
        own, growth = special.expit(2 * x[2]), np.logaddexp(0, 2 * x[2]) - math.log(2)
        rest = rows[0] - of_rows(0.0)[0] + by_phi * x[1] + by_deviation * growth
        slopes = np.array([0, rows[1] + by_phi, 2 * by_deviation * own])
        bends = np.diag([0, rows[2], 4 * by_deviation * own * (1 - own)])
        return at._replace(
            value=at.value - laplace + rest,
            gradient=free @ (at.gradient + slopes),
            hessian=free @ (at.hessian + bends) @ free.T,
        )

    # A level's information on each of x is of order 1, so this is a small part of a standard error.
    options = {"gtol": 0.003 * math.sqrt(len(term.effects)), "initial_trust_radius": 0.3}
    start = np.zeros(len(free))
    best = optimize.minimize(
        lambda x: -criterion(*x).value,
        start,
        jac=lambda x: -criterion(*x).gradient,
        hess=lambda x: -criterion(*x).hessian,
        method="trust-exact",
        options=options,
    ).x
    return best @ free, criterion(*best), criterion(*best).value - criterion(*start).value
