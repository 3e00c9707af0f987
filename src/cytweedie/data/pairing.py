"""The rule that pairs the rows of several arguments. It imports neither pandas nor Dask."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any


def is_dask(value: Any) -> bool:
    """Whether `value` is one of Dask's own collections. xarray only wraps them."""
    kind = type(value)
    return kind.__module__.startswith("dask") and hasattr(kind, "__dask_graph__")


def is_scalar(value: Any) -> bool:
    """Whether `value` has no rows: a number, a column's name or None."""
    return isinstance(value, str) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0


def refuse_misaligned(objects: Mapping[Any, Any]) -> None:
    """Rows are matched by position, which is wrong if pandas labels them in different orders."""
    pandas = sys.modules.get("pandas")
    labelled = () if pandas is None else (pandas.Series, pandas.DataFrame)
    indexes = [(name, obj.index) for name, obj in objects.items() if isinstance(obj, labelled)]
    for name, index in indexes[1:]:
        first_name, first = indexes[0]
        if not index.equals(first) and len(index) == len(first) and index.isin(first).all():
            raise ValueError(
                f"the indexes of {first_name!r} and {name!r} hold the same labels in different "
                f"orders. Rows are matched by position: reindex one like the other, or pass "
                f"{name}.to_numpy() if the positions are right"
            )
