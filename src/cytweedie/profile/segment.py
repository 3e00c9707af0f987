"""The profile between two fitted powers: the quintic with their values, slopes and curvatures."""

from __future__ import annotations

import math

from scipy.optimize import brentq

from cytweedie.solver.solve import ProfilePoint

# A quintic has at most two peaks, and eighths tell apart any that are worth a fit.
EIGHTHS = [k / 8 for k in range(9)]
JUMP = 1e-4  # in log-likelihood; less may be the error of the scan's fits
# Over less than this in z, the rounding error of the ends' values would shape the quintic.
NARROW = 1e-4


class PowerTransform:
    """A coordinate z in which the profile is tame, although it plunges at p = 1.

    If there are zeros it plunges at p = 2 too, and z is the logit of p - 1; otherwise its log.
    """

    def __init__(self, has_zeros: bool) -> None:
        self.has_zeros = has_zeros

    def z(self, p: float) -> float:
        return math.log((p - 1) / (2 - p) if self.has_zeros else p - 1)

    def p(self, z: float) -> float:
        return 1 + (1 / (1 + math.exp(-z)) if self.has_zeros else math.exp(z))

    def derivatives(self, point: ProfilePoint) -> tuple[float, float]:
        """The profile's slope and curvature in z."""
        speed, bend = point.p - 1, 1.0
        if self.has_zeros:
            speed, bend = speed * (2 - point.p), 3 - 2 * point.p
        return point.slope * speed, speed * (point.curvature * speed + point.slope * bend)


class HermiteSegment:
    """Hermite interpolation in z. A position runs from 0 at `left` to 1 at `right`."""

    def __init__(self, transform: PowerTransform, left: ProfilePoint, right: ProfilePoint) -> None:
        self.transform, self.left, self.right = transform, left, right
        self.start = transform.z(left.p)
        self.width = width = transform.z(right.p) - self.start
        (slope, bend), (end_slope, end_bend) = (
            transform.derivatives(left),
            transform.derivatives(right),
        )
        c1, c2 = slope * width, 0.5 * bend * width**2
        value = right.loglik - left.loglik - c1 - c2
        first = end_slope * width - c1 - 2 * c2
        second = end_bend * width**2 - 2 * c2
        self.terms = (
            c1,
            c2,
            10 * value - 4 * first + 0.5 * second,
            -15 * value + 7 * first - second,
            6 * value - 3 * first + 0.5 * second,
        )
        self.peak = self._find_peak()

    def p(self, position: float) -> float:
        return self.transform.p(self.start + position * self.width)

    def position(self, p: float) -> float:
        return (self.transform.z(p) - self.start) / self.width

    def loglik(self, x: float) -> float:
        c1, c2, c3, c4, c5 = self.terms
        return self.left.loglik + x * (c1 + x * (c2 + x * (c3 + x * (c4 + x * c5))))

    def slope(self, x: float) -> float:
        c1, c2, c3, c4, c5 = self.terms
        return c1 + x * (2 * c2 + x * (3 * c3 + x * (4 * c4 + x * 5 * c5)))

    def jump(self) -> float:
        """The rise from left to right beyond what any slope between the ends' own would give."""
        left, right = self.left, self.right
        rise, run = right.loglik - left.loglik, right.p - left.p
        least, most = sorted((left.slope * run, right.slope * run))
        excess = rise - min(max(rise, least), most)
        return excess if abs(excess) > JUMP else 0.0

    def _find_peak(self) -> float | None:
        """The position of the highest maximum inside."""
        left, right = self.left.slope, self.right.slope
        if self.width < NARROW:
            return left / (left - right) if left > 0 > right else None
        slopes = list(map(self.slope, EIGHTHS))
        peaks = [
            brentq(self.slope, EIGHTHS[k], EIGHTHS[k + 1])
            for k in range(len(EIGHTHS) - 1)
            if slopes[k] > 0 >= slopes[k + 1]
        ]
        return max(peaks, key=self.loglik, default=None)

    def crossings(self, level: float) -> list[float]:
        """The powers at which the segment passes through `level`."""
        ends = [0.0, 1.0] if self.peak is None else [0.0, self.peak, 1.0]
        gaps = [self.loglik(x) - level for x in ends[:-1]] + [self.right.loglik - level]
        found = []
        for k in range(len(ends) - 1):
            if (gaps[k] >= 0) != (gaps[k + 1] >= 0):
                low, high = ends[k], ends[k + 1]
                if (self.loglik(high) >= level) == (gaps[k] >= 0):  # only rounding tells them apart
                    found.append(self.p(high))
                else:
                    found.append(self.p(brentq(lambda x: self.loglik(x) - level, low, high)))
        return found
