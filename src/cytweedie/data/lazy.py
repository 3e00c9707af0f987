"""The kernels over Dask collections, block by block."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from cytweedie._kernels import broadcast
from cytweedie._kernels.interface import GRADIENT, Option
from cytweedie._kernels.threads import single_thread
from cytweedie.data.dask_order import shuffles, unproved
from cytweedie.data.dask_partitions import (
    CutApart,
    Partitions,
    Task,
    computed_scalars,
    da,
    partition,
)
from cytweedie.data.dask_rows import map_paired, reduce_paired
from cytweedie.data.pairing import NAMES, is_dask, shape_of
from cytweedie.errors import in_partition


def _is_uncounted(value: Any) -> bool:
    return is_dask(value) and any(map(math.isnan, shape_of(value)))


def _pair_rows(arguments: Sequence[Any], trust: bool) -> tuple[list[int], Partitions | None]:
    """The arguments that share the rows of a frame or of an uncounted array, and their parts."""
    shapes = list(map(shape_of, arguments))
    ndims = {len(shape) for shape in shapes if shape and math.isnan(shape[0])}
    if len(ndims) > 1:
        shown = {name: shape for name, shape in zip(NAMES, shapes, strict=False) if shape}
        raise ValueError(f"these shapes do not broadcast together: {shown}")
    places = [k for k, shape in enumerate(shapes) if len(shape) in ndims and shape[0] != 1]
    if not places:
        return [], None
    # The first place is for a model's X, which would have to be lazy.
    values, names = [None, *(arguments[k] for k in places)], ["X", *(NAMES[k] for k in places)]
    return places, partition(values, names, trust)


def _on_rows(
    function: Callable[..., Any],
    others: Sequence[Any],
    places: list[int],
    index: int,
    _: None,
    *pieces: Any,
) -> Any:
    placed = dict(zip(places, pieces, strict=True))
    return function(index, *(placed.get(k, value) for k, value in enumerate(others)))


def _by_rows(function: Callable[..., Any], arguments: Sequence[Any], places: list[int]) -> Any:
    """`function` for the parts that `_pair_rows` makes, or None unless all are plain vectors."""
    others = [None if k in places else value for k, value in enumerate(arguments)]
    if any(len(shape_of(value)) > 1 for value in arguments) or any(map(is_dask, others)):
        return None
    return partial(_on_rows, function, others, places)


def _as_arrays(
    arguments: Sequence[Any], places: list[int], partitions: Partitions | None
) -> dict[int, Any]:
    """The arguments that have axes, by position, as Dask arrays that are cut alike."""
    arrays = {
        k: value if is_dask(value) else da.from_array(np.asanyarray(value), asarray=False)
        for k, value in enumerate(arguments)
        if k not in places and (is_dask(value) or np.ndim(value))
    }
    if partitions is not None:
        for position, k in enumerate(places, 1):
            width, pick = shape_of(arguments[k])[1:], Task(_pick, position)
            sized = zip(partitions.parts, partitions.lengths, strict=True)
            arrays[k] = da.concatenate(
                [da.from_delayed(pick(part), (n, *width), float) for part, n in sized]
            )
    spans = {k: {j - a.ndim for j, n in enumerate(a.shape) if n != 1} for k, a in arrays.items()}
    behind = {k: shuffles(array) for k, array in arrays.items()}
    for j, k in itertools.permutations(arrays, 2):
        if spans[j] & spans[k] and behind[j] - behind[k]:
            raise unproved(repr(NAMES[j]))
    uncounted = [
        spans[k] & {j - a.ndim for j, n in enumerate(a.shape) if math.isnan(n)}
        for k, a in arrays.items()
    ]
    if any(spans[k] & axes for k in arrays if k not in places for axes in uncounted):
        arrays = {k: array.copy().compute_chunk_sizes() for k, array in arrays.items()}
    ndim = max(array.ndim for array in arrays.values())
    pairs = [x for array in arrays.values() for x in (array, tuple(range(ndim - array.ndim, ndim)))]
    return dict(zip(arrays, da.unify_chunks(*pairs)[1], strict=True))


def _pick(part: tuple[Any, ...], position: int) -> Any:
    return np.asanyarray(part[position])


def _map(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    width: int = 0,
    adds_up: bool = False,
    trust: bool = True,
) -> Any:
    """Blocks of `function(number, *arguments)`, with a last axis of `width` if that is not 0.

    If `adds_up`, the function sums its block, and the result is the total, computed.
    """
    if not all(
        isinstance(value, da.Array) and not _is_uncounted(value)
        for value in filter(is_dask, arguments)
    ):
        arguments = computed_scalars(arguments)
        if not any(map(is_dask, arguments)):  # only scalars were lazy, and so is the result
            arguments = [v if v is None else da.asanyarray(np.asanyarray(v)) for v in arguments]
    places, partitions = _pair_rows(arguments, trust)
    by_rows = _by_rows(function, arguments, places)
    if partitions is not None and by_rows is not None:
        if adds_up:
            return reduce_paired(by_rows, partitions)
        if not width:
            return map_paired(by_rows, partitions)
    return _blockwise(
        function, arguments, _as_arrays(arguments, places, partitions), width, adds_up
    )


def _blockwise(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    arrays: dict[int, Any],
    width: int,
    adds_up: bool,
) -> Any:
    grid = np.broadcast_shapes(*(array.numblocks for array in arrays.values()))
    axes = tuple(range(len(grid)))
    chunks = {}
    for array in arrays.values():
        for axis, sizes in zip(axes[len(axes) - array.ndim :], array.chunks, strict=True):
            if axis not in chunks or sizes != (1,):
                chunks[axis] = 1 if adds_up else sizes
    pairs: list[Any] = [da.from_array(np.arange(math.prod(grid)).reshape(grid), chunks=1), axes]
    for k, value in enumerate(arguments):
        pairs += (arrays[k], axes[len(axes) - arrays[k].ndim :]) if k in arrays else (value, None)
    blocks = da.blockwise(
        partial(_block, function, adds_up),
        axes + (len(axes),) * bool(width),
        *pairs,
        new_axes={len(axes): width} if width else None,
        adjust_chunks=chunks,
        align_arrays=False,
        meta=np.empty((0,) * (len(axes) + bool(width))),
    )
    return blocks.sum(axis=axes).compute() if adds_up else blocks


def _block(function: Callable[..., Any], adds_up: bool, number: Any, *arguments: Any) -> Any:
    try:
        with single_thread():
            result = np.asarray(function(number.item(), *arguments))
    except ValueError as error:
        raise ValueError(in_partition(str(error), number.item())) from None
    return result.reshape(number.shape + result.shape) if adds_up else result


def _evaluate(operation: int, method: str, number: int, *arguments: Any) -> Any:
    result = broadcast.apply(operation, method, None, arguments)
    if not isinstance(result, tuple):
        return result
    shape = np.shape(result[0])
    return np.concatenate([part.reshape(*shape, 3**k) for k, part in enumerate(result)], axis=-1)


def apply(operation: int, method: str, out: Any, arguments: Sequence[Any]) -> Any:
    if out is not None:
        raise TypeError("out cannot be used with Dask collections, whose results are lazy")
    function = partial(_evaluate, int(operation), method)
    if broadcast.count_outputs(operation) == 1:
        return _map(function, arguments)
    if broadcast.count_outputs(operation) == GRADIENT:
        packed = _map(function, arguments, width=GRADIENT)
        packed = packed.astype(np.float32) if operation & Option.SINGLE_PRECISION else packed
        return packed[..., 0], packed[..., 1:]
    packed = _map(function, arguments, width=1 + 3 + 9)  # the value, its gradient and its Hessian
    hessian = packed[..., 4:].map_blocks(
        lambda block: block.reshape(*block.shape[:-1], 3, 3),
        chunks=(*packed.chunks[:-1], 3, 3),
        new_axis=packed.ndim,
        dtype=float,
    )
    return packed[..., 0], packed[..., 1:4], hessian


def apply_random(function: Callable[..., Any], rng: Any, arguments: Sequence[Any]) -> Any:
    """Each block has its own stream, so computing the result twice gives the same numbers."""
    seed = int(np.random.default_rng(rng).integers(1 << 63))
    return _map(lambda number, *block: function(*block, rng=[seed, number]), arguments)


def add_up(operation: int, method: str, arguments: Sequence[Any]) -> Any:
    outputs = broadcast.count_outputs(operation)
    width = outputs if outputs > 1 else 0
    code = int(operation)
    summed = partial(
        _map, lambda _, *block: broadcast.add_up(code, method, block), arguments, width
    )
    try:  # Blocks nearly always match, as a frame's and its predictions do. Counting is a pass.
        total = summed(adds_up=True)
    except CutApart:
        total = summed(adds_up=True, trust=False)
    return total if width else float(total)
