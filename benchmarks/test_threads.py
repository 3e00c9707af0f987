"""Two threads against one."""

import contextlib
import functools

import cytweedie as tw

from .comparison import Contender, compare, faster
from .workloads import MILLION, on, ours, workload


@contextlib.contextmanager
def threads(count):
    tw.set_num_threads(count)
    yield
    tw.set_num_threads(None)


def two_against_one(name, rows):
    prepare = on(workload("moderate"), ours(name))
    return [
        Contender("two threads", prepare, rows, faster(1.7), functools.partial(threads, 2)),
        Contender("one thread", prepare, rows, context=functools.partial(threads, 1)),
    ]


test_threads = compare(
    {
        f"threads, {name}": two_against_one(name, rows)
        for name, rows in [("logpdf", 10 * MILLION), ("loglik", 10 * MILLION), ("cdf", 200_000)]
    }
)
