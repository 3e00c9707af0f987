"""Cheaper sums of the likelihood of rounded values, in which a row costs two tails.

Rounded responses repeat a great deal. Rows that are equal in every way are merged once. Rows that
share a response and a weight differ only in log mu, in which their log-probability is smooth, so
those with nearby means are served by one checked Chebyshev series.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray

from cytweedie.data.chunk import Chunk, Columns, Floats
from cytweedie.profile.likelihoods import ObservationModel, total

CELL = 0.5  # in log mu
NODES = chebyshev.chebpts1(12)
TO_SERIES = np.linalg.inv(chebyshev.chebvander(NODES, len(NODES) - 1)).T
FEWEST = 2 * len(NODES)  # rows that are worth a series
TOLERANCE = 1e-12  # on its last two coefficients


def _starts_run(keys: list[NDArray[np.generic] | None]) -> NDArray[np.bool_]:
    """Which rows differ from the row before."""
    changes = [key[1:] != key[:-1] for key in keys if key is not None]
    return np.concatenate([[True], np.logical_or.reduce(changes)])


def merge_equal_rows(chunk: Chunk) -> Chunk:
    """The distinct rows with their frequencies, in order of response and weight."""
    if not len(chunk.y):
        return chunk

    def keys(rows: Chunk) -> list[NDArray[np.generic] | None]:
        return [*rows.columns.dense, *rows.columns.codes, rows.offset, rows.weights, rows.y]

    chunk = chunk.take(np.lexsort([key for key in keys(chunk) if key is not None]))
    if chunk.columns.sparse is not None:
        return chunk
    starts = np.flatnonzero(_starts_run(keys(chunk)))
    counts = np.ones(len(chunk.y)) if chunk.frequencies is None else chunk.frequencies
    return replace(chunk.take(starts), frequencies=np.add.reduceat(counts, starts))


class Pools:
    """Merged rows at given means, grouped by response, weight and cell."""

    def __init__(self, chunk: Chunk, mu: Floats) -> None:
        self.rows, self.mu = replace(chunk, columns=Columns(len(mu))), mu
        self.pool = np.zeros(len(mu), np.intp)  # 0 for a row that is in none
        self.moments: Floats = np.zeros((0, len(NODES)))
        if len(mu) < FEWEST or not 0 < mu.min() <= mu.max() < np.inf:
            return
        cell, place = np.divmod(np.log(mu) / CELL, 1)
        group = np.cumsum(_starts_run([chunk.y, chunk.weights])) - 1
        span = int(cell.max() - cell.min()) + 1
        if group[-1] * span > 4 * len(mu):
            return
        key = group * span + (cell - cell.min()).astype(np.intp)
        is_large = np.bincount(key) >= FEWEST
        self.pool = (np.cumsum(is_large) * is_large)[key]
        member = np.zeros(self.pool.max() + 1, np.intp)
        member[self.pool] = np.arange(len(mu))
        self.node_rows = self.rows.take(np.repeat(member[1:], len(NODES)))
        self.node_mu = np.exp(CELL * (cell[member[1:], None] + (NODES + 1) / 2)).ravel()
        terms = chebyshev.chebvander(2 * place - 1, len(NODES) - 1).T
        counts = 1.0 if chunk.frequencies is None else chunk.frequencies
        sums = [np.bincount(self.pool, term * counts)[1:] for term in terms]
        self.moments = np.array(sums, np.float64).T

    def loglik(self, measure: ObservationModel, phi: float, p: float) -> float:
        if not len(self.moments):
            return total(measure.logliks(self.rows, self.mu, phi, p), self.rows)
        values = measure.logliks(self.node_rows, self.node_mu, phi, p).reshape(self.moments.shape)
        with np.errstate(invalid="ignore"):  # an infinite value fails the check
            series = np.einsum("ij,jk->ik", values, TO_SERIES)
            passed = np.abs(series[:, -2:]).sum(axis=1) < TOLERANCE * (1 + np.abs(series[:, 0]))
        alone = np.flatnonzero(~np.concatenate([[False], passed])[self.pool])
        rest = self.rows.take(alone)
        pooled = float((series[passed] * self.moments[passed]).sum())
        return pooled + total(measure.logliks(rest, self.mu[alone], phi, p), rest)
