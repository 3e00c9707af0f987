"""What a design needs to know of the rows: their number, levels and means. Surveys add up."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from cytweedie.design.layout import MAX_COEFFICIENTS, Factors, refuse_too_many
from cytweedie.design.misread import refuse_misread
from cytweedie.design.values import Coded, Numbers, Values

_ROWS_IN_A_MEAN = 2048  # a centre only has to be typical
_NO_CODES = np.empty(0, dtype=np.int8)


@dataclass(slots=True)
class Survey:
    """Factors without their rows: a numeric one holds its mean, and a category its levels."""

    n_rows: int
    factors: Factors

    @staticmethod
    def of(factors: Factors, n_rows: int) -> Survey:
        summaries = {name: _summary(name, values, n_rows) for name, values in factors.items()}
        return Survey(n_rows, summaries)

    def __add__(self, other: Survey) -> Survey:
        if not (self.n_rows and other.n_rows):
            return self if self.n_rows else other
        n_rows = self.n_rows + other.n_rows
        merged: dict[str, Values] = {}
        for name, first in self.factors.items():
            second = other.factors[name]
            if isinstance(first, Coded) and isinstance(second, Coded):
                merged[name] = _summary(name, _union(first, second), n_rows)
            elif isinstance(first, Numbers) and isinstance(second, Numbers):
                shift = (second.matrix - first.matrix) * (other.n_rows / n_rows)
                merged[name] = replace(first, matrix=first.matrix + shift)
            else:
                raise ValueError(f"{name!r} holds numbers in some partitions and text in others")
        return Survey(n_rows, merged)

    def levels(self) -> dict[str, list[object]]:
        """The levels of each category in their final order, once all rows have been seen."""
        levels = {}
        for name, values in self.factors.items():
            if isinstance(values, Coded):
                if values.guessed:
                    refuse_misread(name, values.levels, self.n_rows)
                levels[name] = values.levels if values.declared else _sorted(values.levels)
        return levels


def _sorted(levels: list[object]) -> list[object]:
    return sorted(levels, key=lambda level: (isinstance(level, str), level))


def _summary(name: str, values: Values, n_rows: int) -> Values:
    if isinstance(values, Coded):
        n_levels = len(values.levels)
        if n_levels > MAX_COEFFICIENTS:  # at once, before millions of them are merged or sorted
            if values.guessed:
                refuse_misread(name, values.levels, n_rows)
            refuse_too_many(name, n_levels, n_levels)
        return replace(values, codes=_NO_CODES)
    if isinstance(values.matrix, np.ndarray):
        sample = values.matrix[:: n_rows // _ROWS_IN_A_MEAN | 1]
        mean = np.add.reduce(sample, axis=0, dtype=np.float64, keepdims=True) / len(sample)
    else:  # sparse columns are not centred
        mean = np.zeros((1, len(values.names)))
    return Numbers(mean, values.names, values.redundant)


def _union(first: Coded, second: Coded) -> Coded:
    """Partitions that declare different levels each inferred their own, so no order was chosen."""
    declared = first.declared and second.declared and first.levels == second.levels
    levels = list(dict.fromkeys(first.levels + second.levels))
    return replace(first, levels=levels, declared=declared)
