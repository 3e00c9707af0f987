"""A finished profile."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from cytweedie.data.chunk import Floats
from cytweedie.display import Summary
from cytweedie.distribution.law import Tweedie
from cytweedie.distribution.recording import Recording
from cytweedie.errors import check_choice
from cytweedie.profile import plot
from cytweedie.profile.likelihood import Sandwich
from cytweedie.profile.saddlepoint import Saddlepoint
from cytweedie.profile.search import ANCHORS, ANCHORS_WITHOUT_ZEROS, RIVAL, Search
from cytweedie.profile.segment import NARROW
from cytweedie.progress import Setting
from cytweedie.results import tables
from cytweedie.results.covariance import normal_score
from cytweedie.results.fit import Fit
from cytweedie.solver.solve import ProfilePoint


def drop_for(level: float, sandwich: Sandwich | None = None) -> float:
    """How far below the maximum an interval ends; with a sandwich, a robust one."""
    z = normal_score(level)
    if sandwich is None:
        return z**2 / 2
    return sandwich.squares * special.stdtrit(sandwich.degrees_of_freedom, (1 - level) / 2) ** 2 / 2


FLAT_SHARE = 0.6  # of the default range of p; a 95% interval this wide says little


@dataclass(frozen=True, eq=False)
class Curve:
    """Every evaluated power, in order. A fit that did not converge has NaN for its figures."""

    p: Floats
    loglik: Floats
    phi: Floats
    coef: Floats  # a row for each power
    converged: NDArray[np.bool_]


@dataclass(frozen=True)
class Interval:
    """The stretch of a likelihood-ratio set around the estimate. It unpacks as (low, high)."""

    low: float
    high: float
    level: float
    low_cut_off: bool  # by a bound or a failed fit, so the true end lies further out
    high_cut_off: bool
    other_pieces: tuple[tuple[float, float], ...]  # of the set, around other peaks

    def __iter__(self) -> Iterator[float]:
        return iter((self.low, self.high))

    def __len__(self) -> int:
        return 2

    def __getitem__(self, index: int) -> float:
        return (self.low, self.high)[index]


class PowerTest(NamedTuple):
    """Twice the drop in log-likelihood, and its tail: chi-squared's, or F's if it is robust."""

    statistic: float
    pvalue: float


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """The profile likelihood of p and its maximum.

    It keeps the model's rows, so that any interval or test is solved on real fits. Use
    `without_rows` for a copy that can be sent elsewhere.

    Attributes
    ----------
    p, phi, loglik : float
        At the maximum. `loglik` is never adjusted: an adjusted curve is shifted to meet it.
    corrections : tuple of str
        Which of "rounding", "adjustment" (for many coefficients) and "misfit" were applied.
    uncorrected_p : float
        The textbook estimate, as other software gives it.
    se, robust_se : float
        From the profile's curvature, and its sandwich form. NaN for a maximum on a bound.
    fit : Fit or None
        The fit at `p`; None from `profile_power`.
    curve : Curve
        The fits across the range of p, and those that found the maximum and its 95% interval.
    at_boundary, cut_off, flat, many_peaked : bool
        Reasons for doubt. `warnings` has them all in words.
    several_maxima : bool
        Whether the coefficients were found to have more than one local maximum above p = 2.
    resolution : float
        The recording step, if the likelihood is that of rounded values; otherwise 0.
    artefact : float
        The recording step that the maximum is locked onto, if that was left uncured; otherwise 0.
    irregular : bool
        Whether the responses show a recording that may bias p, such as a detection limit.
    means_fixed : bool
        Whether the means were held fixed, so that intervals are conditional on them.
    saddlepoint : Saddlepoint or None
        For that method, its comparison with the exact likelihood.
    passes : int
        How many times the model's rows have been read.
    """

    p: float
    phi: float
    se: float
    robust_se: float
    loglik: float
    method: str
    bounds: tuple[float, float]
    at_boundary: bool
    corrections: tuple[str, ...]
    recording: Recording
    artefact: float
    irregular: bool
    several_maxima: bool
    saddlepoint: Saddlepoint | None
    n_rows: float
    n_left_out: int
    passes: int
    _search: Search
    _fits: Sequence[ProfilePoint]
    _curve: Callable[[], Curve] | Curve  # its far parts are fitted only if it is asked for
    _uncorrected: Callable[[], float] | float  # a second search, which is run only if asked for
    _doubts: tuple[str, ...]  # about the model, as opposed to the shape of its profile
    _sandwich: Sandwich
    _has_weights: bool
    _has_dispersion_model: bool
    fit: Fit | None = None
    means_fixed: bool = False
    inference: bool = True  # False where the curve is not a likelihood, so has no interval

    @property
    def resolution(self) -> float:
        return self.recording.step

    @property
    def rounded_totals(self) -> bool:
        """Whether `resolution` is the step of y times its weight."""
        return self.recording.of_totals

    @cached_property
    def uncorrected_p(self) -> float:
        return self._uncorrected() if callable(self._uncorrected) else self._uncorrected

    @cached_property
    def curve(self) -> Curve:
        return self._curve() if callable(self._curve) else self._curve

    def without_rows(self) -> Profile:
        """A copy that holds no rows. Its intervals and tests interpolate between many fits."""
        search = copy.copy(self._search)
        search.detach()
        return replace(self, _search=search, _uncorrected=self.uncorrected_p, _curve=self.curve)

    def distribution(self, mu: Any, weights: Any = None) -> Tweedie:
        """The distribution around any model's means, with this p, phi and recording.

        After a profile with weights, give the rows' own, or 1. A row of zero weight gives NaN.

        Examples
        --------
        >>> import cytweedie as tw
        >>> counts = tw.Tweedie(3, 2, 1.5, resolution=1).rvs(5000, rng=0)
        >>> tw.profile_power(counts, 3).distribution([1, 3]).ppf(0.9)
        array([3., 7.])
        """
        if self._has_dispersion_model:
            raise ValueError(
                "phi varies by row in this model, so means alone do not give a distribution; "
                "use profile.fit.distribution(X)"
            )
        if weights is None and self._has_weights:
            raise ValueError(
                "the profile had weights, so these rows need weights=; "
                "pass weights=1 to describe rows of weight 1"
            )
        return Tweedie._as_recorded(self.recording, mu, self.phi, self.p, weights)

    def _is_robust(self, robust: Setting) -> bool:
        check_choice("robust", robust, (True, False, "auto"))
        if not self.inference:
            raise ValueError(
                "this profile has no likelihood-ratio interval or test: "
                "its means were not fitted by maximum likelihood to these rows"
            )
        if robust is True and math.isnan(self.robust_se):
            raise ValueError("there is no sandwich error at a maximum that is level or on a bound")
        return self._is_robust_by_default if robust == "auto" else robust

    @property
    def _is_robust_by_default(self) -> bool:
        return "misfit" in self.corrections or self._sandwich.n_clusters > 0

    def _drop(self, level: float, is_robust: bool) -> float:
        return drop_for(level, self._sandwich if is_robust else None)

    def interval(self, level: float = 0.95, *, robust: Setting = "auto") -> Interval:
        """The likelihood-ratio interval, with its ends solved on the evaluated profile.

        A `robust` one has its cut-off multiplied by (robust_se / se)^2, and taken from Student's t
        since that ratio is itself uncertain. It is the default if "misfit" is among `corrections`,
        and with clusters, within which the rows' scores are then added up.
        """
        is_robust = self._is_robust(robust)
        drop = self._drop(level, is_robust)
        if level == 0.95 and not (is_robust or self._is_robust_by_default):  # the search solved it
            return self._interval_95
        self._search.refine(drop)
        return self._interval_at(drop, level)

    @cached_property
    def _interval_95(self) -> Interval:
        """The default one, as the fits so far draw it, which is close enough to raise doubts."""
        return self._interval_at(self._drop(0.95, self._is_robust_by_default), 0.95)

    def _interval_at(self, drop: float, level: float) -> Interval:
        search = self._search
        cut = search.best.loglik - drop
        pieces = search.above(cut)
        low, high = min(pieces, key=lambda piece: max(piece[0] - self.p, self.p - piece[1]))
        # An end that is a fitted power, well above the cut, is where the fits stop.
        edges = {point.p for point in search.converged if point.loglik > cut + 1e-3 * drop}
        others = tuple(piece for piece in pieces if piece != (low, high))
        unsearched = search.region.unsearched if low == search.region.low else None
        return Interval(unsearched or low, high, level, low in edges, high in edges, others)

    def test(self, p: float, *, robust: Setting = "auto") -> PowerTest:
        """The likelihood-ratio test that the power is `p`; `robust` is as in `interval`."""
        is_robust, search = self._is_robust(robust), self._search
        if not 1 < p <= 1000:
            raise ValueError(f"the power to test must be above 1 and at most 1000, not {p!r}")
        if p >= 2 and search.region.has_zeros:
            if self.resolution:
                raise ValueError("with zeros among the responses, the means need p below 2")
            return PowerTest(math.inf, 0.0)  # zeros are impossible there
        statistic = max(2 * (search.best.loglik - search.loglik(float(p))), 0.0)
        if is_robust:
            statistic /= self._sandwich.squares
            tail = special.fdtrc(1, self._sandwich.degrees_of_freedom, statistic)
            return PowerTest(statistic, float(tail))
        return PowerTest(statistic, float(special.chdtrc(1, statistic)))

    @property
    def cut_off(self) -> bool:
        """Whether a bound, or a failed fit, ends the 95% interval."""
        return self.inference and (self._interval_95.low_cut_off or self._interval_95.high_cut_off)

    @property
    def flat(self) -> bool:
        anchors = ANCHORS if self._search.region.has_zeros else ANCHORS_WITHOUT_ZEROS
        low, high = self._interval_95
        is_level = not self.at_boundary and not self._search.maximum().curvature < 0
        return is_level or high - low > FLAT_SHARE * (anchors[-1] - anchors[0])

    @cached_property
    def peaks(self) -> tuple[float, ...]:
        """The maximum, and any other peak that is nearly as high."""
        search = self._search
        high = [x.p for x in search.peaks() if x.loglik > search.best.loglik - RIVAL]
        rivals = [] if search.is_level() else [p for p in high if abs(p - self.p) > NARROW]
        return (self.p, *rivals)

    @property
    def many_peaked(self) -> bool:
        return len(self.peaks) > 1 or bool(self._interval_95.other_pieces)

    @property
    def warnings(self) -> tuple[str, ...]:
        """Each reason not to take this result on trust."""
        return (*self._doubts, *self._doubts_about_shape())

    def _doubts_about_shape(self) -> Iterator[str]:
        interval = self._interval_95
        if self.at_boundary:
            side = "lower" if self.p == self.bounds[0] else "upper"
            yield (
                f"The maximum is on the {side} bound, p = {self.p:g}, so the best power may lie "
                "beyond it, and there is no standard error."
            )
        elif self.cut_off:
            ends = [interval.low] * interval.low_cut_off + [interval.high] * interval.high_cut_off
            for end in ends:
                cause = (
                    "the bound"
                    if not self.bounds[0] < end < self.bounds[1]
                    else "fits that failed beyond"
                )
                yield f"The 95% interval is cut off by {cause} p = {end:.4g}."
        if self.flat:
            yield "The profile is flat: these data say little about p."
        if self.many_peaked:
            peaks = ", ".join(f"{p:.4f}" for p in sorted(self.peaks))
            pieces = " and ".join(f"{low:.4f} to {high:.4f}" for low, high in interval.other_pieces)
            also = f" The 95% likelihood-ratio set also has {pieces}." if pieces else ""
            yield f"The profile has several peaks, at p = {peaks}.{also if self.inference else ''}"
        if self.saddlepoint is not None and self.saddlepoint.rejected:
            yield (
                f"The exact likelihood rejects this saddlepoint estimate, p = {self.p:.4f}; its "
                f"own maximum is at p = {self.saddlepoint.exact_p:.4f}. Use method='exact'."
            )

    def _describe_corrections(self) -> dict[str, str]:
        lines = {}
        for name in self.corrections:
            beside = f"uncorrected p = {self.uncorrected_p:.6f}"
            if name == "rounding":
                lines[name] = f"corrected for {self.recording.describe()} ({beside})"
            elif name == "adjustment":
                lines[name] = f"corrected for many coefficients ({beside})"
            else:
                plain = "{:.6f} to {:.6f}".format(*self.interval(robust=False))
                lines[name] = f"the interval uses the robust error ({beside}, interval {plain})"
        return lines

    def _remarks(self) -> Iterator[str]:
        if "misfit" in self.corrections:
            shares = self._sandwich.largest.cumsum() / self._sandwich.squares
            few = min(int(np.searchsorted(shares, 0.5)), len(shares) - 1)
            rows = "One row carries" if few == 0 else f"{few + 1} rows carry"
            yield (
                "The data are only roughly Tweedie: the robust error is "
                f"{self.robust_se / self.se:.2g} times the model's, so likelihood comparisons "
                "such as AIC, and tail forecasts, are unsafe."
            ) + (f" {rows} {shares[few]:.0%} of its square." if len(shares) else "")
        if n_clusters := self._sandwich.n_clusters:
            yield f"The robust error, and the interval, allow for {n_clusters:,} clusters."
        if self._search.region.unsearched:
            yield (
                f"A higher peak below p = {self.bounds[0]:g} was set aside: in so small a sample, "
                "the density's spikes could have met the data by chance. Give bounds to keep it."
            )
        if self.means_fixed:
            yield "The means were held fixed, so errors and intervals are conditional on them."
        if not self.inference:
            yield "The means are out of sample, so there is no likelihood-ratio interval."
        if failed := [point.p for point in self._fits if point.failure]:
            yield f"Fits did not converge at p = {', '.join(f'{p:.4g}' for p in failed)}."

    def summary(self) -> Summary:
        """Text for a terminal, which a notebook shows as HTML."""
        facts = {
            "rows": tables.describe_rows(self.n_rows, self.n_left_out),
            "likelihood": self.method + (", of rounded values" if self.resolution else ""),
            "p": f"{self.p:.6f}",
        }
        if self.inference:
            errors = f"{self.se:.6f} (robust: {self.robust_se:.6f})"
            facts["standard error"] = "none" if math.isnan(self.se) else errors
            facts["95% interval"] = "{:.6f} to {:.6f}".format(*self.interval())
        facts |= self._describe_corrections()
        facts |= {"phi": f"{self.phi:#.6g}", "log-likelihood": f"{self.loglik:.4f}"}
        if self.saddlepoint is not None:
            facts["saddlepoint error"] = f"{self.saddlepoint.loglik_error:.4f} in log-likelihood"
            facts["mean skewness"] = f"{self.saddlepoint.skewness:.3g}"
        facts["work"] = f"{len(self._fits)} fits, {self.passes} passes over the rows"
        title, table = "Tweedie profile likelihood", None
        if self.fit is not None:
            design = self.fit._coefficients.design
            parts, table = self.fit._brief()
            title, facts = f"{title}: {design.formula or design.response}", facts | parts
        return Summary.of(title, facts, table, [*self.warnings, *self._remarks()])

    def plot(
        self,
        ax: Any = None,
        *,
        level: float = 0.95,
        robust: Setting = "auto",
        whole: bool = False,
        **style: Any,
    ) -> Any:
        """Draw the profile around its interval, or over its `whole` range, and return the axes.

        Draw a second profile on the same axes to overlay it. `style` goes to the curve's line.
        """
        drop, bands = drop_for(level), {}
        if self.inference:
            is_robust, interval = self._is_robust(robust), self.interval(level, robust=robust)
            label = f"{100 * level:g}% {'robust ' * is_robust}interval: "
            label += "{:.4f} to {:.4f}".format(*interval)
            label += ", cut off" * (interval.low_cut_off or interval.high_cut_off)
            bands = {(interval.low, interval.high): label} | dict.fromkeys(
                interval.other_pieces, ""
            )
            drop = self._drop(level, is_robust)
        search = copy.copy(self._search)  # so that fits for a picture cannot change an interval
        depth = math.inf if whole else plot.DEPTH * drop
        search.extend(depth if self.resolution or not whole else 0)
        search.fill_in()
        top, view = search.best.loglik, search.span(depth)
        name = "rounded" if self.resolution else self.method
        label = f"{name}: p = {self.p:.4f}" + ", on the bound" * self.at_boundary
        fitted = np.array([(point.p, point.loglik) for point in search.converged]).T
        curve, fitted = (points - [[0], [top]] for points in (search.trace(*view), fitted))
        return plot.draw(
            ax, curve, fitted, self.p, drop, bands, view, whole, {"label": label} | style
        )

    def __repr__(self) -> str:
        return f"<Profile p={self.p:.6f} se={self.se:.6f} phi={self.phi:.6g} ({self.method})>"

    def __str__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
