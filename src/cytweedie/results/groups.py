"""Sums by group, for rows in memory or in partitions, and the totals that are made of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from cytweedie.data.chunk import Floats
from cytweedie.data.pairing import column, is_dask, is_scalar, refuse_misaligned
from cytweedie.design.libraries import as_sequence
from cytweedie.design.tables import (
    Categorical,
    RowMask,
    as_categorical,
    is_table,
    open_table,
    read_column,
)
from cytweedie.display import Table
from cytweedie.errors import warn
from cytweedie.results.covariance import TOO_FEW_CLUSTERS
from cytweedie.results.prediction import NewRows, Parameters, Predictor, summing


@dataclass(frozen=True)
class GroupSums:
    """A row of sums for each group that has rows. Those of partitions add up."""

    keys: list[tuple[Any, ...]]
    sums: sparse.csr_array
    orders: list[list[Any] | None]  # for each part of a key, its levels if the user ordered them

    @staticmethod
    def of(by: Sequence[Categorical], values: Any) -> GroupSums:
        """`values` is a dense or sparse matrix."""
        group = np.zeros(values.shape[0], np.int64)
        first = np.zeros(min(len(group), 1), int)
        for key in by:
            joint = group * len(key.levels) + key.codes
            _, first, group = np.unique(joint, return_index=True, return_inverse=True)
        keys = [tuple(key.levels[key.codes[row]] for key in by) for row in first]
        orders = [key.levels if key.declared else None for key in by]
        return GroupSums(keys, _added(values, group, len(keys)), orders)

    def __add__(self, other: GroupSums) -> GroupSums:
        if not (self.keys and other.keys):
            return self if self.keys else other
        places: dict[tuple[Any, ...], int] = {}
        group = np.array([places.setdefault(key, len(places)) for key in self.keys + other.keys])
        sums = _added(sparse.vstack([self.sums, other.sums]), group, len(places))
        orders = [a if a == b else None for a, b in zip(self.orders, other.orders, strict=True)]
        return GroupSums(list(places), sums, orders)

    def in_order(self) -> GroupSums:
        ranks = [{level: k for k, level in enumerate(order or ())} for order in self.orders]

        def place(group: int) -> list[Any]:
            parts = zip(ranks, self.keys[group], strict=True)
            return [(rank.get(level, 0), isinstance(level, str), level) for rank, level in parts]

        order = sorted(range(len(self.keys)), key=place)
        return GroupSums([self.keys[k] for k in order], self.sums[order], self.orders)

    def columns(self, names: Sequence[str], figures: dict[str, Any]) -> dict[str, Any]:
        """The keys, under names that no other column has, and then the figures."""
        keys: dict[str, Any] = {} if names else {"group": ["all"]}
        for k, name in enumerate(names):
            while name in figures or name in keys:
                name += "_group"
            keys[name] = [key[k] for key in self.keys]
        return keys | figures


def _added(values: Any, group: Any, n_groups: int) -> sparse.csr_array:
    n = len(group)
    members = sparse.csc_array((np.ones(n), group, np.arange(n + 1)), (n_groups, n))
    return sparse.csr_array(members.tocsr() @ values)


def split_keys(X: Any, by: Any) -> tuple[list[str], list[Any]]:
    """The names of the groupings in `by`, and each as a column's name or as a vector."""
    if isinstance(by, Mapping):
        return list(map(str, by)), list(by.values())
    keys = [] if by is None else [by]
    if getattr(by, "ndim", 1) == 2 or hasattr(type(by), "columns"):
        if is_dask(by) or not is_table(by):
            keys = [column(by, k) for k in range(by.shape[1])]
        else:
            table = open_table(by)
            return table.names(), [table.fetch(table.labels[name]) for name in table.names()]
    elif isinstance(by, list | tuple) and _lists_keys(X, by):
        keys = list(by)
    if any(is_scalar(key) and not isinstance(key, str) for key in keys):
        raise ValueError(f"by must be a column's name, a vector or a list of them, not {by!r}")
    names = (key if isinstance(key, str) else getattr(key, "name", None) for key in keys)
    is_named = (not is_dask(key) or hasattr(type(key), "divisions") for key in keys)
    return [
        str(name) if name and named else "group"
        for name, named in zip(names, is_named, strict=True)
    ], keys


def _lists_keys(X: Any, by: Sequence[Any]) -> bool:
    """As opposed to a label for each row."""
    if not all(map(is_scalar, by)):
        return True
    if not all(isinstance(key, str) for key in by) or len(set(by)) < len(by):
        return False
    if is_dask(X):
        return not by or any(key in getattr(X, "columns", ()) for key in by)
    table = open_table(X) if is_table(X) else None
    return table is not None and (len(by) != table.n_rows or set(by) <= set(table.labels))


def read_key(rows: Predictor, key: Any) -> Categorical:
    n_rows = rows.columns.n_rows if rows.mask is None else len(rows.mask)
    if isinstance(key, str):
        if not is_table(rows.X):
            raise ValueError(f"by is {key!r}, but the columns have no names; pass the values")
        values = open_table(rows.X).read(key, rows.mask)
    else:
        refuse_misaligned({"X": rows.X, "by": (key := as_sequence("by", key))})
        if len(key) != n_rows:
            raise ValueError(f"by has {len(key)} rows, but the data has {n_rows}")
        values = read_column(key, rows.mask)
    levels = as_categorical(values)
    RowMask.of(n_rows, rows.mask).refuse_missing(key if isinstance(key, str) else "by", levels)
    return levels


def summing_by(
    fit: Parameters, new: NewRows, by: Any, *vectors: Any
) -> tuple[list[str], Callable[..., Any]]:
    """The groupings' names, and `summing` with their keys after the vectors."""
    X = new.X if is_dask(new.X) else fit.coefficients.design.materialise(new.X)
    names, keys = split_keys(X, by)
    return names, summing(fit, new._replace(X=X), *vectors, *keys)


def _total_sums(rows: Predictor, *keys: Any) -> GroupSums:
    """The total, its process variance, and its gradient in the raw coefficients."""
    by, weights = [read_key(rows, key) for key in keys], rows.exposure()
    moments = np.column_stack([weights * rows.mean(), rows.variance_of_total()])
    slopes, parts = weights * rows.mean_slope(), []
    for part in rows.slices() or [slice(0, 0)]:
        gradient = sparse.diags_array(slopes[part]) @ rows.matrix(part)
        values = sparse.hstack([sparse.csr_array(moments[part]), gradient], format="csr")
        parts.append(GroupSums.of([key[part] for key in by], values))
    while len(parts) > 1:  # in pairs, so that many groups are not copied many times
        parts = [sum(parts[k + 1 : k + 2], parts[k]) for k in range(0, len(parts), 2)]
    return parts[0]


def _new_level_sums(rows: Predictor, *keys: Any) -> GroupSums:
    """By group, random term and new level: what an effect of one deviation adds to the total."""
    from cytweedie.results.new_levels import new_levels

    by, slopes = [read_key(rows, key) for key in keys], rows.exposure() * rows.mean_slope()
    total = GroupSums([], sparse.csr_array((0, 1)), [])
    for k, places, labels in new_levels(rows):
        term = Categorical(np.zeros(len(places), int), [k])
        moves = np.sqrt(rows.fit.random_variances[k]) * slopes[places, None]
        total += GroupSums.of([*(key[places] for key in by), term, labels], moves)
    return total


def totals(fit: Parameters, new: NewRows, by: Any) -> Table:
    """By the delta method: the estimate's variance is g' cov g, with g the total's gradient."""
    names, add_up = summing_by(fit, new, by)
    groups = add_up(_total_sums).in_order()
    sums = groups.sums if names or groups.keys else sparse.csr_array((1, groups.sums.shape[1]))
    total, process = sums[:, :2].toarray().T
    estimation: Floats = fit.covariance.variances_of_sums(sums[:, 2:])
    if fit.covariance.shortfall is not None and np.isnan(estimation).any():
        warn([f"The errors of some totals are NaN: {TOO_FEW_CLUSTERS}."])
    if any(fit.random_variances.values()):
        new, places = add_up(_new_level_sums), {key: k for k, key in enumerate(groups.keys)}
        owners = np.array([places[key[:-2]] for key in new.keys], int)
        estimation += np.bincount(owners, new.sums.toarray()[:, 0] ** 2, len(estimation))
    se, prediction_se = np.sqrt(estimation), np.sqrt(estimation + process)
    table = Table(groups.columns(names, {"total": total, "se": se, "prediction_se": prediction_se}))
    table.n_keys = max(len(names), 1)
    table.errors = {"total": se, "se": se, "prediction_se": prediction_se}
    return table
