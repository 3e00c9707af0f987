"""The search over p: scan the range, refine every peak that matters, solve the interval's ends."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cytweedie.errors import ConvergenceError
from cytweedie.profile.piece import JUMP, HermiteSegment, PowerTransform
from cytweedie.solver.solve import TIGHT, ProfilePoint

# Each fit gives a value, a slope and a curvature, so few are needed to draw the whole curve.
ANCHORS = (1.01, 1.03, 1.1, 1.25, 1.42, 1.6, 1.8, 1.99)
ANCHORS_WITHOUT_ZEROS = (*ANCHORS[:-1], 2.0, 2.3, 2.6, 3.0, 3.5, 4.0, 5.0, 6.0, 7.0, 8.5, 10.0)
LOOSE = 1e-4  # the tolerance of the scan's fits
PRECISION = 2e-8  # of the maximiser
WELL_BELOW = 25.0  # log-likelihood units under the best, past which a peak or a tail is ignored
MAX_ROUNDS = 60
SMOOTH_ROUNDS = 4  # enough for a smooth profile, which so pays nothing for mending


class Likelihood(Protocol):
    def evaluate(
        self, powers: Sequence[float], known: Sequence[ProfilePoint], tolerance: float
    ) -> list[ProfilePoint]:
        """Maximise at each power. `known` are converged points, in order, to start from."""


@dataclass(frozen=True)
class Region:
    """The powers to search."""

    low: float
    high: float
    grid: tuple[float, ...]
    has_zeros: bool
    stops_early: bool  # whether the scan may end, above 2, once the curve has fallen

    @staticmethod
    def of(bounds: Sequence[float] | None, grid: Sequence[float] | None, has_zeros: bool) -> Region:
        anchors = ANCHORS if has_zeros else ANCHORS_WITHOUT_ZEROS
        if bounds is None and grid is None:
            return Region(anchors[0], anchors[-1], anchors, has_zeros, not has_zeros)
        given = np.unique(np.asarray(() if grid is None else grid, float)).tolist()
        if bounds is None and len(given) < 2:
            raise ValueError("grid needs at least two different powers")
        ends = [given[0], given[-1]] if bounds is None else np.asarray(bounds, float).tolist()
        name = "grid" if bounds is None else "bounds"
        if np.shape(ends) != (2,) or not 1 < ends[0] < ends[1] <= 1000:
            raise ValueError(f"{name} must run upwards from above 1 to at most 1000, not {ends}")
        low, high = ends
        if has_zeros and high >= 2:
            raise ValueError(f"{name} must stay below 2, because some responses are zero")
        if not all(low <= p <= high for p in given):
            raise ValueError(f"grid must lie within bounds, from {low} to {high}")
        if not given:
            given = [p for p in anchors if low + 0.005 < p < high - 0.005] or [(low + high) / 2]
        return Region(low, high, tuple(sorted({low, *given, high})), has_zeros, False)


class Search:
    """Every evaluated point, and the next ones that a question about the profile needs."""

    def __init__(self, likelihood: Likelihood, region: Region) -> None:
        self.likelihood = likelihood
        self.region = region
        self.scale = PowerTransform(region.has_zeros)
        self.points: list[ProfilePoint] = []
        self.converged: list[ProfilePoint] = []
        self._loose: set[float] = set()
        self._pieces: dict[tuple[float, float], HermiteSegment] = {}
        self._tried: set[HermiteSegment] = set()  # for mending

    def add(self, powers: Sequence[float], tolerance: float = TIGHT) -> list[ProfilePoint]:
        new = self.likelihood.evaluate(powers, self.converged, tolerance)
        self._loose = (self._loose - set(powers)) | set(powers if tolerance > TIGHT else ())
        self._record(new)
        return new

    def _record(self, new: list[ProfilePoint]) -> None:
        merged = {point.p: point for point in self.points + new}
        self.points = [merged[p] for p in sorted(merged)]
        self.converged = [point for point in self.points if not point.failure]

    @property
    def best(self) -> ProfilePoint:
        return max(self.converged, key=lambda point: point.loglik)

    def pieces(self) -> Iterator[HermiteSegment]:
        for left, right in itertools.pairwise(self.points):
            if not (left.failure or right.failure):
                piece = self._pieces.get((left.p, right.p))
                if piece is None or piece.left is not left or piece.right is not right:
                    piece = self._pieces[left.p, right.p] = HermiteSegment(self.scale, left, right)
                yield piece

    def scan(self) -> None:
        self.add([p for p in self.region.grid if p < 2.7 or not self.region.stops_early], LOOSE)
        if not self.converged:
            middle = self.points[len(self.points) // 2]
            raise ConvergenceError(f"no fit converged; at p = {middle.p}, {middle.failure}")
        self.extend(0.0)

    def extend(self, drop: float) -> None:
        """Go on up the grid until the curve has fallen well below its best, less `drop`."""
        for p in self.region.grid:
            last = self.points[-1]
            fallen = last.slope < 0 and last.loglik < self.best.loglik - drop - WELL_BELOW
            if p > last.p and not (fallen or last.failure):
                self.add([p], LOOSE)

    def refine(self, drop: float) -> None:
        """Until the peaks are found, and where the profile is `drop` below the highest."""
        for rounds in range(MAX_ROUNDS):
            if rounds >= SMOOTH_ROUNDS:
                self._refit_at_jumps()
            powers = self._wanted(drop)
            if not powers:
                return
            self.add(powers)
        raise ConvergenceError(f"the search over p did not settle in {MAX_ROUNDS} rounds")

    def _refit_at_jumps(self) -> None:
        """The profile is continuous, so below a jump lies a lesser mode. Refit it from above."""
        while piece := next((x for x in self.pieces() if x.jump() and x not in self._tried), None):
            self._tried.add(piece)
            lower, upper = (piece.left, piece.right)[:: 1 if piece.jump() > 0 else -1]
            (point,) = self.likelihood.evaluate([lower.p], [upper], TIGHT)
            if point.loglik > lower.loglik + JUMP / 2:
                self._record([point])

    def _wanted(self, drop: float) -> list[float]:
        best, pieces = self.best, list(self.pieces())
        heights = {piece: piece.loglik(piece.peak) for piece in pieces if piece.peak is not None}
        open_peaks = {piece: h for piece, h in heights.items() if not _holds_summit(piece)}
        top = max(best.loglik, *open_peaks.values(), -math.inf)
        wanted = []
        for piece, height in open_peaks.items():
            # The quintic may be wrong by a share of how far it rises.
            doubt = height - min(piece.left.loglik, piece.right.loglik)
            if height + 0.25 * doubt > best.loglik - drop - WELL_BELOW:
                wanted.append(
                    _towards_summit(piece, matters=height + doubt > best.loglik - drop - 6)
                )
        for piece in pieces:
            wanted += [p for p in piece.crossings(top - drop) if not _is_solved(piece, p)]
        for a, b in itertools.pairwise(self.points):
            good, towards = (b, -1) if a.failure else (a, 1)
            if bool(a.failure) != bool(b.failure) and b.p - a.p > 0.004 * (a.p - 1):
                reach = max(good.slope * towards, 0) * (b.p - a.p)
                if good.loglik + reach > top - drop:
                    wanted.append((a.p + b.p) / 2)
        known = {point.p for point in self.points}
        new = sorted({p for p in wanted if p is not None} - known)
        return new or ([best.p] if best.p in self._loose else [])

    def summits(self) -> list[ProfilePoint]:
        """The evaluated local maxima, those at either end included."""
        points = self.converged
        found = [points[0]] if points[0].slope < 0 else []
        for piece in self.pieces():
            if piece.left.slope >= 0 > piece.right.slope:
                found.append(max(piece.left, piece.right, key=lambda point: point.loglik))
        return found + ([points[-1]] if points[-1].slope >= 0 else [])

    def maximum(self) -> ProfilePoint:
        """Rounding cannot tell the values near a peak apart, but it can tell their slopes."""
        best = self.best
        near = [point for point in self.converged if abs(point.p - best.p) < 1e-4]
        return min((point for point in near if is_stationary(point)), key=_step, default=best)

    def above(self, level: float) -> list[tuple[float, float]]:
        """The stretches of p where the profile is at least `level`."""
        ends = [p for piece in self.pieces() for p in piece.crossings(level)]
        for k, point in enumerate(self.points):
            if not point.failure and point.loglik >= level:
                ends += [point.p for step in (-1, 1) if self._ends_after(k, step)]
        ends.sort()
        return list(zip(ends[::2], ends[1::2], strict=True))

    def is_edge(self, point: ProfilePoint) -> bool:
        """Whether the profile is still rising here, with nothing evaluated further on."""
        k = bisect.bisect_left(self.points, point.p, key=lambda other: other.p)
        return not is_stationary(point) and self._ends_after(k, 1 if point.slope > 0 else -1)

    def _ends_after(self, k: int, step: int) -> bool:
        return not 0 <= k + step < len(self.points) or bool(self.points[k + step].failure)


def _step(point: ProfilePoint) -> float:
    """The size of Newton's step towards a maximum."""
    return abs(point.slope / point.curvature) if point.curvature < 0 else math.inf


def is_stationary(point: ProfilePoint) -> bool:
    return _step(point) < PRECISION


def _holds_summit(piece: HermiteSegment) -> bool:
    """Whether the piece's peak is one of its ends, to the precision that is sought."""
    assert piece.peak is not None
    nearer = piece.left if piece.peak < 0.5 else piece.right
    is_there = is_stationary(nearer) and abs(piece.p(piece.peak) - nearer.p) < 1e-4
    return is_there or piece.right.p - piece.left.p < PRECISION


def _towards_summit(piece: HermiteSegment, matters: bool) -> float | None:
    """A peak too low to matter is only confirmed, with a fit or two."""
    assert piece.peak is not None
    left, right = piece.left, piece.right
    if not matters and piece.width < 0.4:
        return None
    nearer = left if piece.peak < 0.5 else right
    if _step(nearer) < 1e-6:
        newton = nearer.p - nearer.slope / nearer.curvature
        if left.p < newton < right.p:
            return newton
    if left.slope > 0 > right.slope:
        return piece.p(0.5 if piece.jump() else piece.peak)  # a jump drags the quintic to one end
    # A bump that the ends' slopes do not confirm. It may be a kink where phi changes mode.
    rise = piece.loglik(piece.peak) - max(left.loglik, right.loglik)
    return piece.p(min(max(piece.peak, 0.2), 0.8)) if piece.width > 0.02 or rise > 1e-4 else None


def _is_solved(piece: HermiteSegment, p: float) -> bool:
    """Beside a fit, only the cubic term is in doubt; it varies on the scale of p - 1 or 2 - p."""
    nearer = piece.left if p - piece.left.p < piece.right.p - p else piece.right
    distance, scale = abs(p - nearer.p), min(p - 1, 2 - p if piece.scale.has_zeros else 1)
    doubt = abs(nearer.curvature) * distance**3 / scale
    return distance < 1e-9 or (doubt < PRECISION * abs(nearer.slope) and not piece.jump())
