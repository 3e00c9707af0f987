"""A design: all that is needed to encode new rows as the training rows were encoded.

The steps from a caller's arguments to a chunk are here too. A Dask partition takes the same ones.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cytweedie.data.chunk import Chunk, Columns, Floats
from cytweedie.data.pairing import is_scalar
from cytweedie.design.encoding import Category, Encoding, FactorSummary
from cytweedie.design.libraries import as_sequence, materialise
from cytweedie.design.tables import (
    Column,
    Factor,
    Keep,
    NamedFactors,
    RowMask,
    as_array,
    is_plain,
    is_table,
    open_table,
    read_column,
    refuse_reordered,
    require_numbers,
)


class Source(Protocol):
    """The part of a design that depends on whether it came from a matrix, a table or a formula."""

    @property
    def formula(self) -> str | None: ...

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The columns of a table that are used, or None if they are matched by position."""

    @property
    def needs_ranges(self) -> bool:
        """Whether the encoding asks which columns are far from zero."""

    def open(self, X: Any) -> tuple[Any, int]:
        """X as the other methods take it, and its number of rows."""

    def column(self, data: Any, name: str, mask: RowMask) -> Column:
        """The response, weights, frequencies or offset of that name."""

    def factors(self, data: Any, mask: RowMask, categories: Container[str] = ()) -> NamedFactors:
        """The checked covariates. Those in `categories` are categorical, even if now numbers."""

    def encoding(self, summary: FactorSummary) -> Encoding:
        """The coefficients for the summarised rows."""

    def penalties(self, encoding: Encoding) -> tuple[PenalisedTerm, ...]:
        """The smooths and random intercepts, in the formula's order."""


class Inputs(NamedTuple):
    """A model's data as the caller gave it. A vector is an array, a scalar or a column's name."""

    X: Any
    y: Any
    weights: Any
    frequencies: Any
    offset: Any
    extra: Mapping[str, Any]

    def by_role(self) -> dict[str, Any]:
        return dict(zip(self._fields[:-1], self, strict=False), **self.extra)

    def with_values(self, values: Sequence[Any]) -> Inputs:
        """The same roles for other values, given in the order of `by_role`."""
        return Inputs._make([*values[:5], dict(zip(self.extra, values[5:], strict=True))])

    def column_names(self) -> list[str]:
        return [vector for vector in self.by_role().values() if isinstance(vector, str)]


@dataclass(slots=True)
class VectorReader:
    """Reads the vectors that go with some opened data. A `role` is an argument's name."""

    source: Source
    data: Any
    n_rows: int

    @staticmethod
    def open(source: Source, given: Mapping[str, Any]) -> VectorReader:
        refuse_reordered(given)
        X = np.empty((len(given["y"]), 0)) if given["X"] is None and "y" in given else given["X"]
        return VectorReader(source, *source.open(X))

    def read(self, value: Any, role: str, mask: RowMask) -> Floats:
        """A finite copy of the kept rows."""
        vector = self._unchecked(value, role, mask)
        mask.refuse_missing(label(value, role), vector)
        return vector

    def weigh(self, weights: Any, frequencies: Any) -> tuple[RowMask, Floats | None, Floats | None]:
        """The rows with neither a zero weight nor a zero frequency, and their values of both."""
        mask = RowMask(self.n_rows)
        if weights is None and frequencies is None:
            return mask, None, None
        given = {"weights": weights, "frequencies": frequencies}
        vectors = {r: self._unchecked(v, r, mask) for r, v in given.items() if v is not None}
        mask = RowMask.of(self.n_rows, reduce(np.logical_and, [v != 0 for v in vectors.values()]))
        if mask.keep is not None:
            vectors = {role: vector[mask.keep] for role, vector in vectors.items()}
        for role, vector in vectors.items():
            name = label(given[role], role)
            mask.refuse_missing(name, vector)
            mask.refuse(name, "negative", vector < 0)
        mask.frequencies = vectors.get("frequencies")
        return mask, vectors.get("weights"), mask.frequencies

    def column(self, value: Any, role: str, mask: RowMask) -> Column:
        """The kept rows, of any type."""
        if isinstance(value, str):
            return self.source.column(self.data, value, mask)
        if is_scalar(value):
            return read_column(np.full(mask.n_rows, value))
        vector = _one_dimensional(value, role)
        if len(vector) != self.n_rows:
            raise ValueError(f"{role} has {len(vector)} rows, but the data has {self.n_rows}")
        return read_column(vector, mask.keep)

    def _unchecked(self, value: Any, role: str, mask: RowMask) -> Floats:
        column = self.column(value, role, mask)
        if mask.n_rows == 0:  # an empty column may have any type
            return np.empty(0)
        numbers = require_numbers(label(value, role), column)
        return np.array(_one_dimensional(numbers, role), dtype=np.float64)


def used_columns(source: Source, dispersion: Source | None) -> tuple[str, ...]:
    """Those of X. Unless they are a formula's, the dispersion's covariates are not in X."""
    if dispersion is None or dispersion.formula is None:
        return source.columns or ()
    return (*(source.columns or ()), *(dispersion.columns or ()))


def as_covariates(Z: Any) -> Any:
    """The dispersion's own table or matrix, unless its rows have no certain order."""
    return materialise(Z if isinstance(Z, Mapping) else as_sequence("dispersion", Z))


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
    if is_table(value) and len(names := (table := open_table(value)).names()) == 1:
        return table.fetch(table.labels[names[0]])
    if shape[1:] != (1,):
        raise ValueError(f"{role} must be one column, but has shape {shape}")
    return as_array(value)[:, 0]


def check_rows(
    source: Source, inputs: Inputs, reader: VectorReader
) -> tuple[dict[str, Factor], RowMask, Chunk]:
    """The factors of the rows that have weight, and a chunk with all but its columns filled in."""
    mask, weights, frequencies = reader.weigh(inputs.weights, inputs.frequencies)
    y = reader.read(inputs.y, "y", mask)
    [negative] = (y < 0).nonzero()
    chunk = Chunk(
        Columns(mask.n_rows),
        y,
        weights,
        frequencies,
        None if inputs.offset is None else reader.read(inputs.offset, "offset", mask),
        reader.n_rows - mask.n_rows,
        mask.describe(label(inputs.y, "y"), "negative", negative) if negative.size else None,
        {role: reader.read(value, role, mask) for role, value in inputs.extra.items()},
    )
    return dict(source.factors(reader.data, mask)) if mask.n_rows else {}, mask, chunk


def encode_rows(
    encoding: Encoding, factors: dict[str, Factor], mask: RowMask, chunk: Chunk
) -> Chunk:
    """Complete what `check_rows` returned."""
    return replace(chunk, columns=encoding.encode(factors.items(), mask))


Encoder = Callable[..., Chunk]  # of the items that `Reader.check` returns


@dataclass
class Reader:
    """The steps from a model's arguments to its design and rows. See also `RicherReader`."""

    source: Source
    dispersion: Source | None = None

    def check(self, inputs: Inputs) -> tuple[Any, ...]:
        return check_rows(self.source, inputs, VectorReader.open(self.source, inputs.by_role()))

    def summarise(self, checked: tuple[Any, ...]) -> Any:
        return FactorSummary.of(checked[0], checked[1].n_rows, self.source.needs_ranges)

    def design(self, inputs: Inputs, summary: Any) -> tuple[Design, Encoder]:
        design = Design.of(self.source, inputs, summary)
        return design, partial(encode_rows, design.encoding)

    @staticmethod
    def open_dispersion(source: Source, Z: Any, n_rows: int) -> Any:
        try:
            data, found = source.open(Z)
        except (TypeError, ValueError) as error:
            raise type(error)(f"in dispersion=, {error}") from None
        if found != n_rows:
            raise ValueError(f"dispersion has {found} rows, but the data has {n_rows}")
        return data


class PenalisedTerm(NamedTuple):
    """A smooth or a random intercept. Its penalties are diagonal, and 0 where a column has none."""

    term: str
    positions: NDArray[np.intp]  # in the design's names
    diagonals: Floats  # a row for each penalty

    @property
    def is_random(self) -> bool:
        return self.term.startswith("re(")


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """The coefficients of a model, and how data is turned into their columns. It holds no rows."""

    source: Source
    encoding: Encoding
    centres: Floats  # a typical value of each dense column
    response: str
    has_offset: bool
    offset_name: str | None  # the column or expression that gives new rows their offset
    has_weights: bool
    weights_name: str | None  # likewise, for their weights
    penalties: tuple[PenalisedTerm, ...] = ()
    dispersion: Design | None = None  # of log phi; its columns are `Chunk.dispersion`
    has_counts: bool = False  # whether `Chunk.extra` has "counts"
    n_clusters: int = 0  # if any, `Chunk.extra` has their numbers from 0, as "clusters"
    has_frequencies: bool = False
    frequencies_name: str | None = None

    @staticmethod
    def of(source: Source, inputs: Inputs, summary: FactorSummary) -> Design:
        """The design for a summary of all the rows."""
        if summary.n_rows == 0:
            raise ValueError(
                "phi and p cannot be estimated from no rows: the data is empty, or every row has "
                "zero weight or frequency"
            )
        encoding, offset, weights = source.encoding(summary), inputs.offset, inputs.weights
        return Design(
            source,
            encoding,
            encoding.centres(summary.means()),
            label(inputs.y, "y"),
            offset is not None,
            offset if isinstance(offset, str) else None,
            weights is not None,
            weights if isinstance(weights, str) else None,
            source.penalties(encoding),
            has_frequencies=inputs.frequencies is not None,
            frequencies_name=inputs.frequencies if isinstance(inputs.frequencies, str) else None,
        )

    @property
    def names(self) -> tuple[str, ...]:
        return self.encoding.names

    @property
    def raw_index(self) -> NDArray[np.intp]:
        """The raw column that each coefficient multiplies."""
        return self.encoding.raw_index

    @property
    def terms(self) -> dict[str, tuple[int, ...]]:
        """The positions in `names` of each term that has coefficients."""
        return self.encoding.terms

    @property
    def n_dense(self) -> int:
        return self.encoding.n_dense

    @property
    def n_sparse(self) -> int:
        return self.encoding.n_sparse

    @property
    def categories(self) -> tuple[Category, ...]:
        """One for each array of codes."""
        return self.encoding.categories

    @property
    def to_user(self) -> csr_array | None:
        """T such that the encoded columns are the user's times T, or None if they are the same."""
        return self.encoding.to_user

    @property
    def formula(self) -> str | None:
        return self.source.formula

    def __repr__(self) -> str:
        return f"<Design of {self.response!r} with {len(self.names)} coefficients>"

    def materialise(self, X: Any) -> Any:
        """New rows in a form that can be read again: a lazy frame may reorder them each time."""
        if is_plain(X) or type(X) is dict:
            return X
        dispersion = self.dispersion.source if self.dispersion else None
        return materialise(X, used_columns(self.source, dispersion))

    def encode(
        self, X: Any, offset: Any = None, mask: Keep = None, *, shifted: bool = True
    ) -> tuple[Columns, Floats | None]:
        """The columns and the offset of the new rows in `mask`; the user's own unless `shifted`."""
        if offset is None and self.has_offset:
            if self.offset_name is None:
                raise ValueError("the model was fitted with an offset, so new rows need offset=")
            offset = self.offset_name
        reader, offset, rows = self._open(X, offset, "offset", mask)
        encoding = self.encoding if shifted else self.encoding.unshifted()
        columns = encoding.encode(self.source.factors(reader.data, rows, encoding.levels), rows)
        return columns, None if offset is None else reader.read(offset, "offset", rows)

    def check_dispersion(self, Z: Any) -> None:
        """Refuse new rows' covariates of log phi that are not wanted, or their absence."""
        if self.dispersion is None and Z is not None:
            raise ValueError("the model has one phi for all rows, so it takes no dispersion=")
        if self.dispersion is not None and self.dispersion.formula is None and Z is None:
            raise ValueError("the model was fitted with dispersion=, so new rows need it too")

    def encode_dispersion(self, X: Any, Z: Any = None, mask: Keep = None) -> Columns:
        """The covariates of log phi for the new rows in `mask`. A formula finds them in X."""
        self.check_dispersion(Z)
        design = self.dispersion
        assert design is not None
        Z = X if Z is None else design.materialise(as_covariates(Z))
        reader = VectorReader.open(self.source, {"X": X, "dispersion": Z})
        data = Reader.open_dispersion(design.source, Z, reader.n_rows)
        rows, encoding = RowMask.of(reader.n_rows, mask), design.encoding
        return encoding.encode(design.source.factors(data, rows, encoding.levels), rows)

    def vector(self, X: Any, value: Any, name: str, mask: Keep = None) -> Floats:
        """An array, a scalar or a column's name as a finite vector over X's rows in `mask`."""
        reader, value, rows = self._open(X, value, name, mask)
        return reader.read(value, name, rows)

    def _open(self, X: Any, value: Any, role: str, keep: Keep) -> tuple[VectorReader, Any, RowMask]:
        value = as_sequence(role, value)
        reader = VectorReader.open(self.source, {"X": self.materialise(X), role: value})
        return reader, value, RowMask.of(reader.n_rows, keep)
