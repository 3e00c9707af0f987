"""The fit and the profile of a model whose thin random levels are integrated by quadrature.

What that adds to REML's criterion varies slowly with p, so it is found at three powers only.
REML's own estimates stand unless they are materially off, so that they agree with other software's.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from cytweedie.data.chunk import Chunk, Floats
from cytweedie.distribution.recording import Recording
from cytweedie.profile.gains import WithGains
from cytweedie.profile.likelihood import ModelLikelihood, RowLaws, Sandwich
from cytweedie.profile.richer import RicherLikelihood
from cytweedie.profile.search import DROP_95, MATERIAL, Search
from cytweedie.solver.solve import TIGHT, ProfilePoint
from cytweedie.solver.sums import counted, row_logliks
from cytweedie.solver.thin_levels import Integrated, ThinTerms

MOST_CENTRES = 4  # of the parabola; the first is REML's peak, and the second is usually the last
# Its powers span the 99% interval. They are at least the second figure's share of the way to p = 1
# or 2 apart, so that the fits' own errors do not bend it.
ERRORS_APART, LEAST_APART = 2.5, 0.04
# In standard errors, of phi, the deviation and the intercept together. It is more than `MATERIAL`
# because three estimates share it.
FAR = 1.0
NOT_INTEGRATED = (
    "The random levels have few rows each, so Laplace's method can bias p. That could not be "
    "corrected, because the fit at a nearby power did not converge."
)


@dataclass(frozen=True, kw_only=True)
class ThinLikelihood(RicherLikelihood):
    """It is `adjusted` if the integrals have replaced REML's estimates."""

    category: int  # of the thinnest term
    level_scores: Floats  # for p, of its integrated levels

    def reported(self, peak: ProfilePoint) -> ProfilePoint:
        return integrated_fit(self, peak)[1] if self.adjusted else peak

    def sandwich(self, point: ProfilePoint) -> Sandwich:
        return self.sandwich_by_level(point, self.category, self.level_scores)


def integrated_fit(
    reml: RicherLikelihood, point: ProfilePoint
) -> tuple[ModelLikelihood, ProfilePoint, list[str]]:
    """The likelihood and the estimates to report in place of this fit's, and any doubt of them."""
    terms = ThinTerms.of(reml.settled(point), point)
    if not terms.can_integrate or (found := _integrate(reml, terms)).distance < FAR:
        return reml, point, terms.doubts(is_off=False)
    point, problem = found.point, reml.problem
    laws = reml.step_along_tangent(point, 0.0)
    loglik = problem.rows.reduce(_loglik, laws, problem.density(reml.method), reml.recording)
    assert point.components is not None
    point = replace(point, components=point.components._replace(loglik=loglik))
    return replace(reml, adjusted=True), point, terms.doubts(is_off=True)


def _loglik(chunk: Chunk, laws: RowLaws, density: str, recording: Recording) -> float:
    return float(counted(row_logliks(chunk, *laws.of(chunk), density, recording), chunk).sum())


def _integrate(reml: RicherLikelihood, terms: ThinTerms) -> Integrated:
    """Rounded values could lock onto the exact density's spikes, and only a curvature is needed."""
    return terms.integrate("saddlepoint" if reml.recording.step else reml.method)


def integrated_profile(
    reml: RicherLikelihood, search: Search
) -> tuple[ModelLikelihood, Search, list[str]]:
    """Likewise for a finished search. The parabola is drawn again wherever it moves the peak."""
    peak, moved = search.maximum(), search
    terms = ThinTerms.of(reml.settled(peak), peak)
    if not terms.can_integrate or search.is_edge(peak) or not peak.curvature < 0:
        return reml, search, terms.doubts(is_off=False)
    se, middle = (-peak.curvature) ** -0.5, _integrate(reml, terms)
    is_off = middle.distance > FAR
    for _ in range(MOST_CENTRES):
        room = min(peak.p - 1, 2 - peak.p if search.region.has_zeros else math.inf)
        step = min(max(ERRORS_APART * se, LEAST_APART * room), room / 2)
        powers = [peak.p - step, peak.p, peak.p + step]
        sides = reml.evaluate(powers[::2], search.converged, TIGHT)
        if any(side.failure for side in sides):
            return reml, search, [NOT_INTEGRATED]
        low, high = (_integrate(reml, terms.at(reml.settled(x), x)) for x in sides)
        is_off |= bool(abs(high.gain - low.gain) / (2 * step) * se > MATERIAL)
        if not is_off:
            break
        with_gains = WithGains(reml, powers, [low.gain, middle.gain, high.gain])
        moved = Search(with_gains, search.region, search.converged)
        moved.keep(list(map(with_gains.with_gain, search.converged)))
        peak = moved.run(DROP_95).maximum()
        if moved.is_blocked(peak):
            return reml, search, [NOT_INTEGRATED]
        if abs(peak.p - powers[1]) < step / 4:  # then the 95% interval is about within the powers
            break
        middle = _integrate(reml, terms.at(reml.settled(peak), peak))

    # A level's log-likelihood is that of its rows at REML's means, plus its integral.
    before, after = (
        reml.step_along_tangent(replace(found.point, beta=side.beta), 0.0)
        for found, side in zip((low, high), sides, strict=True)
    )
    rows = reml.row_scores(peak)._replace(before=before, after=after, unit=2 * step)
    category = terms.terms[0].category
    scores, _ = reml.problem.rows.reduce(rows.by_level, category)
    scores += (high.integrals - low.integrals) / (2 * step)
    own = (reml.problem, reml.method, reml.recording, is_off)
    return ThinLikelihood(*own, category=category, level_scores=scores), moved, terms.doubts(is_off)
