"""The coding of a category by contrasts that the formula gives, as in C(a, contr.sum)."""

from __future__ import annotations

from typing import Any

import numpy as np
from formulaic.transforms.contrasts import Contrasts, CustomContrasts
from scipy.sparse import csr_array

from cytweedie.design.encoding import Coding


def contrast_coding(factor: str, levels: list[Any], given: Any, reduced: bool) -> Coding:
    """`given` is the second argument of C(), in any of the forms that formulaic takes."""
    if reduced and len(levels) == 1:
        return Coding.treatment(factor, levels, reduced)
    contrasts = given() if isinstance(given, type) else given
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
