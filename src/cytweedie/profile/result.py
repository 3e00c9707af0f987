"""A finished profile."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from cytweedie.data.chunk import Floats
from cytweedie.display import Summary
from cytweedie.errors import ConvergenceError
from cytweedie.profile import wording
from cytweedie.profile.search import ANCHORS, ANCHORS_WITHOUT_ZEROS, Search
from cytweedie.results.fit import Fit, normal_score

DROP_95 = normal_score(0.95) ** 2 / 2
RIVAL_DROP = normal_score(0.999) ** 2 / 2  # a lower peak within this is worth a warning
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
    """Twice the drop in log-likelihood, and its chi-squared tail on one degree of freedom."""

    statistic: float
    pvalue: float


@dataclass(frozen=True)
class Saddlepoint:
    """How far a saddlepoint profile can be trusted."""

    loglik_error: float  # saddlepoint less exact, at the estimate
    skewness: float  # the rows' mean of p sqrt(phi) mu^(p/2 - 1); the approximation needs it small
    exact_p: float
    rejected: bool  # whether the estimate is outside the exact likelihood's 95% set


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """The profile likelihood of p and its maximum.

    It keeps the model's rows, so that any interval or test is solved on real fits.

    Attributes
    ----------
    p, phi, loglik : float
        At the maximum.
    se, robust_se : float
        From the profile's curvature, and its sandwich form. NaN for a maximum on a bound.
    fit : Fit or None
        The fit at `p`; None from `profile_power`.
    curve : Curve
        Every power evaluated in finding the maximum and its 95% interval.
    at_boundary, cut_off, flat, many_peaked : bool
        Reasons for doubt. `warnings` has them all in words.
    several_maxima : bool
        Whether the coefficients were found to have more than one local maximum above p = 2.
    resolution : float
        The recording step, if the likelihood is that of rounded values; otherwise 0.
    artefact : float
        The recording step that the maximum is locked onto, if that was left uncured; otherwise 0.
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
    curve: Curve
    method: str
    bounds: tuple[float, float]
    at_boundary: bool
    resolution: float
    rounded_totals: bool  # whether `resolution` is the step of y times its weight
    artefact: float
    several_maxima: bool
    saddlepoint: Saddlepoint | None
    n_rows: float
    n_left_out: int
    passes: int
    _search: Search
    fit: Fit | None = None
    means_fixed: bool = False
    inference: bool = True  # False where the curve is not a likelihood, so has no interval

    def _require_inference(self) -> None:
        if not self.inference:
            raise ValueError(
                "this profile has no likelihood-ratio interval or test: "
                "its means were not fitted by maximum likelihood to these rows"
            )

    def interval(self, level: float = 0.95) -> Interval:
        """The likelihood-ratio interval, with its ends solved on the evaluated profile."""
        self._require_inference()
        return self._interval_95 if level == 0.95 else self._solve_interval(level)

    @cached_property
    def _interval_95(self) -> Interval:
        return self._solve_interval(0.95, is_refined=True)

    def _solve_interval(self, level: float, is_refined: bool = False) -> Interval:
        search, drop = self._search, normal_score(level) ** 2 / 2
        if not is_refined:
            search.extend(drop)
            search.refine(drop)
        cut = search.best.loglik - drop
        pieces = search.above(cut)
        low, high = min(pieces, key=lambda piece: max(piece[0] - self.p, self.p - piece[1]))
        edges = {point.p for point in search.converged if point.loglik > cut + 1e-6 * drop}
        others = tuple(piece for piece in pieces if piece != (low, high))
        return Interval(low, high, level, low in edges, high in edges, others)

    def test(self, p: float) -> PowerTest:
        """The likelihood-ratio test that the power is `p`."""
        self._require_inference()
        search = self._search
        if not 1 < p <= 1000:
            raise ValueError(f"the power to test must be above 1 and at most 1000, not {p!r}")
        if p >= 2 and search.region.has_zeros:
            return PowerTest(math.inf, 0.0)  # zeros are impossible there
        (point,) = search.likelihood.evaluate([float(p)], search.converged, 1e-8)
        if point.failure:
            raise ConvergenceError(f"the fit at p = {p!r} did not converge: {point.failure}")
        statistic = max(2 * (search.best.loglik - point.loglik), 0.0)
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
        floor = self._search.best.loglik - RIVAL_DROP
        rivals = [
            x.p for x in self._search.summits() if x.loglik > floor and abs(x.p - self.p) > 1e-4
        ]
        return (self.p, *rivals)

    @property
    def many_peaked(self) -> bool:
        return len(self.peaks) > 1 or bool(self._interval_95.other_pieces)

    @property
    def warnings(self) -> tuple[str, ...]:
        """Each reason not to take this result on trust."""
        return tuple(wording.warnings(self))

    def summary(self) -> Summary:
        """Text for a terminal, which a notebook shows as HTML."""
        return wording.summary(self)

    def plot(
        self, ax: Any = None, *, level: float = 0.95, whole: bool = False, **style: Any
    ) -> Any:
        """Draw the profile around its interval, or over its `whole` range, and return the axes.

        Draw a second profile on the same axes to overlay it. `style` goes to the curve's line.
        """
        from cytweedie.profile.plot import draw

        return draw(self, ax, level, whole, style)

    def __repr__(self) -> str:
        return f"<Profile p={self.p:.6f} se={self.se:.6f} phi={self.phi:.6g} ({self.method})>"

    def __str__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
