"""Formulas. formulaic parses them and supplies transforms and contrasts, but makes no dummies."""

from cytweedie.errors import require

require("formulaic", "formula")

from cytweedie.design.formula.binding import bind_formula  # noqa: E402
from cytweedie.design.formula.scope import Module, Scope  # noqa: E402
from cytweedie.design.formula.source import FormulaSource  # noqa: E402

SAVED_CLASSES: list[type] = [FormulaSource, Module, Scope]

__all__ = ["SAVED_CLASSES", "FormulaSource", "bind_formula"]
