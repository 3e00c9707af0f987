"""From a model's rows to a fit or a profile, with each correction that the data call for."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from cytweedie._kernels.broadcast import METHODS
from cytweedie.data.chunk import Chunk, Floats, Rows
from cytweedie.distribution.density import saddlepoint_error
from cytweedie.distribution.recording import Recording
from cytweedie.distribution.types import Method
from cytweedie.errors import ConvergenceError, NotEstimableError, check_choice, warn
from cytweedie.profile.levels import integrated_fit, integrated_profile
from cytweedie.profile.likelihood import ModelLikelihood, RowLaws, Sandwich
from cytweedie.profile.recognition import recognise, with_step
from cytweedie.profile.result import DROP_95, Curve, Profile, Saddlepoint
from cytweedie.profile.richer import RicherLikelihood
from cytweedie.profile.rounded import RoundedLikelihood
from cytweedie.profile.search import MATERIAL, Region, Search
from cytweedie.profile.segment import JUMP
from cytweedie.progress import Setting
from cytweedie.results.build import build_fit
from cytweedie.results.fit import Fit
from cytweedie.solver.problem import Problem
from cytweedie.solver.restarts import SEVERAL_MAXIMA, rival_maxima
from cytweedie.solver.solve import LOOSE, TIGHT, ProfilePoint, converged, fit_powers
from cytweedie.solver.sums import counted, slices

EXPECTED_PASSES = 16  # a usual profile's, for the progress bar

# From this power up the density's spikes have merged, past its first jump or two.
SMOOTH_POWER = 1.1
STRONG_EVIDENCE = 3.0  # a Bayes factor of 20 (Kass and Raftery, 1995)
# With fewer positive rows than this for each coefficient, the adjustment overshoots in simulations.
FEW_POSITIVE_ROWS = 2.0
# The kurtosis of a positive row's score for p, in simulations from the model. Below p = 1.5 it
# grows as 1 / (p - 1)^2.
SCORE_KURTOSIS = 30.0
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
    doubts: list[str]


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
    kind = RoundedLikelihood if recording.step else ModelLikelihood
    return (RicherLikelihood if problem.is_joint else kind)(problem, options.method, recording)


def _is_penalised(problem: Problem) -> bool:
    """Then the likelihood is REML's, which has the adjustment in it."""
    return bool(problem.design.penalties)


def _with_levels(likelihood: ModelLikelihood, options: Options) -> RicherLikelihood | None:
    """The same, if it is plain REML's and has random levels, which REML can misjudge."""
    if type(likelihood) is not RicherLikelihood or likelihood.quasi or not options.adjust:
        return None
    return likelihood if likelihood.has_random_levels else None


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
    ends = search.above(search.best.loglik - DROP_95)
    low, high = (
        min(search.converged, key=lambda x: abs(x.p - p)) for p in (ends[0][0], ends[-1][1])
    )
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


def _doubts_about_levels(likelihood: ModelLikelihood) -> list[str]:
    """With heavy tails, p was covered 90% of the time at 150 claims a level, and 80% at 15."""
    problem = likelihood.problem
    levels = [len(x.labels) for x in problem.design.categories if x.is_random]
    if "misfit" not in likelihood.corrections or problem.summary.positive > 20 * max(levels):
        return []
    return [
        "The responses have heavy tails, and the random levels have few positive rows each. The "
        "levels then absorb the largest, so p can be lower than its interval allows. Cap the "
        "largest responses, or merge levels."
    ]


def maximise_at(
    problem: Problem, p: float, options: Options
) -> tuple[ModelLikelihood, ProfilePoint, float]:
    """The likelihood that the data call for, its maximum at p, and the unadjusted one's height."""
    likelihood = choose_likelihood(problem, options, p)
    if p <= 1:  # phi has a closed form
        return likelihood, converged(*fit_powers(problem, [p], [], None)), math.nan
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
    return build_fit(
        likelihood.settled(point),
        replace(point, loglik=loglik),
        options.method,
        cov,
        ridge,
        recording=likelihood.recording,
        corrections=likelihood.corrections,
    )


def estimate(problem: Problem, options: Options) -> Estimate:
    """Search the profile, with the adjustment if that would change it materially."""
    likelihood = choose_likelihood(problem, options).to_search()
    may_adjust = can_adjust(problem) and not _is_penalised(problem)
    if may_adjust and problem.needs_p_below_2 and _is_crowded(problem, options):
        likelihood, may_adjust = replace(likelihood, adjusted=True), False
    search, several_maxima = _scan(likelihood, options), False
    if (reml := _with_levels(likelihood, options)) and not reml.recording.step:
        p, _ = search.predicted_maximum()
        (near,) = search.add([p], LOOSE)
        if quasi := reml.with_quasi_penalties(search.best if near.failure else near):
            likelihood, search = quasi, _scan(quasi, options, search.converged)
    search.refine(DROP_95)
    if search.converged[-1].p > 2 and not likelihood.holds_means:
        rivals = rival_maxima(likelihood.maximise_from, problem, search.converged)
        if rivals:
            first, likelihood = search.best, replace(likelihood, rivals=[search.best, *rivals])
            search = _scan(likelihood, options).run(DROP_95)
            is_near = max(rival.loglik for rival in rivals) > first.loglik - 2 * DROP_95
            several_maxima = is_near or search.best.loglik > first.loglik + JUMP
    uncorrected_p = None if likelihood.corrections else search.maximum().p

    has_range = options.bounds is not None or options.grid is not None
    may_set_aside = options.adjust and can_adjust(problem) and not has_range
    is_chance = may_set_aside and _is_chance_peak(search)
    if may_adjust and (is_chance or _wants_adjustment(likelihood, search, options)):
        likelihood = replace(likelihood, adjusted=True)
        search = _scan(likelihood, options, search.converged).run(DROP_95)
    if may_set_aside and _is_chance_peak(search):
        region = search.region.above(SMOOTH_POWER)
        search = Search(likelihood, region, search.converged).run(DROP_95)
    doubts: list[str] = []
    if (reml := _with_levels(likelihood, options)) and not reml.has_small_counts:
        likelihood, search, doubts = integrated_profile(reml, search)
    return Estimate(likelihood, search, uncorrected_p, several_maxima, doubts)


def _scan(
    likelihood: ModelLikelihood, options: Options, starts: Sequence[ProfilePoint] = ()
) -> Search:
    problem, design = likelihood.problem, likelihood.problem.design
    from_middle = bool(likelihood.recording.step) or design.has_counts or problem.is_joint
    region = Region.of(options.bounds, options.grid, problem.needs_p_below_2, from_middle)
    # On Dask, the passes that sketches add cost more than the fits that they spare.
    is_plain = problem.rows.in_memory and problem.linear.link == 0 and not likelihood.rivals
    sketch = likelihood.sketch if is_plain and not from_middle and options.grid is None else None
    return Search(likelihood, region, starts).scan(sketch)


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


def is_misfit(sandwich: Sandwich, n_positive: float, p: float) -> bool:
    """Whether the sandwich variance exceeds the model's by two errors of their ratio.

    The ratio's own error is no guide when one wild row makes both, so it is capped at what data
    from the model would give.
    """
    most = SCORE_KURTOSIS * max(1, (0.5 / (p - 1)) ** 2) / n_positive + sandwich.of_few_levels
    return sandwich.squares - 1 > 2 * math.sqrt(min(sandwich.fourth_powers, most))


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
    recording: Recording, p: float, search_at: Callable[[float], Search]
) -> list[str]:
    """A sign of an irregular recording matters if the step that would hide it gives a higher p.

    That step may be too coarse to say much. A certain sign then stands, unless the density's own
    spikes could explain it.
    """
    if (suspicion := recording.suspicion) is None:
        return []
    try:
        coarse = search_at(suspicion.step)
    except (ConvergenceError, NotEstimableError):
        return []
    pieces = coarse.above(coarse.best.loglik - DROP_95)
    low, high = pieces[0][0], pieces[-1][1]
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


def _saddlepoint_sums(chunk: Chunk, laws: RowLaws) -> Floats:
    """The saddlepoint log-likelihood's error, and the sum of the rows' skewness."""
    sums = np.zeros(2)
    for part in slices(chunk):
        mu, phi, p = laws.of(part)
        phi = phi / (1.0 if part.weights is None else part.weights)
        terms = (saddlepoint_error(part.y, mu, phi, p), p * np.sqrt(phi) * mu ** (p / 2 - 1))
        sums += [counted(values, part).sum() for values in terms]
    return sums


def _against_exact(found: Estimate, point: ProfilePoint, options: Options) -> Saddlepoint:
    problem, at = found.likelihood.problem, found.likelihood.step_along_tangent(point, 0.0)
    error, skewness = problem.rows.reduce(_saddlepoint_sums, at).tolist()
    exact = estimate(problem, replace(options, method="exact")).search
    rejected = exact.best.loglik - exact.loglik(point.p) > DROP_95
    return Saddlepoint(error, skewness / problem.summary.count, exact.maximum().p, rejected)


def build_profile(
    found: Estimate,
    options: Options,
    *,
    cov: str | None = None,
    inference: bool = True,
    refits: tuple[Sequence[ProfilePoint], ProfilePoint] | None = None,
) -> Profile:
    """With a `cov`, the profile has a fit. `refits` are another model's, and the last of those."""
    likelihood, search = found.likelihood, found.search
    problem, point = likelihood.problem, search.maximum()
    at_boundary = search.is_edge(point)
    if at_boundary and search.region.low < point.p < search.region.high:
        failure = min((x for x in search.points if x.failure), key=lambda x: abs(x.p - point.p))
        raise ConvergenceError(
            f"the profile still rises at p = {point.p:.4f}, and the fit just beyond did not "
            f"converge: {failure.failure}"
        )

    se, sandwich = math.nan, Sandwich(math.nan, math.nan, np.empty(0))
    if inference and not at_boundary and point.curvature < 0:
        point = replace(point, curvature=likelihood.curvature(point, search.converged))
        se, sandwich = (-point.curvature) ** -0.5, likelihood.sandwich(point)
    n_clusters = problem.design.n_clusters
    misfit = not n_clusters and is_misfit(sandwich, problem.summary.positive, point.p)
    misfit |= "misfit" in likelihood.corrections and sandwich.squares > 1
    if misfit or sandwich.n_clusters:
        search.extend(DROP_95 * sandwich.squares)
    corrections = (*(x for x in likelihood.corrections if x != "misfit"), *["misfit"] * misfit)

    points, final = refits or (search.points, point)
    height, fitted, fit, doubts = final.loglik, likelihood.ordinary, None, []
    if likelihood.holds_means or not refits:
        final = likelihood.reported(point)
    loglik = final.unpenalised_loglik
    if likelihood.adjusted and not _is_penalised(problem):
        loglik = converged(
            *replace(fitted, adjusted=False).maximise([point.p], [final], TIGHT)
        ).loglik
    if cov is not None:
        fit = build_fit(
            likelihood.settled(final),
            replace(final, loglik=loglik),
            options.method,
            cov,
            p_estimated=True,
            recording=likelihood.recording,
            corrections=corrections,
        )
        wanted = likelihood.adjusted or (not can_adjust(problem) and bool(options.adjust))
        doubts = [*fit._notes(), *_doubts_about_adjustment(problem, wanted)]
        doubts += [*_doubts_about_levels(likelihood), *found.doubts]
    if n_clusters and inference and not sandwich.n_clusters:
        doubts.append("The interval for p ignores the clusters, as there is no standard error.")
    irregularities = []
    if not problem.design.has_counts:  # whose likelihood has no rounded form
        irregularities = doubts_about_recording(
            likelihood.recording,
            point.p,
            lambda step: estimate(problem, replace(options, resolution=step)).search,
        )
    doubts += irregularities
    is_saddlepoint = options.method == "saddlepoint"
    artefact = _artefact(problem, point) if options.resolution == 0 and not is_saddlepoint else 0.0
    if artefact:
        doubts.append(
            "The maximum is an artefact of counts or rounding: the density's spikes have locked "
            f"onto the recording step {artefact:g}. Use resolution='auto'."
        )
    uncorrected = found.uncorrected_p if likelihood.corrections else point.p
    return Profile(
        p=point.p,
        phi=math.exp(final.log_phi),
        se=se,
        robust_se=se * math.sqrt(sandwich.squares),
        loglik=loglik,
        method=options.method,
        bounds=(search.region.low, search.region.high),
        at_boundary=at_boundary,
        corrections=corrections,
        recording=likelihood.recording,
        artefact=artefact,
        irregular=bool(irregularities),
        several_maxima=found.several_maxima,
        saddlepoint=_against_exact(found, point, options) if is_saddlepoint else None,
        n_rows=problem.summary.count,
        n_left_out=problem.summary.left_out,
        passes=problem.rows.passes,
        fit=fit,
        inference=inference,
        _search=search,
        _fits=[point for point in points if not point.is_sketch],
        _curve=functools.partial(
            _curve, problem, points if refits else copy.copy(search), loglik - height
        ),
        _uncorrected=uncorrected or functools.partial(_textbook_p, problem, options),
        _doubts=(*doubts, *[SEVERAL_MAXIMA] * found.several_maxima),
        _sandwich=sandwich,
        _has_weights=problem.design.has_weights,
        _has_dispersion_model=problem.design.dispersion is not None,
    )
