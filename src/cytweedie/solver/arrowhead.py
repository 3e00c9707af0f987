"""Symmetric matrices whose last block is diagonal, as X'WX is with its largest category last.

Eliminating that block first makes thousands of levels cost no more than reading them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import lapack, solve_triangular

from cytweedie.data.chunk import Floats

# A column is aliased if the others explain all but this share of its sum of squares. Sums over
# millions of rows are good to about 1e-13, so two digits of such a remainder are still right.
ALIASED = 1e-11
# Cholesky without pivoting can overstate a remainder, so it proves full rank only with this much.
PLAINLY_REGULAR = 1e-7
# Multiplications, about a millisecond's worth, below which BLAS's threads cannot pay their way.
SMALL_PRODUCT = 1 << 22
# A sparse product's operations cost a few hundred of BLAS's, and are this share squared as many.
SPARSE_SHARE = 0.025


@dataclass(slots=True)
class ArrowheadMatrix:
    """[[corner, cross.T], [cross, diag(tail)]]. `cross` and `tail` may have no rows."""

    corner: Floats
    cross: Floats
    tail: Floats

    def diagonal(self) -> Floats:
        return np.concatenate([self.corner.diagonal(), self.tail])

    def dense(self) -> Floats:
        if not len(self.tail):
            return self.corner
        return np.block([[self.corner, self.cross.T], [self.cross, np.diag(self.tail)]])

    def scaled(self, factor: float) -> ArrowheadMatrix:
        return ArrowheadMatrix(factor * self.corner, factor * self.cross, factor * self.tail)

    def plus_diagonal(self, values: Floats) -> ArrowheadMatrix:
        r = len(self.corner)
        return ArrowheadMatrix(
            self.corner + np.diag(values[:r]), self.cross, self.tail + values[r:]
        )

    def quadratic_form(self, x: Floats) -> float:
        if not len(self.tail):
            return x.dot(self.corner.dot(x))
        top, bottom = x[: len(self.corner)], x[len(self.corner) :]
        return top.dot(self.corner @ top) + bottom.dot(2 * (self.cross @ top) + self.tail * bottom)

    def _eliminate(self) -> tuple[Floats, Floats]:
        """The Schur complement of the tail, and the multipliers that give it."""
        if not len(self.tail):
            return self.corner, self.cross
        tail = np.where(self.tail == 0, 1, self.tail)[:, None]
        # einsum keeps small products away from BLAS, whose idle threads would spin beside ours.
        if self.cross.size * len(self.corner) < SMALL_PRODUCT:
            multipliers = self.cross / tail
            return self.corner - np.einsum("ki,kj->ij", self.cross, multipliers), multipliers
        scale = tail**-0.5
        root = self.cross * scale
        # Every seventh level is sample enough.
        if np.count_nonzero(root[::7]) > SPARSE_SHARE * root[::7].size:
            product = root.T @ root  # which numpy knows to be symmetric, and so does half the work
        else:
            places = np.flatnonzero(root != 0)
            few = sparse.csr_array((root.take(places), np.divmod(places, len(root.T))), root.shape)
            product = (few.T @ few).toarray(order="C")
        root *= scale
        return np.subtract(self.corner, product, out=product), root

    def factor(self) -> ArrowheadFactor | None:
        """The Cholesky factorisation, or None unless the matrix is positive definite."""
        if len(self.tail) and not self.tail.min() > 0:
            return None
        schur, multipliers = self._eliminate()
        root, failed = lapack.dpotrf(schur.T, overwrite_a=len(self.tail) > 0)
        return None if failed else ArrowheadFactor(root, multipliers, self.tail)

    def solve(self, right: Floats) -> Floats | None:
        """The solution for each column of `right`, or None unless positive definite."""
        factor = self.factor()
        return None if factor is None else factor.solve(right)

    def inverse(self) -> Floats | None:
        return self.solve(np.eye(len(self.corner) + len(self.tail)))

    def is_regular(self) -> bool:
        """A quick proof of full rank. False may only mean that `null_space` must decide."""
        if len(self.tail) and self.tail.min() == 0:
            return False
        if not len(self.corner):
            return True
        factor, failed = lapack.dpotrf(self._eliminate()[0].T)
        remainders = factor.diagonal() ** 2
        return not failed and bool((remainders > PLAINLY_REGULAR * self.corner.diagonal()).all())

    def null_space(self) -> Floats:
        """A basis, as columns, of the dependences among the columns that are not all zero.

        Cholesky with pivoting (LAPACK's dpstrf) takes the column with the largest remainder at
        each step, and stops when all that are left are `ALIASED`.
        """
        schur, multipliers = self._eliminate()
        live = np.flatnonzero(self.corner.diagonal() > 0)
        norms = np.sqrt(self.corner.diagonal()[live])
        scaled = schur[np.ix_(live, live)] / np.outer(norms, norms)
        rank, order, factor = 0, np.arange(len(live)), scaled
        if len(live) and scaled.diagonal().max() > ALIASED:
            factor, pivots, rank, _ = lapack.dpstrf(scaled, tol=ALIASED)
            order = pivots - 1
        basis = np.zeros((len(schur), len(live) - rank))
        basis[live[order[rank:]]] = np.eye(len(live) - rank)
        if 0 < rank < len(live):
            leading = solve_triangular(factor[:rank, :rank], factor[:rank, rank:])
            basis[live[order[:rank]]] = -leading
        basis[live] /= norms[:, None]
        return np.concatenate([basis, -multipliers @ basis])


@dataclass(slots=True)
class ArrowheadFactor:
    """A positive definite `ArrowheadMatrix` with its tail eliminated."""

    root: Floats  # upper triangular: root' root is the Schur complement of the tail
    multipliers: Floats  # cross / tail
    tail: Floats

    def solve(self, right: Floats) -> Floats:
        """The solution for each column of `right`."""
        r = len(self.root)
        if not len(self.tail):
            return lapack.dpotrs(self.root, right)[0] if r else right
        top = right[:r] - self.multipliers.T @ right[r:]
        top = lapack.dpotrs(self.root, top)[0] if r else top
        return np.concatenate([top, right[r:] / self.tail[:, None] - self.multipliers @ top])

    def inverse_entries(self) -> ArrowheadMatrix:
        """The inverse, but for the entries between two different rows of the tail."""
        r = len(self.root)
        corner = lapack.dpotrs(self.root, np.eye(r))[0] if r else self.root
        if not len(self.tail):
            return ArrowheadMatrix(corner, self.multipliers, self.tail)
        cross = -self.multipliers @ corner
        tail = 1 / self.tail - np.einsum("ij,ij->i", cross, self.multipliers)
        return ArrowheadMatrix(corner, cross, tail)

    def least_remainder(self, matrix: ArrowheadMatrix) -> float:
        """The least share of a column's sum of squares that the columns before it leave."""
        return float((self.root.diagonal() ** 2 / matrix.corner.diagonal()).min(initial=1))

    def log_determinant(self) -> float:
        value = 2 * math.fsum(np.log(self.root.diagonal()).tolist())
        return value + float(np.log(self.tail).sum()) if len(self.tail) else value
