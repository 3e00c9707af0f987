"""What each of our own searches would cost if scipy did it. docs/architecture.md has the figures.

Every contender reaches the same answer, from the same compiled sums.
"""

import math
import timeit

import numpy as np
from scipy import interpolate, optimize

import cytweedie as tw
from cytweedie._kernels.messages import Request
from cytweedie._kernels.requests import SCALARS, Sum
from cytweedie.distribution.recording import Recording
from cytweedie.profile.likelihood import ModelLikelihood
from cytweedie.profile.richer import RicherLikelihood
from cytweedie.profile.search import DROP_95, Region, Search
from cytweedie.profile.segment import HermiteSegment, PowerTransform
from cytweedie.solver.solve import LOOSE, TIGHT, Start, optimise

rng = np.random.default_rng(0)
X = rng.normal(size=(500, 4))
y = tw.rvs(np.exp(X @ [0.5, -0.3, 0.2, 0]), 2, 1.55, rng=rng)
problem = tw.GLM(X, y)._model.estimable(1.5)
likelihood = ModelLikelihood(problem, "exact", Recording())
region = Region.of(None, None, has_zeros=True)


def our_coefficients():
    return optimise(problem, [Start(1.5)], None)[0].beta


def scipy_coefficients():
    linear, active, known = problem.linear, problem.active, {}

    def sums(beta):
        if beta.tobytes() not in known:
            request = linear.request(Sum.OBSERVED, 1.5, active.to_raw(beta))
            (known[beta.tobytes()],) = linear.add_up(problem.rows, [request])
        return known[beta.tobytes()]

    return optimize.minimize(
        lambda beta: sums(beta).half_deviance,
        next(problem.cold_starts()),
        jac=lambda beta: -active.scores(sums(beta).products)[:, 0],
        hess=lambda beta: active.matrix(sums(beta).products).corner,
        method="trust-exact",
        options={"gtol": 1e-6},
    ).x


def our_fit():
    return optimise(problem, [Start(1.5)], "exact")[0].log_phi


def scipy_phi():
    """After our coefficients, since scipy cannot share their passes."""
    raw = problem.active.to_raw(our_coefficients())
    (sums,) = problem.linear.add_up(problem.rows, [problem.linear.request(Sum.EXPECTED, 1.5, raw)])

    def score(s):
        request = Request(Sum.NORMALISER, 1.5, SCALARS, origin=s)
        (jet,) = problem.linear.add_up(problem.rows, [request])
        scaled = sums.half_deviance * math.exp(-s)
        return scaled + jet.s, jet.ss - scaled

    start = math.log(sums.pearson / len(y))
    return optimize.root_scalar(score, x0=start, fprime=True, method="newton").root


def our_profile():
    search = Search(likelihood, region).run(DROP_95)
    return search.maximum().p, *search.above(search.best.loglik - DROP_95)[0]


def scipy_profile():
    """The same scan and warm starts, then Brent's method on the slope and on each end."""
    known = likelihood.evaluate(region.grid, [], LOOSE)

    def fit(p):
        (point,) = likelihood.evaluate([p], known, TIGHT)
        known[:] = sorted({x.p: x for x in [*known, point]}.values(), key=lambda x: x.p)
        return point

    best = optimize.brentq(lambda p: fit(p).slope, 1.42, 1.8, xtol=2e-8)
    level = max(point.loglik for point in known) - DROP_95
    brackets = ((1.42, best), (best, 1.8))
    ends = [optimize.brentq(lambda p: fit(p).loglik - level, *x, xtol=2e-8) for x in brackets]
    return best, *ends


left, right = likelihood.evaluate([1.42, 1.6], [], TIGHT)
transform = PowerTransform(has_zeros=True)


def our_quintic():
    return HermiteSegment(transform, left, right).loglik(0.5)


def scipy_quintic():
    ends = [transform.z(point.p) for point in (left, right)]
    values = [[point.loglik, *transform.derivatives(point)] for point in (left, right)]
    quintic = interpolate.PPoly.from_bernstein_basis(
        interpolate.BPoly.from_derivatives(ends, values)
    )
    quintic.derivative().roots()
    return quintic(np.mean(ends))


def adjusted(kind):
    return Search(kind(problem, "exact", Recording(), True), region).run(DROP_95).maximum().p


for title, ours, theirs in [
    ("coefficients, by trust-exact", our_coefficients, scipy_coefficients),
    ("coefficients and phi, with root_scalar for phi", our_fit, scipy_phi),
    ("p and its interval, by brentq", our_profile, scipy_profile),
    ("one quintic and its peak, by BPoly", our_quintic, scipy_quintic),
    (
        "the adjusted profile, by REML's search",
        lambda: adjusted(ModelLikelihood),
        lambda: adjusted(RicherLikelihood),
    ),
]:
    figures = []
    for call in (ours, theirs):
        before, answer = problem.rows.passes, call()
        passes = problem.rows.passes - before
        figures.append((answer, passes, min(timeit.repeat(call, number=20, repeat=7)) / 20))
    (answer, passes, seconds), (expected, their_passes, their_seconds) = figures
    np.testing.assert_allclose(answer, expected, rtol=1e-6, atol=1e-6)
    print(f"{title}: {their_seconds / seconds:.1f}x the time, {their_passes} passes for {passes}")
