"""A quadratic penalty on the coefficients: a ridge, or smooths and levels at given lambdas."""

from __future__ import annotations

from dataclasses import dataclass

from scipy import sparse

from cytweedie.data.chunk import Floats
from cytweedie.solver.arrowhead import ArrowheadMatrix


@dataclass(frozen=True)
class Penalty:
    """A fixed penalty, added to half the deviance: the sum of `diagonal` (T beta)^2 / 2.

    T is `to_user`, where the design has shifted some columns, and otherwise the identity.
    """

    diagonal: Floats
    to_user: sparse.csr_array | None = None

    def value(self, beta: Floats) -> float:
        return 0.5 * float(beta @ self.gradient(beta))

    def gradient(self, beta: Floats) -> Floats:
        if self.to_user is None:
            return self.diagonal * beta
        return self.to_user.T @ (self.diagonal * (self.to_user @ beta))

    def added_to(self, information: ArrowheadMatrix) -> ArrowheadMatrix:
        if self.to_user is None:
            return information.plus_diagonal(self.diagonal)
        r = len(information.corner)
        own = sparse.csr_array(self.to_user.T @ sparse.diags_array(self.diagonal) @ self.to_user)
        return ArrowheadMatrix(
            information.corner + own[:r, :r].toarray(),
            information.cross + own[r:, :r].toarray(),
            information.tail + own.diagonal()[r:],
        )
