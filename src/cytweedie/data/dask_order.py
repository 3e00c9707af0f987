"""What can be proved about the order of a Dask collection's rows.

After a shuffle (a merge, a sort, a new index) the order within a partition may differ each time
it is computed. Dask's optimiser also gives each column a shuffle of its own if it can. So
arguments are aligned only if they come from no shuffle, or from the very same tasks.

Dask has no public view of this. Every name of its internals that we rely on is in this file, but
for `pairing.empty_like`.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from cytweedie.errors import require

dask = require("dask", "dask")

# For `map_partitions`: pass the partitions on with no alignment and no check of the result.
AS_THEY_ARE = {"enforce_metadata": False, "align_dataframes": False, "transform_divisions": False}
# The tasks that send rows to new partitions: on disk, between workers, and in the graph itself.
_SHUFFLE = re.compile(
    "zpartd|shuffle-transfer|hash-join-transfer|(task|simple)shuffle|broadcastjoin"
)


def shuffles(collection: Any) -> frozenset[str]:
    """The names of the shuffles among a collection's tasks."""
    graph = collection.__dask_graph__()
    layers = getattr(graph, "layers", None)  # those that are not written out are element-wise
    layers = [graph] if layers is None else [x for x in layers.values() if x.is_materialized()]
    names = {key[0] if isinstance(key, tuple) else key for layer in layers for key in layer}
    return frozenset(name for name in map(str, names) if _SHUFFLE.match(name))


def persisted(frame: Any) -> frozenset[str]:
    """The names of the results of `persist()` that a frame is made from. They have no history."""
    from dask.dataframe.dask_expr.io import FromGraph

    sources = frame.expr.find_operations(FromGraph)
    # A frame from a Dask array is such a node too, but it keeps its tasks.
    return frozenset(x._name for x in sources if not x._name.startswith("from-dask-array"))


def proved_by_labels(frame: Any, name: str) -> Any:
    """A persisted frame, made to refuse unless its index is sorted and names every row."""
    root = _lineage(frame.expr)[-1]
    if not root.known_divisions:
        raise _persisted_apart(name)
    return _guarded(frame, root, _refuse_repeated_labels, name)


def _refuse_repeated_labels(partition: Any, name: str) -> Any:
    if partition.index.has_duplicates:
        raise _persisted_apart(name)
    return partition


def _persisted_apart(name: str) -> ValueError:
    return ValueError(
        f"{name!r} was persisted apart from the other arguments, and its index does not identify "
        f"its rows. After a merge or a sort each persist() or compute() can put them in another "
        f"order, so they cannot be paired. Call persist() on one frame that has all the columns"
    )


def origin(frame: Any) -> str:
    """A name shared by the frames whose partitions come one for one from the same partitions."""
    return _lineage(frame.expr)[-1]._name


def _lineage(expr: Any) -> list[Any]:
    """`expr`, and its ancestors for as long as each step works on one partition at a time."""
    chain = [expr]
    while parents := _parents(chain[-1]):
        # Counting partitions can start a computation, so do it only to tell a frame from a
        # table of another origin that is broadcast to it.
        if len(parents) > 1 and len({_first_origin(parent) for parent in parents}) > 1:
            parents.sort(key=lambda parent: -parent.npartitions)
        chain.append(parents[0])
    return chain


def _first_origin(expr: Any) -> str:
    while parents := _parents(expr):
        expr = parents[0]
    return expr._name


def _parents(expr: Any) -> list[Any]:
    """The frames that a step reads one partition at a time; none for any other kind of step."""
    from dask.dataframe.dask_expr._expr import Blockwise, _DelayedExpr
    from dask.dataframe.dask_expr.io import IO

    if not isinstance(expr, Blockwise) or isinstance(expr, IO):
        return []
    return [e for e in expr.dependencies() if not isinstance(e, _DelayedExpr) and e.ndim]


def _collection(expr: Any) -> Any:
    from dask.dataframe.dask_expr import new_collection

    return new_collection(expr)


def _guarded(frame: Any, node: Any, function: Any, *args: Any) -> Any:
    """`frame`, with `function` applied to each partition of its ancestor `node`."""
    guard = _collection(node).map_partitions(function, *args, meta=node._meta, **AS_THEY_ARE)
    return _collection(frame.expr.substitute(node, guard.expr))


def pinned(frame: Any) -> Any:
    """`frame`, with an origin that the optimiser cannot split, since it cannot see past `_pin`."""
    frame = _past_categorize(frame, _lineage(frame.expr))
    return _guarded(frame, _lineage(frame.expr)[-1], _pin)


def _past_categorize(frame: Any, ancestors: Iterable[Any]) -> Any:
    """Dask's optimiser raises KeyError when it moves a choice of columns before `categorize`."""
    for node in ancestors:
        if type(node).__name__ == "Categorize":
            frame = _guarded(frame, node, _pin)
    return frame


def computed(scalar: Any) -> Any:
    """The value of a lazy scalar."""
    is_of_frame = hasattr(type(scalar), "divisions")
    return (_past_categorize(scalar, scalar.expr.walk()) if is_of_frame else scalar).compute()


def _pin(partition: Any) -> Any:
    return partition


def pieces(frames: Sequence[Any]) -> list[Any]:
    """The delayed partitions of frames of one origin, as tuples if there are several frames.

    They are simplified, so that only the columns in use are read. They are not tuned, which would
    merge partitions by a factor that depends on those columns.
    """
    with dask.config.set({"optimization.tune.active": False}):
        return _zipped(frames).to_delayed(optimize_graph=False)


def _zipped(frames: Sequence[Any]) -> Any:
    frames = [_past_categorize(frame, frame.expr.walk()) for frame in frames]
    if len(frames) == 1:
        return frames[0].simplify()
    together = _zip(frames)
    if len({_lineage(part)[-1]._name for part in together.expr.dependencies()}) == 1:
        return together
    return _zip(list(map(pinned, frames))) if shuffles(together) else together


def _zip(frames: Sequence[Any]) -> Any:
    first, *others = frames
    return first.map_partitions(_as_tuple, *others, meta=first._meta, **AS_THEY_ARE).simplify()


def _as_tuple(*pieces: Any) -> tuple[Any, ...]:
    return pieces


def without_ties(frames: Sequence[Any]) -> list[Any] | None:
    """Frames whose origin is a sort, made to refuse tied keys, so that their order is fixed."""
    from dask.dataframe.dask_expr._shuffle import SetIndex, SortValues

    root = _lineage(frames[0].expr)[-1]
    # After an earlier shuffle, the keys themselves could depend on the order.
    if not isinstance(root, SetIndex | SortValues) or shuffles(_collection(root.frame)):
        return None
    by = root.by if isinstance(root, SortValues) else None
    return [_guarded(frame, root, _refuse_ties, by) for frame in frames]


def _refuse_ties(partition: Any, by: list[Any] | None) -> Any:
    if (partition.index if by is None else partition[by]).duplicated().any():
        raise unproved(f"{'the index' if by is None else by} has ties, and the rows sorted by it")
    return partition


def unproved(what: str) -> ValueError:
    return ValueError(
        f"{what} went through a Dask shuffle (a merge, sort or set_index) that the other arguments "
        f"do not share. The order of its rows can change each time, so they cannot be paired. Pass "
        f"columns of one Dask frame, or call persist() on the frame before taking anything from it"
    )


def was_sorted_on_entry(frame: Any) -> bool:
    """Whether `from_pandas` changed the order of the rows, as it does for an unsorted index."""
    from dask.dataframe.dask_expr.io import FromPandas

    sources = frame.expr.find_operations(FromPandas)
    return any(source.frame is not source.operand("frame") for source in sources)


def was_in_memory(array: Any) -> bool:
    """Whether a Dask array comes from `from_array` alone, and so from no frame."""
    roots = [name for name, parents in array.dask.dependencies.items() if not parents]
    return all(name.startswith(("array-", "original-array-")) for name in roots)


def as_columns(array: Any, frames: Sequence[Any]) -> Any:
    """The columns whose `to_dask_array()` is `array`, if the frames have them; or else `array`.

    The labels in the array's tasks are only guesses. Dask names a collection by a hash of its
    recipe, so a guess that gives the same name is right.
    """
    tasks = [task for key, task in array.dask.items() if isinstance(key, tuple) and key[1:] == (0,)]
    found = [x for task in tasks for x in _literals(task) if isinstance(x, str | int | list)]
    guesses = list({repr(guess): guess for guess in found}.values())
    for expr in {e._name: e for frame in frames for e in _lineage(_unpinned(frame.expr))}.values():
        frame = _collection(expr)
        labels = list(frame.columns) if frame.ndim == 2 else []
        choices = [g for g in guesses if all(x in labels for x in (g if type(g) is list else [g]))]
        for choice in [frame, *(frame[guess] for guess in choices if guess != [])]:
            if choice._meta.shape[1:] == array.shape[1:] and _array_name(choice) == array.name:
                return choice
    return array


def _array_name(frame: Any) -> str | None:
    # A column of an extension type would warn here that it is converted to objects.
    with warnings.catch_warnings(action="ignore"):
        return getattr(frame.values, "name", None)


def _unpinned(expr: Any) -> Any:
    for node in _lineage(expr):
        if "func" in node._parameters and node.operand("func") is _pin:
            return _unpinned(expr.substitute(node, node.frame))
    return expr


def _literals(task: Any) -> Iterator[Any]:
    from dask.task_spec import DataNode, Task

    if isinstance(task, Task | dict):
        for part in task.values() if isinstance(task, dict) else task.args:
            yield from _literals(part)
    else:
        yield task.value if isinstance(task, DataNode) else task
