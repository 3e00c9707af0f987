"""A model made ready for the optimiser: its usable rows and its estimable coefficients."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from cytweedie.data.chunk import Floats, Rows
from cytweedie.design import Design
from cytweedie.display import listing
from cytweedie.errors import NotEstimableError
from cytweedie.solver import identify
from cytweedie.solver.arrowhead import ArrowheadMatrix
from cytweedie.solver.identify import aliased
from cytweedie.solver.sums import (
    ActiveColumns,
    DataSummary,
    GramLayout,
    Indices,
    LinearPredictor,
    summarise,
)

# A product with a covariate this large can be collinear with its other factor, to rounding.
FAR_FROM_ZERO = 1e5


@dataclass(frozen=True)
class CoefficientMap:
    """How the optimiser's coefficients, of centred columns, relate to the user's. Holds no rows."""

    design: Design
    linear: LinearPredictor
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

    def to_raw(self, beta: Floats) -> Floats:
        raw = np.zeros(self.linear.layout.n_raw)
        raw[self.raw] = beta
        return raw

    def uncentre(self, values: Floats) -> Floats:
        """Along the first axis, for estimated coefficients only."""
        raw, centres = self.raw, self.linear.centres
        dense = np.flatnonzero((raw > 0) & (raw <= len(centres)))
        absorbs = np.zeros(self.linear.layout.n_raw, bool)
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


@dataclass(frozen=True)
class Penalty:
    """beta' S beta / 2, added to half the deviance. A ridge has a diagonal S."""

    diagonal: Floats

    def value(self, beta: Floats) -> float:
        return 0.5 * float(beta @ self.gradient(beta))

    def gradient(self, beta: Floats) -> Floats:
        return self.diagonal * beta

    def added_to(self, information: ArrowheadMatrix) -> ArrowheadMatrix:
        return information.plus_diagonal(self.diagonal)


@dataclass(frozen=True)
class Problem:
    rows: Rows
    summary: DataSummary
    active: ActiveColumns
    coefficients: CoefficientMap
    penalty: Penalty | None = None

    @property
    def linear(self) -> LinearPredictor:
        return self.coefficients.linear

    @staticmethod
    def survey(design: Design, rows: Rows, link: float, constant: Indices | None = None) -> Problem:
        """With every coefficient and every row. Centring needs `constant` columns to absorb it."""
        layout = GramLayout(design)
        constant = _constant_columns(design, layout) if constant is None else constant
        centres = design.centres if len(constant) else np.zeros(design.n_dense)
        if constant.any():
            centres = np.where(np.isin(1 + np.arange(design.n_dense), constant), 0, centres)
        linear = LinearPredictor(layout, centres, link)
        active = ActiveColumns(design, layout, np.arange(len(design.names)))
        summary = rows.reduce(summarise, linear)
        counts = layout.totals(summary.every_row)
        unseen = {
            k: tuple(np.flatnonzero(counts[layout.cells(k)] == 0).tolist())
            for k in layout.category_order
            if not counts[layout.cells(k)].all()
        }
        coefficients = CoefficientMap(design, linear, active.positions, constant, unseen)
        return Problem(rows, summary, active, coefficients)

    def centred(self) -> Problem:
        """Centre after all, if that is needed and the user's own columns stand for an intercept."""
        design, active, sums = self.coefficients.design, self.active, self.summary.every_row
        if len(self.coefficients.constant) or not design.n_dense:
            return self
        gram, totals = active.matrix(sums), self.linear.layout.totals(sums)[active.raw]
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
            if squares == totals[group].sum() == self.summary.stored:
                return Problem.survey(design, self.rows, self.linear.link, active.raw[group])
        return self

    def with_ridge(self, ridge: float) -> Problem:
        """A penalty determines every coefficient, so none is dropped."""
        if self.coefficients.constant.any():  # centring would move penalised coefficients
            design, link = self.coefficients.design, self.linear.link
            return Problem.survey(design, self.rows, link, np.array([], np.intp)).with_ridge(ridge)
        return replace(
            self, penalty=Penalty(ridge * self.summary.total_weight * (self.active.raw != 0))
        )

    def without_aliased(self) -> Problem:
        layout, sums = self.linear.layout, self.summary.every_row
        gram = self.active.matrix(sums)
        if gram.is_regular():
            return self
        constant = self.coefficients.constant
        dropped = aliased(gram, self.active, layout, layout.totals(sums), constant)
        kept = np.sort(np.delete(self.active.positions, dropped))
        active = ActiveColumns(self.coefficients.design, layout, kept)
        coefficients = replace(self.coefficients, positions=active.positions)
        return replace(self, active=active, coefficients=coefficients)

    def without_separated(self) -> Problem:
        """For a problem that has no aliased coefficients, and likewise returns none."""
        if self.summary.positive == self.summary.count:
            return self
        direction = identify.find_direction(self.rows, self.linear, self.summary, self.active)
        if direction is None:
            return self
        rows = self.rows.map(identify.without_separated, self.linear, direction)
        summary = rows.reduce(summarise, self.linear)
        if summary.stored == self.summary.stored:
            return self
        reduced = replace(self, rows=rows, summary=summary).without_aliased()
        coefficients = self._after_separation(reduced, direction)
        return replace(reduced, coefficients=coefficients).without_separated()

    def _after_separation(self, reduced: Problem, direction: Floats) -> CoefficientMap:
        """A column left without rows goes to infinity. Any other that is lost is the new base."""
        before, layout = self.coefficients, self.linear.layout
        design = before.design
        squares = self.active.to_raw(self.active.matrix(reduced.summary.every_row).diagonal())
        totals = layout.totals(reduced.summary.every_row)
        n_dense, centres, stored = design.n_dense, self.linear.centres, reduced.summary.stored
        squares[1 : n_dense + 1] += centres * (2 * totals[1 : n_dense + 1] + stored * centres)
        noise = np.zeros(layout.n_raw)
        noise[1 : n_dense + 1] = 1e-12 * stored * centres**2
        towards_zero = -math.inf if self.linear.link >= 0 else math.inf
        fixed, emptied = dict(before.fixed), []
        for position in np.setdiff1d(before.positions, reduced.coefficients.positions).tolist():
            raw = design.raw_index[position]
            fixed[position] = 0.0
            if squares[raw] <= noise[raw]:
                fixed[position] = towards_zero * (-1 if direction[raw] > 0 else 1)
                emptied.append(design.names[position])
        labels = [label for category in design.categories for label in category.labels]
        first = layout.category_starts[0]
        lost = (layout.totals(self.summary.every_row)[first:] > 0) & (totals[first:] == 0)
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
        summary, link, raw = self.summary, self.linear.link, self.active.raw
        if len(self.coefficients.constant):
            one = np.zeros(self.linear.layout.n_raw)
            one[self.coefficients.constant] = 1
            one = one[raw]
        else:
            gram = self.active.matrix(summary.every_row)
            gram = gram.plus_diagonal(1e-10 * gram.diagonal() + 1e-300)
            fitted = gram.solve(self.active.scores(summary.every_row))
            one = np.zeros(len(raw)) if fitted is None else fitted[:, 0]
        mean, offset = (
            summary.y.total / summary.total_weight,
            summary.offset.total / summary.total_weight,
        )
        mean = mean if mean > 0 else max(summary.y.high, -summary.y.low) or 1.0
        if link == 0:
            yield one * (math.log(mean) - offset)
            return
        target = mean**link
        level = max(target - offset, 0.5 * target - summary.offset.low)
        for attempt in range(8):
            yield one * (level + (4**attempt - 1) * (target + abs(level)))


def _constant_columns(design: Design, layout: GramLayout) -> Indices:
    """The intercept, or else a category that has a coefficient for every cell."""
    coded = np.zeros(layout.n_raw, bool)
    coded[design.raw_index] = True
    groups = [slice(0, 1), *map(layout.cells, range(len(design.categories)))]
    whole = next((group for group in groups if coded[group].all()), slice(0, 0))
    return np.arange(whole.start, whole.stop)


class Model:
    """A design with its rows, and the problems that they pose."""

    def __init__(self, design: Design, rows: Rows, link: float) -> None:
        self.design = design
        self.rows = rows
        self.link = link

    @cached_property
    def whole(self) -> Problem:
        return Problem.survey(self.design, self.rows, self.link)

    @cached_property
    def _identified(self) -> Problem:
        return self.whole.centred().without_aliased()

    @cached_property
    def _finite(self) -> Problem:
        return self._identified.without_separated()

    def problem(self, p: float, ridge: float = 0.0) -> Problem:
        """The problem that has a unique, finite solution at this power."""
        summary, response = self.whole.summary, self.design.response
        if math.isnan(p):
            raise ValueError("p is nan")
        if not 0 <= ridge < math.inf:
            raise ValueError(f"ridge is {ridge!r}: it must be finite and not negative")
        if summary.negative_y and p > 0:
            raise ValueError(summary.negative_y)
        if summary.y.high <= 0 and not (p == 0 and self.link == 1):
            raise NotEstimableError(
                f"every value of {response} is zero" + (" or negative" if summary.y.low < 0 else "")
            )
        if p >= 2 and summary.positive < summary.count:
            raise ValueError(
                f"{response} is zero in {summary.count - summary.positive:.0f} rows, "
                f"which is impossible at p = {p!r}; zeros need p below 2"
            )
        if ridge:
            return self.whole.with_ridge(ridge)
        has_either_sign = summary.y.low < 0 or (p == 0 and self.link == 1)
        return self._identified if has_either_sign else self._finite

    def estimable(self, p: float, ridge: float = 0.0) -> Problem:
        """The same, if it leaves any variation from which to estimate phi."""
        problem = self.problem(p, ridge)
        summary, rank = problem.summary, len(problem.active.raw)
        if summary.y.low == summary.y.high and summary.offset.low == summary.offset.high:
            raise NotEstimableError(
                f"the values of {self.design.response} "
                "are all equal" + (" where the mean is not zero" if self._lost(problem) else "")
            )
        if min(summary.stored, summary.count) <= rank and not ridge:
            raise NotEstimableError(
                f"there are as many coefficients as rows ({rank})"
                + (" whose mean is not zero" if self._lost(problem) else "")
                + (", counted by their frequencies" if summary.count < summary.stored else "")
            )
        return problem

    @staticmethod
    def _lost(problem: Problem) -> bool:
        return bool(problem.coefficients.directions)
