"""The ways in: a matrix, a table or a formula, in memory or on Dask."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from cytweedie.data.chunk import MemoryRows, Rows
from cytweedie.data.pairing import is_dask, is_scalar
from cytweedie.design.design import Design, Inputs, Reader, Source, as_covariates
from cytweedie.design.encoding import Coding, Encoding, Product
from cytweedie.design.factors import (
    FactorSummary,
    NamedFactors,
    Numeric,
    RowMask,
    checked_factor,
    checked_matrix,
    refuse_too_many,
    require_numbers,
)
from cytweedie.design.tables import (
    Column,
    NamedColumns,
    as_sequence,
    is_instance,
    is_table,
    materialise,
    missing_column,
    open_matrix,
    open_table,
    read_column,
)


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
    richer = _richer(dispersion, counts, clusters)
    inputs = Inputs(X, y, weights, frequencies, offset, {**(extra or {}), **richer})
    inputs = _materialised(inputs, dispersion)
    _refuse_wrong_order(inputs.X, inputs.y)
    source = _source(inputs.X, bool(intercept), inputs.column_names())
    if not richer and dispersion is None:
        return _read(Reader(source), inputs, persist)
    return _read(*_richer_reader(source, inputs, dispersion, context or {}), persist)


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

    richer = _richer(dispersion, counts, clusters)
    given = _materialised(
        Inputs(data, None, weights, frequencies, offset, richer), formula, dispersion
    )
    source, inputs = bind_formula(formula, open_table(_schema(given.X)), given, context or {})
    if not richer and dispersion is None:
        return _read(Reader(source), inputs, persist)
    return _read(*_richer_reader(source, inputs, dispersion, context or {}), persist)


def _source(X: Any, intercept: bool, taken: Sequence[str] = (), role: str = "X") -> Source:
    if X is None:
        return MatrixSource(0, False, intercept)
    if is_table(X):
        return TableSource(tuple(open_table(_schema(X)).names(without=taken)), intercept)
    matrix = open_matrix(_schema(X))
    refuse_too_many(role, matrix.shape[1], matrix.shape[1] + intercept)
    return MatrixSource(matrix.shape[1], isinstance(matrix, csr_array), intercept)


def _richer(dispersion: Any, counts: Any, clusters: Any) -> dict[str, Any]:
    """Those of a richer model's arguments that have rows, or name a column."""
    Z = None if isinstance(dispersion, str) else dispersion
    given = {"dispersion": Z, "counts": counts, "clusters": clusters}
    return {role: value for role, value in given.items() if value is not None}


def _richer_reader(
    source: Source, inputs: Inputs, dispersion: Any, context: Mapping[str, Any]
) -> tuple[Reader, Inputs]:
    from cytweedie.design.richer import RicherReader

    if isinstance(dispersion, str):
        from cytweedie.design.formula import bind_formula

        if not is_table(inputs.X) and not isinstance(inputs.X, NamedColumns):
            raise ValueError("a dispersion formula needs X to be a table; pass a matrix instead")
        table = open_table(_schema(inputs.X))
        covariates, inputs = bind_formula(dispersion, table, inputs, context, source)
        return RicherReader(source, covariates), inputs
    if dispersion is None:
        return RicherReader(source), inputs
    Z = inputs.extra["dispersion"]
    if is_scalar(Z):
        raise ValueError(
            f"dispersion takes the covariates of log phi, as a formula such as '~ x', a table or a "
            f"matrix, not {dispersion!r}"
        )
    return RicherReader(source, _source(Z, True, role="dispersion")), inputs


def _materialised(inputs: Inputs, *formulas: Any) -> Inputs:
    if not inputs.extra and {*map(type, inputs[:-1])} <= {np.ndarray, type(None)}:
        return inputs
    names = [
        name for text in formulas if isinstance(text, str) for name in re.findall(r"\w+", text)
    ]
    _, *roles = inputs.by_role().items()
    vectors = [as_covariates(v) if r == "dispersion" else as_sequence(r, v) for r, v in roles]
    return inputs.with_values([materialise(inputs.X, [*names, *inputs.column_names()]), *vectors])


def _read(reader: Reader, inputs: Inputs, persist: bool | str) -> tuple[Design, Rows]:
    if persist not in (True, False, "auto"):
        raise ValueError(f"persist must be True, False or 'auto', not {persist!r}")
    if any(is_dask(value) for value in inputs.by_role().values() if value is not None):
        from cytweedie.design.dask_reading import read_dask

        return read_dask(reader, inputs, persist)
    checked = reader.check(inputs)
    design, encode = reader.design(inputs, reader.summarise(checked))
    return design, MemoryRows([encode(*checked)])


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
        return 0 if hasattr(type(value), "to_frame") else len(open_table(_schema(value)).names())
    return value.shape[1] if getattr(value, "ndim", 0) > 1 else 0


@dataclass(frozen=True)
class MatrixSource:
    """A dense or sparse matrix of numbers, whose columns are matched by position."""

    n_columns: int
    sparse: bool
    intercept: bool
    columns = None
    formula = None

    def open(self, X: Any) -> tuple[Any, int]:
        matrix = open_matrix(X)
        if matrix.shape == (self.n_columns, 1) and is_instance(X, "pandas", "Series"):
            matrix = matrix.T if X.index.dtype.kind == "O" else matrix  # a row of a frame
        if matrix.shape[1] != self.n_columns:
            raise ValueError(f"X has {matrix.shape[1]} columns, but the model has {self.n_columns}")
        return matrix, matrix.shape[0]

    def column(self, data: Any, name: str, mask: RowMask) -> Column:
        raise missing_column(name, [])

    def factors(self, data: Any, mask: RowMask, categories: Container[str] = ()) -> NamedFactors:
        names = _matrix_names(self.n_columns)
        matrix = data if mask.keep is None else data[mask.keep]
        if isinstance(matrix, csr_array):
            matrix = matrix if self.sparse else matrix.toarray()
        elif matrix.dtype.kind not in "biuf" and names:
            matrix = np.column_stack(list(map(require_numbers, names, map(read_column, matrix.T))))
        yield "X", checked_matrix(matrix, names, mask)

    def encoding(self, summary: FactorSummary) -> Encoding:
        # The solver centres only dense columns, so those far from zero are stored so.
        far = np.flatnonzero(summary.far_centres("X")).tolist() if self.sparse else ()
        return _matrix_encoding(self, frozenset(far))

    def penalties(self, encoding: Encoding) -> tuple[()]:
        return ()


# Cached because thousands of small fits, as in a bootstrap, would spend their time here.
@functools.lru_cache(maxsize=16)
def _matrix_names(n_columns: int) -> tuple[str, ...]:
    return tuple(f"x{i}" for i in range(n_columns))


@functools.lru_cache(maxsize=16)
def _matrix_encoding(source: MatrixSource, far: frozenset[int]) -> Encoding:
    names = _matrix_names(source.n_columns)
    runs = itertools.groupby(range(len(names)), lambda k: source.sparse and k not in far)
    products = [Product(None, (Coding.numeric("X", names, run),), 1.0, kind) for kind, run in runs]
    return Encoding(products, {}, source.intercept)


@dataclass(frozen=True)
class TableSource:
    """The columns of a table, matched by name, each of them a term."""

    columns: tuple[str, ...]
    intercept: bool
    formula = None

    def open(self, X: Any) -> tuple[NamedColumns, int]:
        if not is_table(X) and not isinstance(X, NamedColumns):
            matrix = open_matrix(X)
            if isinstance(matrix, csr_array) or matrix.shape[1] != len(self.columns):
                raise ValueError(f"X must be a table with the columns {list(self.columns)}")
            X = dict(zip(self.columns, matrix.T, strict=True))
        table = open_table(X)
        return table, table.n_rows

    def column(self, data: NamedColumns, name: str, mask: RowMask) -> Column:
        return data.read(name, mask.keep)

    def factors(
        self, data: NamedColumns, mask: RowMask, categories: Container[str] = ()
    ) -> NamedFactors:
        for name in self.columns:
            yield name, checked_factor(name, data.read(name, mask.keep), mask, name in categories)

    def encoding(self, summary: FactorSummary) -> Encoding:
        levels = summary.levels()
        full_rank = None if self.intercept else next(iter(levels), None)
        codings = [
            Coding.numeric(name, factor.names)
            if isinstance(factor, Numeric)
            else Coding.treatment(name, levels[name], name != full_rank)
            for name, factor in summary.factors.items()
        ]
        return Encoding([Product(c.factor, (c,)) for c in codings], levels, self.intercept)

    def penalties(self, encoding: Encoding) -> tuple[()]:
        return ()
