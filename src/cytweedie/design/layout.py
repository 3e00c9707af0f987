"""Where each coefficient sits among the raw columns, and the encoding of factors into them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from cytweedie.data.chunk import Columns, Floats
from cytweedie.design.blocks import Arrays, Block, joint_names
from cytweedie.design.checks import Kept, require_numbers
from cytweedie.design.values import Coded, Numbers, Values, code_objects, code_type

# The Hessian is dense: at this size it takes 800 MB, and seconds to factorise.
MAX_COEFFICIENTS = 10_000
INTERCEPT = "Intercept"

Factors = Mapping[str, Values]


@dataclass(frozen=True)
class Category:
    """What one array of codes stands for."""

    term: str
    labels: tuple[str, ...]  # of every cell, base cells included


def refuse_too_many(term: str, width: int, total: int) -> None:
    if total > MAX_COEFFICIENTS:
        raise ValueError(
            f"{term!r} needs {width:,} coefficients, and a model may have {MAX_COEFFICIENTS:,} "
            f"in all. If it holds numbers, convert it to a numeric type; if it is a category, "
            f"merge its rare levels"
        )


class Layout:
    """The coefficients of some blocks. `levels` has those of every categorical factor."""

    def __init__(
        self, blocks: Sequence[Block], levels: dict[str, list[Any]], intercept: bool
    ) -> None:
        self.blocks, self.levels, self.intercept = list(blocks), levels, intercept
        widths = [block.width for block in blocks]
        if widths:
            widest = max(widths)
            refuse_too_many(
                blocks[widths.index(widest)].term or "X", widest, intercept + sum(widths)
            )

        used = [(b, b.encoding, width) for b, width in zip(blocks, widths, strict=True) if width]
        self._dense, self._sparse, self._coded = (
            [block for block, encoding, _ in used if encoding == kind]
            for kind in ("dense", "sparse", "codes")
        )
        self.n_dense = sum([block.width for block in self._dense])
        self.n_sparse = sum([block.width for block in self._sparse])
        self.categories = tuple(map(self._category, self._coded))
        self._cells = tuple([len(category.labels) for category in self.categories])
        self._number_coefficients(used)

    def _category(self, block: Block) -> Category:
        labels = [
            [f"{c.factor}[{level}]" for level in self.levels[c.factor]] for c in block.codings
        ]
        return Category(str(block.term), tuple(joint_names(labels)))

    def _number_coefficients(self, used: list[tuple[Block, str, int]]) -> None:
        names, raw = ([INTERCEPT], [0]) if self.intercept else ([], [])
        terms: dict[str, tuple[int, ...]] = {INTERCEPT: (0,)} if self.intercept else {}
        start = {"dense": 1, "sparse": 1 + self.n_dense, "codes": 1 + self.n_dense + self.n_sparse}
        for block, encoding, width in used:
            indices = range(len(names), len(names) + width)
            names += joint_names([coding.names for coding in block.codings])
            if block.term is None:
                terms |= {names[i]: (i,) for i in indices}
            else:
                terms[block.term] = (*terms.get(block.term, ()), *indices)
            coded = encoding == "codes"
            places = block.coefficient_cells() if coded else range(width)
            raw += [start[encoding] + place for place in places]
            start[encoding] += block.n_cells if coded else width
        self.names, self.terms = tuple(names), terms
        self.raw_index: NDArray[np.intp] = np.array(raw, dtype=np.intp)

    def centres(self, means: Factors) -> Floats:
        """The dense columns at the factors' means: for a product, that is near enough its mean."""
        arrays = {name: v.matrix for name, v in means.items() if isinstance(v, Numbers)}
        return np.array([column[0] for block in self._dense for column in block.dense(arrays)])

    def encode(self, factors: Factors, kept: Kept) -> Columns:
        if kept.n_rows == 0:
            return self._no_rows()
        arrays = {name: self._array(name, values, kept) for name, values in factors.items()}
        return Columns(
            kept.n_rows,
            tuple([column for block in self._dense for column in block.dense(arrays)]),
            self._sparse_block(arrays) if self._sparse else None,
            tuple([block.codes(arrays) for block in self._coded]),
            self._cells,
        )

    def _no_rows(self) -> Columns:
        # Dense columns are float32 so that stacking them on others never widens those.
        return Columns(
            0,
            tuple(np.empty(0, dtype=np.float32) for _ in range(self.n_dense)),
            csr_array((0, self.n_sparse)) if self._sparse else None,
            tuple(np.empty(0, dtype=code_type(n_cells)) for n_cells in self._cells),
            self._cells,
        )

    def _sparse_block(self, arrays: Arrays) -> csr_array:
        parts = [block.sparse(arrays) for block in self._sparse]
        matrix = parts[0] if len(parts) == 1 else hstack(parts, format="csr")
        matrix.sum_duplicates()
        return matrix

    def _array(self, name: str, values: Values, kept: Kept) -> Any:
        if name not in self.levels:
            return values.matrix if isinstance(values, Numbers) else require_numbers(name, values)
        if isinstance(values, Numbers):  # new rows of a category whose levels are numbers
            values = code_objects(values.matrix[:, 0].tolist())
        return recode(name, values, self.levels[name], kept)


def recode(name: str, coded: Coded, levels: list[Any], kept: Kept) -> NDArray[Any]:
    """A fresh array of each row's position in `levels`."""
    dtype = code_type(len(levels))
    if coded.levels == levels:
        return coded.codes.astype(dtype)
    position = {level: i for i, level in enumerate(levels)}
    lookup = [position.get(level, -1) for level in coded.levels]
    codes = np.array(lookup, dtype=dtype).take(coded.codes)
    if -1 in lookup and (unseen := np.flatnonzero(codes < 0)).size:
        problem = f"an unseen level, such as {coded.levels[coded.codes[unseen[0]]]!r},"
        raise ValueError(kept.describe(name, problem, unseen))
    return codes
