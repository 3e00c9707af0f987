"""The ways in: a matrix, a table or a formula, in memory or on Dask."""

from __future__ import annotations

import re
import sys
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from cytweedie.data.chunk import MemoryRows, Rows
from cytweedie.data.pairing import empty_like, is_dask, is_scalar
from cytweedie.design.design import Design, Inputs, Reader, Source, as_covariates
from cytweedie.design.encoding import refuse_too_many
from cytweedie.design.libraries import as_sequence, is_instance, materialise
from cytweedie.design.sources import MatrixSource, TableSource
from cytweedie.design.tables import is_plain, is_table, open_matrix, open_table


def callers_variables() -> Mapping[str, Any]:
    """Those of the code that called the function that calls this."""
    caller = sys._getframe(2)
    return ChainMap(dict(caller.f_locals), caller.f_globals)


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
    dispersion: Any = None,
    counts: Any = None,
    clusters: Any = None,
    context: Mapping[str, Any] | None = None,
) -> tuple[Design, Rows]:
    """Encode a matrix, a table or None (no covariates), in memory or on Dask.

    The vectors are arrays, scalars, or names of X's columns, which are then not covariates.
    Those in `extra`, such as further responses to the same X, go to `Chunk.extra`. `dispersion`
    is a matrix, a table, or a formula in X's columns and the names in `context`.
    """
    extra = {**(extra or {}), **_richer(dispersion, counts, clusters)}
    inputs, on_dask = _materialised(Inputs(X, y, weights, frequencies, offset, extra), dispersion)
    _refuse_wrong_order(inputs.X, inputs.y)
    X = _schema(inputs.X) if on_dask else inputs.X
    X = open_table(X) if is_table(X) else X
    source = _source(X, bool(intercept), inputs.column_names())
    inputs = inputs if on_dask else inputs._replace(X=X)
    return _read(source, inputs, dispersion, context or {}, on_dask, persist)


def read_formula(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    frequencies: Any = None,
    offset: Any = None,
    context: Mapping[str, Any] | None = None,
    persist: bool | str = "auto",
    dispersion: Any = None,
    counts: Any = None,
    clusters: Any = None,
) -> tuple[Design, Rows]:
    """Encode a table by a formula, in which names that are not columns come from `context`."""
    from cytweedie.design.formula import bind_formula

    inputs = Inputs(data, None, weights, frequencies, offset, _richer(dispersion, counts, clusters))
    inputs, on_dask = _materialised(inputs, formula, dispersion)
    table = open_table(_schema(inputs.X) if on_dask else inputs.X)
    inputs = inputs if on_dask else inputs._replace(X=table)
    source, inputs = bind_formula(formula, table, inputs, context or {})
    return _read(source, inputs, dispersion, context or {}, on_dask, persist)


def _source(X: Any, intercept: bool, taken: Sequence[str] = (), role: str = "X") -> Source:
    if X is None:
        return MatrixSource(0, False, intercept)
    if is_table(X):
        return TableSource(tuple(open_table(X).names(without=taken)), intercept)
    matrix = open_matrix(X)
    refuse_too_many(role, matrix.shape[1], matrix.shape[1] + intercept)
    return MatrixSource(matrix.shape[1], isinstance(matrix, csr_array), intercept)


def _richer(dispersion: Any, counts: Any, clusters: Any) -> dict[str, Any]:
    """Those of a richer model's arguments that have rows, or name a column."""
    Z = None if isinstance(dispersion, str) else dispersion
    given = {"dispersion": Z, "counts": counts, "clusters": clusters}
    return {role: value for role, value in given.items() if value is not None}


def _dispersion_source(
    dispersion: Any, mean: Source, inputs: Inputs, context: Mapping[str, Any]
) -> tuple[Source, Inputs]:
    """The source of log phi's covariates, and the inputs with any vectors that it brings."""
    if isinstance(dispersion, str):
        from cytweedie.design.formula import bind_formula

        if not is_table(inputs.X):
            raise ValueError("a dispersion formula needs X to be a table; pass a matrix instead")
        return bind_formula(dispersion, open_table(_schema(inputs.X)), inputs, context, mean)
    Z = inputs.extra["dispersion"]
    if is_scalar(Z):
        raise ValueError(
            f"dispersion takes the covariates of log phi, as a formula such as '~ x', a table or a "
            f"matrix, not {dispersion!r}"
        )
    return _source(_schema(Z), True, role="dispersion"), inputs


def _materialised(inputs: Inputs, *formulas: Any) -> tuple[Inputs, bool]:
    """The arguments in forms that can be read again, and whether any is on Dask."""
    *usual, extra = inputs
    if not extra and all(map(is_plain, usual)):
        return inputs, False
    names = [
        name for text in formulas if isinstance(text, str) for name in re.findall(r"\w+", text)
    ]
    _, *roles = inputs.by_role().items()
    vectors = [as_covariates(v) if r == "dispersion" else as_sequence(r, v) for r, v in roles]
    values = [materialise(inputs.X, [*names, *inputs.column_names()]), *vectors]
    return inputs.with_values(values), any(map(is_dask, values))


def _read(
    mean: Source,
    inputs: Inputs,
    dispersion: Any,
    context: Mapping[str, Any],
    on_dask: bool,
    persist: bool | str,
) -> tuple[Design, Rows]:
    if persist not in (True, False, "auto"):
        raise ValueError(f"persist must be True, False or 'auto', not {persist!r}")
    if dispersion is not None:
        dispersion, inputs = _dispersion_source(dispersion, mean, inputs, context)
    reader = Reader(mean, dispersion)
    if on_dask:
        from cytweedie.design.dask_reading import read_dask

        return read_dask(reader, inputs, persist)
    rows = reader.check(inputs)
    summary = reader.summarise(rows)
    design = reader.design(inputs, summary)
    return design, MemoryRows([rows.encode(design, summary.clusters)])


def _schema(X: Any) -> Any:
    """X itself, or for a Dask collection an empty one in memory with the same columns."""
    if not is_dask(X):
        return X
    if not is_instance(X, "dask.array", "Array"):
        return empty_like(X)
    if np.isnan(X.shape[1:]).any():
        raise ValueError("the number of X's columns is unknown: call X.compute_chunk_sizes()")
    return empty_like(X).reshape((0, *X.shape[1:]))


def _refuse_wrong_order(X: Any, y: Any) -> None:
    if isinstance(X, str) and "~" in X:
        raise TypeError("X is a formula: write GLM.from_formula(formula, data)")
    if y is None:
        raise TypeError("y must be an array or the name of a column, not None")
    if X is None and is_scalar(y):
        raise TypeError(f"with no X, y must be an array of responses, not {y!r}")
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
        return 0 if hasattr(type(value), "to_frame") else len(open_table(_schema(value)).names())
    return value.shape[1] if getattr(value, "ndim", 0) > 1 else 0
