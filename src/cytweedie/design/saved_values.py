"""Values as strict JSON and back, and checks on what is read. A failed check is a ValueError."""

from __future__ import annotations

import datetime
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array

from cytweedie.design.libraries import is_instance
from cytweedie.errors import require

T = TypeVar("T")

MAX_DEPTH = 16  # of a value; a choice, well beyond a formula's lists of lists of times


@dataclass(frozen=True)
class Imported:
    """A module, or something in one, by its dotted name. Nothing is imported until it is used."""

    path: str


def check(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"{what} is not valid")


def of_type(value: Any, kind: type[T], what: str) -> T:
    check(type(value) is kind, what)
    return value


def texts(values: Any, what: str) -> tuple[str, ...]:
    check(type(values) is list and all(type(value) is str for value in values), what)
    return tuple(values)


def number(value: Any, what: str) -> float:
    return float(numbers([value], 1, what)[0])


def numbers(values: Any, length: int | None, what: str) -> NDArray[np.float64]:
    """A list of finite numbers, of any length if that is None."""
    check(type(values) is list and length in (None, len(values)), f"the length of {what}")
    check({*map(type, values)} <= {int, float}, what)
    array = np.array(values, dtype=np.float64)
    check(np.isfinite(array).all(), what)
    return array


def index(value: Any, limit: int, what: str) -> int:
    return int(indices([value], limit, what)[0])


def indices(values: Any, limit: int, what: str, distinct: bool = True) -> NDArray[np.intp]:
    """A list of integers from 0 to below `limit`."""
    check(type(values) is list and all(type(k) is int and 0 <= k < limit for k in values), what)
    check(not distinct or len(set(values)) == len(values), what)
    return np.array(values, dtype=np.intp)


def sparse_to_json(matrix: Any) -> dict[str, Any]:
    entries = coo_array(matrix)
    parts = {"rows": entries.row, "columns": entries.col, "values": entries.data}
    return {name: part.tolist() for name, part in parts.items()}


def sparse_from_json(saved: Any, shape: tuple[int, int], what: str) -> csr_array:
    rows = indices(saved["rows"], shape[0], what, distinct=False)
    columns = indices(saved["columns"], shape[1], what, distinct=False)
    return csr_array((numbers(saved["values"], len(rows), what), (rows, columns)), shape=shape)


def to_json(value: Any, depth: int = 0) -> Any:
    """JSON's own types stay as they are. Another becomes {"type": ..., "arguments": [...]}."""
    if depth > MAX_DEPTH:
        raise unsaved("a deeply nested value")
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    if isinstance(value, list):
        return [to_json(item, depth + 1) for item in value]
    kind, arguments = _arguments(value)
    return {"type": kind, "arguments": to_json(arguments, depth)}


def _arguments(value: Any) -> tuple[str, list[Any]]:
    if is_instance(value, "pandas", "Timestamp"):
        return "timestamp", [value.isoformat()]
    if is_instance(value, "pandas", "Interval"):
        return "interval", [value.left, value.right, value.closed]
    if is_instance(value, "pandas", "IntervalIndex"):
        return "intervals", list(value)
    if is_instance(value, "pandas", "Period"):
        return "period", [str(value), value.freqstr]
    if is_instance(value, "pandas", "Series"):
        return "series", [value.tolist(), value.index.tolist()]
    match value:
        case np.ndarray() | np.generic() if value.dtype.kind in "biufUOmM":
            items = value.astype(np.int64) if value.dtype.kind in "mM" else value
            return "array", [items.tolist(), value.dtype.str]
        case float():
            return "float", [str(value)]
        case tuple() | set():
            return "tuple" if isinstance(value, tuple) else "set", list(value)
        case range():
            return "range", [value.start, value.stop, value.step]
        case dict() if not hasattr(value, "__missing__"):
            return "dict", [list(pair) for pair in value.items()]
        case Decimal():
            return "decimal", [str(value)]
        case datetime.datetime():
            return "datetime", [value.isoformat()]
        case datetime.date() | datetime.time():
            return "date" if isinstance(value, datetime.date) else "time", [value.isoformat()]
        case datetime.timedelta() if abs(value.total_seconds()) * 1e9 < 2**63:
            return "duration", [_pandas().Timedelta(value).value]
        case Imported():
            return "import", [value.path]
    raise unsaved(repr(value)[:200])


def unsaved(what: str) -> ValueError:
    return ValueError(
        f"the model cannot be saved as JSON, because it depends on {what}. Compute what uses it "
        f"as a column of numbers or text, and fit the model to that column"
    )


def from_json(saved: Any, depth: int = 0) -> Any:
    check(depth <= MAX_DEPTH, "the depth of a value")
    if isinstance(saved, list):
        return [from_json(item, depth + 1) for item in saved]
    if not isinstance(saved, dict):
        return saved
    arguments = of_type(saved["arguments"], list, "a value")
    return _BUILDERS[saved["type"]](*from_json(arguments, depth))


def _pandas() -> Any:
    return require("pandas", "formula")


def _flat(items: Any) -> Any:
    """Nested lists of single values. A range among them would be written out, at any length."""
    check(
        not isinstance(items, range | tuple | np.ndarray) and not hasattr(items, "iloc"), "a list"
    )
    return [_flat(item) for item in items] if isinstance(items, list) else items


def _array(items: Any, dtype: str) -> Any:
    check(re.fullmatch(r"[<>|]([biuf][1248]|U\d+|O|[mM]8\[[a-zA-Z]{1,2}\])", dtype), "a type")
    # Text is held as objects, since numpy would pad each to the stated or the longest length.
    return np.array(_flat(items), dtype=object if "U" in dtype else dtype)[()]


def in_one_zone(value: Any) -> Any:
    """A sequence of zoned times with the first one's offset from UTC; anything else as it is.

    A time is saved with its offset alone. That varies with summer time, and pandas refuses a mix.
    """
    if not (isinstance(value, list | tuple | np.ndarray) and len(value)):
        return value
    if not all(isinstance(time, datetime.datetime) and time.tzinfo for time in value):
        return value
    times = [time.astimezone(value[0].tzinfo) for time in value]
    return np.array(times) if isinstance(value, np.ndarray) else type(value)(times)


def _interval(left: Any, right: Any, closed: Any) -> Any:
    pd = _pandas()
    if isinstance(left, datetime.date):
        left, right = in_one_zone([pd.Timestamp(left), pd.Timestamp(right)])
    return pd.Interval(left, right, closed)


def _imported(path: str) -> Imported:
    check(re.fullmatch(r"[\w.]+", path), "an import")
    return Imported(path)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "float": float,
    "tuple": lambda *items: items,
    "set": lambda *items: set(items),
    "range": range,
    "dict": lambda *pairs: dict(of_type(pair, list, "a pair") for pair in pairs),
    "decimal": lambda text: Decimal(of_type(text, str, "a decimal")),
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "timestamp": lambda text: _pandas().Timestamp(of_type(text, str, "a time")),
    "duration": lambda nanoseconds: _pandas().Timedelta(of_type(nanoseconds, int, "a duration")),
    "array": _array,
    "series": lambda values, labels: _pandas().Series(_flat(values), _flat(labels)),
    "interval": _interval,
    "intervals": lambda *items: _pandas().IntervalIndex(_flat(list(items))),
    "period": lambda text, freq: _pandas().Period(*texts([text, freq], "a period")),
    "import": _imported,
}
