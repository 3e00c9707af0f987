"""How X becomes factors, and factors become blocks: for a matrix and for a table."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.sparse import csr_array, issparse

from cytweedie.design.blocks import Block, numeric, treatment
from cytweedie.design.checks import (
    NOT_FINITE,
    Kept,
    checked_factor,
    checked_numbers,
    require_numbers,
)
from cytweedie.design.columns import Column, as_array, read_column
from cytweedie.design.layout import Factors, Layout, refuse_too_many
from cytweedie.design.survey import Survey
from cytweedie.design.tables import Table, is_table, missing_column, open_table
from cytweedie.design.values import Numbers


class Source(Protocol):
    """The part of a design that depends on the form in which the data comes."""

    @property
    def formula(self) -> str | None: ...

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The columns of a table that are used, or None if they are matched by position."""

    def open(self, X: Any) -> tuple[Any, int]:
        """X as the other methods take it, and its number of rows."""

    def column(self, data: Any, name: str, kept: Kept) -> Column:
        """The response, weights, frequencies or offset of that name."""

    def factors(self, data: Any, kept: Kept) -> Factors:
        """The checked covariates."""

    def layout(self, survey: Survey) -> Layout:
        """The coefficients for the surveyed rows."""


def open_matrix(X: Any) -> Any:
    """X as a 2-D numpy or CSR array, which may share its memory."""
    if not isinstance(X, np.ndarray) and issparse(X):
        return csr_array(X.reshape((-1, 1)) if X.ndim == 1 else X)
    matrix = as_array(X)
    if matrix.ndim not in (1, 2):
        raise ValueError(f"X must be a table or have one or two dimensions, not {matrix.ndim}")
    return matrix[:, None] if matrix.ndim == 1 else matrix


@dataclass(frozen=True)
class MatrixSource:
    """A dense or sparse matrix of numbers, whose columns are matched by position."""

    n_columns: int
    sparse: bool
    intercept: bool
    columns = None
    formula = None

    @staticmethod
    def of(matrix: Any, intercept: bool) -> MatrixSource:
        n_columns = matrix.shape[1]
        refuse_too_many("X", n_columns, n_columns + intercept)
        return MatrixSource(n_columns, isinstance(matrix, csr_array), intercept)

    def open(self, X: Any) -> tuple[Any, int]:
        matrix = open_matrix(X)
        if matrix.shape[1] != self.n_columns:
            raise ValueError(f"X has {matrix.shape[1]} columns, but the model has {self.n_columns}")
        return matrix, matrix.shape[0]

    def column(self, data: Any, name: str, kept: Kept) -> Column:
        raise missing_column(name, [])

    def factors(self, data: Any, kept: Kept) -> Factors:
        names = _matrix_names(self.n_columns)
        matrix = data if kept.mask is None else data[kept.mask]
        if isinstance(matrix, csr_array):
            if self.sparse:
                return {"X": _checked_sparse(matrix, names, kept)}
            matrix = matrix.toarray()
        if matrix.dtype.kind not in "biuf" and names:
            columns = map(require_numbers, names, map(read_column, matrix.T))
            matrix = np.column_stack(list(columns))
        return {"X": checked_numbers(matrix, names, kept)}

    def layout(self, survey: Survey) -> Layout:
        return _matrix_layout(self.n_columns, self.sparse, self.intercept)


# Cached because thousands of small fits, as in a bootstrap, would spend their time here.
@functools.lru_cache(maxsize=16)
def _matrix_names(n_columns: int) -> tuple[str, ...]:
    return tuple(f"x{i}" for i in range(n_columns))


@functools.lru_cache(maxsize=16)
def _matrix_layout(n_columns: int, sparse: bool, intercept: bool) -> Layout:
    coding = numeric("X", _matrix_names(n_columns))
    return Layout([Block(None, (coding,), sparse_input=sparse)], {}, intercept)


def _checked_sparse(given: csr_array, names: tuple[str, ...], kept: Kept) -> Numbers:
    require_numbers("X", given.data)
    matrix = given.astype(np.float64)
    bad = matrix.indices[~np.isfinite(matrix.data)]
    if bad.size:
        column = matrix[:, [bad.min()]].toarray()
        kept.refuse(names[bad.min()], NOT_FINITE, ~np.isfinite(column))
    return Numbers(matrix, names)


@dataclass(frozen=True)
class TableSource:
    """The columns of a table, matched by name, each of them a term."""

    columns: tuple[str, ...]
    intercept: bool
    formula = None

    def open(self, X: Any) -> tuple[Table, int]:
        table = open_table(X if is_table(X) else self._named(X))
        return table, table.n_rows

    def _named(self, X: Any) -> dict[str, Any]:
        matrix = open_matrix(X)
        if isinstance(matrix, csr_array) or matrix.shape[1] != len(self.columns):
            raise ValueError(f"X must be a table with the columns {list(self.columns)}")
        return dict(zip(self.columns, matrix.T, strict=True))

    def column(self, data: Table, name: str, kept: Kept) -> Column:
        return data.read(name, kept.mask)

    def factors(self, data: Table, kept: Kept) -> Factors:
        return {n: checked_factor(n, data.read(n, kept.mask), kept) for n in self.columns}

    def layout(self, survey: Survey) -> Layout:
        levels = survey.levels()
        full_rank = None if self.intercept else next(iter(levels), None)
        codings = [
            treatment(name, levels[name], name != full_rank)
            if name in levels
            else numeric(name, (name,))
            for name in self.columns
        ]
        return Layout([Block(c.factor, (c,)) for c in codings], levels, self.intercept)
