"""A model's coefficients as products of factors, and the encoding of rows into their columns."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, eye_array, hstack

from cytweedie.data.chunk import Columns, Floats
from cytweedie.design.factors import (
    MAX_COEFFICIENTS,
    Factor,
    NamedFactors,
    RowMask,
    code_type,
    recode,
    refuse_too_many,
    require_numbers,
)
from cytweedie.design.tables import Categorical

INTERCEPT = "Intercept"

# A joint code also pays for its cells that have no coefficient; past both limits CSR is cheaper.
FREE_CELLS = 256
CELLS_PER_COEFFICIENT = 4

Arrays = Mapping[str, Any]  # for each factor, its matrix of numbers or its codes


@dataclass(frozen=True, eq=False)
class Coding:
    """The columns that one factor brings to a product."""

    factor: str
    names: tuple[str, ...]
    picks: tuple[int, ...] = ()  # the column of a numeric factor, or the level, behind each name
    n_levels: int = 0  # 0 for a numeric factor
    contrasts: csr_array | None = None  # levels by names, in place of picks
    shifts: tuple[float, ...] = ()  # subtracted from each column; see shifts.py
    is_random: bool = False  # then `n_levels` counts one more, with no column, for new levels

    @staticmethod
    def random(factor: str, levels: Sequence[Any]) -> Coding:
        return replace(
            Coding.treatment(factor, levels, False), n_levels=len(levels) + 1, is_random=True
        )

    @staticmethod
    def treatment(factor: str, levels: Sequence[Any], reduced: bool) -> Coding:
        """An indicator for each level, but for the first if `reduced`."""
        picks, mark = tuple(range(reduced, len(levels))), "T." if reduced else ""
        names = tuple([f"{factor}[{mark}{levels[i]}]" for i in picks])
        return Coding(factor, names, picks, len(levels))

    @staticmethod
    def numeric(factor: str, names: Sequence[str], picks: Iterable[int] | None = None) -> Coding:
        picks = tuple(range(len(names)) if picks is None else picks)
        return Coding(factor, tuple([names[i] for i in picks]), picks)

    @property
    def is_indicator(self) -> bool:
        return self.n_levels > 0 and self.contrasts is None

    def dense(self, values: Any) -> list[NDArray[Any]]:
        if isinstance(values, csr_array):
            columns = list(values[:, list(self.picks)].toarray(order="F").T)
        else:
            columns = [values[:, i] for i in self.picks]
        if not self.shifts:
            return columns
        return [np.subtract(*pair, dtype=float) for pair in zip(columns, self.shifts, strict=True)]

    def sparse(self, values: Any) -> csr_array:
        if self.contrasts is not None:
            return self.contrasts[values]
        if self.is_indicator:
            return eye_array(self.n_levels, format="csr")[:, list(self.picks)][values]
        if self.shifts:
            return csr_array(np.column_stack(self.dense(values)))
        matrix = csr_array(values, dtype=np.float64)
        return matrix if len(self.picks) == matrix.shape[1] else matrix[:, list(self.picks)]


def _combinations(choices: Sequence[Sequence[Any]]) -> Iterable[tuple[Any, ...]]:
    """Every choice of one item from each, the first varying fastest, as in formulaic and R."""
    return (combination[::-1] for combination in itertools.product(*reversed(choices)))


def _joint_names(names: Sequence[Sequence[str]]) -> Sequence[str]:
    return names[0] if len(names) == 1 else [":".join(parts) for parts in _combinations(names)]


@dataclass(frozen=True, eq=False)
class Product:
    """A run of coefficients: one for each product of a column from every coding."""

    term: str | None  # None makes each column a term of its own
    codings: tuple[Coding, ...]
    scale: float = 1.0
    from_sparse: bool = False  # whether the columns are those of a sparse matrix, and stay so

    @property
    def width(self) -> int:
        return math.prod([len(coding.names) for coding in self.codings])

    @property
    def n_cells(self) -> int:
        return math.prod([coding.n_levels for coding in self.codings])

    @property
    def storage(self) -> str:
        """The field of `Columns` that holds the product: "dense", "sparse" or "codes"."""
        if not self.from_sparse and not any(coding.n_levels for coding in self.codings):
            return "dense"
        indicators = self.scale == 1 and all(coding.is_indicator for coding in self.codings)
        compact = self.n_cells <= max(FREE_CELLS, CELLS_PER_COEFFICIENT * self.width)
        return "codes" if indicators and compact else "sparse"

    def unshifted(self) -> Product:
        return replace(self, codings=tuple(replace(c, shifts=()) for c in self.codings))

    def dense(self, arrays: Arrays) -> list[NDArray[Any]]:
        factors = [coding.dense(arrays[coding.factor]) for coding in self.codings]
        if len(factors) == 1 and self.scale == 1:
            return factors[0]
        scale: Any = np.array([self.scale])  # an array, so that products of float32 are float64
        return [math.prod(parts, start=scale) for parts in _combinations(factors)]

    def sparse(self, arrays: Arrays) -> csr_array:
        parts = (coding.sparse(arrays[coding.factor]) for coding in self.codings)
        product = functools.reduce(_row_products, parts)
        return product if self.scale == 1 else product * self.scale

    def codes(self, arrays: Arrays) -> NDArray[Any]:
        """The cell of each row, numbered as `_combinations` orders the levels."""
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


@dataclass(frozen=True)
class Category:
    """What one array of codes stands for."""

    term: str
    labels: tuple[str, ...]  # of every cell, base cells included
    is_random: bool = False  # then the last cell is that of new levels


def _refuse_too_wide(products: Sequence[Product], widths: list[int], intercept: bool) -> None:
    """The largest random intercept takes memory only for its products with the other columns."""
    total = intercept + sum(widths)
    if total <= MAX_COEFFICIENTS:
        return
    ranked = sorted(zip(widths, products, strict=True), key=lambda pair: -pair[0])
    levels, largest = ranked[0]
    if largest.codings[0].is_random and len(ranked) > 1:
        (width, second), others = ranked[1], total - levels
        if others > MAX_COEFFICIENTS or others * levels > MAX_COEFFICIENTS**2:
            most = min(MAX_COEFFICIENTS, MAX_COEFFICIENTS**2 // levels)
            raise ValueError(
                f"beside the {levels:,} levels of {largest.term}, a model may have {most:,} "
                f"coefficients, but this has {others:,}, of which {second.term} needs {width:,}. "
                f"Merge some levels, or drop a term"
            )
    elif not largest.codings[0].is_random:
        refuse_too_many(largest.term or "X", levels, total)


class Encoding:
    """Numbers the coefficients of some products, and encodes their factors. It knows no response.

    `levels` has those of every categorical factor. `to_user` is described in shifts.py.
    """

    def __init__(
        self,
        products: Sequence[Product],
        levels: dict[str, list[Any]],
        intercept: bool,
        to_user: csr_array | None = None,
    ) -> None:
        self.products = [product for product in products if product.width]
        self.levels, self.intercept, self.to_user = levels, intercept, to_user
        widths = [product.width for product in self.products]
        _refuse_too_wide(self.products, widths, intercept)

        storages = [product.storage for product in self.products]
        self._dense, self._sparse, self._coded = (
            [product for product, s in zip(self.products, storages, strict=True) if s == storage]
            for storage in ("dense", "sparse", "codes")
        )
        self.n_dense = sum([product.width for product in self._dense])
        self.n_sparse = sum([product.width for product in self._sparse])
        self.categories = tuple(map(self._category, self._coded))
        self._cells = tuple([len(category.labels) for category in self.categories])
        self._widths = {c.factor: 0 for product in self.products for c in product.codings}

        names, raw = ([INTERCEPT], [0]) if intercept else ([], [])
        terms: dict[str, tuple[int, ...]] = {INTERCEPT: (0,)} if intercept else {}
        start = {"dense": 1, "sparse": 1 + self.n_dense, "codes": 1 + self.n_dense + self.n_sparse}
        for product, storage, width in zip(self.products, storages, widths, strict=True):
            positions = range(len(names), len(names) + width)
            names += _joint_names([coding.names for coding in product.codings])
            if product.term is None:
                terms |= {names[i]: (i,) for i in positions}
            else:
                terms[product.term] = (*terms.get(product.term, ()), *positions)
            places = product.coefficient_cells() if storage == "codes" else range(width)
            raw += [start[storage] + place for place in places]
            start[storage] += product.n_cells if storage == "codes" else width
            for c in product.codings:
                self._widths[c.factor] = max(self._widths[c.factor], 1 + max(c.picks, default=0))
        self.names, self.terms = tuple(names), terms
        self.raw_index: NDArray[np.intp] = np.array(raw, dtype=np.intp)

    def _category(self, product: Product) -> Category:
        if (first := product.codings[0]).is_random:
            return Category(str(product.term), (*first.names, f"{first.factor} (new)"), True)
        labels = [[f"{c.factor}[{v}]" for v in self.levels[c.factor]] for c in product.codings]
        return Category(str(product.term), tuple(_joint_names(labels)))

    def unshifted(self) -> Encoding:
        """The encoding of the user's own columns."""
        if self.to_user is None:
            return self
        return Encoding([p.unshifted() for p in self.products], self.levels, self.intercept)

    def centres(self, means: Arrays) -> Floats:
        """The dense columns at the factors' means: for a product, that is near enough its mean."""
        return np.array([column[0] for product in self._dense for column in product.dense(means)])

    def encode(self, factors: NamedFactors, mask: RowMask) -> Columns:
        if mask.n_rows == 0:
            # Dense columns are float32 so that stacking them on others never widens those.
            return Columns(
                0,
                tuple(np.empty(0, dtype=np.float32) for _ in range(self.n_dense)),
                csr_array((0, self.n_sparse)) if self._sparse else None,
                tuple(np.empty(0, dtype=code_type(n_cells)) for n_cells in self._cells),
                self._cells,
            )
        arrays = {name: self._array(name, factor, mask) for name, factor in factors}
        sparse = None
        if self._sparse:
            parts = [product.sparse(arrays) for product in self._sparse]
            sparse = parts[0] if len(parts) == 1 else hstack(parts, format="csr")
            sparse.sum_duplicates()
        return Columns(
            mask.n_rows,
            tuple([column for product in self._dense for column in product.dense(arrays)]),
            sparse,
            tuple([product.codes(arrays) for product in self._coded]),
            self._cells,
        )

    def _array(self, name: str, factor: Factor, mask: RowMask) -> Any:
        if isinstance(factor, Categorical):
            if name not in self.levels:
                require_numbers(name, factor)
            return recode(name, factor, self.levels[name], mask)
        found = len(factor.names)
        needed = 1 if name in self.levels else self._widths.get(name, found)
        if name in self.levels or needed not in (found, found - (factor.redundant == found - 1)):
            raise ValueError(
                f"{name!r} has {found} columns, but the model has {needed}: either these rows "
                f"differ in kind from the training rows, or the fit's file was damaged"
            )
        return factor.matrix
