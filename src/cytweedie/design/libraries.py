"""What is peculiar to Arrow, polars, xarray and records. Arrays and pandas need none of it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from typing import Any

import numpy as np

from cytweedie.errors import require


def is_instance(obj: Any, module: str, *classes: str) -> bool:
    """`isinstance` for the classes of an optional library, without importing it."""
    if (library := sys.modules.get(module)) is None:
        return False
    return isinstance(obj, tuple([getattr(library, name) for name in classes]))


def materialise(X: Any, wanted: Collection[str] = ()) -> Any:
    """X as an array or an eager table. A series whose index has `wanted` names is one row."""
    if type(X) is np.ndarray or X is None:
        return X
    if isinstance(X, np.void):
        return np.atleast_1d(X)
    if isinstance(X, tuple) and hasattr(X, "_asdict"):
        return X._asdict()
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        return {name: [row.get(name) for row in X] for name in {n: 0 for row in X for n in row}}
    if is_instance(X, "pandas", "Series") and X.index.dtype.kind == "O":
        return X.to_dict() if any(name in X.index for name in wanted) else X
    if is_instance(X, "polars", "LazyFrame"):
        return X.collect()
    if is_instance(X, "polars", "Series") and hasattr(X.dtype, "fields") and not X.name:
        return X.struct.unnest()
    if is_instance(X, "pyarrow", "RecordBatchReader"):
        return X.read_all()
    if is_instance(X, "xarray", "DataArray"):
        labelled = X.ndim == 1 or (X.ndim == 2 and X.dims[1] in X.coords)
        return X.to_pandas() if labelled else X.to_numpy()
    if is_instance(X, "xarray", "Dataset"):  # coordinates label the rows
        frame = X.to_dataframe()
        used = [*X.data_vars, *(name for name in X.coords if name in wanted)]
        return frame.reset_index()[used].set_axis(frame.index)
    return X


def as_sequence(name: Any, column: Any) -> Any:
    """The column, unless it is one whose rows have no certain order."""
    if column is None or type(column) in (np.ndarray, list, str, float, int):
        return column
    if isinstance(column, Mapping | Set):
        raise ValueError(
            f"{name!r} is a {type(column).__name__}, not a sequence of values. Pass a data frame, "
            f"or lists, as to_dict('list') gives"
        )
    if is_instance(column, "polars", "LazyFrame"):
        raise ValueError(
            f"{name!r} is a LazyFrame of its own, whose rows may come in any order. Give the name "
            f"of a column, or collect the frame first"
        )
    return materialise(column) if is_instance(column, "xarray", "DataArray") else column


def open_frame(X: Any) -> tuple[list[Any], Callable[[Any], Any], int, list[str]]:
    """A frame's labels, how to fetch a column, its length, and the columns that label its rows."""
    if is_instance(X, "pyarrow", "Table", "RecordBatch"):
        index = (X.schema.pandas_metadata or {}).get("index_columns", ())
        X = sys.modules["pyarrow"].table(X).flatten()
        return X.column_names, X.column, len(X), [n for n in index if isinstance(n, str)]
    if is_instance(X, "polars", "DataFrame", "Series"):
        columns = {c.name: c for c in _flattened(X.get_columns() if hasattr(X, "columns") else [X])}
        return list(columns), columns.__getitem__, len(X), []
    if hasattr(type(X), "to_frame"):
        return [X.name], lambda name: X, len(X), []
    frame = require("narwhals", "frames").from_native(X, eager_only=True)
    return frame.columns, lambda name: frame[name].to_native(), len(frame), []


def _flattened(columns: Iterable[Any]) -> Iterable[Any]:
    """polars' columns, with the field b of a struct a as the column "a.b", as Arrow names it."""
    for column in columns:
        if hasattr(column.dtype, "fields"):
            yield from _flattened(
                f.alias(f"{column.name}.{f.name}") for f in column.struct.unnest()
            )
        else:
            yield column
