"""The input layer: matrices, tables and formulas in; a design and encoded rows out.

`reading` has the ways in. A source (`formula`, or `sources` for a matrix or a table) names the
factors, `tables` reads and checks their columns, and `encoding` finds their levels and makes the
model's columns. The `design` takes rows through these steps, and repeats them on new rows.
"""

from cytweedie.design import saved_values
from cytweedie.design.design import Design, PenalisedTerm
from cytweedie.design.encoding import MAX_COEFFICIENTS, Category
from cytweedie.design.reading import callers_variables, read_arrays, read_formula
from cytweedie.design.saved import design_from_json, design_to_json, unlisted_expressions

__all__ = [
    "MAX_COEFFICIENTS",
    "Category",
    "Design",
    "PenalisedTerm",
    "callers_variables",
    "design_from_json",
    "design_to_json",
    "read_arrays",
    "read_formula",
    "saved_values",
    "unlisted_expressions",
]
