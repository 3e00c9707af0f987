"""A design: all that is needed to encode new rows as the training rows were encoded.

The steps from a caller's arguments to a chunk are here too. A Dask partition takes the same ones.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cytweedie.data.chunk import Chunk, Columns, Floats
from cytweedie.data.pairing import is_scalar
from cytweedie.design.encoding import Category, Encoding, FactorSummary, recode
from cytweedie.design.libraries import as_sequence, materialise
from cytweedie.design.tables import (
    Categorical,
    Column,
    Factor,
    Keep,
    NamedFactors,
    RowMask,
    as_array,
    as_categorical,
    check_pairing,
    is_plain,
    is_table,
    open_table,
    read_column,
    require_numbers,
)

LOG_PHI = "log phi"  # the response of the dispersion's design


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
    # Further vectors, and the dispersion's own table or matrix. Their rows are paired, and left
    # out, by the same rules. `Reader` gives "dispersion", "counts" and "clusters" their meanings.
    extra: Mapping[str, Any]

    def by_role(self) -> dict[str, Any]:
        return dict(zip(self._fields[:-1], self, strict=False), **self.extra)

    def with_values(self, values: Sequence[Any]) -> Inputs:
        """The same roles for other values, given in the order of `by_role`."""
        X, y, weights, frequencies, offset, *extra = values
        return Inputs(X, y, weights, frequencies, offset, dict(zip(self.extra, extra, strict=True)))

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
        check_pairing(given)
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

    def open_dispersion(self, source: Source, Z: Any) -> Any:
        """The covariates of log phi for the same rows, as their own source takes them."""
        try:
            data, n_rows = source.open(Z)
        except (TypeError, ValueError) as error:
            raise type(error)(f"in dispersion=, {error}") from None
        if n_rows != self.n_rows:
            raise ValueError(f"dispersion has {n_rows} rows, but the data has {self.n_rows}")
        return data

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


def column_name(value: Any) -> str | None:
    """That of a vector which was given by name."""
    return value if isinstance(value, str) else None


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


@dataclass(slots=True)
class RowSummary:
    """All that a design needs to know of the rows. Summaries of partitions add up."""

    mean: FactorSummary
    dispersion: FactorSummary
    clusters: list[Any]  # their labels, in order of appearance

    def __add__(self, other: RowSummary) -> RowSummary:
        clusters = list(dict.fromkeys(self.clusters + other.clusters))
        return RowSummary(self.mean + other.mean, self.dispersion + other.dispersion, clusters)


@dataclass(slots=True)
class CheckedRows:
    """The rows that have weight, read and checked. Encoding them waits for all rows' levels."""

    mask: RowMask
    vectors: Chunk  # with no columns yet
    mean: dict[str, Factor]
    dispersion: dict[str, Factor]
    clusters: Categorical | None

    def encode(self, design: Design, clusters: list[Any]) -> Chunk:
        """`clusters` has the labels of all partitions."""
        mask = self.mask
        fields: dict[str, Any] = {"columns": design.encoding.encode(self.mean.items(), mask)}
        if design.dispersion is not None:
            fields["dispersion"] = design.dispersion.encoding.encode(self.dispersion.items(), mask)
        if self.clusters is not None:
            codes = recode("clusters", self.clusters, clusters, mask).astype(np.float64)
            fields["extra"] = {**self.vectors.extra, "clusters": codes}
        return replace(self.vectors, **fields)


class Reader(NamedTuple):
    """The steps from a model's arguments to its design: check, summarise, design."""

    mean: Source
    dispersion: Source | None

    def check(self, inputs: Inputs) -> CheckedRows:
        reader, extra = VectorReader.open(self.mean, inputs.by_role()), dict(inputs.extra)
        Z, labels = extra.pop("dispersion", inputs.X), extra.pop("clusters", None)
        mask, weights, frequencies = reader.weigh(inputs.weights, inputs.frequencies)
        y, response = reader.read(inputs.y, "y", mask), label(inputs.y, "y")
        [negative] = (y < 0).nonzero()
        vectors = Chunk(
            Columns(mask.n_rows),
            y,
            weights,
            frequencies,
            None if inputs.offset is None else reader.read(inputs.offset, "offset", mask),
            reader.n_rows - mask.n_rows,
            mask.describe(response, "negative", negative) if negative.size else None,
            {role: reader.read(value, role, mask) for role, value in extra.items()},
        )
        mean = dict(self.mean.factors(reader.data, mask)) if mask.n_rows else {}
        if "counts" in extra:
            _check_counts(vectors, mask, label(extra["counts"], "counts"), response)
        dispersion, clusters = {}, None
        if self.dispersion is not None:
            data = reader.open_dispersion(self.dispersion, Z)
            dispersion = dict(self.dispersion.factors(data, mask)) if mask.n_rows else {}
        if labels is not None:
            column = reader.column(labels, "clusters", mask)
            mask.refuse_missing(label(labels, "clusters"), column)
            clusters = as_categorical(column).without_unused()
        return CheckedRows(mask, vectors, mean, dispersion, clusters)

    def summarise(self, rows: CheckedRows) -> RowSummary:
        n_rows, ranges = rows.mask.n_rows, bool(self.dispersion and self.dispersion.needs_ranges)
        return RowSummary(
            FactorSummary.of(rows.mean, n_rows, self.mean.needs_ranges),
            FactorSummary.of(rows.dispersion, n_rows, ranges),
            [] if rows.clusters is None else rows.clusters.levels,
        )

    def design(self, inputs: Inputs, summary: RowSummary) -> Design:
        """`summary` is of all the rows."""
        if summary.mean.n_rows == 0:
            raise ValueError(
                "phi and p cannot be estimated from no rows: the data is empty, or every row has "
                "zero weight or frequency"
            )
        if len(summary.clusters) == 1:
            raise ValueError(
                "every row is in the same cluster, so nothing shows how clusters vary; give "
                "clusters= a column with several values, or leave it out"
            )
        encoding, dispersion = self.mean.encoding(summary.mean), None
        if self.dispersion is not None:
            of_phi = self.dispersion.encoding(summary.dispersion)
            if not of_phi.names:
                raise ValueError("the dispersion formula has no terms; a constant phi is '~ 1'")
            centres = of_phi.centres(summary.dispersion.means())
            dispersion = Design(self.dispersion, of_phi, centres, LOG_PHI)
        return Design(
            self.mean,
            encoding,
            encoding.centres(summary.mean.means()),
            label(inputs.y, "y"),
            has_offset=inputs.offset is not None,
            offset_name=column_name(inputs.offset),
            has_weights=inputs.weights is not None,
            weights_name=column_name(inputs.weights),
            has_frequencies=inputs.frequencies is not None,
            frequencies_name=column_name(inputs.frequencies),
            penalties=self.mean.penalties(encoding),
            dispersion=dispersion,
            has_counts="counts" in inputs.extra,
            n_clusters=len(summary.clusters),
        )


def _check_counts(chunk: Chunk, mask: RowMask, name: str, response: str) -> None:
    counts = chunk.extra["counts"]
    mask.refuse(name, "negative", counts < 0)
    mask.refuse(name, "not a whole number", counts != np.rint(counts))
    mask.refuse(name, f"0, although {response!r} is positive,", (counts == 0) & (chunk.y > 0))
    mask.refuse(name, f"positive, although {response!r} is 0,", (counts > 0) & (chunk.y == 0))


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
    has_offset: bool = False
    offset_name: str | None = None  # the column or expression that gives new rows their offset
    has_weights: bool = False
    weights_name: str | None = None  # likewise, for their weights
    has_frequencies: bool = False
    frequencies_name: str | None = None
    penalties: tuple[PenalisedTerm, ...] = ()
    dispersion: Design | None = None  # of log phi; its columns are `Chunk.dispersion`
    has_counts: bool = False  # whether `Chunk.extra` has "counts"
    n_clusters: int = 0  # if any, `Chunk.extra` has their numbers from 0, as "clusters"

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
    def testable_terms(self) -> list[str]:
        """All but the intercept, which comes first."""
        return list(self.terms)[self.encoding.intercept :]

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
        data = reader.open_dispersion(design.source, Z)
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
