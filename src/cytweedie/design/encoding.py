"""From factors to columns: the levels and means of each, the coefficients, and their encoding."""

from __future__ import annotations

import datetime
import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, eye_array, hstack

from cytweedie.data.chunk import Columns, Floats
from cytweedie.design.misread import refuse_misread
from cytweedie.design.tables import (
    Categorical,
    Factor,
    NamedFactors,
    Numeric,
    RowMask,
    require_numbers,
)

INTERCEPT = "Intercept"

# The Hessian is dense: at this size it takes 800 MB, and seconds to factorise.
MAX_COEFFICIENTS = 10_000
# The largest random intercept is beyond that limit, since its block of the Hessian is diagonal.
# Its own limit is a choice, to bound the memory that its labels take as Python strings.
MAX_RANDOM_LEVELS = 1_000_000

# A column whose mean is this many times its range is about 1,000 deviations from zero. X'X squares
# that ratio, so it loses 6 digits unless the column is centred.
FAR_FROM_ZERO = 300
_ROWS_IN_A_MEAN = 2048  # a centre only has to be typical
_ROWS_IN_A_QUARTILE = 32  # and a spread only of the right order
# The rows that summarise a numeric factor: mean; least, lower quartile; upper quartile, greatest.
_MEAN, _LOWS, _HIGHS = slice(0, 1), slice(1, 3), slice(3, 5)

# A joint code also pays for its cells that have no coefficient, so past both limits a product is
# stored as CSR. They are choices: they bound that waste, and do not change the model.
FREE_CELLS = 256
CELLS_PER_COEFFICIENT = 4

Arrays = Mapping[str, Any]  # for each factor, its matrix of numbers or its codes


def refuse_too_many(term: str, width: int, total: int) -> None:
    if total > MAX_COEFFICIENTS:
        raise ValueError(
            f"{term!r} needs {width:,} coefficients, and a model may have {MAX_COEFFICIENTS:,} "
            f"in all. If it holds numbers, convert it to a numeric type; if it is a category, "
            f"merge its rare levels, or make it a random intercept with re()"
        )


@dataclass(slots=True)
class FactorSummary:
    """Factors without their rows. Summaries of partitions add up.

    A category keeps its levels. A numeric factor keeps the mean of an even sample and, if `ranges`
    are needed, its extremes and quartiles too.
    """

    n_rows: int
    factors: Mapping[str, Factor]

    @staticmethod
    def of(factors: Mapping[str, Factor], n_rows: int, ranges: bool) -> FactorSummary:
        summaries = {
            name: _means(f, ranges) if isinstance(f, Numeric) else _levels(name, f, n_rows)
            for name, f in factors.items()
        }
        return FactorSummary(n_rows, summaries)

    def __add__(self, other: FactorSummary) -> FactorSummary:
        if not (self.n_rows and other.n_rows):
            return self if self.n_rows else other
        n_rows = self.n_rows + other.n_rows
        merged: dict[str, Factor] = {}
        for name, first in self.factors.items():
            second = other.factors[name]
            if isinstance(first, Categorical) and isinstance(second, Categorical):
                # Partitions that declare different levels each inferred their own order.
                declared = first.declared and second.declared and first.levels == second.levels
                levels = list(dict.fromkeys(first.levels + second.levels))
                union = replace(first, levels=levels, declared=declared)
                merged[name] = _levels(name, union, n_rows)
            elif isinstance(first, Numeric) and isinstance(second, Numeric):
                a, b = first.matrix, second.matrix
                mean = a[_MEAN] + (b[_MEAN] - a[_MEAN]) * (other.n_rows / n_rows)
                rows = np.vstack([mean, np.minimum(a, b)[_LOWS], np.maximum(a, b)[_HIGHS]])
                merged[name] = replace(first, matrix=rows)
            else:
                raise ValueError(f"{name!r} holds numbers in some partitions and text in others")
        return FactorSummary(n_rows, merged)

    def levels(self) -> dict[str, list[Any]]:
        """The levels of each category in their final order, once all rows have been seen."""
        levels = {}
        for name, factor in self.factors.items():
            if isinstance(factor, Categorical):
                if factor.guessed:
                    refuse_misread(name, factor.levels, self.n_rows)
                levels[name] = factor.levels if factor.declared else _sorted(factor.levels)
        return levels

    def means(self) -> dict[str, NDArray[Any]]:
        """One row for each numeric factor."""
        return {n: f.matrix[_MEAN] for n, f in self.factors.items() if isinstance(f, Numeric)}

    def far_centres(self, name: str, ratio: float = FAR_FROM_ZERO) -> NDArray[Any]:
        """The middle of each column where it exceeds `ratio` times the range, and otherwise 0.

        Three interquartile ranges serve as well, so that a stray 0 among times changes nothing.
        """
        factor = self.factors[name]
        if isinstance(factor, Categorical):
            return np.zeros(0)
        (least, lower), (upper, greatest) = factor.matrix[_LOWS], factor.matrix[_HIGHS]
        middle, spread = lower / 2 + upper / 2, greatest - least
        spread = np.where(lower < upper, np.minimum(spread, 3 * (upper - lower)), spread)
        return middle * ((spread > 0) & (np.abs(middle) / ratio > spread))


def _sorted(levels: list[Any]) -> list[Any]:
    """Text comes last. Levels that have no order, such as an Enum's members, go by their text."""
    try:
        return sorted(levels, key=lambda level: (isinstance(level, str), level))
    except TypeError:
        return sorted(levels, key=str)


def _levels(name: str, factor: Categorical, n_rows: int) -> Categorical:
    """Too many are refused at once, before millions of them are merged or sorted."""
    n_levels = len(factor.levels)
    if factor.is_random and n_levels > MAX_RANDOM_LEVELS:
        raise ValueError(f"{name!r} may have {MAX_RANDOM_LEVELS:,} levels; merge some of them")
    if n_levels > MAX_COEFFICIENTS and not factor.is_random:
        if factor.guessed:
            refuse_misread(name, factor.levels, n_rows)
        refuse_too_many(name, n_levels, n_levels)
    return replace(factor, codes=np.empty(0, dtype=np.int8))


def _means(factor: Numeric, ranges: bool) -> Numeric:
    # An odd stride keeps in step with fewer of the cycles that rows may have.
    sample = factor.matrix[:: factor.matrix.shape[0] // _ROWS_IN_A_MEAN | 1]
    summary = np.zeros((5 if ranges else 1, len(factor.names)))
    columns: Any = slice(None)
    if isinstance(sample, csr_array):  # only a column without gaps can be far from zero
        columns = np.flatnonzero(np.bincount(sample.indices) >= sample.shape[0])
        sample = sample[:, columns].toarray()
    summary[_MEAN, columns] = np.add.reduce(sample, axis=0, dtype=np.float64) / len(sample)
    if ranges:
        few = np.sort(sample[:: len(sample) // _ROWS_IN_A_QUARTILE | 1], axis=0)
        lower, upper = few[len(few) // 4], few[-1 - len(few) // 4]
        summary[_LOWS, columns] = sample.min(axis=0), lower
        summary[_HIGHS, columns] = upper, sample.max(axis=0)
    return Numeric(summary, factor.names, factor.redundant)


@dataclass(slots=True, eq=False)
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
        if picks is None:
            return Coding(factor, tuple(names), tuple(range(len(names))))
        picks = tuple(picks)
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


@dataclass(slots=True, eq=False)
class Product:
    """A run of coefficients: one for each product of a column from every coding."""

    term: str | None  # None makes each column a term of its own
    codings: tuple[Coding, ...]
    scale: float = 1.0
    from_sparse: bool = False  # whether the columns are those of a sparse matrix, and stay so
    width: int = field(init=False)
    n_cells: int = field(init=False)  # 0 unless every factor is categorical
    storage: str = field(init=False)  # the field of `Columns`: "dense", "sparse" or "codes"

    def __post_init__(self) -> None:
        self.width = self.n_cells = 1
        is_dense, indicators = not self.from_sparse, self.scale == 1
        for coding in self.codings:
            self.width *= len(coding.names)
            self.n_cells *= coding.n_levels
            is_dense = is_dense and not coding.n_levels
            indicators = indicators and coding.is_indicator
        compact = self.n_cells <= max(FREE_CELLS, CELLS_PER_COEFFICIENT * self.width)
        self.storage = "dense" if is_dense else "codes" if indicators and compact else "sparse"

    def unshifted(self) -> Product:
        return replace(self, codings=tuple(replace(c, shifts=()) for c in self.codings))

    def dense(self, arrays: Arrays) -> list[NDArray[Any]]:
        if len(self.codings) == 1 and self.scale == 1:
            return self.codings[0].dense(arrays[self.codings[0].factor])
        factors = [coding.dense(arrays[coding.factor]) for coding in self.codings]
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


def _refuse_too_wide(products: Sequence[Product], total: int) -> None:
    """The largest random intercept takes memory only for its products with the other columns."""
    largest, *rest = sorted(products, key=lambda product: -product.width)
    levels = largest.width
    if largest.codings[0].is_random and rest:
        others, term, width = total - levels, rest[0].term, rest[0].width
        if others > MAX_COEFFICIENTS or others * levels > MAX_COEFFICIENTS**2:
            most = min(MAX_COEFFICIENTS, MAX_COEFFICIENTS**2 // levels)
            raise ValueError(
                f"beside the {levels:,} levels of {largest.term}, a model may have {most:,} "
                f"coefficients, but this has {others:,}, of which {term} needs {width:,}. "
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
        stored: dict[str, list[Product]] = {"dense": [], "sparse": [], "codes": []}
        widths = dict.fromkeys(stored, 0)
        for product in self.products:
            stored[product.storage].append(product)
            widths[product.storage] += product.width
        if (total := intercept + sum(widths.values())) > MAX_COEFFICIENTS:
            _refuse_too_wide(self.products, total)
        self._dense, self._sparse, self._coded = stored.values()
        self.n_dense, self.n_sparse = widths["dense"], widths["sparse"]
        self.categories = tuple(map(self._category, self._coded))
        self._cells = tuple([len(category.labels) for category in self.categories])
        self._widths = dict[str, int]()  # the columns that each factor must have

        names, raw = ([INTERCEPT], [0]) if intercept else ([], [])
        terms: dict[str, tuple[int, ...]] = {INTERCEPT: (0,)} if intercept else {}
        start = {"dense": 1, "sparse": 1 + self.n_dense, "codes": 1 + self.n_dense + self.n_sparse}
        for product in self.products:
            storage, width = product.storage, product.width
            positions = range(len(names), len(names) + width)
            names += _joint_names([coding.names for coding in product.codings])
            if product.term is None:
                terms |= {names[i]: (i,) for i in positions}
            else:
                terms[product.term] = (*terms.get(product.term, ()), *positions)
            first, is_coded = start[storage], storage == "codes"
            start[storage] += product.n_cells if is_coded else width
            if is_coded:
                raw += [first + cell for cell in product.coefficient_cells()]
            else:
                raw += range(first, first + width)
            for c in product.codings:
                needed = 1 + max(c.picks, default=0)
                self._widths[c.factor] = max(self._widths.get(c.factor, 0), needed)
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


def code_type(n_cells: int) -> type[np.signedinteger[Any]]:
    """The narrowest type that holds the codes of so many cells."""
    return np.int8 if n_cells <= 2**7 else np.int16 if n_cells <= 2**15 else np.int32


def recode(name: str, factor: Categorical, levels: list[Any], mask: RowMask) -> NDArray[Any]:
    """A fresh array of each row's position in `levels`; a new random level follows the last."""
    rounded = [v for v in factor.levels if type(v) is float and abs(v) > 2**53]
    if rounded and int in map(type, levels):
        raise ValueError(f"{name!r} has levels that floats cannot tell apart: pass it as integers")
    dtype = code_type(len(levels) + factor.is_random)
    if factor.levels == levels:
        return factor.codes.astype(dtype)
    position = dict(zip(_comparable(levels), itertools.count()))
    new = len(levels) if factor.is_random else -1
    lookup = [position.get(level, new) for level in _comparable(factor.levels)]
    if factor.is_random and new in lookup:
        _refuse_other_kind(name, factor.levels[lookup.index(new)], levels)
    codes = np.array(lookup, dtype=dtype).take(factor.codes)
    if -1 in lookup and (unseen := np.flatnonzero(codes < 0)).size:
        problem = f"an unseen level, such as {factor.levels[factor.codes[unseen[0]]]!r},"
        raise ValueError(mask.describe(name, problem, unseen))
    return codes


def _refuse_other_kind(name: str, new: Any, levels: list[Any]) -> None:
    """Otherwise "17" in place of 17 would pass for a new level, and lose its effect."""
    if _kind(new) not in map(_kind, levels):
        raise ValueError(
            f"{name!r} has the level {new!r}, but was fitted with the likes of {levels[0]!r}: "
            f"give it the type that it had then"
        )


def _kind(level: Any) -> object:
    """Levels of different kinds are never equal."""
    if isinstance(level, datetime.date):
        return "a zoned time" if getattr(level, "tzinfo", None) else "a time"
    kinds = (str, tuple, datetime.timedelta, Number)
    return next((kind for kind in kinds if isinstance(level, kind)), type(level))


def _comparable(levels: list[Any]) -> list[Any]:
    """One library's date is another's midnight."""
    combine, midnight = datetime.datetime.combine, datetime.time()
    return [combine(v, midnight) if type(v) is datetime.date else v for v in levels]
