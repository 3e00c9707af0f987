"""A pool of Python threads for compiled work that releases the GIL. It is safe across forks."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import operator
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

MAX_THREADS = 1024


def _from_environment(name: str) -> int | None:
    value = os.environ.get(name, "").partition(",")[0].strip()
    return int(value) or None if value.isdecimal() else None


# Read once, as OpenMP does: Dask sets it to 1 in a process that only means to start workers.
_OMP_NUM_THREADS = _from_environment("OMP_NUM_THREADS")
_PYTHON_CPU_COUNT = _from_environment("PYTHON_CPU_COUNT")

_requested: int | None = None
_local = threading.local()


@functools.lru_cache(maxsize=1)
def _pool(n_threads: int) -> ThreadPoolExecutor:
    """Bounded, because an executor starts a further thread after each task that is cancelled."""
    return ThreadPoolExecutor(n_threads, thread_name_prefix="cytweedie")


class SerialBlas(contextlib.ContextDecorator):
    """Within this context BLAS has one thread in the whole process, if threadpoolctl is there.

    After any product that it shares out, its idle threads spin for a tenth of a second, and so
    halve the speed of the passes that follow.
    """

    def __init__(self) -> None:
        self._lock, self._depth = threading.Lock(), 0
        self._limits = contextlib.ExitStack()

    @functools.cached_property
    def _libraries(self) -> Any:
        threadpoolctl: Any = sys.modules.get("threadpoolctl")
        if not hasattr(threadpoolctl, "ThreadpoolController"):
            return None
        return threadpoolctl.ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self._depth and self._libraries:
                self._limits.enter_context(self._libraries.limit(limits=1))
            self._depth += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._depth -= 1
            if not self._depth:
                self._limits.close()


serial_blas = SerialBlas()


def _after_fork() -> None:
    _pool.cache_clear()
    serial_blas._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def set_num_threads(n: int | None) -> None:
    """Set how many threads a large call may use. Results do not depend on it.

    Parameters
    ----------
    n : int or None
        None restores the default: ``OMP_NUM_THREADS`` at import, or else the cores that this
        process may use, given its affinity, ``PYTHON_CPU_COUNT`` and its container's CPU quota.
        threadpoolctl sets the same number, with those of OpenMP.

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
    return 1 if getattr(_local, "alone", False) else _requested or _default()


def _default() -> int:
    return min(_OMP_NUM_THREADS or min(_cores(), _quota()), MAX_THREADS)


def _cores() -> int:
    if hasattr(os, "process_cpu_count"):  # from Python 3.13, which reads PYTHON_CPU_COUNT itself
        return os.process_cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _PYTHON_CPU_COUNT or allowed or 1


@functools.cache
def _quota(root: Path = Path("/")) -> int:
    """The tightest CPU quota of this process's control groups on Linux, rounded up to cores."""
    groups = {Path("/")}
    with contextlib.suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                groups |= {Path(group), *Path(group).parents}
    cores = MAX_THREADS
    # Version 2 has the quota and its period in one file, and version 1 in two.
    versions = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}
    for (mount, names), path in itertools.product(versions.items(), groups):
        with contextlib.suppress(OSError, ValueError):  # no such file, or a quota of "max"
            folder = root / "sys/fs/cgroup" / mount / path.relative_to("/")
            quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


def _register_with_threadpoolctl() -> None:
    import threadpoolctl

    class Controller(threadpoolctl.LibController):
        # The pool stands in for OpenMP, so it obeys a limit on that, as it does OMP_NUM_THREADS.
        user_api, internal_api = "openmp", "cytweedie"
        filename_prefixes, check_symbols = ("dispatch.",), ("cytweedie_threads",)

        def get_num_threads(self) -> int:
            return _requested or _default()

        def set_num_threads(self, num_threads: int) -> None:
            # Leaving a limit sets the earlier number, which must not freeze the default.
            n = min(max(num_threads, 1), MAX_THREADS)
            set_num_threads(None if n == _default() else n)

        def get_version(self) -> None:
            return None

    threadpoolctl.register(Controller)


with contextlib.suppress(ImportError, AttributeError):  # it is absent, or older than 3.2
    _register_with_threadpoolctl()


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
            n_threads = get_num_threads()
            for _ in range(min(n_threads, most) - 1):
                helpers.append(_pool(n_threads - 1).submit(work, False))
        work(True)
    finally:
        stop()
        started = [helper for helper in helpers if not helper.cancel()]
        for helper in started:
            helper.exception()  # which waits
    for helper in started:
        helper.result()
