"""A design: all that is needed to encode new rows as the training rows were encoded."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cytweedie.data.chunk import Columns, Floats
from cytweedie.data.pairing import refuse_misaligned
from cytweedie.design.blocks import Block, Coding
from cytweedie.design.checks import Kept
from cytweedie.design.layout import Category, Layout
from cytweedie.design.serial import from_json, to_json
from cytweedie.design.sources import MatrixSource, Source, TableSource
from cytweedie.design.vectors import Vectors


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """The coefficients of a model, and how data is turned into their columns. It holds no rows."""

    source: Source
    layout: Layout
    centres: Floats  # a typical value of each dense column
    response: str
    has_offset: bool
    offset_name: str | None  # the column or expression that gives new rows their offset
    weights_name: str | None  # likewise, for their residuals
    has_weights: bool = False
    to_user = None

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.names

    @property
    def raw_index(self) -> NDArray[np.intp]:
        """The raw column that each coefficient multiplies."""
        return self.layout.raw_index

    @property
    def terms(self) -> dict[str, tuple[int, ...]]:
        """The positions in `names` of each term that has coefficients."""
        return self.layout.terms

    @property
    def n_dense(self) -> int:
        return self.layout.n_dense

    @property
    def n_sparse(self) -> int:
        return self.layout.n_sparse

    @property
    def categories(self) -> tuple[Category, ...]:
        """One for each array of codes."""
        return self.layout.categories

    @property
    def formula(self) -> str | None:
        return self.source.formula

    def __repr__(self) -> str:
        return f"<Design of {self.response!r} with {len(self.names)} coefficients>"

    def encode(
        self, X: Any, offset: Any = None, shifted: bool = True
    ) -> tuple[Columns, Floats | None]:
        """The columns and the offset of new rows."""
        if offset is None and self.has_offset:
            if self.offset_name is None:
                raise ValueError("the model was fitted with an offset, so new rows need offset=")
            offset = self.offset_name
        vectors, kept = self._open(X, offset, "offset")
        factors = self.source.factors(vectors.data, kept) if kept.n_rows else {}
        columns = self.layout.encode(factors, kept)
        return columns, None if offset is None else vectors.read(offset, "offset", kept)

    def vector(self, X: Any, value: Any, name: str) -> Floats:
        """An array, a scalar or a column's name as a finite vector with X's length."""
        vectors, kept = self._open(X, value, name)
        return vectors.read(value, name, kept)

    def _open(self, X: Any, value: Any, role: str) -> tuple[Vectors, Kept]:
        refuse_misaligned({"X": X, role: value})
        data, n_rows = self.source.open(X)
        return Vectors(self.source, data, n_rows), Kept(n_rows)

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON, from which `from_dict` rebuilds the design."""
        layout = self.layout
        fields = vars(self) | {"layout": [layout.blocks, layout.levels, layout.intercept]}
        classes = _saved_classes(self.formula)
        return {"formula": self.formula} | {k: to_json(v, classes) for k, v in fields.items()}

    @classmethod
    def from_dict(cls, d: dict[str, Any]) -> Design:
        classes = _saved_classes(d["formula"])
        fields = {k: from_json(v, classes) for k, v in d.items() if k != "formula"}
        fields["layout"] = Layout(*fields["layout"])
        return cls(**fields)


def _saved_classes(formula: str | None) -> dict[str, type]:
    classes: list[type] = [Block, Coding, MatrixSource, TableSource]
    if formula is not None:
        from cytweedie.design.formula import SAVED_CLASSES

        classes += SAVED_CLASSES
    return {cls.__name__: cls for cls in classes}
