"""The kernels over Dask collections, block by block."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from cytweedie._kernels import broadcast
from cytweedie._kernels.interface import DERIVATIVES, Operation
from cytweedie._kernels.threads import single_thread
from cytweedie.errors import in_partition, require

da = require("dask.array", "dask")


def _as_arrays(arguments: Sequence[Any]) -> dict[int, Any]:
    """The arguments that have axes, by position, as Dask arrays that are cut alike."""
    arrays = {
        k: value.to_dask_array() if hasattr(value, "to_dask_array") else da.asarray(value)
        for k, value in enumerate(arguments)
        if hasattr(type(value), "__dask_graph__") or np.ndim(value)
    }
    unknown = [array for array in arrays.values() if math.isnan(array.size)]
    if unknown and len({array.numblocks for array in unknown}) + (len(unknown) < len(arrays)) > 1:
        arrays = {k: array.copy().compute_chunk_sizes() for k, array in arrays.items()}
    ndim = max(array.ndim for array in arrays.values())
    pairs = [x for array in arrays.values() for x in (array, tuple(range(ndim - array.ndim, ndim)))]
    return dict(zip(arrays, da.unify_chunks(*pairs)[1], strict=True))


def _map(
    function: Callable[..., Any], arguments: Sequence[Any], width: int = 0, adds_up: bool = False
) -> Any:
    """Blocks of `function(number, *arguments)`, with a last axis of `width` if that is not 0."""
    arrays = _as_arrays(arguments)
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
    return da.blockwise(
        partial(_block, function, adds_up),
        axes + (len(axes),) * bool(width),
        *pairs,
        new_axes={len(axes): width} if width else None,
        adjust_chunks=chunks,
        align_arrays=False,
        meta=np.empty((0,) * (len(axes) + bool(width))),
    )


def _block(function: Callable[..., Any], adds_up: bool, number: Any, *arguments: Any) -> Any:
    try:
        with single_thread():
            result = np.asarray(function(number.item(), *arguments))
    except ValueError as error:
        raise ValueError(in_partition(str(error), number.item())) from None
    return result.reshape(number.shape + result.shape) if adds_up else result


def _evaluate(operation: int, method: str, number: int, *arguments: Any) -> Any:
    result = broadcast.apply(operation, method, None, arguments)
    if operation != Operation.LOG_DENSITY_DERIVATIVES:
        return result
    value, gradient, hessian = result
    return np.concatenate([value[..., None], gradient, hessian.reshape(*value.shape, 9)], axis=-1)


def apply(operation: int, method: str, out: Any, arguments: Sequence[Any]) -> Any:
    if out is not None:
        raise TypeError("out cannot be used with Dask collections, whose results are lazy")
    function = partial(_evaluate, int(operation), method)
    if operation != Operation.LOG_DENSITY_DERIVATIVES:
        return _map(function, arguments)
    packed = _map(function, arguments, width=13)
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
    width = DERIVATIVES if operation == Operation.LOG_DENSITY_DERIVATIVES else 0
    code = int(operation)
    parts = _map(lambda _, *block: broadcast.add_up(code, method, block), arguments, width, True)
    total = parts.sum(axis=tuple(range(parts.ndim - bool(width)))).compute()
    return total if width else float(total)
