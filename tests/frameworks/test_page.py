"""The blocks in the docs that need a framework run."""

import functools

import pymc as pm
import pytest
from test_docs import PAGES, blocks


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, of_frameworks=True)], ids=lambda page: page.name
)
def test_snippets_run(page, monkeypatch):
    """After the page's first block, which makes the data. PyMC's default chains take minutes."""
    monkeypatch.setattr(pm, "sample", functools.partial(pm.sample, draws=10, tune=10, chains=1))
    exec("\n".join([*blocks(page)[:1], *blocks(page, of_frameworks=True)]), {"__name__": "page"})
