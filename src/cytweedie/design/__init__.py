"""The input layer: matrices, tables and formulas in; a design and encoded rows out.

`tables` reads the columns of any library, and `factors` checks them and finds their levels.
`reading` or `formula` turns those into products of factors, whose columns `encoding` makes. The
`design` takes rows through these steps, and repeats them on new rows.
"""

from cytweedie.design import saved_values
from cytweedie.design.design import Design, PenalisedTerm
from cytweedie.design.encoding import Category
from cytweedie.design.factors import MAX_COEFFICIENTS
from cytweedie.design.reading import read_arrays, read_formula
from cytweedie.design.saved import (
    design_from_json,
    design_to_json,
    parse_formula,
    unlisted_expressions,
)

__all__ = [
    "MAX_COEFFICIENTS",
    "Category",
    "Design",
    "PenalisedTerm",
    "design_from_json",
    "design_to_json",
    "parse_formula",
    "read_arrays",
    "read_formula",
    "saved_values",
    "unlisted_expressions",
]
