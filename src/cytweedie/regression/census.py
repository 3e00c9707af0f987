"""The first pass over a model's rows: facts about the response, and the design's Gram matrices."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from cytweedie._kernels import passes
from cytweedie._kernels.interface import Sum
from cytweedie.regression.chunk import Chunk, Floats
from cytweedie.regression.sums import Basis, Request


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
class Census:
    stored: int  # rows
    left_out: int
    count: float  # of rows, with their frequencies
    positive: float  # likewise, where y > 0
    mass: float  # the sum of weight times frequency
    y: Range  # its total is weighted by mass, as is the offset's
    offset: Range
    log_y: Range  # these two are over positive responses, with their frequencies
    log_weight: Range
    every_row: Floats  # the sums of X'X
    positive_rows: Floats
    negative_y: str | None

    def __add__(self, other: Census) -> Census:
        added = (getattr(self, name) + getattr(other, name) for name in self.__slots__[:-1])
        return Census(*added, self.negative_y or other.negative_y)  # type: ignore[call-arg]


def take_census(chunk: Chunk, basis: Basis) -> Census:
    y, weights, frequencies = chunk.y, chunk.weights, chunk.frequencies
    mass = weights if frequencies is None else frequencies * (1 if weights is None else weights)
    positive = np.flatnonzero(y > 0)
    counts = None if frequencies is None else frequencies[positive]
    requests: list[Request] = [
        (kind, 0.0, basis.layout.size, None, 0.0, 0.0)
        for kind in (Sum.EVERY_ROW, Sum.POSITIVE_ROWS)
    ]
    grams = passes.add_sums(chunk, basis.layout, basis.centres, basis.link, requests)
    every_row, positive_rows = basis.split(grams, requests)
    return Census(
        stored=len(y),
        left_out=chunk.left_out,
        count=float(len(y) if frequencies is None else frequencies.sum()),
        positive=float(len(positive) if counts is None else counts.sum()),
        mass=float(len(y) if mass is None else mass.sum()),
        y=Range.of(y, mass),
        offset=Range(0, 0) if chunk.offset is None else Range.of(chunk.offset, mass),
        log_y=Range.of(np.log(y[positive]), counts),
        log_weight=Range(0, 0) if weights is None else Range.of(np.log(weights[positive]), counts),
        every_row=every_row,
        positive_rows=positive_rows,
        negative_y=chunk.negative_y,
    )
