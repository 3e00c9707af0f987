"""Find out whether an expression beyond the allow-list gives a row a value that depends on others.

Its text is searched for summaries of a column, and then it is tried on the rows in other company.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cytweedie.design.tables import Categorical, Column, Numeric

# Trials can miss these: `x.fillna(x.mean())` changes nothing until a value is missing.
_WITH_AXIS = """mean median std var sem min max sum prod mode average nanmean nanmedian nanstd
    nanmin nanmax nansum cumsum cumprod cummax cummin rank ffill bfill interpolate unique nunique
    value_counts duplicated""".split()  # noqa: SIM905
_ALWAYS = """quantile percentile nanquantile nanpercentile qcut groupby rolling expanding ewm shift
    lag pct_change""".split()  # noqa: SIM905

_COMPANY = 256  # rows in a trial: an odd one out is beyond the 99.5% quantile, and has z = 16
_AT_RANDOM = 4  # rows tried alone, besides the extreme ones; a choice, as each costs an evaluation


def summarises_a_column(node: ast.AST, columns: Collection[str]) -> bool:
    """Whether the text calls the likes of `mean` on a column, other than to set up a transform."""
    if isinstance(node, ast.Lambda):
        return False
    children: Iterable[ast.AST] = ast.iter_child_nodes(node)
    if isinstance(node, ast.Call):
        *owner, name = ast.unparse(node.func).split(".")
        options = {keyword.arg for keyword in node.keywords}
        if "_state" in options or name in ("C", "factor"):  # which remember their other arguments
            children = node.args[: 2 if name == "te()" else 1]
        is_function = name == "lag" or owner in (["np"], ["pd"])
        subject, *rest = [*node.args, None] if is_function else [node.func, *node.args, None]
        whole = name in _ALWAYS or (name in _WITH_AXIS and rest == [None])
        if whole and subject and (owner or is_function) and "axis" not in options:
            names = {n.id for n in ast.walk(subject) if isinstance(n, ast.Name)}
            if names & set(columns):
                return True
    return any(summarises_a_column(child, columns) for child in children)


def changes_with_company(
    evaluate: Callable[[NDArray[np.intp]], Column | Numeric],
    columns: Iterable[Column],
    whole: Column | Numeric,
) -> bool:
    """Whether `evaluate(rows)` ever differs from those rows of `whole`, its value on all rows."""
    expected = _rows_of(whole)
    for rows in _trials([*columns, expected], len(expected)):
        try:
            if not _same(_rows_of(evaluate(rows)), expected[rows]):
                return True
        except ValueError:  # it worked on all the rows
            return True
    return False


def _rows_of(value: Column | Numeric) -> Column:
    return value.matrix if isinstance(value, Numeric) else value


def _trials(columns: list[Column], n_rows: int) -> Iterator[NDArray[np.intp]]:
    """A shuffled sample; rows alone; and each extreme row in a crowd of copies of its opposite."""
    rng = np.random.default_rng(0)
    sample = rng.choice(n_rows, min(n_rows, _COMPANY), replace=False)
    yield sample
    pairs = {pair for column in columns for pair in _opposites(column)}
    for row in {0, n_rows - 1, *sample[:_AT_RANDOM], *(row for pair in pairs for row in pair)}:
        yield np.array([row])
    for first, second in pairs:
        yield np.array([first] * _COMPANY + [second])
        yield np.array([second] * _COMPANY + [first])


def _opposites(column: Column) -> Iterator[tuple[int, int]]:
    """Rows with the least and the greatest value, or level's count; and with and without a gap."""
    if isinstance(column, Categorical):
        gaps, size = column.codes < 0, np.bincount(column.codes + 1)[column.codes + 1]
    else:
        size = column if column.ndim == 1 else column[:, 0]
        gaps = np.asarray(size != size)
    present = np.flatnonzero(~gaps)
    if len(present):
        yield present[size[present].argmin()], present[size[present].argmax()]
        if gaps.any():
            yield present[0], int(gaps.argmax())


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, Categorical) and isinstance(second, Categorical):
        first, second = ([[*c.levels, None][k] for k in c.codes.tolist()] for c in (first, second))
        return first == second
    if type(first) is not type(second) or first.shape != second.shape:
        return False
    if second.dtype.kind != "f":
        return bool(np.all(first == second))
    # Vectorised functions and matrix products round a little differently at other lengths. The
    # factor is a choice that leaves room for that, and still compares 12 digits of a double.
    slack = 1000 * np.finfo(second.dtype).eps
    size = np.abs(second[np.isfinite(second)]).max(initial=0)
    return np.allclose(first, second, rtol=0, atol=slack * size, equal_nan=True)
