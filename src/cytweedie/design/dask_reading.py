"""A design and rows from Dask collections: each partition is read as data in memory is."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any, cast

from cytweedie.data.chunk import Chunk
from cytweedie.data.dask_partitions import Task, partition, tree_reduce
from cytweedie.data.dask_rows import DaskRows, workers_can_hold
from cytweedie.design.batch import Batch, Inputs, make_design
from cytweedie.design.design import Design
from cytweedie.design.layout import Layout
from cytweedie.design.sources import Source
from cytweedie.design.survey import Survey
from cytweedie.errors import in_partition


def read_dask(source: Source, inputs: Inputs, persist: bool | str) -> tuple[Design, DaskRows]:
    passes = 1
    check = None
    if source.formula is not None:
        from cytweedie.design.formula import FormulaSource, dask_state

        source, state_passes = dask_state.with_state(cast(FormulaSource, source), inputs)
        passes += state_passes
        check = dask_state.refuse_whole_column_expressions

    partitions = partition(inputs.projected(source.columns).flat())
    surveys = Task(_survey, source, check, [*inputs.extra]).on_each(partitions.parts)
    survey = tree_reduce(surveys, operator.add).compute()
    design = make_design(source, inputs, survey)

    if persist == "auto":
        persist = workers_can_hold(survey.n_rows * _bytes_per_row(design.layout, inputs))
    chunks = Task(_encode, source, design.layout, [*inputs.extra]).on_each(partitions.parts)
    return design, DaskRows(chunks, bool(persist), [passes + partitions.passes])


def _survey(
    index: int, pieces: tuple[Any, ...], source: Source, check: Any, extra: list[str]
) -> Survey:
    inputs = Inputs.of(pieces, extra)
    batch = Batch.read(source, inputs)
    if check is not None and batch.kept.n_rows:
        check(source, inputs.X, batch.kept)
    return batch.survey()


def _encode(
    index: int, pieces: tuple[Any, ...], source: Source, layout: Layout, extra: list[str]
) -> Chunk:
    chunk = Batch.read(source, Inputs.of(pieces, extra)).chunk(layout)
    if chunk.negative_y is None:
        return chunk
    return replace(chunk, negative_y=in_partition(chunk.negative_y, index))


def _bytes_per_row(layout: Layout, inputs: Inputs) -> int:
    n_vectors = sum(vector is not None for vector in inputs.flat()[1:])
    return 8 * n_vectors + sum(block.bytes_per_row for block in layout.blocks)
