"""Rows that stay in Dask's partitions, and lazy results for each of them."""

from __future__ import annotations

import copy
import operator
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cytweedie.data.chunk import Chunk, Floats
from cytweedie.data.dask_order import AS_THEY_ARE, pinned
from cytweedie.data.dask_partitions import (
    Call,
    Delayed,
    Partitions,
    Task,
    da,
    dask,
    partition,
    run_on_partition,
    tree_reduce,
)
from cytweedie.data.pairing import empty_like
from cytweedie.errors import require

# Beside the chunks, workers hold raw partitions, mapped copies, and a lost worker's share. This is
# a choice: half of the 0.6 at which Dask's workers start to spill to disk by default.
_SHARE_OF_MEMORY = 0.3
# Another order of the rows moves a checksum only by rounding: some tens of eps, as numpy sums in
# pairs. This is a choice far above that.
_ROUNDING = 1e-10


class DaskRows:
    """Chunks that Dask's current scheduler computes, and keeps between passes if `persist`."""

    in_memory = False

    def __init__(self, chunks: Sequence[Delayed], persist: bool, counter: list[int]) -> None:
        self.chunks = dask.persist(*chunks) if persist else chunks
        self.persisted = persist
        self._counter = counter
        # Rows that are computed afresh for each pass have to come out the same each time.
        sums = None if persist else tree_reduce(list(map(Task(_checksum), chunks)), operator.add)
        self._checksum, self._checksums = sums, list[Floats]()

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
        result, checksum = dask.compute(
            total if finish is None else Task(finish)(total), self._checksum
        )
        if checksum is not None:
            self._checksums.append(checksum)
            if not np.allclose(checksum, self._checksums[0], rtol=_ROUNDING, atol=0):
                raise ValueError(
                    "the rows changed between two passes over the data, as they do after an "
                    "unseeded random step or a sample of a shuffled frame. Call persist() on the "
                    "frame, or write it to Parquet first"
                )
        return result

    def map(self, function: Callable[..., Chunk], *args: Any) -> DaskRows:
        mapped = copy.copy(self)  # which shares the count of passes, and their checksums
        chunks = list(map(Task(function, *args), self.chunks))
        mapped.chunks = dask.persist(*chunks) if self.persisted else chunks
        return mapped


def workers_can_hold(n_bytes: float) -> bool:
    """Whether the scheduler is a distributed client with ample room for so many bytes."""
    client: Any = getattr(dask.base.get_scheduler(), "__self__", None)
    if not hasattr(client, "scheduler_info"):
        return False
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return n_bytes <= _SHARE_OF_MEMORY * sum(worker["memory_limit"] or 0 for worker in workers)


def _arrays(chunk: Chunk) -> list[Any]:
    vectors = [chunk.y, chunk.weights, chunk.frequencies, chunk.offset, *chunk.extra.values()]
    arrays = [vector for vector in vectors if vector is not None]
    for columns in filter(None, (chunk.columns, chunk.dispersion)):
        arrays += [*columns.dense, *columns.codes]
        arrays += [] if columns.sparse is None else [columns.sparse.data, columns.sparse.indices]
    return arrays


@require("dask.sizeof", "dask").sizeof.register(Chunk)
def chunk_bytes(chunk: Chunk) -> int:
    """A chunk's size, by which Dask decides what to move and what to spill to disk."""
    return sum(array.nbytes for array in _arrays(chunk))


def _checksum(chunk: Chunk) -> Floats:
    """Sums that do not depend on the order of the rows, and in which nothing cancels."""
    with np.errstate(over="ignore"):
        return np.array([len(chunk.y), *(np.abs(a).sum(dtype=float) for a in _arrays(chunk))])


def map_partitions(function: Callable[..., Any], X: Any, *vectors: Any, n_outputs: int = 1) -> Any:
    """Lazy float64 results, with the blocks `function(partition_index, X_part, *vector_parts)`.

    Column names, scalars and None are passed on as they are. The shape is (n,) for one output,
    and otherwise (n, n_outputs); `pairing.column` takes one of them. The result is an array,
    unless the rows come from a shuffled frame. Their positions then mean nothing, so it is a
    Series or DataFrame that stays attached to them.
    """
    return map_paired(function, partition([X, *vectors], trust=True), n_outputs)


def map_paired(function: Callable[..., Any], partitions: Partitions, n_outputs: int = 1) -> Any:
    """`map_partitions` of arguments that are paired already."""
    columns = () if n_outputs == 1 else (n_outputs,)
    meta = np.empty((0, *columns))
    if partitions.shuffled is not None:
        frames, gather = partitions.shuffled
        first, *others = map(pinned, frames)
        block = _LabelledBlock(gather, function, columns)
        meta = _labelled(meta, empty_like(first))
        return first.map_partitions(block, *others, meta=meta, token="cytweedie", **AS_THEY_ARE)
    blocks = Task(_block, function, columns).on_each(partitions.parts)
    sized = zip(blocks, partitions.lengths, strict=True)
    return da.concatenate([da.from_delayed(b, (n, *columns), meta=meta) for b, n in sized])


class _LabelledBlock:
    """`_block` as a function for a frame's own `map_partitions`."""

    def __init__(self, gather: Callable[..., Any], *args: Any) -> None:
        self.gather, self.call, self.token = gather, Call(_block, args), uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(self, *pieces: Any, partition_info: Any = None) -> Any:
        index = partition_info["number"]
        return _labelled(run_on_partition(self.call, index, self.gather(index, pieces)), pieces[0])


def _labelled(values: Floats, like: Any) -> Any:
    import pandas as pd

    index = like if isinstance(like, pd.Index) else like.index
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, index=index)


def reduce_partitions(
    function: Callable[..., Any],
    X: Any,
    *vectors: Any,
    combine: Callable[[Any, Any], Any] = operator.add,
) -> Any:
    """`function(partition_index, X_part, *vector_parts)`, combined over the partitions in order."""
    return reduce_paired(function, partition([X, *vectors]), combine)


def reduce_paired(
    function: Callable[..., Any],
    partitions: Partitions,
    combine: Callable[[Any, Any], Any] = operator.add,
) -> Any:
    """`reduce_partitions` of arguments that are paired already."""
    return tree_reduce(Task(_unpacked, function).on_each(partitions.parts), combine).compute()


def _unpacked(index: int, pieces: tuple[Any, ...], function: Callable[..., Any]) -> Any:
    return function(index, *pieces)


def _block(
    index: int, pieces: tuple[Any, ...], function: Callable[..., Any], columns: tuple[int, ...]
) -> Floats:
    return np.asarray(function(index, *pieces), dtype=np.float64).reshape(-1, *columns)
