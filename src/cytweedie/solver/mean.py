"""The coefficients at one p, by Newton's method on the deviance. They do not depend on phi.

The observed information is used wherever it is positive definite, which under the log link is
always for p from 1 to 2; otherwise the expected one, as in Fisher scoring. A step that does not
lower the deviance is shortened by quadratic interpolation (Nocedal and Wright, 2006, section 3.5).
"""

from __future__ import annotations

import math

import numpy as np

from cytweedie._kernels.requests import Sum
from cytweedie.data.chunk import Floats
from cytweedie.solver.arrowhead import ArrowheadFactor
from cytweedie.solver.problem import Penalty, Problem
from cytweedie.solver.sums import DesignSums, Request

MAX_PASSES = 200  # ten times what the hardest real data in the tests needs
OBSERVED, EXPECTED = int(Sum.OBSERVED), int(Sum.EXPECTED)
# Residuals this small beside the responses, squared, are rounding error.
ROUNDING = 1e-26
HALVINGS = 60  # after so many, a step no longer changes a double


class MeanSearch:
    """Asks for sums with `request` and takes them in `update`, until `done`.

    After each step, `beta` and `deviance` are what Newton's method predicts for the minimum, so
    the last step needs no pass of its own.
    """

    def __init__(
        self,
        problem: Problem,
        p: float,
        start: Floats | None,
        tolerance: float,
        penalty: Penalty | None = None,
    ) -> None:
        self.problem = problem
        self.penalty = penalty or problem.penalty
        self.p = p
        self.tolerance = tolerance  # on twice the log-likelihood still to gain
        self.fallbacks = problem.cold_starts()
        self.beta = next(self.fallbacks) if start is None else start
        self.slope = self.beta  # d beta / dp, once there has been a step
        self.deviance = (math.nan, math.nan, math.nan)  # half of it, with its derivatives in p
        self.pearson = math.nan
        self.is_exact_fit = False
        self.is_newton = False  # whether the last update was a step with the observed information
        self.done = False
        self.failure: str | None = None
        self.decrement = math.inf  # twice the fall in half the deviance that the last step promised
        self.factor: ArrowheadFactor | None = None  # of X'WX, before the last step
        self._kind = OBSERVED
        self._passes = 0
        self._base = self._step = self.beta
        self._base_value = math.inf
        self._length = 1.0
        self._left_domain = 0

    def request(self) -> Request:
        return self.problem.linear.request(
            self._kind, self.p, self.problem.active.to_raw(self.beta)
        )

    def update(self, sums: DesignSums) -> None:
        self._passes += 1
        self.is_newton = False
        weight, penalty = sums.working_weight, self.penalty
        objective = sums.half_deviance + (0.0 if penalty is None else penalty.value(self.beta))
        floor = self._rounding_error(weight)
        # A sum over many rows is good to 1e-11, and rounded predictors add an error of their own.
        noise = 1e-11 * abs(objective) + math.sqrt(abs(objective)) * math.sqrt(floor)
        if not math.isfinite(objective + weight):
            self._left_domain += 1
            self._retreat(math.inf)
        elif objective > self._base_value + noise:
            self._retreat(objective)
        else:
            self.pearson = sums.pearson
            self._advance(sums, objective, floor)
        if self._passes == MAX_PASSES and not self.done:
            self._fail(f"Newton's method did not settle in {MAX_PASSES} passes")

    def _advance(self, sums: DesignSums, objective: float, floor: float) -> None:
        problem = self.problem
        scores, matrix = problem.active.scores(sums.products), problem.active.matrix(sums.products)
        if self.penalty is not None:
            scores[:, 0] -= self.penalty.gradient(self.beta)
            matrix = self.penalty.added_to(matrix)
        factor = matrix.factor()
        solution = None if factor is None else factor.solve(scores)
        self.is_newton = solution is not None and self._kind == OBSERVED
        if solution is None and self._kind == OBSERVED:
            self._kind = EXPECTED  # which is never indefinite; ask again at the same point
            return
        if solution is None:  # damp it just beyond the factorisation's rounding error
            solution = matrix.plus_diagonal(1e-9 * matrix.diagonal() + 1e-300).solve(scores)
        self._kind = OBSERVED
        if solution is None:
            return self._fail("the weighted design is singular to working precision")
        (decrement, cross), (_, bend) = (scores.T @ solution).tolist()
        if not math.isfinite(decrement):
            return self._fail("the weighted design overflows")
        value, first, second = sums.half_deviance, sums.deviance_slope, sums.deviance_curvature
        self._base, self._base_value, self._length = self.beta, objective, 1.0
        self._step, self.slope = solution.T
        self.beta = self.beta + self._step
        self.decrement, self.factor = decrement, factor
        if self.penalty is not None:
            value = objective - self.penalty.value(self.beta)
        self.deviance = (value - 0.5 * decrement, first - cross, second - bend)
        self.is_exact_fit = objective <= floor
        # 2 * value / count stands in for phi.
        allowed = self.tolerance * 2 * objective / problem.summary.count
        is_flat = self.is_newton and decrement <= max(allowed, floor)
        self.done = self.is_exact_fit or (is_flat and problem.is_small(self._step, self.tolerance))

    def _rounding_error(self, weight: float) -> float:
        """Half the deviance that rounding the linear predictors would cause by itself."""
        summary, link = self.problem.summary, self.problem.linear.link
        if link == 0:
            return (
                ROUNDING * abs(weight) * (1 + (summary.log_y.total / summary.positive) ** 2 / 100)
            )
        # Not from the rows' weights: one mean at the edge of the link's range would swamp them.
        typical = max(summary.y.total / summary.total_weight, -summary.y.low, 1e-100)
        log_size = (2 - self.p) * math.log(typical)
        return 100 * ROUNDING * summary.total_weight * math.exp(min(log_size, 700))

    def _retreat(self, objective: float) -> None:
        """Shorten the step, towards the minimum of a parabola along it."""
        if self._base_value == math.inf:
            start = next(self.fallbacks, None)
            if start is None:
                return self._fail("no starting coefficients give every row a valid mean")
            self.beta = start
            return
        gain = self.decrement * self._length
        shrink = 0.5 * gain / (objective - self._base_value + gain) if gain > 0 else 0
        at_edge = objective == math.inf and self.problem.linear.link != 0
        self._length *= 0.5 if at_edge else min(max(shrink, 0.1), 0.5)
        self.beta = self._base + self._length * self._step
        if np.array_equal(self.beta, self._base) or (at_edge and self._left_domain > HALVINGS):
            self._fail("no step lowers the deviance")

    def _fail(self, reason: str) -> None:
        if self._left_domain > HALVINGS / 6 and self.problem.linear.link != 0:
            reason += "; some mean runs to the edge of this link's range, which the log link avoids"
        self.done, self.failure = True, reason
