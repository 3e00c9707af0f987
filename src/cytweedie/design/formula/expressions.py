"""The names that a Python expression in a formula uses."""

from __future__ import annotations

import ast
import functools
import re
from dataclasses import dataclass

from formulaic.utils.code import sanitize_variable_names

CATEGORY_FUNCTIONS = ("C", "factor")


@dataclass(frozen=True)
class Expression:
    """An expression in which each mention of a variable has been given an alias of its own.

    So a column hides no function, as in `offset(offset)`, and no two calls have the same text,
    which is what formulaic files a transform's state under.
    """

    python: str
    aliases: dict[str, str]  # the name behind each
    variables: tuple[str, ...]
    functions: tuple[str, ...]  # dotted where they are attributes
    category: str | None  # the alias of x, if the expression is C(x, ...)


def bare_name(code: str) -> str | None:
    """The name that `code` consists of, if it is no more than that."""
    return code[1:-1] if re.fullmatch("`[^`]*`", code) else None


@functools.lru_cache(maxsize=1024)
def analyse(code: str) -> Expression:
    if (name := bare_name(code)) is not None:
        return Expression("_0", {"_0": name}, (name,), (), None)
    unquoted: dict[str, str] = {}
    python = sanitize_variable_names(code, {}, unquoted, template="_quoted_{}")
    root = ast.parse(python, mode="eval").body
    nodes = list(ast.walk(root))
    if any(isinstance(node, ast.BitXor) for node in nodes):
        raise ValueError(f"in {code}, ^ is Python's exclusive or: write {code.replace('^', '**')}")

    calls = {node: ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
    aliases: dict[str, str] = {}
    for node in _variables(nodes):
        alias = f"_{len(aliases)}"
        aliases[alias], node.id = unquoted.get(node.id, node.id), alias
    in_q = [ast.literal_eval(call.args[0]) for call, function in calls.items() if function == "Q"]
    category = None
    if isinstance(root, ast.Call) and calls[root] in CATEGORY_FUNCTIONS and root.args:
        category = getattr(root.args[0], "id", None)
    variables = tuple(dict.fromkeys([*aliases.values(), *in_q]))
    return Expression(ast.unparse(root), aliases, variables, tuple(calls.values()), category)


def _variables(nodes: list[ast.AST]) -> list[ast.Name]:
    """The names that are neither called nor bound by a lambda or a comprehension."""
    names = [node for node in nodes if isinstance(node, ast.Name)]
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return [name for name in names if name not in called and name.id not in bound]
