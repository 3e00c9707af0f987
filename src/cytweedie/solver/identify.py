"""What the rows do not determine: aliased coefficients, and means that go to zero.

Aliasing belongs to the design, and is decided once, without weights. Separation belongs to a
response: some direction of the coefficients lowers the predictor on zero responses and leaves it
alone on every other row. A direction is a vector over the raw columns, scaled so that it is at
most -1 on the rows that it separates.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cytweedie.data.chunk import Chunk, Columns, Floats, Rows
from cytweedie.solver.arrowhead import ArrowheadMatrix
from cytweedie.solver.sums import ActiveColumns, DataSummary, GramLayout, Indices, LinearPredictor

# A column takes part in a dependence if it has this share of the largest part.
INVOLVED = 1e-6


def aliased(
    gram: ArrowheadMatrix,
    active: ActiveColumns,
    layout: GramLayout,
    counts: Floats,
    protected: Indices,
) -> Indices:
    """Indices into `active` of columns to drop, so that the rest have full rank.

    As in R, the later of two collinear columns goes. But a category whose base level has no rows
    gives up its first level instead, as it would had the base never existed.
    """
    squares = gram.diagonal()
    dropped = np.flatnonzero(squares == 0).tolist()
    basis = gram.null_space() * np.sqrt(squares)[:, None]
    expendable = active.positions.astype(float)
    coded = np.zeros(layout.n_raw, bool)
    coded[active.raw] = True
    for category in layout.category_order:
        cells = layout.cells(category)
        live = counts[cells] > 0
        if live.any() and (~coded[cells]).any() and not (live & ~coded[cells]).any():
            expendable[active.raw == cells.start + live.argmax()] += layout.n_raw
    expendable[np.isin(active.raw, protected)] -= 2 * layout.n_raw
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


# Below this share of the sizes that make it up, a product is rounding error.
ROUNDING = 1e-7


def is_separated(
    columns: Columns, linear: LinearPredictor, directions: Sequence[Floats]
) -> NDArray[np.bool_]:
    separated = np.zeros(columns.n_rows, bool)
    for direction in directions:
        separated |= linear.evaluate(columns, None, direction) < -0.5
    return separated


def without_separated(chunk: Chunk, linear: LinearPredictor, direction: Floats) -> Chunk:
    gone = is_separated(chunk.columns, linear, [direction]) & (chunk.y == 0)
    return dataclasses.replace(chunk.take(np.flatnonzero(~gone)), left_out=chunk.left_out)


def find_direction(
    rows: Rows, linear: LinearPredictor, summary: DataSummary, active: ActiveColumns
) -> Floats | None:
    """A separating direction among coefficients of full rank, if there is one."""
    layout = linear.layout
    gram = active.matrix(summary.positive_rows)
    if gram.is_regular():
        return None
    all_zero = (layout.totals(summary.every_row) > 0) & (layout.totals(summary.positive_rows) == 0)
    all_zero[: layout.category_starts[0]] = False
    if all_zero.any():
        return -all_zero.astype(float)

    # Otherwise a numeric column is involved. Only directions that vanish on positive rows can do.
    from scipy import sparse

    norms = np.sqrt(active.matrix(summary.every_row).diagonal())
    dependent = gram.null_space() * norms[:, None]
    dependent[np.abs(dependent) < ROUNDING * np.abs(dependent).max(axis=0, initial=0)] = 0
    empty = sparse.eye_array(len(norms), format="csc")[:, np.flatnonzero(gram.diagonal() == 0)]
    scaled = sparse.hstack([sparse.csc_array(dependent), empty], format="csr")
    if not scaled.shape[1]:
        return None
    to_raw = (1 / norms, (active.raw, np.arange(len(norms))))
    candidates = sparse.csr_array(to_raw, (layout.n_raw, len(norms))) @ scaled
    return rows.reduce(
        _distinct_zero_rows,
        linear,
        candidates,
        combine=lambda first, second: _distinct(sparse.vstack([first, second], format="csr")),
        finish=functools.partial(_widest_direction, candidates),
    )


def _distinct_zero_rows(chunk: Chunk, linear: LinearPredictor, candidates: Any) -> Any:
    """How each candidate moves the predictor, for each distinct zero row that any moves."""
    matrix = linear.matrix(chunk.columns.take(np.flatnonzero(chunk.y == 0)))
    moves = matrix @ candidates
    beyond_rounding = abs(moves) - ROUNDING * (abs(matrix) @ abs(candidates)) > 0
    return _distinct(moves.multiply(beyond_rounding).tocsr())


def _distinct(moves: Any) -> Any:
    fingerprint = moves @ np.random.default_rng(0).uniform(1, 2, moves.shape[1])
    values, first = np.unique(fingerprint, return_index=True)
    return moves[first[values != 0]]


def _widest_direction(candidates: Any, moves: Any) -> Floats | None:
    """Maximise the number of rows lowered by at least 1, with none raised: a linear programme."""
    from scipy import optimize, sparse

    n, k = moves.shape
    if not n:
        return None
    size = abs(moves).max()
    solution = optimize.linprog(
        np.r_[np.zeros(k), -np.ones(n)],
        A_ub=sparse.hstack([moves / size, sparse.eye_array(n)]),
        b_ub=np.zeros(n),
        bounds=[(None, None)] * k + [(0, 1)] * n,
    )
    return candidates @ solution.x[:k] / size if solution.success and solution.fun < -0.5 else None
