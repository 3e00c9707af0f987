"""From a model's rows to a fit or a profile, with each correction that the data call for."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from cytweedie._kernels.broadcast import METHODS
from cytweedie.data.chunk import Rows
from cytweedie.distribution.recording import Recording
from cytweedie.distribution.types import Method
from cytweedie.errors import ConvergenceError, NotEstimableError, check_choice, warn
from cytweedie.profile.levels import integrated_fit, integrated_profile
from cytweedie.profile.likelihood import ModelLikelihood, Sandwich
from cytweedie.profile.recognition import recognise, with_step
from cytweedie.profile.result import Curve, Profile
from cytweedie.profile.richer import RicherLikelihood
from cytweedie.profile.rounded import RoundedLikelihood
from cytweedie.profile.rounded_levels import LIKE_COUNTS
from cytweedie.profile.saddlepoint import against_exact
from cytweedie.profile.search import DROP_95, MATERIAL, Region, Search
from cytweedie.profile.segment import JUMP
from cytweedie.progress import Setting
from cytweedie.results.fit import Fit
from cytweedie.solver.problem import Problem
from cytweedie.solver.restarts import SEVERAL_MAXIMA, rival_maxima
from cytweedie.solver.solve import LOOSE, TIGHT, ProfilePoint, converged, fit_powers

EXPECTED_PASSES = 16  # a usual profile's, for the progress bar

# From this power up the density's spikes have merged, past its first jump or two.
SMOOTH_POWER = 1.1
STRONG_EVIDENCE = 3.0  # a Bayes factor of 20 (Kass and Raftery, 1995)
# With fewer positive rows than this for each coefficient, the adjustment overshoots in simulations.
FEW_POSITIVE_ROWS = 2.0
MOVED = 0.02  # a smaller bias in p changes a variance by under 5% across a tenfold range of means


@dataclass(frozen=True)
class Options:
    method: Method = "exact"
    bounds: Sequence[float] | None = None
    grid: Sequence[float] | None = None
    resolution: float | str = "auto"
    adjust: Setting = "auto"

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        check_choice("adjust", self.adjust, (True, False, "auto"))
        if self.resolution == "auto":
            return
        if not (isinstance(self.resolution, Real) and 0 <= float(self.resolution) < math.inf):
            raise ValueError(f"resolution must be 'auto', 0 or a step, not {self.resolution!r}")
        if self.resolution and self.method == "saddlepoint":
            raise ValueError("the likelihood of rounded values has no saddlepoint form")

    def recording(self, rows: Rows, p: float = 1.5) -> Recording:
        if self.resolution == "auto":
            return recognise(rows) if p > 1 and self.method != "saddlepoint" else Recording()
        if self.resolution and p <= 1:
            raise ValueError(f"the likelihood of rounded values needs p above 1, not {p!r}")
        return with_step(rows, float(self.resolution)) if self.resolution else Recording()


@dataclass(frozen=True)
class Estimate:
    """A finished search, and the likelihood that it searched."""

    likelihood: ModelLikelihood
    search: Search
    uncorrected_p: float | None  # if the textbook profile was searched on the way
    several_maxima: bool  # of the coefficients
    doubts: list[str]  # about its random levels


def choose_likelihood(problem: Problem, options: Options, p: float = 1.5) -> ModelLikelihood:
    """Before any adjustment."""
    _check_adjustable(problem, options, p)
    design, recording = problem.design, options.recording(problem.rows, p)
    if design.has_counts and options.method == "saddlepoint":
        raise ValueError("the joint likelihood of counts and amounts has no saddlepoint form")
    if recording.step and design.has_counts:
        raise ValueError(
            f"the likelihood of rounded values ({recording.describe()}) cannot be combined with "
            "counts; resolution=0 takes the amounts as exact, which is safe if they are large"
        )
    return likelihood_of(problem, options.method, recording)


def likelihood_of(problem: Problem, method: Method, recording: Recording) -> ModelLikelihood:
    if problem.is_joint:
        return RicherLikelihood(problem, method, recording)
    return (RoundedLikelihood if recording.step else ModelLikelihood)(problem, method, recording)


def _is_penalised(problem: Problem) -> bool:
    """Then the likelihood is REML's, which has the adjustment in it."""
    return bool(problem.design.penalties)


def _with_levels(likelihood: ModelLikelihood, options: Options) -> RicherLikelihood | None:
    """The same, if it is plain REML's and has random levels, which REML can misjudge."""
    if type(likelihood) is not RicherLikelihood or likelihood.quasi or not options.adjust:
        return None
    return likelihood if likelihood.problem.has_random_levels else None


def _crowding(problem: Problem) -> float:
    """k coefficients over the root of n positive rows.

    The adjustment adds k / 2 to the score for log phi, whose information is about n. So at a
    crowding of 1 it moves log phi by half a standard error, and below 0.4 it moves nothing much.
    """
    return len(problem.active.raw) / math.sqrt(problem.summary.positive)


def _is_crowded(problem: Problem, options: Options) -> bool:
    """Whether the adjustment is wanted, whatever the profile."""
    return options.adjust is True or (options.adjust == "auto" and _crowding(problem) > 1)


def _moves_p(problem: Problem, search: Search) -> bool:
    """By the adjustment's rise across the 95% interval, which is 3.92 standard errors wide."""
    low, high = (min(search.converged, key=lambda x: abs(x.p - p)) for p in search.span(DROP_95))
    k = len(problem.active.raw)
    rise = k * (high.log_phi - low.log_phi) - (high.log_determinant - low.log_determinant)
    return abs(rise) / 2 > MATERIAL * 3.92


def can_adjust(problem: Problem) -> bool:
    """Without more positive rows than coefficients, the adjusted likelihood may have no maximum."""
    return problem.penalty is None and 0 < problem.n_unpenalised < problem.summary.positive


def _check_adjustable(problem: Problem, options: Options, p: float = 1.5) -> None:
    if options.adjust is True and problem.n_unpenalised and not (can_adjust(problem) and p > 1):
        raise ValueError(
            "adjust=True needs p above 1, no ridge, and more positive rows than coefficients"
        )


def _doubts_about_adjustment(problem: Problem, wanted: bool) -> list[str]:
    k, positive = problem.n_unpenalised, problem.summary.positive
    if not (wanted and problem.penalty is None and positive < FEW_POSITIVE_ROWS * k):
        return []
    return [
        f"There are too few positive rows ({positive:,.0f}) for {k:,} coefficients, which can "
        "bias phi and p even with the adjustment. Merge levels, or use a random intercept."
    ]


def maximise_at(
    problem: Problem, p: float, options: Options
) -> tuple[ModelLikelihood, ProfilePoint, float]:
    """The likelihood that the data call for, its maximum at p, and the unadjusted one's height."""
    likelihood = choose_likelihood(problem, options, p)
    if p <= 1:  # phi has a closed form
        return likelihood, converged(*fit_powers(problem, [p], [], None)), math.nan
    if p > LIKE_COUNTS and problem.has_random_levels:
        likelihood = likelihood.to_search()
    plain = likelihood.fit_at(p)
    if p > 2 and (rivals := rival_maxima(likelihood.maximise_from, problem, [plain])):
        warn([SEVERAL_MAXIMA])
        plain = max([plain, *rivals], key=lambda point: point.loglik)
    wanted = _is_crowded(problem, options)
    if (reml := _with_levels(likelihood, options)) and (quasi := reml.with_quasi_penalties(plain)):
        likelihood, plain = quasi, quasi.fit_at(p, [plain])
    elif reml and not reml.has_small_counts:
        likelihood, plain, doubts = integrated_fit(reml, plain)
        warn(doubts)
    warn(_doubts_about_adjustment(problem, wanted))
    if _is_penalised(problem) or not (wanted and can_adjust(problem)):
        return likelihood, plain, plain.unpenalised_loglik
    likelihood = replace(likelihood, adjusted=True)
    return likelihood, converged(*likelihood.maximise([p], [plain], TIGHT)), plain.loglik


def settle(problem: Problem, p: float) -> tuple[Problem, ProfilePoint]:
    likelihood, point, _ = maximise_at(problem, p, Options())
    return likelihood.settled(point), point


def fit_at(problem: Problem, p: float, options: Options, cov: str, ridge: float) -> Fit:
    likelihood, point, loglik = maximise_at(problem, p, options)
    point = replace(point, loglik=loglik)
    return likelihood.build_fit(point, cov, likelihood.corrections, ridge=ridge)


def estimate(problem: Problem, options: Options) -> Estimate:
    """Search the profile, and search again after each correction that turns out to matter."""
    likelihood = choose_likelihood(problem, options).to_search()
    is_plain = not (likelihood.recording.step or problem.design.has_counts or problem.is_joint)
    region = Region.of(options.bounds, options.grid, problem.needs_p_below_2, not is_plain)
    # On Dask, the passes that sketches add cost more than the fits that they spare.
    may_sketch = is_plain and problem.rows.in_memory and problem.linear.link == 0

    def scan(likelihood: ModelLikelihood, starts: Sequence[ProfilePoint] = ()) -> Search:
        sketches = may_sketch and options.grid is None and not likelihood.rivals
        return Search(likelihood, region, starts).scan(likelihood.sketch if sketches else None)

    # With zeros there are no rival maxima to seek, so a crowded model is adjusted from the start.
    may_adjust = can_adjust(problem) and not _is_penalised(problem)
    if may_adjust and problem.needs_p_below_2 and _is_crowded(problem, options):
        likelihood, may_adjust = replace(likelihood, adjusted=True), False
    search = scan(likelihood)

    # Heavy tails mislead REML about random levels.
    if (reml := _with_levels(likelihood, options)) and not reml.recording.step:
        (near,) = search.add([search.predicted_maximum()[0]], LOOSE)
        if quasi := reml.with_quasi_penalties(search.best if near.failure else near):
            likelihood, search = quasi, scan(quasi, search.converged)
    search.refine(DROP_95)

    # Above p = 2 the coefficients may have other maxima.
    several_maxima = False
    may_have_rivals = search.converged[-1].p > 2 and not likelihood.holds_means
    if may_have_rivals and (
        rivals := rival_maxima(likelihood.maximise_from, problem, search.converged)
    ):
        first, likelihood = search.best, replace(likelihood, rivals=[search.best, *rivals])
        search = scan(likelihood).run(DROP_95)
        is_near = max(rival.loglik for rival in rivals) > first.loglik - 2 * DROP_95
        several_maxima = is_near or search.best.loglik > first.loglik + JUMP
    uncorrected_p = None if likelihood.corrections else search.maximum().p

    # A small sample needs the adjustment, and may meet the spikes near p = 1 by chance.
    has_range = options.bounds is not None or options.grid is not None
    may_set_aside = options.adjust and can_adjust(problem) and not has_range
    is_chance = may_set_aside and _is_chance_peak(search)
    if may_adjust and (is_chance or _wants_adjustment(likelihood, search, options)):
        likelihood = replace(likelihood, adjusted=True)
        search = scan(likelihood, search.converged).run(DROP_95)
    if may_set_aside and _is_chance_peak(search):
        search = Search(likelihood, region.above(SMOOTH_POWER), search.converged).run(DROP_95)

    # Laplace's method errs in random levels of a few rows each.
    doubts = likelihood.doubts() if isinstance(likelihood, RicherLikelihood) else []
    if reml := _with_levels(likelihood, options):
        likelihood, search, doubts = integrated_profile(reml, search)
    return Estimate(likelihood, search, uncorrected_p, several_maxima, doubts)


def _is_chance_peak(search: Search) -> bool:
    """Whether the maximum is among the spikes near p = 1, with no strong evidence for them.

    There phi has many narrow modes, and in a small sample one of them often meets the data by
    chance. Integrating over log phi, by Laplace's method, charges a mode for its narrowness.
    """
    best, smooth = search.best, [x for x in search.converged if x.p >= SMOOTH_POWER]
    if best.p >= SMOOTH_POWER or not smooth:
        return False
    rival = max(smooth, key=lambda point: point.loglik)
    narrowness = best.sharpness / smooth[0].sharpness
    # Even a lone mode sharpens as 1 / (p - 1), which explains up to three times.
    return (
        narrowness > 3 and best.loglik - math.log(narrowness) / 2 < rival.loglik + STRONG_EVIDENCE
    )


def _wants_adjustment(likelihood: ModelLikelihood, search: Search, options: Options) -> bool:
    problem = likelihood.problem
    # Held means have no determinant at each power by which to judge.
    may_move_p = options.adjust and _crowding(problem) > 0.4 and not likelihood.holds_means
    return _is_crowded(problem, options) or bool(may_move_p and _moves_p(problem, search))


def _textbook_p(problem: Problem, options: Options) -> float:
    try:
        return estimate(problem, replace(options, resolution=0, adjust=False)).search.maximum().p
    except ConvergenceError:
        return math.nan


def _artefact(problem: Problem, point: ProfilePoint) -> float:
    """The step, if the density's maximum has locked onto that of rounded responses; else 0.

    Below p = 1.25 the density is a row of spikes, which line up with the steps. Up to 1.5 a single
    gamma jump still has a peak, which sits on the first step if that holds many rows: in
    simulations, once it is 8% of the typical value.
    """
    summary = problem.summary
    if point.p >= 1.5 or problem.design.has_counts:
        return 0.0
    recording = recognise(problem.rows)
    step = recording.steps(math.exp(summary.log_weight.total / summary.positive))
    is_coarse = step > 0.08 * math.exp(summary.log_y.total / summary.positive)
    return recording.step if is_coarse or point.p < 1.25 else 0.0


def doubts_about_recording(
    recording: Recording, p: float, search_with: Callable[..., Search]
) -> list[str]:
    """A sign of an irregular recording matters if the step that would hide it gives a higher p.

    That step may be too coarse to say much. A certain sign then stands if a bias of 0.1 cannot be
    ruled out, unless p is below 1.25, where the density's own spikes could explain the sign.
    """
    if (suspicion := recording.suspicion) is None:
        return []
    try:
        coarse = search_with(resolution=suspicion.step)
    except (ConvergenceError, NotEstimableError):
        return []
    low, high = coarse.span(DROP_95)
    is_moved = low > p and coarse.best.p > p + MOVED
    if not (is_moved or (suspicion.is_certain and p > 1.25 and high > p + 5 * MOVED)):
        return []
    return [
        f"{suspicion.sign}. Such a recording can bias p: resolution={suspicion.step:g}, a step "
        f"coarse enough to hide it, puts p between {low:.3f} and {high:.3f}."
    ]


def _curve(problem: Problem, points: Search | Sequence[ProfilePoint], shift: float) -> Curve:
    if isinstance(points, Search):
        points.fill_in()
        points = points.points
    converged = np.array([not point.failure for point in points])
    coef = problem.coefficients.for_user(np.array([point.beta for point in points]).T).T
    coef[~converged] = np.nan
    p, loglik, log_phi = np.array([(point.p, point.loglik, point.log_phi) for point in points]).T
    return Curve(p, loglik + shift, np.exp(log_phi), coef, converged)


def _peak(search: Search) -> ProfilePoint:
    peak = search.maximum()
    if search.is_blocked(peak):
        failure = min((x for x in search.points if x.failure), key=lambda x: abs(x.p - peak.p))
        raise ConvergenceError(
            f"the profile still rises at p = {peak.p:.4f}, and the fit just beyond did not "
            f"converge: {failure.failure}"
        )
    return peak


def build_profile(
    found: Estimate,
    options: Options,
    *,
    cov: str | None = None,
    inference: bool = True,
    refits: tuple[Sequence[ProfilePoint], ProfilePoint] | None = None,
) -> Profile:
    """With a `cov`, the profile has a fit. `refits` are another model's, and the last of those."""
    likelihood, search, peak = found.likelihood, found.search, _peak(found.search)
    problem, design = likelihood.problem, likelihood.problem.design
    at_boundary = search.is_edge(peak)

    # The errors of p, and whether its interval must be the robust one.
    se, sandwich = math.nan, Sandwich(math.nan, math.nan, np.empty(0))
    if inference and not at_boundary and peak.curvature < 0:
        peak = replace(peak, curvature=likelihood.curvature(peak, search.converged))
        se, sandwich = (-peak.curvature) ** -0.5, likelihood.sandwich(peak)
    misfit = not design.n_clusters and sandwich.shows_misfit(problem.summary.positive, peak.p)
    misfit |= "misfit" in likelihood.corrections and sandwich.squares > 1
    if misfit or sandwich.n_clusters:
        search.extend(DROP_95 * sandwich.squares)
    corrections = (*(x for x in likelihood.corrections if x != "misfit"), *["misfit"] * misfit)

    # The other estimates at that power.
    points, final = refits or (search.points, peak)
    height, fit, doubts = final.loglik, None, []
    if likelihood.holds_means or not refits:
        final = likelihood.reported(peak)
    final = replace(final, loglik=likelihood.unadjusted_loglik(final))
    if cov is not None:
        fit = likelihood.build_fit(final, cov, corrections, p_estimated=True)
        wanted = likelihood.adjusted or (not can_adjust(problem) and bool(options.adjust))
        doubts = [*fit._notes(), *_doubts_about_adjustment(problem, wanted), *found.doubts]

    # Reasons for doubt, some of which take another search.
    def search_with(**changes: Any) -> Search:
        return estimate(problem, replace(options, **changes)).search

    if design.n_clusters and inference and not sandwich.n_clusters:
        doubts.append("The interval for p ignores the clusters, as there is no standard error.")
    irregularities, artefact, saddlepoint = [], 0.0, None
    if not design.has_counts:  # whose likelihood has no rounded form
        irregularities = doubts_about_recording(likelihood.recording, peak.p, search_with)
    doubts += irregularities
    if options.method == "saddlepoint":
        saddlepoint = against_exact(likelihood, peak, search_with(method="exact"))
    elif options.resolution == 0 and (artefact := _artefact(problem, peak)):
        doubts.append(
            "The maximum is an artefact of counts or rounding: the density's spikes have locked "
            f"onto the recording step {artefact:g}. Use resolution='auto'."
        )
    uncorrected = found.uncorrected_p if likelihood.corrections else peak.p
    return Profile(
        p=peak.p,
        phi=math.exp(final.log_phi),
        se=se,
        robust_se=se * math.sqrt(sandwich.squares),
        loglik=final.loglik,
        method=options.method,
        bounds=(search.region.low, search.region.high),
        at_boundary=at_boundary,
        corrections=corrections,
        recording=likelihood.recording,
        artefact=artefact,
        irregular=bool(irregularities),
        several_maxima=found.several_maxima,
        saddlepoint=saddlepoint,
        n_rows=problem.summary.count,
        n_left_out=problem.summary.left_out,
        passes=problem.rows.passes,
        fit=fit,
        inference=inference,
        _search=search,
        _fits=[point for point in points if not point.is_sketch],
        _curve=functools.partial(
            _curve, problem, points if refits else copy.copy(search), final.loglik - height
        ),
        _uncorrected=uncorrected or functools.partial(_textbook_p, problem, options),
        _doubts=(*doubts, *[SEVERAL_MAXIMA] * found.several_maxima),
        _sandwich=sandwich,
        _has_weights=design.has_weights,
        _has_dispersion_model=design.dispersion is not None,
    )
