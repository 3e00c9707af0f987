"""One Python expression in a formula: what its names mean, what it remembers, and its value.

The rule for all of them: a row's value depends only on that row and on remembered state. An
expression that breaks it is evaluated once, for the training rows, and refuses from then on.
"""

from __future__ import annotations

import ast
import builtins
import copy
import datetime
import pkgutil
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import itemgetter
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.materializers import FactorValues
from formulaic.utils.cast import as_columns
from formulaic.utils.code import sanitize_variable_names

from cytweedie.data.pairing import is_dask
from cytweedie.design.allow_list import MODULES, OWN, PENALISED, PerRow, compile_listed
from cytweedie.design.encoding import MAX_COEFFICIENTS
from cytweedie.design.row_dependence import changes_with_company, summarises_a_column
from cytweedie.design.saved_values import Imported, to_json
from cytweedie.design.tables import (
    Categorical,
    Column,
    NamedColumns,
    Numeric,
    RowMask,
    as_categorical,
    missing_column,
    read_column,
    require_numbers,
)

FUNCTIONS: dict[str, Any] = vars(builtins) | OWN

_R_SPELLINGS = {
    r"\bas\.factor\(|\bordered\(": "C(x)",
    r"\bas\.(numeric|integer)\(": "x.astype(float)",
    r"\brelevel\(": "C(x, contr.treatment('base'))",
    r"\bifelse\(": "np.where(condition, a, b)",
    r"\bns\(": "cr(x, df=4, constraints='center')",
    r"\bti\(|\bt2\(": "te(x, z)",
    r"\bpmin\(": "np.minimum(a, b)",
    r"\bpmax\(": "np.maximum(a, b)",
    r"\bc\(": "[a, b]",
    r"\b(TRUE|FALSE)\b": "True or False",
    r"%in%": "x.isin([a, b])",
}
_PENALISED_CALL = re.compile(r"\b(s|te|re)\s*\(")
# For each penalised term: its number of arguments, its options, and how to write it.
_USAGE: dict[str, tuple[int, set[str], str]] = {
    "s": (1, {"k"}, "s(x, k=10) for a cubic spline, te(x, z) for a surface, or re(group)"),
    "te": (2, {"k"}, "te(x, z, k=5) or te(x, z, k=[5, 8])"),
    "re": (1, set(), "re(group), which is a random intercept; there are no random slopes"),
}
_HANDLES_MISSING = {"fillna", "nan_to_num", "isfinite"}
_HANDLES_MISSING |= {"isna", "isnan", "isnull", "notna", "notnull"}
# Like a comparison, these give a missing value an ordinary answer.
_HIDES_MISSING = {"isin", "between", "digitize", "searchsorted", "eq", "ne", "lt", "le", "gt", "ge"}
_HIDES_MISSING |= {"astype", "fmax", "fmin"}
_CHOICES = {"where", "mask", "select"}  # whose first argument is the condition
# These see the order of a column's levels, or the unit of its times.
_SEES_TYPE = re.compile(r"[<>]|\.(cat|between|clip|astype|to_numeric|[lg][te])\b")
# Keywords and functions that take settings, which are not rows even if they are as many.
_SETTINGS = {"levels", "knots", "bins", "C", "factor", "cut", "digitize", "interp", "map"}


def r_hint(text: str) -> str:
    """The end of an error message, if `text` holds something that only R understands."""
    for pattern, spelling in _R_SPELLINGS.items():
        if found := re.search(pattern, text):
            return f". In place of R's {found.group().rstrip('(')}, write {spelling}"
    return ""


def syntax_tree(text: str) -> ast.expr:
    """The text's tree, in which `a name` and Q('a name') are plain names."""
    if re.fullmatch("`[^`]*`", text):
        return ast.Name(text[1:-1], ast.Load())
    quoted: dict[str, str] = {}
    python = sanitize_variable_names(text, {}, quoted, template="_quoted_{}")

    def unquoted(node: ast.AST) -> ast.AST | None:
        match node:
            case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
                return ast.Name(quoted.get(name, name), getattr(node, "ctx", ast.Load()))
            case ast.BitXor():
                right = text.replace("^", "**")
                raise ValueError(f"in {text}, ^ is Python's exclusive or: write {right}")
        return None

    tree = _rewritten(ast.parse(python, mode="eval").body, unquoted)
    if _PENALISED_CALL.search(text):
        _mark_penalised(tree, text)
    return tree


def penalised_kind(text: str) -> str | None:
    """Which of "s", "te" and "re" an expression is, if any."""
    if not _PENALISED_CALL.search(text):
        return None
    name = _called(syntax_tree(text)) or ""
    return name.removesuffix("()") if name in PENALISED else None


def _mark_penalised(tree: ast.expr, text: str) -> None:
    """Give a call of s, te or re its name in `PENALISED`, and refuse any other use of them."""
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name(name) as function) if name in _USAGE:
                n_arguments, options, usage = _USAGE[name]
                if node is not tree:
                    raise ValueError(
                        f"{name}() must be a term by itself, but is inside {text}. An expression "
                        f"may go inside it, as in {name}(np.log(x){', z' * (name == 'te')})"
                    )
                if len(node.args) != n_arguments or {k.arg for k in node.keywords} - options:
                    raise ValueError(f"{text} is not supported: write {usage}")
                function.id = f"{name}()"


def _rewritten(node: Any, rule: Callable[[Any], Any]) -> Any:
    """The tree, changed from the top down wherever `rule` returns a node."""
    if isinstance(node, list):
        return [_rewritten(item, rule) for item in node]
    if not isinstance(node, ast.AST):
        return node
    if (new := rule(node)) is not None:
        return new
    for name, child in ast.iter_fields(node):
        setattr(node, name, _rewritten(child, rule))
    return node


class FreeNames(NamedTuple):
    """The names in an expression that no lambda or comprehension binds."""

    values: list[ast.Name]
    called: list[ast.Name]


def free_names(tree: ast.AST) -> FreeNames:
    nodes = list(ast.walk(tree))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    free = [name for name in names if name.id not in bound]
    return FreeNames([n for n in free if n not in called], [n for n in free if n in called])


class _FinalState(dict[Any, Any]):
    """A transform must not learn from new rows, as it would if some of its state were lost."""

    def __setitem__(self, key: Any, value: Any) -> None:
        raise ValueError(f"its {key} is not known, so the fit's file was damaged")


@dataclass(eq=False)
class Expression:
    """An expression, with all that it needs to be evaluated on new rows."""

    text: str  # a bare name is in backticks
    columns: tuple[str, ...]
    variables: tuple[str, ...] = ()  # the names that came from the caller
    # The value of each largest part that has variables and no column, such as `d.a.unique()`.
    constants: dict[str, Any] = field(default_factory=dict)
    # By column: its levels in order, the unit of its times, "bool", or None if it was plain.
    types: dict[str, Any] = field(default_factory=dict)
    states: list[dict[Any, Any]] | None = None  # of transforms such as splines; None until learnt
    trusted: bool = True
    needs_other_rows: bool = False
    # The constants that hold the training rows, and whether they are paired with them by position.
    caller_rows: dict[str, bool] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @staticmethod
    def bind(
        text: str, table: NamedColumns, context: Mapping[str, Any]
    ) -> tuple[Expression, dict[str, Any]]:
        """Decide what each name means. Also returns the caller's vectors that act as columns.

        In order, a name is a column of the table; a caller's vector of the table's length, unless
        it is a setting or is indexed; another of the caller's variables; or one of `FUNCTIONS`.
        """
        tree = syntax_tree(text)
        values, called = free_names(tree)
        if any(node.id == "exp10" for node in called) and OWN["exp10"](2) != 100:
            raise ValueError(f"in {text}, formulaic's exp10(x) would give x**10: write I(10**x)")
        settings = _settings(tree)
        indexed = {node.value for node in ast.walk(tree) if isinstance(node, ast.Subscript)}
        columns, vectors = [], {}
        variables = [n.id for n in called if n.id not in OWN and callable(context.get(n.id))]
        for node in values:
            name, value = node.id, context.get(node.id)
            shape = (len(value),) if node is tree and isinstance(value, list) else _shape(value)
            if name in table.labels:
                columns.append(name)
            elif shape == (table.n_rows,) != (0,) and node not in settings and node not in indexed:
                columns.append(name)
                vectors[name] = value
            elif node is tree and shape[:1] != (table.n_rows or None,):
                raise missing_column(name, table.labels)
            elif name in context and not (name in OWN and _is_code(value)):
                variables.append(name)
            elif name not in FUNCTIONS:
                raise ValueError(f"{missing_column(name, table.labels)}{_hint(text, table)}")
        expression = Expression(
            text, tuple(dict.fromkeys(columns)), tuple(dict.fromkeys(variables))
        )

        def remember(node: ast.expr) -> bool:
            """Keep the value of a constant part, or return False to try its own parts."""
            key = ast.unparse(node)
            namespace = FUNCTIONS | {name: context[name] for name in variables}
            value = expression._guarded(lambda: eval(_compiled(node), namespace))
            if is_dask(value):
                if value.ndim and node not in settings:
                    raise expression.refusal("it cannot be evaluated")
                value = value.compute()
            if _holds_rows(value, table.n_rows) and node not in settings:
                expression.caller_rows[key] = node not in indexed and not isinstance(value, dict)
                expression.constants[key] = value
                return True
            # `stats.norm(0, 1)` cannot be saved, but the names from which it is made can.
            parts = [n.id for n in ast.walk(node) if isinstance(n, ast.Name) and n is not node]
            origins = (_kept(context[name]) for name in parts if name in variables)
            value = _kept(value)
            if parts and not _can_save(value) and all(map(_can_save, origins)):
                return False
            expression.constants[key] = value
            return True

        if variables:
            expression._with_constants(tree, remember)
        return expression, vectors

    def _with_constants(self, tree: ast.expr, is_known: Callable[[ast.expr], bool]) -> ast.expr:
        """The tree with a name, "=" and its text, for each constant part that `is_known`."""
        values, called = free_names(tree)
        methods = {n.func for n in ast.walk(tree) if isinstance(n, ast.Call)} - set(called)
        callers = {n for n in values + called if n.id in self.variables}
        callers -= {n for n in called if n.id in OWN} | {n for n in values if n.id in self.columns}
        # The formula's transforms are left in place: their values are not plain data.
        plain = {n for n in values + called if n.id in vars(builtins) or n.id in ("np", "pd")}
        constant = callers | plain - {n for n in values if n.id in self.columns}

        def rule(node: ast.AST) -> ast.AST | None:
            names = {n for n in ast.walk(node) if isinstance(n, ast.Name)}
            whole = isinstance(node, ast.expr) and not isinstance(node, ast.Starred | ast.Slice)
            if whole and node not in methods and names & callers and names <= constant:
                return ast.Name(f"={ast.unparse(node)}", ast.Load()) if is_known(node) else None  # type: ignore[arg-type]
            return None

        return _rewritten(tree, rule)

    @cached_property
    def _tree(self) -> ast.expr:
        """The tree to run. Columns are renamed, so one hides no function, as in offset(offset)."""
        tree = syntax_tree(self.text)
        if self.constants:
            tree = self._with_constants(tree, lambda node: ast.unparse(node) in self.constants)
        for node in free_names(tree).values:
            if node.id in self.columns:
                node.id = f"`{node.id}`"
        calls = [n for n in ast.walk(tree) if isinstance(n, ast.Call) and self._is_stateful(n.func)]
        for k, call in enumerate(calls):
            call.keywords.append(ast.keyword("_state", ast.Name(f"`state {k}", ast.Load())))
        return tree

    def _is_stateful(self, node: ast.AST) -> bool:
        """Whether a function follows formulaic's protocol for remembering its training rows."""
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = node.value
        name = getattr(node, "id", "")
        if name in ("s()", "te()"):
            return True
        found = OWN.get(name)
        if self.trusted and name[:1] == "=":
            found = self._guarded(lambda: _resolved(self.constants.get(name[1:])))
        for attribute in attributes:
            found = getattr(found, attribute, None) if name[:1] == "=" else None
        return getattr(found, "__is_stateful_transform__", False) is True

    @cached_property
    def _state_names(self) -> list[str]:
        count = sum(getattr(n, "id", "").startswith("`state ") for n in ast.walk(self._tree))
        return [f"`state {k}" for k in range(count)]

    @cached_property
    def _listed(self) -> PerRow | None:
        rows = [*(f"`{name}`" for name in self.columns), *self._state_names]
        constants = {f"={key}": value for key, value in self.constants.items()}
        given = {name: PerRow(itemgetter(name), is_arithmetic=True) for name in rows}
        names = FUNCTIONS | constants | given
        return None if self.caller_rows else compile_listed(self._tree, names)

    @cached_property
    def _code(self) -> Any:
        return _compiled(self._tree)

    @property
    def is_listed(self) -> bool:
        return self._listed is not None

    @property
    def n_states(self) -> int:
        return len(self._state_names)

    def summarises_rows(self) -> bool:
        """Whether it is plain without any data that the expression breaks the rule."""
        if self.is_listed:
            return False
        columns = [f"`{name}`" for name in self.columns]
        return bool(self.caller_rows) or not columns or summarises_a_column(self._tree, columns)

    def refusal(self, consequence: str) -> ValueError:
        return ValueError(
            f"{self.text} depends on other rows, or on rows outside the data, so {consequence}. "
            f"Use center(), scale() or fixed numbers, or compute it as a column first"
        )

    def read(self, table: NamedColumns, mask: RowMask) -> dict[str, Column]:
        """The columns that the expression uses, checked."""
        columns = {name: table.read(name, mask.keep) for name in self.columns}
        # Afterwards is too late: a comparison hides a NaN, and centring spreads it.
        for name in self._must_be_complete:
            mask.refuse_missing(name, columns[name])
        return columns

    @cached_property
    def _must_be_complete(self) -> Collection[str]:
        """The columns in which a missing value is refused before the expression runs.

        If it calls the likes of `fillna`, they are all but those that it handles, and those that
        only fill the branches of a choice. A missing value there is left to show in the result.
        """
        if not any(name in self.text for name in _HANDLES_MISSING):
            return self.columns
        nodes = list(ast.walk(self._tree))
        handling = [node for node in nodes if _called(node) in _HANDLES_MISSING]
        if not handling:
            return self.columns
        hiding = [n for n in nodes if isinstance(n, ast.Compare) or _called(n) in _HIDES_MISSING]
        calls = (n for n in nodes if isinstance(n, ast.Call) and _called(n) in _CHOICES)
        branches = {id(n) for call in calls for arg in call.args[1:] for n in ast.walk(arg)}
        outside = [n for n in nodes if isinstance(n, ast.Name) and id(n) not in branches]
        hidden = _names_in([*hiding, *outside]) - _names_in(handling)
        return [name for name in self.columns if f"`{name}`" in hidden]

    def remember_types(self, columns: Mapping[str, Column]) -> None:
        """So that new rows mean the same whichever library holds them."""
        sees_type = not self.is_listed or _SEES_TYPE.search(self.text)
        for name, column in columns.items():
            if not isinstance(column, Categorical):
                self.types[name] = "bool" if column.dtype.kind == "b" else None
                if column.dtype.kind in "mM" and sees_type:
                    self.types[name] = pd.Series(column[:0]).dt.unit
            elif not column.declared or column.levels == ["__UNKNOWN_CATEGORIES__"]:  # Dask's mark
                self.types[name] = None
            elif sees_type and len(column.levels) <= MAX_COEFFICIENTS:
                self.types[name] = column.levels

    def evaluate(self, table: NamedColumns, mask: RowMask) -> Column | Numeric:
        """The value on the kept rows. The first rows to come are the training rows."""
        if not self.trusted and not self.is_listed:
            raise ValueError(
                f"{self.text} goes beyond what a saved fit may run. If you trust the file, open "
                f"it with load(path, trusted=True)"
            )
        if self.states is None:
            return self._learn(self.read(table, mask), mask)
        if self.needs_other_rows or self.summarises_rows():
            raise self.refusal("it has no value for new rows")
        states = list(map(_FinalState, self.states)) if self.is_listed else self.states
        return self._run(self.read(table, mask), states, mask.n_rows)

    def _learn(self, columns: dict[str, Column], mask: RowMask) -> Column | Numeric:
        if not self.types:
            self.remember_types(columns)
        for key, is_paired in self.caller_rows.items():
            if is_paired:
                self.constants[key] = _training_rows(self.constants[key], mask)
        states: list[dict[Any, Any]] = [{} for _ in self._state_names]
        if mask.frequencies is not None and penalised_kind(self.text) in ("s", "te"):
            states[0]["frequencies"] = mask.frequencies  # which the smooth takes out again
        value = self._run(columns, states, mask.n_rows)

        def on(rows: Any) -> Column | Numeric:
            return self._run({n: c[rows] for n, c in columns.items()}, states, len(rows))

        if not self.is_listed and (
            self.summarises_rows() or changes_with_company(on, columns.values(), value)
        ):
            self.needs_other_rows, self.constants, self.types = True, {}, {}
            states = states[:1] if penalised_kind(self.text) else []  # which has the penalty
        self.states = states
        return value

    def _run(self, columns: Mapping[str, Column], states: list[Any], n: int) -> Column | Numeric:
        def value() -> Any:
            values = {f"`{name}`": column for name, column in self._operands(columns).items()}
            values |= dict(zip(self._state_names, states, strict=True))
            if self._listed is not None:
                return self._listed.run(values)
            constants = {f"={key}": _resolved(v) for key, v in self.constants.items()}
            return eval(self._code, FUNCTIONS | constants | values)

        text = [name for name, c in columns.items() if isinstance(c, Categorical) and c.guessed]
        result = self._guarded(value, f". Note that {text[0]!r} was read as text" if text else "")
        return self._as_factor(result, n)

    def _operands(self, columns: Mapping[str, Column]) -> Mapping[str, Any]:
        """The columns as pandas' series, unless the expression can do without their cost."""
        match self._tree:
            case ast.Call(ast.Name("C" | "factor" | "re()"), [ast.Name()]) if self.is_listed:
                return columns  # C() takes codes, which saves hashing text twice
        is_arithmetic = self._listed is not None and self._listed.is_arithmetic
        if is_arithmetic and not any(self.types.values()) and all(map(_is_wide, columns.values())):
            return columns
        return {name: self._series(name, column) for name, column in columns.items()}

    def _guarded(self, function: Callable[[], Any], note: str = "") -> Any:
        try:
            with np.errstate(all="ignore"):  # results are checked, which names the rows
                return function()
        except Exception as error:
            hint = r_hint(self.text) or note
            raise ValueError(f"cannot evaluate {self.text}: {error}{hint}") from error

    def _series(self, name: str, column: Column) -> pd.Series:
        """A column as an expression expects it, with the type that it had in training."""
        kind = self.types.get(name)
        if isinstance(kind, list):
            return self._with_levels(name, as_categorical(column), kind)
        if isinstance(column, Categorical):
            series = _as_series(replace(column, declared=False) if name in self.types else column)
            if ".dt." in self.text and all(type(v) is datetime.date for v in column.levels):
                series = pd.to_datetime(series.astype(object))
        else:
            series = _as_series(column)
        if series.dtype.kind in "mM" and kind not in (None, "bool"):
            return series.dt.as_unit(kind)
        # `~` and `+` mean one thing for booleans, and another for zeros and ones.
        if kind == "bool" and series.dtype.kind in "iuf" and np.isin(series, (0, 1)).all():
            return series.astype(bool)
        was_number = self.types.get(name, "bool") is None
        return series.astype(np.int64) if was_number and series.dtype.kind == "b" else series

    def _with_levels(self, name: str, column: Categorical, levels: list[Any]) -> pd.Series:
        """Unseen levels come last, but have no place in the order."""
        present = [column.levels[k] for k in np.unique(column.codes).tolist() if k >= 0]
        unseen = list(set(present) - set(levels))
        quoted = rf"`?{re.escape(name)}`?"
        if unseen and re.search(rf"\b{quoted}( [<>]|\.cat\b)|[<>]=? {quoted}(?![\w.])", self.text):
            raise ValueError(f"{name!r} has an unseen level, such as {unseen[0]!r}")
        values = pd.Categorical.from_codes(column.codes, column.levels)
        return pd.Series(values.set_categories(levels + unseen, ordered=not unseen))

    def _as_factor(self, value: Any, n_rows: int) -> Column | Numeric:
        if isinstance(value, Categorical) or (type(value) is np.ndarray and value.ndim == 1):
            return self._as_column(value, n_rows)
        if isinstance(value, Numeric):  # a smooth's basis
            names = tuple(f"{self.text}[{k + 1}]" for k in range(value.matrix.shape[1]))
            return Numeric(value.matrix, names)
        columns = FactorValues(as_columns(value))
        metadata = columns.__formulaic_metadata__
        if metadata.encoder is not None:
            raise ValueError(f"{self.text} has an encoder of its own, which is not supported")
        if not isinstance(columns, dict):
            return self._as_column(columns, n_rows)
        fields = [key for key in columns if not str(key).startswith("__")]
        arrays = [require_numbers(self.text, self._as_column(columns[k], n_rows)) for k in fields]
        name = self.text.strip("`") if self.text[:1] == "`" else self.text
        return Numeric(
            np.array(arrays).reshape(-1, n_rows).T,
            tuple(metadata.format.format(name=name, field=key) for key in fields),
            fields.index(metadata.drop_field) if metadata.spans_intercept else None,
        )

    def _as_column(self, value: Any, n_rows: int) -> Column:
        value = value.__wrapped__ if isinstance(value, FactorValues) else value
        if np.shape(value.codes if isinstance(value, Categorical) else value) != (n_rows,):
            raise ValueError(f"{self.text} must give one value for each of the {n_rows} rows")
        column = (
            value if isinstance(value, Categorical) else self._guarded(lambda: read_column(value))
        )
        if isinstance(column, Categorical) and re.search(r"\bstr\b|strftime", self.text):
            column.guessed = False  # the formula asks for text
        return column


def _compiled(tree: ast.expr) -> Any:
    return compile(ast.fix_missing_locations(ast.Expression(tree)), "<formula>", "eval")


def _shape(value: Any) -> tuple[Any, ...]:
    shape = () if is_dask(value) else getattr(value, "shape", ())
    return shape if isinstance(shape, tuple) else ()


def _holds_rows(value: Any, n_rows: int) -> bool:
    """Whether a caller's object has a value for each row.

    A short list may well have the data's length by chance. Below 30 items, which is a choice, it
    is taken for a constant.
    """
    if isinstance(value, dict):
        return any(_holds_rows(column, n_rows) for column in value.values())
    if isinstance(value, list | tuple):
        return len(value) == n_rows >= 30
    shape = _shape(value) or _shape(getattr(value, "obj", None))  # the frame behind `d.loc`
    return shape[:1] == (n_rows,)


def _is_code(value: Any) -> bool:
    return callable(value) or isinstance(value, ModuleType)


def _called(node: ast.AST) -> str | None:
    """The name of the function or method, if the node is a call."""
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "attr", None) or getattr(function, "id", None)


def _names_in(trees: Iterable[ast.AST]) -> set[str]:
    return {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _settings(tree: ast.AST) -> Collection[ast.AST]:
    """The nodes in arguments such as `knots=`, which hold no rows whatever their length."""
    roots: list[ast.AST] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.keyword) and node.arg in _SETTINGS:
            roots.append(node)
        elif isinstance(node, ast.Call) and (name := _called(node)) in _SETTINGS:
            roots += node.args if name == "map" else node.args[1:]
    return {node for root in roots for node in ast.walk(root)}


def _hint(text: str, table: NamedColumns) -> str:
    for name in table.labels:
        if not name.isidentifier() and name in text and f"`{name}`" not in text:
            return f". In {text}, write `{name}` with backticks"
    return r_hint(text)


def _kept(value: Any) -> Any:
    """A constant as the design keeps it: safe from later changes, and by name if it has one."""
    if isinstance(value, ModuleType):
        return Imported(value.__name__)
    if callable(value) and isinstance(name := getattr(value, "__name__", None), str):
        for module in (*MODULES, getattr(value, "__module__", None) or ""):
            if module != "__main__" and getattr(sys.modules.get(module), name, None) is value:
                return Imported(f"{module}.{name}")
    if isinstance(value, list | dict | set | np.ndarray | pd.Series):
        return copy.deepcopy(value)
    if len(_shape(value)) == 1 and not isinstance(value, pd.IntervalIndex):  # another library's
        return np.array(value)
    return value


def _can_save(value: Any) -> bool:
    try:
        to_json(value)
    except ValueError:
        return False
    return True


def _resolved(value: Any) -> Any:
    return pkgutil.resolve_name(value.path) if isinstance(value, Imported) else value


def _training_rows(value: Any, mask: RowMask) -> Any:
    """The caller's object, cut and numbered as the columns are."""
    if np.ndim(value) == 1:
        return _as_series(read_column(value, mask.keep))
    rows = slice(None) if mask.keep is None else mask.keep
    if isinstance(value, pd.DataFrame):
        return value.iloc[rows].reset_index(drop=True)
    return np.asarray(value)[rows]


def _is_wide(column: Column) -> bool:
    """Whether it is a vector of numbers that `_as_series` would leave as they are."""
    return type(column) is np.ndarray and column.ndim == 1 and column.dtype in (float, np.int64)


def _as_series(column: Column) -> Any:
    if isinstance(column, Categorical):
        if column.declared:
            return pd.Series(pd.Categorical.from_codes(column.codes, column.levels, ordered=True))
        return pd.Series(pd.Series(column.levels).array.take(column.codes, allow_fill=True))
    # Narrow or unsigned integers would wrap in x**2 or x - 1, and give half precision in log(x).
    narrow = column.dtype.kind in "iu" and (column.dtype != np.uint64 or (column < 2**63).all())
    values = column.astype(np.int64 if narrow else column.dtype)
    return pd.Series(values) if column.ndim == 1 else values
