"""A design as JSON, in the schema of docs/saved-fits.md, and back with every index checked.

A formula is stored as its text alone. Its terms and expressions are parsed from that text again,
and are referred to by number, so what a summary shows is what runs.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from cytweedie.design.design import LOG_PHI, Design, column_name
from cytweedie.design.encoding import (
    CELLS_PER_COEFFICIENT,
    FREE_CELLS,
    MAX_COEFFICIENTS,
    MAX_RANDOM_LEVELS,
    Coding,
    Product,
)
from cytweedie.design.saved_values import (
    Imported,
    check,
    from_json,
    in_one_zone,
    index,
    indices,
    number,
    numbers,
    of_type,
    sparse_from_json,
    sparse_to_json,
    texts,
    to_json,
)
from cytweedie.design.shifts import shifted_encoding
from cytweedie.design.sources import MatrixSource, TableSource

# A choice: a hundred times what the most coefficients' cells take, at 50 characters each.
MAX_LABEL_SIZE = 2 * 10**8

# A transform's state is recognised by its keys.
_SPLINE = {"lower_bound", "upper_bound", "knots"}
_STATES = [
    set(),  # poly(raw=True)
    {"alpha", "norms2"},  # poly
    {"ddof", "center", "scale"},  # center, scale and standardize
    _SPLINE,  # bs
    _SPLINE | {"constraints", "cyclic"},  # cr and cc
]
_SMOOTH = {"knots", "curves", "roughness", "means"}  # s and te


def unlisted_expressions(design: Design) -> list[str]:
    """Those that a loaded design runs only if it is trusted."""
    expressions = getattr(design.source, "computed", {})
    unlisted = [name for name, expression in expressions.items() if not expression.is_listed]
    return unlisted + (unlisted_expressions(design.dispersion) if design.dispersion else [])


def _factors_and_terms(source: Any) -> tuple[list[str], dict[str | None, tuple[Any, ...]]]:
    if isinstance(source, MatrixSource):
        return ["X"], {None: ("X",)}
    if isinstance(source, TableSource):
        return list(source.columns), {name: (name,) for name in source.columns}
    parsed = source.parsed
    return parsed.factors, dict(zip(parsed.term_names, parsed.terms, strict=True))


def design_to_json(design: Design) -> dict[str, Any]:
    source, encoding = design.source, design.encoding
    factor_names, term_names = _factors_and_terms(source)
    factors = {name: k for k, name in enumerate(factor_names)}
    terms = {name: k for k, name in enumerate(term_names)}
    parsed = getattr(source, "parsed", None)

    def coding_to_json(coding: Coding) -> dict[str, Any]:
        if coding.is_random:  # whose labels and picks follow from its levels
            coding = Coding(coding.factor, ())
        prefix = "" if isinstance(source, MatrixSource) else coding.factor
        if not all(name.startswith(prefix) for name in coding.names):
            raise ValueError(f"{prefix} cannot be saved: its columns are not named after it")
        return {
            "factor": factors[coding.factor],
            "labels": [name.removeprefix(prefix) for name in coding.names],
            "picks": list(coding.picks),
            "contrasts": None if coding.contrasts is None else sparse_to_json(coding.contrasts),
            "shifts": list(coding.shifts),
        }

    return {
        "source": _source_to_json(source),
        "intercept": encoding.intercept,
        "levels": [to_json(encoding.levels.get(name)) for name in factors],
        "products": [
            {
                "term": terms[product.term],
                "scale": product.scale,
                "sparse": product.from_sparse,
                "codings": list(map(coding_to_json, product.codings)),
            }
            for product in encoding.products
        ],
        "centres": design.centres.tolist(),
        "response": None if parsed else design.response,
        "offset": not (parsed and parsed.offset) and _vector(design.has_offset, design.offset_name),
        "weights": _vector(design.has_weights, design.weights_name),
        "frequencies": _vector(design.has_frequencies, design.frequencies_name),
        "dispersion": design.dispersion and design_to_json(design.dispersion),
        "counts": design.has_counts,
        "clusters": design.n_clusters,
    }


def _vector(given: bool, name: str | None) -> bool | str:
    return given if name is None else name


def _source_to_json(source: Any) -> dict[str, Any]:
    if isinstance(source, MatrixSource):
        return {"kind": "matrix", "columns": source.n_columns, "sparse": source.sparse}
    if isinstance(source, TableSource):
        return {"kind": "table", "columns": list(source.columns)}
    for expression in source.computed.values():
        if expression.needs_other_rows:
            raise expression.refusal("the model cannot be saved")
    return {
        "kind": "formula",
        "formula": source.formula,
        "dot": list(source.parsed.dot),
        "expressions": list(map(_expression_to_json, source.expressions.values())),
    }


def _expression_to_json(expression: Any) -> dict[str, Any]:
    from cytweedie.design.expressions import Expression

    # A plain column is saved as an expression that remembers nothing.
    e = expression if isinstance(expression, Expression) else Expression("", expression.columns)
    return {
        "columns": list(e.columns),
        "variables": list(e.variables),
        "constants": {text: to_json(value) for text, value in e.constants.items()},
        "types": {name: to_json(kind) for name, kind in e.types.items()},
        "states": to_json(e.states or []),
    }


def design_from_json(saved: Any, trusted: bool = False, of_dispersion: bool = False) -> Design:
    """Raises one of Python's usual errors, of any type, if `saved` does not follow the schema."""
    intercept = of_type(saved["intercept"], bool, "intercept")
    source = _source_from_json(saved["source"], intercept, trusted, of_dispersion)
    factors, terms = _factors_and_terms(source)
    parsed = getattr(source, "parsed", None)
    random = {name for name, kind in (parsed.penalised if parsed else {}).items() if kind == "re"}
    levels = {
        name: _levels(values, MAX_RANDOM_LEVELS if name in random else MAX_COEFFICIENTS)
        for name, values in zip(factors, of_type(saved["levels"], list, "levels"), strict=True)
        if values is not None
    }
    is_matrix, term_names = isinstance(source, MatrixSource), list(terms)
    check(not (is_matrix and levels), "levels")

    def coding(saved: Any) -> Coding:
        name = factors[index(saved["factor"], len(factors), "a factor")]
        names = tuple(("" if is_matrix else name) + s for s in texts(saved["labels"], "labels"))
        n_levels = len(levels.get(name, ()))
        if name in random:
            check(not any(saved[key] for key in ("labels", "picks", "contrasts", "shifts")), name)
            check(n_levels * len(name) <= MAX_LABEL_SIZE, "the size of the labels")
            return Coding.random(name, levels[name])
        if saved["contrasts"] is not None:
            check(n_levels and saved["picks"] == saved["shifts"] == [], "contrasts")
            matrix = sparse_from_json(saved["contrasts"], (n_levels, len(names)), "contrasts")
            return Coding(name, names, (), n_levels, matrix)
        limit = n_levels or (source.n_columns if is_matrix else MAX_COEFFICIENTS + 1)
        picks = indices(saved["picks"], limit, "picks").tolist()
        check(len(picks) == len(names) and (n_levels or picks == sorted(picks)), "picks")
        shifts = numbers(saved["shifts"], len(names) if saved["shifts"] else 0, "shifts")
        check(not (n_levels and len(shifts)), "shifts")
        return Coding(name, names, tuple(picks), n_levels, None, tuple(shifts.tolist()))

    def product(saved: Any) -> Product:
        term = term_names[index(saved["term"], len(terms), "a term")]
        codings = tuple(map(coding, of_type(saved["codings"], list, "codings")))
        members = {c.factor for c in codings}
        check(len(members) == len(codings) > 0 and members <= set(terms[term]), "a product")
        scale, sparse = number(saved["scale"], "scale"), of_type(saved["sparse"], bool, "sparse")
        return Product(term, codings, scale, sparse)

    listed = of_type(saved["products"], list, "products")
    check(_label_size(listed, factors, levels) <= MAX_LABEL_SIZE, "the size of the labels")
    for name in parsed.penalised if parsed else ():  # first, since repeats would take memory
        uses = [p for p in listed for c in p["codings"] if c["factor"] == factors.index(name)]
        check([(p["scale"], p["sparse"]) for p in uses] == [(1, False)], name)
    products = [p for p in map(product, listed) if p.width]
    encoding = shifted_encoding(products, levels, intercept)
    penalties = source.penalties(encoding)
    for term, positions, diagonals in penalties:
        check(diagonals.shape[1] == len(positions) and (term in levels) == (term in random), term)
    offset, weights, frequencies = saved["offset"], saved["weights"], saved["frequencies"]
    check({type(offset), type(weights), type(frequencies)} <= {bool, str}, "a vector's name")
    dispersion = saved["dispersion"]
    check(not of_dispersion or (offset, weights, dispersion) == (False, False, None), "dispersion")
    offset = (parsed and parsed.offset) or offset
    return Design(
        source,
        encoding,
        numbers(saved["centres"], encoding.n_dense, "centres"),
        (parsed.response or LOG_PHI) if parsed else of_type(saved["response"], str, "response"),
        has_offset=offset is not False,
        offset_name=column_name(offset),
        has_weights=weights is not False,
        weights_name=column_name(weights),
        has_frequencies=frequencies is not False,
        frequencies_name=column_name(frequencies),
        penalties=penalties,
        dispersion=None if dispersion is None else design_from_json(dispersion, trusted, True),
        has_counts=of_type(saved["counts"], bool, "counts"),
        n_clusters=index(saved["clusters"], 2**53, "clusters"),
    )


def _label_size(products: list[Any], factors: list[str], levels: dict[str, list[Any]]) -> int:
    """A bound on the characters in the joint names of all cells, before any is written out."""
    longest = [len(f) + max(map(len, map(str, levels.get(f, [""])))) for f in factors]
    size = 0
    for codings in (product["codings"] for product in products):
        width = math.prod(max(len(coding["labels"]), 1) for coding in codings)
        lengths = (longest[c["factor"]] + max(map(len, c["labels"]), default=0) for c in codings)
        size += max(FREE_CELLS, CELLS_PER_COEFFICIENT * width) * sum(lengths)
    return size


def _levels(saved: Any, most: int = MAX_COEFFICIENTS) -> list[Any]:
    levels = from_json(of_type(saved, list, "levels"))
    check(0 < len(set(levels)) == len(levels) <= most, "levels")
    return levels


def _source_from_json(saved: Any, intercept: bool, trusted: bool, of_dispersion: bool) -> Any:
    if saved["kind"] == "matrix":
        n_columns = index(saved["columns"], MAX_COEFFICIENTS + 1, "columns")
        return MatrixSource(n_columns, of_type(saved["sparse"], bool, "sparse"), intercept)
    if saved["kind"] == "table":
        columns = texts(saved["columns"], "columns")
        check(len(set(columns)) == len(columns), "columns")
        return TableSource(columns, intercept)
    check(saved["kind"] == "formula", "the kind of source")
    from cytweedie.design.formula import FormulaSource, parse

    parsed = parse(saved["formula"], list(texts(saved["dot"], "dot")), of_dispersion)
    listed = of_type(saved["expressions"], list, "expressions")
    pairs = zip(parsed.expressions.items(), listed, strict=True)
    expressions = {name: _expression(text, e, trusted) for (name, text), e in pairs}
    source = FormulaSource(parsed, expressions)
    for name, kind in parsed.penalised.items():
        if kind != "re":  # tables and plots use its state, even if the file is not trusted
            state = source.smooth_state(name)
            _check_state(state)
            check(set(state) == _SMOOTH and len(state["knots"]) == 1 + (kind == "te"), name)
    return source


def _expression(text: str, saved: Any, trusted: bool) -> Any:
    from cytweedie.design.expressions import FUNCTIONS, OWN, Expression, free_names, syntax_tree
    from cytweedie.design.formula import PlainColumn

    constants = {key: in_one_zone(from_json(value)) for key, value in saved["constants"].items()}
    # As when the model was built, no import can stand for one of the formula's own names.
    hidden = {name for name in OWN if isinstance(constants.get(name), Imported)}
    variables = tuple(name for name in texts(saved["variables"], "variables") if name not in hidden)
    known, columns = {*FUNCTIONS, *variables}, set(texts(saved["columns"], "columns"))
    names = dict.fromkeys(node.id for node in free_names(syntax_tree(text)).values)
    types = {name: from_json(kind) for name, kind in saved["types"].items()}
    for name, kind in types.items():
        check(
            kind in (None, "bool", "s", "ms", "us", "ns") or _levels(saved["types"][name]), "a type"
        )
    states = from_json(of_type(saved["states"], list, "states"))
    in_use = tuple(name for name in names if name in columns or name not in known)
    if plain := PlainColumn.of(text, in_use):
        check(not states, "the number of states")
        return plain
    expression = Expression(text, in_use, variables, constants, types, states, trusted=False)
    if expression.is_listed:
        check(len(states) == expression.n_states, "the number of states")
        for state in states:
            _check_state(state)
        return expression
    return Expression(text, in_use, variables, constants, types, states, trusted)


def _check_state(state: Any) -> None:
    """That of one of the formula's own transforms, whose sizes decide how much work it does."""
    from cytweedie.design.allow_list import MAX_COUNT, MAX_DEGREE

    if set(of_type(state, dict, "a state")) == _SMOOTH:
        from cytweedie.design.smooths import check_state

        check_state(state)
        return
    check(set(state) in _STATES, "a state")
    knots = numbers(state.get("knots", [0, 0]), None, "knots")
    check(2 <= len(knots) <= MAX_COUNT + 2 * (MAX_DEGREE + 1), "the number of knots")
    for key, value in state.items():
        if key in ("alpha", "norms2"):
            check(sorted(of_type(value, dict, key)) == list(range(len(value))), key)
            check(len(state["norms2"]) == len(state["alpha"]) + 1, key)
            check(all(math.isfinite(item) for item in value.values()), key)
        elif key == "constraints" and value is not None:
            check(isinstance(value, np.ndarray) and value.dtype.kind in "iuf", key)
            shape = np.atleast_2d(value).shape
            check(shape[1:] == (len(knots) - bool(state["cyclic"]),) and shape[0] < len(knots), key)
        elif key != "knots":
            check(value is None or isinstance(value, int | float | np.generic), key)
