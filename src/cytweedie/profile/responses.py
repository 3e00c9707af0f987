"""Many responses that share one encoded design, read a block at a time."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from cytweedie.data.chunk import Chunk, Floats, MemoryRows
from cytweedie.data.pairing import is_dask, refuse_misaligned
from cytweedie.design import Design, read_arrays, read_formula
from cytweedie.design.tables import (
    NamedColumns,
    is_table,
    open_matrix,
    open_table,
    read_column,
    require_numbers,
)
from cytweedie.progress import Progress, Setting
from cytweedie.solver.problem import Model

ROW = "_cytweedie_row_number"  # a response that no table has among its columns
NUMBERS_AT_ONCE = 1 << 18  # in a block of responses: 2 MB


@dataclass(frozen=True)
class Response:
    """One response on the shared design, with any weights and offset of its own."""

    number: int
    shared: SharedDesign
    vectors: Mapping[str, Floats]

    def checksum(self) -> int:
        return zlib.crc32(np.concatenate(list(self.vectors.values())).data)

    @cached_property
    def chunk(self) -> Chunk:
        """Without the rows of zero weight. Nothing is checked yet."""
        chunk = replace(self.shared.chunk, **self.vectors)  # type: ignore[arg-type]
        if "weights" not in self.vectors or self.vectors["weights"].all():
            return chunk
        return chunk.take(np.flatnonzero(self.vectors["weights"]))

    def model(self) -> Model:
        return self.shared.model_of(self.chunk)


@dataclass(frozen=True)
class SharedDesign:
    model: Model
    chunk: Chunk  # in place of y it has the rows' numbers, which skip any of zero weight

    def model_of(self, chunk: Chunk) -> Model:
        """For these rows or some of them, with responses."""
        if len(chunk.y) < len(self.chunk.y):
            return Model(self.model.design, MemoryRows([chunk]), self.model.link)
        return self.model.with_response(MemoryRows([chunk]))

    def on_each(
        self,
        first: int,
        blocks: Mapping[str, Any],
        function: Callable[..., Any],
        args: tuple[Any, ...],
    ) -> Iterator[Any]:
        """`function(response, *args)` for each column of these blocks of y, weights and offset."""
        kept = self.chunk.y.astype(np.intp)
        columns = {role: _as_floats(block, role).T[:, kept] for role, block in blocks.items()}
        for k in range(len(columns["y"])):
            vectors = {role: np.ascontiguousarray(rows[k]) for role, rows in columns.items()}
            yield function(Response(first + k, self, vectors), *args)


def _as_floats(block: Any, role: str) -> Floats:
    matrix = open_matrix(block.toarray() if sparse.issparse(block) else block)
    if matrix.dtype.kind not in "biuf":
        matrix = np.column_stack([require_numbers(role, read_column(x)) for x in matrix.T])
    return matrix.astype(np.float64, copy=False)


def _on_block(first: int, blocks: Mapping[str, Any], shared: SharedDesign, *call: Any) -> list[Any]:
    return list(shared.on_each(first, blocks, *call))


def _open(value: Any, role: str) -> tuple[Any, tuple[int, int]]:
    """A matrix that can be cut into columns, or a table, with its shape."""
    if is_dask(value):
        if not hasattr(value, "chunks") or value.ndim != 2 or np.isnan(value.shape).any():
            raise ValueError(f"on Dask, {role} must be a two-dimensional array of known shape")
    elif is_table(value):
        table = open_table(value)
        return table, (table.n_rows, len(table.names()))
    else:
        value = sparse.csc_array(value) if sparse.issparse(value) else open_matrix(value)
    return value, value.shape


def _is_by_response(value: Any) -> bool:
    """One column is shared, as a vector is."""
    if isinstance(value, list | tuple):
        value = value[:1]
    shape = (
        _open(value, "")[1] if is_table(value) else getattr(value, "shape", None) or np.shape(value)
    )
    return len(shape) == 2 and shape[1] > 1


class Responses:
    """The columns of Y, which is not copied."""

    def __init__(
        self,
        X: Any,
        Y: Any,
        data: Any,
        vectors: dict[str, Any],
        link: float,
        context: Mapping[str, Any],
    ) -> None:
        if isinstance(X, str) != (data is not None):
            raise TypeError("data goes with a formula, such as profile_many('~ x', Y, data=frame)")
        refuse_misaligned({"X": X if data is None else data, "Y": Y, **vectors})
        opened, shape = _open(Y, "Y")
        self.names: list[Any] = (
            opened.names() if isinstance(opened, NamedColumns) else list(range(shape[1]))
        )
        self.n_rows, self.matrices = shape[0], {"y": opened}
        if not self.names:
            raise ValueError("Y has no columns")
        for role in [role for role, value in vectors.items() if _is_by_response(value)]:
            self.matrices[role], own_shape = _open(vectors.pop(role), role)
            if own_shape != shape:
                raise ValueError(f"{role} has shape {own_shape}, but Y has {shape}")
            if isinstance(self.matrices[role], NamedColumns) and isinstance(opened, NamedColumns):
                if set(self.matrices[role].names()) != set(self.names):
                    raise ValueError(f"the columns of {role} are not named as those of Y are")
            elif isinstance(self.matrices[role], NamedColumns):
                raise ValueError(f"{role} is a table, so Y must be one too")
        if any(map(is_dask, (X, data, *vectors.values()))):
            raise TypeError("only Y, and weights or offsets of its shape, may be Dask arrays")
        design, rows = self._encode(X, data, vectors, context)
        if design.has_offset and "offset" in self.matrices:
            raise ValueError("the formula has an offset, so offset= must not be given as well")
        model = Model(replace(design, response="y"), rows, link)
        self.shared = SharedDesign(model, rows.reduce(lambda x: x))

    def _encode(
        self, X: Any, data: Any, vectors: dict[str, Any], context: Mapping[str, Any]
    ) -> tuple[Design, Any]:
        numbers = np.arange(self.n_rows, dtype=float)
        if data is None:
            return read_arrays(X, numbers, **vectors)
        if not X.lstrip().startswith("~"):
            raise ValueError(f"the responses are in Y, so the formula starts with '~', not {X!r}")
        if (n_rows := open_table(data).n_rows) != self.n_rows:
            raise ValueError(f"Y has {self.n_rows} rows, but the data has {n_rows}")
        return read_formula(f"{ROW} {X}", data, context={**context, ROW: numbers}, **vectors)

    def _columns(self, role: str, start: int, stop: int) -> Any:
        matrix = self.matrices[role]
        if not isinstance(matrix, NamedColumns):
            return matrix[:, start:stop]
        names = self.names[start:stop]
        return np.column_stack([require_numbers(name, matrix.read(name)) for name in names])

    def map(self, function: Callable[..., Any], *args: Any, progress: Setting = False) -> list[Any]:
        """`function(response, *args)` for each response, where its block of Y is."""
        lazy = [matrix for matrix in self.matrices.values() if is_dask(matrix)]
        step = NUMBERS_AT_ONCE // self.n_rows + 1
        edges = (
            np.cumsum([0, *lazy[0].chunks[1]]) if lazy else range(0, len(self.names) + step, step)
        )
        blocks = (
            (int(start), {role: self._columns(role, start, stop) for role in self.matrices})
            for start, stop in itertools.pairwise(edges)
        )
        if lazy:
            from cytweedie.data.dask_partitions import Task, dask

            task = Task(_on_block, self.shared, function, args)
            return [x for part in dask.compute(*(task(*block) for block in blocks)) for x in part]
        results, bar = [], Progress(progress, "profiling p", len(self.names), "response")
        with bar, Progress(False, "", 0):  # the second swallows the ticks of each response's passes
            for block in blocks:
                for result in self.shared.on_each(*block, function, args):
                    results.append(result)
                    bar.advance()
        return results
