"""Make a formula mean on Dask what it means in memory: one state for every partition."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cytweedie.data.dask_partitions import Task, partition, tree_reduce
from cytweedie.design.batch import Inputs
from cytweedie.design.checks import Kept
from cytweedie.design.formula.expressions import bare_name
from cytweedie.design.formula.scope import Scope
from cytweedie.design.formula.source import FormulaSource
from cytweedie.design.tables import open_table
from cytweedie.design.values import Coded, Values

# A few columns of this length fit in one worker, and a sample of it puts knots within 0.1%.
MAX_STATE_ROWS = 5_000_000


@dataclass(frozen=True)
class Sample:
    """The rows of lowest priority, in their order. Priorities are random, so any merge is even."""

    rows: pd.DataFrame
    priorities: NDArray[np.float32]
    limit: int

    def thinned(self) -> Sample:
        if len(self.rows) <= self.limit:
            return self
        keep = self.priorities <= np.partition(self.priorities, self.limit - 1)[self.limit - 1]
        # Splines are bounded by the extremes, and refuse rows beyond them.
        for _, column in self.rows.select_dtypes("number").items():
            keep[[column.argmin(), column.argmax()]] = True
        return Sample(self.rows[keep], self.priorities[keep], self.limit)

    def __add__(self, other: Sample) -> Sample:
        if not (len(self.rows) and len(other.rows)):
            return self if len(self.rows) else other
        rows = pd.concat([self.rows, other.rows], ignore_index=True)
        priorities = np.concatenate([self.priorities, other.priorities])
        return Sample(rows, priorities, self.limit).thinned()


def with_state(source: FormulaSource, inputs: Inputs) -> tuple[FormulaSource, int]:
    """The source with its transforms' state filled in, and the passes that this took."""
    scope = source.scope
    codes = [code for code in source.codes.values() if scope.is_stateful(code)]
    if not codes:
        return source, 0
    columns = list(dict.fromkeys(name for code in codes for name in scope.columns_of(code)))
    partitions = partition(inputs._replace(y=None, offset=None).projected(columns)[:5])
    samples = Task(_sample, source, codes, columns, MAX_STATE_ROWS).on_each(partitions.parts)
    # In pairs, because samples are large.
    sample = tree_reduce(samples, Sample.__add__, fan_in=2)
    state = Task(_learn_state, scope, codes)(sample).compute()
    return replace(source, scope=replace(scope, state=state)), 1 + partitions.passes


def _sample(
    index: int,
    pieces: tuple[Any, ...],
    source: FormulaSource,
    codes: list[str],
    columns: list[str],
    limit: int,
) -> Sample:
    inputs = Inputs(*pieces)
    vectors = inputs.open(source)
    kept, _, _ = vectors.weigh(inputs.weights, inputs.frequencies)
    for code in codes:  # here, where a bad row still has its partition and position
        source.scope.checked_columns(code, vectors.data, kept)
    rows = inputs.X[[vectors.data.labels[name] for name in columns]]
    rows = rows if kept.mask is None else rows[kept.mask]
    priorities = np.random.default_rng(index).random(kept.n_rows, dtype=np.float32)
    return Sample(rows, priorities, limit).thinned()


def _learn_state(sample: Sample, scope: Scope, codes: list[str]) -> dict[str, Any]:
    scope, table = replace(scope, state={}), open_table(sample.rows)
    if table.n_rows:
        for code in codes:
            scope.evaluate(code, table, Kept(table.n_rows))
    return scope.state


def refuse_whole_column_expressions(source: FormulaSource, X: Any, kept: Kept) -> None:
    """Raise on the likes of `x - x.mean()`, found by evaluating a row in company and alone."""
    rows = np.arange(kept.n_rows) if kept.mask is None else np.flatnonzero(kept.mask)
    rows = rows[:: max(1, len(rows) // 64)]
    several, alone = open_table(X.iloc[rows]), open_table(X.iloc[rows[-1:]])
    for name, code in source.codes.items():
        if bare_name(code) is not None:
            continue
        try:
            same = _same_last_row(
                *(source.factor(t, name, Kept(t.n_rows)) for t in (several, alone))
            )
        except ValueError:  # it worked on the whole partition
            same = False
        if not same:
            raise ValueError(
                f"{name} depends on other rows, so it would differ between partitions. Use "
                f"center(), scale() or fixed numbers, or compute it as a column first"
            )


def _same_last_row(first: Values, second: Values) -> bool:
    if isinstance(first, Coded) and isinstance(second, Coded):
        return first.levels[first.codes[-1]] == second.levels[second.codes[-1]]
    if isinstance(first, Coded) or isinstance(second, Coded):
        return False
    return np.allclose(first.matrix[-1], second.matrix[-1])
