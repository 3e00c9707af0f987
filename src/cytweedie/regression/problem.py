"""A model made ready for the optimiser: its usable rows and its estimable coefficients."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from cytweedie.display import listing
from cytweedie.regression import separation
from cytweedie.regression.aliasing import aliased
from cytweedie.regression.census import Census, take_census
from cytweedie.regression.chunk import Floats
from cytweedie.regression.coefficients import Coefficients
from cytweedie.regression.design import Design
from cytweedie.regression.rows import Rows
from cytweedie.regression.sums import Basis, Indices, Layout, Selection


@dataclass(frozen=True)
class Problem:
    rows: Rows
    census: Census
    selection: Selection
    coefficients: Coefficients
    penalty: Floats | None = None  # the diagonal that a ridge adds to X'WX

    @property
    def basis(self) -> Basis:
        return self.coefficients.basis

    @staticmethod
    def survey(design: Design, rows: Rows, link: float, constant: Indices | None = None) -> Problem:
        """With every coefficient and every row. Centring needs `constant` columns to absorb it."""
        layout = Layout(design)
        constant = _constant_columns(design, layout) if constant is None else constant
        centres = design.centres if len(constant) else np.zeros(design.n_dense)
        if constant.any():
            centres = np.where(np.isin(1 + np.arange(design.n_dense), constant), 0, centres)
        basis = Basis(layout, centres, link)
        selection = Selection(design, layout, np.arange(len(design.names)))
        census = rows.reduce(take_census, basis)
        counts = layout.totals(census.every_row)
        unseen = {
            k: tuple(np.flatnonzero(counts[layout.cells(k)] == 0).tolist())
            for k in layout.category_order
            if not counts[layout.cells(k)].all()
        }
        coefficients = Coefficients(design, basis, selection.positions, constant, unseen)
        return Problem(rows, census, selection, coefficients)

    def centred(self) -> Problem:
        """Centre after all, if that is needed and the user's own columns stand for an intercept."""
        design, selection, sums = self.coefficients.design, self.selection, self.census.every_row
        if len(self.coefficients.constant) or not design.n_dense:
            return self
        gram, totals = selection.matrix(sums), self.basis.layout.totals(sums)[selection.raw]
        if gram.is_regular():
            return self
        r = len(gram.corner)
        indicators = np.flatnonzero(((gram.diagonal() == totals) & (totals > 0))[:r])
        for first in range(len(indicators)):
            # Indicators that never overlap, and cover every row, add up to 1.
            group: list[int] = []
            for column in indicators[first:].tolist():
                if not gram.corner[column, group].any():
                    group.append(column)
            squares = gram.corner[np.ix_(group, group)].sum()
            if squares == totals[group].sum() == self.census.stored:
                return Problem.survey(design, self.rows, self.basis.link, selection.raw[group])
        return self

    def with_ridge(self, ridge: float) -> Problem:
        """A penalty determines every coefficient, so none is dropped."""
        if self.coefficients.constant.any():  # centring would move penalised coefficients
            design, link = self.coefficients.design, self.basis.link
            return Problem.survey(design, self.rows, link, np.array([], np.intp)).with_ridge(ridge)
        return replace(self, penalty=ridge * self.census.mass * (self.selection.raw != 0))

    def without_aliased(self) -> Problem:
        layout, sums = self.basis.layout, self.census.every_row
        gram = self.selection.matrix(sums)
        if gram.is_regular():
            return self
        constant = self.coefficients.constant
        dropped = aliased(gram, self.selection, layout, layout.totals(sums), constant)
        kept = np.sort(np.delete(self.selection.positions, dropped))
        selection = Selection(self.coefficients.design, layout, kept)
        coefficients = replace(self.coefficients, positions=selection.positions)
        return replace(self, selection=selection, coefficients=coefficients)

    def without_separated(self) -> Problem:
        """For a problem that has no aliased coefficients, and likewise returns none."""
        if self.census.positive == self.census.count:
            return self
        direction = separation.find_direction(self.rows, self.basis, self.census, self.selection)
        if direction is None:
            return self
        rows = self.rows.map(separation.without_separated, self.basis, direction)
        census = rows.reduce(take_census, self.basis)
        if census.stored == self.census.stored:
            return self
        reduced = replace(self, rows=rows, census=census).without_aliased()
        coefficients = self._after_separation(reduced, direction)
        return replace(reduced, coefficients=coefficients).without_separated()

    def _after_separation(self, reduced: Problem, direction: Floats) -> Coefficients:
        """A column left without rows goes to infinity. Any other that is lost is the new base."""
        before, layout = self.coefficients, self.basis.layout
        design = before.design
        squares = self.selection.spread(self.selection.matrix(reduced.census.every_row).diagonal())
        totals = layout.totals(reduced.census.every_row)
        n_dense, centres, stored = design.n_dense, self.basis.centres, reduced.census.stored
        squares[1 : n_dense + 1] += centres * (2 * totals[1 : n_dense + 1] + stored * centres)
        noise = np.zeros(layout.n_raw)
        noise[1 : n_dense + 1] = 1e-12 * stored * centres**2
        towards_zero = -math.inf if self.basis.link >= 0 else math.inf
        fixed, emptied = dict(before.fixed), []
        for position in np.setdiff1d(before.positions, reduced.coefficients.positions).tolist():
            raw = design.raw_index[position]
            fixed[position] = 0.0
            if squares[raw] <= noise[raw]:
                fixed[position] = towards_zero * (-1 if direction[raw] > 0 else 1)
                emptied.append(design.names[position])
        labels = [label for category in design.categories for label in category.labels]
        first = layout.category_starts[0]
        lost = (layout.totals(self.census.every_row)[first:] > 0) & (totals[first:] == 0)
        moving = np.abs(direction[design.raw_index]) > 1e-6 * np.abs(direction).max()
        combination = [design.names[k] for k in np.flatnonzero(moving)]
        names = (
            [labels[cell] for cell in np.flatnonzero(lost)]
            or emptied
            or [f"the rows picked out by {listing(combination)}"]
        )
        return replace(
            reduced.coefficients,
            fixed=fixed,
            directions=(*before.directions, direction),
            separated=(*before.separated, *names),
        )

    def cold_starts(self) -> Iterator[Floats]:
        """Coefficients that give a constant mean, then ever larger ones in case it is invalid."""
        census, link, raw = self.census, self.basis.link, self.selection.raw
        if len(self.coefficients.constant):
            one = np.zeros(self.basis.layout.n_raw)
            one[self.coefficients.constant] = 1
            one = one[raw]
        else:
            gram = self.selection.matrix(census.every_row)
            gram = gram.plus_diagonal(1e-10 * gram.diagonal() + 1e-300)
            fitted = gram.solve(self.selection.scores(census.every_row))
            one = np.zeros(len(raw)) if fitted is None else fitted[:, 0]
        mean, offset = census.y.total / census.mass, census.offset.total / census.mass
        mean = mean if mean > 0 else max(census.y.high, -census.y.low) or 1.0
        if link == 0:
            yield one * (math.log(mean) - offset)
            return
        target = mean**link
        level = max(target - offset, 0.5 * target - census.offset.low)
        for attempt in range(8):
            yield one * (level + (4**attempt - 1) * (target + abs(level)))


def _constant_columns(design: Design, layout: Layout) -> Indices:
    """The intercept, or else a category that has a coefficient for every cell."""
    coded = np.zeros(layout.n_raw, bool)
    coded[design.raw_index] = True
    groups = [slice(0, 1), *map(layout.cells, range(len(design.categories)))]
    whole = next((group for group in groups if coded[group].all()), slice(0, 0))
    return np.arange(whole.start, whole.stop)
