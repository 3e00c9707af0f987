"""A model made ready for the optimiser: its usable rows and its estimable coefficients.

`Problem.of`, `centred` and `without_aliased` depend on the design alone, so `with_rows` can hand
their result to another response. `without_separated` then depends on the response.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from cytweedie._kernels.messages import DesignSums
from cytweedie._kernels.requests import Sum
from cytweedie._kernels.threads import serial_blas
from cytweedie.data.chunk import Floats, Rows
from cytweedie.design import Design
from cytweedie.display import listing
from cytweedie.errors import NotEstimableError
from cytweedie.solver import identify
from cytweedie.solver.arrowhead import ArrowheadMatrix
from cytweedie.solver.coefficients import CoefficientMap
from cytweedie.solver.identify import NullProbe, RemainingRows, Separation
from cytweedie.solver.log_phi import ConstantLogPhi, VaryingLogPhi, dispersion_rows, reweighted
from cytweedie.solver.penalty import Penalty
from cytweedie.solver.sums import (
    ActiveColumns,
    DataSummary,
    GramLayout,
    Indices,
    LinearPredictor,
    summarise,
)

# Means err by about 3e-16 over a column's remainder, so at this one they keep six digits.
DROWNED = 1e-9
# The information on the coefficients of log phi is dense, as is that between them and the mean's.
# These limits keep a factorisation under a second, and one answer of a pass under 128 MB.
MOST_DISPERSION_COEFFICIENTS = 2000
MOST_CROSS_PRODUCTS = 1 << 24
SHARED_BY_BLAS = 16  # coefficients; with fewer, OpenBLAS leaves its threads asleep
WORTH_BLAS_THREADS = 1e9  # multiplications in a factorisation, or about 20 ms


@dataclass(frozen=True)
class Problem:
    rows: Rows
    summary: DataSummary
    active: ActiveColumns
    coefficients: CoefficientMap
    penalty: Penalty | None = None
    dispersion: Problem | None = None  # whose coefficients are those of log phi
    is_settled: bool = False  # whether the rows' weights and `penalty` stand for a joint fit's

    @property
    def design(self) -> Design:
        return self.coefficients.design

    @property
    def linear(self) -> LinearPredictor:
        return self.coefficients.linear

    @property
    def is_joint(self) -> bool:
        """Whether it has more parameters of variance to estimate than one phi."""
        design = self.design
        return not self.is_settled and (bool(design.penalties) or design.dispersion is not None)

    @property
    def has_random_levels(self) -> bool:
        return any(term.is_random for term in self.design.penalties)

    @property
    def needs_p_below_2(self) -> bool:
        """Only there can a response be zero, or be the sum of a count of claims."""
        return self.summary.positive < self.summary.count or self.design.has_counts

    def expected_sums(self, p: float, beta: Floats) -> DesignSums:
        """One pass, for the deviance, the scores and the expected information."""
        request = self.linear.request(Sum.EXPECTED, p, self.active.to_raw(beta))
        return self.linear.add_up(self.rows, [request])[0]

    def density(self, method: str) -> str:
        return "counts" if self.design.has_counts else method

    @cached_property
    def penalties(self) -> Floats:
        """The diagonal of each of the design's penalties, as a column."""
        design = self.design
        own = [(term.positions, row) for term in design.penalties for row in term.diagonals]
        diagonals = np.zeros((len(design.names), len(own)))
        for j, (positions, row) in enumerate(own):
            diagonals[positions, j] = row
        return diagonals[self.active.positions]

    @cached_property
    def inverse_penalties(self) -> Floats:
        return 1 / np.where(self.penalties > 0, self.penalties, np.inf)

    @property
    def n_unpenalised(self) -> int:
        if not self.design.penalties:
            return len(self.active.raw)
        return int(np.count_nonzero(~self.penalties.any(axis=1)))

    def middling_lambdas(self, p: float) -> Floats:
        """At phi = 1 and a constant mean, these halve each penalty's median coefficient."""
        summary, link = self.summary, self.linear.link
        mean = summary.y.total / summary.total_weight
        weight = (
            summary.total_weight / summary.stored * mean ** (2 - p - 2 * link) / (link or 1) ** 2
        )
        ratios = self.active.diagonal(summary.every_row) * self.inverse_penalties.T
        return weight * np.array([np.median(x[x > 0]) if x.any() else 1.0 for x in ratios])

    @cached_property
    def log_phi(self) -> ConstantLogPhi:
        own = self.dispersion
        if own is None:
            return ConstantLogPhi(self.summary)
        columns = (own.linear, own.active, own.coefficients.constant)
        return VaryingLogPhi(own.rows, own.summary, *columns, (self.linear, self.active))

    def settled(self, theta: Floats) -> Problem:
        """The plain problem that is left once the parameters of variance are given.

        Its phi is the rows' geometric mean. Its summary is still that of the prior weights.
        """
        gamma, rho = np.split(theta, [len(self.log_phi.average)])
        log_phi, rows = float(self.log_phi.average @ gamma), self.rows
        if self.dispersion is not None:
            args = (self.dispersion.linear, self.dispersion.active.to_raw(gamma), log_phi)
            rows = rows.map(reweighted, *args)
            if isinstance(rows, RemainingRows):
                rows = replace(rows, whole=rows.whole.map(reweighted, *args))
        penalty = Penalty(self.penalties @ np.exp(rho + log_phi)) if len(rho) else None
        return replace(self, rows=rows, penalty=penalty, is_settled=True)

    @staticmethod
    def of(design: Design, rows: Rows, link: float, constant: Indices | None = None) -> Problem:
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
        """Centre after all, if that is needed and the user's own columns stand for an intercept.

        A full set of dummies, or a column of ones, can absorb the centring as an intercept does.
        Such a set is sought greedily, from each indicator in turn, among the later indicators.
        """
        design, active, sums = self.design, self.active, self.summary.every_row
        if len(self.coefficients.constant) or not design.n_dense:
            return self
        gram, totals = self._determining, self.linear.layout.totals(sums)[active.raw]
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
                return Problem.of(design, self.rows, self.linear.link, active.raw[group])
        return self

    def with_rows(self, rows: Rows) -> Problem:
        """The same columns, already centred and of full rank, with other responses or rows."""
        return replace(self, rows=rows, summary=rows.reduce(summarise, self.linear))

    def with_ridge(self, ridge: float) -> Problem:
        """A penalty determines every coefficient, so none is dropped."""
        design, active = self.design, self.active
        if self.coefficients.constant.any():  # centring would move penalised coefficients
            uncentred = Problem.of(design, self.rows, self.linear.link, np.array([], np.intp))
            return uncentred.with_ridge(ridge)
        to_user = design.to_user
        if to_user is not None:
            to_user = sparse.csr_array(to_user)[active.positions][:, active.positions]
        diagonal = ridge * self.summary.total_weight * (active.raw != 0)
        return replace(self, penalty=Penalty(diagonal, to_user))

    def without_aliased(self) -> Problem:
        reduced, probe = self._of_full_rank()
        if probe is None:
            return self
        return replace(reduced, coefficients=replace(reduced.coefficients, aliasing=probe))

    def _of_full_rank(self, squares: Floats | None = None) -> tuple[Problem, NullProbe | None]:
        """With a probe for what was given up. `squares` is as in `identify.null_vectors`."""
        layout, sums, active = self.linear.layout, self.summary.every_row, self.active
        gram = self._determining
        if gram.is_regular() or not (basis := identify.null_vectors(gram, squares)).shape[1]:
            return self, None
        probe = identify.make_probe(basis, active, self.rows, self.linear, self.summary.stored)
        constant = self.coefficients.constant
        dropped = identify.aliased(gram, active, layout, layout.totals(sums), constant)
        kept = np.sort(np.delete(active.positions, dropped))
        active = ActiveColumns(self.design, layout, kept)
        coefficients = replace(self.coefficients, positions=active.positions)
        return replace(self, active=active, coefficients=coefficients), probe

    def without_separated(self) -> Problem:
        """For a problem that has no aliased coefficients, and likewise returns none."""
        directions = self._separating_directions()
        if directions is None:
            return self
        rows: Any = self.rows
        if not isinstance(rows, RemainingRows):
            rows = RemainingRows(rows, rows, self.summary.every_row, rows.in_memory)
        rows = rows.map(identify.without_separated, self.linear, directions.sum(axis=1))
        reduced, probe = self.with_rows(rows)._of_full_rank(self._gram.diagonal())
        if probe is None:  # the direction was rounding error: the other rows determine it
            return self

        layout, design = self.linear.layout, self.design
        before, after = (
            layout.totals(problem.summary.every_row)[layout.category_starts[0] :]
            for problem in (self, reduced)
        )
        is_fixed = np.isin(np.arange(layout.n_raw), self._penalised_cells(), invert=True)
        before = before * is_fixed[layout.category_starts[0] :]
        labels = [label for category in design.categories for label in category.labels]
        cells = [labels[cell] for cell in np.flatnonzero((before > 0) & (after == 0))]
        coefficients = reduced.coefficients.with_separation(Separation(directions, probe), cells)
        lost = np.setdiff1d(self.active.positions, reduced.active.positions).tolist()
        coefficients = replace(
            coefficients,
            limits=dict.fromkeys(lost, math.nan) | coefficients.limits,
            n_separated=coefficients.n_separated + self.summary.count - reduced.summary.count,
        )
        return replace(reduced, coefficients=coefficients).without_separated()

    def _separating_directions(self) -> sparse.csr_array | None:
        """None at once if the positive responses have full rank. All-zero cells need no search."""
        summary, layout, active = self.summary, self.linear.layout, self.active
        if summary.positive == summary.count:
            return None
        gram = self._with_penalties(active.matrix(summary.positive_rows))
        if gram.is_regular():
            return None
        cells = (layout.totals(summary.every_row) > 0) & (layout.totals(summary.positive_rows) == 0)
        cells[: layout.category_starts[0]] = cells[self._penalised_cells()] = False
        coded, constant = self.design.raw_index, self.coefficients.constant
        directions = identify.cell_directions(cells, layout, coded, constant)
        if directions is not None:
            return directions
        basis = identify.null_vectors(gram, self._gram.diagonal())
        return identify.search_directions(self.rows, self.linear, active, basis)

    def is_small(self, step: Floats, tolerance: float) -> bool:
        """Whether a step's mean square change in log mu, with every row alike, is within this.

        The likelihood cannot tell: beside rows of far larger weight or mean, it hardly notices the
        others, whose means can still be far from their estimates when it has stopped rising.
        """
        summary, link = self.summary, self.linear.link
        if link:
            # eta = mu^k. Small means count in the geometric mean, but so do tiny responses, so it
            # may sharpen the test by at most four digits, which rounding error still allows.
            eta = max(summary.y.total / summary.total_weight, -summary.y.low) ** link
            if summary.y.low >= 0:
                geometric = link * summary.log_y.total / summary.positive - math.log(eta)
                eta *= max(math.exp(min(geometric, 0)), 1e-4)
            step = step / (link * eta)
        return bool(self._gram.quadratic_form(step) <= tolerance * summary.stored)

    def require_precision(self, remainder: float, p: float) -> None:
        """Refuse if weighting has drowned some column, whose `remainder` in X'WX is this."""
        summary = self.summary
        if remainder > DROWNED or self.penalty is not None:
            return
        # Above p = 2, a fit may rightly give up on rows, whose working weights then vanish.
        if p > 2 and summary.log_weight.low - summary.log_weight.high > math.log(DROWNED):
            return
        factor = self._gram.factor()
        if factor is not None and remainder < DROWNED * factor.least_remainder(self._gram):
            raise ValueError(
                "some rows' weights, or means, are so much larger than others' that the others' "
                "means are lost in rounding error; fit them apart, or make the heaviest rows the "
                "base level"
            )

    @cached_property
    def _gram(self) -> ArrowheadMatrix:
        return self.active.matrix(self.summary.every_row)

    @cached_property
    def _determining(self) -> ArrowheadMatrix:
        return self._with_penalties(self._gram)

    def _with_penalties(self, gram: ArrowheadMatrix) -> ArrowheadMatrix:
        """A penalty determines its coefficients, so only the others can be aliased or infinite."""
        if not self.design.penalties:
            return gram
        return gram.plus_diagonal(self.penalties.any(axis=1) * (1 + self._gram.diagonal()))

    def _penalised_cells(self) -> Indices:
        return self.active.raw[self.penalties.any(axis=1)]

    def cold_starts(self) -> Iterator[Floats]:
        """Coefficients that give a constant mean, then ever larger ones in case it is invalid."""
        summary, link, raw = self.summary, self.linear.link, self.active.raw
        if len(self.coefficients.constant):
            one = np.zeros(self.linear.layout.n_raw)
            one[self.coefficients.constant] = 1
            one = one[raw]
        else:
            # Least squares for the constant. The ridge only lets a penalised, singular design pass.
            gram = self._determining.plus_diagonal(1e-10 * self._gram.diagonal() + 1e-300)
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
        for attempt in range(8):  # the last is 16,000 times the first, beyond any useful start
            yield one * (level + (4**attempt - 1) * (target + abs(level)))


def _constant_columns(design: Design, layout: GramLayout) -> Indices:
    """The intercept, or else a category that has a coefficient for every cell."""
    coded = np.zeros(layout.n_raw, bool)
    coded[design.raw_index] = True
    for term in design.penalties:
        coded[design.raw_index[term.positions]] = False
    groups = [slice(0, 1), *map(layout.cells, range(len(design.categories)))]
    whole = next((group for group in groups if coded[group].all()), slice(0, 0))
    return np.arange(whole.start, whole.stop)


def threads_for(design: Design) -> AbstractContextManager[None]:
    """In which to fit it. BLAS keeps its own threads only where they would pay."""
    size = len(design.names)
    if size < SHARED_BY_BLAS:
        return nullcontext()
    levels = max((len(category.labels) for category in design.categories), default=0)
    return serial_blas if size * (size - levels) ** 2 < WORTH_BLAS_THREADS else nullcontext()


class Model:
    """A design with its rows, and the problems that they pose."""

    def __init__(self, design: Design, rows: Rows, link: float) -> None:
        self.design = design
        self.rows = rows
        self.link = link

    def with_response(self, rows: Rows) -> Model:
        """For the same covariates, whose layout and aliasing need not be worked out again."""
        model = Model(self.design, rows, self.link)
        model.whole = model._identified = self._identified.with_rows(rows)
        if self._identified is not self.whole:
            model.whole = self.whole.with_rows(rows)
        return model

    @cached_property
    def whole(self) -> Problem:
        return Problem.of(self.design, self.rows, self.link)

    @cached_property
    def _identified(self) -> Problem:
        problem = self.whole.centred().without_aliased()
        if self.design.dispersion is None:
            return problem
        return replace(problem, dispersion=self._dispersion(self.design.dispersion))

    def _dispersion(self, design: Design) -> Problem:
        """The coefficients of log phi, if they all have finite estimates."""
        size = len(design.names)
        if size > min(MOST_DISPERSION_COEFFICIENTS, MOST_CROSS_PRODUCTS / self.whole.active.n_raw):
            raise ValueError(
                f"the dispersion model has {size:,} coefficients; the limit is "
                f"{MOST_DISPERSION_COEFFICIENTS:,}, and {MOST_CROSS_PRODUCTS:,} for their number "
                "times the mean's. Merge levels or drop terms"
            )
        problem = Problem.of(design, self.rows.map(dispersion_rows), 0.0).centred()
        problem = problem.without_aliased()
        if not len(problem.coefficients.constant):
            raise ValueError(
                "the dispersion model needs an intercept, or a coefficient for every level of a "
                "category: otherwise the fit would depend on the units of the response"
            )
        # Zeros alone are ever more likely as their phi grows, just as when their mean falls.
        if separated := problem.without_separated().coefficients.separated:
            raise NotEstimableError(
                f"{self.design.response} is never positive for {listing(separated)} of the "
                "dispersion model, so phi has no finite estimate there; merge levels or drop terms"
            )
        return problem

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
        self._check_options(p, ridge)
        if ridge:
            return self.whole.with_ridge(ridge)
        has_either_sign = summary.y.low < 0 or (p == 0 and self.link == 1)
        return self._identified if has_either_sign else self._finite

    def _check_options(self, p: float, ridge: float) -> None:
        design = self.design
        if design.has_counts and not 1 < p < 2:
            raise ValueError(f"p must be between 1 and 2 with counts, not {p!r}")
        if not (design.penalties or design.dispersion is not None):
            return
        option = "s(), te() or re()" if design.penalties else "a dispersion model"
        if ridge:
            raise ValueError(f"a ridge cannot be combined with {option}; use one or the other")
        if p <= 1:
            raise ValueError(f"p must be above 1 with {option}, not {p!r}")

    def estimable(self, p: float, ridge: float = 0.0) -> Problem:
        """The same, if it leaves any variation from which to estimate phi."""
        problem = self.problem(p, ridge)
        summary, rank = problem.summary, problem.n_unpenalised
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
        return bool(problem.coefficients.separations)
