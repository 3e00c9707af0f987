"""The two forms of log phi in a joint fit: one number, or a linear predictor Z gamma."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cytweedie._kernels.messages import DesignSums, Jet, Leverages, Request
from cytweedie._kernels.requests import CONSTANT_LANE, SCALARS, Sum
from cytweedie.data.chunk import Chunk, Floats, Rows
from cytweedie.solver.sums import ActiveColumns, DataSummary, Indices, LinearPredictor


class GammaDerivatives(NamedTuple):
    """Of the log-likelihood in gamma, with the coefficients held."""

    normaliser: Jet
    score: Floats
    score_slope: Floats  # in p
    information: Floats
    cross: Floats  # phi times the information between the coefficients and gamma


class ConstantLogPhi:
    linear: LinearPredictor | None = None
    n_raw = 0
    average = np.ones(1)  # times gamma, the rows' mean of log phi
    constant = np.ones(1)  # the gamma that gives every row 1

    def __init__(self, summary: DataSummary) -> None:
        self.metric = np.full((1, 1), summary.positive)  # of the order of the information

    def completed(self, request: Request, gamma: Floats, log_phi: float, kind: int) -> Request:
        """A request about the design, with what this form needs."""
        return request

    def derivatives(
        self, sums: DesignSums, jet: Jet, score: Floats, phi: float
    ) -> GammaDerivatives:
        deviance, slope = sums.half_deviance / phi, sums.deviance_slope / phi
        own = np.array([deviance + jet.s, slope + jet.sp, deviance - jet.ss])
        return GammaDerivatives(jet, own[:1], own[1:2], own[2:, None], score[:, None])

    def leverages(self, sums: Leverages) -> Floats:
        """Z' times the rows' leverages."""
        return np.array([sums.total])

    def to_raw(self, gamma: Floats) -> Floats:
        return gamma

    def length(self, step: Floats) -> float:
        """How far a step in gamma moves log phi."""
        return abs(float(step[0]))


class VaryingLogPhi(ConstantLogPhi):
    """It reads the answers that joint.pxi describes."""

    linear: LinearPredictor

    def __init__(
        self,
        rows: Rows,
        summary: DataSummary,
        linear: LinearPredictor,
        active: ActiveColumns,
        constant: Indices,
        mean: tuple[LinearPredictor, ActiveColumns],
    ) -> None:
        self.summary, self.linear, self.active, self.n_raw = summary, linear, active, active.n_raw
        # With no prior weights and a mean of 1, the expected information counts the rows.
        (sums,) = linear.add_up(rows, [linear.request(Sum.EXPECTED, 1.5, np.zeros(self.n_raw))])
        self.average = linear.layout.totals(sums.products)[active.raw] / summary.count
        self.counted = active.matrix(sums.products).dense()  # Z'Z, with the frequencies
        self.constant = np.isin(active.raw, constant).astype(float)
        self._gram = active.matrix(summary.every_row).dense() / summary.stored
        self._is_level = active.raw >= linear.layout.category_starts[0]
        layout, raw = mean[0].layout, mean[1].raw
        n_dense = 1 + layout.n_dense
        self._start = layout.size
        self._width = layout.dense_lanes + layout.n_raw - n_dense
        self._lanes = raw + np.where(raw < n_dense, CONSTANT_LANE, layout.dense_lanes - n_dense)

    @cached_property
    def metric(self) -> Floats:  # type: ignore[override]
        return self.active.matrix(self.summary.positive_rows).dense()

    def completed(self, request: Request, gamma: Floats, log_phi: float, kind: int) -> Request:
        size = self._start + self.linear.layout.size + self.n_raw * self._width
        raw = self.active.to_raw(gamma)
        return request._replace(size=size, origin=log_phi, dispersion=raw, normaliser=kind)

    def derivatives(
        self, sums: DesignSums, jet: Jet, score: Floats, phi: float
    ) -> GammaDerivatives:
        layout, own = self.linear.layout, sums.products[self._start :]
        scores, cross = self.active.scores(own), own[layout.size :].reshape(self.n_raw, -1)
        if layout.category_order:
            cross[0] = cross[layout.cells(0)].sum(axis=0)
        return GammaDerivatives(
            Jet._make(own[: SCALARS - 2].tolist()),
            scores[:, 0],
            scores[:, 1],
            self.active.matrix(own).dense(),
            cross[self.active.raw][:, self._lanes].T,
        )

    def leverages(self, sums: Leverages) -> Floats:
        return sums.by_dispersion[self.active.raw]

    def to_raw(self, gamma: Floats) -> Floats:
        return self.active.to_raw(gamma)

    def length(self, step: Floats) -> float:
        """The root mean square change, or half of that of any one level if that is more."""
        of_levels = float(np.abs(step[self._is_level]).max(initial=0))
        return max(math.sqrt(abs(step @ self._gram @ step)), of_levels / 2)


def dispersion_rows(chunk: Chunk) -> Chunk:
    """The rows with the columns of log phi in place of the mean's."""
    assert chunk.dispersion is not None
    return Chunk(chunk.dispersion, chunk.y, frequencies=chunk.frequencies)


def reweighted(chunk: Chunk, linear: LinearPredictor, raw: Floats, log_phi: float) -> Chunk:
    """With weights that give each row its own dispersion, beside one log phi for all."""
    assert chunk.dispersion is not None
    weights = np.exp(log_phi - linear.evaluate(chunk.dispersion, None, raw))
    return replace(chunk, weights=weights if chunk.weights is None else weights * chunk.weights)
