"""Requests for sums over a model's rows, and how to read the answers."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cytweedie._kernels import passes
from cytweedie._kernels.interface import CONSTANT_LANE, SCALARS, WIDEST
from cytweedie.progress import tick
from cytweedie.regression.arrow import Arrow
from cytweedie.regression.chunk import Columns, Floats
from cytweedie.regression.design import Design
from cytweedie.regression.rows import Rows

Indices: TypeAlias = NDArray[np.intp]
# (kind, p, size, coefficients, origin, step), as interface.pxd describes them.
Request: TypeAlias = tuple[int, float, int, Floats | None, float, float]

ALWAYS_ZERO = SCALARS - 1
# A category with no more coefficients than this is not worth eliminating first.
FEW_LEVELS = 48


class Layout:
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


class Selection:
    """Some of a design's coefficients, ordered to make X'WX an `Arrow`."""

    def __init__(self, design: Design, layout: Layout, positions: Indices) -> None:
        lane, group = layout.lanes_and_groups()
        raw, r = design.raw_index[positions], len(positions)
        if layout.category_order:
            in_largest = group[raw] == layout.category_order[-1]
            if np.count_nonzero(in_largest) > FEW_LEVELS:
                order = np.argsort(in_largest, kind="stable")
                positions, raw, r = positions[order], raw[order], r - int(in_largest.sum())
        self.positions = positions  # in design.names
        self.raw = raw
        self.n_raw = layout.n_raw
        start, lane, group = SCALARS + raw * layout.lanes, lane[raw], group[raw]
        # A product is in the row of the later column, in the lane of the earlier.
        later = lane[:, None] > lane[:r]
        products = np.where(later, start[:, None] + lane[:r], start[:r] + lane[:, None])
        if layout.category_order:
            products[(group[:, None] == group[:r]) & (group[:r] >= 0)] = ALWAYS_ZERO
            coded = np.flatnonzero(group[:r] >= 0)
            products[coded, coded] = start[coded] + CONSTANT_LANE
        self._corner, self._cross = products[:r], products[r:]
        self._tail = start[r:] + CONSTANT_LANE
        self._scores = start[:, None] + (0, 1)

    def matrix(self, sums: Floats) -> Arrow:
        return Arrow(sums[self._corner], sums[self._cross], sums[self._tail])

    def scores(self, sums: Floats) -> Floats:
        """Two columns: the score, and its derivative in p."""
        return sums[self._scores]

    def spread(self, values: Floats) -> Floats:
        """One value for each raw column, zero for those that are not selected."""
        raw = np.zeros((self.n_raw, *values.shape[1:]))
        raw[self.raw] = values
        return raw


@dataclass(frozen=True)
class Basis:
    """What turns rows and raw coefficients into linear predictors. It holds no rows."""

    layout: Layout
    centres: Floats
    link: float

    def predictor(self, columns: Columns, offset: Floats | None, raw: Floats) -> Floats:
        return passes.linear_predictor(columns, offset, self.layout, self.centres, raw)

    def add_up(self, rows: Rows, requests: list[Request]) -> list[Floats]:
        """Answer all the requests in one pass."""
        sums = rows.reduce(passes.add_sums, self.layout, self.centres, self.link, requests)
        tick()
        return self.split(sums, requests)

    @staticmethod
    def split(sums: Floats, requests: list[Request]) -> list[Floats]:
        answers, start = [], 0
        for request in requests:
            answers.append(sums[start : start + request[2]])
            start += request[2]
        return answers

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
