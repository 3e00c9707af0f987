"""The migration of a version 1 file to the current schema, from JSON to JSON.

Version 1 named that release's classes and fields. Those names live on only here. The result is
checked like any other file, so nothing here needs to trust what it reads.
"""

from __future__ import annotations

import itertools
import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.linalg import cho_solve

from cytweedie.design import saved_values

# Version 1's solver treated a category as diagonal only if it had more levels than this.
_FEW_LEVELS = 48
# The most that the compact form may move a correlation. It is a choice, far below what is printed.
_AGREEMENT = 1e-9
# A direction lowered its rows by about 1, and moved the others only by a linear program's error.
_MOVED = 1e-6

Triangle = Callable[[], Iterator[Any]]  # yields the rows of the covariance, up to its diagonal


def without_covariance(content: Any) -> tuple[bytes, Triangle]:
    """A file's text less version 1's dense covariance, which is parsed later a row at a time."""
    opening = re.search(rb'"centred_covariance"\s*:\s*\[', content)
    if opening is None:
        return content[:], lambda: iter(())
    spans, position = [], opening.end()
    while row := re.compile(rb"[\s,]*+(\[[^]]*\])").match(content, position):
        spans.append(row.span(1))
        position = row.end()

    def rows() -> Iterator[Any]:
        return (json.loads(content[start:stop]) for start, stop in spans)

    return content[: opening.end()] + content[position:], rows


def migrated(old: Any, triangle: Triangle) -> dict[str, Any]:
    figures, design = old["figures"], _design(old["design"])
    recording = {"step": figures["resolution"], "of_totals": figures["rounded_totals"]}
    saved_values.check(old["centred_covariance"] == [], "the covariance")
    return {
        "figures": figures | {"corrections": [], "balance": None},
        # Means were those of the variable behind the rounding.
        "recording": recording | {"precision": 0.0, "gain": 1.0, "keeps_mean": False},
        "link": old["link"],
        "design": design,
        "centres": old["centres"],
        "constant": old["constant"],
        "estimated": old["estimated"],
        "coef": old["centred_coef"],
        "covariance": _covariance(triangle, old["estimated"], design) | {"partial": False},
        "exposures": None,
        "unseen": old["unseen"],
        "aliasing": None,
        "penalised": [],
        "dispersion": None,
        "all_zero": {
            "labels": old["all_zero"],
            "n_rows": 0.0,
            # A 0 marked a level that had become the base, and whose contrast has no one limit.
            "limits": [[k, "nan" if limit == "0.0" else limit] for k, limit in old["fixed"]],
            "rounds": list(map(_round, old["zero_directions"])),
            "groups": None,
        },
    }


def _round(direction: list[float]) -> dict[str, Any]:
    """Each round of separation had one direction, which also told its rows from the others."""
    rows = [k for k, value in enumerate(direction) if value]
    entries = {"rows": rows, "columns": [0] * len(rows), "values": [direction[k] for k in rows]}
    return {"directions": entries, "probe": direction, "tolerance": _MOVED}


def _covariance(triangle: Triangle, estimated: list[int], design: Any) -> dict[str, Any]:
    """In compact form if it has one, as all but a sandwich do, and otherwise dense.

    With A the covariance of the other coefficients and B their covariance with the levels, the
    multipliers are -B A^-1, and the levels' covariance is diagonal once B A^-1 B' is taken away.
    """
    dense: dict[str, Any] = {"corner": triangle(), "cross": None, "tail": [], "multipliers": []}
    r = len(estimated) - _levels_at_the_end(estimated, design)
    if len(estimated) - r <= _FEW_LEVELS:
        return dense
    rows = (saved_values.numbers(row, k + 1, "the covariance") for k, row in enumerate(triangle()))
    corner = [next(rows) for _ in range(r)]
    A = np.array([np.pad(row, (0, r - len(row))) for row in corner]).reshape(r, r)
    try:
        root = np.linalg.cholesky(A)
    except np.linalg.LinAlgError:
        return dense
    multipliers = np.empty((len(estimated) - r, r))
    tail, errors = np.empty((2, len(multipliers)))
    for k, row in zip(range(len(tail)), rows, strict=True):
        multipliers[k] = -cho_solve((root, True), row[:r]) if r else 0
        remainder = row[r:] + multipliers[: k + 1] @ row[:r]
        errors[k], tail[k] = np.sqrt(row[-1]), remainder[-1]
        if not (np.abs(remainder[:-1]) <= _AGREEMENT * errors[k] * errors[:k]).all():
            return dense
    compact = {"corner": [row.tolist() for row in corner], "tail": tail.tolist()}
    return dense | compact | {"multipliers": multipliers.tolist()}


def _levels_at_the_end(estimated: list[int], design: Any) -> int:
    """How many of the last estimated coefficients are indicators of one product's cells."""
    start = int(design["intercept"])
    for product in design["products"]:
        codings = product["codings"]
        own = range(start, start := start + math.prod(len(c["labels"]) for c in codings))
        is_category = all(design["levels"][c["factor"]] and not c["contrasts"] for c in codings)
        if estimated and estimated[-1] in own and is_category and product["scale"] == 1:
            return sum(1 for _ in itertools.takewhile(own.__contains__, reversed(estimated)))
    return 0


def _items(tagged: Any) -> list[Any]:
    """The items of a tuple, or the pairs of a dict."""
    return tagged["arguments"]


def _array(tagged: Any) -> list[Any]:
    return tagged["arguments"][0]


def _design(old: Any) -> dict[str, Any]:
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
        source, factors, terms = _formula(fields)
        response = None
        if offset in dict(_items(fields["codes"])) and offset.startswith("offset("):
            has_offset, offset = False, None  # it is in the formula, and not a column's name
    factor_numbers = {name: k for k, name in enumerate(factors)}
    term_numbers = {name: k for k, name in enumerate(terms)}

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
                "term": term_numbers[block["term"]],
                "scale": block["scale"],
                "sparse": block["sparse_input"],
                "codings": [coding(c["fields"]) for c in _items(block["codings"])],
            }
            for block in (block["fields"] for block in blocks)
        ],
        "centres": _array(old["centres"]),
        "response": response,
        "offset": has_offset if offset is None else offset,
        # Frequencies, and weights that came as an array, left no trace.
        "weights": False if old["weights_name"] is None else old["weights_name"],
        "frequencies": False,
        "dispersion": None,
        "counts": False,
        "clusters": 0,
    }


def _entries(values: Any, columns: Any, starts: Any, shape: Any) -> dict[str, Any]:
    """From compressed rows."""
    values, columns, starts = map(_array, (values, columns, starts))
    if starts != sorted(starts) or (starts[0], starts[-1]) != (0, len(values)):
        raise ValueError("a contrast's rows are not valid")
    rows = [row for row in range(len(starts) - 1) for _ in range(starts[row], starts[row + 1])]
    return {"rows": rows, "columns": columns, "values": values}


def _formula(old: Any) -> tuple[dict[str, Any], list[str], list[Any]]:
    """The source, and the file's own names for the parsed factors and terms.

    Version 1 held each expression several times. They must all agree with the formula's text.
    """
    from cytweedie.design.formula import parse

    codes, scope = dict(_items(old["codes"])), old["scope"]["fields"]
    dot = [name for name, code in codes.items() if code == f"`{name}`"]
    parsed = parse(old["formula"], dot)
    # An expression's name is as Python prints it, which may change between its versions.
    now = {name: parse(f"{{{name}}} ~ 1", []).response for name in codes.keys() - dot}
    then = {now.get(name, name): name for name in codes}
    if then.keys() != parsed.expressions.keys() or any(codes[name] != name for name in now):
        raise ValueError("its expressions are not those of its formula")
    # The order of a dot's columns was not kept, and it decides the order of a term's factors.
    names = {frozenset(term).intersection(codes): ":".join(term) for term in old["terms"]}
    members = ([then[f] for f in term if isinstance(f, str)] for term in parsed.terms)
    terms = [names.get(frozenset(term)) for term in members]

    context, states = dict(_items(scope["context"])), dict(_items(scope["state"]))
    expressions = []
    for text in (codes[then[name]] for name in parsed.expressions):
        words = set(re.findall(r"\w+", text))
        constants = {
            name: _constant(context[name])
            for name in context
            if name in words or f"`{name}`" in text
        }
        calls = _items(states[text]) if text in states else []
        learnt = [state for call, state in calls if not call.startswith("Q(")]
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
    return source, [then[name] for name in parsed.factors], terms


def _constant(old: Any) -> Any:
    is_module = isinstance(old, dict) and old["type"] == "Module"
    return {"type": "import", "arguments": [old["fields"]["name"]]} if is_module else old
