"""A design and rows from Dask collections: each partition is read as data in memory is.

A formula's transforms first learn one state for all partitions, from the rows gathered in one.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cytweedie.data.chunk import Chunk
from cytweedie.data.dask_partitions import Delayed, Task, partition, tree_reduce
from cytweedie.data.dask_rows import DaskRows, workers_can_hold
from cytweedie.data.pairing import empty_like, is_dask
from cytweedie.design.design import Design, Inputs, Reader, Source, VectorReader, used_columns
from cytweedie.design.encoding import Product, code_type
from cytweedie.design.tables import RowMask, open_table
from cytweedie.errors import in_partition, require

# A column of this length takes 40 MB, so a few fit in one worker. A sample of it places a knot's
# quantile with a standard error of at most 0.5 / sqrt(n), which is 0.02%.
MAX_STATE_ROWS = 5_000_000
_FREQUENCIES = "`frequencies"  # no formula can name this column
_DIFFERS = "it would differ between partitions"


def read_dask(reader: Reader, inputs: Inputs, persist: bool | str) -> tuple[Design, DaskRows]:
    mean, mean_passes = _with_state(reader.mean, inputs)
    dispersion, dispersion_passes = _with_state(reader.dispersion, inputs)
    reader = Reader(mean, dispersion)
    columns = None if mean.columns is None else used_columns(mean, dispersion)
    parts, counting_passes = _partitions(inputs, columns)
    roles = inputs.with_values([None] * len(inputs.by_role()))
    summaries = Task(_summarise, reader, roles).on_each(parts)
    summary = tree_reduce(summaries, operator.add).compute()
    design = reader.design(inputs, summary)

    if persist == "auto":
        n_vectors = sum(value is not None for value in inputs._replace(X=None).by_role().values())
        products = [p for d in (design, design.dispersion) if d for p in d.encoding.products]
        row_bytes = 8 * n_vectors + sum(map(_bytes_per_row, products))
        persist = workers_can_hold(summary.mean.n_rows * row_bytes)
    chunks = Task(_encode, reader, roles, design, summary.clusters).on_each(parts)
    passes = 1 + mean_passes + dispersion_passes + counting_passes
    return design, DaskRows(chunks, bool(persist), [passes])


def _partitions(inputs: Inputs, columns: Collection[str] | None) -> tuple[list[Delayed], int]:
    """The inputs cut alike, with only these columns and the named vectors; and the passes made."""
    if columns is not None and hasattr(inputs.X, "columns"):
        wanted = {*columns, *inputs.column_names()}
        inputs = inputs._replace(X=inputs.X[[c for c in inputs.X.columns if str(c) in wanted]])
    given = inputs.by_role()
    partitions = partition(list(given.values()), list(given))
    return partitions.parts, partitions.passes


def _summarise(index: int, pieces: tuple[Any, ...], reader: Reader, roles: Inputs) -> Any:
    return reader.summarise(reader.check(roles.with_values(pieces)))


def _encode(
    index: int,
    pieces: tuple[Any, ...],
    reader: Reader,
    roles: Inputs,
    design: Design,
    clusters: list[Any],
) -> Chunk:
    chunk = reader.check(roles.with_values(pieces)).encode(design, clusters)
    if chunk.negative_y is None:
        return chunk
    return replace(chunk, negative_y=in_partition(chunk.negative_y, index))


def _bytes_per_row(product: Product) -> int:
    """An estimate that errs upwards."""
    if product.storage == "codes":
        return np.dtype(code_type(product.n_cells)).itemsize
    entries = math.prod(1 if c.is_indicator else len(c.names) for c in product.codings)
    return entries * (8 if product.storage == "dense" else 16)


@dataclass(frozen=True)
class RowSample:
    """The rows of lowest priority, in their order. Priorities are random, so any merge is even."""

    rows: Any  # a pandas frame
    priorities: NDArray[np.float32]
    limit: int

    def thinned(self) -> RowSample:
        if len(self.rows) <= self.limit:
            return self
        keep = self.priorities <= np.partition(self.priorities, self.limit - 1)[self.limit - 1]
        # Splines are bounded by the extremes, and refuse rows beyond them.
        for _, column in self.rows.select_dtypes("number").items():
            keep[[column.argmin(), column.argmax()]] = True
        return RowSample(self.rows[keep], self.priorities[keep], self.limit)

    def __add__(self, other: RowSample) -> RowSample:
        if not (len(self.rows) and len(other.rows)):
            return self if len(self.rows) else other
        rows = require("pandas", "dask").concat([self.rows, other.rows], ignore_index=True)
        priorities = np.concatenate([self.priorities, other.priorities])
        return RowSample(rows, priorities, self.limit).thinned()


def _with_state(source: Any, inputs: Inputs) -> tuple[Source, int]:
    """A formula's source with all that it remembers, and the passes that this took.

    Expressions beyond the allow-list are gathered too, and are checked there as in memory.
    """
    if source is None or source.formula is None:
        return source, 0
    schema = open_table(empty_like(inputs.X) if is_dask(inputs.X) else inputs.X)
    pending = {}
    for name, expression in source.computed.items():
        if expression.summarises_rows():
            raise expression.refusal(_DIFFERS)
        if expression.n_states or not expression.is_listed:
            pending[name] = expression
        else:
            expression.states = []
        expression.remember_types({column: schema.read(column) for column in expression.columns})
    if not pending:
        return source, 0
    columns = list(dict.fromkeys(name for e in pending.values() for name in e.columns))
    parts, passes = _partitions(inputs._replace(y=None, offset=None, extra={}), columns)
    samples = Task(_sample, source, pending, columns, MAX_STATE_ROWS).on_each(parts)
    sample = tree_reduce(samples, RowSample.__add__, fan_in=2)  # in pairs, as samples are large
    learnt = Task(_learn, pending)(sample).compute()
    return replace(source, expressions=source.expressions | learnt), 1 + passes


def _sample(
    index: int,
    pieces: tuple[Any, ...],
    source: Source,
    expressions: dict[str, Any],
    columns: list[str],
    limit: int,
) -> RowSample:
    inputs = Inputs._make([*pieces, {}])
    reader = VectorReader.open(source, inputs.by_role())
    mask, _, frequencies = reader.weigh(inputs.weights, inputs.frequencies)
    for expression in expressions.values():
        expression.read(reader.data, mask)  # here, where a bad row still has its position
    rows = inputs.X[[reader.data.labels[name] for name in columns]]
    priorities = np.random.default_rng(index).random(mask.n_rows, dtype=np.float32)
    rows = rows if mask.keep is None else rows[mask.keep]
    rows = rows if frequencies is None else rows.assign(**{_FREQUENCIES: frequencies})
    return RowSample(rows, priorities, limit).thinned()


def _learn(sample: RowSample, expressions: dict[str, Any]) -> dict[str, Any]:
    table = open_table(sample.rows)
    frequencies = sample.rows[_FREQUENCIES].to_numpy() if _FREQUENCIES in table.labels else None
    for expression in expressions.values() if table.n_rows else ():
        expression.evaluate(table, RowMask(table.n_rows, None, frequencies))
        if expression.needs_other_rows:
            raise expression.refusal(_DIFFERS)
    return expressions
