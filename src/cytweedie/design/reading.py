"""The two ways in: arrays or a table, and a formula."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from cytweedie.data.chunk import MemoryRows, Rows
from cytweedie.data.pairing import is_dask
from cytweedie.design.batch import Batch, Inputs, make_design
from cytweedie.design.columns import is_instance
from cytweedie.design.design import Design
from cytweedie.design.sources import MatrixSource, Source, TableSource, open_matrix
from cytweedie.design.tables import is_table, open_table


def read_arrays(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    frequencies: Any = None,
    offset: Any = None,
    extra: Mapping[str, Any] | None = None,
    intercept: bool = True,
    persist: bool | str = "auto",
) -> tuple[Design, Rows]:
    """Encode a matrix, a table or None (no covariates), in memory or on Dask.

    The vectors are arrays, scalars, or names of X's columns, which are then not covariates.
    """
    _refuse_wrong_order(X, y)
    inputs, intercept = (
        Inputs(X, y, weights, frequencies, offset, dict(extra or {})),
        bool(intercept),
    )
    source: Source
    if X is None:
        source = MatrixSource(0, False, intercept)
    elif is_table(X):
        taken = inputs.column_names()
        names = [name for name in open_table(_schema(X)).labels if name not in taken]
        source = TableSource(tuple(names), intercept)
    else:
        source = MatrixSource.of(open_matrix(_schema(X)), intercept)
    return _read(source, inputs, persist)


def read_formula(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    frequencies: Any = None,
    offset: Any = None,
    context: Mapping[str, Any] | None = None,
    persist: bool | str = "auto",
) -> tuple[Design, Rows]:
    """Encode a table by a formula, in which names that are not columns come from `context`."""
    from cytweedie.design.formula import bind_formula

    given = Inputs(data, None, weights, frequencies, offset)
    source, inputs = bind_formula(formula, open_table(_schema(data)), given, context or {})
    return _read(source, inputs, persist)


def _read(source: Source, inputs: Inputs, persist: bool | str) -> tuple[Design, Rows]:
    if persist not in (True, False, "auto"):
        raise ValueError(f"persist must be True, False or 'auto', not {persist!r}")
    if any(map(is_dask, inputs.flat())):
        from cytweedie.design.dask_reading import read_dask

        return read_dask(source, inputs, persist)
    batch = Batch.read(source, inputs)
    design = make_design(source, inputs, batch.survey())
    return design, MemoryRows([batch.chunk(design.layout)])


def _schema(X: Any) -> Any:
    """X itself, or for a Dask collection an empty one in memory with the same columns."""
    if not is_dask(X):
        return X
    if not is_instance(X, "dask.array", "Array"):
        return X._meta
    if np.isnan(X.shape[1:]).any():
        raise ValueError("the number of X's columns is unknown: call X.compute_chunk_sizes()")
    return X._meta.reshape((0, *X.shape[1:]))


def _refuse_wrong_order(X: Any, y: Any) -> None:
    if isinstance(X, str) and "~" in X:
        raise TypeError("X is a formula: write GLM.from_formula(formula, data)")
    if y is None:
        raise TypeError("y must be an array or the name of a column, not None")
    y_width = _width(y)
    if y_width and X is not None and _width(X) < min(y_width, 2):
        raise ValueError(
            "X looks like a response and y like covariates, as in statsmodels' order GLM(y, X). "
            "The order here is GLM(X, y), with a one-dimensional y"
        )


def _width(value: Any) -> int:
    """The number of columns, or 0 for anything of fewer than two dimensions."""
    if isinstance(value, np.ndarray) and value.dtype.names is None:
        return value.shape[1] if value.ndim > 1 else 0
    if isinstance(value, list | tuple):
        return np.size(value[0]) if value and np.ndim(value[0]) else 0
    if is_table(value):
        return 0 if hasattr(type(value), "to_frame") else len(open_table(_schema(value)).labels)
    return value.shape[1] if getattr(value, "ndim", 0) > 1 else 0
