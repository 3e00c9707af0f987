"""A run of coefficients that is the product of some factors, and its three encodings."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, eye_array

from cytweedie.design.values import code_type

# A joint code also pays for its cells that have no coefficient; past both limits CSR is cheaper.
_FREE_CELLS = 256
_CELLS_PER_COEFFICIENT = 4

Arrays = Mapping[str, Any]  # for each factor, its matrix of numbers or its codes


@dataclass(frozen=True, eq=False)
class Coding:
    """The columns that one factor brings to a block."""

    factor: str
    names: tuple[str, ...]
    picks: tuple[int, ...] = ()  # the column of a numeric factor, or the level, behind each name
    n_levels: int = 0  # 0 for a numeric factor
    contrasts: csr_array | None = None  # levels by names, in place of picks

    @property
    def is_indicator(self) -> bool:
        return self.n_levels > 0 and self.contrasts is None

    def sparse(self, values: Any) -> csr_array:
        if self.contrasts is not None:
            return self.contrasts[values]
        if self.is_indicator:
            return eye_array(self.n_levels, format="csr")[:, list(self.picks)][values]
        matrix = csr_array(values, dtype=np.float64)
        return matrix if len(self.picks) == matrix.shape[1] else matrix[:, list(self.picks)]


def treatment(factor: str, levels: Sequence[Any], reduced: bool) -> Coding:
    """An indicator for each level, but for the first if `reduced`."""
    picks = tuple(range(reduced, len(levels)))
    mark = "T." if reduced else ""
    return Coding(
        factor, tuple([f"{factor}[{mark}{levels[i]}]" for i in picks]), picks, len(levels)
    )


def numeric(factor: str, names: tuple[str, ...], without: int | None = None) -> Coding:
    picks = tuple([i for i in range(len(names)) if i != without])
    return Coding(factor, tuple([names[i] for i in picks]), picks)


def combinations(choices: Sequence[Sequence[Any]]) -> Iterable[tuple[Any, ...]]:
    """Every choice of one item from each, the first varying fastest, as in formulaic and R."""
    return (combination[::-1] for combination in itertools.product(*reversed(choices)))


def joint_names(names: Sequence[Sequence[str]]) -> Sequence[str]:
    return names[0] if len(names) == 1 else [":".join(parts) for parts in combinations(names)]


@dataclass(frozen=True, eq=False)
class Block:
    """All products of one column from each coding."""

    term: str | None  # None makes each column a term of its own
    codings: tuple[Coding, ...]
    scale: float = 1.0
    sparse_input: bool = False

    @property
    def width(self) -> int:
        return math.prod([len(coding.names) for coding in self.codings])

    @property
    def n_cells(self) -> int:
        return math.prod([coding.n_levels for coding in self.codings])

    @property
    def encoding(self) -> str:
        """One of "dense", "codes" and "sparse"."""
        if not self.sparse_input and not any(coding.n_levels for coding in self.codings):
            return "dense"
        indicators = self.scale == 1 and all(coding.is_indicator for coding in self.codings)
        compact = self.n_cells <= max(_FREE_CELLS, _CELLS_PER_COEFFICIENT * self.width)
        return "codes" if indicators and compact else "sparse"

    @property
    def bytes_per_row(self) -> int:
        """An estimate of the encoding's size, which errs upwards."""
        if self.encoding == "codes":
            return np.dtype(code_type(self.n_cells)).itemsize
        entries = math.prod([1 if c.is_indicator else len(c.names) for c in self.codings])
        return entries * (8 if self.encoding == "dense" else 16)

    def dense(self, arrays: Arrays) -> list[NDArray[Any]]:
        factors = [[arrays[c.factor][:, i] for i in c.picks] for c in self.codings]
        if len(factors) == 1 and self.scale == 1:
            return factors[0]
        scale: Any = np.array([self.scale])  # an array, so that products of float32 are float64
        return [math.prod(parts, start=scale) for parts in combinations(factors)]

    def codes(self, arrays: Arrays) -> NDArray[Any]:
        """The cell of each row, numbered as `combinations` orders the levels."""
        *others, last = self.codings
        if not others:
            return arrays[last.factor]
        joint = arrays[last.factor].astype(np.int32)
        for coding in reversed(others):
            joint *= coding.n_levels
            joint += arrays[coding.factor]
        return joint.astype(code_type(self.n_cells), copy=False)

    def coefficient_cells(self) -> Sequence[int]:
        """The cell that each coefficient indicates."""
        cells: Sequence[int] = self.codings[-1].picks
        for coding in reversed(self.codings[:-1]):
            cells = [cell * coding.n_levels + pick for cell in cells for pick in coding.picks]
        return cells

    def sparse(self, arrays: Arrays) -> csr_array:
        parts = (coding.sparse(arrays[coding.factor]) for coding in self.codings)
        product = functools.reduce(_row_products, parts)
        return product if self.scale == 1 else product * self.scale


def _row_products(fast: csr_array, slow: csr_array) -> csr_array:
    """In each row, the products of all pairs of entries, with `fast`'s columns varying fastest."""
    n_rows, width = fast.shape
    # Each entry of `slow` scales a copy of its row of `fast`; a row's copies lie end to end.
    copies = fast[np.repeat(np.arange(n_rows), np.diff(slow.indptr))]
    counts = np.diff(copies.indptr)
    copies.data *= np.repeat(slow.data, counts)
    copies.indices += np.repeat(slow.indices * width, counts)
    shape = (n_rows, width * slow.shape[1])
    return csr_array((copies.data, copies.indices, copies.indptr[slow.indptr]), shape=shape)
