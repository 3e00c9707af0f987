"""Where a model's rows live. The optimiser sees them only through `reduce`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from cytweedie.regression.chunk import Chunk


class Rows(Protocol):
    """Chunks in memory or on Dask."""

    in_memory: bool

    @property
    def passes(self) -> int:
        """How many times the data has been read, by this object and those mapped from it."""

    def reduce(
        self,
        function: Callable[..., Any],
        *args: Any,
        combine: Callable[[Any, Any], Any] = operator.add,
        finish: Callable[[Any], Any] | None = None,
    ) -> Any:
        """One pass: `finish` of `function(chunk, *args)` combined over the chunks, in order.

        All three run where the data is, so only what `finish` returns travels.
        """

    def map(self, function: Callable[..., Chunk], *args: Any) -> Rows:
        """The rows whose chunks are `function(chunk, *args)`."""


class MemoryRows:
    """Chunks in this process. Threads share the work inside each."""

    in_memory = True

    def __init__(self, chunks: Sequence[Chunk], counter: list[int] | None = None) -> None:
        self.chunks = chunks
        self._counter = [0] if counter is None else counter

    @property
    def passes(self) -> int:
        return self._counter[0]

    def reduce(
        self,
        function: Callable[..., Any],
        *args: Any,
        combine: Callable[[Any, Any], Any] = operator.add,
        finish: Callable[[Any], Any] | None = None,
    ) -> Any:
        self._counter[0] += 1
        total = functools.reduce(combine, (function(chunk, *args) for chunk in self.chunks))
        return total if finish is None else finish(total)

    def map(self, function: Callable[..., Chunk], *args: Any) -> MemoryRows:
        return MemoryRows([function(chunk, *args) for chunk in self.chunks], self._counter)
