"""Collect the timings of a run and print them as one table."""

import platform

import pytest

import cytweedie as tw

from . import report

TIMINGS = pytest.StashKey[list]()


def pytest_configure(config):
    config.stash[TIMINGS] = []
    # pytest-benchmark's own tables compare calls, not rows. `-v` brings them back.
    config.option.benchmark_quiet = config.option.verbose < 1


@pytest.fixture
def timings(pytestconfig):
    return pytestconfig.stash[TIMINGS]


def pytest_terminal_summary(terminalreporter, config):
    if not config.stash[TIMINGS]:
        return
    terminalreporter.section("median rates; ratio = our rows/s over the fastest peer's")
    terminalreporter.line(
        f"Python {platform.python_version()}, {platform.machine()}, {tw.instruction_set()}, "
        f"{tw.get_num_threads()} threads"
    )
    for line in report.table(config.stash[TIMINGS]):
        terminalreporter.line(line)
