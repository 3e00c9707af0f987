"""The response, weights, frequencies and offset, from arrays, scalars or column names."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cytweedie.data.chunk import Floats
from cytweedie.data.pairing import is_scalar
from cytweedie.design.checks import NOT_FINITE, Kept, require_numbers
from cytweedie.design.columns import as_array, read_column
from cytweedie.design.sources import Source
from cytweedie.design.tables import is_table, open_table


@dataclass(slots=True)
class Vectors:
    """Reads the vectors that go with some opened data. A `role` is an argument's name."""

    source: Source
    data: Any
    n_rows: int

    def read(self, value: Any, role: str, kept: Kept) -> Floats:
        """A finite copy of the kept rows."""
        vector = self._unchecked(value, role, kept)
        kept.refuse_missing(label(value, role), vector)
        return vector

    def weigh(self, weights: Any, frequencies: Any) -> tuple[Kept, Floats | None, Floats | None]:
        """The rows with neither a zero weight nor a zero frequency, and their values of both."""
        kept = Kept(self.n_rows)
        if weights is None and frequencies is None:
            return kept, None, None
        given = {"weights": weights, "frequencies": frequencies}
        vectors = {r: self._unchecked(v, r, kept) for r, v in given.items() if v is not None}
        mask = np.logical_and.reduce([vector != 0 for vector in vectors.values()])
        if not mask.all():
            kept = Kept(int(np.count_nonzero(mask)), mask)
            vectors = {role: vector[mask] for role, vector in vectors.items()}
        for role, vector in vectors.items():
            name = label(given[role], role)
            kept.refuse(name, NOT_FINITE, ~np.isfinite(vector))
            kept.refuse(name, "negative", vector < 0)
        return kept, vectors.get("weights"), vectors.get("frequencies")

    def _unchecked(self, value: Any, role: str, kept: Kept) -> Floats:
        if isinstance(value, str):
            column = self.source.column(self.data, value, kept)
        elif is_scalar(value):
            column = read_column(np.full(kept.n_rows, value))
        else:
            value = _one_dimensional(value, role)
            if len(value) != self.n_rows:
                raise ValueError(f"{role} has {len(value)} rows, but the data has {self.n_rows}")
            column = read_column(value, kept.mask)
        if kept.n_rows == 0:  # an empty column may have any type
            return np.empty(0)
        return np.array(require_numbers(label(value, role), column), dtype=np.float64)


def label(value: Any, role: str) -> str:
    """The name of a vector in messages."""
    name = value if isinstance(value, str) else getattr(value, "name", None)
    return name if isinstance(name, str) and name else role


def _one_dimensional(value: Any, role: str) -> Any:
    if isinstance(value, list | tuple):
        value = as_array(value)
    shape = getattr(value, "shape", (len(value),))
    if len(shape) == 1:
        return value
    if shape[1:] != (1,):
        raise ValueError(f"{role} must be one column, but has shape {shape}")
    if not is_table(value):
        return as_array(value)[:, 0]
    table = open_table(value)
    return table.fetch(*table.labels.values())
