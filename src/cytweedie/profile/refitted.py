"""The profile of a mean model that is costly to refit, and perhaps a little noisy.

With the means of one power held fixed, the profile is smooth, exact and cheap, and it has nearly
all of the curvature. What refitting adds to it changes slowly with p, so a parabola through three
or more well-spaced refits describes that, and their noise is spread over a wide step.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from cytweedie.errors import ConvergenceError
from cytweedie.profile.estimate import Estimate, Options, estimate
from cytweedie.profile.gains import WithGains
from cytweedie.profile.search import DROP_95, Likelihood, Region, Search
from cytweedie.solver.problem import Problem
from cytweedie.solver.solve import TIGHT, ProfilePoint

# Refits are this far apart at the least, so that their noise does not swamp their differences.
SPACING = 0.05
MAX_CENTRES = 6  # smooth means settle at the first or second


def profile_refitted(
    refit: Callable[[float], Problem], options: Options
) -> tuple[Estimate, list[ProfilePoint], ProfilePoint]:
    """The smoothed profile, the profile at each refit, and the last of those, at the maximum."""
    widest = Region.of(options.bounds, options.grid, has_zeros=False)
    first = min(max(1.5, widest.low), widest.high)
    if options.grid is not None:
        first = min(widest.grid, key=lambda p: abs(p - 1.5))
    problem = refit(first)
    found = estimate(problem, options)
    region, held = found.search.region, found.likelihood
    refits: dict[float, ProfilePoint] = {}

    def evaluate(p: float, likelihood: Likelihood) -> ProfilePoint:
        (point,) = likelihood.evaluate([p], found.search.converged, TIGHT)
        if point.failure:
            raise ConvergenceError(f"phi could not be estimated at p = {p}: {point.failure}")
        return point

    def at_refit(p: float) -> ProfilePoint:
        if p not in refits:
            refits[p] = evaluate(p, replace(held, problem=refit(p)))
        return refits[p]

    refits[first] = evaluate(first, held)
    best = found.search.maximum()
    if options.grid is not None:
        leader = max(map(at_refit, region.grid), key=lambda point: point.loglik)
        best = leader if leader.loglik > best.loglik else best
    scanned = set(refits)
    for _ in range(MAX_CENTRES):
        # The parabola should span the 99% interval.
        centre, se = best.p, (-best.curvature) ** -0.5 if best.curvature < 0 else 0.0
        step = min(max(2.5 * se, SPACING), (region.high - region.low) / 4)
        fixed = replace(held, problem=refit(centre))
        refits[centre] = evaluate(centre, fixed)
        sides = [centre + k * step for k in (-1, 1, -2, 2)]
        for p in [p for p in sides if region.low <= p <= region.high][:2]:
            at_refit(p)
        # Earlier rounds' refits stay in, so that noise which moved the centre is averaged out.
        near = [p for p in refits if p not in scanned and abs(p - centre) <= 3 * step]
        powers = sorted({centre, *near, *(p for p in sides if p in refits)})
        gains = [refits[p].loglik - evaluate(p, fixed).loglik for p in powers]
        search = Search(WithGains(fixed, powers, gains), region).run(DROP_95)
        found, best = replace(found, likelihood=fixed, search=search), search.maximum()
        if abs(best.p - centre) <= 0.6 * step:  # no other refit is much nearer
            final = at_refit(best.p)
            return found, [refits[p] for p in sorted(refits)], final
    raise ConvergenceError(
        "the means change too erratically with p for the profile to have a clear maximum; "
        "fix the mean model's random seed, or pass one array of means"
    )
