"""Which coefficients the rows cannot determine. Decided once, without weights."""

from __future__ import annotations

import numpy as np

from cytweedie.regression.arrow import Arrow
from cytweedie.regression.chunk import Floats
from cytweedie.regression.sums import Indices, Layout, Selection

# A column takes part in a dependence if it has this share of the largest part.
INVOLVED = 1e-6


def aliased(
    gram: Arrow, selection: Selection, layout: Layout, counts: Floats, protected: Indices
) -> Indices:
    """Indices into `selection` of columns to drop, so that the rest have full rank.

    As in R, the later of two collinear columns goes. But a category whose base level has no rows
    gives up its first level instead, as it would had the base never existed.
    """
    squares = gram.diagonal()
    dropped = np.flatnonzero(squares == 0).tolist()
    basis = gram.null_space() * np.sqrt(squares)[:, None]
    expendable = selection.positions.astype(float)
    coded = np.zeros(layout.n_raw, bool)
    coded[selection.raw] = True
    for category in layout.category_order:
        cells = layout.cells(category)
        live = counts[cells] > 0
        if live.any() and (~coded[cells]).any() and not (live & ~coded[cells]).any():
            expendable[selection.raw == cells.start + live.argmax()] += layout.n_raw
    expendable[np.isin(selection.raw, protected)] -= 2 * layout.n_raw
    while basis.shape[1]:
        basis /= np.abs(basis).max(axis=0)
        involved = np.abs(basis).max(axis=1) > INVOLVED
        row = int(np.where(involved, expendable, -np.inf).argmax())
        pivot = np.abs(basis[row]).argmax()
        basis = np.delete(
            basis - np.outer(basis[:, pivot], basis[row] / basis[row, pivot]), pivot, 1
        )
        dropped.append(row)
    return np.array(sorted(dropped), np.intp)
