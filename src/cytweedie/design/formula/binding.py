"""Decide whether each name in a formula is a column, a function or the caller's variable."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from cytweedie.data.pairing import refuse_misaligned
from cytweedie.design.batch import Inputs
from cytweedie.design.formula.expressions import analyse, bare_name
from cytweedie.design.formula.scope import FUNCTIONS, Module, Scope
from cytweedie.design.formula.source import FormulaSource
from cytweedie.design.formula.syntax import parse, r_hint
from cytweedie.design.tables import Table, missing_column


def bind_formula(
    formula: str, table: Table, given: Inputs, context: Mapping[str, Any]
) -> tuple[FormulaSource, Inputs]:
    """The formula's source, and the inputs with its response and offset named."""
    if not isinstance(formula, str):
        raise TypeError(f"the formula must be a string, not {type(formula).__name__}")
    taken = given.column_names()
    for name in taken:
        if name not in table.labels:
            raise missing_column(name, list(table.labels))
    parsed = parse(formula, [name for name in table.labels if name not in taken])
    if parsed.offset is not None and given.offset is not None:
        raise ValueError(f"the formula has {parsed.offset}, so offset= must not be given as well")

    columns: dict[str, None] = {}
    variables: dict[str, Any] = {}
    vectors: dict[str, Any] = {}
    for code in parsed.codes.values():
        expression = analyse(code)
        for name in expression.functions:
            # C is always ours, and a variable such as `log = getLogger()` hides no function.
            if name != "C" and callable(context.get(name)):
                variables[name] = context[name]
        for name in expression.variables:
            if name in table.labels:
                columns[name] = None
            elif _is_column(context.get(name), table.n_rows, bare_name(code) is not None):
                columns[name], vectors[name] = None, context[name]
            elif bare_name(code) is not None:
                raise missing_column(name, list(table.labels))
            elif name in context:
                variables[name] = _kept(context[name])
            elif name not in FUNCTIONS:
                raise ValueError(f"{missing_column(name, list(table.labels))}{_hint(code, table)}")

    X = given.X
    if vectors:
        refuse_misaligned(given._asdict() | vectors)
        X = table.with_columns(vectors)
    source = FormulaSource(
        formula, parsed.terms, parsed.codes, Scope(tuple(columns), variables, {})
    )
    return source, given._replace(X=X, y=parsed.response, offset=parsed.offset or given.offset)


def _is_column(value: Any, n_rows: int, is_factor: bool) -> bool:
    """Whether a variable has a value for each row. The design must not keep such a one."""
    if is_factor and isinstance(value, list):
        return len(value) == n_rows > 0
    return n_rows > 0 and getattr(value, "shape", None) == (n_rows,)


def _kept(value: Any) -> Any:
    """A variable as the design keeps it, safe from later changes to the caller's lists."""
    if isinstance(value, ModuleType):
        return Module(value.__name__)
    return copy.deepcopy(value) if isinstance(value, list | dict | np.ndarray) else value


def _hint(code: str, table: Table) -> str:
    for name in table.labels:
        if not name.isidentifier() and name in code and f"`{name}`" not in code:
            return f". In {code}, write `{name}` with backticks"
    return r_hint(code)
