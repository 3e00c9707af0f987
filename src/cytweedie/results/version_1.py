"""The migration of a version 1 file to the current schema, from JSON to JSON.

Version 1 named that release's classes and fields. Those names live on only here. The result is
checked like any other file, so nothing here needs to trust what it reads.
"""

from __future__ import annotations

import re
from typing import Any

from cytweedie.design import parse_formula

_TRANSFORM = re.compile(r"(?<![.\w])(center|scale|standardize|poly|bs|cr|cs|cc)\(")


def _items(tagged: Any) -> list[Any]:
    """The items of a tuple, or the pairs of a dict."""
    return tagged["arguments"]


def _array(tagged: Any) -> list[Any]:
    return tagged["arguments"][0]


def migrated_design(old: Any) -> dict[str, Any]:
    kind, fields = old["source"]["type"], old["source"]["fields"]
    blocks, levels, intercept = old["layout"]
    response, has_offset, offset = old["response"], old["has_offset"], old["offset_name"]
    terms: list[Any]
    if kind == "MatrixSource":
        source = {"kind": "matrix", "columns": fields["n_columns"], "sparse": fields["sparse"]}
        factors, terms = ["X"], [None]
    elif kind == "TableSource":
        factors = terms = _items(fields["columns"])
        source = {"kind": "table", "columns": factors}
    else:
        source, parsed = _formula(fields)
        factors, terms, response = parsed.factors, list(parsed.term_names), None
        if parsed.offset:
            has_offset, offset = False, None
    factor_numbers = {name: k for k, name in enumerate(factors)}
    term_numbers = {_unordered(name): k for k, name in enumerate(terms)}

    def coding(old: Any) -> dict[str, Any]:
        prefix = "" if kind == "MatrixSource" else old["factor"]
        return {
            "factor": factor_numbers[old["factor"]],
            "labels": [name.removeprefix(prefix) for name in _items(old["names"])],
            "picks": _items(old["picks"]),
            "contrasts": old["contrasts"] and _entries(*_items(old["contrasts"])),
            "shifts": [],
        }

    levels = dict(_items(levels))
    return {
        "source": source,
        "intercept": intercept,
        "levels": [levels.get(name) for name in factors],
        "products": [
            {
                "term": term_numbers[_unordered(block["term"])],
                "scale": block["scale"],
                "sparse": block["sparse_input"],
                "codings": [coding(c["fields"]) for c in _items(block["codings"])],
            }
            for block in (block["fields"] for block in blocks)
        ],
        "centres": _array(old["centres"]),
        "response": response,
        "offset": has_offset if offset is None else offset,
        # Weights that came as an array left no trace.
        "weights": False if old["weights_name"] is None else old["weights_name"],
    }


def _unordered(term: str | None) -> Any:
    """The order of a dot's columns was not kept, and it decides the order of a term's factors."""
    return term and tuple(sorted(term.split(":")))


def _entries(values: Any, columns: Any, starts: Any, shape: Any) -> dict[str, Any]:
    """From compressed rows."""
    values, columns, starts = map(_array, (values, columns, starts))
    if starts != sorted(starts) or (starts[0], starts[-1]) != (0, len(values)):
        raise ValueError("a contrast's rows are not valid")
    rows = [row for row in range(len(starts) - 1) for _ in range(starts[row], starts[row + 1])]
    return {"rows": rows, "columns": columns, "values": values}


def _formula(old: Any) -> tuple[dict[str, Any], Any]:
    """Version 1 held each expression several times. They must all agree with the formula's text."""
    codes, scope = dict(_items(old["codes"])), old["scope"]["fields"]
    dot = [name for name, code in codes.items() if code == f"`{name}`"]
    parsed = parse_formula(old["formula"], dot)
    if parsed.expressions != codes:
        raise ValueError("its expressions are not those of its formula")
    context, states = dict(_items(scope["context"])), dict(_items(scope["state"]))
    expressions = []
    for text in parsed.expressions.values():
        words = set(re.findall(r"\w+", text))
        constants = {
            name: _constant(context[name])
            for name in context
            if name in words or f"`{name}`" in text
        }
        calls = _items(states[text]) if text in states else []
        learnt = [state for call, state in calls if not call.startswith("Q(")]
        if len(learnt) == 1:  # identical calls on Q() shared one state
            learnt *= max(len(_TRANSFORM.findall(text)), 1)
        expressions.append(
            {
                "columns": [name for name in _items(scope["columns"]) if name in text],
                "variables": list(constants),
                "constants": constants,
                "types": {},
                "states": learnt,
            }
        )
    source = {"kind": "formula", "formula": old["formula"], "dot": dot, "expressions": expressions}
    return source, parsed


def _constant(old: Any) -> Any:
    is_module = isinstance(old, dict) and old["type"] == "Module"
    return {"type": "import", "arguments": [old["fields"]["name"]]} if is_module else old
