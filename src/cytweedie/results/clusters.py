"""Cluster-robust covariances: the rows' scores are added up within each cluster, then squared."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cytweedie.data.chunk import Chunk, Columns, Floats
from cytweedie.results.covariance import NUMBERS_AT_ONCE, Covariance
from cytweedie.solver.arrowhead import ArrowheadFactor, ArrowheadMatrix
from cytweedie.solver.identify import Mask
from cytweedie.solver.problem import Problem
from cytweedie.solver.sums import LinearPredictor

# Clusters that span several levels of the largest category make the covariance dense. With this
# many coefficients it takes 72 MB and a second. Beyond, the entries between levels are left out.
MOST_LINKED = 3000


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
        scores = scores if chunk.frequencies is None else scores * chunk.frequencies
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

    def small_sample_factor(self, n_rows: float, n_coefficients: float) -> float:
        """That of statsmodels and Stata."""
        if self.n_clusters < 2:
            raise ValueError("only one of the clusters has rows whose mean is not zero")
        return self.n_clusters / (self.n_clusters - 1) * (n_rows - 1) / (n_rows - n_coefficients)


def mean_scores(
    chunk: Chunk, linear: LinearPredictor, raw: Floats, p: float, n_clusters: int
) -> ClusterScores:
    """At phi = 1."""
    mu, link = linear.means(chunk, raw), linear.link
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.where(chunk.y == mu, 0, (chunk.y - mu) * mu ** (1 - link - p) / (link or 1))
    scores = scores if chunk.weights is None else scores * chunk.weights
    return ClusterScores.of(chunk, chunk.columns, linear, scores, n_clusters)


def nested_levels(problem: Problem, scores: ClusterScores) -> Mask:
    """The coefficients of those random terms each of whose levels lies within one cluster."""
    design = problem.coefficients.design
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
