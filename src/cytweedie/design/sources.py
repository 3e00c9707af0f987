"""The sources of a design other than a formula: a matrix of numbers, or a table's columns."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from cytweedie.design.encoding import Coding, Encoding, FactorSummary, Product
from cytweedie.design.libraries import is_instance
from cytweedie.design.tables import (
    Column,
    NamedColumns,
    NamedFactors,
    Numeric,
    RowMask,
    checked_factor,
    checked_matrix,
    is_table,
    missing_column,
    open_matrix,
    open_table,
    read_column,
    require_numbers,
    spare_columns,
)


@dataclass(frozen=True)
class MatrixSource:
    """A dense or sparse matrix of numbers, whose columns are matched by position."""

    n_columns: int
    sparse: bool
    intercept: bool
    columns = None
    formula = None

    @property
    def needs_ranges(self) -> bool:
        return self.sparse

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
    needs_ranges = False

    def open(self, X: Any) -> tuple[NamedColumns, int]:
        if not is_table(X):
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
        spare = spare_columns(mask.n_rows, len(self.columns))
        for name in self.columns:
            column = data.read(name, mask.keep)
            yield name, checked_factor(name, column, mask, name in categories, spare)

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
