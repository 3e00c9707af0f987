"""The maximum-likelihood phi at one p.

With s = log phi and D half the deviance, the log-likelihood is -D exp(-s) + N(s). The normaliser
N does not involve the means, so its sums ride along with the passes that fit them. Adjusting for
k coefficients adds k s / 2.

Newton's method finds the peak in s. Near p = 1 there can be many, so a histogram of the rows is
first correlated with the density's correction C, which scores every s at once.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cytweedie._kernels import passes
from cytweedie._kernels.requests import SCALARS, Sum
from cytweedie.data.chunk import Floats
from cytweedie.solver.sums import DataSummary, Jet, Request

# From this power up, every stationary point in s is a maximum, so there is only one: its
# curvature is a sum over rows of C_tt + C_t - 1/2, which is negative for every t.
UNIMODAL_POWER = 1.22
MAX_STEPS = 80  # enough to cross the range of a double by doubling, and then to bisect it
MOST_MODES = 4  # that the scan cannot tell apart from the highest
MOST_POINTS = 1 << 16  # of the histogram, which bounds the scan's time
LARGEST_LOG_PHI = 650  # leaves room below the largest double for derivatives in p
NORMALISERS = {
    "exact": Sum.NORMALISER,
    "series": Sum.SERIES_NORMALISER,
    "saddlepoint": Sum.SADDLEPOINT_NORMALISER,
    "counts": Sum.COUNT_NORMALISER,
}


class Adjustment(NamedTuple):
    """What allowing for the coefficients adds to N."""

    n_absorbed: int = 0
    remainder: Callable[[float, float], Jet] | None = None  # a further term, in s and p

    def added_to(self, jet: Jet, s: float, p: float) -> Jet:
        jet = jet._replace(value=jet.value + self.n_absorbed * s / 2, s=jet.s + self.n_absorbed / 2)
        if self.remainder is None or abs(s) > LARGEST_LOG_PHI:
            return jet
        return Jet._make(map(operator.add, jet, self.remainder(s, p)))


UNADJUSTED = Adjustment()


class BracketedNewton:
    """Newton's method up one peak, kept within a bracket once there is one."""

    def __init__(self, start: float, reach: float) -> None:
        self.at = start
        self.reach = reach
        self.low, self.high = -math.inf, math.inf

    def move(self, gradient: float, newton: float, is_final: bool = True) -> None:
        """`newton` is NaN where the curvature is of no use. Brackets need a final objective."""
        if is_final:
            self.low, self.high = (self.at, self.high) if gradient > 0 else (self.low, self.at)
        if not abs(newton) <= self.reach:
            newton = math.copysign(self.reach, gradient)
            self.reach *= 2
        self.at += newton
        if not self.low < self.at < self.high:
            self.at = 0.5 * (self.low + self.high)


class Mode(BracketedNewton):
    """One peak in s, and the last sums that were taken near it."""

    def __init__(self, start: float, reach: float) -> None:
        super().__init__(start, reach)
        self.evaluated_at = math.nan
        self.normaliser = Jet(*[math.nan] * 6)
        self.settled = False
        self.step = self.loglik = math.nan

    def judge(self, deviance: float, tolerance: float, is_final: bool) -> None:
        """Settle here if Newton's step gains less than `tolerance`, and otherwise take a step."""
        value, first, second = self.normaliser.value, self.normaliser.s, self.normaliser.ss
        scaled = math.exp(min(math.log(deviance) - self.evaluated_at, 700))
        gradient, curvature = scaled + first, second - scaled
        self.step = -gradient / curvature if curvature < 0 else math.nan
        self.loglik = value - scaled + 0.5 * gradient * self.step
        close = gradient * self.step <= tolerance and abs(self.step) < 1e-3
        self.settled = close or (curvature < 0 and abs(self.step) < 1e-13)
        self.at = self.evaluated_at
        if not self.settled:
            # The root of log(scaled) = log(-first) is the same, and that equation is near linear.
            slope = 1 + second / first if first < 0 < scaled else 0
            newton = math.log(scaled / -first) / slope if slope > 0.05 else self.step
            self.move(gradient, newton, is_final)


class DispersionSearch:
    """Like `MeanSearch`, but `update` also takes the deviance as far as it is known."""

    def __init__(
        self,
        summary: DataSummary,
        p: float,
        start: float | None,
        tolerance: float,
        method: str,
        adjustment: Adjustment,
    ) -> None:
        self.summary = summary
        self.p = p
        self.tolerance = tolerance
        self.kind = NORMALISERS[method]
        self.adjustment = adjustment
        self.must_scan = method in ("exact", "series") and p < UNIMODAL_POWER
        self.histogram: Floats | None = None
        self.modes = [] if self.must_scan or start is None else [Mode(start, 4.0)]
        self.done = False
        self.failure: str | None = None
        self._asked: list[Mode] = []
        self._steps = 0

    @property
    def best(self) -> Mode:
        return max((mode for mode in self.modes if mode.settled), key=lambda mode: mode.loglik)

    def _lattice(self) -> tuple[float, float, int]:
        """The first point, spacing and size of a histogram of t at phi = 1."""
        log_y, log_weight, p = self.summary.log_y, self.summary.log_weight, self.p
        low = (p - 2) * log_y.high - log_weight.high
        high = (p - 2) * log_y.low - log_weight.low
        # Spikes are sqrt(p - 1) wide, and at least p - 1 apart while they matter.
        step = max((p - 1) / 2, math.sqrt(p - 1) / 20, (high - low + 20) / MOST_POINTS)
        return low, step, int((high - low) / step) + 3

    def requests(self) -> list[Request]:
        if self.must_scan and self.histogram is None:
            origin, step, size = self._lattice()
            return [Request(Sum.HISTOGRAM, self.p, size, None, origin, step)]
        self._asked = [mode for mode in self.modes if not mode.settled]
        return [Request(self.kind, self.p, SCALARS, origin=mode.at) for mode in self._asked]

    def update(self, answers: list[Any], deviance: float, error: float) -> None:
        """`error` bounds the deviance's relative error, and is 0 once it is final."""
        if self.must_scan and self.histogram is None:
            self.histogram = answers[0]
        else:
            for mode, sums in zip(self._asked, answers, strict=True):
                mode.evaluated_at, mode.normaliser = mode.at, sums
                if self.adjustment.n_absorbed:
                    mode.normaliser = self.adjustment.added_to(sums, mode.at, self.p)
        # A step in s needs the deviance to within its own size, and the scan to within a spike.
        if not (deviance > 0 and error < 0.3):
            return
        if not self.modes:
            if self.histogram is None:
                self.modes = [Mode(math.log(2 * deviance / self.summary.positive), 4.0)]
            elif error < 1e-3:
                self.modes = self._scan(self.histogram, deviance)
            return
        for mode in self.modes:
            mode.judge(deviance, self.tolerance, is_final=error == 0)
        if error == 0:
            self._steps += 1
            self.done = all(mode.settled for mode in self.modes)
            if self._steps == MAX_STEPS and not self.done:
                self.done, self.failure = True, "the search for phi did not settle"

    def _scan(self, histogram: Floats, deviance: float) -> list[Mode]:
        """The likelihood at every phi on a fine lattice, and a start at each of its best peaks."""
        summary, n, q = self.summary, self.summary.positive, self.p - 1
        origin, step, _ = self._lattice()
        # No row's slope in s is below -1 / q, which bounds the peaks on the left. On the right
        # they end where the typical response is well short of one gamma jump.
        low = math.log(deviance * q / n) - 2 * step
        one_jump = ((1 - q) * summary.log_y.total + summary.log_weight.total) / n
        high = (
            max(math.log(2 * deviance / max(n - self.adjustment.n_absorbed, 0.5)), one_jump) + 1.5
        )
        s = low + step * np.arange(min(int((high - low) / step) + 1, 4 * MOST_POINTS))
        loglik = passes.scan(self.p, origin + low, step, histogram, len(s))
        loglik -= np.exp(math.log(deviance) - s) + 0.5 * (n - self.adjustment.n_absorbed) * s
        left, middle, right = loglik[:-2], loglik[1:-1], loglik[2:]
        peaks = []
        for k in np.flatnonzero((middle > left) & (middle >= right)).tolist():
            before, at, after = loglik[k : k + 3].tolist()
            bend = 2 * at - before - after
            shift = 0.5 * (after - before) / bend
            # Sharing rows between two points smooths a peak, by up to an eighth of its bend.
            peaks.append((at + 0.5 * bend * shift**2, bend / 4, low + step * (k + 1 + shift)))
        if not peaks:
            return [Mode(float(s[loglik.argmax()]), 1.0)]
        # The scan's own error: a twentieth of a unit, and a little for each row.
        floor = max(peaks)[0] - 0.05 - 1e-5 * n
        rivals = sorted(((height + doubt, at) for height, doubt, at in peaks), reverse=True)
        return [Mode(at, step) for height, at in rivals[:MOST_MODES] if height >= floor]
