"""The rule that pairs the rows of several arguments. It imports neither pandas nor Dask.

Rows are paired by position, and a call is refused where there is reason to think that wrong:

- Two arguments hold the same labels in different orders (`refuse_misaligned`).
- A sum has more terms than its arguments have values (`as_vectors`).
- On Dask, a shuffle leaves the order open and the arguments do not share it (`dask_order`).
"""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

# A kernel's arguments, in order.
NAMES = ("y", "mu", "phi", "p", "resolution", "weights", "frequencies")


def is_dask(value: Any) -> bool:
    """Whether `value` is one of Dask's own collections. xarray only wraps them."""
    kind = type(value)
    return kind.__module__.startswith("dask") and hasattr(kind, "__dask_graph__")


def is_dask_frame(value: Any) -> bool:
    """Whether `value` is a Dask DataFrame, Series or Index."""
    return is_dask(value) and hasattr(type(value), "divisions") and value.ndim > 0


def empty_like(collection: Any) -> Any:
    """A Dask collection's columns and types, with no rows. Dask has no public name for it."""
    return collection._meta


def is_scalar(value: Any) -> bool:
    """Whether `value` has no rows: a number, a column's name or None."""
    return isinstance(value, str) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0


def is_pandas(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, (pandas.Series, pandas.DataFrame))


def is_xarray(value: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(value, xarray.DataArray)


def axis_labels(value: Any) -> list[Any]:
    """A pandas index or None for each axis; empty if `value` is of a kind with no labels."""
    if is_dask_frame(value):  # whose rows are compared when they are computed
        return [None, value.columns] if value.ndim == 2 else [None]
    if is_pandas(value):
        return value.axes
    return [value.indexes.get(dim) for dim in value.dims] if is_xarray(value) else []


def refuse_misaligned(objects: Mapping[Any, Any]) -> None:
    """Rows are matched by position, which is wrong if their labels are in different orders."""
    _refuse_other_orders({name: axes[0] for name, v in objects.items() if (axes := axis_labels(v))})


def _refuse_other_orders(indexes: Mapping[Any, Any]) -> None:
    distinct: dict[Any, Any] = {}
    for name, index in indexes.items():
        if index is None or any(map(index.equals, distinct.values())):
            continue
        for other_name, other in distinct.items():
            alike = len(index) == len(other) and index.nlevels == other.nlevels
            if alike and index.isin(other).all() and other.isin(index).all():
                raise ValueError(
                    f"the indexes of {other_name!r} and {name!r} hold the same labels in different "
                    f"orders. Values are matched by position: reindex one like the other, or pass "
                    f"{name}.to_numpy() if the positions are right"
                )
        distinct[name] = index


def paired(arguments: Sequence[Any], is_sum: bool) -> tuple[Any, ...]:
    """A kernel's arguments, checked, and in the shapes in which they should broadcast."""
    values = [np.asanyarray(v) if isinstance(v, list | tuple) else v for v in arguments]
    values = as_vectors(values, is_sum)
    named = dict(zip(NAMES, values, strict=False))
    _refuse_other_dimensions({name: v.dims for name, v in named.items() if is_xarray(v)})
    labels = {name: axis_labels(value) for name, value in named.items()}
    for k in range(1, max(map(len, labels.values())) + 1):  # axes broadcast from the last
        _refuse_other_orders({name: axes[-k] for name, axes in labels.items() if len(axes) >= k})
    return tuple(value.data if is_xarray(value) else value for value in values)


def _refuse_other_dimensions(dimensions: Mapping[str, Sequence[Any]]) -> None:
    """xarray would broadcast by name. "dim_0" and so on are what it calls unnamed axes."""
    for (first, ours), (second, theirs) in itertools.combinations(dimensions.items(), 2):
        for pair in zip(reversed(ours), reversed(theirs), strict=False):
            if pair[0] != pair[1] and not any(str(dim).startswith("dim_") for dim in pair):
                raise ValueError(
                    f"{first} has dimensions {ours} and {second} has {theirs}, but axes are "
                    f"matched by position: call xarray.broadcast({first}, {second}) first"
                )


def shape_of(value: Any) -> tuple[Any, ...]:
    """The shape, with NaN for a length that Dask has yet to count."""
    if is_dask_frame(value):
        return (math.nan, *empty_like(value).shape[1:])
    return () if is_dask(value) and not hasattr(type(value), "chunks") else np.shape(value)


def as_vectors(values: Sequence[Any], is_sum: bool) -> list[Any]:
    """Beside a vector of n rows, a column of n rows is a vector too, and not an n by n grid.

    That holds in every sum. Element by element it holds once a column is a table, since an array
    of shape (n, 1) is numpy's way to ask for the grid.
    """
    shapes = list(map(shape_of, values))
    long = [shape for shape in shapes if math.prod(shape) != 1]
    columns = [k for k, shape in enumerate(shapes) if shape[1:] == (1,)]
    if (
        {shape[1:] for shape in long} == {(), (1,)}
        and len({shape[0] for shape in long if not math.isnan(shape[0])}) <= 1
        and (is_sum or any(hasattr(type(values[k]), "columns") for k in columns))
    ):
        return [column(v, 0) if k in columns else v for k, v in enumerate(values)]
    if is_sum and any(len(shape) > 1 for shape in long):
        _refuse_grid(dict(zip(NAMES, shapes, strict=True)))
    return list(values)


def column(matrix: Any, k: int) -> Any:
    """A column of an array or a table, in memory or on Dask, with the labels of its rows."""
    if hasattr(type(matrix), "iloc"):
        return matrix.iloc[:, k]
    keeps_type = is_dask(matrix) or is_xarray(matrix) or np.ma.isMaskedArray(matrix)
    return (matrix if keeps_type else np.asarray(matrix))[:, k]


def _refuse_grid(shapes: Mapping[str, tuple[Any, ...]]) -> None:
    """One argument must have a value for every term, although the sum may be over several p."""
    spans = {name: {k - len(s) for k, n in enumerate(s) if n != 1} for name, s in shapes.items()}
    needed = set().union(*spans.values()) - spans["p"]
    if not any(needed <= axes for axes in spans.values()):
        shown = {name: shape for name, shape in shapes.items() if shape}
        raise ValueError(
            f"these shapes would broadcast to more rows than any argument has: {shown}. Give each "
            f"argument one value a row, or call numpy.broadcast_arrays first to sum over the grid"
        )
