"""Factors: covariates checked for bad rows, and the levels and means that a design takes of them.

As in R, a factor is a column or an expression. It is categorical, or one or more numeric columns.
"""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cytweedie.design.tables import Categorical, Column, Keep, as_categorical

# The Hessian is dense: at this size it takes 800 MB, and seconds to factorise.
MAX_COEFFICIENTS = 10_000
# The largest random intercept is beyond that limit, since its block of the Hessian is diagonal.
# This many levels take some 300 MB as Python's labels.
MAX_RANDOM_LEVELS = 1_000_000
NOT_FINITE = "missing or infinite"

# A column whose mean is this many times its range loses about 6 digits in X'X unless centred.
FAR_FROM_ZERO = 300
_ROWS_IN_A_MEAN = 2048  # a centre only has to be typical
_ROWS_IN_A_QUARTILE = 32  # and a spread only of the right order


@dataclass(slots=True)
class Numeric:
    """A numeric factor of one or more columns."""

    matrix: Any  # a 2-D float array or a CSR array, never shared with the caller
    names: tuple[str, ...]
    redundant: int | None = None  # if the columns sum to one, which of them an intercept replaces

    @property
    def spans_intercept(self) -> bool:
        return self.redundant is not None


Factor = Numeric | Categorical
NamedFactors = Iterable[tuple[str, Factor]]  # made one by one, so each is checked before the next


@dataclass(slots=True)
class RowMask:
    """The rows in use. Messages count rows as the caller does, from 0."""

    n_rows: int
    keep: Keep = None  # over the caller's rows; None keeps all
    frequencies: NDArray[Any] | None = None  # of the kept rows, by which a smooth is centred

    @staticmethod
    def of(n_rows: int, keep: Keep) -> RowMask:
        kept = n_rows if keep is None else int(np.count_nonzero(keep))
        return RowMask(kept, None if kept == n_rows else keep)

    def describe(self, name: str, problem: str, bad: NDArray[Any]) -> str:
        """`bad` holds, in order, the positions among the kept rows that have the problem."""
        first = bad[0] if self.keep is None else np.flatnonzero(self.keep)[bad[0]]
        rows = "1 row" if len(bad) == 1 else f"{len(bad)} rows"
        return f"{name!r} is {problem} in {rows}, first at row {first}"

    def refuse(self, name: str, problem: str, bad: NDArray[np.bool_]) -> None:
        if np.count_nonzero(bad):
            rows = bad if bad.ndim == 1 else bad.any(axis=1)
            raise ValueError(self.describe(name, problem, np.flatnonzero(rows)))

    def refuse_missing(self, name: str, column: Column) -> None:
        if isinstance(column, Categorical):
            self.refuse(name, "missing", column.codes < 0)
        elif column.dtype.kind == "f":
            self.refuse(name, NOT_FINITE, ~np.isfinite(column))
        elif column.dtype.kind in "mMO":
            self.refuse(name, NOT_FINITE, column != column)


def require_numbers(name: str, column: Column) -> NDArray[Any]:
    if isinstance(column, Categorical):
        examples = ", ".join(map(repr, column.levels[:3]))
        raise ValueError(f"{name!r} must hold numbers, but holds text or categories: {examples}")
    if column.dtype.kind not in "biufO":  # objects have been found to be numbers, such as 10**30
        raise ValueError(f"{name!r} must hold real numbers, but has type {column.dtype}")
    return column


def checked_matrix(array: Any, names: tuple[str, ...], mask: RowMask) -> Numeric:
    """A finite copy of a matrix. A dense one has contiguous columns, of float32 where exact."""
    if isinstance(array, csr_array):
        require_numbers("X", array.data)
        matrix = array.astype(np.float64)
        suspects = np.unique(matrix.indices[~np.isfinite(matrix.data)])[:1]
        for k in suspects:
            mask.refuse_missing(names[k], matrix[:, [k]].toarray())
        return Numeric(matrix, names)
    narrow = array.dtype.itemsize <= (4 if array.dtype.kind == "f" else 2)
    matrix = np.array(array, dtype=np.float32 if narrow else np.float64, order="F")
    if array.dtype.kind in "fO" and np.count_nonzero(np.isfinite(matrix)) < matrix.size:
        for name, column in zip(names, matrix.T, strict=True):
            mask.refuse_missing(name, column)
    return Numeric(matrix, names)


def checked_factor(name: str, column: Column, mask: RowMask, is_category: bool) -> Factor:
    """A column as a covariate. `is_category` says that it was one in training."""
    column = as_categorical(column) if is_category else column
    if isinstance(column, Categorical):
        mask.refuse_missing(name, column)
        if column.chosen_levels is None:
            return column
        codes = recode(name, column, column.chosen_levels, mask)
        return replace(column, codes=codes, levels=column.chosen_levels, declared=True)
    if require_numbers(name, column).ndim > 2:
        raise ValueError(f"{name!r} has {column.ndim} dimensions, but may have two at most")
    if column.ndim == 2:
        return checked_matrix(column, tuple(f"{name}[{k}]" for k in range(column.shape[1])), mask)
    return checked_matrix(column[:, None], (name,), mask)


def code_type(n_cells: int) -> type[np.signedinteger[Any]]:
    """The narrowest type that holds the codes of so many cells."""
    return np.int8 if n_cells <= 2**7 else np.int16 if n_cells <= 2**15 else np.int32


def recode(name: str, factor: Categorical, levels: list[Any], mask: RowMask) -> NDArray[Any]:
    """A fresh array of each row's position in `levels`; a new random level follows the last."""
    if any(type(v) is float and abs(v) > 2**53 for v in factor.levels) and any(
        type(level) is int for level in levels
    ):
        raise ValueError(f"{name!r} has levels that floats cannot tell apart: pass it as integers")
    dtype = code_type(len(levels) + factor.is_random)
    if factor.levels == levels:
        return factor.codes.astype(dtype)
    position = {_comparable(level): i for i, level in enumerate(levels)}
    new = len(levels) if factor.is_random else -1
    lookup = [position.get(_comparable(level), new) for level in factor.levels]
    if factor.is_random and new in lookup:
        _refuse_other_kind(name, factor.levels[lookup.index(new)], levels)
    codes = np.array(lookup, dtype=dtype).take(factor.codes)
    if -1 in lookup and (unseen := np.flatnonzero(codes < 0)).size:
        problem = f"an unseen level, such as {factor.levels[factor.codes[unseen[0]]]!r},"
        raise ValueError(mask.describe(name, problem, unseen))
    return codes


def _refuse_other_kind(name: str, new: Any, levels: list[Any]) -> None:
    """Otherwise "17" in place of 17 would pass for a new level, and lose its effect."""
    if all(isinstance(level, str) != isinstance(new, str) for level in levels):
        raise ValueError(
            f"{name!r} has the level {new!r}, but was fitted with the likes of {levels[0]!r}: "
            f"give it the type that it had then"
        )


def _comparable(level: Any) -> Any:
    """One library's date is another's midnight."""
    is_date = type(level) is datetime.date
    return datetime.datetime.combine(level, datetime.time()) if is_date else level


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

    A category keeps its levels. A numeric factor keeps five rows, from an even sample: the mean,
    the least value and the lower quartile, and the greatest value and the upper quartile.
    """

    n_rows: int
    factors: Mapping[str, Factor]

    @staticmethod
    def of(factors: Mapping[str, Factor], n_rows: int) -> FactorSummary:
        return FactorSummary(n_rows, {n: _summary(n, f, n_rows) for n, f in factors.items()})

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
                merged[name] = _summary(name, union, n_rows)
            elif isinstance(first, Numeric) and isinstance(second, Numeric):
                a, b = first.matrix, second.matrix
                mean = a[:1] + (b[:1] - a[:1]) * (other.n_rows / n_rows)
                rows = np.vstack([mean, np.minimum(a, b)[1:3], np.maximum(a, b)[3:]])
                merged[name] = replace(first, matrix=rows)
            else:
                raise ValueError(f"{name!r} holds numbers in some partitions and text in others")
        return FactorSummary(n_rows, merged)

    def levels(self) -> dict[str, list[Any]]:
        """The levels of each category in their final order, once all rows have been seen."""
        levels = {}
        for name, factor in self.factors.items():
            if isinstance(factor, Categorical):
                _refuse_misread(name, factor, self.n_rows)
                levels[name] = factor.levels
                if not factor.declared:
                    levels[name] = sorted(factor.levels, key=lambda v: (isinstance(v, str), v))
        return levels

    def means(self) -> dict[str, NDArray[Any]]:
        """One row for each numeric factor."""
        return {name: f.matrix[:1] for name, f in self.factors.items() if isinstance(f, Numeric)}

    def far_centres(self, name: str, ratio: float = FAR_FROM_ZERO) -> NDArray[Any]:
        """The middle of each column where it exceeds `ratio` times the range, and otherwise 0.

        Three interquartile ranges serve as well, so that a stray 0 among times changes nothing.
        """
        factor = self.factors[name]
        if isinstance(factor, Categorical):
            return np.zeros(0)
        _, least, lower, greatest, upper = factor.matrix
        middle, spread = lower / 2 + upper / 2, greatest - least
        spread = np.where(lower < upper, np.minimum(spread, 3 * (upper - lower)), spread)
        return middle * ((spread > 0) & (np.abs(middle) / ratio > spread))


def _summary(name: str, factor: Factor, n_rows: int) -> Factor:
    if isinstance(factor, Categorical):
        n_levels = len(factor.levels)
        if factor.is_random and n_levels > MAX_RANDOM_LEVELS:
            raise ValueError(f"{name!r} may have {MAX_RANDOM_LEVELS:,} levels; merge some of them")
        # At once, before millions of them are merged or sorted.
        if n_levels > MAX_COEFFICIENTS and not factor.is_random:
            _refuse_misread(name, factor, n_rows)
            refuse_too_many(name, n_levels, n_levels)
        return replace(factor, codes=np.empty(0, dtype=np.int8))
    sample = factor.matrix[:: n_rows // _ROWS_IN_A_MEAN | 1]
    summary = np.zeros((5, len(factor.names)))
    columns: Any = slice(None)
    if isinstance(sample, csr_array):  # only a column without gaps can be far from zero
        columns = np.flatnonzero(np.bincount(sample.indices) >= sample.shape[0])
        sample = sample[:, columns].toarray()
    summary[0, columns] = np.add.reduce(sample, axis=0, dtype=np.float64) / len(sample)
    summary[1, columns] = np.minimum.reduce(sample)
    summary[3, columns] = np.maximum.reduce(sample)
    few = np.sort(sample[:: len(sample) // _ROWS_IN_A_QUARTILE | 1], axis=0)
    summary[2, columns], summary[4, columns] = few[len(few) // 4], few[-1 - len(few) // 4]
    return Numeric(summary, factor.names, factor.redundant)


_CURRENCY = r"(?:[$€£¥₹]|R\$|USD|EUR|GBP|CHF|kr\.?)"
_DIGITS = r"(?:\d+(?:[ '\xa0\u202f]\d{3})+,\d+|\d+(?:[.,']\d+)*\.?|[.,]\d+)(?:[eE][-+]\d+)?"
_NUMBER = re.compile(rf"[-+(]?{_CURRENCY}?\s*[-+]?{_DIGITS}\s*(?:{_CURRENCY}|%)?\)?")
_WHOLE = re.compile(r"[-+]?\d+")
_BLANKS = {"", "-", "--", ".", "?", "na", "n/a", "n.a.", "#n/a", "nan", "null", "none", "missing"}

# The limits below are judgements. A false alarm costs little: the error says how to overrule it.
_MANY = 20  # fewer levels or rows than this prove nothing
_STRAY_SHARE = 0.1  # words among at least ten times as many numbers are slips
_LEVELS_PER_ROW = 0.8  # at this ratio most levels have a single row
_POSTCODES = 200  # more than there are calendar years in a data set


def _refuse_misread(name: str, column: Categorical, n_rows: int) -> None:
    """Raise if a column of text looks like numbers, or like identifiers of the rows."""
    if not column.guessed:
        return
    levels = column.levels
    some = levels[: 2 * MAX_COEFFICIENTS]
    evidence = _evidence(
        [(v.decode("latin-1") if type(v) is bytes else str(v)).strip() for v in some]
    )
    if evidence is None and n_rows >= _MANY and len(levels) > _LEVELS_PER_ROW * n_rows:
        evidence = f"has {len(levels)} different values in {n_rows} rows"
    if evidence is not None:
        raise ValueError(
            f"{name!r} was read as text but {evidence}, so each value would get a coefficient. "
            f"Convert it to numbers; or, if it is a category, give it a categorical type or "
            f"write C({name}) in a formula"
        )


def _evidence(texts: list[str]) -> str | None:
    numbers = [text for text in texts if _NUMBER.fullmatch(text)]
    if not numbers:
        return None
    strays = [text for text in texts if not _NUMBER.fullmatch(text)]
    words = [text for text in strays if text.lower() not in _BLANKS]
    if words and (len(numbers) < _MANY or len(words) > _STRAY_SHARE * len(numbers)):
        return None
    amounts = [text for text in numbers if not _WHOLE.fullmatch(text)]
    # Unlike amounts, codes keep their leading zeros, or are many and all of four or more digits.
    padded = any(len(text) > 1 and text[0] == "0" for text in numbers)
    alike = len(set(map(len, numbers))) == 1 and len(numbers[0]) >= 4
    if not amounts and (padded or (alike and len(numbers) > _POSTCODES)):
        return None
    example = (amounts or numbers)[0]
    return f"holds numbers such as {example!r}" + (f" and {strays[0]!r}" if strays else "")
