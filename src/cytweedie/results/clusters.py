"""Cluster-robust covariances: the rows' scores are added up within each cluster, then squared."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cytweedie.data.chunk import Chunk, Columns, Floats, Rows
from cytweedie.results.covariance import (
    NEGLIGIBLE_SHORTFALL,
    NUMBERS_AT_ONCE,
    Covariance,
    Shortfall,
)
from cytweedie.solver.arrowhead import ArrowheadFactor, ArrowheadMatrix
from cytweedie.solver.identify import Mask
from cytweedie.solver.problem import Problem
from cytweedie.solver.sums import ActiveColumns, LinearPredictor, counted

# Clusters that span several levels of the largest category make the covariance dense. With this
# many coefficients it takes 72 MB and a second. Beyond, the entries between levels are left out.
MOST_LINKED = 3000
# The shortfall is a sum over directions in the coefficients. It is exact for up to this many, and
# beyond that good to a quarter of itself. Large problems make do with as few as 8, and a half.
MOST_DIRECTIONS, FEWEST_DIRECTIONS = 32, 8
# Clusters whose leverage is below this add less than it to any shortfall, all together.
LEAST_LEVERAGE = NEGLIGIBLE_SHORTFALL / 5

# The columns of a linear predictor in some rows, and each row's information on it.
Weigh = Callable[[Chunk], tuple[Columns, Floats]]


@dataclass(frozen=True)
class ClusterScores:
    """A row for each cluster and a column for each raw column. Those of partitions add up."""

    sums: sparse.csr_array
    sizes: Floats  # in stored rows; 0 for a cluster whose rows all have a mean of 0

    @staticmethod
    def of(
        chunk: Chunk, columns: Columns, linear: LinearPredictor, scores: Floats, n_clusters: int
    ) -> ClusterScores:
        """`scores` are the rows' slopes in the linear predictor of these columns."""
        clusters = chunk.extra["clusters"].astype(np.intp)
        scores = counted(scores, chunk)
        centred = (x - centre for x, centre in zip(columns.dense, linear.centres, strict=True))
        dense = [np.bincount(clusters, scores * x, n_clusters) for x in centred]
        parts = [np.column_stack([np.bincount(clusters, scores, n_clusters), *dense])]
        if columns.sparse is not None:
            members = (scores, (clusters, np.arange(len(scores))))
            parts.append(sparse.csr_array(members, (n_clusters, len(scores))) @ columns.sparse)
        for codes, cells in zip(columns.codes, columns.cells, strict=True):
            parts.append(sparse.csr_array((scores, (clusters, codes)), (n_clusters, cells)))
        sums = sparse.hstack(list(map(sparse.csr_array, parts)), format="csr")
        return ClusterScores(sums, np.bincount(clusters, minlength=n_clusters).astype(float))

    def __add__(self, other: ClusterScores) -> ClusterScores:
        return ClusterScores(self.sums + other.sums, self.sizes + other.sizes)

    @property
    def n_clusters(self) -> int:
        return int(np.count_nonzero(self.sizes))


def mean_scores(
    chunk: Chunk, linear: LinearPredictor, raw: Floats, p: float, n_clusters: int
) -> ClusterScores:
    """At phi = 1."""
    mu, link = linear.means(chunk, raw), linear.link
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.where(chunk.y == mu, 0, (chunk.y - mu) * mu ** (1 - link - p) / (link or 1))
    scores = scores if chunk.weights is None else scores * chunk.weights
    return ClusterScores.of(chunk, chunk.columns, linear, scores, n_clusters)


def mean_weights(
    linear: LinearPredictor, raw: Floats, p: float, chunk: Chunk
) -> tuple[Columns, Floats]:
    """A `Weigh` of the expected information, at phi = 1."""
    weights = linear.means(chunk, raw) ** (2 - 2 * linear.link - p) / (linear.link or 1) ** 2
    return chunk.columns, weights if chunk.weights is None else weights * chunk.weights


def nested_levels(problem: Problem, scores: ClusterScores) -> Mask:
    """The coefficients of those random terms each of whose levels lies within one cluster."""
    design = problem.design
    spread = np.bincount(scores.sums.indices, minlength=scores.sums.shape[1])[design.raw_index]
    nested = np.zeros(len(design.names), bool)
    for term in design.penalties:
        nested[term.positions] = term.is_random and spread[term.positions].max(initial=0) <= 1
    return nested[problem.active.positions]


def clustered(
    information: ArrowheadFactor,
    scores: sparse.csr_array,
    penalty: Floats,
    nested: Mask,
    phi: float,
) -> Covariance:
    """The sandwich of the clusters' scores, with the prior that `penalty` stands for.

    A nested level's effect is part of what its cluster shares. Its score is cancelled by its
    penalty's, which leaves the other columns the scores of the marginal model; and given those
    coefficients, it has the variance that the model says.
    """
    r, bread = len(information.root), Covariance.inverse_of(information)
    scores = scores @ sparse.diags_array(1.0 * ~nested)
    scores.eliminate_zeros()
    prior, levels, own = phi * penalty * ~nested, scores[:, r:], np.flatnonzero(nested[:r])
    corner, root = np.zeros((r, r)), information.root[:, own]
    corner[np.ix_(own, own)] = phi * np.linalg.inv(root.T @ root)
    tail = phi * nested[r:] / information.tail

    links_levels = bool(np.diff(levels.indptr).max() > 1)
    if links_levels and len(nested) <= MOST_LINKED:
        squares = (scores.T @ scores + sparse.diags_array(prior)).toarray()
        matrix = information.solve(information.solve(squares).T)
        given = Covariance(ArrowheadMatrix(corner, bread.inner.cross, tail), bread.multipliers)
        return Covariance.of_dense(
            matrix + given.dense(sparse.eye_array(len(matrix), format="csr"))
        )

    products = (scores.T @ scores[:, :r]).toarray()
    meat = ArrowheadMatrix(products[:r], products[r:], levels.power(2).sum(axis=0))
    if links_levels:  # the products between levels reach the other entries through the multipliers
        between = -meat.tail[:, None] * bread.multipliers
        step = max(NUMBERS_AT_ONCE // (r + 1), len(tail))
        for part in (levels[k : k + step] for k in range(0, levels.shape[0], step)):
            between += part.T @ (part @ bread.multipliers)
        meat.corner -= between.T @ bread.multipliers
        meat.cross -= between
    inner = bread.sandwich(meat.plus_diagonal(prior)).inner
    inner = ArrowheadMatrix(inner.corner + corner, inner.cross, inner.tail + tail)
    return Covariance(inner, bread.multipliers, is_partial=links_levels)


def shortfall(
    rows: Rows,
    weigh: Weigh,
    linear: LinearPredictor,
    active: ActiveColumns,
    information: ArrowheadFactor,
    scores: ClusterScores,
    nested: Mask,
    factor: float,
) -> Shortfall | None:
    """None if it is negligible for every combination of the coefficients.

    With V = the sum of d d' over some directions, the sum of H_g V H_g is the meat of the scores
    H_g d. So it takes the form, and the memory, of the sandwich itself.
    """
    n_directions = 8 * NUMBERS_AT_ONCE // (scores.sums.nnz + 1)
    n_directions = min(max(n_directions, FEWEST_DIRECTIONS), MOST_DIRECTIONS, len(nested))
    directions = active.to_raw(_directions(information, nested, n_directions)).T.copy()
    args = (weigh, linear, directions, len(scores.sizes))
    is_large = rows.reduce(_leverages, *args) > LEAST_LEVERAGE
    if not is_large.any():
        return None
    absorbed = rows.reduce(_absorbed_scores, *args, is_large)[:, active.raw]
    lost = clustered(information, absorbed, np.zeros(len(nested)), nested, 0.0)
    whole = Covariance.inverse_of(information)
    if not lost.is_partial and len(lost.inner.tail) == len(whole.inner.tail):
        most, a, b = 1 - (1 - NEGLIGIBLE_SHORTFALL) / factor, whole.inner, lost.inner
        if ArrowheadMatrix(most * a.corner - b.corner, -b.cross, most * a.tail - b.tail).factor():
            return None
    return Shortfall(lost, whole, factor)


def _directions(information: ArrowheadFactor, nested: Mask, n: int) -> Floats:
    """n columns whose outer products add up to the inverse; on average, if they are too few.

    Nested levels only follow the other coefficients, as in the marginal model.
    """
    r, root = len(information.root), information.root
    units = np.random.default_rng(0).choice([-1.0, 1.0], (len(nested), n)) / math.sqrt(n or 1)
    units[:n] = np.eye(n)
    own = root[:, nested[:r]]
    top = np.linalg.solve(root, units[:r] - own @ np.linalg.solve(own.T @ own, own.T @ units[:r]))
    levels = units[r:] * (~nested[r:] / np.sqrt(information.tail))[:, None]
    return np.concatenate([top, levels - information.multipliers @ top])


def _leverages(
    chunk: Chunk, weigh: Weigh, linear: LinearPredictor, directions: Floats, n_clusters: int
) -> Floats:
    columns, weights = weigh(chunk)
    leverages = weights * sum(linear.evaluate(columns, None, d) ** 2 for d in directions)
    leverages = counted(leverages, chunk)
    return np.bincount(chunk.extra["clusters"].astype(np.intp), leverages, n_clusters).astype(float)


def _absorbed_scores(
    chunk: Chunk,
    weigh: Weigh,
    linear: LinearPredictor,
    directions: Floats,
    n_clusters: int,
    is_large: Mask,
) -> sparse.csr_array:
    """H_g d, in a row for each direction and each cluster of large leverage."""
    chunk = chunk.take(np.flatnonzero(is_large[chunk.extra["clusters"].astype(np.intp)]))
    columns, weights = weigh(chunk)
    moves = (weights * linear.evaluate(columns, None, d) for d in directions)
    parts = [ClusterScores.of(chunk, columns, linear, x, n_clusters).sums[is_large] for x in moves]
    return sparse.vstack(parts, format="csr")
