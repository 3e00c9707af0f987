"""The search over p: scan the range, refine every peak that matters, solve the interval's ends.

A fit at one power yields the profile's value, slope and curvature. Hermite quintics through those
predict each peak and each end of the interval; the model is fitted at all the predictions in one
round of passes, and that repeats until they are confirmed, typically twice. A curve too rough or
too flat for this is finished by Brent's methods, which need only values.

Most of the range lies far below the peak. There a sketch, which is cheap and errs upwards, stands
in for a fit. Any sketch that comes near enough to matter is replaced by a fit.
"""

from __future__ import annotations

import bisect
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import optimize, special

from cytweedie.data.chunk import Floats
from cytweedie.errors import ConvergenceError
from cytweedie.profile.segment import JUMP, NARROW, HermiteSegment, PowerTransform
from cytweedie.solver.solve import LOOSE, MIDDLE_POWER, TIGHT, ProfilePoint, converged

# Closer together near 1, where the profile changes on the scale of p - 1.
ANCHORS = (1.01, 1.03, 1.1, 1.25, 1.42, 1.6, 1.8, 1.99)
ANCHORS_WITHOUT_ZEROS = (*ANCHORS[:-1], 2.0, 2.3, 2.6, 3.0, 3.5, 4.0, 5.0, 6.0, 7.0, 8.5, 10.0)

DROP_95 = float(special.ndtri(0.025)) ** 2 / 2  # below the maximum, where a 95% interval ends
# In log-likelihood units. A peak RIVAL below the best is reported (it is inside the 99.9% set),
# and one WELL_BELOW it (a likelihood ratio of 1e-11) is ignored, as is the curve beyond.
RIVAL = 5.414
WELL_BELOW = 25.0
LEVEL = 10 * LOOSE  # a profile that varies by less has no peak, only the errors of its fits

# A correction is applied once it would move p by this many standard errors. A bias of that size
# costs a 95% interval one point of coverage.
MATERIAL = 0.3

PLAIN_PRECISION = 2e-8  # in p; a plain fit's slope is exact to about 1e-12 of the curvature
ROUGH_PRECISION = 1e-6  # where slopes come from differences, or from a joint fit's last step
SMOOTH_ROUNDS = 4  # a smooth profile is confirmed in fewer; after these, look for jumps
# After so many rounds, or five times the fits of a smooth profile, Brent's methods take over.
MOST_ROUNDS, MOST_FITS = 16, 40


class Likelihood(Protocol):
    @property
    def precision(self) -> float:
        """How closely its slopes can place a maximum."""

    def evaluate(
        self, powers: Sequence[float], known: Sequence[ProfilePoint], tolerance: float
    ) -> list[ProfilePoint]:
        """Maximise at each power. `known` are converged points, in order, to start from."""


Sketch = Callable[[Sequence[float], ProfilePoint], list[ProfilePoint]]


@dataclass(frozen=True)
class Region:
    """The powers to search."""

    low: float
    high: float
    grid: tuple[float, ...]
    has_zeros: bool
    first: tuple[float, ...]  # are always fitted; the rest of the grid only until the curve falls
    unsearched: float | None = None  # the range's real lower end, if `low` was raised from there

    def above(self, low: float) -> Region:
        """The part from one of the grid's powers up."""
        grid, first = (tuple(p for p in powers if p >= low) for powers in (self.grid, self.first))
        return Region(low, self.high, grid, self.has_zeros, first, self.low)

    @staticmethod
    def of(
        bounds: Sequence[float] | None,
        grid: Sequence[float] | None,
        has_zeros: bool,
        from_middle: bool = False,
    ) -> Region:
        anchors = ANCHORS if has_zeros else ANCHORS_WITHOUT_ZEROS
        if bounds is None and grid is None:
            # Far above 2 fits are ill-conditioned. Near 1 the density can have a peak of its own,
            # where its spikes meet the data, but not once they are rounded or counted.
            first = (1.42, 1.6) if from_middle else tuple(p for p in anchors if p < 3)
            return Region(anchors[0], anchors[-1], anchors, has_zeros, first)
        given = np.unique(np.asarray(() if grid is None else grid, float)).tolist()
        if bounds is None and len(given) < 2:
            raise ValueError("grid needs at least two different powers")
        ends = [given[0], given[-1]] if bounds is None else np.asarray(bounds, float).tolist()
        name = "grid" if bounds is None else "bounds"
        if np.shape(ends) != (2,) or not 1 < ends[0] < ends[1] <= 1000:
            raise ValueError(f"{name} must run upwards from above 1 to at most 1000, not {ends}")
        low, high = ends
        if has_zeros and high >= 2:
            raise ValueError(
                f"{name} must stay below 2, because some responses are zero or have counts"
            )
        if not all(low <= p <= high for p in given):
            raise ValueError(f"grid must lie within bounds, from {low} to {high}")
        if not given:  # an anchor beside an end would only repeat its fit
            given = [p for p in anchors if low + 0.005 < p < high - 0.005] or [(low + high) / 2]
        powers = tuple(sorted({low, *given, high}))
        return Region(low, high, powers, has_zeros, powers)


class Search:
    """Every evaluated point, and the next ones that a question about the profile needs.

    A `drop` is a distance below the maximum, in log-likelihood. Without a `likelihood`, the search
    answers from its segments alone.
    """

    def __init__(
        self, likelihood: Likelihood, region: Region, starts: Sequence[ProfilePoint] = ()
    ) -> None:
        self.starts = starts  # fits of a like likelihood, for the first scan to start from
        self.likelihood: Likelihood | None = likelihood
        self.precision = likelihood.precision
        self.region = region
        self.transform = PowerTransform(region.has_zeros)
        self.points: list[ProfilePoint] = []
        self.converged: list[ProfilePoint] = []  # without failures or sketches
        self.best: ProfilePoint
        self.segments: list[HermiteSegment] = []
        self._ceilings: dict[float, float] = {}  # by p, the sketches that have only a height
        self._loose: set[float] = set()
        self._refitted: set[HermiteSegment] = set()
        self._summit: ProfilePoint | None = None  # as Brent's method found it

    def fit(self, powers: Sequence[float], tolerance: float = TIGHT) -> list[ProfilePoint]:
        """Evaluate the profile, without keeping the points."""
        assert self.likelihood is not None
        return self.likelihood.evaluate(powers, self.converged or self.starts, tolerance)

    def add(self, powers: Sequence[float], tolerance: float = TIGHT) -> list[ProfilePoint]:
        new = self.fit(powers, tolerance)
        self._loose = (self._loose - set(powers)) | set(powers if tolerance > TIGHT else ())
        self._ceilings = {p: height for p, height in self._ceilings.items() if p not in powers}
        self.keep(new)
        return new

    def keep(self, new: list[ProfilePoint]) -> None:
        """Take in points, in place of any at the same powers."""
        merged = {point.p: point for point in self.points + new}
        self.points = [merged[p] for p in sorted(merged)]
        self.converged = [point for point in self.points if not (point.failure or point.is_sketch)]
        if self.converged:
            self.best = max(self.converged, key=operator.attrgetter("loglik"))
        made = {(id(segment.left), id(segment.right)): segment for segment in self.segments}
        self.segments = [
            made.get((id(left), id(right))) or HermiteSegment(self.transform, left, right)
            for left, right in itertools.pairwise(self.points)
            if not (left.failure or right.failure)
        ]

    def scan(self, sketch: Sketch | None = None) -> Search:
        """Evaluate the region's first powers."""
        powers = list(self.region.first)
        if sketch is not None:
            (middle,) = self.add([min(powers, key=lambda p: abs(p - MIDDLE_POWER))], LOOSE)
            far = [p for p in powers if not middle.failure and self._seems_far(middle, p)]
            sketches = [point for point in sketch(far, middle) if not point.failure]
            self._ceilings = {x.p: x.loglik for x in sketches if math.isnan(x.slope)}
            self.keep([point for point in sketches if point.p not in self._ceilings])
            powers = sorted(set(powers) - {point.p for point in (middle, *sketches)})
        if powers:
            self.add(powers, LOOSE)
        if not self.converged:
            middle = self.points[len(self.points) // 2]
            raise ConvergenceError(f"no fit converged; at p = {middle.p}, {middle.failure}")
        return self

    def _seems_far(self, point: ProfilePoint, p: float) -> bool:
        """By the parabola at this point. A wrong guess costs only time."""
        slope, bend = self.transform.derivatives(point)
        slope_there = slope + bend * (self.transform.z(p) - self.transform.z(point.p))
        return p != point.p and slope_there**2 > -2 * bend * WELL_BELOW

    def run(self, drop: float) -> Search:
        if not self.points:
            self.scan()
        self.refine(drop)
        return self

    def sketched(self, floor: float = -math.inf) -> list[float]:
        heights = self._ceilings | {x.p: x.loglik for x in self.points if x.is_sketch}
        return [p for p, height in heights.items() if height > floor]

    def fill_in(self) -> None:
        """Replace every sketch by a fit."""
        if powers := self.sketched():
            self.add(powers, LOOSE)

    def extend(self, drop: float) -> None:
        """Fit the grid, both ways, until the curve is well below the best less `drop`."""
        if self.likelihood is not None:
            self._walk(drop)
            if powers := self.sketched(self.best.loglik - drop - WELL_BELOW):
                self.add(powers, LOOSE)

    def _walk(self, drop: float, top: float = -math.inf) -> None:
        """As `extend`, but it leaves the sketches, and may expect the best to reach `top`."""
        while True:
            floor, wanted = max(self.best.loglik, top) - drop - WELL_BELOW, []
            for end, side in ((self.points[0], -1), (self.points[-1], 1)):
                if not (end.failure or (end.slope * side < 0 and end.loglik < floor)):
                    wanted += [p for p in self.region.grid[::side] if (p - end.p) * side > 0][:1]
            if not wanted:
                return
            self.add(wanted, LOOSE)

    def refine(self, drop: float) -> None:
        """Fit until the peaks are found, and where the profile is `drop` below the highest."""
        if self.likelihood is None:
            return
        self._walk(drop, (self.best.loglik + self._predicted_peak()[0]) / 2)
        most = len(self.points) + MOST_FITS
        for rounds in range(MOST_ROUNDS):
            if rounds >= SMOOTH_ROUNDS:
                self._refit_at_jumps()
            powers = self._wanted(drop)
            if not powers and (n_points := len(self.points)):  # the peak may have fallen short
                self._walk(drop)
                powers = self._wanted(drop) if len(self.points) > n_points else []
            if not powers or len(self.points) + len(powers) > most:
                break
            # A slope errs by about the tolerance, which at first need only be small beside the
            # curvature: the peak will be fitted again, and the ends need just their values.
            close = min(PLAIN_PRECISION / 10 * abs(self.best.curvature), LOOSE / 2)
            # A rougher likelihood asks for less, so its first guess at the peak is often its last.
            is_exact = self.precision == PLAIN_PRECISION or self.sketched()
            is_early = is_exact and not rounds and not self._is_stationary(self.best)
            self.add(powers, close if is_early and close > TIGHT else TIGHT)
        best = self.maximum()
        is_found = self._is_stationary(best) or self.is_edge(best) or best is self._summit
        if powers or not (is_found or self.is_level()):
            self._finish_by_values(drop)

    def _refit_at_jumps(self) -> None:
        """Refit the lower end of any segment across which the profile seems to jump.

        The true profile is continuous, so that fit stopped at a lesser mode of phi or of the
        coefficients. Starting it from the other end finds the better one.
        """
        assert self.likelihood is not None
        while jumps := [x for x in self.segments if x.jump() and x not in self._refitted]:
            segment = jumps[0]
            self._refitted.add(segment)
            lower, upper = (segment.left, segment.right)[:: 1 if segment.jump() > 0 else -1]
            (point,) = self.likelihood.evaluate([lower.p], [upper], TIGHT)
            if point.loglik > lower.loglik + JUMP / 2:
                self.keep([point])

    def _finish_by_values(self, drop: float) -> None:
        """Brent's (1973) methods, for the highest peak and then for each crossing."""

        def loglik(p: float) -> float:
            known = next((x for x in self.points if x.p == p and not x.is_sketch), None)
            point = known or self.add([float(p)])[0]
            return self.best.loglik - drop - WELL_BELOW if point.failure else point.loglik

        self.fill_in()
        k = self.converged.index(self.best)
        around = self.converged[max(k - 1, 0) : k + 2]
        options = {"bounds": (around[0].p, around[-1].p), "options": {"xatol": self.precision}}
        optimize.minimize_scalar(lambda p: -loglik(p), **options)
        self._summit = self.best
        level = self.best.loglik - drop
        for segment in list(self.segments):
            left, right = segment.left, segment.right
            if (left.loglik - level) * (right.loglik - level) < 0:
                optimize.brentq(lambda p: loglik(p) - level, left.p, right.p, xtol=self.precision)

    def _wanted(self, drop: float) -> list[float]:
        """The powers to fit next: predicted peaks, predicted crossings, and edges of failure."""
        best = self.best
        if self.is_level():
            return []
        peaks = {
            segment: segment.loglik(segment.peak)
            for segment in self.segments
            if segment.peak is not None and not self._ends_at_its_peak(segment)
        }
        wanted = [_towards_peak(x, height, best.loglik - drop) for x, height in peaks.items()]
        level = max(best.loglik, *peaks.values(), -math.inf) - drop
        # A sketch places a distant peak too roughly for the ends around it to be worth a fit.
        is_rough = any(x.left.is_sketch or x.right.is_sketch for x in peaks) and level > best.loglik
        for segment in () if is_rough and any(wanted) else self.segments:
            wanted += [p for p in segment.crossings(level) if not self._is_solved(segment, p)]
        wanted += self._towards_failures(level)
        new = {p for p in wanted if p is not None} - {point.p for point in self.points}
        new.update(self.sketched(level - WELL_BELOW))
        return sorted(new) or ([best.p] if best.p in self._loose else [])

    def _towards_failures(self, level: float) -> Iterator[float]:
        """Bisect between a fit and a failed one, while the tangent could reach `level` there."""
        for a, b in itertools.pairwise(self.points):
            # Eight halvings of p - 1 place the edge more closely than a warning prints it.
            if bool(a.failure) != bool(b.failure) and b.p - a.p > (a.p - 1) / 256:
                good, side = (b, -1) if a.failure else (a, 1)
                if good.loglik + max(good.slope * side, 0) * (b.p - a.p) > level:
                    yield (a.p + b.p) / 2

    def _is_stationary(self, point: ProfilePoint) -> bool:
        return _newton_distance(point) < self.precision

    def _ends_at_its_peak(self, segment: HermiteSegment) -> bool:
        assert segment.peak is not None
        nearer = segment.left if segment.peak < 0.5 else segment.right
        is_there = self._is_stationary(nearer) and abs(segment.p(segment.peak) - nearer.p) < NARROW
        return is_there or segment.right.p - segment.left.p < self.precision

    def _is_solved(self, segment: HermiteSegment, p: float) -> bool:
        """Beside a fit only the cubic term is in doubt, and it varies over p - 1 or 2 - p."""
        nearer = segment.left if p - segment.left.p < segment.right.p - p else segment.right
        distance, span = abs(p - nearer.p), min(p - 1, 2 - p if self.region.has_zeros else 1)
        doubt = abs(nearer.curvature) * distance**3 / span
        is_close = doubt < self.precision * abs(nearer.slope) and not segment.jump()
        return is_close or distance < self.precision / 20

    def is_level(self) -> bool:
        """Whether every power fits alike, as when the responses are only zeros and ones."""
        values = [point.loglik for point in self.points if not point.failure]
        return len(values) > 1 and max(values) - min(values) < LEVEL

    def peaks(self) -> list[ProfilePoint]:
        """The evaluated local maxima, those at either end included."""
        points = self.converged
        found = [points[0]] if points[0].slope < 0 else []
        for segment in self.segments:
            if segment.left.slope >= 0 > segment.right.slope:
                found.append(max(segment.left, segment.right, key=lambda point: point.loglik))
        return found + ([points[-1]] if points[-1].slope >= 0 else [])

    def maximum(self) -> ProfilePoint:
        """Rounding cannot tell the values near a peak apart, but it can tell their slopes."""
        if self.is_level():
            return self.converged[0]
        best = self._summit or self.best
        near = [x for x in self.converged if abs(x.p - best.p) < NARROW and self._is_stationary(x)]
        return min(near, key=_newton_distance, default=best)

    def _predicted_peak(self) -> tuple[float, float]:
        """Its height and its power."""
        peaks = [(x.loglik(x.peak), x.p(x.peak)) for x in self.segments if x.peak is not None]
        return max([(self.best.loglik, self.best.p), *peaks])

    def predicted_maximum(self) -> tuple[float, float]:
        """Where the segments are highest, and the information at the nearest fit."""
        if self.points[0].slope < 0 or self.points[-1].slope > 0:
            self._walk(-WELL_BELOW)
        _, p = self._predicted_peak()
        return p, abs(min(self.converged, key=lambda point: abs(point.p - p)).curvature)

    def above(self, level: float) -> list[tuple[float, float]]:
        """The stretches of p where the profile is at least `level`."""
        ends = [p for segment in self.segments for p in segment.crossings(level)]
        for k, point in enumerate(self.points):
            if not point.failure and point.loglik >= level:
                ends += [point.p for side in (-1, 1) if self._ends_after(k, side)]
        ends.sort()
        return list(zip(ends[::2], ends[1::2], strict=True))

    def span(self, drop: float) -> tuple[float, float]:
        """The lowest and the highest power at which the profile is within `drop` of its best."""
        pieces = self.above(self.best.loglik - drop)
        return pieces[0][0], pieces[-1][1]

    def is_blocked(self, point: ProfilePoint) -> bool:
        """Whether it is an edge because the fits beyond it failed."""
        return self.region.low < point.p < self.region.high and self.is_edge(point)

    def is_edge(self, point: ProfilePoint) -> bool:
        """Whether the profile does not fall beyond this point, with nothing evaluated there."""
        k = bisect.bisect_left(self.points, point.p, key=lambda other: other.p)
        if point.p in (self.region.low, self.region.high):
            return True
        return not self._is_stationary(point) and self._ends_after(k, 1 if point.slope > 0 else -1)

    def _ends_after(self, k: int, side: int) -> bool:
        return not 0 <= k + side < len(self.points) or bool(self.points[k + side].failure)

    def loglik(self, p: float) -> float:
        """The profile at any power."""
        if self.likelihood is not None:
            return converged(*self.fit([p])).loglik
        for segment in self.segments:
            if segment.left.p <= p <= segment.right.p:
                return segment.loglik(segment.position(p))
        nearest = min(self.converged, key=lambda point: abs(point.p - p))
        if nearest.loglik < self.best.loglik - WELL_BELOW:  # any test rejects, so a tangent will do
            return nearest.loglik - abs(nearest.slope * (p - nearest.p))
        raise ValueError(f"this profile holds no rows, and was not fitted around p = {p!r}")

    def trace(self, low: float, high: float) -> Floats:
        """Rows of p and of the profile, closer from `low` to `high`, with NaN where fits failed."""
        points: list[tuple[float, float]] = []
        for segment in self.segments:
            ends = np.clip([low, high], segment.left.p, segment.right.p)
            close = np.linspace(segment.position(ends[0]), segment.position(ends[1]), 60)
            if points and not math.isclose(points[-1][0], segment.left.p):
                points.append((segment.left.p, math.nan))
            positions = np.union1d(np.linspace(0, 1, 30), close)
            points += [(segment.p(x), segment.loglik(x)) for x in positions]
        return np.array(points).T

    def detach(self) -> None:
        """Fit far down the curve, closely where an interval could end; then drop the rows."""
        self.fill_in()
        self.extend(3 * WELL_BELOW)
        # Three halvings bring a usual gap between anchors to about the width below.
        for _ in range(3 if self.likelihood is not None else 0):
            floor = self.best.loglik - 2 * WELL_BELOW
            high = [x for x in self.segments if max(x.left.loglik, x.right.loglik) > floor]
            # A quintic errs by its width to the sixth power, so this leaves about 1e-5.
            if wide := [x.p(0.5) for x in high if x.width > 0.15]:
                self.add(wide)
        self.likelihood = None


def _newton_distance(point: ProfilePoint) -> float:
    return abs(point.slope / point.curvature) if point.curvature < 0 else math.inf


def _towards_peak(segment: HermiteSegment, height: float, level: float) -> float | None:
    """Where to fit next for a predicted peak, or None if it cannot matter beside `level`.

    The quintic's error is taken to be at most its rise above the lower end. A peak that could
    then be a rival is solved. One that is only likely to be above WELL_BELOW gets a fit or two.
    """
    assert segment.peak is not None
    left, right = segment.left, segment.right
    rise = height - min(left.loglik, right.loglik)
    may_be_rival = height + rise > level - RIVAL
    is_unexplored = segment.width > 0.4  # about half the distance between anchors
    if not (may_be_rival or (is_unexplored and height + rise / 4 > level - WELL_BELOW)):
        return None
    nearer = left if segment.peak < 0.5 else right
    if _newton_distance(nearer) < NARROW / 100:  # then Newton's step beats the quintic's rounding
        newton = nearer.p - nearer.slope / nearer.curvature
        if left.p < newton < right.p:
            return newton
    if left.slope > 0 > right.slope:
        return segment.p(0.5 if segment.jump() else segment.peak)  # a jump drags it to one end
    # The ends' slopes do not confirm this bump. It may be a kink, where phi changes mode, so close
    # in on it from the middle until it is narrow and lower than a fit's own error.
    if segment.width > 0.02 or height - max(left.loglik, right.loglik) > JUMP:
        return segment.p(min(max(segment.peak, 0.2), 0.8))
    return None
