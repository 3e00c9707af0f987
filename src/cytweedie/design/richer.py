"""Reading what a richer model adds: covariates of the dispersion, claim counts and clusters.

They are among `Inputs.extra`, so their rows are paired, and left out, by the rules for all vectors.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from cytweedie.data.chunk import Chunk
from cytweedie.design.design import (
    Design,
    Encoder,
    Inputs,
    Reader,
    VectorReader,
    check_rows,
    encode_rows,
    label,
)
from cytweedie.design.encoding import Encoding, FactorSummary, recode
from cytweedie.design.tables import Categorical, Factor, RowMask, as_categorical

Factors = dict[str, Factor]


@dataclass(frozen=True)
class RicherSummary:
    """Summaries of partitions add up."""

    mean: FactorSummary
    dispersion: FactorSummary
    clusters: list[Any]  # their labels, in order of appearance

    @property
    def n_rows(self) -> int:
        return self.mean.n_rows

    def __add__(self, other: RicherSummary) -> RicherSummary:
        clusters = list(dict.fromkeys(self.clusters + other.clusters))
        return RicherSummary(self.mean + other.mean, self.dispersion + other.dispersion, clusters)


class RicherReader(Reader):
    """What it checks is a plain reader's result, the dispersion's factors, and the clusters."""

    def check(self, inputs: Inputs) -> tuple[Any, ...]:
        rows = VectorReader.open(self.source, inputs.by_role())
        numbers = dict(inputs.extra)
        Z, labels = numbers.pop("dispersion", inputs.X), numbers.pop("clusters", None)
        factors, mask, chunk = check_rows(self.source, inputs._replace(extra=numbers), rows)
        if "counts" in numbers:
            _check_counts(chunk, mask, label(numbers["counts"], "counts"), label(inputs.y, "y"))

        covariates: Factors = {}
        if self.dispersion is not None:
            with_rows = self.open_dispersion(self.dispersion, Z, rows.n_rows)
            covariates = dict(self.dispersion.factors(with_rows, mask)) if mask.n_rows else {}
        clusters = None
        if labels is not None:
            column = rows.column(labels, "clusters", mask)
            mask.refuse_missing(label(labels, "clusters"), column)
            clusters = as_categorical(column).without_unused()
        return factors, mask, chunk, covariates, clusters

    def summarise(self, checked: tuple[Any, ...]) -> RicherSummary:
        _, mask, _, covariates, clusters = checked
        ranges = self.dispersion is not None and self.dispersion.needs_ranges
        mean, dispersion = (
            super().summarise(checked),
            FactorSummary.of(covariates, mask.n_rows, ranges),
        )
        return RicherSummary(mean, dispersion, [] if clusters is None else clusters.levels)

    def design(self, inputs: Inputs, summary: RicherSummary) -> tuple[Design, Encoder]:
        design, dispersion = Design.of(self.source, inputs, summary.mean), None
        if len(summary.clusters) == 1:
            raise ValueError(
                "every row is in the same cluster, so nothing shows how clusters vary; give "
                "clusters= a column with several values, or leave it out"
            )
        if self.dispersion is not None:
            log_phi = Inputs(None, "log phi", None, None, None, {})
            dispersion = Design.of(self.dispersion, log_phi, summary.dispersion)
            if not dispersion.names:
                raise ValueError("the dispersion formula has no terms; a constant phi is '~ 1'")
        design = replace(
            design,
            dispersion=dispersion,
            has_counts="counts" in inputs.extra,
            n_clusters=len(summary.clusters),
        )
        encodings = (design.encoding, dispersion.encoding if dispersion else None)
        return design, partial(_encode, *encodings, summary.clusters)


def _check_counts(chunk: Chunk, mask: RowMask, name: str, response: str) -> None:
    counts = chunk.extra["counts"]
    mask.refuse(name, "negative", counts < 0)
    mask.refuse(name, "not a whole number", counts != np.rint(counts))
    mask.refuse(name, f"0, although {response!r} is positive,", (counts == 0) & (chunk.y > 0))
    mask.refuse(name, f"positive, although {response!r} is 0,", (counts > 0) & (chunk.y == 0))


def _encode(
    mean: Encoding,
    dispersion: Encoding | None,
    labels: list[Any],
    factors: Factors,
    mask: RowMask,
    chunk: Chunk,
    covariates: Factors,
    clusters: Categorical | None,
) -> Chunk:
    chunk = encode_rows(mean, factors, mask, chunk)
    if dispersion is not None:
        chunk = replace(chunk, dispersion=dispersion.encode(covariates.items(), mask))
    if clusters is not None:
        codes = recode("clusters", clusters, labels, mask).astype(np.float64)
        chunk = replace(chunk, extra={**chunk.extra, "clusters": codes})
    return chunk
