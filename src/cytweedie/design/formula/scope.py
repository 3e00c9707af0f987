"""The evaluation of a formula's Python expressions on a table."""

from __future__ import annotations

import builtins
import importlib
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.utils.layered_mapping import LayeredMapping
from formulaic.utils.stateful_transforms import stateful_eval

from cytweedie.design.checks import Kept
from cytweedie.design.columns import Column
from cytweedie.design.formula.categories import Categorised, to_series
from cytweedie.design.formula.expressions import (
    CATEGORY_FUNCTIONS,
    Expression,
    analyse,
    bare_name,
)
from cytweedie.design.formula.syntax import r_hint
from cytweedie.design.tables import Table
from cytweedie.design.values import Coded

# Python's and formulaic's, with the functions that R's users expect.
FUNCTIONS: dict[str, Any] = {
    **vars(builtins),
    **TRANSFORMS,
    **dict.fromkeys(CATEGORY_FUNCTIONS, Categorised),
    "offset": TRANSFORMS["I"],
    "sqrt": np.sqrt,
    "log1p": np.log1p,
}

_HANDLES_MISSING = re.compile(r"\b(fillna|isna|isnan|isnull|notna|notnull|isfinite|nan_to_num)\(")


@dataclass(frozen=True)
class Module:
    """A module in the caller's namespace, by name, since modules do not pickle."""

    name: str


@dataclass(frozen=True)
class Scope:
    """What the names in a formula refer to."""

    columns: tuple[str, ...]
    context: dict[str, Any]  # only what the formula uses of the caller's namespace
    state: dict[str, Any]  # by expression, of transforms such as splines; first use fills it

    def columns_of(self, code: str) -> list[str]:
        return [name for name in analyse(code).variables if name in self.columns]

    def is_stateful(self, code: str) -> bool:
        """Whether the expression learns something from its first rows."""
        namespace = self._namespace()
        for function in set(analyse(code).functions) - {"Q"}:
            root, *attributes = function.split(".")
            found = namespace.get(root)
            for attribute in attributes:
                found = getattr(found, attribute, None)
            if getattr(found, "__is_stateful_transform__", False):
                return True
        return False

    def checked_columns(self, code: str, table: Table, kept: Kept) -> dict[str, Column]:
        """What the expression reads of the table."""
        columns = {name: table.read(name, kept.mask) for name in self.columns_of(code)}
        if not _HANDLES_MISSING.search(code):
            # Afterwards is too late: a comparison hides a NaN, and centring spreads it.
            for name, column in columns.items():
                kept.refuse_missing(name, column)
        return columns

    def evaluate(self, code: str, table: Table, kept: Kept) -> Any:
        """The expression's value on the kept rows."""
        if (name := bare_name(code)) is not None:
            return table.read(name, kept.mask)
        columns = self.checked_columns(code, table, kept)
        expression = analyse(code)
        try:
            with np.errstate(all="ignore"):  # results are checked, which names the rows
                state = self.state.setdefault(code, {})
                return stateful_eval(
                    expression.python, self._names(expression, columns), None, state, None
                )
        except Exception as error:
            text = [name for name, c in columns.items() if isinstance(c, Coded) and c.guessed]
            note = f". Note that {text[0]!r} was read as text" if text else ""
            raise ValueError(f"cannot evaluate {code}: {error}{r_hint(code) or note}") from error

    def _names(self, expression: Expression, columns: dict[str, Column]) -> LayeredMapping:
        names = self._namespace()
        for alias, name in expression.aliases.items():
            if name not in columns:
                names[alias] = names[name]
            else:  # C() takes codes as they are, which saves hashing text twice
                names[alias] = (
                    columns[name] if alias == expression.category else _series(columns[name])
                )
        in_q = {name: _series(c) for name, c in columns.items() if "Q" in expression.functions}
        return LayeredMapping(names, LayeredMapping(in_q, name="data"))

    def _namespace(self) -> dict[str, Any]:
        return FUNCTIONS | {
            name: importlib.import_module(value.name) if isinstance(value, Module) else value
            for name, value in self.context.items()
        }


def _series(column: Column) -> pd.Series:
    if isinstance(column, Coded):
        return to_series(column)
    # Narrow integers would overflow without a word in x**2, and give half precision in log(x).
    narrow = column.dtype.kind in "iu" and column.dtype.itemsize < 8
    return pd.Series(column.astype(np.int64 if narrow else column.dtype))
