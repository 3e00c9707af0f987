"""C() without dummies, and formulaic's contrasts as codings."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from scipy.sparse import csr_array

from cytweedie.design.blocks import Coding
from cytweedie.design.columns import read_column
from cytweedie.design.values import Coded


class Categorised:
    """What C(data, contrasts, levels=...) evaluates to."""

    def __init__(
        self, data: Any, contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True
    ) -> None:
        column = data if isinstance(data, Coded) else read_column(data)
        if not isinstance(column, Coded):
            codes, found = pd.factorize(column)
            column = Coded(codes, pd.Index(found).tolist())
        self.coded = replace(
            column, guessed=False, contrasts=contrasts, spans_intercept=spans_intercept
        )
        self.levels: list[Any] | None = None if levels is None else pd.Index(levels).tolist()


def to_series(column: Coded) -> pd.Series:
    """Codes as the text or categorical series that an expression expects."""
    if not column.guessed:
        return pd.Series(pd.Categorical.from_codes(column.codes, column.levels, column.declared))
    return pd.Series(pd.Series(column.levels).array.take(column.codes, allow_fill=True))


def contrast_coding(factor: str, levels: list[Any], given: Any, reduced: bool) -> Coding:
    """`given` is the second argument of C(), in any of the forms that formulaic takes."""
    if reduced and len(levels) == 1:
        return Coding(factor, (), (), 1)
    contrasts = TreatmentContrasts() if given is None else given
    if isinstance(contrasts, type):
        contrasts = contrasts()
    if not isinstance(contrasts, Contrasts):
        contrasts = CustomContrasts(contrasts)
    try:
        fields = contrasts.get_coding_column_names(levels, reduced_rank=reduced)
    except ValueError as error:
        raise ValueError(f"in {factor}: {error} They are {levels[:20]}") from None
    template = contrasts.get_factor_format(levels, reduced_rank=reduced)
    names = tuple(template.format(name=factor, field=field) for field in fields)

    matrix = csr_array(contrasts.get_coding_matrix(levels, reduced, sparse=True), dtype=np.float64)
    if matrix.shape[0] != len(levels):
        raise ValueError(f"{factor} has {len(levels)} levels, but contrasts for {matrix.shape[0]}")
    by_column = matrix.tocsc()
    one_level_each = (np.diff(by_column.indptr) == 1).all() and np.diff(matrix.indptr).max() <= 1
    if one_level_each and (matrix.data == 1).all():
        return Coding(factor, names, tuple(by_column.indices.tolist()), len(levels))
    return Coding(factor, names, (), len(levels), matrix)
