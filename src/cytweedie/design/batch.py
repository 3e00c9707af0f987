"""From the caller's arguments to a design and a chunk. A Dask partition takes the same steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cytweedie.data.chunk import Chunk, Floats
from cytweedie.data.pairing import refuse_misaligned
from cytweedie.design.checks import Kept
from cytweedie.design.design import Design
from cytweedie.design.layout import Factors, Layout
from cytweedie.design.sources import Source
from cytweedie.design.survey import Survey
from cytweedie.design.vectors import Vectors, label


class Inputs(NamedTuple):
    """A model's data as the caller gave it."""

    X: Any
    y: Any
    weights: Any
    frequencies: Any
    offset: Any
    extra: Any = {}  # noqa: RUF012

    def flat(self) -> list[Any]:
        return [*self[:5], *self.extra.values()]

    @staticmethod
    def of(values: Sequence[Any], names: Sequence[str]) -> Inputs:
        return Inputs._make([*values[:5], dict(zip(names, values[5:], strict=True))])

    def column_names(self) -> list[str]:
        """The vectors that were given by name."""
        return [vector for vector in self.flat()[1:] if isinstance(vector, str)]

    def projected(self, columns: Sequence[str] | None) -> Inputs:
        """The inputs with a data frame cut down to these columns and the named vectors."""
        if columns is None or not hasattr(self.X, "columns"):
            return self
        wanted = {*columns, *self.column_names()}
        return self._replace(X=self.X[[name for name in self.X.columns if str(name) in wanted]])

    def open(self, source: Source) -> Vectors:
        refuse_misaligned(self._asdict() | self.extra)
        X = np.empty((len(self.y), 0)) if self.X is None else self.X
        return Vectors(source, *source.open(X))


@dataclass(slots=True)
class Batch:
    """Checked rows whose categories are not yet numbered as the design's are."""

    kept: Kept
    factors: Factors
    vectors: tuple[Floats, Floats | None, Floats | None, Floats | None]  # as `Chunk` orders them
    left_out: int
    negative_y: str | None
    extra: dict[str, Floats]

    @staticmethod
    def read(source: Source, inputs: Inputs) -> Batch:
        vectors = inputs.open(source)
        kept, weights, frequencies = vectors.weigh(inputs.weights, inputs.frequencies)
        y = vectors.read(inputs.y, "y", kept)
        offset = None if inputs.offset is None else vectors.read(inputs.offset, "offset", kept)
        [negative] = (y < 0).nonzero()
        return Batch(
            kept,
            source.factors(vectors.data, kept) if kept.n_rows else {},
            (y, weights, frequencies, offset),
            vectors.n_rows - kept.n_rows,
            kept.describe(label(inputs.y, "y"), "negative", negative) if negative.size else None,
            {name: vectors.read(value, name, kept) for name, value in inputs.extra.items()},
        )

    def survey(self) -> Survey:
        return Survey.of(self.factors, self.kept.n_rows)

    def chunk(self, layout: Layout) -> Chunk:
        columns = layout.encode(self.factors, self.kept)
        return Chunk(columns, *self.vectors, self.left_out, self.negative_y, self.extra)


def make_design(source: Source, inputs: Inputs, survey: Survey) -> Design:
    """The design for a survey of all the rows."""
    if survey.n_rows == 0:
        raise ValueError(
            "phi and p cannot be estimated from no rows: the data is empty, or every row has "
            "zero weight or frequency"
        )
    layout = source.layout(survey)
    offset = inputs.offset
    return Design(
        source,
        layout,
        layout.centres(survey.factors),
        label(inputs.y, "y"),
        offset is not None,
        offset if isinstance(offset, str) else None,
        inputs.weights if isinstance(inputs.weights, str) else None,
        inputs.weights is not None,
    )
