"""Rows that stay in Dask's partitions, and lazy results for each of them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cytweedie.data.chunk import Chunk, Floats
from cytweedie.data.dask_partitions import Delayed, Task, da, dask, partition, tree_reduce
from cytweedie.errors import require

# Beside the chunks, workers hold raw partitions, mapped copies, and a lost worker's share.
_SHARE_OF_MEMORY = 0.3


class DaskRows:
    """Chunks that Dask's current scheduler computes, and keeps between passes if `persist`."""

    in_memory = False

    def __init__(self, chunks: Sequence[Delayed], persist: bool, counter: list[int]) -> None:
        self.chunks = dask.persist(*chunks) if persist else chunks
        self.persisted = persist
        self._counter = counter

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
        total = tree_reduce(list(map(Task(function, *args), self.chunks)), combine)
        return (total if finish is None else Task(finish)(total)).compute()

    def map(self, function: Callable[..., Chunk], *args: Any) -> DaskRows:
        return DaskRows(
            list(map(Task(function, *args), self.chunks)), self.persisted, self._counter
        )


def workers_can_hold(n_bytes: float) -> bool:
    """Whether the scheduler is a distributed client with ample room for so many bytes."""
    client: Any = getattr(dask.base.get_scheduler(), "__self__", None)
    if not hasattr(client, "scheduler_info"):
        return False
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return n_bytes <= _SHARE_OF_MEMORY * sum(worker["memory_limit"] or 0 for worker in workers)


@require("dask.sizeof", "dask").sizeof.register(Chunk)
def chunk_bytes(chunk: Chunk) -> int:
    """A chunk's size, by which Dask decides what to move and what to spill to disk."""
    columns = chunk.columns
    arrays = [
        *columns.dense,
        *columns.codes,
        chunk.y,
        chunk.weights,
        chunk.frequencies,
        chunk.offset,
        *chunk.extra.values(),
    ]
    if columns.sparse is not None:
        arrays += [columns.sparse.data, columns.sparse.indices, columns.sparse.indptr]
    return sum(array.nbytes for array in arrays if array is not None)


def map_partitions(function: Callable[..., Any], X: Any, *vectors: Any, n_outputs: int = 1) -> Any:
    """A lazy float64 array with the blocks `function(partition_index, X_part, *vector_parts)`.

    Column names, scalars and None are passed on as they are. The shape is (n,) for one output,
    and otherwise (n, n_outputs).
    """
    partitions = partition([X, *vectors])
    columns = () if n_outputs == 1 else (n_outputs,)
    blocks = Task(_block, function, columns).on_each(partitions.parts)
    meta = np.empty((0, *columns))
    sized = zip(blocks, partitions.lengths, strict=True)
    return da.concatenate([da.from_delayed(b, (n, *columns), meta=meta) for b, n in sized])


def reduce_partitions(
    function: Callable[..., Any],
    X: Any,
    *vectors: Any,
    combine: Callable[[Any, Any], Any] = operator.add,
) -> Any:
    """`function(partition_index, X_part, *vector_parts)`, combined over the partitions in order."""
    parts = Task(_unpacked, function).on_each(partition([X, *vectors]).parts)
    return tree_reduce(parts, combine).compute()


def _unpacked(index: int, pieces: tuple[Any, ...], function: Callable[..., Any]) -> Any:
    return function(index, *pieces)


def _block(
    index: int, pieces: tuple[Any, ...], function: Callable[..., Any], columns: tuple[int, ...]
) -> Floats:
    return np.asarray(function(index, *pieces), dtype=np.float64).reshape(-1, *columns)
