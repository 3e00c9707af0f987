"""The values of one factor (a column, or an expression in a formula): numbers or codes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(slots=True)
class Numbers:
    """A numeric factor of one or more columns."""

    matrix: Any  # a 2-D float array or a CSR array, never shared with the caller
    names: tuple[str, ...]
    redundant: int | None = None  # if the columns sum to one, which of them an intercept replaces

    @property
    def spans_intercept(self) -> bool:
        return self.redundant is not None


@dataclass(slots=True)
class Coded:
    """A categorical factor: row i holds `levels[codes[i]]`, or is missing if its code is -1."""

    codes: NDArray[Any]  # may be the caller's memory
    levels: list[Any]
    declared: bool = False  # the user chose these levels and their order
    guessed: bool = False  # plain text, which nobody said was a category
    contrasts: Any = None  # as given to C()
    spans_intercept: bool = True


Values = Numbers | Coded


def code_objects(objects: Iterable[Hashable]) -> Coded:
    """Number Python objects in order of appearance. None and NaN are missing."""
    seen: dict[Hashable, int] = {}
    codes = [-1 if v is None or v != v else seen.setdefault(v, len(seen)) for v in objects]
    return Coded(np.array(codes, dtype=np.int32), list(seen), guessed=True)


def code_type(n_cells: int) -> type[np.signedinteger[Any]]:
    """The narrowest type that holds the codes of so many cells."""
    return np.int8 if n_cells <= 2**7 else np.int16 if n_cells <= 2**15 else np.int32


def float_type(dtype: np.dtype[Any]) -> type[np.floating[Any]]:
    """float32 where that is exact, and otherwise float64."""
    return np.float32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else np.float64
