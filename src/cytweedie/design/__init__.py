"""The input layer: arrays, tables and formulas in, a design and encoded rows out.

A *source* (`sources`, `formula`) turns X into checked *factors* (`values`). A `survey` of them
gives levels and means, from which the source makes `blocks` of coefficients and their `layout`.
`batch` takes rows through these steps, and the `design` repeats them on new rows.
"""

from cytweedie.data.pairing import is_dask
from cytweedie.design.design import Design
from cytweedie.design.layout import MAX_COEFFICIENTS, Category
from cytweedie.design.reading import read_arrays, read_formula

__all__ = ["MAX_COEFFICIENTS", "Category", "Design", "is_dask", "read_arrays", "read_formula"]
