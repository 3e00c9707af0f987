"""Dask plumbing: aligned partitions, tasks that name their partition, and an ordered reduction."""

from __future__ import annotations

import functools
import itertools
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cytweedie._kernels.threads import single_thread
from cytweedie.data import dask_order as order
from cytweedie.data.pairing import (
    axis_labels,
    is_dask,
    is_dask_frame,
    is_pandas,
    is_scalar,
    refuse_misaligned,
)
from cytweedie.errors import in_partition, require

dask = require("dask", "dask")
da = require("dask.array", "dask")

Delayed = Any


class Task:
    """`function(*parts, *args)` on one thread, since Dask already runs a task on each core.

    However many tasks are made of it, the function and its arguments enter the graph once.
    """

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._name = getattr(function, "__name__", "task").strip("_<>")
        self._shared = dask.delayed(Call(function, args), traverse=False)

    def __call__(self, *parts: Any) -> Delayed:
        return dask.delayed(_run)(self._shared, *parts, dask_key_name=self._key())

    def on_each(self, partitions: Sequence[Delayed]) -> list[Delayed]:
        """Tasks for `function(index, partition, *args)`, whose errors give the index."""
        run = dask.delayed(run_on_partition)
        return [
            run(self._shared, *each, dask_key_name=self._key()) for each in enumerate(partitions)
        ]

    def _key(self) -> str:
        # Dask groups tasks by name, both to schedule them and on its dashboard.
        return f"{self._name}-{uuid.uuid4().hex}"


class Call:
    """Opaque to Dask, which would look for keys and tasks inside a tuple or a dataclass."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.function, self.args = function, args


def _run(call: Call, *parts: Any) -> Any:
    with single_thread():
        return call.function(*parts, *call.args)


def run_on_partition(call: Call, index: int, partition: Any) -> Any:
    try:
        return _run(call, index, partition)
    except ValueError as error:
        if type(error) is not ValueError:
            raise
        raise ValueError(in_partition(str(error), index)) from error


def tree_reduce(
    items: Sequence[Delayed], combine: Callable[[Any, Any], Any], fan_in: int = 8
) -> Delayed:
    """Neighbours are combined first, so the result does not depend on the order tasks run in."""
    task = Task(_fold, combine)
    while len(items) > 1:
        items = [task(items[i : i + fan_in]) for i in range(0, len(items), fan_in)]
    return items[0]


def _fold(items: Sequence[Any], combine: Callable[[Any, Any], Any]) -> Any:
    return functools.reduce(combine, items)


class CutApart(ValueError):
    """The pieces of one partition have different lengths."""


@dataclass(frozen=True)
class Partitions:
    """Several collections cut at the same rows."""

    parts: list[Delayed]  # each is a tuple with a piece of every collection
    lengths: tuple[float, ...]  # NaN where unknown
    passes: int  # 1 if the lengths had to be counted
    # If the rows are those of one shuffled frame: its columns, and what makes a part of theirs.
    shuffled: tuple[Sequence[Any], Callable[..., tuple[Any, ...]]] | None = None


@dataclass(frozen=True)
class _Group:
    """Arguments that are cut alike by nature: frames of one origin, or else a single argument."""

    values: dict[int, Any]  # by position among the arguments
    pieces: Sequence[Delayed] = ()  # tuples, if there are several values; none if in memory
    lengths: tuple[Any, ...] = ()
    shuffles: frozenset[str] = frozenset()

    @staticmethod
    def of(values: dict[int, Any]) -> _Group:
        first, *_ = values.values()
        if not is_dask(first):
            return _Group(values, lengths=(len(first),))
        if is_dask_frame(first):
            pieces = order.pieces(list(values.values()))
            return _Group(values, pieces, (np.nan,) * len(pieces), order.shuffles(pieces[0]))
        whole_rows = first.rechunk(dict.fromkeys(range(1, first.ndim), -1))
        pieces = list(whole_rows.to_delayed().ravel())
        return _Group(values, pieces, first.chunks[0], order.shuffles(first))

    @property
    def first(self) -> Any:
        return next(iter(self.values.values()))

    @property
    def is_frame(self) -> bool:
        return is_dask_frame(self.first)

    @property
    def is_labelled(self) -> bool:
        return self.is_frame or next(iter(axis_labels(self.first)), None) is not None


def partition(values: Sequence[Any], names: Sequence[str] = (), trust: bool = False) -> Partitions:
    """Cut collections and in-memory vectors like the first collection; repeat names and scalars.

    This is `pairing`'s rule on Dask. `names` are for messages. With `trust`, arrays of unknown
    lengths are not counted if they have equally many blocks: a part raises `CutApart` if need be.
    """
    values = computed_scalars(values)
    names = [*names, *map(_name, values[len(names) :], itertools.count(len(names)))]
    sized = {i: value for i, value in enumerate(values) if not is_scalar(value)}
    if not any(map(is_dask, sized.values())) or (0 in sized and not is_dask(sized[0])):
        raise TypeError("X must be a Dask collection if the response or any other vector is one")
    groups = _in_one_order(sized, names)
    groups.sort(key=lambda group: not group.pieces)
    passes = 0
    if not _cut_alike(groups, trust):
        passes = int(any(np.isnan(group.lengths).any() for group in groups))
        lead, *others = _counted(groups, names)
        groups = [lead, *(_recut(group, lead.lengths) for group in others)]

    places = [i for group in groups for i in group.values]
    constants = [None if i in sized else value for i, value in enumerate(values)]
    gather = functools.partial(_gather, places, constants, names)
    task = Task(_gather_groups, gather)
    rows = zip(*(group.pieces for group in groups), strict=True)
    parts = [task(i, list(pieces)) for i, pieces in enumerate(rows)]
    lead = groups[0]
    is_shuffled = len(groups) == 1 and lead.is_frame and lead.shuffles
    shuffled = (list(lead.values.values()), gather) if is_shuffled else None
    return Partitions(parts, lead.lengths, passes, shuffled)


def computed_scalars(values: Sequence[Any]) -> list[Any]:
    """The values, with the likes of `frame.y.mean()` computed once and for all."""
    pending = {
        i: value
        for i, value in enumerate(values)
        if is_dask(value)
        and not (is_dask_frame(value) or (isinstance(value, da.Array) and value.ndim))
    }
    computed = {i: order.computed(value) for i, value in pending.items()}
    return [computed.get(i, value) for i, value in enumerate(values)]


def _name(value: Any, position: int) -> str:
    name = value.name if hasattr(type(value), "to_frame") else None
    return name if isinstance(name, str) else f"argument {position + 1}" if position else "X"


def _grouped(sized: dict[int, Any]) -> list[_Group]:
    groups: dict[Any, dict[int, Any]] = {}
    for i, value in sized.items():
        groups.setdefault(order.origin(value) if is_dask_frame(value) else i, {})[i] = value
    return list(map(_Group.of, groups.values()))


def _in_one_order(sized: dict[int, Any], names: Sequence[str]) -> list[_Group]:
    """The values in groups that share their shuffles or can do without. Otherwise this raises."""
    sized = sized | _persisted_apart(sized, names)
    groups = _grouped(sized)
    if len({group.shuffles for group in groups}) > 1:
        frames = list(filter(is_dask_frame, sized.values()))
        arrays = {
            i: order.as_columns(v, frames) for i, v in sized.items() if isinstance(v, da.Array)
        }
        groups = _grouped(sized | arrays)
    if len({group.shuffles for group in groups}) > 1:
        groups = [_in_fixed_order(group, names) if group.shuffles else group for group in groups]
    unlabelled = [
        group
        for group in groups
        if not group.is_labelled and (not group.pieces or order.was_in_memory(group.first))
    ]
    if unlabelled and any(g.is_frame and order.was_sorted_on_entry(g.first) for g in groups):
        name = names[min(unlabelled[0].values)]
        raise ValueError(
            f"from_pandas sorted the frame by its index, and {name!r} has no labels to show which "
            f"order it is in. Make it a column of the frame, or call from_pandas with sort=False"
        )
    return groups


def _persisted_apart(sized: dict[int, Any], names: Sequence[str]) -> dict[int, Any]:
    """Frames that may each have had a shuffle of their own, with a check on their labels."""
    sources = {i: order.persisted(value) for i, value in sized.items() if is_dask_frame(value)}
    sources = {i: each for i, each in sources.items() if each}
    # Repeated labels are what `compute()` leaves after a merge.
    was_computed = any(is_pandas(v) and v.index.has_duplicates for v in sized.values())
    n_orders = min(len(set(sources.values())), len({order.origin(sized[i]) for i in sources}))
    if n_orders + was_computed < 2:
        return {}
    return {i: order.proved_by_labels(sized[i], names[i]) for i in sources}


def _in_fixed_order(group: _Group, names: Sequence[str]) -> _Group:
    frames = order.without_ties(list(group.values.values())) if group.is_frame else None
    if frames is None:
        raise order.unproved(repr(names[min(group.values)]))
    return _Group.of(dict(zip(group.values, frames, strict=True)))


def _cut_alike(groups: Sequence[_Group], trust: bool) -> bool:
    """Whether there is no need to count rows, nor to compare labels between partitions."""
    lengths = groups[0].lengths
    if (
        len(groups) > 1
        and np.isnan(lengths).any()
        and (not trust or sum(g.is_frame for g in groups) > 1)
    ):
        return False
    return all(g.pieces and np.array_equal(g.lengths, lengths, equal_nan=True) for g in groups)


class _Count(NamedTuple):
    """Some rows' number, and checksums of their labels modulo 2**64."""

    n_rows: int
    labels: int = 0  # the sum of their hashes, which is the same in any order
    order: int = 0  # the sum of each hash times its position

    @staticmethod
    def of(piece: Any, with_labels: bool) -> _Count:
        first = _members(piece)[0]
        if not (with_labels and axis_labels(first)):
            return _Count(_length(first))
        from pandas.util import hash_pandas_object

        hashes = hash_pandas_object(axis_labels(first)[0]).to_numpy()
        positions = np.arange(len(hashes), dtype=np.uint64)
        return _Count(len(hashes), int(hashes.sum()), int(hashes @ positions))

    def then(self, other: _Count) -> _Count:
        labels = self.labels + other.labels
        ordered = self.order + other.order + self.n_rows * other.labels
        return _Count(self.n_rows + other.n_rows, labels % 2**64, ordered % 2**64)


def _counted(groups: Sequence[_Group], names: Sequence[str]) -> list[_Group]:
    """The groups with known lengths, after the checks that are made in memory. It is one pass."""
    compare = sum(group.is_labelled for group in groups) > 1

    def counts_of(group: _Group) -> list[Any]:
        if not group.pieces:
            return [_Count.of((group.first,), compare and group.is_labelled)]
        if np.isnan(group.lengths).any():
            return list(map(Task(_Count.of, compare), group.pieces))
        return list(map(_Count, group.lengths))

    [counts] = dask.compute(list(map(counts_of, groups)))
    totals = [functools.reduce(_Count.then, each) for each in counts]
    seen: dict[int, tuple[str, int]] = {}
    for group, total in zip(groups, totals, strict=True):
        name = names[min(group.values)]
        if total.n_rows != totals[0].n_rows:
            raise ValueError(
                f"{name!r} has {total.n_rows} rows, but the data has {totals[0].n_rows}"
            )
        if not (compare and group.is_labelled):
            continue
        other, other_order = seen.setdefault(total.labels, (name, total.order))
        if other_order != total.order:
            raise ValueError(
                f"the indexes of {other!r} and {name!r} hold the same labels in different orders, "
                f"but rows are matched by position. Make them columns of one frame. Note that "
                f"from_pandas sorts by the index, unless sort=False"
            )
    lengths = [tuple(count.n_rows for count in each) for each in counts]
    return [replace(g, lengths=each) for g, each in zip(groups, lengths, strict=True)]


def _recut(group: _Group, lengths: tuple[int, ...]) -> _Group:
    bounds = list(itertools.pairwise(np.cumsum([0, *lengths]).tolist()))
    if not group.pieces:
        value = group.first if hasattr(group.first, "__getitem__") else list(group.first)
        pieces = [dask.delayed((_slice(value, *each),), traverse=False) for each in bounds]
        return replace(group, pieces=pieces, lengths=lengths)
    if group.lengths == lengths:
        return group
    join, pieces = Task(_join), []
    starts = np.cumsum([0, *group.lengths[:-1]])
    for low, high in bounds:
        first = int(np.searchsorted(starts, low, "right")) - 1
        held = range(first, max(int(np.searchsorted(starts, high)), first + 1))
        cuts = [(max(low - starts[k], 0), high - starts[k]) for k in held]
        pieces.append(join([group.pieces[k] for k in held], cuts))
    return replace(group, pieces=pieces, lengths=lengths)


def _join(pieces: Sequence[Any], cuts: Sequence[tuple[int, int]]) -> tuple[Any, ...]:
    joined = []
    for member in zip(*map(_members, pieces), strict=True):
        slices = [_slice(piece, *cut) for piece, cut in zip(member, cuts, strict=True)]
        if is_pandas(slices[0]):
            joined.append(require("pandas", "dask").concat(slices))
        else:
            masked = any(map(np.ma.isMaskedArray, slices))
            joined.append(np.ma.concatenate(slices) if masked else np.concatenate(slices))
    return tuple(joined)


def _slice(value: Any, low: int, high: int) -> Any:
    return (value.iloc if is_pandas(value) else value)[low:high]


def _members(piece: Any) -> tuple[Any, ...]:
    return piece if isinstance(piece, tuple) else (piece,)


def _length(value: Any) -> int:
    return value.shape[0] if hasattr(value, "shape") else len(value)


def _gather_groups(index: int, pieces: Sequence[Any], gather: Callable[..., Any]) -> Any:
    return gather(index, [member for piece in pieces for member in _members(piece)])


def _gather(
    places: list[int], constants: list[Any], names: list[str], index: int, pieces: Sequence[Any]
) -> tuple[Any, ...]:
    """One partition of every argument. A filter or a sample may have set its pieces apart."""
    placed = dict(zip(places, pieces, strict=True))
    for i, piece in placed.items():
        if _length(piece) != _length(pieces[0]):
            message = (
                f"{names[i]!r} has {_length(piece)} rows, but {names[places[0]]!r} has "
                f"{_length(pieces[0])}. Filter the frame before taking its columns, and give "
                f"arrays their lengths with compute_chunk_sizes()"
            )
            raise CutApart(in_partition(message, index))
    try:
        refuse_misaligned({names[i]: piece for i, piece in placed.items()})
    except ValueError as error:
        raise ValueError(in_partition(str(error), index)) from None
    return tuple(placed.get(i, constant) for i, constant in enumerate(constants))
