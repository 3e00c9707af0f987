"""One column of any library, read as a numpy array or as codes."""

from __future__ import annotations

import sys
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cytweedie.design.values import Coded, code_objects
from cytweedie.errors import require

Column = NDArray[Any] | Coded
Mask = NDArray[np.bool_] | None


def is_instance(obj: Any, module: str, *classes: str) -> bool:
    """`isinstance` for the classes of an optional library, without importing it."""
    library = sys.modules.get(module)
    return library is not None and any(isinstance(obj, getattr(library, c)) for c in classes)


def read_column(column: Any, keep: Mask = None) -> Column:
    """The rows in `keep`. Missing numbers are NaN, and the result may share the caller's memory."""
    if isinstance(column, np.ndarray | list | tuple):
        values = _from_numpy(as_array(column), keep)
    elif is_instance(column, "pandas", "Series", "Index", "Categorical"):
        values = _from_pandas(getattr(column, "array", column), keep)
    elif is_instance(column, "pyarrow", "Array", "ChunkedArray"):
        values = _from_arrow(column, keep)
    elif hasattr(column, "to_frame"):
        values = _from_narwhals(column, keep)
    else:
        values = _from_numpy(as_array(column), keep)
    return _unbox_numbers(values) if isinstance(values, Coded) and values.guessed else values


def as_array(values: Any) -> NDArray[Any]:
    """`np.asarray`, but a masked value is missing and a NaN among strings stays one."""
    if type(values) is np.ndarray:
        return values
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(float if values.dtype.kind in "biuf" else object), np.nan)
    array = np.asarray(values)
    return np.asarray(values, dtype=object) if array.dtype.kind == "U" else array


def _unbox_numbers(coded: Coded) -> Column:
    """Python numbers, such as a database's decimals, are numbers and not levels."""
    if not all(isinstance(level, Real | Decimal | np.bool_) for level in coded.levels):
        return coded
    levels = [float(level) if isinstance(level, Decimal) else level for level in coded.levels]
    return np.array([*levels, np.nan] if (coded.codes < 0).any() else levels)[coded.codes]


def _from_numpy(array: NDArray[Any], keep: Mask) -> Column:
    if keep is not None:
        array = array[keep]
    return code_objects(array.tolist()) if array.dtype.kind in "OSTU" else array


def _from_pandas(array: Any, keep: Mask) -> Column:
    # Beside narwhals because a small fit takes less time than wrapping its frame would.
    pd = sys.modules["pandas"]
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        return _from_arrow(array.__arrow_array__(), keep)
    if keep is not None:
        array = array[keep]
    if isinstance(array, pd.Categorical):
        return Coded(array.codes, array.categories.tolist(), declared=True)
    if array.dtype.kind == "O":
        codes, levels = array.factorize()
        return Coded(codes, list(levels), guessed=True)
    if array.dtype.kind == "b" and array.isna().any():
        return array.to_numpy(dtype=float, na_value=np.nan)
    return _from_numpy(np.asarray(array), None)


def _from_arrow(array: Any, keep: Mask) -> Column:
    pa = sys.modules["pyarrow"]
    if pa.types.is_string_view(array.type):  # which Arrow cannot filter
        array = array.cast(pa.large_string())
    if keep is not None:
        array = array.filter(keep)
    is_text = pa.types.is_large_string(array.type) or pa.types.is_string(array.type)
    if not is_text and not pa.types.is_dictionary(array.type):
        return _from_numpy(array.to_numpy(zero_copy_only=False), None)
    if is_text:
        array = array.dictionary_encode()
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    indices = array.indices.cast(pa.int32()).fill_null(-1) if array.null_count else array.indices
    codes, levels = indices.to_numpy(), array.dictionary.to_pylist()
    if is_text or array.type.ordered:
        return Coded(codes, levels, declared=not is_text, guessed=is_text)
    # An unordered dictionary is only a way of storing text: its order and spare entries are noise.
    used = np.zeros(len(levels) + 1, dtype=bool)
    used[codes] = True
    found = code_objects(level if u else None for level, u in zip(levels, used, strict=False))
    return Coded(np.append(found.codes, -1)[codes], found.levels)


def _from_narwhals(native: Any, keep: Mask) -> Column:
    nw = require("narwhals", "frames")
    series = nw.from_native(native, series_only=True)
    if keep is not None:
        series = series.filter(keep)
    dtype = series.dtype
    if dtype not in (nw.String, nw.Categorical, nw.Enum):
        return _from_numpy(series.to_numpy(), None)
    declared = dtype == nw.Enum
    if not declared:
        series = series.cast(nw.String)
    levels = list(dtype.categories) if declared else series.unique().drop_nulls().to_list()
    codes = series.replace_strict(levels, list(range(len(levels))), return_dtype=nw.Int32)
    return Coded(codes.fill_null(-1).to_numpy(), levels, declared, guessed=dtype == nw.String)
