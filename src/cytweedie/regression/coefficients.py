"""From the optimiser's coefficients to the user's."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from cytweedie.display import listing
from cytweedie.regression.chunk import Floats
from cytweedie.regression.design import Design
from cytweedie.regression.sums import Basis, Indices

# A product with a covariate this large can be collinear with its other factor, to rounding.
FAR_FROM_ZERO = 1e5


@dataclass(frozen=True)
class Coefficients:
    """How the optimiser's coefficients, of centred columns, relate to the user's. Holds no rows."""

    design: Design
    basis: Basis
    positions: Indices  # of the estimated coefficients in design.names
    constant: Indices  # raw columns that add up to 1, and so absorb the centring
    unseen: dict[int, tuple[int, ...]]  # by category, the cells that no row was in
    fixed: dict[int, float] = field(default_factory=dict)  # what separation made of the others
    directions: tuple[Floats, ...] = ()  # that separate rows
    separated: tuple[str, ...] = ()  # the levels or columns behind those

    @property
    def raw(self) -> Indices:
        return self.design.raw_index[self.positions]

    @property
    def aliased(self) -> tuple[str, ...]:
        if len(self.positions) == len(self.design.names):
            return ()
        known = {*self.positions.tolist(), *self.fixed}
        return tuple(name for k, name in enumerate(self.design.names) if k not in known)

    def spread(self, beta: Floats) -> Floats:
        raw = np.zeros(self.basis.layout.n_raw)
        raw[self.raw] = beta
        return raw

    def uncentre(self, values: Floats) -> Floats:
        """Along the first axis, for estimated coefficients only."""
        raw, centres = self.raw, self.basis.centres
        dense = np.flatnonzero((raw > 0) & (raw <= len(centres)))
        absorbs = np.zeros(self.basis.layout.n_raw, bool)
        absorbs[self.constant] = True
        values = values.copy()
        values[absorbs[raw]] -= centres[raw[dense] - 1] @ values[dense]
        return values

    def for_user(self, beta: Floats) -> Floats:
        """Along the first axis, in the order of design.names, with NaN where aliased."""
        coef = np.full((len(self.design.names), *beta.shape[1:]), np.nan)
        coef[self.positions] = self.uncentre(beta)
        for position, value in self.fixed.items():
            coef[position] = value
        return coef

    def notes(self) -> list[str]:
        notes = []
        if self.separated:
            notes.append(
                f"Every response is zero for {listing(self.separated)}, so the mean there is 0. "
                "All other figures are as if those rows were absent."
            )
        if self.aliased:
            notes.append(
                "These coefficients are aliased (collinear with others, or without rows) and "
                f"are NaN: {listing(self.aliased)}."
            )
            if np.abs(self.design.centres).max(initial=0) > FAR_FROM_ZERO:
                notes[-1] += " Centre a covariate that is far from zero before multiplying it."
        return notes
