"""The input layer: matrices, tables and formulas in; a design and encoded rows out.

`tables` reads the columns of any library, and `factors` checks them and finds their levels.
`reading` or `formula` turns those into products of factors, whose columns `encoding` makes. The
`design` takes rows through these steps, and repeats them on new rows.
"""

from cytweedie.data.pairing import is_dask
from cytweedie.design.design import Design
from cytweedie.design.encoding import Category
from cytweedie.design.factors import MAX_COEFFICIENTS
from cytweedie.design.reading import read_arrays, read_formula
from cytweedie.design.saved import parse_formula

__all__ = [
    "MAX_COEFFICIENTS",
    "Category",
    "Design",
    "is_dask",
    "parse_formula",
    "read_arrays",
    "read_formula",
]
