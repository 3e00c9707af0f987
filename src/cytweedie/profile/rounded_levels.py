"""The likelihood of small counts, with the effects of a random term's thin levels integrated out.

Such counts tell p only by the shape of their law. Laplace's method misjudges how much of that shape
is due to the levels' effects, and so draws p towards 1.4, by as much as 0.3. Here each level's
effect is integrated by Gauss-Hermite quadrature around its posterior in one ordinary fit (Liu and
Pierce 1994). That fit's other coefficients are held. The effects' distribution is maximised
again with gamma, the coefficients of log phi, and the derivatives are Louis's (1982).

Without such a term, the means are only held, as `RoundedLikelihood.to_search` explains.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse, special

from cytweedie.data.chunk import Chunk, Floats, Rows
from cytweedie.distribution.recording import Recording
from cytweedie.profile.rounded import (
    SPIKY_POWER,
    STENCIL,
    STEP,
    RoundedDispersion,
    differences,
    power_step,
)
from cytweedie.profile.rounded_richer import NEARLY_POISSON, log_phi_columns
from cytweedie.progress import tick
from cytweedie.solver.problem import Problem
from cytweedie.solver.solve import Components, ProfilePoint, interpolate
from cytweedie.solver.sums import LinearPredictor, inverse_link, slices
from cytweedie.solver.thin_levels import random_terms

# Nodes and their weights. Where the levels' posteriors keep most of the prior's variance, the nodes
# must resolve any prior that is tried. In simulations seven then moved p by up to two standard
# errors, and 21 gave the same as 31.
FEW_NODES, MANY_NODES = special.roots_hermitenorm(7), special.roots_hermitenorm(21)
MOSTLY_PRIOR = 0.6  # of that variance; seven nodes served at 0.45, and failed at 0.9
# In simulations, Laplace's method moves p by about this many standard errors, times a term's
# thinness, over the square of the typical positive value in steps.
LAPLACE_BIAS = 5.0
NEGLIGIBLE, INTOLERABLE = 0.1, 0.5  # the latter takes a 95% interval's coverage to 92%
# Small counts have nearly Poisson's variance whatever p is. Up to this power the ordinary fit finds
# their levels' deviation to a tenth; at 1.75 it can be twice too large.
LIKE_COUNTS = 1.25
# Of the ordinary fit's variance. The nodes are too far apart for a narrower prior.
LEAST_VARIANCE = 0.25
# Beyond this, Edgeworth's term gives the prior further modes, which are too narrow for the nodes.
MOST_SKEWNESS = 1.0
LEVEL = 1e-2  # a curvature that is lost in the errors of such differences
IMPOSSIBLE = -1e4  # stands for a log-likelihood of -inf, which has no differences


class Levels(NamedTuple):
    """A random term in the ordinary fit, whose likelihood in each level's effect is a normal."""

    category: int
    place: int  # of its log lambda in theta
    effects: Floats
    information: Floats
    variance: float

    @property
    def posterior_variances(self) -> Floats:
        return self.variance / (1 + self.variance * self.information)

    @property
    def rule(self) -> tuple[Floats, Floats]:
        is_sparse = self.posterior_variances.mean() > MOSTLY_PRIOR * self.variance
        nodes, weights = MANY_NODES if is_sparse else FEW_NODES
        return nodes[:, None], weights

    @property
    def shifts(self) -> Floats:
        """From each level's effect, in a row for each node."""
        return self.rule[0] * np.sqrt(self.posterior_variances)

    def log_weights(self, prior: Floats) -> Floats:
        """Of the nodes, scaled to integrate that normal exactly under another prior.

        Effects that are normal before rounding are skewed after it, which would move p by 0.05.
        So the prior is a normal times `_skewing`. Without the scaling, the nodes' error in levels
        that say nothing would add up to more than the data say about the skewness.
        """
        (mean, spread, lean), skewness = prior, _skewness(prior)
        m, v = mean * math.sqrt(self.variance), self.variance * (LEAST_VARIANCE + spread**2)
        (nodes, weights), b, a = self.rule, self.effects + self.shifts, self.information
        u = self.effects / self.posterior_variances
        z = (b - m) / math.sqrt(v)
        shares = np.log(weights[:, None] * _skewing(z, skewness))
        shares += (b * b / self.variance - z * z) / 2
        integral = ((u * u * v + 2 * u * m - a * m * m) / (1 + a * v) - np.log1p(a * v)) / 2
        # The polynomial's mean is exact on nodes at the new normal posterior.
        moved = (u - a * m) * math.sqrt(v) / (1 + a * v) + nodes / np.sqrt(1 + a * v)
        integral += np.log(np.average(_skewing(moved, skewness), 0, weights))
        integral -= lean**2 / (2 * len(a))  # a unit normal, for when the data say nothing of it
        return special.log_softmax(shares, axis=0) + integral - b * (u - a * b / 2)


def _skewness(prior: Floats) -> float:
    return MOST_SKEWNESS * math.tanh(prior[2] / MOST_SKEWNESS)


def _skewing(z: Floats, skewness: float) -> Floats:
    """Edgeworth's term, with its square to keep it positive, scaled to a mean of 1."""
    tilt = skewness * z * (z * z - 3) / 6
    return (1 + tilt + tilt**2 / 2) / (1 + skewness**2 / 12)


class NoLevels:
    """One node, at which the means are simply held."""

    category = None
    shifts = np.zeros((1, 1))

    def log_weights(self, prior: Floats) -> Floats:
        return self.shifts


def levels_to_integrate(
    settled: Problem, point: ProfilePoint, n_steps: float
) -> tuple[Levels | NoLevels, float]:
    """The random term of this fit that needs quadrature, and the others' degrees of freedom.

    `n_steps` is the size of a typical positive value.
    """
    from cytweedie.results.richer import freedoms

    sums, categories = settled.expected_sums(point.p, point.beta), settled.design.categories
    edf = settled.active.to_raw(freedoms(settled, settled.active.matrix(sums.products)))
    terms = random_terms(settled, point, sums)
    biases = [LAPLACE_BIAS * term.thinness / n_steps**2 for term in terms]
    if len(terms) > 1 and biases[1] > INTOLERABLE:
        names = " and ".join(categories[term.category].term for term in terms[:2])
        raise ValueError(
            f"{names} both have many levels with a few small counts each, and only one such term "
            "can be integrated out; drop one, merge its levels, or give fit() a p of at most "
            f"{LIKE_COUNTS}"
        )
    if not (terms and biases[0] > NEGLIGIBLE):
        return NoLevels(), float(edf.sum())
    term, cells = terms[0], settled.linear.layout.cells(terms[0].category)
    levels = Levels(term.category, term.place, term.effects, term.expected, 1 / term.precision)
    return levels, float(edf.sum() - edf[cells].sum())


class _RowModel(NamedTuple):
    """What a pass needs. It holds no rows."""

    recording: Recording
    linear: LinearPredictor
    log_phi: LinearPredictor | None
    coefficients: Floats
    category: int | None
    shifts: Floats
    share: float  # of the other coefficients, for each row: see `rounded._logliks`

    def codes(self, chunk: Chunk) -> Any:
        k = self.category
        return np.zeros(len(chunk.y), np.intp) if k is None else chunk.columns.codes[k]

    def logliks(self, chunk: Chunk, log_phi: Floats, p: float) -> Floats:
        """A row for each node, and a column for each row of the chunk."""
        eta = self.linear.evaluate(chunk.columns, chunk.offset, self.coefficients)
        mu = inverse_link(eta + self.shifts[:, self.codes(chunk)], self.linear.link)
        # A node beyond the link's range stands for a mean that is all but 0.
        mu = np.where(mu > 0, mu, 1e-10 * mu[len(mu) // 2])
        phi = np.exp(log_phi[0] if self.log_phi is None else log_phi)
        law = (
            phi if chunk.weights is None else phi / chunk.weights,
            p,
            self.recording.steps(chunk.weights),
        )
        logliks = np.maximum(self.recording.log_probability(chunk.y, mu, *law), IMPOSSIBLE)
        logliks += self.share / 2 * np.log(self.recording.variance(mu[len(mu) // 2], *law) + 1e-300)
        return logliks if chunk.frequencies is None else logliks * chunk.frequencies

    def members(self, chunk: Chunk) -> sparse.csr_array:
        codes, n = self.codes(chunk), len(chunk.y)
        return sparse.csr_array((np.ones(n), codes, np.arange(n + 1)), (n, self.shifts.shape[1]))


def _node_logliks(chunk: Chunk, model: _RowModel, gamma: Floats, p: float) -> Floats:
    parts = (
        model.logliks(part, log_phi_columns(model.log_phi, part) @ gamma, p) @ model.members(part)
        for part in slices(chunk)
    )
    return sum(parts, np.zeros(model.shifts.shape))


def _node_derivatives(
    chunk: Chunk, model: _RowModel, gamma: Floats, p: float, step: float, posterior: Floats
) -> sparse.csr_array:
    """In (gamma, p): the scores of each node of each level, and below them the mean Hessian."""
    total = sparse.csr_array((posterior.size + len(gamma) + 1, len(gamma) + 1))
    for part in slices(chunk):
        z, members = log_phi_columns(model.log_phi, part), model.members(part)
        values = [model.logliks(part, z @ gamma + i * STEP, p + j * step) for i, j in STENCIL]
        by_s, by_p, *bends = differences(values, STEP, step)
        ss, sp, pp = ((x * posterior[:, model.codes(part)]).sum(0) for x in bends)
        of_gamma = sparse.vstack([members.T @ z.multiply(x[:, None]) for x in by_s])
        cross = (z.T @ sp)[:, None]
        total += sparse.block_array(
            [
                [of_gamma, (by_p @ members).reshape(-1, 1)],
                [z.T @ z.multiply(ss[:, None]), cross],
                [cross.T, np.full((1, 1), pp.sum())],
            ]
        )
    return total


class _Expansion(NamedTuple):
    """In the prior's three parameters, gamma, and p."""

    value: float
    scores: sparse.csr_array  # a row for each level
    hessian: Floats

    @property
    def gradient(self) -> Floats:
        return self.scores.sum(axis=0)

    def newton(self) -> tuple[Floats, Floats, float]:
        """The step at this p, the maximum's tangent in p, and twice the step's gain.

        They stay finite where the likelihood is level, as for a phi far below what rounding adds.
        """
        values, axes = np.linalg.eigh(-self.hessian[:-1, :-1])
        covariance = axes / np.maximum(np.abs(values), LEVEL) @ axes.T
        step = covariance @ self.gradient[:-1]
        tangent = np.append(covariance @ self.hessian[-1, :-1], 1)
        return step, tangent, float(self.gradient[:-1] @ step)


@dataclass(frozen=True)
class IntegratedFit:
    problem: Problem
    merged: Rows  # its rows, after `merge_equal_rows`
    recording: Recording
    means: ProfilePoint  # the ordinary fit
    levels: Levels | NoLevels
    n_absorbed: float  # the effective number of the other coefficients
    # By power: the prior at the maximum, and each level's score along the profile.
    _priors: dict[float, Floats] = field(default_factory=dict)
    level_scores: dict[float, Floats] = field(default_factory=dict)

    @functools.cached_property
    def _model(self) -> _RowModel:
        problem, levels = self.problem, self.levels
        predictors = (
            problem.linear,
            problem.log_phi.linear,
            problem.active.to_raw(self.means.beta),
        )
        share = self.n_absorbed / problem.summary.count
        return _RowModel(self.recording, *predictors, levels.category, levels.shifts, share)

    @np.errstate(over="ignore", invalid="ignore")  # a trial step may overflow; the search checks
    def maximise(self, p: float, known: Sequence[ProfilePoint], is_loose: bool) -> ProfilePoint:
        form, means = self.problem.log_phi, self.means
        assert means.components is not None
        if form.linear is not None and p < SPIKY_POWER:
            return replace(means, p=p, failure=NEARLY_POISSON)
        known = [x for x in known if x.p in self._priors] or [means]
        q, nearest = len(form.constant), min(known, key=lambda point: abs(point.p - p))
        prior = self._priors.get(nearest.p, np.array([0, math.sqrt(1 - LEAST_VARIANCE), 0]))
        (gamma,) = interpolate(known, p, lambda x: (x.components.theta[:q], x.components.slope[:q]))  # type: ignore[union-attr]
        search = RoundedDispersion(self.problem, self.merged, self.recording, 0.0)
        starts = search.starts(replace(means, p=p), known) if p < SPIKY_POWER else []
        starts = [(gamma, 0.5)] + [(s * form.constant, reach) for s, reach in starts[1:]]
        # The last step about squares the gain, and leaves the slope an error of that gain's size.
        gain = 0.1 if is_loose else 3e-4
        found = [
            self._climb(np.concatenate([prior, gamma]), reach, p, gain) for gamma, reach in starts
        ]
        x, at = max(found, key=lambda pair: pair[1].value)

        step, tangent, decrement = at.newton()
        # Where the differences stall the search, a sixth of a standard error is near enough.
        if not (math.isfinite(at.value) and decrement <= max(gain, 0.03)):
            return replace(means, p=p, failure="the search for phi did not settle")
        x = x + step
        self._priors[p], self.level_scores[p] = x[:3], at.scores @ tangent
        theta = np.concatenate([x[3:], means.components.theta[q:]])
        if isinstance(self.levels, Levels):
            of_skewness = 1 + 6 * _skewness(x) ** 2 / (12 + _skewness(x) ** 2)
            theta[self.levels.place] -= math.log((LEAST_VARIANCE + x[1] ** 2) * of_skewness)
        slope = np.concatenate([tangent[3:-1], np.zeros(len(theta) - q)])
        return replace(
            means,
            p=p,
            loglik=at.value + decrement / 2,
            slope=float(at.gradient @ tangent),
            curvature=float(at.hessian[-1] @ tangent),
            log_phi=float(form.average @ theta[:q]),
            log_phi_slope=float(form.average @ slope[:q]),
            components=Components(theta, slope, *means.components[2:]),
        )

    def _climb(
        self, start: Floats, reach: float, p: float, gain: float
    ) -> tuple[Floats, _Expansion]:
        """By scipy's trust region, until Newton's decrement is below `gain`."""
        expansion = functools.cache(lambda x: self._expand(np.array(x), p))

        def gradient(x: Floats) -> Floats:
            """scipy stops only at a small gradient, whose scale depends on the rows."""
            at = expansion(tuple(x))
            return -at.gradient[:-1] * (at.newton()[2] > gain)

        found = optimize.minimize(
            lambda x: -expansion(tuple(x)).value,
            start,
            jac=gradient,
            hess=lambda x: -expansion(tuple(x)).hessian[:-1, :-1],
            method="trust-exact",
            options={"maxiter": 30, "initial_trust_radius": reach},
        )
        return found.x, expansion(tuple(found.x))

    def _prior_derivatives(self, prior: Floats, posterior: Floats) -> tuple[Floats, Floats]:
        """Each node's scores, and their mean Hessian."""
        scores, hessian = np.empty((posterior.size, 3)), np.empty((3, 3))
        for pair in ([0, 1], [1, 2], [2, 0]):
            moves = STEP * np.array(STENCIL) @ np.eye(3)[pair]
            values = [self.levels.log_weights(prior + move) for move in moves]
            slope, _, own, mixed, _ = differences(values, STEP, STEP)
            scores[:, pair[0]] = slope.ravel()
            hessian[pair[0], pair] = hessian[pair, pair[0]] = (
                np.vdot(own, posterior),
                np.vdot(mixed, posterior),
            )
        return scores, hessian

    def _expand(self, x: Floats, p: float) -> _Expansion:
        """The Hessian of a level is its nodes' mean Hessian plus the covariance of their scores."""
        own, size = self.problem.dispersion, len(x) + 1
        args = (self._model, self.problem.log_phi.to_raw(x[3:]), p)
        joint = self.levels.log_weights(x[:3]) + self.merged.reduce(_node_logliks, *args)
        values, posterior = special.logsumexp(joint, axis=0), special.softmax(joint, axis=0)
        if not np.isfinite(values).all():
            return _Expansion(-math.inf, sparse.csr_array(np.ones((1, size))), -np.eye(size))
        sums = self.merged.reduce(_node_derivatives, *args, power_step(p), posterior)
        tick()
        kept = np.append([0] if own is None else own.active.raw, sums.shape[1] - 1)
        of_prior, bends = self._prior_derivatives(x[:3], posterior)
        nodes = sparse.hstack(
            [sparse.csr_array(of_prior), sums[: joint.size][:, kept]], format="csr"
        )
        weighted = sparse.diags_array(posterior.ravel()) @ nodes
        scores = (
            sparse.hstack([sparse.eye_array(len(values))] * len(joint), format="csr") @ weighted
        )
        hessian = linalg.block_diag(bends, sums[joint.size + kept][:, kept].toarray())
        hessian += (nodes.T @ weighted - scores.T @ scores).toarray()
        return _Expansion(float(values.sum()), scores, hessian)
