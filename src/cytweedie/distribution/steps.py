"""The distribution of recorded values, for rows in memory.

Its risk measures are sums over steps. They are added one by one where the tail is rough, and
integrated where it is smooth. A normal ramp hands over from one to the other, and by Poisson's
summation formula the error is then exp(-2 pi^2 s^2), for features no narrower than s steps.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import special

from cytweedie._kernels.interface import Operation
from cytweedie.distribution import tails
from cytweedie.distribution.calls import apply
from cytweedie.distribution.types import Floats, Seed

# A tail takes y for a recorded value that is this near, relatively. That covers single precision,
# and rates written with seven digits. The second figure caps it, in steps, and is a choice.
ROUNDING_ERROR, MOST_ERROR = 1e-6, 0.01
# An observation within this share of a step has that step's probability, as in the likelihood.
# Hundredths of an inch that were written as tenths of a millimetre are so far off.
NEAR = 0.2
# The ramp's standard deviation in steps, for an error of 1e-14 beside features twice as wide. A
# second rounding has a pattern of its own, which for inches as millimetres repeats every 50 steps.
RAMP, RAMP_ROUNDED_TWICE = 1.6, 64.0
RAMP_LENGTH = 15  # standard deviations, which leave 3e-14 at each end
NEGLIGIBLE = 1e-16  # a share that rounding would lose
# Gauss and Legendre's rule of this order integrates six standard deviations to 1e-13.
NODES, WEIGHTS = np.polynomial.legendre.leggauss(16)
ROWS_AT_ONCE = 1 << 13  # a megabyte for each array of nodes

# An integrand, from some rows and positions in steps at which to take their latent tails.
Term: TypeAlias = Callable[["Steps", Floats], Floats]


@dataclass(frozen=True)
class Steps:
    """Tweedie variables of mean `latent`, rounded to `step` and perhaps then to `finer` of it."""

    latent: Any
    phi: Any
    p: Any
    step: Any
    finer: float = 0.0

    def __getitem__(self, index: Any) -> Steps:
        parameters = (self.latent, self.phi, self.p, self.step)
        latent, phi, p, step = (v[index] if np.ndim(v) else v for v in parameters)
        return Steps(latent, phi, p, step, self.finer)

    def _recorded_as(self, count: Any) -> Any:
        """A whole number of steps after any second rounding, still in steps. A tie goes up."""
        if not self.finer:
            return count
        return np.floor(count / self.finer + (0.5 + ROUNDING_ERROR)) * self.finer

    def _count(self, y: Any) -> Any:
        """The most steps that are recorded as y or less."""
        y = y / self.step
        if not self.finer:
            return np.floor(y)
        count = np.floor(y + self.finer / 2)
        return count - (self._recorded_as(count) > y)

    def _at(self, function: Callable[..., Any], position: Any) -> Any:
        return function(position * self.step, self.latent, self.phi, self.p)

    def _sf(self, position: Any) -> Any:
        return self._at(tails.sf, position)

    def _cdf(self, position: Any) -> Any:
        return self._at(tails.cdf, position)

    def record(self, y: Any) -> Any:
        return self._recorded_as(np.rint(y / self.step)) * self.step

    def tail(self, y: Any, function: Callable[..., Any]) -> Any:
        """A recorded value is at most y if the latent one is below the next half step."""
        y = y + np.minimum(ROUNDING_ERROR * np.abs(y), MOST_ERROR * self.step)
        return self._at(function, self._count(y) + 0.5)

    def logpdf(self, y: Any) -> Any:
        count = np.rint(y / self.step)
        is_between = (np.abs(y / self.step - self._recorded_as(count)) > NEAR) | (y < 0)
        parameters = (self.latent, self.phi, self.p, self.step)
        value = apply(Operation.LOG_ROUNDED, "exact", None, count * self.step, *parameters)
        return np.where(is_between & ~np.isnan(value), -np.inf, value)

    def quantile(self, q: Any, is_upper: bool = False) -> Any:
        inverse, tail, sign = (tails.isf, tails.sf, -1) if is_upper else (tails.ppf, tails.cdf, 1)
        count = np.rint(inverse(q, self.latent, self.phi, self.p) / self.step)
        # Where q is a recorded value's own tail, the latent quantile is on a half step.
        count = count + (sign * self._at(tail, count + 0.5) < sign * q)
        count = count - ((sign * self._at(tail, count - 0.5) >= sign * q) & (count > 0))
        return self._recorded_as(count) * self.step

    def quantile_residuals(self, y: Any, rng: Seed) -> Any:
        count = np.rint(y / self.step)
        # A stream of its own, in case the same seed made the data.
        stream = np.random.default_rng(np.random.default_rng(rng).integers(1 << 63))
        shape = np.broadcast(count, self.latent, self.phi, self.p).shape
        share = stream.uniform(2.0**-60, 1, shape)  # never 0, whose log would be infinite
        log_cdf, log_sf = (
            np.logaddexp(
                np.log1p(-share) + self._at(tail, count - 0.5),
                np.log(share) + self._at(tail, count + 0.5),
            )
            for tail in (tails.logcdf, tails.logsf)
        )
        return np.sign(log_sf - log_cdf) * special.ndtri_exp(np.minimum(log_cdf, log_sf))

    def stop_loss(self, retention: Any) -> Any:
        above = self._integral(Steps._sf, np.maximum(retention, 0), np.inf)
        return above - np.minimum(retention, 0)

    def limited_mean(self, limit: Any) -> Any:
        return self._integral(Steps._sf, 0.0, np.maximum(limit, 0)) + np.minimum(limit, 0)

    def tail_mean(self, q: Any) -> Any:
        quantile = self.quantile(q)
        return quantile + self.stop_loss(quantile) / np.maximum(1 - q, NEGLIGIBLE)

    def crps(self, y: Any) -> Any:
        inside = np.maximum(y, 0)
        below = self._integral(lambda rows, at: rows._cdf(at) ** 2, 0.0, inside)
        above = self._integral(lambda rows, at: rows._sf(at) ** 2, inside, np.inf)
        return np.where(np.isinf(y), np.inf + 0 * above, below + above - np.minimum(y, 0))

    def variance(self) -> Any:
        """From moments about the recorded value nearest to the latent mean, so nothing cancels."""
        centre = self.record(self.latent)
        # The mean shift of a second rounding, over many repeats of its pattern.
        counts = np.arange(RAMP_LENGTH * RAMP_ROUNDED_TWICE)
        bell = np.exp(-0.5 * ((counts - counts.mean()) / RAMP_ROUNDED_TWICE) ** 2)
        drift = np.average(self._recorded_as(counts) - counts, weights=bell)

        def distance(rows: Steps, at: Floats) -> Floats:
            # A step's middle is between its recorded ends; an integral sees their mean drift.
            middle = (rows._recorded_as(at - 0.5) + rows._recorded_as(at + 0.5)) / 2
            at = np.where(at % 1 == 0.5, middle, at + drift)
            return np.abs(at * rows.step - rows.record(rows.latent))

        first = self._integral(Steps._sf, centre, np.inf) - self._integral(Steps._cdf, 0.0, centre)
        below = self._integral(lambda rows, at: distance(rows, at) * rows._cdf(at), 0.0, centre)
        above = self._integral(lambda rows, at: distance(rows, at) * rows._sf(at), centre, np.inf)
        return 2 * (below + above) - first**2

    def _integral(self, term: Term, low: Any, high: Any) -> Floats:
        """Of a term that is constant between recorded values. It may not grow beyond the tails."""
        whole = np.broadcast_arrays(low, high, self.latent, self.phi, self.p, self.step)
        total = np.empty(whole[0].size)
        for start in range(0, len(total), ROWS_AT_ONCE):
            block = slice(start, start + ROWS_AT_ONCE)
            low, high, latent, phi, p, step = (values.flat[block] for values in whole)
            rows = Steps(latent, phi, p if np.ndim(self.p) else self.p, step, self.finer)
            total[block] = rows._integrate_block(term, low, high)
        return total.reshape(whole[0].shape)

    def _integrate_block(self, term: Term, low: Floats, high: Floats) -> Floats:
        latent, phi, p, step = self.latent, self.phi, self.p, self.step
        start, stop = self._count(low), self._count(high)
        # Tails fall exponentially once they are past the scale of a jump.
        scale = phi * (p - 1) * latent ** (p - 1)
        least = NEGLIGIBLE * self._sf(np.maximum(start + 1.5, scale / step))
        far = np.ceil(tails.isf(np.maximum(least, 1e-320), latent, phi, p) / step) + 1
        first = np.maximum(start + 1, np.floor(tails.ppf(NEGLIGIBLE, latent, phi, p) / step))
        last = np.maximum(first, np.minimum(far, stop))
        # The term is constant from `low` to the first whole step, and from the last to `high`.
        before = np.minimum(self._recorded_as(first) * step, high) - low
        after = np.where(
            (stop >= first) & (stop < np.inf), high - self._recorded_as(last) * step, 0
        )
        ends = np.where(low == np.inf, 0, before) * term(self, start + 0.5)
        ends += np.where(after > 0, after * term(self, stop + 0.5), 0)
        return ends + step * self._sum(term, first, last, stop < np.inf)

    def _sum(self, term: Term, first: Floats, last: Floats, is_cut: Any) -> Floats:
        """Over the steps from `first` to `last`, where the term has died away unless `is_cut`.

        From `smooth` on, every feature of the law is at least two ramps wide. There the integral's
        share rises to 1, about `rise`. If the range is cut, it drops to 0 again, about `fall`.
        """
        ramp = RAMP_ROUNDED_TWICE if self.finer else RAMP
        length, p = np.ceil(RAMP_LENGTH * ramp), self.p
        # The narrowest feature near x steps, a spike or the whole peak, has variance unit x^p.
        log_unit = np.log(np.minimum(p - 1, 1) * self.phi) + (p - 2) * np.log(self.step)
        smooth = np.maximum(first, np.ceil(np.exp((2 * np.log(2 * ramp) - log_unit) / p)))
        is_long = last - smooth > 4 * length  # or else integrating saves nothing
        rise = np.where(is_long, smooth + length / 2, np.inf)
        fall = np.where(is_long & is_cut, last - length / 2, np.inf)
        total = np.zeros(len(first))

        def integrated_share(rows: Any, at: Floats) -> Floats:
            rising, falling = at - rise[rows, None], fall[rows, None] - at
            return special.ndtr(np.minimum(rising, falling) / ramp)

        # Add the steps at each end, eight at a time.
        for begin, end in (first, np.minimum(rise + length / 2, last)), (fall - length / 2, last):
            done = 0
            while len(rows := np.flatnonzero(end - begin > done)):
                count = begin[rows, None] + (done + np.arange(8))
                gaps = self._recorded_as(count + 1) - self._recorded_as(count)
                shares = (count < end[rows, None]) * (1 - integrated_share(rows, count + 0.5))
                total[rows] += (gaps * shares * term(self[rows, None], count + 0.5)).sum(axis=1)
                done += 8

        # Integrate between them, in panels of six features' width, or less on a ramp.
        x = np.where(is_long, smooth, np.inf)
        while len(rows := np.flatnonzero(x < last)):
            feature = np.exp((log_unit + p * np.log(x)) / 2)
            # The density may be singular at 0, so a panel reaches at most four times as far out.
            # Above p = 2 it has a factor that bends within x / p, until (x / feature)^2 is nothing.
            bend = np.where((x / feature) ** 2 > NEGLIGIBLE, np.maximum(p, 2), 2)
            width = 6 * np.minimum(feature, np.maximum(x, 2 * ramp) / bend)
            width = np.minimum(width, (last - smooth) / 2)  # a far tail falls faster than a peak
            free = np.where(x < rise + length / 2, 0, fall - length / 2 - x)
            width = np.minimum(width, np.maximum(free, length / 3))
            edge = np.minimum(x + np.maximum(width, 4 * np.spacing(x)), last)[rows]
            half = (edge - x[rows]) / 2
            at = x[rows, None] + half[:, None] * (NODES + 1)
            values = integrated_share(rows, at) * term(self[rows, None], at)
            total[rows] += half * (values * WEIGHTS).sum(axis=1)
            x[rows] = edge
        return total
