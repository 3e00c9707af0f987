"""What the rows do not determine: aliased coefficients, and means that go to zero.

*Aliasing* belongs to the design, and is decided once, without weights or responses. A row's mean
is determined (estimable) only if the row lies in the span of the training rows, that is, if no
null vector of the design moves its linear predictor (Searle, Linear Models, 1971, chapter 5).

*Separation* belongs to a response. If some direction of the coefficients lowers the predictor on
zero responses and leaves it alone on all others, then the likelihood rises along it for ever. In
the limit those rows have mean 0, and the rest are fitted as if they were absent (Geyer 2009,
"Likelihood inference in exponential families and directions of recession").

Null vectors and directions have an entry for each raw column, centred as the fit centres it.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from cytweedie.data.chunk import Chunk, Columns, Floats, Rows
from cytweedie.solver.arrowhead import ArrowheadMatrix
from cytweedie.solver.sums import FEW_LEVELS, ActiveColumns, GramLayout, Indices, LinearPredictor

Mask: TypeAlias = NDArray[np.bool_]

# Null vectors come from X'X, so they are good to about the root of a double's precision, 1e-8.
# Below ten times that share of the sizes that make it up, a number is taken for rounding error.
ROUNDING = 1e-7
# A column takes part in a dependence if it has this share of the largest part: ten times again.
INVOLVED = 1e-6
# Elimination passes over a share below this, which even a thousand steps leave under ROUNDING.
UNTOUCHED = 1e-10
# The error of one linear predictor, as a share of its terms: a few hundred roundings.
SUMMATION = 1e-13


@dataclass(frozen=True)
class NullProbe:
    """Tells the rows that lie in the span of some training rows from those that do not.

    One random mixture of the null vectors stands for them all, since a row that any of them moves
    is almost surely moved by the mixture (Freivalds' check). So the test costs one linear
    predictor, however many columns are aliased.
    """

    vector: Floats
    tolerance: float = SUMMATION  # on the move of a row of ordinary size

    def moves(self, columns: Columns, linear: LinearPredictor) -> Mask:
        move = np.abs(linear.evaluate(columns, None, self.vector))
        moved = move > self.tolerance
        if moved.any():  # a row far from the training rows has larger rounding errors
            sizes = abs(linear.matrix(columns.take(np.flatnonzero(moved)))) @ np.abs(self.vector)
            moved[moved] = move[moved] > self.tolerance * (1 + sizes)
        return moved


@dataclass(frozen=True)
class Separation:
    """One round of taking away zero responses whose means go to zero."""

    directions: sparse.csr_array  # as columns; none raises a training row, and each lowers some
    probe: NullProbe  # for the span of the rows that were left


@dataclass(frozen=True)
class RemainingRows:
    """The `Rows` that separation leaves. They remember the whole, which a fit reads once more."""

    rows: Rows
    whole: Rows
    every_row: Floats  # from the summary of the whole
    in_memory: bool

    @property
    def passes(self) -> int:
        return self.rows.passes

    def reduce(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        return self.rows.reduce(function, *args, **options)

    def map(self, function: Callable[..., Chunk], *args: Any) -> Any:
        return dataclasses.replace(self, rows=self.rows.map(function, *args))


def depths(
    columns: Columns, linear: LinearPredictor, separations: Sequence[Separation]
) -> tuple[Floats, Mask]:
    """How fast each row's predictor falls (0 for a finite mean), and the rows with no one limit.

    A row outside the span of the remaining rows has mean 0 if some direction lowers it and none
    raises it. Otherwise equally good fits disagree about it, or send it to infinity. All-zero cells
    come first, so a row in one has mean 0 whatever the later rounds would say.
    """
    depth, undetermined = np.zeros(columns.n_rows), np.zeros(columns.n_rows, bool)
    for separation in separations:
        probe, directions = separation.probe, separation.directions
        rows = np.flatnonzero(probe.moves(columns, linear) & (depth == 0) & ~undetermined)
        x = linear.matrix(columns.take(rows))
        moves, sizes = x @ directions, abs(x) @ abs(directions)
        fall = (-moves).multiply(-moves > min(probe.tolerance, ROUNDING) * sizes).sum(axis=1)
        rise = moves.multiply(moves > ROUNDING * sizes).sum(axis=1)
        undetermined[rows] = (fall == 0) | (rise > ROUNDING * fall)
        depth[rows] = np.where(undetermined[rows], 0, fall)
    return depth, undetermined


def null_vectors(gram: ArrowheadMatrix, squares: Floats | None = None) -> sparse.csc_array:
    """A basis of the null space, as columns, in which each vector's largest term has length 1.

    An empty column has no length of its own, so it takes that which `squares` gives it, if any.
    """
    own = gram.diagonal()
    lengths = np.sqrt(np.where(own > 0, own, 0 if squares is None else squares))
    lengths[lengths == 0] = 1
    terms = gram.null_space() * lengths[:, None]
    terms /= np.abs(terms).max(axis=0, initial=0)
    terms[np.abs(terms) < ROUNDING] = 0
    empty = sparse.eye_array(len(own), format="csc")[:, np.flatnonzero(own == 0)]
    return sparse.csc_array(
        sparse.diags_array(1 / lengths) @ sparse.hstack([sparse.csc_array(terms), empty])
    )


def make_probe(
    basis: sparse.csc_array, active: ActiveColumns, rows: Rows, linear: LinearPredictor, n_rows: int
) -> NullProbe:
    """Its tolerance is ten times the largest move of a training row, so that none is refused."""
    # Each round of a fit has fewer columns, and so a mixture of its own.
    shares = np.random.default_rng(len(active.raw)).uniform(1, 2, basis.shape[1])
    vector = active.to_raw(basis @ shares) * np.sqrt(n_rows)
    if basis.nnz == basis.shape[1]:  # only empty columns, which move no training row at all
        return NullProbe(vector)
    return NullProbe(
        vector, SUMMATION + 10 * rows.reduce(_largest_move, linear, vector, combine=max)
    )


def _largest_move(chunk: Chunk, linear: LinearPredictor, vector: Floats) -> float:
    return float(np.abs(linear.evaluate(chunk.columns, None, vector)).max(initial=0))


def aliased(
    gram: ArrowheadMatrix,
    active: ActiveColumns,
    layout: GramLayout,
    counts: Floats,
    protected: Indices,
) -> Indices:
    """Indices into `active` of columns to drop, so that the rest have full rank.

    As in R, the later of two collinear columns goes. But a category whose base level has no rows
    gives up its first level instead, as it would had the base never existed. The search is
    Gaussian elimination on the null vectors, with the most expendable column as each pivot.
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
    vectors = np.ascontiguousarray((basis / np.abs(basis).max(axis=0, initial=0)).T)
    n_involving = (np.abs(vectors) > INVOLVED).sum(axis=0)
    for _ in range(len(vectors)):
        column = int(np.where(n_involving > 0, expendable, -np.inf).argmax())
        dropped.append(column)
        expendable[column] = -np.inf
        # Only the vectors that have this column change. Those of nested categories are few.
        touched = np.flatnonzero(np.abs(vectors[:, column]) > UNTOUCHED)
        part = vectors[touched]
        n_involving -= (np.abs(part) > INVOLVED).sum(axis=0)
        pivot = np.abs(part[:, column]).argmax()
        part -= np.outer(part[:, column] / part[pivot, column], part[pivot])
        sizes = np.abs(part).max(axis=1, keepdims=True)
        sizes[pivot] = np.inf
        vectors[touched] = part = part / sizes
        n_involving += (np.abs(part) > INVOLVED).sum(axis=0)
    return np.array(sorted(dropped), np.intp)


def cell_directions(
    cells: Mask, layout: GramLayout, coded: Indices, constant: Indices
) -> sparse.csr_array | None:
    """Minus the indicator of each of these raw columns that the coefficients plainly express.

    Those are the cells with a coefficient, and a category's only base cell, which is the constant
    less the others. Any other cell may share its coefficients with cells that have claims.
    """
    has_coefficient = np.zeros(layout.n_raw, bool)
    has_coefficient[coded] = True
    parts = [-sparse.eye_array(layout.n_raw, format="csc")[:, cells & has_coefficient]]
    for own in map(layout.cells, layout.category_order):
        bases = ~has_coefficient[own]
        if len(constant) and np.count_nonzero(bases) == 1 and cells[own][bases].all():
            direction = np.zeros((layout.n_raw, 1))
            direction[own, 0] = ~bases
            direction[constant] -= 1
            parts.append(sparse.csc_array(direction))
    directions = sparse.hstack(parts, format="csr")
    return directions if directions.shape[1] else None


def search_directions(
    rows: Rows, linear: LinearPredictor, active: ActiveColumns, basis: sparse.csc_array
) -> sparse.csr_array | None:
    """Separating directions, given the null vectors of the rows with positive responses.

    Only mixtures of those candidates leave the positive responses alone. One pass collects how
    they move the zero responses, and `_widest_directions` decides where the rows are.
    """
    if not basis.shape[1]:
        return None
    candidates = sparse.eye_array(active.n_raw, format="csr")[:, active.raw] @ basis
    return rows.reduce(
        _distinct_zero_rows,
        linear,
        candidates,
        combine=lambda first, second: _distinct(sparse.vstack([first, second], format="csr")),
        finish=functools.partial(_widest_directions, candidates),
    )


def without_separated(chunk: Chunk, linear: LinearPredictor, direction: Floats) -> Chunk:
    """`direction` is the sum of a round's directions, which is at most -1 on the rows they move."""
    gone = (linear.evaluate(chunk.columns, None, direction) < -0.5) & (chunk.y == 0)
    return dataclasses.replace(chunk.take(np.flatnonzero(~gone)), left_out=chunk.left_out)


def clean_product(left: Any, right: Any) -> sparse.csr_array:
    """Of sparse matrices, without the entries that cancel to rounding error."""
    product = left @ right
    return sparse.csr_array(product.multiply(abs(product) > ROUNDING * (abs(left) @ abs(right))))


def _distinct_zero_rows(chunk: Chunk, linear: LinearPredictor, candidates: Any) -> Any:
    """How each candidate moves the predictor, for each distinct zero row that any moves."""
    matrix = linear.matrix(chunk.columns.take(np.flatnonzero(chunk.y == 0)))
    return _distinct(clean_product(matrix, candidates))


def _distinct(moves: Any) -> Any:
    fingerprint = moves @ np.random.default_rng(0).uniform(1, 2, moves.shape[1])
    values, first = np.unique(fingerprint, return_index=True)
    return moves[first[values != 0]]


def _widest_directions(candidates: Any, moves: Any) -> sparse.csr_array | None:
    """The directions that lower as many of these rows as can be lowered while none is raised.

    A linear programme maximises the sum of the rows' falls, each counted up to 1, which finds
    every separated row at once. But the dummies of a large category would make that slow, so they
    are first taken as its cells would be: each is a direction by itself, if it is empty on positive
    responses and has one sign elsewhere.
    """
    if not moves.shape[0]:
        return None
    high, low = (end.toarray().ravel() for end in (moves.max(axis=0), moves.min(axis=0)))
    is_column = np.diff(candidates.tocsc().indptr) == 1
    alone = np.flatnonzero(is_column & ((high > 0) != (low < 0)))
    if len(alone) > FEW_LEVELS:
        own = moves[:, alone].tocsc()
        smallest = np.minimum.reduceat(np.abs(own.data), own.indptr[:-1])
        signs = np.where(high[alone] > 0, -1, 1)
        return sparse.csr_array(candidates[:, alone] @ sparse.diags_array(signs / smallest))

    from scipy import optimize

    (n, k), largest = moves.shape, np.maximum(high, -low)
    units = sparse.diags_array(1 / np.where(largest > 0, largest, 1))
    candidates, moves = candidates @ units, moves @ units
    rays = sparse.diags_array(1 / abs(moves).sum(axis=1)) @ moves
    solution = optimize.linprog(
        np.r_[np.zeros(k), -np.ones(n)],
        A_ub=sparse.hstack([rays, sparse.eye_array(n)]),
        b_ub=np.zeros(n),
        bounds=[(None, None)] * k + [(0, 1)] * n,
    )
    if not (solution.success and solution.fun < -0.5):
        return None
    lowered = solution.x[k:] > 0.5
    edges = _edges(rays.toarray(), lowered, solution.x[:k])
    edges[np.abs(edges) < ROUNDING * np.abs(edges).max(axis=0)] = 0
    edges /= -(moves[lowered] @ edges.sum(axis=1)).max()
    return clean_product(candidates, sparse.csr_array(edges))


def _edges(rays: Floats, lowered: Mask, direction: Floats) -> Floats:
    """The edges of the cone of separating directions, of which `direction` is an inner one.

    Scaled to fall by 1, the lowered rows are points in a plane, and QR with pivoting picks
    corners of their hull. If these span it, as they do when each group of rows can fall by
    itself, then a row's barycentric coordinates are the edges. Otherwise only the coordinates that
    raise no row are kept, with `direction`: to describe the whole hull would be to keep the rows.
    """
    free = np.eye(len(direction))
    if not lowered.all():
        free = linalg.null_space(np.linalg.qr(rays[~lowered], mode="r"), ROUNDING)
    direction = free.T @ direction
    points = rays[lowered] @ free
    points /= -(points @ direction)[:, None]
    corners = linalg.qr(points.T, mode="r", pivoting=True)[1][: len(direction)]
    edges = -np.linalg.pinv(points[corners])
    # Together they then raise no training row by a tenth of what `depths` allows.
    valid = (points @ edges).max(axis=0) < ROUNDING / len(direction) / 10
    return free @ (edges if valid.all() else np.column_stack([edges[:, valid], direction]))
