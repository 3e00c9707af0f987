"""A table of any library behind one small interface."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cytweedie.data.pairing import is_scalar, refuse_misaligned
from cytweedie.design.columns import Column, Mask, is_instance, read_column
from cytweedie.errors import require


@dataclass(slots=True)
class Table:
    """Columns by name, fetched only when they are used."""

    labels: dict[str, Any]  # the caller's label of each name, which need not be a string
    fetch: Callable[[Any], Any]
    n_rows: int

    def read(self, name: str, keep: Mask = None) -> Column:
        if name not in self.labels:
            raise missing_column(name, list(self.labels))
        return read_column(self.fetch(self.labels[name]), keep)

    def with_columns(self, extra: Mapping[str, Any]) -> Table:
        def fetch(label: Any) -> Any:
            return extra[label] if label in extra else self.fetch(label)

        return Table(self.labels | {name: name for name in extra}, fetch, self.n_rows)


def missing_column(name: str, names: list[str]) -> ValueError:
    listed = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
    return ValueError(f"the data has no column {name!r}; its columns are {listed or 'unnamed'}")


def is_table(X: Any) -> bool:
    if isinstance(X, np.ndarray):
        return X.dtype.names is not None
    if hasattr(type(X), "to_frame"):  # a series is a table of one column if it has a name
        return X.name not in (None, "")
    # A sparse DOK array is a mapping too.
    return hasattr(type(X), "columns") or (isinstance(X, Mapping) and not hasattr(X, "tocsr"))


def open_table(X: Any) -> Table:
    if isinstance(X, Table):
        return X
    if not is_table(X):
        raise TypeError(
            f"the data must be a data frame or a dict of columns, not {type(X).__name__}"
        )
    if is_instance(X, "pandas", "DataFrame"):
        return Table(_by_name(X.columns.tolist()), X.__getitem__, len(X))
    if isinstance(X, np.ndarray):
        return Table(_by_name(list(X.dtype.names or ())), X.__getitem__, len(X))
    if isinstance(X, Mapping):
        return _open_mapping(X)
    if hasattr(type(X), "to_frame"):
        return _open_mapping({X.name: X})
    frame = require("narwhals", "frames").from_native(X, eager_only=True)
    return Table(_by_name(frame.columns), lambda name: frame[name].to_native(), len(frame))


def _open_mapping(X: Mapping[Any, Any]) -> Table:
    lengths = {name: len(column) for name, column in X.items() if not is_scalar(column)}
    n_rows = max(lengths.values(), default=1)
    for name, length in lengths.items():
        if length != n_rows:
            raise ValueError(f"{name!r} has {length} rows, but another column has {n_rows}")
    refuse_misaligned(X)
    return Table(
        _by_name(list(X)), lambda name: X[name] if name in lengths else [X[name]] * n_rows, n_rows
    )


def _by_name(labels: list[Any]) -> dict[str, Any]:
    by_name = {str(label): label for label in labels}
    if len(by_name) < len(labels):
        [(name, _)] = Counter(map(str, labels)).most_common(1)
        raise ValueError(f"the data has more than one column named {name!r}")
    return by_name
