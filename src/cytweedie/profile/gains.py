"""A likelihood that is cheap, plus a slowly varying part that is known only at a few powers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cytweedie.profile.search import Likelihood
from cytweedie.solver.solve import ProfilePoint


class WithGains:
    """The `fixed` likelihood plus a parabola through the gains, which levels off beyond them."""

    def __init__(self, fixed: Likelihood, powers: Sequence[float], gains: Sequence[float]) -> None:
        self.fixed = fixed
        self.precision = fixed.precision
        self.low, self.high = min(powers), max(powers)
        self.parabola = np.polynomial.Polynomial.fit(powers, gains, 2)

    def with_gain(self, point: ProfilePoint) -> ProfilePoint:
        edge, width = min(max(point.p, self.low), self.high), (self.high - self.low) / 2
        beyond = math.tanh((point.p - edge) / width)
        speed = 1 - beyond**2
        value, first, second = (
            float(self.parabola.deriv(order)(edge + width * beyond)) for order in range(3)
        )
        return replace(
            point,
            loglik=point.loglik + value,
            slope=point.slope + first * speed,
            curvature=point.curvature + speed * (second * speed - 2 * first * beyond / width),
        )

    def evaluate(
        self, powers: Sequence[float], known: Sequence[ProfilePoint], tolerance: float
    ) -> list[ProfilePoint]:
        return [self.with_gain(point) for point in self.fixed.evaluate(powers, known, tolerance)]
