"""The expressions that are known to be harmless, and to treat each row on its own.

A listed expression is put together from the functions below and never reaches `eval`. Each
parameter states what it may be given, so that no argument can name a file or a function, pair
values by position, or ask for much time or memory. docs/saved-fits.md shows the list to users.
"""

from __future__ import annotations

import ast
import datetime
import itertools
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import scipy
from formulaic.transforms import TRANSFORMS
from scipy import special

from cytweedie.design.saved_values import Imported
from cytweedie.design.tables import Categorical, Numeric, as_categorical, read_column

# These are choices. They are far beyond what formulas need, and bound the work for one row.
MAX_TEXT = 256
MAX_VALUES = 100_000
MAX_COUNT = 1000
MAX_DEGREE = 30


def categorise(
    data: Any, contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True
) -> Categorical:
    """C(), which unlike formulaic's makes no dummies."""
    column = as_categorical(data if isinstance(data, Categorical) else read_column(data))
    options = {"contrasts": contrasts, "spans_intercept": spans_intercept, "guessed": False}
    chosen = None if levels is None else pd.Index(levels).tolist()
    return replace(column, chosen_levels=chosen, **options)


def random_intercept(group: Any) -> Categorical:
    """re(), whose levels are those that have rows, whatever the column's type declares."""
    column = categorise(group, spans_intercept=False).without_unused()
    return replace(column, declared=False, is_random=True)


def smooth(x: Any, *, k: Any = 10, _state: Any) -> Numeric:
    """s()."""
    return _smooth([x], k, _state)


def tensor(x: Any, z: Any, *, k: Any = 5, _state: Any) -> Numeric:
    """te()."""
    return _smooth([x, z], k, _state)


def _smooth(margins: list[Any], k: Any, state: Any) -> Numeric:
    from cytweedie.design.smooths import basis

    return Numeric(basis(margins, k, state), ())


# These names cannot be written, so `s`, `te` and `re` stay free for columns and variables.
PENALISED: dict[str, Any] = {"s()": smooth, "te()": tensor, "re()": random_intercept}
# The formula's own names: formulaic's, with those that R's users expect.
OWN: dict[str, Any] = {
    **TRANSFORMS,
    **PENALISED,
    **{"C": categorise, "factor": categorise, "offset": TRANSFORMS["I"]},
    **{"sqrt": np.sqrt, "log1p": np.log1p, "pd": pd},
}
MODULES = {"numpy": np, "pandas": pd, "math": math, "scipy.special": special}


@dataclass(frozen=True)
class PerRow:
    """Part of an expression that has a value for each row. All other parts are constants."""

    run: Callable[[Mapping[str, Any]], Any]
    is_factor: bool = False  # a category or several columns, with which nothing more may be done
    is_arithmetic: bool = False  # then, of columns of numbers, it needs no pandas


class NotListed(Exception):
    """The expression goes beyond the list."""


def _is_scalar(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= MAX_TEXT
    if isinstance(value, int):
        return abs(value) < 2**63
    kinds = float | np.generic | datetime.date | datetime.time | datetime.timedelta | pd.Interval
    return value is None or isinstance(value, kinds)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple | set | range | pd.Series | pd.Index) or np.ndim(value):
        yield None  # so that empty lists count too
        for item in value:
            yield from _leaves(item)
    else:
        yield value[()] if isinstance(value, np.ndarray) else value


def _is_data(value: Any) -> bool:
    leaves = list(itertools.islice(_leaves(value), MAX_VALUES + 1))
    return len(leaves) <= MAX_VALUES and all(map(_is_scalar, leaves))


def _is_list(value: Any) -> bool:
    return not _is_scalar(value) and _is_data(value) and all(map(_is_scalar, value))


def _is_rows(value: Any) -> bool:
    return isinstance(value, PerRow) and not value.is_factor


def _is_each(value: Any) -> bool:
    return _is_rows(value) or _is_scalar(value)


def _matches(pattern: str) -> Callable[[Any], bool]:
    return lambda v: isinstance(v, str) and _is_scalar(v) and bool(re.fullmatch(pattern, v))


def _at_most(limit: int) -> Callable[[Any], bool]:
    return lambda v: v is None or (isinstance(v, int | np.integer) and abs(int(v)) <= limit)


_DTYPES = (int, float, bool, str, np.int32, np.int64, np.float32, np.float64)
_is_dtype = _matches(
    r"(?i:u?int|float)(8|16|32|64)?|bool|str|string|category|datetime64\[(.?s|[YMDh])\]"
)
_CONTRASTS = [v for name, v in vars(OWN["contr"]).items() if name[0] != "_"] + [OWN["Treatment"]]

# What a parameter may be given. "number" is also checked when it runs, as `text * 10**9` is huge.
_KINDS: dict[str, Callable[[Any], bool]] = {
    "": _is_scalar,
    "rows": _is_rows,
    "real": _is_rows,
    "each": _is_each,
    "number": lambda v: _is_each(v) and not isinstance(v, str),
    "eaches": lambda v: isinstance(v, list | tuple) and all(map(_is_each, v)),
    "list": _is_list,
    "knots": lambda v: _is_list(v) and len(v) <= MAX_COUNT,
    "data": _is_data,
    "mapping": lambda v: (
        type(v) in (dict, pd.Series) and all(map(_is_scalar, itertools.chain(*v.items())))
    ),
    "contrasts": lambda v: any(c is v or c is type(v) for c in _CONTRASTS) or _is_data(v),
    "count": _at_most(MAX_COUNT),
    "degree": _at_most(MAX_DEGREE),
    "dtype": lambda v: any(v is dtype for dtype in _DTYPES) or _is_dtype(v),
    "no": lambda v: v is False,
    "pattern": _matches(r"[^*+?{(]*"),  # a regular expression that cannot backtrack
    "strftime": _matches(r"(%[a-zA-Z]|[^%])*"),
    "time": _matches(r".*\d.*"),  # and so not "now"
    "zone": _matches(r"(?!dateutil)[\w+:-]+(/[\w+-]+)*"),  # dateutil would open any path
    "state": lambda v: isinstance(v, PerRow),
}

_SCALE = "data:rows | center scale rescale ddof _state:state"
_BOUNDS = "lower_bound upper_bound"
_CUBIC = f"x:rows | df:count knots:knots {_BOUNDS} constraints:data extrapolation _state:state"
_CLOCK = "year month day hour minute second"

# Parameters in their order, as name:kind. Those after "|" may be left out.
_FACTORS: dict[Any, str] = {
    categorise: "data:rows | contrasts:contrasts levels:list spans_intercept",
    random_intercept: "group:rows",
    smooth: "x:number | k:count _state:state",
    tensor: "x:number z:number | k:data _state:state",
    OWN["poly"]: "x:real | degree:degree raw _state:state",
    OWN["bs"]: f"x:rows | df:count knots:knots degree:degree include_intercept {_BOUNDS} "
    "extrapolation _state:state",
    **dict.fromkeys([OWN["cr"], OWN["cc"]], _CUBIC),
}
_FUNCTIONS: dict[Any, str] = {
    **_FACTORS,
    **dict.fromkeys([OWN["center"], OWN["scale"], OWN["standardize"]], _SCALE),
    **dict.fromkeys(
        _CONTRASTS, "| a:data b:data base reference names:data scores:data reverse scale backward"
    ),
    **dict.fromkeys([abs, OWN["exp10"], np.sinc], "x:number"),
    **dict.fromkeys([round, np.round, np.around], "a:number | decimals:count ndigits:count"),
    **dict.fromkeys([pd.isna, pd.isnull, pd.notna, pd.notnull], "obj:rows"),
    **dict.fromkeys([np.asarray, np.float64], "a:rows"),
    np.where: "condition:rows x:each y:each",
    np.select: "condlist:eaches choicelist:eaches | default:each",
    np.clip: "a:number | a_min:number a_max:number",
    np.isclose: "a:number b:number | rtol atol",
    np.nan_to_num: "x:number | copy nan posinf neginf",
    np.isin: "element:rows test_elements:list",
    np.digitize: "x:rows bins:list | right",
    np.searchsorted: "a:list v:rows | side",
    np.interp: "x:rows xp:list fp:list | left right period",
    pd.cut: "x:rows bins:list | right labels:data retbins:no precision:degree include_lowest "
    "duplicates ordered",
    pd.Categorical: "values:rows categories:list | ordered",
    pd.to_numeric: "arg:rows | errors",
    pd.to_datetime: "arg:each | errors dayfirst yearfirst utc format exact unit origin",
    pd.to_timedelta: "arg:each | unit errors",
    # The rest make constants.
    **dict.fromkeys([int, float, math.log, math.exp, math.sqrt], "x"),
    **dict.fromkeys([min, max], "a b"),
    **dict.fromkeys([list, tuple, sorted, np.array], "values:data"),
    range: "start | stop step",
    np.arange: "start | stop step",
    np.linspace: "start stop | num:count endpoint",
    np.datetime64: "text:time",
    np.timedelta64: "count unit",
    pd.Timestamp: "text:time | tz:zone",
    pd.Interval: "left right | closed",
    datetime.timedelta: "| days seconds weeks hours minutes",
    pd.Timedelta: "| value unit weeks days hours minutes seconds",
    **dict.fromkeys([datetime.date, datetime.datetime], f"| {_CLOCK}"),
}
_SPECIAL = "expit logit log_expit ndtr ndtri erf erfc gammaln xlogy boxcox boxcox1p"
_UFUNCS = [f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature]
_UFUNCS += [getattr(special, name) for name in _SPECIAL.split()]
_FUNCTIONS |= {f: " ".join(["a:number", "b:number"][: f.nin]) for f in _UFUNCS if f.nout == 1}

_METHODS = {
    name: signature
    for names, signature in {
        "abs isna isnull notna notnull to_numpy": "",
        "eq ne lt le gt ge add sub": "other:each",
        "div truediv floordiv mod": "other:number",
        "astype": "dtype:dtype",
        "between": "left:each right:each | inclusive",
        "clip": "| lower:each upper:each min:each max:each",
        "fillna": "value:each",
        "isin": "values:list",
        "map": "arg:mapping",
        "replace": "to_replace:data value:data",
        "round": "| decimals:count",
        "where mask": "cond:rows | other:each",
        "str.lower str.upper str.title str.capitalize str.casefold str.len str.isdigit": "",
        "str.strip str.lstrip str.rstrip str.removeprefix str.removesuffix str.get": "| text",
        "str.startswith str.endswith": "pat:data | na",
        "str.contains str.match str.fullmatch": "pat:pattern | case flags:no na regex",
        "str.replace": "pat repl | n case flags:no regex:no",
        "str.split": "| pat:pattern n",
        "str.slice": "| start stop step",
        "str.zfill": "width:degree",
        "dt.day_name dt.month_name dt.normalize dt.total_seconds": "",
        "dt.floor dt.ceil dt.round dt.to_period": "freq:pattern",
        "dt.strftime": "date_format:strftime",
        "dt.tz_convert dt.tz_localize": "tz:zone",
    }.items()
    for name in names.split()
}
_TIME_PARTS = f"""{_CLOCK} date time quarter weekday dayofweek day_of_week dayofyear day_of_year
    days_in_month daysinmonth is_leap_year is_month_start is_month_end is_quarter_start
    is_quarter_end is_year_start is_year_end days seconds""".split()
_OPERATORS: dict[type, tuple[Callable[..., Any], str]] = {
    getattr(ast, node): (getattr(operator, name), kind)
    for kind, pairs in {
        "each": "Add:add Sub:sub Eq:eq NotEq:ne Lt:lt LtE:le Gt:gt GtE:ge BitAnd:and_ BitOr:or_",
        "number": "Mult:mul Div:truediv FloorDiv:floordiv Mod:mod Pow:pow USub:neg UAdd:pos "
        "Invert:invert",
    }.items()
    for node, name in (pair.split(":") for pair in pairs.split())
}
# These take numbers to numbers, and mean the same for an array as for a series. `//` does not.
_ARITHMETIC: set[Any] = {
    operator.add,
    operator.sub,
    operator.mul,
    operator.truediv,
    operator.pow,
    operator.neg,
}
_ARITHMETIC |= {f for f in _UFUNCS if "d->d" in f.types}


def compile_listed(tree: ast.expr, names: Mapping[str, Any]) -> PerRow | None:
    """If it is listed, the expression as a function of the values of the `PerRow` names."""
    try:
        with np.errstate(all="ignore"):
            part = _part(tree, names)
    except Exception:  # besides NotListed, whatever working out a constant may raise
        return None
    return part if isinstance(part, PerRow) else None


def _require(condition: Any) -> None:
    if not condition:
        raise NotListed


def _part(node: ast.AST | None, names: Mapping[str, Any]) -> Any:
    """The node as a constant, or as a `PerRow`."""

    def parts(*nodes: ast.AST | None) -> list[Any]:
        return [_part(child, names) for child in nodes]

    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return _imported(names[name].path) if type(names[name]) is Imported else names[name]
        case ast.List(items) | ast.Set(items):
            return parts(*items)
        case ast.Tuple(items):
            return tuple(parts(*items))
        case ast.Dict(keys, values):
            _require(all(map(_is_scalar, labels := parts(*keys))))
            return dict(zip(labels, parts(*values), strict=True))
        case ast.UnaryOp(op, operand):
            return _operation(op, parts(operand))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return _operation(op, parts(left, right))
        case ast.Subscript(ast.Attribute(subject, "str"), ast.Slice(start, stop, step)):
            ends = [None if end is None else _part(end, names) for end in (start, stop, step)]
            return _method("str.slice", _part(subject, names), ends, {})
        case ast.Subscript(ast.Attribute(subject, "str"), position):
            return _method("str.get", _part(subject, names), parts(position), {})
        case ast.Subscript(subject, position):
            container, key = parts(subject, position)
            _require(_is_data(container) and _is_scalar(key))
            return container[key]
        case ast.Call(function, arguments, keywords):
            options = {str(k.arg): _part(k.value, names) for k in keywords}
            _require(len(options) == len(keywords))
            return _call(function, parts(*arguments), options, names)
        case ast.Attribute(ast.Attribute(subject, "dt"), name) if name in _TIME_PARTS:
            return _apply(operator.attrgetter(f"dt.{name}"), "x:rows", parts(subject))
        case ast.Attribute(ast.Call(ast.Attribute(ast.Name("pd"), "DatetimeIndex"), [t], []), name):
            _require(name in _TIME_PARTS)
            return _apply(
                lambda x: getattr(pd.Series(pd.DatetimeIndex(x)).dt, name), "x:rows", parts(t)
            )
        case ast.Attribute(ast.Call(ast.Attribute(ast.Attribute(t, "dt"), "isocalendar")), name):
            _require(name in ("year", "week", "day"))
            return _apply(lambda x: x.dt.isocalendar()[name].astype("int64"), "x:rows", parts(t))
        case ast.Attribute(ast.Attribute(subject, "cat"), "codes"):
            # The levels must not come from the rows: a column's are remembered, and cut's given.
            _require(isinstance(subject, ast.Name) or _part(subject.func, names) is pd.cut)  # type: ignore[attr-defined]
            return _apply(lambda x: x.cat.codes.astype("int64"), "x:rows", parts(subject))
        case ast.Attribute(subject, name):
            [owner] = parts(subject)
            if name == "values":
                return _apply(operator.attrgetter(name), "x:rows", [owner])
            return _member(owner, name)
    raise NotListed


def _imported(path: str) -> Any:
    modules = MODULES | {"datetime": datetime, "scipy": scipy}
    module, _, name = path.rpartition(".")
    return modules[path] if path in modules else _member(modules[module], name)


def _member(owner: Any, name: str) -> Any:
    """A listed function or a number in a module. Unlike `getattr`, `vars` imports nothing."""
    _require(isinstance(owner, ModuleType) or owner is OWN["contr"])
    member = vars(owner)[name]
    _require(
        isinstance(member, float) or member is special or member in _FUNCTIONS or member in _DTYPES
    )
    return member


def _operation(op: ast.AST, operands: list[Any]) -> Any:
    function, kind = _OPERATORS[type(op)]
    if function is operator.add and all(type(v) is list for v in operands):
        kind = "list"
    if function is operator.pow and all(isinstance(v, int) for v in operands):
        _require(operands[1] < 64)  # from there, even a power of 2 is no `_is_scalar`
    return _apply(function, f"a:{kind} | b:{kind}", operands)


def _call(node: ast.AST, args: list[Any], options: dict[str, Any], names: Mapping[str, Any]) -> Any:
    match node:
        case ast.Attribute(ast.Attribute(subject, "str" | "dt" as accessor), name):
            return _method(f"{accessor}.{name}", _part(subject, names), args, options)
        case ast.Attribute(subject, name):
            owner = _part(subject, names)
            if isinstance(owner, PerRow):
                return _method(name, owner, args, options)
            function = _member(owner, name)
        case _:
            function = _part(node, names)
    if function is OWN["I"]:
        _require(len(args) == 1 and not options)
        return args[0]
    if function is pow:
        _require(len(args) == 2 and not options)
        return _operation(ast.Pow(), args)
    if function is pd.Timestamp and len(args) > 1:
        return pd.Timestamp(
            _apply(datetime.datetime, _CLOCK.replace("hour", "| hour"), args, options)
        )
    signature = _FUNCTIONS[function]
    if function is np.clip and len(args) == 1 and options.keys() <= {"min", "max"}:
        signature = signature.replace("a_m", "m")
    if isinstance(function, np.ufunc) and len(args) == 1 and _is_list(args[0]):
        signature = "edges:list" if function.nin == 1 else signature
    if function is np.arange:
        _require(not options and all(isinstance(v, int | float) for v in args))
        start, stop, step = [*([0] * (len(args) == 1)), *args, 1][:3]
        _require(abs((stop - start) / step) <= MAX_VALUES)
    if function is pd.to_datetime:
        _require(_is_rows(args[0]) or _KINDS["time"](args[0]))
        function = _to_datetime
    part = _apply(function, signature, args, options)
    return replace(part, is_factor=True) if function in _FACTORS else part


def _method(name: str, subject: Any, args: list[Any], options: dict[str, Any]) -> Any:
    if name in ("mul", "pow") and len(args) == 1 and not options:
        return _operation(ast.Mult() if name == "mul" else ast.Pow(), [subject, *args])
    if name in ("apply", "map") and len(args) == 1 and isinstance(args[0], np.ufunc):
        _require(_is_rows(subject) and not options)
        return _apply(args[0], _FUNCTIONS[args[0]], [subject])
    signature = _METHODS[name]
    if name == "replace" and len(args) + len(options) == 1:
        signature = "to_replace:mapping"
    if name == "str.replace":  # nested replacements must not multiply the text
        _require(len(args[1]) <= len(args[0]))
    _require(_is_rows(subject))
    kind = "number" if "number" in signature else "rows"
    lookup = operator.attrgetter(name)
    return _apply(
        lambda x, *a, **k: lookup(x)(*a, **k), f"x:{kind} {signature}", [subject, *args], options
    )


def _apply(
    function: Any, signature: str, args: list[Any], options: Mapping[str, Any] | None = None
) -> Any:
    """Check the arguments, and call the function: now if all are constants, and otherwise later."""
    options = options or {}
    kinds = dict(p.partition(":")[::2] for p in signature.split() if p != "|")
    given = dict(zip(kinds, args, strict=False), **options)
    _require(len(given) == len(args) + len(options))
    _require(all(p.partition(":")[0] in given for p in signature.partition("|")[0].split()))
    _require(all(_KINDS[kinds[name]](value) for name, value in given.items()))

    is_arithmetic = function in _ARITHMETIC and all(
        type(v) in (int, float) or (isinstance(v, PerRow) and v.is_arithmetic)
        for v in given.values()
    )
    if function in (operator.mul, operator.pow, np.multiply, np.power, np.square):
        function = _without_overflow(function)

    def run(values: Mapping[str, Any]) -> Any:
        ready = [_value(value, kinds[name], values) for name, value in given.items()]
        return function(*ready[: len(args)], **dict(zip(options, ready[len(args) :], strict=True)))

    lists = [value for name, value in given.items() if kinds[name] == "eaches"]
    if any(isinstance(value, PerRow) for value in itertools.chain(given.values(), *lists)):
        return PerRow(run, is_arithmetic=is_arithmetic)
    return run({})


def _value(part: Any, kind: str, values: Mapping[str, Any]) -> Any:
    if kind == "eaches":
        return [_value(item, "each", values) for item in part]
    if not isinstance(part, PerRow):
        return part
    value = part.run(values)
    if kind in ("number", "real") and value.dtype.kind not in "biufmM":
        value = pd.Series(value).astype(object).infer_objects()
        if value.dtype.kind not in "biufmM":
            raise TypeError("it needs numbers, and was given text")
    return value * 1.0 if kind == "real" else value


def _without_overflow(function: Callable[..., Any]) -> Callable[..., Any]:
    """numpy's integers wrap around in silence, and have no negative powers. Floats then serve."""

    def guarded(*args: Any) -> Any:
        if all(np.ndim(v) == 0 for v in args) or any(
            np.asarray(v).dtype.kind not in "biu" for v in args
        ):
            return function(*args)
        rough = function(args[0] * 1.0, *args[1:])
        is_reciprocal = function in (operator.pow, np.power) and np.any(args[1] < 0)
        # Half of int64's limit leaves room for the floats' rounding.
        return rough if is_reciprocal or np.any(np.abs(rough) >= 2**62) else function(*args)

    return guarded


def _to_datetime(text: Any, *args: Any, **options: Any) -> Any:
    """pandas takes the format from the first row, so check that each row alone reads the same."""
    if not hasattr(text, "dtype") or text.dtype.kind not in "OU" or options.get("format"):
        return pd.to_datetime(text, *args, **options)
    text = pd.Series(text).astype(object)
    times = pd.to_datetime(text, *args, **options)
    if not times.equals(pd.to_datetime(text, *args, **options | {"format": "mixed"})):
        raise ValueError("how a date is read would depend on the first row; give format=")
    return times
