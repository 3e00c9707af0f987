"""The determinants that Laplace's method adds when the coefficients are integrated out.

With H the observed information and S the sum of the penalties lambda_j S_j, they are
log det+(S) / 2 - log det(H + S) / 2 (Wood 2011, "Fast stable restricted maximum likelihood").
Every S_j is diagonal, so `penalties` here is a matrix with the diagonal of lambda_j S_j as its
column j. Derivatives are in rho = log lambda, with H held fixed.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize

from cytweedie.data.chunk import Floats
from cytweedie.solver.arrowhead import ArrowheadFactor, ArrowheadMatrix

# A penalty is searched by its freedom, log(1 + scale / lambda), where scale / lambda bounds the
# degrees of freedom that it leaves. The criterion is linear in that near lambda = inf, which so
# becomes an ordinary bound. The gradient there keeps half its digits.
LEAST_FREEDOM = 1e-8
AT_BOUND = 1e-6
# In one search with H held fixed. A variance 400 times larger changes the means, and so H.
MOST_RELEASE = 6.0


@dataclass
class Determinants:
    factor: ArrowheadFactor  # of H + S
    penalties: Floats

    def __post_init__(self) -> None:
        self.inverse = self.factor.inverse_entries()
        total = self.penalties.sum(axis=1)
        self._total = np.where(total > 0, total, 1)

    def value(self) -> float:
        return 0.5 * (float(np.log(self._total).sum()) - self.factor.log_determinant())

    @cached_property
    def gradient(self) -> Floats:
        return 0.5 * (1 / self._total - self.inverse.diagonal()) @ self.penalties

    def hessian(self) -> Floats:
        """It needs the squared entries of the inverse, which `factor` gives in linear time."""
        inverse, factor, r = self.inverse, self.factor, len(self.inverse.corner)
        shares = self.penalties / self._total[:, None]
        top, levels = self.penalties[:r], self.penalties[r:]
        traces = top.T @ inverse.corner**2 @ top
        if levels.any():  # which are all of one term
            j = int(levels[0].argmax())
            own, between = levels[:, j], levels.T @ inverse.cross**2 @ top
            spread = (inverse.cross.T * own) @ factor.multipliers
            traces += between + between.T
            traces[j, j] += own**2 @ ((2 * inverse.tail - 1 / factor.tail) / factor.tail)
            traces[j, j] += np.vdot(spread, spread.T)
        return np.diag(self.gradient) + 0.5 * (traces - shares.T @ shares)


@dataclass(frozen=True)
class WorkingModel:
    """The likelihood as a quadratic in the coefficients around `beta`. It needs no rows.

    `drift` is the gradient of log det(H + S) in the coefficients. With it, the criterion has the
    true one's gradient at `beta`, so repeated maximisation ends at the true maximum.
    """

    information: ArrowheadMatrix  # these two are phi times the likelihood's
    score: Floats
    phi: float
    beta: Floats
    drift: Floats
    unit_penalties: Floats  # at scale / lambda = 1, and likewise times phi

    def maximise(self, freedom: Floats, reach: Floats) -> tuple[Floats, Floats, float]:
        """The best freedoms within reach, their coefficients, and the gain over those given."""
        tried = []

        def loss(freedom: Floats) -> tuple[float, Floats]:
            value, gradient, beta = self._criterion(freedom)
            tried.append((value, freedom.copy(), beta))
            return -value, -gradient

        low = np.maximum(freedom - reach, LEAST_FREEDOM)
        bounds = optimize.Bounds(low, freedom + np.minimum(reach, MOST_RELEASE))
        options = {"ftol": 0.0, "gtol": 1e-3, "maxfun": 100}  # Newton's method does the rest
        start = np.maximum(freedom, LEAST_FREEDOM)
        optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        value, freedom, beta = max(tried, key=lambda trial: trial[0])
        return freedom, beta, value - tried[0][0]

    def _criterion(self, freedom: Floats) -> tuple[float, Floats, Floats]:
        penalties = self.unit_penalties / np.expm1(freedom)
        diagonal = penalties.sum(axis=1)
        factor = self.information.plus_diagonal(diagonal).factor()
        if factor is None:
            return -math.inf, np.zeros(len(freedom)), self.beta
        right = np.array([self.score - diagonal * self.beta, self.drift]).T
        step, adjoint = factor.solve(right).T
        beta, determinants = self.beta + step, Determinants(factor, penalties)
        value = (self.score @ step - (diagonal * beta) @ self.beta) / self.phi - self.drift @ step
        gradient = determinants.gradient + 0.5 * (beta * (adjoint - beta / self.phi)) @ penalties
        return 0.5 * value + determinants.value(), gradient / np.expm1(-freedom), beta
