"""Python values to strict JSON and back, keeping their types. Nothing is pickled."""

from __future__ import annotations

import dataclasses
import datetime
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from cytweedie.design.columns import is_instance
from cytweedie.errors import require

# How to rebuild each type that JSON lacks from the arguments that `_arguments` gives.
_BUILDERS: dict[str, Callable[..., Any]] = {
    "float": float,
    "tuple": lambda *items: items,
    "range": range,
    "dict": lambda *pairs: dict(pairs),
    "decimal": Decimal,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "array": lambda items, dtype: np.array(items, dtype=dtype)[()],
    "csr": lambda data, indices, indptr, shape: csr_array((data, indices, indptr), shape=shape),
    "interval": lambda *args: require("pandas", "formula").Interval(*args),
    "period": lambda *args: require("pandas", "formula").Period(*args),
}


def to_json(value: Any, classes: Mapping[str, type]) -> Any:
    """Plain data for `value`, which may hold instances of the given dataclasses."""
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    if isinstance(value, list):
        return [to_json(item, classes) for item in value]
    kind = type(value).__name__
    if kind in classes and dataclasses.is_dataclass(value):
        fields = {
            f.name: to_json(getattr(value, f.name), classes) for f in dataclasses.fields(value)
        }
        return {"type": kind, "fields": fields}
    kind, arguments = _arguments(value)
    return {"type": kind, "arguments": to_json(arguments, classes)}


def from_json(data: Any, classes: Mapping[str, type]) -> Any:
    if isinstance(data, list):
        return [from_json(item, classes) for item in data]
    if not isinstance(data, dict):
        return data
    kind = data["type"]
    if kind in classes:
        return classes[kind](**{k: from_json(v, classes) for k, v in data["fields"].items()})
    if kind not in _BUILDERS:
        raise ValueError(f"a saved design cannot hold a value of type {kind!r}")
    return _BUILDERS[kind](*from_json(data["arguments"], classes))


def _arguments(value: Any) -> tuple[str, list[Any]]:
    match value:
        case np.ndarray() | np.generic() if value.dtype.kind in "biufUO":
            return "array", [value.tolist(), value.dtype.str]
        case float():
            return "float", [str(value)]
        case tuple():
            return "tuple", list(value)
        case range():
            return "range", [value.start, value.stop, value.step]
        case dict():
            return "dict", [list(pair) for pair in value.items()]
        case Decimal():
            return "decimal", [str(value)]
        case datetime.datetime():
            return "datetime", [value.isoformat()]
        case datetime.date():
            return "date", [value.isoformat()]
        case csr_array():
            return "csr", [value.data, value.indices, value.indptr, tuple(map(int, value.shape))]
    if is_instance(value, "pandas", "Interval"):
        return "interval", [value.left, value.right, value.closed]
    if is_instance(value, "pandas", "Period"):
        return "period", [str(value), value.freqstr]
    raise ValueError(
        f"the model cannot be saved as JSON, because it depends on {value!r}. Compute what uses "
        f"it as a column of numbers or text, and fit the model to that column"
    )
