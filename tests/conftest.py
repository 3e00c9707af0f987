"""Fixtures for every test."""

import pytest

import cytweedie as tw
from cytweedie._kernels import dispatch

# The generator of the reference tables needs python-flint, which the tests do not.
collect_ignore = ["reference"]


@pytest.fixture(params=dispatch.available())
def instruction_set(request):
    """Run the test once on each instruction set that this processor has."""
    before = tw.instruction_set()
    dispatch.select(request.param)
    yield request.param
    dispatch.select(before)


@pytest.fixture
def set_threads():
    """`tw.set_num_threads`, undone when the test ends."""
    yield tw.set_num_threads
    tw.set_num_threads(None)
