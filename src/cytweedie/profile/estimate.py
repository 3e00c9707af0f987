"""From a model's rows to a finished profile: which likelihood to use, and what to report."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from cytweedie._kernels.broadcast import METHODS
from cytweedie.errors import ConvergenceError, check_choice
from cytweedie.profile import likelihoods
from cytweedie.profile.lattice import locked_onto
from cytweedie.profile.likelihoods import DensityLikelihood, ObservationModel
from cytweedie.profile.result import DROP_95, Curve, Profile, Saddlepoint
from cytweedie.profile.rounded import RoundedLikelihood
from cytweedie.profile.search import Likelihood, Region, Search
from cytweedie.solver.problem import Problem
from cytweedie.solver.restarts import rival_maxima
from cytweedie.solver.solve import ProfilePoint

EXPECTED_PASSES = 16


@dataclass(frozen=True)
class Options:
    method: str
    bounds: Sequence[float] | None
    grid: Sequence[float] | None
    resolution: float | str

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        if self.resolution == "auto":
            return
        if not (isinstance(self.resolution, Real) and 0 <= float(self.resolution) < math.inf):
            raise ValueError(f"resolution must be 'auto', 0 or a step, not {self.resolution!r}")
        if self.resolution and self.method == "saddlepoint":
            raise ValueError("the likelihood of rounded values has no saddlepoint form")

    def region(self, problem: Problem) -> Region:
        return Region.of(self.bounds, self.grid, problem.summary.positive < problem.summary.count)


@dataclass(frozen=True)
class Estimate:
    """A finished search, and how its rows counted."""

    problem: Problem
    search: Search
    measure: ObservationModel
    artefact: float = 0.0  # the recording step that the maximum is locked onto
    several_maxima: bool = False  # of the coefficients


def likelihood_of(problem: Problem, measure: ObservationModel) -> Likelihood:
    if measure.step:
        return RoundedLikelihood(problem, measure)
    return DensityLikelihood(problem, measure.method)


def run_search(likelihood: Likelihood, region: Region) -> Search:
    search = Search(likelihood, region)
    search.scan()
    search.refine(DROP_95)
    return search


def estimate(problem: Problem, options: Options) -> Estimate:
    region = options.region(problem)
    step = 0.0 if options.resolution == "auto" else float(options.resolution)
    measure = ObservationModel(options.method, step)
    search = run_search(likelihood_of(problem, measure), region)
    if step:
        return Estimate(problem, search, measure)
    if rivals := rival_maxima(problem, search.converged, options.method):
        likelihood = DensityLikelihood(problem, options.method, [search.best, *rivals])
        first, search = search.best.loglik, run_search(likelihood, region)
        highest = max(rival.loglik for rival in rivals)
        matter = highest > first - 2 * DROP_95 or search.best.loglik > first + 1e-3
        return Estimate(problem, search, measure, several_maxima=matter)
    rounding = None if options.method == "saddlepoint" else locked_onto(problem, search.best)
    if rounding is None:
        return Estimate(problem, search, measure)
    if options.resolution != "auto":
        return Estimate(problem, search, measure, rounding.step)
    return Estimate(problem, run_search(likelihood_of(problem, rounding), region), rounding)


def curve_of(problem: Problem, points: Sequence[ProfilePoint]) -> Curve:
    converged = np.array([not point.failure for point in points])
    coef = problem.coefficients.for_user(np.array([point.beta for point in points]).T).T
    coef[~converged] = np.nan
    p, loglik, log_phi = np.array([(point.p, point.loglik, point.log_phi) for point in points]).T
    return Curve(p, loglik, np.exp(log_phi), coef, converged)


def _against_exact(problem: Problem, point: ProfilePoint, options: Options) -> Saddlepoint:
    sums = problem.rows.reduce(
        likelihoods.saddlepoint_sums,
        problem.linear,
        *likelihoods.step_along_tangent(problem, point, 0.0),
    )
    exact = estimate(problem, Options("exact", options.bounds, options.grid, options.resolution))
    best = exact.search.maximum()
    drop = best.loglik - exact.search.add([point.p])[0].loglik
    return Saddlepoint(
        float(sums[0]), float(sums[1]) / problem.summary.count, best.p, drop > DROP_95
    )


def report(found: Estimate, options: Options, **overrides: Any) -> Profile:
    problem, search = found.problem, found.search
    point = search.maximum()
    at_boundary = search.is_edge(point)
    if at_boundary and search.region.low < point.p < search.region.high:
        failure = min((x for x in search.points if x.failure), key=lambda x: abs(x.p - point.p))
        raise ConvergenceError(
            f"the profile still rises at p = {point.p:.4f}, and the fit just beyond did not "
            f"converge: {failure.failure}"
        )
    se = robust_se = math.nan
    if not at_boundary and point.curvature < 0 and overrides.get("inference", True):
        se = (-point.curvature) ** -0.5
        robust_se = likelihoods.robust_se(problem, found.measure, point)
    is_saddlepoint = options.method == "saddlepoint"
    fields: dict[str, Any] = {
        "p": point.p,
        "phi": math.exp(point.log_phi),
        "se": se,
        "robust_se": robust_se,
        "loglik": point.loglik,
        "curve": curve_of(problem, search.points),
        "method": options.method,
        "bounds": (search.region.low, search.region.high),
        "at_boundary": at_boundary,
        "resolution": found.measure.step,
        "rounded_totals": found.measure.of_totals,
        "artefact": found.artefact,
        "several_maxima": found.several_maxima,
        "saddlepoint": _against_exact(problem, point, options) if is_saddlepoint else None,
        "n_rows": problem.summary.count,
        "n_left_out": problem.summary.left_out,
        "passes": problem.rows.passes,
        "_search": search,
    }
    return Profile(**fields | overrides)
