"""A pool of Python threads for compiled work that releases the GIL. It is safe across forks."""

from __future__ import annotations

import contextlib
import operator
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait

MAX_THREADS = 1024
# Read once, as OpenMP does: Dask sets it to 1 in a process that only means to start workers.
_FROM_ENVIRONMENT = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()

_requested: int | None = None
_local = threading.local()


def _start_pool() -> None:
    # The executor starts a thread only when work arrives and none is idle.
    global _pool
    _pool = ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="cytweedie")


_pool: ThreadPoolExecutor
_start_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_pool)


def set_num_threads(n: int | None) -> None:
    """Set how many threads a large call may use. Results do not depend on it.

    Parameters
    ----------
    n : int or None
        None restores the default: ``OMP_NUM_THREADS`` at import, or else the cores that this
        process may use.

    Examples
    --------
    >>> import cytweedie as tw
    >>> tw.set_num_threads(1)
    >>> tw.get_num_threads()
    1
    >>> tw.set_num_threads(None)
    """
    global _requested
    if n is not None and not 1 <= operator.index(n) <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {n}")
    _requested = n


def get_num_threads() -> int:
    """How many threads a large call may use.

    Examples
    --------
    >>> import cytweedie as tw
    >>> tw.get_num_threads() >= 1
    True
    """
    if getattr(_local, "alone", False):
        return 1
    if _requested is not None:
        return _requested
    if _FROM_ENVIRONMENT.isdecimal() and int(_FROM_ENVIRONMENT) > 0:
        return min(int(_FROM_ENVIRONMENT), MAX_THREADS)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextlib.contextmanager
def single_thread() -> Iterator[None]:
    """Keep this thread's calls to itself, inside a scheduler that already fills the cores."""
    before = getattr(_local, "alone", False)
    _local.alone = True
    try:
        yield
    finally:
        _local.alone = before


def share(work: Callable[[bool], None], stop: Callable[[], None], most: int) -> None:
    """Run `work(is_caller)` here and on up to `most - 1` threads; each takes tasks until done."""
    helpers = []
    try:
        # An interpreter that is shutting down refuses new threads; the caller then does it all.
        with contextlib.suppress(RuntimeError):
            for _ in range(min(get_num_threads(), most) - 1):
                helpers.append(_pool.submit(work, False))
        work(True)
    finally:
        stop()
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
