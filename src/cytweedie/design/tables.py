"""A table's columns, read as numpy arrays or as codes of levels, and checked for bad rows.

As in R, a factor is a checked covariate. It is categorical, or one or more numeric columns.
"""

from __future__ import annotations

import datetime
import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse

from cytweedie.data.pairing import is_scalar, refuse_misaligned
from cytweedie.design.libraries import as_sequence, is_instance, open_frame
from cytweedie.errors import require

NOT_FINITE = "missing or infinite"
# On Linux numpy asks for huge pages from 4 MiB up, and fewer page faults make them quicker to fill.
_BLOCK_BYTES = 1 << 23


@dataclass(slots=True)
class Categorical:
    """A categorical column: row i holds `levels[codes[i]]`, or is missing if its code is -1."""

    codes: NDArray[Any]  # may be the caller's memory
    levels: list[Any]
    declared: bool = False  # the user chose these levels and their order
    guessed: bool = False  # plain text, which nobody said was a category
    contrasts: Any = None  # this and the next two are as given to C()
    chosen_levels: list[Any] | None = None
    spans_intercept: bool = True
    is_random: bool = False  # from re(): every level has a coefficient, and new ones are allowed

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Categorical:
        return replace(self, codes=self.codes[rows])

    def without_unused(self) -> Categorical:
        """With only the levels that some row has."""
        used = np.zeros(len(self.levels) + 1, bool)  # the last is for missing values
        used[self.codes] = True
        if used[:-1].all():
            return self
        codes = np.r_[np.cumsum(used[:-1]) - 1, -1][self.codes]
        return replace(self, codes=codes, levels=[self.levels[k] for k in used[:-1].nonzero()[0]])


@dataclass(slots=True)
class Numeric:
    """A numeric factor of one or more columns."""

    matrix: Any  # a 2-D float array or a CSR array, never shared with the caller
    names: tuple[str, ...]
    redundant: int | None = None  # if the columns sum to one, which of them an intercept replaces

    @property
    def spans_intercept(self) -> bool:
        return self.redundant is not None


# An array has two dimensions if each row holds several numbers. Times with a zone are in pandas'.
Column = NDArray[Any] | Categorical
Keep = NDArray[np.bool_] | None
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
            if np.count_nonzero(finite := np.isfinite(column)) < finite.size:
                self.refuse(name, NOT_FINITE, ~finite)
        elif column.dtype.kind in "mMO":
            self.refuse(name, NOT_FINITE, column != column)


@dataclass(slots=True)
class NamedColumns:
    """A table's columns by name, fetched only when they are used."""

    frame: Any  # as the caller gave it, with any index
    labels: dict[str, Any]  # the caller's label of each name, which need not be a string
    fetch: Callable[[Any], Any]
    n_rows: int
    index: Collection[str] = ()  # names that label the rows, and are used only if asked for

    def names(self, without: Collection[str] = ()) -> list[str]:
        return [name for name in self.labels if name not in self.index and name not in without]

    def read(self, name: str, keep: Keep = None) -> Column:
        if name not in self.labels:
            raise missing_column(name, self.labels)
        try:
            return read_column(self.fetch(self.labels[name]), keep)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{name!r} must hold one number or level in each row ({error}); split it into "
                f"several columns"
            ) from error

    def with_columns(self, extra: Mapping[str, Any]) -> NamedColumns:
        def fetch(label: Any) -> Any:
            return extra[label] if label in extra else self.fetch(label)

        return replace(self, labels=self.labels | {name: name for name in extra}, fetch=fetch)


def missing_column(name: str, names: Collection[str]) -> ValueError:
    listed = ", ".join(map(repr, list(names)[:20])) + (", ..." if len(names) > 20 else "")
    return ValueError(f"the data has no column {name!r}; its columns are {listed or 'unnamed'}")


def is_plain(value: Any) -> bool:
    """Whether an argument is in memory and can be read as it stands."""
    if value is None or type(value) in (np.ndarray, str):
        return True
    return "pandas" in sys.modules and type(value) is sys.modules["pandas"].DataFrame


def check_pairing(given: Mapping[str, Any]) -> None:
    """Apply the rule that pairs rows, if two of the arguments may have labels for them."""
    labelled = {
        role: value.frame if isinstance(value, NamedColumns) else value
        for role, value in given.items()
        if value is not None and not isinstance(value, str | np.ndarray)
    }
    if len(labelled) > 1:
        refuse_misaligned(labelled)


def is_table(X: Any) -> bool:
    if isinstance(X, NamedColumns):
        return True
    if isinstance(X, np.ndarray):
        return X.dtype.names is not None
    if hasattr(type(X), "to_frame"):  # a series is a table of one column if it has a name
        return X.name not in (None, "")
    # A sparse DOK array is a mapping too.
    return hasattr(type(X), "columns") or (isinstance(X, Mapping) and not hasattr(X, "tocsr"))


def open_table(X: Any) -> NamedColumns:
    if isinstance(X, NamedColumns):
        return X
    if (pd := sys.modules.get("pandas")) and isinstance(X, pd.DataFrame):
        return _named(X, X.columns.tolist(), X.__getitem__, len(X))
    if not is_table(X):
        raise TypeError(
            f"the data must be a data frame or a dict of columns, not {type(X).__name__}"
        )
    if isinstance(X, np.ndarray):
        return _named(X, X.dtype.names or (), X.__getitem__, len(X))
    if isinstance(X, Mapping):
        return _open_mapping(X)
    labels, fetch, n_rows, index = open_frame(X)
    return _named(X, labels, fetch, n_rows, index)


def _open_mapping(X: Mapping[Any, Any]) -> NamedColumns:
    """A single value stands for every row."""
    X = {name: as_sequence(name, column) for name, column in X.items()}
    vectors = {name: column for name, column in X.items() if not is_scalar(column)}
    n_rows = max(map(len, vectors.values()), default=1)
    for name, vector in vectors.items():
        if len(vector) != n_rows:
            raise ValueError(f"{name!r} has {len(vector)} rows, but another column has {n_rows}")
    check_pairing(vectors)
    return _named(X, X, lambda name: X[name] if name in vectors else [X[name]] * n_rows, n_rows)


def _named(
    X: Any,
    labels: Collection[Any],
    fetch: Callable[[Any], Any],
    n_rows: int,
    index: Iterable[str] = (),
) -> NamedColumns:
    by_name = {str(label): label for label in labels}
    if len(by_name) < len(labels):
        [(name, _)] = Counter(map(str, labels)).most_common(1)
        raise ValueError(f"the data has more than one column named {name!r}")
    # Arrow and Parquet store pandas' unnamed index under such a name.
    unnamed = [n for n in by_name if n[:2] == "__" and re.fullmatch(r"__index_level_\d+__", n)]
    return NamedColumns(X, by_name, fetch, n_rows, {*index, *unnamed})


def open_matrix(X: Any) -> Any:
    """X as a 2-D numpy or CSR array, which may share its memory."""
    if not isinstance(X, np.ndarray):
        if issparse(X):
            return csr_array(X.reshape((-1, 1)) if X.ndim == 1 else X)
        if is_instance(X, "pyarrow", "Table", "RecordBatch"):
            X = X.select(open_table(X).names())
    matrix = as_array(X)
    if matrix.ndim not in (1, 2):
        raise ValueError(f"X must be a table or have one or two dimensions, not {matrix.ndim}")
    return matrix[:, None] if matrix.ndim == 1 else matrix


def as_array(values: Any) -> NDArray[Any]:
    """`np.asarray`, but a masked value is missing and a NaN among strings stays one."""
    if type(values) is np.ndarray:
        return values
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(float if values.dtype.kind in "biuf" else object), np.nan)
    if is_instance(values, "polars", "Series", "DataFrame"):
        is_frame = hasattr(values, "rows")
        if "Int128" in str(values.dtypes if is_frame else values.dtype):  # which numpy lacks
            values = values.rows() if is_frame else values.to_list()
    array = np.asarray(values)
    return np.asarray(values, dtype=object) if array.dtype.kind == "U" else array


def read_column(column: Any, keep: Keep = None) -> Column:
    """The rows in `keep`. Missing numbers are NaN, and the result may share the caller's memory."""
    pd = sys.modules.get("pandas")
    if isinstance(column, np.ndarray | list | tuple):
        values = _from_numpy(as_array(column), keep)
    elif pd and isinstance(column, pd.Series | pd.Index):
        has_numbers = isinstance(dtype := column.dtype, np.dtype) and dtype.kind in "biuf"
        values = (
            _from_numpy(column.values, keep) if has_numbers else _from_pandas(column.array, keep)
        )
    elif pd and isinstance(column, pd.api.extensions.ExtensionArray):
        values = _from_pandas(column, keep)
    elif is_instance(column, "pyarrow", "Array", "ChunkedArray"):
        values = _from_arrow(column, keep)
    elif hasattr(column, "to_frame"):
        values = _from_narwhals(column, keep)
    else:
        values = _from_numpy(as_array(column), keep)
    return _unboxed(values) if isinstance(values, Categorical) and values.guessed else values


def code_objects(objects: Iterable[Hashable]) -> Categorical:
    """Number Python objects in order of appearance. None, NaN, NaT and NA are missing."""
    seen: dict[Hashable, int] = {}
    codes = np.array([seen.setdefault(v, len(seen)) for v in objects], dtype=np.int32)
    present = [not (v is None or type(v).__name__ == "NAType" or v != v) for v in seen]
    if not all(present):
        codes = np.where(present, np.cumsum(present) - 1, -1)[codes]
    return Categorical(codes, [v for v, p in zip(seen, present, strict=True) if p], guessed=True)


def as_categorical(column: Column) -> Categorical:
    """Each value as a level, exactly as it was given."""
    if isinstance(column, Categorical):
        return column
    if column.ndim > 1:
        raise ValueError(f"a category has one value in each row, not {column.shape[1]}")
    if (pd := sys.modules.get("pandas")) is None:
        return replace(code_objects(column.tolist()), guessed=False)
    codes, found = pd.factorize(column)
    return Categorical(codes, pd.Index(found).tolist())


def _unboxed(column: Categorical) -> Column:
    """Python's numbers, such as a database's decimals, and its times are not levels."""
    levels = column.levels
    if levels and isinstance(levels[0], str):
        return column
    gap = bool((column.codes < 0).any())
    if all(isinstance(level, Real | Decimal | np.bool_) for level in levels):
        numbers = [_from_decimal(v) if isinstance(v, Decimal) else v for v in levels]
        return np.array(numbers + [np.nan] * gap)[column.codes]
    if all(isinstance(v, datetime.datetime | datetime.timedelta | np.datetime64) for v in levels):
        times = require("pandas", "formula").Series(levels + [None] * gap).array
        if times.dtype.kind not in "mM":
            raise TypeError("its times are in several zones")
        return _from_pandas(times.take(column.codes), None)
    return column


def _from_decimal(value: Decimal) -> float:
    """Identifiers stay exact."""
    return int(value) if value.is_finite() and value == int(value) else float(value)


def _from_numpy(array: NDArray[Any], keep: Keep) -> Column:
    if keep is not None:
        array = array[keep]
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    return code_objects(array.tolist()) if array.dtype.kind in "OSTU" else array


def _zoned(utc: Any, zone: str | None) -> Column:
    """Only formulas can use times, and they have imported pandas."""
    if zone is None or "pandas" not in sys.modules:
        return utc
    return sys.modules["pandas"].array(utc).tz_localize("UTC").tz_convert(zone)


def _from_pandas(array: Any, keep: Keep) -> Column:
    # Beside narwhals because a small fit takes less time than wrapping its frame would.
    pd = sys.modules["pandas"]
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        return _from_arrow(array.__arrow_array__(), keep)
    if keep is not None:
        array = array[keep]
    if isinstance(array, pd.Categorical):
        return Categorical(array.codes, array.categories.tolist(), declared=True)
    if isinstance(array.dtype, pd.DatetimeTZDtype):
        return array
    if array.dtype.kind == "O":
        codes, levels = array.factorize()
        return Categorical(codes, list(levels), guessed=True)
    if array.dtype.kind == "b" and array.isna().any():
        return array.to_numpy(dtype=float, na_value=np.nan)
    return _from_numpy(np.asarray(array), None)


def _from_arrow(array: Any, keep: Keep) -> Column:
    pa = sys.modules["pyarrow"]
    if pa.types.is_string_view(array.type):  # which Arrow cannot filter
        array = array.cast(pa.large_string())
    if keep is not None:
        array = array.filter(keep)
    if pa.types.is_fixed_size_list(array.type):
        width = array.type.list_size
        rows = [row or [None] * width for row in array.to_pylist()]
        return _from_numpy(np.array(rows, dtype=float).reshape(-1, width), None)
    is_text = pa.types.is_large_string(array.type) or pa.types.is_string(array.type)
    if not is_text and not pa.types.is_dictionary(array.type):
        values = _from_numpy(array.to_numpy(zero_copy_only=False), None)
        return _zoned(values, getattr(array.type, "tz", None))
    if is_text:
        array = array.dictionary_encode()
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    indices = array.indices.cast(pa.int32()).fill_null(-1) if array.null_count else array.indices
    codes, levels = indices.to_numpy(), array.dictionary.to_pylist()
    if is_text or array.type.ordered:
        return Categorical(codes, levels, declared=not is_text, guessed=is_text)
    # An unordered dictionary is only a way of storing text: its order and spare entries are noise.
    used = Categorical(codes, levels).without_unused()
    found = code_objects(used.levels)  # which merges repeats, and finds missing entries
    return Categorical(np.append(found.codes, -1)[used.codes], found.levels)


def _from_narwhals(native: Any, keep: Keep) -> Column:
    nw = require("narwhals", "frames")
    series = nw.from_native(native, series_only=True)
    if keep is not None:
        series = series.filter(keep)
    dtype = series.dtype
    if dtype not in (nw.String, nw.Categorical, nw.Enum):
        array = as_array(series.to_native()) if "Int128" in str(dtype) else series.to_numpy()
        return _zoned(_from_numpy(array, None), getattr(dtype, "time_zone", None))
    declared = dtype == nw.Enum
    if not declared:
        series = series.cast(nw.String)
    levels = list(dtype.categories) if declared else series.unique().drop_nulls().to_list()
    codes = series.replace_strict(levels, list(range(len(levels))), return_dtype=nw.Int32)
    return Categorical(codes.fill_null(-1).to_numpy(), levels, declared, guessed=dtype == nw.String)


def require_numbers(name: str, column: Column) -> NDArray[Any]:
    if isinstance(column, Categorical):
        examples = ", ".join(map(repr, column.levels[:3]))
        raise ValueError(f"{name!r} must hold numbers, but holds text or categories: {examples}")
    if column.dtype.kind not in "biufO":  # objects have been found to be numbers, such as 10**30
        raise ValueError(f"{name!r} must hold real numbers, but has type {column.dtype}")
    return column


def spare_columns(n_rows: int, at_most: int) -> Iterator[NDArray[Any]]:
    """Room for single columns of float64, allocated several at a time."""
    in_block = max(1, min(at_most, _BLOCK_BYTES // (8 * n_rows + 1)))
    while True:
        yield from np.empty((in_block, n_rows, 1))


def checked_matrix(
    array: Any, names: tuple[str, ...], mask: RowMask, spare: Iterator[Any] | None = None
) -> Numeric:
    """A finite copy of a matrix. A dense one has contiguous columns, of float32 where exact."""
    if isinstance(array, csr_array):
        require_numbers("X", array.data)
        matrix = array.astype(np.float64)
        suspects = np.unique(matrix.indices[~np.isfinite(matrix.data)])[:1]
        for k in suspects:
            mask.refuse_missing(names[k], matrix[:, [k]].toarray())
        return Numeric(matrix, names)
    narrow = array.dtype.itemsize <= (4 if array.dtype.kind == "f" else 2)
    if narrow or spare is None:
        matrix = np.array(array, dtype=np.float32 if narrow else np.float64, order="F")
    else:
        matrix = next(spare)
        matrix[:] = array
    if array.dtype.kind in "fO" and np.count_nonzero(np.isfinite(matrix)) < matrix.size:
        for name, column in zip(names, matrix.T, strict=True):
            mask.refuse_missing(name, column)
    return Numeric(matrix, names)


def checked_factor(
    name: str, column: Column, mask: RowMask, is_category: bool, spare: Iterator[Any]
) -> Factor:
    """A column as a covariate. `is_category` says that it was one in training."""
    column = as_categorical(column) if is_category else column
    if isinstance(column, Categorical):
        mask.refuse_missing(name, column)
        return column
    if require_numbers(name, column).ndim > 2:
        raise ValueError(f"{name!r} has {column.ndim} dimensions, but may have two at most")
    if column.ndim == 2:
        return checked_matrix(column, tuple(f"{name}[{k}]" for k in range(column.shape[1])), mask)
    return checked_matrix(column[:, None], (name,), mask, spare)
