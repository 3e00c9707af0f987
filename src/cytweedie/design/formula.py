"""A formula: its response, offset and terms, and the products of factors that they stand for.

formulaic expands the terms and supplies transforms and contrasts, but makes no dummies.
"""

from __future__ import annotations

import functools
import keyword
import math
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cytweedie.errors import require

require("formulaic", "formula")

# ruff: noqa: E402
import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.materializers import FactorValues
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.sanitize_tokens import sanitize_tokens
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import ASTNode, Factor, Term, Token

from cytweedie.design.contrasts import contrast_coding
from cytweedie.design.design import Inputs, PenalisedTerm
from cytweedie.design.encoding import Coding, Encoding, FactorSummary, Product, recode
from cytweedie.design.expressions import Expression, free_names, penalised_kind, r_hint, syntax_tree
from cytweedie.design.shifts import with_shifts
from cytweedie.design.tables import (
    NOT_FINITE,
    Categorical,
    Column,
    NamedColumns,
    NamedFactors,
    Numeric,
    RowMask,
    as_categorical,
    check_pairing,
    checked_factor,
    checked_matrix,
    missing_column,
    open_table,
    spare_columns,
)

# formulaic multiplies out about this many terms in a second or two, repeats included.
MAX_EXPANSION = 500_000
MAX_EXPRESSION = 10_000  # characters; a choice, far beyond what anyone writes by hand
_PLAIN = re.compile(r"`([^`]*)`|C\((\w+)\)")


@dataclass(frozen=True)
class ParsedFormula:
    """A formula's parts by name. A factor's name is its expression, or the column that it is."""

    text: str
    dot: tuple[str, ...]  # the columns for which a dot stands, if there is one
    response: str  # empty in the dispersion's formula
    offset: str | None
    terms: tuple[tuple[str | float, ...], ...]  # the factors of each, and any number that scales it
    term_names: tuple[str, ...]
    expressions: dict[str, str]  # of all the names above; a bare name is in backticks
    penalised: dict[str, str]  # the terms that are "s", "te" or "re"
    factors: list[str]  # those of the terms, in order
    ambiguous: list[str]  # names, such as log(x), that are both a column and an expression


def parse(formula: str, available: Sequence[str], of_dispersion: bool = False) -> ParsedFormula:
    """`available` lists the columns for which a dot may stand. No part of the formula is run."""
    if not isinstance(formula, str):
        raise TypeError(f"the formula must be a string, not {type(formula).__name__}")
    try:
        return _parse(formula, available, of_dispersion)
    except (FormulaicError, SyntaxError, RecursionError, MemoryError) as error:
        reason = str(error).partition("\n")[0]  # the rest would show the placeholders
        raise ValueError(
            f"cannot parse the formula {formula!r}: {reason}{r_hint(formula)}"
        ) from None


def _parse(formula: str, available: Sequence[str], of_dispersion: bool) -> ParsedFormula:
    left, tilde = _left_of_tilde(formula)
    if of_dispersion and (left or tilde is None):
        raise ValueError(f"dispersion is {formula!r}, but its formula starts with ~, as in '~ x'")
    if tilde is None or not (left or of_dispersion):
        raise ValueError(f"the formula {formula!r} needs a response, as in 'y ~ x'")
    right = list(tokenize(formula[tilde + 1 :]))
    if any(len(token.token) > MAX_EXPRESSION for token in left + right):
        raise ValueError(f"an expression in a formula may have {MAX_EXPRESSION:,} characters")
    response, expressions = "", {}
    if left:
        # As in R, `a / b ~ x` has the response a / b, where formulaic sees the terms a and a:b.
        text = formula[:tilde] if len(left) == 1 else f"I({formula[:tilde].strip()})"
        [token] = sanitize_tokens(tokenize(text))
        response, expressions = token.token, {token.token: _expression(token)}

    # formulaic evaluates parts of some expressions as it parses, so it is shown placeholders.
    placeholders: dict[str, str] = {}
    skeleton, dot, written = [], [], []
    for token in sanitize_tokens(right):
        word = token.token
        if token.kind in (Token.Kind.NAME, Token.Kind.PYTHON):
            written.append((word, _expression(token)))
            word = placeholders.setdefault(word, f"v{len(placeholders)}")
        elif word == ".":
            used = {
                name.id for name in free_names(syntax_tree(expressions.get(response, "0"))).values
            }
            dot = [name for name in available if name not in used]
            written += [(name, f"`{name}`") for name in dot]
        elif "|" in word:
            raise ValueError(
                f"the formula {formula!r} has several parts; '|' is not supported. In place of "
                f"(1 | group), write re(group)"
            )
        elif not re.fullmatch(r"[-+*/:^]+|[][()]|in|[\d.]+", word):
            raise SyntaxError(f"unexpected {word!r}")
        skeleton.append("%in%" if word == "in" else word)
    for name, text in written:
        expressions.setdefault(name, text)
    # {x} and x are written differently, but mean the same.
    ambiguous = [n for n, text in written if expressions[n] != text and not n.isidentifier()]
    for name in dot:
        if "`" in name:
            raise ValueError(f"a dot cannot stand for the column {name!r}; remove its backtick")
        placeholders.setdefault(name, f"v{len(placeholders)}")
    names = {placeholder: name for name, placeholder in placeholders.items()}

    terms, term_names, offsets = [], [], []
    for words in _expand(" ".join(skeleton), tuple(placeholders[name] for name in dot)):
        term = tuple(names[word] if word in names else float(word) for word in words)
        term_name = ":".join(names.get(word, word) for word in words)
        if not any(expressions.get(f, "").startswith("offset(") for f in term):
            terms.append(term)
            term_names.append(term_name)
        elif len(term) == 1:
            offsets.append(term_name)
        else:
            raise ValueError(f"an offset cannot be part of the interaction {term_name}")
    offset = " + ".join(offsets)
    factors = [f for term in terms for f in term if isinstance(f, str)]
    in_use = factors if of_dispersion else [response, *factors]
    expressions = {name: expressions[name] for name in in_use}
    if offset:
        expressions[offset] = offset
    penalised = {
        name: kind
        for name, text in expressions.items()
        if not _PLAIN.fullmatch(text) and (kind := penalised_kind(text))
    }
    if of_dispersion and (unwanted := [*offsets, *penalised]):
        raise ValueError(
            f"the dispersion formula cannot have {unwanted[0]}: it takes only ordinary terms, such "
            f"as C(group) or bs(x, df=4), and weights= takes the place of an offset"
        )
    for term, name in zip([(response, 1), *terms], ["the response", *term_names], strict=True):
        if len(term) > 1 and (inside := [f for f in term if f in penalised]):
            raise ValueError(
                f"{inside[0]} must be a term by itself, but is in {name}. For a surface, write "
                f"te(x, z); there are no random slopes, nor smooths by level"
            )
    return ParsedFormula(
        formula,
        tuple(dot),
        response,
        offset or None,
        tuple(terms),
        tuple(term_names),
        expressions,
        penalised,
        list(dict.fromkeys(factors)),
        ambiguous,
    )


def _left_of_tilde(formula: str) -> tuple[list[Token], int | None]:
    """The tokens before the first ~ that is not inside an expression, and its position."""
    left: list[Token] = []
    for token in tokenize(formula):
        if token.kind is Token.Kind.OPERATOR and "~" in token.token:
            return left, formula.index("~", token.source_start)
        left.append(token)
    return left, None


def _expression(token: Token) -> str:
    return token.token if token.kind is Token.Kind.PYTHON else f"`{token.token}`"


@functools.lru_cache(maxsize=64)
def _expand(skeleton: str, dot: tuple[str, ...]) -> list[list[str]]:
    """The terms of a right-hand side, in formulaic's order."""
    may_be_large = len(skeleton) > MAX_EXPRESSION or re.search(r"[*/:^%]", skeleton)
    if may_be_large and _expansion(skeleton, len(dot)) > MAX_EXPANSION:
        raise ValueError(f"the formula multiplies out to more than {MAX_EXPANSION:,} terms")
    sides = Formula(f"y ~ {skeleton}", _context={"__formulaic_variables_available__": dot})
    return [[factor.expr for factor in term.factors] for term in sides.rhs]


def _expansion(skeleton: str, n_dot: int) -> float:
    """A bound on the products that formulaic forms, found without forming them."""
    nodes = [DefaultFormulaParser().get_ast(skeleton)]
    for node in nodes:
        nodes += getattr(node, "args", ())
    sizes: dict[int, float] = {}
    work = 0.0
    for node in reversed(nodes):
        size = 1.0
        if isinstance(node, ASTNode):
            symbol, parts = node.operator.symbol, [sizes[id(arg)] for arg in node.args]
            if symbol in ("**", "^"):
                # 2**20 is beyond the limit already. A placeholder's "v" is made a digit, so that
                # formulaic is left to refuse it; a power that is not one token counts as huge.
                power = float(getattr(node.args[1], "token", "").replace("v", "0") or "inf")
                size = max(parts[0], 2) ** min(power, 20)
            else:
                added, crossed = sum(parts), math.prod(parts)
                size = {".": n_dot, ":": crossed, "*": added + crossed}.get(symbol, added)
            # A sum only copies its terms. That is counted, by choice, as a hundredth of the work.
            work += size / 100 if symbol in "+-" else size
        if work > MAX_EXPANSION:
            break
        sizes[id(node)] = size
    return work


@dataclass(slots=True)
class PlainColumn:
    """A column as it stands, or C() of one. Unlike an `Expression`, it runs and learns nothing."""

    text: str
    columns: tuple[str]
    is_category: bool

    @staticmethod
    def of(text: str, columns: Container[str]) -> PlainColumn | None:
        match = _PLAIN.fullmatch(text)
        if match is None or (name := match[2] or match[1]) not in columns:
            return None
        if match[2] and (not name.isidentifier() or keyword.iskeyword(name)):
            return None  # C(1) and C(None) name no column
        return PlainColumn(text, (name,), bool(match[2]))

    def evaluate(self, table: NamedColumns, mask: RowMask) -> Column:
        column = table.read(self.columns[0], mask.keep)
        if not self.is_category:
            return column
        mask.refuse_missing(self.columns[0], column)
        try:
            column = as_categorical(column)
        except Exception as error:
            raise ValueError(f"cannot evaluate {self.text}: {error}") from error
        return Categorical(column.codes, column.levels, column.declared)


@dataclass(frozen=True)
class FormulaSource:
    """A formula whose names have been given their meanings."""

    parsed: ParsedFormula
    expressions: dict[str, PlainColumn | Expression]

    @property
    def computed(self) -> dict[str, Expression]:
        return {name: e for name, e in self.expressions.items() if isinstance(e, Expression)}

    @property
    def needs_ranges(self) -> bool:
        return max(map(len, self.parsed.terms), default=0) > 1

    @property
    def formula(self) -> str:
        return self.parsed.text

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for e in self.expressions.values() for name in e.columns))

    def open(self, X: Any) -> tuple[NamedColumns, int]:
        table = open_table(X)
        return table, table.n_rows

    def column(self, data: NamedColumns, name: str, mask: RowMask) -> Column:
        if name not in (self.parsed.response, self.parsed.offset):
            return data.read(name, mask.keep)
        if mask.n_rows == 0:
            return np.empty(0)
        value = self.expressions[name].evaluate(data, mask)
        return value.matrix if isinstance(value, Numeric) else value

    def factors(
        self, data: NamedColumns, mask: RowMask, categories: Container[str] = ()
    ) -> NamedFactors:
        spare = spare_columns(mask.n_rows, len(self.parsed.factors))
        for name in self.parsed.factors:
            value = self.expressions[name].evaluate(data, mask)
            if isinstance(value, Numeric) and name in self.parsed.penalised:
                # The basis is fresh, and large to copy. A bad argument spoils all of its columns.
                mask.refuse(name, NOT_FINITE, ~np.isfinite(value.matrix[:, -1]))
                yield name, value
            elif isinstance(value, Numeric):
                checked = checked_matrix(value.matrix, value.names, mask)
                yield name, Numeric(checked.matrix, value.names, value.redundant)
            else:
                factor = checked_factor(name, value, mask, name in categories, spare)
                if isinstance(factor, Categorical) and (chosen := factor.chosen_levels) is not None:
                    codes = recode(name, factor, chosen, mask)
                    factor = replace(factor, codes=codes, levels=chosen, declared=True)
                yield name, factor

    def encoding(self, summary: FactorSummary) -> Encoding:
        levels, names = summary.levels(), self.parsed.factors

        def coding(k: int, reduced: bool) -> Coding:
            name, factor = names[k], summary.factors[names[k]]
            if isinstance(factor, Categorical) and factor.is_random:
                return Coding.random(name, levels[name])
            if isinstance(factor, Categorical) and factor.contrasts is None:
                return Coding.treatment(name, levels[name], reduced)
            if isinstance(factor, Categorical):
                return contrast_coding(name, levels[name], factor.contrasts, reduced)
            if not reduced:
                return Coding.numeric(name, factor.names)
            picks = [k for k in range(len(factor.names)) if k != factor.redundant]
            return Coding.numeric(name, factor.names, picks)

        stand_ins: dict[str | float, str] = {name: f"v{k}" for k, name in enumerate(names)}
        terms = [tuple([stand_ins.get(f) or str(f) for f in term]) for term in self.parsed.terms]
        spans = [summary.factors[name].spans_intercept for name in names]
        plan = _full_rank(tuple(terms), tuple(spans))
        used = dict.fromkeys([member for part in plan for member in part.members])
        codings = {member: coding(*member) for member in used}
        products = [
            Product(self.parsed.term_names[term], tuple([codings[m] for m in members]), scale)
            for term, scale, members in plan
            if members
        ]
        intercept = len(products) < len(plan)
        encoding = Encoding(products, levels, intercept)
        inside = {c.factor for p in encoding.products if len(p.codings) > 1 for c in p.codings}
        far = any(summary.far_centres(name).any() for name in inside)
        return with_shifts(encoding, summary) if far else encoding

    def penalties(self, encoding: Encoding) -> tuple[PenalisedTerm, ...]:
        terms = []
        for name, kind in self.parsed.penalised.items():
            positions = np.array(encoding.terms[name], np.intp)
            diagonals = np.ones((1, len(positions)))
            if kind != "re":
                from cytweedie.design.smooths import penalties

                diagonals = penalties(self.smooth_state(name))
            terms.append(PenalisedTerm(name, positions, diagonals))
        return tuple(terms)

    def smooth_state(self, term: str) -> dict[str, Any]:
        """It comes before the states of any transforms among the smooth's arguments."""
        return (self.computed[term].states or [])[0]


class _PlannedProduct(NamedTuple):
    term: int
    scale: float
    members: list[tuple[int, bool]]  # each factor, and whether it is reduced; none in the intercept


@functools.lru_cache(maxsize=64)
def _full_rank(
    terms: tuple[tuple[str, ...], ...], spans_intercept: tuple[bool, ...]
) -> list[_PlannedProduct]:
    """The products that the terms stand for.

    formulaic chooses them so that the design's rank is full. That depends only on which factors
    span the intercept, so one made-up row is enough.
    """
    stand_ins = {
        f"v{k}": FactorValues(np.ones(1), kind="numerical", spans_intercept=spans)
        for k, spans in enumerate(spans_intercept)
    }
    formula = SimpleFormula(
        [
            Term(Factor(f, eval_method="lookup" if f in stand_ins else "literal") for f in term)
            for term in terms
        ],
        _ordering="none",
    )
    matrix = formula.get_model_matrix(pd.DataFrame(index=[0]), stand_ins, output="numpy")
    return [
        _PlannedProduct(
            k, float(part.scale), [(int(f.factor.expr[1:]), f.reduced) for f in part.factors]
        )
        for k, term in enumerate(matrix.model_spec.structure)
        for part in term.scoped_terms
    ]


def bind_formula(
    formula: str,
    table: NamedColumns,
    given: Inputs,
    context: Mapping[str, Any],
    mean: Any = None,
) -> tuple[FormulaSource, Inputs]:
    """The formula's source, and the inputs with its response and offset named.

    If the source of the `mean` is given, then the formula is the dispersion's.
    """
    taken, known = given.column_names(), getattr(mean, "expressions", {})
    for name in list(taken):
        if name in known:
            taken += known[name].columns if name == given.y else ()
        elif name not in table.labels:
            raise missing_column(name, table.labels)
    parsed = parse(formula, table.names(without=taken), of_dispersion=mean is not None)
    if parsed.ambiguous:
        raise ValueError(
            f"the formula uses {parsed.ambiguous[0]} both as an expression and as the name of a "
            f"column; rename the column"
        )
    if parsed.offset is not None and given.offset is not None:
        raise ValueError(f"the formula has {parsed.offset}, so offset= must not be given as well")

    expressions: dict[str, PlainColumn | Expression] = {}
    vectors: dict[str, Any] = {}
    outside: dict[str, Any] = {}
    for name, text in parsed.expressions.items():
        if plain := PlainColumn.of(text, table.labels):
            expressions[name] = plain
            continue
        expression, found = Expression.bind(text, table, context)
        expressions[name] = PlainColumn.of(text, found) or expression
        vectors |= found
        for key, is_paired in expression.caller_rows.items():
            if is_paired:
                outside[key] = expression.constants[key]
    if vectors or outside:
        check_pairing(given.by_role() | vectors | outside)
    X = table.with_columns(vectors) if vectors else given.X
    y = parsed.response if mean is None else given.y
    inputs = given._replace(X=X, y=y, offset=parsed.offset or given.offset)
    return FormulaSource(parsed, expressions), inputs
