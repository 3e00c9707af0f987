"""A comparison is a title and some contenders, of which ours carry goals.

    def ours(rows):
        y, mu, phi, p = workload("moderate", rows)      # not timed
        return lambda: tw.cdf(y, mu, phi, p)            # timed

    test_cdf = compare({
        "cdf": [Contender("cytweedie", ours, 100_000, faster(10)), Contender("peer", theirs, 1000)],
    })

Contenders may take different numbers of rows: they are compared by row.
"""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass

import pytest

SECONDS_EACH = 0.6
MOST_ROUNDS = 200
# Shorter calls are repeated within a round, so that the timer's own cost does not show.
SHORTEST_ROUND = 1e-3


@dataclass(frozen=True)
class Goal:
    """`met` takes our seconds, and the fastest peer's for the same number of rows."""

    text: str
    met: Callable[[float, float], bool] | None = None


def faster(times):
    return Goal(f"{times:g}x", lambda ours, peer: peer >= times * ours)


def costs_at_most(times):
    return Goal(f"time <= {times:g}x", lambda ours, peer: ours <= times * peer)


NO_GOAL = Goal("none")


@dataclass(frozen=True)
class Contender:
    """`prepare(rows)` returns the call to time. It imports any peer itself, which may be absent.

    The call is timed inside `context()`. `note(call)` may add a remark to the table.
    """

    label: str
    prepare: Callable[[int], Callable[[], object]]
    rows: int
    goal: Goal | None = None
    context: Callable[[], contextlib.AbstractContextManager] = contextlib.nullcontext
    note: Callable[[Callable[[], object]], str] | None = None


@dataclass(frozen=True)
class Timing:
    """The median seconds of a call; None if there is none, and then the note says why."""

    title: str
    contender: Contender
    seconds: float | None = None
    rounds: int = 0
    note: str = ""

    @property
    def rate(self):
        return self.contender.rows / self.seconds


def _time(benchmark, call):
    """One untimed call to warm up, then as many rounds as fit in the allowance."""
    start = time.perf_counter()
    call()
    seconds = time.perf_counter() - start
    if seconds < 5:
        # The first call may have compiled or imported something; the second sets the pace.
        start = time.perf_counter()
        call()
        seconds = time.perf_counter() - start
    iterations = max(1, int(SHORTEST_ROUND / seconds))
    fewest = 1 if seconds > 2 else 3 if seconds > 0.5 else 5
    rounds = min(MOST_ROUNDS, max(fewest, int(SECONDS_EACH / (seconds * iterations))))
    benchmark.pedantic(call, rounds=rounds, iterations=iterations)
    return rounds


def compare(comparisons, *, marks=()):
    """A test that times each contender of each comparison in `{title: contenders}`."""
    cases = [
        pytest.param(title, contender, id=f"{title}-{contender.label}", marks=marks)
        for title, contenders in comparisons.items()
        for contender in contenders
    ]

    @pytest.mark.filterwarnings("ignore")
    @pytest.mark.parametrize(("title", "contender"), cases)
    def test(benchmark, timings, title, contender):
        try:
            call = contender.prepare(contender.rows)
        except ModuleNotFoundError as error:
            timings.append(Timing(title, contender, note="not installed"))
            pytest.skip(f"{error.name} is not installed")
        benchmark.group = title
        benchmark.extra_info["rows"] = contender.rows
        timings.append(Timing(title, contender, note="failed"))
        with contender.context():
            rounds = _time(benchmark, call)
            note = contender.note(call) if contender.note else ""
        if benchmark.disabled:
            timings.pop()
        else:
            timings[-1] = Timing(title, contender, benchmark.stats.stats.median, rounds, note)

    return test
