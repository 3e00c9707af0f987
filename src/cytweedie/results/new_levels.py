"""Levels of a random term that were not seen in fitting.

Their effects are estimated as 0, with the term's variance. Rows of one new level share an effect,
so totals and simulations need the labels, which the encoded rows no longer have.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from pandas.util import hash_array
from scipy import special

from cytweedie.data.chunk import Floats
from cytweedie.design.tables import Categorical, RowMask
from cytweedie.results.prediction import Predictor
from cytweedie.solver.sums import Indices


def new_levels(rows: Predictor) -> Iterator[tuple[int, Indices, Categorical]]:
    """For each random term with new levels: its category, their rows, and those rows' labels."""
    source: Any = rows.design.source
    for k, is_new in rows.in_new_levels().items():
        if is_new.any():
            table, n_rows = source.open(rows.X)
            expression = source.expressions[rows.design.categories[k].term]
            labels = expression.evaluate(table, RowMask.of(n_rows, rows.mask))
            yield k, np.flatnonzero(is_new), labels[is_new].without_unused()


def draw_effects(rows: Predictor, seeds: Any) -> Floats:
    """A row of effects for each row of `seeds`, which has a column for each category.

    A draw is a hash of the seed and the label, so that every partition gives a level the same.
    """
    effects = np.zeros((len(seeds), len(rows.eta)))
    for k, places, labels in new_levels(rows):
        keys = hash_array(np.array(list(map(str, labels.levels)), dtype=object))
        bits = hash_array((seeds[:, k, None] ^ keys).ravel()).reshape(len(seeds), -1)
        normal = special.ndtri(((bits >> np.uint64(12)) + 0.5) / 2**52)
        effects[:, places] += np.sqrt(rows.fit.random_variances[k]) * normal[:, labels.codes]
    return effects
