"""A formula's text: its response, offset and terms, and R's habits."""

from __future__ import annotations

import re
from dataclasses import dataclass

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor, Token

_R_SPELLINGS = {
    r"\bas\.factor\(|\bordered\(": "C(x)",
    r"\bas\.(numeric|integer)\(": "x.astype(float)",
    r"\brelevel\(": "C(x, contr.treatment('base'))",
    r"\bifelse\(": "np.where(condition, a, b)",
    r"\bns\(|\bs\(": "cr(x, df=4, constraints='center')",
    r"\bpmin\(": "np.minimum(a, b)",
    r"\bpmax\(": "np.maximum(a, b)",
    r"\bc\(": "[a, b]",
    r"\b(TRUE|FALSE)\b": "True or False",
    r"%in%": "x.isin([a, b])",
}


@dataclass(frozen=True)
class Parsed:
    """A formula's factors as *codes*: Python expressions, with a bare name in backticks."""

    response: str
    offset: str | None
    terms: list[list[str]]  # the names of each term's factors, numeric literals included
    codes: dict[str, str]  # by name, for all of the above but the literals


def r_hint(text: str) -> str:
    """The end of an error message, if `text` holds something that only R understands."""
    for pattern, spelling in _R_SPELLINGS.items():
        if found := re.search(pattern, text):
            return f". In place of R's {found.group().rstrip('(')}, write {spelling}"
    return ""


def parse(formula: str, available: list[str]) -> Parsed:
    """`available` lists the columns for which a dot may stand."""
    try:
        context = {"__formulaic_variables_available__": available}
        sides = Formula(_with_arithmetic_response(formula), _context=context)
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(
            f"cannot parse the formula {formula!r}: {error}{r_hint(formula)}"
        ) from None
    if not isinstance(sides.rhs, SimpleFormula):
        raise ValueError(f"the formula {formula!r} has several parts; '|' is not supported")
    if len(sides.lhs) != 1:
        raise ValueError(f"the formula {formula!r} must have one response")

    [response] = sides.lhs[0].factors
    codes = {response.expr: _code(response)}
    terms: list[list[str]] = []
    offsets: list[str] = []
    for term in sides.rhs:
        factors = {f.expr: _code(f) for f in term.factors if f.eval_method.value != "literal"}
        if not any(code.startswith("offset(") for code in factors.values()):
            terms.append([factor.expr for factor in term.factors])
            codes |= factors
        elif len(term.factors) == 1:
            offsets += factors
        else:
            raise ValueError(f"an offset cannot be part of the interaction {term}")
    offset = " + ".join(offsets)
    return Parsed(
        response.expr, offset or None, terms, codes | ({offset: offset} if offset else {})
    )


def _with_arithmetic_response(formula: str) -> str:
    """As in R, `a / b ~ x` has the response a / b, where formulaic sees the terms a and a:b."""
    for position, token in enumerate(tokenize(formula)):
        if position and token.kind is Token.Kind.OPERATOR and "~" in token.token:
            tilde = formula.index("~", token.source_start)
            return formula if position == 1 else f"I({formula[:tilde].strip()}) {formula[tilde:]}"
    raise ValueError(f"the formula {formula!r} needs a response, as in 'y ~ x'")


def _code(factor: Factor) -> str:
    return f"`{factor.expr}`" if factor.eval_method.value == "lookup" else factor.expr
