"""From the optimiser's coefficients to the user's, some of which may be aliased or infinite."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from cytweedie.data.chunk import Floats
from cytweedie.design import Design
from cytweedie.display import listing
from cytweedie.solver import identify
from cytweedie.solver.identify import NullProbe, Separation
from cytweedie.solver.sums import Indices, LinearPredictor


@dataclass(frozen=True)
class CoefficientMap:
    """How the optimiser's coefficients, of centred columns, relate to the user's. Holds no rows."""

    design: Design
    linear: LinearPredictor
    positions: Indices  # of the estimated coefficients in design.names
    constant: Indices  # raw columns that add up to 1, and so absorb the centring
    unseen: dict[int, tuple[int, ...]]  # by category, the cells that no row was in
    aliasing: NullProbe | None = None  # for the span of all the rows; None at full rank
    separations: tuple[Separation, ...] = ()
    # By position, the coefficients with no finite estimate: inf, -inf, or NaN for no one limit.
    limits: dict[int, float] = field(default_factory=dict)
    separated: tuple[str, ...] = ()  # the levels or columns whose responses are all zero
    n_separated: float = 0.0  # their rows, with frequencies

    @property
    def raw(self) -> Indices:
        return self.design.raw_index[self.positions]

    @property
    def rank(self) -> int:
        """Of the design: the estimated coefficients, and those spent on all-zero rows."""
        return len({*self.positions.tolist(), *self.limits})

    @property
    def aliased(self) -> tuple[str, ...]:
        if len(self.positions) == len(self.design.names):
            return ()
        known = ~np.isnan(self.of_remaining_rows(np.zeros(len(self.positions))))
        known[list(self.limits)] = True
        return tuple(self.design.names[k] for k in np.flatnonzero(~known))

    def to_raw(self, beta: Floats) -> Floats:
        raw = np.zeros((self.linear.layout.n_raw, *beta.shape[1:]))
        raw[self.raw] = beta
        return raw

    def matrix(self) -> sparse.csr_array:
        """The linear map from raw coefficients, of centred columns, to those of `design.names`."""
        n_raw, centres, constant = self.linear.layout.n_raw, self.linear.centres, self.constant
        dense = np.arange(1, 1 + len(centres))
        entries = (np.repeat(constant, len(dense)), np.tile(dense, len(constant)))
        absorbed = sparse.csr_array((np.tile(centres, len(constant)), entries), (n_raw, n_raw))
        matrix = (sparse.eye_array(n_raw, format="csr") - absorbed)[self.design.raw_index]
        return matrix if self.design.to_user is None else self.design.to_user @ matrix

    def of_remaining_rows(self, beta: Floats) -> Floats:
        """The user's coefficients as if all-zero rows were absent, and NaN for those left out.

        This is `matrix`, along the first axis, in the few microseconds that a small fit can spare.
        """
        raw, centres, shifts = self.to_raw(beta), self.linear.centres, self.design.to_user
        raw[self.constant] -= centres @ raw[1 : 1 + len(centres)]
        coef = raw[self.design.raw_index]
        estimated = np.zeros(len(coef))
        estimated[self.positions] = 1
        if shifts is not None:
            coef, estimated = shifts @ coef, abs(shifts) @ estimated
        coef[estimated == 0] = np.nan
        return coef

    def for_user(self, beta: Floats) -> Floats:
        """Along the first axis, in the order of design.names, with NaN where aliased."""
        coef = self.of_remaining_rows(beta)
        for position, value in self.limits.items():
            coef[position] = value
        return coef

    def with_separation(self, separation: Separation, cells: list[str]) -> CoefficientMap:
        """Mark the coefficients that the remaining rows no longer determine.

        One goes to infinity if every direction that moves it moves it the same way.
        """
        names, to_user = self.design.names, self.matrix()
        probe = sparse.csr_array(separation.probe.vector[:, None])
        moves = identify.clean_product(to_user, separation.directions)
        signs = np.sign((moves > 0).sum(axis=1)) - np.sign((moves < 0).sum(axis=1))
        # Under a link such as the inverse, it is a rising predictor that takes a mean to zero.
        limit = math.inf if self.linear.link >= 0 else -math.inf
        limits = {
            position: limit * int(signs[position]) if signs[position] else math.nan
            for position in identify.clean_product(to_user, probe).nonzero()[0].tolist()
        }
        if not cells:
            columns = moves.tocsc()
            groups = np.split(columns.indices, columns.indptr[1:-1])
            cells = [names[group[0]] for group in groups if len(group) == 1]
            if mixed := sorted({k for group in groups if len(group) > 1 for k in group}):
                cells.append(f"the rows picked out by {listing([names[k] for k in mixed])}")
        return replace(
            self,
            separations=(*self.separations, separation),
            limits=limits | self.limits,
            separated=(*self.separated, *cells),
        )
