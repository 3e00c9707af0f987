"""Encoded rows: what a compiled pass reads.

A design's *raw columns* are, in order: the constant 1, the dense columns, the sparse columns,
and then one indicator for every cell of every category, base levels included. Each coefficient
multiplies one raw column; a raw column without a coefficient is held at zero.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Columns:
    """The covariates of some rows."""

    n_rows: int
    dense: tuple[NDArray[Any], ...] = ()  # finite, aligned float32 or float64, any stride
    sparse: csr_array | None = None  # finite float64, sorted indices, no duplicates
    codes: tuple[NDArray[Any], ...] = ()  # contiguous int8, int16 or int32, in [0, cells)
    cells: tuple[int, ...] = ()  # how many values each array of codes can take

    def take(self, rows: slice | NDArray[np.intp]) -> Columns:
        """The given rows, as views if `rows` is a slice of step one."""
        n_rows = len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(rows)
        return Columns(
            n_rows,
            tuple(column[rows] for column in self.dense),
            None if self.sparse is None else self.sparse[rows],
            tuple(np.ascontiguousarray(column[rows]) for column in self.codes),
            self.cells,
        )

    @staticmethod
    def stack(parts: Sequence[Columns]) -> Columns:
        from scipy.sparse import vstack

        first = parts[0]
        return Columns(
            sum(part.n_rows for part in parts),
            tuple(map(np.concatenate, zip(*(part.dense for part in parts), strict=True))),
            None if first.sparse is None else vstack([p.sparse for p in parts], format="csr"),
            tuple(map(np.concatenate, zip(*(part.codes for part in parts), strict=True))),
            first.cells,
        )


@dataclass(frozen=True)
class Chunk:
    """Some rows of a model. Vectors are finite, contiguous float64 and belong to the model."""

    columns: Columns
    y: Floats
    weights: Floats | None = None  # positive
    frequencies: Floats | None = None  # positive
    offset: Floats | None = None
    left_out: int = 0  # rows of zero weight or frequency, which are not held
    negative_y: str | None = None  # the error to raise if the power forbids negative responses
    extra: Mapping[str, Floats] = field(default_factory=dict)  # further vectors, by name
    dispersion: Columns | None = None  # the covariates of log phi

    def take(self, rows: slice | NDArray[np.intp]) -> Chunk:
        vectors = (self.weights, self.frequencies, self.offset)
        weights, frequencies, offset = (None if v is None else v[rows] for v in vectors)
        extra = {name: vector[rows] for name, vector in self.extra.items()}
        columns = self.columns.take(rows)
        dispersion = self.dispersion and self.dispersion.take(rows)
        y = self.y[rows]
        return Chunk(columns, y, weights, frequencies, offset, extra=extra, dispersion=dispersion)

    @staticmethod
    def stack(parts: Sequence[Chunk]) -> Chunk:
        def joined(name: str) -> Any:
            vectors = [getattr(part, name) for part in parts]
            return None if vectors[0] is None else np.concatenate(vectors)

        columns = Columns.stack([part.columns for part in parts])
        y, weights, frequencies, offset = map(joined, ("y", "weights", "frequencies", "offset"))
        extra = {name: np.concatenate([p.extra[name] for p in parts]) for name in parts[0].extra}
        covariates = [part.dispersion for part in parts if part.dispersion is not None]
        dispersion = Columns.stack(covariates) if covariates else None
        return Chunk(columns, y, weights, frequencies, offset, extra=extra, dispersion=dispersion)


class Rows(Protocol):
    """Chunks in memory or on Dask."""

    in_memory: bool

    @property
    def passes(self) -> int:
        """How many times the data has been read, by this object and those mapped from it."""

    def reduce(
        self,
        function: Callable[..., Any],
        *args: Any,
        combine: Callable[[Any, Any], Any] = operator.add,
        finish: Callable[[Any], Any] | None = None,
    ) -> Any:
        """One pass: `finish` of `function(chunk, *args)` combined over the chunks, in order.

        All three run where the data is, so only what `finish` returns travels.
        """

    def map(self, function: Callable[..., Chunk], *args: Any) -> Rows:
        """The rows whose chunks are `function(chunk, *args)`."""


class MemoryRows:
    """Chunks in this process. Threads share the work inside each."""

    in_memory = True

    def __init__(self, chunks: Sequence[Chunk], counter: list[int] | None = None) -> None:
        self.chunks = chunks
        self._counter = [0] if counter is None else counter  # a list, which mapped rows share

    @property
    def passes(self) -> int:
        return self._counter[0]

    def reduce(
        self,
        function: Callable[..., Any],
        *args: Any,
        combine: Callable[[Any, Any], Any] = operator.add,
        finish: Callable[[Any], Any] | None = None,
    ) -> Any:
        self._counter[0] += 1
        total = functools.reduce(combine, (function(chunk, *args) for chunk in self.chunks))
        return total if finish is None else finish(total)

    def map(self, function: Callable[..., Chunk], *args: Any) -> MemoryRows:
        return MemoryRows([function(chunk, *args) for chunk in self.chunks], self._counter)
