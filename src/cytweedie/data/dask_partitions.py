"""Dask plumbing: aligned partitions, tasks that name their partition, and an ordered reduction."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cytweedie._kernels.threads import single_thread
from cytweedie.data.pairing import is_scalar
from cytweedie.errors import in_partition, require

dask = require("dask", "dask")
da = require("dask.array", "dask")

Delayed = Any


class Task:
    """`function(*parts, *args)` on one thread, since Dask already runs a task on each core.

    However many tasks are made of it, the function and its arguments enter the graph once.
    """

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._name = getattr(function, "__name__", "task").strip("_<>")
        self._shared = dask.delayed(_Call(function, args), traverse=False)

    def __call__(self, *parts: Any) -> Delayed:
        return dask.delayed(_run)(self._shared, *parts, dask_key_name=self._key())

    def on_each(self, partitions: Sequence[Delayed]) -> list[Delayed]:
        """Tasks for `function(index, partition, *args)`, whose errors give the index."""
        run = dask.delayed(_run_on_partition)
        return [
            run(self._shared, *each, dask_key_name=self._key()) for each in enumerate(partitions)
        ]

    def _key(self) -> str:
        # Dask groups tasks by name, both to schedule them and on its dashboard.
        return f"{self._name}-{uuid.uuid4().hex}"


class _Call:
    """Opaque to Dask, which would look for keys and tasks inside a tuple or a dataclass."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.function, self.args = function, args


def _run(call: _Call, *parts: Any) -> Any:
    with single_thread():
        return call.function(*parts, *call.args)


def _run_on_partition(call: _Call, index: int, partition: Any) -> Any:
    try:
        return _run(call, index, partition)
    except ValueError as error:
        if type(error) is not ValueError:
            raise
        raise ValueError(in_partition(str(error), index)) from error


def tree_reduce(
    items: Sequence[Delayed], combine: Callable[[Any, Any], Any], fan_in: int = 8
) -> Delayed:
    """Neighbours are combined first, so the result does not depend on the order tasks run in."""
    task = Task(_fold, combine)
    while len(items) > 1:
        items = [task(items[i : i + fan_in]) for i in range(0, len(items), fan_in)]
    return items[0]


def _fold(items: Sequence[Any], combine: Callable[[Any, Any], Any]) -> Any:
    return functools.reduce(combine, items)


@dataclass(frozen=True)
class Partitions:
    """Several collections cut at the same rows."""

    parts: list[Delayed]  # each is a tuple with a piece of every collection
    lengths: tuple[float, ...]  # NaN where unknown
    passes: int  # 1 if the lengths had to be counted


def partition(values: Sequence[Any]) -> Partitions:
    """Cut collections and in-memory vectors like the first collection; repeat names and scalars."""
    sized = {i: v for i, v in enumerate(values) if dask.is_dask_collection(v) or not is_scalar(v)}
    if 0 in sized and not dask.is_dask_collection(sized[0]):
        raise TypeError("X must be a Dask collection if the response or any other vector is one")
    sized = {i: _whole_rows(value) for i, value in sized.items()}
    lazy = [value for value in sized.values() if dask.is_dask_collection(value)]
    lengths, passes = _lengths(lazy[0]), 0
    if len(lazy) < len(sized) or not all(_cut_alike(lazy[0], other) for other in lazy):
        passes = int(any(np.isnan(_lengths(value)).any() for value in lazy))
        lengths, sized = _recut(sized)

    frames = {i: value for i, value in sized.items() if _is_frame(value)}
    blocks = {i: _pieces(v) for i, v in sized.items() if i not in frames}
    zipped = _zip_frames(list(frames.values())) if frames else [()] * len(lengths)
    constants = [None if i in sized else value for i, value in enumerate(values)]
    gather = Task(_gather, [*frames, *blocks], constants)
    parts = [
        gather(of_frames, rest) for of_frames, *rest in zip(zipped, *blocks.values(), strict=True)
    ]
    return Partitions(parts, lengths, passes)


def _gather(
    of_frames: Sequence[Any], of_arrays: Sequence[Any], places: list[int], constants: list[Any]
) -> tuple[Any, ...]:
    pieces = dict(zip(places, (*of_frames, *of_arrays), strict=True))
    return tuple(pieces.get(i, constant) for i, constant in enumerate(constants))


def _is_frame(value: Any) -> bool:
    return dask.is_dask_collection(value) and not isinstance(value, da.Array)


def _whole_rows(value: Any) -> Any:
    split = isinstance(value, da.Array) and value.ndim == 2 and value.numblocks[1] > 1
    return value.rechunk({1: -1}) if split else value


def _lengths(collection: Any) -> tuple[float, ...]:
    return (np.nan,) * collection.npartitions if _is_frame(collection) else collection.chunks[0]


def _cut_alike(first: Any, other: Any) -> bool:
    """Unknown lengths are taken on trust, since each partition checks them when it is read."""
    return np.array_equal(_lengths(first), _lengths(other), equal_nan=True)


def _recut(sized: dict[int, Any]) -> tuple[tuple[float, ...], dict[int, Any]]:
    """The first collection's lengths, and the other values as arrays with those lengths."""
    lazy = {i: value for i, value in sized.items() if dask.is_dask_collection(value)}
    [lengths] = dask.compute({i: _counted(value) for i, value in lazy.items()})
    lead = next(iter(lazy))
    target = tuple(lengths[lead])
    recut = {lead: sized[lead]}
    for i, value in sized.items():
        if i == lead:
            continue
        array: Any = _as_array(value, lengths[i]) if i in lazy else np.asarray(value)
        if len(array) != sum(target):
            raise ValueError(f"a vector has {len(array)} rows, but the data has {sum(target)}")
        chunks = (target, *array.shape[1:])
        recut[i] = array.rechunk(chunks) if i in lazy else da.from_array(array, chunks)
    return target, recut


def _pieces(collection: Any) -> Sequence[Delayed]:
    if not _is_frame(collection):
        return collection.to_delayed().ravel()
    # Simplifying reads only the columns in use. Optimising further would also merge partitions,
    # by a factor that depends on those columns.
    return collection.simplify().to_delayed(optimize_graph=False)


def _counted(collection: Any) -> Sequence[Any]:
    lengths = _lengths(collection)
    return list(map(Task(len), _pieces(collection))) if np.isnan(lengths).any() else lengths


def _as_array(collection: Any, lengths: Sequence[int]) -> Any:
    columns = collection._meta.shape[1:] if _is_frame(collection) else collection.shape[1:]
    convert, meta = Task(np.asarray), np.asarray(collection._meta)
    pieces = zip(_pieces(collection), lengths, strict=True)
    return da.concatenate(
        [da.from_delayed(convert(p), (n, *columns), meta=meta) for p, n in pieces]
    )


def _zip_frames(frames: list[Any]) -> Sequence[Delayed]:
    """One expression for all, so that a read or a shuffle behind several of them happens once."""
    first, *others = frames
    options = {"enforce_metadata": False, "align_dataframes": False, "transform_divisions": False}
    return _pieces(first.map_partitions(_as_tuple, *others, meta=first._meta, **options))


def _as_tuple(*pieces: Any) -> tuple[Any, ...]:
    return pieces
