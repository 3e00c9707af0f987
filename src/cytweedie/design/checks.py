"""Which rows are kept, and errors that name a bad column, its count and its first bad row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cytweedie.design.columns import Column, Mask
from cytweedie.design.values import Coded, Numbers, Values, float_type

NOT_FINITE = "missing or infinite"


@dataclass(slots=True)
class Kept:
    """The rows in use. Messages count rows as the caller does, from 0."""

    n_rows: int
    mask: Mask = None  # over the caller's rows; None keeps all

    def describe(self, name: str, problem: str, bad: NDArray[Any]) -> str:
        """`bad` holds, in order, the positions among the kept rows that have the problem."""
        first = bad[0] if self.mask is None else np.flatnonzero(self.mask)[bad[0]]
        rows = "1 row" if len(bad) == 1 else f"{len(bad)} rows"
        return f"{name!r} is {problem} in {rows}, first at row {first}"

    def refuse(self, name: str, problem: str, bad: NDArray[np.bool_]) -> None:
        if np.count_nonzero(bad):
            raise ValueError(self.describe(name, problem, np.flatnonzero(bad)))

    def refuse_missing(self, name: str, column: Column) -> None:
        if isinstance(column, Coded):
            self.refuse(name, "missing", column.codes < 0)
        elif column.dtype.kind in "fmM":
            self.refuse(name, NOT_FINITE, ~np.isfinite(column))


def require_numbers(name: str, column: Column) -> NDArray[Any]:
    if isinstance(column, Coded):
        examples = ", ".join(map(repr, column.levels[:3]))
        raise ValueError(f"{name!r} must hold numbers, but holds text or categories: {examples}")
    if column.dtype.kind not in "biuf":
        raise ValueError(f"{name!r} must hold real numbers, but has type {column.dtype}")
    return column


def checked_numbers(array: NDArray[Any], names: tuple[str, ...], kept: Kept) -> Numbers:
    """A finite copy of a 2-D array of numbers, with each column contiguous."""
    matrix = np.array(array, dtype=float_type(array.dtype), order="F")
    if array.dtype.kind == "f" and np.count_nonzero(np.isfinite(matrix)) < matrix.size:
        for name, column in zip(names, matrix.T, strict=True):
            kept.refuse_missing(name, column)
    return Numbers(matrix, names)


def checked_factor(name: str, column: Column, kept: Kept) -> Values:
    """One column as a covariate."""
    if isinstance(column, Coded):
        kept.refuse_missing(name, column)
        return column
    return checked_numbers(require_numbers(name, column)[:, None], (name,), kept)
