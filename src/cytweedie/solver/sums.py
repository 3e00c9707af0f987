"""Requests for sums over a model's rows, and their answers."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import accumulate
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special

from cytweedie._kernels import passes
from cytweedie._kernels.interface import WIDEST
from cytweedie._kernels.messages import Request
from cytweedie._kernels.requests import CONSTANT_LANE, SCALARS, Sum
from cytweedie.data.chunk import Chunk, Columns, Floats, Rows
from cytweedie.design import Design
from cytweedie.distribution.density import logpdf
from cytweedie.distribution.recording import Recording
from cytweedie.progress import tick
from cytweedie.solver.arrowhead import ArrowheadMatrix

NAMED_LINKS = {"log": 0.0, "identity": 1.0, "sqrt": 0.5, "inverse": -1.0}


def link_exponent(link: str | float) -> float:
    """A power link is held as its exponent k: mu^k is linear, and k = 0 means log."""
    if isinstance(link, str) and link in NAMED_LINKS:
        return NAMED_LINKS[link]
    if isinstance(link, Real) and math.isfinite(link):
        return float(link)
    raise ValueError(
        f"link must be one of {list(NAMED_LINKS)} or a number k for mu^k, not {link!r}"
    )


def link_name(k: float) -> str:
    return next((name for name, value in NAMED_LINKS.items() if value == k), f"mu^{k:g}")


def inverse_link(eta: Floats, k: float, out: Floats | None = None) -> Floats:
    """NaN where no mean has this linear predictor, except under the identity link."""
    if k == 1:
        return eta
    with np.errstate(over="ignore", divide="ignore"):
        return np.exp(eta, out) if k == 0 else np.where(eta < 0, np.nan, np.abs(eta) ** (1 / k))


Indices: TypeAlias = NDArray[np.intp]

ALWAYS_ZERO = SCALARS - 1
# With no more coefficients than this, eliminating a category first costs more in numpy's calls
# than it saves in the factorisation.
FEW_LEVELS = 48
SLICE_ROWS = 1 << 17  # keeps numpy's temporary arrays to a megabyte each


class GramLayout:
    """Where the compiled pass puts each product of two raw columns; design.pxi describes it."""

    def __init__(self, design: Design) -> None:
        cells = [len(category.labels) for category in design.categories]
        self.n_dense = design.n_dense
        n_numeric = 1 + design.n_dense + design.n_sparse
        self.category_starts = list(accumulate(cells, initial=n_numeric))
        self.n_raw = self.category_starts[-1]
        self.category_order = sorted(range(len(cells)), key=cells.__getitem__)
        self.dense_lanes = -(-(CONSTANT_LANE + 1 + design.n_dense) // WIDEST) * WIDEST
        first_free = self.dense_lanes + design.n_sparse
        lanes = list(accumulate((cells[k] for k in self.category_order[:-1]), initial=first_free))
        self.lanes = -(-lanes[-1] // WIDEST) * WIDEST
        self.first_lane = np.array(lanes[: len(cells)], np.int32)
        self.first_column = np.array([self.category_starts[k] for k in self.category_order], "i4")
        self.size = SCALARS + self.n_raw * self.lanes

    def cells(self, category: int) -> slice:
        return slice(self.category_starts[category], self.category_starts[category + 1])

    def totals(self, sums: Floats) -> Floats:
        """Each raw column's product with the constant."""
        return sums[SCALARS + CONSTANT_LANE :: self.lanes]

    def scores(self, sums: Floats) -> Floats:
        """Each raw column's."""
        return sums[SCALARS :: self.lanes]

    def exposures(self, every_row: Floats) -> Floats:
        """The weight in each raw column but the dense ones."""
        exposures = every_row[SCALARS + 1 :: self.lanes].copy()
        exposures[1 : 1 + self.n_dense] = 0
        return exposures

    def lanes_and_groups(self) -> tuple[Indices, Indices]:
        """Each raw column's lane, which also orders the columns, and the category that owns it."""
        lane = np.arange(CONSTANT_LANE, CONSTANT_LANE + self.n_raw)
        lane[1 + self.n_dense :] += self.dense_lanes - (CONSTANT_LANE + 1 + self.n_dense)
        group = np.full(self.n_raw, -1)
        for first, category in zip(self.first_lane.tolist(), self.category_order, strict=True):
            cells = self.cells(category)
            lane[cells] = np.arange(first, first + cells.stop - cells.start)
            group[cells] = category
        return lane, group


class ActiveColumns:
    """Some of a design's coefficients, ordered to make X'WX an `ArrowheadMatrix`."""

    def __init__(self, design: Design, layout: GramLayout, positions: Indices) -> None:
        lane, group = layout.lanes_and_groups()
        raw, r = design.raw_index[positions], len(positions)
        if layout.category_order:
            in_largest = group[raw] == layout.category_order[-1]
            if np.count_nonzero(in_largest) > FEW_LEVELS:
                order = np.argsort(in_largest, kind="stable")
                positions, raw, r = positions[order], raw[order], r - int(in_largest.sum())
        self.positions = positions  # in design.names
        self.raw = raw
        self.n_raw, self.size = layout.n_raw, layout.size
        start, lane, group = SCALARS + raw * layout.lanes, lane[raw[:r]], group[raw[:r]]
        # A product is in the row of the later column, in the lane of the earlier.
        corner = start[:r, None] + lane
        self._corner = np.where(lane[:, None] > lane, corner, corner.T)
        if layout.category_order:
            self._corner[(group[:, None] == group) & (group >= 0)] = ALWAYS_ZERO
            coded = np.flatnonzero(group >= 0)
            self._corner[coded, coded] = start[coded] + CONSTANT_LANE
        self._lanes, self._tail = lane, start[r:] + CONSTANT_LANE
        # Rows of the table that follow each other need no copying.
        is_run = r < len(raw) and bool((np.diff(raw[r:]) == 1).all())
        self._levels: Any = slice(raw[r], raw[-1] + 1) if is_run else raw[r:]
        self._scores = start[:, None] + (0, 1)
        self._no_levels = (np.empty((0, r)), np.empty(0))

    def _by_column(self, sums: Floats) -> Floats:
        return sums[SCALARS : self.size].reshape(self.n_raw, -1)

    def matrix(self, sums: Floats) -> ArrowheadMatrix:
        if not len(self._tail):
            return ArrowheadMatrix(sums.take(self._corner), *self._no_levels)
        cross = self._by_column(sums)[self._levels].take(self._lanes, axis=1)
        return ArrowheadMatrix(sums.take(self._corner), cross, sums.take(self._tail))

    def diagonal(self, sums: Floats) -> Floats:
        return np.concatenate([sums[self._corner.diagonal()], sums[self._tail]])

    def table(self, matrix: ArrowheadMatrix, size: int) -> Floats:
        """The adjoint of `matrix`: each entry goes to the place of its product among the sums."""
        table = np.bincount(self._corner.ravel(), matrix.corner.ravel(), size).astype(float)
        if len(self._tail):
            self._by_column(table)[self.raw[len(self._lanes) :, None], self._lanes] = (
                2 * matrix.cross
            )
            table[self._tail] += matrix.tail
        return table

    def scores(self, sums: Floats) -> Floats:
        """Two columns: the score, and its derivative in p."""
        return sums.take(self._scores)

    def to_raw(self, values: Floats) -> Floats:
        """One value for each raw column, zero for those that are not selected."""
        raw = np.zeros(self.n_raw if values.ndim == 1 else (self.n_raw, *values.shape[1:]))
        raw[self.raw] = values
        return raw


@dataclass(frozen=True)
class LinearPredictor:
    """What turns rows and raw coefficients into linear predictors. It holds no rows."""

    layout: GramLayout
    centres: Floats
    link: float

    def evaluate(self, columns: Columns, offset: Floats | None, raw: Floats) -> Floats:
        return passes.linear_predictor(columns, offset, self.layout, self.centres, raw)

    def add_up(
        self, rows: Rows, requests: list[Request], log_phi: LinearPredictor | None = None
    ) -> list[Any]:
        """Answer all the requests in one pass. messages.py describes the answers."""
        sums = rows.reduce(passes.add_sums, self.layout, self.centres, self.link, requests, log_phi)
        tick()
        return passes.named_answers(requests, sums)

    def request(self, kind: int, p: float = 0.0, raw: Floats | None = None) -> Request:
        """A request for `DesignSums` at these raw coefficients."""
        return Request(kind, p, self.layout.size, raw)

    def means(self, chunk: Chunk, raw: Floats) -> Floats:
        eta = self.evaluate(chunk.columns, chunk.offset, raw)
        return inverse_link(eta, self.link, out=eta)

    def matrix(self, columns: Columns, centred: bool = True) -> Any:
        """The raw columns as a sparse matrix."""
        from scipy import sparse

        n = columns.n_rows
        dense = np.column_stack([np.ones(n), *columns.dense])
        if centred:
            dense[:, 1:] -= self.centres
        parts = [sparse.csr_array(dense)] + ([] if columns.sparse is None else [columns.sparse])
        for codes, cells in zip(columns.codes, columns.cells, strict=True):
            parts.append(sparse.csr_array((np.ones(n), codes, np.arange(n + 1)), (n, cells)))
        return sparse.hstack(parts, format="csr")


def slices(chunk: Chunk) -> list[Chunk]:
    if len(chunk.y) <= SLICE_ROWS:
        return [chunk]
    return [chunk.take(slice(k, k + SLICE_ROWS)) for k in range(0, len(chunk.y), SLICE_ROWS)]


def counted(values: Floats, chunk: Chunk) -> Floats:
    """Each row's value as often as the row occurred."""
    return values if chunk.frequencies is None else values * chunk.frequencies


def row_logliks(
    chunk: Chunk, mu: Floats, phi: Any, p: float, density: Any, recording: Recording
) -> Floats:
    """`phi` is at weight 1, and `density` is a method or "counts"."""
    y, phi = chunk.y, phi if chunk.weights is None else phi / chunk.weights
    if recording.step:
        return recording.log_probability(y, mu, phi, p, recording.steps(chunk.weights))
    if density != "counts":
        return logpdf(y, mu, phi, p, method=density)
    # Poisson's probability of the count, times the gamma density of the sum of so many claims.
    rate, logliks = mu ** (2 - p) / (phi * (2 - p)), np.zeros(len(y))
    rows = np.flatnonzero(y)
    n, jumps = chunk.extra["counts"][rows], (y / (phi * (p - 1) * mu ** (p - 1)))[rows]
    shape = n * (2 - p) / (p - 1)
    logliks[rows] = n * np.log(rate[rows]) - special.gammaln(n + 1) - np.log(y[rows])
    logliks[rows] += shape * np.log(jumps) - jumps - special.gammaln(shape)
    return logliks - rate


@dataclass(frozen=True, slots=True)
class Range:
    """A quantity's extremes and its total over some rows."""

    low: float = math.inf
    high: float = -math.inf
    total: float = 0.0

    @staticmethod
    def of(values: Floats, counts: Floats | None = None) -> Range:
        if not len(values):
            return Range()
        total = (values if counts is None else values * counts).sum()
        return Range(float(values.min()), float(values.max()), float(total))

    def __add__(self, other: Range) -> Range:
        return Range(min(self.low, other.low), max(self.high, other.high), self.total + other.total)


@dataclass(frozen=True, slots=True)
class DataSummary:
    """What the first pass finds. Summaries of chunks add up."""

    stored: int  # rows
    left_out: int
    count: float  # of rows, with their frequencies
    positive: float  # likewise, where y > 0
    total_weight: float  # the sum of weight times frequency
    y: Range  # its total is weighted likewise, as is the offset's
    offset: Range
    log_y: Range  # these two are over positive responses, with their frequencies
    log_weight: Range
    every_row: Floats  # the sums of X'X
    positive_rows: Floats
    negative_y: str | None

    def __add__(self, other: DataSummary) -> DataSummary:
        added = (getattr(self, name) + getattr(other, name) for name in self.__slots__[:-1])
        return DataSummary(*added, self.negative_y or other.negative_y)  # type: ignore[call-arg]


def summarise(chunk: Chunk, linear: LinearPredictor) -> DataSummary:
    y, weights, frequencies = chunk.y, chunk.weights, chunk.frequencies
    mass = weights if frequencies is None else frequencies * (1 if weights is None else weights)
    positive = np.flatnonzero(y > 0)
    counts = None if frequencies is None else frequencies[positive]
    where = (linear.layout, linear.centres, linear.link)
    every_row = positive_rows = passes.add_sums(chunk, *where, [linear.request(Sum.EVERY_ROW)])
    if len(positive) < len(y):
        # A pass costs less than a copy, so only a small share of many rows is worth copying.
        part = chunk.take(positive) if len(y) > 4 * len(positive) + 1000 else chunk
        positive_rows = passes.add_sums(part, *where, [linear.request(Sum.POSITIVE_ROWS)])
    return DataSummary(
        stored=len(y),
        left_out=chunk.left_out,
        count=float(len(y) if frequencies is None else frequencies.sum()),
        positive=float(len(positive) if counts is None else counts.sum()),
        total_weight=float(len(y) if mass is None else mass.sum()),
        y=Range.of(y, mass),
        offset=Range(0, 0) if chunk.offset is None else Range.of(chunk.offset, mass),
        log_y=Range.of(np.log(y[positive]), counts),
        log_weight=Range(0, 0) if weights is None else Range.of(np.log(weights[positive]), counts),
        every_row=every_row,
        positive_rows=positive_rows,
        negative_y=chunk.negative_y,
    )
