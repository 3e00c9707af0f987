"""Tables, matrices and columns of any library, read as numpy arrays or as codes of levels."""

from __future__ import annotations

import datetime
import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Set
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse

from cytweedie.data.pairing import is_scalar, refuse_misaligned
from cytweedie.errors import require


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


# An array has two dimensions if each row holds several numbers. Times with a zone are in pandas'.
Column = NDArray[Any] | Categorical
Keep = NDArray[np.bool_] | None


@dataclass(slots=True)
class NamedColumns:
    """A table's columns by name, fetched only when they are used."""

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


def is_instance(obj: Any, module: str, *classes: str) -> bool:
    """`isinstance` for the classes of an optional library, without importing it."""
    library = sys.modules.get(module)
    return library is not None and any(isinstance(obj, getattr(library, c)) for c in classes)


def materialise(X: Any, wanted: Collection[str] = ()) -> Any:
    """X as an array or an eager table. A series whose index has `wanted` names is one row."""
    if type(X) is np.ndarray or X is None:
        return X
    if isinstance(X, np.void):
        return np.atleast_1d(X)
    if isinstance(X, tuple) and hasattr(X, "_asdict"):
        return X._asdict()
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        return {name: [row.get(name) for row in X] for name in {n: 0 for row in X for n in row}}
    if is_instance(X, "pandas", "Series") and X.index.dtype.kind == "O":
        return X.to_dict() if any(name in X.index for name in wanted) else X
    if is_instance(X, "polars", "LazyFrame"):
        return X.collect()
    if is_instance(X, "polars", "Series") and hasattr(X.dtype, "fields") and not X.name:
        return X.struct.unnest()
    if is_instance(X, "pyarrow", "RecordBatchReader"):
        return X.read_all()
    if is_instance(X, "xarray", "DataArray"):
        labelled = X.ndim == 1 or (X.ndim == 2 and X.dims[1] in X.coords)
        return X.to_pandas() if labelled else X.to_numpy()
    if is_instance(X, "xarray", "Dataset"):  # coordinates label the rows
        frame = X.to_dataframe()
        used = [*X.data_vars, *(name for name in X.coords if name in wanted)]
        return frame.reset_index()[used].set_axis(frame.index)
    return X


def is_table(X: Any) -> bool:
    if isinstance(X, np.ndarray):
        return X.dtype.names is not None
    if hasattr(type(X), "to_frame"):  # a series is a table of one column if it has a name
        return X.name not in (None, "")
    # A sparse DOK array is a mapping too.
    return hasattr(type(X), "columns") or (isinstance(X, Mapping) and not hasattr(X, "tocsr"))


def open_table(X: Any) -> NamedColumns:
    if isinstance(X, NamedColumns):
        return X
    if is_instance(X, "pandas", "DataFrame"):
        return _named(X.columns.tolist(), X.__getitem__, len(X))
    if not is_table(X):
        raise TypeError(
            f"the data must be a data frame or a dict of columns, not {type(X).__name__}"
        )
    if isinstance(X, np.ndarray):
        return _named(X.dtype.names or (), X.__getitem__, len(X))
    if isinstance(X, Mapping):
        return _open_mapping(X)
    if is_instance(X, "pyarrow", "Table", "RecordBatch"):
        index = (X.schema.pandas_metadata or {}).get("index_columns", ())
        X = sys.modules["pyarrow"].table(X).flatten()
        return _named(X.column_names, X.column, len(X), [n for n in index if isinstance(n, str)])
    if is_instance(X, "polars", "DataFrame", "Series"):
        columns = {c.name: c for c in _flattened(X.get_columns() if hasattr(X, "columns") else [X])}
        return _named(list(columns), columns.__getitem__, len(X))
    if hasattr(type(X), "to_frame"):
        return _open_mapping({X.name: X})
    frame = require("narwhals", "frames").from_native(X, eager_only=True)
    return _named(frame.columns, lambda name: frame[name].to_native(), len(frame))


def _flattened(columns: Iterable[Any]) -> Iterable[Any]:
    """polars' columns, with the field b of a struct a as the column "a.b", as Arrow names it."""
    for column in columns:
        if hasattr(column.dtype, "fields"):
            yield from _flattened(
                f.alias(f"{column.name}.{f.name}") for f in column.struct.unnest()
            )
        else:
            yield column


def _open_mapping(X: Mapping[Any, Any]) -> NamedColumns:
    X = {name: as_sequence(name, column) for name, column in X.items()}
    lengths = {name: len(column) for name, column in X.items() if not is_scalar(column)}
    n_rows = max(lengths.values(), default=1)
    for name, length in lengths.items():
        if length != n_rows:
            raise ValueError(f"{name!r} has {length} rows, but another column has {n_rows}")
    refuse_misaligned(X)
    return _named(list(X), lambda name: X[name] if name in lengths else [X[name]] * n_rows, n_rows)


def as_sequence(name: Any, column: Any) -> Any:
    """The column, unless it is one whose rows have no certain order."""
    if column is None or type(column) is np.ndarray:
        return column
    if isinstance(column, Mapping | Set):
        raise ValueError(
            f"{name!r} is a {type(column).__name__}, not a sequence of values. Pass a data frame, "
            f"or lists, as to_dict('list') gives"
        )
    if is_instance(column, "polars", "LazyFrame"):
        raise ValueError(
            f"{name!r} is a LazyFrame of its own, whose rows may come in any order. Give the name "
            f"of a column, or collect the frame first"
        )
    return materialise(column) if is_instance(column, "xarray", "DataArray") else column


def _named(
    labels: Collection[Any], fetch: Callable[[Any], Any], n_rows: int, index: Iterable[str] = ()
) -> NamedColumns:
    by_name = {str(label): label for label in labels}
    if len(by_name) < len(labels):
        [(name, _)] = Counter(map(str, labels)).most_common(1)
        raise ValueError(f"the data has more than one column named {name!r}")
    # Arrow and Parquet store pandas' unnamed index under such a name.
    unnamed = [n for n in by_name if n[:2] == "__" and re.fullmatch(r"__index_level_\d+__", n)]
    return NamedColumns(by_name, fetch, n_rows, {*index, *unnamed})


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
    if is_instance(values, "polars", "Series", "DataFrame") and "Int128" in str(_dtypes(values)):
        values = values.rows() if hasattr(values, "rows") else values.to_list()  # numpy has none
    array = np.asarray(values)
    return np.asarray(values, dtype=object) if array.dtype.kind == "U" else array


def _dtypes(values: Any) -> Any:
    return values.dtypes if hasattr(values, "rows") else values.dtype


def read_column(column: Any, keep: Keep = None) -> Column:
    """The rows in `keep`. Missing numbers are NaN, and the result may share the caller's memory."""
    if isinstance(column, np.ndarray | list | tuple):
        values = _from_numpy(as_array(column), keep)
    elif is_instance(column, "pandas", "Series", "Index"):
        values = _from_pandas(column.array, keep)
    elif is_instance(column, "pandas.api.extensions", "ExtensionArray"):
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
    levels, gap = column.levels, bool((column.codes < 0).any())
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
    used = np.zeros(len(levels) + 1, dtype=bool)
    used[codes] = True
    found = code_objects(level if u else None for level, u in zip(levels, used, strict=False))
    return Categorical(np.append(found.codes, -1)[codes], found.levels)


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
